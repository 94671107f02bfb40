"""Counter-based random numbers that vectorise.

A number is a pure function of the seed, the draw's name, the path, the period and the entry, so
it does not depend on how paths are shared out. The generator is Philox-4x32-10 (Salmon, Moraes,
Dror and Shaw 2011). One block of 128 bits gives two uniforms, which serve two periods.
"""

import hashlib
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core import series
from ..core.kernels import on_cpu, one_kernel
from ..core.loops import together

_LOW = np.uint64(2**32 - 1)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
# A processor overlaps more turns of three short loops than of one long one, if they stay in cache.
_STAGES, _STAGED_SIZES = (5, 8), range(64, 4097)
_CHUNK = 256
_BITS_OF_ONE = np.float64(1).view(np.uint64)


def philox(key: jax.Array, counter: tuple) -> tuple:
    """128 bits from four 32-bit words and a 64-bit key. Words sit in lanes that hold a product."""
    a, b, c, d = counter
    keys: Any = [
        [(word + np.uint64(turn * step)) & _LOW for turn in range(10)]
        for word, step in zip((key, key >> 32), _KEY_STEPS, strict=True)
    ]
    if not on_cpu():  # or each would be a kernel of its own
        keys = lax.optimization_barrier(jnp.array(keys))
    for turn, (low_key, high_key) in enumerate(zip(*keys, strict=True)):
        first, second = (a & _LOW) * _MULTIPLIERS[0], (c & _LOW) * _MULTIPLIERS[1]
        keyed = b ^ low_key, d ^ high_key
        a, b, c, d = (second >> 32) ^ keyed[0], second, (first >> 32) ^ keyed[1], first
        if turn + 1 in _STAGES and jnp.size(a) in _STAGED_SIZES:
            a, b, c, d = together(a, b, c, d)
    return b ^ (keyed[0] << 32), d ^ (keyed[1] << 32)  # a above b, and c above d


def uniform_pairs(seed: Any, name: str, paths: jax.Array, pairs: jax.Array, size: int) -> tuple:
    """Two arrays of uniforms on (0, 1), with axes `[pair of periods, entry, path]`.

    There are `size` entries, or a few more.
    """
    digest = hashlib.blake2b(name.encode(), digest_size=8).digest()
    key = seed ^ np.uint64(int.from_bytes(digest, "little"))
    large = size * len(paths) >= _STAGED_SIZES.stop
    if large and on_cpu() and len(pairs) == 1 and _CHUNK % len(paths) == 0:
        return _in_chunks(key, pairs[0], size, paths)
    return _uniforms(key, *jnp.ix_(pairs, jnp.arange(size), paths))


def _uniforms(key: jax.Array, pair: jax.Array, entry: jax.Array, path: jax.Array) -> tuple:
    counter = (x.astype(jnp.uint64) for x in (path, path >> 32, pair, entry))
    return tuple(map(_uniform, together(*philox(key, tuple(counter)))))


def normal_pair(u: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two independent standard normals from two uniforms, by Box and Muller's transform."""
    to_quarter = 0.25 - abs(v - 0.5)
    from_zero = jnp.copysign(0.25 - abs(to_quarter), v - 0.5)
    # Each of the two loops gets one of the slow operations: a division, and then a root.
    square, *turns = together(series.log_of_positive(u, times=-2), to_quarter, from_zero)
    first, second = together(*(jnp.sqrt(square) * series.sine(x) for x in turns))
    return first, second


def _in_chunks(key: jax.Array, pair: jax.Array, size: int, paths: jax.Array) -> tuple:
    """Many entries, a few at a time, so that the generator's stages stay in cache."""
    rows = _CHUNK // len(paths)
    chunks = -(-size // rows)

    def loop(count: jax.Array, key: jax.Array, pair: jax.Array, entries: Any, paths: Any) -> tuple:
        def add(chunk: jax.Array, found: tuple) -> tuple:
            put = partial(lax.dynamic_update_index_in_dim, index=chunk, axis=0)
            return jax.tree.map(put, found, _uniforms(key, pair, entries + chunk * rows, paths))

        return lax.fori_loop(0, count, add, (jnp.zeros((chunks, _CHUNK)),) * 2)

    first_chunk = np.arange(_CHUNK) // len(paths), jnp.tile(paths, rows)
    both = one_kernel(loop)(jnp.asarray(chunks), key, pair, *first_chunk)
    return tuple(x.reshape(1, -1, len(paths)) for x in both)


def _uniform(bits: jax.Array) -> jax.Array:
    from_one_to_two = ((bits >> (64 - series.MANTISSA_BITS)) | _BITS_OF_ONE).view(jnp.float64)
    return from_one_to_two - (1 - 2.0**-53)
