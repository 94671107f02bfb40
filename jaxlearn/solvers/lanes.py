"""Loops over dates for many problems at once, one problem to a lane of the processor's vectors.

`vmap` of a loop whose length differs between problems would copy every buffer at every date.
So the solvers are written on arrays whose last axis runs over problems, and `lanewise` turns
`vmap` into that axis.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr
from jaxtyping import Array, Float

from ..core.kernels import on_cpu, one_kernel
from ..core.loops import stored
from ..core.sharing import share
from ..core.tracing import equations
from ..core.unroll import join, split, unroll

_LANES = 128  # enough for LLVM to vectorise each loop, few enough that the paths stay in cache
_SCOPE = "lanewise"


def lanewise(function: Callable, in_turn: Callable | None = None) -> Callable:
    """Turn a function of arrays with a last axis of lanes into a function of one problem.

    A large batch runs in groups, and each lane takes neighbouring problems one after another.
    `in_turn(groups)` may make use of that; by default it maps `function` over their first axis.
    """

    @jax.custom_batching.custom_vmap
    def in_groups(*arguments: Any) -> Any:
        count = jax.tree.leaves(arguments)[0].shape[-1]
        if count <= _LANES or not on_cpu():
            return function(*arguments)
        chosen = jnp.arange(-(-count // _LANES) * _LANES).reshape(_LANES, -1).T.clip(max=count - 1)
        groups = jax.tree.map(lambda x: jnp.moveaxis(x[..., chosen], -2, 0), arguments)
        results = in_turn(groups) if in_turn else lax.map(lambda xs: function(*xs), groups)
        return jax.tree.map(lambda x: _merge_last(jnp.moveaxis(x, 0, -1))[..., :count], results)

    @in_groups.def_vmap
    def _(size: int, batched: list, *arguments: Any) -> tuple[Any, Any]:
        def to_lanes(x: jax.Array, is_batched: bool) -> jax.Array:
            x = x if is_batched else jnp.broadcast_to(x, (size, *x.shape))
            return _merge_last(jnp.moveaxis(x, 0, -2))

        def from_lanes(x: jax.Array) -> jax.Array:
            return jnp.moveaxis(x.reshape(*x.shape[:-1], size, x.shape[-1] // size), -2, 0)

        results = in_groups(*jax.tree.map(to_lanes, arguments, tuple(batched)))
        return jax.tree.map(from_lanes, results), jax.tree.map(lambda _: True, results)

    def for_one(*arguments: Any) -> Any:
        with jax.named_scope(_SCOPE):
            results = in_groups(*jax.tree.map(lambda x: jnp.asarray(x)[..., None], arguments))
        return jax.tree.map(lambda x: x[..., 0], results)

    return for_one


def best_batch(program: Jaxpr) -> int | None:
    """How many problems `vmap` should give `program` at once, or None for as many as there are.

    A batched search runs until its slowest problem ends, unless `lanewise` makes its own groups.
    """
    steps = list(equations(program))
    searches = any(step.primitive.name == "while" for step in steps)
    batched = (step for step in steps if step.primitive.name == "custom_vmap_call")
    grouped = any(_SCOPE in str(step.source_info.name_stack) for step in batched)
    return _LANES if searches and not grouped and on_cpu() else None


def one_by_one(function: Callable) -> Callable:
    """`function`, which `vmap` runs on one problem after another. A repeat is not solved again.

    Repeats are common: a sweep pads its last tile with them.
    """
    single = jax.custom_batching.custom_vmap(function)

    @single.def_vmap
    def _(size: int, batched: list, *arguments: Any) -> tuple[Any, Any]:
        def in_turn(rows: Any, shared: Any) -> Any:
            def solve(last: Any, row: tuple) -> tuple[Any, Any]:
                found = lax.cond(row[1], lambda: call(row[0]), lambda: last)
                return found, found

            call = jax.jit(lambda row: function(*eqx.combine(row, shared)))
            changes = ((x[1:] != x[:-1]).any(range(1, x.ndim)) for x in jax.tree.leaves(rows))
            new = jnp.append(True, reduce(jnp.logical_or, changes, jnp.zeros(size - 1, bool)))
            shapes = call.eval_shape(jax.tree.map(lambda x: x[0], rows))
            return lax.scan(solve, jax.tree.map(jnp.zeros_like, shapes), (rows, new))[1]

        results = one_by_one(in_turn)(*eqx.partition(arguments, tuple(batched)))
        return results, jax.tree.map(lambda _: True, results)

    return single


def each_lane(function: Callable) -> Callable:
    """Apply a function of one problem to every lane."""
    return jax.vmap(function, in_axes=-1, out_axes=-1)


class Rows(eqx.Module):
    """Several small arrays for each date and lane, side by side in one buffer.

    One buffer means one read and one write per date, which `one_kernel` needs on newer JAX.
    """

    buffer: Float[Array, "date entry lane"]
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    @classmethod
    def blank(cls, dates: int, lanes: int, *shapes: tuple[int, ...]) -> Self:
        return cls(jnp.zeros((dates, sum(map(math.prod, shapes)), lanes)), shapes)

    @classmethod
    def of(cls, *arrays: jax.Array) -> Self:
        """From arrays with axes `[date, entry, lane]`."""
        return cls(jnp.concatenate(arrays, 1, float), tuple(x.shape[1:-1] for x in arrays))

    def arrays(self) -> tuple[jax.Array, ...]:
        return jax.vmap(each_lane(partial(_unflatten, self.shapes)))(self.buffer)


def scan(
    step: Callable,
    constants: Any,
    carry: Any,
    length: jax.Array,
    *,
    read: Rows | None = None,
    write: Rows | None = None,
    reverse: bool = False,
    settings: tuple = (),
) -> tuple[Any, Any]:
    """Run `carry, row = step(constants, carry, read[t], t, *settings)` for t below `length`.

    `step` is written for one problem. Each row goes to `write[t]`, in place. A lane's rows past
    its own length are meaningless. The carry is made of 64-bit numbers.
    """
    one_date = _scalar_step(step, settings, read.shapes if read else ())
    advance = jax.vmap(one_date, (-1, -1, -1, -1, None), -1)

    def loop(
        longest: jax.Array, constants: Any, length: jax.Array, read: Any, start: tuple
    ) -> tuple:
        def body(count: jax.Array, so_far: tuple) -> tuple:
            carry, written = so_far
            t = longest - 1 - count if reverse else count
            at: dict[str, Any] = {"index": t, "axis": 0, "allow_negative_indices": False}
            row = (
                stored(lax.dynamic_index_in_dim(read.buffer, keepdims=False, **at)) if read else ()
            )
            carry, row = advance(constants, carry, list(row), length, t)
            if written:
                buffer = lax.dynamic_update_index_in_dim(written.buffer, jnp.stack(row), **at)
                written = Rows(buffer, written.shapes)
            return carry, written

        return lax.fori_loop(0, longest, body, start)

    start = each_lane(split)(carry), write
    carry, written = one_kernel(loop)(length.max(), constants, length, read, start)
    return each_lane(join)(carry), written


@cache
def _scalar_step(step: Callable, settings: tuple, shapes: tuple) -> Callable:
    """It is traced once for each model, whatever the number of lanes and of dates."""

    def flat_step(
        constants: Any, carry: Any, entries: list, length: jax.Array, t: jax.Array
    ) -> Any:
        moved, row = step(constants, carry, _unflatten(shapes, jnp.array(entries)), t, *settings)
        carry = jax.tree.map(partial(_blend, stored(-(t < length).astype(int))), moved, carry)
        return carry, [entry for x in row for entry in x.ravel()]

    return jax.jit(share(unroll(flat_step, reciprocals=True)), inline=True)


def _blend(mask: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
    """`new` where the mask has all its bits. `where` becomes a masked store, which is slow."""
    bits = old.view(int)
    return (bits ^ ((bits ^ new.astype(old.dtype).view(int)) & mask)).view(old.dtype)


def _unflatten(shapes: tuple, entries: jax.Array) -> tuple[jax.Array, ...]:
    pieces = jnp.split(entries, list(itertools.accumulate(map(math.prod, shapes))))
    return tuple(piece.reshape(shape) for piece, shape in zip(pieces[:-1], shapes, strict=True))


def _merge_last(x: jax.Array) -> jax.Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])
