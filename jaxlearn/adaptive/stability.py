"""E-stability: whether d(beliefs)/d(tau) = T(beliefs) - beliefs returns to a fixed point of T."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from ..core.errors import ConvergenceError, InputError
from ..core.model import Model
from ..core.plotting import Curve, Panel
from ..core.results import Result, Variable
from ..core.tables import Table
from ..core.tracing import Staged, is_plain_call
from ..solvers.certified import certified
from ..solvers.fixed_points import as_root

MARGIN = 1e-10
"""An eigenvalue this close to a boundary is on it, whichever way it was rounded."""
_SAME_POINT = 1e-6
_SEARCH_ADVICE = "There may be no fixed point, or the search may need a better guess."


class Stability(Result):
    """A fixed point of a T-map, and the eigenvalues of the map's Jacobian DT there."""

    model: Model
    beliefs: Any
    eigenvalues: tuple[jax.Array, ...]
    """For each block of DT."""
    converged: jax.Array
    residual: jax.Array
    blocks: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def certify(
        cls,
        function: Callable,
        model: Model,
        *arguments: Any,
        blocks: Sequence[str] = ("DT",),
        advice: str = _SEARCH_ADVICE,
    ) -> Self:
        """From `(beliefs, eigenvalues), residual = function(model, *arguments)`."""
        (beliefs, eigenvalues), residual, converged = certified(
            function, model, *arguments, what="search for a fixed point", advice=advice
        )
        return cls(model, beliefs, eigenvalues, converged, residual, tuple(blocks))

    @property
    def largest_real_parts(self) -> jax.Array:
        """Of the eigenvalues in each block."""
        return jnp.stack([x.real.max(-1) for x in self.eigenvalues], -1)

    @property
    def spectral_radius(self) -> jax.Array:
        return abs(jnp.concatenate(self.eigenvalues, -1)).max(-1)

    @property
    def stable(self) -> jax.Array:
        """E-stable: every real part is below 1, so that least squares can learn this point."""
        return self.largest_real_parts.max(-1) < 1 - MARGIN

    @property
    def iteratively_stable(self) -> jax.Array:
        """Every modulus is below 1, so that repeating beliefs = T(beliefs) finds this point."""
        return self.spectral_radius < 1 - MARGIN

    def __bool__(self) -> bool:
        return bool(self.stable)

    def variables(self) -> dict[str, Variable]:
        names = "stable", "iteratively_stable", "spectral_radius", "converged", "residual"
        eigenvalues = jnp.concatenate(self.eigenvalues, -1)
        found = {name: Variable((), getattr(self, name)) for name in names} | {
            "largest_real_parts": Variable(("block",), self.largest_real_parts),
            "real_parts": Variable(("eigenvalue",), eigenvalues.real),
            "imaginary_parts": Variable(("eigenvalue",), eigenvalues.imag),
        }
        return found | {"beliefs": Variable(("coefficient",), self._flat_beliefs())}

    def heading(self) -> str:
        if not self.stable:
            return "Not E-stable"
        return "E-stable, " + ("also" if self.iteratively_stable else "but not") + " by iteration"

    def tables(self) -> list[Table]:
        radii = (abs(x).max() for x in self.eigenvalues)
        rows = list(zip(self.blocks, self.largest_real_parts, radii, strict=True))
        return [
            Table(("beliefs", "residual"), [(self._flat_beliefs(), self.residual)]),
            Table(("block", "largest real part", "spectral radius"), rows),
        ]

    def panels(self) -> dict[str, Panel]:
        bars = list(map(Curve, self.blocks, self.largest_real_parts))
        return {"Largest real part (stable below 1)": Panel("Block", None, bars)}

    def _flat_beliefs(self) -> jax.Array:
        shape = *jnp.shape(self.residual), -1
        return jnp.concatenate([x.reshape(shape) for x in jax.tree.leaves(self.beliefs)], -1)


class TMap(Model):
    """Stands in for the model in a result about a bare function."""


