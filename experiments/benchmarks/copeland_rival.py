"""Copeland's market in plain NumPy, by the algorithm that jaxlearn uses."""

import numpy as np
from scipy.special import expit, logit


def market(prior, accuracy, noise_width, discount, horizon):
    """First-period adoption and welfare, with the default outputs (0.5 safe; 0 or 1 risky)."""
    stake, middle = accuracy - 0.5, horizon
    odds = logit(prior) + np.arange(-horizon, horizon + 1) * logit(accuracy)
    belief, doubt = expit(odds), expit(-odds)
    myopic, up = stake * (belief - doubt), belief * accuracy + doubt * (1 - accuracy)
    eager, high_output = myopic > 0, np.array([[1 - accuracy], [accuracy]])
    live = [slice(middle - t, middle + t + 1) for t in range(horizon)]  # only nodes within reach

    def expected(later, t):
        return up[live[t]] * later[2:] + (1 - up[live[t]]) * later[:-2]

    def reply(reveal):
        options = [np.zeros(2 * horizon - 1)]
        for t in range(horizon - 1, 0, -1):
            gain = myopic[live[t]] + discount * (1 - reveal[t]) * options[-1]
            option = (
                expected(np.maximum(gain, 0), t - 1)
                + np.minimum(gain[1:-1], 0)
                - myopic[live[t - 1]]
            )
            options.append(np.maximum(option, 0))
        masses, policies, found = np.zeros((2, 2 * horizon + 1)), [], np.empty(horizon)
        masses[:, middle] = 1
        for t, at in enumerate(live):
            volume, worth = (
                masses[:, at].sum(0) * (stake / (2 * noise_width)),
                discount * options.pop(),
            )
            wanted = myopic[at] + worth * (1 + volume - volume[::-1].cumsum()[::-1])
            policy = np.where(
                eager[at], 1, np.clip(wanted / np.maximum(worth * volume, 1e-300), 0, 1)
            )
            adopters = policy * masses[:, at]
            masses[:, at] -= adopters
            masses[:, at.start + 1 : at.stop + 1] += high_output * adopters
            masses[:, at.start - 1 : at.stop - 1] += (1 - high_output) * adopters
            found[t] = min(1, policy @ volume)
            policies.append(policy)
        return found, policies

    reveal, weights, previous = np.zeros(horizon), np.full(horizon, 0.5), np.zeros(horizon)
    for _ in range(5000):
        found, policies = reply(reveal)
        move = found - reveal
        if abs(move).max() < 1e-13:
            break
        weights = np.clip(np.where(move * previous < 0, weights / 2, 1.1 * weights), 1e-4, 0.5)
        reveal, previous = reveal + weights * move, move

    loss = np.zeros(2 * horizon + 1)
    for t in reversed(range(horizon)):
        ahead = loss[1:-1] + policies[t] * (expected(loss, t) - loss[1:-1])
        loss = (
            stake * belief[live[t]]
            - policies[t] * myopic[live[t]]
            + discount * (1 - found[t]) * ahead
        )
    return policies[0][0], (0.5 + prior * stake) * (discount ** np.arange(horizon)).sum() - loss[0]
