"""`Process`: a random history, written for one path."""

import abc
from collections.abc import Mapping, Sequence, Set
from typing import Any, Self

import jax

from ..core.model import Model
from .distributions import Distribution


class Process(Model):
    """Write one path on ordinary small arrays; `jl.simulate` and `jl.monte_carlo` do the rest.

    The state is any pytree of arrays whose shapes stay the same. Each draw has a stream of its
    own, so adding a draw or changing a parameter leaves the other random numbers as they were.
    """

    def initial_draws(self) -> Mapping[str, Distribution]:
        """What is drawn once, before period 0."""
        return {}

    @abc.abstractmethod
    def start(self, draws: Mapping[str, jax.Array]) -> Any:
        """The state that period 0 starts from, given the initial draws."""

    @abc.abstractmethod
    def draws(self, state: Any) -> Mapping[str, Distribution]:
        """What is drawn in a period that starts from `state`."""

    @abc.abstractmethod
    def step(
        self, state: Any, draws: Mapping[str, jax.Array], t: jax.Array
    ) -> tuple[Any, Mapping[str, Any]]:
        """The next state, and period t's outputs by name."""

    def default_periods(self) -> int:
        """How long a simulation runs unless told."""
        return 100

    def default_record(self) -> Sequence[str] | None:
        """The outputs that are recorded unless told; None for all."""
        return None

    def specialised(self, outputs: Set[str], shocks: Mapping[str, jax.Array]) -> Self:
        """This process as it should run when only `outputs` are used and `shocks` are supplied.

        It may check the shocks or choose a cheaper method, but must give the same results.
        """
        return self

    def dates(self) -> jax.Array | None:
        """The time at which each period ends, for a process that samples continuous time."""
        return None

    def as_process(self, periods: int | None) -> Self:
        return self
