"""Sum a recursion over periods for many subjects, as a likelihood with a state does.

The recursion is written for one subject. Here it runs on tiles of subjects in one CPU kernel. A
kernel cannot be differentiated, so a derivative is a larger recursion, whose state also holds the
state's derivatives. That serves forward and reverse mode alike, and nests for higher orders.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from ..core.derivatives import with_rule
from ..core.kernels import on_cpu, one_kernel
from ..core.loops import stored
from ..core.sharing import share
from ..core.unroll import split, unroll

_LANES = 64
_MAX_DIRECTIONS = 32  # beyond this, one backward pass is cheaper


def summed(
    start: Callable, step: Callable, constants: Any, rows: Any, span: Any = None
) -> jax.Array:
    """Each subject's sum of the terms from `state, term = step(constants, state, row)`.

    The arrays of `rows` have axes `[period, ..., subject]`. The first state, which must be made of
    floats, is `start(constants, first row)`. Neither function may close over a traced value.
    Given a `span`, only the subjects from its first entry up to its second count; the rest get 0.
    """
    leaves, structure = jax.tree.flatten(constants)

    def first(leaves: list, _: tuple, row: Any) -> tuple:
        return start(jax.tree.unflatten(structure, leaves), row), 0.0

    def advance(leaves: list, _: tuple, row: Any, carry: tuple) -> tuple:
        state, term = step(jax.tree.unflatten(structure, leaves), carry[0], row)
        return state, carry[1] + term

    subjects = np.arange(jax.tree.leaves(rows)[0].shape[-1])
    span = jnp.asarray([0, len(subjects)] if span is None else span, int)
    recursion = _Recursion(unroll(first), unroll(advance, reciprocals=True))
    totals = _totals(recursion, leaves, rows, span)
    return jnp.where((span[0] <= subjects) & (subjects < span[1]), totals, 0)


@dataclasses.dataclass(frozen=True)
class _Recursion:
    """Functions of one subject and, for each order of derivative, one direction."""

    first: Callable
    advance: Callable
    bases: tuple[list[np.ndarray], ...] = ()
    """For each order, every direction in which the constants move."""

    def differentiated(self, leaves: Sequence, moving: Sequence[int]) -> Self:
        """The recursion whose carry is this one's, paired with its derivative."""

        def slope(function: Callable, leaves: list, ways: tuple, row: Any, *carry: tuple) -> tuple:
            def moved(values: list, *carry: Any) -> Any:
                changed = dict(zip(moving, values, strict=True))
                return function(
                    [changed.get(*x) for x in enumerate(leaves)], ways[:-1], row, *carry
                )

            pair = split([leaves[i] for i in moving]), split(ways[-1])
            primals, tangents = zip(pair, *carry, strict=True)
            return jax.jvp(moved, primals, tangents)

        sizes = [leaves[i].size for i in moving]
        columns = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
        basis = [x.reshape(-1, *leaves[i].shape) for i, x in zip(moving, columns, strict=True)]
        first, advance = (functools.partial(slope, f) for f in (self.first, self.advance))
        return type(self)(first, advance, (*self.bases, basis))

    def over_periods(self, leaves: list, periods: int, row_at: Callable) -> Any:
        """The totals, with axes `[direction, ..., subject]`."""
        first, advance = self._batched(self.first, 0), self._batched(share(self.advance), 1)
        carry = lax.fori_loop(
            0,
            periods,
            lambda t, carry: advance(leaves, self.bases, row_at(t), carry),
            first(leaves, self.bases, row_at(0)),
        )
        return _nested_totals(carry, len(self.bases))

    def _batched(self, function: Callable, carries: int) -> Callable:
        function = jax.vmap(function, (None, None, -1, *[-1] * carries), -1)
        orders = range(len(self.bases))
        for order in orders:
            axes: Any = None, 0
            for _ in orders[order + 1 :]:
                axes = axes, axes
            ways = tuple(0 if other == order else None for other in orders)
            function = jax.vmap(function, (None, ways, None, *[axes] * carries), axes)
        return function


def _nested_totals(carry: tuple, orders: int) -> Any:
    return tuple(_nested_totals(x, orders - 1) for x in carry) if orders else carry[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _totals(recursion: _Recursion, *arguments: Any) -> Any:
    """One pass gives a value and its derivative. Where JAX forgets that, a second pass does."""

    def rule(_: Any, arguments: tuple, changes: tuple) -> Any:
        return _with_change(recursion, arguments, changes)[1]

    return with_rule(rule, _by_tiles(recursion, *lax.stop_gradient(arguments)), arguments)


def _by_tiles(recursion: _Recursion, leaves: list, rows: Any, span: jax.Array) -> Any:
    if not on_cpu():
        return _all_at_once(recursion, leaves, rows)
    periods, *_, subjects = jax.tree.leaves(rows)[0].shape
    lanes = min(8 * math.ceil(subjects / math.ceil(subjects / _LANES) / 8), subjects)

    def loop(count: jax.Array, leaves: list, rows: Any, offset: jax.Array) -> Any:
        @jax.jit
        def tile(first: jax.Array) -> Any:
            def cut(t: Any, x: jax.Array) -> jax.Array:
                corner = jnp.asarray(t, int), *[jnp.zeros((), int)] * (x.ndim - 2), first
                sizes = 1, *x.shape[1:-1], lanes
                row = lax.dynamic_slice(x, corner, sizes, allow_negative_indices=False)[0]
                # Comparing narrow integers would mean widening the answer at every use.
                return stored(row.astype(int)) if row.dtype == np.int32 else row

            return recursion.over_periods(
                leaves, periods, lambda t: jax.tree.map(functools.partial(cut, t), rows)
            )

        def add(index: jax.Array, totals: Any) -> Any:
            first = jnp.minimum(offset + index * lanes, subjects - lanes)  # the last tile overlaps
            place = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=-1)
            return jax.tree.map(place, totals, tile(first))

        shapes = tile.eval_shape(offset + count)
        blank = jax.tree.map(lambda x: jnp.zeros((*x.shape[:-1], subjects)), shapes)
        return lax.fori_loop(jnp.zeros((), int), count, add, blank)

    return one_kernel(loop)(-((span[0] - span[1]) // lanes), leaves, rows, span[0])


def _all_at_once(recursion: _Recursion, leaves: list, rows: Any) -> Any:
    periods = len(jax.tree.leaves(rows)[0])
    return recursion.over_periods(leaves, periods, lambda t: jax.tree.map(lambda x: x[t], rows))


def _with_change(recursion: _Recursion, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    (leaves, rows, span), changes = primals, list[Any]()
    jax.tree.map(lambda _, change: changes.append(change), primals, tangents)
    moving = [i for i, x in enumerate(changes) if not isinstance(x, SymbolicZero | None)]
    if moving[-1] < len(leaves) and sum(leaves[i].size for i in moving) <= _MAX_DIRECTIONS:
        totals, slopes = _totals(recursion.differentiated(leaves, moving), leaves, rows, span)
        change = jnp.concatenate([changes[i].ravel() for i in moving])
        return totals, jax.tree.map(lambda x: jnp.tensordot(change, x, 1), slopes)
    flat, structure = jax.tree.flatten((leaves, rows))

    def moved(*values: jax.Array) -> Any:
        changed = dict(zip(moving, values, strict=True))
        merged = [changed.get(*x) for x in enumerate(flat)]
        return _all_at_once(recursion, *jax.tree.unflatten(structure, merged))

    return jax.jvp(moved, [flat[i] for i in moving], [changes[i] for i in moving])


_totals.defjvp(_with_change, symbolic_zeros=True)
