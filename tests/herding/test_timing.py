"""Gale's two models, Gul and Lundholm's, Chamley and Gale's, and the waiting game."""

import math
from fractions import Fraction

import jax
import numpy as np
import pytest
import scipy.optimize
from helpers import difference
from herding_checks import agrees, arrays, match
from scipy.special import expit, logit, ndtr
from scipy.stats import binom

import jaxlearn as jl
from jaxlearn.herding import ChamleyGale, GaleDelay, GaleSequence, GulLundholm, WaitingGame


def test_partial_cascades():
    five = arrays(GaleSequence(5).market())
    match(
        [five.all_invest[-1], five.payoff[-1], five.first_best],
        [0.2980041504, 0.4208984375, 0.5203993056],
    )
    match(GaleSequence(5).history([1, 1, 0]), [0.046875, 0.125])
    sixty = arrays(GaleSequence(60).market())
    alternating = sum((-1) ** k * math.comb(60, k) * (30 - k) ** 61 for k in range(31))
    match(
        [sixty.first_best, sixty.all_invest[-1]],
        [float(Fraction(2 * alternating, math.factorial(61))), 0.2887880951],
    )
    match(GaleSequence(61).history([1] * 60 + [0]).probability, 0.2887880951 / 2**61, atol=0)
    agrees(jl.monte_carlo(GaleSequence(5), 50_000, record="payoff"), "payoff", five.payoff)


def test_two_agent_delay():
    for discount, expected in [
        (0.5, [0.1547005384, 0.2723290994, 0.01196612829]),
        (0.9, [0.2992142233, 0.2985929218, 0.04476457570]),
        (1e-12, [2.5e-13, 0.25, 3.125e-26]),
    ]:
        market = GaleDelay(discount).market()
        match([market.cutoff, market.welfare, market.missed], expected, atol=0)
    market, grid = arrays(GaleDelay(0.9).market()), np.linspace(-1, 1, 2001)[1::2]
    own, other = np.meshgrid(grid, grid)
    weight = np.where(
        own > market.cutoff, 1, 0.9 * ((other > market.cutoff) & (own > market.follow_cutoff))
    )
    match((weight * (own + other)).mean(), market.welfare, rtol=1e-3)


def test_timing_of_forecasts():
    model = GulLundholm(0.5)
    match(model.forecasts(0.3, 0.8), [0.06666666667, 1.2, 1.1])
    s = np.linspace(0, 1, 11)
    losses = np.asarray(jax.jit(GulLundholm.loss)(model, s[:, None], s))
    assert (losses.argmin(1) == np.arange(11)).all()
    match(losses.diagonal(), (1 + 3 * s - s**3) / 36)
    market = GulLundholm(2).market()
    match(
        [
            market.mean_loss,
            market.mean_time,
            market.squared_gap,
            market.fixed_order_loss,
            market.fixed_order_gap,
        ],
        [1 / 16, 1 / 36, 1 / 24, 1 / 24, 1 / 12],
    )
    with pytest.raises(jl.InputError, match="signal"):
        model.time(1.2)


@pytest.mark.slow
def test_investment_options():
    market = arrays(ChamleyGale().market())
    match(
        [
            market.expected_value,
            market.rate,
            market.collapse,
            market.mean_investors[4],
            market.welfare,
        ],
        [0.35, 0.2764346940, 0.4750083814, 2.890206717, 0.875],
    )
    match(market.second_rate, [0, 0.7799567477, 1, 1])
    match([ChamleyGale().after([k]).rate for k in range(4)], market.second_rate)
    assert ChamleyGale(discount=0.4).market().rate == 1
    match(ChamleyGale([0, 0.5, 0.5, 0, 0], [-2, -1, 1, 2, 3]).market().rate, 5 / 9)
    stats = jl.monte_carlo(ChamleyGale(), 20_000, record="invested")
    assert (
        abs(stats.mean["invested"][-1] - market.mean_investors.sum() / 4)
        < 4 * stats.stderr["invested"][-1]
    )


def test_delay_uses_up_the_gain_from_learning():
    rng = np.random.default_rng(0)
    for _ in range(40):
        holders, value = rng.dirichlet(np.ones(5)), np.sort(rng.normal(size=5))
        market = ChamleyGale(holders, value, rng.uniform(0.3, 0.999)).market()
        match(market.welfare, max(np.arange(5) * holders @ value, 0), atol=1e-12)


