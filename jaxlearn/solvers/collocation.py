"""A stiff scalar differential equation on a given mesh, by Radau collocation.

Each step is L-stable and of order 9. A fixed mesh makes the solution a short scan, which compiles
quickly and has exact derivatives of any order. Halve the mesh to estimate the error.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

_STAGES = 5
_NEWTON_STEPS = 30

# Radau's points on (0, 1], and the matrix from slopes there to a polynomial's higher coefficients.
_POINTS = (1 + np.polynomial.Legendre([0] * (_STAGES - 1) + [-1, 1]).roots()) / 2
_POWERS = np.arange(1, _STAGES + 1)
_FROM_RISES = np.linalg.inv(_POINTS[:, None] ** _POWERS)
_SLOPES_FROM_RISES = (_POWERS * _POINTS[:, None] ** (_POWERS - 1)) @ _FROM_RISES


class Piecewise(eqx.Module):
    """A polynomial on each of some equal steps."""

    first: jax.Array
    step: jax.Array
    coefficients: Float[Array, "step power"]

    def __call__(self, x: jax.Array) -> jax.Array:
        position = (x - self.first) / self.step
        index = jnp.clip(position.astype(int), 0, len(self.coefficients) - 1)
        return jnp.polyval(self.coefficients[index, ::-1], position - index)


def solve_ode(slope: Callable, start: Any, first: Any, last: Any, steps: int) -> Piecewise:
    """The solution of y' = slope(x, y) with y(first) = start. `last` may be below `first`."""
    step = (last - first) / steps

    def advance(y: jax.Array, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        def mismatch(rises: jax.Array) -> jax.Array:
            slopes = jax.vmap(slope)(first + step * (index + _POINTS), y + rises)
            return _SLOPES_FROM_RISES @ rises - step * slopes

        rises = lax.custom_root(mismatch, jnp.zeros(_STAGES), _newton, _linear_solve)
        return y + rises[-1], jnp.append(y, _FROM_RISES @ rises)

    return Piecewise(first, step, lax.scan(advance, jnp.asarray(start, float), jnp.arange(steps))[1])


def integral(function: Callable, first: Any, last: Any, steps: int) -> Piecewise:
    """The integral of `function` from `first`, as a function of its upper limit."""
    step = (last - first) / steps
    slopes = jax.vmap(jax.vmap(function))(first + step * (jnp.arange(steps)[:, None] + _POINTS))
    rises = step * slopes @ np.linalg.inv(_SLOPES_FROM_RISES).T
    starts = jnp.append(0, jnp.cumsum(rises[:-1, -1]))
    return Piecewise(first, step, jnp.column_stack([starts, rises @ _FROM_RISES.T]))


def _newton(mismatch: Callable, rises: jax.Array) -> jax.Array:
    def step(loop: tuple) -> tuple:
        rises, _, count = loop
        move = jnp.linalg.solve(jax.jacfwd(mismatch)(rises), mismatch(rises))
        size = abs(move).max()
        return rises - move / jnp.maximum(size, 1), size, count + 1

    def unfinished(loop: tuple) -> jax.Array:
        return (loop[1] > 1e-9) & (loop[2] < _NEWTON_STEPS)

    return lax.while_loop(unfinished, step, (rises, jnp.inf, 0))[0]


def _linear_solve(linear: Callable, right: jax.Array) -> jax.Array:
    return jnp.linalg.inv(jax.jacfwd(linear)(jnp.zeros(_STAGES))) @ right
