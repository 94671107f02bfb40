"""A society that learns which of several states is true, from signals and from its neighbours."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.domains import Integers
from ..core.errors import InputError, require_memory
from ..core.flexible import as_floats
from ..core.model import Real, check, in_domain, parameter, with_fields
from ..core.tracing import holds_tracer, is_tracer, nan_unless
from ..simulation.distributions import Distribution
from ..simulation.process import Process
from . import signals as laws
from .arithmetic import FiniteLogs, Levels, Logs
from .attention import Adjustable, adjustable
from .checks import TOLERANCE, require_probabilities, sums_to_one, totals
from .network import TWO_AGENTS, Graph, Network, as_graph, as_influence
from .rules import Bayes, Linear, LogLinear, Rule
from .weights import Weights, weights_of

if TYPE_CHECKING:
    from .beliefs import Beliefs
    from .diagnosis import Diagnosis
    from .rates import Rates

_TWO_AGENTS_SIGNALS = (((0.8, 0.2), (0.3, 0.7)), ((0.6, 0.4), (0.5, 0.5)))
_WEIGHTS = ("influence", "influence.weights")
_RECORDED_AGENTS = 1000
_LEAST_PLAIN_PRIOR = 1e-15


def _probabilities(name: str, doc: str, ndim: int) -> Any:
    """A parameter with a row for each agent, or one row that serves them all."""
    declared = parameter(np.ones((1,) * ndim), "[0, inf)", doc, per_period=True)
    convert = partial(laws.as_probabilities, name)
    return eqx.field(converter=convert, metadata={"declaration": declared.metadata["declaration"]})


def _as_joint(joint: Any) -> jax.Array | None:
    if joint is None:
        return None
    array = as_floats("joint", joint)
    with jax.ensure_compile_time_eval():
        return array if is_tracer(array) else jax.device_put(array)


class NetworkLearning(Process):
    """Agents learn the state from private signals and from their neighbours' beliefs.

    In each period agent i sees signal s with probability `likelihoods[i, truth, s]`, and revises
    her beliefs by the `rule`, giving weight `influence[i, j]` to agent j. Likelihoods `[state,
    signal]` and priors `[state]` serve every agent; priors are uniform by default. `joint`, with
    axes `[state, signal of agent 0, signal of agent 1, ...]`, correlates the signals.
    """

    influence: Any = eqx.field(converter=as_influence)
    likelihoods: Real = _probabilities("likelihoods", "P(signal | state) for each agent", 2)
    priors: Real = _probabilities("priors", "each agent's first beliefs", 1)
    truth: int = parameter(0, Integers(0), "the true state")
    rule: Rule
    joint: Real | None = eqx.field(converter=_as_joint)
    _arithmetic: type[Levels | Logs] = eqx.field(static=True)

    labels: ClassVar = {
        "mean_belief": "Average belief in the truth",
        "disagreement": "Range of beliefs in the truth",
    }

    def __init__(
        self,
        influence: Any = TWO_AGENTS,
        likelihoods: Any = None,
        priors: Any = None,
        truth: int = 0,
        rule: Rule | None = None,
        joint: Any = None,
    ) -> None:
        joint = _as_joint(joint)
        if likelihoods is None:
            usable = joint is not None and joint.ndim > 1 and len(set(joint.shape[1:])) == 1
            likelihoods = laws.marginals(joint) if usable else _TWO_AGENTS_SIGNALS
        likelihoods = as_floats("likelihoods", likelihoods)
        if priors is None:
            states = max((1, 1, *likelihoods.shape)[-2], 1)
            priors = np.full(states, 1 / states)
        self.influence, self.likelihoods, self.priors = influence, likelihoods, priors
        self.truth, self.rule, self.joint = truth, Linear() if rule is None else rule, joint
        self._arithmetic = Logs

    @property
    def agents(self) -> Sequence:
        """The agents' labels, in the order that every array follows."""
        if isinstance(self.influence, Graph):
            return self.influence.agents
        prepared = isinstance(self.influence, Weights)
        return range(len(self.influence.own if prepared else self.influence))

    @property
    def states(self) -> int:
        return self.likelihoods.shape[-2]

    @property
    def axes(self) -> Mapping[str, tuple[str, ...]]:  # type: ignore[override]
        each = ("state",) if isinstance(self.rule, Bayes) else ("agent", "state")
        return {"beliefs": each, "log_beliefs": each, "signals": ("agent",)}

    # One path

    def start(self, draws: Mapping[str, jax.Array]) -> Levels | Logs:
        priors = jnp.broadcast_to(self.priors, (len(self.agents), self.states))
        if isinstance(self.rule, Bayes):
            priors = priors.mean(0) if self.rule.prior is None else self.rule.prior
        return self._arithmetic.of(priors)

    def draws(self, state: Any) -> Mapping[str, Distribution]:
        if self.joint is not None:
            return {"signals": laws.Correlated(self.joint[self.truth])}
        return {"signals": laws.Independent(self.own_likelihoods()[:, self.truth])}

    def step(self, state: Any, draws: Mapping[str, jax.Array], t: jax.Array) -> tuple[Any, dict]:
        likelihood = self.likelihood_of(draws["signals"], type(state))
        beliefs = self.rule.revise(state, likelihood, weights_of(self.influence))
        in_truth = jax.tree.map(lambda x: x[..., self.truth], beliefs).levels
        return beliefs, {
            "mean_belief": in_truth.mean(),
            "disagreement": jnp.ptp(in_truth),
            "beliefs": beliefs.levels,
            "log_beliefs": beliefs.logs,
            "signals": draws["signals"].astype(int),
        }

    def own_likelihoods(self) -> jax.Array:
        """`likelihoods` with axes `[agent, state, signal]`, even if all agents share them."""
        return jnp.broadcast_to(self.likelihoods, (len(self.agents), *self.likelihoods.shape[-2:]))

    def likelihood_of(self, signals: jax.Array, arithmetic: Any) -> Any:
        """By state: of each agent's own signal, or for `Bayes` of them all."""
        central = isinstance(self.rule, Bayes)
        if central and self.joint is not None:
            return Logs.of(self.joint[:, *signals])
        (table,) = arithmetic.of(self.own_likelihoods())
        if arithmetic is not Levels:
            table = jnp.where(table == -jnp.inf, 0, table)  # padding is never seen
        own = laws.of_own_signal(table, signals)
        return arithmetic(own.sum(0) if central else own)

    # What can be asked of the model

    def log_beliefs(self, signals: Any) -> jax.Array:
        """Log beliefs `[period, agent, state]` after each row of `signals`, `[period, agent]`.

        Under `Bayes` there is no axis for the agent. Signals are numbered from 0.
        """
        signals = self.checked_signals(signals)
        size = signals.size * self.states * 8 * (not isinstance(self.rule, Bayes))
        alternative = "Use jl.simulate, with shocks={'signals': ...} and record='mean_belief'."
        require_memory(size, f"Keeping every belief for {len(signals):,} periods", alternative)
        process = with_fields(self.as_process(len(signals)), _arithmetic=Logs)
        check(process)
        logs = _along(process, signals)
        if not is_tracer(logs) and self.joint is not None and np.isnan(logs).any():
            raise InputError(
                f"The signals up to row {np.argwhere(np.isnan(logs))[0, 0]} are impossible in "
                "every state that the prior allows."
            )
        return logs

    def beliefs(self, signals: Any = None, *, periods: int = 100, seed: Any = 0) -> "Beliefs":
        """One history, to print, plot or save: along `signals`, or else path 0 of `jl.simulate`."""
        from .beliefs import history

        return history(self, signals, periods, seed)

    def diagnose(self) -> "Diagnosis":
        """Whether this society learns the truth: the four conditions of Theorem 4, one by one."""
        from .diagnosis import diagnose

        return diagnose(self)

    def divergences(self) -> jax.Array:
        """h[i, k]: the expected log likelihood ratio of the truth to state k in i's signal."""
        from .rates import divergence

        return divergence(self.own_likelihoods(), self.truth)

    def rates(
        self, signals: Any = None, *, paths: int | None = None, periods: int = 2000, seed: Any = 0
    ) -> "Rates":
        """How fast the odds of each false state fall, with bounds and the other rules' rates.

        The linear rule's rate is estimated: along `signals` if given, and else from simulated
        paths, with a standard error. The rest are exact.
        """
        from .rates import rates

        return rates(self, signals, paths, periods, seed)

    def rate_bounds(self, block: int = 4) -> tuple[jax.Array, jax.Array]:
        """Lower and upper bounds on the linear rates, from all signals in `block` periods."""
        from .rates import block_bounds

        return block_bounds(self, block)

    def checked_signals(self, signals: Any) -> Any:
        signals = laws.checked_signals(signals, self.likelihoods, len(self.agents))
        if signals.ndim != 2:
            raise InputError(f"signals needs axes [period, agent], not shape {signals.shape}.")
        return signals

    def can_see(self, signals: jax.Array) -> jax.Array:
        """The test of `checked_signals`, in a form that can be traced."""
        chances = jax.vmap(partial(laws.of_own_signal, self.own_likelihoods()[:, :1]))(signals)
        return (
            (chances[..., 0] > 0) & (signals >= 0) & (signals < self.likelihoods.shape[-1])
        ).all()

    # What the engines ask

    def answers(self) -> Sequence[str]:
        return "diagnose", "rates"

    def as_process(self, periods: int | None) -> Self:
        if isinstance(self.influence, Weights):
            return self
        if isinstance(self.rule, LogLinear) and periods is not None:
            _require_a_possible_state(self, periods)
        weights = weights_of(self.influence)
        if holds_tracer(self.influence):
            weights = nan_unless(in_domain(self), weights)
        return with_fields(self, influence=weights)

    def stand_in(self, free: Sequence[str]) -> tuple[Self, list[str], Callable] | None:
        """A search over the weights moves `attention`, so rows sum to 1 and no link appears."""
        names = ["influence.attention" if name in _WEIGHTS else name for name in free]
        if names == list(free):
            return None

        def restore(model: Self) -> Self:
            graph = model.influence
            if isinstance(self.influence, Adjustable):
                return model
            if isinstance(self.influence, Graph):
                return model.replace(influence=Network(graph.link_weights(), graph.links))
            matrix = jnp.zeros_like(self.influence).at[graph.links[:2]].set(graph.link_weights())
            return model.replace(influence=matrix)

        ready = isinstance(self.influence, Adjustable)
        return self if ready else self.replace(influence=adjustable(self.influence)), names, restore

    def default_record(self) -> Sequence[str] | None:
        return None if len(self.agents) <= _RECORDED_AGENTS else list(self.labels)

    def specialised(self, outputs: Set[str], shocks: Mapping[str, Any]) -> Self:
        """Use plain probabilities where their underflow cannot show.

        A belief that has underflowed would matter only if it later grew by hundreds of orders of
        magnitude. Supplied signals or a tiny prior can make it do so; drawn signals cannot.
        """
        if "signals" in shocks:
            laws.checked_signals(shocks["signals"], self.likelihoods, len(self.agents))
        known = not is_tracer(self.priors)
        tiny = known and np.asarray(self.priors).min() < _LEAST_PLAIN_PRIOR
        if not (self.rule.needs_logs or "log_beliefs" in outputs or shocks or tiny):
            return with_fields(self, _arithmetic=Levels)
        return with_fields(self, _arithmetic=FiniteLogs if known and not tiny else Logs)

    def __check_init__(self) -> None:
        _check_shapes(self)
        if not is_tracer(self.likelihoods):
            laws.check_likelihoods(np.asarray(self.likelihoods))
            if self.joint is not None and not is_tracer(self.joint):
                laws.check_joint(np.asarray(self.joint), np.asarray(self.likelihoods))
        if not is_tracer(self.priors):
            require_probabilities("priors", self.priors)

    def constraints(self) -> Mapping[str, Any]:
        """Only what is traced; `__check_init__` names the fault in the rest."""
        dense = self.influence if eqx.is_array(self.influence) else None
        joint = None if self.joint is None else self.joint.reshape(self.states, -1)
        arrays: dict[str, Any] = {"influence": dense, "joint": joint}
        arrays |= {"likelihoods": self.likelihoods, "priors": self.priors}
        conditions = {
            f"the rows of {name} to be probabilities": (x >= 0).all() & sums_to_one(totals(x)).all()
            for name, x in arrays.items()
            if is_tracer(x)
        }
        if isinstance(self.influence, Weights) and is_tracer(self.influence.own):
            conditions["valid weights"] = ~jnp.isnan(self.influence.own)
        if is_tracer(self.likelihoods):
            conditions["positive likelihoods"] = laws.all_or_no_states(self.likelihoods)
        if self.joint is not None:
            gap = abs(laws.marginals(self.joint) - self.likelihoods)
            conditions["joint to match likelihoods"] = gap <= TOLERANCE
        return conditions


