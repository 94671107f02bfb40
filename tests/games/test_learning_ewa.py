import itertools
import math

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
from helpers import close, compilations, difference
from scipy.special import softmax

import jaxlearn as jl
from jaxlearn.estimation import recursion
from jaxlearn.estimation.ascent import Climber
from jaxlearn.estimation.surface import Surface
from jaxlearn.games import EWA, QRE, CognitiveHierarchy, Counts, Game, OrderStatistic, Panel, panel

A0 = [[0.5, -1], [0, 2, 1]]
gradient = jax.jit(jax.grad(lambda rule: rule.log_likelihood(PAIRS).sum()))


def test_reference_panel():
    close(total(RULE), -18.26580679)
    close(RULE.subject_log_likelihood(PAIRS)[0], -2.057246025)
    close(total(RULE) - total(RULE, PAIRS.first_periods(3)), -5.274587904)
    close(total(RULE.replace(delta=1)), -17.44337317)
    close(total(RULE.replace(rho=0.9)), -18.66697192)
    close(total(RULE.replace(rho=0.6)), total(RULE))
    close(total(RULE.replace(response="power", lam=2)), -19.13864366)
    slopes = gradient(RULE)
    close(
        [slopes.phi, slopes.delta, slopes.kappa, slopes.lam, slopes.n0],
        [2.574627575, 5.328466244, -0.1060989906, -2.328402198, 0.4653645927],
    )


@pytest.mark.parametrize(
    ("weights", "wanted"),
    [
        ((0.9, 0.5, 0.2, 2), (2.44, 7.540983607, 7.245901639, 0.5368184803)),
        ((0.9, 0, 1, 1), (1, 7.2, 10.84, 0.1394338730)),
        ((0.9, 0, 0, 10), (10, 7.2, 7.24, 0.4950001667)),
        ((0.9, 1, 0, 5), (5.5, 8, 6.945454545, 0.6288467946)),
        ((1, 1, 0, 5), (6, 8, 7, 0.6224593312)),
        ((0, 1, 0, 5), (1, 8, 4, 0.8807970780)),
    ],
)
def test_one_update(weights, wanted):
    rule = EWA(*weights[:3], lam=0.5, n0=weights[3], a0=(8, 7.6))
    states = jax.device_get(rule.states(PAIRS))  # the first subject plays B against L
    close(
        [states.experience[0, 1], *states.attraction[0, 1], rule.probabilities(PAIRS)[0, 1, 0]],
        wanted,
    )
    rho, t = float(rule.decay), np.arange(5)
    close(states.experience[0], rho**t * weights[3] + np.cumsum(rho**t) - rho**t)


def test_padding_is_not_scored_and_large_attractions_do_not_overflow():
    padded = Panel([[0, 1, 1, -1, -1]], [[(3, 1), (0, 2), (0, 2), (np.nan, 0), (0, 0)]])
    close(total(EWA(0.5, 0.5, 0, 1), padded), -3.034468900)
    close(
        RULE.replace(a0=(900, 899), lam=10).probabilities(PAIRS)[0, 0],
        (0.9999546021, 4.539786870e-05),
    )
    assert -1e6 < total(RULE.replace(a0=(900, 0), lam=10)) < -9000


@pytest.mark.parametrize("seed", range(3))
def test_uneven_panels_against_plain_loops(seed):
    design, rng = uneven_design(seed), np.random.default_rng(seed)
    data, (phi, delta, kappa, lam, n0) = Panel(**design), rng.random(5)
    rule = EWA(phi, delta, kappa, lam, n0, A0)
    wanted = scores(
        design, lambda role, past: lam * attractions(past, A0[role], phi, delta, kappa, n0)
    )
    close(rule.subject_log_likelihood(data), wanted)

    shares = np.asarray(rule.probabilities(data))
    close(shares.sum(-1), 1)
    assert not shares[data.roles == 0, 2].any()
    later = np.where(np.arange(9) < 3, data.choices, 0)
    close(np.asarray(rule.probabilities(data.with_choices(later)))[:, :4], shares[:, :4])
    scaled = Panel(**design | {"game": Game(1e6 * np.asarray(WIDE.payoffs))})
    close(rule.replace(a0=1e6 * rule.a0, lam=lam / 1e6).subject_log_likelihood(scaled), wanted)


