"""The benchmark's rows for learning in games."""

import importlib.util
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import rivals
from workload import Workload

import jaxlearn as jl
from jaxlearn import games
from jaxlearn.games import EWA, Game, Panel, Play

PAYOFFS = np.random.default_rng(0).random((2, 5, 5))  # [player, own action, other's action]


def same_frequencies(paths: int) -> Callable[[Any, Any], None]:
    """Two independent runs must agree within five standard errors."""

    def check(ours: Any, theirs: Any) -> None:
        mean = (ours + theirs) / 2
        np.testing.assert_array_less(
            abs(ours - theirs), 5 * np.sqrt(2 * mean * (1 - mean) / paths) + 1e-12
        )

    return check


def ewa_play() -> Workload:
    paths, periods = 100_000, 100

    def ours() -> Any:
        play = Play(Game([PAYOFFS[0], PAYOFFS[1].T]), EWA(phi=0.8, delta=0.5, kappa=0.3, lam=2))
        return jl.monte_carlo(play, paths, periods, record="choice").mean["choice"]

    def rival() -> Any:
        return rivals.ewa_play(paths, periods, PAYOFFS)[0]

    title = "EWA play, 5 x 5, 100,000 paths x 100 (Numba)"
    return Workload(title, ours, rival, same_frequencies(paths), 3)


def ewa_fit() -> Workload:
    forgone, choices = rivals.ewa_panel(2_000, 50)
    panel, free = Panel(choices, forgone), ["phi", "delta", "kappa", "lam"]

    def ours() -> Any:
        found = jl.fit(EWA(phi=0.5, delta=0.5, kappa=0.5, lam=1), panel, free=free, starts=1)
        return [float(getattr(found.model, name)) for name in free], found.log_likelihood

    def check(ours: Any, theirs: Any) -> None:
        np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-3)
        np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-9)

    title = "EWA fit, 2,000 subjects x 50 x 7, one start (Numba)"
    return Workload(title, ours, lambda: rivals.ewa_fit(forgone, choices), check, 2)


def bootstrap() -> Workload:
    """On the stag hunt experiment. The rival has no restarts, so each supergame is a subject."""
    hunt = games.read_panel(
        Path(os.environ["JAXLEARN_DATA"]) / "staghunt-bos" / "staghunt_bos.csv",
        Game.symmetric([[3, 1], [2, 2]], ["in", "out"]),
        subject=["Session", "clientId"],
        period="roundId",
        restart="matchId",
        choice="decision",
        group=["Session", "groupId"],
        where={"Game": ["SH1", "SH2"]},
    )
    forgone, choices = hunt.forgone.reshape(-1, 24, 2), hunt.choices.reshape(-1, 24)
    arrays = np.array(forgone, order="C"), np.array(choices, np.int64, order="C")
    fit = jl.fit(EWA(), hunt)

    def check(ours: Any, theirs: Any) -> None:
        np.testing.assert_equal(int(ours.failed), 0)
        np.testing.assert_allclose(fit.log_likelihood, theirs[0][1], rtol=1e-7)

    return Workload(
        "200 bootstrap refits, against 50 single fits (Numba)",
        lambda: fit.bootstrap(200),
        lambda: [rivals.ewa_fit(*arrays) for _ in range(50)],
        check,
        1,
    )


def fictitious_play() -> Workload:
    """Each player's frequencies over a whole history that starts from a random pair of actions."""
    from quantecon import game_theory

    paths, periods = 2_000, 100

    def ours() -> Any:
        play = Play(Game([PAYOFFS[0], PAYOFFS[1].T]), EWA.fictitious_play(math.inf, n0=0))
        return jl.monte_carlo(play, paths, periods, record="choice").mean["choice"].mean(0)

    def rival() -> Any:
        players = [game_theory.Player(own) for own in PAYOFFS]
        process = game_theory.FictitiousPlay(game_theory.NormalFormGame(players))
        firsts = np.random.default_rng(0).integers(5, size=(paths, 2))
        return np.mean([process.play(tuple(x), periods - 1) for x in firsts], 0)

    title = "Fictitious play, 5 x 5, 2,000 paths x 100 (QuantEcon)"
    return Workload(title, ours, rival, same_frequencies(paths), 100)


WORKLOADS = {"ewa_play": ewa_play, "ewa_fit": ewa_fit}
if "JAXLEARN_DATA" in os.environ:
    WORKLOADS["bootstrap"] = bootstrap
if importlib.util.find_spec("quantecon"):
    WORKLOADS["fictitious_play"] = fictitious_play
