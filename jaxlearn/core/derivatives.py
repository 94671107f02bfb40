"""Give a finished result the derivatives that a rule says it has.

`jax.custom_jvp` does this too, but JAX forgets such a rule inside a scan when it differentiates a
gradient again. A search's result has no derivative of its own, so a Hessian would be silently
wrong. A primitive is never forgotten.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

T = TypeVar("T")


def with_rule(rule: Callable, result: T, arguments: Any) -> T:
    """`result`, which changes by `rule(result, arguments, changes)` as the arguments do.

    The result is a pytree of floats, and the arguments one of any arrays. None is a change of zero.
    The rule is traced only when a derivative is asked for, and may not close over a traced value.
    """
    results, leaves = jax.tree.leaves(jax.lax.stop_gradient(result)), jax.tree.leaves(arguments)
    result_tree: Any = jax.tree.structure(result)
    tree: Any = jax.tree.structure(arguments)

    def flat_rule(results: list, leaves: list, changes: list) -> list:
        given = result_tree.unflatten(results), tree.unflatten(leaves), tree.unflatten(changes)
        return result_tree.flatten_up_to(rule(*given))

    operands = map(jnp.asarray, [*results, *leaves])
    return result_tree.unflatten(_with_rule.bind(*operands, count=len(results), rule=flat_rule))


def change_in(function: Callable, arguments: Any, changes: Any) -> Any:
    """The derivative of `function(arguments)` along `changes`, of which some may be None."""
    value, change = eqx.filter_jvp(function, (arguments,), (changes,))
    return jax.tree.map(lambda x, dx: jnp.zeros_like(x) if dx is None else dx, value, change)


def _first(*operands: Any, count: int, **_: Any) -> list:
    return list(operands[:count])


def _differentiate(operands: Sequence, tangents: Sequence, *, count: int, rule: Callable) -> tuple:
    results = _with_rule.bind(*operands, count=count, rule=rule)
    changes = [None if isinstance(x, ad.Zero) else x for x in tangents[count:]]
    found = [None] * count
    if any(x is not None for x in changes):
        found = rule(results, list(operands[count:]), changes)
    zeros = (ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results)
    return results, [zero if dx is None else dx for dx, zero in zip(found, zeros, strict=True)]


def _batch(operands: Sequence, axes: Sequence, *, count: int, rule: Callable) -> tuple:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    results = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else x
        for x, axis in zip(operands[:count], axes[:count], strict=True)
    ]
    out_axes, in_axes = [axis or 0 for axis in axes[:count]], list(axes[count:])
    batched = jax.vmap(rule, (out_axes, in_axes, in_axes), out_axes)
    return _with_rule.bind(*results, *operands[count:], count=count, rule=batched), out_axes


_with_rule = Primitive("with_rule")
_with_rule.multiple_results = True
_with_rule.def_impl(_first)
_with_rule.def_abstract_eval(_first)
mlir.register_lowering(_with_rule, lambda _, *operands, **settings: _first(*operands, **settings))
ad.primitive_jvps[_with_rule] = _differentiate
batching.primitive_batchers[_with_rule] = _batch
