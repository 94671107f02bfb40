"""Who moves when: Gale's two models, and Gul and Lundholm's."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.domains import Integers
from ..core.errors import InputError
from ..core.model import Model, Real, parameter
from ..core.tracing import is_tracer, nan_unless
from ..simulation.distributions import Distribution, Uniform
from ..simulation.process import Process
from .beliefs import two_states, waiting_value
from .forward import lattice_periods
from .results import Outcome, solve


class History(NamedTuple):
    probability: jax.Array
    cutoff: jax.Array
    """The next agent invests if the signal is above this."""


class GaleSequence(Process):
    """Gale's partial cascades: agents lean on their predecessors, but never ignore their signals.

    Agents act in a fixed order. Signals are uniform on [-1, 1], and investing pays their sum. With
    M the expected sum of the earlier signals, an agent invests if the signal exceeds -M, and then

        M = (M + 1) / 2 after an investment, and (M - 1) / 2 otherwise
    """

    agents: int = parameter(5, Integers(1), "number of agents")

    labels: ClassVar = {
        "payoff": "Payoff",
        "all_invest": "Chance that all so far invest",
        "cutoff": "The next agent's cutoff",
    }

    def market(self) -> Outcome:
        """Each agent's expected payoff, beside the `first_best` of knowing every signal."""
        lattice_periods(self.agents)
        return solve(GaleSequence._market, self)

    def history(self, actions: Any) -> History:
        """The probability of some opening actions, 1 for investing, and the cutoff after them."""
        actions = np.asarray(actions)
        if actions.ndim != 1 or len(actions) > self.agents or not np.isin(actions, (0, 1)).all():
            raise InputError(f"actions must be a list of at most {self.agents} zeros and ones.")
        chances, taken = _follow(jnp.asarray(actions, int))
        return History(taken.prod(), chances[0] - chances[1])

    def as_process(self, periods: int | None) -> Any:
        if periods is not None and periods > self.agents:
            raise InputError(f"periods = {periods} is more than agents = {self.agents}.")
        return self

    def default_periods(self) -> int:
        return self.agents

    def start(self, draws: Mapping[str, jax.Array]) -> tuple:
        return jnp.full(2, 0.5), 0.0

    def draws(self, state: tuple) -> Mapping[str, Distribution]:
        return {"signal": Uniform(-1, 1)}

    def step(self, state: tuple, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple:
        chances, total = state[0], state[1] + draws["signal"]
        invests = draws["signal"] > chances[0] - chances[1]
        chances = _after(chances, invests)
        # Later signals have mean zero, so they are left out of the payoff.
        outputs = {"payoff": invests * total, "invests": invests, "cutoff": chances[0] - chances[1]}
        return (chances, total), outputs

    def _market(self) -> tuple:
        n = self.agents
        payoff = (2 - 0.75 ** jnp.arange(n)) / 4
        all_invest = _follow(jnp.ones(n, int))[1].cumprod()

        # E(sum)+ weighs the density of n + 2 uniforms, whose recursion has no cancellation.
        x = n / 2 % 1 + jnp.arange(n + 2)

        def add_uniform(density: jax.Array, m: jax.Array) -> tuple:
            return (x * density + (m + 1 - x) * jnp.append(0, density[:-1])) / m, None

        density = lax.scan(add_uniform, 1.0 * (x < 1), jnp.arange(1, n + 2))[0]
        first_best = 2 * jnp.maximum(n / 2 + 1 - x, 0) @ density
        rows = {"payoff": payoff, "all_invest": all_invest}
        return rows, {"welfare": payoff.mean(), "first_best": first_best}, abs(density.sum() - 1)


def _after(chances: jax.Array, invests: jax.Array) -> jax.Array:
    """`chances` are (1 - M) / 2 and (1 + M) / 2, since M itself would round to 1."""
    return (chances + two_states(1 * invests)) / 2


def _follow(actions: jax.Array) -> tuple[jax.Array, jax.Array]:
    return lax.scan(lambda chances, a: (_after(chances, a), chances[a]), jnp.full(2, 0.5), actions)


class GaleDelay(Model):
    """Gale's two investors, who may wait to see what the other does.

    Signals are uniform on [-1, 1], and investing pays their sum. An agent invests at once if the
    signal exceeds `cutoff`. One who waited follows an investor if the signal exceeds
    `follow_cutoff`, and otherwise never invests. With probability `missed`, nobody makes an
    investment that would have paid.
    """

    discount: Real = parameter(0.9, "(0, 1)", "discount factor")

    labels: ClassVar = {"cutoffs": "Signal"}
    drawn_together: ClassVar = {"cutoffs": ("cutoff", "follow_cutoff")}

    def market(self) -> Outcome:
        """The symmetric equilibrium."""
        return solve(GaleDelay._market, self)

    def _market(self) -> tuple:
        delta = self.discount
        x = delta / (2 - delta + 2 * jnp.sqrt(1 - delta + delta**2))
        other_waits_or_invests = jnp.stack([1 + x, 1 - x]) / 2
        gains = other_waits_or_invests * (x + jnp.stack([x - 1, x + 1]) / 2)
        outputs = {
            "cutoff": x,
            "follow_cutoff": -(1 + x) / 2,
            "welfare": (1 - x**2) / 4 + delta * (1 - x) * (1 + 3 * x) ** 2 / 32,
            "missed": x**2 / 2,
        }
        return {}, outputs, abs(waiting_value(gains, delta) / x - 1)


class Forecasts(NamedTuple):
    time: jax.Array
    first: jax.Array
    second: jax.Array


class GulLundholm(Model):
    """Gul and Lundholm's forecasters, whose forecasts cluster because they choose when to speak.

    Two signals are uniform on [0, 1], and theta is their sum. Forecasting x at time t loses

        (theta - x)^2 + delay_cost * theta * t

    The higher signal is in more of a hurry, so it speaks first, and the other follows at once.
    """

    delay_cost: Real = parameter(0.5, "(0, inf)", "cost of delay, per unit of theta")

    labels: ClassVar = {"losses": "Mean loss", "gaps": "Squared gap between forecasts"}
    drawn_together: ClassVar = {
        "losses": ("mean_loss", "fixed_order_loss"),
        "gaps": ("squared_gap", "fixed_order_gap"),
    }

    def market(self) -> Outcome:
        """The symmetric equilibrium, beside a fixed order with no delay."""
        return solve(GulLundholm._market, self)

    def time(self, signal: Any) -> jax.Array:
        """When an agent speaks, if the other has not."""
        return (1 - _unit(signal)) / (6 * self.delay_cost)

    def forecasts(self, one: Any, other: Any) -> Forecasts:
        """What happens when the agents have these two signals."""
        one, other = _unit(one), _unit(other)
        higher = jnp.maximum(one, other)
        return Forecasts(self.time(higher), 1.5 * higher, one + other)

    def loss(self, signal: Any, imitating: Any = None) -> jax.Array:
        """The expected loss given a signal, when timing the forecast as another signal would."""
        s, r = _unit(signal), _unit(signal if imitating is None else imitating)
        as_follower = (1 - r) ** 2 * (3 * s + 1 + 2 * r) / 36
        return as_follower + r**3 / 12 + self.delay_cost * r * (s + r / 2) * self.time(r)

    def _market(self) -> tuple:
        nodes, weights = np.polynomial.legendre.leggauss(3)  # exact for these polynomials
        s, weights = (1 + nodes) / 2, weights / 2
        loss, slope = jax.jvp(lambda r: self.loss(s, r), (s,), (np.ones(3),))
        leader = 2 * s * weights
        outputs = {
            "welfare": -weights @ loss,
            "mean_loss": weights @ loss,
            "mean_time": leader @ self.time(s),
            "squared_gap": leader @ (s**2 / 12),
            # In a fixed order only the first errs, by the variance of the second's signal.
            "fixed_order_loss": weights @ (s - 0.5) ** 2 / 2,
            "fixed_order_gap": weights @ (s - 0.5) ** 2,
        }
        return {}, outputs, abs(slope).max()


def _unit(signal: Any) -> jax.Array:
    inside = ((array := jnp.asarray(signal, float)) >= 0) & (array <= 1)
    if not (is_tracer(inside) or inside.all()):
        raise InputError(f"A signal must be in [0, 1], not {signal!r}.")
    return nan_unless(inside, array)
