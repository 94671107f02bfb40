"""`Panel`: what the subjects of an experiment chose and could have earned, period by period."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError, whole_number
from ..core.model import with_fields
from ..estimation.protocol import Data
from . import design
from .design import MISSING
from .game import AbstractGame, names

_BLOCK, _MOST_EXCERPTS = 64, 8
_LEAST_SHARE = 2**17  # payoffs; scoring fewer takes less time than waking a thread


class Round(NamedTuple):
    """What one subject saw in one period. A part that the data lack is None."""

    choice: Any
    forgone: Any
    """What each action would have paid, the chosen one included."""
    others: Any = None
    """The actions of the other players, in the order of their roles."""
    category: Any = None
    """One number for what the others did."""


class Seat(NamedTuple):
    """A subject's place in the design: an index into the games, a role, and a count of actions."""

    game: int
    role: int
    n_actions: int


class Panel(Data):
    """Choices `[subject, period]`, and what each action would pay, `[subject, period, action]`.

    Actions and roles count from 0. A choice of -1, NaN or None is a missing period, which is not
    scored and teaches nothing; subjects' lists may also differ in length. A subject with fewer
    actions has shorter rows of `forgone`, or NaN at their ends. Subjects who meet must do so in
    the same column.

    The rest is optional, and is given for each subject or for each subject and period:

    - `game`: one game, or a list with `game_index` to say which one was played.
    - `roles`: which player of the game a subject was. A symmetric game needs none.
    - `groups`: a label shared by those who played each other in a period.
    - `others`: what the others chose, with a last axis in role order if there are several.
      With `game` and either of these two, `forgone` may be left out.
    - `restart`: True where learning starts afresh, as in the first period of a supergame.
    - `clusters`: a label for each subject. By default, those linked by meetings form a cluster.
    - `matching`: "fixed" if subjects knew whom they faced, or "random". By default it is "fixed"
      unless someone changes partner other than at a restart.
    - `subjects`, `periods`, `actions`: labels. Periods are numbers, one per column or per
      subject and column, and by default count from 0 at each restart.
    """

    rounds: Round
    """Every subject's rounds, with axes `[period, ..., subject]`: the order that vectorises."""
    seat: jax.Array | None
    """`[period, subject]`, an index into `seats`; None if there is one seat."""
    fresh: jax.Array | None
    """`[period, subject]`, True at a restart; None if there is none."""
    partners: jax.Array | None
    """`[subject, period, other]`: who the other players were, or -1 if that is not known."""
    cluster_index: jax.Array | None
    """Each subject's cluster; None if every subject is one."""
    pools: jax.Array
    """For each subject, a number shared by all whom the matching could have brought together."""
    periods: jax.Array
    least_payoff: jax.Array
    games: tuple[AbstractGame, ...]
    expected: dict[str, list]
    """Each seat's expected payoffs under a named belief, kept here by a search that needs them."""
    span: np.ndarray | None
    """The range of subjects to score, in a search with a rule that scores each subject apart."""
    seats: tuple[Seat, ...] = eqx.field(static=True)
    n_clusters: int = eqx.field(static=True)
    n_categories: int = eqx.field(static=True)
    one_population: bool = eqx.field(static=True)
    """Whether no roles were given, so that everyone counts as player 0."""
    matching: str = eqx.field(static=True)
    subjects: tuple[str, ...] | None = eqx.field(static=True)
    actions: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        choices: Any,
        forgone: Any = None,
        *,
        game: AbstractGame | Sequence[AbstractGame] | None = None,
        game_index: Any = None,
        roles: Any = None,
        groups: Any = None,
        others: Any = None,
        restart: Any = None,
        clusters: Any = None,
        matching: str | None = None,
        subjects: Any = None,
        periods: Any = None,
        actions: Any = None,
    ) -> None:
        choices = design.choices(choices)
        seen, count = choices != MISSING, len(choices)
        self.subjects = None if subjects is None else names("subjects", subjects, count)
        self.games, game_index = design.games(game, game_index, seen)
        self.one_population = roles is None
        roles = design.roles(roles, self.games, game_index, seen)
        fresh = design.restarts(restart, seen)
        partners, met = design.meetings(
            groups, self.games, game_index, None if self.one_population else roles, seen
        )
        others = design.others(others, partners, choices)
        forgone, n_actions, category = design.payoffs(
            forgone, self.games, game_index, roles, choices, others
        )
        self.actions = None if actions is None else names("actions", actions, forgone.shape[-1])
        self.seats, seat = _seats(game_index, roles, n_actions)
        most = max((game.n_categories for game in self.games), default=0)
        self.n_categories = 0 if category is None else max(most, int(category.max()) + 1)
        self.matching = design.matching(matching, partners, fresh, seen)
        pools = design.clusters(clusters, count) if met is None else design.linked(met, count)
        cluster = pools if clusters is None else design.clusters(clusters, count)
        self.pools, self.expected, self.span = _stored(pools), {}, None
        self.n_clusters = int(cluster.max()) + 1

        real = seen[..., None] & (np.arange(forgone.shape[-1]) < n_actions[..., None])
        self.least_payoff = _stored(forgone.min(initial=np.inf, where=real))
        self.rounds = _by_period(Round(choices, forgone, others, category))
        self.seat = _by_period(seat) if len(self.seats) > 1 else None
        self.fresh = _by_period(fresh) if fresh.any() else None
        self.cluster_index = _stored(cluster) if self.n_clusters < count else None
        self.partners, self.periods = _stored((partners, design.periods(periods, fresh, seen)))

    @property
    def n_subjects(self) -> int:
        return self.rounds.choice.shape[1]

    @property
    def n_periods(self) -> int:
        return self.rounds.choice.shape[0]

    @property
    def n_actions(self) -> int:
        return self.rounds.forgone.shape[1]

    @property
    def n_obs(self) -> int:
        return int(np.count_nonzero(np.asarray(self.rounds.choice) != MISSING))

    @property
    def choices(self) -> jax.Array:
        """`[subject, period]`, with -1 in a missing period."""
        return _by_subject(self.rounds.choice)

    @property
    def observed(self) -> jax.Array:
        return self.choices != MISSING

    @property
    def forgone(self) -> jax.Array:
        """`[subject, period, action]`, with 0 for a missing period or an action that is lacked."""
        return _by_subject(self.rounds.forgone)

    @property
    def others(self) -> jax.Array | None:
        """`[subject, period, other]`, with -1 for a missing period or player."""
        return None if self.rounds.others is None else _by_subject(self.rounds.others)

    @property
    def seat_index(self) -> Any:
        """`[subject, period]`, an index into `seats`. A missing period has a neighbour's."""
        shape = self.n_subjects, self.n_periods
        return np.zeros(shape, int) if self.seat is None else _by_subject(self.seat)

    @property
    def roles(self) -> Any:
        return _lookup([seat.role for seat in self.seats], self.seat_index)

    @property
    def game_index(self) -> Any:
        return _lookup([seat.game for seat in self.seats], self.seat_index)

    @property
    def restart(self) -> Any:
        shape = self.n_subjects, self.n_periods
        return np.zeros(shape, bool) if self.fresh is None else _by_subject(self.fresh)

    @property
    def clusters(self) -> Any:
        """Each subject's cluster, numbered in order of appearance."""
        return np.arange(self.n_subjects) if self.cluster_index is None else self.cluster_index

    def action_labels(self, seat: Seat) -> tuple[str, ...]:
        if self.games and not self.actions:
            return self.games[seat.game].actions[seat.role]
        return (self.actions or names("actions", None, seat.n_actions))[: seat.n_actions]

    def by_cluster(self, values: jax.Array) -> jax.Array:
        if self.cluster_index is None:
            return values
        return jax.ops.segment_sum(values, self.cluster_index, self.n_clusters)

    def shares(self, count: int) -> Sequence[Self]:
        count = min(count, self.rounds.forgone.size // _LEAST_SHARE)
        if self.span is None or count < 2:
            return [self]
        ends = np.linspace(self.span[0], self.span[1], count + 1, dtype=int)
        return [with_fields(self, span=ends[i : i + 2]) for i in range(count)]

    def excerpts(self) -> Sequence[Self]:
        """Evenly spaced blocks of subjects, about a sixteenth of them in all."""
        blocks = round(self.n_subjects / (16 * _BLOCK))
        if blocks < 2 or len(self.shares(2)) < 2:
            return []
        count = min(blocks, _MOST_EXCERPTS)
        firsts = (2 * np.arange(count) + 1) * self.n_subjects // (2 * count)
        spans = np.stack([firsts, firsts + blocks // count * _BLOCK], 1)
        return [with_fields(self, span=span) for span in spans]

    def first_periods(self, periods: int) -> Self:
        early = np.arange(self.n_periods) < whole_number("periods", periods)
        return self.only(self.observed & early)

    def only(self, kept: Any) -> Self:
        """A copy with only the `kept` subjects, or cells `[subject, period]`, not missing."""
        kept = np.asarray(kept)
        if kept.dtype != bool or kept.shape not in (self.choices.shape, (self.n_subjects,)):
            raise InputError(
                f"kept must be True or False for each subject, or have shape {self.choices.shape}; "
                f"not {kept.dtype} of shape {kept.shape}."
            )
        choices = np.where(kept if kept.ndim == 2 else kept[:, None], self.choices, MISSING)
        return with_fields(self, rounds=self.rounds._replace(choice=_by_period(choices)))

    def with_choices(self, choices: Any) -> Self:
        """The same design with other choices, in the periods that are not missing here.

        Payoffs follow the new choices where the game and the partners are known. Otherwise the
        others' play, and so `forgone`, stays as it was.
        """
        if np.shape(choices) != self.choices.shape:
            raise InputError(
                f"choices must have shape {self.choices.shape}, not {np.shape(choices)}."
            )
        choices = design.choices(np.where(self.observed, choices, MISSING))
        design.check_choices(choices, np.take(self.seats, self.seat_index, 0)[..., -1])
        return with_fields(self, rounds=_by_period(self.outcomes(choices, slice(None))))

    def outcomes(self, choices: np.ndarray, columns: slice) -> Round:
        """What the subjects would see in some periods, with first axes `[subject, period]`."""
        choices = choices[:, columns]
        rounds = jax.tree.map(lambda x: _by_subject(x)[:, columns], self.rounds)
        if not self.games or self.partners is None:
            return rounds._replace(choice=choices)
        theirs = design.others(None, np.asarray(self.partners)[:, columns], choices)
        others: Any = np.where(theirs == MISSING, rounds.others, theirs)
        game_index, roles, _ = np.moveaxis(
            np.take(self.seats, self.seat_index[:, columns], 0), -1, 0
        )
        forgone, _, category = design.payoffs(None, self.games, game_index, roles, choices, others)
        return Round(choices, forgone, others, category)

    def __repr__(self) -> str:
        traced = isinstance(self.rounds.choice, jax.core.Tracer)
        return (
            f"Panel({self.n_subjects:,} subjects in {self.n_clusters:,} clusters, "
            f"{self.n_periods:,} periods, {self.n_actions} actions"
            + (")" if traced else f", {self.n_obs:,} choices)")
        )


def _seats(*parts: np.ndarray) -> tuple[tuple[Seat, ...], np.ndarray]:
    """The distinct combinations of game, role and action count, and each cell's among them."""
    sizes = [int(part.max()) + 1 for part in parts]
    if all(part.min() + 1 == size for part, size in zip(parts, sizes, strict=True)):
        return (Seat(*(size - 1 for size in sizes)),), parts[0]
    found, index = np.unique(np.ravel_multi_index(parts, sizes), return_inverse=True)
    rows = np.transpose(np.unravel_index(found, sizes)).tolist()
    return tuple(Seat(*row) for row in rows), index.reshape(parts[0].shape)


def _lookup(table: list[int], index: Any) -> Any:
    return (
        jnp.asarray(table)[index] if isinstance(index, jax.core.Tracer) else np.take(table, index)
    )


def _stored(tree: Any) -> Any:
    def narrow(x: np.ndarray) -> np.ndarray:
        return np.asarray(x, np.int32 if x.dtype.kind == "i" else None, order="C")

    with jax.ensure_compile_time_eval():
        return jax.device_put(jax.tree.map(narrow, tree))


def _by_period(tree: Any) -> Any:
    return _stored(jax.tree.map(lambda x: np.moveaxis(x, 0, -1), tree))


def _by_subject(x: Any) -> Any:
    """In NumPy unless traced, so that looking at a panel compiles nothing."""
    return (
        jnp.moveaxis(x, -1, 0)
        if isinstance(x, jax.core.Tracer)
        else np.moveaxis(np.asarray(x), -1, 0)
    )
