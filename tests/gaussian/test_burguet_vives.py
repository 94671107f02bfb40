"""Reference values are ordered as (tau_theta, tau_u, cost_scale, cost_power, discount)."""

import jax
import numpy as np
import pytest
import scipy.optimize
from helpers import close, difference

import jaxlearn as jl
from jaxlearn.gaussian import BurguetVives

REGIMES = ("market", "second_best", "planner")


def loss_and_first_purchase(model, regime):
    solution = getattr(model, regime)(max_periods=1024)
    return jax.numpy.array([-solution.welfare, solution.purchase[0]])


slopes = jax.jit(jax.jacrev(loss_and_first_purchase), static_argnums=1)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (BurguetVives(1, 5, 1, 2, 0.95), [0.4655712319, 1.504578121, 4.385940206, 9.168972215, -0.1957210382]),
        (BurguetVives(1, 5, 0.25, 1, 0.95), [1, 2.25, 2.25, 9.194444444, 5.37962963]),
        (BurguetVives(0.5, 0.5, 1, 1, 0.9), [0.5, 0.625, 0.9980211458, 12.14341253, -2.275998798]),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_market_reference_values(model, expected):
    market = model.market(1001)
    found = market.purchase[0], market.precision[0], market.precision[1000], -market.welfare
    close([*found, slopes(model, "market").tau_theta[0]], expected)
    close(market.subsidy, 0)


@pytest.mark.parametrize(
    ("regime", "parameters", "expected"),
    [
        ("second_best", (1, 5, 1, 2), [0.5489458987, 1.217028949, 3.326240441, 0.8328307618, 7.408994659]),
        ("second_best", (2, 5, 1, 1), [0.5327078059, 2.279977336, 3.418888033, 0.9454095013, 8.070985891]),
        ("second_best", (2, 2, 1, 1.2), [0.4135366901, 1.410273015, 2.34202534, 0.9197285582, 9.664626309]),
        ("second_best", (1, 5, 0.25, 1), [0.7715646514, 3.377606207, 5.143577954, 0.791269166, 5.588292664]),
        ("planner", (1, 5, 1, 2), [1.297037063, 1.189327856, 9.411602647, 0.581169402, 4.227545333]),
        ("planner", (2, 5, 1, 1), [1.292244882, 1.292244882, 10.34948418, 0.6962558875, 4.463033587]),
        ("planner", (2, 2, 1, 1.2), [1.528957328, 1.471065973, 6.675421024, 0.7228123243, 5.899559668]),
        ("planner", (0.1, 0.5, 0.25, 1), [1.009224225, 2.01844845, 4.447711607, 0.05591283089, 9.428072983]),
    ],
)  # fmt: skip
def test_planners_reach_the_global_optimum_and_subsidies_decentralise_it(
    regime, parameters, expected
):
    model = BurguetVives(*parameters)
    best = getattr(model, regime)()
    close(
        [best.weight[0], best.purchase[0], best.precision[10], best.subsidy[0], -best.welfare],
        expected,
    )
    assert (best.regime, best.optimality, best.model) == (regime, "global", model)

    inherited, (_, _, scale, power) = np.append(parameters[0], best.precision), parameters
    for t in (0, 1, 3):
        tau, k = inherited[t], float(best.subsidy[t])
        paid = k if regime == "planner" else 0

        def weight(g, tau=tau, paid=paid):
            return g / (g + tau) / (1 - paid)

        def own_loss(g, tau=tau, k=k, paid=paid):
            a = weight(g)
            mistake = (1 - a) ** 2 / tau + a**2 / g - paid * a**2 * (1 / tau + 1 / g)
            return mistake + (1 - k) * scale * g**power / power

        g = scipy.optimize.minimize_scalar(own_loss, bounds=(0, 50), options={"xatol": 1e-10}).x
        close([g, weight(g)], [best.purchase[t], best.weight[t]], rtol=1e-6, atol=1e-6)


def test_weights_can_rise_and_then_stop_for_ever():
    weights = BurguetVives(0.1, 0.5, 0.25, 1).planner().weight
    close(weights[:4], [1.009, 1.100, 1.375, 2.139], atol=5e-4)
    assert (weights[4:] == 0).all()


