import itertools

import jax
import numpy as np
import pytest
from by_hand import (
    BASE,
    CHOICES,
    PAIRS,
    RULE,
    STAG,
    WIDE,
    attractions,
    scores,
    total,
    uneven_design,
)
from helpers import close, difference
from scipy.special import logsumexp, softmax

import jaxlearn as jl
from jaxlearn.games import (
    EWA,
    DirectionalLearning,
    Game,
    OrderStatistic,
    Panel,
    PayoffLearning,
    SelfTuningEWA,
    SophisticatedEWA,
    StrategicTeaching,
)

DESIGN = uneven_design(0)
UNEVEN = Panel(**DESIGN)
WEIGHTS = {"phi": 0.8, "delta": 0.5, "kappa": 0.25, "n0": 1.5}


def slopes(rule, panel=PAIRS):
    return _slopes(rule, panel)


_slopes = jax.jit(jax.grad(lambda rule, panel: rule.log_likelihood(panel).sum()))


def test_self_tuning():
    rule = SelfTuningEWA(0.4, a0=(1, 2))
    close(total(rule), -17.57583466)
    close(rule.states(PAIRS).memory.phi[0, 1:], [1, 1, 5 / 9, 0.9375])

    def logits(role, past):
        a, n, counts = np.zeros(2 + role), 1, np.zeros(3)
        for s, k, v in past:
            counts[k] += 1
            phi = 1 - np.sum((counts / counts.sum() - np.eye(3)[k]) ** 2) / 2
            a, n = (phi * n * a + (v >= v[s]) * v) / (phi * n + 1), phi * n + 1
        return 0.4 * a

    close(rule.replace(a0=0).subject_log_likelihood(UNEVEN), scores(DESIGN, logits))


def test_payoff_learning():
    close(total(PayoffLearning(**BASE, v0=6)), -19.30472357)
    close(total(PayoffLearning(**BASE, guess="average")), -19.07795669)
    close(total(PayoffLearning(**BASE, guess="clairvoyant")), total(RULE))

    design = DESIGN | {"game": Game([[[0, 0, 2], [1, 5, 1]], [[0, 1, 3], [0, 4, 2]]])}

    def logits(role, past):
        table = np.moveaxis(np.asarray(design["game"].payoffs)[role], role, 0)
        guessed = [(s, k, table[:, table[s] == v[s]].mean(1)) for s, k, v in past]
        return attractions(guessed, np.zeros(2 + role), **WEIGHTS)

    rule = PayoffLearning(**WEIGHTS, guess="average")
    close(rule.subject_log_likelihood(Panel(**design)), scores(design, logits))


def test_directional_learning():
    median = [0.7, 0.85, 0.9, 1, 1.1, 1.05, 0.9]
    payoffs = np.array([median, median, [0, 1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, 1, 0]])
    data = Panel([[6, 4], [4, 4], [3, 3], [3, 4]], payoffs[:, None].repeat(2, 1))
    shares = np.asarray(DirectionalLearning(0.6, 0.07).probabilities(data))
    close(shares[:, 0], 1 / 7)
    close(shares[0, 1], [0.01, 0.01, 0.01, 0.01, 0.289, 0.289, 0.382])
    close(shares[1:, 1].max(1), [0.94, 0.94, 0.382])  # at the best, between two, and nearer one
    close(shares[3, 1, 4:6], 0.289)
    # With no trembles most actions are impossible, and the slope must still count them.
    chosen = np.array([0.3, 1, 1, 0.3])
    close(slopes(DirectionalLearning(0.6, 0), data).eps, ((1 / 7 - chosen) / chosen).sum())


def test_sophisticated_reference_values():
    def rule(alpha, alpha_p):
        return SophisticatedEWA(**BASE, alpha=alpha, alpha_p=alpha_p)

    close(
        [total(rule(0.3, 0.6)), total(rule(1, 0)), total(rule(1, 1))],
        [-18.84886577, -19.04831649, -26.55036494],
    )
    close(total(rule(0, 0.6)), total(RULE))
    close(slopes(rule(0.3, 0.6)).alpha_p, difference(total, rule(0.3, 0.6), "alpha_p"))
    for corner in itertools.product([0, 1], repeat=2):
        assert np.isfinite(np.hstack(jax.tree.leaves(slopes(rule(*corner))))).all()
    chosen = np.take_along_axis(
        np.asarray(rule(0.3, 0.6).probabilities(PAIRS)), CHOICES[..., None], -1
    )
    close(np.log(chosen).sum(), -18.84886577)


