"""Counter-based random numbers that vectorise.

A number is a pure function of the seed, the draw's name, the path, the period and the entry, so
it does not depend on how paths are shared out. The generator is Philox-4x32-10 (Salmon, Moraes,
Dror and Shaw 2011). One block of 128 bits gives two uniforms, which serve two periods.
"""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core import series

_LOW = np.uint64(2**32 - 1)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_BITS_OF_ONE = np.float64(1).view(np.uint64)


def philox(key: jax.Array, counter: tuple) -> tuple:
    """Four 32-bit words from four and a 64-bit key. Words sit in 64-bit lanes, to hold products."""
    a, b, c, d = counter
    for turn in range(10):
        low_key = (key + np.uint64(turn * _KEY_STEPS[0])) & _LOW
        high_key = ((key >> 32) + np.uint64(turn * _KEY_STEPS[1])) & _LOW
        first, second = (a & _LOW) * _MULTIPLIERS[0], (c & _LOW) * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ low_key, second, (first >> 32) ^ d ^ high_key, first
    return a & _LOW, b & _LOW, c & _LOW, d & _LOW


def uniform_pairs(seed: Any, name: str, paths: jax.Array, pairs: jax.Array, size: int) -> jax.Array:
    """Two uniforms on (0, 1) for each `[pair of periods, entry, path]`.

    They are the parts of a complex number, because XLA would run the generator once per output.
    """
    digest = hashlib.blake2b(name.encode(), digest_size=8).digest()
    key = seed ^ np.uint64(int.from_bytes(digest, "little"))
    pair, entry, path = jnp.ix_(pairs, jnp.arange(size), paths)
    counter = (x.astype(jnp.uint64) for x in (path, path >> 32, pair, entry))
    a, b, c, d = philox(key, tuple(counter))
    return lax.complex(_uniform((a << 32) | b), _uniform((c << 32) | d))


def normal_pair(u: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two independent standard normals from two uniforms, by Box and Muller's transform."""
    radius, turn = jnp.sqrt(-2 * series.log_of_positive(u)), v - 0.5
    to_quarter = 0.25 - abs(turn)
    cosine, sine = series.sine(to_quarter), series.sine(jnp.copysign(0.25 - abs(to_quarter), turn))
    return radius * cosine, radius * sine


def _uniform(bits: jax.Array) -> jax.Array:
    from_one_to_two = ((bits >> (64 - series.MANTISSA_BITS)) | _BITS_OF_ONE).view(jnp.float64)
    return from_one_to_two - (1 - 2.0**-53)
