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
from .newton import TOLERANCE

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
    search = functools.partial(_search, optimise=optimise, sizes=sizes)
    # Only a convex problem's answer is the same from any start.
    in_turn = functools.partial(_in_turn, sizes) if optimise and dynamics.model.convex else None
    path = lanes.lanewise(search, in_turn)(dynamics, rule, length)
    status = jnp.where(fits, path.status, Status.TAIL_TOO_LONG)
    return path._replace(status=jnp.where(valid, status, Status.OUTSIDE_DOMAIN))


def _in_turn(sizes: Sizes, groups: tuple) -> Path:
    """Optimise each group from the solutions of those before it."""

    def solve(trail: Trail, group: tuple) -> tuple[Trail, Path]:
        dynamics, _, length = group
        path = _search(dynamics, trail.guess(dynamics), length, True, sizes)
        known = jnp.where(path.status == Status.CONVERGED, path.length, 0)
        return trail.extended(dynamics, path.controls, known), path

    first = jax.tree.map(lambda x: x[0], groups[0])
    return lax.scan(solve, Trail.blank(first, sizes.rows, math.prod(first.control_shape)), groups)[
        1
    ]


def _search(
    dynamics: Dynamics, rule: Rule, length: jax.Array, optimise: bool, sizes: Sizes
) -> Path:
    zero, (n, count) = jnp.zeros(length.shape), dynamics.start.shape

    def follow_step(constants: tuple, state: State, _: tuple, t: jax.Array) -> tuple[State, tuple]:
        dynamics, rule, origin = constants
        control = rule(dynamics, state, t)
        if not optimise:
            return dynamics.transition(state, control), (state, control)
        control = jnp.where(origin == _Origin.RULE, control, dynamics.private_choice(state))
        control = jnp.clip(control, *dynamics.bounds(state))
        moved = jnp.where(origin == _Origin.STANDSTILL, state, dynamics.transition(state, control))
        return moved, (state, control)

    def attempt(loop: tuple) -> tuple:
        rows, length, *_, origin, _ = loop
        _, rows = lanes.scan(
            follow_step, (dynamics, rule, origin), dynamics.start, length, write=rows
        )
        error = zero
        if optimise:
            rows, error = newton.improve(
                dynamics, rows, length, sizes.periods, origin == _Origin.STANDSTILL
            )
        welfare, omitted, feasible = _appraise(dynamics, rows, length, sizes)
        failures = {
            Status.OUT_OF_BOUNDS: ~feasible,
            Status.NOT_FINITE: ~jnp.isfinite(welfare),
            Status.NOT_OPTIMAL: ~(error <= TOLERANCE),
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
        residual, again = jnp.maximum(error, omitted), (extend | restart).any()
        return rows, length, welfare, residual, status, origin + restart, again

    rows = Rows.blank(sizes.rows, count, (n,), (math.prod(dynamics.control_shape),))
    first = _Origin.MARKET if isinstance(rule, PrivateChoice) else _Origin.RULE
    loop = rows, length, zero, zero, jnp.zeros_like(length), jnp.full_like(length, first), True
    rows, *verdict, _, _ = lax.while_loop(lambda loop: loop[-1], attempt, loop)
    return Path(*rows.arrays(), *verdict)


def _appraise(dynamics: Dynamics, rows: Rows, length: jax.Array, sizes: Sizes) -> tuple:
    """Welfare, the share of the last returned date's value that is cut off, and feasibility."""

    def step(dynamics: Dynamics, carry: tuple, row: tuple[State, Control], t: jax.Array) -> tuple:
        weight, welfare, late_weight, late_size, last, feasible = carry
        (lower, upper), control, payoff = dynamics.bounds(row[0]), row[1], dynamics.payoff(*row)
        slack = _BOUND_SLACK * abs(control)
        feasible &= ~((control < lower - slack) | (control > upper + slack)).any()
        late_weight = jnp.where(t < sizes.periods, 1, dynamics.discount * late_weight)
        late_size = jnp.where(t < sizes.periods, 0, late_size) + late_weight * abs(payoff)
        # The last payoff may happen to be zero, so those just before it count too.
        last = jnp.maximum(
            late_weight * abs(payoff), dynamics.discount**2 * last * (t >= sizes.periods)
        )
        welfare += weight * payoff
        return (dynamics.discount * weight, welfare, late_weight, late_size, last, feasible), ()

    zero = jnp.zeros(length.shape)
    carry = zero + 1, zero, zero, zero, zero, jnp.ones(length.shape, bool)
    (_, welfare, _, late_size, last, feasible), _ = lanes.scan(
        step, dynamics, carry, length, read=rows
    )
    if sizes.finite:
        return welfare, zero, feasible
    discount = dynamics.discount
    return welfare, jnp.where(last > 0, last * discount / (1 - discount) / late_size, 0), feasible
