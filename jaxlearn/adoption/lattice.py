"""The lattice of beliefs, and what any policy implies on it.

A firm that has seen k more high outputs than low ones is at node k. Arrays have axes
`[period, node]`, with k from -(horizon - 1) up, and are conditional on no revelation so far.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..core.loops import stored

Nodes = Float[Array, " node"]
Table = Float[Array, "period node"]
ROUNDING = 1e-11


class History(NamedTuple):
    """A policy and what it brings about, with a row per period."""

    policy: Table
    mass: Table
    """The share of firms at each node, averaged over the two states."""
    loudness: Float[Array, " period"]
    """The probability that aggregate output reveals the state, before it is capped at 1."""

    @property
    def reveal(self) -> jax.Array:
        # Exactly at the cap the derivative is the one from below, as it is for firms at a tie.
        loudness = self.loudness - lax.stop_gradient(jnp.maximum(self.loudness - 1, 0))
        return jnp.where(self.loudness < 1 + ROUNDING, loudness, 1)


class Lattice(eqx.Module):
    prior: jax.Array
    accuracy: jax.Array
    discount: jax.Array
    gains: jax.Array
    """The risky technology's expected shortfall in the low state, and its gain in the high."""
    widths: Float[Array, " period"]
    belief: Nodes
    doubt: Nodes
    """1 - belief, without its cancellation."""

    @classmethod
    def of(cls, model: Any) -> "Lattice":
        accuracy, widths = model.signal_accuracy, jnp.broadcast_to(model.noise_width, model.horizon)
        nodes = jnp.zeros(2 * model.horizon - 1)
        lattice = cls(
            model.prior, accuracy, model.discount, jnp.array(model.gains()), widths, nodes, nodes
        )
        return lattice.centred(jax.scipy.special.logit(model.prior))

    def centred(self, log_odds: jax.Array) -> "Lattice":
        """The lattice whose node 0 has these log odds of the high state."""
        at = log_odds + self.nodes * jax.scipy.special.logit(self.accuracy)
        return eqx.tree_at(
            lambda x: (x.belief, x.doubt), self, (jax.nn.sigmoid(at), jax.nn.sigmoid(-at))
        )

    @property
    def horizon(self) -> int:
        return len(self.widths)

    @property
    def nodes(self) -> np.ndarray:
        return np.arange(1 - self.horizon, self.horizon)

    @property
    def reachable(self) -> jax.Array:
        return jnp.abs(self.nodes) <= jnp.arange(self.horizon)[:, None]

    @property
    def unit(self) -> jax.Array:
        """The scale of all payoffs."""
        return self.gains.sum()

    @property
    def myopic(self) -> Nodes:
        """This period's expected gain from adopting; a tie is exactly 0."""
        gain = self.belief * self.gains[1] - self.doubt * self.gains[0]
        return gain - lax.stop_gradient(jnp.where(abs(gain) < 1e-13 * self.unit, gain, 0))

    @property
    def rises(self) -> Nodes:
        """The probability that an adopter's output is high."""
        return self.belief * self.accuracy + self.doubt * (1 - self.accuracy)

    @property
    def likelihoods(self) -> Float[Array, "low_or_high node"]:
        """A node's mass in each state, per unit of its expected mass; this is Bayes' rule."""
        return jnp.stack([self.doubt / (1 - self.prior), self.belief / self.prior])

    @property
    def voice(self) -> Nodes:
        """The gap that a unit of adopters opens between the two states' aggregate outputs."""
        return self.gains @ self.likelihoods

    def after_adopting(self, later: Nodes) -> Nodes:
        """The expectation of next period's values for a firm that adopts and sees its output."""
        # The two end nodes are reached only in the last period, so what they read is never used.
        padded = jnp.pad(later, 1)
        return self.rises * padded[2:] + (1 - self.rises) * padded[:-2]

    def play(
        self, choose: Callable, rows: Any, restart: tuple | None = None
    ) -> tuple[History, Any]:
        """Run forwards with `policy, extra = choose(volume, louder, rows[t])`; stack the extras.

        `volume` is what a node adds to the chance of revelation if all its firms adopt, and
        `louder` what all higher nodes add. `restart` is a period and the masses to begin it with.
        """
        voice, rises = self.voice, self.rises
        voice_above = jnp.roll(voice, -1)

        def begin(mass: Nodes) -> tuple[Nodes, Nodes]:
            return mass, above(mass * voice)

        def period(carry: tuple, now: tuple) -> tuple[tuple, tuple]:
            t, per_output, row = now
            mass, higher = (
                jax.tree.map(partial(jnp.where, t == restart[0]), again, carry)
                if restart
                else carry
            )
            policy, extra = choose(mass * voice * per_output, higher * per_output, row)
            adopters = stored(policy * mass)
            from_below = jnp.pad(adopters * rises, 1)[:-2]
            from_above = jnp.pad(adopters * (1 - rises), 1)[2:]
            # Voice is a martingale, so its sum over higher nodes changes only by those who cross.
            # That spares a cumulative sum, which would take most of the time.
            higher += adopters * rises * voice_above - from_above * voice
            loudness = (adopters * voice).sum() * per_output
            return (mass - adopters + from_below + from_above, higher), (
                History(policy, mass, loudness),
                extra,
            )

        again = restart and begin(restart[1])
        dates = jnp.arange(self.horizon), 1 / (2 * self.widths), rows
        return lax.scan(period, begin(jnp.asarray(self.nodes == 0, float)), dates)[1]

    def follow(self, policy: Table) -> History:
        return self.play(lambda _, __, row: (row, None), policy)[0]

    def losses(self, policy: Table, reveal: jax.Array) -> Table:
        """A firm's expected loss against full information, from each period on; then a row of 0."""

        def period(later: Nodes, row: tuple) -> tuple[Nodes, Nodes]:
            adopts, revealed = row
            ahead = later + adopts * (self.after_adopting(later) - later)
            now = (
                self.belief * self.gains[1]
                - adopts * self.myopic
                + self.discount * (1 - revealed) * ahead
            )
            return now, now

        end = jnp.zeros_like(self.belief)
        return jnp.vstack([lax.scan(period, end, (policy, reveal), reverse=True)[1], end])

    def mixing(self, history: History) -> jax.Array:
        """A mask of the one occupied node in each period, if any, whose firms randomise."""
        depth = jnp.where(history.mass > 0, jnp.minimum(history.policy, 1 - history.policy), 0)
        least = 1e-9 * jnp.minimum(self.widths / self.unit, 1)[:, None]
        return (jnp.arange(depth.shape[1]) == depth.argmax(1)[:, None]) & (depth > least)


def above(values: Nodes) -> Nodes:
    """The sum over all higher nodes."""
    return jnp.append(lax.cumsum(values[1:], reverse=True), 0)


def share(wanted: jax.Array, room: jax.Array) -> jax.Array:
    """`wanted / room` held within [0, 1], safe in value and gradient when `room` is 0."""
    inside = (wanted > 0) & (wanted < room)
    return jnp.where(inside, wanted / jnp.where(inside, room, 1), wanted > 0)


def unwillingness(lattice: Lattice, policy: Table, gain: Table) -> jax.Array:
    """How far a policy is from adopting exactly where `gain` is positive."""
    gaps = abs(policy - (policy + gain / lattice.unit).clip(0, 1))
    return jnp.where(lattice.reachable, gaps, 0).max()
