"""Keep batched LAPACK calls from deadlocking.

jaxlib shares a large batch of matrices among XLA's threads, and waits for them. If every thread is
in such a call at once, as when each core runs a tile of a sweep, none is left to do the work.
"""

import math
from collections.abc import Callable

import jax
from jax.extend.core import JaxprEqn

from .tracing import apply

_CALLS = frozenset(
    "cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr schur svd "
    "triangular_solve tridiagonal".split()
)
_UNSHARED = 2000  # matrices times rows cubed; jaxlib shares a batch from 200,000 operations on


def in_small_batches(step: JaxprEqn) -> Callable | None:
    """A rule for `rewritten`, which runs a large batch of matrices in parts."""
    if step.primitive.name not in _CALLS:
        return None
    shapes = [x.aval.shape for x in step.invars]  # type: ignore[attr-defined]
    batch = shapes[0][:-2]
    rows = max(1, *(n for shape in shapes for n in shape[len(batch) :]))
    size = max(1, _UNSHARED // rows**3)

    def in_parts(*operands: jax.Array) -> list:
        flat = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in operands]
        results = jax.lax.map(lambda one: apply(step, *one), flat, batch_size=size)
        return [x.reshape(batch + x.shape[1:]) for x in results]

    return in_parts if math.prod(batch) > size else None
