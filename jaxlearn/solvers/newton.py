"""The path optimiser: Newton's method, one date at a time (differential dynamic programming).

A backward pass expands the value function along the current path and finds the best correction
to each control; a forward pass applies the corrections. Everything is in current value, so date
10,000 is solved as accurately as date 0. Arrays here have a last axis of lanes, except inside
the `_step` functions, which see one problem.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from . import lanes
from .dynamics import Control, Dynamics, State
from .lanes import Rows
from .riccati import Affine, Quadratic, solve_definite, substitute

TOLERANCE = 1e-10
MAX_ITERATIONS = 200
_SMALLEST_STEP = 1e-9
_SETTLED = 1e-5  # a smaller correction changes welfare by too little for a line search to judge
_NEAR_ZERO = 1e-5  # below this size, a control's error counts absolutely


class Review(NamedTuple):
    """What the backward pass learns about the path from some date on."""

    ahead: Quadratic
    """The value function, if the later corrections are made."""
    residual: jax.Array
    """The largest relative correction; those after the last returned date are discounted."""
    unsettled: jax.Array
    """The first date that needs more than a polish, or 0."""


def improve(
    dynamics: Dynamics, path: Rows, length: jax.Array, periods: int
) -> tuple[Rows, jax.Array]:
    """Climb from `path` to a local optimum; return it with its residual."""
    (rows, _, count), ((n,), (m,)) = path.buffer.shape, path.shapes
    zero = jnp.zeros(count)
    end = Quadratic(jnp.zeros((n, count)), jnp.zeros((n, n, count)))
    start = Review(end, zero, jnp.zeros(count, int))

    backward_step = functools.partial(_backward_step, periods=periods)

    def iterate(loop: tuple) -> tuple:
        path, plan, _, active, iteration = loop
        review, plan = lanes.scan(
            backward_step, dynamics, start, length, read=path, write=plan, reverse=True
        )
        active &= (review.residual > TOLERANCE) & (iteration < MAX_ITERATIONS)
        path, moved = _line_search(dynamics, path, plan, review, active, length)
        return path, plan, review.residual, moved, iteration + 1

    plan = Rows.blank(rows, count, (n,), (m,), (m,), (m, n))
    loop = path, plan, zero, jnp.ones(count, bool), 0
    path, _, residual, _, _ = lax.while_loop(lambda loop: loop[3].any(), iterate, loop)
    return path, residual


def _backward_step(
    dynamics: Dynamics, later: Review, row: tuple[State, Control], t: jax.Array, periods: int
) -> tuple[Review, tuple]:
    state, control = row
    n, discount, point = len(state), dynamics.discount, jnp.concatenate(row)

    def hamiltonian(point: jax.Array) -> jax.Array:
        price = discount * later.ahead.slope
        return dynamics.payoff(point[:n], point[n:]) + price @ dynamics.transition(
            point[:n], point[n:]
        )

    push = jax.jacfwd(lambda point: dynamics.transition(point[:n], point[n:]))(point)
    objective = Quadratic(
        jax.grad(hamiltonian)(point),
        jax.hessian(hamiltonian)(point) + push.T @ (discount * later.ahead.curvature) @ push,
    )
    move, bend, error = _best_move(dynamics, objective, state, control)
    ahead = substitute(objective, move)

    residual = jnp.maximum(error, jnp.where(t < periods - 1, 1, discount) * later.residual)
    unsettled = (t < periods) & (jnp.where(t < periods - 1, error, residual) > _SETTLED)
    review = Review(
        Quadratic(ahead.slope, ahead.curvature + bend),
        residual,
        jnp.where(unsettled, t, later.unsettled),
    )
    return review, (state, control, *move)


def _best_move(
    dynamics: Dynamics, objective: Quadratic, state: State, control: Control
) -> tuple[Affine, jax.Array, jax.Array]:
    """A projected Newton step, the curvature that active bounds add, and its relative size."""
    n = len(state)
    slope = objective.slope[n:]
    cross, curvature = objective.curvature[n:, :n], objective.curvature[n:, n:]
    steepness = abs((curvature * jnp.eye(len(control))).sum(1))

    def bound(state: State) -> Control:
        lower, upper = dynamics.bounds(state)
        return jnp.where(slope > 0, upper, lower)

    # A control is held at the bound that it heads for if its own Newton step would get there.
    gap = bound(state) - control
    held = abs(slope) >= steepness * abs(gap)
    follow = jnp.where(held[:, None], jax.jacfwd(bound)(state), 0)
    bend = jax.hessian(lambda state: jnp.where(held, slope, 0) @ bound(state))(state)

    free_block = jnp.where(held[:, None] | held[None], jnp.eye(len(control)), -curvature)
    pulls = jnp.where(held[:, None], 0, jnp.column_stack([slope, cross + curvature @ follow]))
    steps, concave = solve_definite(free_block, pulls)
    move = Affine(jnp.where(held, gap, steps[:, 0]), follow + jnp.where(concave, steps[:, 1:], 0))

    # Near a bound at zero the payoff may be singular, so there a tiny control is still judged
    # relative to its own size. Elsewhere it may merely be crossing zero.
    lower, upper = dynamics.bounds(state)
    floor = jnp.where((lower == 0) | (upper == 0), 1e-300, _NEAR_ZERO)
    scale = abs(control) + abs(move.feedback) @ abs(state) + floor
    size = jnp.where(concave, abs(move.shift), scale)
    return move, bend, (size / (scale + size)).max()


def _line_search(
    dynamics: Dynamics, path: Rows, plan: Rows, review: Review, active: jax.Array, length: jax.Array
) -> tuple[Rows, jax.Array]:
    """Apply as much of the corrections as raises welfare; return the path and who moved.

    Welfare from date 0 cannot see a mistake at a late date, which it discounts to nothing. So the
    dates that are already settled wait, and welfare is measured from the first that is not.
    """
    zero = jnp.zeros_like(review.residual)

    def attempt(loop: tuple) -> tuple:
        path, size, _ = loop
        constants, carry = (
            (dynamics, size, review.unsettled),
            (dynamics.start, zero + 1, zero, zero),
        )
        (_, _, value, magnitude), path = lanes.scan(
            _forward_step, constants, carry, length, read=plan, write=path
        )
        better = jnp.isfinite(value) & (value >= -1e-13 * magnitude)
        retry = (size > 0) & ~better
        smaller = jnp.where(size > _SMALLEST_STEP, size / 2, 0)
        return path, jnp.where(retry, smaller, size), retry.any()

    loop = path, jnp.where(active, 1.0, zero), active.any()
    path, size, _ = lax.while_loop(lambda loop: loop[2], attempt, loop)
    return path, size > 0


def _forward_step(constants: tuple, carry: tuple, row: tuple, t: jax.Array) -> tuple[tuple, tuple]:
    (dynamics, size, first), (state, weight, value, magnitude) = constants, carry
    old_state, old_control, shift, feedback = row
    moves = (t >= first) & (size > 0)
    corrected = old_control + size * shift + feedback @ (state - old_state)
    control = jnp.where(moves, jnp.clip(corrected, *dynamics.bounds(state)), old_control)
    payoff = dynamics.payoff(state, control)
    gain = weight * (payoff - dynamics.payoff(old_state, old_control))
    weight = jnp.where(moves, dynamics.discount * weight, weight)
    carry = (
        dynamics.transition(state, control),
        weight,
        value + gain,
        magnitude + jnp.where(moves, weight * abs(payoff), 0),
    )
    return carry, (state, control)
