"""One climb of a log likelihood within a box, by a quasi-Newton method.

Near a maximum the clusters' scores already estimate the curvature (Berndt, Hall, Hall and Hausman).
Starting BFGS from that takes about a third of the evaluations that starting from nothing does, and
makes the path independent of the parameters' units.
"""

import dataclasses
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .surface import Point, Surface

NO_CURVATURE = 1e-9
_LONGEST_STEP = 2.0
_LONGEST_SHARE = 0.4  # of a bounded side; a leap into a corner often lands where nothing matters
_LEAST_TRUST = 0.02  # the share of those two that is left after a step has failed
_MEMORY = 8
_CLUSTERS_PER_PARAMETER = 3
_DIFFERENCE = 1e-5
_TRIALS = 30
_STILL_STEEP = 0.8
_SAMPLED_PER_PARAMETER = 10  # clusters
_WITHIN_NOISE, _FAR = 0.1, 5  # gains for each parameter; noise alone gives a half


class Climb(NamedTuple):
    point: Point
    curvature: np.ndarray
    """An estimate of minus the Hessian."""
    end: Literal["level", "stuck", "out of steps"]


class _Step(NamedTuple):
    move: np.ndarray
    fall: np.ndarray
    """In the slope."""
    gain: float


@dataclasses.dataclass(frozen=True)
class Climber:
    surface: Surface
    steps: int
    weights: np.ndarray | None = None
    """How often each cluster counts."""
    limits: np.ndarray | None = None
    """A box inside the surface's own. Equal ends fix a coordinate."""

    @property
    def box(self) -> np.ndarray:
        return self.surface.limits if self.limits is None else self.limits

    def at(self, position: np.ndarray) -> Point:
        return self.surface(position.clip(*self.box), self.weights)

    def climb(self, point: Point, gain: float, curvature: np.ndarray | None = None) -> Climb:
        """Climb until a step promises less than `gain`. `curvature` is a first estimate."""
        size, clusters = point.scores.shape
        if not (size and point.is_finite()):
            return Climb(point, np.eye(size), "stuck")
        if curvature is None and clusters < _CLUSTERS_PER_PARAMETER * size + 2:
            curvature = positive(self.curvature(point, np.zeros((size, size))))
        widest = np.minimum(_LONGEST_STEP, _LONGEST_SHARE * np.diff(self.surface.limits, axis=0)[0])
        trust, steps = 1.0, list[_Step]()
        for _ in range(self.steps):
            base = _rescaled(self._from_scores(point), steps) if curvature is None else curvature
            estimate, reach = _updated(base, steps), trust * widest
            move = best_move(estimate, point.slope, (self.box - point.position).clip(-reach, reach))
            if move @ point.slope <= gain:
                return Climb(point, estimate, "level")
            found = self._line_search(point, move, gain)
            if found is None and not steps:
                return Climb(point, estimate, "stuck")
            if found is None:
                steps.clear()
                continue
            fall = point.slope - found.slope
            step = _Step(found.position - point.position, fall, found.value - point.value)
            taken, tried = (abs(x / widest).max() for x in (step.move, move))
            trust = np.clip(2 * (trust if taken > 0.999 * tried else taken), _LEAST_TRUST, 1)
            # A step that gained far more was taken where the surface has another shape.
            while steps and (len(steps) == _MEMORY or steps[0].gain > 3 * max(step.gain, 1)):
                del steps[0]
            point, steps = found, [*steps, step]
        return Climb(point, estimate, "out of steps")

    def approach(self, point: Point) -> Point:
        """This point, or if it is far from any maximum, a higher one found on a sample of the data.

        That climb stops once its gains are within the sample's noise, so it settles on no feature
        that is only the sample's.
        """
        size, excerpt = len(point.slope), self.surface.excerpt
        if not (size and excerpt and point.is_finite()):
            return point
        start = excerpt(point.position)
        weights = (abs(start.clusters) > 1e-12) * (1.0 if self.weights is None else self.weights)
        if np.count_nonzero(weights) < _SAMPLED_PER_PARAMETER * size:
            return point
        start, sampled = start.weighted(weights), Climber(excerpt, self.steps, weights, self.limits)
        end = sampled.climb(start, _WITHIN_NOISE * size).point
        found = self.at(end.position) if end.value > start.value + _FAR * size else point
        return found if found.is_finite() and found.value > point.value else point

    def curvature(self, point: Point, estimate: np.ndarray) -> np.ndarray:
        """Minus the Hessian, by central differences of the exact gradient."""
        steepness = np.maximum(np.diag(estimate), np.nansum(point.scores**2, 1))
        rows = []
        for shift in np.diag(_DIFFERENCE / np.maximum(1, np.sqrt(steepness) / 10)):
            sides = (
                self.surface((point.position + x).clip(*self.surface.limits), self.weights)
                for x in (-shift, shift)
            )
            low, high = (side if side.is_finite() else point for side in sides)
            rows.append(
                (low.slope - high.slope) / max((high.position - low.position).sum(), 1e-300)
            )
        return (np.array(rows) + np.transpose(rows)) / 2

    def _from_scores(self, point: Point) -> np.ndarray:
        weights = np.ones(len(point.clusters)) if self.weights is None else self.weights
        used = weights > 0
        scores = (point.scores[:, used] - point.slope[:, None] / weights.sum()) * weights[
            used
        ] ** 0.5
        spread = scores @ scores.T
        # Few clusters overstate correlations, and identical ones have no spread at all.
        ridge = (np.diag(spread) + 1e-3 * point.slope**2) * len(spread) / weights.sum() ** 2
        return spread + np.diag(ridge + NO_CURVATURE)

    def _line_search(self, point: Point, move: np.ndarray, gain: float) -> Point | None:
        rise, length, failed = move @ point.slope, 1.0, 1.0
        rounding = 1e-14 * abs(point.value)
        for _ in range(_TRIALS):
            found = self.at(point.position + length * move)
            if not found.is_finite():
                length, failed = length / 4, length
                continue
            gained, ahead = found.value - point.value, move @ found.slope
            # The last digits are gained below the value's rounding, so there the slope decides.
            if gained > 1e-4 * length * rise + rounding or (
                abs(gained) <= 100 * rounding and abs(ahead) < 0.9 * rise
            ):
                if length == 1:
                    return self._stretch(point, found, move)
                return self._close_in(point, found, move, length, failed, max(gain, rounding))
            failed = length
            length *= np.clip(length * rise / max(2 * (length * rise - gained), 1e-300), 0.05, 0.5)
            if length * rise < max(gain / 100, rounding / 100):
                break
        return None

    def _close_in(
        self, origin: Point, found: Point, move: np.ndarray, good: float, bad: float, gain: float
    ) -> Point:
        """Bisect while the slope has hardly fallen, as on the way to a jump in the likelihood."""
        rise = move @ origin.slope
        while move @ found.slope > _STILL_STEEP * rise and (bad - good) * rise > gain:
            further = self.at(origin.position + (middle := (good + bad) / 2) * move)
            if further.is_finite() and further.value > found.value:
                found, good = further, middle
            else:
                bad = middle
        return found

    def _stretch(self, origin: Point, found: Point, move: np.ndarray) -> Point:
        """Go further for as long as the slope has hardly fallen."""
        while (
            move @ found.slope > _STILL_STEEP * (move @ origin.slope)
            and abs(move).max() < _LONGEST_STEP / 4
        ):
            further = self.at(origin.position + 4 * move)
            if not (further.is_finite() and further.value > found.value):
                break
            found, move = further, 4 * move
        return found


