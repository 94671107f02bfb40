"""Parameters that may be written as a number, a vector or a matrix."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.domains import Interval
from ..core.errors import InputError
from ..core.model import Declaration


class _IntervalOrNone(Interval):
    def contains(self, value: Any) -> Any:
        return value is None or super().contains(value)


@dataclasses.dataclass(frozen=True)
class _Array(Declaration):
    most_axes: int = 2
    optional: bool = False

    def check(self, name: str, value: Any) -> None:
        if value is None and self.optional:
            return
        axes = getattr(value, "ndim", 0)
        if axes > self.most_axes:
            wanted = ("one number", "a number or a vector", "a number, a vector or a matrix")
            raise InputError(
                f"{name} must be {wanted[min(self.most_axes, 2)]}, not an array of shape "
                f"{value.shape}."
            )
        if not (eqx.is_array(value) and value.size == 0):
            Declaration(self.domain, self.doc, axes).check(name, value)


def array_parameter(
    default: float | None, doc: str, domain: str = "(-inf, inf)", axes: int = 2, **options: Any
) -> Any:
    """As `parameter`, with any number of axes up to `axes`. A default of None makes it optional."""
    declaration = _Array(_IntervalOrNone.parse(domain), doc, 0, False, axes, default is None)
    metadata = {"declaration": declaration}
    return eqx.field(default=default, converter=declaration.convert, metadata=metadata, **options)


def as_matrix(value: jax.Array, size: int) -> jax.Array:
    """A number or a vector stands for a diagonal matrix."""
    return value if value.ndim == 2 else value * jnp.eye(size, dtype=value.dtype)


def is_square(value: jax.Array, size: int) -> bool:
    """Whether `as_matrix` makes this a matrix of the given size."""
    return np.shape(value) in ((), (size,), (size, size))
