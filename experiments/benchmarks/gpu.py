"""The Vives Monte Carlo on a GPU, against a hand-written CUDA kernel and a plain vmapped scan.

    python experiments/benchmarks/gpu.py

Needs an NVIDIA card, the `cuda` extra and CuPy. The aims are 1x the kernel and 10x the scan.
"""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave memory for CuPy

import hashlib
import sys
from pathlib import Path
from typing import Any

import jax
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


if __name__ == "__main__":
    main()
