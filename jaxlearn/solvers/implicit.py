"""Shadow prices, and exact derivatives of a path by the implicit function theorem.

With H = payoff + discount * (next costate) . transition, a path satisfies at each date

    state = transition at the date before      dH/dstate = costate      dH/dfree = 0

where `free` are the controls that a planner chooses inside their bounds; any other control is a
function of the state. Differentiating gives a linear-quadratic problem, which one backward and one
forward pass solve. The search that found the path is never differentiated.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.deferred import deferred
from ..core.derivatives import change_in, with_rule
from ..core.tracing import nan_unless
from ..core.unroll import join, unroll
from . import lanes, newton
from .dynamics import Control, Dynamics, Rule, State
from .lanes import Rows
from .paths import Path
from .riccati import Affine, Quadratic, hamiltonian, solve_definite, substitute

_ON_BOUND = 1e-9
_CUT_OFF = 1e-9
_USUAL_ROWS = 2048


class Unknowns(NamedTuple):
    """One row per date. The same triple holds the three conditions."""

    states: jax.Array
    free: jax.Array
    costates: jax.Array


class PricedPath(NamedTuple):
    """All that derivatives need from a search."""

    path: Path
    sides: jax.Array
    """As in `System`."""
    costates: jax.Array


class System(eqx.Module):
    """The conditions that hold along a path that follows `rule`, or is optimal if that is None."""

    dynamics: Dynamics
    rule: Rule | None
    sides: jax.Array
    """For each date and free control: -1 on its lower bound, 1 on its upper, and otherwise 0."""
    length: jax.Array

    def control(self, state: State, free: jax.Array, t: jax.Array) -> Control:
        return _control(self.dynamics, self.rule, state, free, self.sides[t], t)

    def controls(self, unknowns: Unknowns, periods: int) -> jax.Array:
        states, free = unknowns.states[:periods], unknowns.free[:periods]
        return jax.vmap(self.control)(states, free, jnp.arange(periods))

    def prices(self, unknowns: Unknowns) -> jax.Array:
        """The value at each date of a little more of the state that it leaves behind."""
        return self.dynamics.discount * self.masked(jnp.roll(unknowns.costates, -1, 0), 1)

    def masked(self, rows: jax.Array, short: int = 0, fill: Any = 0) -> jax.Array:
        return jnp.where((jnp.arange(len(rows)) < self.length - short)[:, None], rows, fill)

    def each_date(self, function: Callable, unknowns: Unknowns) -> Any:
        """`function(stage, point, price)` at every row; see `_stage`."""
        # Unused rows repeat the first, since a NaN there would leak into the derivatives.
        points = jnp.hstack([unknowns.states, unknowns.free])
        points = self.masked(points, fill=lax.stop_gradient(points[0]))

        def at(point: jax.Array, price: State, side: jax.Array, t: jax.Array) -> Any:
            return function(_stage(self.dynamics, self.rule, side, t), point, price)

        dates = jnp.arange(len(points))
        dates = jnp.where(dates < self.length, dates, 0)
        return jax.vmap(lambda *row: join(unroll(at)(*row)))(
            points, self.prices(unknowns), self.sides, dates
        )

    def conditions(self, unknowns: Unknowns) -> Unknowns:
        def at(stage: Callable, point: jax.Array, price: State) -> tuple:
            return jax.grad(hamiltonian)(point, stage, price), stage(point)[1]

        slopes, moved = self.each_date(at, unknowns)
        by_state, by_free = jnp.split(slopes, [moved.shape[1]], 1)
        arrived = jnp.vstack([self.dynamics.start, moved[:-1]])
        return Unknowns(
            self.masked(by_state) - unknowns.costates,
            self.masked(jnp.where(self.sides == 0, by_free, -unknowns.free), fill=-unknowns.free),
            self.masked(arrived) - unknowns.states,
        )

    def welfare(self, unknowns: Unknowns) -> jax.Array:
        """The Lagrangian. At a solution it has welfare's first derivatives with the path fixed."""
        payoffs, moved = self.each_date(lambda stage, point, _: stage(point), unknowns)
        gaps = self.masked(moved - jnp.roll(unknowns.states, -1, 0), 1)
        flows = payoffs[:, None] + (self.prices(unknowns) * gaps).sum(1, keepdims=True)
        start = unknowns.costates[0] @ (self.dynamics.start - unknowns.states[0])
        return start + _polynomial(self.masked(flows)[:, 0], self.dynamics.discount)


