"""Elementary functions that vectorise. XLA calls the C library for these, one float64 at a time.

They are accurate to rounding on the stated ranges. `log_of_positive` and `sine` are not for code
that is differentiated; the others have derivative rules.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .derivatives import with_rule
from .loops import together

MANTISSA_BITS = 52
_POWER_BITS = np.int64(-1 << MANTISSA_BITS)
_BITS_OF_SQRT_HALF = np.sqrt(0.5).view(np.int64)
_WHOLE = 1.5 * 2.0**52  # added to a whole number, this leaves it in the last bits
_LOG_TWO = 0.6931471803691238, 1.9082149292705877e-10  # the first part has 32 bits
_EXP_RANGE = -708.4, 710.0  # at these ends the result is 0 and inf

# Chebyshev fits to atanh(x) / x up to 1/5 and sin(2 pi x) / x up to 1/4, in powers of x^2, and to
# (exp(x) - 1 - x) / x^2 within log(2) / 2.
_ATANH = [
    1,
    0.33333333333333465,
    0.19999999999672824,
    0.14285714416339865,
    0.11111091590340633,
    0.09092294301902219,
    0.07642116328550316,
    0.07556840446765599,
]
_SINE = [
    6.283185307179585,
    -41.341702240398284,
    81.60524927557977,
    -76.70585968962867,
    42.05868995395094,
    -15.09450614073429,
    3.817365633469135,
    -0.6925067010720717,
]
_EXP = [
    0.5000000000000001,
    0.16666666666666669,
    0.041666666666624164,
    0.008333333333330065,
    0.0013888888917196719,
    0.00019841269863040545,
    2.4801521322368692e-05,
    2.7557268480310024e-06,
    2.7620075879983367e-07,
    2.5100375832561234e-08,
]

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


def _with_slopes(*slopes: Callable) -> Callable:
    """Give a function its derivative in each first argument, as `slope(value, *arguments)`."""

    def rule(value: jax.Array, arguments: tuple, changes: tuple) -> Any:
        pairs = zip(slopes, changes, strict=False)
        terms = [slope(value, *arguments) * change for slope, change in pairs if change is not None]
        return functools.reduce(jnp.add, terms) if terms else None

    def decorate(function: Callable) -> Callable:
        @functools.wraps(function)
        def differentiable(*arguments: Any) -> jax.Array:
            return with_rule(rule, function(*lax.stop_gradient(arguments)), arguments)

        return differentiable

    return decorate


@_with_slopes(lambda _, x: 1 / x)
def log(x: jax.Array) -> jax.Array:
    """For any float64. Like XLA's own, it takes what is below the normal floats for 0."""
    special = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, jnp.inf, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), log_of_positive(x), special)


def safe_log(probability: jax.Array) -> jax.Array:
    """XLA's logarithm, with derivative 0 at 0, so that an impossible event spoils no gradient."""
    impossible = probability <= 0
    return jnp.where(impossible, -jnp.inf, jnp.log(jnp.where(impossible, 1, probability)))


def log_of_positive(x: jax.Array, times: float = 1) -> jax.Array:
    """`times * log(x)` for a positive normal float."""
    bits = jnp.asarray(x).view(jnp.int64)
    power = (bits - _BITS_OF_SQRT_HALF) & _POWER_BITS
    near_one = (bits - power).view(jnp.float64)
    return _log(power, (near_one - 1) / (near_one + 1), times)


@_with_slopes(lambda value, _: value)
def exp(x: jax.Array) -> jax.Array:
    """For any float64. It gives 0 below 4e-308, about where XLA's own does."""
    x = jnp.where(x < _EXP_RANGE[0], _EXP_RANGE[0], x)  # `clip` takes more operations
    x = jnp.where(x > _EXP_RANGE[1], _EXP_RANGE[1], x)
    twos = lax.round(x * (1 / math.log(2)), lax.RoundingMethod.TO_NEAREST_EVEN)
    # Half the power of two and twice the series, since the power would overflow near the top.
    half = ((twos + (_WHOLE + 1022)).view(jnp.int64) << MANTISSA_BITS).view(jnp.float64)
    rest, half = _halfway(x - twos * _LOG_TWO[0] - twos * _LOG_TWO[1], half)
    return (rest * (2 + rest * _polynomial(rest, [2 * term for term in _EXP])) + 2) * half


def sine(turns: jax.Array) -> jax.Array:
    """sin(2 pi turns), for at most a quarter of a turn either way."""
    return _odd(turns, _SINE)


@_with_slopes(lambda _, above, *__: 1 / above, lambda _, __, below, *___: -1 / below)
def log_ratio(above: jax.Array, below: jax.Array, difference: jax.Array) -> jax.Array:
    """log(above / below) for positive normal floats, at the cost of one division.

    `difference` is `above - below`. The caller may know it to more digits than subtraction
    leaves, and a ratio near 1 then keeps them.
    """
    bits = below.view(jnp.int64)
    power = (above.view(jnp.int64) - bits + (1 << (MANTISSA_BITS - 1))) & _POWER_BITS
    near = (bits + power).view(jnp.float64)
    return _log(power, jnp.where(power == 0, difference, above - near) / (above + near))


def _tail_slope(value: jax.Array, u: jax.Array) -> jax.Array:
    peak = 1 / math.sqrt(math.tau)
    # Far out the exact slope cancels, and its asymptotic series does not.
    far = peak * _polynomial(jnp.where(u < _FAR_TAIL, _FAR_TAIL, u) ** -2, _TAIL_SLOPE)
    return jnp.where(u < _FAR_TAIL, u * value - peak, far)


@_with_slopes(_tail_slope)
def scaled_normal_tail(u: jax.Array) -> jax.Array:
    """P(Z > u) exp(u^2 / 2) for a standard normal Z and u from 0 to 1e27. It never underflows."""
    return _polynomial(u, _TAIL_ABOVE) / _polynomial(u, _TAIL_BELOW)


def _halfway(*values: jax.Array) -> tuple[jax.Array, ...]:
    """Two short loops overlap better than one long one, if their arrays stay in cache.

    A scalar is one that an engine runs for a tile of paths, which does.
    """
    return values if values[0].ndim else together(*values)


def _log(power: jax.Array, ratio: jax.Array, times: float = 1) -> jax.Array:
    """Of (1 + ratio) / (1 - ratio) times 2**k, where `power` has k in the bits of an exponent."""
    # AVX2 can neither shift a signed 64-bit integer nor convert one, so k is made positive.
    biased = (power.view(jnp.uint64) >> MANTISSA_BITS) ^ (np.float64(_WHOLE).view(np.uint64) + 2048)
    twos = biased.view(jnp.float64) - (_WHOLE + 2048)
    return _odd(ratio, [2 * times * term for term in _ATANH]) + times * math.log(2) * twos


def _odd(x: jax.Array, coefficients: Sequence[float]) -> jax.Array:
    return x * _polynomial(x * x, coefficients)


def _polynomial(x: jax.Array, coefficients: Sequence[float]) -> jax.Array:
    """Horner's rule on pairs of terms, which halves the chain that the processor must wait for."""
    square, odd = x * x, coefficients[1::2]
    pairs: list[Any] = [a + b * x for a, b in zip(coefficients[::2], odd, strict=False)]
    terms = [*pairs, *coefficients[2 * len(pairs) :]]
    return functools.reduce(lambda total, term: total * square + term, reversed(terms))
