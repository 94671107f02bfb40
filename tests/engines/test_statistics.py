"""Each streaming statistic against the same thing computed from every path."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from helpers import close

import jaxlearn as jl

PATHS, PERIODS, LEVELS = 3001, 11, [0.001, 0.25, 0.5, 0.9]
EDGES = np.linspace(-2, 2, 5)


class Walk(jl.Process):
    drift: jl.Real = jl.parameter(0.1, "(-inf, inf)", "mean step")
    chance: jl.Real = jl.parameter(0.3, "[0, 1]", "chance of a hit")

    def start(self, draws):
        return 0.0, 0

    def draws(self, state):
        return {"step": jl.Normal(self.drift), "hit": jl.Bernoulli(self.chance)}

    def step(self, state, draws, t):
        x, hits = state[0] + draws["step"], state[1] + draws["hit"]
        return (x, hits), {"x": x, "hits": hits}


class Still(Walk):
    def step(self, state, draws, t):
        return state, {"y": state[0]}


RECORD = {
    "x": "x",
    "hits": "hits",
    "odd": lambda o: jnp.array([1e9 + o["x"], 1 / o["x"] ** 3, 0.3]),
    "passed": jl.ever(lambda o: o["x"] > 2),
}
OPTIONS = {"periods": PERIODS, "record": RECORD, "quantiles": LEVELS, "bins": {"x": EDGES}}


@pytest.fixture(scope="module")
def runs():
    return jl.simulate(Walk(), PATHS, PERIODS, record=RECORD)


@pytest.fixture(scope="module")
def stats():
    return jl.monte_carlo(Walk(), PATHS, **OPTIONS)


def test_quantiles_are_within_their_stated_error(runs, stats):
    for name in RECORD:
        exact = np.quantile(np.asarray(runs[name], float), LEVELS, 0, method="inverted_cdf")
        assert (abs(stats.quantile[name] - exact) <= stats.quantile_error[name] + 1e-15).all()
    assert (stats.quantile_error["x"] < 0.08 * np.sqrt(stats.variance["x"])).all()
    assert stats.quantile_error["odd"][..., 0].max() < 0.2  # though the mean dwarfs the spread
    assert not stats.quantile_error["odd"][..., 2].any()
    close(stats.quantile["hits"], np.quantile(runs["hits"], LEVELS, 0, method="inverted_cdf"))
    expected = np.sqrt(np.pi / 2 * np.arange(1, PERIODS + 1) / PATHS)
    close(np.mean(stats.quantile_stderr["x"][2] / expected), 1, rtol=0.15)
    labels = stats.plot(show="x").get_legend_handles_labels()[1]
    assert labels == ["0.1% to 90%", "25% to 50%", "mean"]


def test_histograms_are_exact(runs, stats):
    edges = [-np.inf, *EDGES, np.inf]
    assert (stats.histogram["x"] == [np.histogram(x, edges)[0] for x in runs["x"].T]).all()
    assert {"x_histogram[5]", "x_quantile_0.25"} <= set(stats.to_pandas())


def test_first_passage_and_intervals(runs, stats):
    over = np.asarray(runs["x"] > 2)
    times = np.where(over.any(1), over.argmax(1), np.inf)
    passage = stats.first_passage("passed")
    close(passage.probability, [(times == t).mean() for t in range(PERIODS)])
    close(passage.censored, np.isinf(times).mean())
    close([passage.mean, passage.median], [times[times < np.inf].mean(), np.median(times)])
    hits = int(over.any(1).sum())
    close(stats.interval("passed")[:, -1], scipy.stats.binomtest(hits, PATHS).proportion_ci())
    close(np.ptp(stats.interval("x", 0.9), axis=0), 2 * 1.644853627 * stats.stderr["x"])


def test_parts_merge_into_the_whole_from_memory_and_from_files(stats, tmp_path):
    ranges = (2000, 1001), (0, 700), (700, 1300)
    parts = [jl.monte_carlo(Walk(), count, first_path=first, **OPTIONS) for first, count in ranges]
    for i, part in enumerate(parts):
        part.save(tmp_path / f"{i}.nc")
    for whole in (jl.merge(*parts), jl.merge(tmp_path.glob("*.nc"))):
        assert (whole.paths, whole.spans) == (PATHS, ((0, PATHS),))
        for name in RECORD:
            close(whole.mean[name], stats.mean[name])
            close(whole.variance[name], stats.variance[name], rtol=1e-7)
            close(whole.quantile[name], stats.quantile[name], rtol=1e-7)
        assert (whole.histogram["x"] == stats.histogram["x"]).all()
        assert whole.to_xarray().attrs == stats.to_xarray().attrs

    with pytest.raises(jl.InputError, match=r"both hold path 700"):
        jl.merge(stats, tmp_path / "2.nc")
    other = OPTIONS | {"record": RECORD | {"passed": jl.ever(lambda o: o["x"] > 2.5)}}
    for words, model, options in [
        ("drift is 0.2 there and 0.1 here", Walk(0.2), OPTIONS),
        ("seed is 1 there", Walk(), OPTIONS | {"seed": 1}),
        ("record is", Walk(), other),
    ]:
        with pytest.raises(jl.InputError, match=words):
            jl.merge(stats, jl.monte_carlo(model, 512, first_path=PATHS, **options))


def test_thinning_keeps_the_last_of_every_few_periods(runs):
    options = {"record": {name: RECORD[name] for name in ("x", "passed")}, "every": 4}
    few = jl.simulate(Walk(), 3, PERIODS, first_path=5, **options)
    assert list(few.to_xarray().period) == [3, 7, 10]
    close(few["x"], runs["x"][5:8, [3, 7, 10]])
    thin = jl.monte_carlo(Walk(), PATHS, PERIODS, **options)
    close(thin.mean["passed"], np.mean(np.asarray(runs["passed"])[:, [3, 7, 10]], 0))

    def means(model):
        return jl.monte_carlo(model, 64, PERIODS, record="x", every=4).mean["x"]

    close(jax.jacrev(means)(Walk()).drift, [4, 8, 11])


def test_paired_runs_share_their_random_numbers(runs):
    other = jl.simulate(Walk(0.3, 0.35), PATHS, PERIODS, record=RECORD)
    record = {name: RECORD[name] for name in ("hits", "passed")}
    gap = jl.monte_carlo(Walk(0.3, 0.35), PATHS, PERIODS, record=record, versus=Walk())
    for name in record:
        exact = np.asarray(other[name], float) - np.asarray(runs[name], float)
        close([gap.mean[name], gap.variance[name]], [exact.mean(0), exact.var(0, ddof=1)])
    with pytest.raises(jl.InputError, match="paired run has no derivative"):
        jax.grad(lambda m: jl.monte_carlo(m, 8, 2, versus=Walk()).mean["hits"][-1])(Walk())


def test_a_run_stops_at_its_target_but_not_before_a_rare_event_could_show():
    options = {"periods": 4, "record": {"x": "x", "never": lambda o: o["x"] > 99}}
    enough = jl.monte_carlo(Walk(), target_stderr=0.01, **options)
    assert 0.008 < enough.stderr["x"].max() <= 0.01
    close(enough.mean["x"], jl.monte_carlo(Walk(), enough.paths, **options).mean["x"])
    rare = jl.monte_carlo(Walk(), target_stderr={"never": 1e-5}, **options)
    assert rare.paths > 1e5
    close(rare.interval("never")[:, 0], [0, 1 - 0.025 ** (1 / rare.paths)])
    with pytest.warns(RuntimeWarning, match="still above its target after 5,000"):
        jl.monte_carlo(Walk(), 5000, target_stderr=1e-4, **options)


@pytest.mark.slow
def test_optimize_takes_a_monte_carlo_objective_whose_gradient_needs_no_more_memory():
    def miss(model, paths=4096):
        record = {"miss": lambda o: (o["x"] - 2) ** 2}
        return jl.monte_carlo(model, paths, 4, record=record).mean["miss"][-1]

    noise = jl.monte_carlo(Walk(0), 4096, 4, record="x").mean["x"][-1]
    close(jl.optimize(miss, Walk(), "drift", starts=1).model.drift, (2 - noise) / 4, rtol=1e-6)
    slope = jax.jit(jax.grad(miss), static_argnums=1)
    small, large = (slope.lower(Walk(), n).compile().memory_analysis() for n in (10**5, 10**10))
    assert large.temp_size_in_bytes <= 1.05 * small.temp_size_in_bytes


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"quantiles": [5, 95]}, "between 0 and 1"),
        ({"bins": {"x": [1, 0]}}, "rising order"),
        ({"bins": {"y": [0, 1]}}, "Unknown recorded output 'y'"),
        ({"bins": [0, 1]}, "by output"),
        ({"target_stderr": -1}, "positive"),
        ({"every": 0}, "every must be"),
        ({"first_path": -1}, "first_path must be"),
        ({"record": {"a": jl.ever("x")}}, "needs a condition"),
        ({"versus": Still()}, "same names and shapes"),
        ({"quantiles": [0.5], "periods": 10**8}, "every="),
    ],
)
def test_bad_requests(options, words):
    with pytest.raises(jl.InputError, match=words):
        jl.monte_carlo(Walk(), **options)