def positive(curvature: np.ndarray) -> np.ndarray:
    """The nearby matrix whose Newton step goes uphill."""
    scale, sizes, axes = principal_axes(curvature)
    axes = axes * scale[:, None]
    return axes * np.maximum(abs(sizes), NO_CURVATURE) @ axes.T


def principal_axes(curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A scale for each coordinate, and the eigenvalues and eigenvectors on that scale."""
    scale = np.sqrt(abs(np.diag(curvature)) + NO_CURVATURE)
    return scale, *np.linalg.eigh(curvature / np.outer(scale, scale))


def best_move(curvature: np.ndarray, slope: np.ndarray, room: np.ndarray) -> np.ndarray:
    """The move within `room` that maximises the quadratic, by holding the bounds that it meets."""
    held = np.where(slope > 0, room[1], room[0]) == 0
    if not held.any():
        move = np.linalg.solve(curvature, slope)
        if ((room[0] < move) & (move < room[1])).all():
            return move
    move = np.zeros(len(slope))
    for _ in range(3 * len(slope)):
        loose, change = ~held, np.zeros(len(slope))
        pull = slope - curvature @ move
        change[loose] = np.linalg.solve(curvature[loose][:, loose], pull[loose])
        ends = np.where(change > 0, room[1], room[0])
        lengths = np.divide(ends - move, change, out=np.full(len(slope), np.inf), where=change != 0)
        if lengths[first := lengths.argmin()] < 1:
            move += lengths[first] * change
            move[first], held[first] = ends[first], True
            continue
        move += change
        pull = slope - curvature @ move
        wrongly_held = held & (np.where(pull > 0, room[1], room[0]) != move)
        if not wrongly_held.any():
            break
        held[wrongly_held.argmax()] = False
    # A hair more, so that rounding leaves the point on a bound rather than beside it.
    return move * np.where(held, 1 + 1e-12, 1)


def _rescaled(curvature: np.ndarray, steps: Sequence[_Step]) -> np.ndarray:
    """Match the last move's bend: scores spread too widely when a model is far from the data."""
    if not steps:
        return curvature
    move, fall, _ = steps[-1]
    ratio = move @ fall / (move @ curvature @ move)
    return curvature * ratio if ratio > 0 else curvature


def _updated(curvature: np.ndarray, steps: Sequence[_Step]) -> np.ndarray:
    """BFGS updates from moves and the falls in slope along them, with Powell's damping."""
    for move, fall, _ in steps:
        expected = curvature @ move
        bend, seen = move @ expected, move @ fall
        if not bend > 0:
            continue
        if seen < 0.1 * bend:
            fall, seen = fall + (expected - fall) * (0.1 * bend - seen) / (bend - seen), 0.1 * bend
        curvature = (
            curvature + fall[:, None] * (fall / seen) - expected[:, None] * (expected / bend)
        )
    return curvature + np.diag(1e-12 * abs(np.diag(curvature)) + 1e-300)
