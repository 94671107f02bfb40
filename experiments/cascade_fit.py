"""Fit two urn models to Study 1 of Schoebel, Rieskamp and Huber (2016), beside their estimates.

    JAXLEARN_DATA=folder python experiments/cascade_fit.py

The folder must hold cascade-schoebel/study1_counts.csv, with a row for each scenario.
"""

import os
import sys
from pathlib import Path

import pandas

import jaxlearn as jl
from jaxlearn.herding import LastMovers, LogitCascade, WeightedEvidence

# Medians and 95% intervals, averaged over the posteriors of single subjects.
PUBLISHED = {
    "lam": (6.08, 5.57, 6.58),
    "social_weight": (0.78, 0.71, 0.86),
    "bias": (-0.12, -0.22, -0.01),
}


def read(folder: str | Path, unmirrored: bool = False) -> LastMovers:
    """Urn A is urn 1. With `unmirrored`, the urns swap names in the mirrored scenarios."""
    table = pandas.read_csv(Path(folder) / "cascade-schoebel" / "study1_counts.csv")
    swapped = (table.mirrored == 1) & unmirrored
    first = swapped.map({False: "A", True: "B"})
    histories = [
        [choice == urn for choice in history]
        for history, urn in zip(table.previous_choices, first, strict=True)
    ]
    ones = table.n_choose_A.where(~swapped, table.n - table.n_choose_A)
    return LastMovers(histories, table.signal == first, table.n, ones)


def fits(folder: str | Path) -> dict:
    data = read(folder)
    return {
        "logit": jl.fit(LogitCascade(), data, free=["lam"]),
        "logit, weight": jl.fit(LogitCascade(), data),
        "weighted": jl.fit(WeightedEvidence(), data),
        "weighted, unmirrored": jl.fit(WeightedEvidence(), read(folder, unmirrored=True)),
    }


def main() -> None:
    if not (folder := os.environ.get("JAXLEARN_DATA")):
        sys.exit("Set JAXLEARN_DATA to the folder that holds cascade-schoebel.")
    print(jl.table(fits(folder)))
    print("\nPublished, for the weighted model:")
    for name, (median, low, high) in PUBLISHED.items():
        print(f"{name:14}{median:6.2f}  ({low:.2f}, {high:.2f})")


if __name__ == "__main__":
    main()
