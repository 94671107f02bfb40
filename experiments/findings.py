"""What each source's script reports: a published number or claim, beside ours."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlearn.core import plotting
from jaxlearn.core.tables import text

DATA = os.environ.get("JAXLEARN_DATA")


class Finding(NamedTuple):
    claim: str
    published: str
    ours: str
    reproduced: bool | None
    """None if the data that it needs are not there."""
    expected: bool = True
    """False for a claim that is known to fail; `ours` is then the counterexample."""

    def is_a_surprise(self) -> bool:
        return self.reproduced is not None and self.reproduced != self.expected


def number(claim: str, published: Any, ours: Any, places: int, expected: bool = True) -> Finding:
    """Reproduced if ours rounds to what is printed, to so many decimal places."""
    agrees = np.all(abs(np.subtract(ours, published)) <= 0.5 * 10.0**-places)
    return Finding(claim, show(published), show(ours), bool(agrees), expected)


def claim(statement: str, holds: Any, evidence: str, *values: Any) -> Finding:
    """`evidence` has a {} for each value."""
    return Finding(statement, "holds", evidence.format(*map(show, values)), bool(np.all(holds)))


def disputed(statement: str, holds: Any, evidence: str, *values: Any) -> Finding:
    return claim(statement, holds, evidence, *values)._replace(expected=False)


def without_data(statement: str) -> Finding:
    return Finding(statement, "", "needs JAXLEARN_DATA", None)


def show(value: Any) -> str:
    array = np.asarray(value)
    words = (f"{x:.4g}" if isinstance(x, float) else text(x) for x in array.ravel().tolist())
    return ", ".join(words)


def rises(values: Any) -> bool:
    return bool((np.diff(values) > 0).all())


def falls(values: Any) -> bool:
    return rises(np.negative(values))


def lines(x_label: str, x: Any, y_label: str, curves: Mapping[str, Any], **scales: str) -> Any:
    """Axes in the library's style."""
    panel = plotting.Panel(x_label, x, [plotting.Curve(*curve) for curve in curves.items()])
    axes = plotting.draw({y_label: panel}, None)
    axes.set(**scales)
    return axes
