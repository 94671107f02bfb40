import os
from pathlib import Path

import numpy as np
import pytest
from example_games import FOLDED, MIXED, STAG, UNEVEN
from helpers import close
from pages import run_page

import jaxlearn as jl
from jaxlearn.games import QRE, CognitiveHierarchy, Counts, Game, OrderStatistic, Panel


def fit_qre(game, counts, **options):
    return jl.fit(QRE(), Counts(game, counts), errors="classical", **options)


@pytest.mark.parametrize("unit", [1, 1e6])
def test_reference_estimate(unit):
    found = fit_qre(Game(unit * np.asarray(MIXED.payoffs)), [[65, 35], [20, 80]])
    close(found.model.lam * unit, 5.682911135, rtol=1e-6)
    close(found.log_likelihood, -118.1325210)
    assert found.n_obs == 200


def test_the_maximum_may_lie_on_a_backward_stretch():
    found = fit_qre(FOLDED, [[20, 80], [85, 15]])
    close(found.model.lam, 1.131149516, rtol=1e-6)
    close(found.log_likelihood, -92.74015584)
    ((row, column),) = found.model.profiles(found.data)
    close([row[0], column[0]], [0.1903994512, 0.8800211543], rtol=1e-6)
    close(found.predict().actual, [0.2, 0.8, 0.85, 0.15])
    close(found.plot().lines[-1].get_xdata(), np.r_[row, column])


def test_no_point_of_the_branch_fits_better():
    logs = np.hstack(QRE(3).branch(FOLDED).log_profile)
    for p, q in np.random.default_rng(0).uniform([0.02, 0.55], [0.9, 0.99], (12, 2)):
        counts = 100 * np.array([p, 1 - p, q, 1 - q])
        assert fit_qre(FOLDED, counts.reshape(2, 2)).log_likelihood >= (logs @ counts).max() - 1e-9


def test_a_maximum_at_either_end_is_flagged():
    assert fit_qre(MIXED, [[10, 90], [80, 20]]).active_bounds == ("lam",)
    nash = [[50, 50], [10, 90]]
    with pytest.raises(jl.ConvergenceError, match="keeps rising"):
        fit_qre(MIXED, nash)
    capped = fit_qre(MIXED, nash, bounds={"lam": (0, 20)})
    assert (capped.model.lam, capped.active_bounds) == (20, ("lam",))


@pytest.mark.slow
def test_pooling_games_of_different_shapes():
    """Counts in the proportions of an equilibrium, on whichever stretch, give back its lam."""
    uneven = QRE(1.2).branch(UNEVEN).profile
    rows = [
        100 * np.array([[0.1455605913, 0.8544394087], [0.8697432826, 0.1302567174]]),
        [30 * mixture[-1] for mixture in uneven],
    ]
    data = Counts([FOLDED, UNEVEN, FOLDED, UNEVEN], rows * 2, clusters=["a", "b", "b", "c"])
    found = jl.fit(QRE(), data)
    close(found.model.lam, 1.2, rtol=1e-6)
    a, b = (sum(x @ np.log(x / x.sum()) for x in row) for row in rows)
    close(found.cluster_log_likelihood, [a, a + b, b])


def test_samples_keep_the_design_and_follow_the_model():
    data = Counts(MIXED, [[10**6 + 0.4, 0], [0, 10**5]])
    drawn = np.asarray(QRE(1).sample(data, seed=0).counts).reshape(2, 2)
    assert drawn.sum(1).tolist() == [10**6, 10**5]
    close(drawn[:, 0] / drawn.sum(1), [0.8935763306, 0.3127803750], atol=0.005)


def test_a_panel_scores_as_its_counts():
    choices = [[0, 0, 1, 0], [1, 1, 0, 1], [0, 0, 0, -1], [1, 0, 1, -1]]
    panel = Panel(choices, game=MIXED, roles=[0, 1, 0, 1], groups=[0, 0, 1, 1])
    logs = np.log([[0.8935763306, 0.1064236694], [0.3127803750, 0.6872196250]])
    close(QRE(1).log_likelihood(panel), (logs * [[[3, 1], [1, 3]], [[3, 0], [1, 2]]]).sum((1, 2)))
    close(QRE(1).predict(panel).predicted[2], np.exp(logs))
    drawn = QRE(1).sample(panel, seed=1)
    assert np.array_equal(drawn.observed, panel.observed)
    assert not np.array_equal(drawn.choices, panel.choices)
    close(jl.fit(QRE(), panel).model.lam, fit_qre(MIXED, [[6, 1], [2, 5]]).model.lam, rtol=1e-6)
    with pytest.raises(jl.InputError, match="Give the Panel its game"):
        QRE(1).log_likelihood(Panel([[0]], [[[1, 2]]]))


@pytest.mark.parametrize("truth", [CognitiveHierarchy(2.6), CognitiveHierarchy(1.2, lam=0.7)])
def test_hierarchies_are_recovered(truth):
    counts = [1000 * np.asarray(mixture) for mixture in truth.solve(UNEVEN).profile]
    start = CognitiveHierarchy(0.3, None if truth.has_jumps() else 5)
    found = jl.fit(start, Counts(UNEVEN, counts), errors="classical")
    close([found.model.tau, found.model.lam], [truth.tau, truth.lam], rtol=1e-6)


def test_layouts_of_counts():
    assert Counts(STAG, [3, 4]).counts.tolist() == [[3, 4, 0, 0]]
    assert Counts(STAG, [[3, 4], [1, 2]]).counts.tolist() == [[3, 4, 1, 2]]
    assert Counts(STAG, np.ones((5, 2, 2))).n_clusters == 5
    assert Counts(OrderStatistic(players=3), np.ones((3, 7))).counts.tolist() == [[3] * 7]
    assert len(Counts([MIXED, Game(MIXED.payoffs), FOLDED], np.ones((3, 2, 2))).games) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((MIXED, [3, 4]), "each of 2 players"),
        ((UNEVEN, [[1, 2], [3, 4]]), r"counts\[0\]\[1\] has shape \(2,\).*3 actions"),
        ((MIXED, [[1, 2], [3, -4]]), r"counts\[0\]\[1\]\[1\] is -4"),
        ((MIXED, [[1, np.nan], [3, 4]]), "not a finite number"),
        ((MIXED, np.zeros((2, 2))), "nothing to fit"),
        (([MIXED], np.ones((2, 2, 2))), "1 games but 2 rows"),
        ((MIXED, np.ones((3, 2, 2)), [0, 1]), "each of 3 rows"),
        ((None, [1, 2]), "Expected a game"),
        ((MIXED, []), "some entries"),
    ],
)
def test_bad_counts(arguments, message):
    with pytest.raises(jl.InputError, match=message):
        Counts(*arguments)


@pytest.mark.skipif("JAXLEARN_DATA" not in os.environ, reason="needs the real data")
def test_selten_and_chmura():
    path = Path(os.environ["JAXLEARN_DATA"], "qre-selten-chmura", "Selten2008.csv")
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    games = [Game(row[5:].reshape(2, 2, 2)) for row in rows]
    found = jl.fit(QRE(), Counts(games, 800 * np.stack([rows[:, 2:4], 1 - rows[:, 2:4]], -1)))
    close(found.log_likelihood, -102128.093094, rtol=1e-11)
    numbers = found.model.lam, found.classical_stderr["lam"], found.stderr["lam"]
    close(numbers, [0.99425269, 0.013308213, 0.088297911], rtol=1e-6)


@pytest.mark.slow
def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    close(run_page("docs/games.md")["fit"].model.lam, 1.131149516, rtol=1e-6)
