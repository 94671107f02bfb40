"""Herding with continuous signals."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logit

from ..core import plotting
from ..core.domains import Domain, Integers
from ..core.errors import InputError, require_memory, whole_number
from ..core.model import Real, parameter
from ..simulation.distributions import Bernoulli, Distribution
from ..simulation.process import Process
from ..simulation.run import monte_carlo
from .beliefs import adoption_payoff, two_states
from .forward import every_history, tree_periods
from .results import Outcome, solve
from .signals import BinarySignal, GaussianSignal, LinearSignal, Signal, final_herd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

A_SIGNAL = "a signal such as GaussianSignal(1.0), LinearSignal(0.5) or BinarySignal(0.7)"


@dataclasses.dataclass(frozen=True)
class _Truths(Domain):
    def convert(self, value: Any) -> Any:
        return Integers().convert(value)

    def contains(self, value: Any) -> bool:
        return type(value) in (int, str) and value in (0, 1, "drawn")

    def __str__(self) -> str:
        return "{0, 1, drawn}"


class SmithSorensen(Process):
    """Herding with continuous signals: learning is complete only if they are unbounded.

    Agents act in turn and see all earlier actions. Adopting pays the state, 0 or 1, less `cost`.
    An agent adopts when the public log odds plus those of a private signal exceed the cost's, and

        log_odds += log P(action | state 1) - log P(action | state 0)
    """

    signal: Signal = eqx.field(default_factory=GaussianSignal)
    truth: Any = parameter(1, _Truths(), "the state in simulations, or drawn from the prior")
    prior: Real = parameter(0.5, "(0, 1)", "probability of state 1")
    cost: Real = parameter(0.5, "(0, 1)", "cost of adopting")

    labels: ClassVar = {
        "belief": "Public belief in state 1",
        "log_odds": "Public log odds of state 1",
        "accuracy": "Probability of the right action",
        "probability": "Probability of the run",
        "herds": "Probability of the last herd",
    }
    drawn_together: ClassVar = {"herds": ("right", "wrong")}
    axes: ClassVar = {
        "probability": ("state",),
        "mean_log_odds": ("state",),
        "herd_on": ("state", "action"),
    }

    def constraints(self) -> Mapping[str, Any]:
        return {A_SIGNAL: isinstance(self.signal, Signal)}

    def market(self, periods: int = 12) -> Outcome:
        """Exact results over all 2^periods histories, whatever `truth` is; up to 22 periods."""
        return solve(SmithSorensen._market, self, tree_periods(periods))

    def limit(self) -> Outcome:
        """The chance that all agents but finitely many take the right action, and the wrong one."""
        return solve(SmithSorensen._limit, self, regime="limit")

    def run(self, periods: int = 100, action: int = 1) -> Outcome:
        """The log odds along an opening run of one action, and its probability in each state."""
        periods, action = whole_number("periods", periods), whole_number("action", action, 0, 1)
        require_memory(200 * periods, f"A run of {periods:,} periods", "Use fewer.")
        return solve(SmithSorensen._run, self, periods, arrays=(action,), regime="run")

    def initial_draws(self) -> Mapping[str, Distribution]:
        return {"state": Bernoulli(self.prior)} if self.truth == "drawn" else {}

    def start(self, draws: Mapping[str, jax.Array]) -> tuple:
        return draws.get("state"), self._lean()

    def draws(self, state: tuple) -> Mapping[str, Distribution]:
        # The action is drawn, not the signal, so that derivatives allow for agents who switch.
        return {"action": Bernoulli(self.signal.adoption(state[1], self._state(state)))}

    def step(self, state: tuple, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple:
        truth, lean = self._state(state), state[1]
        after = lean + self.signal.increment(lean, draws["action"])
        log_odds = after + logit(self.cost)
        return (state[0], after), {
            "log_odds": log_odds,
            "belief": jax.nn.sigmoid(log_odds),
            "action": draws["action"],
            "correct": draws["action"] == (truth == 1),
            "error_chance": self.signal.adoption(jnp.where(truth, -lean, lean), 0),
            "truth": truth,
        }

    def _state(self, state: tuple) -> Any:
        return state[0] if self.truth == "drawn" else self.truth

    def _lean(self) -> jax.Array:
        return logit(self.prior) - logit(self.cost)

    def _market(self, periods: int) -> tuple:
        prior, payoff = two_states(self.prior), adoption_payoff(self.cost)

        def branch(lean: jax.Array) -> tuple[jax.Array, jax.Array]:
            after = lean + self.signal.increment(lean, jnp.arange(2))
            return jnp.exp(self.signal.log_likelihood(lean)), after

        def observe(mass: jax.Array, lean: jax.Array) -> tuple:
            tied = (self.signal.is_tied(lean) & (mass.sum(1) > 0)).any()
            return mass.sum(0), (mass * lean[:, None]).sum((0, 2)) / prior, tied

        acts, lean, tied = every_history(branch, observe, prior, self._lean(), periods)
        rows = {
            "accuracy": acts[:, 0, 0] + acts[:, 1, 1],
            "payoff": (acts * payoff).sum((1, 2)),
            "mean_log_odds": lean + logit(self.cost),
        }
        tied = self.signal.is_tied(self._lean()) | tied[:-1].any()
        return rows, {"tied": tied}, abs(acts.sum((1, 2)) - 1).max()

    def _limit(self) -> tuple:
        low, high = self.signal.resting_points(lean := self._lean())
        herd_on = final_herd(lean, low, high)
        joint, step = two_states(self.prior)[:, None] * herd_on, jnp.array([1, -1])
        last_choices = (ends := jnp.stack([low, high])) + self.signal.increment(0.0, step > 0)
        outputs = {
            "right": jnp.trace(joint),
            "wrong": jnp.trace(joint[::-1]),
            "payoff": (joint * adoption_payoff(self.cost)).sum(),
            "herd_on": herd_on,
            "tied": (self.signal.is_tied(last_choices) & (ends != lean).all()).any(),
        }
        return {}, outputs, abs(herd_on.sum(1) - 1).max()

    def _run(self, periods: int, action: jax.Array) -> tuple:
        def period(lean: jax.Array, _: None) -> tuple[Any, Any]:
            after = lean + self.signal.increment(lean, action)
            return after, (lean, after)

        before, after = lax.scan(period, self._lean(), length=periods)[1]
        likelihood = self.signal.log_likelihood(before)
        rows = {
            "log_odds": after + logit(self.cost),
            "probability": jnp.exp(likelihood[..., action].cumsum(0)),
        }
        residual = abs(jnp.exp(likelihood).sum(-1) - 1).max()
        return rows, {"tied": self.signal.is_tied(before).any()}, residual


def plot_learning_speed(
    signals: Sequence[Signal] | None = None,
    periods: int = 1000,
    paths: int = 20_000,
    seed: Any = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """The chance that each agent errs, for some signal families, by simulation on log scales."""
    if signals is None:
        signals = GaussianSignal(1.0), LinearSignal(1.0), LinearSignal(0.5), BinarySignal(0.7)
    curves = []
    for signal in [signals] if isinstance(signals, Signal) else signals:
        stats = monte_carlo(SmithSorensen(signal), paths, periods, seed, record="error_chance")
        curves.append(plotting.Curve(repr(signal), stats.mean["error_chance"]))
    if not curves:
        raise InputError(f"plot_learning_speed needs {A_SIGNAL}.")
    panel = plotting.Panel("Agent", 1.0 + np.arange(stats.periods), curves)
    axes = plotting.draw({"Probability of the wrong action": panel}, ax)
    axes.set(xscale="log", yscale="log")
    return axes
