"""Follow the curve `system(y) = 0` by arclength, through turning points and bifurcations.

`system` is a callable pytree that maps n + 1 numbers to n. The last of them is the parameter,
which need not rise along the curve. Lengths are measured relative to 1 + |y|, entry by entry, so
steps grow with the entries. Nothing here can be differentiated: see `fixed_points.as_root`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.kernels import on_cpu, one_kernel
from .lanes import one_by_one

ORDINARY, TURNING_POINT, BIFURCATION = range(3)
MAX_STEPS = 20_000
LONGEST_STEP = 0.5

_SINGULAR_STEP = 1e-5  # a step over a singular point; interpolation then errs by its square
_SHORTEST_STEP = 1e-13
_BEND = 0.2  # the turn of the tangent that a step aims for, in radians; twice this is refused
_PROBES = 3
_ALIKE = 0.8  # the least cosine between the probes at the two ends of a step
_NEARLY_SINGULAR = 1e-6  # like the next, about the Jacobian's least singular value
_SWAMPED = 1e-12  # by rounding error; a curve that stays like this is given up
_MAX_NEWTON = 8
_ROUNDING = 4e-16
_NOISIEST = 1e-5  # the largest last step of Newton's method
_MAX_ELIMINATED = 32  # LAPACK is faster for more unknowns


class Curve(NamedTuple):
    """Where `follow` ended, and what it met on the way."""

    end: jax.Array
    arrived: jax.Array
    passed: jax.Array
    """How many points there were of each kind."""
    points: jax.Array
    """Those points in order, as far as there was room. The last is repeated to fill the array."""
    kinds: jax.Array
    singular_at: jax.Array
    """For a point that is not ordinary, the parameter at the singular point just before it."""


class _Point(NamedTuple):
    y: jax.Array
    tangent: jax.Array
    sign: jax.Array
    """Of the determinant of the Jacobian, bordered by the direction of travel."""
    probes: jax.Array
    """The Jacobian's inverse times fixed vectors. At a bifurcation they grow, and then flip."""


def follow(
    system: Any, start: Any, heading: Any, level: Any, room: int = 0, longest: Any = LONGEST_STEP
) -> Curve:
    """Leave `start`, roughly along `heading`, and stop when the parameter first equals `level`.

    At a bifurcation the path goes straight on. Up to `room` of its points are kept.
    """
    arguments = system, *(jnp.asarray(x, float) for x in (start, heading, level, longest))
    return _follower(room)(MAX_STEPS, *lax.stop_gradient(arguments))


def crossings(system: Any, points: jax.Array, level: Any, most: int) -> tuple[Any, Any, Any]:
    """Each place where the curve through `points` has this parameter, in order along it.

    Returns `most` rows, which of them are real, and whether all were found and had room.
    A level beyond the last point is reached by going on from there.
    """
    system, points, level = lax.stop_gradient((system, points, jnp.asarray(level, float)))
    firsts, count = spans(points, level, most)

    def land(index: jax.Array, found: tuple) -> tuple:
        first = firsts[index]
        chord = points[jnp.minimum(first + 1, len(points) - 1)] - points[first]
        onward = jnp.where(first + 1 < len(points), chord, _last_axis(len(chord)))
        curve = follow(system, points[first], onward, level)
        return found[0].at[index].set(curve.end), found[1] & curve.arrived

    blank = jnp.broadcast_to(points[0], (most, points.shape[1]))
    ends, arrived = lax.fori_loop(0, jnp.minimum(count, most), land, (blank, count > 0))
    return ends, jnp.arange(most) < count, arrived & (count <= most)


def spans(points: jax.Array, level: Any, most: int) -> tuple[jax.Array, jax.Array]:
    """The index of the last point before each of `most` crossings, and how many there are."""
    here, then = points[:, -1], jnp.append(points[1:, -1], jnp.inf)
    crosses = ((here <= level) & (level < then)) | ((then < level) & (level <= here))
    return jnp.nonzero(crosses, size=most)[0], crosses.sum()


@functools.cache
def _follower(room: int) -> Callable:
    """On a CPU, curves in a batch go one after another, so that none waits for the slowest."""
    kernel = one_kernel(functools.partial(_follow, room))
    return jax.jit(lambda *xs: (one_by_one(kernel) if on_cpu() else kernel)(*xs))


class _Walk(NamedTuple):
    point: _Point
    length: jax.Array
    attempts: jax.Array
    passed: jax.Array
    kept: jax.Array


