"""Vives, lecture slides on learning from others: slow learning, and what a planner would do."""

import jax
import numpy as np
from findings import claim, disputed, falls, lines, number, rises

import jaxlearn as jl
from jaxlearn.gaussian import BruVives, BurguetVives, PriceLearning, Vives

BASE = Vives(tau_theta=1, tau_eps=0.5, tau_u=5, discount=0.95)


def loss(model):
    return jl.compare(model).relative_loss


def losses(model, **grid):
    return jl.sweep(loss, model, **grid).values


def crossing(model):
    """The first date on which the team's weight is below the market's."""
    both = jl.compare(model, periods=1000)
    return int(np.argmax(both.planner.weight < both.market.weight))


def growth(precision):
    """The exponent of t, over the second half of a path."""
    return np.log2(precision[-1] / precision[len(precision) // 2 - 1])


def findings():
    yield from given_signals()
    yield from team()
    yield from purchased_signals()
    for unknown, rate in (("demand", 1), ("cost", 1 / 3)):
        found = growth(PriceLearning(unknown=unknown).market(100_000).precision)
        statement = f"Firms that learn {unknown} from prices gain precision like t^{rate:.2g}"
        yield claim(statement, abs(found - rate) < 0.02, "exponent {} at t = 100,000", found)
    weights = BruVives().market().weight, BruVives().planner().weight
    statement = "With a statistic that is seen as it forms, agents still use signals too little"
    yield claim(statement, rises([*weights, 1]), "market and team weights {}", weights)


def given_signals():
    market = BASE.market(100_000)
    ratio = market.precision[-1] / (3 * BASE.tau_u * BASE.tau_eps**2 * 100_000) ** (1 / 3)
    statement = "Public precision grows like (3 tau_u tau_eps^2 t)^(1/3)"
    yield claim(statement, abs(ratio - 1) < 0.01, "ratio {} at t = 100,000", ratio)
    slope, spread = market.mean_slope[:200], market.dispersion[:200]
    shapes = rises(slope), falls(np.diff(slope)), falls(spread), rises(np.diff(spread))
    statement = "The mean action nears theta concavely, and dispersion falls convexly"
    yield claim(statement, shapes, "dispersion {} at t = 0, 10, 199", spread[np.r_[0, 10, 199]])
    rounds = 1 + int(np.argmax(Vives(1, 1, 1, zeta=1).market(2000).precision >= 11))
    statement = "Precision that takes 10 rounds without noise takes of the order of 1,000 with it"
    yield claim(statement, round(np.log10(rounds)) == 3, "{} at unit precisions", rounds)
    slope = jax.grad(lambda m: m.market().welfare)(BASE.replace(tau_u=50)).tau_theta
    yield claim("Public information can hurt", slope < 0, "welfare's slope {} at tau_u = 50", slope)
    grid = {name: np.geomspace(0.01, 100, 17) for name in ("tau_theta", "tau_eps", "tau_u")}
    slopes = jl.sweep(
        lambda m: jax.grad(lambda m: m.market().welfare)(m).tau_theta, Vives(horizon=2), **grid
    ).values
    evidence = "welfare's least slope on {} points is {}"
    statement = "It can hurt over two periods"
    yield disputed(statement, (slopes < 0).any(), evidence, slopes.size, slopes.min())


def team():
    yield number("The market's relative welfare loss", 0.25, loss(BASE), 2)
    found = losses(BASE, discount=[0.5, 0.8, 0.9, 0.95, 0.99])
    yield claim("It rises with patience", rises(found), "{} at discounts 0.5 to 0.99", found)
    for name in ("tau_eps", "tau_u"):
        found = losses(BASE, **{name: [1e-4, 1, 1e6]})
        statement = f"It vanishes at both extremes of {name}"
        yield claim(statement, found[::2] < found[1] / 10, "{} at 1e-4, 1, 1e6", found)
    both = jl.compare(BASE, periods=1000)
    lead = both.planner.precision - both.market.precision
    yield claim("The team always knows more", lead > 0, "by at least {}", lead.min())
    for statement, name, values, rest, trend in (
        ("rises with tau_eps", "tau_eps", [0.05, 0.2, 1], BASE, rises),
        ("rises with patience", "discount", [0.5, 0.8, 0.95], Vives(5, 0.2, 10), rises),
        ("falls with tau_u", "tau_u", [20, 50, 100], Vives(1, 5), falls),
    ):
        dates = [crossing(rest.replace(**{name: x})) for x in values]
        statement = f"The date at which the team's weight drops below the market's {statement}"
        evidence = f"{{}} at {name} = {{}}, from {rest!r}"
        yield disputed(statement, trend(dates), evidence, dates, values)
    weights = [BASE.replace(zeta=zeta).planner().weight[1] for zeta in (0, 0.5)]
    statement = "Correlated errors lower the team's weight at every date"
    yield disputed(statement, falls(weights), "{} at date 1, for zeta = 0 and 0.5", weights)


def purchased_signals():
    def regimes(model):
        return model.market(), model.second_best(), model.planner()

    ends = [BurguetVives(1, 5, 0.25, x).market(2000).precision[np.r_[999, 1999]] for x in (1, 2)]
    holds = ends[0][0] == ends[0][1] and rises(ends[1])
    statement = "Learning stops if the first unit of precision has a cost, and otherwise goes on"
    yield claim(statement, holds, "precision at t = 999, 1999: {}; and {}", *ends)
    first = BurguetVives(1, 5, 1, 2).planner().weight[0]
    yield claim("The team's weight can exceed 1", first > 1, "{}", first)
    slope = jax.grad(lambda m: m.second_best().welfare)(BurguetVives(1, 5, 1, 2)).tau_theta
    yield claim("Public information can hurt the second best", slope < 0, "slope {}", slope)
    known = [x.precision[10] for x in regimes(BurguetVives(10, 5, 1, 1))]
    statement = "The team knows strictly more than the second best, and that than the market"
    yield disputed(statement, rises(known), "{} with linear cost and tau_theta = 10", known)
    found = losses(BurguetVives(3, 1, 1), cost_power=[1, 1.5, 2, 3, 5])
    statement = "The relative loss falls as cost becomes more convex"
    yield disputed(statement, falls(found), "{} at cost_power = 1, 1.5, 2, 3, 5", found)
    costs = [-x.welfare for x in regimes(BurguetVives(1, 20, 0.25, 1, 0.9))]
    statement = "The second best is nearer the market than the team"
    yield disputed(statement, rises(-np.diff(costs)), "losses {} at tau_u = 20", costs)
    policy = BurguetVives(1, 5, 1, 1).value_function([5.18, 5.185]).policy
    statement = "The team's policy is continuous, as it is with given signals"
    yield disputed(statement, np.ptp(policy) < 0.1, "weights {} at precisions 5.18, 5.185", policy)


def figures():
    tau_u = np.geomspace(0.01, 1e4, 49)
    curves = {
        f"discount {x}": losses(BASE.replace(discount=x), tau_u=tau_u) for x in (0.99, 0.95, 0.8)
    }
    return {
        "team": jl.compare(BASE, periods=200).plot(),
        "loss": lines("Precision of public noise", tau_u, "Relative loss", curves, xscale="log"),
    }
