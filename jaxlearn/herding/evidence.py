"""Noisy choice in urn experiments, for `jl.fit`."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logit

from ..core.errors import InputError, whole_number
from ..core.model import Real, check, in_domain, parameter, with_fields
from ..core.tracing import nan_unless
from ..estimation.protocol import Likelihood
from ..estimation.recursion import summed
from ..simulation.distributions import Bernoulli, Distribution
from ..simulation.paths import simulate
from ..simulation.process import Process
from .beliefs import binary_signal, two_states
from .data import ABSENT, LastMovers, Sequences
from .forward import every_history, tree_periods
from .results import Outcome, solve
from .signals import BinarySignal


class _UrnModel(Likelihood, Process):
    """Subjects name one of two urns in turn, for a prize of 1, and choose by a logit rule."""

    lam: Real = parameter(5.0, "[0, inf)", "precision of choice, per unit of the prize")
    signal_accuracy: Real = parameter(2 / 3, "(0.5, 1)", "probability that a ball names the urn")
    prior: Real = parameter(0.5, "(0, 1)", "probability of urn 1")

    labels: ClassVar = {
        "accuracy": "Probability of the right choice",
        "belief": "Public belief in urn 1",
        "share": "Share who choose 1",
    }
    drawn_together: ClassVar = {"share": ("actual", "predicted")}

    @abc.abstractmethod
    def perceived(self, public: jax.Array, private: jax.Array) -> jax.Array:
        """The log odds that a subject acts on, from the public ones and those of the signal."""

    @abc.abstractmethod
    def increments(self, public: jax.Array) -> jax.Array:
        """How far each choice moves the public log odds."""

    def log_policy(self, public: jax.Array) -> jax.Array:
        """The log probability of each `[signal, choice]`."""
        sides = np.array([-1, 1])
        log_odds = self.perceived(public, sides * logit(self.signal_accuracy))
        return jax.nn.log_softmax(self.lam * jnp.tanh(log_odds / 2)[:, None] * sides / 2)

    def log_odds(self, actions: Any) -> jax.Array:
        """The public log odds after each choice of each round, as in `Sequences(actions)`."""
        return jax.vmap(self._follow)(Sequences(actions).actions)[:, 1:]

    def subject_log_likelihood(self, data: Sequences | LastMovers) -> jax.Array:
        """One value for each round or scenario."""
        check(self)
        return _log_likelihood(self, _checked(data))

    def predict(self, data: Sequences | LastMovers) -> Outcome:
        """The actual and predicted shares who choose 1: by scenario, or by signal and history."""
        rows = _as_last_movers(data) if isinstance(data, Sequences) else _checked(data)
        return solve(_UrnModel._predict, self, arrays=(rows,), regime="fit", axis="scenario")

    def sample(self, data: Sequences | LastMovers, seed: int) -> Sequences | LastMovers:
        """New choices with the design of `data`; for sequences, new urns and signals too."""
        if isinstance(data := _checked(data), LastMovers):
            n = np.asarray(data.counts).sum(1).round()
            generator = np.random.default_rng(whole_number("seed", seed, 0, 2**64 - 1))
            ones = generator.binomial(n.astype(int), self.predict(data).predicted)
            return with_fields(data, counts=jnp.stack([n - ones, ones], 1))
        (rounds, positions), names = data.actions.shape, ["action", "signal"]
        runs = simulate(self, rounds, positions, seed, record=names)
        actions, signals = (jnp.where(data.actions == ABSENT, ABSENT, runs[x]) for x in names)
        return with_fields(data, actions=actions, signals=None if data.signals is None else signals)

    def prepare(self, data: Any, free: Sequence[str]) -> tuple:
        return self, _checked(data)

    def market(self, periods: int = 10) -> Outcome:
        """Each subject's exact accuracy over all 2^periods histories; up to 22 periods."""
        return solve(_UrnModel._market, self, tree_periods(periods))

    def initial_draws(self) -> Mapping[str, Distribution]:
        return {"urn": Bernoulli(self.prior)}

    def start(self, draws: Mapping[str, jax.Array]) -> tuple:
        return draws["urn"], logit(self.prior)

    def draws(self, state: tuple) -> Mapping[str, Distribution]:
        urn, public = state
        return {
            "signal": Bernoulli(jnp.where(urn, self.signal_accuracy, 1 - self.signal_accuracy)),
            "choice_by_signal": Bernoulli(jnp.exp(self.log_policy(public)[:, 1])),
        }

    def step(self, state: tuple, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple:
        (urn, public), signal = state, draws["signal"]
        choices, increments = draws["choice_by_signal"], self.increments(public)
        action = jnp.where(signal, choices[1], choices[0])
        public += jnp.where(action, increments[1], increments[0])
        outputs = {"belief": jax.nn.sigmoid(public), "log_odds": public, "correct": action == urn}
        return (urn, public), outputs | {"action": action, "signal": signal, "urn": urn}

    def _log_choices(self, public: jax.Array) -> jax.Array:
        """The log probability of each `[urn, choice]`."""
        joint = jnp.log(binary_signal(self.signal_accuracy))[..., None] + self.log_policy(public)
        return jax.nn.logsumexp(joint, 1)

    def _follow(self, actions: jax.Array) -> jax.Array:
        """The public log odds before each choice of a round, and after the last."""

        def position(public: jax.Array, action: jax.Array) -> tuple[Any, Any]:
            return public + self.increments(public) @ (action == jnp.arange(2)), public

        last, before = lax.scan(position, logit(self.prior), actions)
        return jnp.append(before, last)

    def _last_choice(self, history: jax.Array, signal: jax.Array) -> jax.Array:
        return self.log_policy(self._follow(history)[-1])[signal]

    def _before_a_round(self, _: tuple) -> tuple:
        """The public log odds, and the log probability of each urn to one who knows the rule."""
        return logit(self.prior), jnp.log(two_states(self.prior))

    def _scored(self, state: tuple, row: tuple) -> tuple:
        """The state after a choice, and the choice's log probability given the earlier ones."""
        (public, urns), (action, signal) = state, row
        chosen = action == np.arange(2)
        if signal is None:
            joint = urns + self._log_choices(public) @ chosen
            score = jax.nn.logsumexp(joint)
            urns = joint - score
        else:
            by_signal = self.log_policy(public) @ chosen
            score = jnp.where(signal == 1, by_signal[1], by_signal[0])
        return (public + self.increments(public) @ chosen, urns), score

    def _predict(self, data: LastMovers) -> tuple:
        chances = jnp.exp(jax.vmap(self._last_choice)(data.histories, data.signals))
        n = data.counts.sum(1)
        actual = data.counts[:, 1] / jnp.where(n > 0, n, 1)
        rows = {"n": n, "actual": actual, "predicted": chances[:, 1]}
        return rows, {}, abs(chances.sum(1) - 1).max()

    def _market(self, periods: int) -> tuple:
        def branch(public: jax.Array) -> tuple:
            return jnp.exp(self._log_choices(public)), public + self.increments(public)

        acts = every_history(
            branch, lambda mass, _: mass.sum(0), two_states(self.prior), logit(self.prior), periods
        )
        return {"accuracy": acts[:, 0, 0] + acts[:, 1, 1]}, {}, abs(acts.sum((1, 2)) - 1).max()


class LogitCascade(_UrnModel):
    """Logit cascades, for urn experiments like Anderson and Holt's: all allow for others' errors.

    With l the public log odds and z those of a subject's signal,

        P(choose 1) = sigmoid(lam * (2 * sigmoid(l + weight * z) - 1))

    Everyone knows this rule, and updates l by Bayes' rule from the choices that it produces.
    """

    weight: Real = parameter(1.0, "[0, inf)", "weight on one's own signal; 1 is Bayesian")

    estimated: ClassVar = ("lam", "weight")

    def perceived(self, public: jax.Array, private: jax.Array) -> jax.Array:
        return public + self.weight * private

    def increments(self, public: jax.Array) -> jax.Array:
        low, high = self._log_choices(public)
        return high - low


class WeightedEvidence(_UrnModel):
    """Schoebel, Rieskamp and Huber's urn model: subjects misweigh what flawless predecessors did.

    The public log odds l are those of Bayesians who follow their signal when indifferent. With z
    the log odds of a subject's signal,

        x = bias + social_weight * l + (2 - social_weight) * z
        P(choose 1) = sigmoid(lam * (2 * sigmoid(x) - 1))

    A choice that no such Bayesian would make counts as one signal in its favour.
    """

    social_weight: Real = parameter(1.0, "[0, 2]", "weight on the public evidence; 1 is Bayesian")
    bias: Real = parameter(0.0, "(-inf, inf)", "log odds added in favour of urn 1")

    estimated: ClassVar = ("lam", "social_weight", "bias")

    def perceived(self, public: jax.Array, private: jax.Array) -> jax.Array:
        return self.bias + self.social_weight * public + (2 - self.social_weight) * private

    def increments(self, public: jax.Array) -> jax.Array:
        return BinarySignal(self.signal_accuracy).increment(public, jnp.arange(2))


@jax.jit
def _log_likelihood(model: _UrnModel, data: Sequences | LastMovers) -> jax.Array:
    if isinstance(data, Sequences):
        rows = jax.tree.map(jnp.transpose, (data.actions, data.signals))
        values = summed(_UrnModel._before_a_round, _UrnModel._scored, model, rows)
    else:
        values = (data.counts * jax.vmap(model._last_choice)(data.histories, data.signals)).sum(1)
    return nan_unless(in_domain(model), values)


def _checked(data: Any) -> Any:
    if not isinstance(data, Sequences | LastMovers):
        raise InputError(
            f"The data must be herding.Sequences or herding.LastMovers, not {type(data).__name__}."
        )
    return data


def _as_last_movers(data: Sequences) -> LastMovers:
    """Pool the choices that follow the same history and signal, shortest histories first."""
    if data.signals is None:
        raise InputError("predict needs the signals, as well as the actions.")
    counts: dict[tuple, list[int]] = {}
    for actions, signals in zip(data.actions.tolist(), data.signals.tolist(), strict=True):
        for t, action in enumerate(actions):
            if action != ABSENT:
                counts.setdefault((t, tuple(actions[:t]), signals[t]), [0, 0])[action] += 1
    keys = sorted(counts)
    table = np.array([counts[key] for key in keys])
    return LastMovers([x[1] for x in keys], [x[2] for x in keys], table.sum(1), table[:, 1])
