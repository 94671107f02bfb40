"""A linear function that is traced only if its result is used.

JAX differentiates every output of a compiled solve before it learns which of them matter. The
derivative of a whole path takes seconds to trace, and a gradient of welfare has no need of it.
By the time it is traced nothing can differentiate it, so its loops can also become kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .derivatives import change_in
from .kernels import with_kernels


def deferred(linear: Callable, constants: Any, changes: Any, like: Any, terms: int = 1) -> Any:
    """The sum of `linear(constants, changes, i)` for i below `terms`, with the shapes of `like`.

    Each term is linear in `changes`. A derivative is the sum of theirs, so it needs only the
    memory of one.
    """
    operands, tree = jax.tree.flatten((constants, changes))

    def term(operands: list, index: Any) -> list:
        return jax.tree.leaves(linear(*jax.tree.unflatten(tree, operands), index))

    shapes = tuple((x.shape, x.dtype) for x in jax.tree.leaves(like))
    results = _deferred.bind(*operands, term=term, shapes=shapes, terms=terms)
    return jax.tree.unflatten(jax.tree.structure(like), results)


def _evaluate(*operands: Any, term: Callable, shapes: tuple, terms: int) -> list:
    def add(index: jax.Array, totals: list) -> list:
        return jax.tree.map(jnp.add, totals, term(list(operands), index))

    if terms == 1:
        return term(list(operands), 0)
    return jax.lax.fori_loop(0, terms, add, [jnp.zeros(*shape) for shape in shapes])


def _lower(*operands: Any, **settings: Any) -> list:
    return with_kernels(lambda: _evaluate(*operands, **settings))


def _shapes(*_: Any, shapes: tuple, **__: Any) -> list:
    return [jax.core.ShapedArray(*shape) for shape in shapes]


def _differentiate(operands: Sequence, tangents: Sequence, **settings: Any) -> tuple:
    def linear(operands: list, changes: list, index: Any) -> list:
        return change_in(lambda operands: settings["term"](operands, index), operands, changes)

    results = _deferred.bind(*operands, **settings)
    changes = [None if isinstance(x, ad.Zero) else x for x in tangents]
    return results, deferred(linear, list(operands), changes, results, settings["terms"])


def _transpose(cotangents: Sequence, *operands: Any, term: Callable, terms: int, **_: Any) -> list:
    if all(isinstance(x, ad.Zero) for x in cotangents):
        return [None] * len(operands)
    unknown = [x.aval if ad.is_undefined_primal(x) else None for x in operands]
    known = [None if ad.is_undefined_primal(x) else x for x in operands]

    def transposed(known: list, cotangents: list, index: Any) -> list:
        def linear(changes: list) -> list:
            pairs = zip(known, changes, strict=True)
            return term([x if change is None else change for x, change in pairs], index)

        return jax.linear_transpose(linear, unknown)(cotangents)[0]

    return deferred(transposed, known, [*map(ad.instantiate_zeros, cotangents)], unknown, terms)


def _batch(operands: Sequence, axes: Sequence, *, term: Callable, shapes: tuple, terms: int) -> Any:
    size = next(jnp.shape(x)[at] for x, at in zip(operands, axes, strict=True) if at is not None)
    term, shapes = jax.vmap(term, (list(axes), None)), tuple(((size, *x), y) for x, y in shapes)
    return _deferred.bind(*operands, term=term, shapes=shapes, terms=terms), [0] * len(shapes)


_deferred = Primitive("deferred")
_deferred.multiple_results = True
_deferred.def_impl(_evaluate)
_deferred.def_abstract_eval(_shapes)
mlir.register_lowering(_deferred, mlir.lower_fun(_lower))
ad.primitive_jvps[_deferred] = _differentiate
ad.primitive_transposes[_deferred] = _transpose
batching.primitive_batchers[_deferred] = _batch
