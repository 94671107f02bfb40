import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.stats
from helpers import close, compilations, difference

import jaxlearn as jl
from jaxlearn import adaptive
from jaxlearn.adaptive import Cobweb, ConstantGain, DecreasingGain

DATES = np.arange(1, 201)
SHOCKS = {"eta": np.sin(DATES**2), "e": np.cos(2 * DATES**2), "w0": 0}
MARKET = Cobweb.from_demand_and_supply(
    10, 2, 1, 1.5, 0.5, F=0.5, beliefs=[1, 0], gain=DecreasingGain(5)
)
F, SIGMA = np.array([[0.5, 0.3], [-0.2, 0.6]]), np.array([[1, 0.4], [0.4, 0.5]])
VAR = Cobweb(1, 0.2, [2, -1], 0.7, F=F, Sigma=SIGMA, beliefs=np.zeros(3), R=np.eye(3))
MZ = scipy.linalg.block_diag(1, scipy.linalg.solve_discrete_lyapunov(F, SIGMA))


def test_structural_models_give_their_reduced_forms():
    close([MARKET.mu, MARKET.alpha, MARKET.delta], [4.5, -0.75, -0.25])
    close(MARKET.ree(), [2.571428571, -0.1428571429])
    close(MARKET.t_map(MARKET.ree()), MARKET.ree())
    lucas = Cobweb.from_lucas(1, 0.5, 2, 0.1, 0.3, 0.15, output_sd=1, money_sd=2, velocity_sd=2)
    close([lucas.mu, lucas.alpha, lucas.delta, lucas.sigma], [11 / 15, 1 / 3, 0.3, 2])


@pytest.mark.parametrize(
    ("alpha", "stable", "by_iteration"), [(-3, True, False), (0.9, True, True), (1.1, False, False)]
)
def test_stability_depends_on_alpha(alpha, stable, by_iteration):
    found = MARKET.replace(alpha=alpha).e_stability()
    assert (bool(found), found.stable, found.iteratively_stable) == (stable, stable, by_iteration)
    close(found.largest_real_parts, [alpha])


@pytest.mark.parametrize(
    ("changes", "expected", "projections"),
    [
        ({}, [2.583678681, -0.1548455739, 3.548499281, 2.046388007, 0.6216494258], 0),
        (
            {"gain": ConstantGain(0.05)},
            [2.683230097, -0.3478124611, 3.502497304, 2.053409039, 0.9924633719],
            0,
        ),
        ({"method": "sg"}, [2.583436622, -0.1474537052, 3.549897762, 2.045617834, 0.6932084031], 0),
        (
            {"box": (-2, 2.5)},
            [2.498751083, -0.1818883858, 3.607350429, 2.057846225, 0.3638725210],
            32,
        ),
    ],
)
def test_reference_runs(changes, expected, projections):
    run = jl.simulate(MARKET.replace(**changes), shocks=SHOCKS)
    tests = adaptive.specification_tests(run["regressors"], run["price"])
    close(
        [*run["beliefs"][0, -1], run["price"][0, -1], tests.durbin_watson[0], tests.chow[0]],
        expected,
    )
    assert run["projections"][0, -1] == projections


def test_beliefs_at_the_equilibrium_stay_there_without_noise():
    run = jl.simulate(MARKET.replace(beliefs=MARKET.ree()), shocks=SHOCKS | {"eta": np.zeros(200)})
    close(run["beliefs"][0], np.tile(MARKET.ree(), (200, 1)), rtol=1e-13)


@pytest.mark.parametrize("seed", range(3))
def test_the_exact_start_is_batch_least_squares_at_every_date(seed):
    rng = np.random.default_rng(seed)
    X, y = np.column_stack([np.ones(4), rng.normal(size=(4, 2))]), rng.normal(size=4)
    run = jl.simulate(
        VAR.replace(alpha=rng.uniform(-2, 0.9), **adaptive.exact_start(X, y)), seed=seed
    )
    X, y = np.vstack([X, run["regressors"][0]]), np.append(y, run["price"][0])
    batch = [np.linalg.lstsq(X[:t], y[:t])[0] for t in range(5, 105)]
    close(run["beliefs"][0], batch, rtol=1e-10)
    close(run["R"][0, -1], X.T @ X / 104, rtol=1e-12)


