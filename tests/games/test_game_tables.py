import itertools
from fractions import Fraction

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from example_games import STAG, UNEVEN
from helpers import close

import jaxlearn as jl
from jaxlearn.games import BeautyContest, Game, OrderStatistic


def profiles(shape):
    return np.array(list(np.ndindex(*shape)))


def enumerated(pay, players, actions):
    """The table of a game given by `pay(player, choices)`."""
    shape = (actions,) * players
    return Game([np.reshape([pay(i, a) for a in profiles(shape)], shape) for i in range(players)])


def contest_table(players, p, highest):
    def pay(player, guesses):
        gaps = [abs(int(x) - p * int(guesses.sum()) / players) for x in guesses]
        return 20 * (gaps[player] == min(gaps)) / gaps.count(min(gaps))

    return enumerated(pay, players, highest + 1)


def expected_by_enumeration(game, mixtures):
    every = profiles(game.shape)
    chances = np.prod([x[every[:, i]] for i, x in enumerate(mixtures)], 0)
    return np.tensordot(chances, game.forgone(every), 1)


def test_forgone_payoffs_categories_and_expectations_of_an_uneven_table():
    random, shape = np.random.default_rng(0), (2, 4, 3)
    payoffs, every = random.normal(size=(3, *shape)), profiles(shape)
    game = Game(payoffs)
    forgone, category = game.forgone(every), game.category(every)
    for row, choices in enumerate(every):
        for i, count in enumerate(shape):
            close(
                forgone[row, i, :count], payoffs[i][(*choices[:i], slice(None), *choices[i + 1 :])]
            )
            assert not forgone[row, i, count:].any()
            assert category[row, i] == np.ravel_multi_index(
                np.delete(choices, i), np.delete(shape, i)
            )
    assert category.max() + 1 == game.n_categories
    close(eqx.filter_jit(game.forgone)(every), forgone)
    mixtures = [random.dirichlet(np.ones(count)) for count in shape]
    found = eqx.filter_jit(game.expected)(mixtures)
    close(np.concatenate(found), expected_by_enumeration(game, mixtures)[game.available])


def test_symmetric_constructor_and_labels():
    close(STAG.payoffs, [[[8, 8], [4, 10]], [[8, 4], [8, 10]]])
    assert STAG.payoffs.dtype == float
    assert STAG.actions == (("T", "B"), ("T", "B"))
    assert UNEVEN.actions == (("0", "1"), ("0", "1", "2"))
    close(STAG.least_payoffs(), [4, 4])


def test_median_effort_reference_values():
    game = OrderStatistic.median_effort()
    close(game.payoffs[6], [-1.1, -0.45, 0.1, 0.55, 0.9, 1.15, 1.3])
    close(game.forgone([3, 0, 1, 2, 2, 4, 5, 5, 6])[0], [0.7, 0.85, 0.9, 1, 1.1, 1.05, 0.9])
    uniform = [0.5555436085, 0.7690087828, 0.8999010981, 0.9624906046, 0.9502591243, 0.8436521226, 0.6333343250]  # fmt: skip
    close(eqx.filter_jit(game.against)(np.full(7, 1 / 7)), uniform)
    close(OrderStatistic.minimum_effort(3).forgone([0, 3, 6])[0], [0.7, 0.8, 0.9, 1, 0.9, 0.8, 0.7])


@pytest.mark.parametrize("rank", [1, 3, 4])
def test_order_statistics_equal_their_tables(rank):
    random = np.random.default_rng(rank)
    pays, every = random.normal(size=(3, 3)), profiles((3,) * 4)
    game = OrderStatistic(pays, players=4, rank=rank)
    table = enumerated(lambda i, a: pays[a[i], np.sort(a)[rank - 1]], 4, 3)
    close(game.forgone(every), table.forgone(every))
    close(game.category(every)[:, 2], np.sort(every)[:, rank - 1])
    mixtures = list(random.dirichlet(np.ones(3), 4))
    found = eqx.filter_jit(lambda: (game.expected(mixtures), game.least_payoffs()))()
    close(found[0], expected_by_enumeration(table, mixtures))
    close(found[1], np.min(np.asarray(table.payoffs)))


