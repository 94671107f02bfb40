"""Bullard and Mitra's New Keynesian model: which interest rate rules can be learnt?"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from ..core import plotting
from ..core.errors import InputError
from ..core.model import Model, Real, parameter, with_fields
from ..core.results import Result, Variable
from ..core.tables import Table
from ..solvers.sweeps import sweep
from .equilibria import Determinacy, Equilibrium
from .linear import LinearModel
from .stability import Stability

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_REGIONS = {
    "neither": "#EEEEEE",
    "determinate only": "#E69F00",
    "E-stable only": "#009E73",
    "determinate and E-stable": "#56B4E9",
}


class NewKeynesian(Model):
    """The New Keynesian model with a Taylor rule, in the output gap x and inflation pi.

        x = E x' - (i - E pi' - w) / sigma,   pi = kappa x + discount E pi',
        i = phi_pi pi + phi_x x,              w = rho w_{-1} + e

    It is determinate, and can be learnt, if kappa (phi_pi - 1) + (1 - discount) phi_x > 0.
    """

    phi_pi: Real = parameter(1.5, "[0, inf)", "response of the interest rate to inflation")
    phi_x: Real = parameter(0.125, "[0, inf)", "response of the interest rate to the output gap")
    sigma: Real = parameter(0.157, "(0, inf)", "inverse elasticity of intertemporal substitution")
    kappa: Real = parameter(0.024, "(0, inf)", "slope of the Phillips curve")
    discount: Real = parameter(0.99, "(0, 1)", "discount factor")
    rho: Real = parameter(0.35, "(-1, 1)", "persistence of the natural rate w")

    def linear(self, timing: str = "lagged", **learning: Any) -> LinearModel:
        """As a `LinearModel` in y = (x, pi). With no lag, both timings are equally stable."""
        sigma, kappa, beta = self.sigma, self.kappa, self.discount
        d = sigma + self.phi_x + kappa * self.phi_pi
        M = [[sigma, 1 - beta * self.phi_pi], [kappa * sigma, kappa + beta * (sigma + self.phi_x)]]
        P = jnp.array([1, kappa]) / d
        return LinearModel(0, jnp.array(M) / d, 0, P, self.rho, timing, **learning)

    def ree(self) -> Equilibrium:
        return self.linear().ree()

    def determinacy(self) -> Determinacy:
        return self.linear().determinacy()

    def e_stability(self) -> Stability:
        return with_fields(self.linear().e_stability(), model=self)

    def answers(self) -> Sequence[str]:
        return "e_stability", "determinacy", "ree"

    def as_process(self, periods: int | None) -> LinearModel:
        """Simulating the model means simulating `linear()`."""
        return self.linear().as_process(periods)

    def stability_map(self, phi_pi: Any = None, phi_x: Any = None) -> "StabilityMap":
        """Over the policy coefficients, by default from 0 to 2 and from 0 to 4."""
        phi_pi = np.linspace(0, 2, 81) if phi_pi is None else phi_pi
        phi_x = np.linspace(0, 4, 81) if phi_x is None else phi_x
        return stability_map(self, phi_pi=phi_pi, phi_x=phi_x)


class StabilityMap(Result):
    """Determinacy and E-stability over two parameters. A point with no solution is NaN."""

    model: Model
    axes: tuple[np.ndarray, ...]
    determinate: np.ndarray
    stable: np.ndarray
    largest_real_part: np.ndarray
    names: tuple[str, ...] = eqx.field(static=True)

    def variables(self) -> dict[str, Variable]:
        outputs = "determinate", "stable", "largest_real_part"
        return {name: Variable(self.names, getattr(self, name)) for name in outputs}

    def coordinates(self) -> dict[str, Any]:
        return dict(zip(self.names, self.axes, strict=True))

    def heading(self) -> str:
        failed = np.isnan(self.largest_real_part).sum()
        remark = f"; {failed:,} have no solution" if failed else ""
        return f"{self.stable.size:,} points over {' and '.join(self.names)}{remark}"

    def tables(self) -> list[Table]:
        counts = [(name, int((self._regions() == i).sum())) for i, name in enumerate(_REGIONS)]
        return [Table(("region", "points"), counts)]

    def panels(self) -> dict[str, plotting.Panel]:
        return {self.names[1]: plotting.Panel(self.names[0], self.axes[0], [])}

    def plot(self, ax: "Axes | None" = None, *, show: Any = None) -> "Axes":
        """The regions in colour; points with no solution are left white."""
        from matplotlib.colors import ListedColormap
        from matplotlib.patches import Patch

        ax, regions = super().plot(ax, show=show), self._regions()
        colours = ListedColormap(list(_REGIONS.values()))
        ax.pcolormesh(*self.axes, regions.T, cmap=colours, vmin=0, vmax=3, rasterized=True)
        present = (x for i, x in enumerate(_REGIONS.items()) if (regions == i).any())
        ax.legend(handles=[Patch(fc=colour, ec="0.4", label=name) for name, colour in present])
        return ax

    def _regions(self) -> np.ndarray:
        failed = np.isnan(self.largest_real_part)
        return np.where(failed, np.nan, self.determinate + 2 * self.stable)


def stability_map(model: LinearModel | NewKeynesian, /, **grid: Any) -> StabilityMap:
    """Where the default solution is determinate and E-stable, over lists for two parameters."""
    if not isinstance(model, LinearModel | NewKeynesian):
        raise InputError(f"stability_map takes a LinearModel or a NewKeynesian, not {model!r}.")
    if len(grid) != 2 or not all(map(np.ndim, grid.values())):
        raise InputError("stability_map needs a list of values for each of two parameters.")

    def verdicts(model: LinearModel | NewKeynesian) -> dict:
        stability = model.e_stability()
        found = {"determinate": model.determinacy().determinate, "stable": stability.stable}
        return found | {"largest": stability.largest_real_parts.max()}

    found = sweep(verdicts, model, **grid)
    axes = tuple(found[name].values for name in grid)
    determinate, stable = (found[name].values == 1 for name in ("determinate", "stable"))
    return StabilityMap(model, axes, determinate, stable, found["largest"].values, tuple(grid))