def test_the_rate_has_implicit_derivatives():
    def investors(model):
        return model.market().mean_investors[4]

    match(
        jax.jvp(lambda x: investors(ChamleyGale(discount=x)), (0.9,), (1.0,))[1],
        difference(investors, ChamleyGale(), "discount"),
        rtol=1e-7,
    )


def test_refusals():
    with pytest.raises(jl.LimitError, match="monte_carlo"):
        ChamleyGale(np.full(40, 1 / 40), np.arange(40) - 25).market()
    with pytest.raises(jl.InputError, match="rises"):
        ChamleyGale(value=[1, 0, 2, 3, 4])


def advantage(model, x, cutoff):
    gap, prior, cost, discount = (
        float(getattr(model, name)) for name in ("gap", "prior", "cost", "discount")
    )
    x, cutoff = np.asarray(x)[..., None], np.asarray(cutoff)[..., None]
    low, high = (
        binom.pmf(np.arange(20), 19, ndtr((logit(prior) - logit(cutoff)) / gap + side * gap))
        for side in (-0.5, 0.5)
    )
    return (x - cost)[..., 0] - discount * np.maximum(
        x * (1 - cost) * high - (1 - x) * cost * low, 0
    ).sum(-1)


def test_three_equilibria():
    model = WaitingGame(20, 0.5, 0.9, 0.5, 0.99)
    market = arrays(model.market())
    match(market.cutoff, [0.5098421553, 0.5848157500, 0.9195952598])
    match(market.invest_early[[0, 2]], [[0.9999760559, 0.9999975109], [0.2329176916, 0.4093288125]])
    beliefs = np.linspace(0.005, 0.995, 100)
    for cutoff, payoff in zip(market.cutoff, market.payoff, strict=True):
        assert ((advantage(model, beliefs, cutoff) > 0) == (beliefs > cutoff)).all()
        z = np.linspace(-9, 9, 6001)
        x = expit(logit(0.9) + 0.5 * z)
        density = 0.9 * np.exp(-((z - 0.25) ** 2) / 2) + 0.1 * np.exp(-((z + 0.25) ** 2) / 2)
        match(
            payoff,
            np.average(x - 0.5 - np.minimum(advantage(model, x, cutoff), 0), weights=density),
            rtol=1e-6,
        )


def test_one_equilibrium():
    match(WaitingGame(10, 1, 0.5, 0.5, 0.9).market().cutoff, [0.7850746433])


def test_seven_equilibria():
    model = WaitingGame(discount=0.97)
    cutoffs = arrays(model.market()).cutoff
    between = (cutoffs[1:] + cutoffs[:-1]) / 2
    assert (advantage(model, between, between) > 0).tolist() == [True, False] * 3
    match(advantage(model, cutoffs, cutoffs), 0, atol=1e-12)


def test_every_equilibrium_of_random_games():
    rng, counts = np.random.default_rng(0), set()
    for gap, prior, cost, discount in rng.uniform(
        [0.2, 0.7, 0.3, 0.97], [0.8, 0.97, 0.6, 0.999], (12, 4)
    ):
        model = WaitingGame(20, gap, prior, cost, discount)
        x = np.linspace(cost, cost / (1 - discount * (1 - cost)), 4000)
        cells = np.flatnonzero(np.diff(np.append(False, advantage(model, x, x)[1:] > 0)))
        market = arrays(model.market())
        assert ((x[cells] - 1e-15 <= market.cutoff) & (market.cutoff <= x[cells + 1])).all()
        match(advantage(model, market.cutoff, market.cutoff), 0, atol=1e-12)
        counts.add(int(market.count))
    assert {1, 3} <= counts


def test_two_equilibria_about_to_merge():
    """The pair is born at a fold; just past it, both lie inside one cell of the scan."""

    def dip(discount):
        model = WaitingGame(discount=discount)
        x = np.linspace(0.51, 0.58, 400)
        top = x[advantage(model, x, x).argmax()]
        return -scipy.optimize.minimize_scalar(
            lambda x: -advantage(model, x, x), (top - 2e-4, top, top + 2e-4), tol=1e-14
        ).fun

    fold = scipy.optimize.brentq(dip, 0.993, 0.994, xtol=1e-13)
    assert WaitingGame(discount=fold + 1e-10).market().count == 1
    close_pair = arrays(WaitingGame(discount=fold - 1e-10).market()).cutoff
    assert len(close_pair) == 3
    assert 0 < close_pair[1] - close_pair[0] < 2e-5
