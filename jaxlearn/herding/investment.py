"""Investors who wait to learn from one another."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logit

from ..core.domains import Integers
from ..core.errors import InputError, LimitError, whole_number
from ..core.model import Model, Real, parameter
from ..core.series import safe_log
from ..core.tracing import is_tracer
from ..simulation.distributions import Categorical, Distribution
from ..simulation.process import Process
from ..solvers.roots import every_root, increasing_root
from .beliefs import (
    TIE_TOLERANCE,
    adoption_payoff,
    log_binomial,
    sums_to_one,
    two_states,
    updated,
    waiting_value,
)
from .results import Outcome, solve
from .signals import GaussianSignal

MAX_HOLDERS = 16
MAX_EQUILIBRIA = 32
MAX_WAITING_AGENTS = 5000


class ChamleyGale(Process):
    """Chamley and Gale's investment options: delay uses up the whole gain from learning.

    An unknown number n of agents hold an option, and investing at date t pays
    `discount^t value[n]`. All see how many invest. Each remaining holder invests with the
    probability `rate` that leaves the others indifferent to waiting: 0 if investing does not pay,
    and 1 if waiting never does. A date without investment ends the game.
    """

    holders: Real = parameter(
        [0, 0.25, 0.25, 0.25, 0.25], "[0, 1]", "probability that 0, 1, ... agents hold an option"
    )
    value: Real = parameter([-3, -2, -1, 0.5, 1.5], "(-inf, inf)", "payoff, by number of holders")
    discount: Real = parameter(0.9, "(0, 1)", "discount factor")

    labels: ClassVar = {
        "second_rate": "Rate at the second date",
        "mean_investors": "Mean number who ever invest",
        "invested": "Number who have invested",
    }
    axes: ClassVar = {"second_rate": ("first_investors",), "mean_investors": ("holders",)}

    def constraints(self) -> Mapping[str, Any]:
        return {
            "holders and value of the same length": len(self.holders) == len(self.value),
            "holders that sum to 1": sums_to_one(self.holders),
            "some chance of a holder": self.holders[1:].sum() > 0,
            "a value that rises with the number of holders": jnp.diff(self.value) > 0,
        }

    def market(self) -> Outcome:
        """The symmetric equilibrium over every history, for up to 16 holders."""
        if (most := len(self.value) - 1) > MAX_HOLDERS:
            raise LimitError(
                f"{most} holders have 2^{most - 1} histories, and the limit is {MAX_HOLDERS} "
                "holders. Follow one with model.after(history), or use jl.monte_carlo(model)."
            )
        return solve(ChamleyGale._market, self)

    def after(self, history: Sequence[int] = ()) -> Outcome:
        """The `rate` and a holder's `expected_value`, after these numbers invested at each date."""
        if np.ndim(history) != 1:
            raise InputError(f"history must list the investors at each date, not {history!r}.")
        counts = [whole_number("A number of investors", k, 0, len(self.value) - 1) for k in history]
        return solve(ChamleyGale._after, self, arrays=(np.array(counts, int),), regime="subgame")

    def default_periods(self) -> int:
        return len(self.value) - 1

    def initial_draws(self) -> Mapping[str, Distribution]:
        return {"holders": Categorical(safe_log(self.holders))}

    def start(self, draws: Mapping[str, jax.Array]) -> tuple:
        return draws["holders"], self.holders, 0, self._rate(self.holders, 0)[0]

    def draws(self, state: tuple) -> Mapping[str, Distribution]:
        holders, _, invested, rate = state
        return {
            "investors": Categorical(self._log_investors(self._counts(), holders - invested, rate))
        }

    def step(self, state: tuple, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple:
        (holders, weights, invested, rate), new = state, draws["investors"]
        weights = updated(weights, self._chance_of(new, invested, rate))
        return (holders, weights, invested + new, self._rate(weights, invested + new)[0]), {
            "invested": invested + new,
            "investors": new,
            "rate": rate,
            "discounted_payoff": self.discount**t * new * self.value[holders],
            "holders": holders,
        }

    def _counts(self) -> jax.Array:
        return jnp.arange(len(self.value))

    def _log_investors(self, new: Any, waiting: jax.Array, rate: jax.Array) -> jax.Array:
        return log_binomial(new, waiting, len(self.value), safe_log(rate), safe_log(1 - rate))

    def _chance_of(self, new: Any, invested: Any, rate: jax.Array) -> jax.Array:
        """By number of holders, the chance that `new` more invest."""
        return jnp.exp(self._log_investors(new, self._counts() - invested, rate))

    def _rate(self, weights: jax.Array, invested: Any) -> tuple[jax.Array, jax.Array]:
        """The rate of investment, and what a holder expects from investing now."""
        # To hold an option is itself evidence that many do.
        belief = updated(weights, jnp.maximum(self._counts() - invested, 0))
        gains = belief * self.value

        def gain_from_waiting(rate: jax.Array) -> jax.Array:
            seen = self._chance_of(self._counts()[:, None], invested + 1, rate)
            return waiting_value(seen @ gains, self.discount) - gains.sum()

        pays = gains.sum() > TIE_TOLERANCE * abs(gains).sum()
        mixes = pays & (waiting_value(gains, self.discount) > gains.sum())
        rate = increasing_root(lambda p: jnp.where(mixes, gain_from_waiting(p), p - 0.5), 0, 1)
        return jnp.where(mixes, rate, pays), gains.sum()

    def _after(self, history: jax.Array) -> tuple:
        def date(state: tuple, new: jax.Array) -> tuple[Any, Any]:
            weights, invested = state
            rate, value = self._rate(weights, invested)
            moved = updated(weights, self._chance_of(new, invested, rate)), invested + new
            return moved, (rate, value, weights.sum())

        rates, values, totals = lax.scan(date, (self.holders, 0), jnp.append(history, 0))[1]
        outputs = {"rate": rates[-1], "expected_value": values[-1], "possible": totals[-1] > 0}
        return {}, outputs, abs(totals * (totals - 1)).max()

    def _market(self) -> tuple:
        counts, most = self._counts(), len(self.value) - 1

        def visit(carry: tuple, node: jax.Array) -> tuple:
            """`chances[k]` and `rates[k]` belong to the latest history with k investors."""
            (chances, rates, investors, welfare), (before, invested, date) = carry, node
            chance = chances[before] * self._chance_of(invested - before, before, rates[before])
            rate, value = self._rate(self.holders * chance, invested)
            new = chance * rate * jnp.maximum(counts - invested, 0)
            welfare += self.discount**date * (self.holders * new) @ self.value
            latest = chances.at[invested].set(chance), rates.at[invested].set(rate)
            remain = (self.holders * chance) @ (counts > invested) > 0
            tied = remain & (abs(value) <= TIE_TOLERANCE * abs(self.value).max())
            return (*latest, investors + new, welfare), (rate, value, tied)

        nodes = np.array([(0, 0, 0), *_histories(0, 1, most)])
        start = jnp.ones((most, most + 1)), jnp.zeros(most), jnp.zeros(most + 1), jnp.zeros(())
        end, (rates, values, tied) = lax.scan(jax.checkpoint(visit), start, nodes)
        investors, welfare = end[2:]
        without_learning = counts * self.holders * self.value
        outputs = {
            "rate": rates[0],
            "expected_value": values[0],
            "collapse": self.holders @ self._chance_of(0, 0, rates[0]),
            "welfare": welfare,
            "second_rate": jnp.append(0, rates[nodes[:, 2] == 1]),
            "mean_investors": jnp.where(self.holders > 0, investors, 0),
            "tied": tied.any(),
        }
        gap = abs(welfare - jnp.maximum(without_learning.sum(), 0))
        return {}, outputs, gap / (abs(without_learning).sum() + 1e-300)


def _histories(before: int, date: int, most: int) -> Iterator[tuple[int, int, int]]:
    """Depth first, the investors before and after the last date of each unfinished history."""
    for invested in range(before + 1, most):
        yield before, invested, date
        yield from _histories(invested, date + 1, most)


class WaitingGame(Model):
    """Investment over two dates (after Chamley), which can have a rush and a wait as equilibria.

    Investing pays the state, 0 or 1, less `cost`, discounted at the second date. Agents whose
    private belief exceeds a `cutoff` invest at once; the others see how many did, and then choose.
    When nearly all rush, their number reveals little, so there is little reason to wait.
    """

    agents: int = parameter(20, Integers(2), "number of agents")
    gap: Real = parameter(0.5, "(0, inf)", "distance between the normal signal's means")
    prior: Real = parameter(0.9, "(0, 1)", "probability of state 1")
    cost: Real = parameter(0.5, "(0, 1)", "cost of investing")
    discount: Real = parameter(0.99, "(0, 1)", "discount factor")

    labels: ClassVar = {
        "cutoff": "Cutoff belief",
        "invest_early": "Chance of investing at once",
        "payoff": "Expected payoff",
    }
    axes: ClassVar = {"invest_early": ("state",)}

    def market(self) -> Outcome:
        """Every symmetric equilibrium, a row each, by rising cutoff.

        Under `jit` or `vmap` there are 32 rows, and those from `count` on repeat the first.
        """
        whole_number("agents", self.agents, 2, MAX_WAITING_AGENTS)
        outcome = solve(WaitingGame._market, self, axis="equilibrium")
        if is_tracer(outcome.count):
            return outcome
        return outcome.with_outputs(**{x: outcome[x][: outcome.count] for x in outcome.rowed})

    def advantage(self, belief: Any, cutoff: Any) -> jax.Array:
        """What an agent with this belief gains by investing at once, if others use this cutoff."""
        gains = two_states(jnp.asarray(belief, float)) * adoption_payoff(self.cost)[:, 1]
        return self._advantage(gains, logit(jnp.asarray(cutoff, float)))

    def _advantage(self, gains: jax.Array, cutoff: jax.Array) -> jax.Array:
        seen = jnp.exp(self._log_seen(cutoff))
        return gains.sum() - waiting_value((gains[:, None] * seen).sum(0), self.discount)

    def _log_actions(self, lean: jax.Array) -> jax.Array:
        return GaussianSignal(self.gap).log_likelihood(lean)

    def _log_seen(self, cutoff: jax.Array) -> jax.Array:
        """By `[state, number of the others who invest at once]`, at a cutoff in log odds."""
        waits, invests = self._log_actions(logit(self.prior) - cutoff).T[..., None]
        return log_binomial(np.arange(self.agents), self.agents - 1, self.agents, invests, waits)

    def _market(self) -> tuple:
        def marginal_gain(lean: jax.Array) -> jax.Array:
            """Of the agent at the cutoff, in units of the expected gain in state 1."""
            return self._advantage(jnp.stack([-jnp.exp(-lean), 1]), logit(self.cost) + lean)

        def describe(cutoff: jax.Array) -> tuple:
            early = jnp.exp(self._log_actions(logit(self.prior) - cutoff)[:, 1])
            seen = self._log_seen(cutoff)
            informed_lean = logit(self.prior) - logit(self.cost) + seen[1] - seen[0]
            late = jnp.maximum(jnp.exp(self._log_actions(informed_lean)[..., 1]) - early, 0)
            invests = early + self.discount * (jnp.exp(seen.T) * late).sum(0)
            return early, two_states(self.prior) * adoption_payoff(self.cost)[:, 1] @ invests

        leans, count = every_root(marginal_gain, 0.0, -jnp.log1p(-self.discount), MAX_EQUILIBRIA)
        cutoffs = logit(self.cost) + leans
        early, payoff = jax.vmap(describe)(cutoffs)
        rows = {"cutoff": jax.nn.sigmoid(cutoffs), "invest_early": early, "payoff": payoff}
        gap = abs(jax.vmap(marginal_gain)(leans)).max()
        return rows, {"count": count}, jnp.where(count > MAX_EQUILIBRIA, jnp.inf, gap)
