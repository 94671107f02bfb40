"""How the engines ask XLA for fast CPU code. Nothing here changes a result beyond rounding."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn, jaxprs_in_params

from .lapack import in_small_batches
from .rewriting import rewritten
from .tracing import apply, equations, is_plain_call
from .unroll import ELEMENTWISE, leading

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Operations are small and the host runs a tile per core, so splitting them only adds waiting.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # reuses what is in cache
}
_INLINE = ELEMENTWISE | frozenset(
    "bitcast_convert_type broadcast_in_dim closed_call complex concatenate cond "
    "custom_jvp_call custom_vmap_call dynamic_slice dynamic_update_slice gather imag iota "
    "jit optimization_barrier pad real reduce remat2 reshape rev scan slice split squeeze stack "
    "tile transpose unstack while with_rule xla_metadata_value".split()
)
_MAX_SMALL = 1024  # entries of an array on which dispatch takes longer than arithmetic
_NEWEST_CHECKED_JAX = (0, 12)  # a later one gets ordinary code until the tests have passed on it
_MAX_INLINE_REDUCTION = 1024  # XLA hands larger ones to a library, which one kernel cannot call


def chosen_device() -> Any:
    """The device or the platform's name that `jax.default_device` has set in this thread."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def on_cpu() -> bool:
    chosen = chosen_device()
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) == "cpu"


def on_host() -> contextlib.AbstractContextManager:
    """Use the CPU, unless the user chose a device. A GPU launches a kernel for each small step."""
    allowed = jax.config.jax_platforms or "cpu"  # type: ignore[attr-defined]
    stay = on_cpu() or chosen_device() or "cpu" not in allowed
    return contextlib.nullcontext() if stay else jax.default_device("cpu")


@functools.cache
def host_jit(function: Callable, *static_argnums: int) -> Any:
    """`jax.jit` with faster code, for plain calls only: JAX refuses it inside another `jit`."""
    call = jax.jit(function, static_argnums=static_argnums)

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        with _as_when_replayed():
            return with_kernels(call, *arguments)

    return jax.jit(run, static_argnums=static_argnums, compiler_options=_CPU_OPTIONS)


def jitted(function: Callable, *static_argnums: int) -> Callable:
    """`function` by `host_jit` and `on_host` for a plain call, and by `jax.jit` under a trace."""

    def run(*arguments: Any) -> Any:
        if not is_plain_call(arguments):
            with _as_when_replayed():
                return _traced_jit(function, *static_argnums)(*arguments)
        with on_host():
            return host_jit(function, *static_argnums)(*arguments)

    return run


@functools.cache
def _traced_jit(function: Callable, *static_argnums: int) -> Any:
    return jax.jit(function, static_argnums=static_argnums)


def _as_when_replayed() -> contextlib.AbstractContextManager:
    """JAX spells "no mesh" in another way when it replays a program, and so would trace again."""
    return jax.sharding.use_abstract_mesh(jax.sharding.get_abstract_mesh())


