"""`monte_carlo`: statistics of more paths than could be kept."""

import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ..core import storage
from ..core.devices import workers
from ..core.errors import InputError, UnknownNameError, require_memory
from ..core.model import with_fields
from ..core.results import Result
from ..core.tracing import is_plain_call
from .histograms import Bins, Edges, Histogram, Sketch
from .job import Job, prepare
from .moments import traced_estimates
from .paired import paired
from .paths import keep
from .recording import Record, fingerprint
from .results import about, model_of, regime_of
from .sizing import lanes_for, on_best_device
from .statistics import Statistics
from .streaming import stream

_PATHS = 10_000
_MOST_PATHS_FOR_A_TARGET = 10**9
_PILOT_PATHS = 512


def monte_carlo(
    process: Any,
    paths: int | None = None,
    periods: int | None = None,
    seed: Any = 0,
    *,
    record: Record = None,
    shocks: Mapping[str, Any] | None = None,
    every: int = 1,
    quantiles: Sequence[float] = (),
    bins: Mapping[str, Any] | None = None,
    versus: Any = None,
    target_stderr: float | Mapping[str, float] | None = None,
    first_path: int = 0,
    checkpoint: str | os.PathLike | None = None,
    dtype: Any = "float64",
    progress: bool | None = None,
) -> Statistics:
    """The mean and variance of each output in each period, across the paths of `simulate`.

    No path is kept, so memory does not grow with `paths` (by default 10,000). The result can be
    differentiated, through discrete draws too. A plain call uses every core, device and host.

    `quantiles` lists levels, and `bins` maps outputs to the edges of a histogram. With `versus`,
    a second process runs on the same random numbers, and its outputs are subtracted. With
    `target_stderr` the run stops once the standard errors are that small, and `paths` is the most
    that it may take. `checkpoint` names a file from which the same call carries on.
    """
    options = seed, record, shocks, dtype, every, first_path
    job, paths = prepare(process, paths, periods, *options)
    sides = [job] if versus is None else [job, prepare(versus, paths, job.periods, *options)[0]]
    job = job if versus is None else paired(*sides)
    levels, targets = _levels(quantiles), _targets(job, target_stderr)
    paths = paths or (_MOST_PATHS_FOR_A_TARGET if targets else _PATHS)
    edges = {name: Edges.checked(name, x) for name, x in _by_output(job, bins or {}).items()}
    _require_memory(job, bool(levels), edges)

    if not is_plain_call(job):
        if levels or edges or targets or checkpoint is not None:
            raise InputError(
                "quantiles, bins, target_stderr and checkpoint need the host, so they cannot be "
                "used inside jit, vmap, grad, jl.sweep or jl.optimize."
            )
        estimates, valid, exploded = traced_estimates(job, paths, lanes_for(job, paths))
        return _statistics(process, job, paths, job.checked(valid, estimates), exploded)

    recipe = _recipe(process, versus, sides, levels, edges)
    all_bins: dict[tuple[str, str], Bins] = {("histogram", name): x for name, x in edges.items()}
    if levels:
        pilot, _ = keep(with_fields(job, first_path=np.int64(0)), _pilot_paths(job), False)
        all_bins |= {("sketch", name): Sketch.around(pilot[name]) for name in job.outputs()}

    def settings() -> dict[str, Any]:
        sizes = {"paths": paths, "first_path": int(job.first_path), "periods": job.periods}
        return {
            "job": "monte_carlo",
            **storage.summary(model_of(process)),
            "regime": regime_of(process),
            "seed": int(job.seed),
            **sizes,
            "every": job.every,
            "dtype": job.dtype,
            "target_stderr": targets,
            **recipe,
        }

    with on_best_device(job, paths):
        summary = stream(job, paths, all_bins, targets, settings, checkpoint, progress)
    with np.errstate(all="ignore"):  # paths that overflow are counted
        estimates = job.checked(summary.valid, jax.device_put(summary.estimates()))
    counted = {key: Histogram(x, summary.counts[key]) for key, x in all_bins.items()}
    stats = _statistics(
        process, job, summary.paths, estimates, summary.exploded.astype(int), counted, recipe
    )
    stats.warn_of_explosions()
    return stats


