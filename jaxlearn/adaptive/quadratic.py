"""The matrix equation M B^2 - B + N = 0, by the ordered QZ decomposition."""

import jax
import jax.numpy as jnp
import numpy as np

from ..solvers.fixed_points import as_root

_INFINITE = 1e12  # a root beyond this is rounding error in an infinite one
_SINGULAR = 1e12  # as a condition number


def solve_quadratic(
    M: jax.Array, N: jax.Array, chosen: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The B whose eigenvalues are the chosen roots, the moduli of all 2n roots, and a residual.

    `chosen` marks n of the roots, which are in order of modulus. B is NaN if they give no real
    solution. It has implicit derivatives; the moduli have none.
    """
    n = len(M)
    shapes = jax.ShapeDtypeStruct((n, n), float), jax.ShapeDtypeStruct((2 * n,), float)
    fixed = jax.lax.stop_gradient((M, N))
    B, moduli = jax.pure_callback(_each_by_qz, shapes, *fixed, chosen, vmap_method="broadcast_all")
    B = as_root(_mismatch, (M, N), B.ravel()).reshape(n, n)
    size = (abs(M) @ abs(B) @ abs(B) + abs(B) + abs(N)).max()
    return B, moduli, abs(_mismatch((M, N), B.ravel())).max() / (1 + size)


def by_qz(M: np.ndarray, N: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """B and the moduli. The pencil's eigenvectors are (root v, v), and B maps v to root v."""
    import scipy.linalg

    n = len(M)
    B, moduli = np.full((n, n), np.nan), np.full(2 * n, np.nan)

    def select(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            roots = np.where(abs(top) > _INFINITE * abs(bottom), np.inf, top / bottom)
        # Rounding keeps the order of tied roots steady, and conjugates side by side.
        order = np.lexsort(np.round([roots.imag, roots.real, abs(roots)], 9))
        moduli[:] = abs(roots[order])
        return chosen[np.argsort(order)]

    left, right = np.eye(2 * n, k=-n), np.eye(2 * n)
    left[:n, :n], left[:n, n:], right[:n, :n] = np.eye(n), -N, M
    try:
        Z = scipy.linalg.ordqz(left, right, select, output="complex")[-1]
    except ValueError:  # a parameter is NaN, or the roots cannot be separated
        return B, moduli
    if np.isfinite(moduli[chosen]).all() and np.linalg.norm(Z[n:, :n], -2) > 1 / _SINGULAR:
        solution = np.linalg.solve(Z[n:, :n].T, Z[:n, :n].T).T
        if abs(solution.imag).max() <= 1e-7 * (1 + abs(solution).max()):
            B = solution.real
    return B, moduli


def _each_by_qz(*batches: jax.Array) -> tuple[np.ndarray, np.ndarray]:
    each = np.vectorize(by_qz, signature="(n,n),(n,n),(k)->(n,n),(k)")
    with np.errstate(all="ignore"):
        return each(*map(np.asarray, batches))


def _mismatch(matrices: tuple[jax.Array, jax.Array], entries: jax.Array) -> jax.Array:
    M, N = matrices
    B = entries.reshape(M.shape)
    return jnp.ravel(M @ B @ B - B + N)
