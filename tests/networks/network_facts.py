"""The rules as the specification writes them, in NumPy, and societies to try them on."""

import numpy as np
from scipy.special import logsumexp

from jaxlearn import networks

RULES = {
    "linear": networks.Linear(),
    "loglinear": networks.LogLinear(),
    "degroot": networks.DeGroot(),
    "bayes": networks.Bayes(),
}


def by_hand(rule, weights, likelihoods, priors, signals):
    """Log beliefs after each period, with a sum over every pair of agents."""
    agents = np.arange(len(weights))
    with np.errstate(divide="ignore", invalid="ignore"):
        logs, log_weights, path = (
            np.log(priors.mean(0) if rule == "bayes" else priors),
            np.log(weights)[..., None],
            [],
        )
        for row in signals:
            seen = np.log(likelihoods[agents, :, row])
            if rule == "bayes":
                logs = logs + seen.sum(0)
            elif rule == "loglinear":
                logs = seen + np.where(weights[..., None] > 0, weights[..., None] * logs, 0).sum(1)
            else:
                terms = log_weights + logs
                if rule == "linear":
                    terms[agents, agents] += seen - logsumexp(logs + seen, 1, keepdims=True)
                logs = logsumexp(terms, 1)
            if rule in ("bayes", "loglinear"):
                logs = logs - logsumexp(logs, -1, keepdims=True)
            path.append(logs)
    return np.array(path)


def society(seed, agents=5, states=3, outcomes=2, periods=12):
    """Weights with zeros and a ring that keeps them irreducible, likelihoods, priors and signals."""
    rng = np.random.default_rng(seed)
    linked = (rng.random((agents, agents)) < 0.3) + np.eye(agents) + np.roll(np.eye(agents), 1, 1)
    weights = (linked > 0) * rng.uniform(0.2, 1, (agents, agents))
    likelihoods = rng.dirichlet(np.full(outcomes, 4), (agents, states))
    priors, signals = (
        rng.dirichlet(np.ones(states), agents),
        rng.integers(outcomes, size=(periods, agents)),
    )
    return weights / weights.sum(1, keepdims=True), likelihoods, priors, signals


def with_hubs(seed=0, agents=70):
    """As `society`, with two hubs, an agent who hears nobody and one who ignores herself."""
    _, likelihoods, priors, signals = society(seed, agents)
    rng = np.random.default_rng(seed)
    linked = np.eye(agents) + sum(np.roll(np.eye(agents), shift, 1) for shift in (1, 5, 11))
    linked[0], linked[1, :33], linked[2], linked[3, 3] = 1, 1, np.arange(agents) == 2, 0
    weights = linked * rng.uniform(0.2, 1, linked.shape)
    return weights / weights.sum(1, keepdims=True), likelihoods, priors, signals
