import os
import signal
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, compilations, difference

import jaxlearn as jl


class AR1(jl.Process):
    rho: jl.Real = jl.parameter(0.8, "(-1, 1)", "persistence")
    level: jl.Real = jl.parameter(0.0, "(-inf, inf)", "mean")
    sd: float = 1.0

    def initial_draws(self):
        return {"x0": jl.Normal()}

    def start(self, draws):
        return {"x": draws["x0"], "clock": 0}

    def draws(self, state):
        return {"e": jl.Normal(sd=self.sd)}

    def step(self, state, draws, t):
        x, clock = self.rho * state["x"] + draws["e"], state["clock"] + 0.5
        return {"x": x, "clock": clock}, {
            "x": self.level + x,
            "clock": clock,
            "both": x * jnp.arange(2),
        }


class Urn(jl.Process):
    """Each choice makes itself more likely."""

    pull: jl.Real = jl.parameter(0.7, "(-inf, inf)", "")

    def start(self, draws):
        return jnp.array([1.0, 0.0, 0.0])

    def draws(self, counts):
        return {"pick": jl.Categorical(self.pull * counts)}

    def step(self, counts, draws, t):
        chosen = draws["pick"] == jnp.arange(3)
        return counts + chosen, {"chosen": chosen}

    def exact_share(self, periods, counts=(1.0, 0.0, 0.0)):
        odds = jax.nn.softmax(self.pull * np.array(counts))
        if periods == 1:
            return odds[0]
        return sum(odds[i] * self.exact_share(periods - 1, counts + np.eye(3)[i]) for i in range(3))


class Crowd(jl.Process):
    """Many agents on a ring average a neighbour's opinion with a coin."""

    neighbour: jax.Array

    def start(self, draws):
        return jnp.zeros(len(self.neighbour))

    def draws(self, opinions):
        return {"coin": jl.Bernoulli(0.6, shape=opinions.shape)}

    def step(self, opinions, draws, t):
        opinions = (opinions[self.neighbour] + draws["coin"]) / 2
        return opinions, {"average": opinions.mean(), "opinions": opinions}


@pytest.mark.parametrize("paths", [2, 13, 1031])
@pytest.mark.slow
def test_statistics_are_those_of_the_kept_paths(paths):
    runs, stats = jl.simulate(AR1(), paths, 9, seed=3), jl.monte_carlo(AR1(), paths, 9, seed=3)
    assert list(stats.mean) == list(runs.keys()) == ["x", "clock", "both"]
    for name in stats.mean:
        values = np.asarray(runs[name])
        close(stats.mean[name], values.mean(0), rtol=1e-12)
        close(stats.variance[name], values.var(0, ddof=1), rtol=1e-12)
        close(stats.stderr[name], values.std(0, ddof=1) / paths**0.5, rtol=1e-12)
    close(runs["clock"][0], 0.5 * np.arange(1, 10))


def test_one_path_has_a_mean_but_no_variance():
    stats = jl.monte_carlo(AR1(), 1, 9, seed=3)
    close(stats.mean["x"], jl.simulate(AR1(), 2, 9, seed=3)["x"][0])
    assert np.isnan(stats.variance["x"]).all()


def test_many_batches_stay_accurate_when_the_mean_dwarfs_the_spread():
    model, paths = AR1(level=1e12), 300_007
    values = np.asarray(jl.simulate(model, paths, 9)["x"]) - 1e12
    stats = jl.monte_carlo(model, paths, 9)
    close(stats.variance["x"], values.var(0, ddof=1), rtol=1e-11)
    close(stats.mean["x"] - 1e12, values.mean(0), atol=2e-4)
    exact = 0.64 ** np.arange(1, 10) + (1 - 0.64 ** np.arange(1, 10)) / 0.36
    close(stats.variance["x"], exact, rtol=4 * np.sqrt(2 / paths))


def test_shocks_are_replayed_and_the_other_draws_stay():
    shocks = np.arange(6.0).reshape(2, 3)
    runs = jl.simulate(AR1(rho=0.5), shocks={"e": shocks, "x0": 8})
    close(runs["x"], [[4, 3, 3.5], [7, 7.5, 8.75]])
    close(jl.monte_carlo(AR1(rho=0.5), shocks={"e": shocks, "x0": 8}).mean["x"], [5.5, 5.25, 6.125])
    drawn = jl.simulate(AR1(rho=0.5, sd=0.0), 2, 9)["x"][:, :3]
    close(jl.simulate(AR1(rho=0.5), 2, shocks={"e": np.zeros(3)})["x"], drawn)


def test_runs_that_differ_in_a_parameter_share_their_random_numbers():
    low, high = (jl.simulate(AR1(level=level), 13, 9)["x"] for level in (0, 5))
    close(high - low, 5)


def test_a_jax_key_serves_as_a_seed():
    keys = jax.random.split(jax.random.key(0))
    batch = jax.vmap(lambda key: jl.simulate(AR1(), 2, 9, key)["x"])(keys)
    close(batch[1], jl.simulate(AR1(), 2, 9, keys[1])["x"])
    assert (batch[0] != batch[1]).all()


