"""Tests between two fits to the same data."""

import dataclasses
import math

import jax
import numpy as np

from ..core.errors import ConvergenceError, InputError, whole_number
from ..core.model import parameters
from ..core.tables import Table
from .information import flat_directions
from .resampling import MAX_DRAWS, Maximum, simulated
from .results import Fit
from .search import each

_DRAWS = 199
_SAME_VALUE = 1e-6


@dataclasses.dataclass(frozen=True, repr=False)
class Test:
    """A test statistic, and how likely one so large is under the null hypothesis."""

    __test__ = False

    statistic: float
    p_value: float
    df: int | None
    method: str

    def _table(self) -> Table:
        return Table(("statistic", "p value"), [(self.statistic, self.p_value)])

    def __repr__(self) -> str:
        return f"{self.method}\n\n{self._table()}"

    def _repr_html_(self) -> str:
        return self._table().html(self.method)


def lr_test(restricted: Fit, full: Fit, *, draws: int | None = None, seed: int = 0) -> Test:
    """The likelihood-ratio test of a fit against one that nests it, given in either order.

    The p value is from the chi-squared distribution, or from an even mixture of two if one
    restriction lies on a bound. Neither holds with several on bounds, or with a parameter that the
    null leaves unidentified; then, or if `draws` is given, data are simulated from the null.
    """
    from scipy.special import chdtrc

    _require_same_data(restricted, full)
    restricted, full = sorted((restricted, full), key=lambda fit: fit.n_parameters)
    df = full.n_parameters - restricted.n_parameters
    statistic = 2 * (full.log_likelihood - restricted.log_likelihood)
    if not df:
        raise InputError(
            "The fits have equally many parameters, so neither nests the other. Use jl.vuong."
        )
    if statistic < -_SAME_VALUE:
        raise InputError(
            "The larger model fits worse. Either it does not nest the other, which calls for "
            "jl.vuong, or its search needs more starts."
        )
    statistic = statistic if statistic > _SAME_VALUE else 0.0
    on_bounds, obstacle = _restrictions_on_bounds(restricted, full)
    if obstacle or draws is not None:
        return _simulated_test(
            restricted.certified(), full.certified(), statistic, df, draws, seed, obstacle
        )
    tails = [
        chdtrc(n, statistic) if n else float(statistic == 0) for n in range(df - on_bounds, df + 1)
    ]
    law = f"an even mixture of chi2({df - 1}) and chi2({df})" if on_bounds else f"chi2({df})"
    return Test(statistic, float(np.mean(tails)), df, f"Likelihood ratio, against {law}.")


def vuong(first: Fit, second: Fit) -> Test:
    """Vuong's test of two models that do not nest, by cluster. A positive z favours the first."""
    _require_same_data(first, second)
    gaps = first.cluster_log_likelihood - second.cluster_log_likelihood
    if len(gaps) < 2 or gaps.std() <= _SAME_VALUE:
        raise InputError(
            "Vuong's test needs clusters on which the two fits differ by varying amounts."
        )
    z = math.sqrt(len(gaps)) * gaps.mean() / gaps.std(ddof=1)
    method = f"Vuong's test on {len(gaps):,} clusters, two-sided; above 0 favours the first fit."
    return Test(z, math.erfc(abs(z) / math.sqrt(2)), None, method)


def _require_same_data(first: Fit, second: Fit) -> None:
    if not (isinstance(first, Fit) and isinstance(second, Fit)):
        raise InputError("A test compares two results of jl.fit.")
    ours, theirs = (jax.tree.leaves(fit.certified().surface.data) for fit in (first, second))
    if (
        first.n_clusters != second.n_clusters
        or len(ours) != len(theirs)
        or not all(
            np.array_equal(x, y, equal_nan=np.asarray(x).dtype.kind == "f")
            for x, y in zip(ours, theirs, strict=True)
        )
    ):
        raise InputError(
            "The two fits are to different data, so their likelihoods cannot be compared."
        )


def _restrictions_on_bounds(restricted: Fit, full: Fit) -> tuple[int, str]:
    """How many restrictions lie on a bound, and any reason that chi-squared laws do not apply."""
    surface = full.certified().surface
    names = [[name for name, _, _ in parameters(fit.model)] for fit in (restricted, full)]
    if names[0] != names[1]:
        return 0, "the models are of different kinds"
    null = surface(surface.placement.position(restricted.model))
    if not np.allclose(null.clusters, restricted.cluster_log_likelihood, 1e-9, _SAME_VALUE):
        raise InputError(
            "The smaller fit is not a special case of the larger: they differ in something that "
            "both hold fixed. Use jl.vuong."
        )
    fixed = np.array([name not in restricted.labels for name in full.labels])
    on_bounds = int((fixed & surface.on_bound(null.position)).sum())
    if on_bounds > 1:
        return on_bounds, f"{on_bounds} restrictions lie on bounds"
    # With few clusters the scores cannot show a ridge, only a parameter that has no effect.
    spread = null.scores @ null.scores.T
    spread = spread if full.n_clusters > 2 * full.n_parameters else np.diag(np.diag(spread))
    if full.n_clusters > 1 and flat_directions(spread, np.ones(len(fixed), bool)):
        return on_bounds, "a parameter is not identified under the null"
    return on_bounds, ""


def _simulated_test(
    null: Maximum, full: Maximum, statistic: float, df: int, draws: int | None, seed: int, why: str
) -> Test:
    draws = whole_number("draws", _DRAWS if draws is None else draws, most=MAX_DRAWS)
    seed = whole_number("seed", seed, 0)

    def ratio(draw: int) -> float:
        data = simulated(null, seed, draw)
        (_, small), (_, large) = null.refit(data), full.refit(data)
        # A likelihood that rises without end still has a height to compare.
        return 2 * max(large.point.value - small.point.value, 0) if small and large else np.nan

    try:
        first = ratio(0)  # compiles, alone
    except InputError as error:
        raise InputError(
            f"The p value must be simulated{why and ', since '}{why}. {error}"
        ) from None
    ratios = np.array([first, *each(lambda i: ratio(i + 1), draws - 1, "data sets")])
    if (failed := int(np.isnan(ratios).sum())) == draws:
        raise ConvergenceError("No data set simulated from the null could be fitted.")
    p_value = (1 + (ratios >= statistic - _SAME_VALUE).sum()) / (1 + draws - failed)
    method = f"Likelihood ratio, against {draws:,} data sets simulated from the null"
    return Test(statistic, p_value, df, f"{method}{why and ', since '}{why}; {failed} failed.")
