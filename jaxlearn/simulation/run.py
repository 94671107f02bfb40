"""`simulate` and `monte_carlo`."""

import contextlib
import functools
import math
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.errors import InputError, require_memory
from ..core.kernels import host_jit
from ..core.model import in_domain, with_fields
from ..core.results import Result
from ..core.tiles import run_tiles, workers
from ..core.tracing import Staged, is_plain_call, is_tracer, nan_unless
from ..core.unroll import join
from .job import Job, Record, prepare
from .moments import FLAG, Summary, has_exploded, summarise, traced_estimates
from .results import Paths, Statistics
from .tile import lanes_for, run_tile

_BATCH_WORK = 2**25  # numbers times periods in one call from the host: some tens of milliseconds
_BATCH_BYTES = 2**21


def simulate(
    process: Any,
    paths: int | None = None,
    periods: int | None = None,
    seed: Any = 0,
    *,
    record: Record = None,
    shocks: Mapping[str, Any] | None = None,
    dtype: Any = "float64",
    progress: bool | None = None,
) -> Paths:
    """Simulate a process, a solution, or a model's market, and keep every path.

    `record` names the outputs to keep, or maps new names to functions of the dict of outputs.
    `shocks` replays supplied draws, by name, with axes `[path, period, ...]`; leave out the path
    axis to give all paths the same. A path depends only on the seed and its own index.
    """
    job, paths = prepare(process, paths, periods, seed, record, shocks, dtype)
    job, paths = _with_flag(job), paths or 1
    shapes = job.recorder.shapes() | {FLAG: jax.ShapeDtypeStruct((), bool)}
    size = job.periods * sum(x.size * x.dtype.itemsize for x in shapes.values())
    alternative = "Use jl.monte_carlo, which keeps only statistics, or record fewer outputs."
    require_memory(
        2 * size * paths, f"Keeping {paths:,} paths of {job.periods:,} periods", alternative
    )
    lanes = lanes_for(job, min(paths, max(_BATCH_BYTES // size, 8)))

    if not is_plain_call(job):
        outputs, valid = _keep_all(job, paths, lanes)
        exploded = outputs.pop(FLAG).sum(0)
    else:
        tiles = max(1, min(_BATCH_BYTES // (size * lanes), 8, paths // lanes // 8 * 8))
        batch, kernel = tiles * lanes, host_jit(_keep, 2, 3).lower(job, 0, tiles, lanes).compile()
        kept = {
            name: np.empty((paths, job.periods, *x.shape), x.dtype) for name, x in shapes.items()
        }

        def run(first: int) -> dict:
            outputs, valid = kernel(job, first)
            for name, x in outputs.items():
                kept[name][first : first + batch] = np.asarray(x)[: paths - first]
            return jax.device_get(valid)

        with contextlib.closing(run_tiles(run, paths, batch, "paths", progress)) as parts:
            valid = functools.reduce(functools.partial(jax.tree.map, np.logical_and), parts)
        exploded = kept.pop(FLAG).sum(0)
        outputs = jax.device_put(kept)
    runs = Paths(**_about(process, job, paths, exploded), outputs=_checked(job, valid, outputs))
    if FLAG in job.recorder.shapes():  # a kept infinity hides nothing, and may be meant
        _warn_of_explosions(runs)
    return runs


def monte_carlo(
    process: Any,
    paths: int | None = None,
    periods: int | None = None,
    seed: Any = 0,
    *,
    record: Record = None,
    shocks: Mapping[str, Any] | None = None,
    dtype: Any = "float64",
    progress: bool | None = None,
) -> Statistics:
    """The mean and variance of each output in each period, across the paths of `simulate`.

    No path is kept, so memory does not grow with `paths` (by default 10,000). The result can be
    differentiated, through discrete draws too.
    """
    job, paths = prepare(process, paths, periods, seed, record, shocks, dtype)
    job, paths = _with_flag(job), paths or 10_000
    size = job.periods * sum(x.size for x in job.recorder.shapes().values())
    alternative = "Use fewer periods, or record fewer or smaller outputs."
    require_memory(96 * size * workers(), f"Statistics for {job.periods:,} periods", alternative)
    lanes = lanes_for(job, paths)

    if not is_plain_call(job):
        estimates, valid, exploded = traced_estimates(job, paths, lanes)
    else:
        tiles, work = math.ceil(paths / lanes), lanes * job.width() * job.periods
        batches = math.ceil(tiles / max(1, _BATCH_WORK // work))
        if tiles * work > _BATCH_WORK / 32:  # worth sharing, so give each core the same amount
            batches = workers() * math.ceil(batches / workers())
        batch = lanes * math.ceil(tiles / batches)
        kernel = host_jit(summarise, 3).lower(job, 0, 0, lanes).compile()

        def run(first: int) -> Summary:
            return jax.device_get(kernel(job, first, min(batch, paths - first)))

        parts = run_tiles(run, paths, batch, "paths", progress)
        with contextlib.closing(parts), np.errstate(all="ignore"):  # blow-ups show as inf or NaN
            summary = functools.reduce(Summary.merge, parts)
            estimates, valid = jax.device_put(summary.estimates()), summary.valid
        exploded = summary.exploded.astype(int)
    estimates = _checked(job, valid, estimates)
    mean, variance = (OrderedDict((name, x[i]) for name, x in estimates.items()) for i in (0, 1))
    stats = Statistics(**_about(process, job, paths, exploded), mean=mean, variance=variance)
    _warn_of_explosions(stats)
    return stats


def _with_flag(job: Job) -> Job:
    """A process's output `exploded` is always counted, whether or not it is recorded."""
    outputs = job.layout.outputs
    if "exploded" not in outputs:
        return job

    def record(outputs: Mapping) -> OrderedDict:
        return job.recorder(outputs) | {FLAG: outputs["exploded"].any()}

    return with_fields(job, recorder=Staged(record, outputs))


def _warn_of_explosions(run: Paths | Statistics) -> None:
    if not is_tracer(run.exploded_paths) and (remark := run.explosions()):
        warnings.warn(remark, RuntimeWarning, stacklevel=3)


def _about(source: Any, job: Job, paths: int, exploded: Any) -> dict[str, Any]:
    return {
        "exploded_paths": jax.device_put(exploded),
        "model": source.model if isinstance(source, Result) else source,
        "regime": getattr(source, "regime", "market" if hasattr(source, "market") else None),
        "times": job.packed.unpack().dates(),
        "seed": job.seed,
        "paths": paths,
        "periods": job.periods,
        "dtype": job.dtype,
    }


def _checked(job: Job, valid: Mapping[str, Any], outputs: Mapping[str, Any]) -> OrderedDict:
    """The outputs in their recorded order; bad parameters raise, or give NaN when traced."""
    laws, process = {**job.layout.initial_laws, **job.layout.laws}, job.packed.unpack()
    for name, ok in valid.items():
        if not (is_tracer(ok) or ok):
            law = laws[name]
            raise InputError(
                f"{type(process).__name__} drew {name!r} from a {type(law).__name__} with bad "
                f"parameters: {law.requirement}."
            )
    if any(map(is_tracer, jax.tree.leaves(outputs))):
        outputs = nan_unless(jnp.array([in_domain(process), *valid.values()]).all(), outputs)
    return OrderedDict((name, outputs[name]) for name in job.recorder.shapes() if name != FLAG)


def _keep(job: Job, first: Any, tiles: int, lanes: int, paths: Any = None) -> tuple[dict, dict]:
    def observe(outputs: dict, *_: Any) -> dict:
        return outputs | {FLAG: has_exploded(outputs, lanes)}

    def tile(first: jax.Array) -> tuple[dict, dict]:
        seen, valid = run_tile(job, first + jnp.arange(lanes), observe, _constant)
        return dict(jax.vmap(jax.vmap(join), -1)(seen)), valid

    outputs, valid = lax.map(tile, first + lanes * jnp.arange(tiles))
    outputs = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:paths], outputs)
    return outputs, jax.tree.map(jnp.all, valid)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _keep_all(job: Job, paths: int, lanes: int) -> tuple[dict, dict]:
    return _keep(job, 0, math.ceil(paths / lanes), lanes, paths)


@jax.custom_jvp
def _constant(log_probability: jax.Array) -> jax.Array:
    return jnp.zeros_like(log_probability)


@_constant.defjvp
def _(primals: tuple, tangents: tuple) -> tuple:
    raise InputError(
        "A single path has no derivative through a discrete draw. Differentiate a mean from "
        "jl.monte_carlo instead, which accounts for the change in the probabilities."
    )
