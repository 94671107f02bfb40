"""`LearningRule`: how one subject learns, written once for simulation and for the likelihood."""

import abc
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core import series
from ..core.errors import InputError
from ..core.kernels import host_jit
from ..core.model import check, in_domain
from ..core.tracing import is_plain_call, nan_unless
from ..estimation.protocol import Likelihood
from ..estimation.recursion import summed
from .design import MISSING
from .frequencies import Frequencies, predicted
from .game import AbstractGame
from .panel import Panel, Round

_MAX_SELECTED = 8  # among more seats than this, a gather is faster than a chain of selections


class Place(NamedTuple):
    """Where a subject sits. All of it but the game's payoffs is known when compiling."""

    game: AbstractGame | None
    role: int
    n_actions: int
    width: int
    """The length of every vector of actions: the most that any subject has."""
    n_categories: int
    least_seen: Any = None
    """The least payoff in a panel that has no game."""

    def least_payoff(self) -> jax.Array:
        return self.least_seen if self.game is None else self.game.least_payoffs()[self.role]

    def padded(self, values: jax.Array) -> jax.Array:
        """`values` with each axis filled up with zeros to the common width."""
        return jnp.pad(values, [(0, self.width - n) for n in values.shape])


class Knowledge(NamedTuple):
    """What a subject knows in one seat, whatever happens."""

    available: Any
    """Which actions the subject has; None if everybody has them all."""
    about: Any
    """What the rule's `briefing` gave."""

    def mask(self, values: jax.Array, fill: float) -> jax.Array:
        return values if self.available is None else jnp.where(self.available, values, fill)


class LearningRule(Likelihood):
    """A rule for one subject: a first state, the odds of each action in a state, and an update.

    A state is any pytree of floats. `Play` simulates a rule and `jl.fit` estimates it.
    """

    def briefing(self, place: Place) -> Any:
        """Arrays that depend on the game and the role, and have the same shapes in every place."""
        return None

    @abc.abstractmethod
    def start(self, known: Knowledge) -> Any:
        """The state before the first period, and after a restart."""

    @abc.abstractmethod
    def logits(self, state: Any, known: Knowledge) -> jax.Array:
        """Each action's log probability, up to a constant."""

    @abc.abstractmethod
    def update(self, state: Any, seen: Round, known: Knowledge) -> Any:
        """The state after a period."""

    def for_panel(self, panel: Panel) -> Self:
        """This rule with whatever it takes from the data filled in; it may refuse the data."""
        return self

    def knowledge(self, places: Sequence[Place]) -> Knowledge:
        """What is known in each place, stacked."""
        counts, width = np.array([place.n_actions for place in places]), places[0].width
        available = np.arange(width) < counts[:, None]
        about = jax.tree.map(lambda *xs: jnp.stack(xs), *map(self.briefing, places))
        return Knowledge(None if available.all() else jnp.asarray(available), about)

    def prepare(self, data: Any, free: Sequence[str]) -> tuple[Self, Any]:
        return self.for_panel(_as_panel(self, data)), data

    def subject_log_likelihood(self, data: Panel) -> jax.Array:
        return self._evaluate(type(self)._subject_log_likelihood, data)

    def log_likelihood(self, data: Panel) -> jax.Array:
        return self._evaluate(_cluster_log_likelihood, data)

    def probabilities(self, data: Panel) -> jax.Array:
        """`[subject, period, action]`, each given what the subject had seen before that period."""
        return self._evaluate(type(self)._probabilities, data)

    def states(self, data: Panel) -> Any:
        """The state from which each period starts, with first axes `[subject, period]`."""
        return self._evaluate(_states, data)

    def predict(self, data: Panel) -> Frequencies:
        return predicted(self, data, self.probabilities(data))

    def sample(self, data: Panel, seed: int) -> Panel:
        from .replay import replay

        return replay(self.for_panel(_as_panel(self, data)), data, seed)

    def _subject_log_likelihood(self, panel: Panel) -> jax.Array:
        return summed(_first_state, _scored_step, *_inputs(self, panel))

    def _probabilities(self, panel: Panel) -> jax.Array:
        return jnp.exp(log_probabilities(self, panel))

    def _trouble(self) -> str:
        """Why a likelihood might be NaN."""
        return "Its state overflowed."

    def _evaluate(self, function: Any, data: Any) -> Any:
        rule = self.for_panel(_as_panel(self, data))
        if not is_plain_call(rule, data):
            return nan_unless(in_domain(rule), _jit(function)(rule, data))
        check(rule)
        found = host_jit(function)(rule, data)
        for values in jax.tree.leaves(found):
            if np.isnan(values).any():
                raise InputError(
                    f"{self!r} gives no probabilities on this panel. {self._trouble()}"
                )
        return found


