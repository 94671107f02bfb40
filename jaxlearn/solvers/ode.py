"""Paths of a system of differential equations that is not stiff, by Diffrax."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError
from ..core.tracing import is_tracer

_TOLERANCES = (1e-14, 1e-13)
_MAX_STEPS = 2**14


def as_times(times: Any) -> Any:
    """A user's `times` as a float vector, checked to rise from 0 or later."""
    if is_tracer(times):
        return jnp.atleast_1d(times).astype(float)
    array = np.atleast_1d(times)
    numbers = array.dtype.kind in "fiu" and array.ndim == 1 and array.size
    if not (numbers and np.isfinite(array).all() and (np.diff(array, prepend=0) >= 0).all()):
        raise InputError(f"times must be finite numbers that rise from 0 or later, not {times!r}.")
    return array.astype(float)


def integrate(slope: Callable, start: Any, times: jax.Array) -> tuple[Any, jax.Array]:
    """The pytree y at each of `times`, where y' = slope(y) and y(0) = `start`, and a residual.

    The residual, which suits `certified`, is the largest gap from a less accurate second
    solution, relative to 1 + |y|. It is NaN if either ran out of steps. Derivatives work in both
    modes and at any order.
    """
    import diffrax

    def solve(tolerance: jax.Array) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _t, y, _args: slope(y)),
            diffrax.Dopri8(),
            t0=0.0,
            t1=times[-1],
            dt0=None,
            y0=start,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
            adjoint=diffrax.DirectAdjoint(),
            max_steps=_MAX_STEPS,
            throw=False,
        ).ys

    both = jax.lax.map(solve, jnp.array(_TOLERANCES))
    gaps = [(abs(y[0] - y[1]) / (1 + abs(y[0]))).max() for y in jax.tree.leaves(both)]
    return jax.tree.map(lambda y: y[0], both), jnp.array(gaps).max()
