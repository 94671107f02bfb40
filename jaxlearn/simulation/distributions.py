"""The distributions that a process may draw from. Parameters broadcast against `shape`."""

import abc
import functools
import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp

from .generator import normal_pair

_FEW_OUTCOMES = 24
_NEVER = 40.0  # an outcome with these log odds against it is rarer than the least uniform


def _as_shape(shape: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, tuple | list) else (shape,)


def _real(default: Any) -> Any:
    return eqx.field(default=default, converter=jnp.asarray)


class Distribution(eqx.Module):
    """Independent entries, each made from one number of standard noise."""

    shape: tuple[int, ...] = eqx.field(static=True, default=(), converter=_as_shape, kw_only=True)
    requirement: ClassVar[str]

    def full_shape(self) -> tuple[int, ...]:
        return jnp.broadcast_shapes(self.shape, *(x.shape for x in jax.tree.leaves(self)))

    @staticmethod
    def noise(u: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Standard noise for two periods, from two uniforms."""
        return u, v

    @abc.abstractmethod
    def sample(self, noise: jax.Array) -> jax.Array: ...

    @abc.abstractmethod
    def is_valid(self) -> jax.Array:
        """Whether the parameters meet `requirement`."""


class Discrete(Distribution):
    """A sample has no derivative, so Monte Carlo gradients use that of its probability."""

    @abc.abstractmethod
    def log_probability(self, value: jax.Array) -> jax.Array: ...

    @abc.abstractmethod
    def outcomes(self) -> int:
        """How many values a sample can take, counting from 0."""


class Normal(Distribution):
    mean: Any = _real(0.0)
    sd: Any = _real(1.0)
    requirement: ClassVar = "sd must not be negative"
    noise = staticmethod(normal_pair)

    def sample(self, noise: jax.Array) -> jax.Array:
        return self.mean + self.sd * noise

    def is_valid(self) -> jax.Array:
        return ~(self.sd < 0)


class Uniform(Distribution):
    low: Any = _real(0.0)
    high: Any = _real(1.0)
    requirement: ClassVar = "low must not exceed high"

    def sample(self, noise: jax.Array) -> jax.Array:
        return self.low + (self.high - self.low) * noise

    def is_valid(self) -> jax.Array:
        return ~(self.low > self.high)


class Bernoulli(Discrete):
    """True with the given probability."""

    probability: Any = _real(0.5)
    requirement: ClassVar = "probability must be in [0, 1]"

    def sample(self, noise: jax.Array) -> jax.Array:
        return noise < self.probability

    def log_probability(self, value: jax.Array) -> jax.Array:
        return jnp.log(jnp.where(value, self.probability, 1 - self.probability))

    def outcomes(self) -> int:
        return 2

    def is_valid(self) -> jax.Array:
        return (self.probability >= 0) & (self.probability <= 1)


class Categorical(Discrete):
    """An index into the last axis of `logits`, with odds `exp(logits)`; `-inf` rules one out."""

    logits: Any = eqx.field(converter=jnp.atleast_1d)
    requirement: ClassVar = "the largest logit must be finite"

    def full_shape(self) -> tuple[int, ...]:
        return jnp.broadcast_shapes(self.shape, self.logits.shape[:-1])

    def sample(self, noise: jax.Array) -> jax.Array:
        if self.outcomes() <= _FEW_OUTCOMES:
            so_far = self._running_odds()
            return _passed(so_far, noise * so_far[..., -1])
        odds = jnp.exp(self._below_top())
        # XLA's long running sums are slow, so pick a block of outcomes, and then one within it.
        size = math.isqrt(odds.shape[-1] - 1) + 1
        padded = jnp.pad(odds, [(0, 0)] * (odds.ndim - 1) + [(0, size**2 - odds.shape[-1])])
        blocks = padded.reshape(*odds.shape[:-1], size, size)
        so_far = blocks.sum(-1).cumsum(-1)
        target = noise * so_far[..., -1]
        block = _passed(so_far, target)
        rest = target - jnp.where(so_far < target[..., None], so_far, 0).max(-1)
        within = (
            jnp.where((block[..., None] == jnp.arange(size))[..., None], blocks, 0)
            .sum(-2)
            .cumsum(-1)
        )
        return size * block + _passed(within, jnp.minimum(rest, within[..., -1]))

    def log_probability(self, value: jax.Array) -> jax.Array:
        chosen = value[..., None] == jnp.arange(self.logits.shape[-1])
        logits = self._below_top()
        return jnp.where(chosen, logits, 0).sum(-1) - jnp.log(jnp.exp(logits).sum(-1))

    def is_valid(self) -> jax.Array:
        # The total that `sample` needs anyway is NaN unless the largest logit is finite.
        few = self.outcomes() <= _FEW_OUTCOMES
        return jnp.isfinite(self._running_odds()[..., -1] if few else self._top())

    def outcomes(self) -> int:
        return self.logits.shape[-1]

    def _running_odds(self) -> jax.Array:
        """Against the first outcome, which saves an exponential. Bad logits make the total NaN."""
        first, rest = jnp.split(self._below_top(), [1], -1)
        lift = jnp.where(first < -_NEVER, _NEVER, -first)
        return jnp.concatenate([1 + (lift - lift), jnp.exp(rest + lift)], -1).cumsum(-1)

    def _below_top(self) -> jax.Array:
        return self.logits - self._top()[..., None]

    def _top(self) -> jax.Array:
        logits = jax.lax.stop_gradient(self.logits)
        if self.outcomes() > _FEW_OUTCOMES:
            return logits.max(-1)
        # `max` takes five operations, for the sake of NaN and of the sign of zero.
        return functools.reduce(lambda a, b: jnp.where(a > b, a, b), jnp.unstack(logits, axis=-1))


def _passed(so_far: jax.Array, target: jax.Array) -> jax.Array:
    """The first place at which a running sum reaches `target`."""
    return (so_far[..., :-1] < target[..., None]).sum(-1)
