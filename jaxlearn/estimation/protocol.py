"""What `fit` asks of a model and of its data. Only `log_likelihood` is required."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np

from ..core.errors import InputError
from ..core.model import Model, parameters
from ..core.results import Result


class Data(eqx.Module):
    """Observations in independent clusters, each made of one or more subjects."""

    @property
    @abc.abstractmethod
    def n_obs(self) -> float:
        """How many observations the likelihood scores."""

    def by_cluster(self, values: jax.Array) -> jax.Array:
        """Add up one value per subject into one per cluster."""
        return values

    def shares(self, count: int) -> Sequence[Self]:
        """Up to `count` parts of one shape, for as many cores; worth it only for large data.

        Each part has every cluster, and their log likelihoods add up to the whole's.
        """
        return [self]

    def excerpts(self) -> Sequence[Self]:
        """Parts like the shares that together hold a small sample, if the data are large."""
        return []

    def first_periods(self, periods: int) -> Self:
        """The same subjects and clusters, without what came after this many periods."""
        raise InputError(f"{type(self).__name__} has no periods to hold out. Hold out clusters.")


class Rows(Data):
    """Data with a subject in each row, and a number for each row's cluster."""

    cluster: jax.Array
    n_clusters: int = eqx.field(static=True)

    def by_cluster(self, values: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(values, self.cluster, self.n_clusters)

    def _group(self, name: str, labels: Any, rows: int) -> None:
        """For a constructor. Without labels, each row is a cluster."""
        labels = np.arange(rows) if labels is None else np.asarray(labels)
        if labels.shape != (rows,):
            raise InputError(f"{name} needs a label for each of {rows} rows, not {labels.shape}.")
        codes = numbered(name, labels)
        self.cluster, self.n_clusters = jax.device_put(codes), int(codes.max()) + 1


def numbered(name: str, labels: np.ndarray) -> np.ndarray:
    """Labels as numbers from 0, in their sorted order."""
    if (labels != labels).any() or (labels.dtype == object and any(x is None for x in labels)):
        raise InputError(f"{name} has a missing label.")
    sortable = labels.astype(str) if labels.dtype == object else labels
    return np.unique(sortable, return_inverse=True)[1]


class Likelihood(Model):
    """An optional base for a model that is fitted, which lets it guide the search."""

    estimated: ClassVar[Sequence[str]] = ()
    """The parameters that `fit` frees unless told otherwise; every real one if this is empty."""

    @abc.abstractmethod
    def subject_log_likelihood(self, data: Any) -> jax.Array:
        """One value per subject. A subject belongs to one latent class throughout."""

    def log_likelihood(self, data: Any) -> jax.Array:
        """One value per cluster."""
        values = self.subject_log_likelihood(data)
        return data.by_cluster(values) if isinstance(data, Data) else values

    def addresses(self, free: Sequence[str] | None) -> Sequence[str]:
        """The parameters to estimate, given `fit`'s argument `free`."""
        return (self.estimated or real_parameters(self)) if free is None else free

    def prepare(self, data: Any, free: Sequence[str]) -> tuple[Self, Any]:
        """The model and data to search with. Runs once, on the host, and may refuse bad input."""
        return self, data

    def starting_values(self, data: Any, free: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        """Promising starts, such as nested models, each naming any of the free parameters."""
        return ()

    def search_bounds(self, free: Sequence[str]) -> Mapping[str, tuple[Any, Any]]:
        """Default `bounds=` where they are narrower than a parameter's domain; `None` is no end."""
        return {}

    def ceilings(self) -> Mapping[str, Any]:
        """Upper limits that depend on other parameters, for parameters whose lower limit is 0."""
        return {}

    def tied(self) -> Mapping[str, Any]:
        """Parameters that follow from the others during a search, and their values."""
        return {}

    def has_relabellings(self) -> bool:
        """Whether some estimates can be swapped with no change in fit, as latent classes can."""
        return False

    def in_order(self, free: Sequence[str]) -> Self:
        """The one to report among relabellings that fit equally well."""
        return self

    def has_jumps(self) -> bool:
        """Whether the likelihood jumps, so that a maximum need not have a zero gradient."""
        return False

    def sample(self, data: Any, seed: int) -> Any:
        """New data drawn from this model, with the design and the shapes of `data`."""
        raise InputError(f"{type(self).__name__} cannot draw data: it has no sample(data, seed).")

    def predict(self, data: Any) -> Result:
        """Actual beside predicted behaviour."""
        raise InputError(f"{type(self).__name__} has no predict(data) to plot.")


def real_parameters(model: Model) -> list[str]:
    return [name for name, x, kind in parameters(model) if kind and eqx.is_inexact_array(x)]


def hook(model: Model, name: str, *arguments: Any) -> Any:
    """Call a method of `Likelihood`; a model with only `log_likelihood` gets the default."""
    if isinstance(model, Likelihood):
        return getattr(model, name)(*arguments)
    if name == "addresses":
        return real_parameters(model) if arguments[0] is None else arguments[0]
    if name == "subject_log_likelihood":
        return model.log_likelihood(*arguments)  # type: ignore[attr-defined]
    return getattr(Likelihood, name)(model, *arguments)