@pytest.mark.slow
def test_a_constant_gain_is_discounted_least_squares_with_many_regressors():
    model = Cobweb(
        delta=np.linspace(-1, 1, 12),
        gain=ConstantGain(0.03),
        Sigma=np.logspace(-3, 3, 12),
        beliefs=1,
    )
    run = jl.simulate(model)
    X, y, weights = run["regressors"][0], run["price"][0], 0.03 * 0.97 ** np.arange(100)[::-1]
    R = 0.97**100 * np.eye(13) + X.T * weights @ X
    close(run["R"][0, -1], R, rtol=1e-10)
    close(run["beliefs"][0, -1], np.linalg.solve(R, 0.97**100 + X.T * weights @ y), rtol=1e-9)


def test_covariances_by_formula():
    model = MARKET.replace(Sigma=0.5, sigma=0.5**0.5)
    close(model.asymptotic_covariance(), np.diag([0.2, 0.3]))
    close(model.replace(method="sg").asymptotic_covariance(), np.diag([0.2, 0.25]))
    J = -1.5 * MZ + np.eye(3) / 2
    close(
        VAR.replace(alpha=-0.5, method="sg").asymptotic_covariance(),
        scipy.linalg.solve_continuous_lyapunov(J, -0.49 * MZ),
    )
    for slow in (model.replace(alpha=0.5), model.replace(alpha=0.4, method="sg")):
        with pytest.raises(jl.InputError, match="asymptotic covariance needs"):
            slow.asymptotic_covariance()


@pytest.mark.slow
def test_simulated_beliefs_have_the_predicted_spread():
    model = VAR.replace(
        alpha=-0.2, beliefs=VAR.replace(alpha=-0.2).ree(), R=MZ, gain=DecreasingGain(20)
    )
    stats = jl.monte_carlo(model, 8192, 2000, record=["beliefs", "regressors"])
    close(2020 * stats.variance["beliefs"][-1], np.diag(model.asymptotic_covariance()), rtol=0.06)
    close(stats.variance["regressors"][np.array([0, -1]), 1:], [np.diag(MZ)[1:]] * 2, rtol=0.06)
    close(model.asymptotic_covariance(), 0.49 * np.linalg.inv(MZ) / 1.4)

    alone = Cobweb(delta=[], gain=ConstantGain(0.6))
    close(alone.stationary_covariance(), [[0.6 / (1.5 * 1.1)]])
    close(jl.monte_carlo(alone, 10**5, 30).variance["beliefs"][-1], 0.6 / (1.5 * 1.1), rtol=0.02)


def test_the_mean_ode():
    close(MARKET.replace(Sigma=0.5).mean_dynamics([1]).beliefs, [[2.298355232, -0.1052976659]])
    point = MARKET.replace(Sigma=0.5, method="sg")
    close(point.mean_drift(point.mean_start())["beliefs"], [2.75, -0.25 * 2 / 3])


def test_paths_that_drift_off_are_counted_though_their_mean_looks_right():
    model = Cobweb(alpha=1.5, beliefs=[-10, -2])
    with pytest.warns(RuntimeWarning, match="paths exploded"):
        stats = jl.monte_carlo(model, 4096, 1000, record="beliefs")
    close(stats.mean["beliefs"][-1], model.ree(), atol=1)
    assert stats.exploded_paths[-1] > 0.95 * 4096  # a few have not got far yet
    with pytest.warns(RuntimeWarning, match="4,096 of 4,096"):
        assert not np.isfinite(
            jl.monte_carlo(model.replace(alpha=1e4), 4096, 1000, record="beliefs").mean["beliefs"][
                -1
            ]
        ).any()
    with compilations() as seen:
        overshooting = jl.monte_carlo(model.replace(alpha=-4), 4096, 1000, record="beliefs")
    assert not seen
    assert not overshooting.exploded_paths.any()
    close(overshooting.mean["beliefs"][-1], [1, 0.2], atol=0.01)


def test_derivatives_and_batches():
    def belief(model):
        return jl.simulate(model, shocks=SHOCKS)["beliefs"][0, -1, 1]

    slopes = jax.jit(jax.grad(belief))(MARKET)
    close(
        [slopes.alpha, slopes.F, slopes.R],
        [difference(belief, MARKET, x) for x in ("alpha", "F", "R")],
        rtol=1e-6,
    )
    variances = jax.vmap(lambda alpha: Cobweb(alpha=alpha).asymptotic_covariance()[0, 0])(
        np.array([0.25, 0.75, 1])
    )
    close(variances[0], 2)
    assert np.isnan(variances[1:]).all()


