"""A checked request for a simulation, and what one period of one path means under it."""

import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError, UnknownNameError, whole_number
from ..core.model import check, in_domain
from ..core.tracing import Packed, Staged, holds_tracer, is_tracer, nan_unless
from ..core.unroll import MAX_ENTRIES
from .distributions import Discrete, Distribution
from .process import Process
from .recording import FLAG, Record, as_output, cumulative, recorded, used

MAX_PERIODS = 2**32
MAX_PATHS = 2**53  # counts are held in floats


class Carry(NamedTuple):
    state: Any
    log_probability: jax.Array
    """Of the discrete draws so far, where derivatives need it."""
    faults: dict[str, jax.Array]
    """For each draw, how often its distribution has not been a proper one."""
    happened: dict[str, jax.Array]
    """For each output that `ever` marks, whether it has been true yet."""


class Layout(NamedTuple):
    """The shapes and dtypes of one path."""

    initial_laws: Mapping[str, Distribution]
    state: Any
    laws: Mapping[str, Distribution]
    outputs: Mapping[str, Any]


class Job(eqx.Module):
    packed: Packed[Process]
    recorder: Staged
    """From all of a period's outputs to the recorded ones."""
    initial_shocks: dict[str, jax.Array]
    """Supplied draws with axes `[path, ...]`. A single row serves every path."""
    shocks: dict[str, jax.Array]
    """Supplied draws with axes `[path, period, ...]`."""
    seed: jax.Array
    first_path: Any
    """The index, among all paths of the seed, of this job's path 0."""
    periods: int = eqx.field(static=True)
    every: int = eqx.field(static=True)
    ever: tuple[str, ...] = eqx.field(static=True)
    dtype: str = eqx.field(static=True)
    width: int = eqx.field(static=True)
    """About how many numbers one path holds at a time."""

    @property
    def rows(self) -> int:
        """How many periods are kept."""
        return -(-self.periods // self.every)

    def outputs(self) -> OrderedDict:
        """The shape and dtype of each recorded output."""
        return OrderedDict((name, x) for name, x in self.recorder.shapes().items() if name != FLAG)

    @property
    def layout(self) -> Layout:
        return _layout.eval_shape(self.packed, self.dtype)

    def is_large(self) -> bool:
        """Whether the state has an array too large to be rewritten as scalar arithmetic."""
        return any(x.size > MAX_ENTRIES for x in jax.tree.leaves(self.layout.state))

    def start(self, noise: Mapping, given: Mapping, weigh: Callable | None) -> Carry:
        process, layout = _in_dtype(self.packed.unpack(), self.dtype), self.layout
        faults = {name: jnp.zeros((), int) for name in (*layout.initial_laws, *layout.laws)}
        happened = {name: jnp.zeros(self.outputs()[name].shape, bool) for name in self.ever}
        carry = Carry(None, jnp.zeros(()), faults, happened)
        draws, carry = self._sample(process.initial_draws(), noise, given, carry, weigh)
        return carry._replace(state=_like(layout.state, process.start(draws)))

    def step(
        self, carry: Carry, noise: Mapping, given: Mapping, t: jax.Array, weigh: Callable | None
    ) -> tuple[Carry, OrderedDict]:
        process, layout = _in_dtype(self.packed.unpack(), self.dtype), self.layout
        draws, carry = self._sample(process.draws(carry.state), noise, given, carry, weigh)
        state, outputs = process.step(carry.state, draws, t)
        outputs = _like(
            layout.outputs, OrderedDict((k, as_output(k, x)) for k, x in outputs.items())
        )
        seen = self.recorder(outputs)
        happened = {name: before | seen[name] for name, before in carry.happened.items()}
        return carry._replace(state=_like(layout.state, state), happened=happened), seen | happened

    def require_valid(self, valid: Mapping[str, Any]) -> None:
        for name in (name for name, ok in valid.items() if not (is_tracer(ok) or ok)):
            law = {**self.layout.initial_laws, **self.layout.laws}[name]
            raise InputError(
                f"{type(self.packed.unpack()).__name__} drew {name!r} from a {type(law).__name__} "
                f"with bad parameters: {law.requirement}."
            )

    def checked(self, valid: Mapping[str, Any], outputs: Mapping[str, Any]) -> OrderedDict:
        """The outputs in their recorded order; bad parameters raise, or give NaN when traced."""
        self.require_valid(valid)
        if holds_tracer(outputs):
            outputs = nan_unless(jnp.array([self.in_domain(), *valid.values()]).all(), outputs)
        return OrderedDict((name, outputs[name]) for name in self.outputs())

    def in_domain(self) -> jax.Array:
        return in_domain(self.packed.unpack())

    def _sample(
        self, laws: Mapping, noise: Mapping, given: Mapping, carry: Carry, weigh: Callable | None
    ) -> tuple[dict, Carry]:
        draws, faults, log_probability = {}, dict(carry.faults), carry.log_probability
        for name, law in laws.items():
            if name in given:
                draws[name] = given[name]
                continue
            shape = law.full_shape()
            draws[name] = law.sample(noise[name][: math.prod(shape)].reshape(shape))
            faults[name] += ~law.is_valid().all()
            if weigh and isinstance(law, Discrete):
                log_probability += weigh(law.log_probability(draws[name]).sum())
        return _in_dtype(draws, self.dtype), carry._replace(
            log_probability=log_probability, faults=faults
        )


def prepare(
    source: Any,
    paths: Any,
    periods: Any,
    seed: Any,
    record: Record,
    shocks: Mapping | None,
    dtype: Any,
    every: Any,
    first_path: Any,
) -> tuple[Job, int | None]:
    """Check a request. Sizes that are None come from the shocks; `paths` may stay None."""
    if isinstance(source, type) or not hasattr(source, "as_process"):
        raise InputError(f"Simulate a jl.Process, a model or its solution, not {source!r}.")
    if dtype not in (float, "float64", "float32", np.float64, np.float32, jnp.float32, jnp.float64):
        raise InputError(f"dtype must be 'float64' or 'float32', not {dtype!r}.")
    dtype = jnp.dtype(dtype).name
    seed = _seed(seed)
    paths = None if paths is None else whole_number("paths", paths, most=MAX_PATHS)
    periods = None if periods is None else whole_number("periods", periods, most=MAX_PERIODS)
    first_path = np.int64(whole_number("first_path", first_path, 0, MAX_PATHS))
    every = whole_number("every", every, most=MAX_PERIODS)

    process = source.as_process(periods)
    if not holds_tracer(process):
        check(process)
    layout = _layout.eval_shape(Packed(process), dtype)
    initial, later = _shocks(shocks or {}, layout, dtype)
    if periods is None:
        periods = min((x.shape[1] for x in later.values()), default=process.default_periods())
        process = source.as_process(periods)
    for name, x in (initial | later).items():
        paths = paths or (len(x) if len(x) > 1 else None)
        if len(x) not in (1, paths) or (name in later and x.shape[1] < periods):
            raise InputError(
                f"shocks[{name!r}] has shape {x.shape}, "
                f"for {paths or 1} paths of {periods} periods."
            )
    record = process.default_record() if record is None else record
    recorder = Staged(functools.partial(recorded, record), layout.outputs)
    packed = Packed(process.specialised(used(recorder, layout.outputs), initial | later))
    sizes = first_path, periods, min(every, periods)
    options = cumulative(record), dtype, width_of(layout, recorder)
    return Job(packed, recorder, initial, later, seed, *sizes, *options), paths


def width_of(layout: Layout, recorder: Staged) -> int:
    sizes = [x.size for x in jax.tree.leaves((layout.state, recorder.shapes()))]
    return sum(sizes) + sum(math.prod(law.full_shape()) for law in layout.laws.values())


def _seed(seed: Any) -> Any:
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        seed = jax.random.bits(seed, dtype=jnp.uint64) if seed.ndim == 0 else seed
    if not is_tracer(seed):
        return np.uint64(whole_number("seed", seed, 0, 2**64 - 1))
    if seed.ndim or not jnp.issubdtype(seed.dtype, jnp.integer):
        raise InputError(f"seed must be one integer or one jax.random.key, not {jax.typeof(seed)}.")
    return seed.astype(jnp.uint64)


def refusing_derivatives(message: str) -> Callable:
    """A `weigh` for `Job.step` under which a derivative through a discrete draw is an error."""

    @jax.custom_jvp
    def weigh(log_probability: jax.Array) -> jax.Array:
        return jnp.zeros_like(log_probability)

    @weigh.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple:
        raise InputError(message)

    return weigh


@functools.partial(jax.jit, static_argnames="dtype")
def _layout(packed: Packed[Process], dtype: str) -> Layout:
    process = _in_dtype(packed.unpack(), dtype)
    name = type(process).__name__

    def drawn(laws: Any, method: str) -> tuple[dict, dict]:
        if not (
            isinstance(laws, Mapping) and all(isinstance(x, Distribution) for x in laws.values())
        ):
            raise InputError(
                f"{name}.{method} must return a dict of distributions, such as jl.Normal."
            )
        samples = {key: law.sample(jnp.zeros(law.full_shape())) for key, law in laws.items()}
        return dict(laws), _in_dtype(samples, dtype)

    initial_laws, draws = drawn(process.initial_draws(), "initial_draws")
    state = _in_dtype(jax.tree.map(jnp.asarray, process.start(draws)), dtype)
    while True:  # a state that starts as the integer 0 may turn into a float
        laws, draws = drawn(process.draws(state), "draws")
        stepped = process.step(state, draws, jnp.zeros((), int))
        if not (
            isinstance(stepped, tuple) and len(stepped) == 2 and isinstance(stepped[1], Mapping)
        ):
            raise InputError(f"{name}.step must return the next state and a dict of outputs.")
        before, after = (jax.tree.map(jnp.shape, x) for x in (state, stepped[0]))
        if before != after:
            raise InputError(f"{name}.step changes the state's shapes from {before} to {after}.")
        widened = _in_dtype(
            jax.tree.map(lambda a, b: a.astype(jnp.result_type(a, b)), state, stepped[0]), dtype
        )
        if [x.dtype for x in jax.tree.leaves(widened)] == [x.dtype for x in jax.tree.leaves(state)]:
            break
        state = widened
    for key in initial_laws.keys() & laws.keys():
        raise InputError(f"{name} uses the name {key!r} in both initial_draws and draws.")
    outputs = OrderedDict((key, as_output(key, x)) for key, x in stepped[1].items())
    return Layout(initial_laws, _like(state, state), laws, _like(*[_in_dtype(outputs, dtype)] * 2))


def _shocks(shocks: Mapping, layout: Layout, dtype: str) -> tuple[dict, dict]:
    """Split supplied draws into the initial ones and the rest, each with an axis for the path."""
    laws = {**layout.initial_laws, **layout.laws}
    found: tuple[dict, dict] = {}, {}
    for name, values in shocks.items():
        if name not in laws:
            raise UnknownNameError("draw", name, laws)
        law, dated, array = laws[name], name in layout.laws, jnp.asarray(values)
        shape = law.full_shape()
        array = array[None] if array.ndim == dated + len(shape) else array
        if (
            array.ndim != 1 + dated + len(shape)
            or array.shape[1 + dated :] != shape
            or not array.size
        ):
            axes = ", ".join(["path", *["period"] * dated, *map(str, shape)])
            raise InputError(f"shocks[{name!r}] needs axes [{axes}], not shape {np.shape(values)}.")
        if (
            isinstance(law, Discrete)
            and not is_tracer(values)
            and not np.isin(values, range(law.outcomes())).all()
        ):
            raise InputError(
                f"shocks[{name!r}] must be whole numbers from 0 to {law.outcomes() - 1}."
            )
        sample = jax.eval_shape(lambda law: law.sample(jnp.zeros(law.full_shape())), law)
        found[dated][name] = _in_dtype(array.astype(sample.dtype), dtype)
    return found


def _in_dtype(tree: Any, dtype: str) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, dtype) if eqx.is_inexact_array(x) else x, tree)


def _like(examples: Any, tree: Any) -> Any:
    return jax.tree.map(lambda example, x: jnp.asarray(x, example.dtype), examples, tree)
