"""Cascades with finitely many states, signals and actions."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logit

from ..core.domains import Integers
from ..core.errors import InputError
from ..core.model import Model, Real, parameter
from ..simulation.distributions import Bernoulli, Distribution
from ..simulation.process import Process
from . import sequential
from .beliefs import TIE_RULES, adoption_payoff, binary_signal, sums_to_one, two_states
from .forward import by_count, lattice_periods
from .results import Outcome, solve
from .sequential import Queue, QueueModel

_ENDLESS = (
    "That much probability is still outside a cascade, and may always be. "
    "Read the last row of market(periods) instead."
)

_MAX_ACTIONS = 10_000


class Primitives(Model):
    """States, signals and actions, each from a finite set."""

    prior: Real = parameter(
        0.5, "(0, 1]", "probability of each state, or of state 1 of two", per_period=True
    )
    signal: Real = parameter([[0.7, 0.3], [0.3, 0.7]], "[0, 1]", "probabilities, [state, signal]")
    payoff: Real = parameter([[1.0, 0.0], [0.0, 1.0]], "(-inf, inf)", "payoffs, [state, action]")

    def constraints(self) -> Mapping[str, Any]:
        prior = self.state_prior()
        same = len(prior) == len(self.signal) == len(self.payoff)
        return {
            "as many entries in prior as rows in signal and in payoff": same,
            "a prior that is positive and sums to 1": (prior > 0).all() & sums_to_one(prior),
            "rows of signal that each sum to 1": sums_to_one(self.signal),
        }

    def state_prior(self) -> jax.Array:
        return self.prior if self.prior.ndim else two_states(self.prior)


class _Selfish(QueueModel):
    def market(self, periods: int = 50, max_beliefs: int | None = None) -> Outcome:
        """Exact probabilities for the first `periods` agents.

        `max_beliefs` is the room for distinct beliefs. A plain call finds it, up to 16,384.
        """
        return self._path(_Selfish._market, periods, max_beliefs)

    def limit(self, max_beliefs: int | None = None) -> Outcome:
        """Where an endless queue ends up, and the mean number of the first agent in a cascade."""
        return self._solve(_Selfish._limit, max_beliefs, regime="limit", advice=_ENDLESS)

    def _market(self, nodes: int, periods: int) -> tuple:
        return sequential.path(self.queue(), nodes, periods)

    def _limit(self, nodes: int) -> tuple:
        return sequential.limit(self.queue(), nodes)


class Cascade(_Selfish, Primitives):
    """Informational cascades (Banerjee; Bikhchandani, Hirshleifer and Welch), in any finite form.

    Agents act in turn. Each sees all earlier actions and one private signal, and maximises the
    expected payoff. A cascade begins when an agent would take one action whatever the signal; it
    is right if that action is best in the true state. `tie` says what the indifferent do: follow
    their `own` signal, pick at `random`, take the `low` or `high` action, or join the `herd`.
    """

    tie: str = parameter("own", TIE_RULES, "what an indifferent agent does")

    @classmethod
    def binary(
        cls, q1: Any = 0.7, q0: Any = None, prior: Any = 0.5, cost: Any = 0.5, tie: str = "own"
    ) -> Self:
        """Two states, in which the signal is right with probabilities q1 and q0 (by default q1).

        Adopting, action 1, pays the state less `cost`, and rejecting pays 0.
        """
        form = _Binary(q1, q1 if q0 is None else q0, cost)
        signal = [[form.q0, 1 - form.q0], [1 - form.q1, form.q1]]
        return cls(prior, signal, adoption_payoff(form.cost), tie)

    def queue(self) -> Queue:
        return Queue(self, self.state_prior(), self.signal, self.payoff)

    def usual_beliefs(self) -> int:
        return 8 if self.signal.shape == self.payoff.shape == (2, 2) else 512


class _Binary(Model):
    q1: Real = parameter(0.7, "(0, 1]", "probability of signal 1 in state 1")
    q0: Real = parameter(0.7, "(0, 1]", "probability of signal 0 in state 0")
    cost: Real = parameter(0.5, "(0, 1)", "cost of adopting")

    def constraints(self) -> Mapping[str, Any]:
        return {"q1 + q0 > 1": self.q1 + self.q0 > 1}


class ActionGrid(_Selfish):
    """Richer action sets (after Lee): finer actions reveal more, and cascades tend to come later.

    The state is 0 or 1, and each agent has a binary signal of it. An agent picks one of
    `n_actions` evenly spaced points on [0, 1], and loses its squared distance from the state.
    With `n_actions=inf` every action reveals its signal, and learning is complete.
    """

    signal_accuracy: Real = parameter(0.7, "(0.5, 1)", "probability that a signal is right")
    n_actions: int | None = parameter(5, Integers(2, infinite=True), "number of actions")
    prior: Real = parameter(0.5, "(0, 1)", "probability of state 1")
    tie: str = parameter("own", TIE_RULES, "what an indifferent agent does")

    labels: ClassVar = {"loss": "Expected loss", **QueueModel.labels}

    def constraints(self) -> Mapping[str, Any]:
        few = (self.n_actions or 0) <= _MAX_ACTIONS
        return {f"n_actions of at most {_MAX_ACTIONS:,}, or inf for a continuum": few}

    def market(self, periods: int = 50, max_beliefs: int | None = None) -> Outcome:
        """Exact probabilities and the expected `loss` of the first `periods` agents."""
        if self.n_actions is None:
            return solve(ActionGrid._continuum, self, lattice_periods(periods))
        return self._path(ActionGrid._market, periods, max_beliefs)

    def limit(self, max_beliefs: int | None = None) -> Outcome:
        """Where an endless queue ends up, and the mean number of the first agent in a cascade."""
        if self.n_actions is None:
            raise InputError("With a continuum of actions no cascade begins, and loss tends to 0.")
        outcome = super().limit(max_beliefs)
        return outcome.with_outputs(loss=-outcome.payoff)

    def as_process(self, periods: int | None) -> Process:
        return _Revealing(self) if self.n_actions is None else super().as_process(periods)

    def queue(self) -> Queue:
        points = jnp.linspace(0, 1, self.n_actions or 0)
        payoff = -((points - jnp.arange(2)[:, None]) ** 2)
        return Queue(self, two_states(self.prior), binary_signal(self.signal_accuracy), payoff)

    def usual_beliefs(self) -> int:
        return 64

    def _market(self, nodes: int, periods: int) -> tuple:
        rows, others, residual = super()._market(nodes, periods)
        return {"loss": -rows["payoff"]} | rows, others, residual

    def _continuum(self, periods: int) -> tuple:
        step = logit(self.signal_accuracy)

        def agent(mass: jax.Array, t: jax.Array) -> tuple[Any, Any]:
            mass = by_count(mass, binary_signal(self.signal_accuracy), (0, 1))
            log_odds = logit(self.prior) + (2 * jnp.arange(periods + 1) - t) * step
            return mass, mass[:, 1] @ jax.nn.sigmoid(-log_odds)

        start = jnp.zeros((periods + 1, 2)).at[0].set(two_states(self.prior))
        mass, loss = lax.scan(agent, start, 1 + jnp.arange(periods))
        never = jnp.zeros(periods)
        rows = {"loss": loss, "right": never, "wrong": never, "none": 1 + never, "payoff": -loss}
        return rows, {}, abs(mass.sum() - 1)


class _Revealing(Process):
    """With a continuum of actions, each agent announces the posterior."""

    economy: ActionGrid

    def initial_draws(self) -> Mapping[str, Distribution]:
        return {"state": Bernoulli(self.economy.prior)}

    def start(self, draws: Mapping[str, jax.Array]) -> tuple:
        return draws["state"], logit(self.economy.prior)

    def draws(self, state: tuple) -> Mapping[str, Distribution]:
        return {"signal_is_right": Bernoulli(self.economy.signal_accuracy)}

    def step(self, state: tuple, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple:
        truth, log_odds = state
        step, side = logit(self.economy.signal_accuracy), 2 * truth - 1
        log_odds += side * jnp.where(draws["signal_is_right"], step, -step)
        return (truth, log_odds), {
            "belief_in_truth": jax.nn.sigmoid(side * log_odds),
            "payoff": -(jax.nn.sigmoid(-side * log_odds) ** 2),
            "action": jax.nn.sigmoid(log_odds),
            "truth": truth,
        }
