"""A planner who keeps agents following their signals for longer than they would choose to."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logit

from ..core.model import Real, parameter
from ..solvers.comparison import Comparison, compare
from . import sequential
from .beliefs import Choice, adoption_payoff, binary_signal, tolerance, two_states
from .results import Outcome
from .sequential import Queue, QueueModel
from .signals import final_herd, steps_to_leave

_CANDIDATES = 257


class _Directed(Queue):
    """Agents follow their signals while the log odds are within `edge` of the cost's."""

    edge: jax.Array

    def choose(self, belief: jax.Array) -> Choice:
        lean = jnp.log(belief[1] / belief[0]) - logit(self.economy.cost)
        beyond = abs(lean) - self.edge
        herd = jnp.arange(2) == (lean > 0)
        policy = jnp.where(beyond <= tolerance(belief), jnp.eye(2, dtype=belief.dtype), herd)
        return Choice(policy, abs(beyond) <= tolerance(belief))


class PlannedCascade(QueueModel):
    """The binary cascade beside a planner (after Smith, Sorensen and Tian), who delays herding.

    Adopting pays the state, 0 or 1, less `cost`. The planner sees only actions, and tells each
    agent whether to follow a binary signal or to ignore it, so as to maximise

        welfare = (1 - discount) * sum over t of discount^t * (expected payoff in period t)

    In the market, indifferent agents follow their signals.
    """

    signal_accuracy: Real = parameter(0.7, "(0.5, 1)", "probability that a signal is right")
    discount: Real = parameter(0.9, "[0, 1)", "discount factor")
    prior: Real = parameter(0.5, "(0, 1)", "probability of state 1")
    cost: Real = parameter(0.5, "(0, 1)", "cost of adopting")

    labels: ClassVar = {
        "right": "Probability of a right cascade",
        "wrong": "Probability of a wrong cascade",
        "payoff": "Expected payoff",
        "belief_in_truth": "Public belief in the true state",
    }

    def market(self, periods: int = 50, max_beliefs: int | None = None) -> Outcome:
        """Selfish agents, as in `Cascade.binary`."""
        return self._path(PlannedCascade._market, periods, max_beliefs)

    def planner(self, periods: int = 50, max_beliefs: int | None = None) -> Outcome:
        """The best rule, checked against the Bellman equation."""
        return self._path(PlannedCascade._planner, periods, max_beliefs, regime="planner")

    def compare(self, periods: int = 50) -> Comparison:
        """The market beside the planner."""
        return compare(self, periods=periods)

    def planned_histories(self) -> Queue:
        """The process that `jl.simulate(model.planner())` runs."""
        return self._histories(PlannedCascade._planned_queue)

    def queue(self) -> Queue:
        return self._queue(logit(self.signal_accuracy))

    def usual_beliefs(self) -> int:
        return 64

    def _planned_queue(self) -> Queue:
        return self._queue(self._best_edge())

    def _queue(self, edge: jax.Array) -> Queue:
        signal, payoff = binary_signal(self.signal_accuracy), adoption_payoff(self.cost)
        return _Directed(self, two_states(self.prior), signal, payoff, edge)

    def _market(self, nodes: int, periods: int) -> tuple:
        return self._describe(logit(self.signal_accuracy), nodes, periods)

    def _planner(self, nodes: int, periods: int) -> tuple:
        rows, others, residual = self._describe(edge := self._best_edge(), nodes, periods)
        return rows, others, jnp.maximum(residual, self._bellman_gap(edge))

    def _describe(self, edge: jax.Array, nodes: int, periods: int) -> tuple:
        rows, others, residual = sequential.path(self._queue(edge), nodes, periods)
        lean, step = logit(self.prior) - logit(self.cost), logit(self.signal_accuracy)
        down, up = steps_to_leave(lean, step, edge)
        herd_on = final_herd(lean, lean - down * step, lean + up * step)
        last_choices = lean + step * jnp.stack([1 - down, up - 1])
        scalars = {
            "welfare": self._value(lean, edge),
            "wrong_limit": jnp.trace((two_states(self.prior)[:, None] * herd_on)[::-1]),
            "belief_low": jax.nn.sigmoid(logit(self.cost) - edge),
            "belief_high": jax.nn.sigmoid(logit(self.cost) + edge),
        }
        tied = (abs(abs(last_choices) - edge) <= tolerance(edge)).any() & (down * up > 0)
        return rows, scalars | others | {"tied": tied}, residual

    def _discounted_exits(self, down: Any, up: Any) -> tuple[jax.Array, jax.Array]:
        """By state, E[discount^n] on the event that the signal count stops at -down, and at up."""
        signal = binary_signal(self.signal_accuracy)
        root = jnp.sqrt(1 - 4 * self.discount**2 * signal[0, 0] * signal[0, 1])
        fall, rise = 2 * self.discount * signal.T / (1 + root)  # to move one step, ever
        back = fall * rise
        both = 1 - back ** (down + up)
        return fall**down * (1 - back**up) / both, rise**up * (1 - back**down) / both

    def _value(self, lean: jax.Array, edge: jax.Array) -> jax.Array:
        down, up = steps_to_leave(lean, logit(self.signal_accuracy), edge)
        rejects, adopts = self._discounted_exits(jnp.maximum(down, 1), jnp.maximum(up, 1))
        adoption = adopts + (1 - adopts - rejects) * binary_signal(self.signal_accuracy)[:, 1]
        return self._gains(lean) @ jnp.where(down * up > 0, adoption, lean > 0)

    def _gains(self, lean: jax.Array) -> jax.Array:
        belief = jax.nn.sigmoid(jnp.array([-1, 1]) * (lean + logit(self.cost)))
        return belief * adoption_payoff(self.cost)[:, 1]

    def _best_edge(self) -> jax.Array:
        """The lean at which adopting for ever is as good as the best experiment.

        An experiment follows signals until one more is good than bad, or `down` more are bad.
        """
        q, discount = self.signal_accuracy, self.discount

        def edge(down: jax.Array) -> jax.Array:
            rejects, adopts = self._discounted_exits(down, 1.0)
            errs_while_learning = (1 - q) * (1 - rejects - adopts)
            saved = q * (1 - adopts[0]) + (1 - q) * rejects[0]
            return jnp.log(saved / (errs_while_learning[1] + rejects[1]))

        def narrow(_: jax.Array, ends: jax.Array) -> jax.Array:
            downs = jnp.linspace(ends[0], ends[1], _CANDIDATES).round()
            best = downs[jax.vmap(edge)(downs).argmax()]
            reach = jnp.floor((ends[1] - ends[0]) / (_CANDIDATES - 1) * 2)
            return jnp.maximum(best + jnp.stack([-reach, reach]), 1)

        widest = 2 * jnp.log((q + discount / (1 - discount)) / (1 - q)) / logit(q)
        ends = lax.stop_gradient(jnp.stack([1, jnp.ceil(widest) + 1]))
        return edge(lax.stop_gradient(lax.fori_loop(0, 5, narrow, ends)[0]))

    def _bellman_gap(self, edge: jax.Array) -> jax.Array:
        """At the prior, and on both sides of both edges."""
        step, signal = logit(self.signal_accuracy), binary_signal(self.signal_accuracy)

        def gap(lean: jax.Array) -> jax.Array:
            values = jax.vmap(self._value, (0, None))(lean + step * jnp.array([-1, 1, 0]), edge)
            gains, belief = self._gains(lean), jax.nn.sigmoid(lean + logit(self.cost))
            follow = (1 - self.discount) * gains @ signal[:, 1]
            follow += self.discount * two_states(belief) @ signal @ values[:2]
            return abs(values[2] - jnp.stack([0, gains.sum(), follow]).max())

        near = edge + step * jnp.array([-0.5, -1e-6, 1e-6, 0.5])
        return jax.vmap(gap)(jnp.hstack([logit(self.prior) - logit(self.cost), near, -near])).max()
