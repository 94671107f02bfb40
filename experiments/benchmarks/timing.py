"""How the benchmarks time their calls and print a row."""

import time
from collections.abc import Callable
from typing import Any

import jax

ROUNDS = 7
PATIENCE = 30  # seconds; a slow rival gets only three timed calls


def best_times(*calls: Callable[[], Any]) -> list[float]:
    """The least warm time of each call. They take turns, so that a slow spell hits them all."""
    times: list[list[float]] = [[] for _ in calls]
    for done in range(1 + ROUNDS):
        if done > 3 and sum(map(sum, times)) > PATIENCE:
            break
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            jax.block_until_ready(call())
            taken.append(time.perf_counter() - start)
    return [min(taken[1:]) for taken in times]


def report(title: str, ours: float, other: float, ratio: float, goal: str, met: bool) -> None:
    times = f"{ours * 1e3:10.4g} ms{other * 1e3:10.4g} ms"
    print(f"{title:58}{times}{ratio:9.3g}x  {goal}{'' if met else '  MISSED'}", flush=True)
