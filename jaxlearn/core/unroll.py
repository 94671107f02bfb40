"""Rewrite a function on small arrays as scalar arithmetic.

A model is written on vectors and matrices with a few entries, and the engines run it for many
paths or parameter points at once. XLA vectorises that badly, because the short axes get in the
way. After `unroll`, each entry is a scalar of its own, so `vmap` gives plain loops over the batch.
An operation that has no rule here, or that touches a large array, runs whole, as it was written.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jax.interpreters.partial_eval import dce_jaxpr

from .tracing import apply, equations

MAX_ENTRIES = 64
_MAX_OPERATIONS = 6000  # beyond this, compiling takes longer than unrolling saves

ELEMENTWISE = frozenset(
    "abs add add_any and atan2 ceil clamp convert_element_type copy cos cosh div eq erf "
    "erfc exp exp2 expm1 floor ge gt integer_pow is_finite le log log1p logistic lt max min "
    "mul ne neg not or pow rem round rsqrt select_n shift_left shift_right_arithmetic "
    "shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh xor".split()
)


class Entries(eqx.Module):
    """A small array held as its entries, which may each carry batch axes."""

    items: list[Any]
    shape: tuple[int, ...] = eqx.field(static=True)


def split(tree: Any) -> Any:
    """Replace each small array by its `Entries`."""
    return _map_arrays(lambda x: _Value.of(x).stored(), tree)


def join(tree: Any) -> Any:
    """Undo `split`."""
    return _map_arrays(lambda x: _Value.of(x).whole, tree)


def unroll(function: Callable, *, reciprocals: bool = False) -> Callable:
    """`function` with its small arrays taken apart. It takes either form and returns `Entries`.

    Products with a constant 0 are dropped. With `reciprocals`, `a / b` becomes `a * (1 / b)`,
    which may differ in the last bit and lets all the derivatives of a quotient share a division.
    A function of very many scalar operations is left whole.
    """

    def unrolled(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments, is_leaf=_is_entries)
        values = [_Value.of(x) for x in leaves]
        examples = jax.tree.unflatten(
            structure, (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in values)
        )
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        if sum(map(_cost, equations(closed.jaxpr))) > _MAX_OPERATIONS:
            return split(function(*join(arguments)))
        rule = functools.partial(_by_entries, reciprocals=reciprocals)
        outputs = _run(closed.jaxpr, closed.consts, values, rule)
        return jax.tree.unflatten(jax.tree.structure(shapes), [x.stored() for x in outputs])

    return unrolled


def inlined(function: Callable) -> Callable:
    """`function` with its inner `jit` calls written out, as by `unroll`, but on whole arrays."""

    def whole(*arguments: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        values = [*map(_Value.of, jax.tree.leaves(arguments))]
        outputs = _run(closed.jaxpr, closed.consts, values, lambda *_: None)
        return jax.tree.unflatten(jax.tree.structure(shapes), [x.whole for x in outputs])

    return whole


def operations(function: Callable, *examples: Any) -> float:
    """About how many scalar operations `unroll` would leave; infinity if one array is large."""
    traced = jax.make_jaxpr(function)(*examples).jaxpr
    steps = list(equations(dce_jaxpr(traced, [True] * len(traced.outvars))[0]))
    made = (x for step in steps if step.primitive.name not in _MOVES for x in step.outvars)
    factors = (x for step in steps if step.primitive.name == "dot_general" for x in step.invars)
    large = any(getattr(x.aval, "size", 1) > MAX_ENTRIES for x in (*made, *factors))
    return math.inf if large else sum(map(_cost, steps))


class _Value:
    """An array known whole, or as a NumPy array of scalars; the other form is made on demand."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, **form: Any) -> None:
        self.shape, self.dtype = shape, dtype
        vars(self).update(form)

    @classmethod
    def of(cls, x: Any) -> "_Value":
        if _is_entries(x):
            return cls(x.shape, x.items[0].dtype, scalars=_grid(x.items, x.shape))
        return cls(np.shape(x), jnp.result_type(x), whole=x)

    @functools.cached_property
    def whole(self) -> Any:
        return jnp.stack(list(self.scalars.flat)).reshape(self.shape) if self.shape else self.item

    @functools.cached_property
    def scalars(self) -> np.ndarray:
        if not self.shape:
            return _grid([self.whole], ())
        return _grid([self.whole[at] for at in np.ndindex(self.shape)], self.shape)

    @property
    def item(self) -> Any:
        return self.scalars[()]

    def stored(self) -> Any:
        if self.shape and 0 < math.prod(self.shape) <= MAX_ENTRIES:
            return Entries([jnp.asarray(x, self.dtype) for x in self.scalars.flat], self.shape)
        return jnp.asarray(self.whole, self.dtype)


