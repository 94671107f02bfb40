"""Jadbabaie, Molavi, Sandroni and Tahbaz-Salehi: non-Bayesian learning in networks."""

import numpy as np
from findings import claim, disputed, lines

import jaxlearn as jl
from jaxlearn import networks
from jaxlearn.networks import Bayes, Linear, LogLinear, NetworkLearning, example_2, example_3


def belief(model, periods=20_000, every=20_000):
    """The agents' average belief in the truth, over 64 histories."""
    return jl.monte_carlo(model, 64, periods, record="mean_belief", every=every).mean["mean_belief"]


def findings():
    cycle = example_2()
    learnt = belief(cycle)
    statement = "Theorem 4, in Example 2: under its four conditions everyone learns the truth"
    holds = cycle.diagnose().learns and learnt > 0.999
    yield claim(statement, holds, "mean belief {} after 20,000 periods", learnt)
    alone = belief(cycle.replace(influence=np.eye(7)))
    yield claim("No agent there can learn alone", alone < 0.15, "mean belief {}", alone)
    coins = [belief(example_3(rule), 100) for rule in (Linear(), Bayes())]
    statement = "Example 3: the network learns nothing from coins that would inform an observer"
    yield claim(statement, np.allclose(np.ravel(coins), [0.5, 1]), "beliefs {}", coins)
    first = example_3(priors=[[0.9, 0.1], [0.3, 0.7]]).beliefs(periods=1).beliefs[0, :, 0]
    holds = np.allclose(first, [0.9, 0.3])
    yield disputed("Beliefs there never move", holds, "priors 0.9, 0.3 become {}", first)
    rotation = np.roll(np.eye(3), 1, axis=1)
    power = networks.scrambling_power(rotation)
    statement = "Some power of any irreducible network has a coefficient of ergodicity below 1"
    yield disputed(statement, power is not None, "for a pure cycle: {}", power or "none")
    spread = cycle.beliefs(periods=1).disagreement[0]
    yield disputed("Disagreement never rises", spread <= 0, "from 0 to {} in a period", spread)
    blind = NetworkLearning(likelihoods=[[0.7, 0.3], [0.7, 0.3], [0.4, 0.6]])
    stuck = belief(blind)
    statement = "Independent signals are enough for learning"
    yield disputed(statement, stuck > 0.999, "belief {} if two states look alike", stuck)
    rates = cycle.rates(periods=20_000)
    statement = "The network then does as well as a Bayesian who sees everything"
    evidence = "only in the limit: state 1 is ruled out at the rate {}, against {}"
    yield disputed(
        statement, rates.rate[1] > rates.bayes[1] / 2, evidence, rates.rate[1], rates.bayes[1]
    )


def figures():
    rules = {"linear": Linear(), "log-linear": LogLinear(), "Bayesian observer": Bayes()}
    curves = {name: belief(example_2(rule), 3000, 1) for name, rule in rules.items()}
    return {
        "rules": lines("Period", np.arange(1.0, 3001), "Belief in the truth", curves, xscale="log"),
        "cycle": example_2().beliefs(periods=100).plot_graph(),
    }
