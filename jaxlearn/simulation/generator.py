"""Counter-based random numbers that vectorise.

A number is a pure function of the seed, the draw's name, the path, the period and the entry, so
it does not depend on how paths are shared out. The generator is Philox-4x32-10 (Salmon, Moraes,
Dror and Shaw 2011). One block of 128 bits gives two uniforms, which serve two periods.
"""

import hashlib
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_LOW = np.uint64(2**32 - 1)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_MANTISSA_BITS = 52
_BITS_OF_ONE = np.float64(1).view(np.uint64)
_BITS_OF_SQRT_HALF = np.sqrt(0.5).view(np.int64)

_ATANH_SERIES = [1 / (2 * k + 1) for k in range(10)]
_SINE_SERIES = [(-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10)]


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
    radius, turn = jnp.sqrt(-2 * _log(u)), v - 0.5
    to_quarter = 0.25 - abs(turn)
    cosine, sine = _sine(to_quarter), _sine(jnp.copysign(0.25 - abs(to_quarter), turn))
    return radius * cosine, radius * sine


def _uniform(bits: jax.Array) -> jax.Array:
    from_one_to_two = ((bits >> (64 - _MANTISSA_BITS)) | _BITS_OF_ONE).view(jnp.float64)
    return from_one_to_two - (1 - 2.0**-53)


# XLA calls the C library for float64 log and sin, one number at a time. These series vectorise.


def _log(x: jax.Array) -> jax.Array:
    """For a positive normal float, written as 2**exponent times a number within sqrt(2) of 1."""
    bits = x.view(jnp.int64)
    exponent = (bits - _BITS_OF_SQRT_HALF) >> _MANTISSA_BITS
    near_one = (bits - (exponent << _MANTISSA_BITS)).view(jnp.float64)
    ratio = (near_one - 1) / (near_one + 1)
    return 2 * _odd_series(ratio, _ATANH_SERIES) + math.log(2) * exponent.astype(jnp.float64)


def _sine(turns: jax.Array) -> jax.Array:
    """sin(2 pi turns), for at most a quarter of a turn either way."""
    return _odd_series(turns, _SINE_SERIES)


def _odd_series(x: jax.Array, coefficients: list[float]) -> jax.Array:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * (x * x) + coefficient
    return x * total
