"""Copeland (2004): technology adoption with private and public signals."""

import numpy as np
from findings import claim, disputed, lines, number

import jaxlearn as jl
from jaxlearn.adoption import Copeland

MARKET, PLANNER = [0.94, 0.34, 0.72, 0.10, 0.50], [1, 0.30, 0.70, 0.09, 0.49]


def column(solution):
    """Adoption in period 1, then in the low and the high state of periods 2 and 3."""
    return np.column_stack([solution.adoption_low, solution.adoption_high]).ravel()[1:]


def excess_adoption(model):
    """The least by which the market's adoption exceeds the planner's after the first period."""
    market, planner = model.market(), model.pareto_planner()
    low, high = (market[x][1:] - planner[x][1:] for x in ("adoption_low", "adoption_high"))
    return low.min().clip(max=high.min())


def findings():
    stated, inferred = Copeland(), Copeland.table_2()
    yield number("Table 1: beliefs", [0.13, 0.26, 0.45, 0.66, 0.82], stated.beliefs(), 2)
    title = "Table 2: the market's adoption"
    yield number(f"{title}, at the stated parameters", MARKET, column(stated.market()), 2, False)
    widths = np.geomspace(0.05, 5, 2001)
    swept = jl.sweep(lambda m: dict(m.market().main_outputs()), stated, noise_width=widths)
    tables = np.stack([swept.adoption_low, swept.adoption_high], -1).reshape(len(widths), -1)
    nearest = tables[abs(tables[:, 1:] - MARKET).max(1).argmin(), 1:]
    yield number(f"{title}, at the best single noise width", MARKET, nearest, 2, False)
    market = inferred.market()
    yield number(f"{title}, at widths 0.3, 0.6, 0.6, which we infer", MARKET, column(market), 2)
    yield number("The second period's cutoff, at those widths", 0.44, market.cutoff[1], 2)
    for name, model in (("stated", stated), ("inferred", inferred)):
        found = column(model.pareto_planner(nested=True))
        yield number(f"Table 2: the planner's adoption, at the {name} widths", PLANNER, found, 2)
    priors = np.arange(430, 471) / 1000
    more = priors[jl.sweep(excess_adoption, inferred, prior=priors).values > 1e-9]
    statement = "Footnote 2: priors at which the market adopts more in periods 2 and 3"
    yield number(statement, [0.442, 0.456], more[[0, -1]], 3)
    cutoffs = Copeland(0.35, discount=0.95, horizon=10).market().cutoff
    statement = "Firms experiment: they adopt at beliefs below the static cutoff"
    yield claim(statement, cutoffs[:-1] < cutoffs[-1], "{} first, {} last", cutoffs[0], cutoffs[-1])
    values = Copeland(horizon=4).market().value[-1]
    slopes = np.diff(values) / np.diff(Copeland(horizon=4).beliefs())
    statement = "Lemma 1: a firm's value is strictly convex in its belief"
    yield disputed(
        statement, np.diff(slopes) > 1e-9, "slopes {} in the last period", slopes.round(9)
    )


def figures():
    priors = np.linspace(0.3, 0.55, 251)
    curves = {
        name: jl.sweep(
            lambda m, x=name: getattr(m, x)().adoption_low[0], Copeland.table_2(), prior=priors
        )
        for name in ("market", "planner")
    }
    return {
        "adoption": jl.compare(Copeland(0.35, discount=0.95, horizon=10)).plot(),
        "first-period": lines("Prior", priors, "Share that adopts in period 1", curves),
    }
