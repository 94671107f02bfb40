"""Find the path of a control problem over a horizon long enough to count as infinite."""

import enum
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from . import lanes, newton
from .dynamics import Control, Dynamics, PrivateChoice, Rule, State
from .lanes import Rows
from .neighbours import Trail
from .newton import TOLERANCE, Climb

_SHORTEST_TAIL = 8  # at discount 0, derivatives in the discount still look a few dates ahead
_BOUND_SLACK = 1e-9


class Status(enum.IntEnum):
    CONVERGED = 0
    OUTSIDE_DOMAIN = enum.auto()
    TAIL_TOO_LONG = enum.auto()
    NOT_FINITE = enum.auto()
    OUT_OF_BOUNDS = enum.auto()
    NOT_OPTIMAL = enum.auto()
    NOT_GLOBAL = enum.auto()


class _Origin(enum.IntEnum):
    """Where a planner's search starts. If it fails, it starts again from the next of these."""

    RULE = 0
    MARKET = 1
    STANDSTILL = 2
    """Feedback around the first state, which serves when the market's path explodes."""


class Sizes(NamedTuple):
    """The static sizes of a solve."""

    periods: int
    """Dates to return."""
    rows: int
    """Dates that the buffers hold."""
    finite: bool
    """Whether the problem really ends after `rows` dates."""


class Path(NamedTuple):
    """The first `length` rows are the answer; a state is the one that its date starts from."""

    states: jax.Array
    controls: jax.Array
    length: jax.Array
    welfare: jax.Array
    residual: jax.Array
    status: jax.Array


def tail(discount: Any, xp: Any = jnp) -> Any:
    """Dates after the last one returned that keep the truncation error within the tolerance."""
    dates = xp.log(TOLERANCE / 2) / xp.log(xp.maximum(discount, 1e-300))
    return xp.where(discount < 1, xp.maximum(xp.ceil(dates), _SHORTEST_TAIL), math.inf)


def find_path(
    dynamics: Dynamics, rule: Rule, valid: jax.Array, optimise: bool, sizes: Sizes
) -> Path:
    """Follow `rule`, and with `optimise` climb from there to an optimum. Not differentiable."""
    needed = sizes.rows if sizes.finite else sizes.periods + tail(dynamics.discount)
    fits = needed <= sizes.rows
    length = jnp.where(valid & fits, needed, 0).astype(int)

    def alone(dynamics: Dynamics, rule: Rule, length: jax.Array) -> Path:
        return _search(dynamics, rule, length, _room(dynamics, sizes), optimise, sizes)[0]

    in_turn = functools.partial(_in_turn, optimise=optimise, sizes=sizes)
    path = lanes.lanewise(alone, in_turn)(dynamics, rule, length)
    status = jnp.where(fits, path.status, Status.TAIL_TOO_LONG)
    return path._replace(status=jnp.where(valid, status, Status.OUTSIDE_DOMAIN))


def _room(dynamics: Dynamics, sizes: Sizes) -> Climb:
    n, count = dynamics.start.shape
    return Climb.blank(sizes.rows, n, math.prod(dynamics.control_shape), count)


def _in_turn(groups: tuple, optimise: bool, sizes: Sizes) -> Path:
    """Solve each group in the buffers of the one before and, if that is safe, from its answers."""

    def solve(earlier: tuple, group: tuple) -> tuple[tuple, Path]:
        (room, trail), (dynamics, rule, length) = earlier, group
        rule = trail.guess(dynamics) if trail else rule
        path, room = _search(dynamics, rule, length, room, optimise, sizes)
        if trail:
            known = jnp.where(path.status == Status.CONVERGED, path.length, 0)
            trail = trail.extended(dynamics, path.controls, known, room.reviews > 1)
        return (room, trail), path

    first = jax.tree.map(lambda x: x[0], groups[0])
    # Only a convex problem's answer is the same from any start.
    trail = Trail.blank(first, sizes.rows) if optimise and first.model.convex else None
    return lax.scan(solve, (_room(first, sizes), trail), groups)[1]


