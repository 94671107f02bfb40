"""Learning from less than the whole history: samples, popularity and counts."""

from collections.abc import Mapping
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logit

from ..core.domains import Integers, OneOf
from ..core.errors import require_memory, whole_number
from ..core.model import Model, Real, parameter
from ..simulation.distributions import Bernoulli, Distribution
from ..simulation.process import Process
from .beliefs import (
    TIE_RULES,
    adoption_payoff,
    best_reply,
    binary_signal,
    log_binomial,
    two_states,
)
from .forward import by_count, every_history, lattice_periods, tree_periods
from .results import Outcome, solve
from .signals import GaussianSignal, Signal
from .smith_sorensen import A_SIGNAL

MAX_COUNTED_AGENTS = 2000
_LEAST_SHARE = 1e-300


class WordOfMouth(Model):
    """Learning from samples (after Banerjee and Fudenberg; Smith and Sorensen).

    A continuum of agents first acts on private signals alone. In each period a share `turnover` is
    replaced by newcomers, who know the date and see a signal and `sample_size` random actions.
    With `sampling="uniform"` the population instead grows, so all cohorts are equally likely.
    """

    signal: Signal = eqx.field(default_factory=GaussianSignal)
    sample_size: int = parameter(1, Integers(1), "number of actions that a newcomer sees")
    turnover: Real = parameter(0.5, "(0, 1]", "share replaced in each period")
    prior: Real = parameter(0.5, "(0, 1)", "probability of state 1")
    cost: Real = parameter(0.5, "(0, 1)", "cost of adopting")
    sampling: str = parameter("recent", OneOf(("recent", "uniform")), "whose actions are seen")

    labels: ClassVar = {"error": "Share with the wrong action", "newcomer_error": "Among newcomers"}
    axes: ClassVar = dict.fromkeys(("error", "newcomer_error"), ("state",))

    def constraints(self) -> Mapping[str, Any]:
        return {A_SIGNAL: isinstance(self.signal, Signal)}

    def market(self, periods: int = 20) -> Outcome:
        """The share that errs in each state, after each turnover."""
        periods = whole_number("periods", periods)
        size = 100 * periods + 400 * self.sample_size
        require_memory(size, "This path", "Use fewer periods or a smaller sample.")
        return solve(WordOfMouth._market, self, periods)

    def _market(self, periods: int) -> tuple:
        lean, seen = logit(self.prior) - logit(self.cost), np.arange(self.sample_size + 1)
        payoff = two_states(self.prior)[:, None] * adoption_payoff(self.cost)

        def period(shares: jax.Array, t: jax.Array) -> tuple[Any, Any]:
            """`shares[state, action]` holds both actions, so that a tiny error keeps its digits."""
            reject, adopt = jnp.log(jnp.maximum(shares, _LEAST_SHARE)).T[..., None]
            sample = log_binomial(seen, self.sample_size, self.sample_size, adopt, reject)
            leans = lean + sample[1] - sample[0]
            acts = jnp.exp(sample.T[..., None] + self.signal.log_likelihood(leans)).sum(0)
            acts /= acts.sum(1, keepdims=True)
            turnover = self.turnover if self.sampling == "recent" else 1 / (t + 2)
            shares = (1 - turnover) * shares + turnover * acts
            return shares, (shares, acts, self.signal.is_tied(leans).any())

        start = jnp.exp(self.signal.log_likelihood(lean))
        shares, acts, tied = lax.scan(period, start, jnp.arange(periods))[1]
        rows = {
            "error": shares[:, (0, 1), (1, 0)],
            "newcomer_error": acts[:, (0, 1), (1, 0)],
            "payoff": (shares * payoff).sum((1, 2)),
        }
        tied = self.signal.is_tied(lean) | tied.any()
        return rows, {"tied": tied}, abs(shares.sum(2) - 1).max()