def test_special_cases_follow_their_own_recursions():
    design = uneven_design(0)
    data, prior = Panel(**design), [np.array([2.0, 3]), np.array([1.0, 0, 4])]

    def reinforcement(weight):
        return lambda role, past: (
            np.zeros(2 + role)
            + sum(
                weight * 0.7**age * v * (np.arange(len(v)) == s)
                for age, (s, _, v) in enumerate(past[::-1])
            )
        )

    def beliefs(phi):
        def values(role, past):
            counts = prior[1 - role]
            for _, k, _ in past:
                counts = phi * counts + (np.arange(len(counts)) == k)
            return np.moveaxis(np.asarray(WIDE.payoffs)[role], role, 0) @ counts / counts.sum()

        return values

    given, zero = {"game": WIDE, "counts": prior}, np.zeros((2, 3))
    for rule, logits in [
        (EWA.cumulative_reinforcement(0.7, a0=zero), reinforcement(1)),
        (EWA.average_reinforcement(0.7, a0=zero), reinforcement(0.3)),
        (EWA.weighted_fictitious_play(0.7, **given), beliefs(0.7)),
        (EWA.fictitious_play(**given), beliefs(1)),
        (EWA.cournot(**given), beliefs(0)),
    ]:
        close(rule.subject_log_likelihood(data), scores(design, logits))


def test_best_reply_shares_ties():
    shares = np.asarray(EWA.cournot(math.inf, a0=(0.3, 0.1 + 0.2)).probabilities(PAIRS))
    close(shares[:, 0], 0.5)
    close(shares[:, 1:, 1], CHOICES[np.arange(6) ^ 1, :-1])


def test_what_is_not_identified_is_flat():
    def on_ridge(kappa):
        gap = 1 - 0.8 * (1 - kappa)
        return total(
            RULE.replace(kappa=kappa, n0=1 / gap, lam=0.1 / gap, a0=np.array([1, 2]) * gap)
        )

    close(on_ridge(0.1), on_ridge(0.9))
    close(total(RULE.replace(a0=(11, 12))), total(RULE))
    close(total(RULE.replace(lam=0)), 30 * np.log(0.5))


