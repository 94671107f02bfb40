"""Say where XLA's CPU compiler should end one loop over an array and begin another."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .kernels import on_cpu


@jax.custom_jvp
def stored(x: jax.Array) -> jax.Array:
    """`x / 1`, with a 1 that XLA cannot recognise but LLVM can, so that no division is run."""
    if x.dtype == bool:
        return stored(x.astype(int)) != 0
    return lax.div(x, _hidden_one(x)) if _is_real(x) else x


@stored.defjvp
def _(primals: tuple, tangents: tuple) -> tuple:
    """The change is stored too, or a backward pass would do each chain again for every reader."""
    value, (change,) = stored(*primals), tangents
    if not jnp.issubdtype(value.dtype, jnp.floating):
        return value, change
    return value, lax.div(change, _hidden_one(lax.stop_gradient(value)))


@jax.custom_jvp
def together(*arrays: jax.Array) -> tuple[jax.Array, ...]:
    """Two to five arrays of one shape, computed by one loop that no other loop copies.

    Only a reduction has several outputs in XLA, so each array gets a second row that changes
    nothing, and LLVM drops it. With more outputs it gives up checking for overlaps, and does not
    vectorise. A copy makes tighter code than zeros, but XLA would store a quotient to copy it.
    """
    if not on_cpu():
        return arrays
    # Reversed, so that a branch that returns them does not end in this loop: see `one_kernel`.
    rows = jnp.broadcast_arrays(*arrays[::-1])
    zeros = [np.array(-0.0).astype(x.dtype) for x in rows]
    if all(x.dtype.kind == "u" for x in rows):
        combine, doubled = operator.or_, [lax.broadcast(x, [2]) for x in rows]
    else:
        padding = [(0, 1, 0), *[(0, 0, 0)] * rows[0].ndim]
        combine = _hidden_sum
        doubled = [lax.pad(x[None], zero, padding) for x, zero in zip(rows, zeros, strict=True)]
    return tuple(lax.reduce(doubled, zeros, lambda a, b: [*map(combine, a, b)], [0]))[::-1]


together.defjvp(lambda primals, tangents: (together(*primals), tangents))


def _is_real(x: jax.Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating) or jnp.issubdtype(x.dtype, jnp.integer)


def _hidden_one(x: jax.Array) -> jax.Array:
    bits = lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}")
    return ((bits | 1) & 1).astype(x.dtype)


def _hidden_sum(a: jax.Array, b: jax.Array) -> jax.Array:
    """XLA would give a plain sum with one output in use to a library, which no kernel can call."""
    return stored(a + b)
