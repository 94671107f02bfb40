"""The one recursive algorithm behind every model here, and its mean ODE."""

import abc
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError
from ..core.model import Real
from ..simulation.distributions import Distribution, Normal
from ..simulation.process import Process
from ..solvers import ode
from ..solvers.certified import certified
from .arrays import array_parameter
from .gains import Gain, gain_conditions, gain_field
from .results import Series
from .stability import Stability, fixed_point

RUNAWAY = 1e6
"""Beliefs have exploded once they are this many times their natural scale."""


class State(NamedTuple):
    beliefs: jax.Array
    world: Any
    """Whatever else a period inherits."""
    projections: jax.Array


class Learning(Process):
    """beliefs_t = beliefs_{t-1} + g_t Q_t, unless that is not allowed; then they stay as they were.

    A model says what Q_t is. Every model records `beliefs`, the number of `projections` so far,
    and whether the path has `exploded`.
    """

    gain: eqx.AbstractVar[Gain]
    beliefs: eqx.AbstractVar[Real]
    box: eqx.AbstractVar[Real]

    labels: ClassVar[Mapping[str, str]] = {"beliefs": "Beliefs"}

    @abc.abstractmethod
    def advance(
        self, beliefs: jax.Array, world: Any, draws: Mapping[str, jax.Array], t: jax.Array
    ) -> tuple[jax.Array, Any, Mapping[str, Any]]:
        """Q_t, the next world and any further outputs, at date t = 1, 2, ..."""

    def initial_beliefs(self) -> jax.Array:
        return self.beliefs

    def initial_world(self, draws: Mapping[str, jax.Array]) -> Any:
        return ()

    def allows(self, beliefs: jax.Array) -> Any:
        """The projection facility: whether agents would adopt these beliefs."""
        return self.box is None or ((beliefs >= self.box[0]) & (beliefs <= self.box[1])).all()

    def has_exploded(self, beliefs: jax.Array, world: Any) -> jax.Array:
        return ~(abs(beliefs) <= RUNAWAY * (1 + abs(self.initial_beliefs()).max())).all()

    def start(self, draws: Mapping[str, jax.Array]) -> State:
        return State(self.initial_beliefs(), self.initial_world(draws), jnp.zeros((), int))

    def step(
        self, state: State, draws: Mapping[str, jax.Array], t: jax.Array
    ) -> tuple[State, Mapping[str, Any]]:
        direction, world, outputs = self.advance(state.beliefs, state.world, draws, t + 1)
        proposal = state.beliefs + self.gain(t + 1) * direction
        # A proposal that is not a number must show as an explosion, not be held back.
        allowed = self.allows(proposal) | jnp.isnan(proposal).any()
        beliefs = jnp.where(allowed, proposal, state.beliefs)
        projections = state.projections + ~allowed
        tally = {"projections": projections, "exploded": self.has_exploded(beliefs, world)}
        return State(beliefs, world, projections), {"beliefs": beliefs, **outputs, **tally}

    def t_map(self, beliefs: jax.Array) -> jax.Array:
        """The law of motion that comes about when agents hold these beliefs."""
        raise InputError(f"{type(self).__name__} needs a method t_map(beliefs) for this.")

    def e_stability(self) -> Stability:
        """The fixed point of the T-map that a search from the initial beliefs finds."""
        return Stability.certify(_nearest_fixed_point, self)

    def answers(self) -> Sequence[str]:
        return ("e_stability",)

    def equilibria(self) -> jax.Array:
        """The beliefs that plots compare with those that are learnt; a row per equilibrium."""
        return self.e_stability().beliefs[None]

    def belief_names(self) -> list[str]:
        """A label for each entry of the flattened beliefs."""
        entries = np.ndindex(self.initial_beliefs().shape)
        return [f"Belief {list(at)}" if at else "Belief" for at in entries]

    def mean_dynamics(self, times: Any = None) -> Series:
        """The mean ODE's path from the initial beliefs, at `times` on the clock sum of g_t.

        `model.gain.clock(periods)` gives the times that match a simulation's periods.
        """
        times = self.gain.clock(self.default_periods()) if times is None else times
        advice = "The path may explode or become stiff; try earlier times."
        times = ode.as_times(times)
        path, residual, converged = certified(
            _mean_path, self, times, what="mean ODE", advice=advice
        )
        return Series(self, path, times, converged, residual)

    def mean_start(self) -> OrderedDict:
        return OrderedDict(beliefs=self.initial_beliefs())

    def mean_drift(self, point: Mapping[str, jax.Array]) -> OrderedDict:
        """The mean of Q_t while beliefs are frozen."""
        return OrderedDict(beliefs=self.t_map(point["beliefs"]) - point["beliefs"])

    def learning_conditions(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """What the gain, the initial beliefs and the box must meet, for beliefs of this shape."""
        conditions: dict[str, Any] = gain_conditions(self.gain)
        if self.beliefs.shape not in ((), shape):
            return {f"beliefs to be one number or of shape {shape}": False}
        if self.box is not None and self.box.shape not in ((2,), (2, *shape)):
            return {f"a box (lower, upper) of two numbers or two arrays of shape {shape}": False}
        if self.box is not None:
            conditions["initial beliefs inside the box"] = Learning.allows(self, self.beliefs)
        return conditions


def beliefs_parameter(**options: Any) -> Any:
    return array_parameter(0.0, "initial beliefs", **options)


def box_parameter(**options: Any) -> Any:
    doc = "(lower, upper) limits on beliefs, if any"
    return array_parameter(None, doc, "[-inf, inf]", axes=3, **options)


class RecursiveAlgorithm(Learning):
    """Your own stochastic recursive algorithm: beliefs += gain * direction(beliefs, draws).

    Write `direction`, and `draws` unless one standard normal `eta` will do. Add `t_map`, such that
    the mean direction is t_map(beliefs) - beliefs, to have `e_stability` and `mean_dynamics`. If
    periods are linked by more than beliefs, also write `initial_world` and `advance`.
    """

    gain: Gain = gain_field(kw_only=True)
    beliefs: Real = beliefs_parameter(kw_only=True)
    box: Real = box_parameter(kw_only=True)

    def constraints(self) -> Mapping[str, Any]:
        return self.learning_conditions(self.beliefs.shape)

    def draws(self, state: State) -> Mapping[str, Distribution]:
        return {"eta": Normal()}

    @abc.abstractmethod
    def direction(self, beliefs: jax.Array, draws: Mapping[str, jax.Array]) -> jax.Array:
        """Q_t, which has the shape of the beliefs."""

    def advance(
        self, beliefs: jax.Array, world: Any, draws: Mapping[str, jax.Array], t: jax.Array
    ) -> tuple[jax.Array, Any, Mapping[str, Any]]:
        return self.direction(beliefs, draws), world, {}


def _nearest_fixed_point(model: Learning) -> tuple[tuple, jax.Array]:
    return fixed_point(type(model).t_map, model, model.initial_beliefs())


def _mean_path(model: Learning, times: jax.Array) -> tuple[OrderedDict, jax.Array]:
    return ode.integrate(model.mean_drift, model.mean_start(), times)
