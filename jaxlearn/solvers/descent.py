"""One descent of a smooth function within a box, by an optax optimiser, and a verdict on it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_LONGEST_STEP = 2.0
_HALVINGS = 40
_DIFFERENCE = 1e-5
_NEARLY_THERE = 1e-2
_NEWTON_STEPS = 6
_CHECK_EVERY = 25
_FARTHEST = 100.0  # a factor of 1e43
_DRIFT = "the objective keeps improving towards an open end"
_FLAT = 1e-8
MAX_CURVATURE_SIZE = 100
"""With more free numbers than this, only the gradient is checked."""


class Verdict(NamedTuple):
    distance: float
    """An estimate of the way left to the optimum, in the coordinates of the search."""
    trouble: str | None
    """Why this is not a minimum; None if it is one."""


class Descent(NamedTuple):
    position: np.ndarray
    history: list[float]
    """The value at the start and after each step."""
    verdict: Verdict


@dataclasses.dataclass(frozen=True)
class Search:
    """A function to minimise within `limits`, and when to stop."""

    function: Callable
    """A pytree that JAX can trace; used only by an optimiser with its own line search."""
    evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]]
    """The value and the gradient."""
    limits: np.ndarray
    steps: int
    tolerance: float

    def descend(self, position: np.ndarray, optimizer: Any | None) -> Descent:
        """Without an optimiser, use L-BFGS and accept only steps that lower the value."""
        value, slope = self.evaluate(position)
        if not _is_finite(value, slope):
            return Descent(
                position, [np.nan], Verdict(np.nan, "the objective or its gradient is not finite")
            )
        history, first_slope, state, held = [value], abs(slope).max(), None, None
        while len(history) <= self.steps:
            held, was_held = self._held(position, slope), held
            pull = np.where(held, 0, slope)
            if not pull.any():
                break
            if optimizer is None:
                # L-BFGS forgets its curvature when that belongs to another face of the box.
                state = state if np.array_equal(held, was_held) else None
                move, state = _quasi_newton(state, position, pull)
            else:
                state = optimizer.init(jnp.asarray(position)) if state is None else state
                move, state = _update(
                    optimizer, self.function, self.limits, state, position, value, pull
                )
            move = np.where(held, 0, move)
            found = self._line_search(position, move, value, slope, monotone=optimizer is None)
            if found is None:
                break
            moved = abs(found[0] - position).max()
            position, value, slope = found
            history.append(value)
            if abs(position).max() > _FARTHEST:
                return Descent(position, history, Verdict(np.inf, _DRIFT))
            stalled = moved < (self.tolerance if optimizer is None else _NEARLY_THERE)
            if stalled and optimizer is None:
                break
            if stalled and len(history) % _CHECK_EVERY == 0 and self._is_near(position, slope):
                break
        return self._finish(position, slope, history, first_slope)

    def _line_search(
        self,
        position: np.ndarray,
        move: np.ndarray,
        value: float,
        slope: np.ndarray,
        monotone: bool,
    ) -> tuple | None:
        for halvings in range(_HALVINGS):
            trial = (position + move / 2**halvings).clip(*self.limits)
            if monotone and halvings and abs(trial - position).max() < self.tolerance:
                break
            found = self.evaluate(trial)
            enough = value + 1e-4 * min(slope @ (trial - position), 0)
            if _is_finite(*found) and (not monotone or found[0] <= enough):
                return trial, *found
        return None

    def _finish(
        self, position: np.ndarray, slope: np.ndarray, history: list, first_slope: float
    ) -> Descent:
        """Get the last digits by Newton's method, which compares no values, and then judge."""
        out_of_steps = len(history) > self.steps
        if len(position) > MAX_CURVATURE_SIZE:
            share = abs(np.where(self._held(position, slope), 0, slope)).max() / max(
                first_slope, 1e-300
            )
            settled = share <= 100 * self.tolerance and first_slope > 0
            return Descent(
                position, history, Verdict(share, None if settled else "the gradient is not zero")
            )
        for turn in range(_NEWTON_STEPS + 1):
            move, trouble = self._newton(position, slope)
            distance = abs(move).max()
            if (
                trouble
                or distance <= self.tolerance
                or distance > _NEARLY_THERE
                or out_of_steps
                or turn == _NEWTON_STEPS
            ):
                break
            position = (position + move).clip(*self.limits)
            value, slope = self.evaluate(position)
            history.append(value)
        if not (trouble or distance <= self.tolerance):
            trouble = f"{_DRIFT}, or has a kink"
        if trouble and out_of_steps:
            trouble = f"the limit of {self.steps:,} steps was reached"
        return Descent(position, history, Verdict(distance, trouble))

    def _is_near(self, position: np.ndarray, slope: np.ndarray) -> bool:
        if len(position) > MAX_CURVATURE_SIZE:
            return False
        move, trouble = self._newton(position, slope)
        return not trouble and abs(move).max() < _NEARLY_THERE

    def _newton(self, position: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, str | None]:
        """Newton's step, from differences of the gradient, and any sign that this is no minimum.

        A small gradient is no proof: it also vanishes at a saddle, and on the way to an open end.
        """
        move, loose = np.zeros_like(position), np.flatnonzero(~self._held(position, slope))
        if not loose.size:
            return move, None
        rows = []
        for unit in np.eye(len(position))[loose]:
            low, high = (
                (position + side * _DIFFERENCE * unit).clip(*self.limits) for side in (-1, 1)
            )
            rows.append(
                (self.evaluate(high)[1] - self.evaluate(low)[1])[loose] / (high - low).sum()
            )
        if not np.isfinite(rows).all():
            return move + np.nan, "the gradient is not finite nearby"
        # Each number is measured against its own curvature, so a weak one is not taken for flat.
        scale = np.sqrt(abs(np.diag(rows)))
        if not scale.all():
            return (
                move + np.inf,
                "the objective is flat in a parameter, perhaps on the way to an open end",
            )
        curvatures, axes = np.linalg.eigh((rows + np.transpose(rows)) / 2 / np.outer(scale, scale))
        move[loose] = (
            -(axes @ (slope[loose] / scale @ axes / np.maximum(abs(curvatures), _FLAT))) / scale
        )
        return move, "this is a saddle point or the wrong extreme" if curvatures[
            0
        ] < -1e-5 else None

    def _held(self, position: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return ((position <= self.limits[0]) & (slope > 0)) | (
            (position >= self.limits[1]) & (slope < 0)
        )


def _is_finite(value: float, slope: np.ndarray) -> bool:
    return bool(np.isfinite(value) and np.isfinite(slope).all())


def _quasi_newton(state: Any, position: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, Any]:
    """The L-BFGS step; or, with no usable curvature, a step of length 1 down the slope."""
    start, update = _lbfgs()
    if state is not None:
        direction, state = update(slope, state, position)
        if (move := -np.asarray(direction)) @ slope < 0:
            return move * min(1, _LONGEST_STEP / abs(move).max()), state
    return -slope / abs(slope).max(), update(slope, start(position), position)[1]


@functools.cache
def _lbfgs() -> tuple[Callable, Callable]:
    import optax

    transform = optax.scale_by_lbfgs()
    return jax.jit(transform.init), jax.jit(transform.update)


@functools.partial(jax.jit, static_argnums=0)
def _update(
    optimizer: Any,
    function: Callable,
    limits: Any,
    state: Any,
    position: Any,
    value: Any,
    slope: Any,
) -> tuple[jax.Array, Any]:
    import optax

    extras = {"value": value, "grad": slope, "value_fn": lambda y: function(jnp.clip(y, *limits))}
    return optax.with_extra_args_support(optimizer).update(slope, state, position, **extras)
