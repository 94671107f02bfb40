"""Symmetric games of many players, in which pay depends on a summary of the group's choices.

They have no table of payoffs, which for 27 players with 7 actions would have 7**27 entries.
"""

import abc
import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..core.errors import InputError, require_memory, whole_number
from ..core.model import Real, parameter, with_fields
from ..core.tracing import is_tracer
from .game import AbstractGame, Profile, names, numbers

_MAX_PLAYERS = 10_000
_MAX_GUESS = 10_000
_EFFORTS = np.arange(1, 8)


class AbstractGroupGame(AbstractGame):
    """A game whose players are all alike, so that equilibrium is sought in a common mixture."""

    @abc.abstractmethod
    def against(self, others: Any) -> Float[Array, " action"]:
        """Each action's expected payoff against one common mixture, or a row for each other."""

    def expected(self, profile: Sequence[Any]) -> Profile:
        mixtures, count = jnp.stack(self._mixtures(profile)), self.n_players
        others = (np.arange(count)[:, None] + np.arange(1, count)) % count
        return tuple(lax.map(lambda rows: self.against(mixtures[rows]), others))

    @property
    def populations(self) -> tuple[int, ...]:
        return self.shape[:1]

    def by_population(self, profile: Sequence[Any]) -> Profile:
        return (self.against(*profile),)

    def _others(self, others: Any) -> jax.Array:
        others, count = jnp.asarray(others, float), self.shape[0]
        if others.shape not in ((count,), (self.n_players - 1, count)):
            raise InputError(
                f"The others' play must have shape ({count},) or ({self.n_players - 1}, {count}), "
                f"not {others.shape}."
            )
        return others

    def _others_below(self, xp: Any, choices: Any) -> Any:
        """`[..., player, x]`: how many others chose less than x, for x up to one past the last."""
        below = (choices[..., None] < xp.arange(self.shape[0] + 1)).astype(xp.int32)
        return below.sum(-2, xp.int32, keepdims=True) - below


def _player_names(players: Any) -> tuple[str, ...]:
    listed = np.iterable(players) and not isinstance(players, str)
    count = whole_number("players", len(players) if listed else players, 2, _MAX_PLAYERS)
    return names("players", players if listed else None, count)


