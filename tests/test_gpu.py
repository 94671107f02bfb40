"""The GPU's code path: lowered for CUDA and run on the CPU anywhere, and run on a card if any."""

import jax
import numpy as np
import pytest
import scipy.sparse
from helpers import close

import jaxlearn as jl
from jaxlearn import adaptive, games, herding, networks
from jaxlearn.core import kernels
from jaxlearn.core.tiles import run_tiles
from jaxlearn.simulation import sizing

pytestmark = pytest.mark.slow


def ring(agents=200):
    ties = scipy.sparse.eye_array(agents, k=1) + scipy.sparse.eye_array(agents, k=1 - agents)
    return networks.NetworkLearning(networks.normalise(ties), [[0.7, 0.3], [0.4, 0.6]])


PROCESSES = {
    "gaussian": (jl.gaussian.Vives, "error"),
    "adoption": (lambda: jl.adoption.Copeland(horizon=11), "adoption"),
    "herding": (herding.SmithSorensen, "log_odds"),
    "networks": (ring, "mean_belief"),
    "adaptive": (adaptive.Cobweb, "beliefs"),
    "games": (games.Play, "choice"),
}
PANEL = games.Panel([[0, 1]], [[(3, 1), (0, 2)]])
SOLVES = {
    "planner": (jl.gaussian.Vives, lambda m: jl.compare(m).relative_loss),
    "global planner": (jl.gaussian.BurguetVives, lambda m: m.planner().welfare),
    "continuous time": (jl.gaussian.AmadorWeill, lambda m: m.planner().welfare),
    "adoption": (jl.adoption.Copeland, lambda m: m.planner().welfare),
    "cascade": (herding.Cascade, lambda m: m.market(10).wrong[-1]),
    "logit equilibrium": (games.QRE, lambda m: m.solve(games.Play().game).profile[0][0]),
    "likelihood": (games.EWA, lambda m: m.log_likelihood(PANEL).sum()),
}


@pytest.fixture
def choose_as_on_a_gpu(monkeypatch):
    def switch():
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(sizing, "_GPU_LEAST_NUMBERS", 0)
        jax.clear_caches()

    yield switch
    monkeypatch.undo()
    jax.clear_caches()


def lowers_for_cuda(function, argument):
    leaves, structure = jax.tree.flatten(argument)
    flat = jax.jit(lambda *xs: function(jax.tree.unflatten(structure, xs)))
    module = jax.export.export(flat, platforms=["cuda"])(*leaves).mlir_module()
    return "stablehlo" in module and "xla_cpu" not in module


@pytest.mark.parametrize("family", PROCESSES)
def test_simulations_lower_for_cuda_and_agree_with_the_cpu_path(family, choose_as_on_a_gpu):
    make, output = PROCESSES[family]

    def mean(model, dtype="float64", paths=600):
        return jl.monte_carlo(model, paths, 11, record=output, dtype=dtype).mean[output]

    expected = mean(make())
    choose_as_on_a_gpu()
    close(mean(make()), expected, rtol=1e-10)
    for dtype in ("float64", "float32"):
        assert lowers_for_cuda(lambda m, dtype=dtype: mean(m, dtype, 10**7), make())


def everything_about_a_simulation():
    """Ragged tiles and blocks, thinning, events, bins, kept paths and both kinds of derivative."""
    model, paths = herding.SmithSorensen(), 20_011
    record = {"odds": lambda x: x["log_odds"], "high": jl.ever(lambda x: x["log_odds"] > 1)}
    edges = {"odds": np.linspace(-3, 3, 7)}
    stats = jl.monte_carlo(model, paths, 21, record=record, every=5, bins=edges)
    kept = jl.simulate(model, paths, 21, record="log_odds")["log_odds"]

    def last(model, output):
        return jl.monte_carlo(model, paths, 13, record=output).variance[output][-1].sum()

    slopes = jax.grad(last)(adaptive.Cobweb(), "beliefs"), jax.grad(last)(games.Play(), "choice")
    counts = stats.counted["histogram", "odds"].counts
    return jax.device_get(jax.tree.leaves((stats.mean, stats.variance, counts, kept, slopes)))


def test_every_option_agrees_with_the_cpu_path(choose_as_on_a_gpu):
    with jax.default_device("cpu"):
        expected = everything_about_a_simulation()
    choose_as_on_a_gpu()
    for found, wanted in zip(everything_about_a_simulation(), expected, strict=True):
        close(found, wanted, rtol=1e-9, atol=1e-12)


def test_small_work_goes_to_the_cpu_unless_a_device_was_chosen(choose_as_on_a_gpu):
    choose_as_on_a_gpu()
    assert not kernels.on_cpu()
    with kernels.on_host():
        assert [*run_tiles(lambda _: kernels.on_cpu(), 2, 1, "tiles", False)] == [True, True]
    with jax.default_device("gpu"), kernels.on_host():
        assert not kernels.on_cpu()


@pytest.mark.parametrize("name", SOLVES)
def test_solvers_and_their_gradients_lower_for_cuda(name, choose_as_on_a_gpu):
    make, function = SOLVES[name]
    choose_as_on_a_gpu()
    assert lowers_for_cuda(lambda m: jax.tree.leaves(jax.value_and_grad(function)(m)), make())


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("family", PROCESSES)
def test_a_card_gives_the_cpus_answer(family):
    make, output = PROCESSES[family]

    def mean(dtype):
        stats = jl.monte_carlo(make(), 70_001, 11, record=output, dtype=dtype)
        return np.asarray(stats.mean[output])

    with jax.default_device(jax.devices("cpu")[0]):
        expected = mean("float64")
    close(mean("float64"), expected, rtol=1e-9)
    close(mean("float32"), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("name", SOLVES)
def test_a_card_solves_as_the_cpu_does(name):
    make, function = SOLVES[name]
    with jax.default_device("cpu"):
        expected = function(make())
    close(function(make()), expected, rtol=1e-9)
    close(jax.jit(function)(make()), expected, rtol=1e-9)
    close(function(jax.device_put(make(), jax.devices()[0])), expected, rtol=1e-9)
