"""Results that hold a mixture for each player of a game, or a path of them."""

import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core import storage
from ..core.errors import InputError
from ..core.model import Model, check
from ..core.plotting import Curve, Panel
from ..core.results import Result, Variable
from ..core.tables import Table
from ..core.tracing import is_tracer
from .game import AbstractGame, Profile

_MAX_SHOWN = 8


class Mixtures(Result):
    """`profile[i][..., j]` is the probability that player i takes action j."""

    model: Model
    game: AbstractGame
    profile: Profile

    def coordinates(self) -> dict[str, Any]:
        game = self.game
        players = {"player": np.array(game.players)}
        if len(set(game.actions)) == 1:
            return players | {"action": np.array(game.actions[0])}
        labels = np.full(game.available.shape, "", object)
        labels[game.available] = sum(game.actions, ())
        numbers = np.arange(max(game.shape))
        return players | {"action": numbers, "label": (("player", "action"), labels.astype(str))}

    def settings(self) -> dict[str, Any]:
        return {"game": json.dumps(storage.to_json(self.game))}

    def _padded(self, profile: Profile, *axes: str) -> Variable:
        """The players' arrays as one, with NaN for the actions that a player lacks."""
        xp: Any = jnp if is_tracer(profile[0]) else np
        ends = [
            [(0, 0)] * (x.ndim - 1) + [(0, max(self.game.shape) - x.shape[-1])] for x in profile
        ]
        rows = [
            xp.pad(x, end, constant_values=np.nan) for x, end in zip(profile, ends, strict=True)
        ]
        return Variable((*axes, "player", "action"), xp.stack(rows, -2))

    def _shown(self) -> dict[str, dict[str, np.ndarray]]:
        """For each population, the actions that are ever most likely, and their probabilities."""
        shown, alike = {}, self._is_one_population()
        for i in range(1 if alike else self.game.n_players):
            mixture = np.asarray(self.profile[i])
            peaks = mixture.reshape(-1, mixture.shape[-1]).max(0)
            likeliest = np.sort(np.argsort(-peaks, kind="stable")[:_MAX_SHOWN])
            name = "every player" if alike else f"player {self.game.players[i]}"
            shown[name] = {self.game.actions[i][j]: mixture[..., j] for j in likeliest}
        return shown

    def _is_one_population(self) -> bool:
        return len(self.game.populations) == 1 < self.game.n_players

    def _omissions(self) -> str:
        return f" The {_MAX_SHOWN} likeliest actions are shown." * (
            max(self.game.shape) > _MAX_SHOWN
        )

    def _columns(self) -> dict[str, np.ndarray]:
        shown = self._shown().items()
        return {f"{who}: {action}": x for who, own in shown for action, x in own.items()}

    def _panels_along(self, x_label: str, x: Any) -> dict[str, Panel]:
        return {
            f"Probability, {who}": Panel(x_label, x, [Curve(*item) for item in own.items()])
            for who, own in self._shown().items()
        }


class Outcome(Mixtures):
    """One mixture for each player."""

    converged: jax.Array
    residual: jax.Array

    def variables(self) -> dict[str, Variable]:
        status = {name: Variable((), getattr(self, name)) for name in ("converged", "residual")}
        return {"probability": self._padded(self.profile)} | status

    def tables(self) -> list[Table]:
        rows = [(who, *item) for who, own in self._shown().items() for item in own.items()]
        return [Table(("", "action", "probability"), rows)]

    def panels(self) -> dict[str, Panel]:
        panels = {}
        for (who, own), mixture in zip(self._shown().items(), self.profile, strict=False):
            bars = Panel("Action", None, [Curve(*item) for item in own.items()])
            stems = Panel("Action", np.arange(len(mixture)), [Curve("", mixture, stems=True)])
            panels[f"Probability, {who}"] = bars if len(own) == len(mixture) else stems
        return panels


def checked(game: Any) -> AbstractGame:
    if not isinstance(game, AbstractGame):
        raise InputError(f"Expected a game such as games.Game(payoffs), not {type(game).__name__}.")
    check(game)
    return game


def for_each_player(game: AbstractGame, by_population: Profile) -> Profile:
    return tuple(by_population) * (game.n_players // len(by_population))
