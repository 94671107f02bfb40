"""Damped iteration to a fixed point, and implicit derivatives of a system's solution."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from .matrices import inverse

_MAX_WITHOUT_LAPACK = 128  # unknowns; see `matrices` for why it is avoided
_COLUMNS = 16  # of a Jacobian at a time, which bounds its memory


def adapt(
    weights: jax.Array, move: jax.Array, previous: jax.Array, least: Any, most: Any
) -> jax.Array:
    """Halve each entry's step when its move changes sign, and otherwise let it grow."""
    return jnp.where(move * previous < 0, weights / 2, 1.1 * weights).clip(least, most)


def relax(update: Callable, start: jax.Array, *, least_weight: float, passes: int) -> jax.Array:
    """Iterate `x += weight * (update(x) - x)`, with a weight for each entry, until x stops.

    The result is not checked, and is a constant to autodiff.
    """

    def step(loop: tuple) -> tuple:
        x, weights, previous, count = loop
        move = lax.stop_gradient(update(x)) - x
        weights = adapt(weights, move, previous, least_weight, 0.5)
        return x + weights * move, weights, move, count + 1

    def unfinished(loop: tuple) -> jax.Array:
        return (loop[3] == 0) | (abs(loop[2]).max() > 1e-13) & (loop[3] < passes)

    start = lax.stop_gradient(start)
    return lax.while_loop(unfinished, step, (start, jnp.full_like(start, 0.5), 0 * start, 0))[0]


def as_root(conditions: Callable, parameters: Any, solution: jax.Array) -> jax.Array:
    """`solution`, with the derivatives that `conditions(parameters, solution) = 0` implies."""

    @jax.custom_jvp
    def root(parameters: Any, x: jax.Array) -> jax.Array:
        return x

    @root.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
        parameters, x = primals[0], root(*primals)

        def column(unit: jax.Array) -> jax.Array:
            return jax.jvp(lambda x: conditions(parameters, x), (x,), (unit,))[1]

        # Whole batches, since a remainder would be compiled separately.
        batch = min(len(x), _COLUMNS)
        units = jnp.eye(len(x) + -len(x) % batch, len(x))
        columns = lax.map(column, units, batch_size=batch)[: len(x)]
        push = jax.jvp(lambda parameters: conditions(parameters, x), (parameters,), tangents[:1])[1]
        invert = inverse if len(x) <= _MAX_WITHOUT_LAPACK else jnp.linalg.inv
        return x, -push @ invert(columns)

    return root(parameters, lax.stop_gradient(solution))


def by_forward_mode(function: Callable, parameters: Any, constants: Any) -> Any:
    """`function(parameters, constants)`, whose loop runs until it is done and so blocks `grad`.

    Every derivative is built from forward passes, one for each of the (few) parameters.
    """
    flat, unflatten = ravel_pytree(parameters)

    def with_rule(function: Callable) -> Callable:
        wrapped = jax.custom_jvp(lambda x, constants: function(x, constants))

        @wrapped.defjvp
        def _(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
            slopes = with_rule(jax.jacfwd(function))(*primals)
            return wrapped(*primals), jax.tree.map(lambda slope: slope @ tangents[0], slopes)

        return wrapped

    return with_rule(lambda x, constants: function(unflatten(x), constants))(flat, constants)
