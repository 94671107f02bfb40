"""One solve of a control problem: size the buffers, run the stages, and judge the outcome."""

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.errors import ConvergenceError, InputError, LimitError, whole_number
from ..core.kernels import jitted
from ..core.model import in_domain
from ..core.tracing import Packed, holds_tracer, is_plain_call, is_tracer, known, nan_unless
from . import bellman, implicit
from .dynamics import Dynamics, PrivateChoice, Rule
from .implicit import PricedPath
from .paths import Sizes, Status, find_path, tail
from .solution import GENERIC_OUTPUTS, Solution

DEFAULT_PERIODS = 100
MAX_PERIODS = 2**24
_FEWEST_ROWS = 1024
_GROWTH_ALLOWANCE = 64  # how far a plain call lengthens the buffers for payoffs that grow

_ADVICE = {
    Status.OUTSIDE_DOMAIN: "a parameter is outside its domain",
    Status.TAIL_TOO_LONG: "the dates after the first {rows:,} still matter. Raise max_periods, "
    "or check that discounted payoffs shrink",
    Status.NOT_FINITE: "a payoff is not finite. Check payoff and transition within the bounds, "
    "and that private choices, where a planner's search starts, keep them finite",
    Status.OUT_OF_BOUNDS: "a control is outside bounds(state)",
    Status.NOT_OPTIMAL: "Newton's method stopped with residual {residual:.1e}. Check that payoff "
    "and transition are smooth within the bounds and that an optimum exists; tighter bounds help",
    Status.NOT_GLOBAL: "the best path found falls short of the Bellman equation's value. Tighter "
    "bounds make its grids finer; if the problem is convex, set convex = True",
}


class Outcome(NamedTuple):
    outputs: OrderedDict
    welfare: jax.Array
    residual: jax.Array
    status: jax.Array


def horizon_of(model: Any) -> int | None:
    horizon = getattr(model, "horizon", None)
    return None if horizon is None else whole_number("horizon", horizon)


def sizes_for(model: Any, discount: float, periods: int | None, max_periods: int | None) -> Sizes:
    """Buffers that are long enough for `discount`."""
    horizon = horizon_of(model)
    periods = whole_number("periods", horizon or DEFAULT_PERIODS if periods is None else periods)
    if horizon is not None:
        if periods > horizon:
            raise InputError(f"periods = {periods} is more than the horizon, {horizon}.")
        rows = horizon
    elif max_periods is not None:
        rows = whole_number("max_periods", max_periods, least=periods)
    elif 0 <= discount < 1:
        rows = max(2 ** math.ceil(math.log2(periods + tail(discount, np))), _FEWEST_ROWS)
    else:
        raise InputError(f"discount = {discount} must be in [0, 1) when the horizon is infinite.")
    if rows > MAX_PERIODS:
        raise LimitError(
            f"This solve needs {rows:,} periods (about {rows * 64 / 2**30:,.0f} GiB), and the "
            f"limit is {MAX_PERIODS:,}. Use fewer periods, a shorter horizon or a lower discount."
        )
    return Sizes(periods, rows, horizon is not None)


def solve(
    model: Any, rule: Rule | None, sizes: Sizes, *, may_grow: bool, what: str, starts: Any = None
) -> tuple[Outcome, bool]:
    """Follow `rule`, or optimise if it is None; also say whether an optimum is global.

    With `starts`, solve from each of those scalar states. A plain call that fails raises.
    """
    most_rows = min(sizes.rows * _GROWTH_ALLOWANCE, MAX_PERIODS) if may_grow else sizes.rows
    given = fixed = Packed(model), rule, starts
    # Under a plain `grad` the values are known, so the search needs no compiling of its own.
    if holds_tracer(given) and is_plain_call(values := known(given)):
        fixed = values
    while True:
        outcome, found, searched = jitted(_run, 3)(*fixed, sizes)
        if is_tracer(outcome.status) or not np.any(outcome.status):
            if fixed is not given:
                outcome = jitted(_outcome, 4)(*given, found, sizes)
            return outcome, model.convex or searched.value
        worst = np.argmax(outcome.status)
        code, residual = Status(np.ravel(outcome.status)[worst]), np.ravel(outcome.residual)[worst]
        if code == Status.TAIL_TOO_LONG and 8 * sizes.rows <= most_rows:
            sizes = sizes._replace(rows=8 * sizes.rows)
            continue
        bad_input = code in (Status.OUT_OF_BOUNDS, Status.OUTSIDE_DOMAIN)
        where = "" if starts is None else f" from the state {starts[worst]:g}"
        raise (InputError if bad_input else ConvergenceError)(
            f"The {what} of {model!r} failed{where}: "
            f"{_ADVICE[code].format(rows=sizes.rows, residual=residual)}."
        )