@pytest.mark.slow
def test_rejection_rates_during_learning():
    rates = {
        (0, 0): 0.05,
        (-0.75, 0): 0.02,
        (-0.75, 2): 0.05,
        (0.5, 0): 0.09,
        (0.5, 2): 0.19,
        (0.5, 5): 0.67,
        (0.9, 10): 0.95,
    }
    for (alpha, error), rate in rates.items():
        model = MARKET.replace(alpha=alpha, sigma=1, Sigma=0.5, R=[1, 2 / 3])
        found = model.replace(beliefs=model.ree() + np.array([error, 0])).detection()
        close(found.chow, rate, atol=0.02)
        if alpha == 0:  # the regression is then right, so each test has its nominal size
            close([found.chow, found.durbin_watson], 0.05, atol=0.007)


def test_p_values_against_scipy():
    rng = np.random.default_rng(1)
    X, y = np.column_stack([np.ones(200), rng.normal(size=200).cumsum()]), rng.normal(size=200)
    found = adaptive.specification_tests(X[None], y[None])
    close(found.chow_p, scipy.stats.f.sf(found.chow, 2, 196))
    # Imhof's exact distribution of a ratio of quadratic forms.
    steps = np.diff(scipy.linalg.null_space(X.T), axis=0)
    roots = np.linalg.eigvalsh(steps.T @ steps) - float(found.durbin_watson[0])
    area = scipy.integrate.quad(
        lambda u: (
            np.sin(np.arctan(roots * u).sum() / 2) / u / np.prod((1 + (roots * u) ** 2) ** 0.25)
        ),
        0,
        2,
    )[0]
    close(found.durbin_watson_p, 1 - 2 * abs(area) / np.pi, atol=1e-3)
    assert np.isnan(adaptive.specification_tests(X[None], X[None, :, 1])).all()
    assert np.isnan(adaptive.specification_tests(np.ones((1, 200, 2)), y[None])).all()


def test_a_saved_simulation_gives_back_its_model(tmp_path):
    model = MARKET.replace(box=(-np.inf, 2.5))
    jl.simulate(model, shocks=SHOCKS).save(tmp_path / "run.nc")
    assert repr(jl.load_model(tmp_path / "run.nc")) == repr(model)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Cobweb(alpha=1), "alpha other than 1"),
        (lambda: Cobweb(gain=0.05), "ConstantGain"),
        (lambda: DecreasingGain(0), "offset"),
        (lambda: Cobweb(delta=[[1, 2]]), "number or a vector"),
        (lambda: Cobweb(delta="a"), "delta must be a number"),
        (lambda: Cobweb(F=1), "unit circle"),
        (lambda: VAR.replace(F=[[0, 2], [0.6, 0]]), "unit circle"),
        (lambda: VAR.replace(F=np.eye(3)), "size 2"),
        (lambda: VAR.replace(Sigma=[[1, 2], [2, 1]]), "semidefinite"),
        (lambda: VAR.replace(F=0 * F, Sigma=np.ones((2, 2))), "collinear"),
        (lambda: VAR.replace(R=np.ones((3, 3))), "positive definite R"),
        (lambda: Cobweb(beliefs=[1, 2, 3]), r"shape \(2,\)"),
        (lambda: Cobweb(box=(1, 2)), "inside the box"),
        (lambda: Cobweb(box=3), "lower, upper"),
        (lambda: Cobweb.from_demand_and_supply(10, 0, 1, 1), "demand_slope"),
        (lambda: Cobweb.from_lucas(1, -2, 1, 1), "surprise_slope"),
        (lambda: adaptive.exact_start(np.ones((5, 2)), np.ones(5)), "rank 1"),
        (lambda: MARKET.mean_dynamics([2, 1]), "rise"),
        (lambda: MARKET.detection(level=5), "level"),
        (lambda: adaptive.specification_tests(np.ones((4, 2)), np.ones(4)), "more than 4 rows"),
    ],
)
def test_bad_input_is_refused(make, words):
    with pytest.raises(jl.InputError, match=words):
        make()