def _search(
    dynamics: Dynamics, rule: Rule, length: jax.Array, room: Climb, optimise: bool, sizes: Sizes
) -> tuple[Path, Climb]:
    def attempt(loop: tuple) -> tuple:
        room, length, *_, origin, _ = loop
        _, rows = lanes.scan(
            _follow_step,
            (dynamics, rule, origin),
            dynamics.start,
            length,
            write=room.path,
            settings=(optimise,),
        )
        room, sketched = room._replace(path=rows), origin == _Origin.STANDSTILL
        if optimise:
            room = newton.improve(dynamics, room, length, sizes.periods, sketched)
        welfare, omitted, strays = _appraise(dynamics, room.path, length, sizes)
        failures = {
            Status.OUT_OF_BOUNDS: strays > 0,
            Status.NOT_FINITE: ~jnp.isfinite(welfare),
            Status.NOT_OPTIMAL: ~(room.residual <= TOLERANCE),
            Status.TAIL_TOO_LONG: omitted > TOLERANCE,
        }
        status = jnp.zeros_like(length)
        for code, failed in reversed(failures.items()):
            status = jnp.where(failed, code, status)
        # Payoffs that grow need a longer tail than the discount alone suggests.
        extend = (status == Status.TAIL_TOO_LONG) & (length < sizes.rows)
        factor = (math.log(TOLERANCE / 100) / jnp.log(jnp.minimum(omitted, 1e-6))).clip(1.1, 2)
        length = jnp.where(
            extend, jnp.minimum(jnp.ceil(factor * length).astype(int), sizes.rows), length
        )
        restart = optimise & (status > 0) & ~extend & (origin < _Origin.STANDSTILL) & (length > 0)
        residual, again = jnp.maximum(room.residual, omitted), (extend | restart).any()
        return room, length, welfare, residual, status, origin + restart, again

    first = _Origin.MARKET if isinstance(rule, PrivateChoice) else _Origin.RULE
    zero = jnp.zeros(length.shape)
    loop = room, length, zero, zero, jnp.zeros_like(length), jnp.full_like(length, first), True
    room, *verdict, _, _ = lax.while_loop(lambda loop: loop[-1], attempt, loop)
    return Path(*room.path.arrays(), *verdict), room


def _follow_step(
    constants: tuple, state: State, _: tuple, t: jax.Array, optimise: bool
) -> tuple[State, tuple]:
    dynamics, rule, origin = constants
    control = rule(dynamics, state, t)
    if not optimise:
        return dynamics.transition(state, control), (state, control)
    control = jnp.where(origin == _Origin.RULE, control, dynamics.private_choice(state))
    control = jnp.clip(control, *dynamics.bounds(state))
    moved = jnp.where(origin == _Origin.STANDSTILL, state, dynamics.transition(state, control))
    return moved, (state, control)


def _appraise(dynamics: Dynamics, rows: Rows, length: jax.Array, sizes: Sizes) -> tuple:
    """Welfare, the share of the last returned date's value cut off, and controls out of bounds."""
    zero = jnp.zeros(length.shape)
    carry = zero + 1, zero, zero, zero, zero, jnp.zeros_like(length)
    (_, welfare, _, late_size, last, strays), _ = lanes.scan(
        _appraisal_step, dynamics, carry, length, read=rows, settings=(sizes.periods,)
    )
    if sizes.finite:
        return welfare, zero, strays
    discount = dynamics.discount
    return welfare, jnp.where(last > 0, last * discount / (1 - discount) / late_size, 0), strays


def _appraisal_step(
    dynamics: Dynamics, carry: tuple, row: tuple[State, Control], t: jax.Array, periods: int
) -> tuple:
    weight, welfare, late_weight, late_size, last, strays = carry
    (lower, upper), control, payoff = dynamics.bounds(row[0]), row[1], dynamics.payoff(*row)
    slack = _BOUND_SLACK * abs(control)
    strays += ((control < lower - slack) | (control > upper + slack)).sum()
    late_weight = jnp.where(t < periods, 1, dynamics.discount * late_weight)
    late_size = jnp.where(t < periods, 0, late_size) + late_weight * abs(payoff)
    # The last payoff may happen to be zero, so those just before it count too.
    last = jnp.maximum(late_weight * abs(payoff), dynamics.discount**2 * last * (t >= periods))
    welfare += weight * payoff
    return (dynamics.discount * weight, welfare, late_weight, late_size, last, strays), ()