@pytest.mark.slow
def test_policies_jump_to_zero():
    model = BurguetVives(cost_power=1)
    team = model.value_function([5.181, 5.183]).policy
    g = model.second_best_value_function([2.684, 2.686]).policy
    close([team, g / (g + 2.685)], [[0.92, 0], [0.36, 0]], atol=6e-3)


@pytest.mark.slow
def test_the_number_of_small_purchases_is_the_best_one():
    model = BurguetVives(0.8646, 0.03513, 2.09149, 1, 0.99462)
    best = model.second_best(max_periods=8192)
    count = int((best.purchase > 0).sum())

    def loss(purchases):
        tau, total = 0.8646, 0
        for t, g in enumerate(purchases):
            tau, total = (
                tau + 0.03513 * (g / (g + tau)) ** 2,
                total + 0.99462**t * (1 / (g + tau) + 2.09149 * g),
            )
        return total + 0.99462 ** len(purchases) / tau / (1 - 0.99462)

    found = [
        scipy.optimize.minimize(loss, np.ones(count + more), tol=1e-9).fun for more in (-1, 0, 1)
    ]
    assert np.argmin(found) == 1
    close(-best.welfare, found[1])


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.slow
def test_derivatives_match_differences_inside_and_at_corners(regime):
    for model in (BurguetVives(), BurguetVives(1, 5, 0.25, 1)):
        found = slopes(model, regime)
        assert np.isfinite(jax.tree.leaves(found)).all()
        smooth = ["cost_power"] * bool(model.cost_power > 1)
        for name in ("tau_theta", "tau_u", "cost_scale", "discount", *smooth):
            expected = difference(lambda m: loss_and_first_purchase(m, regime), model, name)
            close(getattr(found, name), expected, rtol=1e-6, atol=1e-8)


@pytest.mark.slow
def test_public_information_can_hurt_the_second_best():
    close(slopes(BurguetVives(), "second_best").tau_theta[0], 0.1225547575)


def test_the_relative_loss_need_not_fall_with_the_costs_curvature():
    losses = [BurguetVives(3, 1, 1, power).compare().relative_loss for power in (1, 1.5, 2, 3, 5)]
    close(losses, [0, 0.044, 0.051, 0.039, 0.053], atol=5e-4)
    close(
        [-getattr(BurguetVives(1, 20, 0.25, 1, 0.9), x)().welfare for x in REGIMES],
        [2.25, 1.714, 1.425],
        atol=5e-4,
    )


def test_limits_of_the_market():
    close(
        BurguetVives(cost_power=1e9).market().precision,
        jl.gaussian.Vives(tau_eps=1).market().precision,
        rtol=1e-7,
    )
    model, tau = BurguetVives(cost_power=1.5), 2.0
    g, slope = jax.value_and_grad(model.private_purchase)(tau)
    close(slope, -2 * g / (0.5 * (g + tau) + 2 * g))
    close(BurguetVives(cost_power=1.01).private_purchase(tau), 4.0**-100, atol=0)
    close(BurguetVives(0.5, 0.5, 1, 1, 0.9).market(1001).precision[1000], 1 - 1 / 500, rtol=1e-4)


def test_welfare_is_ordered_over_wide_ranges():
    rng = np.random.default_rng(1)
    for _ in range(60):
        power = rng.choice([1, 1 + 10 ** rng.uniform(-2, 1)])
        model = BurguetVives(*10 ** rng.uniform(-2, 2, 3), power, rng.uniform(0, 0.97))
        market, second, team = (getattr(model, regime)() for regime in REGIMES)
        assert team.welfare * (1 - 1e-10) >= second.welfare >= market.welfare * (1 + 1e-10)
        for best in (second, team):
            assert ((best.subsidy > -1e-7) & (best.subsidy < 1)).all()


def test_simulated_errors_match_the_precision_after_buying_stops():
    best = BurguetVives(1, 5, 0.25, 1).second_best()
    close(
        jl.monte_carlo(best, 200_000, 10, record="error").variance["error"],
        1 / best.precision[:10],
        rtol=0.015,
    )
