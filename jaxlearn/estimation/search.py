"""The search for the highest maximum: many climbs, and a verdict on the best."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..core.coordinates import latin_hypercube
from ..core.errors import InputError, whole_number
from ..core.model import Model
from ..core.tiles import run_tiles
from .ascent import NO_CURVATURE, Climb, Climber, best_move, positive, principal_axes
from .protocol import hook
from .surface import Point, Surface

T = TypeVar("T")
Starts = int | Sequence[Mapping[str, Any]] | Mapping[str, Any] | None

STEPS = 500
ROUGH, FINE = 1e-7, 1e-14
"""The gains in log likelihood at which a climb stops: for comparing starts, and for the best."""
_TOLERANCE = 1e-4  # in standard errors
_SAME_VALUE = 1e-4
_SPREAD_STARTS = 8
_GRID_POINTS = 512
_GRID_ROW = 32  # points for one thread at a time
_ROUNDS = 6
_WEAK = 0.01


class Summit(NamedTuple):
    point: Point
    curvature: np.ndarray
    """Minus the Hessian."""
    residual: float
    """The projected gradient in the curvature's metric: standard errors left to the maximum."""
    trouble: str | None
    """Why this is not a maximum; None if it is one."""
    start_values: np.ndarray

    @property
    def starts_agreeing(self) -> int:
        return int((self.start_values >= self.point.value - _SAME_VALUE).sum())

    @property
    def at_a_jump(self) -> bool:
        return self.trouble is None and self.residual > _TOLERANCE


def each(run: Callable[[int], T], count: int, unit: str, progress: bool | None = None) -> list[T]:
    """`run(0)`, `run(1)`, ... two to a core, since a climb often waits for Python."""
    return list(run_tiles(run, count, 1, unit, progress, per_core=2))


def search(
    climber: Climber,
    starts: Starts,
    seed: int,
    also: Model | None = None,
    progress: bool | None = False,
) -> Summit:
    """Climb from the model's values, the starts that it suggests, and points around the best."""
    surface = climber.surface

    def climb_from(points: Sequence[Point]) -> list[Climb]:
        def run(i: int) -> Climb:
            return climber.climb(climber.approach(points[i]), ROUGH)

        return each(run, len(points), "starts", progress)

    given, spread = _origins(climber, starts)
    if also is not None:
        given.append(climber.at(surface.placement.position(also)))
    ends = climb_from(given)
    if spread:
        best = max((end.point for end in ends), key=_height)
        region, jumps = _region(surface, best.position), hook(surface.model, "has_jumps")
        tried = latin_hypercube(region, max(spread, jumps * _GRID_POINTS), seed)
        rows = np.array_split(tried, math.ceil(len(tried) / _GRID_ROW))
        parts = each(lambda i: [*map(climber.at, rows[i])], len(rows), "rows", False)
        ends += climb_from(sorted(itertools.chain(*parts), key=_height)[-spread:])
    point, estimate, _ = max(ends, key=lambda end: _height(end.point))
    if not point.is_finite():
        surface.model.log_likelihood(surface.data)  # may say why
        raise InputError(_not_finite(given[0]))
    values = np.array([end.point.value if end.point.is_finite() else np.nan for end in ends])
    return finish(climber, point, estimate)._replace(start_values=values)


def finish(climber: Climber, point: Point, estimate: np.ndarray) -> Summit:
    """Gain the last digits, leave any saddle, and judge the point by its own derivatives."""
    surface, size = climber.surface, len(point.position)
    if not size:
        return Summit(point, estimate, 0.0, None, np.array([point.value]))
    if hook(surface.model, "has_relabellings"):
        ordered = hook(surface.model_at(point.position), "in_order", surface.free)
        point = climber.at(surface.placement.position(ordered))
        estimate = positive(climber.curvature(point, estimate))
    for _ in range(_ROUNDS):
        point, estimate, end = climber.climb(point, FINE, estimate)
        curvature = climber.curvature(point, estimate)
        estimate, loose = positive(curvature), loose_coordinates(climber.box, point, curvature)
        residual = _residual(point, curvature, loose, climber.box)
        higher = _off_a_saddle(climber, point, curvature, loose)
        if higher is None and residual <= _TOLERANCE / 100:
            break
        if end == "out of steps":
            trouble = _trouble(climber, point, curvature, 0, False)
            trouble = trouble or f"the limit of {climber.steps:,} steps was reached"
            return Summit(point, curvature, residual, trouble, np.array([point.value]))
        point = higher or point
    trouble = _trouble(climber, point, curvature, residual, on_saddle=higher is not None)
    return Summit(point, curvature, residual, trouble, np.array([point.value]))


def loose_coordinates(box: np.ndarray, point: Point, curvature: np.ndarray) -> np.ndarray:
    """Those that the gradient does not press against a bound."""
    pressure = point.slope / np.sqrt(abs(np.diag(curvature)) + NO_CURVATURE)
    low, high = point.position <= box[0], point.position >= box[1]
    return ~(low & high | low & (pressure < -_TOLERANCE) | high & (pressure > _TOLERANCE))


def _height(point: Point) -> float:
    return point.value if point.is_finite() else -np.inf