def _follow(
    room: int, steps: Any, system: Any, start: Any, heading: Any, level: Any, longest: Any
) -> Curve:
    def has_arrived(walk: _Walk) -> jax.Array:
        return (walk.point.y[-1] == level) & (walk.passed.sum() > 0)

    def unfinished(walk: _Walk) -> jax.Array:
        return ~has_arrived(walk) & (walk.attempts < steps) & (walk.length > _SHORTEST_STEP)

    def advance(walk: _Walk) -> _Walk:
        count = walk.passed.sum()
        point, accepted, length, kind, singular_at = _step(
            system, walk.point, walk.length, level, longest, count == 0
        )
        kept = walk.kept
        if room:  # a refused step's row is overwritten by the next
            row = jnp.concatenate([point.y, jnp.stack([kind, singular_at])])
            kept = lax.dynamic_update_index_in_dim(kept, row, jnp.minimum(count, room), 0)
        point = jax.tree.map(functools.partial(jnp.where, accepted), point, walk.point)
        passed = walk.passed + (accepted & (jnp.arange(3) == kind))
        return _Walk(point, length, walk.attempts + 1, passed, kept)

    walk = _Walk(
        _unsolved(start, heading),
        jnp.where(jnp.isfinite(level), longest, 0),
        jnp.zeros((), int),
        jnp.zeros(3, int),
        jnp.zeros((room + 1, len(start) + 2)),
    )
    walk = lax.while_loop(unfinished, advance, walk)
    real, kept = jnp.arange(room) < walk.passed.sum(), walk.kept[:room]
    points = jnp.where(real[:, None], kept[:, :-2], walk.point.y)
    kinds = jnp.where(real, kept[:, -2].astype(int), ORDINARY)
    return Curve(walk.point.y, has_arrived(walk), walk.passed, points, kinds, kept[:, -1])


def _step(
    system: Any, old: _Point, length: Any, level: Any, longest: Any, first: Any
) -> tuple[_Point, Any, Any, Any, Any]:
    """Try one step: its end, whether to accept it, the next length, and any singular point.

    The first step has length 0, and only finds the tangent at the start.
    """
    scale = 1 + abs(old.y)
    along = _unit(old.tangent / scale)
    length = jnp.minimum(length, longest / abs(along).max())
    to_level = (level - old.y[-1]) / (along[-1] * scale[-1])
    lands = ~first & (to_level >= 0) & (to_level < 1.3 * length)
    taken = jnp.where(first, 0, jnp.where(lands, to_level, length))
    short = taken <= _SINGULAR_STEP

    is_parameter = _last_axis(len(scale)) > 0
    normal = jnp.where(lands, is_parameter * jnp.sign(along[-1]), along) / scale
    tolerance = jnp.where(lands | first, 1e-9, 1e-3 * taken)
    new, solved = _correct(system, old.y + taken * along * scale, normal, tolerance)
    new = new._replace(y=jnp.where(lands & is_parameter, level, new.y))

    chord, onward = (new.y - old.y) / scale, _unit(new.tangent / scale)
    drift = jnp.maximum(_norm(chord - taken * along) - 1e-8, 0) / (taken + _SHORTEST_STEP)
    bend = jnp.maximum(_norm(onward - along), 2 * drift) / _BEND
    # At a level on a singular point the tangent is rounding error, so the old one has to serve.
    blind = lands & short & (drift < _BEND)
    smooth = solved & ((bend <= 2) | blind)

    # A hop to a nearby curve looks like a bifurcation too, but not once the step is short.
    before, after = 1 / _norm(old.probes), 1 / _norm(new.probes)  # 0 at a bifurcation
    likeness = (old.probes * new.probes).sum() * before * after
    forks = ~first & ((new.sign != old.sign) | (likeness < 0))
    turns = ~first & ((onward[-1] > 0) != (along[-1] > 0)) & (bend <= 2)
    close = short | (forks & (jnp.maximum(before, after) < _NEARLY_SINGULAR / 10))
    # Two singular points in one step would cancel, but not without these traces.
    steepest = jnp.maximum(abs(along[-1]), abs(onward[-1])) * taken
    steady = (steepest <= 2.5 * chord[-1] * jnp.sign(along[-1]) + 1e-12) & (likeness > _ALIKE)
    overshoots = (old.y[-1] - level) * (new.y[-1] - level) < 0
    clear = lands | (after > 1e-3 * before)
    accepted = smooth & clear & ~overshoots & (close | (steady & ~forks & ~turns))
    accepted = jnp.where(first, solved, accepted)

    share = jnp.where(forks, before / (before + after), along[-1] / (along[-1] - onward[-1]))
    rise = jnp.where(forks, chord[-1], taken * along[-1] / 2) * share * scale[-1]
    kind = jnp.where(forks, BIFURCATION, jnp.where(turns, TURNING_POINT, ORDINARY))

    grown = jnp.where(first, length, taken / jnp.maximum(bend, 1 / 3))
    nearing = ~first & ~forks & (after < before) & (after > _NEARLY_SINGULAR)
    grown = jnp.where(nearing, jnp.minimum(grown, _toward(taken * after / (before - after))), grown)
    closer = jnp.minimum(_toward(taken * jnp.maximum(share, 0.02)), 0.7 * taken)
    shrunk = jnp.where(smooth & (forks | turns) & ~short, closer, taken / 2)
    lost = accepted & ~short & (after < _SWAMPED) & (after > 0.1 * before)
    length = jnp.where(lost, 0, jnp.where(accepted, grown, shrunk))
    return new, accepted & ~lost, length, kind, old.y[-1] + rise


