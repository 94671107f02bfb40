"""Estimate the gain with which households and professionals learn about US inflation.

    JAXLEARN_DATA=folder python experiments/inflation_gain.py

The folder holds inflation-expectations/infl.csv and cohfile.csv, the data of Malmendier and Nagel
(2016), "Learning from Inflation Experiences". docs/adaptive.md discusses the results.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import jaxlearn as jl
from jaxlearn.adaptive import AgeGain, ConstantGain, Forecaster, Survey
from jaxlearn.core.tables import Table

PUBLISHED_THETA, PUBLISHED_SLOPE, PUBLISHED_SLOPE_ERROR = 3.044, 0.672, 0.076
FIRST_YEAR = 1872


def read(folder):
    folder = Path(folder) / "inflation-expectations"
    return pd.read_csv(folder / "infl.csv"), pd.read_csv(folder / "cohfile.csv")


def households(inflation, cells, cluster=None, delay=1, birth_quarter=0):
    """A survey in quarter t has seen inflation up to quarter t - delay."""
    quarter = 4 * (cells.yyyy - FIRST_YEAR) + cells.q - 1
    birth = 4 * (cells.cohort - FIRST_YEAR) + birth_quarter
    return Survey(
        inflation.yrinfl, cells.infl1pct, quarter - delay, birth, cluster=cluster, effects="date"
    )


def fit_households(inflation, cells, free=("gain.theta", "slope"), horizon=4, **design):
    """The estimates, and standard errors clustered both by quarter and by cohort."""
    model, free = Forecaster(AgeGain(PUBLISHED_THETA), horizon=horizon), [*free, "sigma"]
    variance = 0
    for sign, cluster in ((1, cells.yyyyq), (1, cells.cohort), (-1, cells.index)):
        survey = households(inflation, cells, cluster, **design)
        fit = jl.fit(model, survey, free=free, starts=1)
        model = fit.model
        variance += (
            sign * np.array([fit.stderr.get(x, np.nan) for x in ("gain.theta", "slope")]) ** 2
        )
    theta_error, slope_error = np.sqrt(variance)
    return model.gain.theta, theta_error, model.slope, slope_error, fit.log_likelihood


def fit_professionals(inflation):
    """A constant gain for the Survey of Professional Forecasters, whose figures are in percent."""
    survey = Survey(
        inflation.yrinfl, inflation.spf / 100, inflation.index - 1, cluster=inflation.yyyyqtr // 100
    )
    return jl.fit(Forecaster(ConstantGain(0.02), horizon=4), survey)


def main():
    if "JAXLEARN_DATA" not in os.environ:
        sys.exit("Set JAXLEARN_DATA to the folder that holds inflation-expectations/.")
    inflation, cells = read(os.environ["JAXLEARN_DATA"])
    variants = {
        "theta held at the published value": {"free": ["slope"]},
        "theta estimated": {},
        "born in the fourth quarter": {"birth_quarter": 3},
        "the survey's own quarter is seen": {"delay": 0},
        "forecast one quarter ahead": {"horizon": 1},
    }
    rows = [("published", PUBLISHED_THETA, "", PUBLISHED_SLOPE, PUBLISHED_SLOPE_ERROR, "")]
    rows += [(name, *fit_households(inflation, cells, **x)) for name, x in variants.items()]
    print(Table(("households", "theta", "s.e.", "slope", "s.e.", "log likelihood"), rows))
    print(f"\nProfessional forecasters\n{fit_professionals(inflation)}")


if __name__ == "__main__":
    main()
