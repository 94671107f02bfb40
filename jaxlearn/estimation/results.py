"""The result of `fit`, and the questions that can be asked of it next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np

from ..core.errors import ConvergenceError
from ..core.model import Model, value_of
from ..core.plotting import Curve, Panel
from ..core.results import Result, Variable
from ..core.tables import Table
from . import profiles, resampling
from .information import information
from .protocol import Likelihood, hook
from .search import Starts, Summit
from .surface import Surface

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ERRORS = ("clustered", "classical")


class Fit(Result):
    """Maximum likelihood estimates, with their standard errors and the search's own report."""

    model: Model
    """The model at the estimates."""
    estimates: dict[str, Any]
    stderr: dict[str, Any]
    """By name, of the kind that `errors` says; NaN on a bound, or if not identified."""
    classical_stderr: dict[str, Any]
    covariance: np.ndarray
    """Its rows are the `labels`."""
    log_likelihood: float
    cluster_log_likelihood: np.ndarray
    n_obs: float
    converged: bool
    residual: float
    """The projected gradient, as the distance left to the maximum in classical standard errors."""
    start_values: np.ndarray
    """The log likelihood where each start ended."""
    starts_agreeing: int
    free: tuple[str, ...] = eqx.field(static=True)
    labels: tuple[str, ...] = eqx.field(static=True)
    """A name for each estimated number."""
    errors: str = eqx.field(static=True)
    active_bounds: tuple[str, ...] = eqx.field(static=True)
    unidentified: tuple[tuple[str, ...], ...] = eqx.field(static=True)
    """For each direction in which the likelihood is flat, the parameters that move along it."""
    message: str = eqx.field(static=True)
    _maximum: resampling.Maximum = eqx.field(static=True)

    def __init__(
        self, surface: Surface, summit: Summit, errors: str, starts: Starts, n_obs: float
    ) -> None:
        point, space, known = summit.point, surface.space, information(surface, summit)
        self.model, self.free = surface.model_at(point.position), surface.free
        self.labels, self.errors = tuple(space.labels()), errors

        def by_name(values: np.ndarray) -> dict[str, Any]:
            return {name: x[()] for name, x in space.named(values).items()}

        def among(chosen: np.ndarray) -> tuple[str, ...]:
            return tuple(self.labels[i] for i in np.flatnonzero(chosen))

        self.estimates = {name: np.asarray(value_of(self.model, name))[()] for name in self.free}
        self.covariance = getattr(known, errors)
        self.stderr = by_name(np.sqrt(np.diag(self.covariance)))
        self.classical_stderr = by_name(np.sqrt(np.diag(known.classical)))
        self.log_likelihood, self.cluster_log_likelihood = point.value, point.clusters
        self.n_obs = n_obs
        self.converged, self.residual = summit.trouble is None, summit.residual
        self.start_values, self.starts_agreeing = summit.start_values, summit.starts_agreeing
        self.active_bounds = among(surface.on_bound(point.position))
        self.unidentified = tuple(map(among, known.ridges))
        self.message = _message(summit, self.active_bounds)
        self._maximum = resampling.Maximum(surface, summit, self.model, starts)

    @property
    def data(self) -> Any:
        return self._maximum.surface.data

    @property
    def n_clusters(self) -> int:
        return len(self.cluster_log_likelihood)

    @property
    def n_parameters(self) -> int:
        return len(self.labels)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.n_parameters * np.log(self.n_obs) - 2 * self.log_likelihood

    @property
    def cautions(self) -> list[str]:
        """What a reader of the standard errors must be told."""
        notes = [
            f"The data do not identify {names[0]}."
            if len(names) == 1
            else f"The data do not tell {', '.join(names[:-1])} and {names[-1]} apart."
            for names in dict.fromkeys(self.unidentified)
        ]
        if self.errors == "clustered" and self.n_clusters <= self.n_parameters:
            notes.append(
                f"{self.n_clusters} clusters are too few for clustered standard errors of "
                f'{self.n_parameters} parameters; errors="classical" needs none.'
            )
        return notes

    def bootstrap(
        self, draws: int = 200, *, seed: int = 0, progress: bool | None = None
    ) -> resampling.Refits:
        """Refit to `draws` samples of whole clusters, drawn with replacement."""
        return resampling.bootstrap(self.certified(), draws, seed, progress)

    def recover(
        self, draws: int = 100, *, seed: int = 0, progress: bool | None = None
    ) -> resampling.Refits:
        """Simulate data of the same design from the estimates, and refit, `draws` times."""
        return resampling.recover(self.certified(), self.errors, draws, seed, progress)

    def profile(self, name: str, values: Sequence[float] | None = None) -> profiles.Profile:
        """The highest log likelihood with one parameter held at each of `values`."""
        return profiles.profile(self.certified(), name, values)

    def holdout(
        self, share: float = 0.3, *, after: int | None = None, seed: int = 0
    ) -> profiles.Holdout:
        """Refit without a share of the clusters, or periods `after` a count, and score those."""
        return profiles.holdout(self.certified(), share, after, seed)

    def predict(self) -> Result:
        """Actual beside predicted behaviour, at the estimates."""
        return hook(self.model, "predict", self.data)

    def certified(self) -> resampling.Maximum:
        """What further inference starts from, once it is known to be a maximum."""
        if not self.converged:
            raise ConvergenceError(f"This needs a fit that converged. {self.message}")
        return self._maximum

    def rows(self) -> list[tuple[str, float, float]]:
        """The label, estimate and standard error of each estimated number."""
        columns = (
            np.concatenate([[], *(np.ravel(x[name]) for name in self.free)])
            for x in (self.estimates, self.stderr)
        )
        return list(zip(self.labels, *columns, strict=True))

    def variables(self) -> dict[str, Variable]:
        numbers = np.array([row[1:] for row in self.rows()]).reshape(-1, 2).T
        totals = "log_likelihood n_obs n_clusters aic bic converged residual starts_agreeing"
        return {
            "estimate": Variable(("parameter",), numbers[0]),
            "stderr": Variable(("parameter",), numbers[1]),
            "covariance": Variable(("parameter", "other"), self.covariance),
        } | {name: Variable((), getattr(self, name)) for name in totals.split()}

    def coordinates(self) -> dict[str, Any]:
        return {"parameter": np.array(self.labels, str)}

    def settings(self) -> dict[str, Any]:
        return {"errors": self.errors, "message": self.heading()}

    def heading(self) -> str:
        return " ".join([self.message, *self.cautions])

    def tables(self) -> list[Table]:
        totals = (self.log_likelihood, self.aic, self.bic)
        return [
            Table(("parameter", "estimate", f"{self.errors} error"), self.rows()),
            Table(
                ("log likelihood", "AIC", "BIC", "observations", "clusters"),
                [(*(f"{x:.3f}" for x in totals), f"{self.n_obs:,.10g}", self.n_clusters)],
            ),
        ]

    def panels(self) -> dict[str, Panel]:
        starts = np.arange(len(self.start_values))
        return {"log likelihood": Panel("Start", starts, [Curve("", self.start_values)])}

    def plot(self, ax: "Axes | None" = None, *, show: str | Sequence[str] | None = None) -> "Axes":
        """Actual against predicted behaviour; if the model has none, where each start ended."""
        if getattr(type(self.model), "predict", Likelihood.predict) is Likelihood.predict:
            return super().plot(ax, show=show)
        return self.predict().plot(ax, show=show)


def _message(summit: Summit, active_bounds: Sequence[str]) -> str:
    found = (
        f"A maximum, reached from {summit.starts_agreeing} of {len(summit.start_values)} starts."
    )
    parts = [
        f"No maximum was certified: {summit.trouble}." if summit.trouble else found,
        "It lies at a jump in the likelihood, so it has no standard errors." * summit.at_a_jump,
        f"On a bound: {', '.join(active_bounds)}." * bool(active_bounds),
    ]
    return " ".join(filter(None, parts))
