"""Free parameters as a vector of real numbers that a search may move without leaving a domain."""

from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .domains import Interval
from .errors import InputError, UnknownNameError
from .model import Model, declaration_of, is_static, value_of

_SPREAD = 4.0  # starts reach this far from the model's value on a side with no limit


class Coordinates(eqx.Module):
    """A position y for each free number, in which an open end of its domain is infinitely far.

    So a precision moves by its logarithm, and a discount factor by that of 1 - discount. Closed
    ends and a user's bounds become limits on y, which can be reached exactly.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    open_ends: np.ndarray
    """The open ends `[lower or upper, number]` of the domains; infinite where there is none."""
    bounds: np.ndarray
    """The least and the greatest value of each number."""

    def __init__(self, model: Model, free: str | Sequence[str], bounds: Mapping | None) -> None:
        self.names = (free,) if isinstance(free, str) else tuple(free)
        if len(set(self.names)) < len(self.names):
            raise InputError(f"free must name each parameter to move once, not {free!r}.")
        limits = [_limits(model, name, (bounds or {}).get(name)) for name in self.names]
        for name in (bounds or {}).keys() - set(self.names):
            raise UnknownNameError("free parameter in bounds", name, self.names)
        self.shapes = tuple(np.shape(value_of(model, name)) for name in self.names)
        self.open_ends, self.bounds = np.concatenate([np.empty((2, 2, 0)), *limits], -1)

    def labels(self) -> list[str]:
        return [
            f"{name}[{', '.join(map(str, at))}]" if at else name
            for name, shape in zip(self.names, self.shapes, strict=True)
            for at in np.ndindex(shape)
        ]

    def limits(self) -> np.ndarray:
        """The least and the greatest position."""
        return self.position_of(self.bounds)

    def position(self, model: Model) -> np.ndarray:
        """The position of a model's values, or the nearest within the limits."""
        return self.nearest({name: value_of(model, name) for name in self.names})

    def nearest(self, named: Mapping[str, Any]) -> np.ndarray:
        """The position within the limits that is nearest to a value for each name."""
        values = np.concatenate([[], *(np.ravel(named[name]) for name in self.names)])
        return np.nan_to_num(self.position_of(values.clip(*self.bounds)), posinf=20, neginf=-20)

    def position_of(self, values: np.ndarray) -> np.ndarray:
        (lower, upper), (has_lower, has_upper) = self.open_ends, np.isfinite(self.open_ends)
        with np.errstate(all="ignore"):
            above = np.where(has_lower, np.log(values - lower), 0)
            below = np.where(has_upper, np.log(upper - values), 0)
        return np.where(has_lower | has_upper, above - below, np.arcsinh(values))

    def values(self, position: Any, xp: Any = jnp) -> Any:
        has_lower, has_upper = xp.isfinite(self.open_ends)
        lower, upper = xp.where(xp.isfinite(self.open_ends), self.open_ends, 0)
        up = xp.exp(position)
        from_lower = lower + xp.where(has_upper, (upper - lower) * up / (1 + up), up)
        return xp.where(
            has_lower, from_lower, xp.where(has_upper, upper - 1 / up, xp.sinh(position))
        )

    def traced_values(self, position: jax.Array) -> jax.Array:
        """As `values`, but rounding cannot cross a closed end, nor clipping cut a derivative."""
        values = self.values(position)
        return jax.lax.stop_gradient(values.clip(*self.bounds)) + (
            values - jax.lax.stop_gradient(values)
        )

    def exact_values(self, position: np.ndarray) -> np.ndarray:
        """As `values`, with no rounding at a limit."""
        least, most = self.limits()
        inside = self.values(position, np).clip(*self.bounds)
        return np.select([position <= least, position >= most], list(self.bounds), inside)

    def named(self, values: Any) -> dict[str, Any]:
        """Values, with any leading axes, in the form that `Model.replace` takes."""
        ends = np.cumsum([0, *map(np.prod, self.shapes)]).astype(int)
        return {
            name: values[..., first:last].reshape((*values.shape[:-1], *shape))
            for name, shape, first, last in zip(
                self.names, self.shapes, ends, ends[1:], strict=False
            )
        }

    def region(self, centre: np.ndarray) -> np.ndarray:
        """The box of positions over which starts are spread."""
        limits = self.limits()
        return np.where(np.isfinite(limits), limits, [centre - _SPREAD, centre + _SPREAD])

    def origins(self, model: Model, starts: Sequence[Mapping[str, Any]] | Mapping) -> list[Model]:
        """The model at each of a user's starts."""
        starts = [starts] if isinstance(starts, Mapping) else starts
        if not starts or not all(
            isinstance(x, Mapping) and x.keys() <= set(self.names) for x in starts
        ):
            raise InputError(
                f"starts must be a count, or dicts of values for {', '.join(self.names)}."
            )
        return [model.replace(**values) for values in starts]


def latin_hypercube(region: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Points in a box `[least or most, number]`, one in each of `count` slices of every side."""
    least, most = region
    strata = np.random.default_rng(seed).permuted(
        np.tile(np.arange(count), (len(least), 1)), axis=1
    )
    return least + (most - least) * (strata.T + 0.5) / max(count, 1)


def _limits(model: Model, name: str, given: Any) -> np.ndarray:
    """`[open ends or bounds, lower or upper, number]` for one name."""
    domain, shape = declaration_of(model, name).domain, np.shape(value_of(model, name))
    if is_static(model, name) or not isinstance(domain, Interval):
        raise InputError(f"{name} is not a real parameter, so it has no derivative. Use jl.sweep.")
    ends = domain.lower, domain.upper
    try:
        pair = [
            end if x is None else x
            for x, end in zip(ends if given is None else given, ends, strict=True)
        ]
        lower, upper = (np.broadcast_to(np.asarray(x, float), shape).ravel() for x in pair)
    except (TypeError, ValueError):
        raise InputError(f"The bounds of {name} must be (lower, upper), not {given!r}.") from None
    lower, upper = np.maximum(lower, ends[0]), np.minimum(upper, ends[1])
    if not (lower < upper).all():
        raise InputError(f"The bounds {given!r} leave {name} no room in its domain {domain}.")
    open_ends = [
        -np.inf if domain.includes_lower else ends[0],
        np.inf if domain.includes_upper else ends[1],
    ]
    return np.array([np.outer(open_ends, np.ones(len(lower))), [lower, upper]])
