"""What the pattern of links implies, found on the host in time that is linear in the links."""

from typing import Any, NamedTuple

import numpy as np


class Groups(NamedTuple):
    """Largest sets of agents who all hear from each other, directly or not."""

    of_agent: np.ndarray
    closed: np.ndarray
    """For each group, whether none of its members listens to an outsider."""


def groups(matrix: Any) -> Groups:
    from scipy.sparse.csgraph import connected_components

    count, group = connected_components(matrix, connection="strong")
    listener, source = (group[end] for end in matrix.nonzero())
    return Groups(group, np.bincount(listener[listener != source], minlength=count) == 0)


def reaches_consensus(matrix: Any) -> bool:
    """Whether averaging ends in agreement from any start: one closed group, and that aperiodic."""
    from scipy.sparse.csgraph import dijkstra

    group, closed = groups(matrix)
    if closed.sum() > 1:
        return False
    depth = dijkstra(matrix, indices=np.argmax(closed[group]), unweighted=True)
    listener, source = matrix.nonzero()
    inside = closed[group[listener]]
    # Each link closes a walk, and the period divides the length of them all.
    return np.gcd.reduce((depth[listener[inside]] + 1 - depth[source[inside]]).astype(int)) == 1
