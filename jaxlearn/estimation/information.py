"""What the data say about each parameter at a maximum: covariances, and what is not identified."""

from typing import NamedTuple

import numpy as np

from .ascent import principal_axes
from .search import Summit, loose_coordinates
from .surface import Surface

_FLAT = 1e-7
_TAKES_PART = 1e-3


class Information(NamedTuple):
    classical: np.ndarray
    clustered: np.ndarray
    """Covariances of the parameters' values; NaN for one on a bound or not identified."""
    ridges: list[np.ndarray]
    """For each direction in which the likelihood is flat, the coordinates that move along it."""


def information(surface: Surface, summit: Summit) -> Information:
    point, curvature = summit.point, summit.curvature
    size, clusters = point.scores.shape
    if summit.at_a_jump or summit.trouble or not size:
        unknown = np.full((size, size), np.nan)
        return Information(unknown, unknown, [])
    ridges = flat_directions(curvature, loose_coordinates(surface.limits, point, curvature))
    inside = ~surface.on_bound(point.position) & (abs(np.diag(curvature)) > _FLAT)

    scale, sizes, axes = principal_axes(curvature[inside][:, inside])
    axes = (axes / scale[:, None])[:, sizes > _FLAT]
    response = point.jacobian[inside].T @ axes / sizes[sizes > _FLAT] @ axes.T
    influence = response @ point.scores[inside]
    classical = response @ point.jacobian[inside]
    clustered = influence @ influence.T * (clusters / (clusters - 1) if clusters > 1 else np.nan)

    unknown = ~inside | np.any([np.zeros(size, bool), *ridges], 0)
    blank = np.where(unknown | unknown[:, None], np.nan, 1)
    return Information(classical * blank, clustered * blank, ridges)


def flat_directions(curvature: np.ndarray, among: np.ndarray) -> list[np.ndarray]:
    """The coordinates that take part in each flat direction: alone, or with others on a ridge."""
    alone = among & (abs(np.diag(curvature)) <= _FLAT)
    rest = among & ~alone
    _, sizes, axes = principal_axes(curvature[rest][:, rest])
    units = np.eye(len(among))
    ridges = axes[:, abs(sizes) <= _FLAT].T @ units[rest]
    return list(abs(np.vstack([units[alone], ridges])) > _TAKES_PART)
