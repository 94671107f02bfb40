"""Samples, rules of thumb, counts, repeated actions and reputation."""

import itertools

import numpy as np
import pytest
from herding_checks import agrees, arrays, match

import jaxlearn as jl
from jaxlearn.herding import (
    BinarySignal,
    GaussianSignal,
    LinearSignal,
    ObservedCounts,
    RepeatedActions,
    ReputationalHerding,
    RuleOfThumb,
    WordOfMouth,
)


@pytest.mark.parametrize(
    ("model", "error", "newcomers"),
    [
        (WordOfMouth(BinarySignal(0.7), 1), 0.3, lambda e: e),
        (WordOfMouth(BinarySignal(0.7), 2), 0.005355928538, lambda e: e**2 + 0.6 * e * (1 - e)),
        (WordOfMouth(GaussianSignal(1), 1), 0.1465784741, None),
        (WordOfMouth(LinearSignal(1), 1, turnover=1), 0.03845177180, lambda e: e * (1 - e)),
        (WordOfMouth(GaussianSignal(1), 3), 2.932395960e-06, None),
        (WordOfMouth(LinearSignal(1), 1, sampling="uniform"), 0.1473222621, lambda e: e * (1 - e)),
    ],
)
def test_word_of_mouth(model, error, newcomers):
    path = arrays(model.market())
    match(path.error[-1], error, atol=0)
    if newcomers:
        match(path.newcomer_error[1:], newcomers(path.error[:-1]))


def test_tiny_errors_keep_their_digits():
    error = arrays(WordOfMouth(BinarySignal(0.999), 2, turnover=1).market()).error
    match(error[1:], error[:-1] ** 2 + 0.002 * error[:-1] * (1 - error[:-1]), atol=0)
    assert 0 < error[-1, 0] < 1e-50


def test_rules_of_thumb():
    for weight, expected in [
        (0.5, [0.5637547375, 0.06810795721]),
        (1.5, [0.1222563124, 0.08277360151]),
    ]:
        path = arrays(RuleOfThumb(0.2, 1, 0.3, weight, 0.2).market())
        match([path.mean[7], path.variance[7]], expected)
    stats, limit = jl.monte_carlo(RuleOfThumb(), 20_000, 200), RuleOfThumb().limit()
    match([limit.mean, limit.variance], [0.7, 0.063])
    match([stats.mean["share"][-1], stats.variance["share"][-1]], [0.7, 0.063], rtol=0.03)
    match(np.asarray(stats.mean["share"])[:12], RuleOfThumb().market().mean, atol=0.007)
    takeover = RuleOfThumb(popularity_weight=1.1)
    assert takeover.limit().mean == 1
    assert jl.monte_carlo(takeover, 20_000, 200).mean["share"][-1] > 0.99
    with pytest.raises(jl.ConvergenceError, match="lock in"):
        RuleOfThumb(popularity_weight=1.5).limit()
    with pytest.raises(jl.LimitError, match="monte_carlo"):
        RuleOfThumb().market(23)


def test_counts():
    path = arrays(ObservedCounts(0.2, 0.9).market())
    match(path.belief[3, :4], [0.3364242829, 0.6142002990, 0.3857997010, 0.6635757171])
    match(path.accuracy[:4], [0.58, 0.644, 0.6696, 0.7045184])
    assert np.isnan(path.belief[3, 4:]).all()
    for informed in (0.1, 0.49, 0.51, 0.9):
        minority_is_right = arrays(ObservedCounts(informed, 1).market()).belief[3, 1] > 0.5
        assert minority_is_right == (informed < 0.5)
    agrees(jl.monte_carlo(ObservedCounts(), 20_000, record="correct"), "correct", path.accuracy)


@pytest.mark.parametrize(
    ("observes", "accuracy", "agreement"),
    [
        (
            [[1], [2], [0]],
            [0.805, 0.846, 0.854375, 0.86075, 0.862125],
            [0.637, 0.8365, 0.860125, 0.946375, 1],
        ),
        (
            [[1, 2], [0, 2], [0, 1]],
            [0.842, 0.854, 0.85875, 0.85875, 0.85875],
            [0.898, 0.92875, 1, 1, 1],
        ),
        (
            [[1, 2], [0], [0]],
            [0.842, 0.859375, 0.859375, 0.859375, 0.859375],
            [0.7335, 0.913625, 1, 1, 1],
        ),
    ],
)
def test_repeated_actions(observes, accuracy, agreement):
    path = arrays(RepeatedActions(observes=observes, tie="low").market())
    match([path.accuracy[:6, 0], path.agreement[:6]], [[0.75, *accuracy], [0.445, *agreement]])
    match(path.pooled_payoff, 0.862125)


def test_repeated_actions_against_simulation():
    model = RepeatedActions(prior=0.4, observes=[[1, 2], [0], [0]], tie="low")
    stats = jl.monte_carlo(model, 20_000, record=["correct", "agreement"])
    agrees(stats, "correct", model.market().accuracy)
    agrees(stats, "agreement", model.market().agreement)


def test_repeated_actions_refuse_bad_networks():
    with pytest.raises(jl.LimitError, match=r"4\^40 profiles"):
        RepeatedActions(observes=[[0]] * 40).market()
    for observes in ([[1], [2]], [1, 0], "ring", [[-1], [0]], []):
        with pytest.raises(jl.InputError, match="observes"):
            RepeatedActions(observes=observes)


def test_reputation():
    for correlation, expected in [
        (0, [0, 0.03333333333]),
        (0.5, [0.1181990616, 0.09259259259]),
        (1, [0.2380952381, 0.1666666667]),
    ]:
        market = ReputationalHerding(0.5, 0.75, correlation).market()
        match([market.imitation_gain, market.herd_margin], expected)
    for smart, accuracy, correlation in itertools.product(
        (0.05, 0.3, 0.9), (0.55, 0.99), (0, 0.01, 1)
    ):
        market = arrays(ReputationalHerding(smart, accuracy, correlation).market())
        assert market.truthful_equilibrium == market.tied == (correlation == 0)
        assert market.herding_equilibrium
