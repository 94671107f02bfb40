"""Refits with something held back: one parameter's freedom, or some of the data."""

import warnings
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np

from ..core.errors import ConvergenceError, InputError, UnknownNameError, whole_number
from ..core.model import Model, value_of
from ..core.plotting import Curve, Panel, label
from ..core.results import Result, Variable
from ..core.tables import Table
from .ascent import Climber
from .information import information
from .protocol import Data
from .resampling import Z_95, Maximum
from .search import STEPS, each, search
from .surface import Surface

_POINTS = 21
_STANDARD_ERRORS = 3.5


class Profile(Result):
    """The log likelihood, maximised over the other parameters, at each value of one."""

    model: Model
    values: np.ndarray
    log_likelihood: np.ndarray
    """NaN where no maximum was found."""
    maximum: float
    name: str = eqx.field(static=True)

    @property
    def interval(self) -> np.ndarray:
        """The ends of the 95% likelihood-ratio interval; NaN for one beyond the values tried."""
        estimate, ends = float(value_of(self.model, self.name)), np.full(2, np.nan)
        # The root of the likelihood ratio is nearly linear, so it interpolates well.
        roots = np.sqrt(2 * np.maximum(self.maximum - self.log_likelihood, 0))
        for side, sign in enumerate((-1, 1)):
            kept = (sign * (self.values - estimate) > 0) & np.isfinite(roots)
            x, z = (np.r_[y0, y[kept][::sign]] for y0, y in ((estimate, self.values), (0, roots)))
            if (last := np.flatnonzero(z <= Z_95)[-1]) + 1 < len(z):
                ends[side] = np.interp(Z_95, z[last : last + 2], x[last : last + 2])
        return ends

    def variables(self) -> dict[str, Variable]:
        return {"log_likelihood": Variable(("value",), self.log_likelihood)}

    def coordinates(self) -> dict[str, Any]:
        return {"value": self.values}

    def settings(self) -> dict[str, Any]:
        return {"parameter": self.name, "maximum": self.maximum}

    def heading(self) -> str:
        low, high = (
            f"{x:.4g}" if np.isfinite(x) else "the last value tried" for x in self.interval
        )
        return f"Profile of {self.name}. The 95% interval runs from {low} to {high}."

    def tables(self) -> list[Table]:
        rows = [(x, f"{y:.3f}") for x, y in zip(self.values, self.log_likelihood, strict=True)]
        return [Table((self.name, "log likelihood"), rows)]

    def panels(self) -> dict[str, Panel]:
        cutoff = np.full(len(self.values), self.maximum - Z_95**2 / 2)
        curves = Curve("profile", self.log_likelihood), Curve("95% cutoff", cutoff)
        return {"log likelihood": Panel(label(self.name), self.values, curves)}


class Holdout(Result):
    """How well estimates from one part of the data predict the rest."""

    model: Model
    """The model fitted to the training part."""
    log_likelihood: float
    """Of the part that was held out."""
    training_log_likelihood: float
    cluster_log_likelihood: np.ndarray
    """Of what each cluster had held out; 0 if nothing."""
    part: str = eqx.field(static=True)

    def variables(self) -> dict[str, Variable]:
        names = "log_likelihood", "training_log_likelihood"
        clusters = {"cluster_log_likelihood": Variable(("cluster",), self.cluster_log_likelihood)}
        return {name: Variable((), getattr(self, name)) for name in names} | clusters

    def coordinates(self) -> dict[str, Any]:
        return {"cluster": np.arange(len(self.cluster_log_likelihood))}

    def settings(self) -> dict[str, Any]:
        return {"held_out": self.part}

    def heading(self) -> str:
        return f"Fitted without {self.part}."

    def tables(self) -> list[Table]:
        rows = [("training", self.training_log_likelihood), ("held out", self.log_likelihood)]
        return [Table(("data", "log likelihood"), [(name, f"{x:.3f}") for name, x in rows])]

    def panels(self) -> dict[str, Panel]:
        curves = [Curve("", self.cluster_log_likelihood)]
        return {"log likelihood": Panel("Cluster", self.coordinates()["cluster"], curves)}


