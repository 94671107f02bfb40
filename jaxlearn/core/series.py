"""Elementary functions that vectorise. XLA calls the C library for these, one float64 at a time.

They are accurate to rounding on the stated ranges. `log` and `sine` serve the generator, and are
not for code that is differentiated.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

MANTISSA_BITS = 52
_BITS_OF_SQRT_HALF = np.sqrt(0.5).view(np.int64)
_ATANH = [1 / (2 * k + 1) for k in range(11)]
_SINE = [(-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10)]

# A least-squares fit in relative error, which is about 1e-17 on the whole half-line.
_TAIL_ABOVE = [
    0.5,
    0.8570801064104118,
    0.725859442822123,
    0.3935636015965123,
    0.15006772752535477,
    0.041891391625587054,
    0.008664677073350956,
    0.0013139095415654106,
    0.00014048057337076605,
    9.646716273214845e-06,
    3.2816583170019595e-07,
]
_TAIL_BELOW = [
    1.0,
    2.51204477362369,
    2.9560406265640675,
    2.155645513691029,
    1.0851786626745656,
    0.39718709345525094,
    0.10825126807380579,
    0.022069611940073435,
    0.003317663538965681,
    0.00035295516700003236,
    2.418073176778334e-05,
    8.225897525075094e-07,
]
_TAIL_SLOPE = [0, *((-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(1, 13))]
_FAR_TAIL = 15


def log(x: jax.Array) -> jax.Array:
    """For a positive normal float, written as 2**exponent times a number within sqrt(2) of 1."""
    bits = x.view(jnp.int64)
    exponent = (bits - _BITS_OF_SQRT_HALF) >> MANTISSA_BITS
    near_one = (bits - (exponent << MANTISSA_BITS)).view(jnp.float64)
    ratio = (near_one - 1) / (near_one + 1)
    return 2 * _odd(ratio, _ATANH[:10]) + math.log(2) * exponent.astype(jnp.float64)


def sine(turns: jax.Array) -> jax.Array:
    """sin(2 pi turns), for at most a quarter of a turn either way."""
    return _odd(turns, _SINE)


@jax.custom_jvp
def log_ratio(above: jax.Array, below: jax.Array, difference: jax.Array) -> jax.Array:
    """log(above / below) for positive normal floats, at the cost of one division.

    `difference` is `above - below`. The caller may know it to more digits than subtraction
    leaves, and a ratio near 1 then keeps them.
    """
    bits = below.view(jnp.int64)
    exponent = (above.view(jnp.int64) - bits + (1 << (MANTISSA_BITS - 1))) >> MANTISSA_BITS
    near = (bits + (exponent << MANTISSA_BITS)).view(jnp.float64)
    ratio = jnp.where(exponent == 0, difference, above - near) / (above + near)
    return 2 * _odd(ratio, _ATANH) + math.log(2) * exponent.astype(jnp.float64)


@log_ratio.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    above, below, _ = primals
    return log_ratio(*primals), tangents[0] / above - tangents[1] / below


@jax.custom_jvp
def scaled_normal_tail(u: jax.Array) -> jax.Array:
    """P(Z > u) exp(u^2 / 2) for a standard normal Z and u from 0 to 1e27. It never underflows."""
    return _polynomial(u, _TAIL_ABOVE) / _polynomial(u, _TAIL_BELOW)


@scaled_normal_tail.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    (u,), peak = primals, 1 / math.sqrt(math.tau)
    value = scaled_normal_tail(u)
    # Far out the exact slope cancels, and its asymptotic series does not.
    far = peak * _polynomial(jnp.where(u < _FAR_TAIL, _FAR_TAIL, u) ** -2, _TAIL_SLOPE)
    return value, jnp.where(u < _FAR_TAIL, u * value - peak, far) * tangents[0]


def _odd(x: jax.Array, coefficients: Sequence[float]) -> jax.Array:
    return x * _polynomial(x * x, coefficients)


def _polynomial(x: jax.Array, coefficients: Sequence[float]) -> jax.Array:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
