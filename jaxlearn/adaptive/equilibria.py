"""Results that describe rational expectations equilibria."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.plotting import Curve, Panel
from ..core.results import Result, Variable, entry_axes
from ..core.tables import Table
from .stability import MARGIN, Stability


class Equilibrium(Result):
    """A solution y_t = A + B y_{t-1} + C w_t of a `LinearModel`, shaped like its M and P."""

    model: Any
    A: jax.Array
    B: jax.Array
    C: jax.Array
    converged: jax.Array
    residual: jax.Array
    roots: tuple[int, ...] = eqx.field(static=True)
    """The places of B's eigenvalues among all the roots, in order of modulus."""

    @property
    def beliefs(self) -> jax.Array:
        """A', B' and C' stacked, as the model's agents hold them."""
        return self.model.stack(self.A, self.B, self.C)

    @property
    def stationary(self) -> jax.Array:
        B = self.B if self.B.ndim > self.residual.ndim else self.B[..., None, None]
        return abs(jnp.linalg.eigvals(B)).max(-1) < 1 - MARGIN

    def e_stability(self) -> Stability:
        return self.model.e_stability(self.roots)

    def variables(self) -> dict[str, Variable]:
        law = {
            name: Variable(entry_axes(self.model, name, x.ndim - self.residual.ndim), x)
            for name, x in self._law().items()
        }
        names = "stationary", "converged", "residual"
        return law | {name: Variable((), getattr(self, name)) for name in names}

    def settings(self) -> dict[str, Any]:
        return {"roots": np.array(self.roots)}

    def heading(self) -> str:
        kind = "Stationary" if self.stationary else "Non-stationary"
        return f"{kind} solution from roots {self.roots}, with residual {self.residual:.1e}"

    def tables(self) -> list[Table]:
        A, B, C = self.model.unstack(self.beliefs)
        return [Table(("variable", "A", "B", "C"), list(zip(range(len(A)), A, B, C, strict=True)))]

    def panels(self) -> dict[str, Panel]:
        bars = map(Curve, self.model.belief_names(), self.beliefs.ravel())
        return {"Coefficient": Panel("", None, list(bars))}

    def _law(self) -> dict[str, jax.Array]:
        return {"A": self.A, "B": self.B, "C": self.C}


class Determinacy(Result):
    """The roots of a `LinearModel` with n variables, and what they imply."""

    model: Any
    moduli: jax.Array
    """Of all 2n roots, in increasing order; infinite ones arise when M is singular."""
    stable_roots: jax.Array
    """How many lie inside the unit circle."""
    determinate: jax.Array
    """Whether n do, they give a solution, and none lies on the circle."""

    def __bool__(self) -> bool:
        return bool(self.determinate)

    def variables(self) -> dict[str, Variable]:
        counts = {
            name: Variable((), getattr(self, name)) for name in ("stable_roots", "determinate")
        }
        return counts | {"moduli": Variable(("root",), self.moduli)}

    def heading(self) -> str:
        n = len(self.moduli) // 2
        if self.determinate:
            verdict = "Determinate: one stationary solution"
        elif self.stable_roots > n:
            verdict = "Indeterminate: many stationary solutions"
        elif (abs(self.moduli - 1) <= MARGIN).any():
            verdict = "Not determinate: a root lies on the unit circle"
        else:
            verdict = "No stationary solution"
        return f"{verdict} ({self.stable_roots} stable roots; {n} needed)"

    def tables(self) -> list[Table]:
        return [Table(("root", "modulus"), list(enumerate(self.moduli)))]

    def panels(self) -> dict[str, Panel]:
        curves = [Curve("roots", self.moduli), Curve("unit circle", np.ones(len(self.moduli)))]
        return {"Modulus": Panel("Root", np.arange(len(self.moduli)), curves)}


class SteadyStates(Result):
    """Steady states from the lowest up. Under a trace there are always three; any spare is NaN."""

    model: Any
    values: jax.Array
    slopes: jax.Array
    """Of the T-map."""
    converged: jax.Array
    residual: jax.Array

    @property
    def stable(self) -> jax.Array:
        return self.slopes < 1 - MARGIN

    def variables(self) -> dict[str, Variable]:
        each = {
            x: Variable(("steady_state",), getattr(self, x)) for x in ("values", "slopes", "stable")
        }
        return each | {x: Variable((), getattr(self, x)) for x in ("converged", "residual")}

    def heading(self) -> str:
        return "Three steady states" if len(self.values) == 3 else "One steady state"

    def tables(self) -> list[Table]:
        rows = list(zip(self.values, self.slopes, self.stable, strict=True))
        return [Table(("steady state", "slope", "E-stable"), rows)]

    def panels(self) -> dict[str, Panel]:
        grid = np.linspace(-1.1, 1.1, 201)
        curves = [Curve("T-map", self.model.t_map(grid)), Curve("45° line", grid)]
        return {"Mean outcome": Panel("Belief", grid, curves)}
