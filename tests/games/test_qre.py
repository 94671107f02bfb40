from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from example_games import FOLDED, MIXED, SEXES, UNEVEN
from helpers import close, compilations
from scipy.special import log_softmax

import jaxlearn as jl
from jaxlearn.games import QRE, BeautyContest, Game, OrderStatistic
from jaxlearn.games.logit import logit_equilibrium

HAWK = Game.symmetric([[0, 3], [1, 2.5]])


def firsts(found):
    return [np.asarray(mixture)[..., 0] for mixture in found.profile]


@jax.jit
def solve_all(payoffs, lams):
    return jax.vmap(lambda own, lam: QRE(lam).solve(Game(own)))(payoffs, lams)


@pytest.mark.parametrize(
    ("game", "lam", "expected"),
    [
        (MIXED, 0, (0.5, 0.5)),
        (MIXED, 1, (0.8935763306, 0.3127803750)),
        (MIXED, 10, (0.6074806748, 0.1043673459)),
        (MIXED, 1000, (0.5010986098, 0.1000004394)),
        (MIXED, 1e12, (0.5, 0.1)),
        (FOLDED, 0.5, (0.05495234985, 0.6479190625)),
        (FOLDED, 1.2, (0.02772899982, 0.7913528166)),
        (FOLDED, 2, (0.8803244836, 0.9998817505)),
        (SEXES, 3, (0.6147444634, 0.3852555366)),
        (HAWK, 10, (0.3690782196, 0.3690782196)),
        (Game([[[3, 0], [0, 1]], [[0, 1], [1, 0]]]), 2, (0.6684490461, 0.3376473334)),
        (Game([[[3e6, 0], [0, 1e6]], [[0, 1e6], [1e6, 0]]]), 2e-6, (0.6684490461, 0.3376473334)),
        (Game(np.asarray(MIXED.payoffs) + 1e12), 1, (0.8935763306, 0.3127803750)),
        (Game(np.zeros((2, 2, 2))), 5, (0.5, 0.5)),
    ],
)
def test_reference_values(game, lam, expected):
    found = QRE(lam).solve(game)
    close(firsts(found), expected)
    assert found.converged
    assert found.residual < 1e-10


def test_log_probabilities_do_not_underflow():
    found = QRE(200).solve(Game([[[5, 5], [0, 0]], [[1, 0], [0, 1]]]))
    close(found.log_profile, [[0, -1000], [0, -200]])


def test_unequal_action_counts_and_three_players():
    row, column = QRE(1).solve(UNEVEN).profile
    close(row, [0.1146021224, 0.8853978776])
    close(column, [0.03065912508, 0.1277301358, 0.8416107391])
    volunteers = np.indices((2, 2, 2)) == 0
    dilemma = Game([4 * volunteers.any(0) - (i + 1) * volunteers[i] for i in range(3)])
    close(firsts(QRE(1).solve(dilemma)), [0.8911690823, 0.1688609476, 0.06672093454])


def test_turning_points_and_every_crossing():
    beyond = QRE(2).solve(FOLDED)
    close(beyond.turning_points, [1.326683566, 0.9600695867])
    assert not beyond.bifurcations.size
    found = QRE(1.2).crossings(FOLDED)
    close([firsts(x) for x in found], [(0.02772899982, 0.7913528166), (0.1455605913, 0.8697432826), (0.7301675639, 0.9910295126)])  # fmt: skip
    assert [x.n_turning_points for x in found] == [0, 1, 2]
    assert [len(QRE(lam).crossings(FOLDED)) for lam in (0, 0.96, 0.9601, 1.3267, 1e4)] == [
        1,
        1,
        3,
        1,
        1,
    ]
    before, after = (firsts(QRE(1.326683566 + x).solve(FOLDED))[0] for x in (-1e-8, 1e-8))
    assert before < 0.07 < 0.77 < after


@pytest.mark.parametrize(
    ("game", "lam", "expected"),
    [
        (SEXES, 3, [1.372183549]),
        (HAWK, 10, [2.744367098]),
        (Game.symmetric([[2, 0], [0, 2]]), 3, [1]),
        (Game.symmetric(np.eye(3)), 5, [3]),  # of even multiplicity
    ],
)
def test_bifurcations_are_reported_and_passed_straight(game, lam, expected):
    branch = QRE(lam).branch(game)
    close(branch.bifurcations, expected)
    close(np.sort(branch.profile[0]), np.sort(branch.profile[1]), atol=1e-8)
    assert f"bifurcation at lam = {expected[0]:.6g}" in str(branch)
    if game.shape == (2, 2):
        close(QRE(lam).solve(game).bifurcations, expected)
        on_it = QRE(expected[0]).solve(game).profile
        close(np.sort(on_it[0]), np.sort(on_it[1]), atol=1e-6)  # rounding, over the distance


