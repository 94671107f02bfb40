"""What `record=` means: which of a process's outputs are kept, and as what."""

import dataclasses
import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from ..core import storage
from ..core.errors import InputError, UnknownNameError
from ..core.tracing import Staged, equations, is_tracer
from ..core.unroll import ELEMENTWISE

How: TypeAlias = str | Callable[[Mapping], Any]
Record: TypeAlias = str | Sequence[str] | Mapping[str, How] | None

FLAG = "_exploded"
"""The name under which a process's output `exploded` travels, whether or not it is recorded."""


@dataclasses.dataclass(frozen=True)
class Ever:
    event: How

    def __call__(self, outputs: Mapping) -> jax.Array:
        happens = jnp.asarray(_apply(self.event, outputs))
        if happens.dtype != bool:
            raise InputError("jl.ever needs a condition, such as lambda x: x['error'] > 1.")
        return happens


def ever(event: How) -> Ever:
    """For `record=`: whether an event has happened yet. It is an output's name, or a function."""
    return Ever(event)


def as_output(name: str, value: Any) -> jax.Array:
    if isinstance(value, Mapping) or jnp.iscomplexobj(array := jnp.asarray(value)):
        raise InputError(f"The output {name!r} must be a real number or array.")
    return array


def recorded(record: Record, outputs: Mapping) -> OrderedDict:
    if not isinstance(record, Mapping):
        names = outputs if record is None else [record] if isinstance(record, str) else record
        if callable(names):
            raise InputError("record needs a name for the function: record={'name': function}.")
        record = {name: name for name in names}
    try:
        found = OrderedDict((k, as_output(k, _apply(how, outputs))) for k, how in record.items())
    except KeyError as error:
        raise UnknownNameError("output", error.args[0], outputs) from None
    if not found or not found.keys().isdisjoint(("path", "period")):
        raise InputError("Record at least one output, and name none 'path' or 'period'.")
    return found | ({FLAG: outputs["exploded"].any()} if "exploded" in outputs else {})


def cumulative(record: Record) -> tuple[str, ...]:
    """The names that `ever` marks."""
    hows = record.items() if isinstance(record, Mapping) else ()
    return tuple(name for name, how in hows if isinstance(how, Ever))


def used(recorder: Staged, outputs: Mapping) -> set[str]:
    """The outputs on which a recorded one depends."""
    jaxpr = recorder.program.jaxpr
    steps = [*jaxpr.outvars, *(x for step in jaxpr.eqns for x in step.invars)]
    read = {x for x in steps if not isinstance(x, Literal)}
    return {name for name, x in zip(outputs, jaxpr.invars, strict=True) if x in read}


def fingerprint(recorder: Staged, outputs: Mapping) -> str:
    """Tells one `record` from another by its inputs, numbers and arithmetic, in any JAX version."""
    steps = list(equations(recorder.program.jaxpr))
    literals = (x.val for step in steps for x in step.invars if isinstance(x, Literal))
    numbers = [np.ravel(x) for x in (*literals, *recorder.constants) if not is_tracer(x)]
    arithmetic = {step.primitive.name for step in steps} & ELEMENTWISE - {"convert_element_type"}
    names = [*sorted(used(recorder, outputs)), *sorted(arithmetic)]
    return storage.digest(" ".join(names), np.unique(np.concatenate([[], *numbers])))


def _apply(how: How, outputs: Mapping) -> Any:
    return (how if callable(how) else operator.itemgetter(how))(outputs)
