"""The global stage, on problems with several local optima, against brute force."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from helpers import close

import jaxlearn as jl


class Hills(jl.ControlProblem):
    """Moving is costly. A low hill stands at -1 and a higher one at 2, with a valley between."""

    start: jl.Real = jl.parameter(-1.0, "(-inf, inf)", "")
    side: jl.Real = jl.parameter(1.0, "[-1, 1]", "-1 mirrors the landscape")
    effort: jl.Real = jl.parameter(1.0, "(0, inf)", "")
    limit: jl.Real = jl.parameter(np.inf, "(0, inf]", "")
    discount: jl.Real = jl.parameter(0.9, "[0, 1]", "")
    horizon: int | None = jl.parameter(None, jl.Integers(1, infinite=True), "")

    def initial_state(self):
        return self.start

    def bounds(self, x):
        return -self.limit, self.limit

    def payoff(self, x, u):
        x = self.side * x
        return jnp.exp(-4 * (x + 1) ** 2) + 2 * jnp.exp(-4 * (x - 2) ** 2) - self.effort * u**2

    def transition(self, x, u):
        return x + u

    def private_choice(self, x):
        return 0.0


def on_a_lattice(model):
    """Value iteration with moves between lattice points: feasible paths, so a lower bound."""
    x = np.arange(-300, 301) / 100
    moves = x - x[:, None]
    flow = np.where(abs(moves) <= model.limit + 1e-9, model.payoff(x[:, None], moves), -np.inf)
    value = np.zeros(len(x))
    for _ in range(model.horizon or 300):
        value = (flow + float(model.discount) * value).max(1)
    return x, value


@pytest.mark.parametrize(
    "changes",
    [{}, {"side": -1}, {"limit": 0.7, "effort": 0.2}, {"effort": 4}, {"horizon": 8, "discount": 1}],
)
@pytest.mark.slow
def test_the_value_function_is_global_from_every_state(changes):
    model = Hills(**changes)
    x, value = (grid[50:-50:10] for grid in on_a_lattice(model))
    found = model.value_function(x)
    assert (found.value >= value - 1e-9).all()
    close(found.value, value, atol=3e-3)
    close(found.next_state, x + found.policy)
    if changes.get("limit"):
        assert (abs(found.policy) == 0.7).any()


@pytest.mark.slow
def test_the_planner_leaves_a_local_optimum_in_either_direction():
    up, down = Hills().planner(), Hills(start=1, side=-1).planner()
    assert up.optimality == "global"
    assert up.welfare > Hills().market().welfare + 1
    close([up.state[-1], down.state[-1], down.welfare], [2, -2, up.welfare])
    jumps = np.diff(Hills(effort=4).value_function(np.linspace(-2.5, 2.5, 51)).policy)
    assert jumps.max() > 0.5 > np.sort(abs(jumps))[-2]


@pytest.mark.slow
def test_the_value_function_has_the_envelope_slope_and_batches():
    def value(effort, x):
        return Hills(effort=effort).value_function(x).value[0]

    slopes = jax.vmap(jax.grad(value, (0, 1)), (0, None))(jnp.array([1.0, 4.0, -1.0]), -0.8)
    for i, effort in enumerate([1.0, 4.0]):
        best = Hills(start=-0.8, effort=effort).planner()
        close(slopes[0][i], -(0.9 ** np.arange(100)) @ best.control**2)
        close(slopes[1][i], jax.grad(Hills().payoff)(-0.8, 0.0) + best.shadow_price[0])
    assert np.isnan(slopes[0][2])


class TwoPlants(jl.ControlProblem):
    """Two controls with increasing returns, so that each date uses at most one of them."""

    discount: float = 0.8
    horizon = 3

    def initial_state(self):
        return 0.0

    def bounds(self, x):
        return 0.0, jnp.array([1.0, 2.0])

    def payoff(self, x, u):
        return 4 * jnp.tanh(x) - u[0] - 0.7 * u[1] - 3 * u[0] * u[1] - 0.05 * u[1] ** 4

    def transition(self, x, u):
        return 0.5 * x + u[0] ** 2 + 0.4 * u[1] ** 2

    def private_choice(self, x):
        return jnp.zeros(2)


@pytest.mark.slow
def test_a_vector_control_with_corners():
    model = TwoPlants()

    @jax.jit
    @jax.value_and_grad
    def loss(controls):
        x, total = 0.0, 0.0
        for t, u in enumerate(controls.reshape(3, 2)):
            x, total = model.transition(x, u), total - 0.8**t * model.payoff(x, u)
        return total

    starts = itertools.product([0.0, 1.0], [0.0, 1.8], [0.0, 1.0], [0.0, 1.8], [0.0], [0.0])
    found = [
        scipy.optimize.minimize(loss, x, jac=True, bounds=[(0, 1), (0, 2)] * 3, tol=1e-14).fun
        for x in starts
    ]
    assert len(set(np.round(found, 6))) > 3
    close(model.planner().welfare, -min(found))


def test_states_must_be_a_flat_list():
    for states in ([], [[1, 2]]):
        with pytest.raises(jl.InputError, match="flat list"):
            Hills().value_function(states)
