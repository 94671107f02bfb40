"""Networks of influence: weights on a set of links, from arrays, sparse matrices or graphs."""

import abc
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError
from ..core.flexible import as_floats
from ..core.model import Model, Real, parameter
from ..core.tracing import is_tracer
from .checks import require_weights, rescaled, sums_to_one
from .links import Links

if TYPE_CHECKING:
    import networkx
    import scipy.sparse

TWO_AGENTS = ((0.6, 0.4), (0.2, 0.8))


class Graph(Model):
    """What every network that is held as a list of links can do."""

    links: eqx.AbstractVar[Links]

    @abc.abstractmethod
    def link_weights(self) -> jax.Array:
        """The weight that each link's listener puts on its source."""

    @property
    def agents(self) -> Sequence[Hashable]:
        """The agents' labels, in the order that every array follows."""
        return self.links.labels

    def to_scipy(self) -> "scipy.sparse.csr_array":
        """The matrix A, in which row i holds the weights that agent i gives."""
        import scipy.sparse

        links = self.links
        parts = np.asarray(self.link_weights()), links.sources, links.starts
        matrix = scipy.sparse.csr_array(parts, shape=(links.agents,) * 2, copy=True)
        matrix.eliminate_zeros()
        return matrix

    def to_networkx(self) -> "networkx.DiGraph":
        """A graph with an edge from each listener to each of her sources."""
        import networkx

        graph = networkx.from_scipy_sparse_array(self.to_scipy(), create_using=networkx.DiGraph)
        return networkx.relabel_nodes(graph, dict(enumerate(self.agents)))

    def among(self, agents: Iterable[Hashable]) -> "Network":
        """The network of these agents alone, in this order. Weight on the rest is shared out."""
        chosen, place = list(agents), {label: i for i, label in enumerate(self.agents)}
        for stranger in (label for label in chosen if label not in place):
            raise InputError(f"The network has no agent with the label {stranger!r}.")
        rows = np.array([place[label] for label in chosen], int)
        return Network(_stochastic(self.to_scipy()[rows][:, rows]), agents=chosen)

    def largest_group(self) -> "Network":
        """The largest set of agents who all hear from each other, directly or not."""
        from scipy.sparse.csgraph import connected_components

        _, group = connected_components(self.to_scipy(), connection="strong")
        members = np.flatnonzero(group == np.bincount(group).argmax())
        return self.among(self.agents[i] for i in members.tolist())


class Network(Graph):
    """Weights on a set of links. Each agent's weights sum to 1.

    Give an array, a SciPy sparse matrix, a square DataFrame, or a NetworkX graph in which the edge
    (i, j) means that i listens to j. In a graph with no weights, everyone gives equal weight to
    herself and to each neighbour. The `weights` that are kept have one entry for each link.
    """

    weights: Real = parameter([1.0], "[0, inf)", "weight of each link's listener on its source")
    links: Links = eqx.field(static=True)

    def __init__(self, weights: Any = TWO_AGENTS, links: Any = None, *, agents: Any = None) -> None:
        if links is None:
            matrix, labels, unweighted = _matrix(weights, agents)
            matrix = _normalised(matrix, labels, None) if unweighted else matrix
            totals = matrix.sum(1)
            require_weights(matrix.data, matrix.indptr, totals, labels)
            listeners = np.repeat(np.arange(len(labels)), np.diff(matrix.indptr))
            named = len(labels) if labels == range(len(labels)) else labels
            weights, links = (
                rescaled(matrix.data, totals, listeners),
                (listeners, matrix.indices, named),
            )
        self.weights, self.links = weights, links if isinstance(links, Links) else Links(*links)

    def __check_init__(self) -> None:
        if eqx.is_array(self.weights) and self.weights.shape != self.links.listeners.shape:
            raise InputError(
                f"weights has shape {np.shape(self.weights)}, and the network has {self.links!r}."
            )
        if eqx.is_array(self.weights) and not is_tracer(self.weights):
            weights = np.asarray(self.weights)
            require_weights(weights, self.links.starts, self._totals(), self.agents)

    def constraints(self) -> Mapping[str, Any]:
        return {"each agent's weights to sum to 1": sums_to_one(self._totals())}

    def link_weights(self) -> jax.Array:
        return self.weights

    def _totals(self) -> Any:
        if is_tracer(self.weights):
            return jnp.bincount(self.links.listeners, self.weights, length=self.links.agents)
        return np.bincount(self.links.listeners, self.weights, self.links.agents)


