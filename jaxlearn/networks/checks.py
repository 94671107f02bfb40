"""Checks on arrays of probabilities, which name the row at fault."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.tracing import is_tracer

TOLERANCE = 1e-6
"""How far from 1 a sum may be. It admits single precision, which `rescaled` then corrects."""
_ROUNDING = 1e-12


def totals(probabilities: Any) -> Any:
    """Sums over the last axis, which is often short.

    NumPy's `sum` is slow there, and after a matrix product BLAS's threads spin on every core.
    """
    if is_tracer(probabilities):
        return probabilities.sum(-1)
    return np.einsum("...i->...", np.asarray(probabilities))


def sums_to_one(sums: Any) -> Any:
    return abs(sums - 1) <= TOLERANCE


def rescaled(values: np.ndarray, sums: np.ndarray, rows: Any = ...) -> np.ndarray:
    """Values whose sums are nearly 1, made exact: over many periods the error would compound."""
    return values / sums[rows] if (abs(sums - 1) > _ROUNDING).any() else values


def require_weights(
    weights: np.ndarray, starts: np.ndarray, sums: np.ndarray | None, labels: Sequence[Hashable]
) -> None:
    """Row i is `weights[starts[i] : starts[i + 1]]`."""

    def row(i: Any) -> str:
        return f"Row {i} of influence" + ("" if labels[i] == i else f" (agent {labels[i]!r})")

    if weights.size and not (weights.min() >= 0 and weights.max() < np.inf):
        at = np.argmin(np.isfinite(weights) & (weights >= 0))
        raise InputError(
            f"{row(np.searchsorted(starts, at, 'right') - 1)} has the weight {weights[at]:g}. "
            "Weights must be finite and not negative: correct it, then rescale the rows with "
            "networks.normalise(influence)."
        )
    if sums is not None and not (fine := sums_to_one(sums)).all():
        first, count = np.argmin(fine), int((~fine).sum())
        raise InputError(
            f"{row(first)} sums to {sums[first]:.10g}, not 1"
            f"{f' ({count:,} rows are off)' * (count > 1)}. "
            "networks.normalise(influence) rescales each row to sum to 1."
        )


def require_probabilities(name: str, probabilities: Any) -> None:
    """Each row, along the last axis, must be a distribution."""
    array = np.asarray(probabilities)
    sums = totals(array)
    if array.min() >= 0 and sums_to_one(sums).all():
        return
    at = np.unravel_index(np.argmin(sums_to_one(sums) & (array >= 0).all(-1)), sums.shape)
    row = f"{name}[{', '.join(map(str, at))}]" if at else name
    fault = f"sums to {sums[at]:.10g}" if (array[at] >= 0).all() else f"holds {array[at].min():g}"
    raise InputError(
        f"{row} {fault}. Probabilities must not be negative, and must sum to 1 along the last axis."
    )