def test_beauty_contest_reference_values():
    game = BeautyContest(players=3)
    close(game.forgone([0, 20, 40])[0], np.r_[[0] * 15, 10, [20] * 4, 10, [0] * 80])
    assert game.forgone([5, 0, 72])[0, 63] == 10  # a tie that floating point misses
    assert game.category([9, 1, 2]).tolist() == [2, 6, 5]
    found = eqx.filter_jit(BeautyContest(3, highest=4).against)(np.full(5, 0.2))
    close(found, [6.666666667, 13.06666667, 9.866666667, 3.466666667, 0.2666666667])


@pytest.mark.parametrize(("players", "p"), list(itertools.product([2, 3, 4], ["2/3", "1", "4/3"])))
def test_beauty_contests_equal_their_tables(players, p):
    every = profiles((5,) * players)
    game = BeautyContest(players, p=float(Fraction(p)), highest=4)
    close(game.forgone(every), contest_table(players, Fraction(p), 4).forgone(every))


def test_expected_prizes_and_their_derivatives():
    game, table = BeautyContest(4, p=2 / 3, highest=4), contest_table(4, Fraction(2, 3), 4)
    mixtures = np.random.default_rng(0).dirichlet(np.ones(5), 4)
    close(eqx.filter_jit(game.expected)(list(mixtures)), expected_by_enumeration(table, mixtures))
    corner = np.array([0.0, 0.5, 0.5, 0, 0])
    close(
        jax.jit(jax.jacfwd(game.against))(corner),
        jax.jit(jax.jacfwd(lambda q: table.expected([q] * 4)[0]))(corner),
    )


def test_twenty_seven_players():
    random = np.random.default_rng(0)
    game, guesses = BeautyContest(27), random.integers(101, size=(20, 27))
    forgone = game.forgone(guesses)
    close(np.take_along_axis(forgone, guesses[..., None], -1).sum((1, 2)), 20)
    close(eqx.filter_jit(game.forgone)(jnp.asarray(guesses)), forgone)
    mixture = random.dirichlet(np.ones(101))
    close(mixture @ np.asarray(eqx.filter_jit(game.against)(mixture)), 20 / 27)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Game([np.ones((2, 3)), np.ones((3, 2))]), r"payoffs\[1\] has shape \(3, 2\)"),
        (lambda: Game([[8, 8], [4, 10]]), "Game.symmetric"),
        (lambda: Game([[[1, 2], [3]], np.eye(2)]), r"payoffs\[0\] must be a rectangular"),
        (lambda: Game([np.eye(2), [[1, None], [0, 0]]]), r"payoffs\[1\]\[0, 1\] is nan"),
        (lambda: Game(np.full((2, 2, 2), np.inf)), r"payoffs\[0, 0, 0\] is inf"),
        (lambda: Game(np.ones((2, 0, 2))), "empty"),
        (lambda: Game([]), "some entries"),
        (lambda: Game(3), "must be a list"),
        (lambda: Game(STAG.payoffs, players=["a"]), "players needs 2 labels"),
        (lambda: Game(STAG.payoffs, actions=["ab", "cc"]), r"actions\[1\] has the label 'c' 2"),
        (lambda: Game.symmetric([[1, 2, 3], [4, 5, 6]]), "square"),
        (lambda: STAG.replace(payoffs=UNEVEN.payoffs), "labels need"),
        (lambda: UNEVEN.forgone([[0, 2], [-1, 0]]), r"choices\[1, 0\] is -1"),
        (lambda: UNEVEN.forgone([2, 0]), "player 0 has actions 0 to 1"),
        (lambda: UNEVEN.expected([[1, 0], [1, 0]]), "lengths"),
        (lambda: OrderStatistic(players=8), "rank=4 or 5"),
        (lambda: OrderStatistic(players=5, rank=6), "rank must be"),
        (lambda: BeautyContest(players=1), "players must be"),
        (lambda: BeautyContest(p=-1), "p must be"),
    ],
)
def test_a_bad_game_names_the_place_and_the_cause(build, message):
    with pytest.raises(jl.InputError, match=message):
        build()
