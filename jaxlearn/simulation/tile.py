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
from ..core.kernels import on_cpu
from ..core.sharing import share
from ..core.tracing import Staged
from ..core.unroll import inlined, operations, unroll
from .generator import uniform_pairs
from .job import Carry, Job
from .sizing import periods_in_a_launch

_MAX_UNROLLED = 750  # operations in a step; more gain little, and take ten seconds to compile
_NOISE_BATCH = 256  # with few paths, draw for many periods at once so that it still vectorises


def run_tile(
    job: Job, paths: jax.Array, observe: Callable, weigh: Callable | None = None
) -> tuple[Any, dict[str, jax.Array]]:
    """Stack `observe(outputs, log_probability, t)` over periods, and say which draws were valid.

    `outputs` holds small arrays as `Entries`. `weigh` receives the log probability of each
    discrete draw; without it, none is computed.
    """
    layout, lanes = job.layout, len(paths)
    laws = {name: law for name, law in layout.laws.items() if name not in job.shocks}
    pairs = max(1, min(_NOISE_BATCH // (lanes * job.width), math.ceil(job.periods / 2)))

    def block_noise(block: Any) -> dict:
        at = block * pairs + jnp.arange(pairs)
        return _noise(laws, _uniforms(job, laws, paths, at))

    def inputs(noise: Mapping, within: Any, t: Any) -> tuple[dict, dict]:
        pair = partial(lax.dynamic_index_in_dim, index=within >> 1, keepdims=False)
        now = {k: jnp.where(within & 1, pair(odd), pair(even)) for k, (even, odd) in noise.items()}
        return now, {name: _own_rows(x[:, t], paths) for name, x in job.shocks.items()}

    examples = jax.eval_shape(lambda: inputs(block_noise(0), 0, 0))
    advance, carry = _batched(job, _initial_draws(job, paths), examples, weigh, lanes)
    in_launches = not on_cpu() and pairs == 1 and not job.is_large()
    # The derivative of a long block would take a minute to compile.
    span = periods_in_a_launch(job) if in_launches and not weigh else 2 * pairs
    blocks, spare = math.ceil(job.periods / span), job.periods % span > 0 and not job.is_large()

    def move(carry: Carry, noise: Mapping, within: Any, t: jax.Array) -> tuple[Carry, tuple]:
        # Spare periods in the last block repeat the last real one, and are dropped below.
        now = jnp.minimum(t, job.periods - 1) if spare else t
        moved, outputs, log_probability = advance(carry, *inputs(noise, within, now), now)
        if spare:
            hold = partial(jnp.where, t < job.periods - 1)
            moved = moved._replace(state=jax.tree.map(hold, moved.state, carry.state))
        return moved, (outputs, log_probability, now)

    def record(rows: Any, seen: Any, t: jax.Array) -> tuple[Any, Any]:
        if rows is None:
            return None, seen
        row = jnp.where(t < job.periods, t // job.every, job.rows)  # later periods overwrite it
        put = partial(lax.dynamic_update_index_in_dim, index=row, axis=0)
        return jax.tree.map(put, rows, seen), None

    def period(loop: tuple, noise: Mapping, within: Any, t: jax.Array) -> tuple[tuple, Any]:
        carry, found = move(loop[0], noise, within, t)
        rows, seen = record(loop[1], observe(*found), t)
        return (carry, rows), seen

    # The loops count for themselves: an index read from an array would keep the generator scalar.
    # A checkpoint makes a gradient store only the state and the noise.
    @partial(jax.checkpoint, prevent_cse=False)
    def large_period(counted: tuple, _: None) -> tuple[tuple, Any]:
        loop, t, noise = counted
        block, within = jnp.divmod(t, span)
        noise = lax.cond(within == 0, partial(block_noise, block), lambda: noise)
        loop, seen = period(loop, noise, within, t)
        return (loop, t + 1, noise), seen

    def one_block(counted: tuple, _: None) -> tuple[tuple, Any]:
        (loop, block), noise = counted, block_noise(counted[1])

        @partial(jax.checkpoint, prevent_cse=False)
        def one_period(loop: tuple, within: jax.Array) -> tuple[tuple, Any]:
            return period(loop, noise, within, block * span + within)

        loop, seen = lax.scan(one_period, loop, jnp.arange(span))
        return (loop, block + 1), seen

    @partial(jax.checkpoint, prevent_cse=False)
    def one_launch(counted: tuple, _: None) -> tuple[tuple, Any]:
        """A GPU's block. A sum over paths would end a kernel, so all periods are observed last."""
        ((carry, rows), block), found = counted, []
        for pair in range(span // 2):
            noise = block_noise(block * (span // 2) + pair)
            for within in (0, 1):
                carry, more = move(carry, noise, within, block * span + 2 * pair + within)
                found.append(more)
        seen = jax.vmap(observe)(*jax.tree.map(lambda *xs: jnp.stack(xs), *found))
        if rows is not None:
            timed = seen, block * span + jnp.arange(span)
            rows, seen = lax.scan(lambda rows, x: record(rows, *x), rows, timed, unroll=True)
        return ((carry, rows), block + 1), seen

    rows, first = None, jnp.zeros((), int)
    if job.every > 1:
        row = jax.eval_shape(lambda *xs: observe(*advance(*xs)[1:], first), carry, *examples, first)
        rows = jax.tree.map(lambda x: jnp.zeros((job.rows + 1, *x.shape), x.dtype), row)
    end: tuple
    if job.is_large():  # a spare period would cost too much
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(block_noise, 0))
        end, seen = lax.scan(large_period, ((carry, rows), first, blank), length=job.periods)
    else:
        turn = one_launch if in_launches else one_block
        end, seen = lax.scan(turn, ((carry, rows), first), length=blocks)
        seen = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), seen)
    carry, rows = end[0]
    seen = jax.tree.map(lambda x: x[: job.rows], seen if rows is None else rows)
    return seen, {name: ~count.any() for name, count in carry.faults.items()}


def _initial_draws(job: Job, paths: jax.Array) -> tuple[dict, dict]:
    """Those that are drawn, and those that were supplied."""
    laws = {k: law for k, law in job.layout.initial_laws.items() if k not in job.initial_shocks}
    noise = _noise(laws, _uniforms(job, laws, paths, jnp.arange(1)))
    given = {name: _own_rows(x, paths) for name, x in job.initial_shocks.items()}
    return {name: even[0] for name, (even, _) in noise.items()}, given


def _batched(
    job: Job, initial: tuple, drawn: tuple, weigh: Callable | None, lanes: int
) -> tuple[Callable, Carry]:
    """A period for all lanes, and the carry before the first.

    State that is the same on every path is held and updated once.
    """

    def begin(job: Job, initial: tuple) -> Carry:
        return job.start(initial[0], initial[1], weigh)

    def move_on(job: Job, carry: Carry, drawn: tuple, t: jax.Array) -> tuple:
        return job.step(carry, drawn[0], drawn[1], t, weigh)

    first, later = _one_path(initial), (_one_path(drawn), jnp.zeros((), int))
    cost = operations(move_on, job, jax.eval_shape(begin, job, first), *later)
    apart = not job.is_large() and cost <= _MAX_UNROLLED
    rewrite, vmap = (unroll, jax.vmap) if apart else (inlined, vmap_last)

    start = Staged(rewrite(begin), job, first)
    varies = start.reached_from(_marked(job, False), _marked(initial, True))
    carry = jax.vmap(partial(start, job), -1, _axes(varies), axis_size=lanes)(initial)
    step = Staged(share(rewrite(move_on)), job, start.shapes(), *later)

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

    advance = vmap(one_path, (_axes(ever), -1, -1, None), (_axes(ever), -1, -1), axis_size=lanes)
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