def test_payoffs_above_the_minimum():
    rule = RULE.replace(payoffs="above minimum")
    lowered = Panel(CHOICES, game=Game.symmetric([[4, 4], [0, 6]], "TB"), groups=np.arange(6) // 2)
    close(total(rule), total(RULE, lowered))
    close(total(rule, Panel(CHOICES, PAIRS.forgone)), total(RULE, lowered))


def test_sources_of_initial_attractions():
    close(total(RULE.replace(a0="uniform")), total(RULE.replace(a0=(8, 7))))
    hierarchy = np.asarray(CognitiveHierarchy(1.5).solve(STAG).profile[1])
    close(
        total(RULE.replace(a0="ch")),
        total(RULE.replace(a0=np.array([[8, 8], [4, 10]]) @ hierarchy)),
    )
    odds = np.log(4.5 / 2.5)  # four of the six begin with B
    close(total(RULE.replace(a0="burn-in")), total(RULE.replace(a0=(0, odds / 0.4))))
    again = Panel(CHOICES, PAIRS.forgone, restart=[0, 0, 0, 1, 0], roles=[0, 1] * 3)
    close(RULE.burn_in(again).a0[:, 1], np.log([4.5 / 2.5, 3.5 / 3.5]))


def test_gradients_on_the_faces_of_the_box():
    for phi, delta, kappa, lam, n0 in itertools.product([0, 1], repeat=5):
        rule = EWA(phi, delta, kappa, lam, n0, (1, 2))
        slopes, inside = gradient(rule), rule.replace(phi=abs(phi - 1e-8))
        assert np.isfinite(np.hstack(jax.tree.leaves(slopes))).all()
        close(
            slopes.phi,
            (total(inside) - total(rule)) / float(inside.phi - phi),
            rtol=1e-4,
            atol=1e-4,
        )


def test_second_derivatives_and_derivatives_in_the_data():
    curvature = jax.jit(
        jax.hessian(lambda x: RULE.replace(phi=x[0], lam=x[1]).log_likelihood(PAIRS).sum())
    )
    row = difference(lambda rule: np.array([gradient(rule).phi, gradient(rule).lam]), RULE, "phi")
    close(curvature(np.array([0.8, 0.4]))[0], row)

    def in_units(unit):
        data = jax.tree.map(lambda x: x * unit if x.ndim == 3 and x.dtype == float else x, PAIRS)
        return RULE.replace(a0=unit * RULE.a0).log_likelihood(data).sum()

    close(jax.jit(jax.grad(in_units))(1.0), 0.4 * gradient(RULE).lam)


def test_an_impossible_point_of_a_batch_is_nan_alone():
    found = jax.vmap(lambda x: RULE.replace(delta=x).log_likelihood(PAIRS).sum())(
        np.array([0.5, 1.5, 1])
    )
    np.testing.assert_allclose(found, [-18.26580679, np.nan, -17.44337317])
    total(RULE)
    with compilations() as seen:
        total(RULE.replace(phi=0.1, a0=(0, 3)))
    assert not seen


def test_tiles_and_shares_cover_every_subject_once(monkeypatch):
    rng, subjects = np.random.default_rng(0), 2 * recursion._LANES + 3
    data = Panel(rng.integers(2, size=(subjects, 2)), rng.random((subjects, 2, 2)))
    first = np.where(data.choices[:, :1] == [0, 1], 1, 0.5) * data.forgone[:, 0] / 1.8
    wanted = np.log(softmax(first, 1)[np.arange(subjects), data.choices[:, 1]] / 2)
    monkeypatch.setattr(panel, "_LEAST_SHARE", 1)
    parts = EWA().prepare(data, ["lam"])[1].shares(3)
    assert len(parts) == 3
    close(sum(np.asarray(EWA().log_likelihood(part)) for part in parts), wanted)
    assert len(data.shares(3)) == 1  # another model might score a part in full


def test_a_start_found_on_a_sample_of_a_large_panel_changes_no_estimate(monkeypatch):
    """The first half of the subjects learn in another way than the second."""
    forgone = np.random.default_rng(0).random((1600, 42, 4))
    blank = Panel(np.zeros((1600, 42), int), forgone)
    halves = [
        rule.sample(blank, 1).choices for rule in (EWA(0.9, 0.8, 0, 9), EWA(0.6, 0.2, 0.5, 3))
    ]
    data = Panel(np.where(np.arange(1600)[:, None] < 800, *halves), forgone)
    climber = Climber(Surface(EWA(), data, None, None), 100)
    start = climber.at(climber.surface.placement.position(EWA()))
    approached, found = climber.approach(start), jl.fit(EWA(), data, starts=1)
    assert found.log_likelihood - approached.value < (found.log_likelihood - start.value) / 20
    top = climber.at(climber.surface.placement.position(found.model))
    assert climber.approach(top) is top
    monkeypatch.setattr(Panel, "excerpts", lambda _: [])
    plain = jl.fit(EWA(), data, starts=1)
    for name in ("phi", "delta", "kappa", "lam"):
        close(getattr(found.model, name), getattr(plain.model, name), rtol=1e-6)
        close(found.stderr[name], plain.stderr[name], rtol=1e-6, equal_nan=True)


def test_fit_of_the_reference_panel():
    found = jl.fit(RULE, PAIRS, free=["lam"])
    close(
        [found.model.lam, found.log_likelihood, found.aic, found.bic, found.stderr["lam"]],
        [0.3356241124, -18.18921174, 38.37842348, 39.77962086, 0.04562385540],
        rtol=1e-6,
    )


def test_fit_recovers_initial_attractions_and_experience():
    design = uneven_design(0)
    many = {name: np.tile(design[name], (100, 1)) for name in ("choices", "roles")}
    truth = EWA(0.7, 0.4, 0, 1.2, 2, [[0, -1], [0, 1, 0.5]])
    data = truth.sample(Panel(**design | many | {"groups": np.arange(2400) // 2}), seed=1)
    found = jl.fit(EWA(), data, free=["phi", "delta", "lam", "n0", "a0"], starts=1)
    wanted = {
        "phi": 0.7,
        "delta": 0.4,
        "lam": 1.2,
        "n0": 2,
        "a0[0, 1]": -1,
        "a0[1, 1]": 1,
        "a0[1, 2]": 0.5,
    }
    assert list(found.stderr) == list(wanted)
    for name, value in wanted.items():
        assert (
            abs(jl.core.model.value_of(found.model, name) - value) < 3.5 * found.stderr[name] < 0.8
        )


def test_what_a_search_is_told():
    assert EWA(rho=0.5).addresses(None) == ["phi", "delta", "rho", "lam"]
    assert EWA.average_reinforcement().addresses(None) == ["phi", "lam"]
    assert EWA.average_reinforcement().search_bounds(["phi"])["phi"][1] < 1
    close(RULE.ceilings()["n0"], 2.5)
    assert not EWA.fictitious_play().prepare(PAIRS, ["n0"])[0].ceilings()
    close(RULE.prepare(PAIRS, ["rho"])[0].rho, 0.6)


def test_predicted_frequencies():
    found = RULE.predict(PAIRS)
    close(found.actual[:, 0, 1], CHOICES.mean(0))
    close(found.predicted[:, 0], np.mean(RULE.probabilities(PAIRS), 0))
    line, dots = found.plot().lines[:2]
    assert (line.get_label(), line.get_color()) == ("T", dots.get_color())
    close([line.get_ydata(), dots.get_ydata()], [found.predicted[:, 0, 0], found.actual[:, 0, 0]])
    assert found.to_xarray().actual.dims == ("period", "seat", "action")


def test_mean_field():
    rest = EWA(0.6, 1, 0.5, 0.3).mean_field(WIDE, 400).predicted[-1]
    rows, columns = QRE(0.3 * 0.7 / 0.4).solve(WIDE).profile
    close(rest, [[*rows, 0], columns])

    shares, payoffs = [np.full(2, 1 / 2), np.full(3, 1 / 3)], np.asarray(WIDE.payoffs)
    for row in np.asarray(EWA(1, 1, 1, 0.1).mean_field(WIDE, 400).predicted)[:20]:
        close(row[1], shares[1])
        gains = payoffs[0] @ shares[1], shares[0] @ payoffs[1]
        shares = [softmax(np.log(x) + 0.1 * u) for x, u in zip(shares, gains, strict=True)]

    game, uniform = OrderStatistic.median_effort(27), np.full(7, 1 / 7)
    second = EWA(0.8, 0.5, 0, 5).mean_field(game, 2).predicted[1, 0]
    close(second, softmax(5 * (0.5 + 0.5 * uniform) * np.asarray(game.against(uniform)) / 1.8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EWA(kappa=0.2, rho=0.5), "rho or kappa, not both"),
        (lambda: EWA(delta=2), "delta = 2.0 is outside"),
        (lambda: EWA(a0="level-k"), "'uniform' or 'ch'"),
        (lambda: EWA(a0=[0, np.nan]), "outside its domain"),
        (lambda: EWA(response="power"), "a positive a0"),
        (lambda: EWA.average_reinforcement(1), "rho below 1"),
        (lambda: EWA.fictitious_play(game=WIDE, counts=[[1, 1], [1, 1, 1]]), "same positive total"),
        (lambda: total(EWA(a0=[1, 2, 3])), r"a0 has shape \(3,\)"),
        (lambda: total(EWA(a0=[[1, 2], [2, 1]])), "the panel has none"),
        (lambda: total(EWA(a0="ch"), Panel(CHOICES, PAIRS.forgone)), "needs the game"),
        (lambda: total(EWA(), Counts([STAG], [[[1, 2], [2, 1]]])), "must be a games.Panel"),
        (
            lambda: total(
                EWA(**BASE, response="power"),
                Panel(CHOICES, game=Game.symmetric(-9 * np.eye(2), "TB"), groups=np.arange(6) // 2),
            ),
            "every attraction to be positive",
        ),
        (lambda: jl.fit(EWA(), PAIRS, free=["rho", "kappa"]), "not both"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jl.InputError, match=message):
        call()
