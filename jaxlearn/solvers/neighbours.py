"""Start a planner's search from the solutions at nearby parameters, as a fine sweep allows."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .dynamics import Control, Dynamics, Rule, State

_NEAR = 0.2  # the largest relative change in a parameter


class Guess(Rule):
    """Given controls for the first `length` dates, and private choices after them."""

    controls: Float[Array, "date control"]
    length: Int[Array, ""]

    def __call__(self, dynamics: Dynamics, state: State, t: jax.Array) -> Control:
        return jnp.where(t < self.length, self.controls[t], dynamics.private_choice(state))


class Trail(NamedTuple):
    """The last problem that each lane solved, and the step that led to it."""

    point: Float[Array, "parameter lane"]
    controls: Float[Array, "date control lane"]
    length: Int[Array, " lane"]
    """How many dates are known; 0 if it failed."""
    step: Float[Array, "parameter lane"]
    change: Float[Array, "date control lane"]
    """In the controls, over that step."""

    @classmethod
    def blank(cls, dynamics: Dynamics, rows: int, controls: int) -> Self:
        point = jnp.zeros_like(_point(dynamics))
        path = jnp.zeros((rows, controls, point.shape[-1]))
        return cls(point, path, jnp.zeros(point.shape[-1], int), point, path)

    def guess(self, dynamics: Dynamics) -> Guess:
        """The last solution, moved on along the line through the last two."""
        step = self._step_to(dynamics)
        along = (step * self.step).sum(0) / (self.step**2).sum(0)
        ahead = jnp.where(abs(along) <= 2, along, 0) * self.change
        return Guess(self.controls + ahead, jnp.where(self._is_near(step), self.length, 0))

    def extended(self, dynamics: Dynamics, controls: jax.Array, length: jax.Array) -> "Trail":
        step = self._step_to(dynamics)
        joined = self._is_near(step) & (self.length > 0)
        change = jnp.where(
            jnp.arange(len(controls))[:, None, None] < self.length, controls - self.controls, 0
        )
        return Trail(_point(dynamics), controls, length, jnp.where(joined, step, 0), change)

    def _step_to(self, dynamics: Dynamics) -> jax.Array:
        point = _point(dynamics)
        size = abs(point) + abs(self.point)
        return jnp.where(point == self.point, 0, 2 * (point - self.point) / size)

    def _is_near(self, step: jax.Array) -> jax.Array:
        return (abs(step) <= _NEAR).all(0)


def _point(dynamics: Dynamics) -> jax.Array:
    return jnp.concatenate(
        [x.reshape(-1, x.shape[-1]) for x in jax.tree.leaves(dynamics)], dtype=float
    )
