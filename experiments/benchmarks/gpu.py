"""The Vives Monte Carlo on a GPU, against a hand-written CUDA kernel and a plain vmapped scan.

    python experiments/benchmarks/gpu.py

Needs an NVIDIA card, the `cuda` extra and CuPy. The aims are 1x the kernel and 10x the scan.
Then five families and a sweep run on the card and on the same machine's cores.
"""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave memory for CuPy

import hashlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import networkx
import numpy as np
from timing import best_times, report
from workload import same_normal_moments

import jaxlearn as jl

PATHS, PERIODS = 2**24, 200
THREADS, HELD = 256, 8  # in a block, and paths in a thread
MODEL = jl.gaussian.Vives()


def coefficients() -> tuple[np.ndarray, np.ndarray]:
    """In error = keep * error - scale * noise."""
    market = MODEL.market(PERIODS)
    gain = MODEL.tau_u * market.weight / market.precision
    return np.asarray(1 - gain * market.weight), np.asarray(gain / np.sqrt(MODEL.tau_u))


def keys() -> list[np.uint64]:
    digests = (hashlib.blake2b(name, digest_size=8).digest() for name in (b"theta", b"surprise"))
    return [np.uint64(int.from_bytes(x, "little")) for x in digests]


def ours(dtype: str = "float64") -> Any:
    stats = jl.monte_carlo(MODEL, PATHS, PERIODS, record="error", dtype=dtype, progress=False)
    return np.array([stats.mean["error"], stats.variance["error"]])


def cuda_rival() -> Any:
    import cupy

    kernel = cupy.RawKernel(Path(__file__).with_name("vives.cu").read_text(), "vives")
    arguments = *keys(), np.int32(PERIODS), *map(cupy.asarray, coefficients())

    def run() -> Any:
        sums = cupy.zeros((PERIODS, 2))
        kernel((PATHS // THREADS // HELD,), (THREADS,), (*arguments, sums), shared_mem=sums.nbytes)
        mean, square = sums.get().T / PATHS
        return np.array([mean, (square - mean**2) * PATHS / (PATHS - 1)])

    return run


def scan_rival() -> Any:
    keep, scale = coefficients()

    def path(key: jax.Array) -> jax.Array:
        def period(error: jax.Array, row: tuple) -> tuple:
            error = row[0] * error - row[1] * jax.random.normal(jax.random.fold_in(key, row[2]))
            return error, jax.lax.pmean((error, error**2), "path")

        rows = keep, scale, np.arange(PERIODS)
        mean, square = jax.lax.scan(period, jax.random.normal(key), rows)[1]
        return jax.numpy.array([mean, square - mean**2])

    every = jax.vmap(path, axis_name="path", out_axes=None)
    run = jax.jit(lambda key: every(jax.random.split(key, PATHS)))
    return lambda: np.asarray(run(jax.random.key(0)))


def other_work() -> dict[str, Callable[[], Any]]:
    def mean(model: Any, paths: int, periods: int, output: str) -> Callable[[], Any]:
        run = partial(jl.monte_carlo, model, paths, periods, record=output, progress=False)
        return lambda: np.asarray(run().mean[output])

    def sweep() -> Any:
        grid = np.linspace(0.5, 2, 10_000)
        return jl.sweep(lambda m: m.planner().welfare, MODEL, tau_u=grid, progress=False).values

    graph = networkx.barabasi_albert_graph(100_000, 5, seed=0)
    society = jl.networks.NetworkLearning(jl.networks.normalise(graph), [[0.7, 0.3], [0.4, 0.6]])
    play = jl.games.Play(jl.games.Game(list(np.random.default_rng(0).random((2, 5, 5)))))
    return {
        "Vives, 2^24 paths x 200": mean(MODEL, PATHS, PERIODS, "error"),
        "Cobweb, 2^23 x 250": mean(jl.adaptive.Cobweb(), 2**23, 250, "beliefs"),
        "Herding, 2^23 x 200": mean(jl.herding.SmithSorensen(), 2**23, 200, "log_odds"),
        "EWA play, 5 x 5, 2^22 x 100": mean(play, 2**22, 100, "choice"),
        "Network of 100,000 agents, 256 x 50": mean(society, 256, 50, "mean_belief"),
        "Team problem, sweep of 10,000 points": sweep,
    }


def on_cpu(run: Callable[[], Any]) -> Any:
    with jax.default_device("cpu"):
        return run()


def against_the_cpu() -> None:
    for title, run in other_work().items():
        np.testing.assert_allclose(run(), on_cpu(run), rtol=1e-6, atol=1e-9)
        card, cores = best_times(run, partial(on_cpu, run))
        report(f"{title} (CPU)", card, cores, cores / card, "", True)


def main() -> None:
    if jax.default_backend() != "gpu":
        sys.exit("JAX sees no GPU. The CPU's benchmark is run.py.")
    print(f"JAX {jax.__version__} on {[device.device_kind for device in jax.local_devices()]}")
    by_hand, plain = cuda_rival(), scan_rival()
    np.testing.assert_allclose(ours(), by_hand(), rtol=1e-8, atol=1e-12)
    same_normal_moments(PATHS)(ours(), plain())
    with jax.default_device(jax.local_devices()[0]):
        double, single, kernel, scan = best_times(ours, lambda: ours("float32"), by_hand, plain)
    report("Against CUDA by hand", double, kernel, kernel / double, "aim 1x", kernel >= double)
    report("Against a vmapped scan", double, scan, scan / double, "aim 10x", scan >= 10 * double)
    report("float32, against float64", single, double, double / single, "", True)
    against_the_cpu()


if __name__ == "__main__":
    main()
