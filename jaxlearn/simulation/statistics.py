"""The result of `monte_carlo`."""

import json
import math
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError, UnknownNameError
from ..core.plotting import Curve, Panel
from ..core.results import Variable, path_table
from ..core.storage import Settings
from ..core.tables import Table
from . import histograms
from .histograms import Histogram
from .results import Run


class FirstPassage(NamedTuple):
    """When an event first happens. After thinning, a time is the next period that was kept."""

    periods: np.ndarray
    probability: np.ndarray
    """The share of paths on which it first happens in each of those periods."""
    censored: np.ndarray
    """The share on which it never does."""
    mean: np.ndarray
    """The mean period among the others."""
    median: np.ndarray
    """The median period among all paths; infinite if over half are censored."""


class Statistics(Run):
    """Statistics across paths. `stats.mean["name"]` has axes `[period, ...]`."""

    mean: OrderedDict[str, jax.Array]
    variance: OrderedDict[str, jax.Array]
    """Unbiased, so it is NaN for a single path."""
    counted: dict[tuple[str, str], Histogram]
    """The bins and counts behind `histogram` and `quantile`, by kind and output."""
    kinds: tuple[str, ...] = eqx.field(static=True)
    """For each output, NumPy's letter for its kind of number, or "ever"."""
    recipe: Settings = eqx.field(static=True)

    @property
    def stderr(self) -> OrderedDict[str, jax.Array]:
        """The standard error of each mean."""
        return OrderedDict((name, jnp.sqrt(x / self.paths)) for name, x in self.variance.items())

    @property
    def levels(self) -> list[float]:
        return self.recipe.get("quantiles", [])

    @property
    def quantile(self) -> dict[str, np.ndarray]:
        """With axes `[level, period, ...]`."""
        return {name: self._quantiles(name, self.levels)[0] for name in self._counted("sketch")}

    @property
    def quantile_error(self) -> dict[str, np.ndarray]:
        """The most by which each differs from the exact quantile of these paths."""
        return {name: self._quantiles(name, self.levels)[1] for name in self._counted("sketch")}

    @property
    def quantile_stderr(self) -> dict[str, np.ndarray]:
        """The sampling error of each, from the quantiles one standard error of rank away."""
        levels = np.array(self.levels)
        reach = np.sqrt(levels * (1 - levels) / self.paths)
        sides = [
            {name: self._quantiles(name, x)[0] for name in self._counted("sketch")}
            for x in (levels - reach, levels + reach)
        ]
        with np.errstate(invalid="ignore"):
            return {name: (sides[1][name] - low) / 2 for name, low in sides[0].items()}

    @property
    def histogram(self) -> dict[str, np.ndarray]:
        """Counts with axes `[period, ..., bin]`: below the edges, between each two, and above."""
        return {name: x.counts[..., :-1] for name, x in self._counted("histogram").items()}

    def interval(self, name: str, level: float = 0.95) -> np.ndarray:
        """The ends of a confidence interval for each mean, with axes `[end, period, ...]`.

        For an event it is Clopper and Pearson's, which is right even if no path met the event.
        """
        from scipy.special import betaincinv, ndtri

        if not 0 < level < 1:
            raise InputError(f"level must be in (0, 1), as 0.95 is, not {level!r}.")
        tail, is_event = (1 - level) / 2, self._kind(name) in ("b", "ever")
        if not is_event:
            reach = -ndtri(tail) * self.stderr[name]
            return np.array([self.mean[name] - reach, self.mean[name] + reach])
        hits = np.round(np.asarray(self.mean[name]) * self.paths)
        misses = self.paths - hits
        low, high = betaincinv(hits, misses + 1, tail), betaincinv(hits + 1, misses, 1 - tail)
        return np.array([np.where(hits, low, 0), np.where(misses, high, 1)])

    def first_passage(self, name: str) -> FirstPassage:
        """The time at which an event that was recorded by `jl.ever` first happens."""
        if self._kind(name) != "ever":
            raise InputError(f"Record {name} as jl.ever(...) to get its first passage.")
        so_far, periods = np.round(np.asarray(self.mean[name]) * self.paths), self.kept_periods()
        new = np.diff(so_far, axis=0, prepend=0)
        mean = np.tensordot(periods, new, 1) / np.where(so_far[-1], so_far[-1], np.nan)
        median = np.append(periods, math.inf)[(2 * so_far < self.paths).sum(0)]
        return FirstPassage(periods, new / self.paths, 1 - so_far[-1] / self.paths, mean, median)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"recipe": json.dumps({**self.recipe, "kinds": self.kinds})}

    def heading(self) -> str:
        rival = self.recipe.get("versus")
        note = f"\nLess the same paths of the {rival['regime'] or 'other process'}" if rival else ""
        return super().heading() + note

    def variables(self) -> dict[str, Variable]:
        statistics = {"mean": self.mean, "variance": self.variance, "stderr": self.stderr}
        if self.levels:
            for title, x in (("quantile", self.quantile), ("quantile_error", self.quantile_error)):
                for i, level in enumerate(self.levels):
                    statistics[f"{title}_{level}"] = OrderedDict((k, x[k][i]) for k in x)
        found = {
            f"{name}_{statistic}": self._variable(name, values[name], "period")
            for name in self.mean
            for statistic, values in statistics.items()
        }
        # Names that start with _ are what `merge` needs, and stay out of tables.
        for (kind, name), (bins, counts) in self.counted.items():
            axes, stem = found[f"{name}_mean"].axes, f"_{name}_{kind}"
            found[stem] = Variable((*axes, f"{stem}_bin"), counts)
            for part, x in vars(bins).items():
                found[f"{stem}_{part}"] = Variable(
                    axes if kind == "sketch" else (f"{stem}_edge",), x
                )
            if kind == "histogram":
                found[f"{name}_histogram"] = Variable((*axes, f"{name}_bin"), counts[..., :-1])
        return found | super().variables()

    def tables(self) -> list[Table]:
        columns: dict[str, Any] = {}
        for name, mean in self.mean.items():
            columns[f"mean {name}"] = mean
            columns[f"sd {name}"] = np.sqrt(self.variance[name])
            for level, x in zip(self.levels, self._quantiles(name, self.levels)[0], strict=True):
                columns[f"{100 * level:g}% {name}"] = x
        return [path_table("period", self.kept_periods(), columns)]

    def panels(self) -> dict[str, Panel]:
        return {name: self._panel(*self._curves(name)) for name in self.mean}

    def _curves(self, name: str) -> list[Curve]:
        if not self.levels:
            label = f"mean ± 1 s.d.{self.caveat()}"
            return [Curve(label, self.mean[name], np.sqrt(self.variance[name]))]
        levels = sorted(self.levels)
        values, pairs = self._quantiles(name, levels)[0], len(levels) // 2
        bands = [
            Curve(f"{100 * levels[i]:g}% to {100 * levels[~i]:g}%", values[i], top=values[~i])
            for i in range(pairs)
        ]
        middle = [Curve(f"{100 * levels[pairs]:g}%", values[pairs])] * (len(levels) % 2)
        return [*bands, *middle, Curve(f"mean{self.caveat()}", self.mean[name])]

    def _kind(self, name: str) -> str:
        if name not in self.mean:
            raise UnknownNameError("output", name, self.mean)
        return self.kinds[list(self.mean).index(name)]

    def _counted(self, kind: str) -> Mapping[str, Histogram]:
        found = {
            name: self.counted[kind, name] for name in self.mean if (kind, name) in self.counted
        }
        if not found:
            argument = "quantiles=[0.05, 0.5, 0.95]" if kind == "sketch" else "bins={name: edges}"
            raise InputError(f"This run did not count its paths. Give monte_carlo {argument}.")
        return found

    def _quantiles(self, name: str, levels: Any) -> np.ndarray:
        moments = np.asarray(self.mean[name]), np.asarray(self.variance[name])
        whole = self._kind(name) != "f"
        found = [
            histograms.quantile(self.counted["sketch", name], x, *moments, whole) for x in levels
        ]
        return np.reshape(found, (len(levels), 2, *moments[0].shape)).swapaxes(0, 1)
