"""The games and the panel that the tests of learning share, and EWA in plain NumPy loops."""

import numpy as np
from scipy.special import log_softmax

from jaxlearn.games import EWA, Game, Panel

STAG = Game.symmetric([[8, 8], [4, 10]], actions="TB")
WIDE = Game([[[1, 4, 0], [2, 0, 3]], [[3, 0, 1], [0, 2, 4]]])
BASE = {"phi": 0.8, "delta": 0.5, "kappa": 0.25, "lam": 0.4, "n0": 1.5, "a0": (1, 2)}
CHOICES = np.array([list(map(int, x)) for x in "10000 00100 01111 11101 11011 10111".split()])
PAIRS = Panel(CHOICES, game=STAG, groups=[0, 0, 1, 1, 2, 2])
RULE = EWA(**BASE)


def total(rule, panel=PAIRS):
    return np.sum(rule.log_likelihood(panel))


def uneven_design(seed):
    """Twelve pairs in WIDE who swap roles at a restart, and now and then miss a period."""
    rng = np.random.default_rng(seed)
    restart = np.arange(9) == 5
    roles = (np.arange(24)[:, None] + restart.cumsum()) % 2
    choices = rng.integers(2 + roles)
    choices[(rng.random((12, 9)) < 0.2).repeat(2, 0)] = -1
    return {
        "choices": choices,
        "game": WIDE,
        "roles": roles,
        "groups": np.arange(24) // 2,
        "restart": restart,
    }


def histories(design):
    """Yield each subject's supergames: the subject, the role, and (choice, other's choice, payoffs)."""
    choices, payoffs = design["choices"], np.asarray(design["game"].payoffs)
    for i in range(len(choices)):
        for periods in np.split(np.arange(choices.shape[1]), np.flatnonzero(design["restart"])):
            role = design["roles"][i, periods[0]]
            table = payoffs[1].T if role else payoffs[0]
            pairs = zip(choices[i, periods], choices[i ^ 1, periods], strict=True)
            yield i, role, [(s, k, table[:, k]) for s, k in pairs if s >= 0]


def scores(design, logits):
    """Each subject's log likelihood, where `logits(role, earlier rounds)` is the rule."""
    found = np.zeros(len(design["choices"]))
    for i, role, rounds in histories(design):
        found[i] += sum(log_softmax(logits(role, rounds[:t]))[x[0]] for t, x in enumerate(rounds))
    return found


def attractions(rounds, a0, phi, delta, kappa, n0):
    a, n = np.array(a0, float), n0
    for s, _, v in rounds:
        renewed = phi * (1 - kappa) * n + 1
        a, n = (phi * n * a + np.where(np.arange(len(a)) == s, 1, delta) * v) / renewed, renewed
    return a
