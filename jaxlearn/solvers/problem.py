"""`ControlProblem`: state a model in five methods, and get its market and its planner."""

import abc
import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from ..core.errors import ConvergenceError, InputError, LimitError, whole_number
from ..core.model import Model, check, in_domain, with_fields
from ..core.tracing import Packed, Staged, is_tracer, nan_unless
from . import implicit
from .comparison import Comparison, compare
from .dynamics import Dynamics, Feedback, PrivateChoice, Rule, Schedule
from .paths import Path, Sizes, Status, find_path, tail
from .solution import GENERIC_OUTPUTS, Solution

DEFAULT_PERIODS = 100
MAX_PERIODS = 2**24
_TRACED_DISCOUNT = 0.999  # what the buffers allow for when the discount is not known yet
_FEWEST_ROWS = 1024
_GROWTH_ALLOWANCE = 64  # how far a plain call lengthens the buffers for payoffs that grow

_ADVICE = {
    Status.OUTSIDE_DOMAIN: "a parameter is outside its domain",
    Status.TAIL_TOO_LONG: "the dates after the first {rows:,} still matter. Raise max_periods, "
    "or check that discounted payoffs shrink",
    Status.NOT_FINITE: "a payoff is not finite. Check payoff and transition within the bounds",
    Status.OUT_OF_BOUNDS: "a control is outside bounds(state)",
    Status.NOT_OPTIMAL: "Newton's method stopped with residual {residual:.1e}. Check that payoff "
    "and transition are smooth within the bounds and that an optimum exists; tighter bounds help",
}


class ControlProblem(Model):
    """A deterministic problem in which agents' choices move a state that they take as given.

    Welfare is the sum over t of `discount**t * payoff(state_t, control_t)`. A subclass declares
    the parameter `discount`, and `horizon` if time may end. States and controls are numbers or
    arrays, and the methods must be smooth within the bounds.
    """

    discount: eqx.AbstractVar[Any]
    _largest_discount: float = eqx.field(static=True, default=_TRACED_DISCOUNT, kw_only=True)

    convex: ClassVar[bool] = False
    """Set this if a local optimum of the planner's problem is known to be global."""

    @abc.abstractmethod
    def initial_state(self) -> Any:
        """The state that date 0 starts from."""

    @abc.abstractmethod
    def bounds(self, state: jax.Array) -> tuple[Any, Any]:
        """The least and the greatest control; either may be infinite."""

    @abc.abstractmethod
    def payoff(self, state: jax.Array, control: jax.Array) -> Any:
        """One date's welfare, as a number; higher is better."""

    @abc.abstractmethod
    def transition(self, state: jax.Array, control: jax.Array) -> Any:
        """The state that the next date starts from."""

    @abc.abstractmethod
    def private_choice(self, state: jax.Array) -> Any:
        """The control that agents choose for themselves."""

    def outputs(self, state: jax.Array, control: jax.Array) -> Mapping[str, Any]:
        """Further values to report for each date, by name."""
        return {}

    def market(self, periods: int | None = None, *, max_periods: int | None = None) -> Solution:
        """The path on which agents choose for themselves.

        `periods` rows are returned (by default 100, or a whole finite horizon), and that never
        changes the answer. `max_periods` caps the dates that stand in for an infinite horizon.
        """
        return _solve(self, PrivateChoice(), "market", periods, max_periods)

    def planner(self, periods: int | None = None, *, max_periods: int | None = None) -> Solution:
        """The path that maximises welfare."""
        return _solve(self, PrivateChoice(), "planner", periods, max_periods)

    def evaluate(
        self,
        controls: ArrayLike | Callable[[jax.Array], Any],
        periods: int | None = None,
        *,
        max_periods: int | None = None,
    ) -> Solution:
        """The path under any other policy.

        `controls` is a function of the state, or one number for all dates, or an array with a row
        per date. After an array's last row, agents choose for themselves.
        """
        rule: Rule
        if callable(controls):
            rule = Feedback(Staged(controls, jnp.asarray(self.initial_state(), float)))
        elif (given := jnp.asarray(controls, float)).ndim == 0:
            rule = Feedback(Staged(lambda _: given, jnp.asarray(self.initial_state(), float)))
        elif 0 < len(given) <= (_horizon(self) or math.inf):
            rule, periods = Schedule(given), len(given) if periods is None else periods
        else:
            horizon = _horizon(self) or "infinite"
            raise InputError(f"controls has {len(given)} rows, and the horizon is {horizon}.")
        return _solve(self, rule, "policy", periods, max_periods)

    def compare(self, periods: int | None = None, *, max_periods: int | None = None) -> Comparison:
        """The market beside the planner."""
        return compare(self, periods=periods, max_periods=max_periods)

    def as_process(self, periods: int | None) -> Any:
        """Simulating a model means simulating its market."""
        return self.market(periods).as_process(periods)

    def ready_for(self, values: Mapping[str, np.ndarray]) -> Self:
        discounts = np.ravel(values.get("discount", []))
        discounts = discounts[(discounts >= 0) & (discounts < 1)]
        discounts = discounts[tail(discounts, np) < MAX_PERIODS / 2]
        return (
            with_fields(self, _largest_discount=float(discounts.max())) if discounts.size else self
        )

    def replace(self, /, **changes: Any) -> Self:
        changed = super().replace(**changes)
        if "discount" in changes:
            return with_fields(changed, _largest_discount=_TRACED_DISCOUNT)
        return changed


