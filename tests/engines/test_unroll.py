"""The rewriting of steps must not change what they compute."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close
from jax import lax

from jaxlearn.core.kernels import one_kernel
from jaxlearn.core.loops import stored
from jaxlearn.core.sharing import share
from jaxlearn.core.tracing import Staged
from jaxlearn.core.unroll import join, unroll


@jax.custom_jvp
def odd_rule(x):
    return x


odd_rule.defjvp(lambda x, dx: (x[0], 7 * dx[0]))

FUNCTIONS = {
    "products": lambda a, v: (a.T @ a @ v, jnp.einsum("ij,ij->j", a, a), jnp.outer(v, v), v @ v),
    "moves": lambda a, v: (
        jnp.pad(v, (1, 2), constant_values=5), jnp.tile(v, 2), a[::-1, ::2], jnp.roll(v, 1),
        jnp.vstack([a, v]), *jnp.split(v, [1]), *v, lax.reshape(a, (6,), (1, 0)),
        lax.pad(v, 0.0, [(-1, 1, 1)]),
    ),
    "folds": lambda a, v: (a.sum(0), a.max(1), a.prod(), (a > 0).any(0), a.cumsum(1), a.cumsum(0)),
    "constants": lambda a, v: (
        jnp.eye(3) @ v, 0 - v, jnp.arange(3) * v, jnp.where(jnp.eye(2, 3), a, 2),
    ),
    "no rule": lambda a, v: (jnp.sort(v), v[v.argmax()], v.at[1].set(0), jnp.linalg.inv(a @ a.T)),
    "derivatives": lambda a, v: (jax.hessian(lambda v: jnp.log(1 + v @ v) / v[0])(v), odd_rule(v)),
    "large": lambda a, v: (jnp.outer(jnp.arange(100.0), v).sum(0), jnp.zeros(0)),
    "loops": lambda a, v: lax.scan(lambda c, x: (c + x, c * x), 1.0, v),
    "mixed products": lambda a, v: (a @ (v > 0), jnp.arange(2) @ a, (v > 0) @ jnp.arange(3)),
    "integers": lambda a, v: ((v > 0).sum() // 2, (9 * v).astype(int) % 4, (v > 0) @ (v > 0)),
}  # fmt: skip
A, V = np.random.default_rng(0).normal(size=(2, 3)), np.array([0.7, -1.3, 2.1])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_derivatives_are_unchanged(name):
    def both(function):
        return jax.jit(lambda: jax.jvp(function, (A, V), (A**2, V**2)))()

    rewritten = share(unroll(FUNCTIONS[name], reciprocals=True))
    found, expected = map(
        jax.tree.leaves, (both(lambda *x: join(rewritten(*x))), both(FUNCTIONS[name]))
    )
    for x, y in zip(found, expected, strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        if x.dtype != jax.dtypes.float0:
            close(x, y, rtol=1e-13, atol=1e-14)


def test_small_products_become_scalars_and_long_programs_are_left_alone():
    def steps(function, x):
        return {step.primitive.name for step in jax.make_jaxpr(unroll(function))(x).eqns}

    assert "dot_general" not in steps(lambda a: a @ a, np.ones((3, 3)))
    assert "dot_general" in steps(lambda a: a @ a @ a @ a @ a @ a @ a @ a, np.ones((8, 8)))


def test_storing_a_value_leaves_it_as_it_was():
    for x in (
        np.array([0.1, -0.0, np.inf, np.nan]),
        np.array([-3, 2**62]),
        np.array([True, False]),
    ):
        assert np.asarray(jax.jit(stored)(x)).tobytes() == x.tobytes()


def test_one_kernel_survives_unused_constant_repeated_and_empty_arguments():
    table = jnp.arange(5000.0)

    def loop(count, x, same, unused, empty):
        return lax.fori_loop(0, count, lambda i, y: y * same + table[i] + empty.sum(), x)

    def run(x):
        return one_kernel(loop)(jnp.array(3), x, x, jnp.zeros(300), jnp.zeros(0))

    x = np.linspace(0, 1, 600).reshape(2, 300)
    close(jax.jit(run)(x[0]), x[0] ** 4 + x[0] + 2)
    close(jax.jit(jax.vmap(run))(x), x**4 + x + 2)


def test_staged_functions_are_equal_exactly_when_they_compute_the_same():
    def staged(k):
        return jax.tree.structure(Staged(lambda x: k * jnp.sin(x), 1.0))

    assert staged(2.0) == staged(2.0)
    assert staged(2.0) != staged(3.0)
