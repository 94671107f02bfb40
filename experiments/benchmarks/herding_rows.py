"""The benchmark's row for herding."""

from collections.abc import Callable
from typing import Any

import numpy as np
import rivals
from workload import Workload

import jaxlearn as jl


def herding() -> Workload:
    paths, periods = 100_000, 200
    model = jl.herding.SmithSorensen(signal=jl.herding.GaussianSignal(1.0), truth=1)

    def ours() -> Any:
        stats = jl.monte_carlo(model, paths, periods, record="log_odds")
        return stats.mean["log_odds"], stats.variance["log_odds"]

    def check(ours: Any, theirs: Any) -> None:
        """Five standard errors. Wrong herds make the log odds far from normal."""
        (mean, variance), (other_mean, other_variance) = np.asarray(ours), theirs
        sample = np.asarray(jl.simulate(model, 20_000, periods, 1, record="log_odds")["log_odds"])
        spread = ((sample - mean) ** 2).var(0)
        np.testing.assert_array_less(abs(mean - other_mean), 5 * np.sqrt(2 * variance / paths))
        np.testing.assert_array_less(
            abs(variance - other_variance), 5 * np.sqrt(2 * spread / paths)
        )

    title = "Herding, Gaussian signals, 100,000 paths x 200 (Numba)"
    return Workload(title, ours, lambda: rivals.herding(paths, periods), check, 4)


WORKLOADS: dict[str, Callable[[], Workload]] = {"herding": herding}