def test_recorded_functions_and_new_values_compile_nothing_more():
    def run(model, paths, seed):
        return jl.monte_carlo(
            model, paths, 9, seed, record={"square": lambda x: x["x"] ** 2, "y": "x"}
        )

    run(AR1(), 1000, 0)
    with compilations() as seen:
        stats = run(AR1(rho=0.1), 70_001, 2**64 - 1)
    assert not seen
    close(stats.mean["square"], stats.mean["y"] ** 2 + stats.variance["y"] * 70_000 / 70_001)


def test_float32_follows_the_same_stream():
    single = jl.simulate(AR1(), 13, 9, dtype="float32")["x"]
    assert single.dtype == jnp.float32
    close(single, jl.simulate(AR1(), 13, 9)["x"], atol=1e-5)
    assert jl.monte_carlo(AR1(), 13, 9, dtype="float32").mean["x"].dtype == jnp.float64


def test_traced_calls_agree_with_plain_ones_and_have_exact_derivatives():
    def spread(model):
        stats = jl.monte_carlo(model, 1031, 9)
        return stats.variance["x"][-1] + stats.mean["x"][3]

    def of_rho(rho):
        return spread(AR1(rho=rho))

    value, slope = jax.jit(jax.vmap(jax.value_and_grad(of_rho)))(jnp.array([0.8, 1.5]))
    close(value[0], spread(AR1()), rtol=1e-12)
    close(slope[0], difference(spread, AR1(), "rho"))
    assert np.isnan([value[1], slope[1]]).all()
    bend = (of_rho(0.8001) - 2 * of_rho(0.8) + of_rho(0.7999)) / 1e-8
    close(jax.jit(jax.jacfwd(jax.jacfwd(of_rho)))(0.8), bend, rtol=1e-6)

    def last(model):
        return jl.simulate(model, 13, 9)["x"][5, -1]

    close(jax.jit(jax.grad(last))(AR1()).rho, difference(last, AR1(), "rho"))


def test_derivatives_through_discrete_draws_are_unbiased_even_with_few_paths():
    def share(pull, seed):
        return jl.monte_carlo(Urn(pull), 3, 3, seed).mean["chosen"][-1, 0]

    def with_derivatives(f):
        return lambda x, *rest: (f(x, *rest), jax.grad(f)(x, *rest), jax.hessian(f)(x, *rest))

    found = jax.jit(jax.vmap(with_derivatives(share), (None, 0)))(0.7, jnp.arange(40_000))
    exact = jax.jit(with_derivatives(lambda pull: Urn(pull).exact_share(3)))(0.7)
    for estimates, truth in zip(found, exact, strict=True):
        assert abs(estimates.mean() - truth) < 4 * estimates.std() / 200 < 0.25 * abs(truth)


def test_a_kept_path_refuses_a_derivative_through_a_discrete_draw():
    with pytest.raises(jl.InputError, match="monte_carlo"):
        jax.grad(lambda m: jl.simulate(m, 4, 3)["chosen"].astype(float).mean())(Urn())


def test_many_draws_that_move_one_number():
    class Poll(jl.Process):
        pull: jl.Real = jl.parameter(0.5, "(0, 1)", "weight on the last poll")

        def start(self, draws):
            return 0.0

        def draws(self, state):
            return {"e": jl.Normal(jnp.zeros(101))}

        def step(self, state, draws, t):
            state = jnp.tanh(self.pull * state + draws["e"]).mean()
            return state, {"poll": state, "e": draws["e"]}

    def polls(pull):
        found = [np.zeros(11)]
        for t in range(5):
            found.append(np.tanh(pull * found[-1][:, None] + noise[:, t]).mean(1))
        return np.stack(found[1:], 1)

    def spread(model):
        return jl.monte_carlo(model, 11, 5, record="poll").variance["poll"][-1]

    runs = jl.simulate(Poll(), 11, 5)
    noise = np.asarray(runs["e"])
    close(runs["poll"], polls(0.5))
    low, high = (polls(0.5 + h)[:, -1].var(ddof=1) for h in (-1e-5, 1e-5))
    np.testing.assert_allclose(jax.grad(spread)(Poll()).pull, (high - low) / 2e-5, rtol=1e-7)


def test_a_wide_tile_of_many_normals_compiles_under_jit():
    class Walkers(jl.Process):
        def start(self, draws):
            return jnp.zeros(70)

        def draws(self, state):
            return {"e": jl.Normal(jnp.zeros(70))}

        def step(self, state, draws, t):
            state += draws["e"]
            return state, {"gap": state[0] - state[-1]}

    def variance(seed):
        return jl.monte_carlo(Walkers(), 2000, 3, seed).variance["gap"]

    close(jax.jit(variance)(0), variance(0))
    np.testing.assert_allclose(variance(0), [2, 4, 6], rtol=0.15)


