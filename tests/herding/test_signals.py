"""Continuous signals, far into the tails."""

import jax
import mpmath
import numpy as np
import pytest
from helpers import compilations, difference
from herding_checks import agrees, arrays, match

import jaxlearn as jl
from jaxlearn.core import series
from jaxlearn.herding import BinarySignal, GaussianSignal, LinearSignal, SmithSorensen

LEANS = np.array([-1e4, -800, -40, -9, -1.05, -0.5, -1e-9, 0, 0.3, 0.5, 1.09, 9, 30, 40, 700.0])


@jax.jit
def described(signal, lean):
    increment, slope = jax.jvp(lambda m: signal.increment(m, True), (lean,), (np.ones(len(lean)),))
    return (
        increment,
        slope,
        signal.increment(-lean, False),
        signal.log_likelihood(lean),
        signal.adoption(lean, 0),
    )


def log_adoption(signal, m, state):
    if isinstance(signal, GaussianSignal):
        gap = mpmath.mpf(float(signal.gap))
        u = m / gap + (state - 0.5) * gap
        return mpmath.log(mpmath.ncdf(u)) if u < 0 else mpmath.log1p(-mpmath.ncdf(-u))
    b, y, x = mpmath.mpf(float(signal.slope)), 1 / (1 + mpmath.exp(-m)), 1 / (1 + mpmath.exp(m))
    low, high = (1 - b) / 2, (1 + b) / 2
    if m > 0:
        return mpmath.log1p(-(x - low) * (x + low if state else high + y) / b)
    return mpmath.log((y - low) * (high + x if state else y + low) / b)


@pytest.mark.parametrize(
    "signal", [*map(GaussianSignal, (0.01, 1, 7, 60)), LinearSignal(1), LinearSignal(0.5)], ids=repr
)
def test_against_mpmath(signal):
    increment, slope, mirrored, table, adoption = map(np.asarray, described(signal, LEANS))
    match(mirrored, -increment, atol=0)
    match(np.exp(table).sum(-1), 1)
    match(adoption, np.exp(table[:, 0, 1]), atol=1e-300)
    assert np.isfinite(slope).all()
    edge = np.log(3) if getattr(signal, "slope", 1) < 1 else np.inf
    assert (LEANS + increment)[-edge < LEANS].min() > 0  # an adoption overturns any belief

    def exact(m):
        return log_adoption(signal, m, 1) - log_adoption(signal, m, 0)

    with mpmath.workdps(60):
        for i in np.flatnonzero(abs(LEANS) < edge):
            m = mpmath.mpf(LEANS[i])
            match(increment[i], float(exact(m)), rtol=1e-12, atol=1e-300)
            match(
                table[i, :, 1],
                [float(log_adoption(signal, m, k)) for k in (0, 1)],
                rtol=1e-12,
                atol=1e-300,
            )
            match(slope[i], float((exact(m + 1e-20) - exact(m - 1e-20)) / 2e-20), atol=1e-290)


def test_reference_increments():
    match(
        np.asarray(described(GaussianSignal(1), LEANS)[0])[[2, 7, 11, 12]],
        [40.02497014, 0.8069653463, 9.478485371e-18, 1.439474552e-191],
        atol=0,
    )
    match(np.asarray(described(LinearSignal(1), LEANS)[0])[13], 8.496708511e-18, atol=0)


def test_the_scaled_tail_over_its_whole_range():
    u = np.concatenate(
        [[0, 1e-300, 15, 1e27], np.linspace(0, 20, 200), np.geomspace(1e-9, 1e27, 200)]
    )
    found = jax.jit(jax.vmap(jax.value_and_grad(series.scaled_normal_tail)))(u)
    with mpmath.workdps(140):
        tails = [(mpmath.mpf(x), mpmath.ncdf(-x) * mpmath.exp(mpmath.mpf(x) ** 2 / 2)) for x in u]
        match(found[0], [float(tail) for _, tail in tails], rtol=1e-15, atol=0)
        match(found[1], [float(x * tail - mpmath.npdf(0)) for x, tail in tails], rtol=5e-13, atol=0)


