"""Random histories of revelation, of adoption, and of one firm."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..simulation.distributions import Bernoulli, Distribution
from ..simulation.process import Process


class _State(NamedTuple):
    high: jax.Array
    revealed: jax.Array
    node: jax.Array
    period: jax.Array


class Adopters(Process):
    """The state of the world is drawn once. Once it is revealed, all adopt if it is high."""

    economy: Any
    policy: jax.Array
    reveal: jax.Array
    adoption: jax.Array
    """By `[period, low or high]`, before revelation."""
    belief: jax.Array
    """At each node, with one more at each end for the last period's signal."""

    def initial_draws(self) -> Mapping[str, Distribution]:
        return {"high": Bernoulli(self.economy.prior)}

    def start(self, draws: Mapping[str, jax.Array]) -> _State:
        return _State(
            draws["high"], jnp.array(False), jnp.array(len(self.reveal) - 1), jnp.array(0)
        )

    def draws(self, state: _State) -> Mapping[str, Distribution]:
        accuracy = self.economy.signal_accuracy
        return {
            "adopts": Bernoulli(
                jnp.where(state.revealed, state.high, self.policy[state.period, state.node])
            ),
            "success": Bernoulli(jnp.where(state.high, accuracy, 1 - accuracy)),
            "reveals": Bernoulli(self.reveal[state.period]),
        }

    def step(
        self, state: _State, draws: Mapping[str, jax.Array], t: jax.Array
    ) -> tuple[_State, dict]:
        economy, adopts, success = self.economy, draws["adopts"], draws["success"]
        node, revealed = state.node + adopts * (2 * success - 1), state.revealed | draws["reveals"]
        unrevealed_adoption = jnp.where(state.high, self.adoption[t, 1], self.adoption[t, 0])
        risky_output = jnp.where(success, economy.high_output, economy.low_output)
        outputs = {
            "revealed": revealed,
            "adoption": jnp.where(state.revealed, state.high, unrevealed_adoption),
            "belief": jnp.where(revealed, state.high, self.belief[node + 1]),
            "adopts": adopts,
            "output": jnp.where(adopts, risky_output, economy.safe_output),
            "high": state.high,
        }
        return _State(state.high, revealed, node, t + 1), outputs

    def default_periods(self) -> int:
        return len(self.reveal)