def test_a_wide_tile_starts_from_a_vector_of_normals():
    class Opinions(jl.Process):
        def initial_draws(self):
            return {"first": jl.Normal(jnp.zeros(9))}

        def start(self, draws):
            return draws["first"]

        def draws(self, state):
            return {}

        def step(self, state, draws, t):
            return state / 2, {"total": state.sum()}

    close(jl.monte_carlo(Opinions(), 4096, 2).variance["total"], [9, 9 / 4], rtol=0.1)


def test_a_state_of_a_hundred_thousand_agents():
    crowd = Crowd(jnp.roll(jnp.arange(100_000), 1))
    runs, stats = jl.simulate(crowd, 3, 5), jl.monte_carlo(crowd, 3, 5)
    close(stats.mean["opinions"], runs["opinions"].mean(0))
    close(stats.mean["average"], 0.6 * (1 - 0.5 ** np.arange(1, 6)), atol=2e-3)
    coins = 2 * runs["opinions"][:, 1:] - np.roll(runs["opinions"][:, :-1], 1, -1)
    assert set(np.unique(coins)) == {0, 1}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"paths": 0}, "paths must be"),
        ({"periods": 1.5}, "periods must be"),
        ({"seed": -1}, "seed must be"),
        ({"record": {"z": lambda x: 1j * x["x"]}}, "must be a real"),
        ({"dtype": "int8"}, "dtype must be"),
        ({"record": "clok"}, "Did you mean 'clock'"),
        ({"record": []}, "at least one"),
        ({"record": {"y": lambda x: x["z"]}}, "Unknown output 'z'"),
        ({"shocks": {"f": [1]}}, "Unknown draw 'f'"),
        ({"shocks": {"e": np.zeros((2, 2, 2))}}, r"needs axes \[path, period\]"),
        ({"shocks": {"e": np.zeros((2, 2))}, "periods": 3}, "of 3 periods"),
        ({"shocks": {"e": np.zeros((2, 2))}, "paths": 3}, "for 3 paths"),
        ({"paths": 10**6, "periods": 10**9}, "GiB"),
    ],
)
def test_bad_requests_are_refused(arguments, words):
    for run in (jl.simulate, jl.monte_carlo):
        with pytest.raises(jl.InputError, match=words):
            run(AR1(), **arguments)


def test_bad_processes_are_refused():
    class Growing(Urn):
        def step(self, counts, draws, t):
            return jnp.append(counts, 0), {"x": t}

    with pytest.raises(jl.InputError, match="changes the state's shapes"):
        jl.simulate(Growing())
    with pytest.raises(jl.InputError, match=r"'e' .* sd must not be negative"):
        jl.monte_carlo(AR1(sd=-1.0), 13, 9)
    with pytest.raises(jl.InputError, match="from 0 to 2"):
        jl.simulate(Urn(), shocks={"pick": [0, 3]})
    with pytest.raises(jl.InputError, match="one integer"):
        jax.vmap(lambda seed: jl.simulate(AR1(), seed=seed))(np.array([0.1, 0.9]))
    with pytest.raises(jl.InputError, match=r"jl\.Process"):
        jl.simulate(AR1)


LONG_RUN = textwrap.dedent("""
    import resource, signal, jaxlearn as jl
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start without it
    market = jl.gaussian.Vives().market()
    for paths in (10**5, 10**7):
        jl.monte_carlo(market, paths, 100, record="error", progress=False)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)
    try:
        jl.monte_carlo(market, 10**13, 100, record="error")
    except KeyboardInterrupt:
        print(jl.monte_carlo(market, 1000, 100, record="error").paths)
""")


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.slow
def test_long_runs_keep_flat_memory_show_progress_and_stop_on_ctrl_c():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LONG_RUN], **pipes) as child:
        try:
            small, large = int(child.stdout.readline()), int(child.stdout.readline())
            assert any("paths/s" in line for line in child.stderr)
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 0
            assert child.stdout.read() == "1000\n"
        finally:
            child.kill()
    assert large < 1.05 * small


class Growth(AR1):
    """Positive starts overflow in period 1; those below -1 are flagged from period 2."""

    def step(self, state, draws, t):
        x = state["x"] * jnp.where(state["x"] > 0, 1e100, 1)
        return state | {"x": x}, {"x": x * jnp.ones(2), "exploded": (x < -1) & (t >= 2)}


def test_exploded_paths_are_counted_and_reported():
    starts = np.random.default_rng(0).normal(size=1031)
    high, low = (starts > 0).sum(), (starts < -1).sum()
    for run in (jl.simulate, jl.monte_carlo):

        def growth(starts, run=run):
            return run(Growth(), periods=5, record="x", shocks={"x0": starts})

        with pytest.warns(RuntimeWarning, match=f"{high + low} of 1,031 paths .* period 1"):
            found = growth(starts)
        assert found.exploded_paths.tolist() == [0, high, *[high + low] * 3]
        assert f"{high + low} of 1,031" in repr(found)
        assert found.to_xarray()["exploded_paths"].max() == high + low
        close(jax.jit(growth)(starts).exploded_paths, found.exploded_paths)
    assert list(found.mean) == ["x"]
    assert not np.isfinite(found.mean["x"][-1]).any()
