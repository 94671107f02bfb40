"""A log likelihood as a function of the free parameters' coordinates, compiled once."""

import copy
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.coordinates import Coordinates
from ..core.devices import workers
from ..core.errors import InputError, LimitError
from ..core.kernels import host_jit
from ..core.loops import stored
from ..core.model import Model, check, in_domain, value_of
from ..core.tracing import Packed, is_plain_call, nan_unless
from .protocol import Data, hook

MAX_FREE = 500


class Point(NamedTuple):
    """The log likelihood and its first derivatives at one position."""

    position: np.ndarray
    value: float
    slope: np.ndarray
    clusters: np.ndarray
    """Each cluster's log likelihood, whatever its weight."""
    scores: np.ndarray
    """Their derivatives, `[coordinate, cluster]`."""
    values: np.ndarray
    """The free parameters' values."""
    jacobian: np.ndarray
    """Their derivatives, `[coordinate, parameter]`."""

    def weighted(self, weights: np.ndarray | None) -> "Point":
        """This point with each cluster counted as often as `weights` says."""
        if weights is None:
            return self
        used = weights > 0  # a cluster that is left out may be impossible
        with np.errstate(invalid="ignore"):
            slope = self.scores[:, used] @ weights[used]
            return self._replace(value=self.clusters[used] @ weights[used], slope=slope)

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value + abs(self.slope).sum()))


class Placement(eqx.Module):
    """How a position sets a model's parameters."""

    model: Model
    space: Coordinates
    capped: tuple[str, ...] = eqx.field(static=True)
    """Parameters whose coordinate stands for a share of their ceiling."""

    def model_with(self, values: Any) -> Model:
        named = self.space.named(values)
        model = self.model.replace(**{k: x for k, x in named.items() if k not in self.capped})
        for name in self.capped:
            model = model.replace(**{name: named[name] * hook(model, "ceilings")[name]})
        tied = hook(model, "tied")
        return model.replace(**tied) if tied else model

    def position(self, model: Model) -> np.ndarray:
        named = {name: np.asarray(value_of(model, name)) for name in self.space.names}
        for name in self.capped:
            named[name] = named[name] / np.maximum(hook(model, "ceilings")[name], 1e-300)
        return self.space.nearest(named)


class Surface:
    """Call it with a position, and any weights for the clusters, to get a `Point`."""

    excerpt: "Surface | None"
    """For large data, the surface of a small sample. The other clusters have likelihood 1."""

    def __init__(
        self, model: Model, data: Any, free: str | Sequence[str] | None, bounds: Mapping | None
    ) -> None:
        if not (isinstance(model, Model) and hasattr(model, "log_likelihood")):
            raise InputError(
                "fit takes a jl.Model with a log_likelihood(data) method, and then the data; "
                f"not a {type(model).__name__}."
            )
        if not is_plain_call(model, data):
            raise InputError("fit runs on the host, so it cannot be used inside jit, vmap or grad.")
        check(model)
        self.data, self.bounds = _as_pytree(data), dict(bounds or {})
        free = [free] if isinstance(free, str) else free
        self.model, self.prepared = hook(
            model, "prepare", self.data, hook(model, "addresses", free)
        )
        self.free = tuple(hook(self.model, "addresses", free))  # a shape may come from the data

        ceilings = {k: x for k, x in hook(self.model, "ceilings").items() if np.isfinite(x).all()}
        capped = tuple(k for k in ceilings if k in self.free and k not in self.bounds)
        usual = {
            k: x for k, x in hook(self.model, "search_bounds", self.free).items() if k in self.free
        }
        self.space = Coordinates(
            self.model, self.free, usual | dict.fromkeys(capped, (0, 1)) | self.bounds
        )
        self.limits = self.space.limits()
        if (size := self.limits.shape[1]) > MAX_FREE:
            raise LimitError(f"fit can estimate {MAX_FREE} numbers at once, not {size:,}.")
        self.placement = Placement(self.model, self.space, capped)

        data, divisible = self.prepared, isinstance(self.prepared, Data)
        shares, excerpts = (data.shares(workers()), data.excerpts()) if divisible else ([data], [])
        whole, *parts = _kernels(self.placement, [data, *shares, *excerpts])
        self._whole, self._shares = [whole], parts[: len(shares)]
        self._thread, self.excerpt = threading.get_ident(), None
        if excerpts:
            self.excerpt = small = copy.copy(self)
            small._whole = small._shares = parts[len(shares) :]

    def __call__(self, position: np.ndarray, weights: np.ndarray | None = None) -> Point:
        # Another thread is one of several climbs, which already fill the cores.
        alone = threading.get_ident() == self._thread
        first, *others = self._shares if alone else self._whole
        rest = (_pool().map if alone else map)(lambda kernel: kernel(position), others)
        rows, size = first(position), len(position)
        with np.errstate(invalid="ignore"):
            clusters = sum((x[:, size:] for x in rest), rows[:, size:])
            total = clusters.sum(1)
        values, jacobian = rows[0, :size], rows[1:, :size]
        point = Point(position, total[0], total[1:], clusters[0], clusters[1:], values, jacobian)
        return point.weighted(weights)

    def model_at(self, position: np.ndarray) -> Model:
        return self.placement.model_with(self.space.exact_values(position))

    def on_bound(self, position: np.ndarray) -> np.ndarray:
        return (position <= self.limits[0]) | (position >= self.limits[1])


def _as_pytree(data: Any) -> Any:
    if hasattr(data, "select_dtypes"):
        return {name: x.to_numpy() for name, x in data.select_dtypes(["number", "bool"]).items()}
    numbers = isinstance(data, list) and all(map(np.isscalar, jax.tree.leaves(data)))
    return np.asarray(data) if numbers or hasattr(data, "to_numpy") else data


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers())


def _kernels(placement: Placement, parts: Sequence) -> list[Callable[[np.ndarray], np.ndarray]]:
    """A function of the position for each part of the data. Parts of one shape share their code."""
    # The pytrees are flattened once, since that would cost as much as a small likelihood.
    packed, example = jax.device_put(Packed(placement)), placement.space.limits()[0]

    def kernel(part: Any) -> Callable[[np.ndarray], np.ndarray]:
        leaves, structure = jax.tree.flatten((packed, jax.device_put(Packed(part))))
        compiled = _compile(structure).lower(example, leaves).compile()
        return lambda position: np.asarray(compiled(position, leaves))

    return [*map(kernel, parts)]


@functools.lru_cache(64)
def _compile(structure: Any) -> Any:
    def rows(position: jax.Array, leaves: list) -> jax.Array:
        """The parameters and each cluster's log likelihood; below that, their derivatives."""
        placement, data = (x.unpack() for x in structure.unflatten(leaves))

        def row(position: jax.Array) -> tuple[jax.Array, jax.Array]:
            # Unless they are stored, XLA works out the parameters again for each cluster.
            model = placement.model_with(stored(placement.space.traced_values(position)))
            clusters = jnp.atleast_1d(model.log_likelihood(data))
            if clusters.ndim > 1:
                raise InputError(
                    f"log_likelihood must give one value per cluster, not shape {clusters.shape}."
                )
            values = (jnp.ravel(value_of(model, name)) for name in placement.space.names)
            return (jnp.concatenate([*values, nan_unless(in_domain(model), clusters)]),) * 2

        if not position.size:
            return row(position)[0][None]
        slopes, values = jax.jacfwd(row, has_aux=True)(position)
        return jnp.vstack([values, slopes.T])

    return host_jit.__wrapped__(rows)
