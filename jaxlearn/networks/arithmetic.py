"""Beliefs as probabilities, which are fast, or as their logarithms, which never underflow.

The rules are written once, on the operations that both have. States are on the last axis.
"""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from ..core.series import safe_log
from .weights import Weights


class Levels(NamedTuple):
    levels: jax.Array

    @classmethod
    def of(cls, probabilities: jax.Array) -> Self:
        return cls(probabilities)

    @property
    def logs(self) -> jax.Array:
        return safe_log(self.levels)

    def updated(self, likelihood: "Levels") -> "Levels":
        """Bayes' rule."""
        joint = self.levels * likelihood.levels
        return Levels(joint * (1 / joint.sum(-1, keepdims=True)))

    def averaged(self, weights: Weights, own: "Levels") -> "Levels":
        """Each agent's weighted average of her `own` belief and her neighbours' beliefs."""
        return Levels(weights.own * own.levels + weights.heard(self.levels))


class Logs(NamedTuple):
    logs: jax.Array

    @classmethod
    def of(cls, probabilities: jax.Array) -> Self:
        return cls(safe_log(probabilities))

    @property
    def levels(self) -> jax.Array:
        return jnp.exp(self.logs)

    def updated(self, likelihood: "Logs") -> "Logs":
        joint = self.logs + likelihood.logs
        joint -= lax.stop_gradient(joint).max(-1, keepdims=True)
        return type(self)(joint - jnp.log(jnp.exp(joint).sum(-1, keepdims=True)))

    def averaged(self, weights: Weights, own: "Logs") -> "Logs":
        """On one scale for each state, unless some agent's belief is too far below the highest."""
        top = lax.stop_gradient(jnp.maximum(self.logs, own.logs)).max(0)
        top = jnp.where(top == -jnp.inf, 0, top)
        heard, kept = (Levels(jnp.exp(x.logs - top)) for x in (self, own))
        (scaled,), least = heard.averaged(weights, kept), jnp.finfo(top.dtype).tiny ** 0.5
        usual = top + jnp.log(jnp.where(scaled > least, scaled, 1))
        by_link = functools.partial(self._averaged_by_link, weights, own)
        return type(self)(lax.cond((scaled > least).all(), lambda: usual, by_link))

    def _averaged_by_link(self, weights: Weights, own: "Logs") -> jax.Array:
        # The weights stay out of the logarithms, so a zero one keeps its derivative.
        weight, _, heard = weights.by_link(self.logs)
        top = jnp.maximum(
            jnp.where(weights.own > 0, own.logs, -jnp.inf),
            weights.max(jnp.where(weight > 0, heard, -jnp.inf)),
        )
        top = lax.stop_gradient(jnp.where(top == -jnp.inf, 0, top))
        from_others = weights.sum(weight * _bounded_exp(heard - weights.by_link(top)[1]))
        from_all = weights.own * _bounded_exp(own.logs - top) + from_others
        return top + safe_log(from_all)

    def pooled(self, weights: Weights) -> "Logs":
        """Weighted geometric means, in which 0 to the power 0 is 1."""
        ruled_out = self.logs == -jnp.inf
        vetoed = lax.stop_gradient(weights @ ruled_out.astype(self.logs.dtype)) > 0
        return Logs(jnp.where(vetoed, -jnp.inf, weights @ jnp.where(ruled_out, 0, self.logs)))


class FiniteLogs(Logs):
    """Nobody rules a state out, so there are no vetoes to pass on."""

    def pooled(self, weights: Weights) -> Logs:
        return FiniteLogs(weights @ self.logs)


def _bounded_exp(x: jax.Array) -> jax.Array:
    """Only a term with no weight can be large, and zero times it must be zero."""
    return jnp.exp(jnp.minimum(x, 0.5 * jnp.finfo(x.dtype).maxexp))
