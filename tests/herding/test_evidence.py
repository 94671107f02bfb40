"""The urn models' likelihoods and fits, and the manual page."""

import itertools
import os
import runpy

import jax
import numpy as np
import pytest
import scipy.optimize
from herding_checks import arrays, match
from pages import ROOT, run_page
from scipy.special import expit

import jaxlearn as jl
from jaxlearn.herding import Cascade, LastMovers, LogitCascade, Sequences, WeightedEvidence

ACTIONS = ["111111", "001000", "101110", "110100"]
SIGNALS = ["110101", "001010", "100110", "110000"]
ROUNDS = Sequences(ACTIONS, SIGNALS)


def total(model, data=ROUNDS):
    return model.log_likelihood(data).sum()


def test_references():
    value, slope = jax.jit(jax.value_and_grad(total))(LogitCascade(lam=5))
    match([value, slope.lam, slope.weight], [-10.28486743, -0.1403085041, 0.8483340115])
    match(
        [total(LogitCascade(lam=5000)), total(LogitCascade(lam=0))], [-5043.428190, -24 * np.log(2)]
    )
    match(total(LogitCascade(), Sequences(ACTIONS)), -15.63928933)
    match(np.asarray(LogitCascade().log_odds(ACTIONS))[0, -1], 1.254949555)
    fit = jl.fit(LogitCascade(), ROUNDS, free=["lam"])
    match([fit.model.lam, fit.log_likelihood], [4.625426257, -10.25776197], rtol=1e-6)
    assert (fit.n_obs, fit.n_clusters) == (24, 4)


def test_the_chances_of_all_sequences_sum_to_one():
    every = Sequences(list(itertools.product((0, 1), repeat=2)))
    match(np.exp(LogitCascade(3, 0.8, 0.3, 1.7).log_likelihood(every)).sum(), 1)


def test_infinite_precision_breaks_ties_at_random():
    match(
        arrays(LogitCascade(1e4, 0.7).market()).accuracy,
        arrays(Cascade(tie="random").market()).accuracy[:10],
    )


def test_short_rounds_and_last_movers_score_the_same_choices():
    model = LogitCascade(weight=1.4)
    ragged = Sequences(["111", *ACTIONS[1:]], [[1, 1, 0, np.nan], *SIGNALS[1:]])
    dropped = LastMovers(["111", "1111", "11111"], [1, 0, 1], 1, 1)
    match(total(model, ragged) + total(model, dropped), total(model))
    assert (ragged.n_obs, ROUNDS.first_periods(2).n_obs) == (21, 8)
    by_round = np.asarray(model.log_likelihood(ROUNDS))
    match(
        model.log_likelihood(Sequences(ACTIONS, SIGNALS, clusters=list("abba"))),
        by_round[[0, 1]] + by_round[[3, 2]],
    )


def test_weighted_evidence_counts_only_the_choices_before_a_cascade():
    data = LastMovers(["101", "1111", "00100"], [1, 0, 1], [10, 20, 5], [7, 12, 1.5])
    p = expit(
        4
        * (
            2 * expit(-0.1 + np.log(2) * (0.7 * np.array([1, 2, -2]) + 1.3 * np.array([1, -1, 1])))
            - 1
        )
    )
    model = WeightedEvidence(lam=4, social_weight=0.7, bias=-0.1)
    match(model.log_likelihood(data), [7, 12, 1.5] * np.log(p) + [3, 8, 3.5] * np.log(1 - p))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Sequences("1101"), "list of rows"),
        (lambda: Sequences([1, 0, 1]), "Row 0"),
        (lambda: Sequences(["11", "AB"]), "Row 1"),
        (lambda: Sequences([[1, 2]]), "Row 0"),
        (lambda: Sequences([[1, -1, 0]]), "Row 0"),
        (lambda: Sequences(["11"], ["1"]), "one signal for each"),
        (lambda: Sequences(["11"], clusters=[1, 2]), "clusters"),
        (lambda: LastMovers(["1"], [1], [4], [5]), "n_ones"),
        (lambda: LastMovers(["1", "0"], [1, 0, 1], 4, 2), "each of 2"),
        (lambda: jl.fit(LogitCascade(), {"actions": [1]}), "Sequences"),
    ],
)
def test_bad_data(make, cause):
    with pytest.raises(jl.InputError, match=cause):
        make()


@pytest.mark.slow
def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = run_page("docs/herding.md")
    fit = page["fit"]
    for name, truth in (("lam", 6), ("weight", 1.5)):
        assert abs(getattr(fit.model, name) - truth) < 3 * fit.stderr[name] < 0.25 * truth
    for result in (page["market"], page["runs"]):
        result.save("saved.nc")
        assert repr(jl.load_model("saved.nc")) == repr(result.model)
    assert page["both"].to_pandas().shape[0] == 100


@pytest.mark.skipif("JAXLEARN_DATA" not in os.environ, reason="needs the laboratory data")
def test_the_fit_to_schoebel_rieskamp_and_huber():
    script = runpy.run_path(str(ROOT / "experiments/cascade_fit.py"))
    data = script["read"](os.environ["JAXLEARN_DATA"], unmirrored=True)
    fit = jl.fit(WeightedEvidence(), data)
    histories, counts = np.asarray(data.histories), np.asarray(data.counts)
    net = np.where(histories < 0, 0, 2 * histories - 1).sum(1).clip(-2, 2)
    own = 2 * np.asarray(data.signals) - 1

    def deviance(x):
        p = expit(x[0] * (2 * expit(x[2] + np.log(2) * (x[1] * net + (2 - x[1]) * own)) - 1))
        return -(counts[:, 1] @ np.log(p) + counts[:, 0] @ np.log(1 - p))

    best = scipy.optimize.minimize(deviance, [5, 1, 0], method="Nelder-Mead", tol=1e-10)
    match(
        [fit.model.lam, fit.model.social_weight, fit.model.bias, -fit.log_likelihood],
        [*best.x, best.fun],
        rtol=1e-4,
    )
    assert fit.n_obs == 957
    for name in ("social_weight", "bias"):
        assert (
            script["PUBLISHED"][name][1] < getattr(fit.model, name) < script["PUBLISHED"][name][2]
        )
