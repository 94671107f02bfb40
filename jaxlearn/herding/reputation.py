"""Herding to protect a reputation."""

from typing import ClassVar

import jax.numpy as jnp

from ..core.model import Model, Real, parameter
from .beliefs import TIE_TOLERANCE, two_states
from .results import Outcome, solve


class ReputationalHerding(Model):
    """Reputational herding (after Scharfstein and Stein): smart managers tend to err together.

    Two managers forecast one of two equally likely states in turn. Nobody knows who is smart. A
    smart signal is right with probability `signal_accuracy` and any other is noise. Each is paid
    the market's belief that they are smart, once the state and both forecasts are known.
    """

    smart: Real = parameter(0.5, "(0, 1)", "probability that a manager is smart")
    signal_accuracy: Real = parameter(0.75, "(0.5, 1)", "probability that a smart signal is right")
    correlation: Real = parameter(0.5, "[0, 1]", "probability that smart managers share a signal")

    labels: ClassVar = {"gains": "The follower's gain from copying"}
    drawn_together: ClassVar = {"gains": ("imitation_gain", "herd_margin")}
    axes: ClassVar = {"reputation": ("leader_right", "follower_right")}

    def market(self) -> Outcome:
        """Whether the second manager can be truthful, and can always copy, in equilibrium.

        The gain from copying against one's signal is `imitation_gain` if the market expects the
        truth, and `herd_margin` if it expects copying and reads dissent as a contrary signal.
        """
        return solve(ReputationalHerding._market, self)

    def _market(self) -> tuple:
        h, rho, f = self.smart, self.correlation, two_states(self.signal_accuracy)
        both_smart = rho * jnp.diag(f) + (1 - rho) * jnp.outer(f, f)
        smart = h**2 * both_smart + h * (1 - h) * f / 2
        dumb = h * (1 - h) * f[:, None] / 2 + (1 - h) ** 2 / 4
        reputation = smart / (smart + dumb)
        # A follower whose signal contradicts the leader's finds the states equally likely.
        copying, dissent = jnp.trace(reputation) / 2, jnp.trace(reputation[::-1]) / 2
        outputs = {
            "imitation_gain": copying - dissent,
            "herd_margin": h - dissent,
            "truthful_equilibrium": copying - dissent <= TIE_TOLERANCE,
            "herding_equilibrium": h - dissent >= -TIE_TOLERANCE,
            "reputation": reputation,
            "tied": abs(copying - dissent) <= TIE_TOLERANCE,
        }
        return {}, outputs, abs((smart + dumb).sum() - 1)
