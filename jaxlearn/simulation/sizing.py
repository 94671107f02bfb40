"""Where a simulation runs, and how many paths and periods it takes at a time."""

import contextlib
import math

import jax

from ..core.devices import memory_per_worker, workers
from ..core.kernels import makes_kernels, on_cpu, on_host
from .job import Job

_CPU_LANES: tuple[int, ...] = (256, 64, 8, 1)
_CPU_TILE_NUMBERS = 2**17  # a tile's state should stay in cache
_LARGE_LANES = (32, 16, 8, 2, 1)
_LARGE_TILE_NUMBERS = 2**21
_TILE_WORK = 2**30  # numbers times periods; Ctrl-C waits for a tile to end
_HISTORY_NUMBERS = 2**24
_KERNEL_HISTORY = 512  # periods; with many more, a narrow tile is the slower on JAX 0.12
_GPU_LANES = (*(4**n for n in range(11, 4, -1)), *_CPU_LANES)
_GPU_BYTES_PER_NUMBER = 256  # with room for its noise and for intermediate values
_GPU_LEAST_NUMBERS = 2**14  # a CPU steps fewer in the time that a GPU takes to launch a period
_GPU_PERIODS = 8
_GPU_RESULTS = 64  # of one kernel; XLA allows 96 operands and results in all


def on_best_device(job: Job, paths: int) -> contextlib.AbstractContextManager:
    return on_host() if paths * job.width < _GPU_LEAST_NUMBERS else contextlib.nullcontext()


def lanes_for(job: Job, paths: int) -> int:
    """How many paths to run side by side. There are few choices, so few kernels to compile."""
    choices, room, width = _CPU_LANES, _CPU_TILE_NUMBERS, job.width
    if not on_cpu():
        choices, room = _GPU_LANES, memory_per_worker() // _GPU_BYTES_PER_NUMBER
    most = min(paths, room // width)
    if on_cpu():
        most = min(most, max(_TILE_WORK // (width * job.periods), 64))
    if on_cpu() and most < 64 and job.is_large():
        # Even out of cache, one lookup in memory serves a few paths as cheaply as one.
        most = min(math.ceil(paths / workers()), _LARGE_TILE_NUMBERS // width)
        choices = _LARGE_LANES
    return next((lanes for lanes in choices if lanes <= most), 1)


def lanes_for_derivatives(job: Job, paths: int) -> int:
    """A backward pass must hold a tile's whole history. Outside a kernel it needs a wide one."""
    lanes, room = lanes_for(job, paths), _HISTORY_NUMBERS // (job.width * job.periods)
    in_kernel = makes_kernels() and not job.is_large() and job.periods <= _KERNEL_HISTORY
    most = min(paths, lanes if in_kernel else 16 * lanes, room if on_cpu() else 16 * room)
    return next((choice for choice in (16 * lanes, 4 * lanes, *_GPU_LANES) if choice <= most), 1)


def periods_in_a_launch(job: Job) -> int:
    """An even number of periods whose state and outputs one GPU kernel can hold."""
    state, outputs = (
        sum(x.size for x in jax.tree.leaves(tree))
        for tree in (job.layout.state, job.recorder.shapes())
    )
    fitting = (_GPU_RESULTS - 2 * state) // max(outputs, 1)
    return max(2, min(_GPU_PERIODS, fitting) // 2 * 2)
