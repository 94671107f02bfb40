"""Keep XLA's CPU compiler from computing a shared value again for each of its users.

XLA makes one loop per output, and copies into it every cheap operation that the output needs.
A step with ten outputs can do its arithmetic ten times over. `share` finds the values that are
worth storing instead, and disguises each as the result of a division, which XLA does not copy.
"""

import collections
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from . import series
from .kernels import on_cpu
from .loops import stored
from .tracing import apply
from .unroll import ELEMENTWISE, MAX_ENTRIES

_STORE_COST = 6  # in operations, for storing a value and loading it again
_LARGE_STORE_COST = 16  # the same for an array that will have left the nearest cache by then
_NEVER_COPIED = frozenset(
    [
        "div",
        "erf",
        "exp",
        "expm1",
        "log",
        "log1p",
        "logistic",
        "pow",
        "rem",
        "rsqrt",
        "sqrt",
        "tanh",
    ]
)
_FASTER = {"exp": series.exp, "log": series.log}
COPIED = ELEMENTWISE - _NEVER_COPIED


def share(function: Callable) -> Callable:
    """`function` with unused operations dropped, repeated ones merged and shared values stored.

    Its float64 `exp` and `log` become those of `series`.
    """

    def shared(*arguments: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        steps, outputs = _merge_repeats(closed.jaxpr)
        live, kept = _plan(steps, outputs)
        inputs = [*closed.jaxpr.constvars, *closed.jaxpr.invars]
        values = dict(zip(inputs, [*closed.consts, *jax.tree.leaves(arguments)], strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else values[atom]

        for step in live:
            operands = [read(atom) for atom in step.invars]
            faster = _FASTER.get(step.primitive.name) if on_cpu() else None
            if faster and jnp.result_type(*operands) == np.float64:
                found = [stored(faster(jnp.asarray(operands[0])))]
            else:
                found = apply(step, *operands)
            for name, value in zip(step.outvars, found, strict=True):
                values[name] = stored(value) if name in kept and on_cpu() else value
        return jax.tree.unflatten(
            jax.tree.structure(shapes), [jnp.asarray(read(x)) for x in outputs]
        )

    return shared


def _merge_repeats(jaxpr: Jaxpr) -> tuple[list[JaxprEqn], list]:
    steps = []
    first: dict[tuple, Any] = {}
    same: dict[Any, Any] = {}

    def original(atom: Any) -> Any:
        return atom if isinstance(atom, Literal) else same.get(atom, atom)

    for step in jaxpr.eqns:
        step = step.replace(invars=[original(atom) for atom in step.invars])
        if step.primitive.name in ELEMENTWISE:
            operands = (
                np.asarray(x.val).tobytes() if isinstance(x, Literal) else x for x in step.invars
            )
            key = step.primitive, step.outvars[0].aval, *step.params.items(), *operands
            if key in first:
                same[step.outvars[0]] = first[key]
                continue
            first[key] = step.outvars[0]
        steps.append(step)
    return steps, [original(atom) for atom in jaxpr.outvars]


def _plan(steps: list[JaxprEqn], outputs: list) -> tuple[list[JaxprEqn], set]:
    """The steps that are needed, and the values among theirs that should be stored."""
    # For each value, the loops that would compute it: one set for each of its direct users.
    loops: dict[Any, set[frozenset]] = collections.defaultdict(set)
    for place, atom in enumerate(outputs):
        if not isinstance(atom, Literal):
            loops[atom].add(frozenset([place]))
    live = []
    for step in reversed(steps):
        if step.effects or any(name in loops for name in step.outvars):
            live.append(step)
            name = step.primitive.name
            ends = (
                frozenset().union(*loops[step.outvars[0]]) if name in ELEMENTWISE else frozenset()
            )
            inlined = name in COPIED or len(ends) == 1
            for atom in _variables(step):
                loops[atom].add(ends if inlined else frozenset([object()]))
    live.reverse()

    kept = set()
    copied_work: dict[Any, set] = {}
    for step in live:
        if step.primitive.name in COPIED:
            value: Any = step.outvars[0]
            work = {value}.union(*(copied_work.get(atom, ()) for atom in _variables(step)))
            repeats = len(frozenset().union(*loops[value])) - 1
            forks = len(loops[value]) > 1 and value.aval.dtype.kind != "c"
            cost = _LARGE_STORE_COST if value.aval.size > MAX_ENTRIES else _STORE_COST
            if forks and (len(work) - 1) * repeats > cost:
                kept.add(value)
            else:
                copied_work[value] = work
    return live, kept


def _variables(step: JaxprEqn) -> list:
    return [atom for atom in step.invars if not isinstance(atom, Literal)]
