"""Solve every model at many random points, and count failures and wrong answers.

    python experiments/benchmarks/reliability.py [DRAWS]

Exits with 1 if 1% of any model's draws fail, if welfare is out of order, or if an independent
dynamic program finds a better path for Burguet-Vives.
"""

import sys

import costly_rival
import numpy as np

import jaxlearn as jl
from jaxlearn import catalogue

SLACK = 1e-9


def draw(name, rng):
    def spread(count):
        return 10 ** rng.uniform(-2, 2, count)

    discount = 1 - 10 ** rng.uniform(-2.3, -0.05)
    power = 1 if rng.random() < 1 / 3 else 1 + 10 ** rng.uniform(-2.5, 1)
    return {
        "Vives": (*spread(3), rng.random(), discount),
        "BurguetVives": (*spread(3), power, discount),
        "AmadorWeill": (*spread(4), 10 ** rng.uniform(-3, 1)),
        "LongLivedAgents": (*spread(3), rng.random(), discount),
        "PriceLearning": (*spread(5), discount, ("demand", "cost")[rng.integers(2)]),
        "BruVives": spread(3),
        "MorrisShin": (*spread(2), rng.random()),
        "Copeland": (
            rng.uniform(0.05, 0.7),
            rng.uniform(0.51, 0.98),
            10 ** rng.uniform(-1.5, 0.8),
            discount,
            30,
        ),
    }[name]


def survey(name, draws):
    """Print one model's row, and return whether it passes."""
    rng, failed, disordered, regrets = np.random.default_rng(1), 0, 0, [0.0]
    for _ in range(draws):
        parameters = draw(name, rng)
        model = catalogue.find(name)(*parameters)
        regimes = [x for x in ("market", "second_best", "planner") if hasattr(model, x)]
        try:
            losses = np.array([-getattr(model, regime)().welfare for regime in regimes])
        except jl.ConvergenceError:
            failed += 1
            continue
        disordered += (np.diff(losses) > SLACK * abs(losses[0])).any()
        if name == "BurguetVives":
            others = [
                costly_rival.loss(team, *map(float, parameters), 6000, 260)
                for team in (False, True)
            ]
            regrets.append((losses[1:] / others - 1).max())
    row = f"{name:16}{failed} of {draws:,} failed, {disordered} out of order"
    if name == "BurguetVives":
        row += f", {sum(x > SLACK for x in regrets)} beaten, by at most {max(regrets):.0e}"
    print(row, flush=True)
    return failed < draws / 100 and not disordered and max(regrets) < 1e-6


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    names = [
        *dict.fromkeys(getattr(jl.gaussian, x).__name__ for x in jl.gaussian.__all__),
        "Copeland",
    ]
    passed = [survey(name, count) for name in names]
    sys.exit(not all(passed))
