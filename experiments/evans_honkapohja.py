"""Evans and Honkapohja (2001), chapter 2, and Malmendier and Nagel's estimate of a gain."""

import warnings

import inflation_gain
import numpy as np
from findings import DATA, claim, number, without_data

import jaxlearn as jl
from jaxlearn import adaptive
from jaxlearn.adaptive import Cobweb, DecreasingGain


def distance(alpha):
    """How far 200 paths' beliefs are from the equilibrium, after 100 and after 100,000 periods."""
    model = Cobweb(alpha=alpha)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of explosions
        runs = jl.simulate(model, 200, 100_000, record="beliefs", every=100)
    return np.linalg.norm(runs["beliefs"][:, np.r_[0, -1]] - model.ree(), axis=-1).T


def findings():
    for alpha in (-2, 0.3):
        _, last = distance(alpha)
        statement = f"Theorem 2.1: least squares converges if alpha < 1; here {alpha}"
        yield claim(statement, last < 0.05, "the worst of 200 paths ends {} away", last.max())
    first, last = distance(1.5)
    statement = "It never converges if alpha > 1; here 1.5"
    yield claim(
        statement, last > first, "each path's distance grows by {} or more", min(last / first)
    )
    alphas = np.array([-5, -1, 0.99, 1.01, 3])
    stable = np.array([bool(Cobweb(alpha=x).e_stability()) for x in alphas])
    statement = "The same condition is E-stability"
    yield claim(statement, stable == (alphas < 1), "{} at alpha = {}", stable, alphas)
    models = Cobweb.from_demand_and_supply(10, 2, 1, 1.5, 0.5), Cobweb.from_lucas(1, 0.5, 2, 0.1)
    statement = "Ordinary supply and demand, and Lucas' model, are E-stable"
    holds = [bool(x.e_stability()) for x in models]
    yield claim(statement, holds, "alpha = {}", [x.alpha for x in models])
    near = Cobweb(alpha=-0.75, F=0.5, Sigma=0.5, gain=DecreasingGain(5))
    near = near.replace(R=near.regressor_moments(), beliefs=near.ree() + np.array([2, 0]))
    rate = near.detection().chow
    statement = "Bray and Savin: the misspecification during learning often escapes tests"
    yield claim(statement, rate < 0.1, "a 5% Chow test rejects in {} of histories", rate)
    found = adaptive.NewKeynesian().stability_map(np.arange(0.013, 2, 0.05), np.arange(0, 4, 0.1))
    taylor = 0.024 * (found.axes[0][:, None] - 1) + 0.01 * found.axes[1] > 0
    agree = (found.stable == taylor) & (found.determinate == taylor)
    statement = "Bullard and Mitra: the Taylor principle gives determinacy and E-stability"
    yield claim(statement, agree, "at {} of {} rules", agree.sum(), agree.size)
    if not DATA:
        yield without_data("Malmendier and Nagel's gain and slope")
        return
    theta, _, slope, error, _ = inflation_gain.fit_households(*inflation_gain.read(DATA))
    yield number("Malmendier and Nagel's gain parameter", inflation_gain.PUBLISHED_THETA, theta, 3)
    published = inflation_gain.PUBLISHED_SLOPE, inflation_gain.PUBLISHED_SLOPE_ERROR
    yield number("Their slope and its standard error", published, [slope, error], 3)


def figures():
    return {
        "beliefs": adaptive.plot_beliefs(jl.simulate(Cobweb(), 1000, 60, record="beliefs")),
        "taylor": adaptive.NewKeynesian().stability_map().plot(),
    }
