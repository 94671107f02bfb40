"""Vives' model of slow learning from others."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from ..core.domains import Integers
from ..core.model import Real, parameter
from ..solvers.problem import ControlProblem
from ..solvers.solution import Solution
from .histories import LABELS, PublicLearning

# With no noise and independent errors, one period reveals theta. Treating zeta = 0 as this number
# keeps the precision finite inside the solver, and the derivatives right.
_LEAST_CORRELATION = 1e-40


class Vives(ControlProblem):
    """Slow learning from others: the more agents know in common, the less their actions reveal.

    Each period a unit mass of new agents predicts theta ~ N(0, 1/tau_theta). Each sees a private
    signal and the public mean m, whose precision is tau, and plays `a * signal + (1 - a) * m`.
    The mean action is then published with noise, which raises tau:

        loss = (1 - a)^2 / tau + a^2 / tau_eps
        next tau = tau + tau_u a^2 / (1 + zeta tau_u a^2 / tau_eps)

    Agents take the Bayesian weight a = tau_eps / (tau_eps + tau). The planner, Vives' "team",
    takes a larger one, because it values what later agents learn.
    """

    tau_theta: Real = parameter(1.0, "(0, inf)", "precision of the prior about theta")
    tau_eps: Real = parameter(0.5, "(0, inf)", "precision of each private signal")
    tau_u: Real = parameter(5.0, "(0, inf]", "precision of the noise in the public statistic")
    zeta: Real = parameter(0.0, "[0, 1]", "correlation of the signals' errors within a period")
    discount: Real = parameter(0.95, "[0, 1)", "discount factor")
    horizon: int | None = parameter(None, Integers(1, infinite=True), "number of periods")

    convex: ClassVar = True  # in the square of the weight
    labels: ClassVar = LABELS

    def initial_state(self) -> jax.Array:
        return self.tau_theta

    def bounds(self, tau: jax.Array) -> tuple[float, float]:
        return 0.0, 1.0

    def private_choice(self, tau: jax.Array) -> jax.Array:
        return self.tau_eps / (self.tau_eps + tau)

    def payoff(self, tau: jax.Array, a: jax.Array) -> jax.Array:
        return -((1 - a) ** 2 / tau + a**2 / self.tau_eps)

    def transition(self, tau: jax.Array, a: jax.Array) -> jax.Array:
        noiseless = jnp.isinf(self.tau_u)
        signal = jnp.where(noiseless, 0, self.tau_u) * a**2
        through_noise = signal / (1 + self.zeta / self.tau_eps * signal)
        without_noise = self.tau_eps / (self.zeta + _LEAST_CORRELATION)
        return tau + jnp.where(noiseless & (a > 0), without_noise, through_noise)

    def outputs(self, tau: jax.Array, a: jax.Array) -> dict[str, Any]:
        reveals = jnp.isinf(self.tau_u) & (self.zeta == 0)
        revealed, learned = reveals & (tau > self.tau_theta), 1 - self.tau_theta / tau

        def zero_once_revealed(x: jax.Array) -> jax.Array:
            return x - jax.lax.stop_gradient(jnp.where(revealed, x, 0))

        return {
            "weight": zero_once_revealed(a),
            "precision": jnp.where(revealed | reveals & (a > 0), jnp.inf, self.transition(tau, a)),
            "loss": zero_once_revealed(-self.payoff(tau, a)),
            "subsidy": jnp.where(a > 0, (a - self.private_choice(tau)) / jnp.where(a > 0, a, 1), 0),
            "mean_slope": a + (1 - a) * learned,
            "dispersion": zero_once_revealed((1 - self.zeta) * a**2 / self.tau_eps),
            "mean_action_var": zero_once_revealed(
                self.zeta * a**2 / self.tau_eps + (1 - a) ** 2 * learned / tau
            ),
        }

    def histories(self, solution: Solution) -> PublicLearning:
        """The process that `jl.simulate(solution)` runs."""
        variances = self.zeta / self.tau_eps, 1 / self.tau_u
        return PublicLearning(self.tau_theta, solution.control, solution.state, *variances)
