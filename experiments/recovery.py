"""Are known parameters recovered from simulated panels, and do 95% intervals cover them?

    python experiments/recovery.py [replications]

Each replication simulates a new experiment, and fits it with the default search, which is not told
the truth. An interval is the estimate plus or minus 1.96 clustered standard errors. An estimate on
a bound has no interval and counts as a miss, as does a fit that fails.
"""

import sys

import numpy as np

import jaxlearn as jl
from jaxlearn import games
from jaxlearn.core.tables import Table

PAIRS, PERIODS, SUPERGAME = 150, 40, 10
GAME = games.Game([[[5, 0, 3], [3, 4, 0], [0, 2, 5]], [[0, 4, 2], [3, 0, 5], [5, 3, 0]]])
CASES = [  # the truth, where the search starts, and what is estimated
    (games.EWA(phi=0.7, delta=0.4, kappa=0.35, lam=0.6), games.EWA(), "phi delta kappa lam"),
    (games.EWA.weighted_fictitious_play(0.6, 0.5), games.EWA.weighted_fictitious_play(), "phi lam"),
    (games.QRE(lam=0.3), games.QRE(), "lam"),
]


def design() -> games.Panel:
    """Fixed pairs who play several supergames. The choices only mark which periods exist."""
    subjects = np.arange(2 * PAIRS)
    return games.Panel(
        np.zeros((len(subjects), PERIODS), int),
        game=GAME,
        roles=subjects % 2,
        groups=subjects // 2,
        restart=np.arange(PERIODS) % SUPERGAME == 0,
    )


def recovery(truth: jl.Likelihood, start: jl.Model, free: list[str], replications: int) -> Table:
    layout = design()
    estimates, errors = np.full((2, replications, len(free)), np.nan)
    for seed in range(replications):
        fit = jl.fit(start, truth.sample(layout, seed), free, throw=False)
        if fit.converged:
            estimates[seed], errors[seed] = np.transpose([row[1:] for row in fit.rows()])
    true = np.array([getattr(truth, name) for name in free])
    columns = {
        "truth": true,
        "mean": np.nanmean(estimates, 0),
        "std. dev.": np.nanstd(estimates, 0, ddof=1),
        "mean stderr": np.nanmean(errors, 0),
        "coverage": (abs(estimates - true) <= 1.96 * errors).mean(0),
    }
    missing = np.isnan(errors).sum(0).tolist()
    rows = zip(free, *(x.round(4) for x in columns.values()), missing, strict=True)
    return Table(("parameter", *columns, "no interval"), list(rows))


def main(replications: int = 300) -> None:
    noise = 1.96 * np.sqrt(0.95 * 0.05 / replications)
    print(f"{replications} experiments of {PAIRS} pairs and {PERIODS} periods.")
    print(f"By chance alone, coverage would be 0.95 +/- {noise:.3f}.")
    for truth, start, free in CASES:
        print(f"\n{truth!r}\n{recovery(truth, start, free.split(), replications)}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
