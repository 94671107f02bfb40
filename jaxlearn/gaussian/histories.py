"""Random histories of the public belief, when agents put known weights on their signals."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from ..simulation.distributions import Distribution, Normal
from ..simulation.process import Process


class PublicLearning(Process):
    """Theta is drawn once. In period t the mean action and the public statistic are

        q_t = m_{t-1} + a_t (theta + e_t - m_{t-1})        p_t = q_t + u_t

    where e_t is the signals' common error. The public updates its mean m_t from p_t. All that it
    can see of the shocks is their sum a_t e_t + u_t, so that is the draw `surprise`, in standard
    units; the draw `split` divides it between e_t and u_t and matters only for the mean action.
    """

    tau_theta: jax.Array
    weight: jax.Array
    """a_t for each period."""
    precision: jax.Array
    """The public precision after each period."""
    common_variance: jax.Array
    noise_variance: jax.Array

    def initial_draws(self) -> Mapping[str, Distribution]:
        return {"theta": Normal(sd=self.tau_theta**-0.5)}

    def start(self, draws: Mapping[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return draws["theta"], draws["theta"]

    def draws(self, state: Any) -> Mapping[str, Distribution]:
        return {"surprise": Normal(), "split": Normal()}

    def step(self, state: Any, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple[Any, dict]:
        theta, error = state
        a, inherited = self.weight[t], jnp.where(t == 0, self.tau_theta, self.precision[t - 1])
        variance = a**2 * self.common_variance + self.noise_variance
        sd = jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0)
        news = a * error + sd * draws["surprise"]
        statistic = theta - error + news

        spread = jnp.sqrt(self.common_variance) * jnp.sqrt(self.noise_variance) * a
        noise = self.noise_variance * draws["surprise"] + spread * draws["split"]
        mean_action = statistic - noise / jnp.where(variance > 0, sd, 1)

        error = error - a / jnp.where(a > 0, a**2 + inherited * variance, 1) * news
        outputs = {
            "error": error,
            "belief": theta - error,
            "statistic": statistic,
            "mean_action": mean_action,
            "theta": theta,
        }
        return (theta, error), outputs

    def default_periods(self) -> int:
        return len(self.weight)


LABELS = {
    "weight": "Weight on own signal, $a_t$",
    "precision": r"Public precision, $\tau_t$",
    "loss": "Period loss, $L_t$",
    "purchase": "Precision bought, $g_t$",
    "private_precision": r"Private precision, $\gamma_t$",
    "subsidy": "Subsidy rate, $k_t$",
    "error": r"Public error, $\theta - m_t$",
    "belief": "Public mean, $m_t$",
    "statistic": "Public statistic, $p_t$",
}
