import jax
import numpy as np
import pytest
from example_games import MIXED
from helpers import close, difference
from scipy.special import softmax
from scipy.stats import poisson

import jaxlearn as jl
from jaxlearn.games import CognitiveHierarchy, Game, LevelK, OrderStatistic


def firsts(model, game=MIXED):
    return [np.asarray(mixture)[0] for mixture in model.solve(game).profile]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (CognitiveHierarchy(1.5), (0.8884349199, 0.2789127002)),
        (CognitiveHierarchy(1.5, lam=1), (0.8722784477, 0.4320893163)),
        (CognitiveHierarchy(0), (0.5, 0.5)),
        (CognitiveHierarchy(3, lam=0), (0.5, 0.5)),
        (LevelK(1.5), (0.7149588866, 0.3402647094)),
    ],
)
def test_reference_values(model, expected):
    close(firsts(model), expected)


def test_guesses_in_a_large_beauty_contest():
    levels, mean = CognitiveHierarchy(1.5).guesses(p=0.7, anchor=50)
    close(np.asarray(levels)[:4], [50, 35, 28.7, 26.02793103])
    close(mean, 34.97445885)


def test_ties_are_shared_despite_rounding():
    game = Game([[[0.1 + 0.2, 0], [0, 0.3]], np.zeros((2, 2))])
    close(firsts(CognitiveHierarchy(2), game), [0.5, 0.5])


@pytest.mark.parametrize("lam", [None, 2.0])
def test_three_players_against_the_definition(lam):
    random, shape, kmax = np.random.default_rng(0), (2, 3, 4), 6
    for tau in random.uniform(0, 5, 5):
        payoffs, weights = random.normal(size=(3, *shape)), poisson.pmf(range(kmax + 1), tau)
        levels = [[np.full(count, 1 / count)] for count in shape]
        for k in range(1, kmax + 1):
            p, q, r = (weights[:k] @ own / weights[:k].sum() for own in levels)
            values = payoffs[0] @ r @ q, p @ (payoffs[1] @ r), q @ np.tensordot(p, payoffs[2], 1)
            for own, u in zip(levels, values, strict=True):
                own.append(1.0 * (u == u.max()) if lam is None else softmax(lam * u))
        found = CognitiveHierarchy(tau, lam, kmax).solve(Game(payoffs))
        close(found.weights, weights / weights.sum())
        for i, own in enumerate(levels):
            close(found.levels[i], own)
            close(found.profile[i], weights @ own / weights.sum())


def test_a_group_game_needs_no_table():
    found = LevelK(1.5, kmax=2).solve(OrderStatistic.median_effort(players=27))
    assert len(found.profile) == 27
    close(np.asarray(found.levels[26])[1], np.arange(7) == 3)
    assert "every player" in str(found)


def test_derivatives_are_right_and_finite_at_zero():
    slopes = jax.jit(jax.grad(lambda model: model.solve(MIXED).profile[1][0]))
    model = CognitiveHierarchy(1.5, lam=1)
    for name in ("tau", "lam"):
        close(getattr(slopes(model), name), difference(firsts, model, name)[1], rtol=1e-7)
    for model in (CognitiveHierarchy(0, 0), CognitiveHierarchy(0), CognitiveHierarchy(1e6)):
        assert np.isfinite(jax.tree.leaves(slopes(model))).all()


def test_saving_and_bad_input(tmp_path):
    CognitiveHierarchy(2).solve(MIXED).save(tmp_path / "levels.nc")
    close(firsts(jl.load_model(tmp_path / "levels.nc")), firsts(CognitiveHierarchy(2)))
    for bad in ({"tau": -1}, {"lam": -1}, {"kmax": 1.5}, {"kmax": 10**6}, {"taus": 1}):
        with pytest.raises(jl.InputError, match=next(iter(bad))):
            CognitiveHierarchy(**bad)
