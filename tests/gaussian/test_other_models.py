import jax
import numpy as np
import pytest
import scipy.optimize
from helpers import close, difference

import jaxlearn as jl
from jaxlearn.gaussian import BruVives, LongLivedAgents, MorrisShin, PriceLearning, Vives


@pytest.mark.slow
def test_long_lived_agents():
    market = LongLivedAgents(1, 0.5, 5, 0.5).market()
    close([market.loss[10], market.precision[10]], [0.5704843448, 1.682161078])
    same, vives = LongLivedAgents(zeta=0).planner(), Vives().planner()
    for name in ("weight", "precision", "loss", "subsidy", "dispersion"):
        close(same[name], vives[name])


def test_long_lived_agents_against_a_kalman_filter_on_theta_and_the_common_error():
    covariance, both = np.diag([1 / 2, 0.3 / 0.5]), np.ones(2)
    market = LongLivedAgents(2, 0.5, 5, 0.3).market()
    for t in range(20):
        a = covariance[0] @ both / (both @ covariance @ both + 0.7 / 0.5)
        close([market.weight[t], market.loss[t]], [a, covariance[0, 0] - a * covariance[0] @ both])
        gain = covariance @ both * a
        covariance -= np.outer(gain, gain) / (a * both @ gain + 1 / 5)
        close(market.precision[t], 1 / covariance[0, 0])
    stats = jl.monte_carlo(market, 200_000, 20, record=["error", "theta"])
    close(
        [stats.variance["error"] * market.precision[:20], 2 * stats.variance["theta"]],
        1,
        rtol=0.015,
    )


@pytest.mark.parametrize(
    ("unknown", "expected"),
    [("demand", [50.72057046, 4996.086534, 0.005224813459]), ("cost", [2.726393929, 14.56322504, 0.04988416829])],
)  # fmt: skip
@pytest.mark.slow
def test_firms(unknown, expected):
    market = PriceLearning(1, 0.5, 5, unknown=unknown).market(1001)
    close([market.precision[10], market.precision[1000], market.output_gap[10]], expected)

    model, sign = (
        PriceLearning(demand_slope=2, cost_slope=0.5, unknown=unknown),
        1 if unknown == "demand" else -1,
    )
    assert model.compare().relative_loss > 0
    close(PriceLearning(1, 0.5, 5, 2, 0.5, 0, unknown).planner().response, model.market().response)
    runs, market = jl.simulate(model, 200_000, 8).to_xarray(), model.market()
    close(
        ((runs.output - sign * runs.theta / 2.5) ** 2).mean("path"),
        market.output_gap[:8],
        rtol=0.015,
    )
    close((runs.error**2).mean("path"), 1 / market.precision[:8], rtol=0.015)
    close((runs.price + 2 * runs.output - (sign > 0) * runs.theta).var("path"), 0.2, rtol=0.015)


def test_bru_vives():
    both = BruVives(1, 0.5, 5).compare()
    found = [both.market.weight, both.market.loss, both.planner.weight, both.planner.loss]
    close(found, [0.2686805323, 0.5373610646, 0.3473866812, 0.5069827136])
    best = scipy.optimize.minimize_scalar(
        lambda a: (1 - a) ** 2 / (1 + 50 * a**2) + 2 * a**2, bounds=(0, 1), options={"xatol": 1e-12}
    )
    close(BruVives(1, 0.5, 50).planner().weight, best.x, rtol=1e-7)


def test_bru_vives_comparative_statics():
    def outcomes(x):
        both = BruVives(*x).compare()
        return jax.numpy.array(
            [both.market.weight, both.planner.weight, both.market.loss, both.planner.loss]
        )

    draws = 10 ** np.random.default_rng(0).uniform(-2, 2, (200, 3))
    values, slopes = jax.vmap(outcomes)(draws), jax.vmap(jax.jacfwd(outcomes))(draws)
    assert ((values[:, 0] < values[:, 1]) & (values[:, 1] < 1)).all()
    assert (np.sign(slopes[:, :2, :2]) == np.array([-1, 1])).all()
    assert (slopes[:, 0, 2] < 0).all()
    assert (slopes[:, 2:] < 0).all()


def test_morris_shin():
    model, slope = MorrisShin(0.1, 1, 0.75), jax.grad(lambda m: m.market().loss)
    close(
        [model.market().weight, model.market().loss, slope(model).tau_theta],
        [0.7142857143, 1.326530612, 0.583090379],
    )
    close([model.planner().loss, slope(model.replace(tau_theta=0.125)).tau_theta], [1 / 1.1, 0])
    assert [bar.get_height() for bar in model.compare().plot(show="loss").patches] == pytest.approx(
        [1.3265306, 1 / 1.1]
    )


@pytest.mark.parametrize(
    "model", [LongLivedAgents(), PriceLearning(), BruVives(), MorrisShin()], ids=repr
)
@pytest.mark.slow
def test_gradients_under_jit_and_vmap(model):
    def loss(model):
        return jl.compare(model).relative_loss

    slopes = jax.jit(jax.vmap(jax.grad(lambda x: loss(model.replace(tau_eps=x)))))(
        np.array([model.tau_eps, -1])
    )
    close(slopes[0], difference(loss, model, "tau_eps"), rtol=1e-6)
    assert np.isnan(slopes[1])
