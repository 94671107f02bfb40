"""Logit quantal response equilibrium (McKelvey and Palfrey 1995)."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import ConvergenceError, InputError
from ..core.model import Real, check, parameter, with_fields
from ..core.plotting import Panel
from ..core.results import Variable, path_table
from ..core.tables import Table, text
from ..core.tracing import is_plain_call
from ..solvers import continuation
from ..solvers.certified import certified
from ..solvers.continuation import BIFURCATION, TURNING_POINT
from .game import AbstractGame, Profile
from .logit import LogitSystem, split
from .one_shot import OneShot, Tally, peaks
from .profiles import Mixtures, Outcome, checked, for_each_player

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REACH = 1000
"""A branch is searched for returns to a smaller lam until lam * stakes is this large."""

_LEAST_REACH = 100  # will do for a branch that is lost beyond it
_MAX_POINTS = 4096
_MAX_CROSSINGS = 33
_FINE_STEP = 0.1
_ADVICE = "QRE(lam).branch(game) says where the branch was lost; a smaller lam may lie before that."


class QRE(OneShot):
    """Each player takes action j with probability proportional to exp(lam * u_j), where u_j is
    its expected payoff when the others do the same.

    There may be several such profiles. The principal branch is the curve of them that leaves
    uniform play at lam = 0. It can turn back, so one lam may lie on it more than once.

    The likelihood takes, in each game, whichever of those points fits the data best. So its
    maximum over lam is the maximum along the whole branch; `profiles` gives the points.
    """

    lam: Real = parameter(1, "[0, inf)", "sensitivity to payoffs, per unit of payoff")

    def solve(self, game: AbstractGame) -> "Equilibrium":
        """Where the principal branch first reaches `lam`."""
        found, residual, converged = certified(
            _first_crossing, self, checked(game), what="equilibrium", advice=_ADVICE
        )
        return _equilibrium(self, game, *found, converged, residual)

    def crossings(self, game: AbstractGame) -> list["Equilibrium"]:
        """Every point of the principal branch with this `lam`, in order along it."""
        _on_the_host("crossings", self, game)
        curve = _whole_branch(game, float(self.lam))
        (*found, real), residual, converged = certified(
            _every_crossing, self, game, curve, what="crossings", advice=_ADVICE
        )
        rows = (jax.tree.map(lambda x, k=k: x[k], jax.device_get(found)) for k in range(real.sum()))
        return [_equilibrium(self, game, *row, converged, residual) for row in rows]

    def branch(self, game: AbstractGame) -> "Branch":
        """The principal branch, from 0 until it first reaches `lam`."""
        _on_the_host("branch", self, game)
        curve, stakes = _branch(game, float(self.lam), _FINE_STEP), _stakes(game)
        curve = _usable(curve, game, float(self.lam))
        points = curve.points[: curve.passed.sum()]
        logs = for_each_player(game, split(points[:, :-1], game.populations))
        lam = np.append(points[:-1, -1] / stakes, self.lam)
        turns, forks = (_singular(curve, kind) / stakes for kind in (TURNING_POINT, BIFURCATION))
        profile = jax.tree.map(np.exp, logs)
        return Branch(self, game, profile, logs, lam, turns, forks, curve.kinds[: len(lam)])

    def log_mixtures(self, game: AbstractGame, counts: jax.Array, known: Any) -> tuple[Any, Any]:
        system, whole = LogitSystem.of(game), jnp.array(True)
        if known is None:
            curve = system.follow(REACH / system.stakes, _MAX_POINTS)
            known, whole = (
                curve.points,
                (curve.end[-1] >= _LEAST_REACH) & (curve.passed.sum() <= _MAX_POINTS),
            )
        level = self.lam * system.stakes
        ends, real, found = continuation.crossings(system, known, level, _MAX_CROSSINGS)
        best = jnp.where(real, ends[:, :-1] @ counts, -jnp.inf).argmax()
        x, residual = system.attach(self.lam, ends[best, :-1])
        return x, jnp.where(whole & found, residual, jnp.inf)

    def prepare(self, data: Any, free: Sequence[str]) -> tuple[Self, Tally]:
        """Traces each game's branch once, since it does not depend on lam."""
        tally, batches = Tally.of(data), []
        for batch in tally.batches:
            branches = []
            for number in range(len(batch.places)):
                game = jax.tree.map(lambda x, number=number: x[number], batch.games)
                curve = _whole_branch(game)
                branches.append(curve.points[: curve.passed.sum()].copy())
            room = 64 * -(-max(map(len, branches)) // 64)  # so that other games compile nothing
            padded = [np.pad(x, [(0, room - len(x)), (0, 0)], "edge") for x in branches]
            batches.append(batch._replace(known=np.stack(padded)))
        return self, with_fields(tally, batches=tuple(batches))

    def starting_values(self, data: Tally, free: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        """The peaks of the likelihood, as interpolated between the points of the branches."""
        totals, curves = data.totals(), []
        for batch in data.batches:
            for number, (places, points) in enumerate(zip(batch.places, batch.known, strict=True)):
                stakes = _stakes(jax.tree.map(lambda x, number=number: x[number], batch.games))
                curves.append((points[:, -1] / stakes, points[:, :-1] @ totals[places]))
        grid = np.unique(np.concatenate([lam for lam, _ in curves]))
        heights = functools.reduce(np.add, (_envelope(grid, *curve) for curve in curves))
        return [{"lam": lam} for lam in grid[peaks(heights)]] if "lam" in free else ()


class Equilibrium(Outcome):
    """A point of the principal branch."""

    model: QRE
    log_profile: Profile
    """Exact even where a probability is too small for a float."""
    n_turning_points: jax.Array
    """How many the branch passed on its way here."""
    n_bifurcations: jax.Array

    @property
    def turning_points(self) -> np.ndarray:
        """The values of lam at which the branch turned back or forward on its way here."""
        return self._passed(TURNING_POINT, self.n_turning_points)

    @property
    def bifurcations(self) -> np.ndarray:
        """The values of lam at which another branch crossed. This one went straight on."""
        return self._passed(BIFURCATION, self.n_bifurcations)

    def variables(self) -> dict[str, Variable]:
        counts = {x: Variable((), getattr(self, x)) for x in ("n_turning_points", "n_bifurcations")}
        return super().variables() | {"log_probability": self._padded(self.log_profile)} | counts

    def heading(self) -> str:
        if not self.converged:
            return f"No logit equilibrium of {self.game!r} was found."
        passed = _describe(self.turning_points, self.bifurcations)
        return f"Logit equilibrium of {self.game!r}.{passed}{self._omissions()}"

    def _passed(self, kind: int, count: Any) -> np.ndarray:
        if not is_plain_call(self) or np.ndim(count):
            raise InputError(
                "A traced or batched equilibrium has only n_turning_points and n_bifurcations. "
                "Solve one game in a plain call to see where they are."
            )
        if not count:
            return np.zeros(0)
        curve = _branch(self.game, float(self.model.lam), continuation.LONGEST_STEP)
        if self.n_turning_points > curve.passed[TURNING_POINT]:  # this is a later crossing
            curve = _whole_branch(self.game, float(self.model.lam))
        return _singular(curve, kind)[: int(count)] / _stakes(self.game)


class Branch(Mixtures):
    """Points of the principal branch in order: `lam[k]`, and `profile[i][k]` for player i."""

    log_profile: Profile
    lam: np.ndarray
    turning_points: np.ndarray
    bifurcations: np.ndarray
    kinds: Any
    """For each point: 1 just past a turning point, 2 just past a bifurcation, and otherwise 0."""

    def variables(self) -> dict[str, Variable]:
        return {
            "lam": Variable(("point",), self.lam),
            "probability": self._padded(self.profile, "point"),
            "log_probability": self._padded(self.log_profile, "point"),
            "turning_points": Variable(("turning_point",), self.turning_points),
            "bifurcations": Variable(("bifurcation",), self.bifurcations),
        }

    def coordinates(self) -> dict[str, Any]:
        return {"point": np.arange(len(self.lam))} | super().coordinates()

    def heading(self) -> str:
        passed = _describe(self.turning_points, self.bifurcations)
        return f"Principal branch of {self.game!r}.{passed}{self._omissions()}"

    def tables(self) -> list[Table]:
        return [path_table("point", range(len(self.lam)), {"lam": self.lam} | self._columns())]

    def panels(self) -> dict[str, Panel]:
        return self._panels_along("lam", self.lam)

    def plot(self, ax: "Axes | None" = None, *, show: str | Sequence[str] | None = None) -> "Axes":
        """Probabilities against lam. Circles are turning points, and crosses bifurcations."""
        first = super().plot(ax, show=show)
        for axes in first.figure.axes if ax is None else [ax]:
            own = [x.get_ydata() for x in axes.lines if np.array_equal(x.get_xdata(), self.lam)]
            for kind, marker in ((TURNING_POINT, "o"), (BIFURCATION, "x")):
                at = self.kinds == kind
                axes.plot(self.lam[at], np.array(own).T[at], f"k{marker}", fillstyle="none")
        return first


def _first_crossing(model: QRE, game: AbstractGame) -> tuple[Any, jax.Array]:
    system = LogitSystem.of(game)
    curve = system.follow(model.lam)
    x, residual = system.attach(model.lam, curve.end[:-1])
    return _parts(system, x, curve.passed), jnp.where(curve.arrived, residual, jnp.inf)


def _every_crossing(model: QRE, game: AbstractGame, curve: continuation.Curve) -> tuple[Any, Any]:
    system = LogitSystem.of(game)
    level = model.lam * system.stakes
    ends, real, found = continuation.crossings(system, curve.points, level, _MAX_CROSSINGS)
    x, residuals = jax.lax.map(lambda y: system.attach(model.lam, y[:-1]), ends)
    firsts = continuation.spans(curve.points, level, _MAX_CROSSINGS)[0]
    passed = (curve.kinds == np.arange(3)[:, None]).cumsum(1)[:, firsts]
    residual = jnp.where(found, jnp.where(real, residuals, 0).max(), jnp.inf)
    return (*_parts(system, x, passed), real), residual


def _parts(system: LogitSystem, x: jax.Array, passed: jax.Array) -> tuple:
    mixtures, logs = split(jnp.exp(x), system.shape), split(x, system.shape)
    return mixtures, logs, (passed[TURNING_POINT], passed[BIFURCATION])


def _equilibrium(
    model: QRE, game: AbstractGame, mixtures: Any, logs: Any, passed: Any, *status: Any
) -> Equilibrium:
    profile, logs = for_each_player(game, mixtures), for_each_player(game, logs)
    return Equilibrium(model, game, profile, *status, logs, *passed)  # type: ignore[call-arg]


@jax.jit
def _branch(game: AbstractGame, lam: float, longest: float) -> continuation.Curve:
    return LogitSystem.of(game).follow(lam, _MAX_POINTS, longest)


def _whole_branch(game: AbstractGame, lam: float = 0) -> continuation.Curve:
    stakes = _stakes(game)
    curve = _branch(game, max(REACH / stakes, 2 * lam), continuation.LONGEST_STEP)
    return _usable(curve, game, max(_LEAST_REACH / stakes, lam))


def _usable(curve: continuation.Curve, game: AbstractGame, lam: float) -> continuation.Curve:
    """The curve in NumPy, if all of it was kept and it got as far as `lam`."""
    curve = jax.device_get(curve)
    if not curve.arrived and (lost := curve.end[-1] / _stakes(game)) < lam:
        raise ConvergenceError(
            f"The principal branch of {game!r} was lost at lam = {lost:g}, where rounding error "
            "swamps it. Exact ties among the payoffs can cause this."
        )
    if curve.passed.sum() > _MAX_POINTS:
        raise ConvergenceError(
            f"The principal branch of {game!r} has {curve.passed.sum():,} points, and only "
            f"{_MAX_POINTS:,} can be kept. QRE.solve keeps none."
        )
    return curve


@jax.jit
def _scale(game: AbstractGame) -> jax.Array:
    return LogitSystem.of(game).stakes


def _stakes(game: AbstractGame) -> float:
    return float(_scale(game))


def _on_the_host(method: str, model: QRE, game: Any) -> None:
    check(model)
    if not is_plain_call(model, checked(game)):
        raise InputError(
            f"The length of QRE.{method} is not known in advance, so it cannot be used inside "
            "jit, vmap or grad. QRE.solve can."
        )


def _envelope(grid: np.ndarray, lam: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The greatest height at each point of the grid, of a curve that may turn back."""
    best = np.where(grid > lam[-1], heights[-1], -np.inf)
    turns = np.flatnonzero(np.diff(np.diff(lam) < 0)) + 1
    for first, last in itertools.pairwise([0, *turns, len(lam) - 1]):
        order = first + np.argsort(lam[first : last + 1])
        best = np.maximum(best, np.interp(grid, lam[order], heights[order], -np.inf, -np.inf))
    return best


def _singular(curve: continuation.Curve, kind: int) -> np.ndarray:
    return np.asarray(curve.singular_at)[np.asarray(curve.kinds) == kind]


def _describe(turning_points: np.ndarray, bifurcations: np.ndarray) -> str:
    kinds = {"turns": turning_points, "goes straight through a bifurcation": bifurcations}
    found = (f"{verb} at lam = {', '.join(map(text, x))}" for verb, x in kinds.items() if len(x))
    return "".join(f" The branch {clause}." for clause in found)
