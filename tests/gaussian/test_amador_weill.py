"""Reference values are ordered as (tau_theta, tau_eps, tau_u, tau_e), at rate 0.05."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
from helpers import close, difference

import jaxlearn as jl
from jaxlearn.gaussian import AmadorWeill

PUBLIC, BOTH = AmadorWeill(1, 0.5, 5, 0), AmadorWeill(1, 0.1, 1, 2)
TIMES = np.linspace(0, 50, 101)


def summary(model):
    both = jl.compare(model)
    return jnp.array(
        [
            -both.market.welfare,
            -both.planner.welfare,
            both.market.weight[20],
            both.planner.precision[20],
        ]
    )


slopes = jax.jit(jax.jacrev(summary))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (PUBLIC, [2.944709387, 0.5, 0, 0.2896405133, -0.0339323538, 0, 0.2120585799]),
        (BOTH, [1.780218559, 1.660437118, 7.030303034, 0.3187532392, 0.08628682483, 0.1181614636, 0.1309069267]),
    ],
)  # fmt: skip
def test_reference_values(model, expected):
    market = model.market(times=10)
    found = (
        market.precision[0],
        market.private_precision[0],
        model.inflection_time(),
        -market.welfare,
    )
    close(
        [*found, slopes(model).tau_theta[0], model.critical_rate(), -model.planner().welfare],
        expected,
    )


@pytest.mark.parametrize("model", [BOTH, AmadorWeill(1, 0.5, 5, 1e-7), AmadorWeill(2, 0.01, 0, 3)])
@pytest.mark.slow
def test_paths_solve_their_differential_equations(model):
    def motion(t, precisions):
        return np.array([model.tau_u, model.tau_e]) * (precisions[1] / precisions.sum()) ** 2

    start = [model.tau_theta, model.tau_eps]
    exact = scipy.integrate.solve_ivp(
        motion, (0, 50), start, "DOP853", TIMES, rtol=1e-12, atol=1e-15
    )
    close([model.market().precision, model.market().private_precision], exact.y)

    times = np.append(0, np.geomspace(1e-7, 500, 4000))
    team = model.planner(times)
    close(
        scipy.integrate.simpson(0.05 * np.exp(-0.05 * times) * team.loss, x=times),
        -team.welfare,
        rtol=1e-7,
    )
    close(
        scipy.integrate.cumulative_simpson(np.square(team.weight), x=times),
        team.exposure[1:],
        rtol=1e-6,
    )
    close(model.planner(times[:3000:30]).weight, team.weight[:3000:30])


def test_the_public_channel_alone_has_a_cube_root_law():
    close(PUBLIC.market().precision, np.cbrt(3 * 5 * 0.25 * TIMES + 1.5**3) - 0.5)


@pytest.mark.slow
def test_derivatives_match_differences():
    found, bend = slopes(BOTH), jax.hessian(lambda x: BOTH.replace(tau_e=x).planner().welfare)(2.0)
    for name in ("tau_theta", "tau_eps", "tau_u", "tau_e", "rate"):
        close(getattr(found, name), difference(summary, BOTH, name, 1e-3), rtol=1e-6, atol=1e-9)
    close(-bend, difference(lambda m: slopes(m).tau_e[1], BOTH, "tau_e", 1e-3), rtol=1e-6)
    assert np.isfinite(jax.tree.leaves(slopes(PUBLIC))).all()


def test_information_hurts_only_below_the_critical_rate_and_a_lot_of_it_helps():
    critical = float(BOTH.critical_rate())
    signs = [
        np.sign(slopes(BOTH.replace(rate=k * critical)).tau_theta[0])
        for k in (0.01, 0.99, 1.01, 100)
    ]
    assert signs == [1, 1, -1, -1]
    close(
        [-BOTH.replace(tau_theta=x).market().welfare for x in (1, 2, 3)],
        [0.319, 0.343, 0.295],
        atol=5e-4,
    )


@pytest.mark.slow
def test_properties_over_wide_ranges():
    draws = 10 ** np.random.default_rng(0).uniform(-2.5, 2, (100, 5))

    def solve(x):
        model = AmadorWeill(*x)
        return model.compare(), model.inflection_time()

    both, inflection = jax.device_get(jax.vmap(solve)(draws))
    market, team = both.market, both.planner
    assert both.converged.all()
    assert (both.relative_loss > -1e-12).all()
    assert ((team.subsidy > -1e-9) & (team.weight < 1)).all()
    tau_theta, tau_eps, tau_u, tau_e, _ = draws.T
    assert (
        (inflection > 0) == (tau_eps / (tau_theta + tau_eps) < tau_e / (2 * (tau_u + tau_e)))
    ).all()
    seen = inflection < 50
    for peak in (np.diff(market.mean_slope).argmax(1) + 0.5, market.dispersion.argmax(1)):
        close(peak[seen] / 2, inflection[seen], atol=0.5)
    assert (np.diff(abs(market.weight - (tau_e / (tau_u + tau_e))[:, None])) < 1e-12).all()


@pytest.mark.slow
@pytest.mark.parametrize("regime", ["market", "planner"])
def test_simulated_paths_have_the_exact_moments(regime):
    solution = getattr(BOTH, regime)([0, 0.1, 3, 3, 20])
    record = {
        "error": lambda x: x["error"] ** 2,
        "loss": lambda x: (x["action"] - x["theta"]) ** 2,
        "dispersion": lambda x: (x["action"] - x["mean_action"]) ** 2,
        "mean_slope": lambda x: x["mean_action"] * x["theta"],
    }
    stats = jl.monte_carlo(solution, 400_000, record=record)
    for name, expected in {**solution.outputs, "error": 1 / solution.precision}.items():
        if name in record:
            assert (abs(stats.mean[name] - expected) < 4 * stats.stderr[name]).all()
    close(stats.to_xarray().time, [0, 0.1, 3, 3, 20])


def test_bad_input():
    with pytest.raises(jl.InputError, match=r"tau_u \+ tau_e > 0"):
        AmadorWeill(tau_u=0, tau_e=0)
    for times in ([-1], [], [[1]], [np.nan], "soon"):
        with pytest.raises(jl.InputError, match="times must be"):
            BOTH.market(times)
    with pytest.raises(jl.InputError, match="increasing order"):
        jl.simulate(BOTH.market([1, 0]))
    with pytest.warns(RuntimeWarning, match="1 of 2"):
        found = jl.sweep(lambda m: m.market().welfare, PUBLIC, tau_u=[0, 5])
    close(found[1], -0.2896405133)
    assert jl.gaussian.AmadorWeil is AmadorWeill