def places(panel: Panel) -> list[Place]:
    games = panel.games or [None]
    common = panel.n_actions, panel.n_categories, panel.least_payoff
    return [Place(games[seat.game], seat.role, seat.n_actions, *common) for seat in panel.seats]


def choice_logits(rule: LearningRule, state: Any, known: Knowledge) -> jax.Array:
    """The rule's logits, with the actions that a subject lacks ruled out."""
    return known.mask(rule.logits(state, known), -jnp.inf)


def log_probabilities(rule: LearningRule, panel: Panel) -> jax.Array:
    """`[subject, period, action]`."""
    return _each_period(rule, panel, lambda *xs: jax.nn.log_softmax(choice_logits(rule, *xs)))


def at_seat(table: Knowledge, seat: jax.Array | None) -> Knowledge:
    def pick(rows: jax.Array) -> jax.Array:
        if len(rows) > _MAX_SELECTED:
            return rows[seat]
        found = rows[0]
        for number in range(1, len(rows)):
            found = jnp.where(seat == number, rows[number], found)
        return found

    return jax.tree.map(pick, table)


def restarted(rule: LearningRule, state: Any, fresh: jax.Array | None, known: Knowledge) -> Any:
    return state if fresh is None else _select(fresh, rule.start(known), state)


def learnt(rule: LearningRule, state: Any, seen: Round, known: Knowledge) -> Any:
    """The state after a period, which a missing one leaves as it was."""
    return _select(seen.choice != MISSING, rule.update(state, seen, known), state)


_jit = functools.cache(jax.jit)


def _as_panel(rule: LearningRule, data: Any) -> Panel:
    if not isinstance(data, Panel):
        raise InputError(
            f"{type(rule).__name__} learns from each subject's history, so its data must be a "
            f"games.Panel, not a {type(data).__name__}."
        )
    return data


def _select(condition: jax.Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, otherwise)


def _inputs(rule: LearningRule, panel: Panel) -> tuple[tuple, tuple]:
    return (rule, rule.knowledge(places(panel))), (panel.rounds, panel.seat, panel.fresh)


def _first_state(constants: tuple, row: tuple) -> Any:
    rule, table = constants
    return jax.tree.map(lambda x: jnp.asarray(x, float), rule.start(at_seat(table, row[1])))


def _scored_step(constants: tuple, state: Any, row: tuple) -> tuple[Any, jax.Array]:
    (rule, table), (seen, seat, fresh) = constants, row
    known = at_seat(table, seat)
    state = restarted(rule, state, fresh, known)
    logits = choice_logits(rule, state, known)
    logits -= lax.stop_gradient(logits).max()
    own = jnp.where(seen.choice == jnp.arange(len(logits)), logits, 0).sum()
    score = jnp.where(seen.choice != MISSING, own - _log(jnp.exp(logits).sum()), 0)
    return learnt(rule, state, seen, known), score


@jax.custom_jvp
def _log(x: jax.Array) -> jax.Array:
    return series.log(x)


_log.defjvps(lambda change, _, x: change * (1 / x))


def _cluster_log_likelihood(rule: LearningRule, panel: Panel) -> jax.Array:
    return panel.by_cluster(rule._subject_log_likelihood(panel))


def _each_period(rule: LearningRule, panel: Panel, look: Any) -> Any:
    """`look(state, known)` as each period begins, with first axes `[subject, period]`."""
    constants, rows = _inputs(rule, panel)

    def period(state: Any, row: tuple) -> tuple[Any, Any]:
        seen, seat, fresh = row
        known = at_seat(constants[1], seat)
        state = restarted(rule, state, fresh, known)
        return learnt(rule, state, seen, known), look(state, known)

    def subject(rows: tuple) -> Any:
        first = _first_state(constants, jax.tree.map(lambda x: x[0], rows))
        return lax.scan(period, first, rows)[1]

    return jax.vmap(subject, -1)(rows)


def _states(rule: LearningRule, panel: Panel) -> Any:
    return _each_period(rule, panel, lambda state, _: state)
