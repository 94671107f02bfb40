"""The public-belief step, and the value of waiting for it.

An observer who knows the agent's policy finds how likely each action is in each state,

    likelihood[state, action] = sum over signals of signal[state, s] * policy[s, action]

and multiplies the public belief by the column of the action that was taken. The models differ
only in the policy.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..core.domains import OneOf

TIE_RULES = OneOf(("own", "random", "low", "high", "herd"))
TIE_TOLERANCE = 1e-12
_TIE_TOLERANCE_FLOAT32 = 1e-5
_SUM_TOLERANCE = 1e-9


class Choice(NamedTuple):
    """What an agent does at one public belief. It is a constant to autodiff."""

    policy: jax.Array
    """The probability of each `[signal, action]`."""
    tied: jax.Array
    """Whether a signal that can occur leaves the agent indifferent."""


def best_reply(joint: jax.Array, payoff: jax.Array, tie: str, own: Any = None) -> Choice:
    """The selfish choice, given the probability of each `[state, signal]`.

    The agent mixes evenly over the best actions that the tie rule ranks highest. `own` is the
    action that each signal names, by default the one with its number.
    """
    joint, payoff = lax.stop_gradient((joint, payoff - payoff.min()))
    chance, actions = joint.sum(0), jnp.arange(payoff.shape[1])
    slack = tolerance(payoff) * payoff.max()
    best = _near_top(joint.T @ payoff, slack * chance[:, None])
    if tie == "herd":
        chosen = best & _near_top(jnp.where(best, joint.sum(1) @ payoff, -1), slack)
    else:
        own = jnp.arange(len(chance)) if own is None else own
        priority = {"own": actions == own[:, None], "random": 0, "low": -actions, "high": actions}
        chosen = _near_top(jnp.where(best, 1 * priority[tie], -len(actions)), 0)
    policy = chosen.astype(joint.dtype) / chosen.sum(1, keepdims=True)
    return Choice(policy, ((best.sum(1) > 1) & (chance > 0)).any())


def is_optimal(payoff: jax.Array) -> jax.Array:
    """Whether each `[state, action]` would be chosen by an agent who knew the state."""
    return _near_top(payoff, tolerance(payoff) * (payoff.max() - payoff.min()))


def updated(belief: jax.Array, likelihood: jax.Array) -> jax.Array:
    """Bayes' rule on the last axis. A state that is still possible never rounds to zero."""
    joint = belief * likelihood
    total = joint.sum(-1, keepdims=True)
    least = jnp.finfo(joint.dtype).tiny ** 0.5
    return jnp.where(joint > 0, jnp.maximum(joint / jnp.where(total > 0, total, 1), least), 0)


def waiting_value(gains: jax.Array, discount: jax.Array) -> jax.Array:
    """What it is worth to wait, and then invest only after the observations that make it pay.

    `gains[o]` is the payoff from investing, times the indicator of observation o, in expectation.
    """
    return discount * jnp.where(gains > 0, gains, 0).sum()


def log_binomial(k: Any, n: Any, most: int, log_p: jax.Array, log_rest: jax.Array) -> jax.Array:
    """The log chance of k successes in n <= `most` trials, from those of a success and a miss."""
    possible = (k <= n) & ((k == 0) | (log_p > -jnp.inf)) & ((k == n) | (log_rest > -jnp.inf))
    log_p, log_rest = (jnp.where(x == -jnp.inf, 0, x) for x in (log_p, log_rest))
    log_factorials = jnp.array([math.lgamma(i + 1) for i in range(most + 1)], log_p.dtype)
    whole, part, rest = (log_factorials.take(x, mode="clip") for x in (n, k, n - k))
    ways = whole - part - rest
    return jnp.where(possible, ways + k * log_p + (n - k) * log_rest, -jnp.inf)


def sums_to_one(probabilities: jax.Array) -> jax.Array:
    return abs(probabilities.sum(-1) - 1) <= _SUM_TOLERANCE


def two_states(prior: jax.Array) -> jax.Array:
    return jnp.stack([1 - prior, prior])


def binary_signal(accuracy: jax.Array) -> jax.Array:
    """The law `[state, signal]` of a signal that names the state with this probability."""
    return jnp.stack([two_states(accuracy)[::-1], two_states(accuracy)])


def adoption_payoff(cost: jax.Array) -> jax.Array:
    """By `[state, action]`: rejecting pays 0, and adopting pays the state less the cost."""
    return jnp.outer(jnp.stack([-cost, 1 - cost]), jnp.arange(2))


def tolerance(like: jax.Array) -> float:
    """The relative gap within which two payoffs are tied."""
    return _TIE_TOLERANCE_FLOAT32 if like.dtype == jnp.float32 else TIE_TOLERANCE


def _near_top(values: jax.Array, slack: Any) -> jax.Array:
    return values >= values.max(-1, keepdims=True) - slack