@pytest.mark.parametrize("pooled", [False, True])
def test_sophisticated_under_random_matching(pooled):
    """Two treatments, at a lam so low that iterating the logit response finds the equilibrium."""
    games = (
        [STAG, Game.symmetric([[3, 0], [5, 1]])]
        if pooled
        else [WIDE, Game(np.asarray(WIDE.payoffs)[::-1])]
    )
    roles, pools, rng = np.arange(12) % 2, np.arange(12) // 6, np.random.default_rng(0)
    choices = rng.integers(np.take(games[0].shape, roles)[:, None], size=(12, 3))
    design = {"game": games, "game_index": pools, "clusters": pools, "matching": "random"}
    data = Panel(
        choices, rng.random((12, 3, max(games[0].shape))), roles=None if pooled else roles, **design
    )
    adaptive, by_type = np.asarray(EWA(lam=2).probabilities(data)), np.zeros((2, 12))
    for i, t in np.ndindex(12, 3):
        role, (rows, columns) = 0 if pooled else roles[i], np.asarray(games[pools[i]].payoffs)
        sides = [
            (pools == pools[i]) & (np.arange(12) != i if pooled else roles == r) for r in (0, 1)
        ]
        ahead = ewa = [
            adaptive[side, t, :n].mean(0) for side, n in zip(sides, rows.shape, strict=True)
        ]
        for _ in range(60):
            q = [0.6 * x + 0.4 * y for x, y in zip(ahead, ewa, strict=True)]
            ahead = softmax(0.3 * rows @ q[1]), softmax(0.3 * q[0] @ columns)
        by_type[:, i] += np.log([adaptive[i, t, choices[i, t]], ahead[role][choices[i, t]]])
    rule = SophisticatedEWA(lam=2, alpha=0.3, alpha_p=0.6, lam_s=0.3)
    close(rule.subject_log_likelihood(data), logsumexp(by_type, 0, b=[[0.7], [0.3]]))


def test_sophisticated_group_responds_to_each_opponent():
    game = OrderStatistic(np.random.default_rng(0).random((3, 3)), 3)
    data = Panel([[0, 1], [2, 2], [1, 0]], game=game, groups=[0, 0, 0])
    adaptive = np.asarray(EWA(lam=2).probabilities(data))
    profiles = np.array(list(np.ndindex(3, 3, 3)))
    chance = adaptive[1, :, profiles[:, 1]] * adaptive[2, :, profiles[:, 2]] / 3
    wanted = np.log(softmax(2 * chance.T @ game.forgone(profiles)[:, 0], 1)[[0, 1], [0, 1]]).sum()
    close(SophisticatedEWA(lam=2, alpha=1, alpha_p=0).subject_log_likelihood(data)[0], wanted)


@pytest.mark.slow
def test_teaching():
    close(StrategicTeaching(RULE, horizon=1).values(STAG), [8, 7.592125961])
    close(StrategicTeaching(RULE, horizon=4).values(STAG), [32, 32.07391756])
    myopic = StrategicTeaching(RULE, 0.4, discount=0)
    close(total(myopic), -19.04831649)
    slope = jax.grad(lambda x: myopic.replace(discount=x).log_likelihood(PAIRS).sum())(0.0)
    close(slope, (total(myopic.replace(discount=1e-7)) - total(myopic)) / 1e-7, rtol=1e-5)

    def logits(role, past):
        own, theirs = (np.moveaxis(np.asarray(WIDE.payoffs)[i], role, 0) for i in (role, 1 - role))

        def worth(plan, history):
            lessons = [(k, j, theirs[j]) for j, k in history]
            shares = softmax(attractions(lessons, np.zeros(own.shape[1]), **WEIGHTS))
            later = [
                worth(plan[1:], [*history, (plan[0], k)]) if plan[1:] else 0
                for k in range(len(shares))
            ]
            return shares @ (own[plan[0]] + 0.9 * np.array(later))

        history, actions = [x[:2] for x in past], range(len(own))
        return 0.5 * np.array([max(worth((j, k), history) for k in actions) for j in actions])

    rule = StrategicTeaching(EWA(**WEIGHTS), lam=0.5, horizon=2, discount=0.9)
    close(rule.subject_log_likelihood(UNEVEN), scores(DESIGN, logits))
    assert rule.search_bounds(["learner.phi"])["learner.phi"] == (0, 1)


@pytest.mark.parametrize(
    ("rule", "data", "message"),
    [
        (SelfTuningEWA(a0=0), Panel(CHOICES, PAIRS.forgone), "what the others did"),
        (PayoffLearning(guess="average"), Panel(CHOICES, PAIRS.forgone), "needs a table"),
        (SophisticatedEWA(), Panel(CHOICES, PAIRS.forgone), "Give the Panel its game"),
        (SophisticatedEWA(), Panel(CHOICES, game=STAG, others=CHOICES), "every opponent's history"),
        (StrategicTeaching(), Panel(CHOICES, PAIRS.forgone), "needs fixed partners"),
        (StrategicTeaching(horizon=12), PAIRS, r"2\^22 histories"),
    ],
)
def test_a_rule_says_what_it_lacks(rule, data, message):
    with pytest.raises(jl.InputError, match=message):
        rule.log_likelihood(data)
