"""`simulate`: every path, kept."""

import contextlib
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.devices import on_each_device
from ..core.errors import require_memory
from ..core.kernels import host_jit, on_cpu, one_kernel
from ..core.tiles import run_tiles
from ..core.tracing import is_plain_call
from ..core.unroll import join
from .job import Job, prepare, refusing_derivatives
from .moments import has_exploded
from .recording import FLAG, Record
from .results import Paths, about
from .sizing import lanes_for, on_best_device
from .tile import run_tile

_CPU_BATCH_BYTES = 2**21
_ALIGNMENT = 64
_GPU_BATCH_BYTES = 2**28
_NO_DERIVATIVE = refusing_derivatives(
    "A single path has no derivative through a discrete draw. Differentiate a mean from "
    "jl.monte_carlo instead, which accounts for the change in the probabilities."
)


def simulate(
    process: Any,
    paths: int | None = None,
    periods: int | None = None,
    seed: Any = 0,
    *,
    record: Record = None,
    shocks: Mapping[str, Any] | None = None,
    every: int = 1,
    first_path: int = 0,
    dtype: Any = "float64",
    progress: bool | None = None,
) -> Paths:
    """Simulate a process, a solution, or a model's market, and keep every path.

    `record` names the outputs to keep, or maps new names to functions of the dict of outputs.
    `shocks` replays supplied draws, by name, with axes `[path, period, ...]`; leave out the path
    axis to give all paths the same. `every` keeps only the last of each so many periods. A path
    depends only on the seed and its own index, which counts from `first_path`.
    """
    job, paths = prepare(process, paths, periods, seed, record, shocks, dtype, every, first_path)
    paths = paths or 1
    outputs, valid = keep(job, paths, progress)
    exploded = outputs.pop(FLAG).sum(0)
    if is_plain_call(job):
        outputs = jax.device_put(outputs, may_alias=True)
    outputs = job.checked(valid, outputs)
    runs = Paths(**about(process, job, paths, exploded), outputs=outputs)
    if FLAG in job.recorder.shapes():  # a kept infinity hides nothing, and may be meant
        runs.warn_of_explosions()
    return runs


def keep(job: Job, paths: int, progress: bool | None) -> tuple[dict, dict]:
    """The outputs, with axes `[path, row, ...]`, and which draws were valid."""
    shapes = job.outputs() | {FLAG: jax.ShapeDtypeStruct((), bool)}
    size = job.rows * sum(x.size * x.dtype.itemsize for x in shapes.values())
    require_memory(
        2 * size * paths,
        f"Keeping {paths:,} paths of {job.rows:,} periods",
        "Use jl.monte_carlo, which keeps only statistics, or record fewer outputs.",
    )
    if not is_plain_call(job):
        return _keep_all(job, paths, _lanes_and_tiles(job, paths, size)[0])
    with on_best_device(job, paths):
        return _keep_in_batches(job, paths, shapes, size, progress)


def _lanes_and_tiles(job: Job, paths: int, size: int) -> tuple[int, int]:
    """The shape of a batch of paths that take `size` bytes each."""
    room = _CPU_BATCH_BYTES if on_cpu() else _GPU_BATCH_BYTES
    lanes = lanes_for(job, min(paths, max(room // size, 8)))
    return lanes, max(1, min(room // (size * lanes), 8, paths // lanes // 8 * 8))


def _keep_in_batches(
    job: Job, paths: int, shapes: Mapping, size: int, progress: bool | None
) -> tuple[dict, dict]:
    lanes, tiles = _lanes_and_tiles(job, paths, size)
    batch = tiles * lanes
    kernel = on_each_device(host_jit(_keep, 2, 3), job, (0,), (tiles, lanes), -(-paths // batch))
    kept = {name: _aligned((paths, job.rows, *x.shape), x.dtype) for name, x in shapes.items()}

    def run(first: int) -> dict:
        outputs, valid = kernel(first // batch, first)
        for name, x in outputs.items():
            kept[name][first : first + batch] = x[: paths - first]
        return valid

    with contextlib.closing(run_tiles(run, paths, batch, "paths", progress)) as parts:
        return kept, functools.reduce(functools.partial(jax.tree.map, np.logical_and), parts)


def _aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array that JAX can take over without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def _keep(job: Job, first: Any, tiles: int, lanes: int, paths: Any = None) -> tuple[dict, dict]:
    def observe(outputs: dict, *_: Any) -> dict:
        return outputs | {FLAG: has_exploded(outputs, lanes)}

    @jax.jit
    def tile(first: jax.Array, job: Job) -> tuple[dict, dict]:
        seen, valid = run_tile(job, first + jnp.arange(lanes), observe, _NO_DERIVATIVE)
        return dict(jax.vmap(jax.vmap(join), -1)(seen)), valid

    def loop(count: Any, job: Job, first: Any) -> tuple[dict, dict]:
        def put(index: jax.Array, kept: tuple) -> tuple:
            place = functools.partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
            return jax.tree.map(place, kept, tile(first + index * lanes, job))

        shapes = tile.eval_shape(first + jnp.zeros((), int), job)
        blank = jax.tree.map(lambda x: jnp.zeros((tiles, *x.shape), x.dtype), shapes)
        return lax.fori_loop(jnp.zeros((), int), count, put, blank)

    if paths is None:
        outputs, valid = one_kernel(loop)(jnp.asarray(tiles, int), job, jnp.asarray(first, int))
    else:  # a traced call may be differentiated, which a kernel cannot be
        outputs, valid = lax.map(lambda at: tile(at, job), lanes * jnp.arange(tiles))
    outputs = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:paths], outputs)
    return outputs, jax.tree.map(jnp.all, valid)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _keep_all(job: Job, paths: int, lanes: int) -> tuple[dict, dict]:
    return _keep(job, 0, math.ceil(paths / lanes), lanes, paths)
