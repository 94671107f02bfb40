"""Selection among steady states, a user's own T-map or algorithm, and gains fitted to surveys."""

import os
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from helpers import close, difference
from pages import ROOT, run_page

import jaxlearn as jl
from jaxlearn import adaptive
from jaxlearn.adaptive import AgeGain, ConstantGain, DecreasingGain, Forecaster, Selection, Survey

SERIES = 2 + np.convolve(np.random.default_rng(0).normal(size=200), 0.8 ** np.arange(30))[:200]


def test_reference_steady_states_and_runs():
    found = Selection(0.1, 2).steady_states()
    close(found.values, [-0.9459635824, -0.1003387815, 0.9662537094])
    close(found.slopes, [0.2103058015, 1.979864258, 0.1327075382])
    assert found.stable.tolist() == [True, False, True]
    shocks = {"eta": np.sin(np.arange(1, 201) ** 2) / 10}
    for start, end, limit in [(-0.3, -0.8683253265, 0), (0, 0.8021166318, 2)]:
        model = Selection(0.1, 2, gain=DecreasingGain(5), beliefs=start)
        close(jl.simulate(model, shocks=shocks)["beliefs"][0, -1], end)
        close(model.ree(), found.values[limit])


def test_steady_states_are_the_sign_changes_on_a_fine_grid():
    grid = np.linspace(-1.001, 1.001, 200_001)
    for bias, strength in np.random.default_rng(0).uniform([-1, 0], [1, 4], (40, 2)):
        crossings = grid[np.flatnonzero(np.diff(np.sign(np.tanh(bias + strength * grid) - grid)))]
        close(Selection(bias, strength).steady_states().values, crossings, atol=2e-5)
    close(
        jax.grad(Selection.ree)(Selection()).bias,
        difference(Selection.ree, Selection(), "bias"),
        rtol=1e-6,
    )


def test_only_a_constant_gain_keeps_switching():
    def switches(gain):
        runs = jl.simulate(Selection(0, 1.5, sigma=1, gain=gain), 64, 4000, record="beliefs")
        return (np.diff(np.sign(runs["beliefs"][:, 2000:])) != 0).any(1).mean()

    assert switches(DecreasingGain(5)) < 0.1
    assert switches(ConstantGain(0.2)) > 0.9


@pytest.mark.slow
def test_a_users_t_map_has_its_fixed_points_eigenvalues_and_derivatives():
    def found(M):
        def t_map(x):
            return {"A": 1 + M * (1 + x["B"]) * x["A"], "B": M * x["B"] ** 2 + 0.3}

        return adaptive.e_stability(t_map, {"A": 3.0, "B": 0.0})

    close([found(0.5).beliefs["A"], found(0.5).beliefs["B"]], [3.162277660, 0.3675444680])
    close(np.sort(found(0.5).eigenvalues[0].real), [0.3675444680, 0.6837722340])
    close(jax.grad(lambda M: found(M).beliefs["B"])(0.5), 0.3675444680**2 / (1 - 0.3675444680))
    both = adaptive.fixed_points(lambda B: 0.5 * B**2 + 0.3, np.linspace(-3, 3, 7))
    close([x.beliefs for x in both], [0.3675444680, 1.632455532])
    assert [bool(x) for x in both] == [True, False]
    with pytest.raises(jl.ConvergenceError, match="no fixed point"):
        adaptive.e_stability(lambda x: x**2 + 1, 0.0)


