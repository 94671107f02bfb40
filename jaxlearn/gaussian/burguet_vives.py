"""Burguet and Vives' model, in which private information has to be bought."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from ..core import series
from ..core.model import Real, parameter, with_fields
from ..solvers.problem import ControlProblem
from ..solvers.roots import increasing_root
from ..solvers.solution import Solution
from ..solvers.value_function import ValueFunction
from .histories import LABELS, PublicLearning

# A power below 2 has infinite curvature at zero. Costs are charged on the amount plus this speck,
# which keeps derivatives finite at the corner and changes no loss in float64.
_SPECK = 1e-30


class BurguetVives(ControlProblem):
    """Learning from others when signals cost money, so that agents free-ride on public information.

    As in `Vives`, but each agent buys a signal of precision g at the cost
    `cost_scale * g**cost_power / cost_power`, and then puts weight a on it:

        loss = (1 - a)^2 / tau + a^2 / g + cost(g)        next tau = tau + tau_u a^2

    The `planner` (the team) sets both. The `second_best` planner sets g and leaves agents Bayesian.
    Neither problem is convex: a few large purchases can beat many small ones, or none.
    """

    tau_theta: Real = parameter(1.0, "(0, inf)", "precision of the prior about theta")
    tau_u: Real = parameter(5.0, "(0, inf)", "precision of the noise in the public statistic")
    cost_scale: Real = parameter(1.0, "(0, inf)", "marginal cost of precision at g = 1")
    cost_power: Real = parameter(2.0, "[1, inf)", "elasticity of the cost; 1 is linear")
    discount: Real = parameter(0.95, "[0, 1)", "discount factor")

    labels: ClassVar = LABELS

    def second_best(
        self, periods: int | None = None, *, max_periods: int | None = None
    ) -> Solution:
        """The best path when the planner can choose purchases, but not how signals are used."""
        best = _SecondBest(self).planner(periods, max_periods=max_periods)
        return best.restated(self, "second_best")

    def second_best_value_function(self, states: Any) -> ValueFunction:
        """As `value_function`, for the second best; its policy is the purchase."""
        return with_fields(_SecondBest(self).value_function(states), model=self)

    def cost(self, g: jax.Array) -> jax.Array:
        return self.cost_scale * (g + _SPECK) ** self.cost_power / self.cost_power

    def private_purchase(self, tau: jax.Array) -> jax.Array:
        """The g at which the marginal cost equals the private gain 1 / (g + tau)^2, or else 0."""
        log_scale, log_tau, bend = jnp.log(self.cost_scale), jnp.log(tau), self.cost_power - 1
        # Logarithms, because g falls like (c tau^2)^(-1 / bend). Below exp(-600) it counts as 0.
        buys = log_scale + 2 * log_tau < 600 * bend
        log_tau = jnp.where(buys, log_tau, -log_scale / 2 - 1)
        most = jnp.minimum(
            -log_scale / (bend + 2), -(log_scale + 2 * log_tau) / jnp.maximum(bend, 1e-300)
        )

        def excess_cost(log_g: jax.Array) -> jax.Array:
            return log_scale + bend * log_g + 2 * jnp.logaddexp(log_g, log_tau)

        return jnp.where(buys, jnp.exp(increasing_root(excess_cost, -700.0, most + 1, most)), 0)

    def initial_state(self) -> jax.Array:
        return self.tau_theta

    def bounds(self, tau: jax.Array) -> tuple[float, jax.Array]:
        return 0.0, 1 + (1 - self.discount) ** -0.5  # a larger weight loses more than is at stake

    def private_choice(self, tau: jax.Array) -> jax.Array:
        g = self.private_purchase(tau)
        return g / (g + tau)

    def payoff(self, tau: jax.Array, a: jax.Array) -> jax.Array:
        # a^2 / g + cost(g) at the cheapest purchase for this weight, which agents also choose.
        share = self.cost_power / (self.cost_power + 1)
        power = series.exp(2 * share * series.log(a + _SPECK))  # unlike **, this vectorises
        signal = self.cost_scale ** (1 - share) * power / share
        return -((1 - a) ** 2 / tau + signal)

    def transition(self, tau: jax.Array, a: jax.Array) -> jax.Array:
        return tau + self.tau_u * a**2

    def outputs(self, tau: jax.Array, a: jax.Array) -> dict[str, Any]:
        safe, power = jnp.where(a > 0, a, 1), 1 / (self.cost_power + 1)
        g = jnp.where(a > 0, safe ** (2 * power) / self.cost_scale**power, 0)
        felt = jnp.where(a > 1e10 * _SPECK, a, 1)
        subsidy = jnp.where(a > 1e10 * _SPECK, 1 - g / (g + tau) / felt, 0)
        return _outputs(a, g, self.transition(tau, a), -self.payoff(tau, a), subsidy)

    def histories(self, solution: Solution) -> PublicLearning:
        """The process that `jl.simulate(solution)` runs."""
        return PublicLearning(
            self.tau_theta, solution.weight, solution.precision, jnp.zeros(()), 1 / self.tau_u
        )


class _SecondBest(ControlProblem):
    """The same economy with the purchase as the control, and the Bayesian weight g / (g + tau)."""

    economy: BurguetVives

    @property
    def discount(self) -> jax.Array:
        return self.economy.discount

    def initial_state(self) -> jax.Array:
        return self.economy.tau_theta

    def bounds(self, tau: jax.Array) -> tuple[float, float]:
        return 0.0, jnp.inf

    def private_choice(self, tau: jax.Array) -> jax.Array:
        return self.economy.private_purchase(tau)

    def payoff(self, tau: jax.Array, g: jax.Array) -> jax.Array:
        return -(1 / (g + tau) + self.economy.cost(g))

    def transition(self, tau: jax.Array, g: jax.Array) -> jax.Array:
        return self.economy.transition(tau, g / (g + tau))

    def outputs(self, tau: jax.Array, g: jax.Array) -> dict[str, Any]:
        buys = g > 1e10 * _SPECK
        marginal_cost = jax.grad(self.economy.cost)(jnp.where(buys, g, 1))
        subsidy = jnp.where(buys, 1 - 1 / ((g + tau) ** 2 * marginal_cost), 0)
        return _outputs(g / (g + tau), g, self.transition(tau, g), -self.payoff(tau, g), subsidy)


def _outputs(*values: jax.Array) -> dict[str, jax.Array]:
    return dict(zip(("weight", "purchase", "precision", "loss", "subsidy"), values, strict=True))
