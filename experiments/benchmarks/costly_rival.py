"""Burguet-Vives' planners in Numba, by one downward sweep of the Bellman equation.

Precision never falls, so each node needs only the nodes above it. The result is the loss that the
policy really attains, so the optimum can be no higher.
"""

import math

import numba
import numpy as np

kernel = numba.njit(fastmath=True, error_model="numpy")


@kernel
def _flow(team, tau, a, scale, power):
    if team:
        return (1 - a) ** 2 / tau + (1 + 1 / power) * (scale * a ** (2 * power)) ** (
            1 / (power + 1)
        )
    return (1 - a) / tau + scale * (tau * a / (1 - a)) ** power / power


@kernel
def _total(a, tau, node, problem, values):
    """The loss from weight a. At a `node`, whose own value is still unknown, solve for that."""
    team, tau_u, scale, power, discount, first, spacing = problem
    position = min((math.log(tau + tau_u * a * a) - first) / spacing, len(values) - 1.0)
    j = max(min(int(position), len(values) - 3), node, 0)
    x = position - j
    own = discount * (x - 1) * (x - 2) / 2
    rest = _flow(team, tau, a, scale, power)
    rest += discount * (x * (2 - x) * values[j + 1] + x * (x - 1) / 2 * values[j + 2])
    return rest / (1 - own) if j == node else rest + own * values[j]


@kernel
def _best(tau, node, problem, values, weights):
    scan = np.array([_total(a, tau, node, problem, values) for a in weights])
    least, best = scan[0], 0.0
    for k in range(1, len(weights) - 1):
        if scan[k] < scan[k - 1] * (1 - 1e-13) and scan[k] <= scan[k + 1]:
            low, high = weights[k - 1], weights[k + 1]
            inner = low + 0.381966 * (high - low)
            value = _total(inner, tau, node, problem, values)
            for _ in range(22):  # golden sections; `low` and `high` swap sides
                trial = inner + 0.381966 * (high - inner)
                found = _total(trial, tau, node, problem, values)
                if found < value:
                    low, inner, value = inner, trial, found
                else:
                    low, high = trial, low
            if value < least:
                least, best = value, inner
    return least, best


@kernel
def loss(team, tau_theta, tau_u, scale, power, discount, nodes, scanned=64):
    """The team's loss, or else the second best's."""
    top = 1 + (1 - discount) ** -0.5 if team else 1.0
    weights = np.append(0.0, top / (1 + np.exp(-np.linspace(-14, 12, scanned))))
    first = math.log(tau_theta)
    spacing = (math.log(2 * tau_theta + 20 * tau_u * top**2 / (1 - discount)) - first) / (nodes - 1)
    problem = team, tau_u, scale, power, discount, first, spacing
    values = np.exp(-first - spacing * np.arange(nodes)) / (1 - discount)
    for node in range(nodes - 3, -1, -1):
        values[node] = _best(math.exp(first + spacing * node), node, problem, values, weights)[0]
    total, tau, weight = 0.0, 1.0 * tau_theta, 1.0
    while weight > 1e-11:
        a = _best(tau, -1, problem, values, weights)[1]
        total += weight * _flow(team, tau, a, scale, power)
        tau, weight = tau + tau_u * a * a, weight * discount
    return total
