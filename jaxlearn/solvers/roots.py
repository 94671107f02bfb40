"""The root of an increasing function of one number, with implicit derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_MAX_STEPS = 200
_STEP_TOLERANCE = 1e-11  # Newton's method squares it, so the last step lands on rounding error


def increasing_root(function: Callable, lower: Any, upper: Any, guess: Any = None) -> jax.Array:
    """Where `function` crosses zero between two finite ends; check its value there if it may not.

    Newton's method, which bisects whenever it would leave the bracket or stops making progress.
    The loop is plain arithmetic, so it compiles into the solvers' own kernels.
    """
    guess = (lower + upper) / 2 if guess is None else guess
    start = lax.stop_gradient(
        jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in (guess, lower, upper)))
    )

    def search(function: Callable, guess: jax.Array) -> jax.Array:
        def step(loop: tuple) -> tuple:
            x, lower, upper, last_move, count = loop
            value, slope = jax.jvp(function, (x,), (jnp.ones(()),))
            lower, upper = jnp.where(value < 0, x, lower), jnp.where(value < 0, upper, x)
            newton = jnp.where(value == 0, x, x - value / slope)
            trusted = (newton >= lower) & (newton <= upper) & (abs(newton - x) < 0.9 * last_move)
            moved = jnp.where(trusted, newton, (lower + upper) / 2)
            close = abs(moved - x) <= jnp.where(trusted, _STEP_TOLERANCE, 1e-16) * abs(x)
            done = close | jnp.isnan(value)
            return moved, lower, upper, abs(moved - x), jnp.where(done, _MAX_STEPS, count + 1)

        loop = guess, start[1], start[2], jnp.array(jnp.inf), jnp.array(0)
        return lax.while_loop(lambda loop: loop[-1] < _MAX_STEPS, step, loop)[0]

    return lax.custom_root(function, start[0], search, lambda linear, y: y / linear(jnp.ones(())))
