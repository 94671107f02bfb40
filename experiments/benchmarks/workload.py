"""A row of the benchmark: jaxlearn, a rival, and a check that they agree."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np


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
