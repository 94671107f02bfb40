"""The global stage: solve the Bellman equation of a problem with a scalar state on a grid.

Its policy is only approximate, but it leads into the right basin, where Newton's method on the
path finishes the job. Nothing here is differentiated.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..core.kernels import one_kernel, whole_kernel
from ..core.loops import stored
from . import grids
from .dynamics import Control, Dynamics, Rule, State
from .grids import NODES, Coefficients, StateGrid
from .lanes import one_by_one

MAX_DATED_HORIZON = 4096
"""A longer finite horizon would need too many value functions."""

_INFEASIBLE = -1e200  # stands for a payoff that is not a number; finite, so that it interpolates
_SETTLED = 1e-8
_MAX_IMPROVEMENTS = 30
_MAX_SWEEPS = 40
_CLOSER = np.linspace(-1.25, 1.25, 11)  # in gaps between candidates
_REFINEMENTS = 2
_AGREEMENT = 1e-3


class Greedy(Rule):
    """The policy of a value function. Tables have a row per date, or one row for all dates."""

    grid: StateGrid
    ahead: Float[Array, "date node 3"]
    """The value of the state that each date leaves behind."""
    choices: Float[Array, "date node control"]
    values: Coefficients
    """The value of starting date 0 at each state."""

    def __call__(self, dynamics: Dynamics, state: State, t: jax.Array) -> Control:
        # Averaging two nodes' controls would be wrong across a jump, so try each at this state.
        date, (node, _) = jnp.minimum(t, len(self.ahead) - 1), grids.cell(self.grid.position(state))

        def worth(control: Control) -> jax.Array:
            payoff, position = _outcome(dynamics, self.grid, state, control)
            at, fraction = grids.cell(position)
            return payoff + dynamics.discount * grids.interpolate(self.ahead[date, at], fraction)

        private = _private(dynamics, state)
        near = jax.vmap(partial(grids.control_at, dynamics, state))(
            self.choices[date, node + jnp.arange(2)]
        )
        # In a loop of their own, XLA would transpose a batch's tables again at every date.
        candidates, best = jnp.vstack([private, near]), (jnp.array(-1e300), private)
        for other in zip(jax.vmap(worth)(candidates), candidates, strict=True):
            better = other[0] > best[0] + 1e-13 * abs(best[0])
            best = jax.tree.map(partial(jnp.where, better), other, best)
        return best[1]

    def least_welfare(self, start: State) -> jax.Array:
        """A path from `start` with less welfare than this cannot be the optimum."""
        node, fraction = grids.cell(self.grid.position(start))
        value = grids.interpolate(self.values[node], fraction)
        nearby = self.values[jnp.clip(node + jnp.arange(-8, 9), 0, NODES - 2), 0]
        return value - _AGREEMENT * (abs(value) + 10 * jnp.ptp(nearby))


class _Choice(NamedTuple):
    """The best that was found at one node, or at each."""

    coordinate: jax.Array
    value: jax.Array
    payoff: jax.Array
    position: jax.Array


def applies(dynamics: Dynamics, horizon: int | None) -> bool:
    states, controls = math.prod(dynamics.state_shape), math.prod(dynamics.control_shape)
    return (
        states == 1
        and controls in grids.CANDIDATES_PER_AXIS
        and (horizon or 0) <= MAX_DATED_HORIZON
    )


def is_thorough(dynamics: Dynamics) -> bool:
    """With more controls the grid of them is too coarse to call its best point global."""
    return math.prod(dynamics.control_shape) <= 2


def solve(dynamics: Dynamics, starts: jax.Array, horizon: int | None) -> Greedy:
    """The optimal policy, on a grid that serves paths from any of the states `starts`."""
    # One problem fills the processor's vectors, so a batch goes one at a time, in bounded memory.
    return one_by_one(whole_kernel(partial(_solve, horizon=horizon)))(dynamics, starts)


def _solve(dynamics: Dynamics, starts: jax.Array, horizon: int | None) -> Greedy:
    dates = jnp.asarray(horizon or jnp.clip(12 / (1 - dynamics.discount), 16, 2**15), int)
    grid = StateGrid.covering(dynamics, starts, dates)
    if horizon:
        return _backward_induction(dynamics, grid, horizon)

    # When a path comes to rest by small steps, its local optima differ in how many it takes.
    # Telling those apart needs a second pass with finer nodes where it stops.
    def one_pass(loop: tuple) -> tuple:
        _, grid, _, count = loop
        rule, moves = _policy_iteration(dynamics, grid)
        position = lax.fori_loop(
            0, dates, lambda _, at: at + _between(moves, at), grid.position(starts[:1])
        )
        node, _ = grids.cell(position)
        nearby = abs(moves[jnp.clip(node + jnp.arange(-8, 9), 0, NODES - 1)])
        stops = (nearby.max() > 4 * nearby.min()) & (nearby.max() > 1e-3) & (node < NODES - 9)
        return rule, grid.zoomed(grid.states()[node]), stops & (count == 0), count + 1

    ahead = jnp.zeros((1, NODES - 1, 3))
    blank = Greedy(grid, ahead, jnp.zeros((1, NODES, math.prod(dynamics.control_shape))), ahead[0])
    return lax.while_loop(lambda loop: loop[2], one_pass, (blank, grid, True, 0))[0]


def _between(at_nodes: jax.Array, position: jax.Array) -> jax.Array:
    node, fraction = grids.cell(position)
    return (1 - fraction) * at_nodes[node] + fraction * at_nodes[node + 1]


def _backward_induction(dynamics: Dynamics, grid: StateGrid, horizon: int) -> Greedy:
    improve, private = _improver(dynamics, grid)

    def one_date(later: _Choice, _: None) -> tuple[_Choice, tuple]:
        ahead = grids.fit(later.value)
        now = improve(ahead, later.coordinate)
        return now, (ahead, now.coordinate)

    first, (ahead, choices) = lax.scan(one_date, private, length=horizon, reverse=True)
    return Greedy(grid, ahead, choices, grids.fit(first.value))


def _policy_iteration(dynamics: Dynamics, grid: StateGrid) -> tuple[Greedy, jax.Array]:
    """Howard's method, from the market's policy; also how many nodes the state moves from each."""
    improve, private = _improver(dynamics, grid)

    def iterate(loop: tuple) -> tuple:
        policy, _, count = loop
        values = _evaluate(dynamics.discount, policy)
        better = improve(grids.fit(values), policy.coordinate)
        return better, _has_moved(values, better.value), count + 1

    policy, _, _ = lax.while_loop(
        lambda loop: loop[1] & (loop[2] < _MAX_IMPROVEMENTS), iterate, (private, True, 0)
    )
    values = grids.fit(policy.value)
    rule = Greedy(grid, values[None], policy.coordinate[None], values)
    return rule, policy.position - jnp.arange(NODES)


def _improver(dynamics: Dynamics, grid: StateGrid) -> tuple:
    """A function from the value ahead to the best choice at each node; and the private choices."""
    controls = math.prod(dynamics.control_shape)
    shape = (grids.CANDIDATES_PER_AXIS[controls],) * controls
    coordinates, gaps = map(jnp.asarray, grids.candidates(controls, shape[0]))
    states, control_at = grid.states(), partial(grids.control_at, dynamics)

    def outcomes(control: Float[Array, "candidate node control"]) -> tuple[jax.Array, jax.Array]:
        at_nodes = jax.vmap(partial(_outcome, dynamics, grid))
        return jax.vmap(at_nodes, (None, 0))(states, stored(control))

    fixed = jax.vmap(jax.vmap(control_at, (0, None)), (None, 0))(states, coordinates)
    own = jax.vmap(partial(_private, dynamics))(states)
    found = outcomes(jnp.vstack([fixed, own[None]]))
    table, private = ([x[rows] for x in found] for rows in (slice(-1), -1))

    def improve(ahead: Coefficients, incumbent: jax.Array) -> _Choice:
        def worth(payoff: jax.Array, position: jax.Array) -> jax.Array:
            node, fraction = grids.cell(position)
            parabola = [ahead[:, i].at[node].get(mode="promise_in_bounds") for i in range(3)]
            return payoff + dynamics.discount * grids.interpolate(parabola, fraction)

        def tried(coordinate: jax.Array) -> _Choice:
            found = outcomes(jax.vmap(jax.vmap(control_at), (None, 0))(states, coordinate))
            return _Choice(coordinate, stored(worth(*found)), *found)

        # A coarse grid can rank two peaks wrongly or see them as one. So look closer around the
        # best, and climb each peak before comparing them.
        first, *others = _peaks(worth(*table), shape, 3)
        closer = tried(coordinates[first] + _CLOSER[:, None, None] * gaps[first])
        twins = [
            closer.coordinate[i, jnp.arange(NODES)] for i in _peaks(closer.value, _CLOSER.shape, 2)
        ]
        starts = jnp.stack([incumbent, *twins, *(coordinates[i] for i in others)])
        steps = jnp.stack([*[gaps[first] / 8] * 3, *(gaps[i] / 2 for i in others)])
        climbed = _climb(tried, starts, steps)
        best = jax.tree.map(lambda x: x[_best_row(climbed.value), jnp.arange(NODES)], climbed)
        return _better(best, _Choice(best.coordinate, worth(*private), *private))

    return improve, _Choice(jnp.zeros((NODES, controls)), jnp.zeros(NODES), *private)


def _peaks(values: Float[Array, "candidate node"], shape: tuple[int, ...], count: int) -> list:
    """At each node, the best candidate and the next best that stand above their neighbours."""
    grid = stored(values).reshape(*shape, NODES)
    is_peak = jnp.ones(grid.shape, bool)
    for axis, size in enumerate(shape):
        widths = [(int(i == axis),) * 2 for i in range(grid.ndim)]
        padded = jnp.pad(grid, widths, constant_values=-jnp.inf)
        for offset in (0, 2):
            neighbour = lax.slice_in_dim(padded, offset, offset + size, axis=axis)
            is_peak &= grid - neighbour > 1e-12 * abs(grid)
    others, found = jnp.where(is_peak.reshape(values.shape), values, -jnp.inf), [_best_row(values)]
    while len(found) < count:
        others = jnp.where(jnp.arange(len(values))[:, None] == found[-1], -jnp.inf, others)
        found.append(_best_row(others))
    return found


def _best_row(values: Float[Array, "candidate node"]) -> jax.Array:
    """`values.argmax(0)`, a row at a time, which vectorises."""

    def compare(best: tuple, row: tuple) -> tuple[tuple, None]:
        return jax.tree.map(partial(jnp.where, row[0] > best[0]), row, best), None

    start = values[0], jnp.zeros(NODES, int)
    return lax.scan(compare, start, (values, jnp.arange(len(values))))[0][1]


def _climb(tried: Callable, starts: jax.Array, steps: jax.Array) -> _Choice:
    """Step to the top of a parabola along each axis in turn, at shrinking spacings."""
    controls = starts.shape[-1]

    # One call of `tried` a turn, so that it is compiled once: the start, then below, above and top.
    def refine(turn: jax.Array, so_far: tuple) -> tuple:
        best, centre, low, high = so_far
        rounds, phase = jnp.divmod(jnp.maximum(turn - 1, 0), 3)
        step = steps * (jnp.arange(controls) == rounds % controls) * 0.25 ** (rounds // controls)
        centre = jax.tree.map(partial(jnp.where, phase == 0), best, centre)
        bend = 2 * centre.value - low - high
        top = jnp.where(bend > 0, (high - low) / (2 * bend), 0).clip(-2, 2)
        along = jnp.where(phase == 2, top, (2 * phase - 1) * (turn > 0))
        found = tried(centre.coordinate + along[..., None] * step)
        low, high = (jnp.where(phase == i, found.value, x) for i, x in enumerate((low, high)))
        return _better(best, found), centre, low, high

    nothing = jnp.full(starts.shape[:-1], -jnp.inf)
    first = _Choice(starts, nothing, nothing, nothing)
    turns = 1 + 3 * _REFINEMENTS * controls
    return lax.fori_loop(0, turns, refine, (first, first, nothing, nothing))[0]


def _better(first: _Choice, second: _Choice) -> _Choice:
    wins = second.value > first.value
    coordinate = jnp.where(wins[..., None], second.coordinate, first.coordinate)
    return _Choice(coordinate, *jax.tree.map(partial(jnp.where, wins), second[1:], first[1:]))


def _evaluate(discount: jax.Array, policy: _Choice) -> jax.Array:
    """The value of keeping to a policy, by Gauss-Seidel sweeps down the grid and back up.

    A sweep against the state's motion solves the equations at once, however patient the planner.
    """
    node, fraction = grids.cell(policy.position)
    successors = jnp.stack([node, node + 1])
    weights = discount * jnp.stack([1 - fraction, fraction])
    stays = successors == jnp.arange(NODES)
    scale = 1 / (1 - jnp.add(*jnp.where(stays, weights, 0)))
    weights = jnp.where(stays, 0, weights) * scale

    def sweep(loop: tuple) -> tuple:
        values, _, count = loop
        bend = fraction * (1 - fraction) / 2 * grids.fit(values)[node, 2]
        flows = (policy.payoff - discount * bend) * scale
        updated = one_kernel(_down_and_up)(jnp.array(2 * NODES), values, flows, node, weights)
        return updated, _has_moved(values, updated), count + 1

    return lax.while_loop(
        lambda loop: loop[1] & (loop[2] < _MAX_SWEEPS), sweep, (policy.value, True, 0)
    )[0]


def _down_and_up(
    count: jax.Array, values: jax.Array, flows: jax.Array, node: jax.Array, weights: jax.Array
) -> jax.Array:
    def update(turn: jax.Array, values: jax.Array) -> jax.Array:
        i = jnp.where(turn < NODES, NODES - 1 - turn, turn - NODES)
        value = flows[i] + weights[0, i] * values[node[i]] + weights[1, i] * values[node[i] + 1]
        return lax.dynamic_update_index_in_dim(values, stored(value), i, 0)

    return lax.fori_loop(0, count, update, values)


def _has_moved(old: jax.Array, new: jax.Array) -> jax.Array:
    return (abs(new - old) > _SETTLED * (abs(new) + abs(new[NODES // 2]))).any()


def _outcome(dynamics: Dynamics, grid: StateGrid, state: State, control: Control) -> tuple:
    """The payoff of a control, and the position on the grid that it leads to."""
    payoff, moved = stored(dynamics.payoff(state, control)), dynamics.transition(state, control)
    feasible = (abs(payoff) < -_INFEASIBLE) & ~jnp.isnan(moved[0])
    return jnp.where(feasible, payoff, _INFEASIBLE), jnp.where(feasible, grid.position(moved), 0)


def _private(dynamics: Dynamics, state: State) -> Control:
    return jnp.clip(dynamics.private_choice(state), *dynamics.bounds(state))
