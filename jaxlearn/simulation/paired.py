"""Two jobs run on the same random numbers, of which only the differences are recorded."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from ..core.errors import InputError
from ..core.model import with_fields
from ..core.tracing import Staged
from .job import Carry, Job, Layout, refusing_derivatives, width_of
from .recording import FLAG

_refuse = refusing_derivatives(
    "A paired run has no derivative through discrete draws. Differentiate the difference of two "
    "runs with one seed, which has the same mean."
)


class PairedJob(Job):
    """Its outputs are the first job's less the second's. A draw of one name serves both."""

    pair: tuple[Job, Job]

    @property
    def layout(self) -> Layout:
        first, second = (job.layout for job in self.pair)
        initial, later = (_shared(*laws) for laws in zip(first[:3:2], second[:3:2], strict=True))
        return Layout(initial, (first.state, second.state), later, first.outputs)

    def in_domain(self) -> jax.Array:
        return self.pair[0].in_domain() & self.pair[1].in_domain()

    def start(self, noise: Mapping, given: Mapping, weigh: Callable | None) -> Carry:
        return _joined([job.start(noise, given, weigh and _refuse) for job in self.pair])

    def step(
        self, carry: Carry, noise: Mapping, given: Mapping, t: jax.Array, weigh: Callable | None
    ) -> tuple[Carry, OrderedDict]:
        sides = zip(self.pair, carry.state, strict=True)
        moved = [job.step(own, noise, given, t, weigh and _refuse) for job, own in sides]
        carries, outputs = zip(*moved, strict=True)
        return _joined(carries), self.recorder(*outputs)


def paired(first: Job, second: Job) -> PairedJob:
    ours, theirs = (job.recorder.shapes() for job in (first, second))
    shapes = [{k: x.shape for k, x in side.items() if k != FLAG} for side in (ours, theirs)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"To be compared, two runs need outputs of the same names and shapes, not {shapes[0]} "
            f"and {shapes[1]}. Pick some with record=."
        )

    def differences(ours: Mapping, theirs: Mapping) -> OrderedDict:
        found = OrderedDict((name, 1.0 * ours[name] - theirs[name]) for name in shapes[0])
        flags = [side[FLAG] for side in (ours, theirs) if FLAG in side]
        return found | ({FLAG: jnp.stack(flags).any()} if flags else {})

    fields: Any = vars(first) | {"recorder": Staged(differences, ours, theirs), "ever": ()}
    both = PairedJob(**fields, pair=(first, second))
    return with_fields(both, width=width_of(both.layout, both.recorder))


def _shared(ours: Mapping, theirs: Mapping) -> dict:
    """For each name, the law that takes the more noise; the other uses its first entries."""
    laws = dict(ours)
    for name, law in theirs.items():
        other = laws.get(name, law)
        if other.noise is not law.noise:
            raise InputError(
                f"{name!r} is a {type(other).__name__} in one run and a {type(law).__name__} in "
                "the other, which cannot share random numbers. Rename one of them."
            )
        laws[name] = max(other, law, key=lambda x: math.prod(x.full_shape()))
    return laws


def _joined(carries: tuple[Carry, ...] | list[Carry]) -> Carry:
    first, second = carries
    names = first.faults | second.faults
    faults: Any = {name: first.faults.get(name, 0) + second.faults.get(name, 0) for name in names}
    return Carry((first, second), first.log_probability + second.log_probability, faults, {})
