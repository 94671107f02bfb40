"""Run the tiles of a long job on every core, in bounded memory, with a progress bar."""

import collections
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax
from tqdm import tqdm

from .devices import workers
from .kernels import chosen_device

T = TypeVar("T")
_QUIET_SECONDS = 2.0


def run_tiles(
    run: Callable[[int], T],
    total: int,
    size: int,
    unit: str,
    progress: bool | None,
    per_core: int = 1,
) -> Generator[T, None, None]:
    """Yield `run(first)` for `first` = 0, `size`, ... below `total`, in order.

    `run` must wait for its result. On Ctrl-C or an error, tiles that have not begun are dropped.
    By default the bar appears only once the job has taken a while.
    """
    if 0 < total <= size and not progress:
        yield run(0)
        return
    device = chosen_device()

    def in_thread(first: int) -> T:
        with jax.default_device(device):  # each thread has its own choice
            return run(first)

    firsts, threads = range(0, total, size), per_core * workers()
    pending: collections.deque[Future[T]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    delay = 0 if progress else _QUIET_SECONDS
    bar = tqdm(
        total=total, unit=f" {unit}", unit_scale=True, delay=delay, disable=progress is False
    )
    try:
        for done, first in enumerate(firsts):
            ahead = firsts[done + len(pending) : done + 2 * threads]
            pending.extend(pool.submit(in_thread, later) for later in ahead)
            result = pending.popleft().result()
            bar.update(min(size, total - first))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)
        bar.close()
