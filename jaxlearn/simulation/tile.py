"""Run one tile of paths through every period. Arrays here have paths on their last axis."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..core.batching import vmap_last
from ..core.devices import memory_per_worker, workers
from ..core.kernels import makes_kernels, on_cpu
from ..core.sharing import share
from ..core.tracing import Staged
from ..core.unroll import unroll
from .generator import uniform_pairs
from .job import Carry, Job

_CPU_LANES: tuple[int, ...] = (256, 64, 8, 1)
_CPU_TILE_NUMBERS = 2**17  # a tile's state should stay in cache
_LARGE_LANES = (32, 16, 8, 2, 1)
_LARGE_TILE_NUMBERS = 2**21
_GPU_LANES = (2**20, 2**16, 2**12, *_CPU_LANES)
_GPU_BYTES_PER_NUMBER = 256  # with room for its noise and for intermediate values
_GPU_PERIODS = 8  # in one turn of the loop, so that XLA can fuse them
_TILE_WORK = 2**30  # numbers times periods; Ctrl-C waits for a tile to end
_HISTORY_NUMBERS = 2**24
_KERNEL_HISTORY = 512  # periods; with many more, a narrow tile is the slower on JAX 0.12
_MAX_UNROLLED = 2500  # operations in a step; more take over ten seconds to compile
_NOISE_BATCH = 256  # with few paths, draw for many periods at once so that it still vectorises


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


def run_tile(
    job: Job, paths: jax.Array, observe: Callable, weigh: Callable | None = None
) -> tuple[Any, dict[str, jax.Array]]:
    """Stack `observe(outputs, log_probability, t)` over periods, and say which draws were valid.

    `outputs` holds small arrays as `Entries`. `weigh` receives the log probability of each
    discrete draw; without it, none is computed.
    """
    layout, lanes = job.layout, len(paths)
    laws = {name: law for name, law in layout.laws.items() if name not in job.shocks}
    carry, varies = _start(job, paths, weigh)
    pairs = max(1, min(_NOISE_BATCH // (lanes * job.width), math.ceil(job.periods / 2)))
    blocks, ragged = math.ceil(job.periods / (2 * pairs)), job.periods % (2 * pairs) > 0

    def block_noise(block: Any) -> dict:
        at = block * pairs + jnp.arange(pairs)
        return _noise(laws, _uniforms(job, laws, paths, at))

    def inputs(noise: Mapping, within: Any, t: Any) -> tuple[dict, dict]:
        pair = partial(lax.dynamic_index_in_dim, index=within >> 1, keepdims=False)
        now = {k: jnp.where(within & 1, pair(odd), pair(even)) for k, (even, odd) in noise.items()}
        return now, {name: _own_rows(x[:, t], paths) for name, x in job.shocks.items()}

    examples = jax.eval_shape(lambda: inputs(block_noise(0), 0, 0))
    advance, carry = _batched_step(job, carry, varies, examples, weigh, lanes)

    def period(loop: tuple, noise: Mapping, within: Any, t: jax.Array) -> tuple[tuple, Any]:
        (carry, rows), spare = loop, ragged and not job.is_large()
        # Spare periods in the last block repeat the last real one, and are dropped below.
        now = jnp.minimum(t, job.periods - 1) if spare else t
        moved, outputs, log_probability = advance(carry, *inputs(noise, within, now), now)
        if spare:
            hold = partial(jnp.where, t < job.periods - 1)
            moved = moved._replace(state=jax.tree.map(hold, moved.state, carry.state))
        seen = observe(outputs, log_probability, now)
        if rows is None:
            return (moved, None), seen
        row = jnp.where(t < job.periods, t // job.every, job.rows)  # later periods overwrite it
        put = partial(lax.dynamic_update_index_in_dim, index=row, axis=0)
        return (moved, jax.tree.map(put, rows, seen)), None

    # The loops count for themselves: an index read from an array would keep the generator scalar.
    # A checkpoint makes a gradient store only the state and the noise.
    @partial(jax.checkpoint, prevent_cse=False)
    def large_period(counted: tuple, _: None) -> tuple[tuple, Any]:
        loop, t, noise = counted
        block, within = jnp.divmod(t, 2 * pairs)
        noise = lax.cond(within == 0, partial(block_noise, block), lambda: noise)
        loop, seen = period(loop, noise, within, t)
        return (loop, t + 1, noise), seen

    def one_block(counted: tuple, _: None) -> tuple[tuple, Any]:
        (loop, block), noise = counted, block_noise(counted[1])

        @partial(jax.checkpoint, prevent_cse=False)
        def one_period(loop: tuple, within: jax.Array) -> tuple[tuple, Any]:
            return period(loop, noise, within, block * 2 * pairs + within)

        loop, seen = lax.scan(one_period, loop, jnp.arange(2 * pairs), unroll=min(fused, 2))
        return (loop, block + 1), seen

    rows, first, fused = None, jnp.zeros((), int), 1 if on_cpu() else _GPU_PERIODS // 2
    if job.every > 1:
        row = jax.eval_shape(lambda *xs: observe(*advance(*xs)[1:], first), carry, *examples, first)
        rows = jax.tree.map(lambda x: jnp.zeros((job.rows + 1, *x.shape), x.dtype), row)
    end: tuple
    if job.is_large():  # a spare period would cost too much
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(block_noise, 0))
        end, seen = lax.scan(large_period, ((carry, rows), first, blank), length=job.periods)
    else:
        end, seen = lax.scan(one_block, ((carry, rows), first), length=blocks, unroll=fused)
        seen = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), seen)
    carry, rows = end[0]
    seen = jax.tree.map(lambda x: x[: job.rows], seen if rows is None else rows)
    return seen, {name: ~count.any() for name, count in carry.faults.items()}


def _start(job: Job, paths: jax.Array, weigh: Callable | None) -> tuple[Carry, Carry]:
    """The carry before period 0, and which parts of it differ between paths."""
    laws = {k: law for k, law in job.layout.initial_laws.items() if k not in job.initial_shocks}
    noise = {
        k: x[0][0] for k, x in _noise(laws, _uniforms(job, laws, paths, jnp.arange(1))).items()
    }
    drawn = noise, {name: _own_rows(x, paths) for name, x in job.initial_shocks.items()}
    start = Staged(unroll(lambda job, drawn: job.start(*drawn, weigh)), job, _one_path(drawn))
    varies = start.reached_from(_marked(job, False), _marked(drawn, True))
    run = jax.vmap(lambda drawn: start(job, drawn), -1, _axes(varies), axis_size=len(paths))
    return (run(drawn) if jax.tree.leaves(drawn) else start(job, drawn)), varies


def _batched_step(
    job: Job, carry: Carry, varies: Carry, drawn: tuple, weigh: Callable | None, lanes: int
) -> tuple[Callable, Carry]:
    """A period for all lanes. State that is the same on every path is held and updated once."""
    single = jax.tree.map(lambda x, varied: x[..., 0] if varied else x, carry, varies)
    function = share(
        unroll(lambda job, carry, drawn, t: job.step(carry, *drawn, t, weigh), most=_MAX_UNROLLED)
    )
    step = Staged(function, job, single, _one_path(drawn), jnp.zeros((), int))

    ever = varies
    while True:
        reached, _ = step.reached_from(_marked(job, False), ever, _marked(drawn, True), False)
        ever, before = jax.tree.map(operator.or_, ever, reached), ever
        if jax.tree.leaves(ever) == jax.tree.leaves(before):
            break

    def spread(x: jax.Array, now: bool, later: bool) -> jax.Array:
        return jnp.broadcast_to(x[..., None], (*x.shape, lanes)) if later and not now else x

    def one_path(carry: Carry, noise: dict, given: dict, t: jax.Array) -> tuple:
        carry, outputs = step(job, carry, (noise, given), t)
        return carry, outputs, carry.log_probability

    # A sum over many draws is faster with the paths last, but its derivative is slower.
    paths_last = job.is_large() or (job.has_large_draw() and weigh is None)
    advance = (vmap_last if paths_last else jax.vmap)(
        one_path, (_axes(ever), -1, -1, None), (_axes(ever), -1, -1), axis_size=lanes
    )
    return advance, jax.tree.map(spread, carry, varies, ever)


def _uniforms(job: Job, laws: Mapping, paths: jax.Array, pairs: jax.Array) -> dict:
    paths = paths + job.first_path
    return {
        name: uniform_pairs(job.seed, name, paths, pairs, math.prod(law.full_shape()))
        for name, law in laws.items()
    }


def _noise(laws: Mapping, uniforms: Mapping) -> dict:
    """Standard noise for the even and for the odd periods, each with axes `[pair, entry, path]`."""
    return {name: laws[name].noise(*x) for name, x in uniforms.items()}


def _own_rows(rows: jax.Array, paths: jax.Array) -> jax.Array:
    return jnp.moveaxis(jnp.take(rows, paths, axis=0, mode="clip"), 0, -1)


def _one_path(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), tree)


def _marked(tree: Any, mark: bool) -> Any:
    return jax.tree.map(lambda _: mark, tree)


def _axes(varies: Any) -> Any:
    return jax.tree.map(lambda varied: -1 if varied else None, varies)
