"""Ho's slides on experience-weighted attraction learning. Their tables of estimates are lost."""

from pathlib import Path

import numpy as np
from findings import DATA, claim, falls, without_data

import jaxlearn as jl
from jaxlearn import games
from jaxlearn.games import EWA, Game, Panel, Play

PAYOFFS = np.array([[8, 8], [4, 10]])
GAME = Game.symmetric(PAYOFFS, actions=["T", "B"])


def logit(values):
    odds = np.exp(values - values.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def findings():
    yield from special_cases()
    yield from laws_of_effect()
    yield from fits()


def special_cases():
    own, other = choices = np.random.default_rng(0).integers(2, size=(2, 30))
    panel = Panel(choices, game=GAME, groups=[0, 0])
    decay = np.tril(0.9 ** np.subtract.outer(np.arange(30), np.arange(30)).clip(0))
    counts = decay @ np.eye(2)[other]
    earned = decay @ (np.eye(2)[own] * PAYOFFS[own, other][:, None])
    cases = {
        "Weighted fictitious play": (
            EWA(phi=0.9, delta=1, kappa=0, n0=0, lam=0.5),
            counts / counts.sum(1, keepdims=True) @ PAYOFFS.T,
        ),
        "Cournot's best response": (EWA(phi=0, delta=1, lam=0.5), PAYOFFS.T[other]),
        "Cumulative reinforcement": (EWA(phi=0.9, delta=0, kappa=1, lam=0.5), earned),
        "Average reinforcement": (EWA(phi=0.9, delta=0, n0=10, lam=0.5), 0.1 * earned),
    }
    for name, (rule, attractions) in cases.items():
        gap = abs(rule.probabilities(panel)[0, 1:] - logit(0.5 * attractions[:-1])).max()
        yield claim(f"{name} is a case of EWA", gap < 1e-12, "within {} of its own formula", gap)
    clever = games.SophisticatedEWA(alpha=1, alpha_p=1, lam=0.4).log_likelihood(panel).sum()
    both = clever, games.QRE(0.4).log_likelihood(panel).sum()
    statement = "Sophisticated EWA with alpha = alpha' = 1 is quantal response equilibrium"
    yield claim(statement, abs(both[0] - both[1]) < 1e-9, "log likelihoods {}", both)


def laws_of_effect():
    def chances(forgone, **rule):
        """Of action 1 in each period, for someone who always takes it."""
        panel = Panel([[1] * len(forgone)], [forgone])
        return np.asarray(EWA(**rule).probabilities(panel))[0, :, 1]

    stay = [chances([(8, paid)] * 2)[1] for paid in (5, 4)]
    yield claim("Actual effect: a better payoff is repeated more", falls(stay), "{} for 5, 4", stay)
    stay = [chances([(missed, 4)] * 2)[1] for missed in (5, 8)]
    statement = "Simulated effect: a better forgone payoff draws choice away"
    yield claim(statement, falls(stay), "stays with probability {} for 5, 8", stay)
    moves = [chances([(0, 0)] * (t - 1) + [(0, 1)] * 2)[t] - 0.5 for t in (2, 7)]
    statement = "Diminishing effect: a dollar moves choice more in round 2 than in round 7"
    yield claim(statement, falls(moves), "by {}", moves)


def fits():
    pairs, names = 2000, ["phi", "delta", "kappa", "lam"]
    pennies = Game([[[9, 0], [0, 1]], [[0, 1], [1, 0]]])
    rules = [EWA(phi=0.8, delta=1, lam=lam) for lam in (0.2, 1.8)]
    parts = [
        Play(pennies, [a, b]).panel(pairs // 4, 30, seed=2 * i + j)
        for i, a in enumerate(rules)
        for j, b in enumerate(rules)
    ]
    pooled = Panel(
        *(np.concatenate([getattr(x, k) for x in parts]) for k in ("choices", "forgone"))
    )
    delta = jl.fit(EWA(), pooled, names).model.delta
    statement = "Wilcox: pooling subjects of unlike sensitivity looks like reinforcement"
    yield claim(statement, delta < 0.6, "delta {} where the truth is 1", delta)

    statement = "EWA fits better than reinforcement and belief learning, with delta inside (0, 1)"
    if not DATA:
        yield without_data(statement)
        return
    panel = stag_hunt()
    models = EWA(), EWA.cumulative_reinforcement(), EWA.weighted_fictitious_play()
    found = [jl.fit(model, panel) for model in models]
    scores, delta = [x.bic for x in found], found[0].model.delta
    holds = np.argmin(scores) == 0 and 0 < delta < 1
    yield claim(statement, holds, "in a stag hunt experiment, BIC {} and delta {}", scores, delta)


def stag_hunt():
    return games.read_panel(
        Path(DATA) / "staghunt-bos" / "staghunt_bos.csv",
        Game.symmetric([[3, 1], [2, 2]], ["in", "out"]),
        subject=["Session", "clientId"],
        period="roundId",
        restart="matchId",
        choice="decision",
        group=["Session", "groupId"],
        where={"Game": ["SH1", "SH2"]},
    )


def figures():
    median = Play(
        games.OrderStatistic.median_effort(9), EWA(phi=0.8, delta=0.85, lam=8, a0="uniform")
    )
    folded = Game([[[1, 0], [0, 18]], [[5, 0], [1, 0]]])
    return {
        "median-effort": median.frequencies(2000, 15).plot(),
        "branch": games.QRE(3).branch(folded).plot(),
    }