class OrderStatistic(AbstractGroupGame):
    """Action j pays `payoffs[j, x]`, where x is the `rank`-th smallest choice, one's own included.

    `players` is a number or a list of labels. By default `rank` is the median's, which needs an
    odd number of players, and the payoffs are those of `median_effort`.
    """

    payoffs: Real = eqx.field(converter=functools.partial(numbers, "payoffs"))
    players: tuple[str, ...] = eqx.field(static=True)
    rank: int = eqx.field(static=True)
    actions: tuple[tuple[str, ...], ...] = eqx.field(static=True)

    def __init__(
        self, payoffs: Any = None, players: Any = 9, rank: int | None = None, actions: Any = None
    ) -> None:
        if payoffs is None:
            payoffs = 0.6 + 0.1 * _EFFORTS - 0.05 * (_EFFORTS - _EFFORTS[:, None]) ** 2
            actions = _EFFORTS if actions is None else actions
        self.payoffs, self.players = numbers("payoffs", payoffs), _player_names(players)
        shape, count = self.payoffs.shape, len(self.players)
        if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
            raise InputError(f"payoffs[action, statistic] must be square, not of shape {shape}.")
        if rank is None and count % 2 == 0:
            raise InputError(
                f"{count} players have two medians. Give rank={count // 2} or {count // 2 + 1}."
            )
        self.rank = whole_number("rank", (count + 1) // 2 if rank is None else rank, 1, count)
        shared = actions[0] if np.ndim(actions) == 2 else actions
        self.actions = (names("actions", shared, shape[0]),) * count

    @classmethod
    def median_effort(cls, players: Any = 9, rank: int | None = None) -> Self:
        """Van Huyck, Battalio and Beil (1991): effort e in 1..7 pays 0.6 + 0.1x - 0.05(x - e)^2."""
        return cls(None, players, rank)

    @classmethod
    def minimum_effort(cls, players: Any = 9) -> Self:
        """Van Huyck, Battalio and Beil (1990): effort e in 1..7 pays 0.6 + 0.2x - 0.1e."""
        least = np.minimum(_EFFORTS, _EFFORTS[:, None])  # the minimum is never above one's own
        return cls(0.6 + 0.2 * least - 0.1 * _EFFORTS[:, None], players, 1, _EFFORTS)

    @property
    def n_categories(self) -> int:
        return self.shape[0]

    def category(self, choices: Any) -> Any:
        """The statistic itself."""
        xp, choices = self._choices(choices)
        at_most = (choices[..., None] <= xp.arange(self.shape[0])).sum(-2)
        return xp.broadcast_to((at_most < self.rank).sum(-1, keepdims=True), choices.shape)

    def forgone(self, choices: Any) -> Any:
        """One's own action moves the statistic only between two neighbours among the others."""
        xp, choices = self._choices(choices)
        at_most, own = self._others_below(xp, choices)[..., 1:], xp.arange(self.shape[0])
        low, high = ((at_most < r).sum(-1, keepdims=True) for r in (self.rank - 1, self.rank))
        return xp.asarray(self.payoffs)[own, xp.clip(own, low, high)]

    def against(self, others: Any) -> jax.Array:
        count = self.shape[0]
        cdfs = (self._others(others)[..., None, :] * np.tri(count)).sum(-1)

        # Row k is the chance that at least k others chose x or less. Adding one player at a
        # time keeps the derivatives finite where a cdf is 0 or 1, as binomial terms would not.
        def add_player(at_least: jax.Array, cdf: jax.Array) -> tuple[jax.Array, None]:
            more = at_least[1:] + cdf * (at_least[:-1] - at_least[1:])
            return jnp.concatenate([at_least[:1], more]), None

        nobody = jnp.zeros((self.rank + 1, count)).at[0].set(1)
        at_least = lax.scan(
            add_player, nobody, jnp.broadcast_to(cdfs, (self.n_players - 1, count))
        )[0]
        cdf = jnp.where(np.tri(count, dtype=bool).T, at_least[-2], at_least[-1])
        return (self.payoffs * jnp.diff(cdf, prepend=0.0)).sum(-1)

    def stakes(self) -> jax.Array:
        return jnp.ptp(self.payoffs)

    def centred(self) -> Self:
        return with_fields(self, payoffs=self.payoffs - self.payoffs[0, 0])

    def least_payoffs(self) -> jax.Array:
        own, statistic = np.indices(self.payoffs.shape)
        above = (statistic > own) & (self.rank == 1)
        below = (statistic < own) & (self.rank == self.n_players)
        return jnp.full(self.n_players, jnp.where(above | below, jnp.inf, self.payoffs).min())

    def __repr__(self) -> str:
        return (
            f"OrderStatistic({self.n_players} players, rank {self.rank}, {self.shape[0]} actions)"
        )


def _multiple(p: Any) -> float:
    if is_tracer(p):
        raise InputError("p cannot be traced: it decides ties exactly. Loop over its values.")
    if (number := numbers("p", p)).ndim or not 0 < float(number) <= 1000:
        raise InputError(f"p must be one number in (0, 1000], not {p!r}.")
    return float(number)


class BeautyContest(AbstractGroupGame):
    """Whole guesses from 0 to `highest`; those nearest `p` times the mean share the `prize`.

    `p` is read as a fraction, such as 7/10 or 2/3, so that ties are found exactly.
    """

    players: tuple[str, ...] = eqx.field(static=True, default=7, converter=_player_names)
    p: float = eqx.field(static=True, default=0.7, converter=_multiple)
    prize: Real = parameter(20, "(0, inf)", "what the winners share")
    highest: int = eqx.field(
        static=True, default=100, converter=lambda x: whole_number("highest", x, 1, _MAX_GUESS)
    )

    @property
    def actions(self) -> tuple[tuple[str, ...], ...]:
        return (names("actions", None, self.highest + 1),) * self.n_players

    @property
    def n_categories(self) -> int:
        return self.highest + 1

    def category(self, choices: Any) -> Any:
        """The others' mean, rounded half up."""
        choices, others = self._choices(choices)[1], self.n_players - 1
        return (2 * (choices.sum(-1, keepdims=True) - choices) + others) // (2 * others)

    def forgone(self, choices: Any) -> Any:
        xp, choices = self._choices(choices)
        choices, guess = choices.astype(int), xp.arange(self.highest + 1)
        total = (choices.sum(-1, keepdims=True) - choices)[..., None]
        below = self._others_below(xp, choices)
        ends = _rivals(xp, guess, self._mirror(xp, guess, total))
        first, last, inner_first, inner_last = (_along_rows(xp, below, x) for x in ends)
        return xp.asarray(self.prize) * (inner_first == inner_last) / (1 + last - first)

    def against(self, others: Any) -> jax.Array:
        """Sums over the others' total, by the generating function of the guesses that lose.

        The work grows as `highest**3 * players`, and by `players**2` more for unlike mixtures.
        """
        others, guesses = self._others(others), np.arange(self.highest + 1)
        totals = np.arange((self.n_players - 1) * self.highest + 1)
        need = 8.0 * len(totals) * (40 * others.size + 2 * len(guesses))
        require_memory(need, f"Expected payoffs in {self!r}", "Use fewer players or guesses.")
        # Many totals put the mirror image in one place, so each place is worked out once.
        found = [np.unique(self._mirror(np, j, totals), return_inverse=True) for j in guesses]
        width = max(len(places) for places, _ in found)
        mirrors = np.stack([np.resize(places, width) for places, _ in found])
        ends = np.stack(_rivals(np, guesses[:, None], mirrors), 1)
        place_of_total = np.stack([place for _, place in found])
        return self.prize * _shares(self.n_players, (ends, place_of_total), others)

    def stakes(self) -> jax.Array:
        return self.prize

    def least_payoffs(self) -> jax.Array:
        return jnp.zeros(self.n_players)

    def _mirror(self, xp: Any, guess: Any, total: Any) -> Any:
        """The point as far from the target as `guess` is, on its other side, in half steps.

        It is even when it falls on a whole guess, and odd anywhere between two.
        """
        p = Fraction(self.p).limit_denominator(10**6)
        whole, rest = xp.divmod(2 * p.numerator * (guess + total), p.denominator * self.n_players)
        return xp.clip(2 * (whole - guess) + (rest > 0), -1, 2 * self.highest + 1)

    def __repr__(self) -> str:
        return f"BeautyContest({self.n_players} players, p={self.p:g}, 0 to {self.highest})"


def _rivals(xp: Any, guess: Any, mirror: Any) -> tuple[Any, ...]:
    """Two half-open ranges: the guesses that tie with or beat `guess`, and those that beat it."""
    low, high = xp.minimum(2 * guess, mirror), xp.maximum(2 * guess, mirror)
    inside = (low >> 1) + 1  # unlike `// 2`, a shift needs no correction for the sign
    return (low + 1) >> 1, (high >> 1) + 1, inside, xp.maximum((high + 1) >> 1, inside)


def _along_rows(xp: Any, table: Any, index: Any) -> Any:
    """`take_along_axis` for indices that are known to exist, which spares JAX its checks."""
    unchecked = {"mode": "promise_in_bounds", "wrap_negative_indices": False} if xp is jnp else {}
    return xp.take_along_axis(table, index, -1, **unchecked)


def _share(players: int, rivals: tuple, others: jax.Array) -> jax.Array:
    """One guess's expected share: sum_S [z^S] of the integral of (far + w tie)^(n-1)."""
    from scipy.fft import next_fast_len

    ends, place_of_total = rivals
    totals, guesses = len(place_of_total), others.shape[-1]
    size = next_fast_len(totals, real=True)
    powers = np.exp(-2j * np.pi * np.outer(np.arange(guesses), np.arange(size // 2 + 1)) / size)
    terms = others[..., None] * powers
    below = jnp.cumulative_sum(terms, axis=-2, include_initial=True)
    first, last, inner_first, inner_last = (below[..., end, :] for end in ends)
    everyone = below[..., -1:, :]
    far, not_nearer = everyone - (last - first), everyone - (inner_last - inner_first)
    if others.ndim == 1:
        integral = _mixed_powers(far, not_nearer, players) / players
    else:
        nodes, weights = np.polynomial.legendre.leggauss((players + 1) // 2)
        products = lax.map(lambda w: (far + w * (not_nearer - far)).prod(0), (nodes + 1) / 2)
        integral = jnp.tensordot(weights / 2, products, 1)
    return jnp.fft.irfft(integral, size)[place_of_total, np.arange(totals)].sum()


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _shares(players: int, rivals: tuple, others: jax.Array) -> jax.Array:
    return lax.map(lambda own: _share(players, own, others), rivals)


@_shares.defjvp
def _(players: int, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    # Guesses share no work, so a gradient apiece gives the whole Jacobian for a few evaluations.
    rivals, others = primals
    with_slopes = jax.checkpoint(jax.value_and_grad(functools.partial(_share, players), 1))
    shares, slopes = lax.map(lambda own: with_slopes(own, others), rivals)
    return shares, jnp.tensordot(slopes, tangents[1], others.ndim)


def _mixed_powers(a: jax.Array, b: jax.Array, n: int) -> jax.Array:
    """(b^n - a^n) / (b - a) with no division, by doubling."""
    if n == 1:
        return jnp.ones_like(a)
    if n % 2:
        return a * _mixed_powers(a, b, n - 1) + b ** (n - 1)
    return (a + b) * _mixed_powers(a * a, b * b, n // 2)