def e_stability(t_map: Callable, guess: Any) -> Stability:
    """Find a fixed point of any T-map from `guess`, and judge its E-stability by autodiff.

    Beliefs are a number, an array, or a dict or tuple of those. The answer has derivatives with
    respect to whatever `t_map` closes over.
    """
    guess = _as_beliefs(guess)
    return Stability.certify(_search, TMap(), _staged(t_map, guess), guess)


def fixed_points(t_map: Callable, guesses: Any) -> list[Stability]:
    """The distinct fixed points that searches from `guesses` reach, in increasing order.

    The guesses lie along the first axis of each array. A fixed point with none near may be missed.
    """
    guesses = _as_beliefs(guesses)
    counts = {x.shape[:1] for x in jax.tree.leaves(guesses)}
    if len(counts) > 1 or counts == {()}:
        raise InputError("Give several guesses along the first axis; e_stability takes just one.")
    staged = _staged(t_map, jax.tree.map(lambda x: x[0], guesses))
    if not is_plain_call(staged, guesses):
        raise InputError("fixed_points returns a list, so it cannot be traced. Use e_stability.")
    found = jax.device_get(_search_from_each(staged, guesses))
    points, kept = np.asarray(found._flat_beliefs()), list[int]()
    for i in sorted(np.flatnonzero(found.converged), key=lambda i: found.residual[i]):
        if not any(np.allclose(points[i], points[j], _SAME_POINT, _SAME_POINT) for j in kept):
            kept.append(int(i))
    if not kept:
        raise ConvergenceError(f"None of the {len(points)} searches converged. {_SEARCH_ADVICE}")
    kept.sort(key=lambda i: tuple(points[i].round(8)))
    return [jax.tree.map(lambda x, i=i: jnp.asarray(x[i]), found) for i in kept]


def fixed_point(t_map: Callable, parameters: Any, guess: Any) -> tuple[tuple, jax.Array]:
    """The beliefs that `t_map(parameters, beliefs)` keeps, DT's eigenvalues, and a residual."""
    import optimistix

    start, unflatten = ravel_pytree(guess)
    parameters, others = eqx.partition(parameters, eqx.is_inexact_array)

    def mapped(parameters: Any, x: jax.Array) -> jax.Array:
        return ravel_pytree(t_map(eqx.combine(parameters, others), unflatten(x)))[0]

    def gap(parameters: Any, x: jax.Array) -> jax.Array:
        return mapped(parameters, x) - x

    search: Any = optimistix.root_find(
        lambda x, parameters: gap(parameters, x),
        optimistix.LevenbergMarquardt(rtol=1e-13, atol=1e-13),
        lax.stop_gradient(start),
        lax.stop_gradient(parameters),
        max_steps=1000,
        throw=False,
    )
    x = as_root(gap, parameters, search.value)
    eigenvalues = jnp.linalg.eigvals(jax.jacfwd(mapped, 1)(parameters, x))
    return (unflatten(x), (eigenvalues,)), (abs(gap(parameters, x)) / (1 + abs(x))).max()


def _as_beliefs(value: Any) -> Any:
    try:
        beliefs = jax.tree.map(
            lambda x: jnp.asarray(x, float), value, is_leaf=lambda x: isinstance(x, list)
        )
    except (TypeError, ValueError):
        beliefs = None
    if not sum(x.size for x in jax.tree.leaves(beliefs)):
        raise InputError(f"A guess must be numbers, or a dict or tuple of arrays, not {value!r}.")
    return beliefs


def _staged(t_map: Callable, beliefs: Any) -> Staged:
    if not callable(t_map):
        raise InputError(f"t_map must be a function of the beliefs, not {t_map!r}.")
    staged = Staged(lambda x: _as_beliefs(t_map(x)), beliefs)
    given, returned = (jax.tree.map(lambda x: x.shape, x) for x in (beliefs, staged.shapes()))
    if given != returned:
        raise InputError(f"t_map turns beliefs of shape {given} into shape {returned}.")
    return staged


def _search(_: Model, t_map: Staged, guess: Any) -> tuple[tuple, jax.Array]:
    return fixed_point(Staged.__call__, t_map, guess)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0))
def _search_from_each(t_map: Staged, guess: Any) -> Stability:
    return Stability.certify(_search, TMap(), t_map, guess)
