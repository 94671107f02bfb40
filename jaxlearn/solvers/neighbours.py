"""Start a planner's search from the solutions at nearby parameters, as a fine sweep allows.

The start is a polynomial through the last few solutions in a lane. On a fine grid it is already
within the tolerance, so the search has only to check it.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..core.kernels import whole_kernel
from .dynamics import Control, Dynamics, Rule, State

_KEPT = 4
_NEAR = 0.2  # the largest relative change in a parameter
_OFF_LINE = 1e-2  # the largest squared tangent of the angle between two steps
_MOST_WEIGHT = 1e5  # a polynomial that multiplied errors by more would do no good


class Guess(Rule):
    """A weighted sum of paths for the first `length` dates, and private choices after them."""

    controls: Float[Array, "slot date control"]
    weights: Float[Array, " slot"]
    length: Int[Array, ""]

    def __call__(self, dynamics: Dynamics, state: State, t: jax.Array) -> Control:
        known = self.weights @ self.controls[:, t]
        return jnp.where(
            (t < self.length) & jnp.isfinite(known), known, dynamics.private_choice(state)
        )


class Trail(NamedTuple):
    """The last problems that each lane solved, in slots that are used in turn."""

    points: Float[Array, "slot parameter lane"]
    controls: Float[Array, "slot date control lane"]
    lengths: Int[Array, "slot lane"]
    """How many dates are known; 0 if it failed."""
    added: Int[Array, ""]

    @classmethod
    def blank(cls, dynamics: Dynamics, rows: int) -> Self:
        parameters, lanes = _point(dynamics).shape
        paths = jnp.zeros((_KEPT, rows, math.prod(dynamics.control_shape), lanes))
        points = jnp.zeros((_KEPT, parameters, lanes))
        return cls(points, paths, jnp.zeros((_KEPT, lanes), int), jnp.zeros((), int))

    def guess(self, dynamics: Dynamics) -> Guess:
        weigh = whole_kernel(jax.vmap(_weigh, (-1, -1, -1, None), -1))
        return Guess(self.controls, *weigh(_point(dynamics), self.points, self.lengths, self.added))

    def extended(
        self, dynamics: Dynamics, controls: jax.Array, length: jax.Array, corrected: jax.Array
    ) -> "Trail":
        """A guess that was not `corrected` says nothing new, and its errors would add up."""
        new = _point(dynamics), controls, length

        def add(_: jax.Array, trail: Trail) -> Trail:
            slots = (x.at[self.added % _KEPT].set(y) for x, y in zip(trail, new, strict=False))
            return Trail(*slots, self.added + 1)  # type: ignore[call-arg]

        return jax.lax.fori_loop(0, corrected.astype(int), add, self)  # a branch would copy them


def _weigh(point: jax.Array, points: jax.Array, lengths: jax.Array, added: jax.Array) -> tuple:
    """Lagrange's weights on the slots, and the number of dates that all those with a weight know.

    From the latest back, a slot counts while they are near and lie ever further along one line.
    """
    age = (added - 1 - jnp.arange(_KEPT)) % _KEPT
    later, latest = age[:, None] > age, age == 0
    steps = jnp.where(point == points, 0, 2 * (point - points) / (abs(point) + abs(points)))
    last_step = jnp.where(latest[:, None], steps, 0).sum(0)
    along = (steps * last_step).sum(1)
    usable = (lengths > 0) & (abs(steps) <= _NEAR).all(1)
    usable &= (steps**2).sum(1) * (last_step**2).sum() <= (1 + _OFF_LINE) * along**2
    usable &= (~later | (along[:, None] > along)).all(1)
    used = usable & (~later | usable).all(1)
    others = used & (age[:, None] != age)
    weights = jnp.where(used, jnp.where(others, along / (along - along[:, None]), 1).prod(1), 0)
    weights = jnp.where(abs(weights).sum() < _MOST_WEIGHT, weights, latest)
    return weights, jnp.where(used, lengths, lengths.max()).min() * used.any()


def _point(dynamics: Dynamics) -> jax.Array:
    return jnp.concatenate(
        [x.reshape(-1, x.shape[-1]) for x in jax.tree.leaves(dynamics)], dtype=float
    )
