"""Each Gaussian model as an economist would solve it with NumPy and SciPy.

Every function returns the market's loss and the planner's.
"""

import math

import numpy as np
import scipy.integrate
import scipy.optimize


def _dates(discount):
    return math.ceil(math.log(1e-10) / math.log(discount))


def _market(private, flow, gain, tau, discount):
    controls, total = [], 0.0
    for t in range(_dates(discount)):
        controls.append(private(tau))
        total += discount**t * flow(tau, controls[-1])
        tau += gain(controls[-1])
    return np.array(controls), total


def _descend(start, flow, gain, tau, discount):
    """L-BFGS-B on the whole path, scaled by date, with the adjoint gradient by complex steps."""
    weights = discount ** np.arange(len(start))
    scale = weights**-0.5

    def objective(x):
        a = x * scale
        gains = gain(a + 1e-30j)
        states = tau + np.append(0, np.cumsum(gains.real[:-1]))
        by_control, by_state = flow(states, a + 1e-30j), flow(states + 1e-30j, a).imag
        later = np.append(np.cumsum((weights * by_state)[:0:-1])[::-1], 0)
        slope = weights * by_control.imag + later * gains.imag * 1e30
        return weights @ by_control.real, 1e30 * slope * scale

    bounds = scipy.optimize.Bounds(1e-12 / scale, np.inf)
    return scipy.optimize.minimize(objective, start / scale, jac=True, bounds=bounds, tol=1e-12).fun


def _both(private, flow, gain, tau, discount):
    controls, loss = _market(private, flow, gain, tau, discount)
    return loss, _descend(controls, flow, gain, tau, discount)


def vives(tau_theta, tau_eps, tau_u, zeta, discount):
    return _both(
        lambda tau: tau_eps / (tau_eps + tau),
        lambda tau, a: (1 - a) ** 2 / tau + a**2 / tau_eps,
        lambda a: tau_u * a**2 / (1 + zeta * tau_u * a**2 / tau_eps),
        tau_theta,
        discount,
    )


def long_lived(tau_theta, tau_eps, tau_u, zeta, discount):
    share, floor = np.array([tau_eps, zeta]) / (tau_eps + zeta * tau_theta)
    inner = vives(share * tau_theta, tau_eps / (1 - zeta), share**2 * tau_u, 0, discount)
    return floor / (1 - discount) + share**2 * np.array(inner)


def price_learning(tau_theta, tau_eps, tau_u, b, k, discount, unknown):
    assert unknown == "cost"
    return _both(
        lambda tau: tau_eps / ((k + b) * tau_eps + k * tau),
        lambda tau, r: ((k + b) * (1 / (k + b) - r) ** 2 / tau + k * r**2 / tau_eps) / 2,
        lambda r: tau_u * (b * r) ** 2,
        tau_theta,
        discount,
    )


def burguet_vives(tau_theta, tau_u, scale, power, discount):
    """A downward sweep of the Bellman equation picks the basin, and L-BFGS-B finishes."""

    def private(tau):
        g = scipy.optimize.brentq(
            lambda g: scale * g ** (power - 1) * (g + tau) ** 2 - 1, 0, 1e3, xtol=1e-15
        )
        return g / (g + tau)

    def flow(tau, a):
        return (1 - a) ** 2 / tau + (1 + 1 / power) * (scale * a ** (2 * power)) ** (
            1 / (power + 1)
        )

    def gain(a):
        return tau_u * a**2

    grid, weights = tau_theta * np.geomspace(1, 1e4, 1000), np.append(0, np.geomspace(1e-3, 5, 100))
    values, policy = 1 / grid / (1 - discount), np.zeros_like(grid)
    for node in reversed(range(len(grid))):
        ahead = np.interp(grid[node] + gain(weights), grid, values)
        totals = flow(grid[node], weights) + discount * ahead
        values[node], policy[node] = totals.min(), weights[totals.argmin()]
    start, _ = _market(lambda tau: policy[grid.searchsorted(tau)], flow, gain, tau_theta, discount)
    market = _market(private, flow, gain, tau_theta, discount)[1]
    return market, _descend(start, flow, gain, tau_theta, discount)


def amador_weill(tau_theta, tau_eps, tau_u, tau_e, rate):
    def market(t, y):
        tau, gamma, _ = y
        a = gamma / (tau + gamma)
        return tau_u * a**2, tau_e * a**2, rate * math.exp(-rate * t) / (tau + gamma)

    def team(n, value):
        return rate * (value / (1 - (tau_theta + tau_u * n) * value) - 1 / (tau_eps + tau_e * n))

    far, options = 30 / rate, {"method": "LSODA", "rtol": 1e-9, "atol": 1e-13}
    end = 1 / (tau_theta + tau_eps + (tau_u + tau_e) * far)
    return (
        scipy.integrate.solve_ivp(market, (0, far), [tau_theta, tau_eps, 0], **options).y[2, -1],
        scipy.integrate.solve_ivp(team, (far, 0), [end], **options).y[0, -1],
    )


def bru_vives(tau_theta, tau_eps, tau_u):
    def tau(a):
        return tau_theta + tau_u * a**2

    conditions = (
        lambda a: a * (tau_eps + tau(a)) - tau_eps,
        lambda a: a * tau(a) ** 2 - tau_eps * (1 - a) * (tau_theta + tau_u * a),
    )
    roots = (scipy.optimize.brentq(condition, 0, 1) for condition in conditions)
    return [(1 - a) ** 2 / tau(a) + a**2 / tau_eps for a in roots]


def morris_shin(tau_theta, tau_eps, coordination):
    return [
        (tau_theta + (1 - r) ** 2 * tau_eps) / (tau_theta + (1 - r) * tau_eps) ** 2
        for r in (coordination, 0)
    ]
