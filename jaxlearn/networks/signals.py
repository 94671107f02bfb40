"""Private signals: their laws, and the checks on laws and on observed values."""

import functools
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError
from ..core.flexible import as_floats
from ..core.loops import stored
from ..core.tracing import holds_tracer, is_tracer
from ..core.unroll import MAX_ENTRIES
from ..simulation.distributions import Discrete
from .checks import TOLERANCE, require_probabilities, rescaled, sums_to_one, totals

_FEW_SIGNALS = 8


class Independent(Discrete):
    """A signal for each agent, from probabilities with axes `[agent, signal]`."""

    probabilities: jax.Array
    requirement: ClassVar = "the model checks its likelihoods"

    def full_shape(self) -> tuple[int, ...]:
        return self.probabilities.shape[:1]

    def sample(self, noise: jax.Array) -> jax.Array:
        return _inverse(self.probabilities, noise)

    def log_probability(self, value: jax.Array) -> jax.Array:
        return jnp.log(of_own_signal(self.probabilities[:, None], value))

    def outcomes(self) -> int:
        return self.probabilities.shape[-1]

    def is_valid(self) -> jax.Array:
        return jnp.array(True)


class Correlated(Independent):
    """All the signals at once, from probabilities with an axis for each agent."""

    def full_shape(self) -> tuple[int, ...]:
        return (self.probabilities.ndim,)

    def sample(self, noise: jax.Array) -> jax.Array:
        below = self.probabilities.ravel().cumsum()
        profile = jnp.searchsorted(below / below[-1], noise[0]).clip(max=below.size - 1)
        return jnp.stack(jnp.unravel_index(profile, self.probabilities.shape))

    def log_probability(self, value: jax.Array) -> jax.Array:
        return jnp.log(self.probabilities[tuple(value)])


def of_own_signal(table: jax.Array, signals: jax.Array) -> jax.Array:
    """`table[i, k, signals[i]]`, with axes `[agent, state]`. The table must be finite."""
    if table.shape[-1] > _FEW_SIGNALS:
        return jnp.take_along_axis(table, signals[:, None, None].astype(int), -1)[..., 0]
    # Looking up does not vectorise, and a comparison can become a branch that is mispredicted.
    seen, count = signals.astype(table.dtype)[:, None], table.shape[-1]
    nearness = (1 - abs(seen - s) for s in range(count))
    chosen = (1 - seen, seen) if count == 2 else ((x + abs(x)) / 2 for x in nearness)
    return functools.reduce(jnp.add, (x * table[..., s] for s, x in enumerate(chosen)))


def marginals(joint: Any) -> Any:
    """The likelihoods `[agent, state, signal]` that a joint law implies."""
    axes = set(range(1, joint.ndim))
    xp = jnp if is_tracer(joint) else np
    return xp.stack([xp.asarray(joint).sum(tuple(axes - {axis})) for axis in sorted(axes)])


def as_probabilities(name: str, value: Any) -> jax.Array:
    """A float array. Rows that sum to 1 only in single precision are made exact."""
    array = as_floats(name, value)
    if is_tracer(array):
        return array
    if array.ndim and array.size and sums_to_one(sums := totals(array)).all():
        array = rescaled(array, sums[..., None])
    with jax.ensure_compile_time_eval():
        return jax.device_put(array)


def all_or_no_states(likelihoods: Any) -> Any:
    """Whether each signal is possible in every state or, as padding, in none."""
    possible = likelihoods > 0
    return possible == possible[..., :1, :]


def check_likelihoods(likelihoods: np.ndarray) -> None:
    require_probabilities("likelihoods", likelihoods)
    if likelihoods.min() == 0 and not (fine := all_or_no_states(likelihoods)).all():
        *agent, _, signal = np.argwhere(~fine)[0]
        raise InputError(
            f"Signal {signal}{''.join(f' of agent {i}' for i in agent)} is impossible in some "
            "states but not in all. Likelihoods must be positive, except for a signal that an "
            "agent never sees."
        )


def check_joint(joint: np.ndarray, likelihoods: np.ndarray) -> None:
    require_probabilities("joint", joint.reshape(len(joint), -1))
    implied = marginals(joint)
    for agent, state, signal in np.argwhere(abs(implied - likelihoods) > TOLERANCE):
        raise InputError(
            f"joint gives agent {agent} signal {signal} in state {state} with probability "
            f"{implied[agent, state, signal]:.10g}, which does not match likelihoods."
        )


def checked_signals(signals: Any, likelihoods: Any, agents: int) -> Any:
    """Whole numbers with axes `[..., period, agent]` that each agent can see."""
    traced, outcomes = holds_tracer(signals), likelihoods.shape[-1]
    array = signals if eqx.is_array(signals) else as_floats("signals", signals)
    if array.ndim < 2 or array.shape[-1] != agents:
        raise InputError(
            f"signals needs a row for each period and a column for each of the {agents:,} agents, "
            f"not shape {array.shape}."
        )
    if traced:
        return array.astype(int)
    array = np.asarray(array)
    fine = np.isin(array, range(outcomes))
    if fine.all() and not is_tracer(likelihoods):
        seen = np.broadcast_to(np.asarray(likelihoods)[..., 0, :] > 0, (agents, outcomes))
        fine = fine if seen.all() else seen[np.arange(agents), array.astype(int)]
    if not fine.all():
        at = np.unravel_index(np.argmin(fine), fine.shape)
        raise InputError(
            f"signals[{', '.join(map(str, at))}] is {array[at]}, which agent {at[-1]} cannot see. "
            f"Signals are whole numbers from 0 to {outcomes - 1} with a positive likelihood."
        )
    return array.astype(_dtype(outcomes))


def _inverse(probabilities: jax.Array, noise: jax.Array) -> jax.Array:
    outcomes = probabilities.shape[-1]
    below = probabilities.cumsum(-1)
    below /= below[:, -1:]  # so that rounding cannot reach the padding
    if outcomes > _FEW_SIGNALS:
        return (below[:, :-1] < noise[:, None]).sum(-1).astype(_dtype(outcomes))
    passed = (below[:, signal] < noise for signal in range(outcomes - 1))
    signals = functools.reduce(jnp.add, passed, jnp.zeros(noise.shape, _dtype(outcomes)))
    return stored(signals) if signals.size > MAX_ENTRIES else signals  # a byte, not a float, each


def _dtype(outcomes: int) -> Any:
    return np.int8 if outcomes <= 128 else np.int32
