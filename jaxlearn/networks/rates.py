"""Rates of learning: minus the long-run slope of the log odds of each false state."""

from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.errors import InputError, LimitError, whole_number
from ..core.model import check, in_domain
from ..core.plotting import Curve, Panel
from ..core.results import NamedOutputs, Result, Variable
from ..core.tables import Table
from ..core.tracing import is_tracer, nan_unless
from ..simulation.distributions import Distribution
from ..simulation.process import Process
from ..simulation.run import monte_carlo
from .arithmetic import Levels
from .learning import NetworkLearning
from .rules import Bayes, DeGroot, Linear, LogLinear
from .statistics import centrality

MAX_BLOCK_WORK = 2**26
_PATHS_TIMES_AGENTS = 2**11
_LISTED_STATES = 20


class Rates(Result, NamedOutputs):
    """For each state, the `rate` at which its odds fall under the model's rule; 0 for the truth.

    Beside it are `linear_upper` <= `loglinear` <= `best_agent` <= `bayes`. The first bounds the
    linear rule's rate, and the others are the exact rates of the log-linear rule, of the best
    informed agent alone, and of an observer of all signals. A simulated rate has a `stderr`.
    """

    model: NetworkLearning
    outputs: OrderedDict[str, jax.Array]
    method: str = eqx.field(static=True)

    @property
    def overall(self) -> jax.Array:
        """The slowest rate among the false states."""
        return self._false_states().min(-1, initial=jnp.inf)

    def smooth_overall(self, softness: float = 0.01) -> jax.Array:
        """`overall` without its kink where two states tie, at which a search would stall.

        It is at most `overall`, and at least `overall / (states - 1) ** softness`.
        """
        logs = jnp.log(self._false_states())
        return jnp.exp(-softness * jax.nn.logsumexp(-logs / softness, -1))

    def variables(self) -> dict[str, Variable]:
        by_state = {name: Variable(("state",), x) for name, x in self.outputs.items()}
        return by_state | {"overall": Variable((), self.overall)}

    def coordinates(self) -> dict[str, Any]:
        return {"state": np.arange(self.model.states)}

    def settings(self) -> dict[str, Any]:
        return {"method": self.method}

    def heading(self) -> str:
        return f"Rates of learning, {self.method}. The slowest is {float(self.overall):.6g}."

    def tables(self) -> list[Table]:
        states = [
            k for k in np.argsort(self["rate"])[: _LISTED_STATES + 1] if k != self.model.truth
        ]
        rows = [[int(k), *(x[k] for x in self.outputs.values())] for k in sorted(states)]
        return [Table(["state", *self.outputs], rows)]

    def panels(self) -> dict[str, Panel]:
        states = np.delete(np.arange(self.model.states), self.model.truth)
        curves = [Curve(name, x[states]) for name, x in self.outputs.items() if name != "stderr"]
        return {"rate": Panel("False state", states, curves)}

    def _false_states(self) -> jax.Array:
        return jnp.delete(self["rate"], self.model.truth, -1)


class _NearTheTruth(Process):
    """The linear rule once beliefs in false states are tiny, when it is x -> M x for each state.

    M is A with its diagonal multiplied by the likelihood ratios. The rate is minus the top
    Lyapunov exponent of these matrices.
    """

    model: NetworkLearning
    centrality: jax.Array
    warm_up: jax.Array

    def start(self, draws: Mapping) -> tuple[jax.Array, jax.Array]:
        return jnp.ones((len(self.centrality), self.model.states)), jnp.zeros(self.model.states)

    def draws(self, state: Any) -> Mapping[str, Distribution]:
        return self.model.draws(state)

    def step(self, state: tuple, draws: Mapping, t: jax.Array) -> tuple[tuple, dict]:
        x, total = state
        ratios, weights = _ratios(self.model, draws["signals"]), self.model.influence
        x = weights.own * ratios * x + weights.heard(x)
        growth = (self.centrality[:, None] * x).sum(0)
        total -= jnp.where(t < self.warm_up, 0, jnp.log(growth))
        return (x / growth, total), {"rate": total / jnp.maximum(t + 1 - self.warm_up, 1)}


def rates(model: NetworkLearning, signals: Any, paths: Any, periods: Any, seed: Any) -> Rates:
    check(model)
    if type(model.rule) not in (Linear, LogLinear, DeGroot, Bayes):
        raise InputError(f"The rates of learning under {model.rule!r} are not known.")
    possible = truth_is_possible(model)
    if not (is_tracer(possible) or possible):
        raise InputError(
            f"Under {type(model.rule).__name__} these priors rule out the truth for ever, so "
            "there is no rate of learning."
        )
    h = model.divergences()
    bayes = h.sum(0)
    if model.joint is not None:
        bayes = divergence(model.joint.reshape(model.states, -1), model.truth)
    others, method = {"best_agent": h.max(0), "bayes": bayes}, "exact"
    if isinstance(model.rule, Bayes):
        found = {"rate": bayes}
    else:
        v, process = centrality(model.influence), model.as_process(None)
        others = {"linear_upper": v @ (process.influence.own * h), "loglinear": v @ h} | others
        if isinstance(model.rule, Linear):
            found, method = _estimate(process, v, signals, paths, periods, seed)
        else:
            found = {"rate": others["loglinear"] * isinstance(model.rule, LogLinear)}
    outputs = OrderedDict(found | others)
    return Rates(model, nan_unless(in_domain(model) & possible, outputs), method)


