"""The results of `simulate` and `monte_carlo`."""

from collections import OrderedDict
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.model import Model
from ..core.plotting import Curve, Panel
from ..core.results import NamedOutputs, Result, Variable, entry_axes, path_table
from ..core.tables import Table

_PLOTTED_PATHS = 20


class Run(Result):
    """What both kinds of simulation remember about how they were made."""

    model: Model
    seed: jax.Array
    paths: int = eqx.field(static=True)
    periods: int = eqx.field(static=True)
    dtype: str = eqx.field(static=True)
    regime: str | None = eqx.field(static=True)
    """The solution that was simulated, if any: "market", "planner" and so on."""
    times: jax.Array | None
    """The date of each period, in a model in continuous time."""
    exploded_paths: jax.Array
    """In each period, how many paths are flagged `exploded` or have an output that overflows."""

    def explosions(self) -> str:
        """A sentence on the paths that exploded; empty if none did."""
        counts = np.asarray(self.exploded_paths)
        if not counts.any():
            return ""
        return (
            f"{counts.max():,} of {self.paths:,} paths exploded or are not finite, the first in "
            f"period {np.argmax(counts > 0):,}. Means include them; see exploded_paths."
        )

    def coordinates(self) -> dict[str, Any]:
        if self.times is None:
            return {"period": np.arange(self.periods)}
        times = np.asarray(self.times).reshape(-1, self.times.shape[-1])[0, : self.periods]
        return {"period": np.arange(self.periods), "time": ("period", times)}

    def settings(self) -> dict[str, Any]:
        about = {"seed": np.asarray(self.seed)[()], "paths": self.paths, "periods": self.periods}
        if exploded := int(np.max(self.exploded_paths)):
            about["exploded_paths"] = exploded
        return about | {"dtype": self.dtype} | ({"regime": self.regime} if self.regime else {})

    def heading(self) -> str:
        regime = f" of the {self.regime.replace('_', ' ')}" if self.regime else ""
        size = f"{self.paths:,} paths{regime}, {self.periods:,} periods, seed {int(self.seed)}"
        return f"{size}\n{self.explosions()}".rstrip()

    def caveat(self) -> str:
        """What a legend should add to the name of a mean."""
        exploded = int(np.max(self.exploded_paths))
        return f" ({exploded:,} paths exploded)" if exploded else ""

    def _panel(self, *curves: Curve) -> Panel:
        if self.times is None:
            return Panel("Period", np.arange(self.periods), curves)
        return Panel("Time", self.times[: self.periods], curves)

    def _variable(self, name: str, values: jax.Array, *axes: str) -> Variable:
        own = values.ndim - len(axes) - jnp.ndim(self.seed)
        return Variable(axes + entry_axes(self.model, name, own), values)


class Paths(Run, NamedOutputs):
    """Every simulated path. `runs["name"]` has axes `[path, period, ...]`."""

    outputs: OrderedDict[str, jax.Array]

    def variables(self) -> dict[str, Variable]:
        return {name: self._variable(name, x, "path", "period") for name, x in self.outputs.items()}

    def coordinates(self) -> dict[str, Any]:
        return {"path": np.arange(self.paths), **super().coordinates()}

    def tables(self) -> list[Table]:
        means = {f"mean {name}": _mean(x) for name, x in self.outputs.items()}
        return [path_table("period", range(self.periods), means)]

    def panels(self) -> dict[str, Panel]:
        panels = {}
        for name, x in self.outputs.items():
            values = np.asarray(x).reshape(self.paths, self.periods, -1)
            samples = Curve("", values[:_PLOTTED_PATHS, :, 0].T, faint=True)
            mean = Curve(f"mean of all paths{self.caveat()}", _mean(values))
            panels[name] = self._panel(samples, mean)
        return panels


class Statistics(Run):
    """Moments across paths. `stats.mean["name"]` has axes `[period, ...]`."""

    mean: OrderedDict[str, jax.Array]
    variance: OrderedDict[str, jax.Array]
    """Unbiased, so it is NaN for a single path."""

    @property
    def stderr(self) -> OrderedDict[str, jax.Array]:
        """The standard error of each mean."""
        return OrderedDict((name, jnp.sqrt(x / self.paths)) for name, x in self.variance.items())

    def variables(self) -> dict[str, Variable]:
        statistics = {"mean": self.mean, "variance": self.variance, "stderr": self.stderr}
        return {
            f"{name}_{statistic}": self._variable(name, values[name], "period")
            for name in self.mean
            for statistic, values in statistics.items()
        }

    def tables(self) -> list[Table]:
        columns: dict[str, Any] = {}
        for name, mean in self.mean.items():
            columns[f"mean {name}"] = mean
            columns[f"sd {name}"] = np.sqrt(self.variance[name])
        return [path_table("period", range(self.periods), columns)]

    def panels(self) -> dict[str, Panel]:
        label = f"mean ± 1 s.d.{self.caveat()}"
        return {
            name: self._panel(Curve(label, mean, np.sqrt(self.variance[name])))
            for name, mean in self.mean.items()
        }


@np.errstate(all="ignore")  # the heading reports overflows
def _mean(paths: Any) -> np.ndarray:
    return np.asarray(paths).mean(0)
