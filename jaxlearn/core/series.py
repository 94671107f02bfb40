"""Elementary functions that vectorise. XLA calls the C library for these, one float64 at a time.

They are accurate to rounding on the stated ranges, and are for code that is not differentiated.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

MANTISSA_BITS = 52
_BITS_OF_SQRT_HALF = np.sqrt(0.5).view(np.int64)
_ATANH = [1 / (2 * k + 1) for k in range(10)]
_SINE = [(-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10)]


def log(x: jax.Array) -> jax.Array:
    """For a positive normal float, written as 2**exponent times a number within sqrt(2) of 1."""
    bits = x.view(jnp.int64)
    exponent = (bits - _BITS_OF_SQRT_HALF) >> MANTISSA_BITS
    near_one = (bits - (exponent << MANTISSA_BITS)).view(jnp.float64)
    ratio = (near_one - 1) / (near_one + 1)
    return 2 * _odd(ratio, _ATANH) + math.log(2) * exponent.astype(jnp.float64)


def sine(turns: jax.Array) -> jax.Array:
    """sin(2 pi turns), for at most a quarter of a turn either way."""
    return _odd(turns, _SINE)


def _odd(x: jax.Array, coefficients: list[float]) -> jax.Array:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * (x * x) + coefficient
    return x * total
