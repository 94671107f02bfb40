"""The benchmark's rows for the Gaussian family and for Copeland's model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import copeland_rival
import costly_rival
import numpy as np
import rivals
import scipy_rivals
from workload import Workload, same_normal_moments, within

import jaxlearn as jl
from jaxlearn.adoption import Copeland
from jaxlearn.gaussian import (
    AmadorWeill,
    BruVives,
    BurguetVives,
    LongLivedAgents,
    MorrisShin,
    PriceLearning,
    Vives,
)


def vives_monte_carlo() -> Workload:
    paths, periods = 500_000, 200

    def ours() -> Any:
        market = Vives().market(periods)
        stats = jl.monte_carlo(market, paths, periods, record="error")
        return stats.mean["error"], stats.variance["error"]

    title = "Vives Monte Carlo, 500,000 paths x 200 (Numba)"
    return Workload(
        title, ours, lambda: rivals.vives(paths, periods), same_normal_moments(paths), 2
    )


def team_sweep() -> Workload:
    tau_u = np.linspace(1, 10, 10_000)

    def ours() -> Any:
        return jl.sweep(lambda m: jl.compare(m).relative_loss, Vives(), tau_u=tau_u)

    title = "Team problem, 10,000 points (Numba)"
    return Workload(title, ours, lambda: rivals.team(tau_u), within(1e-8), 2)


def costly_team() -> Workload:
    parameters = 2, 2, 1, 1.2, 0.95
    return Workload(
        "Costly team, one global solve (Numba)",
        lambda: -BurguetVives(*parameters).planner().welfare,
        lambda: costly_rival.loss(True, *parameters, 3000),
        within(1e-6),
        2,
    )


def beside_scipy(title: str, ours: Callable[[], Any], rival: Callable[[], Any]) -> Workload:
    return Workload(f"{title} (SciPy)", ours, rival, within(1e-6))


def losses(model: type, *parameters: Any) -> Callable[[], Any]:
    def solve() -> Any:
        both = model(*parameters).compare()
        return -float(both.market.welfare), -float(both.planner.welfare)

    return solve


SCIPY_ROWS = {
    "vives": ("Vives", Vives, (1, 0.5, 5, 0.5, 0.95)),
    "burguet_vives": ("Burguet-Vives", BurguetVives, (2, 2, 1, 1.2, 0.95)),
    "amador_weill": ("Amador-Weill", AmadorWeill, (1, 0.1, 1, 2, 0.05)),
    "long_lived": ("Long-lived agents", LongLivedAgents, (1, 0.5, 5, 0.5, 0.95)),
    "price_learning": ("Learning cost from prices", PriceLearning, (1, 0.5, 5, 1, 1, 0.95, "cost")),
    "bru_vives": ("Bru-Vives", BruVives, (1, 0.5, 5)),
    "morris_shin": ("Morris-Shin", MorrisShin, (0.1, 1, 0.75)),
}


def one_solve(name: str) -> Workload:
    title, model, parameters = SCIPY_ROWS[name]
    rival = partial(getattr(scipy_rivals, name), *parameters)
    return beside_scipy(f"{title}, market and planner", losses(model, *parameters), rival)


def bru_vives_sweep() -> Workload:
    tau_u = np.linspace(1, 10, 10_000)
    return beside_scipy(
        "Bru-Vives, 10,000 points",
        lambda: jl.sweep(lambda m: jl.compare(m).relative_loss, BruVives(), tau_u=tau_u),
        lambda: [1 - np.divide(*scipy_rivals.bru_vives(1, 0.5, x)[::-1]) for x in tau_u],
    )


def copeland_market() -> Workload:
    parameters = 0.25, 0.6, 0.5, 0.99, 300

    def ours() -> Any:
        market = Copeland(*parameters).market()
        return market.adoption_low[0], market.welfare

    rival = partial(copeland_rival.market, *parameters)
    return Workload("Copeland's market, horizon 300 (NumPy)", ours, rival, within(1e-9), 10)


def copeland_sweep() -> Workload:
    priors, rest = np.linspace(0.2, 0.6, 1000), (0.7, 0.6, 0.95, 10)
    return Workload(
        "Copeland's market, 1,000 points at horizon 10 (NumPy)",
        lambda: jl.sweep(lambda m: m.market().welfare, Copeland(0.45, *rest), prior=priors),
        lambda: [copeland_rival.market(prior, *rest)[1] for prior in priors],
        within(1e-9),
        10,
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    **{make.__name__: make for make in (vives_monte_carlo, team_sweep, costly_team)},
    **{name: partial(one_solve, name) for name in SCIPY_ROWS},
    **{make.__name__: make for make in (bru_vives_sweep, copeland_market, copeland_sweep)},
}
