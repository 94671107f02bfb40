import itertools
import math

import jax
import numpy as np
import pages
import pytest
from by_hand import BASE, PAIRS, RULE, STAG, WIDE, attractions
from helpers import close, compilations, difference
from scipy.special import softmax

import jaxlearn as jl
from jaxlearn.games import (
    EWA,
    DirectionalLearning,
    Game,
    OrderStatistic,
    Play,
    SelfTuningEWA,
    SophisticatedEWA,
    StrategicTeaching,
)


def exact_frequency(rule, periods=3):
    """The chance that the row player of STAG ends on B, summed over every history."""
    weights = {name: float(getattr(rule, name)) for name in ("phi", "delta", "kappa", "n0")}
    table, found = np.asarray(STAG.payoffs)[0], 0
    for path in itertools.product(np.ndindex(2, 2), repeat=periods):
        chance = path[-1][0]
        for t, i in np.ndindex(periods, 2):
            past = [(x[i], x[1 - i], table[:, x[1 - i]]) for x in path[:t]]
            chance *= softmax(float(rule.lam) * attractions(past, rule.a0, **weights))[path[t][i]]
        found += chance
    return found


@pytest.mark.slow
def test_a_simulated_frequency_and_its_gradient_are_unbiased():
    def frequency(rule, seed):
        record = {"b": lambda outputs: outputs["choice"][0, 1]}
        return jl.monte_carlo(Play(STAG, rule), 32_768, 3, seed, record=record).mean["b"][-1]

    estimate = jax.jit(jax.value_and_grad(frequency))
    runs = [estimate(RULE, seed) for seed in range(24)]
    found = np.array([[value, slopes.lam, slopes.delta] for value, slopes in runs])
    exact = [
        exact_frequency(RULE),
        *(difference(exact_frequency, RULE, x) for x in ("lam", "delta")),
    ]
    errors = found.std(0, ddof=1) / np.sqrt(len(runs))
    assert (abs(found.mean(0) - exact) < 4 * errors).all()
    assert (errors < 0.02 * np.abs(exact)).all()
    assert " log " not in str(jax.make_jaxpr(frequency)(RULE, 0))  # no weights unless asked for


@pytest.mark.parametrize(
    "play",
    [
        Play(WIDE, [SelfTuningEWA(a0=0), DirectionalLearning()], groups=2, matching="random"),
        Play(STAG, [StrategicTeaching(RULE), RULE]),
        Play(OrderStatistic.minimum_effort(5), EWA(lam=5), groups=14, matching="pooled"),
    ],
)
@pytest.mark.slow
def test_simulation_and_likelihood_agree(play):
    runs, data = jl.simulate(play, 1, 6, seed=3), play.panel(1, 6, seed=3)
    choice, probability, payoff = (
        np.asarray(runs[x])[0].swapaxes(0, 1) for x in ("choice", "probability", "payoff")
    )
    close(choice, np.eye(data.n_actions)[data.choices])
    close(payoff, (choice * data.forgone).sum(-1))
    for role, rule in enumerate(play.rule if isinstance(play.rule, tuple) else [play.rule]):
        own = data.roles == role
        close(np.asarray(rule.probabilities(data))[own], probability[own])
    assert (data.n_clusters, data.matching == "fixed") == (1, play.matching == "fixed")


def test_rematching_is_uniform():
    groups = np.asarray(
        jl.simulate(Play(STAG, RULE, 2, "pooled"), 1, 6000, record="group")["group"]
    )[0]
    close(np.sort(groups), np.tile([0, 0, 1, 1], (6000, 1)))
    close((groups[:, 1:] == groups[:, :1]).mean(0), 1 / 3, atol=0.025)


@pytest.mark.slow
def test_sophisticated_players_keep_their_type():
    rule = SophisticatedEWA(**BASE, alpha=0.3, alpha_p=0.6)
    runs = jl.simulate(
        Play(STAG, rule, groups=3), 1, 5, shocks={"sophisticated": [0, 1, 1, 0, 1, 1]}
    )
    data = PAIRS.with_choices(np.asarray(runs["choice"])[0].argmax(-1).T)
    types = [np.asarray(rule.replace(alpha=alpha).probabilities(data)) for alpha in (0, 1)]
    close(
        np.asarray(runs["probability"])[0].swapaxes(0, 1),
        [types[x][i] for i, x in enumerate([0, 1, 1, 0, 1, 1])],
    )


def test_fictitious_play_best_replies_to_counts():
    payoffs = np.random.default_rng(1).random((2, 2, 3))
    counts = [np.array([1.0, 0]), np.array([0, 0.5, 0.5])]
    rule = EWA.fictitious_play(math.inf, game=Game(payoffs), counts=counts)
    for row, column in np.asarray(
        jl.simulate(Play(Game(payoffs), rule), 1, 200, record="choice")["choice"]
    )[0]:
        assert (row.argmax(), column.argmax()) == (
            (payoffs[0] @ counts[1]).argmax(),
            (counts[0] @ payoffs[1]).argmax(),
        )
        counts = [counts[0] + row[:2], counts[1] + column]


def test_frequencies_print_plot_and_save(tmp_path):
    play = Play(STAG, RULE)
    found = play.frequencies(20_000, 3)
    close(found.predicted[-1, :, 1], exact_frequency(RULE), atol=0.015)
    assert "player 1: B" in repr(found)
    assert [line.get_label() for line in found.plot().lines] == ["T", "B"]
    with compilations() as seen:
        play.replace(**{"rule.phi": 0.3}).frequencies(20_000, 3, seed=1)
    assert not seen
    found.save(tmp_path / "play.nc")
    assert repr(jl.load_model(tmp_path / "play.nc")) == repr(play)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[8, 8], [4, 10]], RULE), "takes a game"),
        ((STAG, EWA), "must be a learning rule"),
        ((STAG, [RULE] * 3), "each of 2 roles, not 3"),
        ((WIDE, EWA(), 2, "pooled"), "needs a symmetric game"),
        ((STAG, StrategicTeaching(), 2, "random"), "a partner who stays"),
        ((OrderStatistic(), EWA(a0=1, response="power")), "above minimum"),
        ((STAG, EWA(a0="burn-in")), r"rule.burn_in\(panel\)"),
        ((WIDE, RULE), "role 1 has 3 actions"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(jl.InputError, match=message):
        jl.simulate(Play(*arguments))


def test_the_manual_page():
    names = pages.run_page("docs/learning-rules.md")
    assert abs(names["fit"].model.delta - 0.5) < 3 * names["fit"].stderr["delta"]
