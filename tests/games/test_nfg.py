import numpy as np
import pytest
from example_games import UNEVEN

import jaxlearn as jl
from jaxlearn.games import BeautyContest, Game, nfg, read_nfg, write_nfg

TOP = 'NFG 1 R "" {"a" "b"} '
PLAIN = TOP + "{2 3} 1 3 2 0 4 0 0 2 0 1 3 4"
OUTCOMES = r"""NFG 1 D "A \"title\"
on two lines" { "Row" "Column" }
{ { "up" "down" } { "" "x" "x" } }
"A comment with { braces } and 1 2 3"
{ { "first" 1/2, -3 } { "" +.5e1 2. } }
1 0 2 2 0 1
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        path = tmp_path / "game.nfg"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_nfg(path)

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff\n" + PLAIN.replace(" 0", ",\r\n\t0") + "\r\n",
        PLAIN.lower().replace("} ", "}"),
    ],
)
def test_the_first_players_action_varies_fastest(read, text):
    game = read(text)
    assert np.array_equal(game.payoffs, UNEVEN.payoffs)
    assert (game.players, game.actions) == (("a", "b"), UNEVEN.actions)


def test_outcomes_rationals_and_labels(read):
    game = read(OUTCOMES)
    assert game.payoffs.tolist() == [[[0.5, 5, 0], [0, 5, 0.5]], [[-3, 2, 0], [0, 2, -3]]]
    assert game.title == 'A "title"\non two lines'
    assert game.actions == (("up", "down"), ("0", "x", "x (2)"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + " 5", "line 1, column 52: expected 12 payoffs, but found 13"),
        (PLAIN[:-2], "expected 12 payoffs, but found 11"),
        ("", "expected NFG.*the end of the file"),
        ('EFG 2 R ""', "expected NFG.*'EFG'"),
        (PLAIN.replace("4 0", "\n4 O"), "line 2, column 3: expected a payoff.*'O'"),
        (PLAIN.replace("4 0", "4 nan"), "expected a payoff"),
        (PLAIN.replace("4 0", "4 1/0"), "finite payoff"),
        (PLAIN.replace("4 0", "4 1e999999999"), "finite payoff"),
        ('NFG 1 R "title {', "never closed"),
        (TOP + "{2}", "2 players, but actions for 1"),
        (TOP + "{2 0}", "player 2 has no actions"),
        (TOP + "{2 -3}", "a number of actions"),
        (TOP + "{100000 100000} 1", "more than the limit of 10,000,000"),
        (OUTCOMES.replace("1 0 2", "1 0 3"), "line 6, column 5: there is no outcome 3"),
        (OUTCOMES.replace(", -3", ""), "line 5.*needs 2 payoffs, not 1"),
        (OUTCOMES + "1", "expected 6 outcome numbers, but found 7"),
        (OUTCOMES.replace("down", "d\xf6wn").encode("latin-1"), "line 3: this is not UTF-8"),
    ],
)
def test_errors_name_the_place_and_the_cause(read, text, message):
    with pytest.raises(jl.InputError, match=message):
        read(text)


def test_refusals(read, tmp_path, monkeypatch):
    with pytest.raises(jl.InputError, match="Cannot read"):
        read_nfg(tmp_path / "absent.nfg")
    with pytest.raises(jl.InputError, match="table of payoffs"):
        write_nfg(BeautyContest(), tmp_path / "contest.nfg")
    monkeypatch.setattr(nfg, "MAX_BYTES", 10)
    with pytest.raises(jl.LimitError):
        read(PLAIN)


def test_random_games_survive_writing_and_damage_is_never_a_crash(read, tmp_path):
    random, letters = np.random.default_rng(0), list('ab"\\{}, \n/.-e01é')

    def labels(count):
        return ["".join(random.choice(letters, 4)) + str(i) for i in range(count)]

    refused = 0
    for _ in range(60):
        shape = random.integers(1, 4, random.integers(1, 4))
        size = (len(shape), *shape)
        payoffs = random.normal(size=size).round(random.integers(18)) * 10.0 ** random.integers(
            -30, 30, size
        )
        game = Game(payoffs, labels(len(shape)), [labels(n) for n in shape], labels(1)[0] + "\\")
        write_nfg(game, tmp_path / "written.nfg")
        again = read_nfg(tmp_path / "written.nfg")
        assert np.array_equal(again.payoffs, payoffs)
        assert (again.players, again.actions, again.title) == (
            game.players,
            game.actions,
            game.title,
        )
        for text in [(tmp_path / "written.nfg").read_text("utf-8"), OUTCOMES] * 5:
            at = random.integers(len(text))
            damaged = text[:at] + random.choice(letters) + text[at + random.integers(9) :]
            try:
                assert np.isfinite(np.asarray(read(damaged).payoffs)).all()
            except jl.InputError as error:
                refused += ", column " in str(error) or pytest.fail(f"No place in: {error}")
    assert refused > 300
