"""The forward law: push the probability of each (node, state) through one agent's action.

A node is a set of histories that later agents treat alike. The three functions differ in which
histories share one: those with equal beliefs, those with equal counts, or none.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.errors import LimitError, whole_number
from .beliefs import updated

MAX_TREE_PERIODS = 22
MAX_LATTICE_PERIODS = 20_000
_SAME_BELIEF = 1e-13


def by_belief(
    mass: jax.Array, belief: jax.Array, likelihood: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The next `mass[node, state]` and `belief[node, state]`, and the mass that found no room.

    `likelihood` has axes `[node, state, action]`. The number of nodes stays the same, and the
    likeliest are kept.
    """
    nodes, states = mass.shape
    columns = likelihood.transpose(0, 2, 1)
    mass = (mass[:, None] * columns).reshape(-1, states)
    belief = lax.stop_gradient(updated(belief[:, None], columns).reshape(-1, states))

    # Sorting along a direction with no rational relations puts equal beliefs side by side.
    key = jnp.log(belief + 1e-300) @ np.exp(np.arange(states) / states)
    order = jnp.argsort(jnp.where(mass.sum(1) > 0, key, jnp.inf))
    mass, belief = mass[order], belief[order]
    differs = (abs(jnp.diff(belief, axis=0)) > _SAME_BELIEF * belief[1:]).any(1)
    group = jnp.append(0, jnp.cumsum(differs))
    mass = jnp.zeros_like(mass).at[group].add(mass)
    first = jnp.full_like(group, len(group) - 1).at[group].min(jnp.arange(len(group)))

    ranks = jnp.argsort(-lax.stop_gradient(mass).sum(1))
    return mass[ranks[:nodes]], belief[first[ranks[:nodes]]], mass[ranks[nodes:]].sum()


def by_count(mass: jax.Array, likelihood: jax.Array, moves: Sequence[int]) -> jax.Array:
    """The next `mass[count, state]`, when each action moves a count. The ends must be empty."""
    flows = mass[..., None] * likelihood
    return jnp.stack([jnp.roll(flows[..., a], move, 0) for a, move in enumerate(moves)]).sum(0)


def every_history(
    branch: Callable, observe: Callable, mass: jax.Array, position: jax.Array, periods: int
) -> Any:
    """Follow all 2^periods histories of a binary action, and stack what each period shows.

    `branch(position)` gives `likelihood[state, action]` and the position after each action.
    `observe(mass[history, state, action], position[history, action])` gives a period's outputs.
    """
    size = 2 ** (periods - 1)

    def period(nodes: tuple, _: None) -> tuple[tuple, Any]:
        likelihood, after = jax.vmap(branch)(nodes[1])
        flows = nodes[0][..., None] * likelihood
        children = flows.transpose(0, 2, 1).reshape(2 * size, -1), after.ravel()
        return tuple(x[:size] for x in children), observe(flows, after)

    start = jnp.zeros((size, len(mass))).at[0].set(mass), jnp.full(size, position)
    return lax.scan(jax.checkpoint(period), start, length=periods)[1]


def tree_periods(periods: Any) -> int:
    """`periods`, if `every_history` can afford it."""
    if (periods := whole_number("periods", periods)) > MAX_TREE_PERIODS:
        raise LimitError(
            f"Exact results for {periods:,} periods need 2^{periods} histories, and the limit is "
            f"{MAX_TREE_PERIODS} periods. Simulate instead: jl.monte_carlo(model, periods=...)."
        )
    return periods


def lattice_periods(periods: Any, most: int = MAX_LATTICE_PERIODS) -> int:
    """`periods`, if `by_count` can afford it."""
    if (periods := whole_number("periods", periods)) > most:
        raise LimitError(
            f"The exact law costs the square of periods = {periods:,}, and the limit is {most:,}."
        )
    return periods