def test_two_close_bifurcations_are_where_the_antisymmetric_block_is_singular():
    matrix = np.array([[2, 4, 4], [4, 0, 3], [4, 4, 2.0]])
    game = Game.symmetric(matrix)
    found = QRE(10).branch(game).bifurcations
    assert len(found) == 2
    for lam in found:
        p = QRE(lam).branch(game).profile[0][-1]
        assert abs(np.linalg.det(np.eye(3) + lam * (np.diag(p) - np.outer(p, p)) @ matrix)) < 1e-7


@pytest.mark.parametrize("nudge", [1e-2, -1e-4, 1e-7, -1e-7])
def test_a_broken_symmetry_is_followed_round_the_corner(nudge):
    found = QRE(5).solve(Game.symmetric([[2 + nudge, 0], [0, 2]]))
    assert np.allclose(firsts(found), nudge > 0, atol=1e-3)
    assert found.n_bifurcations == 0


def test_the_branch_solves_the_equations_and_draws(tmp_path):
    branch = QRE(3).branch(FOLDED)
    (row, column), payoffs = branch.profile, np.asarray(FOLDED.payoffs)
    for logs, u in zip(branch.log_profile, (column @ payoffs[0].T, row @ payoffs[1]), strict=True):
        close(logs, log_softmax(branch.lam[:, None] * u, 1), atol=1e-8)
    assert (branch.lam[0], branch.lam[-1]) == (0, 3)
    assert (np.diff(branch.lam) < 0).any()
    circles = [x for x in branch.plot().lines if x.get_marker() == "o"]
    close(circles[0].get_xdata(), branch.turning_points)
    branch.save(tmp_path / "branch.nc")
    close(jl.load(tmp_path / "branch.nc").probability.sel(player="1"), column)
    assert jl.load_model(tmp_path / "branch.nc").lam == 3


def test_labels_reach_tables_as_text(tmp_path):
    game = Game(UNEVEN.payoffs, ["=row", "<b>"], [["up", "down"], ["$l", "m$", "r"]])
    found = jl.games.CognitiveHierarchy().solve(game)
    assert "<b>" not in found._repr_html_()
    found.plot().figure.canvas.draw()
    found.save(tmp_path / "found.csv")
    assert "'=row" in (tmp_path / "found.csv").read_text()
    assert np.isnan(found.to_xarray().probability[0, 2])


def test_properties_of_random_games():
    random, count = np.random.default_rng(0), 300
    payoffs = random.normal(size=(count, 2, 3, 4))
    payoffs[::2] = payoffs[::2].round()  # ties
    payoffs[::3, :, :, 3] = payoffs[::3, :, :, 0]  # a duplicate action
    lams = 10 ** random.uniform(-1, 2, count)
    found = solve_all(payoffs, lams)
    row, column = map(np.asarray, found.profile)
    assert np.all(np.asarray(found.converged))
    assert np.any(np.asarray(found.n_turning_points))
    values = (
        np.einsum("gij,gj->gi", payoffs[:, 0], column),
        np.einsum("gij,gi->gj", payoffs[:, 1], row),
    )
    for logs, u in zip(found.log_profile, values, strict=True):
        close(logs, log_softmax(lams[:, None] * u, 1), atol=1e-10)
        assert (u.max(1) - (np.exp(logs) * u).sum(1) <= np.log(u.shape[1]) / lams).all()
    close(column[::3, 3], column[::3, 0])

    # Nothing changes with the order of actions, the unit, or a function of the other's action.
    moved = 1e3 * payoffs[:, :, ::-1, [2, 0, 3, 1]]
    moved[:, 0] += random.integers(1000, size=(count, 1, 4))
    again = solve_all(moved, lams / 1e3)
    close(again.profile[0], row[:, ::-1], atol=1e-8)
    close(again.profile[1], column[:, [2, 0, 3, 1]], atol=1e-8)

    # Where the logit map contracts, iterating it is a second method.
    lams, p, q = 1.5 / np.ptp(payoffs, (1, 2, 3)), row, column
    for _ in range(200):
        p = np.exp(log_softmax(lams[:, None] * np.einsum("gij,gj->gi", payoffs[:, 0], q), 1))
        q = np.exp(log_softmax(lams[:, None] * np.einsum("gij,gi->gj", payoffs[:, 1], p), 1))
    close(solve_all(payoffs, lams).profile[0], p)

    payoffs[5, 0, 0, 0], lams[7] = np.nan, -1
    spoilt = solve_all(payoffs, lams)
    assert np.flatnonzero(np.isnan(np.asarray(spoilt.profile[0])).any(1)).tolist() == [5, 7]
    close(np.delete(spoilt.profile[0], [5, 7], 0), np.delete(p, [5, 7], 0))


