"""Grids over a scalar state and over the controls, chosen from the problem alone."""

import itertools
import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..core import series
from ..core.kernels import one_kernel
from ..core.loops import stored
from .dynamics import Control, Dynamics, State

NODES = 1024
CANDIDATES_PER_AXIS = {1: 64, 2: 18, 3: 9, 4: 5, 5: 4}
"""For each number of controls that a global search can handle."""

_WIDEST = 1e12  # the grid stops this many times beyond the scale of the first state
_AT_BOUND = 40.0
_FARTHEST_INSIDE = 18.0

Coefficients = Float[Array, "node 3"]


class StateGrid(eqx.Module):
    """Nodes that are dense where the market goes, and thin out to cover all that is reachable.

    They are evenly spaced in `asinh((y - centre) / width)`, where y is the state, or its
    logarithm if it is never negative. `zoomed` then draws a third of them towards one point.
    """

    logarithmic: jax.Array
    centre: jax.Array
    width: jax.Array
    ends: jax.Array
    focus: jax.Array
    pull: jax.Array

    @classmethod
    def covering(cls, dynamics: Dynamics, starts: jax.Array, dates: jax.Array) -> Self:
        """A grid for the first `dates` periods from any of `starts`."""
        given = jnp.array([starts.min(), starts.max()])
        reached, usual = one_kernel(_explore)(dates, dynamics, given)
        logarithmic = (reached[0] >= 0) & (given[0] > 0)
        least = jnp.where(logarithmic, given[0] / _WIDEST, -jnp.inf)
        reached, usual = (_warp(logarithmic, jnp.maximum(x, least)) for x in (reached, usual))

        size = jnp.maximum(abs(given).max(), (usual[1] - usual[0]) / 2)
        width = jnp.where(logarithmic, 1.5, jnp.where(size > 0, size, 1) / 2)
        centre = (_warp(logarithmic, given).mean() + usual.mean()) / 2
        first, last = _asinh((reached - centre) / width)
        ends = jnp.array([first, jnp.maximum(last, first + 1e-6)])
        return cls(logarithmic, centre, width, ends, first, jnp.zeros(()))

    def zoomed(self, state: State) -> Self:
        """The same range, with nodes about ten times as dense around `state`."""
        focus, pull = self._stretched(state[0]), (self.ends[1] - self.ends[0]) / 4
        return eqx.tree_at(lambda grid: (grid.focus, grid.pull), self, (focus, pull))

    def states(self) -> Float[Array, "node 1"]:
        first, last = self._pulled(self.ends)
        evenly = jnp.linspace(first, last, NODES)
        half = (abs(evenly) - self._reach() - self.pull) / 2
        distance = half + jnp.sqrt(half**2 + abs(evenly) * self._reach())
        warped = self.centre + self.width * jnp.sinh(self.focus + jnp.sign(evenly) * distance)
        return jnp.where(self.logarithmic, jnp.exp(warped), warped)[:, None]

    def position(self, state: State) -> jax.Array:
        """The fractional index of a state; one off the grid counts as at its end."""
        first, last = self._pulled(self.ends)
        share = (self._pulled(self._stretched(state[0])) - first) / (last - first)
        return jnp.clip(share, 0, 1) * (NODES - 1)

    def _stretched(self, x: jax.Array) -> jax.Array:
        return _asinh((_warp(self.logarithmic, x) - self.centre) / self.width).clip(*self.ends)

    def _pulled(self, stretched: jax.Array) -> jax.Array:
        distance = stretched - self.focus
        return distance + self.pull * distance / (abs(distance) + self._reach())

    def _reach(self) -> jax.Array:
        return (self.ends[1] - self.ends[0]) / 80


