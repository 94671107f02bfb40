"""A nonlinear model in which learning selects among steady states."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from ..core.model import Real, parameter
from ..core.tracing import is_tracer
from ..simulation.distributions import Distribution, Normal
from ..solvers.certified import certified
from ..solvers.roots import increasing_root
from .algorithm import Learning, State, box_parameter
from .equilibria import SteadyStates
from .gains import Gain, gain_field
from .stability import Stability


class Selection(Learning):
    """Learning selects among steady states when the outcome rises steeply with its forecast.

        y_t = tanh(bias + strength b_{t-1}) + eta_t,    b_t = b_{t-1} + g_t (y_t - b_{t-1})

    Of three steady states the outer two are E-stable, and the middle one divides their basins.
    """

    bias: Real = parameter(0.1, "(-inf, inf)", "lean toward the high steady state")
    strength: Real = parameter(2.0, "[0, inf)", "response to the forecast")
    sigma: Real = parameter(0.1, "[0, inf)", "standard deviation of the shock eta")
    gain: Gain = gain_field()
    beliefs: Real = parameter(0.0, "(-inf, inf)", "initial forecast")
    box: Real = box_parameter()

    labels: ClassVar = {"beliefs": "Forecast", "y": "Outcome"}

    def constraints(self) -> Mapping[str, Any]:
        return self.learning_conditions(())

    def t_map(self, beliefs: Any) -> jax.Array:
        return jnp.tanh(self.bias + self.strength * jnp.asarray(beliefs))

    def steady_states(self) -> SteadyStates:
        """All of them, with their slopes and E-stability."""
        (values, slopes, three), residual, converged = certified(_all, self, what="steady states")
        if is_tracer(three):
            real = three | (jnp.arange(3) == 0)
            values, slopes = (jnp.where(real, x, jnp.nan) for x in (values, slopes))
        elif not three:
            values, slopes = values[:1], slopes[:1]
        return SteadyStates(self, values, slopes, converged, residual)

    def ree(self) -> jax.Array:
        """The steady state that the mean ODE reaches from the initial beliefs."""
        return self.e_stability().beliefs

    def e_stability(self) -> Stability:
        """Of `ree()`; see `steady_states` for them all."""
        return Stability.certify(_selected, self)

    def answers(self) -> Sequence[str]:
        return "steady_states", "e_stability"

    def equilibria(self) -> jax.Array:
        return self.steady_states().values

    def belief_names(self) -> list[str]:
        return ["Forecast"]

    def draws(self, state: State) -> Mapping[str, Distribution]:
        return {"eta": Normal(sd=self.sigma)}

    def advance(
        self, beliefs: jax.Array, world: Any, draws: Mapping[str, jax.Array], t: jax.Array
    ) -> tuple[jax.Array, Any, dict]:
        y = self.t_map(beliefs) + draws["eta"]
        return y - beliefs, world, {"y": y}


def _all(model: Selection) -> tuple[tuple, jax.Array]:
    """The low, middle and high steady states; if there is only one, three copies of it."""
    bias, strength = jax.lax.stop_gradient((model.bias, model.strength))
    x = jnp.sqrt(1 - 1 / strength)
    three = (strength > 1) & (abs(bias) < strength * x - jnp.arctanh(x))
    # The map's slope is 1 at two points, which separate the steady states.
    turns = (jnp.array([-1, 1]) * jnp.arctanh(x) - bias) / strength
    lower = jnp.where(three, jnp.append(-2, turns), -2)
    upper = jnp.where(three, jnp.append(turns, 2), 2)

    def between(lower: jax.Array, upper: jax.Array, sign: jax.Array) -> jax.Array:
        return increasing_root(lambda y: sign * (y - model.t_map(y)), lower, upper)

    values = jax.vmap(between)(lower, upper, jnp.where(three, jnp.array([1, -1, 1]), 1))
    slopes = model.strength * (1 - values**2)
    return (values, slopes, three), (abs(model.t_map(values) - values) / (1 + slopes)).max()


def _selected(model: Selection) -> tuple[tuple, jax.Array]:
    (values, slopes, _), residual = _all(model)
    which = 1 + jnp.sign(model.beliefs - values[1]).astype(int)
    return (values[which], (slopes[which, None].astype(complex),)), residual
