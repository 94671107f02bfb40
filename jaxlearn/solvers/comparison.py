"""The market beside the planner."""

from typing import Any

import jax
import jax.numpy as jnp

from ..core.errors import InputError
from ..core.model import Model
from ..core.plotting import Panel
from ..core.results import Result, Variable, path_table
from ..core.tables import Table
from .solution import Solution

_COMPARED_OUTPUTS = 3


class Comparison(Result):
    market: Solution
    planner: Solution

    @property
    def model(self) -> Model:
        return self.market.model

    @property
    def relative_loss(self) -> jax.Array:
        """What the planner gains, as a share of the size of the market's welfare."""
        return _relative_gain(self.market.welfare, self.planner.welfare)

    @property
    def converged(self) -> jax.Array:
        return self.market.converged & self.planner.converged

    def variables(self) -> dict[str, Variable]:
        market, planner = self.market.variables(), self.planner.variables()
        batch_axes = jnp.ndim(self.market.welfare)
        both = {
            name: Variable(
                ("regime", *x.axes), jnp.stack([x.values, planner[name].values], batch_axes)
            )
            for name, x in market.items()
            if name in planner
        }
        return both | {"relative_loss": Variable((), self.relative_loss)}

    def coordinates(self) -> dict[str, Any]:
        return {"regime": [self.market.regime, self.planner.regime], **self.market.coordinates()}

    def settings(self) -> dict[str, Any]:
        return {"optimality": self.planner.optimality}

    def heading(self) -> str:
        loss = f"Relative welfare loss of the market: {float(self.relative_loss):.2%}"
        return f"{loss}\n{self.planner.heading()}"

    def tables(self) -> list[Table]:
        sides = self.market, self.planner
        verdicts = Table(
            ("regime", "welfare", "converged", "residual"),
            [(side.regime, side.welfare, side.converged, side.residual) for side in sides],
        )
        names = [name for name in self.market.main_outputs() if name in self.planner]
        if self.market.static:
            rows = [(side.regime, *(side[name] for name in names)) for side in sides]
            return [verdicts, Table(("regime", *names), rows)]
        paths = {
            f"{side.regime} {name}": side[name]
            for name in names[:_COMPARED_OUTPUTS]
            for side in sides
        }
        axis, dates = next(iter(self.market.coordinates().items()))
        return [verdicts, path_table(axis, dates, paths)]

    def panels(self) -> dict[str, Panel]:
        market = self.market.panels()
        return {
            name: Panel(panel.x_label, panel.x, [*market[name].curves, *panel.curves])
            for name, panel in self.planner.panels().items()
            if name in market
        }


def compare(model: Any, **options: Any) -> Comparison:
    """Solve a model's market and its planner. Options such as `periods` go to both."""
    if not (isinstance(model, Model) and hasattr(model, "market") and hasattr(model, "planner")):
        raise InputError(f"compare needs a model with a market and a planner, not {model!r}.")
    return Comparison(model.market(**options), model.planner(**options))


@jax.jit
def _relative_gain(before: jax.Array, after: jax.Array) -> jax.Array:
    gain, size = after - before, abs(before)
    return gain / jnp.where((gain == 0) & (size == 0), 1, size)