def cell(position: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The node at or below a position, and the fraction of the way to the next."""
    # If XLA computed the position twice, rounding could put the two copies in different cells.
    position = stored(position)
    node = jnp.clip(position.astype(int), 0, NODES - 2)
    return node, position - node


def fit(values: Float[Array, " node"]) -> Coefficients:
    """A parabola for each cell. The lesser curvature of its two ends keeps kinks from ringing."""
    bends = jnp.pad(jnp.diff(values, 2), 1, "edge")
    left, right = bends[:-1], bends[1:]
    bend = jnp.where(
        jnp.sign(left) == jnp.sign(right), jnp.where(abs(left) < abs(right), left, right), 0
    )
    return jnp.stack([values[:-1], values[1:], bend], -1)


def interpolate(parabola: Any, fraction: jax.Array) -> jax.Array:
    low, high, bend = parabola
    return (1 - fraction) * low + fraction * high - fraction * (1 - fraction) / 2 * bend


def candidates(controls: int, per_axis: int) -> tuple[np.ndarray, np.ndarray]:
    """A product grid of the coordinates that `control_at` reads, and the gap around each point."""
    if per_axis > 9:
        reach = math.asinh(_FARTHEST_INSIDE / 2)
        inside = 2 * np.sinh(np.linspace(-reach, reach, per_axis - 2))
    else:
        inside = np.linspace(-1, 1, per_axis - 2) * (per_axis - 3) * 0.6
    gaps = np.gradient(inside) if per_axis > 3 else [1.0]
    axis, gaps = np.r_[-_AT_BOUND, inside, _AT_BOUND], np.r_[0, gaps, 0]
    points, widths = (list(itertools.product(x, repeat=controls)) for x in (axis, gaps))
    return np.array(points), np.array(widths)


def control_at(dynamics: Dynamics, state: State, coordinate: jax.Array) -> Control:
    """Map the real line onto the allowed controls, finely near each bound and exactly on it."""
    lower, upper = dynamics.bounds(state)
    has_lower, has_upper = jnp.isfinite(lower), jnp.isfinite(upper)
    odds = jnp.exp(coordinate)
    up = jnp.where(coordinate <= -_AT_BOUND, 0, odds)
    down = jnp.where(coordinate >= _AT_BOUND, 0, 1 / odds)
    between = jnp.where(down > 0, lower + (upper - lower) * up / (1 + up), upper)
    from_lower = jnp.where(has_upper, between, lower + up)
    return jnp.where(has_lower, from_lower, jnp.where(has_upper, upper - down, (up - down) / 4))


def _explore(dates: jax.Array, dynamics: Dynamics, given: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The range of states that some controls reach, and the range that the market visits."""
    controls = math.prod(dynamics.control_shape)
    coordinates, _ = candidates(controls, 7 if controls < 3 else 3)
    limit = _WIDEST * jnp.maximum(abs(given).max(), 1)

    def hull(ends: jax.Array, states: jax.Array) -> jax.Array:
        states = jnp.append(ends, jnp.where(jnp.isnan(states), ends[0], states)).clip(-limit, limit)
        return jnp.array([states.min(), states.max()])

    def tried(state: State, coordinate: Any) -> State:
        return dynamics.transition(state, control_at(dynamics, state, coordinate))

    def one_date(_: jax.Array, so_far: tuple) -> tuple:
        reached, usual, state = so_far
        state = dynamics.transition(state, dynamics.private_choice(state))
        origins = jnp.concatenate([reached, reached.mean(keepdims=True), given[:1]])[:, None]
        moved = jax.vmap(jax.vmap(tried, (None, 0)), (0, None))(origins, coordinates)
        return hull(hull(reached, moved), state), hull(usual, state), state

    return lax.fori_loop(0, dates, one_date, (given, given, given[:1]))[:2]


def _warp(logarithmic: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.where(logarithmic, series.log_of_positive(jnp.maximum(x, 1e-300)), x)


def _asinh(x: jax.Array) -> jax.Array:
    return jnp.sign(x) * series.log_of_positive(abs(x) + jnp.sqrt(1 + x * x))
