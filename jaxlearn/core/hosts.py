"""Share a job's tiles among the processes that `jax.distributed` has joined."""

import contextlib
import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Generator, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from .devices import workers
from .errors import InputError, JaxlearnError
from .tiles import run_tiles

T = TypeVar("T")
_TILES_PER_ROUND = 2  # for each worker, between exchanges; some tenths of a second


def gather(tree: T) -> list[T]:
    """Every host's value of a pytree of arrays, which must have the same shapes on all."""
    if jax.process_count() == 1:
        return [tree]
    from jax.experimental.multihost_utils import process_allgather

    leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, tree))
    # One message for all leaves, since each exchange has a fixed cost.
    record = np.dtype([("", x.dtype, x.shape) for x in leaves])
    message = np.array([tuple(leaves)], record).view(np.uint8)
    try:
        rows = process_allgather(message)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise JaxlearnError(
            "Another host has stopped, so this run cannot go on. With checkpoint=, the same call "
            "resumes it."
        ) from error
    return [
        jax.tree.unflatten(structure, map(np.array, row.copy().view(record)[0])) for row in rows
    ]


def agree(settings: Mapping[str, Any], *sizes: int) -> list[int]:
    """Check that all hosts were asked for the same job, and settle on the least of each size."""
    if jax.process_count() == 1:
        return list(sizes)
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).digest()
    digests, offers = zip(*gather((np.frombuffer(digest, np.uint8), np.array(sizes))), strict=True)
    if np.ptp(digests, axis=0).any():
        raise InputError(
            "The hosts were asked for different jobs. After jax.distributed.initialize(), every "
            "process must make the same call; for separate jobs, do not initialize it."
        )
    return np.min(offers, axis=0).tolist()


def share_tiles(
    run: Callable[[int], T],
    merge: Callable[[T, T], T],
    span: range,
    unit: str,
    progress: bool | None,
) -> Generator[tuple[int, T], None, None]:
    """Run the tiles that start at each number in `span`, and yield the same on every host.

    Each item says how far the job has now got, and merges the tiles that took it there. So that all
    hosts take equal turns, `run` may be called past the end, where it must add nothing.
    """
    hosts, host = jax.process_count(), jax.process_index()
    stride, offset = span.step * hosts, span.start + span.step * host
    (group,) = agree({}, _TILES_PER_ROUND * workers()) if hosts > 1 else (1,)
    shown = progress if host == 0 else False
    parts = run_tiles(lambda at: run(offset + at), span.stop - span.start, stride, unit, shown)
    with contextlib.closing(parts):
        for first in range(span.start, span.stop, stride * group):
            mine = functools.reduce(merge, itertools.islice(parts, group))
            yield min(first + stride * group, span.stop), functools.reduce(merge, gather(mine))
        next(parts, None)  # lets the progress bar finish
