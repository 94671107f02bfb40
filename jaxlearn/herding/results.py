"""The exact result of a herding model."""

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError
from ..core.model import Model, with_fields
from ..core.plotting import Curve, Panel
from ..core.results import NamedOutputs, Result, Variable, entry_axes, path_table
from ..core.tables import Table
from ..solvers.certified import certified

_TIE_NOTICE = (
    "This result sits on a tie: an agent is indifferent, so a small change in a parameter\n"
    "can make it jump. Derivatives hold the policy fixed."
)


class Outcome(Result, NamedOutputs):
    """Exact probabilities and values. Each output is an attribute, such as `outcome.wrong`.

    Row t of a path belongs to agent t + 1. Where agents can be indifferent, `tied` says whether
    one was. A model's `drawn_together` names the outputs that share a panel.
    """

    model: Model
    outputs: OrderedDict[str, jax.Array]
    converged: jax.Array
    residual: jax.Array
    """The largest error that a check of the answer itself could find."""
    regime: str = eqx.field(static=True)
    rowed: tuple[str, ...] = eqx.field(static=True)
    """The outputs whose first axis is `axis`."""
    axis: str = eqx.field(static=True, default="period")
    optimality: str | None = eqx.field(static=True, default=None)

    @property
    def static(self) -> bool:
        return not self.rowed

    def as_process(self, periods: int | None) -> Any:
        """The random histories of this regime."""
        if self.regime == "planner":
            return self.model.planned_histories()  # type: ignore[attr-defined]
        if self.regime != "market" or not hasattr(self.model, "as_process"):
            name = type(self.model).__name__
            raise InputError(f"The {self.regime} of {name} has no histories to simulate.")
        return self.model.as_process(periods)

    def with_outputs(self, **outputs: jax.Array) -> "Outcome":
        return with_fields(self, outputs=OrderedDict(self.outputs | outputs))

    def main_outputs(self) -> dict[str, jax.Array]:
        """The outputs with one number in each row."""
        return {name: self[name] for name in self.rowed if self._ndim(name) == 1}

    def summary(self) -> dict[str, jax.Array]:
        """One number for each output that has one: its value, or its last row."""
        scalars = {name: x for name, x in self.outputs.items() if not self._ndim(name)}
        last = {name: x[..., -1] for name, x in self.main_outputs().items()}
        return scalars | (last if self.axis == "period" else {})

    def variables(self) -> dict[str, Variable]:
        found = {}
        for name, x in self.outputs.items():
            rows = (self.axis,) * (name in self.rowed)
            found[name] = Variable(
                rows + entry_axes(self.model, name, self._ndim(name) - len(rows)), x
            )
        return found | {x: Variable((), getattr(self, x)) for x in ("converged", "residual")}

    def coordinates(self) -> dict[str, Any]:
        if self.static:
            return {}
        first = self.rowed[0]
        return {self.axis: np.arange(self[first].shape[-self._ndim(first)])}

    def settings(self) -> dict[str, Any]:
        return {"regime": self.regime}

    def heading(self) -> str:
        title = self.regime.capitalize() + (": the global optimum" if self.optimality else "")
        return f"{title}\n{_TIE_NOTICE}" if self.outputs.get("tied", False) else title

    def tables(self) -> list[Table]:
        rest = [(name, x.values) for name, x in self.variables().items() if name not in self.rowed]
        tables = [Table(("output", "value"), rest)]
        if self.rowed:
            short = (x for x in self.rowed if self._ndim(x) == 2 and self[x].shape[1] <= 4)
            shown = self.main_outputs() | {name: self[name] for name in short}
            tables.append(path_table(self.axis, self.coordinates()[self.axis], shown))
        return tables

    def panels(self) -> dict[str, Panel]:
        def curve(label: str, name: str) -> Curve:
            return Curve(label, self[name], stems=self.axis != "period")

        panels = {}
        for name, (axes, values) in self.variables().items():
            if name in self.outputs and values.dtype != bool:
                x = np.arange(len(values)) if axes else None
                label = axes[0].replace("_", " ").capitalize() if axes else ""
                line = self.regime if len(axes) < 2 else axes[1].replace("_", " ")
                panels[name] = Panel(label, x, [curve(line, name)])
        for name, members in getattr(self.model, "drawn_together", {}).items():
            if members[0] in self:
                curves = [curve(x.replace("_", " "), x) for x in members if x in self]
                panels[name] = dataclasses.replace(panels[members[0]], curves=curves)
        return panels

    def _ndim(self, name: str) -> int:
        return jnp.ndim(self[name]) - jnp.ndim(self.converged)


def solve(
    function: Callable,
    model: Model,
    *sizes: Hashable,
    arrays: tuple = (),
    regime: str = "market",
    axis: str = "period",
    **advice: str,
) -> Outcome:
    """Compile and run `rows, others, residual = function(model, *sizes, *arrays)`.

    The first two are dicts of outputs: those with a row for each period, and the rest.
    """
    (rows, others), residual, converged = certified(
        _with_sizes(function, *sizes), model, *arrays, what=regime, **advice
    )
    optimality = "global" if regime == "planner" else None
    outputs = OrderedDict(rows | others)
    return Outcome(model, outputs, converged, residual, regime, tuple(rows), axis, optimality)


@functools.cache
def _with_sizes(function: Callable, *sizes: Hashable) -> Callable:
    def run(model: Model, *arrays: Any) -> tuple[tuple, jax.Array]:
        rows, others, residual = function(model, *sizes, *arrays)
        return (OrderedDict(rows), OrderedDict(others)), residual

    return run
