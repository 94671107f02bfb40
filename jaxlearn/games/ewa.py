"""Experience-weighted attraction learning (Camerer and Ho 1999), and the rules that it nests."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.errors import InputError, whole_number
from ..core.flexible import flexible_parameter
from ..core.model import Real, check, in_domain, parameter, with_fields
from ..core.tracing import is_plain_call, nan_unless
from . import attractions
from .attractions import AttractionRule, Attractions, chosen
from .frequencies import Frequencies, expected_in
from .game import AbstractGame, numbers
from .panel import Panel, Round
from .rule import Knowledge, choice_logits, places_in

_LEAST_GAP = 1e-6  # between a free rho and 1


class AbstractEWA(AttractionRule):
    """EWA's parameters and update, for the rules that build on them."""

    phi: Real = parameter(0.8, "[0, inf)", "share of old attractions that is kept")
    delta: Real = parameter(0.5, "[0, 1]", "weight on forgone payoffs")
    kappa: Real = flexible_parameter(None, "[0, 1]", "0 averages payoffs, 1 cumulates them")
    lam: Real = attractions.sensitivity()
    n0: Real = flexible_parameter(
        1.0, "[0, inf)", "prior experience; steady is 1 / (1 - rho)", words=("steady",)
    )
    a0: Real = attractions.initial_attractions(0.0)
    rho: Real = flexible_parameter(None, "[0, 1]", "share of experience kept, in place of kappa")
    response: str = attractions.response()
    payoffs: str = attractions.payoff_origin()
    a0_units: str = attractions.attraction_units()

    _usual: tuple[str, ...] = eqx.field(static=True, default=(), kw_only=True)
    """The parameters that a special case leaves open."""
    _unlimited: bool = eqx.field(static=True, default=False, kw_only=True)
    """Whether a search holds rho at 1 or more, so that n0 has no ceiling."""

    estimated: ClassVar[tuple[str, ...]] = ("phi", "delta", "kappa", "lam")

    def __post_init__(self) -> None:
        if self.kappa is None and self.rho is None:
            self.kappa = 0.0
        if isinstance(self.lam, float) and self.lam == math.inf:
            self.lam, self.response = 1.0, "best"

    def constraints(self) -> Mapping[str, Any]:
        if (self.kappa is None) == (self.rho is None):
            return {"rho or kappa, not both": False}
        steady = {"rho below 1 for a steady n0": self.decay < 1} if isinstance(self.n0, str) else {}
        return {**super().constraints(), **steady}

    def replace(self, /, **changes: Any) -> Self:
        """As for any model. Giving one of `rho` and `kappa` drops the other."""
        for given, other in (("rho", "kappa"), ("kappa", "rho")):
            if changes.get(given) is not None:
                changes.setdefault(other, None)
        return super().replace(**changes)

    @property
    def decay(self) -> jax.Array:
        """rho, in either parameterisation."""
        return self.phi * (1 - self.kappa) if self.rho is None else self.rho

    def start(self, known: Knowledge) -> Attractions:
        n0 = 1 / (1 - self.decay) if isinstance(self.n0, str) else self.n0
        return Attractions(known.about.a0, n0)

    def update(self, state: Attractions, seen: Round, known: Knowledge) -> Attractions:
        weights = jnp.where(chosen(seen), 1, self.delta)
        return self.reinforced(state, self.phi, self.decay, weights, seen.forgone, known)

    def addresses(self, free: Sequence[str] | None) -> Sequence[str]:
        if free is None:
            renamed = {} if self.rho is None else {"kappa": "rho"}
            free = [renamed.get(name, name) for name in self._usual or self.estimated]
            free = [name for name in free if name != "lam" or self.response != "best"]
        return super().addresses(free)

    def prepare(self, data: Any, free: Sequence[str]) -> tuple[Self, Any]:
        rule, panel = super().prepare(data, free)
        if "rho" in free and "kappa" in free:
            raise InputError("Estimate rho or kappa, not both: rho = phi (1 - kappa).")
        if "rho" in free and rule.rho is None:
            rule = rule.replace(rho=min(float(rule.decay), 1))
        if "kappa" in free and rule.kappa is None:
            rule = rule.replace(kappa=max(1 - float(rule.rho) / (float(rule.phi) or 1), 0))
        if "n0" in free and isinstance(rule.n0, str):
            rule = rule.replace(n0=1 / (1 - float(rule.decay)))
        moves = {"rho"} if rule.kappa is None else {"phi", "kappa"}
        fixed = "n0" in free and moves.isdisjoint(free) and float(rule.decay) >= 1
        return with_fields(rule, _unlimited=fixed), panel

    def ceilings(self) -> Mapping[str, Any]:
        """Experience may not fall, which is to say that n0 <= 1 / (1 - rho)."""
        if self._unlimited or isinstance(self.n0, str):
            return {}
        return {"n0": 1 / jnp.maximum(1 - self.decay, _LEAST_GAP)}

    def search_bounds(self, free: Sequence[str]) -> Mapping[str, tuple[Any, Any]]:
        top = 1 - _LEAST_GAP * isinstance(self.n0, str)
        rho = 1 - _LEAST_GAP * (top < 1 or "n0" in free)
        return {**super().search_bounds(free), "phi": (0, top), "rho": (0, rho)}

    def starting_values(self, data: Panel, free: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        """Both kinds of reinforcement, belief learning with a long and a short memory, a blend."""
        lam, starts = self._usual_lam(data), []
        for phi, delta, kappa in (
            (0.9, 0, 1),
            (0.9, 0, 0),
            (0.95, 1, 0),
            (0.3, 1, 0),
            (0.6, 0.5, 0),
        ):
            rho = phi * (1 - kappa)
            values = {"phi": phi, "delta": delta, "kappa": kappa, "rho": rho}
            values["lam"] = lam * (1 - phi) / (1 - rho)
            start = {name: x for name, x in values.items() if name in free}
            starts += [start] * (start not in starts)
        return starts


class EWA(AbstractEWA):
    """Experience-weighted attraction learning. After choosing s, with v what each action paid,

        N <- rho N + 1,    rho = phi (1 - kappa),
        A_j <- (phi N_before A_j + (delta + (1 - delta) 1[j = s]) v_j) / N.

    The odds of action j are exp(lam A_j), or A_j ** lam under `response="power"`. With
    `response="best"` the highest attractions share all the probability.
    """

    def mean_field(self, game: AbstractGame, periods: int = 100) -> Frequencies:
        """The path on which each player is reinforced by (delta + (1 - delta) P_j) u_j(P).

        It has no noise and can be differentiated, but it is not the mean of simulated paths.
        """
        if not isinstance(game, AbstractGame):
            raise InputError(f"mean_field needs a game such as games.Game(payoffs), not {game!r}.")
        if plain := is_plain_call(self, game):
            check(self)
        path = _mean_field(self, game, whole_number("periods", periods, most=10**7))
        if plain:
            self._refuse_nan(path)
        return expected_in(self, game, path, "in the mean field")

    @classmethod
    def cumulative_reinforcement(cls, phi: Any = 1.0, lam: Any = 1.0, **options: Any) -> Self:
        """A_j <- phi A_j + 1[j = s] v_j."""
        return cls(phi, 0, 1, lam, 1, _usual=("phi", "lam"), **options)

    @classmethod
    def average_reinforcement(cls, phi: Any = 0.8, lam: Any = 1.0, **options: Any) -> Self:
        """A_j <- phi A_j + (1 - phi) 1[j = s] v_j."""
        return cls(phi, 0, 0, lam, "steady", _usual=("phi", "lam"), **options)

    @classmethod
    def weighted_fictitious_play(
        cls, phi: Any = 0.8, lam: Any = 1.0, *, game: Any = None, counts: Any = None, **options: Any
    ) -> Self:
        """Respond to the others' past actions, weighting one that is k periods old by phi ** k.

        Prior beliefs are `a0` and `n0`, or else a `game` with `counts[player]`: how often each
        of that player's actions is imagined to have been seen. `lam=math.inf` is best reply.
        """
        prior = {} if counts is None and game is None else _prior_beliefs(game, counts)
        return cls(phi, 1, 0, lam, **{"_usual": ("phi", "lam")} | options, **prior)

    @classmethod
    def fictitious_play(cls, lam: Any = 1.0, **options: Any) -> Self:
        """`weighted_fictitious_play` in which every past period counts alike."""
        return cls.weighted_fictitious_play(1, lam, _usual=("lam",), **options)

    @classmethod
    def cournot(cls, lam: Any = 1.0, **options: Any) -> Self:
        """`weighted_fictitious_play` in which only the last period counts."""
        return cls.weighted_fictitious_play(0, lam, _usual=("lam",), **options)


@functools.partial(jax.jit, static_argnums=2)
def _mean_field(rule: EWA, game: AbstractGame, periods: int) -> jax.Array:
    """`[period, population, action]`, with one population if a group game's players start alike."""
    by_role = np.ndim(rule.a0) == 2
    counts, expected = (
        (game.shape, game.expected) if by_role else (game.populations, game.by_population)
    )
    places = places_in(game, range(len(counts)))
    known = rule.knowledge(places)

    def period(states: Attractions, _: None) -> tuple[Attractions, jax.Array]:
        shares = jax.nn.softmax(jax.vmap(choice_logits, (None, 0, 0))(rule, states, known))
        by_role = expected([own[:count] for own, count in zip(shares, counts, strict=True)])
        payoffs = jnp.stack([places[0].padded(own) for own in by_role])
        weights = rule.delta + (1 - rule.delta) * shares
        reinforced = jax.vmap(rule.reinforced, (0, None, None, 0, 0, 0))
        return reinforced(states, rule.phi, rule.decay, weights, payoffs, known), shares

    path = lax.scan(period, jax.vmap(rule.start)(known), length=periods)[1]
    return nan_unless(in_domain(rule), path)


def _prior_beliefs(game: Any, counts: Any) -> dict[str, Any]:
    if not isinstance(game, AbstractGame) or not np.iterable(counts):
        raise InputError("Prior beliefs need both game= and counts=, a list for each player.")
    counts = [np.asarray(numbers(f"counts[{i}]", own)) for i, own in enumerate(counts)]
    totals = [own.sum() for own in counts]
    if not (
        counts
        and all((x >= 0).all() for x in counts)
        and 0 < max(totals) <= min(totals) * (1 + 1e-9)
    ):
        raise InputError(
            "counts must not be negative, and must have the same positive total for each player: "
            "it is the prior experience n0."
        )
    return {"a0": game.expected([own / totals[0] for own in counts]), "n0": totals[0]}