def _toward(distance: jax.Array) -> jax.Array:
    """A step most of the way to a singular point, or else well over it; never on to it."""
    over = jnp.maximum(2 * distance, _SINGULAR_STEP / 2)
    near = jnp.minimum(0.9 * distance, distance - 0.3 * _SINGULAR_STEP)
    return jnp.where(over < _SINGULAR_STEP, over, near)


def _correct(
    system: Any, guess: jax.Array, normal: jax.Array, tolerance: Any
) -> tuple[_Point, Any]:
    """Newton's method in the plane through `guess`, given up as soon as it slows down."""
    last = _last_axis(len(guess))
    patternless = np.random.default_rng(0).normal(size=(_PROBES, len(guess))) * (1 - last)
    patternless /= np.sqrt(_PROBES)

    def improve(search: tuple) -> tuple:
        point, previous, count, _ = search
        scale = 1 + abs(point.y)
        errors, linear = jax.linearize(system, point.y)
        jacobian = jax.vmap(linear, out_axes=1)(np.eye(len(guess))) * scale
        sizes = abs(jacobian).sum(1)
        errors, bordered = errors / sizes, jnp.vstack([jacobian / sizes[:, None], normal * scale])
        solutions, sign = _solve(bordered, jnp.vstack([jnp.append(errors, 0), last, patternless]).T)
        move, tangent, probes = solutions[0], _unit(solutions[1]), solutions[2:]
        # Next to a bifurcation, a step that answers rounding error would leave the curve.
        move = jnp.where(abs(errors).max() <= _ROUNDING, 0, move)
        probes -= (probes * tangent).sum(1, keepdims=True) * tangent
        point = _Point(point.y - move * scale, tangent * scale, sign, probes)
        return point, _norm(move), count + 1, _norm(move) <= previous / 2

    def settled(point: _Point, size: jax.Array) -> jax.Array:
        return size <= jnp.clip(_ROUNDING * _norm(point.probes), tolerance, _NOISIEST)

    def unfinished(search: tuple) -> jax.Array:
        point, size, count, contracting = search
        return ~settled(point, size) & contracting & (count < _MAX_NEWTON)

    start = _unsolved(guess, guess), jnp.ones(()), 0, True
    point, size, _, _ = lax.while_loop(unfinished, improve, start)
    return point, settled(point, size) & jnp.isfinite(point.y + point.tangent).all()


def _unsolved(y: jax.Array, heading: jax.Array) -> _Point:
    return _Point(y, heading, jnp.ones(()), jnp.ones((_PROBES, len(y))))


def _solve(matrix: jax.Array, sides: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The solution for each column of `sides`, as a row, and the sign of the determinant.

    A pivot of exactly 0 is nudged, so that a consistent singular system still has an answer.
    """
    count, rows = len(matrix), jnp.arange(len(matrix))
    if count > _MAX_ELIMINATED:
        factors, swaps = jax.scipy.linalg.lu_factor(matrix)
        pivots = jnp.where(factors.diagonal() == 0, _ROUNDING, factors.diagonal())
        solution = jax.scipy.linalg.lu_solve((factors.at[rows, rows].set(pivots), swaps), sides)
        return solution.T, jnp.where((swaps != rows) != (pivots < 0), -1.0, 1.0).prod()

    # Gauss-Jordan elimination in plain arithmetic, which can be part of one kernel.
    def eliminate(k: jax.Array, so_far: tuple) -> tuple:
        table, sign = so_far
        pick = functools.partial(
            lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False
        )
        column = pick(table, k, 1)
        # An argmax, but vectorised: the row's number rides in the last five bits of its entry.
        best = jnp.where(rows >= k, abs(column).view(jnp.int64) & ~31 | rows, 0).max() & 31
        pivot = jnp.where(pick(column, best) == 0, _ROUNDING, pick(column, best))
        row = pick(table, best) / pivot
        swapped = jnp.where((rows == best)[:, None], pick(table, k), table)
        column = jnp.where(rows == best, pick(column, k), column)
        table = jnp.where((rows == k)[:, None], row, swapped - column[:, None] * row)
        return table, jnp.where((best != k) != (pivot < 0), -sign, sign)

    table, sign = lax.fori_loop(0, count, eliminate, (jnp.hstack([matrix, sides]), 1.0))
    return table[:, count:].T, sign


def _last_axis(count: int) -> np.ndarray:
    return (np.arange(count) == count - 1).astype(float)


def _norm(x: jax.Array) -> jax.Array:
    return jnp.sqrt((x * x).sum())


def _unit(x: jax.Array) -> jax.Array:
    return x / _norm(x)
