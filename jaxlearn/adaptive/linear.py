"""The multivariate linear model with expectations of the future and a lag."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from ..core.domains import OneOf
from ..core.errors import ConvergenceError, InputError, LimitError, whole_number
from ..core.model import Real, parameter
from ..core.tracing import is_plain_call
from ..simulation.distributions import Distribution, Normal
from ..solvers import matrices
from ..solvers.certified import certified
from .algorithm import RUNAWAY, State, beliefs_parameter, box_parameter
from .arrays import array_parameter, as_matrix, is_square
from .equilibria import Determinacy, Equilibrium
from .gains import Gain, gain_field
from .quadratic import by_qz, solve_quadratic
from .regression import (
    Regression,
    least_squares,
    method_parameter,
    moments_parameter,
    persistence_parameter,
    variance_parameter,
)
from .stability import MARGIN, Stability

_MAX_LISTED = 7  # variables, whose 14 roots give 3,432 choices
_HUGE = 1e300  # stands for an infinite root, which `certified` would take for a failure
_NO_SOLUTION = (
    "These roots give no single real solution: they may split a complex pair, be infinite or have "
    "dependent eigenvectors, or a root left out may make A or C infinite. See determinacy() and "
    "solutions()."
)


class LinearModel(Regression):
    """A linear economy whose agents estimate the law of motion that they use to forecast.

        y_t = a + M E*_t y_{t+1} + N y_{t-1} + P w_t + u_t,    w_t = F w_{t-1} + e_t

    They know F and believe that y_t = A + B y_{t-1} + C w_t. Under `timing="lagged"` they forecast
    before they see y_t, and under `"current"` they see it. `beliefs` stacks A', B' and C': a row
    for each regressor in (1, y_{t-1}, w_t), and a column for each variable.
    """

    a: Real = array_parameter(1.0, "intercept", axes=1)
    M: Real = array_parameter(0.5, "response to the forecast of y")
    N: Real = array_parameter(0.0, "response to the last period's y")
    P: Real = array_parameter(1.0, "response to the observables")
    F: Real = persistence_parameter()
    timing: str = parameter(
        "unset", OneOf(("lagged", "current", "unset")), "whether forecasts use y_t; must be given"
    )
    sigma: Real = array_parameter(0.0, "standard deviation of each shock u", "[0, inf)", axes=1)
    gain: Gain = gain_field()
    Sigma: Real = variance_parameter()
    beliefs: Real = beliefs_parameter()
    R: Real = moments_parameter()
    method: str = method_parameter()
    box: Real = box_parameter()
    max_radius: Real = array_parameter(None, "limit on B's spectral radius, if any", "(0, inf)", 0)
    y0: Real = array_parameter(0.0, "y before the first period", axes=1)

    labels: ClassVar = {"y": "y", "beliefs": "Beliefs"}
    axes: ClassVar = {
        **dict.fromkeys(("y", "forecast", "A"), ("variable",)),
        "B": ("variable", "lagged_variable"),
        "C": ("variable", "observable"),
        "beliefs": ("regressor", "variable"),
        "regressors": ("regressor",),
        "R": ("regressor", "other_regressor"),
    }

    def constraints(self) -> Mapping[str, Any]:
        n, m = self.sizes()
        shapes = {
            "square M and N of one size": n > 0 and is_square(self.M, n) and is_square(self.N, n),
            f"a, sigma and y0 to be numbers or of length {n}": all(
                x.shape in ((), (n,)) for x in (self.a, self.sigma, self.y0)
            ),
            f"a P with {n} rows and a column or more": m and self.P.shape in ((), (n * m,), (n, m)),
        }
        if not all(shapes.values()):
            return shapes
        conditions = self.regression_conditions()
        if self.max_radius is not None and self.beliefs.shape in ((), self.belief_shape()):
            allowed = self._within_radius(self.initial_beliefs())
            conditions["an initial B whose spectral radius is below max_radius"] = allowed
        return conditions

    def sizes(self) -> tuple[int, int]:
        """The numbers of variables and of observables. A vector P is a column, or the only row."""
        n = len(self.M) if self.M.ndim else 1
        return n, self.P.shape[1] if self.P.ndim == 2 else self.P.size if n == 1 else 1

    def coefficients(self) -> tuple[jax.Array, ...]:
        """a, M, N, P and F as a full vector and full matrices."""
        n, m = self.sizes()
        P = self.P.reshape(n, m) if self.P.ndim else jnp.full((n, m), self.P)
        M, N, F = as_matrix(self.M, n), as_matrix(self.N, n), as_matrix(self.F, m)
        return jnp.broadcast_to(self.a, n), M, N, P, F

    def stack(self, A: Any, B: Any, C: Any) -> jax.Array:
        """The `beliefs` that stand for a law of motion."""
        n, m = self.sizes()
        parts = [jnp.asarray(x, float).reshape(n, k) for x, k in ((A, 1), (B, n), (C, m))]
        return jnp.hstack(parts).T.reshape(self.belief_shape())

    def unstack(self, beliefs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """A, B and C, as a full vector and full matrices."""
        n, _ = self.sizes()
        law = beliefs.reshape(-1, n).T
        return law[:, 0], law[:, 1 : 1 + n], law[:, 1 + n :]

    def t_map(self, beliefs: Any) -> jax.Array:
        a, M, N, P, F = self.coefficients()
        A, B, C = self.unstack(self.as_beliefs(beliefs))
        if self._is_lagged():
            return self.stack(a + M @ (A + B @ A), M @ B @ B + N, M @ (B @ C + C @ F) + P)
        K = matrices.inverse(jnp.eye(len(M)) - M @ B)
        return self.stack(K @ (a + M @ A), K @ N, K @ (M @ C @ F + P))

    def determinacy(self) -> Determinacy:
        """Whether there is one stationary solution, many, or none."""
        advice = "The equations are degenerate: every number is a root."
        (moduli, *counts), _, _ = certified(_determinacy, self, what="roots", advice=advice)
        return Determinacy(self, jnp.where(moduli == _HUGE, jnp.inf, moduli), *counts)

    def ree(self, roots: Sequence[int] | None = None) -> Equilibrium:
        """A minimal state variable solution. By default, the one with the n smallest roots.

        `roots` picks n of the 2n roots by their place in order of modulus, counted from 0.
        """
        roots, chosen = self._choose(roots)
        (A, B, C), residual, converged = certified(
            _equilibrium, self, chosen, what="solution", advice=_NO_SOLUTION
        )
        return Equilibrium(self, A, B, C, converged, residual, roots)

    def solutions(self) -> list[Equilibrium]:
        """Every distinct real solution that a choice of roots gives, from the smallest roots up."""
        n, _ = self.sizes()
        if not is_plain_call(self):
            raise InputError("solutions returns a list, so it cannot be traced. Use ree(roots).")
        if n > _MAX_LISTED:
            raise LimitError(
                f"{n} variables give {math.comb(2 * n, n):,} choices of roots; solutions() takes "
                f"up to {_MAX_LISTED} variables. Pick one with ree(roots)."
            )
        _, M, N, _, _ = map(np.asarray, self.coefficients())
        found, seen = [], np.empty((0, n, n))
        for roots in itertools.combinations(range(2 * n), n):
            B, _ = by_qz(M, N, self._choose(roots)[1])
            if np.isfinite(B).all() and not np.isclose(seen, B, 1e-6, 1e-6).all((1, 2)).any():
                seen = np.concatenate([seen, B[None]])
                with contextlib.suppress(ConvergenceError):  # no A or C goes with this B
                    found.append(self.ree(roots))
        return found

    def e_stability(self, roots: Sequence[int] | None = None) -> Stability:
        """Of `ree(roots)`. The three `largest_real_parts` are those of DT_A, DT_B and DT_C."""
        self._is_lagged()
        blocks = "DT_A", "DT_B", "DT_C"
        chosen = self._choose(roots)[1]
        return Stability.certify(_stability, self, chosen, blocks=blocks, advice=_NO_SOLUTION)

    def answers(self) -> Sequence[str]:
        return "ree", "determinacy", *["e_stability"] * (self.timing != "unset")

    def belief_shape(self) -> tuple[int, ...]:
        n, m = self.sizes()
        return 1 + n + m, *self.M.shape[:1]

    def observable_shape(self) -> tuple[int, ...]:
        single = self.P.ndim < 2 and self.sizes()[1] == 1 and not (self.F.ndim or self.Sigma.ndim)
        return () if single else self.sizes()[1:]

    def belief_names(self) -> list[str]:
        n, m = self.sizes()
        slopes = [("B", j) for j in range(n)] + [("C", j) for j in range(m)]
        names = [f"{name}[{i}, {j}]" for name, j in slopes for i in range(n)]
        return [f"A[{i}]" for i in range(n)] + names

    def regressor_moments(self, beliefs: jax.Array) -> jax.Array:
        (n, m), (_, M, _, _, F) = self.sizes(), self.coefficients()
        A, B, C = self.unstack(self.t_map(beliefs))
        feedback = 0 if self._is_lagged() else M @ self.unstack(beliefs)[1]
        shock = matrices.inverse(jnp.eye(n) - feedback) * self.sigma
        covariance = matrices.stationary_covariance(
            jnp.block([[B, C], [jnp.zeros((m, n)), F]]),
            block_diag(shock @ shock.T, as_matrix(self.Sigma, m)),
        )
        mean = jnp.hstack([1, matrices.inverse(jnp.eye(n) - B) @ A, jnp.zeros(m)])
        return jnp.outer(mean, mean) + jnp.pad(covariance, (1, 0))

    def initial_world(self, draws: Mapping[str, jax.Array]) -> tuple:
        w = draws["w0"].ravel()
        return jnp.broadcast_to(self.y0, self.sizes()[0]), w, self.setup.R

    def draws(self, state: State) -> Mapping[str, Distribution]:
        shape = self.M.shape[:1]
        sd = self.sigma if shape else self.sigma.reshape(())
        return {"u": Normal(sd=sd, shape=shape), **self.setup.observables.draws()}

    def advance(
        self, beliefs: jax.Array, world: tuple, draws: Mapping[str, jax.Array], t: jax.Array
    ) -> tuple[jax.Array, tuple, dict]:
        (last_y, w, R), (a, M, N, P, _) = world, self.coefficients()
        A, B, C = self.unstack(beliefs)
        w = self.setup.observables.expected(w) + draws["e"]
        perceived = A + B @ last_y + C @ w
        given = a + N @ last_y + P @ w + draws["u"]
        outlook = A + C @ self.setup.observables.expected(w)
        if self._is_lagged():
            forecast = outlook + B @ perceived
            y = given + M @ forecast
        else:
            y = matrices.solve(jnp.eye(len(M), dtype=M.dtype) - M @ B, given + M @ outlook)
            forecast = outlook + B @ y
        z, shape = jnp.hstack([jnp.ones(1, y.dtype), last_y, w]), self.M.shape[:1]
        direction, R = least_squares(R, z, (y - perceived).reshape(shape), self.gain(t))
        outputs = {"y": y.reshape(shape), "forecast": forecast.reshape(shape), "regressors": z}
        return direction, (y, w, R), outputs | ({} if R is None else {"R": R.matrix()})

    def allows(self, beliefs: jax.Array) -> Any:
        return super().allows(beliefs) & (self.max_radius is None or self._within_radius(beliefs))

    def has_exploded(self, beliefs: jax.Array, world: Any) -> jax.Array:
        shocks = abs(self.P).sum() * jnp.sqrt(abs(self.Sigma).sum()) + self.sigma.sum()
        limit = RUNAWAY * (1 + abs(self.a).max() + abs(self.y0).max() + shocks)
        return ~((abs(world[0]) <= limit).all() & jnp.isfinite(beliefs).all())

    def _within_radius(self, beliefs: jax.Array) -> jax.Array:
        return matrices.roots_within(self.unstack(beliefs)[1], self.max_radius)

    def _is_lagged(self) -> bool:
        if self.timing == "unset":
            raise InputError(
                "Learning depends on when agents forecast, so give timing='lagged' (before they "
                "see y_t) or timing='current' (after)."
            )
        return self.timing == "lagged"

    def _choose(self, roots: Any) -> tuple[tuple[int, ...], np.ndarray]:
        n, _ = self.sizes()
        places = range(n) if roots is None else np.ravel(roots).tolist()
        roots = tuple(sorted({whole_number("A root's place", i, 0, 2 * n - 1) for i in places}))
        if not len(roots) == len(places) == n:
            raise InputError(f"roots must list {n} different places, not {places}.")
        return roots, np.isin(np.arange(2 * n), roots)


def _determinacy(model: LinearModel) -> tuple[tuple, float]:
    _, M, N, _, _ = model.coefficients()
    B, moduli, _ = solve_quadratic(M, N, jnp.arange(2 * len(M)) < len(M))
    stable, bounded = (moduli < 1 - MARGIN).sum(), (moduli <= 1 + MARGIN).sum()
    determinate = (stable == len(M)) & (bounded == len(M)) & jnp.isfinite(B).all()
    return (jnp.minimum(moduli, _HUGE), stable, determinate), 0.0


def _equilibrium(model: LinearModel, chosen: jax.Array) -> tuple[tuple, jax.Array]:
    (n, m), (a, M, N, P, F) = model.sizes(), model.coefficients()
    B, _, residual = solve_quadratic(M, N, chosen)
    net = jnp.eye(n) - M @ B
    A, gap_A = _solve_linear(net - M, a, abs(net) + abs(M))
    left, right = jnp.kron(net, jnp.eye(m)), jnp.kron(M, F.T)
    C, gap_C = _solve_linear(left - right, P.ravel(), abs(left) + abs(right))
    shape = model.M.shape[:1]
    C = C.reshape(model.P.shape if model.P.ndim else shape)
    return (A.reshape(shape), B.reshape(2 * shape), C), jnp.array([residual, gap_A, gap_C]).max()


def _solve_linear(matrix: jax.Array, right: jax.Array, terms: jax.Array) -> tuple[jax.Array, Any]:
    """A solution, and how far rounding in the `terms` that sum to `matrix` could move it.

    A singular system with nothing on the right has the solution zero, among others.
    """
    singular = ~jnp.isfinite(matrices.inverse(jax.lax.stop_gradient(matrix))).all()
    inverse = matrices.inverse(jnp.where(singular & ~right.any(), jnp.eye(len(right)), matrix))
    x = inverse @ right
    doubt = (abs(inverse) @ terms @ abs(x)).max() * jnp.finfo(float).eps
    return x, doubt / (1 + abs(x).max())


def _stability(model: LinearModel, chosen: jax.Array) -> tuple[tuple, jax.Array]:
    """Each block is X' (x) M + I (x) MB or X' (x) KM, where X is 1, B or F.

    In a Schur basis for X it is block triangular, so only n x n eigenvalues are needed.
    """
    law, residual = _equilibrium(model, chosen)
    (_, M, _, _, F), beliefs = model.coefficients(), model.stack(*law)
    B = model.unstack(beliefs)[1]
    roots = jnp.ones(1), jnp.linalg.eigvals(B), jnp.linalg.eigvals(F)
    if model.timing == "lagged":
        blocks = [jnp.linalg.eigvals(x[:, None, None] * M + M @ B) for x in roots]
    else:
        response = jnp.linalg.eigvals(matrices.inverse(jnp.eye(len(M)) - M @ B) @ M)
        blocks = [jnp.outer(x, response) for x in roots]
    return (beliefs, tuple(x.ravel() for x in blocks)), residual
