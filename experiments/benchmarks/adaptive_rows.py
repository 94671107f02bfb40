"""The benchmark's row for least-squares learning."""

from collections.abc import Callable
from typing import Any

import rivals
from workload import Workload, same_normal_moments

import jaxlearn as jl


def cobweb() -> Workload:
    paths, periods = 200_000, 250

    def ours() -> Any:
        model = jl.adaptive.Cobweb(mu=5, alpha=-0.5, delta=1, sigma=1)
        stats = jl.monte_carlo(model, paths, periods, record="beliefs")
        return stats.mean["beliefs"], stats.variance["beliefs"]

    title = "Cobweb least squares, 200,000 paths x 250 (Numba)"
    return Workload(
        title, ours, lambda: rivals.cobweb(paths, periods), same_normal_moments(paths), 2
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {"cobweb": cobweb}
