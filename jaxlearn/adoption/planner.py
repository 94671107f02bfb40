"""The ex-ante planner, who maximises a firm's value at the prior.

Welfare has a kink where revelation becomes certain, and the optimum often lies on it. `heard` is
the multiplier there: the share of a further adopter's effect on revelation that counts. It is 1
below the kink and 0 beyond it.
"""

import jax
import jax.numpy as jnp
from jax import lax

from ..solvers.fixed_points import adapt, as_root
from ..solvers.roots import increasing_root
from . import market
from .lattice import ROUNDING, History, Lattice, Nodes, Table, unwillingness

_PASSES = 20_000
_STEP_RANGE = 1e3


def social_gains(lattice: Lattice, history: History, heard: jax.Array) -> tuple[Table, Table]:
    """Welfare's slope in each node's adoption, per firm there: `own + heard * informative`.

    Dividing by the mass keeps the slope alive at empty nodes, where the plain gradient has false
    maxima, and after revelation has become unlikely.
    """
    losses = lattice.losses(history.policy, history.reveal)
    at_stake = jnp.append((history.mass * losses[:-1]).sum(1)[1:], 0)
    informative = jnp.outer(lattice.discount * at_stake / (2 * lattice.widths), lattice.voice)

    def period(later: Nodes, row: tuple) -> tuple[Nodes, Nodes]:
        adopts, revealed, public = row
        patience = lattice.discount * (1 - revealed)
        own = lattice.myopic + patience * (lattice.after_adopting(later) - later)
        return patience * later - lattice.belief * lattice.gains[1] + adopts * (own + public), own

    rows = history.policy, history.reveal, heard[:, None] * informative
    return lax.scan(period, jnp.zeros_like(lattice.belief), rows, reverse=True)[1], informative


def optimum(lattice: Lattice) -> tuple[History, jax.Array]:
    """A policy that meets the first-order conditions, and its residual."""
    fixed = lax.stop_gradient(lattice)
    found, heard = _ascend(fixed)
    mixing = fixed.mixing(found)
    mixes = mixing.any(1)
    on_kink = mixes & (heard < 1) & ((heard > 0) | (found.loudness < 1 + ROUNDING))

    # Only the mixing node's share and, on the kink, the multiplier respond to a small change.
    def history_of(
        lattice: Lattice, found: History, mixing: jax.Array, shares: jax.Array
    ) -> History:
        return lattice.follow(jnp.where(mixing, shares[:, None], found.policy))

    def conditions(given: tuple, unknowns: jax.Array) -> jax.Array:
        lattice, (found, mixing, on_kink) = given
        shares, heard = jnp.split(unknowns, 2)
        history = history_of(lattice, found, mixing, shares)
        own, informative = social_gains(lattice, history, heard)
        indifference = jnp.where(mixing, own + heard[:, None] * informative, 0).sum(1)
        return jnp.concatenate(
            [
                jnp.where(mixing.any(1), indifference, shares),
                jnp.where(on_kink, history.loudness, heard),
            ]
        )

    unknowns = jnp.concatenate([jnp.where(mixing, found.policy, 0).sum(1), heard])
    shares, _ = jnp.split(as_root(conditions, (lattice, (found, mixing, on_kink)), unknowns), 2)
    return history_of(lattice, found, mixing, shares), _residual(fixed, found, heard)


def participation_slack(lattice: Lattice, policy: Table) -> tuple[jax.Array, jax.Array]:
    """By period, the least that any firm gains over a market that opens then; and a residual."""
    history = lattice.follow(policy)
    losses = lattice.losses(policy, history.reveal)

    def from_period(t: jax.Array) -> tuple[jax.Array, jax.Array]:
        outside, residual = market.equilibrium(lattice, (t, history.mass[t]))
        slack = lattice.losses(outside.policy, outside.reveal)[t] - losses[t]
        return jnp.where(history.mass[t] > 0, slack, jnp.inf).min(), residual

    slack, residuals = lax.map(from_period, jnp.arange(lattice.horizon))
    return slack, residuals.max()


def _ascend(lattice: Lattice) -> tuple[History, jax.Array]:
    """Projected gradient ascent from the market's policy, with a step size for every entry."""

    def climb(volume: Nodes, _: Nodes, row: tuple) -> tuple[Nodes, jax.Array]:
        policy, steps, own, informative = row

        def stepped(heard: jax.Array) -> Nodes:
            return (policy + steps * (own + heard * informative)).clip(0, 1)

        def excess(heard: jax.Array) -> jax.Array:
            return stepped(heard) @ volume - 1

        below, beyond = excess(jnp.ones(())) <= 0, excess(jnp.zeros(())) >= 0
        heard = lax.cond(
            below | beyond, lambda: below.astype(float), lambda: increasing_root(excess, 0.0, 1.0)
        )
        return stepped(heard), heard

    def step(loop: tuple) -> tuple:
        history, heard, steps, previous, _, count = loop
        own, informative = social_gains(lattice, history, heard)
        residual = _gaps(lattice, history, heard, own + heard[:, None] * informative)
        moved, heard = lattice.play(climb, (history.policy, steps, own, informative))
        move = moved.policy - history.policy
        steps = adapt(
            steps, move, previous, 1 / (_STEP_RANGE * lattice.unit), _STEP_RANGE / lattice.unit
        )
        return moved, heard, steps, move, residual, count + 1

    start = market.reply(lattice, market.search(lattice), None)
    steps, heard = jnp.full_like(start.policy, 1 / lattice.unit), (start.loudness < 1).astype(float)
    loop = start, heard, steps, jnp.zeros_like(steps), jnp.inf, 0
    return lax.while_loop(
        lambda loop: (loop[4] > 1e-13 * (1 + (loop[5] / 300) ** 2)) & (loop[5] < _PASSES),
        step,
        loop,
    )[:2]


def _residual(lattice: Lattice, history: History, heard: jax.Array) -> jax.Array:
    history = lattice.follow(history.policy)
    own, informative = social_gains(lattice, history, heard)
    return _gaps(lattice, history, heard, own + heard[:, None] * informative)


def _gaps(lattice: Lattice, history: History, heard: jax.Array, gain: Table) -> jax.Array:
    wrong_multiplier = abs(heard - (heard + 1 - history.loudness).clip(0, 1)).max()
    return jnp.maximum(unwillingness(lattice, history.policy, gain), wrong_multiplier)
