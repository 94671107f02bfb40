"""Strategic teaching (after Camerer, Ho and Chong 2002): choosing so as to steer a learner."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from ..core.domains import Integers
from ..core.errors import InputError, LimitError, whole_number
from ..core.model import Real, parameter, with_fields
from .ewa import EWA
from .game import AbstractGame, Game
from .panel import Panel, Round
from .rule import Knowledge, LearningRule, Place, at_seat, choice_logits, places_in
from .sophistication import SophisticatedEWA

MAX_HISTORIES = 2**16


class Classroom(NamedTuple):
    """Both tables have axes `[teacher's action, learner's action]`."""

    teacher: jax.Array
    learner: jax.Array
    known: Knowledge
    """What the learner knows."""


class StrategicTeaching(LearningRule):
    """One of two fixed partners knows how the other learns, and plans `horizon` periods ahead.

    An action's value is the expected discounted payoff of the best fixed sequence that begins with
    it, over every path that the learner may take. The teacher chooses by logit from these values.
    """

    learner: LearningRule = eqx.field(default_factory=EWA)
    lam: Real = parameter(1, "[0, inf)", "sensitivity of the teacher's choice to values")
    horizon: int = parameter(2, Integers(1), "periods that a plan covers")
    discount: Real = parameter(1, "[0, 1]", "weight on each later period")

    estimated: ClassVar = ("lam", "discount")

    def __check_init__(self) -> None:
        if not isinstance(self.learner, LearningRule) or isinstance(self.learner, SophisticatedEWA):
            raise InputError(
                f"learner must be an adaptive rule such as EWA(), not {self.learner!r}."
            )

    def values(self, game: AbstractGame, role: int = 0) -> jax.Array:
        """What each action is worth to the teacher, in `role`, before the first period."""
        return _first_values(self, game, whole_number("role", role, 0, 1))

    def briefing(self, place: Place) -> Classroom:
        game = place.game
        if not (isinstance(game, Game) and game.n_players == 2):
            raise InputError(f"StrategicTeaching needs a games.Game of two players, not {game!r}.")
        if self.horizon > 64 or place.width ** (2 * self.horizon - 2) > MAX_HISTORIES:
            raise LimitError(
                f"A horizon of {self.horizon} means {place.width}^{2 * self.horizon - 2} histories "
                f"for each choice, and the limit is {MAX_HISTORIES:,}. Use a shorter horizon."
            )
        role, other = place.role, 1 - place.role
        mine, theirs = (place.padded(jnp.moveaxis(game.payoffs[i], role, 0)) for i in (role, other))
        seat = place._replace(role=other, n_actions=game.shape[other], expected={})
        available = jnp.arange(place.width) < seat.n_actions
        return Classroom(mine, theirs, Knowledge(available, self.learner.briefing(seat)))

    def start(self, known: Knowledge) -> Any:
        """The state is the learner's."""
        return self.learner.start(known.about.known)

    def logits(self, state: Any, known: Knowledge) -> jax.Array:
        return self.lam * self._values(state, known)

    def update(self, state: Any, seen: Round, known: Knowledge) -> Any:
        return self._taught(state, seen.choice, seen.others[0], known.about)

    def for_panel(self, panel: Panel) -> Self:
        if panel.rounds.others is None or panel.matching != "fixed":
            raise InputError(
                "StrategicTeaching needs fixed partners and their actions: a Panel with groups= "
                "or others=, in which partners change only at a restart."
            )
        return with_fields(self, learner=self.learner.for_panel(panel))

    def prepare(self, data: Any, free: Sequence[str]) -> tuple[Self, Any]:
        rule, panel = super().prepare(data, free)
        return with_fields(rule, learner=rule.learner.prepare(panel, _inner(free))[0]), panel

    def addresses(self, free: Sequence[str] | None) -> Sequence[str]:
        if free is None:
            return self.estimated[: self.horizon]
        own = [name for name in free if not name.startswith("learner.")]
        return [*own, *(f"learner.{name}" for name in self.learner.addresses(_inner(free)))]

    def search_bounds(self, free: Sequence[str]) -> Mapping[str, tuple[Any, Any]]:
        return _outer(self.learner.search_bounds(_inner(free)))

    def ceilings(self) -> Mapping[str, Any]:
        return _outer(self.learner.ceilings())

    def starting_values(self, data: Panel, free: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        myopic = [{"discount": 0}] * ("discount" in free)
        return [
            *myopic,
            *map(_outer, filter(None, self.learner.starting_values(data, _inner(free)))),
        ]

    def has_jumps(self) -> bool:
        """The best plan changes with the parameters, which puts kinks in the likelihood."""
        return self.horizon > 1 or self.learner.has_jumps()

    def _taught(self, state: Any, own: jax.Array, theirs: jax.Array, room: Classroom) -> Any:
        forgone = jnp.where(own == jnp.arange(len(room.learner))[:, None], room.learner, 0).sum(0)
        return self.learner.update(state, Round(theirs, forgone, own[None], own), room.known)

    def _values(self, state: Any, known: Knowledge) -> jax.Array:
        room = known.about
        actions = jnp.arange(len(room.teacher))

        def payoffs(state: Any, periods: int) -> tuple[jax.Array, jax.Array]:
            """This period's for each action, and the later ones' with an axis for each period."""
            shares = jax.nn.softmax(choice_logits(self.learner, state, room.known))
            now = (room.teacher * shares).sum(1)
            if periods == 1:
                return now, jnp.zeros_like(now)

            def after(own: jax.Array, theirs: jax.Array) -> jax.Array:
                then, later = payoffs(self._taught(state, own, theirs, room), periods - 1)
                return then.reshape(-1, *[1] * (periods - 2)) + self.discount * later

            paths = jax.vmap(jax.vmap(after, (None, 0), -1), (0, None))(actions, actions)
            return now, (paths * shares).sum(-1)

        # The best plan is picked before discounting, since at discount 0 all plans would tie.
        now, later = payoffs(state, self.horizon)
        while later.ndim > 1:
            later = known.mask(later, -jnp.inf).max(-1)
        return now + self.discount * later


@eqx.filter_jit
def _first_values(rule: StrategicTeaching, game: AbstractGame, role: int) -> jax.Array:
    known = at_seat(rule.knowledge(places_in(game, [role])), None)
    return rule._values(rule.start(known), known)[: game.shape[role]]


def _inner(free: Sequence[str]) -> list[str]:
    return [name.removeprefix("learner.") for name in free if name.startswith("learner.")]


def _outer(named: Mapping[str, Any]) -> dict[str, Any]:
    return {f"learner.{name}": value for name, value in named.items()}