def priced(dynamics: Dynamics, rule: Rule | None, path: Path, finite: bool) -> PricedPath:
    """Add the shadow prices, and the bounds that bind. This cannot be differentiated."""
    if rule is not None:
        under_rule = lanes.lanewise(_costates_under)
        costates, cut_short = under_rule(dynamics, rule, path.states, path.length)
        # On an unstable path welfare can be finite while its slope is not.
        costates = costates if finite else nan_unless(~cut_short, costates)
        return PricedPath(path, jnp.zeros((len(costates), 0), jnp.int8), costates)
    free, (lower, upper) = path.controls, jax.vmap(dynamics.bounds)(path.states)
    slack = _ON_BOUND * abs(free)
    sides = jnp.where(free <= lower + slack, -1, free >= upper - slack).astype(jnp.int8)
    costates = lanes.lanewise(newton.marginal_values)(dynamics, path.states, free, path.length)
    return PricedPath(path, sides, costates)


def differentiable(
    dynamics: Dynamics, rule: Rule | None, found: PricedPath
) -> tuple[System, Unknowns, Any]:
    """The path's system, unknowns and welfare, as functions of `dynamics` and `rule`."""
    path, sides, costates = found
    system = System(dynamics, rule, sides, path.length)
    unknowns = Unknowns(path.states, path.controls[:, : sides.shape[1]], costates)
    welfare = with_rule(_welfare_change, path.welfare, (system, unknowns))
    return system, with_rule(_path_change, unknowns, system), welfare


def _path_change(unknowns: Unknowns, system: System, changes: System) -> Unknowns:
    return deferred(_linearised, (unknowns, system), changes, like=unknowns)


def _linearised(solved: tuple[Unknowns, System], changes: System, _term: int) -> Unknowns:
    unknowns, system = solved
    push = change_in(lambda system: system.conditions(unknowns), system, changes)
    # One array, because JAX cannot transpose a solve in which only some arrays carry the change.
    ends = np.cumsum([x.shape[1] for x in unknowns])[:-1]

    def apart(joined: jax.Array) -> Unknowns:
        return Unknowns(*jnp.split(joined, ends, 1))

    def solve(_: Callable, right: jax.Array, transposed: bool) -> jax.Array:
        fixed = lax.stop_gradient((system, unknowns))
        return jnp.hstack(_solve_linear(*fixed, apart(right), transposed))

    change = lax.custom_linear_solve(
        lambda change: jnp.hstack(jax.jvp(system.conditions, (unknowns,), (apart(change),))[1]),
        -jnp.hstack(push),
        functools.partial(solve, transposed=False),
        functools.partial(solve, transposed=True),
    )
    return apart(change)


def _welfare_change(_: jax.Array, arguments: tuple, changes: tuple) -> jax.Array:
    """The envelope theorem: a gradient needs no linear solve, and a Hessian only one."""
    system, unknowns = arguments
    unknowns = with_rule(_path_change, unknowns, system)
    return change_in(lambda system: _lagrangian(system, unknowns), system, changes[0])


def _lagrangian(system: System, unknowns: Unknowns) -> jax.Array:
    """`system.welfare`, skipping most of a long buffer when little of it is in use."""
    if len(system.sides) < 8 * _USUAL_ROWS:
        return system.welfare(unknowns)

    @functools.partial(jax.checkpoint, static_argnums=2)  # or both branches' arrays are stored
    def over(system: System, unknowns: Unknowns, rows: int | None) -> jax.Array:
        system = eqx.tree_at(lambda system: system.sides, system, system.sides[:rows])
        return system.welfare(Unknowns(*(x[:rows] for x in unknowns)))

    branches = (lambda *given, rows=rows: over(*given, rows) for rows in (_USUAL_ROWS, None))
    return lax.cond(system.length <= _USUAL_ROWS, *branches, system, unknowns)


def _control(
    dynamics: Dynamics,
    rule: Rule | None,
    state: State,
    free: jax.Array,
    side: jax.Array,
    t: jax.Array,
) -> Control:
    if rule is not None:
        return rule(dynamics, state, t)
    lower, upper = dynamics.bounds(state)
    return jnp.where(side < 0, lower, jnp.where(side > 0, upper, free))


def _stage(dynamics: Dynamics, rule: Rule | None, side: jax.Array, t: jax.Array) -> Callable:
    """One date, as a function from the state and free controls to the payoff and next state."""

    def stage(point: jax.Array) -> tuple[jax.Array, State]:
        n = len(point) - len(side)
        control = _control(dynamics, rule, point[:n], point[n:], side, t)
        return dynamics.payoff(point[:n], control), dynamics.transition(point[:n], control)

    return stage


