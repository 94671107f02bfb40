"""A control problem as the solvers see it: on flat vectors, with a rule for choosing controls."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.errors import InputError
from ..core.tracing import Packed, Staged

if TYPE_CHECKING:
    from .problem import ControlProblem

State = Float[Array, " state"]
Control = Float[Array, " control"]


class Dynamics(eqx.Module):
    """A `ControlProblem` whose leaves are all arrays, and whose states and controls are vectors."""

    packed: Packed["ControlProblem"]
    start: State
    state_shape: tuple[int, ...] = eqx.field(static=True)
    control_shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, packed: Packed["ControlProblem"]) -> None:
        model = packed.unpack()
        if isinstance(first := model.initial_state(), Mapping):
            raise InputError(
                f"{type(model).__name__}: the state must be a number or an array, not a dict."
            )
        state = jnp.asarray(first, float)
        control = jax.eval_shape(lambda x: jnp.asarray(model.private_choice(x), float), state)
        self.packed, self.start = packed, state.ravel()
        self.state_shape, self.control_shape = state.shape, control.shape

    @property
    def model(self) -> "ControlProblem":
        return self.packed.unpack()

    @property
    def discount(self) -> jax.Array:
        return jnp.asarray(self.model.discount, float)

    def private_choice(self, state: State) -> Control:
        return jnp.asarray(
            self.model.private_choice(state.reshape(self.state_shape)), float
        ).ravel()

    def bounds(self, state: State) -> tuple[Control, Control]:
        lower, upper = self.model.bounds(state.reshape(self.state_shape))
        return self.as_control(lower, "bounds"), self.as_control(upper, "bounds")

    def payoff(self, state: State, control: Control) -> jax.Array:
        return self._checked(self.model.payoff(*self.shaped(state, control)), (), "payoff")

    def transition(self, state: State, control: Control) -> State:
        moved = self.model.transition(*self.shaped(state, control))
        return self._checked(moved, self.state_shape, "transition").ravel()

    def shaped(self, state: State, control: Control) -> tuple[jax.Array, jax.Array]:
        return state.reshape(self.state_shape), control.reshape(self.control_shape)

    def as_control(self, value: Any, source: str) -> Control:
        """A flat control from one of the model's shape, or from one number for every entry."""
        value = jnp.asarray(value, float)
        value = value if value.ndim else jnp.broadcast_to(value, self.control_shape)
        return self._checked(value, self.control_shape, source).ravel()

    def _checked(self, value: Any, shape: tuple[int, ...], source: str) -> jax.Array:
        value = jnp.asarray(value, float)
        if value.shape != shape:
            name = type(self.model).__name__
            raise InputError(f"{name}: {source} must give shape {shape}, not {value.shape}.")
        return value


class Rule(eqx.Module):
    """A way to choose the control from the state and the date."""

    @abc.abstractmethod
    def __call__(self, dynamics: Dynamics, state: State, t: jax.Array) -> Control: ...


class PrivateChoice(Rule):
    def __call__(self, dynamics: Dynamics, state: State, t: jax.Array) -> Control:
        return dynamics.private_choice(state)


class Schedule(Rule):
    """Given controls for the first dates, and private choices after them."""

    controls: jax.Array

    def __call__(self, dynamics: Dynamics, state: State, t: jax.Array) -> Control:
        last = len(self.controls) - 1
        given = dynamics.as_control(self.controls[jnp.minimum(t, last)], "each row of controls")
        return jnp.where(t <= last, given, dynamics.private_choice(state))


class Feedback(Rule):
    """A user's function from the state to the control."""

    policy: Staged

    def __call__(self, dynamics: Dynamics, state: State, t: jax.Array) -> Control:
        return dynamics.as_control(self.policy(state.reshape(dynamics.state_shape)), "the policy")