def block_bounds(model: NetworkLearning, block: Any) -> tuple[jax.Array, jax.Array]:
    check(model)
    block, (agents, states, outcomes) = whole_number("block", block), model.own_likelihoods().shape
    digits = agents * block * np.log10(outcomes)
    if digits + np.log10(agents**2 * states) > np.log10(MAX_BLOCK_WORK):
        raise LimitError(
            f"A block of {block} periods has about 10^{digits:.0f} histories of signals, and their "
            f"number times states and agents squared may not exceed {MAX_BLOCK_WORK:,}. Use a "
            "shorter block, or the estimate and the upper bound of model.rates()."
        )
    bounds = _block_bounds(
        model.replace(rule=Linear()).as_process(None), centrality(model.influence), block
    )
    return nan_unless(in_domain(model), bounds)


@partial(jax.jit, static_argnums=1)
def divergence(laws: jax.Array, truth: int) -> jax.Array:
    """Kullback and Leibler's, of the truth from each state, for laws `[..., state, outcome]`."""
    true = laws[..., truth, None, :]
    both = (true > 0) & (laws > 0)
    terms = true * jnp.log(jnp.where(both, true, 1) / jnp.where(both, laws, 1))
    return jnp.where((true > 0) & (laws == 0), jnp.inf, terms).sum(-1)


def truth_is_possible(model: NetworkLearning) -> Any:
    """Whether the priors let the rule reach the truth, in an irreducible network."""
    prior = getattr(model.rule, "prior", None)
    priors = model.priors if prior is None else prior
    allowed = (priors if is_tracer(priors) else np.asarray(priors))[..., model.truth] > 0
    return allowed.all() if isinstance(model.rule, LogLinear) else allowed.any()


def _estimate(
    model: NetworkLearning, v: jax.Array, signals: Any, paths: Any, periods: Any, seed: Any
) -> tuple[dict, str]:
    # A state that nobody can tell from the truth has rate 0, and not some rounding error.
    identified = (model.divergences() > 0).any(0)
    if signals is not None:
        signals = model.checked_signals(signals)
        whole_number("The number of rows of signals", len(signals))
        rate = _along(_NearTheTruth(model, v, jnp.zeros(())), signals)
        return {"rate": rate * identified}, f"estimated along {len(signals):,} given periods"
    periods = whole_number("periods", periods)
    paths = np.clip(_PATHS_TIMES_AGENTS // len(v), 8, 256) if paths is None else paths
    process = _NearTheTruth(model, v, jnp.array(periods // 4, float))
    stats = monte_carlo(process, paths, periods, seed)
    found = {"rate": stats.mean["rate"][-1], "stderr": stats.stderr["rate"][-1]}
    method = f"estimated from {stats.paths:,} paths of {periods:,} periods"
    method += f", seed {seed}" * isinstance(seed, int)
    return {name: x * identified for name, x in found.items()}, method


@jax.jit
def _along(process: _NearTheTruth, signals: jax.Array) -> jax.Array:
    def period(state: tuple, row: jax.Array) -> tuple[tuple, None]:
        return process.step(state, {"signals": row}, jnp.zeros(()))[0], None

    process = nan_unless(process.model.can_see(signals), process)
    (_, total), _ = lax.scan(jax.checkpoint(period, prevent_cse=False), process.start({}), signals)
    return total / len(signals)


def _ratios(model: NetworkLearning, signals: jax.Array) -> jax.Array:
    (likelihood,) = model.likelihood_of(signals, Levels)
    true = likelihood[:, model.truth, None]
    return jnp.where(true == 0, 1, likelihood) / jnp.where(true == 0, 1, true)  # padding


@partial(jax.jit, static_argnums=2)
def _block_bounds(model: NetworkLearning, v: jax.Array, block: int) -> tuple[jax.Array, jax.Array]:
    """With z = v' M_1 ... M_B / v, the rate is between -E log max z / B and -E log min z / B."""
    agents, states, outcomes = model.own_likelihoods().shape
    profiles = jnp.indices((outcomes,) * agents).reshape(agents, -1).T
    if model.joint is None:
        chance = model.own_likelihoods()[jnp.arange(agents), model.truth, profiles].prod(1)
    else:
        chance = model.joint[model.truth].ravel()
    diagonals = model.influence.own * jax.vmap(partial(_ratios, model))(profiles)
    others = model.influence.heard(jnp.eye(agents))
    z, chances = jnp.broadcast_to(v[:, None], (1, agents, states)), jnp.ones(1)
    for _ in range(block):
        z = z[:, None] * diagonals + jnp.einsum("hik,ij->hjk", z, others)[:, None]
        z, chances = z.reshape(-1, agents, states), jnp.outer(chances, chance).ravel()
    z /= v[:, None]
    return -chances @ jnp.log(z.max(1)) / block, -chances @ jnp.log(z.min(1)) / block
