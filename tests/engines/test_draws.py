"""The random numbers: their definition, distribution, tails and independence."""

import hashlib

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.stats
from helpers import close

import jaxlearn as jl
from jaxlearn.core import series
from jaxlearn.simulation import generator

# Known answers published with Random123: counter, key, output.
PHILOX_VECTORS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([2**32 - 1] * 4, [2**32 - 1] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


class Noise(jl.Process):
    def initial_draws(self):
        return {"first": jl.Normal()}

    def start(self, draws):
        return draws["first"]

    def draws(self, state):
        return {
            "a": jl.Normal(),
            "b": jl.Normal(1, 2, shape=2),
            "u": jl.Uniform(-1, 3),
            "coin": jl.Bernoulli(0.3),
            "pick": jl.Categorical(jnp.array([0.0, -jnp.inf, 1.0, 2.0, -jnp.inf]) + 900),
        }

    def step(self, state, draws, t):
        return state, {"first": state, **draws}


@pytest.fixture(scope="module")
def runs():
    return {name: np.asarray(x) for name, x in jl.simulate(Noise(), 50_000, 20).outputs.items()}


def philox(key, counter):
    halves = generator.philox(np.uint64(key), tuple(map(np.uint64, counter)))
    return [word for half in halves for word in divmod(int(half), 2**32)]


@pytest.mark.parametrize(("counter", "key", "expected"), PHILOX_VECTORS)
@pytest.mark.filterwarnings("ignore:overflow")
def test_philox_known_answers(counter, key, expected):
    assert philox(key[0] | key[1] << 32, counter) == expected


@pytest.mark.filterwarnings("ignore:overflow")
def test_the_stream_is_pinned_and_follows_its_definition(runs):
    key = int.from_bytes(hashlib.blake2b(b"b", digest_size=8).digest(), "little")
    words = philox(key, [40_001, 0, 3, 1])
    u, v = ((((words[i] << 32 | words[i + 1]) >> 12) + 0.5) / 2**52 for i in (0, 2))
    angle = 2 * np.pi * (v - 0.5)
    expected = np.sqrt(-2 * np.log(u)) * np.array([np.cos(angle), np.sin(angle)])
    close(runs["b"][40_001, 6:8, 1], 1 + 2 * expected, rtol=1e-13)
    close(
        runs["a"][0, :3],
        [-0.9655381861083535, -0.02443251298461586, -1.9919039332062436],
        rtol=1e-14,
    )


def test_the_series_match_mpmath_over_their_whole_range():
    rng = np.random.default_rng(0)
    edges = [2.0**-53, 1 - 2.0**-53, 0.25, 0.5, 0.75, np.sqrt(0.5), np.nextafter(np.sqrt(0.5), 0)]
    u = np.concatenate(
        [
            edges,
            rng.random(300),
            2.0 ** -rng.uniform(0, 53, 300),
            1 - 2.0 ** -rng.uniform(1, 53, 300),
        ]
    )
    v = rng.permutation(u)
    found = np.transpose(jax.jit(generator.normal_pair)(u, v))
    with mpmath.workdps(40):
        for pair, x, y in zip(found, u, v, strict=True):
            radius, angle = mpmath.sqrt(-2 * mpmath.log(x)), 2 * mpmath.pi * (mpmath.mpf(y) - 0.5)
            assert abs(pair[0] - radius * mpmath.cos(angle)) < 2e-15 * radius
            assert abs(pair[1] - radius * mpmath.sin(angle)) < 2e-15 * radius


def test_distributions(runs):
    assert scipy.stats.kstest(runs["a"].ravel(), "norm").pvalue > 1e-3
    assert scipy.stats.kstest(runs["first"][:, 0], "norm").pvalue > 1e-3
    assert scipy.stats.kstest(runs["b"].ravel(), scipy.stats.norm(1, 2).cdf).pvalue > 1e-3
    assert scipy.stats.kstest(runs["u"].ravel(), scipy.stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert scipy.stats.binomtest(runs["coin"].sum(), 10**6, 0.3).pvalue > 1e-3
    counts, odds = np.bincount(runs["pick"].ravel(), minlength=5), np.exp([0, 1, 2])
    assert counts[1] == counts[4] == 0
    assert scipy.stats.chisquare(counts[[0, 2, 3]], 10**6 * odds / odds.sum()).pvalue > 1e-3


@pytest.mark.parametrize("outcomes", [24, 25, 26, 101, 1000])
def test_a_draw_among_many_outcomes_inverts_their_distribution(outcomes):
    rng = np.random.default_rng(outcomes)
    logits = np.where(rng.random((500, outcomes)) < 0.5, -np.inf, rng.normal(size=(500, outcomes)))
    logits[:50, : outcomes // 2] = logits[50:100, outcomes // 2 + 1 :] = -np.inf
    logits[:, outcomes // 2] = 0
    noise = np.r_[np.resize([2.0**-53, 1 - 2.0**-53], 100), rng.random(400)]
    drawn = np.asarray(jax.jit(lambda x, u: jl.Categorical(x).sample(u))(logits, noise))
    so_far = np.exp(logits).cumsum(1)
    assert np.isfinite(logits[np.arange(500), drawn]).all()
    assert (drawn == (so_far < noise[:, None] * so_far[:, -1:]).sum(1)).all()


@pytest.mark.parametrize("outcomes", [3, 30])
def test_logits_are_valid_only_if_the_largest_is_finite(outcomes):
    first, last = np.eye(outcomes, dtype=bool)[[0, -1]]
    for place in (first, last, ~first & ~last):
        rows = np.where(place, np.array([[np.nan], [np.inf], [-np.inf], [1e300]]), 0.5)
        assert jl.Categorical(rows).is_valid().tolist() == [False, False, True, True]
    assert not jl.Categorical(np.full(outcomes, -np.inf)).is_valid()


def test_both_tails_out_to_five_standard_deviations():
    cuts = np.array([3.0, 4.0, 5.0])
    record = {"high": lambda x: x["a"] > cuts, "low": lambda x: x["a"] < -cuts}
    stats = jl.monte_carlo(Noise(), 2 * 10**6, 100, record=record)
    expected = 2e8 * scipy.stats.norm.sf(cuts)
    for share in stats.mean.values():
        assert (abs(2e6 * share.sum(0) - expected) < 4 * np.sqrt(expected)).all()


def test_independence_across_paths_periods_entries_names_and_seeds(runs):
    a, other_seed = runs["a"], np.asarray(jl.simulate(Noise(), 50_000, 20, seed=1)["a"])
    pairs = [
        (a[:-1], a[1:]),
        (a[:-256], a[256:]),
        (a[:, 0::2], a[:, 1::2]),
        (a[:, 1:-1:2], a[:, 2::2]),
        (a[:, :-2], a[:, 2:]),
        (runs["b"][..., 0], runs["b"][..., 1]),
        (a, runs["b"][..., 0]),
        (a, runs["u"]),
        (a[:, 0], runs["first"][:, 0]),
        (a, other_seed),
        (a[1:], other_seed[:-1]),
    ]
    for pair in pairs:
        deciles = [np.searchsorted(np.quantile(x, np.arange(1, 10) / 10), x.ravel()) for x in pair]
        table = np.bincount(10 * deciles[0] + deciles[1]).reshape(10, 10)
        assert scipy.stats.chi2_contingency(table).pvalue > 1e-4


@pytest.mark.parametrize(("paths", "periods"), [(1, 7), (13, 1), (67, 19)])
def test_a_draw_does_not_depend_on_sizes_or_on_what_is_recorded(runs, paths, periods):
    few = jl.simulate(Noise(), paths, periods, record=["b", "first"])
    for name in ("b", "first"):
        close(few[name], runs[name][:paths, :periods], rtol=1e-14, atol=1e-14)


def test_exp_and_log_are_accurate_everywhere_and_keep_special_values():
    rng = np.random.default_rng(0)
    powers = np.r_[rng.uniform(-708, 709.78, 2000), rng.normal(size=2000), -708, 709.7827]
    numbers = np.r_[np.exp(powers), 1 + rng.normal(size=100) * 1e-9]
    special = np.array([0, -0.0, -1e300, 1e300, -800, 710, -1, np.inf, -np.inf, np.nan])
    for ours, x, exact, usual in (
        (series.exp, powers, mpmath.exp, jnp.exp),
        (series.log, numbers, mpmath.log, jnp.log),
    ):
        close(jax.jit(ours)(x), [float(exact(y)) for y in x], rtol=7e-16, atol=0)
        close(jax.jit(ours)(special), usual(special), rtol=7e-16, atol=0, equal_nan=True)
        close(jax.hessian(ours)(jnp.array(0.3)), jax.hessian(usual)(0.3), rtol=1e-15)


def test_fast_functions_have_right_second_derivatives_inside_a_scan():
    def through(exp, log, log_ratio):
        def step(x, _):
            ruled_out = exp(x - jnp.inf)
            return log(3 + exp(x) + ruled_out) + log_ratio(x * x, 9 + x, x * x - 9 - x) / 9, None

        return jax.hessian(lambda x: jax.lax.scan(step, x, length=3)[0])(jnp.array(0.7))

    usual = through(jnp.exp, jnp.log, lambda a, b, _: jnp.log(a / b))
    close(through(series.exp, series.log, series.log_ratio), usual, rtol=1e-11)
