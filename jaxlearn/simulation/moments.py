"""Means and variances across paths, in memory that does not grow with their number."""

import functools
import math
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..core.deferred import deferred
from ..core.derivatives import change_in, with_rule
from ..core.kernels import one_kernel
from ..core.loops import stored
from ..core.unroll import Entries, join
from .histograms import Bins
from .job import Job
from .recording import FLAG
from .sizing import lanes_for_derivatives
from .tile import run_tile

_VECTOR = 16
_LARGEST = 1e150  # beyond this a value's square, and so a variance, is about to overflow


class Moments(NamedTuple):
    """The mean is `centre + offset`, kept apart so that a large one costs no accuracy."""

    count: Any
    centre: Any
    offset: Any
    squares: Any
    """The sum of squared distances from the mean."""

    def merge(self, other: "Moments") -> "Moments":
        """Chan, Golub and LeVeque's update. It serves NumPy and JAX arrays alike."""
        count = self.count + other.count
        gap = (other.centre - self.centre) + (other.offset - self.offset)
        share = other.count / count
        squares = self.squares + other.squares + gap * gap * self.count * share
        return Moments(count, self.centre, self.offset + gap * share, squares)


class Summary(NamedTuple):
    moments: dict[str, Moments]
    valid: dict[str, Any]
    exploded: Any
    """The number of exploded paths in each period."""
    counts: dict[tuple[str, str], Any]
    """Of paths in bins, by kind and output."""

    @property
    def paths(self) -> int:
        return int(next(iter(self.moments.values())).count)

    def merge(self, other: "Summary") -> "Summary":
        moments = {name: x.merge(other.moments[name]) for name, x in self.moments.items()}
        valid = jax.tree.map(operator.and_, self.valid, other.valid)
        counts = jax.tree.map(operator.add, self.counts, other.counts)
        return Summary(moments, valid, self.exploded + other.exploded, counts)

    def estimates(self) -> dict[str, tuple[Any, Any]]:
        """The mean and the unbiased variance of each output; one path has no variance."""
        return {
            name: (x.centre + x.offset, x.squares * _reciprocal(x.count - 1))
            for name, x in self.moments.items()
        }


def has_exploded(outputs: dict, lanes: int) -> jax.Array:
    """Whether, in each lane, the process has flagged the path or an output has overflowed."""
    exploded = jnp.zeros(lanes, bool)
    for name, x in outputs.items():
        for part in x.items if isinstance(x, Entries) else [x]:
            if name == FLAG:
                exploded |= part
            elif jnp.issubdtype(part.dtype, jnp.floating):
                exploded |= ~(abs(part.astype(float)) < _LARGEST).all(range(part.ndim - 1))
    return exploded


