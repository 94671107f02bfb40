"""`sweep`: any function of a model over a grid of parameter values."""

import contextlib
import functools
import math
import os
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core import hosts, storage
from ..core.checkpoints import Checkpoint
from ..core.devices import memory_per_worker, on_each_device, workers
from ..core.errors import InputError, require_memory
from ..core.kernels import host_jit
from ..core.model import Model, check, declaration_of, in_domain, is_static, parameters, value_of
from ..core.results import Result, Variable
from ..core.tracing import Packed, Staged, equations, is_plain_call, nan_unless
from .lanes import best_batch

if TYPE_CHECKING:
    import xarray

_TILE_BYTES = 2**28  # for the largest array in a tile; a tile holds a few such at once
_TILE_SIZES = (1024, 128, 64, 8, 1)  # few, so that a grid of a new size rarely compiles
_TILE_STEP, _LARGEST_TILE = 512, 8192


def sweep(
    function: Callable[[Any], Any],
    model: Model,
    /,
    *,
    progress: bool | None = None,
    checkpoint: str | os.PathLike | None = None,
    **grid: Any,
) -> "xarray.DataArray | xarray.Dataset":
    """Evaluate `function(model)` at every combination of the values in `grid`.

    One array gives a DataArray. A dict, a result or a gradient gives a Dataset. A point that
    fails, or lies outside a domain, is NaN; `attrs["failed"]` counts those, and a warning says so.
    With `checkpoint`, a file keeps the finished points, and the same call carries on from them.
    """
    if not (callable(function) and isinstance(model, Model)):
        raise InputError("sweep takes a function and then a model: sweep(f, model, name=values).")
    if not is_plain_call(model, grid):
        raise InputError("sweep returns xarray objects, so it cannot be traced. Use jax.vmap.")
    model = model.replace(**{name: x for name, x in grid.items() if np.ndim(x) == 0})
    axes = {name: _axis(model, name, x) for name, x in grid.items() if np.ndim(x)}
    if not axes:
        raise InputError("sweep needs a list of values for a parameter, such as tau_u=[1, 5].")
    check(model)
    data = _sweep(function, model, axes, progress, checkpoint).transpose(*axes, ...)
    failed, points = int(data["_failed"].sum()), data["_failed"].size
    if failed:
        first = data["_failed"].isel(data["_failed"].argmax(...))
        where = ", ".join(f"{name}={first[name].item()}" for name in axes)
        warnings.warn(
            f"{failed:,} of {points:,} points failed and are NaN. The first is {where}; "
            "call the function there to see why.",
            RuntimeWarning,
            stacklevel=2,
        )
    data = data.drop_vars("_failed")
    result = data["_value"].rename("value") if "_value" in data else data
    return result.assign_attrs(storage.metadata(model, result="sweep", failed=failed))


def _axis(model: Model, name: str, values: Any) -> np.ndarray:
    axis = np.asarray(values)
    if axis.ndim != 1 or not axis.size:
        raise InputError(f"{name} needs a flat list of values, not one of shape {axis.shape}.")
    if _is_compiled_in(model, name, axis):
        for value in axis.tolist():
            model.replace(**{name: value})
        return np.array([math.inf if value is None else value for value in axis.tolist()])
    if axis.dtype.kind not in "fiu":
        raise InputError(f"{name} needs numbers, not {values!r}.")
    if declaration_of(model, name).ndim:
        raise InputError(
            f"{name} is an array. Sweep its elements, as in **{{'{name}[0]': values}}."
        )
    return axis.astype(float)


def _is_compiled_in(model: Model, name: str, axis: np.ndarray) -> bool:
    return is_static(model, name) or (type(value_of(model, name)) is int and axis.dtype.kind == "i")


def _sweep(
    function: Callable,
    model: Model,
    axes: dict[str, np.ndarray],
    progress: bool | None,
    checkpoint: Any,
) -> "xarray.Dataset":
    import xarray

    for name, axis in axes.items():
        if _is_compiled_in(model, name, axis):
            rest = {other: values for other, values in axes.items() if other != name}
            parts = [
                _sweep(
                    function,
                    model.replace(**{name: x}),
                    rest,
                    progress,
                    checkpoint and f"{checkpoint}.{name}={x}",
                )
                for x in axis.tolist()
            ]
            # Unlabelled axes may differ in length too, as paths do between horizons.
            uneven = {x for part in parts for x, n in part.sizes.items() if n != parts[0].sizes[x]}
            parts = [part.assign_coords({x: part[x].values for x in uneven}) for part in parts]
            return xarray.concat(parts, name, join="outer").assign_coords({name: axis})

    shape = tuple(map(len, axes.values()))
    total = math.prod(shape)
    packed, possible = Packed(model), {name: x for name, x, _ in parameters(model)} | axes
    labels: dict[str, Any] = {}
    own_axes: dict[str, tuple[str, ...]] = {}

    def at_point(packed: Packed[Model], values: jax.Array) -> OrderedDict:
        moved = packed.unpack().replace(**dict(zip(axes, values, strict=True))).ready_for(possible)
        variables = _variables(function(moved), labels)
        for name in variables.keys() & axes.keys():
            variables[f"{name}_value"] = variables.pop(name)
        own_axes.update({name: x.axes for name, x in variables.items()})
        found = OrderedDict((name, jnp.asarray(x.values, float)) for name, x in variables.items())
        return nan_unless(_in_domain(Packed(moved)), found)

    program = Staged(at_point, packed, np.zeros(len(axes)))
    examples = program.shapes()
    size = 8 * total * sum(x.size for x in examples.values())
    require_memory(2 * size, f"A sweep of {total:,} points", "Use a coarser grid or fewer outputs.")

    results = _evaluate(program, packed, axes, progress, checkpoint)
    failed = np.any([np.isnan(x).reshape(total, -1).any(1) for x in results.values()], axis=0)
    data = {
        name: ((*axes, *own_axes.get(name, ())), x.reshape(shape + x.shape[1:]))
        for name, x in (results | {"_failed": failed}).items()
    }
    return xarray.Dataset(data, axes | labels)


