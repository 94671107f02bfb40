"""Products with a sparse matrix whose pattern is known on the host.

A scatter adds one number at a time, and a loop over each row's entries has a length that the
processor cannot predict. So rows are grouped by length, and each group is one straight-line sum of
gathered rows. A long row is cut into pieces, which makes a hub cost no more per entry than a leaf.
"""

import functools
import operator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .kernels import on_cpu
from .loops import stored
from .tracing import is_tracer

_PIECE = 15  # with more, LLVM clamps each index twice
_VECTOR = 8
_UNROLLED_OPERATIONS = 400
_FEW_ROWS = 32  # a dense product is the faster for these
_FEW_ENTRIES = 256  # below this, compiling the groups takes longer than they save


class _Groups(NamedTuple):
    """For each length of piece, an array with axes `[piece, position]`."""

    columns: list[Any]
    values: list[Any]
    """One position serves a whole piece if every row's entries are equal."""
    places: Any
    """Where each row's short piece is, among all of them."""
    owners: Any
    """The place to which each full piece is added; they are the last group."""


class SparseMatrix(eqx.Module):
    """A square matrix as a list of entries in the order of their rows. Build it with `Pattern`."""

    rows: jax.Array
    columns: jax.Array
    values: jax.Array
    groups: _Groups | None
    dense: jax.Array | None

    def __matmul__(self, x: jax.Array) -> jax.Array:
        if self.dense is not None:
            return jnp.tensordot(self.dense, x, 1, precision="highest")
        if self.groups is None:
            return _by_entries(self.rows, self.columns, self.values, x)
        return _product(self.rows, self.columns, self.values, x, self.groups)