def profile(best: Maximum, name: str, values: Sequence[float] | None) -> Profile:
    surface, labels = best.surface, best.surface.space.labels()
    if name not in labels:
        raise UnknownNameError("estimated parameter", name, labels)
    if name in surface.placement.capped:
        # Its coordinate is a share of a moving ceiling, so free it from that to hold its value.
        surface = Surface(
            best.model, surface.data, surface.free, surface.bounds | {name: (0, None)}
        )
    index, estimate = labels.index(name), float(value_of(best.model, name))
    grid = (
        _around(best, surface, index, estimate)
        if values is None
        else _checked(surface, index, values)
    )

    def highest(at: int) -> float:
        limits = surface.limits.copy()
        limits[:, index] = surface.placement.position(best.model.replace(**{name: grid[at]}))[index]
        climber = Climber(surface, STEPS, limits=limits)
        try:
            summit = search(climber, best.starts, seed=0, also=best.model)
        except InputError:
            return np.nan
        return np.nan if summit.trouble else summit.point.value

    found = np.array(each(highest, len(grid), "points"))
    if failed := np.isnan(found).sum():
        note = f"No maximum was found at {failed} of {len(grid)} values of {name}; they are NaN."
        warnings.warn(note, RuntimeWarning, stacklevel=4)
    return Profile(best.model, grid, found, best.summit.point.value, name)


def _around(best: Maximum, surface: Surface, index: int, estimate: float) -> np.ndarray:
    stderr = np.sqrt(information(best.surface, best.summit).classical[index, index])
    reach = _STANDARD_ERRORS * stderr if stderr > 0 else max(abs(estimate), 1)
    (low, high), (open_low, open_high) = (
        surface.space.bounds[:, index],
        surface.space.open_ends[:, index],
    )
    low = max(low, estimate - reach, estimate - 0.95 * (estimate - open_low))
    high = min(high, estimate + reach, estimate + 0.95 * (open_high - estimate))
    return np.linspace(low, high, _POINTS)


def _checked(surface: Surface, index: int, values: Sequence[float]) -> np.ndarray:
    grid, (low, high) = np.unique(np.asarray(values, float)), surface.space.bounds[:, index]
    if not (grid.size and ((low <= grid) & (grid <= high)).all()):
        raise InputError(f"The values must lie within the fit's bounds, {low:g} to {high:g}.")
    return grid


def holdout(best: Maximum, share: float, after: int | None, seed: int) -> Holdout:
    surface, count = best.surface, len(best.summit.point.clusters)
    if after is None:
        size = round(share * count) if isinstance(share, float) and 0 < share < 1 else 0
        if not 0 < size < count:
            raise InputError(
                f"share = {share!r} must hold out some of the {count} clusters, not all."
            )
        weights = 1.0 * (
            np.random.default_rng(whole_number("seed", seed, 0)).permutation(count) >= size
        )
        training, part = Climber(surface, STEPS, weights), f"{size:,} of {count:,} clusters"
    else:
        if not isinstance(surface.data, Data):
            raise InputError("Holding out periods needs a jl.Data with first_periods.")
        early = surface.data.first_periods(whole_number("after", after))
        if early.n_obs >= surface.data.n_obs:
            raise InputError(f"The data have nothing after {after} periods.")
        training = Climber(Surface(surface.model, early, surface.free, surface.bounds), STEPS)
        weights, part = np.ones(count), f"the periods after the first {after}"
    summit = search(training, best.starts, seed)
    if summit.trouble:
        raise ConvergenceError(f"No maximum was certified without {part}: {summit.trouble}.")
    model = training.surface.model_at(summit.point.position)
    whole = surface(surface.placement.position(model)).clusters
    # Late periods are scored given the early ones, which is also right for latent classes.
    scores = whole - np.where(weights > 0, summit.point.clusters, 0)
    scores = scores if after else np.where(weights > 0, 0, whole)
    return Holdout(model, scores.sum(), summit.point.value, scores, part)
