"""The two engine parts that large states use, against NumPy and `jax.vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close

from jaxlearn.core.batching import vmap_last
from jaxlearn.core.sparse import Pattern


def test_products_for_rows_of_every_kind_of_length():
    rng = np.random.default_rng(0)
    lengths = np.resize([0, 1, 3, 16, 19, 32, 49], 50)
    dense = rng.normal(size=(50, 50)) * rng.permuted(np.arange(50) < lengths[:, None], axis=1)
    rows, columns = dense.nonzero()
    pattern, x = Pattern(rows, columns, 50), rng.normal(size=(4, 50, 2))
    assert pattern.matrix(dense[rows, columns]).groups is not None

    def product(values, x):
        return pattern.matrix(values) @ x

    close(jax.jit(jax.vmap(product, (None, 0)))(dense[rows, columns], x), dense @ x)
    both = jax.jit(jax.vmap(product, (0, None)))(np.outer([1, -2], dense[rows, columns]), x[0])
    close(both, [dense @ x[0], -2 * dense @ x[0]])


@pytest.mark.parametrize("length", [3, 17, 70])
def test_vmap_last_agrees_with_vmap(length):
    def function(x, shared, scale):
        y = jnp.concatenate([jnp.where(x > 0, x, shared) * scale, shared[:1]]).reshape(2, -1)
        folded = x.sum(0), x.max(0), (x > 0).sum(0), y.min(1), x.sum()
        return {"folded": folded, "others": (jnp.sort(x[:, 0]), x @ shared.T, shared)}, shared * 2

    rng = np.random.default_rng(length)
    arguments = rng.normal(size=(length, 2, 5)), rng.normal(size=(length, 2)), rng.normal(size=5)
    ours, theirs = (
        jax.jit(vmap(function, (-1, None, -1), (-1, None), axis_size=5))(*arguments)
        for vmap in (vmap_last, jax.vmap)
    )
    jax.tree.map(close, ours, theirs)