class Pattern:
    """The places of a square matrix's entries, sorted by row."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, size: int) -> None:
        self._size, self._same_row = size, rows[1:] == rows[:-1]
        self._entries: list[np.ndarray] = []
        groups = None
        if size > _FEW_ROWS and len(rows) >= _FEW_ENTRIES:
            lengths = np.bincount(rows, minlength=size)
            full, short = np.divmod(lengths, _PIECE)
            starts = np.cumsum(lengths) - lengths
            order = np.argsort(np.where(short, short, _PIECE), kind="stable")
            places = np.empty(size, np.int32)
            places[order] = np.arange(size)
            owners = np.repeat(np.arange(size), full)
            turn = np.arange(len(owners)) - (np.cumsum(full) - full)[owners]
            firsts = {width: starts[short == width] for width in range(1, _PIECE)}
            firsts[_PIECE] = (starts + short)[owners] + _PIECE * turn
            self._entries = [
                (first[:, None] + np.arange(width)).astype(np.int32)
                for width, first in firsts.items()
                if len(first)
            ]
            groups = _Groups(
                [columns[at].astype(np.uint32) for at in self._entries], [], places, places[owners]
            )
        with jax.ensure_compile_time_eval():
            self._rows, self._columns, self._groups = jax.device_put((rows, columns, groups))

    def matrix(self, values: Any) -> SparseMatrix:
        groups, dense = self._groups, None
        if self._size <= _FEW_ROWS:
            dense = _dense(self._rows, self._columns, values, self._size)
        if groups is not None:
            fixed = values if is_tracer(values) else np.asarray(values)
            equal = not is_tracer(fixed) and not (self._same_row & (fixed[1:] != fixed[:-1])).any()
            pieces = [fixed[at[:, :1] if equal else at] for at in self._entries]
            groups = groups._replace(values=jax.device_put(pieces))
        return SparseMatrix(self._rows, self._columns, jax.device_put(values), groups, dense)


def take(x: jax.Array, rows: jax.Array) -> jax.Array:
    """`x[rows]`, for rows that are known to exist."""
    return x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


@functools.partial(jax.jit, static_argnums=3)
def _dense(rows: jax.Array, columns: jax.Array, values: jax.Array, size: int) -> jax.Array:
    return jnp.zeros((size, size), values.dtype).at[rows, columns].add(values)


def _by_entries(rows: jax.Array, columns: jax.Array, values: jax.Array, x: jax.Array) -> jax.Array:
    terms = jnp.expand_dims(values, range(1, x.ndim)) * take(x, columns)
    return jax.ops.segment_sum(terms, rows, len(x), True, mode="promise_in_bounds")


@jax.custom_jvp
def _product(rows: Any, columns: Any, values: Any, x: jax.Array, groups: _Groups) -> jax.Array:
    return _by_groups(groups, x)


@functools.partial(_product.defjvp, symbolic_zeros=True)
def _(primals: tuple, tangents: tuple) -> tuple:
    rows, columns, values, x, _ = primals
    terms = [
        _by_entries(rows, columns, *pair)
        for pair in ((tangents[2], x), (values, tangents[3]))
        if not any(isinstance(y, jax.custom_derivatives.SymbolicZero) for y in pair)
    ]
    return _product(*primals), sum(terms, jnp.zeros_like(x))


@jax.custom_batching.custom_vmap
def _by_groups(groups: _Groups, x: jax.Array) -> jax.Array:
    return _sum_groups(groups, x)


@_by_groups.def_vmap
def _(_size: int, batched: list, groups: _Groups, x: jax.Array) -> tuple[jax.Array, bool]:
    if not any(jax.tree.leaves(batched)):  # only a tangent is
        return _sum_groups(groups, x), False
    if any(jax.tree.leaves(batched[0])):
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
        return jax.vmap(_sum_groups, axes)(groups, x), True
    # A batch is more columns, so that one lookup of a row serves them all.
    return jnp.moveaxis(_by_groups(groups, jnp.moveaxis(x, 0, -1)), -1, 0), True


@jax.jit
def _sum_groups(groups: _Groups, x: jax.Array) -> jax.Array:
    # XLA vectorises the sums only if it cannot see the reshapes, and it cannot see into a branch.
    branches = _sum_flat, lambda _, flat: jnp.zeros_like(flat)
    sum_flat = functools.partial(lax.cond, groups.places[0] >= 0, *branches)
    sums = (sum_flat if on_cpu() else _sum_flat)(groups, x.reshape(len(x), -1))
    return take(sums.reshape(x.shape), groups.places)


def _sum_flat(groups: _Groups, flat: jax.Array) -> jax.Array:
    def piece(columns: Any, values: Any) -> jax.Array:
        # XLA clamps each index at both ends, unless LLVM can see that it is in range.
        terms = [take(flat, jnp.minimum(column, len(flat) - 1)) for column in columns.T]
        if values.shape[1] == 1:
            return values * functools.reduce(operator.add, terms)
        weighted = (value[:, None] * term for value, term in zip(values.T, terms, strict=True))
        return functools.reduce(operator.add, weighted)

    sums, first = jnp.zeros_like(flat), 0
    for columns, values in zip(groups.columns, groups.values, strict=True):
        rows = piece(columns, values)
        if first and on_cpu():  # XLA writes the first group in the loop that clears the rest
            rows = _vectorised(rows, columns[0, 0].astype(int))
        if columns.shape[1] < _PIECE:
            sums = lax.dynamic_update_slice_in_dim(sums, rows, first, 0)
            first += len(columns)
        else:
            sums = sums.at[groups.owners].add(stored(rows), mode="promise_in_bounds")
    return sums


def _vectorised(rows: jax.Array, index: jax.Array) -> jax.Array:
    """`rows` times ones that take many operations, from any `index` that is not negative.

    LLVM unrolls a short loop along a row and leaves it scalar, which takes twice as long. It
    vectorises a long one, and then lifts the ones out of the loop over rows, so they cost nothing.
    """
    width = rows.shape[1]
    if width % _VECTOR or width >= _UNROLLED_OPERATIONS // 8:
        return rows
    ones = jnp.minimum((jnp.arange(1, width + 1) + index).astype(rows.dtype), 1)
    for _ in range(_UNROLLED_OPERATIONS // width):
        ones *= ones
    return rows * ones
