"""`vmap` that keeps the batch on the last axis of every array.

JAX moves a batch axis to the front at most operations. For a large state, such as one row per
agent, the paths then lie far apart in memory, and each lookup of a row serves only one of them.
XLA also repeats a value's arithmetic wherever it is read, so one that is read often is stored.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from .folds import FOLDS, MAX_SLICES, fold, running_sum
from .kernels import as_sum
from .loops import stored
from .sharing import COPIED
from .tracing import apply
from .unroll import ELEMENTWISE

_SUMMED_TERMS = 64, 2**14  # of a product, if one factor differs between lanes and if both do
_STORE_COST, _LARGE_STORE_COST = 4, 12  # in operations, for an array in cache and for one beyond
_IN_CACHE = 2**16
_MOVES = frozenset(
    "broadcast_in_dim concatenate pad reshape slice split squeeze stack transpose unstack".split()
)


class _Value(NamedTuple):
    array: Any
    batched: bool = False
    work: int = 0
    """The operations for each entry that XLA would copy into every loop that reads it."""


def vmap_last(function: Callable, in_axes: tuple, out_axes: tuple, axis_size: int) -> Callable:
    """`jax.vmap` with these arguments, where each axis is -1 or None."""

    def flags(axes: tuple, tree: Any) -> list[bool]:
        marks = jax.tree.map(lambda axis: axis is not None, axes, is_leaf=lambda x: x is None)
        return jax.tree.leaves(jax.tree.broadcast(marks, tree))

    def batched(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        inputs = [*map(_Value, leaves, flags(in_axes, arguments))]
        single = [
            jax.ShapeDtypeStruct(x.shape[:-1], x.dtype) if many else x for x, many, _ in inputs
        ]
        examples = jax.tree.unflatten(structure, single)
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        outputs = _run(closed.jaxpr, closed.consts, inputs, axis_size)
        pairs = zip(outputs, flags(out_axes, shapes), strict=True)
        laid = [_in_lanes(x, axis_size) if wanted else x.array for x, wanted in pairs]
        return jax.tree.unflatten(jax.tree.structure(shapes), laid)

    return batched


def _run(jaxpr: Jaxpr, constants: Sequence, inputs: Sequence[_Value], lanes: int) -> list[_Value]:
    known = [*map(_Value, constants), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], known, strict=True))
    reads = (atom for step in jaxpr.eqns for atom in step.invars)
    uses = collections.Counter(map(id, [*reads, *jaxpr.outvars]))

    def read(atom: Any) -> _Value:
        return _Value(atom.val) if isinstance(atom, Literal) else values[atom]

    for step in jaxpr.eqns:
        for atom in (x for x in step.invars if not isinstance(x, Literal)):
            cost = _STORE_COST if _size(atom) * lanes <= _IN_CACHE else _LARGE_STORE_COST
            if values[atom].work > cost and (uses[id(atom)] > 1 or _rereads(step, atom)):
                values[atom] = _Value(stored(values[atom].array), True)
        operands = [read(atom) for atom in step.invars]
        if inner := _inside(step, operands):
            results = _run(inner.jaxpr, inner.consts, operands, lanes)
        elif any(x.batched for x in operands):
            work = _work(step, operands)
            results = [_Value(x, True, work) for x in _batch(step, operands, lanes)]
        else:
            results = [*map(_Value, apply(step, *(x.array for x in operands)))]
        values.update(zip(step.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _inside(step: JaxprEqn, operands: list[_Value]) -> ClosedJaxpr | None:
    """The program to run in place of a call, or of a product for which a library is slower."""
    if step.primitive.name == "jit":
        return step.params["jaxpr"]
    batched = sum(x.batched for x in operands)
    product = batched and as_sum(step, _SUMMED_TERMS[batched > 1])
    return jax.make_jaxpr(product)(*(x.aval for x in step.invars)) if product else None


def _rereads(step: JaxprEqn, atom: Any) -> bool:
    """Whether the operation reads an entry of this operand more than once."""
    name = step.primitive.name
    spreads = name in ELEMENTWISE or name == "broadcast_in_dim"
    return name in ("cumsum", "gather") or (spreads and atom.aval.size < _size(step.outvars[0]))


def _work(step: JaxprEqn, operands: list[_Value]) -> int:
    name, works = step.primitive.name, [x.work for x in operands]
    if name in FOLDS:
        return (1 + works[0]) * _size(step.invars[0]) // max(_size(step.outvars[0]), 1)
    if name == "cumsum":
        return MAX_SLICES
    return 1 + sum(works) if name in COPIED else max(works) if name in _MOVES else 0


def _size(atom: Any) -> int:
    return getattr(atom.aval, "size", 1)


def _batch(step: JaxprEqn, operands: list[_Value], lanes: int) -> list:
    name, settings, first = step.primitive.name, step.params, operands[0].array
    shape = (*step.outvars[0].aval.shape, lanes) if step.outvars else ()  # type: ignore[attr-defined]
    spread = (_in_lanes(x, lanes) for x in operands)
    if name in ELEMENTWISE:
        return apply(step, *(jnp.broadcast_to(x, shape) for x in spread))
    if name == "broadcast_in_dim":
        axes = (*settings["broadcast_dimensions"], len(shape) - 1)
        return [lax.broadcast_in_dim(first, shape, axes)]
    if name == "squeeze" or (name == "reshape" and settings["dimensions"] is None):
        return [first.reshape(shape)]
    if name == "concatenate":
        return [lax.concatenate(list(spread), settings["dimension"])]
    if name in FOLDS and first.size:
        return [fold(name, first, settings["axes"])]
    if name == "cumsum" and first.size and not settings["reverse"]:
        return [running_sum(first, settings["axis"])]
    if name == "cond" and operands[0].batched and not step.effects:
        return _branches(step, operands, lanes)
    if name == "gather":
        return [_gather(operands[0], operands[1], shape, **settings)]
    if name.startswith("scatter") and not operands[1].batched:
        (target, _, updates), axes = spread, settings["dimension_numbers"]
        axes = axes._replace(update_window_dims=(*axes.update_window_dims, updates.ndim - 1))
        step = step.replace(params={**settings, "dimension_numbers": axes})
        return apply(step, target, operands[1].array, updates)
    in_axes = tuple(-1 if x.batched else None for x in operands)
    return jax.vmap(functools.partial(apply, step), in_axes, -1)(*(x.array for x in operands))


def _gather(
    table: _Value,
    places: _Value,
    shape: tuple,
    dimension_numbers: Any,
    slice_sizes: tuple,
    **rest: Any,
) -> jax.Array:
    axes, sizes = dimension_numbers, slice_sizes
    if not places.batched:
        axes = axes._replace(offset_dims=(*axes.offset_dims, len(shape) - 1))
        return lax.gather(table.array, places.array, axes, (*sizes, shape[-1]), **rest)
    at = places.array.swapaxes(-1, -2)  # an index's own entries must come last
    if table.batched:
        sizes = *sizes, 1
        axes = axes._replace(
            operand_batching_dims=(*axes.operand_batching_dims, table.array.ndim - 1),
            start_indices_batching_dims=(*axes.start_indices_batching_dims, at.ndim - 2),
        )
    found = lax.gather(
        table.array, at, axes, sizes, mode=rest["mode"], fill_value=rest["fill_value"]
    )
    return stored(found)  # or it would keep the loops that use it from vectorising


def _branches(step: JaxprEqn, operands: list[_Value], lanes: int) -> list:
    """`vmap` would run every branch. Here one that no lane takes is skipped."""
    choice, *given = operands

    def run(branch: ClosedJaxpr, taken: jax.Array) -> list:
        def guarded(x: _Value) -> _Value:  # or a NaN in another lane would reach the derivative
            if not jnp.issubdtype(jnp.result_type(x.array), jnp.inexact):
                return x
            array = _in_lanes(x, lanes)
            return _Value(jnp.where(taken, array, lax.stop_gradient(array)), True)

        results = _run(branch.jaxpr, branch.consts, [*map(guarded, given)], lanes)
        return [_in_lanes(x, lanes) for x in results]

    found = []
    for number, branch in enumerate(step.params["branches"]):
        taken = choice.array == number
        blank = [jnp.zeros((*x.shape, lanes), x.dtype) for x in branch.out_avals]
        found.append(lax.cond(taken.any(), functools.partial(run, branch, taken), blank.copy))
    return [
        lax.select_n(jnp.broadcast_to(choice.array, xs[0].shape), *xs)
        for xs in zip(*found, strict=True)
    ]


def _in_lanes(x: _Value, lanes: int) -> jax.Array:
    if x.batched:
        return x.array
    return jnp.broadcast_to(jnp.asarray(x.array)[..., None], (*jnp.shape(x.array), lanes))
