"""The GPU's code path: lowered for CUDA and run on the CPU anywhere, and run on a card if any."""

import jax
import numpy as np
import pytest
import scipy.sparse
from helpers import close

import jaxlearn as jl
from jaxlearn import adaptive, games, herding, networks
from jaxlearn.core import kernels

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


def forget_kernels():
    jax.clear_caches()
    kernels.host_jit.cache_clear()


@pytest.fixture
def choose_as_on_a_gpu(monkeypatch):
    def switch():
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        forget_kernels()

    yield switch
    monkeypatch.undo()
    forget_kernels()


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
