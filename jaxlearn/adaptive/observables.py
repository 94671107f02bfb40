"""The exogenous variables that agents observe: w_t = F w_{t-1} + e_t, with Var e = Sigma."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp

from ..simulation.distributions import Distribution, Normal
from ..simulation.generator import normal_pair
from ..solvers import matrices
from .arrays import as_matrix, is_square


class _CorrelatedNormal(Distribution):
    root: jax.Array
    requirement: ClassVar = "the covariance must be finite"
    noise = staticmethod(normal_pair)

    def full_shape(self) -> tuple[int, ...]:
        return self.shape

    def sample(self, noise: jax.Array) -> jax.Array:
        return (self.root @ noise.ravel()).reshape(self.shape)

    def is_valid(self) -> jax.Array:
        return jnp.array(True)


class Observables(eqx.Module):
    """Diagonal matrices are held as their diagonals, which makes a period much cheaper."""

    F: jax.Array
    shock_root: jax.Array
    stationary_root: jax.Array
    shape: tuple[int, ...] = eqx.field(static=True)
    """Of one draw: () for a single observable that was given as a number."""

    def __init__(self, F: jax.Array, Sigma: jax.Array, shape: tuple[int, ...]) -> None:
        self.F, self.shape = F, shape
        self.shock_root = _root(Sigma)
        if max(F.ndim, Sigma.ndim) < 2:
            self.stationary_root = _root(Sigma / (1 - F**2))
        else:
            self.stationary_root = _root(covariance(F, Sigma, shape[0] if shape else 1))

    def initial_draws(self) -> dict[str, Distribution]:
        return self._laws("w0", self.stationary_root)

    def draws(self) -> dict[str, Distribution]:
        return self._laws("e", self.shock_root)

    def expected(self, w: jax.Array) -> jax.Array:
        """The mean of the next period's w."""
        return self.F @ w if self.F.ndim == 2 else self.F * w

    def _laws(self, name: str, root: jax.Array) -> dict[str, Distribution]:
        if 0 in self.shape:
            return {}
        if root.ndim == 2:
            return {name: _CorrelatedNormal(root, shape=self.shape)}
        return {name: Normal(sd=root.reshape(self.shape) if root.ndim else root, shape=self.shape)}


def covariance(F: jax.Array, Sigma: jax.Array, size: int) -> jax.Array:
    """Omega, the stationary covariance of w."""
    return matrices.stationary_covariance(as_matrix(F, size), as_matrix(Sigma, size))


def conditions(F: jax.Array, Sigma: jax.Array, size: int) -> dict[str, Any]:
    if not (is_square(F, size) and is_square(Sigma, size)):
        return {f"F and Sigma to be numbers, or of size {size} as there are observables": False}
    stationary, proper, varied = _conditions(*jax.lax.stop_gradient((F, Sigma)), size)
    return {
        "an F with every eigenvalue inside the unit circle": stationary,
        "a symmetric, positive semidefinite Sigma": proper,
        "observables that vary and are not collinear": varied,
    }


@eqx.filter_jit
def _conditions(F: jax.Array, Sigma: jax.Array, size: int) -> tuple:
    if max(F.ndim, Sigma.ndim) < 2:
        return (abs(F) < 1).all(), (Sigma >= 0).all(), (Sigma > 0).all()
    Omega = covariance(F, Sigma, size)
    proper = matrices.is_covariance(as_matrix(Sigma, size))
    return jnp.isfinite(Omega).all(), proper, matrices.is_covariance(Omega, definite=True)


def _root(variance: jax.Array) -> jax.Array:
    return matrices.square_root(variance) if variance.ndim == 2 else jnp.sqrt(variance)
