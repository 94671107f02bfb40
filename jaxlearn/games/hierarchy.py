"""Players who think a limited number of steps: cognitive hierarchy and level-k."""

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.domains import Integers
from ..core.errors import LimitError
from ..core.model import Real, parameter, with_fields
from ..core.results import Variable
from ..solvers.certified import certified
from .game import TIE, AbstractGame, Profile, numbers
from .one_shot import OneShot, Tally, peaks, scores
from .profiles import Outcome, checked, for_each_player

_MAX_LEVEL = 1000
_TAUS = np.linspace(0, math.sqrt(10), 400) ** 2
_SENSITIVITIES = np.array([1.0, 3, 10, 30, 100])  # lam times the stakes


class AbstractLevels(OneShot):
    """A share proportional to tau^k / k! of the players are of level k, up to `kmax`.

    Level 0 plays uniformly, and each higher level responds to a belief about lower ones: by
    logit, or with `lam=None` by a best reply, ties shared equally.
    """

    tau: Real = parameter(1.5, "[0, inf)", "mean number of steps of thinking")
    lam: Real = parameter(math.inf, "[0, inf]", "sensitivity to payoffs; inf is the best reply")
    kmax: int = parameter(20, Integers(0), "the highest level")

    def __init__(self, tau: Any = 1.5, lam: Any = None, kmax: int = 20) -> None:
        self.tau, self.lam, self.kmax = tau, math.inf if lam is None else lam, kmax

    def __check_init__(self) -> None:
        if isinstance(self.kmax, int) and self.kmax > _MAX_LEVEL:
            raise LimitError(f"kmax can be at most {_MAX_LEVEL:,}, not {self.kmax:,}.")

    @abc.abstractmethod
    def belief(self, lower_levels: jax.Array, last_level: jax.Array) -> jax.Array:
        """What a level expects, given the mean play of all below it and of the one just below."""

    def solve(self, game: AbstractGame) -> "Hierarchy":
        (profile, levels, weights), *status = certified(
            _solve, self, checked(game), what="levels", advice="Try a smaller tau or kmax."
        )
        profile, levels = for_each_player(game, profile), for_each_player(game, levels)
        return Hierarchy(self, game, profile, status[1], status[0], levels, weights)

    def guesses(self, p: Any = 0.7, anchor: Any = 50) -> tuple[jax.Array, jax.Array]:
        """Each level's guess, and their mean, in a beauty contest too large for one guess to count.

        Level 0 guesses `anchor` on average, and the others `p` times the mean that they expect.
        """
        return certified(
            _guesses, self, numbers("p", p), numbers("anchor", anchor), what="guesses"
        )[0]

    def log_mixtures(self, game: AbstractGame, counts: jax.Array, known: Any) -> tuple[Any, Any]:
        (profile, _, _), residual = _solve(self, game)
        return jnp.log(jnp.concatenate(profile)), residual  # level 0 keeps each above zero

    def has_jumps(self) -> bool:
        return bool(np.isinf(self.lam))

    def addresses(self, free: Sequence[str] | None) -> Sequence[str]:
        return free if free is not None else ["tau"] if self.has_jumps() else ["tau", "lam"]

    def prepare(self, data: Any, free: Sequence[str]) -> tuple[Self, Tally]:
        tally = Tally.of(data)
        if "lam" in free and self.has_jumps():
            return self.replace(lam=_SENSITIVITIES[2] / _typical_stakes(tally)), tally
        return self, tally

    def starting_values(self, data: Tally, free: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        """The peaks on a grid. Best replies switch as tau varies, which no gradient foresees."""
        taus = _TAUS[:: 1 if self.has_jumps() else 16] if "tau" in free else np.array([self.tau])
        lams = _SENSITIVITIES / _typical_stakes(data) if "lam" in free else np.array([self.lam])
        heights = np.array([_heights(self, data, taus, lam) for lam in lams])
        found = [(taus[k], lam) for lam, row in zip(lams, heights, strict=True) for k in peaks(row)]
        return [
            {k: x for k, x in zip(("tau", "lam"), at, strict=True) if k in free} for at in found
        ]

    def _levels(self, respond: Callable, lowest: Any) -> tuple[Any, Any, jax.Array]:
        """The mean play, each level's play, and the levels' weights."""

        def add_level(so_far: tuple, k: jax.Array) -> tuple[tuple, tuple]:
            mean, last, last_share = so_far
            play = respond(jax.tree.map(self.belief, mean, last))
            # Level k's share of those up to k. Unlike tau^k / k!, it cannot overflow.
            share = last_share * self.tau / (k + last_share * self.tau)
            mean = jax.tree.map(lambda old, new: (1 - share) * old + share * new, mean, play)
            return (mean, play, share), (play, share)

        start: tuple = lowest, lowest, jnp.ones(())
        (mean, _, _), (plays, shares) = lax.scan(add_level, start, jnp.arange(1, self.kmax + 1))
        left = lax.cumprod(1 - shares, reverse=True)
        weights = jnp.append(1, shares) * jnp.append(left, 1)
        levels = jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), lowest, plays)
        return mean, levels, weights

    def _respond(self, payoffs: jax.Array) -> jax.Array:
        best = payoffs >= payoffs.max() - TIE * abs(payoffs).max()
        exact = jnp.isinf(self.lam)
        logit = jax.nn.softmax(jnp.where(exact, 0, self.lam) * payoffs)
        return jnp.where(exact, best / best.sum(), logit)


class CognitiveHierarchy(AbstractLevels):
    """Camerer, Ho and Chong (2004): level k expects the lower levels, in their true proportions."""

    def belief(self, lower_levels: jax.Array, last_level: jax.Array) -> jax.Array:
        return lower_levels


class LevelK(AbstractLevels):
    """Level k expects every other player to be of level k - 1."""

    def belief(self, lower_levels: jax.Array, last_level: jax.Array) -> jax.Array:
        return last_level


class Hierarchy(Outcome):
    """`profile` is the mean of `levels[i][k]`, player i's play at level k, by `weights[k]`."""

    levels: Profile
    weights: jax.Array

    def variables(self) -> dict[str, Variable]:
        by_level = self._padded(self.levels, "level")
        weights = Variable(("level",), self.weights)
        return super().variables() | {"level_probability": by_level, "weight": weights}

    def heading(self) -> str:
        return f"Mean play of all levels in {self.game!r}.{self._omissions()}"


def _solve(model: AbstractLevels, game: AbstractGame) -> tuple[tuple, jax.Array]:
    def respond(beliefs: Profile) -> Profile:
        return tuple(map(model._respond, game.by_population(beliefs)))

    uniform = tuple(jnp.full(count, 1 / count) for count in game.populations)
    found = model._levels(respond, uniform)
    return found, jnp.array([abs(mixture.sum() - 1) for mixture in found[0]]).max()


def _guesses(model: AbstractLevels, p: jax.Array, anchor: jax.Array) -> tuple[tuple, float]:
    mean, levels, _ = model._levels(lambda expected: p * expected, anchor * jnp.ones_like(p))
    return (levels, mean), 0.0


@jax.jit
def _heights(model: AbstractLevels, tally: Tally, taus: jax.Array, lam: jax.Array) -> jax.Array:
    return lax.map(
        lambda tau: scores(with_fields(model, tau=tau, lam=lam), tally)[0][1].sum(), taus
    )


def _typical_stakes(tally: Tally) -> float:
    return float(np.median([game.stakes() for game in tally.source.games])) or 1.0
