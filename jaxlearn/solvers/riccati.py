"""One date of a linear-quadratic problem, for Newton's method and the implicit derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Quadratic(NamedTuple):
    """A function near a point, up to a constant."""

    slope: jax.Array
    curvature: jax.Array


class Affine(NamedTuple):
    """The change in the control: `shift + feedback @ (change in the state)`."""

    shift: jax.Array
    feedback: jax.Array


def hamiltonian(point: jax.Array, stage: Callable, price: jax.Array) -> jax.Array:
    """A date's payoff plus the value of the state that it leaves, from `stage(point)`."""
    payoff, moved = stage(point)
    return payoff + price @ moved


def substitute(objective: Quadratic, move: Affine) -> Quadratic:
    """An objective in (state, control) as a function of the state, once the control follows it."""
    states = move.feedback.shape[1]
    along = jnp.concatenate([jnp.eye(states), move.feedback])
    slope = objective.slope + objective.curvature[:, states:] @ move.shift
    return Quadratic(slope @ along, along.T @ objective.curvature @ along)


def solve_definite(matrix: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`matrix^-1 @ right` for a small symmetric matrix, and whether it is positive definite.

    If it is not, its pivots are made positive, so that a Newton step still goes uphill.
    Elimination is written out because LAPACK's overhead dwarfs a problem of this size.
    """
    if not len(matrix):
        return right, jnp.array(True)
    pivot = jnp.maximum(abs(matrix[0, 0]), 1e-300)
    ratio = matrix[0, 1:] / pivot
    if len(matrix) == 1:
        return right / pivot, matrix[0, 0] > 0
    rest, definite = solve_definite(
        matrix[1:, 1:] - jnp.outer(ratio, matrix[0, 1:]), right[1:] - jnp.outer(ratio, right[0])
    )
    return jnp.vstack([right[0] / pivot - ratio @ rest, rest]), definite & (matrix[0, 0] > 0)
