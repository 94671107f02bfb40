"""Copeland's model of technology adoption."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from ..core.domains import Integers
from ..core.errors import InputError, require_memory
from ..core.model import Model, Real, parameter
from ..solvers.certified import certified
from ..solvers.comparison import Comparison, compare
from . import market, pareto, planner
from .histories import Adopters
from .lattice import History, Lattice
from .results import AdoptionSolution

_TABLES = 24  # about how many arrays over periods and nodes a solve holds


class Copeland(Model):
    """Technology adoption: firms learn from their own output, and free-ride on the others' trials.

    The state is high or low. Each period a unit mass of firms chooses between a safe technology
    and a risky one, whose output is high with probability `signal_accuracy` in the high state and
    low with that probability in the low. An adopter sees its own output. All then see aggregate
    output plus uniform noise, which either reveals the state or says nothing:

        chance of revelation = min(1, (gap between the states' aggregate outputs) / (2 noise_width))
    """

    prior: Real = parameter(0.45, "(0, 1)", "probability of the high state")
    signal_accuracy: Real = parameter(0.7, "(0.5, 1)", "probability that output matches the state")
    noise_width: Real = parameter(
        0.6, "(0, inf)", "half-width of the noise, or one per period", per_period=True
    )
    discount: Real = parameter(1.0, "[0, 1]", "discount factor")
    horizon: int = parameter(3, Integers(1), "number of periods")
    safe_output: Real = parameter(0.5, "(-inf, inf)", "output of the safe technology")
    high_output: Real = parameter(1.0, "(-inf, inf)", "the risky technology's high output")
    low_output: Real = parameter(0.0, "(-inf, inf)", "the risky technology's low output")

    labels: ClassVar = {
        "adoption_low": "Adoption, low state",
        "adoption_high": "Adoption, high state",
        "mass_low": "Share of firms, low state",
        "mass_high": "Share of firms, high state",
        "revealed": "State revealed",
        "adoption": "Adoption",
        "belief": "One firm's belief",
    }
    axes: ClassVar = dict.fromkeys(
        ("policy", "mass_low", "mass_high", "value", "advantage"), ("node",)
    )

    @classmethod
    def table_2(cls) -> Self:
        """The parameters that give the paper's Table 2. They are inferred, not stated in it."""
        return cls(noise_width=[0.3, 0.6, 0.6])

    def constraints(self) -> Mapping[str, Any]:
        shortfall, gain = self.gains()
        return {
            "one noise_width, or one for each period of the horizon": self.noise_width.shape
            in ((), (self.horizon,)),
            "a safe_output between the risky technology's means in the two states": (shortfall > 0)
            & (gain > 0),
        }

    def gains(self) -> tuple[jax.Array, jax.Array]:
        """The risky technology's expected shortfall in the low state, and its gain in the high."""
        spread = self.signal_accuracy * (self.high_output - self.low_output)
        return self.safe_output - (
            self.high_output - spread
        ), self.low_output + spread - self.safe_output

    def beliefs(self, beyond: int = 0) -> jax.Array:
        """The belief at each node of a solution's tables, and at `beyond` more on either side."""
        nodes = jnp.arange(1 - self.horizon - beyond, self.horizon + beyond)
        logit = jax.scipy.special.logit
        return jax.nn.sigmoid(logit(self.prior) + nodes * logit(self.signal_accuracy))

    def market(self) -> AdoptionSolution:
        """The equilibrium. Firms that are indifferent adopt as little as equilibrium allows."""
        advice = "Noise widths that vary less from period to period are easier."
        return self._solve(_market, "market", advice)

    def planner(self) -> AdoptionSolution:
        """The policy that maximises welfare, a firm's value at the prior."""
        advice = "Try a shorter horizon, or parameters close to these."
        return self._solve(_planner, "planner", advice, "local")

    def pareto_planner(self, nested: bool = False) -> AdoptionSolution:
        """The paper's planner, who adds adopters only until one who already adopts would lose.

        By default each period takes later values as given. With `nested`, as in the paper, later
        periods respond; that costs exponentially more, and is offered for up to three periods.
        """
        if nested and self.horizon > 3:
            raise InputError(
                f"nested=True allows a horizon of 3, not {self.horizon}. Use the stepwise form."
            )
        advice = "It does not settle: its rule jumps, so no solution need exist. planner() has one."
        return self._solve(_nested if nested else _stepwise, "pareto_planner", advice)

    def compare(self) -> Comparison:
        """The market beside the ex-ante planner."""
        return compare(self)

    def histories(self, solution: AdoptionSolution) -> Adopters:
        """The process that `jl.simulate(solution)` runs."""
        adoption = jnp.stack([solution.adoption_low, solution.adoption_high], -1)
        return Adopters(self, solution.policy, solution.reveal, adoption, self.beliefs(1))

    def as_process(self, periods: int | None) -> Adopters:
        """Simulating the model means simulating its market."""
        return self.market().as_process(periods)

    def _solve(
        self, function: Callable, regime: str, advice: str, optimality: str | None = None
    ) -> AdoptionSolution:
        size = _TABLES * 8 * 2 * self.horizon**2
        require_memory(size, f"A horizon of {self.horizon:,}", "Memory grows with its square.")
        (outputs, welfare), residual, converged = certified(
            function, self, what=regime.replace("_", " "), advice=advice
        )
        return AdoptionSolution(self, outputs, welfare, converged, residual, regime, optimality)


def _described(solver: Callable, with_advantage: bool = False) -> Callable:
    """Turn a solver on the lattice into a function of the model, as `certified` takes it."""

    def solve(model: Copeland) -> tuple[tuple, jax.Array]:
        lattice = Lattice.of(model)
        history, residual = solver(lattice)
        outputs = _outputs(model, lattice, history)
        if with_advantage:
            outputs["advantage"] = lattice.reachable * market.advantage(lattice, history.reveal)
        return (outputs, outputs["value"][0, model.horizon - 1]), residual

    return solve


def _outputs(model: Copeland, lattice: Lattice, history: History) -> OrderedDict:
    masses = history.mass[:, None] * lattice.likelihoods
    adoption = (history.policy[:, None] * masses).sum(-1)
    ones = jnp.ones(model.horizon)
    lifetime = jnp.cumsum(jnp.cumprod((model.discount * ones).at[0].set(1)))[::-1]
    informed = jnp.outer(lifetime, model.safe_output + lattice.belief * lattice.gains[1])
    return OrderedDict(
        adoption_low=adoption[:, 0],
        adoption_high=adoption[:, 1],
        reveal=history.reveal,
        survival=jnp.cumprod(jnp.append(1, 1 - history.reveal[:-1])),
        policy=lattice.reachable * history.policy,
        mass_low=masses[:, 0],
        mass_high=masses[:, 1],
        value=lattice.reachable * (informed - lattice.losses(history.policy, history.reveal)[:-1]),
    )


_market, _planner = _described(market.equilibrium, with_advantage=True), _described(planner.optimum)
_stepwise, _nested = _described(pareto.stepwise), _described(pareto.nested)