def summarise(
    job: Job, first: Any, count: Any, lanes: int, bins: Mapping[tuple[str, str], Bins]
) -> Summary:
    """The moments of `count` paths from number `first` on, and their counts in any `bins`."""
    one_tile = functools.partial(_summarise_tile, lanes=lanes, kept={name for _, name in bins})
    if bins:  # counting cannot be part of a kernel, so each tile is its own
        kernel = one_kernel(lambda left, job, first: one_tile(job, first, left))

    def loop(tiles: jax.Array, job: Job, first: jax.Array, count: jax.Array) -> Summary:
        @jax.jit
        def tile(index: jax.Array) -> tuple[Summary, dict]:
            start, left = first + index * lanes, count - index * lanes
            return kernel(left, job, start) if bins else one_tile(job, start, left)

        def add(index: jax.Array, so_far: tuple[Summary, dict]) -> tuple[Summary, dict]:
            (new, values), (old, counts) = tile(index), so_far
            used = jnp.arange(lanes) < count - index * lanes
            counts = {key: bins[key].add(x, values[key[1]], used) for key, x in counts.items()}
            return jax.tree.map(
                functools.partial(jnp.where, index == 0), new, old.merge(new)
            ), counts

        blank, values = jax.tree.map(jnp.zeros_like, tile.eval_shape(jnp.zeros((), int)))
        none = {
            key: jnp.zeros((*values[key[1]].shape[:-1], x.size), int) for key, x in bins.items()
        }
        summary, counts = lax.fori_loop(jnp.zeros((), int), tiles, add, (blank, none))
        return summary._replace(counts=counts)

    first, count = jnp.asarray(first, int), jnp.asarray(count, int)
    return (loop if bins else one_kernel(loop))(-(-count // lanes), job, first, count)


@functools.partial(jax.jit, static_argnames=("paths", "lanes"))
def traced_estimates(job: Job, paths: int, lanes: int) -> tuple[dict, dict, Any]:
    """A `Summary`'s estimates, with unbiased derivatives of every order, and its other parts."""

    wide = lanes_for_derivatives(job, paths)

    def in_tile(fixed: tuple[Job, dict], changes: Job, index: Any) -> dict:
        job, means = fixed
        tile = functools.partial(_weighted_tile, means, index * wide, wide, paths)
        return change_in(tile, job, changes)

    def rule(estimates: dict, job: Job, changes: Job) -> dict:
        means = {name: lax.stop_gradient(mean) for name, (mean, _) in estimates.items()}
        sums = deferred(in_tile, (job, means), changes, estimates, math.ceil(paths / wide))
        return {name: (x / paths, y * _reciprocal(paths - 1)) for name, (x, y) in sums.items()}

    summary = summarise(lax.stop_gradient(job), 0, paths, lanes, {})
    estimates = with_rule(rule, summary.estimates(), job)
    # The squares are about a mean that is held fixed; second derivatives must allow for its drift.
    estimates = {
        name: (mean, squares - (mean - lax.stop_gradient(mean)) ** 2 * paths / max(paths - 1, 1))
        for name, (mean, squares) in estimates.items()
    }
    return estimates, summary.valid, summary.exploded.astype(int)


def _summarise_tile(
    job: Job, first: jax.Array, left: jax.Array, lanes: int, kept: Collection[str] = ()
) -> tuple[Summary, dict]:
    """Also the values of the `kept` outputs, with axes `[row, ..., path]`."""
    # Spare lanes repeat the first path, whose distance from the centre is zero.
    used = jnp.arange(lanes) < left
    paths = first + jnp.where(used, jnp.arange(lanes), 0)
    count, counted = jnp.minimum(left, lanes).astype(float), stored(used.astype(float))

    def sums(values: jax.Array) -> tuple:
        centre = values[..., :1].astype(float)
        total = _over_lanes(values, lambda x: x.astype(float) - centre)
        return centre[..., 0], total, _over_lanes(values, lambda x: (x.astype(float) - centre) ** 2)

    def observe(outputs: dict, *_: Any) -> tuple:
        exploded = _over_lanes(jnp.where(has_exploded(outputs, lanes), counted, 0))
        return _each_output(sums, outputs), exploded, {name: outputs[name] for name in kept}

    (seen, exploded, values), valid = run_tile(job, paths, observe)
    moments = {}
    for name, parts in seen.items():
        centre, total, squares = jax.vmap(join)(parts)
        offset = total / count
        moments[name] = Moments(count, centre, offset, jnp.maximum(squares - total * offset, 0))
    return Summary(moments, valid, exploded, {}), jax.vmap(jax.vmap(join, -1, -1))(
        values
    ) if kept else {}


def _weighted_tile(means: dict, first: Any, lanes: int, paths: int, job: Job) -> dict:
    """Sums of distances and their squares. Each path's weight is 1, and moves with its probability.

    Differentiating then gives the likelihood-ratio estimator. Distances from the other paths'
    mean are weighted, not values, which cuts the estimator's variance and adds no bias.
    """
    others, used = paths / (paths - 1) if paths > 1 else 0.0, first + jnp.arange(lanes) < paths

    def observe(outputs: dict, log_probability: jax.Array, t: jax.Array) -> dict:
        ones = jnp.ones_like(log_probability)  # exp(x - x), without the cost of an exponential
        excess = with_rule(lambda weight, _, change: weight * change, ones, log_probability) - 1

        def sums(values: jax.Array, mean: jax.Array) -> tuple:
            distance = values.astype(float) - mean[..., None]
            fixed = lax.stop_gradient(distance)
            from_others = distance - fixed + (others * fixed if others else values)
            terms = distance + excess * from_others, (1 + excess) * distance**2
            return tuple(_over_lanes(jnp.where(used, term, 0)) for term in terms)

        return _each_output(sums, outputs, {name: x[t // job.every] for name, x in means.items()})

    seen, _ = run_tile(job, jnp.where(used, first + jnp.arange(lanes), 0), observe, lambda x: x)
    return {name: jax.vmap(join)(parts) for name, parts in seen.items()}


def _each_output(function: Any, outputs: dict, extras: dict | None = None) -> dict:
    """Apply `function`, which returns a tuple, to each output; entry by entry if it is small."""
    results = {}
    for name, x in outputs.items():
        if name == FLAG:
            continue
        extra = [extras[name]] if extras else []
        if isinstance(x, Entries):
            found = (
                function(item, *(y.ravel()[i] for y in extra)) for i, item in enumerate(x.items)
            )
            results[name] = tuple(Entries(list(part), x.shape) for part in zip(*found, strict=True))
        else:
            results[name] = function(x, *extra)
    return results


def _over_lanes(x: jax.Array, term: Callable = lambda x: x) -> jax.Array:
    """Sum `term(x)` over the last axis, a vector at a time; XLA's own sum adds single numbers.

    The term is applied to each slice, or XLA would store it whole first.
    """
    lanes = x.shape[-1]
    if not _VECTOR < lanes <= 4096:
        return term(x).sum(-1)
    return _over_lanes(functools.reduce(jnp.add, map(term, jnp.split(x, min(lanes // 8, 8), -1))))


def _reciprocal(degrees: Any) -> Any:
    return 1 / jnp.where(degrees > 0, degrees, jnp.nan)
