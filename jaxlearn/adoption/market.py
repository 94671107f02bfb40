"""The market equilibrium: a path of revelation probabilities that firms' best replies reproduce."""

import jax
import jax.numpy as jnp
from jax import lax

from ..solvers.fixed_points import as_root, relax
from ..solvers.roots import increasing_root
from .lattice import History, Lattice, Nodes, Table, share, unwillingness

_PASSES = 5000


def option_values(lattice: Lattice, reveal: jax.Array) -> Table:
    """What a private signal will be worth next period, if the public one stays silent."""

    def period(option: Nodes, revealed: jax.Array) -> tuple[Nodes, Nodes]:
        gain = lattice.myopic + lattice.discount * (1 - revealed) * option
        adopts = jnp.where(gain > 0, gain, 0)
        earlier = lattice.after_adopting(adopts) + (gain - adopts) - lattice.myopic
        return jnp.where(earlier > 0, earlier, 0), option

    return lax.scan(period, jnp.zeros_like(lattice.belief), reveal, reverse=True)[1]


def advantage(lattice: Lattice, reveal: jax.Array) -> Table:
    """The gain from adopting over waiting."""
    return lattice.myopic + lattice.discount * (1 - reveal[:, None]) * option_values(
        lattice, reveal
    )


def reply(lattice: Lattice, reveal: jax.Array, restart: tuple | None) -> History:
    """Clear each period exactly, when firms expect `reveal` in the later ones.

    Firms join in order of belief, and each makes revelation likelier and the next less eager.
    """

    def clear(volume: Nodes, louder: Nodes, option: Nodes) -> tuple[Nodes, None]:
        worth = lattice.discount * option
        first_firms_gain = lattice.myopic + worth * (1 - louder)
        return jnp.where(lattice.myopic > 0, 1, share(first_firms_gain, worth * volume)), None

    return lattice.play(clear, option_values(lattice, reveal), restart)[0]


def search(lattice: Lattice, restart: tuple | None = None) -> jax.Array:
    """The equilibrium's revelation probabilities, with no derivatives."""
    fixed = lax.stop_gradient((lattice, restart))
    return relax(
        lambda r: _reproduced(fixed, r),
        jnp.zeros(lattice.horizon),
        least_weight=1e-4,
        passes=_PASSES,
    )


def equilibrium(lattice: Lattice, restart: tuple | None = None) -> tuple[History, jax.Array]:
    """The equilibrium and its residual. `restart` is as in `Lattice.play`."""
    reveal = as_root(
        lambda given, r: _reproduced(given, r) - r, (lattice, restart), search(lattice, restart)
    )
    history = reply(lattice, reveal, restart)
    gain = advantage(lattice, history.reveal)
    if restart:
        gain = jnp.where(jnp.arange(lattice.horizon)[:, None] >= restart[0], gain, 0)
    return history, unwillingness(lattice, history.policy, gain)


def cutoffs(lattice: Lattice, reveal: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each period, the belief at which a firm is indifferent; and a residual."""
    middle, step = lattice.horizon - 1, jax.scipy.special.logit(lattice.accuracy)
    myopic = jnp.log(lattice.gains[0] / lattice.gains[1])

    def cutoff(t: jax.Array) -> tuple[jax.Array, jax.Array]:
        def gain(belief: jax.Array) -> jax.Array:
            return advantage(lattice.centred(jax.scipy.special.logit(belief)), reveal)[t, middle]

        # The gain is piecewise linear in the belief. No firm adopts who cannot reach the myopic
        # cutoff in the periods that are left.
        least, most = jax.nn.sigmoid(myopic + step * jnp.array([t - lattice.horizon, 1]))
        belief = increasing_root(gain, least, most, jax.nn.sigmoid(myopic))
        return belief, abs(gain(belief)) / lattice.unit

    beliefs, gaps = lax.map(cutoff, jnp.arange(lattice.horizon))
    return beliefs, gaps.max()


def _reproduced(given: tuple, reveal: jax.Array) -> jax.Array:
    lattice, restart = given
    found = reply(lattice, reveal, restart).reveal
    return jnp.where(jnp.arange(lattice.horizon) >= restart[0], found, 0) if restart else found
