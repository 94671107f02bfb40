"""Each workload: jaxlearn through its public interface, a rival, and a check that they agree."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import rivals

import jaxlearn as jl


@dataclasses.dataclass(frozen=True)
class Workload:
    title: str
    ours: Callable[[], Any]
    rival: Callable[[], Any]
    check: Callable[[Any, Any], None]
    """Raises unless the two answers agree."""
    target: float | None = None
    """The least ratio of the rival's time to ours that the project accepts."""


def within(tolerance: float) -> Callable[[Any, Any], None]:
    return lambda ours, theirs: np.testing.assert_allclose(
        ours, theirs, rtol=tolerance, equal_nan=False
    )


def same_normal_moments(paths: int) -> Callable[[Any, Any], None]:
    """Two independent runs must give means and variances within five standard errors."""

    def check(ours: Any, theirs: Any) -> None:
        (mean, variance), (other_mean, other_variance) = np.asarray(ours), theirs
        np.testing.assert_array_less(abs(mean - other_mean), 5 * np.sqrt(2 * variance / paths))
        np.testing.assert_array_less(abs(variance / other_variance - 1), 5 * np.sqrt(4 / paths))

    return check


def vives_monte_carlo() -> Workload:
    paths, periods = 500_000, 200

    def ours() -> Any:
        market = jl.gaussian.Vives().market(periods)
        stats = jl.monte_carlo(market, paths, periods, record="error")
        return stats.mean["error"], stats.variance["error"]

    title = "Vives Monte Carlo, 500,000 paths x 200 (Numba)"
    return Workload(
        title, ours, lambda: rivals.vives(paths, periods), same_normal_moments(paths), 2
    )


def team_sweep() -> Workload:
    tau_u = np.linspace(1, 10, 10_000)

    def ours() -> Any:
        return jl.sweep(lambda m: jl.compare(m).relative_loss, jl.gaussian.Vives(), tau_u=tau_u)

    title = "Team problem, 10,000 points (Numba)"
    return Workload(title, ours, lambda: rivals.team(tau_u), within(1e-8), 2)


WORKLOADS = {make.__name__: make for make in (vives_monte_carlo, team_sweep)}
