"""`ControlProblem`: state a model in five methods, and get its market and its planner."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from ..core.errors import InputError, require_memory
from ..core.model import Model, check, with_fields
from ..core.tracing import Staged, is_tracer, known, largest_known
from . import driver
from .comparison import Comparison, compare
from .dynamics import Feedback, PrivateChoice, Rule, Schedule
from .paths import Status, tail
from .solution import Solution
from .value_function import ValueFunction

_TRACED_DISCOUNT = 0.999  # what the buffers allow for when the discount is not known yet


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

    def __init_subclass__(cls, **options: Any) -> None:
        """A variant of a convex model need not be convex, so it has to say so itself."""
        super().__init_subclass__(**options)
        if "convex" not in vars(cls) and vars(cls).keys() & {"bounds", "payoff", "transition"}:
            cls.convex = False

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
        """The path that maximises welfare; its `optimality` says whether that is certain globally.

        With a scalar state, a Bellman stage picks the basin unless the model is `convex`.
        """
        return _solve(self, None, "planner", periods, max_periods)

    def value_function(self, states: ArrayLike, *, max_periods: int | None = None) -> ValueFunction:
        """The planner's value and policy at each of some scalar states, as exact as `planner`."""
        check(self)
        starts = jnp.atleast_1d(jnp.asarray(states, float))
        if jnp.size(self.initial_state()) != 1 or starts.ndim != 1 or not starts.size:
            raise InputError("value_function needs a scalar state and a flat list of its values.")
        sizes = driver.sizes_for(self, _known_discount(self), 1, max_periods)
        size = len(starts) * 8 * (4 * sizes.rows + 8192)
        require_memory(size, f"A value function at {len(starts):,} states", "Use fewer states.")
        found, _ = driver.solve(
            _without_sizes(self),
            None,
            sizes,
            may_grow=not max_periods,
            what="planner",
            starts=starts,
        )
        policy, moved = (found.outputs[name][:, 0] for name in ("control", "state"))
        labels = starts if is_tracer(states) else np.atleast_1d(np.asarray(states, float))
        converged = found.status == Status.CONVERGED
        return ValueFunction(self, labels, found.welfare, policy, moved, converged, found.residual)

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
        elif 0 < len(given) <= (driver.horizon_of(self) or math.inf):
            rule, periods = Schedule(given), len(given) if periods is None else periods
        else:
            horizon = driver.horizon_of(self) or "infinite"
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
        discounts = discounts[tail(discounts, np) < driver.MAX_PERIODS / 2]
        return (
            with_fields(self, _largest_discount=float(discounts.max())) if discounts.size else self
        )

    def replace(self, /, **changes: Any) -> Self:
        changed = super().replace(**changes)
        if "discount" in changes:
            return with_fields(changed, _largest_discount=_TRACED_DISCOUNT)
        return changed


def _known_discount(model: ControlProblem) -> float:
    if not is_tracer(discount := known(model.discount)):
        return float(discount)
    # A problem that wraps another shares its discount, and so what is known about that.
    inner = (x for x in vars(model).values() if isinstance(x, ControlProblem))
    allowed, largest = (
        next(inner, model)._largest_discount,
        largest_known(lax.stop_gradient(discount)),
    )
    return largest if 0 <= largest < allowed else allowed


def _without_sizes(model: Any) -> Any:
    """The model as it is compiled, so that one copy serves every discount that fits a buffer."""
    inner = {k: _without_sizes(x) for k, x in vars(model).items() if isinstance(x, ControlProblem)}
    return with_fields(model, _largest_discount=_TRACED_DISCOUNT, **inner)


def _solve(
    model: ControlProblem,
    rule: Rule | None,
    regime: str,
    periods: int | None,
    max_periods: int | None,
) -> Solution:
    check(model)
    sizes = driver.sizes_for(model, _known_discount(model), periods, max_periods)
    found, is_global = driver.solve(
        _without_sizes(model), rule, sizes, may_grow=not max_periods, what=regime
    )
    optimality = None if rule else "global" if is_global else "local"
    converged = found.status == Status.CONVERGED
    return Solution(
        model, found.outputs, found.welfare, converged, found.residual, regime, optimality
    )
