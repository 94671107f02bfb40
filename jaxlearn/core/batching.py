"""`vmap` that keeps the batch on the last axis of every array.

JAX moves a batch axis to the front at most operations. For a large state, such as one row per
agent, the paths then lie far apart in memory, and each lookup of a row serves only one of them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from .loops import stored
from .tracing import apply
from .unroll import ELEMENTWISE

_SLICES = 16
_FOLDS = {"reduce_sum": lax.add, "reduce_max": lax.max, "reduce_min": lax.min}


def vmap_last(function: Callable, in_axes: tuple, out_axes: tuple, axis_size: int) -> Callable:
    """`jax.vmap` with these arguments, where each axis is -1 or None."""

    def flags(axes: tuple, tree: Any) -> list[bool]:
        marks = jax.tree.map(lambda axis: axis is not None, axes, is_leaf=lambda x: x is None)
        return jax.tree.leaves(jax.tree.broadcast(marks, tree))

    def batched(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        inputs = list(zip(leaves, flags(in_axes, arguments), strict=True))
        single = [jax.ShapeDtypeStruct(x.shape[:-1], x.dtype) if many else x for x, many in inputs]
        examples = jax.tree.unflatten(structure, single)
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        outputs = _run(closed.jaxpr, closed.consts, inputs, axis_size)
        pairs = zip(outputs, flags(out_axes, shapes), strict=True)
        laid = [_spread(x, axis_size) if wanted and not many else x for (x, many), wanted in pairs]
        return jax.tree.unflatten(jax.tree.structure(shapes), laid)

    return batched


def _run(jaxpr: Jaxpr, constants: Sequence, inputs: Sequence, lanes: int) -> list:
    """Evaluate on pairs of an array and whether it has the batch axis."""
    known = [*((x, False) for x in constants), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], known, strict=True))

    def read(atom: Any) -> tuple[Any, bool]:
        return (atom.val, False) if isinstance(atom, Literal) else values[atom]

    for step in jaxpr.eqns:
        operands = [read(atom) for atom in step.invars]
        if step.primitive.name == "jit":
            inner = step.params["jaxpr"]
            results = _run(inner.jaxpr, inner.consts, operands, lanes)
        elif any(many for _, many in operands):
            results = _batch(step, operands, lanes)
        else:
            results = [(x, False) for x in apply(step, *(x for x, _ in operands))]
        values.update(zip(step.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _batch(step: JaxprEqn, operands: list, lanes: int) -> list:
    name, settings, (first, _) = step.primitive.name, step.params, operands[0]
    shape = (*step.outvars[0].aval.shape, lanes) if step.outvars else ()  # type: ignore[attr-defined]
    spread = (x if many else _spread(x, lanes) for x, many in operands)
    if name in ELEMENTWISE:
        results = apply(step, *(jnp.broadcast_to(x, shape) for x in spread))
    elif name == "broadcast_in_dim":
        axes = (*settings["broadcast_dimensions"], len(shape) - 1)
        results = [lax.broadcast_in_dim(first, shape, axes)]
    elif name == "squeeze" or (name == "reshape" and settings["dimensions"] is None):
        results = [first.reshape(shape)]
    elif name == "concatenate":
        results = [lax.concatenate(list(spread), settings["dimension"])]
    elif name in _FOLDS and len(settings["axes"]) == 1 and first.size:
        results = [_fold(step, first, *settings["axes"])]
    else:
        in_axes = tuple(-1 if many else None for _, many in operands)
        results = jax.vmap(functools.partial(apply, step), in_axes, -1)(*(x for x, _ in operands))
    return [(x, True) for x in results]


def _spread(x: Any, lanes: int) -> jax.Array:
    return jnp.broadcast_to(jnp.asarray(x)[..., None], (*jnp.shape(x), lanes))


def _fold(step: JaxprEqn, x: jax.Array, axis: int) -> jax.Array:
    """A reduction as arithmetic on a few slices, which joins the loops around it."""
    combine, length = _FOLDS[step.primitive.name], x.shape[axis]
    size, left = divmod(length, min(length, _SLICES))
    slices = (lax.slice_in_dim(x, at, at + size, axis=axis) for at in range(left, length, size))
    folded = functools.reduce(combine, slices)
    if size == 1 and not left:
        # A maximum is subtracted from each slice, whose loop would find it again.
        return (stored(folded) if combine is lax.max else folded).squeeze(axis)
    (total,) = apply(step, stored(folded) if size > 1 else folded)
    if not left:
        return total
    return stored(combine(total, _fold(step, lax.slice_in_dim(x, 0, left, axis=axis), axis)))