def _origins(climber: Climber, starts: Starts) -> tuple[list[Point], int]:
    """The first points to climb from, and how many more to spread around the best of them."""
    surface = climber.surface

    def points(models: Any) -> list[Point]:
        return [climber.at(surface.placement.position(model)) for model in models]

    if isinstance(starts, list | tuple | Mapping):
        return points(surface.space.origins(surface.model, starts)), 0
    count = None if starts is None else whole_number("starts", starts, most=10**5)
    own = points([surface.model])
    if count == 1 or not surface.free:
        return own, 0
    hints = hook(surface.model, "starting_values", surface.prepared, surface.free)
    suggested = sorted(points(surface.model.replace(**x) for x in hints), key=_height, reverse=True)
    if count is None:
        return own + suggested, _SPREAD_STARTS
    given = own + suggested[: count // 2]
    return given, count - len(given)


def _region(surface: Surface, centre: np.ndarray) -> np.ndarray:
    """Where to spread starts: all of a bounded side, and otherwise on the scale of `centre`."""
    least, most = limits = surface.limits
    has_limit = np.isfinite(limits)
    end = np.where(has_limit[0], least, np.where(has_limit[1], most, 0))
    gap = np.where(centre == end, np.where(has_limit[0], 1, -1), centre - end)
    from_end = np.sort([end + gap / 4, end + gap + np.sign(gap) * np.minimum(2 * abs(gap), 1.5)], 0)
    around = np.where(has_limit.any(0), from_end, [centre - 1.5, centre + 1.5])
    return np.where(has_limit.all(0), limits, around)


def _not_finite(point: Point) -> str:
    bad = np.flatnonzero(~np.isfinite(point.clusters))
    cause = (
        f"cluster {bad[0]} has log likelihood {point.clusters[bad[0]]}"
        if bad.size
        else "its gradient is not finite"
    )
    return (
        f"The likelihood cannot be climbed from any start. At the first, {cause}. Look for missing "
        "values, or for observations that the model gives no probability."
    )


def _residual(point: Point, curvature: np.ndarray, loose: np.ndarray, box: np.ndarray) -> float:
    if not loose.any():
        return 0.0
    room = (box - point.position)[:, loose].clip(-1, 1)
    move = best_move(positive(curvature[loose][:, loose]), point.slope[loose], room)
    return float(np.sqrt(abs(move @ point.slope[loose])))


def _off_a_saddle(
    climber: Climber, point: Point, curvature: np.ndarray, loose: np.ndarray
) -> Point | None:
    """A higher point along the axis on which the likelihood curves upwards, if there is one."""
    if not loose.any():
        return None
    scale, sizes, axes = principal_axes(curvature[loose][:, loose])
    if sizes[0] > -1e-6:
        return None
    axis = np.zeros(len(loose))
    axis[loose] = axes[:, 0] / scale
    axis /= max(1, abs(axis).max())
    trials = (climber.at(point.position + x * axis) for n in (1, 0.2, 0.02) for x in (n, -n))
    return next((x for x in trials if _height(x) > point.value + ROUGH / 100), None)


def _trouble(
    climber: Climber, point: Point, curvature: np.ndarray, residual: float, on_saddle: bool
) -> str | None:
    if runaway := _runaway(climber, point, curvature):
        return (
            f"the likelihood keeps rising as {runaway} goes to the end of its domain, as when "
            "choices are perfectly predicted"
        )
    if on_saddle:
        return "the search ended on a saddle point"
    if abs(curvature).max() < NO_CURVATURE and abs(point.slope).max() < NO_CURVATURE:
        return "the likelihood is flat in every free parameter"
    if residual > _TOLERANCE and not (
        hook(climber.surface.model, "has_jumps") and _is_highest_nearby(climber, point)
    ):
        return f"the gradient is not zero, and puts the maximum {residual:.2g} standard errors away"
    return None


def _runaway(climber: Climber, point: Point, curvature: np.ndarray) -> str:
    """The parameters that matter, yet cost nothing to send further towards an open end."""
    labels = np.array(climber.surface.space.labels())
    for group, outwards, inwards in _flat_lines(climber, point.position, curvature):
        if (
            climber.at(outwards).value > point.value - ROUGH
            and not climber.at(inwards).value > point.value - _SAME_VALUE
        ):
            return ", ".join(labels[group])
    return ""


def _flat_lines(climber: Climber, position: np.ndarray, curvature: np.ndarray) -> Iterator[tuple]:
    """Coordinates with hardly any curvature, with a position further out and one back at zero."""
    unlimited = np.isinf(np.where(position > 0, climber.box[1], climber.box[0]))
    unit = np.minimum(abs(position), 1)
    flat = unlimited & (abs(np.diag(curvature)) * unit**2 < _WEAK)
    for group in [*np.eye(len(flat), dtype=bool)[flat], *([flat] if flat.sum() > 1 else [])]:
        yield group, position + group * np.sign(position) * unit, position * ~group

    # Coefficients may also run away together, along a line that is straight in their values.
    rest, space = unlimited & ~flat & (unit > 0), climber.surface.space
    if rest.sum() < 2:
        return
    sizes, axes = np.linalg.eigh((curvature * np.outer(unit, unit))[rest][:, rest])
    if sizes[0] < _WEAK:
        shift = 1e-5 * unit * (axes[:, 0] @ np.eye(len(rest))[rest])
        values, first = space.values(position, np), abs(shift).argmax()
        line = space.values(position + shift, np) - space.values(position - shift, np)
        ends = np.array([values + x * line * values[first] / line[first] for x in (1, -1)])
        if (ends == ends.clip(*space.bounds)).all():
            yield abs(shift) > 1e-8, *map(space.position_of, ends)


def _is_highest_nearby(climber: Climber, point: Point) -> bool:
    shifts = (x * unit for unit in np.eye(len(point.position)) for x in (1e-5, -1e-5, 1e-3, -1e-3))
    return all(_height(climber.at(point.position + x)) <= point.value + _SAME_VALUE for x in shifts)
