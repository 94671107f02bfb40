"""The benchmark's row for logit equilibrium, which exists only when pygambit is installed.

Run by itself, this file checks jaxlearn against pygambit on random games of several shapes.
"""

import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from workload import Workload

from jaxlearn.games import QRE, Game


def solve_all(payoffs: np.ndarray, lam: float) -> Any:
    return jax.vmap(lambda own: QRE(lam).solve(Game(own)).profile)(payoffs)


def gambit_solver(payoffs: np.ndarray) -> Callable[[float], list]:
    """Builds pygambit's games beforehand, so that only its solver is timed."""
    import pygambit

    table = getattr(pygambit, "StrategicGame", pygambit.Game)  # renamed in version 17
    games = [table.from_arrays(*own) for own in payoffs]
    return lambda lam: [pygambit.qre.logit_solve_lambda(game, [lam])[0] for game in games]


def gaps(ours: Any, theirs: list) -> np.ndarray:
    """The largest difference in a probability, for each game."""
    rows = [
        [p for player in found.profile.game.players for _, p in found.profile[player]]
        for found in theirs
    ]
    return abs(np.concatenate(ours, 1) - rows).max(1)


def logit_equilibria() -> Workload:
    payoffs = np.random.default_rng(0).normal(size=(500, 2, 5, 5))
    rival = gambit_solver(payoffs)
    return Workload(
        "Logit QRE at lam 10, 500 games of 5 x 5 (pygambit)",
        lambda: solve_all(payoffs, 10.0),
        lambda: rival(10.0),
        lambda ours, theirs: np.testing.assert_array_less(gaps(ours, theirs), 1e-6),
        5,
    )


WORKLOADS = {"logit_equilibria": logit_equilibria} if importlib.util.find_spec("pygambit") else {}

if __name__ == "__main__":
    for shape in [(2, 2), (2, 3), (5, 5), (10, 10), (2, 2, 2), (3, 4, 2), (2, 2, 2, 2)]:
        payoffs = np.random.default_rng(1).normal(size=(100, len(shape), *shape))
        rival = gambit_solver(payoffs)
        for lam in (1.0, 10.0, 100.0):
            found = gaps(solve_all(payoffs, lam), rival(lam))
            agree = found < 1e-6
            print(
                f"{shape!s:14} lam {lam:<5g} {agree.sum()} of {len(found)} agree, to "
                f"{found[agree].max():.0e}. The others: {np.flatnonzero(~agree).tolist()}"
            )