class _Fact(eqx.Module):
    """Something learnt while tracing, which can be returned from `jit`."""

    value: bool = eqx.field(static=True)


def _run(
    packed: Packed, rule: Rule | None, starts: Any, sizes: Sizes
) -> tuple[Outcome, PricedPath, _Fact]:
    found, is_global = _search(*lax.stop_gradient((packed, rule, starts)), sizes)
    return _outcome(packed, rule, starts, found, sizes), found, _Fact(is_global)


def _search(
    packed: Packed, rule: Rule | None, starts: Any, sizes: Sizes
) -> tuple[PricedPath, bool]:
    dynamics, horizon = Dynamics(packed), sizes.rows if sizes.finite else None
    valid, guess = in_domain(dynamics.model), rule or PrivateChoice()
    searches = rule is None and not dynamics.model.convex and bellman.applies(dynamics, horizon)
    if searches:
        guess = bellman.solve(dynamics, dynamics.start if starts is None else starts, horizon)

    def from_state(problem: Dynamics) -> PricedPath:
        path = find_path(problem, guess, valid, rule is None, sizes)
        if isinstance(guess, bellman.Greedy):
            short = (path.status == 0) & (path.welfare < guess.least_welfare(problem.start))
            path = path._replace(status=jnp.where(short, Status.NOT_GLOBAL, path.status))
        return implicit.priced(problem, rule, path, sizes.finite)

    return _from_each(from_state, dynamics, starts), searches and bellman.is_thorough(dynamics)


def _outcome(
    packed: Packed, rule: Rule | None, starts: Any, found: PricedPath, sizes: Sizes
) -> Outcome:
    def from_state(problem: Dynamics, found: PricedPath) -> Outcome:
        # Recomputing this part is cheaper than handing its many small arrays to a backward pass.
        outputs, welfare = jax.checkpoint(_report, static_argnums=3)(problem, rule, found, sizes)
        path = found.path
        return Outcome(
            outputs, welfare, jnp.where(path.length > 0, path.residual, jnp.nan), path.status
        )

    return _from_each(from_state, Dynamics(packed), starts, found)


def _from_each(function: Callable, dynamics: Dynamics, starts: Any, *rows: Any) -> Any:
    """`function(dynamics, *rows)`, mapped over any scalar `starts` that replace the model's own."""

    def from_state(start: jax.Array, *rows: Any) -> Any:
        return function(eqx.tree_at(lambda dynamics: dynamics.start, dynamics, start), *rows)

    if starts is None:
        return function(dynamics, *rows)
    return jax.vmap(from_state)(starts[:, None], *rows)


def _report(
    dynamics: Dynamics, rule: Rule | None, found: PricedPath, sizes: Sizes
) -> tuple[OrderedDict, jax.Array]:
    """The differentiable outputs and welfare along a path."""
    ok = found.path.status == Status.CONVERGED
    # Marking the inputs too makes a failure NaN in reverse mode, where masks would hide it.
    dynamics, rule = nan_unless(ok, (dynamics, rule))
    system, unknowns, welfare = implicit.differentiable(dynamics, rule, found)

    def at_date(state: jax.Array, control: jax.Array, price: jax.Array) -> OrderedDict:
        model, shaped = dynamics.model, dynamics.shaped(state, control)
        own = {name: jnp.asarray(x, float) for name, x in model.outputs(*shaped).items()}
        for name in own.keys() & {*Solution.__dataclass_fields__, *dir(Solution), "period"}:
            raise InputError(f"{type(model).__name__}: the output name {name!r} is reserved.")
        moved = dynamics.transition(state, control).reshape(dynamics.state_shape)
        generic = moved, shaped[1], dynamics.payoff(state, control), price.reshape(moved.shape)
        return OrderedDict(own | dict(zip(GENERIC_OUTPUTS, generic, strict=True)) | own)

    periods = sizes.periods
    states, prices = unknowns.states[:periods], system.prices(unknowns)[:periods]
    outputs = jax.vmap(at_date)(states, system.controls(unknowns, periods), prices)
    return nan_unless(ok, (outputs, welfare))
