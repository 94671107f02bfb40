"""Replace some operations of a traced function, however deep in its loops and calls they lie."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr

Rule = Callable[[JaxprEqn], Callable | None]
"""For an equation, a function to call on its operands instead, or None to look inside it."""


def rewritten(rule: Rule, function: Callable, *arguments: Any) -> Any:
    """`function(*arguments)` under a trace, with the operations that `rule` picks replaced."""
    closed, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
    # JAX cannot drop unused work from a loop once a replacement hides it.
    needed, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars))
    results = jax.core.eval_jaxpr(_within(rule, needed), closed.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _within(rule: Rule, value: Any) -> Any:
    """Any setting of an equation. What needs no change stays the same object, for JAX's caches."""
    if isinstance(value, Jaxpr):
        steps = [_replaced(rule, step) for step in value.eqns]
        return value if _are_same(steps, value.eqns) else value.replace(eqns=steps)
    if isinstance(value, ClosedJaxpr):
        inner = _within(rule, value.jaxpr)
        return value if inner is value.jaxpr else value.replace(jaxpr=inner)
    if isinstance(value, tuple) and any(isinstance(part, ClosedJaxpr) for part in value):
        parts = jax.tree.map(functools.partial(_within, rule), value)
        return value if _are_same(parts, value) else parts
    return value


def _replaced(rule: Rule, step: JaxprEqn) -> JaxprEqn:
    if function := rule(step):
        avals = (x.aval for x in step.invars)
        (call,) = jax.make_jaxpr(lambda *xs: jax.jit(function)(*xs))(*avals).eqns
        return call.replace(invars=step.invars, outvars=step.outvars)
    settings = {name: _within(rule, x) for name, x in step.params.items()}
    same = _are_same(settings.values(), step.params.values())
    return step if same else step.replace(params=settings)


def _are_same(first: Any, second: Any) -> bool:
    return all(a is b for a, b in zip(first, second, strict=True))
