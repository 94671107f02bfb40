"""Weights on given links as free numbers in a box, which `jl.optimize` can move."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError
from ..core.model import Real, parameter
from .links import Links
from .network import Graph, Network, as_graph

_BISECTIONS = 60


class Adjustable(Graph):
    """A network whose rows sum to 1, on the same links, for any `attention` in [0, 1].

    Each agent spreads the share `floor` of her weight evenly over her links. Of the rest, she keeps
    the product of 1 - attention over her neighbours, and gives them what is left in proportion to
    attention. Every row that respects the floor comes from exactly one such vector, corners
    included, so a search can reach an optimum and certify it. Build one with `adjustable`.
    """

    attention: Real = parameter([0.4, 0.2], "[0, 1]", "for each link but an agent's own")
    floor: Real = parameter(0.0, "[0, 1)", "share of weight that stays spread over the links")
    links: Links = eqx.field(
        static=True,
        default_factory=lambda: Network().links,
        converter=lambda links: links if isinstance(links, Links) else Links(*links),
    )

    def __check_init__(self) -> None:
        wanted = (len(self.links.listeners) - self.links.agents,)
        if eqx.is_array(self.attention) and self.attention.shape != wanted:
            raise InputError(f"attention needs shape {wanted}, not {np.shape(self.attention)}.")

    def link_weights(self) -> jax.Array:
        kept, free = _kept_and_free(self.links)
        return _weights(self.attention, self.floor, self.links.listeners, kept, free)


def adjustable(influence: Any, floor: float = 0.05) -> Adjustable:
    """These links, with weights that `jl.optimize` can move. No other link can appear.

    The search starts from the given weights, raised where they are under the `floor`. Without one,
    the fastest learning usually needs some links to vanish, which can make the network reducible.
    """
    graph = as_graph(influence)
    links, (kept, free) = graph.links, _kept_and_free(graph.links)
    if not len(free):
        raise InputError("No agent has two links, so there is no weight to adjust.")
    blank = Adjustable(np.zeros(len(free)), floor, links)

    def per_agent(x: np.ndarray, among: Any = ...) -> np.ndarray:
        return np.bincount(links.listeners[among], x, links.agents)

    least = float(floor) / np.diff(links.starts)[links.listeners]
    shares = np.maximum(np.asarray(graph.link_weights()) - least, 0)
    shares /= per_agent(shares)[links.listeners]
    # Attention is a multiple of the shares, and the multiple sets how much the agent keeps.
    owners, largest = links.listeners[free], np.zeros(links.agents)
    np.maximum.at(largest, owners, shares[free])
    direction = shares[free] / np.where(largest > 0, largest, 1)[owners]
    multiple = np.zeros(links.agents)
    for step in 0.5 ** np.arange(1, _BISECTIONS):
        with np.errstate(divide="ignore"):
            keeps = np.exp(per_agent(np.log1p(-(multiple + step)[owners] * direction), free))
        multiple += step * (keeps >= shares[kept])
    return blank.replace(attention=multiple[owners] * direction)


def _kept_and_free(links: Links) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's link to herself, or failing that her first one, and then all the other links."""
    kept = links.starts[:-1].copy()
    kept[links.listeners[links.loops]] = links.loops
    return kept, np.delete(np.arange(len(links.listeners)), kept)


@jax.jit
def _weights(attention: Any, floor: Any, listeners: Any, kept: Any, free: Any) -> jax.Array:
    def per_agent(x: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(x, listeners[free], len(kept), True)

    # A factor of zero stays out of the logarithms, so that it keeps its derivative.
    full = attention == 1
    log_product, zeros = per_agent(jnp.log1p(-jnp.where(full, 0, attention))), per_agent(full * 1)
    vanishing = (zeros == 1) * per_agent(full * (1 - attention)) * jnp.exp(log_product)
    keeps = jnp.where(zeros > 0, vanishing, jnp.exp(log_product))
    gives, total = (
        jnp.where(zeros > 0, 1 - vanishing, -jnp.expm1(log_product)),
        per_agent(attention),
    )
    scale = jnp.where(total > 0, gives / jnp.where(total > 0, total, 1), 1)
    shares = jnp.zeros(len(listeners)).at[kept].set(keeps)
    shares = shares.at[free].set(attention * scale[listeners[free]])
    return floor / jnp.bincount(listeners, length=len(kept))[listeners] + (1 - floor) * shares
