"""Two models without dates: rational expectations, and the beauty contest."""

import abc
from collections import OrderedDict
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp

from ..core.model import Model, Real, parameter
from ..solvers.certified import solve_regime
from ..solvers.comparison import Comparison, compare
from ..solvers.roots import increasing_root
from ..solvers.solution import Solution


class _Static(Model):
    labels: ClassVar = {
        "weight": "Weight on own signal, $a$",
        "precision": r"Public precision, $\tau$",
        "loss": "Loss, $L$",
    }

    def market(self) -> Solution:
        """The equilibrium."""
        return solve_regime(type(self)._market, self, "market")

    def planner(self) -> Solution:
        """The weight that minimises the loss."""
        return solve_regime(type(self)._planner, self, "planner")

    def compare(self) -> Comparison:
        """The market beside the planner."""
        return compare(self)

    @abc.abstractmethod
    def _market(self) -> tuple[tuple, jax.Array]: ...

    @abc.abstractmethod
    def _planner(self) -> tuple[tuple, jax.Array]: ...


class BruVives(_Static):
    """Rational expectations: agents learn from a statistic that their own actions are forming.

    Each plays `a * signal + (1 - a) * E[theta | p]`, where p is the mean action plus noise:

        tau = tau_theta + tau_u a^2        loss = (1 - a)^2 / tau + a^2 / tau_eps

    Agents take tau as given, so their weight is below the team's.
    """

    tau_theta: Real = parameter(1.0, "(0, inf)", "precision of the prior about theta")
    tau_eps: Real = parameter(0.5, "(0, inf)", "precision of each private signal")
    tau_u: Real = parameter(5.0, "(0, inf)", "precision of the noise in the public statistic")

    def precision(self, a: jax.Array) -> jax.Array:
        return self.tau_theta + self.tau_u * a**2

    def _market(self) -> tuple[tuple, jax.Array]:
        return self._solve(lambda a: self.precision(a) / self.tau_eps)

    def _planner(self) -> tuple[tuple, jax.Array]:
        return self._solve(
            lambda a: self.precision(a) ** 2 / (self.tau_eps * (self.tau_theta + self.tau_u * a))
        )

    def _solve(self, odds_of: Callable) -> tuple[tuple, jax.Array]:
        """Find the one weight in (0, 1) whose odds (1 - a) / a equal `odds_of(a)`."""

        def gap(log_odds: jax.Array) -> jax.Array:
            return log_odds - jnp.log(odds_of(jax.nn.sigmoid(-log_odds)))

        log_odds = increasing_root(gap, -700.0, 700.0)
        a, rest = jax.nn.sigmoid(-log_odds), jax.nn.sigmoid(log_odds)
        loss = rest**2 / self.precision(a) + a**2 / self.tau_eps
        return (OrderedDict(weight=a, precision=self.precision(a), loss=loss), -loss), abs(
            gap(log_odds)
        )


class MorrisShin(_Static):
    """The beauty contest: agents who want to act alike put too much weight on public information.

    Each plays `(1 - r) E[theta] + r E[mean action]`, with r = coordination, while society cares
    only about the distance from theta. The public precision tau_theta is given:

        a = (1 - r) tau_eps / (tau_theta + (1 - r) tau_eps)
        loss = (1 - a)^2 / tau_theta + a^2 / tau_eps

    The team plays as if r were 0.
    """

    tau_theta: Real = parameter(0.1, "(0, inf)", "precision of the public information")
    tau_eps: Real = parameter(1.0, "(0, inf)", "precision of each private signal")
    coordination: Real = parameter(0.75, "[0, 1)", "weight on matching the others")

    def _market(self) -> tuple[tuple, jax.Array]:
        return self._play(self.coordination)

    def _planner(self) -> tuple[tuple, jax.Array]:
        return self._play(jnp.zeros(()))

    def _play(self, r: jax.Array) -> tuple[tuple, jax.Array]:
        total = self.tau_theta + (1 - r) * self.tau_eps
        a, loss = (
            (1 - r) * self.tau_eps / total,
            (self.tau_theta + (1 - r) ** 2 * self.tau_eps) / total**2,
        )
        best_reply = (1 - r + r * a) * self.tau_eps / (self.tau_eps + self.tau_theta)
        return (OrderedDict(weight=a, loss=loss), -loss), abs(best_reply / a - 1)