@pytest.mark.slow
def test_a_users_algorithm_runs_and_has_a_mean_ode():
    class Mean(adaptive.RecursiveAlgorithm):
        def t_map(self, beliefs):
            return 1 + 0.5 * beliefs

        def direction(self, beliefs, draws):
            return self.t_map(beliefs) + draws["eta"] - beliefs

    expected = 2 * (1 - np.cumprod(1 - 0.5 / np.arange(3, 53)))
    close(jl.simulate(Mean(), shocks={"eta": np.zeros(50)})["beliefs"][0], expected)
    close(Mean().mean_dynamics([1, 4]).beliefs, 2 * (1 - np.exp([-0.5, -2])), rtol=1e-7)
    close(Mean().e_stability().beliefs, 2)
    lines = adaptive.plot_beliefs(jl.monte_carlo(Mean(), 4000, 50, every=10)).lines
    close(lines[0].get_xdata(), [9, 19, 29, 39, 49])
    close(lines[0].get_ydata(), expected[9::10], atol=0.03)


def weighted_forecast(series, gains, presample=20):
    """By batch regression, with the weights that the gains imply."""
    weights = np.full(presample - 1, 1 / (presample - 1))
    for gain in gains:
        weights = np.append(weights * (1 - gain), gain)
    slope, intercept = np.polyfit(series[:-1], series[1:], 1, w=np.sqrt(weights))
    first = intercept + slope * series[-1]
    return (first + intercept + slope * first) / 2


def test_a_forecaster_is_weighted_least_squares():
    dates = np.arange(20, 200)
    found = Forecaster(ConstantGain(0.05), horizon=2).learn(SERIES).forecast
    close(found[-1], weighted_forecast(SERIES, np.full(180, 0.05)))
    assert np.isnan(found[:19]).all()
    found = Forecaster(AgeGain(3), horizon=2).learn(SERIES, birth=100).forecast
    close(found[-1], weighted_forecast(SERIES, np.minimum(3 / np.maximum(dates - 100, 1), 0.5)))


def test_the_fitted_gain_minimises_the_squared_errors():
    dates, noise = np.arange(60, 200, 2), 0.05 * np.random.default_rng(1).normal(size=70)

    def forecasts(gain):
        return np.array([weighted_forecast(SERIES[: t + 1], np.full(t - 19, gain)) for t in dates])

    reports = 0.5 + 0.7 * forecasts(0.08) + noise
    best = scipy.optimize.minimize_scalar(
        lambda gain: np.polyfit(forecasts(gain), reports, 1, full=True)[1][0],
        bounds=(0.01, 0.3),
        options={"xatol": 1e-8},
    )
    fit = jl.fit(Forecaster(horizon=2), Survey(SERIES, reports, dates))
    close(fit.model.gain.value, best.x, rtol=1e-4)
    assert abs(best.x - 0.08) < 3 * fit.stderr["gain.value"]


@pytest.mark.slow
@pytest.mark.skipif("JAXLEARN_DATA" not in os.environ, reason="needs the survey data")
def test_malmendier_and_nagels_estimates():
    script = runpy.run_path(str(ROOT / "experiments" / "inflation_gain.py"))
    theta, _, slope, error, _ = script["fit_households"](
        *script["read"](os.environ["JAXLEARN_DATA"])
    )
    close([theta, slope, error], [3.044, 0.672, 0.076], atol=5e-4)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Survey([1, np.nan], [1, 2]), "position 1"),
        (lambda: Survey(SERIES, [1, 2]), "a date"),
        (lambda: Survey(SERIES, [1], [200]), "from 0 to 199"),
        (lambda: Survey(SERIES, [1], [50], [60]), "after its date"),
        (lambda: Forecaster().learn(np.ones(50)), "collinear"),
        (lambda: jl.fit(Forecaster(), Survey(SERIES, SERIES)), "inside the presample"),
        (lambda: adaptive.e_stability(lambda x: jnp.ones(2), 0.0), "into shape"),
    ],
)
def test_bad_input_is_refused(make, words):
    with pytest.raises(jl.InputError, match=words):
        make()


@pytest.mark.slow
def test_the_manual():
    page = run_page("docs/adaptive.md")
    close(page["learnt"][-1], 2, atol=0.01)
    assert abs(page["fit"].model.gain.value - 0.04) < 3 * page["fit"].stderr["gain.value"]
