"""The path optimiser: Newton's method, one date at a time (differential dynamic programming).

A backward pass expands the value function along the current path and finds the best correction
to each control; a forward pass applies the corrections. Everything is in current value, so date
10,000 is solved as accurately as date 0. Arrays here have a last axis of lanes, except inside
the `_step` functions, which see one problem.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from . import lanes
from .dynamics import Control, Dynamics, State
from .lanes import Rows
from .riccati import Affine, Quadratic, hamiltonian, solve_definite, substitute

TOLERANCE = 1e-10
MAX_ITERATIONS = 200
_SMALLEST_STEP = 1e-9
_SETTLED = 1e-5  # a smaller correction changes welfare by too little for a line search to judge
_MOST_OF_THE_WAY = 0.9
_HARD = 1e3
_CLOSE = 1e-13
_NEAR_ZERO = 1e-5  # below this size, a control's error counts absolutely


class Review(NamedTuple):
    """What the backward pass learns about the path from some date on."""

    ahead: Quadratic
    """The value function, if the later corrections are made."""
    residual: jax.Array
    """The largest relative correction; those after the last returned date are discounted."""
    unsettled: jax.Array
    """The first date that needs more than a polish, or 0."""


class Climb(NamedTuple):
    path: Rows
    plan: Rows
    """The corrections to it. Clearing such buffers is slow, so the next climb may reuse them."""
    residual: jax.Array
    reviews: jax.Array
    """The number of backward passes."""

    @classmethod
    def blank(cls, rows: int, n: int, m: int, count: int) -> Self:
        """Room for `count` problems with n states and m controls."""
        path, plan = (Rows.blank(rows, count, (n,), (m,), *x) for x in ([], [(m,), (m, n)]))
        return cls(path, plan, jnp.zeros(count), jnp.zeros((), int))


def improve(
    dynamics: Dynamics, start: Climb, length: jax.Array, periods: int, sketched: jax.Array
) -> Climb:
    """Climb from a path to a local optimum.

    A `sketched` path does not obey the transition. Its first pass applies feedback alone, which
    gives one that does.
    """
    n, count = dynamics.start.shape

    def iterate(loop: tuple) -> tuple:
        (path, plan, _, iteration), hopeful, active = loop
        review, plan = lanes.scan(
            _backward_step,
            (dynamics, hopeful),
            _at_end(n, count),
            length,
            read=path,
            write=plan,
            reverse=True,
            settings=(periods,),
        )
        repair = sketched & (iteration == 0)
        inexact = ~(review.residual <= TOLERANCE)
        inexact |= (iteration == 0) & inexact.any()  # the other lanes can be polished for nothing
        active &= inexact & (iteration < MAX_ITERATIONS) & ~repair
        path, size = _line_search(dynamics, path, plan, review, active, repair.any(), length)
        # Newton's method counts on the later corrections being made in full. While they are not,
        # each date takes the others as they stand, which is slower but always leads uphill.
        active = (size > 0) | (active & hopeful) | repair
        return Climb(path, plan, review.residual, iteration + 1), size == 1, active

    loop = start._replace(reviews=jnp.zeros((), int)), ~sketched, jnp.ones(count, bool)
    return lax.while_loop(lambda loop: loop[2].any(), iterate, loop)[0]


def marginal_values(
    dynamics: Dynamics, states: jax.Array, controls: jax.Array, length: jax.Array
) -> jax.Array:
    """The slope of the value function along an optimal path.

    It allows for the controls' feedback. With the controls held fixed, the recursion would be the
    same in theory, but would amplify errors whenever the state is unstable on its own.
    """
    dates, n, count = states.shape
    read, write = Rows.of(states, controls), Rows.blank(dates, count, (n,))
    _, written = lanes.scan(
        _value_step, dynamics, _at_end(n, count), length, read=read, write=write, reverse=True
    )
    return written.arrays()[0]


def _value_step(
    dynamics: Dynamics, later: Review, row: tuple, t: jax.Array
) -> tuple[Review, tuple]:
    review, _ = _backward_step((dynamics, False), later, row, t, periods=0)
    return later._replace(ahead=review.ahead), (review.ahead.slope,)


def _at_end(n: int, count: int) -> Review:
    nothing = Quadratic(jnp.zeros((n, count)), jnp.zeros((n, n, count)))
    return Review(nothing, jnp.zeros(count), jnp.zeros(count, int))


def _carried(
    dynamics: Dynamics, control: Control, old_state: State, state: State, heading: Control
) -> Control:
    """The control that keeps its place between the bounds as they move with the state.

    Corrections are made in these terms. Otherwise a state that matters only through the bounds,
    as wealth does when the control is consumption, would look worthless until they were reached.
    Where the bounds met, the control keeps to the one on the side of `heading`'s sign bit.
    """
    old, new = dynamics.bounds(old_state), dynamics.bounds(state)
    has_lower, has_upper = map(jnp.isfinite, old)
    apart = old[1] > old[0]
    from_lower = jnp.where(apart, has_lower, jnp.signbit(heading))
    old_anchor, anchor = (
        jnp.where(from_lower, lower, jnp.where(has_upper, upper, 0)) for lower, upper in (old, new)
    )
    old_width, width = (
        jnp.where(has_lower & has_upper & apart, upper - lower, 1) for lower, upper in (old, new)
    )
    stretch = width / old_width
    stretch += lax.stop_gradient(jnp.where(width == old_width, 1 - stretch, 0))  # exactly 1 if so
    return stretch * control + (anchor - stretch * old_anchor)


def _backward_step(
    constants: tuple, later: Review, row: tuple[State, Control], t: jax.Array, periods: int
) -> tuple[Review, tuple]:
    (dynamics, hopeful), (state, control) = constants, row
    n, discount, point = len(state), dynamics.discount, jnp.concatenate(row)

    price = discount * later.ahead.slope
    heading = jax.grad(hamiltonian)(
        control, lambda u: (dynamics.payoff(state, u), dynamics.transition(state, u)), price
    )

    def stage(point: jax.Array) -> tuple[jax.Array, State]:
        chosen = _carried(dynamics, point[n:], state, point[:n], heading)
        return dynamics.payoff(point[:n], chosen), dynamics.transition(point[:n], chosen)

    push = jax.jacfwd(stage)(point)[1]
    objective = Quadratic(
        jax.grad(hamiltonian)(point, stage, price),
        jax.hessian(hamiltonian)(point, stage, price)
        + push.T @ (discount * later.ahead.curvature) @ push,
    )
    move, error = _best_move(objective, state, control, *dynamics.bounds(state))
    residual = jnp.maximum(error, jnp.where(t < periods - 1, 1, discount) * later.residual)
    unsettled = (t < periods) & (jnp.where(t < periods - 1, error, residual) > _SETTLED)
    expected = move._replace(shift=jnp.where(hopeful, move.shift, 0))
    review = Review(
        substitute(objective, expected), residual, jnp.where(unsettled, t, later.unsettled)
    )
    return review, (state, control, *move)


def _best_move(
    objective: Quadratic, state: State, control: Control, lower: Control, upper: Control
) -> tuple[Affine, jax.Array]:
    """A projected Newton step, and its relative size."""
    n = len(state)
    slope = objective.slope[n:]
    cross, curvature = objective.curvature[n:, :n], objective.curvature[n:, n:]

    # A control is held at the bound that it heads for if its own Newton step would get there.
    gap = jnp.where(slope > 0, upper, lower) - control
    resistance = abs((curvature * jnp.eye(len(control))).sum(1) * gap)
    held = abs(slope) >= resistance
    # The payoff may be singular there, so it lands only once the bound is pressed hard or close.
    lands = (abs(slope) >= _HARD * resistance) | (
        abs(gap) <= _CLOSE * jnp.minimum(upper - lower, 1)
    )
    gap = jnp.where(lands, gap, _MOST_OF_THE_WAY * gap)
    free_block = jnp.where(held[:, None] | held[None], jnp.eye(len(control)), -curvature)
    pulls = jnp.where(held[:, None], 0, jnp.column_stack([slope, cross]))
    steps, concave = solve_definite(free_block, pulls)
    move = Affine(
        jnp.where(held, jnp.copysign(gap, slope), steps[:, 0]), jnp.where(concave, steps[:, 1:], 0)
    )

    # Near a bound at zero the payoff may be singular, so there a tiny control is still judged
    # relative to its own size. Elsewhere it may merely be crossing zero.
    floor = jnp.where((lower == 0) | (upper == 0), 1e-300, _NEAR_ZERO)
    scale = abs(control) + abs(move.feedback) @ abs(state) + floor
    size = jnp.where(concave, abs(move.shift), scale)
    return move, (size / (scale + size)).max()


def _line_search(
    dynamics: Dynamics,
    path: Rows,
    plan: Rows,
    review: Review,
    active: jax.Array,
    repair: jax.Array,
    length: jax.Array,
) -> tuple[Rows, jax.Array]:
    """Apply as much of the corrections as raises welfare; return the path and that share.

    Welfare from date 0 cannot see a mistake at a late date, which it discounts to nothing. So the
    dates that are already settled wait, and welfare is measured from the first that is not.
    """
    zero = jnp.zeros_like(review.residual)

    def attempt(loop: tuple) -> tuple:
        path, size, _ = loop
        constants = dynamics, size, review.unsettled
        carry = dynamics.start, zero + 1, zero, zero
        (_, _, value, magnitude), path = lanes.scan(
            _forward_step, constants, carry, length, read=plan, write=path
        )
        better = jnp.isfinite(value) & (value >= -1e-13 * magnitude)
        retry = (size > 0) & ~better
        smaller = jnp.where(size > _SMALLEST_STEP, size / 2, 0)
        return path, jnp.where(retry, smaller, size), retry.any()

    loop = path, jnp.where(active, 1.0, zero), active.any() | repair
    path, size, _ = lax.while_loop(lambda loop: loop[2], attempt, loop)
    return path, size


def _forward_step(constants: tuple, carry: tuple, row: tuple, t: jax.Array) -> tuple[tuple, tuple]:
    (dynamics, size, first), (state, weight, value, magnitude) = constants, carry
    old_state, old_control, shift, feedback = row
    moves = (t >= first) & (size > 0)
    # Dates that wait keep their feedback, or an unstable transition would amplify rounding.
    aim, old_bounds = old_control + jnp.where(moves, size, 0) * shift, dynamics.bounds(old_state)
    limits = (_MOST_OF_THE_WAY * bound + (1 - _MOST_OF_THE_WAY) * aim for bound in old_bounds)
    corrected = jnp.clip(aim + feedback @ (state - old_state), *limits)
    control = jnp.clip(
        _carried(dynamics, corrected, old_state, state, shift), *dynamics.bounds(state)
    )
    payoff = dynamics.payoff(state, control)
    gain = jnp.where(moves, weight * (payoff - dynamics.payoff(old_state, old_control)), 0)
    weight = jnp.where(moves, dynamics.discount * weight, weight)
    carry = (
        dynamics.transition(state, control),
        weight,
        value + gain,
        magnitude + jnp.where(moves, weight * abs(payoff), 0),
    )
    return carry, (state, control)