class RuleOfThumb(Process):
    """Rules of thumb (after Ellison and Fudenberg): weighing popularity can pick the better one.

    Technology 1's payoff exceeds the other's by `advantage` plus a common shock, uniform on plus
    or minus `shock_width`. In each period a share `revision` reconsiders, and picks it when

        advantage + shock >= popularity_weight * (1 - 2 * share who use it)
    """

    advantage: Real = parameter(0.2, "(-inf, inf)", "mean advantage of technology 1")
    shock_width: Real = parameter(1.0, "(0, inf)", "half-width of the common shock")
    revision: Real = parameter(0.3, "(0, 1)", "share that reconsiders in each period")
    popularity_weight: Real = parameter(0.5, "[0, inf)", "weight on what others use")
    initial_share: Real = parameter(0.2, "[0, 1]", "share that starts with technology 1")

    labels: ClassVar = {
        "share": "Share with technology 1",
        "mean": "Mean share with technology 1",
        "variance": "Variance of the share",
    }

    def market(self, periods: int = 12) -> Outcome:
        """The share's exact mean and variance over all 2^periods histories; up to 22 periods."""
        return solve(RuleOfThumb._market, self, tree_periods(periods))

    def limit(self) -> Outcome:
        """The long-run mean and variance, unless either technology can lock in."""
        advice = "Either technology can lock in, so the end depends on the start. Simulate it."
        return solve(RuleOfThumb._limit, self, regime="limit", advice=advice)

    def start(self, draws: Mapping[str, jax.Array]) -> jax.Array:
        return self.initial_share

    def draws(self, state: jax.Array) -> Mapping[str, Distribution]:
        return {"chosen": Bernoulli(self._chance(state))}

    def step(self, state: jax.Array, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple:
        share = self._revised(state, draws["chosen"])
        return share, {"share": share}

    def _chance(self, share: jax.Array) -> jax.Array:
        margin = self.advantage - self.popularity_weight * (1 - 2 * share)
        return (0.5 + margin / (2 * self.shock_width)).clip(0, 1)

    def _revised(self, share: jax.Array, chosen: jax.Array) -> jax.Array:
        return (1 - self.revision) * share + self.revision * chosen

    def _market(self, periods: int) -> tuple:
        def branch(share: jax.Array) -> tuple:
            return two_states(self._chance(share))[None], self._revised(share, jnp.arange(2))

        def observe(mass: jax.Array, share: jax.Array) -> tuple:
            mean = (mass[:, 0] * share).sum()
            return mean, (mass[:, 0] * (share - mean) ** 2).sum(), mass.sum()

        mean, variance, total = every_history(
            branch, observe, jnp.ones(1), self.initial_share, periods
        )
        return {"mean": mean, "variance": variance}, {}, abs(total - 1).max()

    def _limit(self) -> tuple:
        room = self.shock_width - self.popularity_weight
        mixes = abs(self.advantage) < room
        takes_over = (abs(self.advantage) >= abs(room)) & (self.advantage != 0)
        mean = jnp.where(
            mixes, 0.5 + self.advantage / (2 * jnp.where(mixes, room, 1)), self.advantage > 0
        )
        persistence = jnp.where(mixes, self.popularity_weight / self.shock_width, 0)
        damping = 2 - self.revision - 2 * (1 - self.revision) * persistence
        outputs = {"mean": mean, "variance": self.revision * mean * (1 - mean) / damping}
        return {}, outputs, jnp.where(mixes | takes_over, 0, jnp.inf)


class ObservedCounts(Model):
    """Seeing only counts (after Callander and Horner): the minority can be more likely right.

    Agents name a state, 0 or 1, in turn. Each knows how many came before and how many of them
    chose 1, but not in what order. With probability `informed` an agent also has a binary signal.
    """

    informed: Real = parameter(0.2, "(0, 1]", "probability that an agent has a signal")
    signal_accuracy: Real = parameter(0.9, "(0.5, 1]", "probability that a signal is right")
    prior: Real = parameter(0.5, "(0, 1)", "probability of state 1")
    tie: str = parameter("own", TIE_RULES, "what an indifferent agent does")

    labels: ClassVar = {"accuracy": "Probability of the right action", "adopters": "Adopters"}
    axes: ClassVar = {
        "belief": ("adopters",),
        "reach": ("adopters",),
        "adoption": ("adopters", "state"),
    }

    def market(self, periods: int = 20) -> Outcome:
        """Each agent's accuracy, and public `belief` after each count: NaN if it cannot occur."""
        periods = lattice_periods(periods, MAX_COUNTED_AGENTS)
        outcome = solve(ObservedCounts._market, self, periods)
        return outcome.with_outputs(belief=jnp.where(outcome.reach > 0, outcome.belief, jnp.nan))

    def as_process(self, periods: int | None) -> Process:
        return _Counting(self, self.market(periods or 20).adoption)

    def _market(self, periods: int) -> tuple:
        uninformed = jnp.full((2, 1), 1 - self.informed)
        signal = jnp.hstack([self.informed * binary_signal(self.signal_accuracy), uninformed])

        def agent(mass: jax.Array, _: None) -> tuple[Any, Any]:
            reach = mass.sum(1)
            belief = mass / jnp.where(reach > 0, reach, 1)[:, None]
            policy, tied = jax.vmap(
                lambda belief: best_reply(belief[:, None] * signal, jnp.eye(2), self.tie)
            )(belief)
            likelihood = signal @ policy
            accuracy = jnp.trace((mass[..., None] * likelihood).sum(0))
            seen = accuracy, belief[:, 1], reach, likelihood[..., 1], tied.any()
            return by_count(mass, likelihood, (0, 1)), seen

        start = jnp.zeros((periods, 2)).at[0].set(two_states(self.prior))
        accuracy, belief, reach, adoption, tied = lax.scan(agent, start, length=periods)[1]
        rows = {"accuracy": accuracy, "belief": belief, "reach": reach, "adoption": adoption}
        return rows, {"tied": tied.any()}, abs((reach * belief).sum(1) - self.prior).max()


class _Counting(Process):
    economy: ObservedCounts
    adoption: jax.Array

    def initial_draws(self) -> Mapping[str, Distribution]:
        return {"state": Bernoulli(self.economy.prior)}

    def start(self, draws: Mapping[str, jax.Array]) -> tuple:
        return 0, 0, 1 * draws["state"]

    def draws(self, state: tuple) -> Mapping[str, Distribution]:
        return {"action": Bernoulli(jnp.minimum(self.adoption[state], 1))}

    def step(self, state: tuple, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple:
        action, adopters, truth = draws["action"], state[1] + draws["action"], state[2]
        outputs = {"adopters": adopters, "correct": action == truth, "action": action}
        return (t + 1, adopters, truth), outputs | {"truth": truth}

    def default_periods(self) -> int:
        return len(self.adoption)
