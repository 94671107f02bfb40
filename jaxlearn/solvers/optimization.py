"""`optimize`: the parameters that make any differentiable objective least or greatest."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.coordinates import Coordinates, latin_hypercube
from ..core.errors import ConvergenceError, InputError, whole_number
from ..core.model import Model, check, in_domain, parameters, value_of, with_fields
from ..core.plotting import Curve, Panel
from ..core.results import Result, Variable
from ..core.tables import Table
from ..core.tracing import Packed, Staged, is_plain_call, nan_unless
from .descent import Descent, Search

_SAME_VALUE = 1e-9


class Optimum(Result):
    """The best point that `optimize` found, and what became of every start."""

    model: Model
    value: np.ndarray
    converged: np.ndarray
    residual: np.ndarray
    """The estimated distance to the exact optimum; relative, for a parameter with an open end."""
    start_values: np.ndarray
    """The objective where each start ended."""
    start_converged: np.ndarray
    history: np.ndarray
    """The objective by `[start, step]`; NaN once a start has stopped."""
    free: tuple[str, ...] = eqx.field(static=True)
    active_bounds: tuple[str, ...] = eqx.field(static=True)
    starts_agreeing: int = eqx.field(static=True)
    """How many starts reached this value."""
    message: str = eqx.field(static=True)

    def variables(self) -> dict[str, Variable]:
        found = {
            name: Variable((), getattr(self, name)) for name in ("value", "converged", "residual")
        }
        by_start = {
            name: Variable(("start",), getattr(self, name))
            for name in ("start_values", "start_converged")
        }
        return found | by_start | {"history": Variable(("start", "step"), self.history)}

    def coordinates(self) -> dict[str, Any]:
        return dict(zip(("start", "step"), map(np.arange, self.history.shape), strict=True))

    def settings(self) -> dict[str, Any]:
        return {"free": ", ".join(self.free), "message": self.message}

    def heading(self) -> str:
        return self.message

    def tables(self) -> list[Table]:
        values = [(name, value_of(self.model, name)) for name in self.free]
        verdict = [(self.value, self.converged, self.residual)]
        return [
            Table(("parameter", "value"), values),
            Table(("objective", "converged", "residual"), verdict),
        ]

    def panels(self) -> dict[str, Panel]:
        best = np.nanargmin(abs(self.start_values - self.value))
        curves = Curve("", self.history.T, faint=True), Curve("best start", self.history[best])
        return {"objective": Panel("Step", np.arange(self.history.shape[1]), curves)}


def optimize(
    objective: Callable[[Any], Any],
    model: Model,
    free: str | Sequence[str],
    *,
    maximize: bool = False,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    starts: int | Sequence[Mapping[str, Any]] = 8,
    optimizer: Any = None,
    steps: int = 2000,
    tolerance: float = 1e-7,
    seed: int = 0,
    throw: bool = True,
) -> Optimum:
    """Minimise `objective(model)` over the parameters named in `free`.

    `bounds` maps names to `(lower, upper)` within the domains; None leaves a side as it is.
    `starts` is a count (the model's values, then points spread over the allowed range) or a list
    of dicts of values. `optimizer` is any optax optimiser; the default is L-BFGS. If the best
    point is not a certified optimum this raises, or with `throw=False` returns it, so marked.
    """
    if not (callable(objective) and isinstance(model, Model)):
        raise InputError(
            "optimize takes a function and then a model: optimize(f, model, free=[...])."
        )
    if not is_plain_call(model):
        raise InputError(
            "optimize runs on the host, so it cannot be used inside jit, vmap or grad."
        )
    if not (optimizer is None or hasattr(optimizer, "update")):
        raise InputError(
            f"optimizer must be an optax optimiser, as optax.adam(0.05) is, not {optimizer!r}."
        )
    if not (isinstance(tolerance, float) and 0 < tolerance < 1e-2):
        raise InputError(f"tolerance must be a number in (0, 0.01), not {tolerance!r}.")
    check(model)
    free = (free,) if isinstance(free, str) else tuple(free)
    model, names, restore = model.stand_in(free) or (model, free, lambda same: same)
    space, sign = Coordinates(model, names, bounds), -1 if maximize else 1
    if not space.names:
        raise InputError("free must name a parameter to move.")
    origins = _origins(space, model, starts, whole_number("seed", seed, 0))
    function = _on_coordinates(lambda m: objective(restore(m)), model, space, origins, sign)

    def evaluate(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = _value_and_slope(function, position)
        return float(value), np.asarray(slope)

    search = Search(function, evaluate, space.limits(), whole_number("steps", steps), tolerance)
    descents = [search.descend(origin, optimizer) for origin in origins]
    if all(np.isnan(x.history[-1]) for x in descents):
        objective(
            restore(model.replace(**space.named(space.exact_values(origins[0]))))
        )  # may name the cause
        raise ConvergenceError("The objective or its gradient is not finite at any start.")
    optimum = _optimum(descents, model, space, sign)
    optimum = with_fields(optimum, model=restore(optimum.model), free=free)
    if throw and not optimum.converged:
        raise ConvergenceError(
            f"{optimum.message} The best point is {optimum.model!r}. Give bounds, other starts or "
            "more steps, or pass throw=False to inspect the search."
        )
    return optimum


def _origins(space: Coordinates, model: Model, starts: Any, seed: int) -> np.ndarray:
    if isinstance(starts, list | tuple | Mapping):
        return np.array([space.position(x) for x in space.origins(model, starts)])
    centre, count = space.position(model), whole_number("starts", starts, most=10**5)
    return np.vstack([centre, latin_hypercube(space.region(centre), count - 1, seed)])


def _on_coordinates(
    objective: Callable, model: Model, space: Coordinates, origins: np.ndarray, sign: int
) -> Callable:
    """The function to minimise, as a pytree, so that other values reuse its compiled code."""
    reach = space.values(np.vstack([origins, space.region(origins[0])]), np)
    possible = {name: x for name, x, _ in parameters(model)} | space.named(reach)

    def at(packed: Packed[Model], space: Coordinates, position: jax.Array) -> jax.Array:
        values = space.named(space.traced_values(position))
        moved = packed.unpack().replace(**values).ready_for(possible)
        value = objective(moved)
        if not (eqx.is_array_like(value) and jnp.size(value) == 1):
            raise InputError(f"The objective must return one number, not {value!r}.")
        return nan_unless(in_domain(moved), sign * jnp.asarray(value, float).reshape(()))

    packed = Packed(model)
    return jax.tree_util.Partial(_call, Staged(at, packed, space, origins[0]), packed, space)


def _call(function: Staged, *arguments: Any) -> jax.Array:
    return function(*arguments)


@jax.jit
def _value_and_slope(function: Callable, position: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.value_and_grad(lambda y: function(y))(position)


def _optimum(descents: list[Descent], model: Model, space: Coordinates, sign: int) -> Optimum:
    values = np.array([x.history[-1] for x in descents])
    converged = np.array([x.verdict.trouble is None for x in descents])
    gain = np.nanmin([x.history[0] for x in descents]) - np.nanmin(values)
    agree = values <= np.nanmin(values) + _SAME_VALUE * (abs(np.nanmin(values)) + gain)
    chosen = np.argmax(agree * (1 + converged))
    best = descents[chosen]

    exact = space.exact_values(best.position)
    on_bound = (exact == space.bounds).any(0)
    active = tuple(name for name, flag in zip(space.labels(), on_bound, strict=True) if flag)
    kind = "maximum" if sign < 0 else "minimum"
    message = f"No {kind} was certified: {best.verdict.trouble}."
    if converged[chosen]:
        message = f"A local {kind}, reached from {agree.sum()} of {len(values)} starts."
    history = np.full((len(descents), max(len(x.history) for x in descents)), np.nan)
    for row, descent in zip(history, descents, strict=True):
        row[: len(descent.history)] = descent.history
    return Optimum(
        model=model.replace(**space.named(exact)),
        value=sign * values[chosen],
        converged=converged[chosen],
        residual=np.array(best.verdict.distance),
        start_values=sign * values,
        start_converged=converged,
        history=sign * history,
        free=space.names,
        active_bounds=active,
        starts_agreeing=int(agree.sum()),
        message=message
        + (f" On a bound: {textwrap.shorten(', '.join(active), 80)}." if active else ""),
    )