@jax.jit
def _along(model: NetworkLearning, signals: jax.Array) -> jax.Array:
    @partial(jax.checkpoint, prevent_cse=False)  # a gradient then stores nothing for each link
    def period(state: Logs, inputs: tuple) -> tuple[Logs, jax.Array]:
        state, outputs = model.step(state, {"signals": inputs[0]}, inputs[1])
        return state, outputs["log_beliefs"]

    model = nan_unless(in_domain(model) & model.can_see(signals), model)
    _, logs = lax.scan(period, model.start({}), (signals, jnp.arange(len(signals))))
    return logs


def _check_shapes(model: NetworkLearning) -> None:
    agents, shape = len(model.agents), model.likelihoods.shape
    if len(shape) not in (2, 3) or shape[:-2] not in ((), (agents,)) or 0 in shape:
        raise InputError(
            f"likelihoods needs axes [agent, state, signal] for {agents:,} agents, or "
            f"[state, signal] if all are alike, not shape {shape}."
        )
    states, outcomes = shape[-2:]
    if model.priors.shape not in ((states,), (agents, states)):
        raise InputError(
            f"priors needs shape {(agents, states)}, for agents and states, or {(states,)} if all "
            f"are alike, not {model.priors.shape}."
        )
    if not (type(model.truth) is int and 0 <= model.truth < states):
        raise InputError(f"truth must be a state from 0 to {states - 1}, not {model.truth!r}.")
    if not isinstance(model.rule, Rule):
        raise InputError(
            "rule must be networks.Linear(), LogLinear(), DeGroot() or Bayes(), "
            f"not {model.rule!r}."
        )
    if (prior := getattr(model.rule, "prior", None)) is not None and len(prior) != states:
        raise InputError(f"The prior of Bayes needs an entry for each of the {states} states.")
    if model.joint is not None and model.joint.shape != (states, *[outcomes] * agents):
        raise InputError(
            f"joint needs an axis of {states} states and then one of {outcomes} signals for each "
            f"of the {agents:,} agents, not shape {model.joint.shape}."
        )


def _require_a_possible_state(model: NetworkLearning, periods: int) -> None:
    """Under the log-linear rule an agent rules out whatever any of her sources does."""
    if holds_tracer(model.priors, model.influence):
        return
    ruled_out = np.broadcast_to(np.asarray(model.priors) == 0, (len(model.agents), model.states))
    if not ruled_out.any(0).all():
        return
    matrix = as_graph(model.influence).to_scipy()
    for period in range(periods):
        ruled_out, before = matrix @ ruled_out > 0, ruled_out
        for agent in np.flatnonzero(ruled_out.all(1)).tolist():
            raise InputError(
                f"In period {period} the log-linear rule leaves agent {model.agents[agent]!r} no "
                "possible state, since each has a zero prior among those she hears from. Make the "
                "priors positive, or use the linear rule."
            )
        if (ruled_out == before).all():
            return
