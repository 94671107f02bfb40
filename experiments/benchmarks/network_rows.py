"""The benchmark's rows for learning in networks, on scale-free graphs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import rivals
from workload import Workload

import jaxlearn as jl


def network(agents: int, paths: int, periods: int) -> Workload:
    weights, heads = rivals.network_case(agents)
    model = jl.networks.NetworkLearning(weights, np.stack([heads, 1 - heads], -1))

    def ours() -> Any:
        stats = jl.monte_carlo(model, paths, periods, record="mean_belief")
        return stats.mean["mean_belief"], stats.variance["mean_belief"]

    def check(ours: Any, theirs: Any) -> None:
        # A few paths say little about a variance, so take the larger of the two estimates.
        variance = np.maximum(ours[1], theirs[1])
        np.testing.assert_array_less(abs(ours[0] - theirs[0]), 5 * np.sqrt(2 * variance / paths))

    title = f"Network of {agents:,} agents, {paths} paths x {periods} (Numba)"
    return Workload(title, ours, lambda: rivals.network(paths, periods, weights, heads), check, 2)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "network_small": partial(network, 2_000, 128, 100),
    "network_large": partial(network, 100_000, 4, 50),
}