def _costates_under(
    dynamics: Dynamics, rule: Rule, states: jax.Array, length: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The slope of a rule's value along its path, and whether the last two dates still matter."""
    dates, n, count = states.shape
    read, write, zero = Rows.of(states), Rows.blank(dates, count, (n,)), jnp.zeros((n, count))
    (_, from_end, largest), written = lanes.scan(
        _costate_step,
        (dynamics, rule, length - 1),
        (zero, zero, zero[0]),
        length,
        read=read,
        write=write,
        reverse=True,
    )
    return written.arrays()[0], abs(from_end).max(0) > _CUT_OFF * largest


def _costate_step(constants: tuple, later: tuple, row: tuple, t: jax.Array) -> tuple[tuple, tuple]:
    (dynamics, rule, last), (costate, from_end, largest) = constants, later
    _, pull_back = jax.vjp(_stage(dynamics, rule, jnp.zeros(0), t), row[0])
    (costate,) = pull_back((jnp.ones(()), dynamics.discount * costate))
    (from_end,) = pull_back(((t >= last - 1).astype(float), dynamics.discount * from_end))
    return (costate, from_end, abs(costate).max() + dynamics.discount * largest), (costate,)


def _solve_linear(
    system: System, unknowns: Unknowns, right: Unknowns, transposed: bool
) -> Unknowns:
    """Solve the linearised conditions. Transposing them only moves the discount factor."""
    discount = system.dynamics.discount
    discounts = (jnp.ones(()), discount) if transposed else (discount, jnp.ones(()))
    points = jnp.hstack([unknowns.states, unknowns.free])
    next_arrival = system.masked(jnp.roll(right.costates, -1, 0), 1)
    pulls = jnp.hstack([right.states, right.free])
    rows = points, system.prices(unknowns), system.sides, pulls, next_arrival
    constants = system.dynamics, system.rule, discounts
    change = lanes.lanewise(_two_passes)(constants, rows, -right.costates[0], system.length)
    unused = Unknowns(-right.costates, -right.free, -right.states)
    return jax.tree.map(lambda x, fill: system.masked(x, fill=fill), change, unused)


def _two_passes(constants: tuple, rows: tuple, first: jax.Array, length: jax.Array) -> Unknowns:
    (dates, n, count), m = rows[1].shape, rows[2].shape[1]
    end = Quadratic(jnp.zeros((n, count)), jnp.zeros((n, n, count)))
    plan = Rows.blank(dates, count, (m,), (m, n), (n,), (n, n), (n, n + m), (n,))
    read = Rows.of(*rows)
    _, plan = lanes.scan(
        _backward_step, constants, end, length, read=read, write=plan, reverse=True
    )
    write = Rows.blank(dates, count, (n,), (m,), (n,))
    _, change = lanes.scan(_forward_step, (), first, length, read=plan, write=write)
    return Unknowns(*change.arrays())


def _backward_step(constants: tuple, ahead: Quadratic, row: tuple, t: jax.Array) -> tuple:
    (dynamics, rule, (back, forth)), (point, price, side, pull, arrival) = constants, row
    stage, n = _stage(dynamics, rule, side, t), len(price)
    push = jax.jacfwd(lambda point: stage(point)[1])(point)
    held = jnp.concatenate([jnp.zeros(n), abs(side)])
    objective = Quadratic(
        back * (ahead.slope - ahead.curvature @ arrival) @ push - pull,
        jax.hessian(hamiltonian)(point, stage, price)
        + back * forth * push.T @ ahead.curvature @ push
        - held * jnp.eye(len(point)),
    )
    pulls = jnp.column_stack([objective.slope[n:], objective.curvature[n:, :n]])
    steps, _ = solve_definite(-objective.curvature[n:, n:], pulls)
    move = Affine(steps[:, 0], steps[:, 1:])
    here = substitute(objective, move)
    return here, (*move, *here, forth * push, arrival)


def _forward_step(_: tuple, state: State, row: tuple, t: jax.Array) -> tuple[State, tuple]:
    shift, feedback, slope, curvature, push, arrival = row
    free = shift + feedback @ state
    moved = push @ jnp.concatenate([state, free]) - arrival
    return moved, (state, free, slope + curvature @ state)


def _polynomial(coefficients: jax.Array, x: jax.Array) -> jax.Array:
    """The sum of `coefficients[t] * x**t`, as a square table, so that it takes few powers."""
    side = math.isqrt(len(coefficients) - 1) + 1
    table = jnp.pad(coefficients, (0, side**2 - len(coefficients))).reshape(side, side)
    across, down = _powers(np.outer([1, side], np.arange(side)), x)
    return (table * across * down[:, None]).sum()


@jax.custom_jvp
def _powers(exponents: Any, x: jax.Array) -> jax.Array:
    """With derivatives of every order at 0."""
    return jnp.power(x, 1.0 * exponents)


_powers.defjvps(None, lambda tangent, _, n, x: n * _powers(jnp.maximum(n - 1, 0), x) * tangent)
