"""Reductions along a short or leading axis, as arithmetic on slices that joins the loops around it.

XLA's own reductions end a loop, and do not vectorise along the axes that they keep.
"""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .loops import stored

MAX_SLICES = 16
FOLDS = {
    "reduce_and": lax.bitwise_and,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_or": lax.bitwise_or,
    "reduce_sum": lax.add,
}


def fold(name: str, x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """The reduction of that `name` in `FOLDS`."""
    along = _sum if name == "reduce_sum" else functools.partial(_along, name)
    return functools.reduce(along, sorted(axes, reverse=True), x)


def running_sum(x: jax.Array, axis: int) -> jax.Array:
    if x.shape[axis] > MAX_SLICES:
        return lax.cumsum(x, axis)
    return jnp.stack(list(itertools.accumulate(jnp.unstack(x, axis=axis))), axis)


def _along(name: str, x: jax.Array, axis: int) -> jax.Array:
    combine, length = FOLDS[name], x.shape[axis]
    size, left = divmod(length, min(length, MAX_SLICES))
    slices = (lax.slice_in_dim(x, at, at + size, axis=axis) for at in range(left, length, size))
    folded = functools.reduce(combine, slices)
    if size == 1 and not left:
        # A maximum is subtracted from each slice, whose loop would find it again.
        return (stored(folded) if combine is lax.max else folded).squeeze(axis)
    total = _along(name, stored(folded), axis) if size > 1 else folded.squeeze(axis)
    if not left:
        return total
    return stored(combine(total, _along(name, lax.slice_in_dim(x, 0, left, axis=axis), axis)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _sum(x: jax.Array, axis: int) -> jax.Array:
    """A backward pass would pad each of the slices again, so it is shown the plain sum."""
    return _along("reduce_sum", x, axis)


@_sum.defjvp
def _(axis: int, primals: tuple, tangents: tuple) -> tuple:
    total, (change,) = _sum(*primals, axis), tangents
    if change.dtype == jax.dtypes.float0:
        return total, np.zeros(total.shape, change.dtype)
    return total, change.sum(axis)
