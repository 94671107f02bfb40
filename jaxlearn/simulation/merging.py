"""`merge`: the statistics of several runs, as if they had been one."""

import dataclasses
import functools
import itertools
import json
import os
from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..core import storage
from ..core.errors import InputError
from ..core.model import with_fields
from .histograms import Edges, Histogram, Sketch
from .moments import Moments
from .statistics import Statistics

if TYPE_CHECKING:
    import xarray


def merge(*runs: Any) -> Statistics:
    """Combine results of `monte_carlo`, or their `.nc` files, that differ only in their paths.

    Give them as arguments or in one list. Runs that share a path are refused, since they share
    its random numbers; `first_path=` keeps them apart.
    """
    if len(runs) == 1 and isinstance(runs[0], Iterable) and not _is_saved(runs[0]):
        runs = tuple(runs[0])
    if not runs:
        raise InputError("merge was given no runs. If they are files, check the pattern.")
    names = (str(x) if isinstance(x, str | os.PathLike) else f"run {i}" for i, x in enumerate(runs))
    parts = ((name, _as_statistics(name, run)) for name, run in zip(names, runs, strict=True))
    first_name, total = next(parts)
    settings, owners = _settings(total), [(span, first_name) for span in total.spans]
    for name, part in parts:
        if difference := storage.difference(_settings(part), settings):
            raise InputError(f"{name} cannot be merged into {first_name}: {difference}.")
        owners += [(span, name) for span in part.spans]
        total = _merged(total, part)
    for ((_, end), one), ((start, _), other) in itertools.pairwise(sorted(owners)):
        if start < end:
            raise InputError(
                f"{one} and {other} both hold path {start:,}. Give each run its own first_path."
            )
    total.warn_of_explosions()
    return total


def _is_saved(run: Any) -> bool:
    return isinstance(run, str | os.PathLike) or hasattr(run, "attrs")


def _as_statistics(name: str, run: Any) -> Statistics:
    if _is_saved(run):
        data = run if hasattr(run, "attrs") else storage.load(run)
        run = _from_xarray(data) if data.attrs.get("result") == "Statistics" else None
    if not (isinstance(run, Statistics) and run.recipe):
        raise InputError(f"{name} is not the result of a plain call of jl.monte_carlo.")
    return run


def _from_xarray(data: "xarray.Dataset") -> Statistics:
    about, recipe = data.attrs, json.loads(data.attrs["recipe"])
    kinds, names = tuple(recipe.pop("kinds")), recipe.get("outputs", ())
    counted = {
        (kind, name): Histogram(
            bins(*(data[f"{stem}_{part.name}"].values for part in dataclasses.fields(bins))),
            data[stem].values,
        )
        for kind, bins in (("sketch", Sketch), ("histogram", Edges))
        for name in names
        if (stem := f"_{name}_{kind}") in data
    }
    mean, variance = (
        OrderedDict((name, data[f"{name}_{x}"].values) for name in names)
        for x in ("mean", "variance")
    )
    rows = data.sizes["period"]
    return Statistics(
        model=storage.SavedModel(about["model"], about["parameters"]),
        seed=np.uint64(about["seed"]),
        spans=tuple(map(tuple, json.loads(about["spans"]))),
        periods=int(about["periods"]),
        every=int(about["every"]),
        dtype=about["dtype"],
        regime=about.get("regime"),
        times=data["time"].values if "time" in data.coords else None,
        exploded_paths=data["exploded_paths"].values
        if "exploded_paths" in data
        else np.zeros(rows, int),
        mean=mean,
        variance=variance,
        counted=counted,
        kinds=kinds,
        recipe=storage.Settings(recipe),
    )


def _settings(run: Statistics) -> dict[str, Any]:
    bins = [x for key in sorted(run.counted) for x in jax.tree.leaves(run.counted[key].bins)]
    usual = {
        "regime": run.regime,
        "seed": int(run.seed),
        "periods": run.periods,
        "every": run.every,
    }
    times = None if run.times is None else storage.digest(run.times)
    rest = {"dtype": run.dtype, "times": times, **run.recipe, "bin edges": storage.digest(*bins)}
    return storage.to_json(run.model) | usual | rest


@np.errstate(all="ignore")  # paths that overflow are counted
def _merged(first: Statistics, second: Statistics) -> Statistics:
    def moments(run: Statistics, name: str) -> Moments:
        squares = np.asarray(run.variance[name]) * (run.paths - 1) if run.paths > 1 else 0
        return Moments(run.paths, np.asarray(run.mean[name]), 0, squares)

    def joined(spans: tuple, span: tuple[int, int]) -> tuple:
        touches = spans and spans[-1][1] == span[0]
        return (*spans[:-1], (spans[-1][0], span[1])) if touches else (*spans, span)

    both = {name: moments(first, name).merge(moments(second, name)) for name in first.mean}
    return with_fields(
        first,
        spans=functools.reduce(joined, sorted(first.spans + second.spans), ()),
        exploded_paths=first.exploded_paths + second.exploded_paths,
        mean=OrderedDict((name, x.centre + x.offset) for name, x in both.items()),
        variance=OrderedDict((name, x.squares / (x.count - 1)) for name, x in both.items()),
        counted={
            key: x._replace(counts=x.counts + second.counted[key].counts)
            for key, x in first.counted.items()
        },
    )
