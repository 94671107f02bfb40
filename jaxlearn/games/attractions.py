"""What EWA and its relatives share: attractions, where they start, and how they become choices."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.domains import OneOf
from ..core.errors import InputError
from ..core.flexible import flexible_parameter
from ..core.model import Real, parameter, with_fields
from ..core.tracing import is_tracer
from .design import MISSING
from .game import TIE
from .hierarchy import CognitiveHierarchy
from .panel import Panel, Round
from .rule import Knowledge, LearningRule, Place, places

_TAU = 1.5
_LEAST_ATTRACTION = 1e-9


def _padded_rows(value: Any) -> Any:
    """Roles may have unequal numbers of actions."""
    if not (isinstance(value, list | tuple) and value and all(map(np.iterable, value))):
        return value
    width = max(map(len, value))
    return [[*row, *[*row][-1:] * (width - len(row))] for row in value]


def sensitivity() -> Any:
    return parameter(1, "[0, inf)", "sensitivity of choice to attractions")


def initial_attractions(default: Any) -> Any:
    doc = "initial attractions: a number, [action] or [role, action], or their source"
    words = "uniform", "ch", "burn-in"
    return flexible_parameter(default, "(-inf, inf)", doc, axes=2, words=words, tidy=_padded_rows)


def response() -> Any:
    return parameter("logit", OneOf(("logit", "power", "best")), "how attractions become choices")


def payoff_origin() -> Any:
    return parameter("raw", OneOf(("raw", "above minimum")), "what reinforces an action")


def attraction_units() -> Any:
    return parameter("payoff", OneOf(("payoff", "log odds")), "a0, or lam a0, is what is given")


class Attractions(NamedTuple):
    attraction: jax.Array
    """In log odds, which is lam times payoffs, if that is how a0 was given."""
    experience: jax.Array
    memory: Any = None
    """Whatever else a rule keeps."""


class Prior(NamedTuple):
    a0: jax.Array
    least: Any
    """What is subtracted from every payoff."""
    extra: Any = None


def among_best(values: jax.Array, known: Knowledge) -> jax.Array:
    """Which actions tie for the highest value."""
    values = lax.stop_gradient(values)
    tolerance = TIE * abs(known.mask(values, 0)).max()
    values = known.mask(values, -jnp.inf)
    return values >= values.max() - tolerance


class AttractionRule(LearningRule):
    """A rule that keeps an attraction for each action, and is more likely to choose a high one."""

    if TYPE_CHECKING:
        lam: Real
        a0: Real
        response: str
        payoffs: str
        a0_units: str

    _counts: tuple[int, ...] = eqx.field(static=True, default=(), kw_only=True)
    """Each role's number of actions, while a0 is being estimated."""

    def constraints(self) -> Mapping[str, Any]:
        in_payoffs = self.a0_units == "payoff" and not self._is("burn-in")
        needs: dict[str, Any] = {
            "logit choice when a0 is in log odds": in_payoffs or self.response == "logit"
        }
        if self.response == "power" and not isinstance(self.a0, str):
            needs["a positive a0 for power choice"] = self.a0 > 0
        return needs

    def briefing(self, place: Place) -> Prior:
        least = place.least_payoff() if self.payoffs == "above minimum" else 0.0
        a0 = self._expected_payoffs(place) - least if isinstance(self.a0, str) else self._own(place)
        return Prior(place.padded(a0), least)

    def logits(self, state: Attractions, known: Knowledge) -> jax.Array:
        if self.response == "best":
            return jnp.where(among_best(state.attraction, known), 0.0, -jnp.inf)
        if self.response == "power":
            zero = known.mask(state.attraction, 0) == 0
            logs = jnp.log(jnp.where(zero, 1, state.attraction))
            return jnp.where(zero & (self.lam > 0), -jnp.inf, self.lam * logs)
        return state.attraction if self.a0_units == "log odds" else self.lam * state.attraction

    def reinforced(
        self, state: Attractions, phi: Any, rho: Any, weights: Any, payoffs: Any, known: Knowledge
    ) -> Attractions:
        """N <- rho N + 1 and A <- (phi N A + weights payoffs) / N."""
        experience = rho * state.experience + 1
        if self.payoffs == "above minimum":
            payoffs = payoffs - known.about.least
        if self.a0_units == "log odds":
            payoffs = self.lam * payoffs
        kept = phi * state.experience / experience
        attraction = kept * state.attraction + weights * payoffs * (1 / experience)
        return state._replace(attraction=attraction, experience=experience)

    def for_panel(self, panel: Panel) -> Self:
        if self._is("burn-in"):
            return self.burn_in(panel)
        by_role = np.ndim(self.a0) == 2 and not is_tracer(self.a0)
        if panel.one_population and by_role and np.ptp(np.asarray(self.a0), axis=0).any():
            raise InputError("a0 differs between roles, but the panel has none. Give it roles=.")
        return self

    def burn_in(self, panel: Panel) -> Self:
        """This rule with first choices as frequent as in the panel's first period, whatever lam.

        Every subject's first choice counts, and so does the first after each restart. A half is
        added to each count.
        """
        xp = jnp if is_tracer(panel.rounds.choice) else np
        so_far = panel.observed.cumsum(1)
        before = xp.where(panel.restart, so_far - panel.observed, 0)
        first = panel.observed & (so_far - xp.maximum.accumulate(before, axis=1) == 1)
        roles = 1 + max(seat.role for seat in panel.seats)
        cells = xp.where(first, panel.roles * panel.n_actions + panel.choices, MISSING)
        counts = (cells[..., None] == xp.arange(roles * panel.n_actions)).sum((0, 1))
        logs = xp.log(counts.reshape(roles, -1) + 0.5)
        odds = logs - logs[:, :1]
        return self.replace(a0=odds if roles > 1 else odds[0], a0_units="log odds")

    def has_jumps(self) -> bool:
        return self.response == "best"

    def prepare(self, data: Any, free: Sequence[str]) -> tuple[Self, Any]:
        rule, panel = super().prepare(data, free)
        if isinstance(rule.a0, str) and panel.games:
            found = [_against(rule.a0, place) for place in places(panel)]
            panel = with_fields(panel, expected={rule.a0: found})
        if not any(name.partition("[")[0] == "a0" for name in free):
            return rule, panel
        if isinstance(rule.a0, str):
            raise InputError(f"a0 is taken from {rule.a0!r}. To estimate it, give it numbers.")
        roles = range(1 + max(seat.role for seat in panel.seats))
        counts = [max((x.n_actions for x in panel.seats if x.role == r), default=0) for r in roles]
        if not rule.a0.ndim:
            shape = (len(roles), panel.n_actions) if len(roles) > 1 else panel.n_actions
            rule = rule.replace(a0=np.full(shape, rule.a0))
        return with_fields(rule, _counts=tuple(counts)), panel

    def addresses(self, free: Sequence[str] | None) -> Sequence[str]:
        """Logit choice ignores a constant in a0, so its first entry stays as it is."""
        free = super().addresses(free)
        if "a0" not in free or not self._counts or isinstance(self.a0, str) or not self.a0.ndim:
            return free
        first = int(self.response != "power")
        if self.a0.ndim == 1:
            entries = [f"a0[{j}]" for j in range(first, len(self.a0))]
        else:
            counts = enumerate(self._counts)
            entries = [f"a0[{role}, {j}]" for role, n in counts for j in range(first, n)]
        return [x for name in free for x in (entries if name == "a0" else [name])]

    def search_bounds(self, free: Sequence[str]) -> Mapping[str, tuple[Any, Any]]:
        positive = [name for name in free if name.startswith("a0") and self.response == "power"]
        return dict.fromkeys(positive, (_LEAST_ATTRACTION, None))

    def starting_values(self, data: Panel, free: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        return [{"lam": x * self._usual_lam(data)} for x in (0.3, 3)] if "lam" in free else []

    def _usual_lam(self, panel: Panel) -> float:
        """A sensitivity on the scale of the payoffs, whatever their unit."""
        spread = np.ptp(panel.forgone[panel.observed], axis=-1).mean()
        return 2 / spread if spread > 0 and self.response != "power" else 1.0

    def _is(self, source: str) -> bool:
        return isinstance(self.a0, str) and self.a0 == source

    def _own(self, place: Place) -> jax.Array:
        a0, count = self.a0, place.n_actions
        if a0.ndim and (
            not count <= a0.shape[-1] <= place.width or (a0.ndim == 2 and place.role >= len(a0))
        ):
            raise InputError(
                f"a0 has shape {a0.shape}, but role {place.role} has {count} actions. Give one "
                "number, one for each action, or a row of them for each role."
            )
        return (a0[place.role] if a0.ndim == 2 else a0)[:count] if a0.ndim else jnp.full(count, a0)

    def _expected_payoffs(self, place: Place) -> jax.Array:
        if place.game is None or self._is("burn-in"):
            need = "a panel to count first choices in" if self._is("burn-in") else "the game"
            cure = "Use rule.burn_in(panel)" if self._is("burn-in") else "Give the Panel its game"
            raise InputError(f"a0={self.a0!r} needs {need}. {cure}, or give a0 numbers.")
        source = str(self.a0)
        values = place.expected[source] if source in place.expected else _against(source, place)
        return self.lam * values if self.a0_units == "log odds" else values

    def _trouble(self) -> str:
        if self.response != "power":
            return "Its attractions overflowed; phi above 1 makes them grow geometrically."
        return (
            "Power choice needs every attraction to be positive: give a positive a0, and if some "
            "payoffs are negative, payoffs='above minimum'."
        )


def _against(source: str, place: Place) -> jax.Array:
    """Each action's payoff against uniform play, or against the cognitive hierarchy."""
    game: Any = place.game
    mixtures = [jnp.full(count, 1 / count) for count in game.populations]
    if source == "ch":
        mixtures = list(CognitiveHierarchy(_TAU).solve(game).profile[: len(mixtures)])
    return game.by_population(mixtures)[min(place.role, len(mixtures) - 1)]


def chosen(seen: Round) -> jax.Array:
    return seen.choice == jnp.arange(len(seen.forgone))


def received(seen: Round) -> jax.Array:
    return jnp.where(chosen(seen), seen.forgone, 0).sum()
