"""Parameters that may be written as a number, a vector or a matrix."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core.flexible import flexible_parameter


def array_parameter(
    default: float | None, doc: str, domain: str = "(-inf, inf)", axes: int = 2, **options: Any
) -> Any:
    """An empty array is allowed, since a model may have no observables."""
    return flexible_parameter(default, domain, doc, axes=axes, may_be_empty=True, **options)


def as_matrix(value: jax.Array, size: int) -> jax.Array:
    """A number or a vector stands for a diagonal matrix."""
    return value if value.ndim == 2 else value * jnp.eye(size, dtype=value.dtype)


def is_square(value: jax.Array, size: int) -> bool:
    """Whether `as_matrix` makes this a matrix of the given size."""
    return np.shape(value) in ((), (size,), (size, size))