def _statistics(
    process: Any,
    job: Job,
    paths: int,
    estimates: Mapping,
    exploded: Any,
    counted: Mapping | None = None,
    recipe: Mapping | None = None,
) -> Statistics:
    mean, variance = (OrderedDict((name, x[i]) for name, x in estimates.items()) for i in (0, 1))
    kinds = ["ever" if k in job.ever else x.dtype.kind for k, x in job.outputs().items()]
    return Statistics(
        **about(process, job, paths, exploded),
        mean=mean,
        variance=variance,
        counted=dict(counted or {}),
        kinds=tuple(kinds),
        recipe=storage.Settings(recipe or {}),
    )


def _recipe(
    process: Any, versus: Any, sides: Sequence[Job], levels: list, edges: Mapping[str, Edges]
) -> dict[str, Any]:
    """What two runs must share to be parts of one, beside the model and the usual settings."""
    job = sides[0]
    given = job.initial_shocks | job.shocks
    recipe: dict[str, Any] = {
        "outputs": list(job.outputs()),
        "record": fingerprint(job.recorder, job.layout.outputs),
        "ever": list(job.ever),
        "shocks": {name: storage.digest(x) for name, x in given.items()},
        "controls": _controls(process),
        "quantiles": levels,
        "bins": {name: storage.digest(x.edges) for name, x in edges.items()},
    }
    if versus is not None:
        rival = {"regime": regime_of(versus), "controls": _controls(versus)}
        recipe["versus"] = storage.summary(model_of(versus)) | rival
    return {name: value for name, value in recipe.items() if value}


def _controls(source: Any) -> str | None:
    """The model and the regime say what was simulated, unless the user supplied the policy."""
    supplied = isinstance(source, Result) and not hasattr(source.model, regime_of(source) or "")
    arrays = jax.tree.leaves(getattr(source, "outputs", {}).get("control")) if supplied else []
    return storage.digest(*(np.float32(x) for x in arrays)) if arrays else None


def _levels(quantiles: Any) -> list[float]:
    levels = np.atleast_1d(quantiles)
    if levels.dtype.kind not in "fi" or levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise InputError(f"quantiles must list levels between 0 and 1, not {quantiles!r}.")
    return levels.tolist()


def _targets(job: Job, target: Any) -> dict[str, float]:
    targets = target if isinstance(target, Mapping) else dict.fromkeys(job.outputs(), target)
    if target is not None and not all(
        isinstance(x, int | float) and x > 0 for x in targets.values()
    ):
        raise InputError(
            f"target_stderr must be a positive number, or one by name, not {target!r}."
        )
    return {} if target is None else dict(_by_output(job, targets))


def _by_output(job: Job, values: Any) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        raise InputError("Give bins by output, as in bins={'error': np.linspace(-1, 1, 21)}.")
    for name in values.keys() - job.outputs().keys():
        raise UnknownNameError("recorded output", name, job.outputs())
    return values


def _pilot_paths(job: Job) -> int:
    """Every part of a run fits its bins to the same few paths, so that their counts add up."""
    supplied = [len(x) for x in (job.initial_shocks | job.shocks).values() if len(x) > 1]
    return min([_PILOT_PATHS, max(8, 2**22 // job.width), *supplied])


def _require_memory(job: Job, sketched: bool, edges: Mapping[str, Edges]) -> None:
    numbers = sum(
        x.size * (12 + 4 * (sketched * Sketch.SIZE + (edges[name].size if name in edges else 0)))
        for name, x in job.outputs().items()
    )
    require_memory(
        8 * numbers * job.rows * workers(),
        f"Statistics for {job.rows:,} periods",
        "Thin them with every=, or record fewer or smaller outputs.",
    )
