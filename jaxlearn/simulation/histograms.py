"""Counts of paths in bins, which merge exactly, and the quantiles that they give."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError

_OCTAVES = 16
_BITS = 6  # 64 bins to an octave
_SIDE = _OCTAVES << _BITS
_MAX_EDGES = 10**5


class Bins(eqx.Module):
    """Bins for one output. The first and the next to last are open ends, and the last holds NaN."""

    @property
    @abc.abstractmethod
    def size(self) -> int: ...

    @abc.abstractmethod
    def place(self, values: jax.Array) -> jax.Array:
        """The bin of each number that is not NaN, with axes `[row, ..., path]`."""

    def add(self, counts: jax.Array, values: jax.Array, used: jax.Array) -> jax.Array:
        """Count the `used` paths into `counts`, which has axes `[row, ..., bin]`."""
        values = values.astype(float)
        bins = jnp.where(jnp.isnan(values), self.size - 1, self.place(values))
        cells = jnp.arange(0, counts.size, self.size).reshape(*counts.shape[:-1], 1) + bins
        ones = jnp.broadcast_to(used, cells.shape).astype(counts.dtype)
        flat = counts.ravel().at[cells.ravel()].add(ones.ravel(), mode="promise_in_bounds")
        return flat.reshape(counts.shape)


class Edges(Bins):
    """A user's bins. Each holds its lower edge."""

    edges: Any

    @classmethod
    def checked(cls, name: str, edges: Any) -> Self:
        array = np.asarray(edges)
        ordered = array.dtype.kind in "fiu" and array.ndim == 1 and (np.diff(array * 1.0) > 0).all()
        if not (ordered and 2 <= len(array) <= _MAX_EDGES):
            raise InputError(
                f"bins[{name!r}] must list from 2 to {_MAX_EDGES:,} edges in rising order, as "
                "np.linspace(-1, 1, 21) does."
            )
        return cls(array.astype(float))

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def place(self, values: jax.Array) -> jax.Array:
        return jnp.searchsorted(self.edges, values, "right", method="scan_unrolled")


class Sketch(Bins):
    """Bins that are `scale` / 64 wide at `centre`, and twice as wide with each doubling beyond."""

    centre: Any
    scale: Any
    """Both have axes `[row, ...]`."""
    SIZE: ClassVar = 2 * _SIDE + 3

    @classmethod
    def around(cls, sample: np.ndarray) -> Self:
        """Bins to suit some paths. They are round numbers, so that every machine picks the same."""
        finite = np.where(np.isfinite(sample), sample, 0).astype(float)
        least, low, middle, high, most = np.quantile(
            finite, np.linspace(0, 1, 5), 0, method="lower"
        )
        spreads = (high - low) / 2, (most - least) / 4, np.maximum(abs(middle), 1) / 64
        spread = np.select([x > 1e-14 * abs(middle) + 1e-300 for x in spreads], spreads)
        # The odd offsets keep round spreads and centres, such as 1/2, away from a tie.
        scale = 2 ** np.floor(np.log2(spread) + 0.3)
        return cls(scale * np.floor(middle / scale + 0.47), scale)

    @property
    def size(self) -> int:
        return self.SIZE

    def place(self, values: jax.Array) -> jax.Array:
        distance = (values - self.centre[..., None]) * (1 / self.scale[..., None])
        # A float's leading bits are a piecewise linear logarithm.
        bits = (1 + abs(distance)).view(jnp.int64) - np.float64(1).view(np.int64)
        steps = jnp.minimum(bits >> (52 - _BITS), _SIDE)
        return jnp.where(distance < 0, _SIDE - steps, _SIDE + 1 + steps)

    def ends(self, bins: np.ndarray) -> np.ndarray:
        """The lower and the upper edge of a bin for each row and entry."""
        steps = np.array([bins, bins + 1]) - (_SIDE + 1)
        octave, within = np.divmod(abs(steps), 1 << _BITS)
        distance = np.where(abs(steps) > _SIDE, np.inf, 2.0**octave * (1 + within / 2**_BITS) - 1)
        return self.centre + self.scale * np.copysign(distance, steps)


class Histogram(NamedTuple):
    bins: Any
    counts: Any
    """With axes `[row, ..., bin]`."""


def quantile(
    histogram: Histogram, level: float, mean: Any, variance: Any, whole: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The least value that a share `level` of paths do not exceed, and a bound on its error."""
    sketch, counts = jax.device_get(histogram)
    below = counts.cumsum(-1)
    paths = below.flat[-1]
    rank = np.clip(np.ceil(level * paths * (1 - 1e-15)), 1, paths)
    bins = np.minimum((below < rank).sum(-1), sketch.size - 2)
    inside, through = (np.take_along_axis(x, bins[..., None], -1)[..., 0] for x in (counts, below))
    low, high = sketch.ends(bins)
    with np.errstate(all="ignore"):
        if whole:
            low, high = np.ceil(low), np.floor(high)
        else:  # Cantelli's inequality closes the open bins, and makes a constant exact
            sd, above = np.sqrt(np.where(np.isfinite(variance), variance, np.nan)), paths - rank
            low = np.fmax(low, mean - sd * np.sqrt(above / rank))
            high = np.fmin(high, mean + sd * np.sqrt((rank - 1) / (above + 1)))
        share = 1 - (through - rank + 0.5) / inside
        value = np.where(np.isfinite(high - low), low + share * (high - low), low + high)
        value = np.where(counts[..., -1] > 0, np.nan, value.round() if whole else value)
        return value, np.where(np.isinf(value), np.inf, np.maximum(high - value, value - low))
