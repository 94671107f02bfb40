import jax
import numpy as np
import pytest
from example_games import MIXED, STAG, UNEVEN
from helpers import close

import jaxlearn as jl
from jaxlearn.games import Game, OrderStatistic, phase_portrait, replicator

TIMES = np.linspace(0, 10, 101)


def test_one_population():
    close(np.asarray(replicator(STAG, [0.25, 0.75]).profile[0])[10, 0], 0.1243515653)
    shifted = Game(np.asarray(STAG.payoffs) + 1e9, actions=STAG.actions)
    close(replicator(shifted, [0.25, 0.75]).profile, replicator(STAG, [0.25, 0.75]).profile)


def test_zeros_stay_zero_and_small_shares_keep_their_digits():
    game = Game.symmetric([[1, 0], [3, 2]], actions="TB")
    assert np.asarray(replicator(game, [1, 0]).profile[0])[-1].tolist() == [1, 0]
    assert np.asarray(replicator(game, [1, 0], 1000 * TIMES).profile[0])[-1].tolist() == [1, 0]
    close(np.asarray(replicator(game, [0.999999, 1e-6]).profile[0])[-1, 0], 0.002056911954)


def test_two_populations_keep_their_constant_of_motion():
    flow = replicator(MIXED)
    row, column = map(np.asarray, flow.profile)
    close([row[20, 0], column[20, 0]], [0.9924123112, 0.1658860153])
    energy = np.log(row) @ [1, 1] + np.log(column) @ [1, 9]
    close(energy, energy[0])
    close(flow.to_xarray().probability.sel(time=2.0, player="0"), row[20])
    close(flow.portrait().lines[-1].get_xydata(), np.stack([row[:, 0], column[:, 0]], 1))


def test_derivative_of_the_logistic_curve():
    def share(gain):
        game = Game.symmetric([[gain, gain], [0, 0]])
        return replicator(game, [0.5, 0.5], [2.0]).profile[0][0, 0]

    value, slope = jax.jit(lambda x: jax.jvp(share, (x,), (1.0,)))(0.3)
    close(value, 1 / (1 + np.exp(-0.6)))
    close(slope, 2 * value * (1 - value))


def test_a_group_game_settles_on_a_pure_equilibrium():
    flow = replicator(OrderStatistic.minimum_effort(players=27), times=[0, 300])
    close(np.asarray(flow.profile[26])[-1], np.arange(7) == 0)


def test_portraits():
    cycle = Game.symmetric([[0, -1, 2], [2, 0, -1], [-1, 2, 0]], ["Rock", "Paper", "Scissors"])
    axes = phase_portrait(cycle)
    assert [x.get_text() for x in axes.texts] == ["Rock", "Paper", "Scissors"]
    assert axes.collections[0].get_segments()
    x, speed = phase_portrait(STAG, one_population=True).lines[-1].get_data()
    close(speed, x * (1 - x) * (6 * x - 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: replicator(MIXED, [0.5, 0.5]), "not symmetric"),
        (lambda: replicator(STAG, [0.5, 0.6]), "add up to 1"),
        (lambda: replicator(STAG, [1.5, -0.5]), "add up to 1"),
        (lambda: replicator(UNEVEN, [[1, 0], [1, 0]]), r"start\[1\].*3 actions"),
        (lambda: replicator(STAG, times=[2, 1]), "times must"),
        (lambda: phase_portrait(UNEVEN), "needs a 2 x 2 game"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jl.InputError, match=message):
        call()
