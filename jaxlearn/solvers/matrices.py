"""Linear algebra for batches of small matrices, as plain arithmetic.

LAPACK takes one matrix at a time, which costs far more than the sums themselves. It also shares a
large batch among XLA's threads, and deadlocks if every thread is in such a call at once.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

_MAX_BY_POLYNOMIAL = 4  # beyond this many rows, the characteristic polynomial loses accuracy
_MAX_UNROLLED = 6
_DOUBLINGS = 60
_LOST_TO_ROUNDING = 1e-13


class Factored(NamedTuple):
    """A positive definite matrix L diag(pivots) L', where L is lower triangular with unit diagonal.

    Held this way, it takes an outer product in k^2 operations and stays positive definite.
    """

    pivots: tuple[jax.Array, ...]
    columns: tuple[jax.Array, ...]
    """The part of L below the diagonal; the last column has none."""

    @classmethod
    def of(cls, matrix: jax.Array) -> Self:
        root = square_root(matrix)
        scale = jnp.diag(root)
        columns = (root[j + 1 :, j] / scale[j] for j in range(len(matrix) - 1))
        return cls(tuple(scale**2), tuple(columns))

    def matrix(self) -> jax.Array:
        size = len(self.pivots)
        tops = (jnp.arange(j + 1) == j for j in range(size))
        upper = jnp.stack([*map(jnp.append, tops, self.columns), jnp.arange(size) == size - 1])
        upper = upper.astype(self.pivots[0].dtype)
        return upper.T * jnp.stack(self.pivots) @ upper

    def blend(self, z: jax.Array, share: Any) -> tuple["Factored", jax.Array]:
        """The matrix R + share (z z' - R), and the x that it maps to z. Gentleman's rotations."""
        pivots, columns, loadings = [], [], []
        weight: Any = 1
        for j, pivot in enumerate(self.pivots):
            lead, kept = z[0], (1 - share) * pivot
            pivots.append(kept + share * weight * lead * lead)
            weight = weight / pivots[j]
            loadings.append(weight * lead)
            weight = weight * kept
            if j < len(self.columns):
                z = z[1:] - lead * self.columns[j]
                columns.append(self.columns[j] + share * loadings[j] * z)
        x = loadings.pop()[None]
        for column in reversed(columns):
            x = jnp.append(loadings.pop() - (column * x).sum(), x)
        return Factored(tuple(pivots), tuple(columns)), x


def square_root(matrix: jax.Array) -> jax.Array:
    """Cholesky's lower triangular factor. Unlike LAPACK's, it allows a singular matrix."""

    def eliminate(rest: jax.Array, j: jax.Array) -> tuple[jax.Array, jax.Array]:
        positive = rest[j, j] > _LOST_TO_ROUNDING * abs(matrix[j, j])
        below = positive & (jnp.arange(len(matrix)) >= j)
        column = below * rest[j] / jnp.sqrt(jnp.where(positive, rest[j, j], 1))
        return rest - jnp.outer(column, column), column

    return lax.scan(eliminate, matrix, jnp.arange(len(matrix)))[1].T


def is_covariance(matrix: jax.Array, definite: bool = False) -> jax.Array:
    """Whether a matrix is symmetric and positive semidefinite, whatever its variables' units."""
    root, scale = square_root(matrix), jnp.sqrt(jnp.diag(matrix))
    rebuilt = (abs(root @ root.T - matrix) <= 1e-9 * jnp.outer(scale, scale)).all()
    return rebuilt & (jnp.diag(root) > 0).all() if definite else rebuilt


def stationary_covariance(transition: jax.Array, noise: jax.Array) -> jax.Array:
    """V = transition V transition' + noise, by doubling. It is not finite if there is none."""

    def double(_: jax.Array, pair: tuple) -> tuple:
        power, total = pair
        return power @ power, total + power @ total @ power.T

    power, total = lax.fori_loop(0, _DOUBLINGS, double, (transition, noise))
    return total * jnp.where((abs(power) < 1e-8).all(), 1, jnp.nan)


def solve(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """As `jnp.linalg.solve`, by Gauss and Jordan's elimination with partial pivoting."""
    size, rows = len(matrix), jnp.arange(len(matrix))[:, None]
    table = jnp.column_stack([matrix, right])
    if size > _MAX_UNROLLED:
        return _solve_in_a_loop(table)[:, size:].reshape(right.shape)
    for j in range(size):
        lines = list(table)
        for i in range(j + 1, size):
            swap = abs(lines[i][0]) > abs(lines[j][0])
            lines[i], lines[j] = (jnp.where(swap, lines[a], lines[b]) for a, b in ((j, i), (i, j)))
        table, pivot = jnp.stack(lines), lines[j][1:] / lines[j][0]
        table = jnp.where(rows == j, pivot, table[:, 1:] - table[:, :1] * pivot)
    return table.reshape(right.shape)


def inverse(matrix: jax.Array) -> jax.Array:
    table = jnp.hstack([matrix, jnp.eye(len(matrix), dtype=matrix.dtype)])
    return _solve_in_a_loop(table)[:, len(matrix) :]


def roots_within(matrix: jax.Array, radius: Any) -> jax.Array:
    """Whether every eigenvalue has a modulus below `radius`, by Schur and Cohn's test."""
    matrix = lax.stop_gradient(matrix / radius)
    if len(matrix) > _MAX_BY_POLYNOMIAL:
        return abs(jnp.linalg.eigvals(matrix)).max() < 1
    coefficients, inside = _characteristic(matrix), jnp.array(True)
    for _ in matrix:
        reflection = coefficients[-1] / coefficients[0]
        inside &= abs(reflection) < 1
        coefficients = (coefficients - reflection * coefficients[::-1])[:-1]
    return inside


def _characteristic(matrix: jax.Array) -> jax.Array:
    """The coefficients of det(x I - matrix), by Faddeev and LeVerrier's recursion."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    coefficients, product = [identity[0, 0]], jnp.zeros_like(matrix)
    for k in range(1, len(matrix) + 1):
        product = matrix @ (product + coefficients[-1] * identity)
        coefficients.append(-(product * identity).sum() / k)
    return jnp.stack(coefficients)


def _solve_in_a_loop(table: jax.Array) -> jax.Array:
    rows = jnp.arange(len(table))

    def eliminate(j: jax.Array, table: jax.Array) -> jax.Array:
        best = jnp.where(rows >= j, abs(table[:, j]), -1).argmax()
        pivot, table = table[best] / table[best, j], table.at[best].set(table[j])
        return (table - jnp.outer(table[:, j], pivot)).at[j].set(pivot)

    return lax.fori_loop(0, len(table), eliminate, table)
