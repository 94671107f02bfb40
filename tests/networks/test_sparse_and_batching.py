"""The two engine parts that large states use, against NumPy and `jax.vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close
from jax import lax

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


TABLE, ROWS = np.arange(12.0).reshape(4, 3) ** 2, np.array([2, 0, 2, 3, 1])
STEPS = {
    "lookups": lambda x, k: (
        x[ROWS], x[:, ROWS % 3], x[k], x[k, k % 3], x[ROWS[:2], k[:2] % 3], jnp.asarray(TABLE)[k],
        jnp.take_along_axis(x, k[:4, None] % 3, 1), x.at[k + 2].get(mode="fill", fill_value=7),
    ),
    "scatters": lambda x, k: (
        jax.ops.segment_sum(x[ROWS], ROWS, 4), jax.ops.segment_max(x, ROWS[:4] % 2, 2),
        x.at[ROWS[:2], 1].set(5.0), jnp.ones(4).at[ROWS].add(x[0, 0]), x.at[k].add(1.0),
    ),
    "products": lambda x, k: (x.T @ x, TABLE @ x[0], x.cumsum(0), jnp.tile(x, 7).cumsum(1)),
    "folds": lambda x, k: ((x > -1).all(), (x > 1).any(0), jnp.tile(x, (5, 7)).sum((0, 1))),
    "branches": lambda x, k: (
        lax.cond(x[0, 0] > 0, lambda: jnp.sqrt(x[0, 0]) * x, lambda: jnp.asarray(TABLE)),
        lax.switch(k[0] % 2, [lambda: x[0] ** 2, lambda: x[1], lambda: jnp.log(-abs(x[2]))]),
    ),
    "complex": lambda x, k: (abs((z := ((x + 1j) * x - 2) * x * x + x) * z[k[0]] + z.sum())),
}  # fmt: skip


@pytest.mark.parametrize("name", STEPS)
def test_vmap_last_has_the_values_and_gradients_of_vmap(name):
    rng = np.random.default_rng(1)
    x, k = rng.normal(size=(4, 3, 6)), rng.integers(4, size=(5, 6))

    def through(vmap):
        def total(x):
            found = vmap(STEPS[name], (-1, -1), -1, axis_size=6)(x, k)
            return sum(jnp.sin(1.0 * y).sum() for y in jax.tree.leaves(found)), found

        return jax.jit(jax.grad(total, has_aux=True))(x)

    jax.tree.map(close, through(vmap_last), through(jax.vmap))


def test_vmap_last_skips_a_branch_that_no_lane_takes():
    ran = []

    def rare(x):
        return jax.pure_callback(lambda x: ran.append(x) or x, x, x, vmap_method="expand_dims")

    step = jax.jit(vmap_last(lambda x: lax.cond(x > 0, rare, jnp.negative, x), (-1,), -1, 2))
    close(step(np.array([-1.0, -2])), [1, 2])
    assert not ran
    close(step(np.array([-1.0, 2])), [1, 2])
    assert ran
