"""Refits to other data: resampled clusters, and data simulated from the estimates."""

import dataclasses
import warnings
from typing import Any

import equinox as eqx
import numpy as np

from ..core.errors import ConvergenceError, InputError, whole_number
from ..core.model import Model, value_of
from ..core.plotting import Curve, Panel
from ..core.results import Result, Variable
from ..core.tables import Table
from .ascent import Climber, positive
from .information import information
from .protocol import hook
from .search import ROUGH, STEPS, Starts, Summit, each, finish, search
from .surface import Surface

MAX_DRAWS = 10**7
Z_95 = 1.959963984540054


@dataclasses.dataclass(frozen=True, eq=False)
class Maximum:
    """A fit's problem and its answer."""

    surface: Surface
    summit: Summit
    model: Model
    starts: Starts

    def refit(self, data: Any) -> tuple[Surface, Summit | None]:
        """The same search on other data, from the estimates; None if it fails."""
        surface = Surface(self.model, data, self.surface.free, self.surface.bounds)
        try:
            summit = search(Climber(surface, STEPS), self.starts, seed=0)
        except InputError:
            return surface, None
        return surface, summit


class Refits(Result):
    """Estimates from many data sets. A refit that failed is NaN, is counted, and is left out."""

    model: Model
    """The model at the original estimates."""
    draws: dict[str, np.ndarray]
    """The estimates of each number, by its label."""
    draw_stderr: dict[str, np.ndarray]
    """Each refit's own standard errors, for simulated data."""
    kind: str = eqx.field(static=True)
    seed: int = eqx.field(static=True)

    @property
    def failed(self) -> int:
        return int(np.isnan(next(iter(self.draws.values()))).sum())

    @property
    def mean(self) -> dict[str, float]:
        return {name: np.nanmean(x) for name, x in self.draws.items()}

    @property
    def stderr(self) -> dict[str, float]:
        """The standard deviation of the estimates."""
        return {name: np.nanstd(x, ddof=1) for name, x in self.draws.items()}

    @property
    def coverage(self) -> dict[str, float]:
        """How often the truth is within 1.96 standard errors, among refits that have one."""
        return {
            name: (abs(self.draws[name] - float(value_of(self.model, name))) <= Z_95 * x).sum()
            / (np.isfinite(x).sum() or np.nan)
            for name, x in self.draw_stderr.items()
        }

    def interval(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """The percentiles between which `level` of the estimates lie."""
        if not 0 < level < 1:
            raise InputError(f"level must be in (0, 1), as 0.95 is, not {level!r}.")
        tails = [(1 - level) / 2, (1 + level) / 2]
        return {name: np.nanquantile(x, tails) for name, x in self.draws.items()}

    def variables(self) -> dict[str, Variable]:
        errors = {f"{name}_stderr": x for name, x in self.draw_stderr.items()}
        return {name: Variable(("draw",), x) for name, x in (self.draws | errors).items()}

    def coordinates(self) -> dict[str, Any]:
        return {"draw": np.arange(len(next(iter(self.draws.values()))))}

    def settings(self) -> dict[str, Any]:
        return {"kind": self.kind, "seed": str(self.seed), "failed": self.failed}

    def heading(self) -> str:
        count = len(self.coordinates()["draw"])
        return f"{count:,} refits to {self.kind}, of which {self.failed:,} failed."

    def tables(self) -> list[Table]:
        low, high = ({name: x[side] for name, x in self.interval().items()} for side in (0, 1))
        columns = {
            "estimate": {name: value_of(self.model, name) for name in self.draws},
            "mean": self.mean,
            "std. dev.": self.stderr,
            "2.5%": low,
            "97.5%": high,
        } | ({"coverage": self.coverage} if self.draw_stderr else {})
        rows = [(name, *(x[name] for x in columns.values())) for name in self.draws]
        return [Table(("parameter", *columns), rows)]

    def panels(self) -> dict[str, Panel]:
        levels = np.linspace(0, 1, 101)
        return {
            name: Panel("Quantile", levels, [Curve("", np.nanquantile(x, levels))])
            for name, x in self.draws.items()
        }


def bootstrap(best: Maximum, draws: int, seed: int, progress: bool | None) -> Refits:
    """Resampling only weights the clusters, so every refit uses the fit's compiled code."""
    draws, seed = _counts(best, draws, seed)
    surface, top = best.surface, best.summit.point
    curvature, clusters = positive(best.summit.curvature), len(top.clusters)
    variances = np.diag(np.linalg.inv(curvature))
    if clusters < 2:
        raise InputError("The data have one cluster, so there is nothing to resample.")

    def refit(draw: int) -> np.ndarray:
        picks = np.random.default_rng([seed, draw]).integers(clusters, size=clusters)
        climber = Climber(surface, STEPS, np.bincount(picks, minlength=clusters).astype(float))
        if hook(best.model, "has_jumps"):
            summit = search(climber, best.starts, seed)
            return summit.point.values * (np.nan if summit.trouble else 1)
        point, estimate, end = climber.climb(top.weighted(climber.weights), ROUGH, curvature)
        # A weak curvature may be a saddle, or a parameter on its way to infinity.
        weakened = (np.diag(np.linalg.inv(estimate)) > 1e3 * variances).any()
        if end == "level" and not weakened and not hook(best.model, "has_relabellings"):
            return point.values
        summit = finish(climber, point, estimate)
        return summit.point.values * (np.nan if summit.trouble else 1)

    estimates = each(refit, draws, "refits", progress)
    return _refits(best, estimates, [], "resampled clusters", seed)


def recover(best: Maximum, errors: str, draws: int, seed: int, progress: bool | None) -> Refits:
    draws, seed = _counts(best, draws, seed)

    def refit(draw: int) -> np.ndarray:
        surface, summit = best.refit(simulated(best, seed, draw))
        if summit is None or summit.trouble:
            return np.full((2, len(best.summit.curvature)), np.nan)
        covariance = getattr(information(surface, summit), errors)
        return np.array([summit.point.values, np.sqrt(np.diag(covariance))])

    first = refit(0)  # compiles, alone
    found = np.array([first, *each(lambda i: refit(i + 1), draws - 1, "refits", progress)])
    return _refits(best, found[:, 0], found[:, 1], "simulated data", seed)


def simulated(best: Maximum, seed: int, draw: int) -> Any:
    own_seed = int(np.random.default_rng([seed, draw]).integers(2**62))
    return hook(best.model, "sample", best.surface.data, own_seed)


def _counts(best: Maximum, draws: int, seed: int) -> tuple[int, int]:
    if not best.surface.free:
        raise InputError("This fit has no free parameter to estimate again.")
    return whole_number("draws", draws, 2, MAX_DRAWS), whole_number("seed", seed, 0)


def _refits(best: Maximum, estimates: Any, stderr: Any, kind: str, seed: int) -> Refits:
    labels = best.surface.space.labels()
    by_label = (dict(zip(labels, np.transpose(x), strict=False)) for x in (estimates, stderr))
    found = Refits(best.model, next(by_label), next(by_label), kind, seed)
    if found.failed > len(estimates) - 2:
        raise ConvergenceError(f"{found.heading()} The maximum may not exist in such data.")
    if found.failed:
        warnings.warn(found.heading(), RuntimeWarning, stacklevel=5)
    return found