def _is_entries(x: Any) -> bool:
    return isinstance(x, Entries)


def _map_arrays(function: Callable, tree: Any) -> Any:
    return jax.tree.map(function, tree, is_leaf=_is_entries)


def _grid(items: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _each(operation: Callable, *grids: np.ndarray) -> np.ndarray:
    grids = np.broadcast_arrays(*grids)
    rows = zip(*(grid.flat for grid in grids), strict=True)
    return _grid([operation(*row) for row in rows], grids[0].shape)


def _is_small(step: JaxprEqn) -> bool:
    avals: list[Any] = [atom.aval for atom in (*step.invars, *step.outvars)]
    return all(
        isinstance(getattr(aval, "dtype", None), np.dtype) and 0 < aval.size <= MAX_ENTRIES
        for aval in avals
    )


def _cost(step: JaxprEqn) -> int:
    if step.primitive.name in _MOVES or not _is_small(step):
        return 0
    sizes = [atom.aval.size for atom in (*step.invars, *step.outvars)]  # type: ignore[attr-defined]
    return (
        2 * math.isqrt(math.prod(sizes))
        if step.primitive.name == "dot_general"
        else max(sizes, default=0)
    )


def _run(jaxpr: Jaxpr, constants: Sequence, inputs: Sequence[_Value], rule: Callable) -> list:
    known = [*map(_Value.of, constants), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], known, strict=True))

    def read(atom: Any) -> _Value:
        if isinstance(atom, Literal):
            return _Value.of(np.asarray(atom.val, atom.aval.dtype)[()])  # type: ignore[attr-defined]
        return values[atom]

    for step in jaxpr.eqns:
        operands = [read(atom) for atom in step.invars]
        if step.primitive.name == "jit":
            inner = step.params["jaxpr"]
            results = _run(inner.jaxpr, inner.consts, operands, rule)
        elif _is_small(step) and (grids := rule(step, operands)):
            avals: list[Any] = [atom.aval for atom in step.outvars]
            results = [
                _Value(aval.shape, aval.dtype, scalars=np.reshape(grid, aval.shape))
                for aval, grid in zip(avals, grids, strict=True)
            ]
        else:
            results = [*map(_Value.of, apply(step, *(x.whole for x in operands)))]
        values.update(zip(step.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _by_entries(step: JaxprEqn, operands: list[_Value], reciprocals: bool) -> list | None:
    """The results of one equation as arrays of scalars, or None if there is no rule for it."""
    name, settings = step.primitive.name, step.params
    dtype = step.outvars[0].aval.dtype if step.outvars else None  # type: ignore[attr-defined]
    if name in _MOVES:
        moved = _MOVES[name](*(x.scalars for x in operands), **settings)
        return moved and [x if isinstance(x, np.ndarray) else _grid([x], ()) for x in moved]
    if name in ELEMENTWISE:
        operation = _scalar_rule(step, dtype, reciprocals and dtype.kind == "f")  # type: ignore[union-attr]
        return [_each(operation, *(x.scalars for x in operands))]
    if name in _FOLDS:
        terms = leading(operands[0].scalars, tuple(settings["axes"]))
        return [functools.reduce(functools.partial(_each, _FOLDS[name]), terms)]
    if name == "cumsum" and not settings["reverse"]:
        terms = leading(operands[0].scalars, (settings["axis"],))
        sums = np.stack(list(itertools.accumulate(terms, functools.partial(_each, _add))))
        moved_shape = np.moveaxis(operands[0].scalars, settings["axis"], 0).shape
        return [np.moveaxis(sums.reshape(moved_shape), 0, settings["axis"])]
    if name == "dot_general" and dtype != np.bool_:
        grids = (_each(lambda entry: entry.astype(dtype), x.scalars) for x in operands)
        left, right = map(leading, grids, *settings["dimension_numbers"])
        products = _each(_multiply, left[..., :, None], right[..., None, :])
        return [functools.reduce(functools.partial(_each, _add), products)]
    return None


def leading(grid: Any, *groups: tuple[int, ...]) -> Any:
    """Merge each group of axes into one leading axis, and the other axes into a last one."""
    front = [axis for group in groups for axis in group]
    sizes = [math.prod(grid.shape[axis] for axis in group) for group in groups]
    rest = [axis for axis in range(grid.ndim) if axis not in front]
    return grid.transpose([*front, *rest]).reshape(*sizes, -1)


def _is_constant(x: Any, value: float | None = None) -> bool:
    return isinstance(x, np.generic) and (value is None or x == value)


def _add(a: Any, b: Any) -> Any:
    return b if _is_constant(a, 0) else a if _is_constant(b, 0) else lax.add(a, b)


def _multiply(a: Any, b: Any) -> Any:
    if _is_constant(a, 0) or _is_constant(b, 1):
        return a
    return b if _is_constant(b, 0) or _is_constant(a, 1) else lax.mul(a, b)


def _scalar_rule(step: JaxprEqn, dtype: Any, reciprocals: bool) -> Callable:
    """One elementwise operation, simplified where constants allow.

    Autodiff builds Jacobians from the rows of an identity matrix. Folding those zeros and ones
    leaves about the arithmetic that one would derive by hand.
    """
    name, power = step.primitive.name, step.params.get("y", 0)

    def simplified(*xs: Any) -> Any:
        if name in _EXACT and all(map(_is_constant, xs)):
            with np.errstate(all="ignore"):
                return np.asarray(_EXACT[name](*xs)).astype(dtype)[()]
        if name in ("add", "add_any") or (name == "sub" and _is_constant(xs[1], 0)):
            return _add(*xs)
        if name == "mul" and step.params.get("out_dtype") is None:
            return _multiply(*xs)
        if name == "select_n" and _is_constant(xs[0]):
            return xs[1 + int(xs[0])]
        if name == "select_n" and all(_is_constant(x) and x == xs[1] for x in xs[1:]):
            return xs[1]
        if name == "convert_element_type" and xs[0].dtype == bool and dtype.kind == "f":
            return lax.select(xs[0], dtype.type(1), dtype.type(0))  # a conversion would repack it
        if reciprocals and name == "div":
            return _multiply(xs[0], lax.reciprocal(xs[1]))
        if reciprocals and name == "integer_pow" and power < 0:
            return lax.integer_pow(lax.reciprocal(xs[0]), -power)
        return step.primitive.bind(*xs, **step.params)

    return simplified


def _broadcast(x: np.ndarray, *, shape: tuple, broadcast_dimensions: tuple, **_: Any) -> list:
    new_axes = tuple(set(range(len(shape))) - set(broadcast_dimensions))
    return [np.broadcast_to(np.expand_dims(x, new_axes), shape)]


def _slice(x: np.ndarray, *, start_indices: tuple, limit_indices: tuple, strides: Any) -> list:
    return [x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]]


def _pad(x: np.ndarray, fill: np.ndarray, *, padding_config: tuple) -> list | None:
    if any(low < 0 or high < 0 or gap for low, high, gap in padding_config):
        return None
    sides = [(n, low, high) for n, (low, high, _) in zip(x.shape, padding_config, strict=True)]
    padded = np.broadcast_to(fill, [sum(side) for side in sides]).copy()
    padded[tuple(slice(low, low + n) for n, low, _ in sides)] = x
    return [padded]


def _iota(*, dtype: Any, shape: tuple, dimension: int, **_: Any) -> list:
    return [_grid(list(np.indices(shape, dtype)[dimension].flat), shape)]


_MOVES: dict[str, Callable] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: [np.concatenate(xs, dimension)],
    "iota": _iota,
    "pad": _pad,
    "reshape": lambda x, dimensions, **_: [x.transpose(dimensions) if dimensions else x],
    "rev": lambda x, dimensions: [np.flip(x, dimensions)],
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, **_: [x],
    "stack": lambda *xs, axis: [np.stack(xs, axis)],
    "tile": lambda x, reps: [np.tile(x, reps)],
    "transpose": lambda x, permutation: [x.transpose(permutation)],
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}
_FOLDS: dict[str, Callable] = {
    "reduce_and": lax.bitwise_and,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_or": lax.bitwise_or,
    "reduce_prod": _multiply,
    "reduce_sum": _add,
}
_EXACT: dict[str, Callable] = {
    "add": np.add,
    "and": np.bitwise_and,
    "convert_element_type": lambda x: x,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "eq": np.equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "mul": np.multiply,
    "neg": np.negative,
    "or": np.bitwise_or,
    "stop_gradient": lambda x: x,
    "sub": np.subtract,
}
