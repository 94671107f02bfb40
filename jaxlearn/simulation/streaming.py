"""A plain call of `monte_carlo`: batches on every core, device and host, merged in order."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ..core import hosts
from ..core.checkpoints import Checkpoint, State
from ..core.devices import memory_per_worker, on_each_device, workers
from ..core.kernels import host_jit, on_cpu
from .histograms import Bins
from .job import Job
from .moments import Moments, Summary, summarise
from .sizing import lanes_for

_CPU_BATCH_WORK = 2**27  # numbers times periods in one call from the host: a tenth of a second
_GPU_BATCH_WORK = 2**33
_BYTES_TO_COUNT = 64  # a value, its bin, and what XLA holds between them
_FIRST_STAGE = 4096
_STAGE_GROWTH = 1.25
_PROBED_ROWS = 20


def stream(
    job: Job,
    paths: int,
    bins: Mapping[tuple[str, str], Bins],
    targets: Mapping[str, float],
    settings: Callable[[], dict[str, Any]],
    path: Any,
    progress: bool | None,
) -> Summary:
    """Summarise `paths` paths, or as many as it takes to meet the `targets` for standard errors."""
    about = settings() if path is not None or jax.process_count() > 1 else {}
    # A tile keeps every value that it has to count, which on a GPU could fill the card.
    counted = job.rows * sum(job.outputs()[name].size for _, name in bins)
    room = memory_per_worker() // (_BYTES_TO_COUNT * counted) if counted else paths
    lanes, threads = hosts.agree(about, lanes_for(job, min(paths, room)), workers())
    tiles = math.ceil(paths / _batch(job, paths, lanes, threads))
    kernel = on_each_device(host_jit(_summarise, 3), (job, bins), (0, 0), (lanes,), tiles)

    checkpoint, summary, done = Checkpoint(path, about), None, 0
    if path is not None:
        first_path = kernel(0, 0, 1)
        summary, done = _resumed(checkpoint, job, first_path)
    for start, end in _stages(paths, bool(targets)):
        batch = _batch(job, end - start, lanes, threads)

        def run(first: int, end: int = end, batch: int = batch) -> Summary:
            turn = first // (batch * jax.process_count())
            return kernel(turn, first, max(min(batch, end - first), 0))

        parts = hosts.share_tiles(run, _merge, range(done, end, batch), "paths", progress)
        with contextlib.closing(parts):
            for done, part in parts:
                job.require_valid(part.valid)
                summary = part if summary is None else _merge(summary, part)
                if path is not None:
                    checkpoint.keep(_state(job, summary, first_path), last=done == paths)
        assert summary is not None
        if targets and done == end and not _missed(job, summary, targets):
            break
    assert summary is not None
    if path is not None and done < paths:
        checkpoint.keep(_state(job, summary, first_path), last=True)
    if missed := _missed(job, summary, targets):
        note = f"The standard error of {missed[0]} is still above its target after {paths:,} paths."
        warnings.warn(note, RuntimeWarning, stacklevel=4)
    return summary


def _summarise(fixed: tuple[Job, Mapping], first: Any, count: Any, lanes: int) -> Summary:
    return summarise(fixed[0], first, count, lanes, fixed[1])


@np.errstate(all="ignore")  # paths that overflow are counted
def _merge(first: Summary, second: Summary) -> Summary:
    """Hosts take equal turns, so the last may have had no paths."""
    return first.merge(second) if first.paths and second.paths else first if first.paths else second


def _batch(job: Job, paths: int, lanes: int, threads: int) -> int:
    tiles, work = math.ceil(paths / lanes), lanes * job.width * job.periods
    most, threads = _CPU_BATCH_WORK if on_cpu() else _GPU_BATCH_WORK, threads * jax.process_count()
    batches = math.ceil(tiles / max(1, most // work))
    if tiles * work > most / 128:  # worth sharing, so give each worker the same amount
        batches = threads * math.ceil(batches / threads)
    return lanes * math.ceil(tiles / batches)


def _stages(paths: int, may_stop: bool) -> Iterator[tuple[int, int]]:
    """The run may stop at these counts. They are fixed, so it stops alike on any machine."""
    start, end = 0, _FIRST_STAGE if may_stop else paths
    while start < paths:
        yield start, min(end, paths)
        start, end = end, _FIRST_STAGE * math.ceil(_STAGE_GROWTH * end / _FIRST_STAGE)


def _missed(job: Job, summary: Summary, targets: Mapping[str, float]) -> list[str]:
    """The outputs whose standard error is too large. More paths cannot mend one that is NaN."""

    def stderr(name: str) -> np.ndarray:
        x = summary.moments[name]
        # An event that has not yet been seen is not known to be impossible.
        unseen = job.recorder.shapes()[name].dtype == bool
        return np.sqrt(np.maximum(x.squares, 2 * unseen)) / x.count

    return [name for name, target in targets.items() if (stderr(name) > target).any()]


def _state(job: Job, summary: Summary, first_path: Summary) -> State:
    state = {"exploded": summary.exploded}
    for i, name in enumerate(job.outputs()):
        state |= {f"{field}_{i}": x for field, x in summary.moments[name]._asdict().items()}
        state |= {f"{kind}_{i}": x for (kind, of), x in summary.counts.items() if of == name}
        state[f"first_path_{i}"] = first_path.moments[name].centre[:_PROBED_ROWS]
    return state


def _resumed(checkpoint: Checkpoint, job: Job, first_path: Summary) -> tuple[Summary | None, int]:
    blank = _state(job, jax.tree.map(np.zeros_like, first_path), first_path)
    state, names = checkpoint.resume(blank), list(job.outputs())
    # Code has no name that outlives its process, so it is known by the path that it gives.
    tolerance = 1e-6 if job.dtype == "float64" else 1e-2
    close = functools.partial(np.allclose, rtol=tolerance, atol=tolerance**2, equal_nan=True)
    for i, name in enumerate(names):
        if not close(state[f"first_path_{i}"], blank[f"first_path_{i}"]):
            raise checkpoint.refuse(f"its first path has other values of {name}")
    moments = {
        name: Moments(*(state[f"{field}_{i}"] for field in Moments._fields))
        for i, name in enumerate(names)
    }
    counts = {
        (kind, name): state[f"{kind}_{names.index(name)}"] for kind, name in first_path.counts
    }
    summary = Summary(moments, first_path.valid, state["exploded"], counts)
    return summary if summary.paths else None, summary.paths
