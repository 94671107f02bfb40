"""The equations of logit equilibrium, and their principal branch, for any expected payoffs."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.errors import LimitError
from ..core.tracing import Staged, nan_unless
from ..solvers import continuation
from ..solvers.fixed_points import as_root
from .game import AbstractGame, Profile

MAX_ACTIONS = 2000
"""Of all populations together. Each step solves a linear system of this size."""


class LogitSystem(eqx.Module):
    """Zero where x_i = log_softmax(lam u_i(exp x)), as a function of y = (x, lam * stakes).

    In each population the first equation makes the probabilities sum to 1, and the others set
    log odds against the first action. Unlike the softmax, these stay nearly linear at large lam.
    """

    expected: Callable
    stakes: jax.Array
    shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, expected: Callable, shape: Sequence[int], stakes: Any) -> None:
        if sum(shape) > MAX_ACTIONS:
            raise LimitError(
                f"Logit equilibrium takes at most {MAX_ACTIONS:,} actions in all, not "
                f"{sum(shape):,}. Use a coarser grid of actions."
            )
        self.expected, self.shape = expected, tuple(shape)
        self.stakes = lax.stop_gradient(jnp.where(stakes > 0, stakes, 1.0))

    @classmethod
    def of(cls, game: AbstractGame) -> Self:
        expected = jax.tree_util.Partial(type(game).by_population, game.centred())
        return cls(expected, game.populations, game.stakes())

    def __call__(self, y: jax.Array) -> jax.Array:
        weights = split(jnp.exp(y[:-1]), self.shape)
        payoffs = self.expected(tuple(own / own.sum() for own in weights))
        equations = []
        for x, own, u in zip(split(y[:-1], self.shape), weights, payoffs, strict=True):
            odds = x - x[0] - y[-1] / self.stakes * (u - u[0])
            equations.append(jnp.where(np.arange(len(x)) == 0, own.sum() - 1, odds))
        return jnp.concatenate(equations)

    def follow(self, lam: Any, *options: Any) -> continuation.Curve:
        """The principal branch, from uniform play until it first reaches `lam`."""
        start = np.append(-np.log(np.repeat(self.shape, self.shape)), 0)
        heading = np.append(np.zeros(sum(self.shape)), 1)
        return continuation.follow(self, start, heading, lam * self.stakes, *options)

    def attach(self, lam: Any, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The solution `x` with its derivatives in lam and the payoffs, and its residual."""
        x = as_root(_conditions, (self, lam), x)
        own = split(x, self.shape)
        payoffs = self.expected(tuple(map(jnp.exp, own)))
        response = jnp.concatenate([jax.nn.log_softmax(lam * u) for u in payoffs])
        return x, lax.stop_gradient(abs(x - response).max() / (1 + lam * self.stakes))


def logit_equilibrium(
    expected: Callable, shape: Sequence[int], lam: Any, stakes: Any = 1.0
) -> Profile:
    """Log probabilities where the principal branch first reaches `lam`; NaN on failure.

    `expected` maps one mixture per population, of the lengths in `shape`, to each one's payoffs.
    It may close over traced values, and the answer has derivatives in them and in `lam`.
    `stakes` is the rough size of payoff differences, which only guides the first steps.
    """
    uniform = tuple(np.full(count, 1 / count) for count in shape)
    system, lam = LogitSystem(Staged(expected, uniform), shape, stakes), jnp.asarray(lam, float)
    curve = system.follow(jnp.where(lam >= 0, lam, jnp.nan))
    x, _ = system.attach(lam, curve.end[:-1])
    return split(nan_unless(curve.arrived, x), shape)


def split(x: Any, shape: Sequence[int]) -> Profile:
    """Cut the last axis into one piece for each population."""
    ends = itertools.pairwise(itertools.accumulate(shape, initial=0))
    return tuple(x[..., first:last] for first, last in ends)


def _conditions(parameters: tuple[LogitSystem, jax.Array], x: jax.Array) -> jax.Array:
    system, lam = parameters
    return system(jnp.append(x, lam * system.stakes))
