"""JAX drops a derivative rule inside a scan when it differentiates a gradient again."""

import jax
import numpy as np
import pytest
from helpers import close

import jaxlearn as jl
from jaxlearn import games, networks

RNG = np.random.default_rng(0)
GAME = games.Game(RNG.random((2, 3, 3)))
PANEL = games.Panel(
    RNG.integers(3, size=(4, 5)), game=GAME, roles=[0, 1, 0, 1], groups=[0, 0, 1, 1]
)
TIES = networks.adjustable(networks.normalise((RNG.random((70, 70)) < 0.1) * 1.0))


def belief(x):
    society = networks.NetworkLearning(
        TIES.replace(attention=x * TIES.attention), [[0.7, 0.3], [0.4, 0.6]]
    )
    return jl.monte_carlo(society, 4, 4, record="beliefs").mean["beliefs"][-1, 3, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda x: games.QRE(3 * x).log_likelihood(PANEL).sum(),
        lambda x: games.SophisticatedEWA(phi=x, lam=3 * x).log_likelihood(PANEL).sum(),
        lambda x: jl.gaussian.BurguetVives(x).market().precision[3],
        belief,
    ],
)
def test_hessians_match_differences_of_gradients(function):
    slope = jax.jit(jax.grad(function))
    expected = (slope(0.9 + 1e-5) - slope(0.9 - 1e-5)) / 2e-5
    close(jax.jit(jax.hessian(function))(0.9), expected, rtol=1e-6)


def spread(x):
    return jl.monte_carlo(jl.herding.RuleOfThumb(advantage=x / 3), 64, 3).variance["share"][-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: jl.gaussian.BruVives(x).planner().weight, id="root"),
        pytest.param(lambda x: games.QRE(3 * x).solve(GAME).profile[0][0], id="system"),
        *(
            pytest.param(function, marks=pytest.mark.slow, id=name)
            for name, function in {
                "welfare": lambda x: jl.gaussian.Vives(x).planner().welfare,
                "path": lambda x: jl.gaussian.Vives(x).planner().weight[2],
                "ode": lambda x: jl.gaussian.AmadorWeill(x).planner([1.0]).welfare,
                "limit": lambda x: jl.herding.Cascade.binary(0.8 * x).limit().wrong,
                "likelihood": lambda x: games.EWA(x, lam=3 * x).log_likelihood(PANEL).sum(),
                "monte carlo": spread,
            }.items()
        ),
    ],
)
def test_a_hessian_through_a_users_loop_is_that_of_the_loops_body(function):
    def total(x):
        return jax.lax.map(lambda scale: function(scale * x) ** 2, np.ones(2)).mean()

    expected = jax.jit(jax.jacfwd(jax.jacfwd(lambda x: function(x) ** 2)))(0.9)
    assert abs(expected) > 1e-6
    close(jax.jit(jax.hessian(total))(0.9), expected, rtol=1e-7)
