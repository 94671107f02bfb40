"""Who listens to whom: the part of a network that is not a parameter."""

import functools
import hashlib
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from ..core.errors import InputError
from ..core.sparse import Pattern


class Links(tuple):
    """Each link's listener and source, sorted, and the agents' labels or else their number.

    It is a tuple of those three so that a saved result can spell it out, and it equals any other
    with the same content so that JAX can reuse compiled code.
    """

    def __new__(cls, listeners: Any, sources: Any, agents: int | Sequence[Hashable]) -> Self:
        ends = np.array([listeners, sources], np.int32)
        ends.flags.writeable = False
        labels = agents if isinstance(agents, int) else tuple(map(_hashable, agents))
        links = super().__new__(cls, (*ends, labels))
        order = ends[0].astype(np.int64) * links.agents + ends[1]
        if ends.min() < 0 or ends.max() >= links.agents or (order[1:] <= order[:-1]).any():
            raise InputError("Links must be sorted, distinct, and between agents who exist.")
        if not isinstance(labels, int) and len(set(labels)) < len(labels):
            seen: dict[Hashable, int] = {}
            twice = next(x for i, x in enumerate(labels) if seen.setdefault(x, i) != i)
            raise InputError(f"Two agents have the label {twice!r}.")
        return links

    @property
    def listeners(self) -> np.ndarray:
        return self[0]

    @property
    def sources(self) -> np.ndarray:
        return self[1]

    @property
    def labels(self) -> Sequence[Hashable]:
        return range(self[2]) if isinstance(self[2], int) else self[2]

    @property
    def agents(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each agent's first link, and then the number of links."""
        return np.searchsorted(self.listeners, np.arange(self.agents + 1)).astype(np.int32)

    @functools.cached_property
    def loops(self) -> np.ndarray:
        """The links from an agent to herself."""
        return np.flatnonzero(self.listeners == self.sources)

    @functools.cached_property
    def others(self) -> np.ndarray:
        """The links between different agents."""
        return np.flatnonzero(self.listeners != self.sources).astype(np.int32)

    @functools.cached_property
    def pattern(self) -> Pattern:
        """The pattern of `others`."""
        return Pattern(self.listeners[self.others], self.sources[self.others], self.agents)

    @functools.cached_property
    def _digest(self) -> bytes:
        digest = hashlib.blake2b(self.listeners.data)
        digest.update(self.sources.data)
        return digest.digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Links) and self._digest == other._digest and self[2] == other[2]
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple:
        return Links, tuple(self)

    def __repr__(self) -> str:
        return f"<{len(self.listeners):,} links among {self.agents:,} agents>"


def _hashable(label: Any) -> Hashable:
    if isinstance(label, list):  # how JSON spells a tuple
        return tuple(map(_hashable, label))
    return label.item() if isinstance(label, np.generic) else label
