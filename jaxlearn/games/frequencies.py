"""How often each action is chosen in each period: in data, in a model's predictions, or in both."""

from typing import Any

import equinox as eqx
import numpy as np

from ..core import plotting
from ..core.model import Model
from ..core.results import Result, Variable, path_table
from ..core.tables import Table
from .game import AbstractGame
from .panel import Panel

_MAX_LINES = 7


class Frequencies(Result):
    """Shares with axes `[period, seat, action]`, where a seat is a role in one game.

    A share is NaN where nobody chose, and 0 for an action that the seat lacks.
    """

    model: Model
    predicted: Any
    actual: np.ndarray | None
    periods: np.ndarray
    seats: tuple[str, ...] = eqx.field(static=True)
    actions: tuple[tuple[str, ...], ...] = eqx.field(static=True)
    """The labels of each seat's actions."""
    source: str = eqx.field(static=True)

    def variables(self) -> dict[str, Variable]:
        return {
            name: Variable(("period", "seat", "action"), x) for name, x in self._series().items()
        }

    def coordinates(self) -> dict[str, Any]:
        return {"period": self.periods}

    def heading(self) -> str:
        return f"Choice frequencies {self.source}"

    def tables(self) -> list[Table]:
        columns = {
            (f"{seat}: " * (len(self.seats) > 1) + f"{kind} {action}".lstrip()): x[:, s, a]
            for s, seat in enumerate(self.seats)
            for a, action in enumerate(self.actions[s])
            for kind, x in self._named().items()
        }
        return [path_table("period", self.periods, columns)]

    def panels(self) -> dict[str, plotting.Panel]:
        """A line for each action, or for the mean action if there are too many."""
        panels = {}
        for s, (seat, actions) in enumerate(zip(self.seats, self.actions, strict=True)):
            if len(actions) > _MAX_LINES:
                title, lines = "Mean action", {"": np.arange(len(actions))}
            else:
                title, lines = "Frequency", dict(zip(actions, np.eye(len(actions)), strict=True))
            at = np.s_[:, s, : len(actions)]
            curves = [
                plotting.Curve(
                    name,
                    self.predicted[at] @ weights,
                    observed=None if self.actual is None else self.actual[at] @ weights,
                )
                for name, weights in lines.items()
            ]
            title += f", {seat}" * (len(self.seats) > 1)
            title += "\n(dots actual, lines predicted)" * (self.actual is not None)
            panels[title] = plotting.Panel("Period", self.periods, curves)
        return panels

    def _series(self) -> dict[str, np.ndarray]:
        both = {"actual": self.actual, "predicted": self.predicted}
        return {name: x for name, x in both.items() if x is not None}

    def _named(self) -> dict[str, np.ndarray]:
        return {"": self.predicted} if self.actual is None else self._series()


def predicted(model: Model, panel: Panel, probabilities: Any) -> Frequencies:
    """A panel's frequencies beside the mean of `probabilities[subject, period, action]`."""
    seen = np.asarray(panel.observed)
    periods, period = np.unique(np.asarray(panel.periods)[seen], return_inverse=True)
    cells = period, np.asarray(panel.seat_index)[seen]
    actual, expected = np.zeros((2, len(periods), len(panel.seats), panel.n_actions))
    np.add.at(actual, (*cells, panel.choices[seen]), 1)
    np.add.at(expected, cells, np.asarray(probabilities)[seen])
    counts = actual.sum(-1, keepdims=True)
    used = np.flatnonzero(counts.any((0, 2)))
    counts = np.where(counts > 0, counts, np.nan)
    return Frequencies(
        model,
        (expected / counts)[:, used],
        (actual / counts)[:, used],
        periods,
        tuple(_seat_name(panel, int(s)) for s in used),
        tuple(panel.action_labels(panel.seats[s]) for s in used),
        f"in {panel.n_obs:,} choices, and as predicted one period ahead",
    )


def expected_in(model: Model, game: AbstractGame, shares: Any, source: str) -> Frequencies:
    """A model's `shares[period, player, action]`. A single player stands for all of them."""
    count = shares.shape[1]
    seats = tuple(f"player {name}" for name in game.players) if count > 1 else ("everyone",)
    return Frequencies(
        model, shares, None, np.arange(len(shares)), seats, game.actions[:count], source
    )


def _seat_name(panel: Panel, index: int) -> str:
    game, role, count = panel.seats[index]
    if not panel.games:
        unequal = len({seat.role for seat in panel.seats}) < len(panel.seats)
        return f"role {role}" + f" with {count} actions" * unequal
    player = [] if panel.one_population else [f"player {panel.games[game].players[role]}"]
    return ", ".join([f"game {game}"] * (len(panel.games) > 1) + player) or "everyone"
