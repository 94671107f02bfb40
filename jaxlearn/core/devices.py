"""The devices of this host."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import psutil

from .kernels import chosen_device, on_cpu


def local_devices() -> list:
    """Every device, unless `jax.default_device` has picked one."""
    chosen = chosen_device()
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def workers() -> int:
    """A thread for each core that this process may use, or two to keep each accelerator busy."""
    if not on_cpu():
        return 2 * len(local_devices())
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_per_worker() -> int:
    """The bytes that each of the `workers` can count on."""
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in local_devices()]
    return (
        min(limits) * len(limits) if all(limits) else psutil.virtual_memory().total
    ) // workers()


def on_each_device(
    function: Any, fixed: Any, examples: tuple, static: tuple, tiles: int
) -> Callable[..., Any]:
    """Compile a jitted `function(fixed, *examples, *static)` for the devices that have work.

    The result, `run(tile, *arguments)`, picks a device by the tile's number and waits for it.
    """
    devices = local_devices()[:tiles]

    def ready(device: Any) -> tuple[Callable, Any]:
        copy = jax.device_put(fixed, device)
        return function.lower(copy, *examples, *static).compile(), copy

    if len(devices) == 1:
        kernels = [(function.lower(fixed, *examples, *static).compile(), fixed)]
    else:
        with ThreadPoolExecutor() as pool:
            kernels = list(pool.map(ready, devices))

    def run(tile: int, *arguments: Any) -> Any:
        kernel, copy = kernels[tile % len(kernels)]
        return jax.device_get(kernel(copy, *arguments))

    return run
