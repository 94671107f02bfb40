"""Gains: the weight that a learner gives to the newest observation."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from ..core.model import Model, Real, parameter


class Gain(Model):
    """A sequence of gains. Subclass it to write your own."""

    @abc.abstractmethod
    def __call__(self, t: Any) -> jax.Array:
        """The gain on observation number t = 1, 2, ..., between 0 and 1."""

    def limit(self) -> Any:
        """What the gain tends to."""
        return 0.0

    def clock(self, periods: int) -> jax.Array:
        """The time on the mean ODE's clock after each period: the sum of the gains so far."""
        return jnp.cumsum(jax.vmap(self)(jnp.arange(1, periods + 1)))


class DecreasingGain(Gain):
    """The gain 1 / (t + offset), which weighs all observations alike, as least squares does."""

    offset: Real = parameter(2.0, "(0, inf)", "number of observations that the prior is worth")

    def __call__(self, t: Any) -> jax.Array:
        return 1 / (t + self.offset)


class ConstantGain(Gain):
    """A constant gain, which discounts old observations geometrically and never settles."""

    value: Real = parameter(0.05, "(0, 1)", "weight on the newest observation")

    def __call__(self, t: Any) -> jax.Array:
        return jnp.broadcast_to(self.value, jnp.shape(t))

    def limit(self) -> jax.Array:
        return self.value


class AgeGain(Gain):
    """Malmendier and Nagel's gain theta / age, by which the young respond more than the old.

    With theta = 1 a lifetime's observations weigh alike; above 1, recent ones weigh more.
    """

    theta: Real = parameter(3.0, "(0, inf)", "gain times age")
    ceiling: Real = parameter(0.5, "(0, 1)", "the gain in infancy")

    def __call__(self, t: Any) -> jax.Array:
        return jnp.minimum(self.theta / t, self.ceiling)


def gain_field(**options: Any) -> Any:
    return eqx.field(default_factory=DecreasingGain, **options)


def gain_conditions(gain: Any) -> dict[str, bool]:
    return {"a gain such as DecreasingGain(2) or ConstantGain(0.05)": isinstance(gain, Gain)}
