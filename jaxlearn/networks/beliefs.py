"""One history of a society's beliefs, with the agents' labels, and its two kinds of figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core import plotting
from ..core.errors import InputError, LimitError, whole_number
from ..core.plotting import Curve, Panel
from ..core.results import Result, Variable, path_table
from ..core.tables import Table
from ..simulation.paths import simulate
from .learning import NetworkLearning
from .network import as_graph
from .rules import Bayes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LAID_OUT_AGENTS = 2000
_PLOTTED_AGENTS = 100
_NAMED_AGENTS = 30


class Beliefs(Result):
    """Row t holds the beliefs after the signals of period t. `Bayes` has no axis for the agent."""

    model: NetworkLearning
    signals: jax.Array
    log_beliefs: jax.Array

    @property
    def beliefs(self) -> jax.Array:
        return jnp.exp(self.log_beliefs)

    @property
    def mean_belief(self) -> jax.Array:
        """The agents' average belief in the truth."""
        return self._belief_in(self.model.truth).mean(-1)

    @property
    def disagreement(self) -> jax.Array:
        """The range of the agents' beliefs in the truth."""
        return jnp.ptp(self._belief_in(self.model.truth), -1)

    def variables(self) -> dict[str, Variable]:
        axes = {**self.model.axes, **dict.fromkeys(self.model.labels, ())}
        return {name: Variable(("period", *x), getattr(self, name)) for name, x in axes.items()}

    def coordinates(self) -> dict[str, Any]:
        return {
            "period": np.arange(self.signals.shape[-2]),
            "agent": agent_coordinate(self.model),
            "state": np.arange(self.model.states),
        }

    def heading(self) -> str:
        return f"Beliefs of {len(self.model.agents):,} agents over {len(self.signals):,} periods"

    def tables(self) -> list[Table]:
        columns = {name: getattr(self, name) for name in self.model.labels}
        return [path_table("period", range(len(self.signals)), columns)]

    def panels(self) -> dict[str, Panel]:
        periods, in_truth = np.arange(len(self.signals)), self._belief_in(self.model.truth)
        some = np.asarray(in_truth)[:, :: -(-in_truth.shape[1] // _PLOTTED_AGENTS)]
        logs = self.log_beliefs if self._is_central() else self.log_beliefs.mean(1)
        curves = {
            "mean_belief": [Curve("", some, faint=True), Curve("average agent", self.mean_belief)],
            "disagreement": [Curve("", self.disagreement)],
            "log_beliefs": [Curve("state", logs)],
        }
        return {name: Panel("Period", periods, lines) for name, lines in curves.items()}

    def plot_graph(
        self,
        ax: "Axes | None" = None,
        *,
        period: int = -1,
        state: int | None = None,
        positions: Any = None,
    ) -> "Axes":
        """Draw the network, with each agent coloured by her belief in `state`, or in the truth.

        Arrows run from a source to her listener. `positions` gives each agent's (x, y), in order
        or by label; without it, NetworkX lays out at most 2,000 agents.
        """
        from matplotlib import collections, pyplot

        if self._is_batch():
            raise InputError("This result is a batch. Pick one with jax.tree.map, then plot it.")
        model, periods = self.model, len(self.signals)
        period = whole_number("period", period, -periods, periods - 1) % periods
        state = model.truth if state is None else whole_number("state", state, 0, model.states - 1)
        matrix, named = as_graph(model.influence).to_scipy(), len(model.agents) <= _NAMED_AGENTS
        places = _places(matrix, model.agents, positions)
        listeners, sources = matrix.nonzero()
        ties = places[np.stack([sources, listeners], 1)[listeners != sources]]
        if ax is None:
            ax = pyplot.figure(figsize=(5.8, 4.6), layout="constrained").add_subplot()
        if named:
            arrow = {"arrowstyle": "-|>", "color": "0.6", "shrinkA": 8, "shrinkB": 8}
            for source, listener in ties:
                ax.annotate("", listener, source, arrowprops=arrow, zorder=1)
            for name, place in zip(model.agents, places, strict=True):
                where: dict = {"xytext": (8, 8), "textcoords": "offset points"}
                ax.annotate(plotting.label(str(name)), place, fontsize=9, **where)
        else:
            ax.add_collection(
                collections.LineCollection(ties, color="0.7", linewidth=0.3, zorder=1)
            )
        belief = np.broadcast_to(self._belief_in(state)[period], len(places))
        (x, y), size = places.T, np.clip(6000 / len(places), 2, 180)
        dots = ax.scatter(x, y, size, belief, vmin=0, vmax=1, linewidths=0, zorder=2)
        subject = "the truth" if state == model.truth else f"state {state}"
        ax.figure.colorbar(dots, ax=ax, shrink=0.8, label=f"Belief in {subject}, period {period}")
        ax.set_aspect("equal", "datalim")
        ax.margins(0.08)
        ax.set_axis_off()
        return ax

    def _is_central(self) -> bool:
        return isinstance(self.model.rule, Bayes)

    def _belief_in(self, state: int) -> jax.Array:
        belief = jnp.exp(self.log_beliefs[..., state])
        return belief[..., None] if self._is_central() else belief


def history(model: NetworkLearning, signals: Any, periods: int, seed: Any) -> Beliefs:
    if signals is None:
        signals = simulate(model, 1, periods, seed, record="signals")["signals"][0]
    logs = model.log_beliefs(signals)
    whole_number("The number of rows of signals", len(logs))
    return Beliefs(model, jnp.asarray(model.checked_signals(signals), int), logs)


def agent_coordinate(model: NetworkLearning) -> np.ndarray:
    """The labels as a file can hold them: whole numbers, or else text."""
    whole = all(type(label) is int and abs(label) < 2**63 for label in model.agents)
    return np.array(model.agents if whole else list(map(str, model.agents)))


def _places(matrix: Any, agents: Any, positions: Any) -> np.ndarray:
    if positions is None:
        import networkx

        if len(agents) > MAX_LAID_OUT_AGENTS:
            raise LimitError(
                f"A layout takes work for every pair of the {len(agents):,} agents, and the limit "
                f"is {MAX_LAID_OUT_AGENTS:,}. Give positions, or study a part with network.among."
            )
        graph = networkx.from_scipy_sparse_array(matrix + matrix.T)
        if len(agents) <= _NAMED_AGENTS and networkx.is_connected(graph):
            positions = list(networkx.kamada_kawai_layout(graph, weight=None).values())
        else:
            layout = networkx.spring_layout(graph, weight=None, seed=0, method="energy")
            positions = list(layout.values())
    elif isinstance(positions, Mapping):
        positions = [positions.get(label, (np.nan, np.nan)) for label in agents]
    places = np.asarray(positions, float)
    if places.shape != (len(agents), 2) or not np.isfinite(places).all():
        raise InputError(f"positions needs an (x, y) for each of the {len(agents):,} agents.")
    return places