def normalise(ties: Any, self_weight: Any = None, *, agents: Any = None) -> Network:
    """A network in which each agent's ties, given in any form, are scaled to sum to 1.

    `self_weight`, one number or one for each agent, is what each keeps for herself. By default one
    with no tie to herself gains one as strong as her average tie, since under the linear rule she
    would otherwise ignore her signals. An agent with no ties always keeps everything.
    """
    matrix, labels, _ = _matrix(ties, agents)
    return Network(_normalised(matrix, labels, self_weight), agents=labels)


def as_influence(source: Any) -> Any:
    """A dense array stays one, so that each entry has a derivative; the rest become networks."""
    if isinstance(source, Graph):
        return source
    if isinstance(source, str | os.PathLike) or any(
        hasattr(source, name) for name in ("tocsr", "adjacency", "columns")
    ):
        return Network(source)
    matrix = as_floats("influence", source)
    _require_square(matrix.shape)
    if is_tracer(matrix):
        return matrix
    check_dense(matrix)
    with jax.ensure_compile_time_eval():
        return jax.device_put(rescaled(matrix, matrix.sum(1, keepdims=True)))


def as_graph(source: Any) -> Graph:
    """Any network as a list of links. A traced array has them all."""
    source = as_influence(source)
    if isinstance(source, Graph):
        return source
    if not is_tracer(source):
        return Network(source)
    ends = np.indices(source.shape).reshape(2, -1)
    return Network(source.ravel(), Links(ends[0], ends[1], len(source)))


def check_dense(matrix: np.ndarray) -> None:
    starts = np.arange(len(matrix) + 1) * len(matrix)
    require_weights(matrix.ravel(), starts, matrix.sum(1), range(len(matrix)))


def _matrix(source: Any, agents: Any) -> tuple[Any, Sequence[Hashable], bool]:
    """A tidy sparse matrix, its agents' labels, and whether the source states no weights."""
    import scipy.sparse

    labels, unweighted = None, False
    if isinstance(source, str | os.PathLike):
        raise InputError(
            f"To use the file {source}, read it with networks.read_edges or read_adjacency."
        )
    if isinstance(source, Graph):
        source, labels = source.to_scipy(), source.agents
    elif hasattr(source, "adjacency"):
        import networkx

        _require_square((len(source),) * 2)
        labels = list(source)
        unweighted = all(weight is None for *_, weight in source.edges(data="weight"))
        try:
            source = networkx.to_scipy_sparse_array(source, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"Each edge's weight must be a number ({error}).") from None
    elif hasattr(source, "columns"):
        _require_square(source.shape)
        labels = list(source.index)
        if len(set(labels)) < len(labels) or set(labels) != set(source.columns):
            raise InputError("A DataFrame of weights needs the same labels on rows and columns.")
        source = source[labels].to_numpy()
    if not scipy.sparse.issparse(source) and is_tracer(source := as_floats("weights", source)):
        raise InputError(
            "A network's links cannot be traced. Give the array itself to the model, or use "
            "network.replace(weights=...)."
        )
    _require_square(source.shape)
    matrix = scipy.sparse.csr_array(source, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if agents is not None:
        labels = agents if isinstance(agents, range) else list(agents)
    if labels is not None and len(labels) != matrix.shape[0]:
        raise InputError(f"There are {len(labels):,} labels for {matrix.shape[0]:,} agents.")
    return matrix, range(matrix.shape[0]) if labels is None else labels, unweighted


def _normalised(matrix: Any, labels: Sequence[Hashable], self_weight: Any) -> Any:
    from scipy.sparse import diags_array

    require_weights(matrix.data, matrix.indptr, None, labels)
    own = matrix.diagonal()
    others = matrix - diags_array(own)
    others.eliminate_zeros()
    totals = others.sum(1)
    if self_weight is None:
        average = totals / np.maximum(np.diff(others.indptr), 1)
        return _stochastic(others + diags_array(np.where(own > 0, own, average)))
    own = as_floats("self_weight", self_weight)
    if own.shape not in ((), totals.shape) or not ((own >= 0) & (own <= 1)).all():
        raise InputError("self_weight must be a number in [0, 1], or one such for each agent.")
    shared = diags_array((1 - own) / np.where(totals > 0, totals, 1)) @ others
    return _tidy(shared + diags_array(np.where(totals > 0, own, 1)))


def _stochastic(matrix: Any) -> Any:
    """Each row over its sum. An agent who listens to nobody listens to herself."""
    from scipy.sparse import diags_array

    matrix = _tidy(matrix + diags_array((matrix.sum(1) == 0).astype(float)))
    matrix.data /= np.repeat(matrix.sum(1), np.diff(matrix.indptr))
    return matrix


def _tidy(matrix: Any) -> Any:
    matrix = matrix.tocsr()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _require_square(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise InputError(
            f"influence must be square, with a row and a column for each agent, not {shape}."
        )
