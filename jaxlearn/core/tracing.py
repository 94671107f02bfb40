"""Passing models and users' functions through JAX's transformations."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

T = TypeVar("T")


def is_tracer(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def holds_tracer(*trees: Any) -> bool:
    return any(map(is_tracer, jax.tree.leaves(trees)))


def is_plain_call(*arguments: Any) -> bool:
    """Whether the caller is outside `jit`, `vmap` and `grad`, so that the host may take part."""
    # Inside a jit whose tracers these arguments do not use, only a new array gives it away.
    return not holds_tracer(arguments, jnp.asarray(np.zeros(())))


def known(tree: T) -> T:
    """`tree` with each tracer whose value is known, as under a plain `grad`, replaced by that."""

    def value(x: Any) -> Any:
        found = x.to_concrete_value() if is_tracer(x) else x
        return x if found is None else found

    return jax.tree.map(value, tree)


def largest_known(x: jax.Array) -> float:
    """The largest `x` over every enclosing `vmap`; NaN under `jit`, where it is not known."""
    largest = _largest_in_batch(x) if is_plain_call() else x
    return np.nan if is_tracer(largest) else float(largest)


@jax.custom_batching.custom_vmap
def _largest_in_batch(x: jax.Array) -> jax.Array:
    return x


_largest_in_batch.def_vmap(lambda _size, _flags, x: (_largest_in_batch(jnp.nanmax(x, 0)), False))


def nan_unless(ok: Any, tree: T) -> T:
    """Make the floats NaN in value and in gradient where not `ok`; `jnp.where` would give 0."""
    flag = jnp.where(ok, 1.0, jnp.nan)
    return jax.tree.map(lambda x: x * flag.astype(x.dtype) if eqx.is_inexact_array(x) else x, tree)


class Packed(eqx.Module, Generic[T]):
    """Any pytree as one whose leaves are all arrays. Floats count; other objects are static."""

    arrays: list[Any]
    others: tuple[Hashable, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)

    def __init__(self, tree: T) -> None:
        leaves, self.structure = jax.tree.flatten(tree)
        leaves = [np.float64(x) if isinstance(x, float) else x for x in leaves]
        self.arrays = [x if eqx.is_array(x) else None for x in leaves]
        self.others = tuple(None if eqx.is_array(x) else x for x in leaves)

    def unpack(self) -> T:
        pairs = zip(self.arrays, self.others, strict=True)
        return self.structure.unflatten(other if x is None else x for x, other in pairs)


@dataclasses.dataclass(frozen=True)
class _Program:
    """A jaxpr that equals any other with the same operations."""

    jaxpr: Jaxpr = dataclasses.field(compare=False)
    outputs: Any
    operations: tuple


class Staged(eqx.Module):
    """A user's function, traced now, as a pytree.

    JAX caches on a function's identity, so it recompiles a lambda written in a loop and misses
    a change in a global. This caches on what the function computes, and the arrays that it
    closes over become leaves, which can be differentiated.
    """

    constants: list[Any]
    program: _Program = eqx.field(static=True)

    def __init__(self, function: Callable, *examples: Any) -> None:
        closed, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*examples)
        self.constants = list(closed.consts)
        self.program = _Program(closed.jaxpr, jax.tree.structure(shapes), _spell(closed.jaxpr))

    def __call__(self, *arguments: Any) -> Any:
        flat = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *jax.tree.leaves(arguments))
        return self.program.outputs.unflatten(flat)

    def shapes(self) -> Any:
        """The shapes and dtypes of the outputs."""
        return self.program.outputs.unflatten(atom.aval for atom in self.program.jaxpr.outvars)

    def reached_from(self, *marks: Any) -> Any:
        """For each output, whether it may depend on an argument that is marked True."""
        jaxpr = self.program.jaxpr
        reached = set(itertools.compress(jaxpr.invars, jax.tree.leaves(marks)))
        for step in jaxpr.eqns:
            if not reached.isdisjoint(x for x in step.invars if not isinstance(x, Literal)):
                reached.update(step.outvars)
        flags = (not isinstance(x, Literal) and x in reached for x in jaxpr.outvars)
        return self.program.outputs.unflatten(flags)


def apply(step: JaxprEqn, *operands: Any) -> list:
    """The results of one equation's operation on other operands."""
    results = step.primitive.bind(*operands, **step.primitive.get_bind_params(step.params))
    return results if step.primitive.multiple_results else [results]


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation, those inside loops and calls included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def _spell(jaxpr: Jaxpr) -> tuple:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def setting(value: Any) -> Hashable:
        try:
            hash(value)
        except TypeError:
            return object()  # equal to nothing, so the program is compiled afresh
        return value

    inputs = tuple(map(name, [*jaxpr.constvars, *jaxpr.invars]))
    steps = tuple(
        (
            step.primitive,
            *((key, setting(value)) for key, value in step.params.items()),
            *map(name, [*step.invars, *step.outvars]),
        )
        for step in jaxpr.eqns
    )
    return inputs, steps, tuple(map(name, jaxpr.outvars))
