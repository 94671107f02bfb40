"""Firms that learn demand or cost from past prices."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from ..core.domains import OneOf
from ..core.model import Real, parameter
from ..simulation.distributions import Distribution
from ..simulation.process import Process
from ..solvers.problem import ControlProblem
from ..solvers.solution import Solution
from .histories import LABELS, PublicLearning


class PriceLearning(ControlProblem):
    """Firms learn from prices: quickly about demand, which moves prices itself, slowly about cost.

    Price takers hold one signal each, see past prices, and choose output x_i before the price.
    With mean output x, b = demand_slope and k = cost_slope:

        unknown = "demand":  price = theta + u - b x,  cost = k x_i^2 / 2
        unknown = "cost":    price = u - b x,          cost = theta x_i + k x_i^2 / 2

    The control is the response r of output to the gap between a firm's signal and the public mean.
    The loss is the expected surplus forgone by not knowing theta.
    """

    tau_theta: Real = parameter(1.0, "(0, inf)", "precision of the prior about theta")
    tau_eps: Real = parameter(0.5, "(0, inf)", "precision of each firm's signal")
    tau_u: Real = parameter(5.0, "(0, inf)", "precision of the shock to the price")
    demand_slope: Real = parameter(1.0, "(0, inf)", "fall in the price per unit of output")
    cost_slope: Real = parameter(1.0, "(0, inf)", "rise in marginal cost per unit of output")
    discount: Real = parameter(0.95, "[0, 1)", "discount factor")
    unknown: str = parameter("demand", OneOf(("demand", "cost")), "what theta shifts")

    labels: ClassVar = {
        "response": "Response to own signal, $r_t$",
        "precision": LABELS["precision"],
        "output_gap": "Mean squared output gap",
        "loss": "Surplus forgone",
        "error": LABELS["error"],
        "price": "Price",
        "output": "Mean output",
    }

    @property
    def informed_response(self) -> jax.Array:
        """How far output would move with theta if firms knew it."""
        return 1 / (self.demand_slope + self.cost_slope)

    def loading(self, r: jax.Array) -> jax.Array:
        """How far the price moves with the part of theta that is not yet public."""
        return 1 - self.demand_slope * r if self.unknown == "demand" else self.demand_slope * r

    def output_gap(self, tau: jax.Array, r: jax.Array) -> jax.Array:
        return (self.informed_response - r) ** 2 / tau

    def initial_state(self) -> jax.Array:
        return self.tau_theta

    def bounds(self, tau: jax.Array) -> tuple[Any, Any]:
        # A negative loading would tell no more than its opposite, at a greater loss.
        return (-jnp.inf, 1 / self.demand_slope) if self.unknown == "demand" else (0.0, jnp.inf)

    def private_choice(self, tau: jax.Array) -> jax.Array:
        weight = self.tau_eps / (self.tau_eps + tau)
        return weight / (self.cost_slope + self.demand_slope * weight)

    def payoff(self, tau: jax.Array, r: jax.Array) -> jax.Array:
        dispersion = r**2 / self.tau_eps
        return (
            -(self.output_gap(tau, r) / self.informed_response + self.cost_slope * dispersion) / 2
        )

    def transition(self, tau: jax.Array, r: jax.Array) -> jax.Array:
        return tau + self.tau_u * self.loading(r) ** 2

    def outputs(self, tau: jax.Array, r: jax.Array) -> dict[str, Any]:
        return {
            "response": r,
            "precision": self.transition(tau, r),
            "output_gap": self.output_gap(tau, r),
            "loss": -self.payoff(tau, r),
        }

    def histories(self, solution: Solution) -> "_Histories":
        """The process that `jl.simulate(solution)` runs."""
        loading, variances = self.loading(solution.response), (jnp.zeros(()), 1 / self.tau_u)
        public = PublicLearning(self.tau_theta, loading, solution.precision, *variances)
        return _Histories(self, public, solution.response)


class _Histories(Process):
    economy: PriceLearning
    public: PublicLearning
    response: jax.Array

    def initial_draws(self) -> Mapping[str, Distribution]:
        return self.public.initial_draws()

    def start(self, draws: Mapping[str, jax.Array]) -> Any:
        return self.public.start(draws)

    def draws(self, state: Any) -> Mapping[str, Distribution]:
        return self.public.draws(state)

    def step(self, state: Any, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple[Any, dict]:
        (theta, error), economy = state, self.economy
        state, public = self.public.step(state, draws, t)
        shock, demand = public["statistic"] - public["mean_action"], economy.unknown == "demand"
        output = economy.informed_response * (theta - error) + self.response[t] * error
        output = output if demand else -output
        price = demand * theta + shock - economy.demand_slope * output
        kept = {name: public[name] for name in ("error", "belief")}
        return state, kept | {"price": price, "output": output, "theta": theta}

    def default_periods(self) -> int:
        return self.public.default_periods()
