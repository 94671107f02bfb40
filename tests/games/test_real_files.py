"""Laboratories' own files, from the folder that JAXLEARN_DATA names."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn import games

DATA = Path(os.environ.get("JAXLEARN_DATA", ""))
pytestmark = pytest.mark.skipif(not DATA.name, reason="JAXLEARN_DATA is not set")

STAG_HUNT = games.Game.symmetric([[3, 1], [2, 2]], ["in", "out"])
SEXES = games.Game([[[5, 1], [1, 3]], [[3, 1], [1, 5]]], ["red", "green"], [["red", "green"]] * 2)


def coordination(game, **options):
    return games.read_panel(
        DATA / "staghunt-bos/staghunt_bos.csv", game, subject=["Session", "clientId"], period="roundId", restart="matchId",
        choice="decision", group=["Session", "groupId"], payoff="payoff", **options,
    )  # fmt: skip


def stag_hunt():
    return coordination(STAG_HUNT, where={"Game": ["SH1", "SH2"]})


def dilemma(where=None):
    return games.read_panel(
        DATA / "pd-dalbo-frechette/DBF2011.txt", lambda row: [[row.r, 12], [50, 25]], subject="id", period="round", restart="match",
        choice="coop", actions=[1, 0], group=["date", "group"], where=where,
    )  # fmt: skip


def rock_paper_scissors():
    return games.read_panel(
        DATA / "rps-wang-xu-zhou/WXZ2014.csv", [[1, 0, 2], [2, 1, 0], [0, 2, 1]], subject="id", period="period",
        choice="choice", other="other.choice", actions=["r", "p", "s"],
    )  # fmt: skip


def test_two_games_with_their_own_roles_and_actions_share_a_file():
    panel = coordination(lambda row: STAG_HUNT if row.Game.startswith("SH") else SEXES, role="role")
    assert (panel.n_obs, panel.n_subjects, panel.n_periods, len(panel.games)) == (27840, 290, 96, 2)
    assert (panel.restart.sum(1) == 3).all()


def test_an_unbalanced_panel_whose_game_differs_by_treatment():
    panel = dilemma()
    assert (panel.n_obs, panel.n_subjects, panel.n_clusters, len(panel.games)) == (
        37042,
        266,
        18,
        3,
    )
    assert (panel.observed.sum(1).min(), panel.observed.sum(1).max()) == (119, 161)
    assert panel.n_periods < 1.5 * 161  # sessions do not pad each other


def test_beauty_contests_of_three_sizes():
    table = games.read_table(DATA / "beauty-contest/amt.csv")
    size = lambda row: int(row["name"][-1])  # noqa: E731
    contest = lambda row: games.BeautyContest(size(row), 2 / 3, prize=size(row) / 8)  # noqa: E731
    panel = games.read_panel(
        table, contest, subject="id", period="round", choice="guess", group="group"
    )
    assert (panel.n_obs, panel.n_subjects, panel.n_clusters) == (2368, 296, 86)
    earned = np.take_along_axis(panel.forgone, panel.choices[..., None], -1).sum((1, 2))
    np.testing.assert_allclose(
        earned, table.groupby("id").payoff.first()[list(panel.subjects)], atol=0.021
    )


def test_one_shot_guesses():
    table = games.read_table(DATA / "beauty-contest/Nagel02.csv")
    counts = games.read_counts(
        table.round(), games.BeautyContest(p=2 / 3), choice="guess", cluster="session"
    )
    assert (counts.n_obs, counts.n_clusters) == (8531, 17)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_shares_in_twelve_games(suffix):
    def game(row):
        return [[[row[f"{a}{b}_{player}"] for b in "LR"] for a in "UD"] for player in "RC"]

    counts = games.read_counts(
        DATA / f"qre-selten-chmura/Selten2008.{suffix}", game, shares=["U", "L"], total="N"
    )
    assert (counts.n_obs, counts.n_clusters, len(counts.games)) == (108 * 1600, 108, 12)
    fit = jl.fit(games.QRE(), counts)
    np.testing.assert_allclose(
        [fit.model.lam, fit.log_likelihood, fit.stderr["lam"]],
        [0.99425269, -102128.093094, 0.088297911],
        rtol=1e-6,
    )


def test_raw_ztree_files():
    table = games.read_ztree(sorted(DATA.glob("ztree-raw-sequential-pd/*.xls")), treatment=2)
    transfers = np.array([0, 50, 100])
    game = games.Game.symmetric(100 - transfers[:, None] + 3 * transfers, transfers)
    keys = {
        "subject": ["session", "Subject"],
        "period": "Period",
        "choice": "Action",
        "payoff": "EarningGame",
    }
    by_partner = games.read_panel(table[table.Period > 4], game, partner="opp", **keys)
    by_action = games.read_panel(table[table.Period > 4], game, other="oAction", **keys)
    assert by_partner.n_obs == 10 * by_partner.n_subjects == 10 * len(table[table.Period == 5])
    np.testing.assert_array_equal(by_partner.forgone, by_action.forgone)


def test_wide_and_per_app_otree_exports_agree():
    def read(name):
        table = games.read_otree(
            DATA / f"otree-raw-matrix-games/{name}_2019-04-06.csv", "normal_form_games"
        )
        with pytest.warns(UserWarning, match="for lack of a choice"):
            return games.read_panel(
                table, lambda row: np.moveaxis(json.loads(row["player.game"]), -1, 0), subject="participant.code", period="subsession.round_number",
                choice="player.choice", other="player.other_choice", payoff="player.payoff", where={"session.is_demo": 0},
            )  # fmt: skip

    per_app, wide = read("normal_form_games"), read("all_apps_wide")
    assert per_app.n_obs == 3018
    assert per_app.subjects == wide.subjects
    np.testing.assert_array_equal(per_app.choices, wide.choices)
    np.testing.assert_array_equal(per_app.forgone, wide.forgone)


@pytest.mark.parametrize(
    ("read", "choices", "estimates", "log_likelihood"),
    [
        (stag_hunt, 13920, (0.85704271, 0.46939875, 0.00864385, 1.9187138), -3822.288771),
        (lambda: dilemma({"r": 48, "delta": 0.75}), 6284, (0.47374941, 0.49884346, 0, 0.14035537), -2338.123259),
        (rock_paper_scissors, 21600, (0.97210093, 0, 0.31335833, 0.12346668), -23485.337243),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_the_default_search_finds_the_best_ewa(read, choices, estimates, log_likelihood):
    names = ["phi", "delta", "kappa", "lam"]
    fit = jl.fit(
        games.EWA(), read(), free=names, errors="classical"
    )  # the dilemma has three sessions
    assert fit.n_obs == choices
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-6)
    np.testing.assert_allclose(
        [getattr(fit.model, x) for x in names], estimates, rtol=1e-6, atol=1e-6
    )