def _horizon(model: ControlProblem) -> int | None:
    horizon = getattr(model, "horizon", None)
    return None if horizon is None else whole_number("horizon", horizon)


def _known_discount(model: ControlProblem) -> float:
    discount = lax.stop_gradient(model.discount) if is_tracer(model.discount) else model.discount
    return model._largest_discount if is_tracer(discount) else float(discount)


def _sizes(model: ControlProblem, periods: int | None, max_periods: int | None) -> Sizes:
    horizon = _horizon(model)
    periods = whole_number("periods", horizon or DEFAULT_PERIODS if periods is None else periods)
    if horizon is not None:
        if periods > horizon:
            raise InputError(f"periods = {periods} is more than the horizon, {horizon}.")
        rows = horizon
    elif max_periods is not None:
        rows = whole_number("max_periods", max_periods, least=periods)
    else:
        discount = _known_discount(model)
        if not 0 <= discount < 1:
            raise InputError(
                f"discount = {discount} must be in [0, 1) when the horizon is infinite."
            )
        rows = max(2 ** math.ceil(math.log2(periods + tail(discount, np))), _FEWEST_ROWS)
    if rows > MAX_PERIODS:
        raise LimitError(
            f"This solve needs {rows:,} periods (about {rows * 64 / 2**30:,.0f} GiB), and the "
            f"limit is {MAX_PERIODS:,}. Use fewer periods, a shorter horizon or a lower discount."
        )
    return Sizes(periods, rows, horizon is not None)


def _solve(
    model: ControlProblem, rule: Rule, regime: str, periods: int | None, max_periods: int | None
) -> Solution:
    if not any(map(is_tracer, jax.tree.leaves(model))):
        check(model)
    sizes = _sizes(model, periods, max_periods)
    most_rows = sizes.rows if max_periods else min(sizes.rows * _GROWTH_ALLOWANCE, MAX_PERIODS)
    packed = Packed(with_fields(model, _largest_discount=_TRACED_DISCOUNT))  # one compiled copy
    while True:
        outputs, welfare, residual, status = _run(packed, rule, regime == "planner", sizes)
        if is_tracer(status) or (code := Status(int(status))) == Status.CONVERGED:
            break
        if code != Status.TAIL_TOO_LONG or 8 * sizes.rows > most_rows:
            advice = _ADVICE[code].format(rows=sizes.rows, residual=float(residual))
            error = (
                InputError
                if code in (Status.OUT_OF_BOUNDS, Status.OUTSIDE_DOMAIN)
                else ConvergenceError
            )
            raise error(f"The {regime} of {model!r} failed: {advice}.")
        sizes = sizes._replace(rows=8 * sizes.rows)
    optimality = ("global" if model.convex else "local") if regime == "planner" else None
    return Solution(
        model, outputs, welfare, status == Status.CONVERGED, residual, regime, optimality
    )


@functools.partial(jax.jit, static_argnames=("optimise", "sizes"))
def _run(packed: Packed[ControlProblem], rule: Rule, optimise: bool, sizes: Sizes) -> tuple:
    dynamics = Dynamics(packed)
    path = find_path(
        *lax.stop_gradient((dynamics, rule)), in_domain(dynamics.model), optimise, sizes
    )
    # Recomputing this part is cheaper than handing its many small arrays to a backward pass.
    outputs, welfare = jax.checkpoint(_report, static_argnums=(3, 4))(
        dynamics, rule, path, optimise, sizes.periods
    )
    return outputs, welfare, jnp.where(path.length > 0, path.residual, jnp.nan), path.status


def _report(dynamics: Dynamics, rule: Rule, path: Path, optimise: bool, periods: int) -> tuple:
    """The differentiable outputs and welfare along a path."""
    ok = path.status == Status.CONVERGED
    # Marking the inputs too makes a failure NaN in reverse mode, where masks would hide it.
    dynamics, rule = nan_unless(ok, (dynamics, rule))
    system, unknowns, welfare = implicit.differentiable(dynamics, None if optimise else rule, path)

    def at_date(state: jax.Array, control: jax.Array, price: jax.Array) -> OrderedDict:
        model, shaped = dynamics.model, dynamics.shaped(state, control)
        own = {name: jnp.asarray(x, float) for name, x in model.outputs(*shaped).items()}
        for name in own.keys() & {*Solution.__dataclass_fields__, *dir(Solution), "period"}:
            raise InputError(f"{type(model).__name__}: the output name {name!r} is reserved.")
        moved = dynamics.transition(state, control).reshape(dynamics.state_shape)
        generic = moved, shaped[1], dynamics.payoff(state, control), price.reshape(moved.shape)
        return OrderedDict(own | dict(zip(GENERIC_OUTPUTS, generic, strict=True)) | own)

    states, prices = unknowns.states[:periods], system.prices(unknowns)[:periods]
    outputs = jax.vmap(at_date)(states, system.controls(unknowns, periods), prices)
    return nan_unless(ok, (outputs, welfare))