def one_kernel(loop: Callable) -> Callable:
    """Compile `loop(count, *arrays)` to a single CPU kernel if its operations allow.

    Otherwise XLA's runtime dispatches each fused operation of each iteration, which costs more
    than the arithmetic on a tile that fits in cache. XLA does this itself for tiny loops, marking
    them with the attribute used here. `count` must really be the trip count; nothing traced may
    be closed over, and the result cannot be differentiated. Under a user's `jit`, XLA refuses a
    kernel in which all the results of a branch come, in order, from one large loop.
    """

    @jax.custom_batching.custom_vmap
    def marked(count: jax.Array, *arguments: Any) -> Any:
        call = jax.jit(loop)
        steps = equations(call.trace(count, *arguments).jaxpr.jaxpr)
        if not (makes_kernels() and all(map(_is_inline, steps))):
            return call(count, *arguments)
        arrays, empty = eqx.partition(arguments, lambda x: jnp.size(x) > 0)

        # XLA aborts on a marked call with an unused argument. So the count is made to depend on
        # them all, by a test that is always true but that the compiler may not simplify, and
        # a barrier keeps the compiler from replacing an argument by a constant.
        def using_all(count: jax.Array, arrays: Any) -> Any:
            total = sum(jnp.ravel(x)[0].real.astype(float) for x in jax.tree.leaves(arrays))
            blanks = jax.tree.map(jnp.zeros_like, empty)
            return call(jnp.where(total * 0 != 1, count, 0), *eqx.combine(arrays, blanks))

        results = jax.jit(using_all)(*jax.lax.optimization_barrier((count, arrays)))
        return set_xla_metadata(results, xla_cpu_small_call=True, inlineable=False)

    # Batching brings new operations, so it must start again from the unmarked loop.
    @marked.def_vmap
    def _(_size: int, batched: list, *arguments: Any) -> tuple[Any, Any]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
        results = one_kernel(jax.vmap(loop, axes))(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return marked


def whole_kernel(function: Callable) -> Callable:
    """`one_kernel` for any function. XLA also compiles one large kernel faster than many small."""
    call = jax.jit(function)

    def once(count: jax.Array, *arguments: Any) -> Any:
        blank = jax.tree.map(jnp.zeros_like, call.eval_shape(*arguments))
        return jax.lax.cond(count > 0, lambda: call(*arguments), lambda: blank)

    return functools.partial(one_kernel(once), np.ones((), int))


def with_kernels(function: Callable, *arguments: Any) -> Any:
    """`function(*arguments)` under a trace, with one kernel for each loop on small arrays.

    All derivatives must have been taken, and so this serves their loops, and a user's, as well.
    """
    return rewritten(_for_the_cpu, function, *arguments) if on_cpu() else function(*arguments)


def _for_the_cpu(step: JaxprEqn) -> Callable | None:
    """A rule for `rewritten`."""
    name, programs = step.primitive.name, list(jaxprs_in_params(step.params))
    if any(x.primitive.name == "xla_metadata_value" for program in programs for x in program.eqns):
        return functools.partial(apply, step)  # it is a kernel already
    if name not in ("scan", "while") or not makes_kernels():
        return in_small_batches(step)
    inner = [step, *(x for program in programs for x in equations(program))]
    numeric = all(getattr(x.dtype, "kind", "") in tuple("biufc") for x in _types(step.invars))
    if numeric and all(_is_small(x) and (_is_inline(x) or as_sum(x)) for x in inner):
        return whole_kernel(functools.partial(rewritten, as_sum, functools.partial(apply, step)))
    return None


def as_sum(step: JaxprEqn, most: int = _MAX_INLINE_REDUCTION) -> Callable | None:
    """A rule that writes a small matrix product as a sum, which needs no library."""
    if step.primitive.name != "dot_general":
        return None
    left, out = _types(step.invars)[0], _types(step.outvars)[0]
    summed, batch = step.params["dimension_numbers"]

    def product(*operands: jax.Array) -> list:
        a, b = map(leading, (x.astype(out.dtype) for x in operands), batch, summed)
        return [(a[..., :, None] * b[..., None, :]).sum(1, out.dtype).reshape(out.shape)]

    terms = out.size * math.prod(left.shape[i] for i in summed[0])
    return product if 0 < terms <= most and out.dtype.kind == "f" else None


def _is_small(step: JaxprEqn) -> bool:
    """A scan may still stack large arrays. Those that a search carries would be copied."""
    matters = step.primitive.name in ELEMENTWISE | {"while", "custom_vmap_call"}
    return not matters or all(x.size <= _MAX_SMALL for x in _types(step.outvars))


def _types(atoms: Sequence) -> list:
    return [atom.aval for atom in atoms]


def makes_kernels() -> bool:
    """Whether `one_kernel` has any effect here."""
    return on_cpu() and jax.__version_info__[:2] <= _NEWEST_CHECKED_JAX


def _is_inline(step: JaxprEqn) -> bool:
    if step.primitive.name.startswith(("reduce_", "arg")):
        return _types(step.invars)[0].size <= _MAX_INLINE_REDUCTION
    return step.primitive.name in _INLINE
