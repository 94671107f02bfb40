"""A plain call makes one kernel of each small loop, which must not change what it computes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close
from jax import lax

from jaxlearn.core import kernels

A, XS = np.random.default_rng(0).normal(size=(3, 3)) / 3, np.linspace(-1, 2, 60).reshape(20, 3)


def filtered(a, xs):
    return lax.scan(lambda v, x: (jnp.tanh(a @ v + x), v @ x), xs[0], xs)


def with_keys(a, xs):
    def step(pair, x):
        return (pair[0], pair[1] + x), None

    key, total = lax.scan(step, (jax.random.key(0), xs[0]), xs)[0]
    return jax.random.normal(key), total


def products(v, x):
    table = jnp.einsum("bij,bkj->bki", jnp.stack([A, A.T]), jnp.stack([x, v])[:, None])
    return v + (x > 0) @ A, (table, jnp.tensordot(x, v, 0), (x > 0) @ (v > 0), x[:0] @ v[:0])


KERNELS = {
    "a filter": filtered,
    "its derivatives": lambda a, xs: [
        by(lambda a: filtered(a, xs)[1].sum())(a) for by in (jax.jacfwd, jax.grad, jax.hessian)
    ],
    "a batch": lambda a, xs: jax.vmap(filtered, (0, None))(jnp.stack([a, -a]), xs),
    "other dtypes": lambda a, xs: lax.scan(
        lambda c, x: ((c[0] ^ (x[0] > 0), c[1] + 1, c[2] * 1j + x, c[3] + 1), c[1]),
        (False, np.int8(0), a[0] + 0j, np.float32(0)), xs, reverse=True, unroll=3,
    ),
    "nested": lambda a, xs: lax.while_loop(
        lambda v: v.sum() < 50,
        lambda v: lax.cond(v[0] > 9, lambda: 2 * v, lambda: v + abs(filtered(a, xs * v)[0])),
        jnp.ones(3),
    ),
    "unused parts": lambda a, xs: lax.scan(
        lambda c, x: ((c[0] + 1, c[1], jnp.zeros(0)), x), (0.0, a, jnp.zeros(0)), (xs, xs[:, :0])
    )[0],
    "only constants": lambda a, xs: lax.fori_loop(0, 5, lambda i, x: x / 2 + i, 1.0),
}  # fmt: skip
OTHERS = {
    "keys": with_keys,
    "mixed products": lambda a, xs: lax.scan(products, xs[0], xs),
    "no turns": lambda a, xs: lax.scan(lambda v, x: (a @ v + x, v), xs[0], xs[:0]),
    "a library call": lambda a, xs: lax.scan(lambda v, x: (jnp.linalg.solve(a, x), v), xs[0], xs),
    "large": lambda a, xs: lax.scan(lambda v, x: (v + x[0], v.sum()), jnp.arange(5000.0), xs),
}


@pytest.mark.parametrize("name", KERNELS | OTHERS)
def test_a_loop_gives_the_same_as_one_kernel(name):
    function = (KERNELS | OTHERS)[name]
    found, expected = (jit(function)(A, XS) for jit in (kernels.host_jit, jax.jit))
    for ours, usual in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert (ours.shape, ours.dtype) == (usual.shape, usual.dtype)
        close(ours * 1, usual * 1, rtol=1e-12, atol=1e-12)
    if name in KERNELS and kernels.makes_kernels():
        assert "xla_cpu_small_call" in kernels.host_jit(function).lower(A, XS).as_text()
