"""Jobs for the tests that need other processes: `main` takes JOB FOLDER [PORT HOST]."""

import os
import sys
import time
from pathlib import Path

import jax
import numpy as np

import jaxlearn as jl
from jaxlearn.core import checkpoints


class Walk(jl.Process):
    drift: jl.Real = jl.parameter(0.1, "(-inf, inf)", "mean step")

    def start(self, draws):
        return 0.0

    def draws(self, state):
        return {"step": jl.Normal(self.drift)}

    def step(self, state, draws, t):
        return state + draws["step"], {"x": state + draws["step"]}


def short(**options):
    return jl.monte_carlo(Walk(), 1_000_003, 8, quantiles=[0.3], progress=False, **options)


def long(**options):
    return jl.monte_carlo(Walk(), 6_000_001, 200, every=50, progress=False, **options)


def grid(function=lambda m: m.drift**2, **options):
    return jl.sweep(function, Walk(), drift=np.linspace(0, 1, 100_003), progress=False, **options)


def stall_in_the_second_write(folder):
    """Leave the second draft of a checkpoint unfinished, so that a kill falls inside a write."""
    savez = np.savez

    def stalling(file, **arrays):
        if (folder / "state").exists():
            file.write(b"half a file")
            file.flush()
            (folder / "writing").touch()
            time.sleep(600)
        savez(file, **arrays)

    np.savez = stalling


def main():
    job, folder, host = sys.argv[1], Path(sys.argv[2]), sys.argv[-1] if sys.argv[3:] else "0"
    if sys.argv[3:]:
        address = f"127.0.0.1:{sys.argv[3]}"
        jax.distributed.initialize(
            address,
            2,
            int(host),
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=10,
            shutdown_timeout_seconds=10,
        )
    if job == "all":
        short().save(folder / f"short-{host}.nc")
        jl.save(grid(), folder / f"grid-{host}.nc")
        jl.monte_carlo(Walk(), 1, 8).save(folder / f"one-{host}.nc")
        np.save(folder / f"paths-{host}.npy", jl.simulate(Walk(), 20_000, 8)["x"])
        try:
            jl.monte_carlo(Walk(), 1, 8, seed=os.getpid())
        except jl.InputError as error:
            print(error)
    else:
        checkpoints._LEAST_SECONDS = 0.02
        if job == "stall":
            stall_in_the_second_write(folder)
        long(checkpoint=folder / "state").save(folder / f"long-{host}.nc")
