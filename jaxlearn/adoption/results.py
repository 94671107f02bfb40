"""The solution of an adoption model, with its costly parts computed on request."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..core import plotting
from ..core.errors import InputError, whole_number
from ..core.plotting import Curve, Panel
from ..core.results import Variable
from ..solvers.certified import certified
from ..solvers.solution import Solution
from . import market, planner
from .lattice import Lattice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHEAP_HORIZON = 50
_ON_REQUEST = ("belief", "cutoff", "participation_slack")


class AdoptionSolution(Solution):
    """Row t is period t + 1 of the paper. Tables have axes `[period, node]`; see `belief`.

    `cutoff` and `participation_slack` cost about a solve per period, so they are computed when
    read. They are printed and saved up to a horizon of 50.
    """

    model: Any

    @property
    def belief(self) -> jax.Array:
        """The probability of the high state at each node, from the lowest up."""
        return self._each(lambda model: model.beliefs(), self.model)

    @property
    def cutoff(self) -> jax.Array:
        """The belief at which a firm would be indifferent, given this path of revelation."""
        if self.regime != "market":
            raise AttributeError("Only a market has a cutoff; a planner's firms do not choose.")
        solve = partial(certified, _cutoffs, what="cutoff")
        return self._each(solve, self.model, self.reveal)[0]

    @property
    def participation_slack(self) -> jax.Array:
        """For each period, the least that any firm gains over a market that opens in it."""
        solve = partial(certified, _slack, what="participation slack")
        return self._each(solve, self.model, self.policy)[0]

    def __getitem__(self, name: str) -> jax.Array:
        return getattr(self, name) if name in _ON_REQUEST else super().__getitem__(name)

    def as_process(self, periods: int | None) -> Any:
        if periods is not None and periods > self.model.horizon:
            raise InputError(f"periods = {periods} is more than the horizon, {self.model.horizon}.")
        return self.model.histories(self)

    def variables(self) -> dict[str, Variable]:
        found = super().variables()
        if np.ndim(self.welfare):  # a batch from vmap
            return found
        extras = {name: Variable(("period",), x) for name, x in self._extras().items()}
        return found | extras | {"belief": Variable(("node",), self.belief)}

    def coordinates(self) -> dict[str, Any]:
        return super().coordinates() | {
            "node": np.arange(1 - self.model.horizon, self.model.horizon)
        }

    def heading(self) -> str:
        slack = self._extras().get("participation_slack")
        return super().heading() + (
            "" if slack is None else f"\nLeast participation slack: {slack.min():.6g}"
        )

    def main_outputs(self) -> dict[str, jax.Array]:
        return {name: x for name, x in self.outputs.items() if x.ndim == 1} | self._extras()

    def panels(self) -> dict[str, Panel]:
        paths = {
            name: Panel("Period", self.dates(), [Curve(self.regime, x)])
            for name, x in self.main_outputs().items()
        }
        return paths | _belief_panels([self], self.model.horizon - 1)

    def _each(self, function: Callable, *arguments: Any) -> Any:
        """The function of one solution, or of each in a batch from `vmap`."""
        for _ in range(np.ndim(self.welfare)):
            function = jax.vmap(function)
        return function(*arguments)

    def _extras(self) -> dict[str, jax.Array]:
        name = "cutoff" if self.regime == "market" else "participation_slack"
        return {name: getattr(self, name)} if self.model.horizon <= _CHEAP_HORIZON else {}


def plot_beliefs(*solutions: AdoptionSolution, period: int) -> "Axes":
    """The firms' beliefs as `period` begins, in each state, under each of some solutions."""
    if not solutions or not all(
        isinstance(x, AdoptionSolution) and np.array_equal(x.belief, solutions[0].belief)
        for x in solutions
    ):
        raise InputError("plot_beliefs takes solutions of one model, such as model.market().")
    model = solutions[0].model
    panels = _belief_panels(solutions, whole_number("period", period, 0, model.horizon - 1))
    return plotting.draw({model.labels[name]: panel for name, panel in panels.items()}, None)


def _belief_panels(solutions: Any, period: int) -> dict[str, Panel]:
    label, belief = f"Belief in the high state, period {period}", solutions[0].belief
    return {
        name: Panel(
            label, belief, [Curve(x.regime, x[name][period], stems=True) for x in solutions]
        )
        for name in ("mass_low", "mass_high")
    }


def _cutoffs(model: Any, reveal: jax.Array) -> tuple[jax.Array, jax.Array]:
    return market.cutoffs(Lattice.of(model), reveal)


def _slack(model: Any, policy: jax.Array) -> tuple[jax.Array, jax.Array]:
    return planner.participation_slack(Lattice.of(model), policy)
