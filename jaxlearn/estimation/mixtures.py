"""Latent classes: each subject follows one of several models throughout."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.errors import InputError
from ..core.model import Model, Real, parameter, parameters, with_fields
from .protocol import Data, Likelihood, hook, real_parameters

_MAX_CLASSES = 20
_LARGEST_LOG_RATIO = 200.0


def log_mixture(weights: jax.Array, log_likelihoods: jax.Array) -> jax.Array:
    """log sum_c w_c exp(LL[c]), with a finite derivative where a weight is 0."""
    weights = weights.reshape(-1, *[1] * (log_likelihoods.ndim - 1))
    top = jax.lax.stop_gradient(jnp.where(weights > 0, log_likelihoods, -jnp.inf).max(0))
    ratios = jnp.exp(jnp.minimum(log_likelihoods - top, _LARGEST_LOG_RATIO))
    return top + jnp.log((weights * ratios).sum(0))


class _ForEachClass(Data):
    """The data as each class has prepared it."""

    whole: Any
    parts: tuple

    @property
    def n_obs(self) -> float:
        return self.whole.n_obs

    def by_cluster(self, values: jax.Array) -> jax.Array:
        return self.whole.by_cluster(values) if isinstance(self.whole, Data) else values


class LatentClasses(Likelihood):
    """A population in which a share `weights[c]` of subjects follows `classes[c]`.

    The classes may be any models of the same data. `fit` frees the weights, and a name in `free`
    in every class that has it; `"classes[0].phi"` frees it in one. A name in `common` has one
    value in all classes.
    """

    classes: tuple[Model, ...]
    weights: Real = parameter([0.5, 0.5], "[0, 1]", "share of subjects in each class")
    common: tuple[str, ...] = eqx.field(static=True, default=())

    def __init__(
        self, classes: Sequence[Model], weights: Any = None, common: str | Sequence[str] = ()
    ) -> None:
        models = isinstance(classes, list | tuple) and all(
            isinstance(x, Model) and hasattr(x, "log_likelihood") for x in classes
        )
        if not (models and 0 < len(classes) <= _MAX_CLASSES):
            raise InputError(
                f"classes must list from 1 to {_MAX_CLASSES} models with a log_likelihood."
            )
        self.classes = tuple(classes)
        self.weights = np.full(len(classes), 1 / len(classes)) if weights is None else weights
        self.common = (common,) if isinstance(common, str) else tuple(common)
        for name in self.common:
            if not all(name in real_parameters(model) for model in classes):
                raise InputError(f"{name} cannot be common: not every class has such a parameter.")
        if np.shape(self.weights) != (len(classes),):
            raise InputError(f"Give one weight for each of the {len(classes)} classes.")
        if not np.isclose(np.sum(self.weights), 1):
            raise InputError(f"The weights must add up to 1, not to {np.sum(self.weights):g}.")

    def subject_log_likelihood(self, data: Any) -> jax.Array:
        return log_mixture(self.weights / self.weights.sum(), self._by_class(data))

    def posterior(self, data: Any) -> jax.Array:
        """The probability of each class given a subject's choices, `[subject, class]`."""
        return jax.nn.softmax(jnp.log(self.weights) + self._by_class(data).T)

    def addresses(self, free: Sequence[str] | None) -> Sequence[str]:
        names = []
        for c, model in enumerate(self.classes):
            known = real_parameters(model)
            given = None if free is None else [x for x in free if x.partition("[")[0] in known]
            own = hook(model, "addresses", given)
            names += [f"classes[{c}].{x}" for x in own if not (c and x in self.common)]
        plain = {x for model in self.classes for x in real_parameters(model)} | {"weights"}
        others = [x for x in free or () if x.partition("[")[0] not in plain]
        return [*names, *others, *self._free_weights()]

    def prepare(self, data: Any, free: Sequence[str]) -> tuple[Self, Any]:
        pairs = [hook(x, "prepare", data, _within(c, free)) for c, x in enumerate(self.classes)]
        classes, parts = zip(*pairs, strict=True)
        return with_fields(self, classes=classes), _ForEachClass(data, parts)

    def starting_values(self, data: Any, free: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        """Each class's suggestions, staggered so that like classes start apart."""
        hints = [
            list(hook(model, "starting_values", part, _within(c, free))) or [{}]
            for c, (model, part) in enumerate(zip(self.classes, data.parts, strict=True))
        ]
        return [
            _prefixed([own[(turn + c) % len(own)] for c, own in enumerate(hints)])
            for turn in range(max(map(len, hints)))
        ]

    def search_bounds(self, free: Sequence[str]) -> Mapping[str, tuple[Any, Any]]:
        classes = enumerate(self.classes)
        return _prefixed([hook(model, "search_bounds", _within(c, free)) for c, model in classes])

    def ceilings(self) -> Mapping[str, Any]:
        left = {name: 1 - self.weights[:c].sum() for c, name in enumerate(self._free_weights())}
        own = _prefixed([hook(model, "ceilings") for model in self.classes])
        return own | {name: jnp.maximum(x, 0) for name, x in left.items()}

    def tied(self) -> Mapping[str, Any]:
        rest, last = 1 - self.weights[:-1].sum(), len(self.classes) - 1
        # Rounding may not make the last weight negative, nor clipping cut its derivative.
        rest -= jax.lax.stop_gradient(jnp.minimum(rest, 0))
        common = {name: getattr(self.classes[0], name) for name in self.common}
        each = [common | dict(hook(model.replace(**common), "tied")) for model in self.classes]
        return _prefixed(each) | {f"weights[{last}]": rest}

    def has_relabellings(self) -> bool:
        return True

    def in_order(self, free: Sequence[str]) -> Self:
        """By falling weight, among classes that differ only in what is estimated."""
        order, weights = np.arange(len(self.classes)), np.asarray(self.weights)
        kinds = [self._kind(c, free) for c in range(len(order))]
        for kind in set(kinds):
            alike = np.flatnonzero([x == kind for x in kinds])
            order[alike] = alike[np.argsort(-weights[alike], kind="stable")]
        classes = tuple(self.classes[c] for c in order)
        return with_fields(self, classes=classes, weights=self.weights[order])

    def has_jumps(self) -> bool:
        return any(hook(model, "has_jumps") for model in self.classes)

    def _by_class(self, data: Any) -> jax.Array:
        parts = data.parts if isinstance(data, _ForEachClass) else [data] * len(self.classes)
        pairs = zip(self.classes, parts, strict=True)
        return jnp.stack([hook(model, "subject_log_likelihood", part) for model, part in pairs])

    def _free_weights(self) -> list[str]:
        return [f"weights[{c}]" for c in range(len(self.classes) - 1)]

    def _kind(self, c: int, free: Sequence[str]) -> tuple:
        model, own = self.classes[c], {*_within(c, free), *self.common}
        moving = own | set(hook(model, "tied"))
        fixed = (
            (k, repr(np.asarray(x).tolist())) for k, x, _ in parameters(model) if k not in moving
        )
        return type(model), frozenset(own), tuple(fixed)


def _within(c: int, addresses: Sequence[str]) -> list[str]:
    prefix = f"classes[{c}]."
    return [x.removeprefix(prefix) for x in addresses if x.startswith(prefix)]


def _prefixed(by_class: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {f"classes[{c}].{k}": x for c, own in enumerate(by_class) for k, x in own.items()}
