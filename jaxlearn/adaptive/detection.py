"""Bray and Savin's question: would standard tests tell learners that their model is wrong?"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import betainc

from ..core.errors import InputError, whole_number
from ..core.model import Model
from ..core.plotting import Curve, Panel
from ..core.results import Result, Variable
from ..core.tables import Table
from ..core.tracing import is_tracer, nan_unless
from ..simulation.paths import simulate

_TESTS = {"chow": "Chow", "durbin_watson": "Durbin-Watson"}
_BATCH_NUMBERS = 2**18
_ROUNDING = 1e-13


class SpecificationTests(NamedTuple):
    durbin_watson: jax.Array
    durbin_watson_p: jax.Array
    """Two-sided, from the beta distribution that has the statistic's exact mean and variance."""
    chow: jax.Array
    """For a break after half of the rows."""
    chow_p: jax.Array


def specification_tests(regressors: Any, outcome: Any) -> SpecificationTests:
    """Test the regression of `outcome[..., row]` on `regressors[..., row, column]`.

    Leading axes index separate samples, such as a simulation's paths. A sample that fits exactly,
    or whose regressors are collinear, gives NaN.
    """
    X, y = jnp.asarray(regressors, float), jnp.asarray(outcome, float)
    if X.ndim < 2 or X.shape[:-1] != y.shape or not X.size:
        raise InputError(
            f"The tests need regressors [..., row, column] and an outcome [..., row], not shapes "
            f"{X.shape} and {y.shape}."
        )
    if X.shape[-2] <= 2 * X.shape[-1]:
        raise InputError(
            f"A Chow test on {X.shape[-1]} regressors needs more than {2 * X.shape[-1]} rows, "
            f"not {X.shape[-2]}."
        )
    return _test_each(X, y)


class Detection(Result):
    """The share of paths on which each test rejects. A path that cannot be tested makes it NaN."""

    model: Model
    chow: jax.Array
    durbin_watson: jax.Array
    level: jax.Array
    seed: jax.Array
    exploded_paths: jax.Array
    """How many had exploded by the last period."""
    paths: int = eqx.field(static=True)
    periods: int = eqx.field(static=True)

    @property
    def stderr(self) -> dict[str, jax.Array]:
        rates = {name: getattr(self, name) for name in _TESTS}
        return {name: jnp.sqrt(x * (1 - x) / self.paths) for name, x in rates.items()}

    def variables(self) -> dict[str, Variable]:
        found = {name: getattr(self, name) for name in (*_TESTS, "exploded_paths")}
        found |= {f"{name}_stderr": x for name, x in self.stderr.items()}
        return {name: Variable((), x) for name, x in found.items()}

    def settings(self) -> dict[str, Any]:
        sizes = {"paths": self.paths, "periods": self.periods}
        return sizes | {name: jax.device_get(getattr(self, name))[()] for name in ("seed", "level")}

    def heading(self) -> str:
        remark = f"; {self.exploded_paths:,} exploded" if self.exploded_paths else ""
        size = f"{self.paths:,} paths of {self.periods:,} periods"
        return f"Tests at level {self.level:g} on {size}{remark}"

    def tables(self) -> list[Table]:
        rows = [(label, getattr(self, x), self.stderr[x]) for x, label in _TESTS.items()]
        return [Table(("test", "rejection rate", "standard error"), rows)]

    def panels(self) -> dict[str, Panel]:
        bars = [Curve(label, getattr(self, name)) for name, label in _TESTS.items()]
        return {"Rejection rate": Panel("Test", None, [*bars, Curve("level", self.level)])}


def detection(model: Model, paths: Any, periods: Any, seed: Any, level: Any) -> Detection:
    """Run both tests on each simulated history of `price` and `regressors`."""
    if not (is_tracer(level) or (jnp.isscalar(level) and 0 < level < 1)):
        raise InputError(f"level must be a number between 0 and 1, not {level!r}.")
    paths = whole_number("paths", paths)
    runs = simulate(model, paths, periods, seed, record=["regressors", "price"])
    tests = specification_tests(runs["regressors"], runs["price"])
    chow, durbin_watson = [
        jnp.where(jnp.isnan(p), jnp.nan, p < level).mean()
        for p in (tests.chow_p, tests.durbin_watson_p)
    ]
    about = jnp.asarray(level), jnp.asarray(runs.seed), runs.exploded_paths[-1]
    return Detection(model, chow, durbin_watson, *about, runs.paths, runs.periods)


@jax.jit
def _test_each(X: jax.Array, y: jax.Array) -> SpecificationTests:
    *samples, rows, k = X.shape
    found = jax.lax.map(
        lambda sample: _test(*sample),
        (X.reshape(-1, rows, k), y.reshape(-1, rows)),
        batch_size=max(1, _BATCH_NUMBERS // (rows * k)),
    )
    return jax.tree.map(lambda x: x.reshape(samples), found)


def _test(X: jax.Array, y: jax.Array) -> SpecificationTests:
    (rows, k), half = X.shape, len(y) // 2
    basis, u = _residuals(X, y)
    apart = sum((_residuals(X[x], y[x])[1] ** 2).sum() for x in (slice(half), slice(half, None)))
    chow = jnp.maximum(u @ u - apart, 0) / k / (apart / (rows - 2 * k))
    durbin_watson = (jnp.diff(u) ** 2).sum() / (u @ u)

    # With A = D'D for the differencing D, and M the residual maker: tr(MA) and tr((MA)^2).
    steps = jnp.diff(basis, axis=0)
    bends = jnp.diff(jnp.pad(steps, ((1, 1), (0, 0))), axis=0)
    trace = 2 * (rows - 1) - (steps**2).sum()
    trace_of_square = 6 * rows - 8 - 2 * (bends**2).sum() + ((steps.T @ steps) ** 2).sum()
    mean = trace / (rows - k)
    variance = 2 * (trace_of_square - trace * mean) / ((rows - k) * (rows - k + 2))
    size = mean * (4 - mean) / variance - 1
    below = betainc(size * mean / 4, size * (1 - mean / 4), durbin_watson / 4)

    chow_p = betainc(rows / 2 - k, k / 2, (rows - 2 * k) / (rows - 2 * k + k * chow))
    found = SpecificationTests(durbin_watson, 2 * jnp.minimum(below, 1 - below), chow, chow_p)
    return nan_unless(u @ u > _ROUNDING**2 * (y @ y), found)


def _residuals(X: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """An orthonormal basis for the columns, and what they leave of y."""

    def add(basis: jax.Array, j: jax.Array) -> tuple[jax.Array, None]:
        rest = _net_of(basis, X[:, j])
        length = jnp.linalg.norm(rest)
        independent = length > _ROUNDING * jnp.linalg.norm(X[:, j])
        return basis.at[j].set(nan_unless(independent, rest / length)), None

    basis, _ = jax.lax.scan(add, jnp.zeros_like(X.T), jnp.arange(X.shape[1]))
    return basis.T, _net_of(basis, y)


def _net_of(basis: jax.Array, x: jax.Array) -> jax.Array:
    """Gram and Schmidt's projection, done twice so that it is orthogonal to rounding."""
    for _ in range(2):
        x = x - basis @ x @ basis
    return x