def test_a_game_too_large_for_elimination():
    payoffs = np.random.default_rng(3).normal(size=(2, 20, 20))
    branch = QRE(30).branch(Game(payoffs))
    close(branch.log_profile[0][-1], log_softmax(30 * payoffs[0] @ branch.profile[1][-1]))
    assert not branch.bifurcations.size


def test_derivatives():
    def first(lam, payoffs):
        return jnp.stack([x[0] for x in QRE(lam).solve(Game(payoffs)).profile])

    def slopes(lam, payoffs):
        by_lam = partial(jax.jacfwd, argnums=0)
        return jax.jacrev(first, (0, 1))(lam, payoffs), by_lam(by_lam(first))(lam, payoffs)

    slopes, payoffs, h = jax.jit(slopes), np.asarray(MIXED.payoffs), 1e-5
    (by_lam, by_payoffs), second = slopes(1.0, payoffs)
    close(by_lam, [0.02941908417, -0.1818447238])
    up, down = (np.asarray(slopes(1 + x, payoffs)[0][0]) for x in (h, -h))
    close(second, (up - down) / (2 * h), rtol=1e-6)
    push = np.random.default_rng(0).normal(size=payoffs.shape)
    up, down = (np.array(firsts(QRE(1).solve(Game(payoffs + x * push)))) for x in (h, -h))
    close(np.tensordot(by_payoffs, push, 3), (up - down) / (2 * h), rtol=1e-6)
    assert np.isnan(np.asarray(slopes(-1.0, payoffs)[0][0])).all()


def test_any_expected_payoffs():
    """Keeping the other's action with probability `kept` is a game with a table of its own."""

    def first(kept):
        def expected(mixtures):
            return MIXED.expected([kept * x + (1 - kept) / 2 for x in mixtures])

        return logit_equilibrium(expected, MIXED.shape, 2.0)[0][0]

    def by_table(kept):
        a, b = np.asarray(MIXED.payoffs)
        blur = kept * np.eye(2) + (1 - kept) / 2
        return np.asarray(QRE(2).solve(Game([a @ blur, blur @ b])).log_profile[0])[0]

    value, slope = jax.jit(jax.value_and_grad(first))(0.6)
    close(value, by_table(0.6))
    close(slope, (by_table(0.60001) - by_table(0.59999)) / 2e-5, rtol=1e-6)


def test_group_games():
    found = QRE(5).solve(OrderStatistic.median_effort())
    assert len(found.profile) == 9
    close(found.profile[8], [0.003585488174, 0.02170302801, 0.07968077359, 0.1781611967, 0.2637715447, 0.2802644208, 0.1728335480])  # fmt: skip
    contest = BeautyContest(players=2, p=1.4, highest=2)
    table = Game.symmetric(contest.forgone([[0, k] for k in range(3)])[:, 0].T)
    close(QRE(0.2).solve(contest).profile[0], QRE(0.2).branch(table).profile[0][-1])


def test_new_values_compile_nothing():
    QRE(1).solve(MIXED)
    with compilations() as seen:
        QRE(7).solve(SEXES)
    assert not seen


def test_refusals():
    with pytest.raises(jl.InputError, match="outside its domain"):
        QRE(-1)
    with pytest.raises(jl.InputError, match=r"games\.Game\(payoffs\)"):
        QRE(1).solve([np.eye(2), np.eye(2)])
    with pytest.raises(jl.InputError, match="inside jit"):
        jax.jit(lambda lam: QRE(lam).branch(MIXED))(1.0)
    with pytest.raises(jl.LimitError, match="2,000 actions"):
        QRE(1).solve(Game(np.zeros((2, 1, 2001))))
    degenerate = Game([[[0, 1, 2], [3, 0, 0], [1, 0, 3]], [[0, 0, 0], [0, 2, 3], [0, 3, 3]]])
    with pytest.raises(jl.ConvergenceError, match="lost at lam"):
        QRE(1e9).branch(degenerate)