@jax.jit  # every sweep traces its function again, but need not trace this
def _in_domain(packed: Packed[Model]) -> jax.Array:
    return in_domain(packed.unpack())


def _evaluate(
    program: Staged,
    packed: Packed[Model],
    axes: dict[str, np.ndarray],
    progress: bool | None,
    path: Any,
) -> dict[str, np.ndarray]:
    """The program's outputs at every point of the grid, which is flattened to the first axis."""
    shape = tuple(map(len, axes.values()))
    total, outputs = math.prod(shape), program.shapes()
    settings = {"job": "sweep", "outputs": list(outputs)}
    if path is not None or jax.process_count() > 1:
        grid = [[name, storage.digest(axis)] for name, axis in axes.items()]
        settings |= storage.summary(packed.unpack()) | {"grid": grid}
    (tile,) = hosts.agree(settings, _tile_size(program, total))
    examples = (np.zeros((tile, len(axes))),)
    kernel = on_each_device(host_jit(_tile), (program, packed), examples, (), -(-total // tile))

    def run(first: int) -> tuple[np.ndarray, list]:
        numbers = np.arange(first, first + tile).clip(max=total - 1)
        indices = np.unravel_index(numbers, shape or (1,))
        points = np.array([axis[i] for axis, i in zip(axes.values(), indices, strict=False)])
        found = kernel(first // (tile * jax.process_count()), points.T.reshape(tile, len(axes)))
        return numbers, list(found.values())

    checkpoint, keys = Checkpoint(path, settings), [f"output_{i}" for i in range(len(outputs))]
    blank = {
        key: np.zeros((total, *x.shape)) for key, x in zip(keys, outputs.values(), strict=True)
    }
    state = checkpoint.resume(blank | {"done": np.array(0)})
    results, done = [state[key] for key in keys], int(state["done"])
    # A function has no name that outlives its process, so it is known by what it computes.
    for numbers, found in map(run, {0, max(done - tile, 0)} if done else ()):
        for kept, again in zip(results, found, strict=True):
            if not np.allclose(
                kept[numbers][numbers < done], again[numbers < done], 1e-7, 1e-12, True
            ):
                raise checkpoint.refuse("the function gave other values there")

    def join(*parts: Any) -> Any:
        return jax.tree.map(lambda *x: np.concatenate(x), *parts)

    parts = hosts.share_tiles(run, join, range(done, total, tile), "points", progress)
    with contextlib.closing(parts):
        for done, (numbers, found) in parts:
            for kept, new in zip(results, found, strict=True):
                kept[numbers] = new
            checkpoint.keep(state | {"done": np.array(done)}, last=done == total)
    return dict(zip(outputs, results, strict=True))


def _tile(fixed: tuple[Staged, Packed[Model]], points: jax.Array) -> OrderedDict:
    program, packed = fixed
    batch = best_batch(program.program.jaxpr)
    if batch is None or batch >= len(points):
        return jax.vmap(lambda point: program(packed, point))(points)
    return jax.lax.map(lambda point: program(packed, point), points, batch_size=batch)


@functools.lru_cache(64)
def _largest_array(program: Any) -> int:
    avals = (atom.aval for step in equations(program.jaxpr) for atom in step.outvars)
    return 8 * max((getattr(aval, "size", 1) for aval in avals), default=1)


def _tile_size(program: Staged, total: int) -> int:
    largest = _largest_array(program.program)
    room = min(_TILE_BYTES, memory_per_worker() // 32)
    most, threads = room // largest, workers() * jax.process_count()
    if min(most, total // threads) < _TILE_SIZES[0]:
        most = min(most, max(total // threads, min(8 * total, 128)))
        return next((size for size in _TILE_SIZES if size <= most), 1)
    # A large grid is cut into equal shares, as long as possible: neighbours warm each other up.
    most = min(most, _LARGEST_TILE) // _TILE_STEP
    tiles = threads * math.ceil(total / (threads * most * _TILE_STEP))
    return _TILE_STEP * math.ceil(total / (tiles * _TILE_STEP))


def _variables(found: Any, labels: dict[str, Any]) -> dict[str, Variable]:
    """Whatever a user's function returned, as named arrays. A result's labels go in `labels`."""
    if isinstance(found, Result):
        labels.update(found.coordinates())
        return found.variables()
    if isinstance(found, Model):
        found = {f"d_{name}": x for name, x, _ in parameters(found) if isinstance(x, jax.Array)}
    named = found if isinstance(found, Mapping) else {"_value": found}
    try:
        arrays = {str(name): jnp.asarray(x, float) for name, x in named.items()}
    except (TypeError, ValueError):
        arrays = {}
    if not arrays:
        raise InputError(f"sweep's function must return numbers or a dict of them, not {found!r}.")
    return {
        name: Variable(tuple(f"{name.lstrip('_')}_{i}" for i in range(x.ndim)), x)
        for name, x in arrays.items()
    }
