"""Agents who keep one signal for ever."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from ..core.model import Real, parameter
from ..simulation.distributions import Distribution, Normal
from ..simulation.process import Process
from ..solvers.problem import ControlProblem
from ..solvers.solution import Solution
from .histories import LABELS, PublicLearning
from .vives import Vives


class LongLivedAgents(ControlProblem):
    """Agents keep one signal for ever, so an error common to all signals is never learnt away.

    Theta is revealed with probability 1 - discount each period. Actions can teach only theta plus
    the common error. Learning about that sum is `Vives` with independent errors; a share of the
    estimate then predicts theta, and the rest of theta's variance is a floor under the loss.
    The `state` and `control` of a solution are those of the problem about the sum.
    """

    tau_theta: Real = parameter(1.0, "(0, inf)", "precision of the prior about theta")
    tau_eps: Real = parameter(0.5, "(0, inf)", "precision of each private signal")
    tau_u: Real = parameter(5.0, "(0, inf)", "precision of the noise in the public statistic")
    zeta: Real = parameter(0.5, "[0, 1)", "correlation of the signals' permanent errors")
    discount: Real = parameter(0.95, "[0, 1)", "probability that theta stays hidden for a period")

    convex: ClassVar = True
    labels: ClassVar = LABELS

    @property
    def share(self) -> jax.Array:
        """The slope of theta on the sum."""
        return self.tau_eps / (self.tau_eps + self.zeta * self.tau_theta)

    @property
    def floor(self) -> jax.Array:
        """The variance of theta that is left once the sum is known."""
        return self.zeta / (self.tau_eps + self.zeta * self.tau_theta)

    @property
    def about_sum(self) -> Vives:
        return Vives(
            self.share * self.tau_theta, self.tau_eps / (1 - self.zeta), self.share**2 * self.tau_u
        )

    def initial_state(self) -> jax.Array:
        return self.about_sum.initial_state()

    def bounds(self, tau: jax.Array) -> tuple[float, float]:
        return self.about_sum.bounds(tau)

    def private_choice(self, tau: jax.Array) -> jax.Array:
        return self.about_sum.private_choice(tau)

    def payoff(self, tau: jax.Array, a: jax.Array) -> jax.Array:
        return self.share**2 * self.about_sum.payoff(tau, a) - self.floor

    def transition(self, tau: jax.Array, a: jax.Array) -> jax.Array:
        return self.about_sum.transition(tau, a)

    def outputs(self, tau: jax.Array, a: jax.Array) -> dict[str, Any]:
        inner = self.about_sum.outputs(tau, a)
        return {
            "weight": self.share * a,
            "precision": 1 / (self.floor + self.share**2 / inner["precision"]),
            "loss": -self.payoff(tau, a),
            "subsidy": inner["subsidy"],
            "dispersion": self.share**2 * inner["dispersion"],
        }

    def histories(self, solution: Solution) -> "_Histories":
        """The process that `jl.simulate(solution)` runs."""
        return _Histories(self.about_sum.histories(solution), self.share, self.floor)


class _Histories(Process):
    about_sum: PublicLearning
    share: jax.Array
    floor: jax.Array

    def initial_draws(self) -> Mapping[str, Distribution]:
        return {
            "sum": self.about_sum.initial_draws()["theta"],
            "hidden": Normal(sd=jnp.sqrt(self.floor)),
        }

    def start(self, draws: Mapping[str, jax.Array]) -> tuple:
        return self.about_sum.start({"theta": draws["sum"]}), draws["hidden"]

    def draws(self, state: Any) -> Mapping[str, Distribution]:
        return self.about_sum.draws(state[0])

    def step(self, state: Any, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple[Any, dict]:
        (inner, outputs), hidden = self.about_sum.step(state[0], draws, t), state[1]
        outputs = {name: self.share * x for name, x in outputs.items()}
        return (inner, hidden), outputs | {
            name: outputs[name] + hidden for name in ("error", "theta")
        }

    def default_periods(self) -> int:
        return self.about_sum.default_periods()
