"""Copeland's own planner, who adds adopters only while no firm that already adopts would lose."""

import jax
import jax.numpy as jnp
from jax import lax

from ..solvers.fixed_points import as_root, relax
from ..solvers.roots import first_minimum
from . import market
from .lattice import ROUNDING, History, Lattice, Nodes, Table, above, share

PASSES = 2000
_GRID = 4097
_FLAT = 1e-15


def add_adopters(lattice: Lattice, volume: Nodes, louder: Nodes, later: Nodes) -> Nodes:
    """One period: from the myopic cutoff, go down the beliefs until the marginal firms peak.

    Their value is quadratic in their own share, since `later`, the loss ahead, is held fixed.
    """
    option = later - lattice.after_adopting(later)
    slope = lattice.myopic + lattice.discount * (volume * later + (1 - louder) * option)
    wanted = jnp.minimum(
        share(slope, 2 * lattice.discount * volume * option), share(1 - louder, volume)
    )
    wanted = jnp.where(lattice.myopic > 0, 1, wanted)
    return jnp.where(above(1 - wanted) == 0, wanted, 0)


def stepwise(lattice: Lattice) -> tuple[History, jax.Array]:
    """A policy that one forward pass reproduces from its own losses, and how nearly it does."""
    fixed = lax.stop_gradient(lattice)
    start = market.reply(fixed, market.search(fixed), None).policy
    found = _pass(
        fixed,
        relax(lambda policy: _pass(fixed, policy).policy, start, least_weight=0.01, passes=PASSES),
    )
    mixing = fixed.mixing(found)

    def conditions(given: tuple, shares: jax.Array) -> jax.Array:
        lattice, policy, mixing = given
        passed = _pass(lattice, jnp.where(mixing, shares[:, None], policy))
        return jnp.where(mixing, passed.policy, 0).sum(1) - shares

    shares = as_root(
        conditions, (lattice, found.policy, mixing), jnp.where(mixing, found.policy, 0).sum(1)
    )
    history = lattice.follow(jnp.where(mixing, shares[:, None], found.policy))
    return history, abs(_pass(fixed, found.policy).policy - found.policy).max()


def nested(lattice: Lattice) -> tuple[History, jax.Array]:
    """As the paper does it for three periods: the second period responds to the first's share."""
    myopic = jnp.broadcast_to(lattice.myopic > 0, lattice.reachable.shape).astype(float)
    centre = lattice.horizon - 1

    def history(lattice: Lattice, first: jax.Array) -> History:
        def choose(volume: Nodes, louder: Nodes, row: tuple) -> tuple[Nodes, None]:
            t, later = row
            return jnp.where(
                t == 0, first * (lattice.nodes == 0), add_adopters(lattice, volume, louder, later)
            ), None

        # Only the last period's losses are read, and it is myopic whatever came before.
        ahead = lattice.losses(myopic, jnp.zeros(lattice.horizon))[1:]
        return lattice.play(choose, (jnp.arange(lattice.horizon), ahead))[0]

    def loss(lattice: Lattice, first: jax.Array) -> jax.Array:
        found = history(lattice, first)
        return lattice.losses(found.policy, found.reveal)[0, centre] / lattice.unit

    # A peak of welfare at which firms would rather have the market is no place to stop.
    fixed, grid = lax.stop_gradient(lattice), jnp.linspace(0, 1, _GRID)
    outside = market.reply(fixed, market.search(fixed), None)
    allowed = fixed.losses(outside.policy, outside.reveal)[0, centre] / fixed.unit
    losses = jax.vmap(loss, (None, 0))(fixed, grid)
    changes = jnp.diff(losses)
    acceptable = losses[:-1] <= allowed + abs(changes).max() + ROUNDING
    falling = jnp.append(True, changes[:-1] < -_FLAT)
    peak = jnp.append(falling & (changes >= -_FLAT) & acceptable, True).argmax()
    start = grid[jnp.maximum(peak - 1, 0)]

    further, residual = first_minimum(lambda at, x: loss(at, start + (1 - start) * x), lattice)
    eager, idle = lattice.myopic[centre] > 0, (peak == 0) & (abs(changes[0]) <= _FLAT)
    first = jnp.where(eager | idle, eager, start + (1 - start) * further)
    return history(lattice, first), jnp.where(eager | idle, 0, residual)


def _pass(lattice: Lattice, policy: Table) -> History:
    ahead = lattice.losses(policy, lattice.follow(policy).reveal)[1:]
    found, _ = lattice.play(
        lambda volume, louder, later: (add_adopters(lattice, volume, louder, later), None), ahead
    )
    return found._replace(policy=jnp.where(lattice.reachable, found.policy, 0))