def test_the_log_ratio_over_its_whole_range():
    rng = np.random.default_rng(0)
    below = np.concatenate([2.0 ** rng.uniform(-1000, 1000, 600), [1, 2 - 2e-16, 1.5]])
    above = np.concatenate(
        [
            2.0 ** rng.uniform(-1000, 1000, 200),
            below[200:600] * (1 + rng.uniform(-0.6, 1, 400) ** 9),
            [1.5, 3, 1],
        ]
    )
    value, slopes = jax.jit(jax.vmap(jax.value_and_grad(series.log_ratio, (0, 1))))(
        above, below, above - below
    )
    with mpmath.workdps(40):
        match(
            value,
            [float(mpmath.log(mpmath.mpf(a) / b)) for a, b in zip(above, below, strict=True)],
            rtol=1e-15,
            atol=0,
        )
    match(slopes, [1 / above, -1 / below], atol=0)


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (GaussianSignal(1), [0.8692852867, 3.930332678, 0.009896487611, 0.5039679049]),
        (LinearSignal(1), [0.9412029748, 7.601402335, 0.0003182303187, 0.6367788676]),
        (LinearSignal(0.5), [0.7376119409, 1.098612289, 0.1458286415, 0.4374859244]),
    ],
)
def test_references(signal, expected):
    model = SmithSorensen(signal)
    market, run = arrays(model.market()), arrays(model.run(1000))
    match([market.accuracy[9], run.log_odds[-1], *run.probability[-1]], expected)
    match(model.run(1000, action=0).log_odds, -run.log_odds)
    assert (np.diff(market.payoff) > 0).all()


def test_only_unbounded_signals_end_on_the_right_herd():
    match(SmithSorensen(LinearSignal(0.5)).limit().herd_on, [[0.75, 0.25], [0.25, 0.75]])
    match(SmithSorensen(LinearSignal(0.5), prior=0.9).limit().herd_on, [[0, 1], [0, 1]])
    assert SmithSorensen(LinearSignal(1), prior=0.01).limit().wrong == 0
    binary, finite = (
        SmithSorensen(BinarySignal(0.7), prior=0.4, cost=0.45).limit(),
        jl.herding.Cascade.binary(0.7, prior=0.4, cost=0.45).limit(),
    )
    match(binary.herd_on, finite.cascade_on)


def test_simulation_against_the_exact_law():
    model = SmithSorensen(GaussianSignal(0.8), truth="drawn", prior=0.3, cost=0.4)
    stats, exact = jl.monte_carlo(model, 50_000, 12), arrays(model.market())
    agrees(stats, "log_odds", exact.mean_log_odds @ [0.7, 0.3])
    agrees(stats, "correct", exact.accuracy)
    agrees(stats, "error_chance", 1 - exact.accuracy)
    agrees(stats, "belief", np.full(12, 0.3))
    with compilations() as seen:
        extreme = jl.monte_carlo(model.replace(prior=1e-300, **{"signal.gap": 50}), 50_000, 12)
    assert not seen
    assert np.isfinite(extreme.mean["log_odds"]).all()


@pytest.mark.slow
def test_a_monte_carlo_gradient_allows_for_agents_who_switch():
    def simulated(signal):
        return jl.monte_carlo(SmithSorensen(signal), 200_000, 12, record="log_odds").mean[
            "log_odds"
        ][-1]

    exact = difference(
        lambda signal: arrays(SmithSorensen(signal).market()).mean_log_odds[-1, 1],
        GaussianSignal(1),
        "gap",
    )
    match(jax.jit(jax.grad(simulated))(GaussianSignal(1)).gap, exact, rtol=0.01)


def test_bad_input():
    with pytest.raises(jl.LimitError, match=r"22 periods.*monte_carlo"):
        SmithSorensen().market(200)
    with pytest.raises(jl.InputError, match="GaussianSignal"):
        SmithSorensen("gaussian")
    with pytest.raises(jl.InputError, match="truth"):
        SmithSorensen(truth=2)
