"""How agents revise their beliefs. All move at once, hearing beliefs from before the signals."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

import equinox as eqx

from ..core.errors import InputError
from ..core.model import Model, Real
from ..core.tracing import is_tracer
from .arithmetic import Logs
from .checks import require_probabilities, sums_to_one, totals
from .signals import as_probabilities
from .weights import Weights


class Rule(Model):
    """One period's revision, written on the operations of `arithmetic`."""

    needs_logs: ClassVar[bool] = True
    """Whether the rule cannot be run on plain probabilities."""

    @abc.abstractmethod
    def revise(self, beliefs: Any, likelihood: Any, weights: Weights) -> Any:
        """The next beliefs, given the `likelihood` of each agent's new signal in each state."""


class Linear(Rule):
    """Update by Bayes' rule on one's own signal, then average with the neighbours' beliefs.

    This is the non-Bayesian rule of Jadbabaie, Molavi, Sandroni and Tahbaz-Salehi.
    """

    needs_logs: ClassVar = False

    def revise(self, beliefs: Any, likelihood: Any, weights: Weights) -> Any:
        return beliefs.averaged(weights, own=beliefs.updated(likelihood))


class LogLinear(Rule):
    """Take the weighted geometric mean of beliefs, then update by Bayes' rule on one's signal."""

    def revise(self, beliefs: Logs, likelihood: Logs, weights: Weights) -> Logs:
        return beliefs.pooled(weights).updated(likelihood)


class DeGroot(Rule):
    """Average one's own and the neighbours' beliefs, and ignore the signals."""

    needs_logs: ClassVar = False

    def revise(self, beliefs: Any, likelihood: Any, weights: Weights) -> Any:
        return beliefs.averaged(weights, own=beliefs)


class Bayes(Rule):
    """The benchmark: one observer who sees every signal.

    Its `prior` is by default the agents' mean. It is not Bayesian play on the network, whose
    weights it ignores.
    """

    prior: Real | None = eqx.field(
        default=None, converter=lambda x: None if x is None else as_probabilities("prior", x)
    )

    def __check_init__(self) -> None:
        if self.prior is not None and self.prior.ndim != 1:
            raise InputError(f"prior needs one entry for each state, not shape {self.prior.shape}.")
        if self.prior is not None and not is_tracer(self.prior):
            require_probabilities("prior", self.prior)

    def constraints(self) -> Mapping[str, Any]:
        if self.prior is None:
            return {}
        return {"a prior on the simplex": (self.prior >= 0) & sums_to_one(totals(self.prior))}

    def revise(self, beliefs: Logs, likelihood: Logs, weights: Weights) -> Logs:
        """Here the `likelihood` is that of all the signals together."""
        return beliefs.updated(likelihood)
