"""Prices that prevent cascades."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logit

from ..core.model import Real, parameter
from ..simulation.distributions import Bernoulli, Categorical, Distribution
from ..simulation.process import Process
from .beliefs import binary_signal, two_states
from .forward import by_count, lattice_periods
from .results import Outcome, solve


class MarketMaker(Process):
    """A competitive market maker (after Avery and Zemsky): prices adjust, so no cascade begins.

    An asset is worth 0 or 1. A trader is `informed` with some probability, and then trades on a
    binary signal; any other sells, abstains or buys at random. The bid and the ask are the
    asset's expected value after a sale and after a purchase, and the price is the public belief.
    """

    informed: Real = parameter(0.5, "(0, 1)", "probability that a trader has a signal")
    signal_accuracy: Real = parameter(0.7, "(0.5, 1]", "probability that a signal is right")
    prior: Real = parameter(0.5, "(0, 1)", "probability that the value is 1")

    labels: ClassVar = {
        "price": "Price",
        "mean_price": "Expected price",
        "mse": "Mean squared pricing error",
    }
    axes: ClassVar = {"mean_price": ("value",)}

    def market(self, periods: int = 50) -> Outcome:
        """The opening quotes, and the exact moments of the price after each trader."""
        return solve(MarketMaker._market, self, lattice_periods(periods))

    def quotes(self, price: Any) -> tuple[jax.Array, jax.Array]:
        """The bid and the ask at a public belief."""
        log_odds = logit(jnp.asarray(price, float))
        return jax.nn.sigmoid(log_odds - self._impact()), jax.nn.sigmoid(log_odds + self._impact())

    def initial_draws(self) -> Mapping[str, Distribution]:
        return {"value": Bernoulli(self.prior)}

    def start(self, draws: Mapping[str, jax.Array]) -> tuple:
        return draws["value"], 0

    def draws(self, state: tuple) -> Mapping[str, Distribution]:
        low, high = jnp.log(self._likelihood())
        return {"order": Categorical(jnp.where(state[0], high, low))}

    def step(self, state: tuple, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple:
        value, net_orders = state[0], state[1] + draws["order"] - 1
        log_odds = logit(self.prior) + net_orders * self._impact()
        return (value, net_orders), {
            "price": jax.nn.sigmoid(log_odds),
            "log_odds": log_odds,
            "squared_error": jax.nn.sigmoid(jnp.where(value, -log_odds, log_odds)) ** 2,
            "trade": draws["order"] - 1,
            "value": value,
        }

    def _likelihood(self) -> jax.Array:
        """By value: the chance of a sale, of no trade, and of a purchase."""
        follows_signal = jnp.array([[1.0, 0, 0], [0, 0, 1]])
        informed = binary_signal(self.signal_accuracy) @ follows_signal
        return self.informed * informed + (1 - self.informed) / 3

    def _impact(self) -> jax.Array:
        return jnp.log(self._likelihood()[1, 2] / self._likelihood()[0, 2])

    def _market(self, periods: int) -> tuple:
        likelihood, prior = self._likelihood(), two_states(self.prior)
        log_odds = logit(self.prior) + jnp.arange(-periods, periods + 1) * self._impact()
        price, shortfall = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)

        def trader(mass: jax.Array, _: None) -> tuple[Any, Any]:
            mass = by_count(mass, likelihood, (-1, 0, 1))
            return mass, (price @ mass / prior, shortfall @ mass[:, 1])

        start = jnp.zeros((2 * periods + 1, 2)).at[periods].set(prior)
        mean_price, mse = lax.scan(trader, start, length=periods)[1]
        bid, ask = self.quotes(self.prior)
        drift = (likelihood[1, 2] - likelihood[1, 0]) * self._impact()
        martingale_gap = abs(mean_price @ prior - self.prior).max()
        rows = {"mean_price": mean_price, "mse": mse}
        return rows, {"bid": bid, "ask": ask, "drift": drift}, martingale_gap
