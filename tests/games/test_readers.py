import numpy as np
import pandas as pd
import pytest
from pages import run_page

import jaxlearn as jl
from jaxlearn import games

STAG = games.Game.symmetric([[3, 1], [2, 2.5]], ["in", "out"])
LOPSIDED = games.Game(
    [[[1, 4, 0], [2, 0, 3]], [[3, 0, 1], [0, 2, 4]]],
    ["buyer", "seller"],
    [["a", "b"], ["x", "y", "z"]],
)
KEYS = {
    "subject": ["session", "id"],
    "period": "round",
    "choice": "choice",
    "group": ["session", "pair"],
}
CSV = """session,id,round,pair,choice,pay
A,1,1,1,in,1
A,2,1,1,out,2
A,1,2,1,out,2.5
A,2,2,1,out,2.5
B,1,1,1,in,3
B,2,1,1,in,3
"""  # fmt: skip


@pytest.fixture
def saved(tmp_path):
    def save(text=CSV, name="lab.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return save


def assert_same(first, second):
    for name in ("choices", "forgone", "restart", "clusters"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), name)


def test_ids_that_repeat_across_sessions_and_a_short_session(saved):
    panel = games.read_panel(saved(), STAG, payoff="pay", **KEYS)
    assert panel.subjects == ("A/1", "A/2", "B/1", "B/2")
    assert panel.choices.tolist() == [[0, 1], [1, 1], [0, -1], [0, -1]]
    assert panel.forgone[:2].tolist() == [[[1, 2.5], [1, 2.5]], [[3, 2], [1, 2.5]]]
    assert panel.clusters.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "Stag hunt, wave 2\n\n" + CSV.upper().replace(",", ";").replace(".", ","),
        CSV.replace("A,2,2,1,out", "\n,,,,,\n a , 2.0,2,1, Out "),
        "\n".join(
            ",".join(line.split(",")[::-1]) for line in [CSV.split()[0], *CSV.split()[:0:-1]]
        ),
    ],
)
def test_spelling_and_order_change_nothing(saved, text):
    assert_same(
        games.read_panel(saved(text), STAG, payoff="pay", **KEYS),
        games.read_panel(saved(), STAG, **KEYS),
    )


def test_every_format_gives_one_panel(saved, tmp_path):
    frame, clean = pd.read_csv(saved()), games.read_panel(saved(), STAG, **KEYS)
    frame.to_excel(tmp_path / "lab.xlsx", startrow=2)
    frame.to_stata(tmp_path / "lab.dta")
    for data in (
        tmp_path / "lab.xlsx",
        str(tmp_path / "lab.dta"),
        frame.astype(str),
        frame.astype("category"),
        frame.convert_dtypes(),
        frame.set_index(["session", "id"]),
    ):
        assert_same(games.read_panel(data, STAG, payoff="pay", **KEYS), clean)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("B,1,", "A,1,2,1,out,2.5\nB,1,", "row 6 of lab.csv.* duplicate of row 4"),
        ("A,2,1,1,out", "A,2,1,1,hare", "row 3 .*'hare', an unknown action: expected 'in', 'out'"),
        ("A,2,2,1,out,2.5\n", "", "row 4 .*partner is missing.*session 'A', pair 1, round 2"),
        ("B,2,1,1,in,3", "B,2,1,1,in,2", "row 7 .*pay 2 contradicts the game, which pays 3"),
        ("B,2,1,1,in,3", "B,2,1,1,in,", "row 7 .*pay should be a number"),
        ("B,2,1,1,in,3", "B,2,1,1,in,3\nB,3,1,1,in,3", "row 6 .*has 3 rows.*last is row 8"),
        ("B,2,1", "B,,1", "row 7 .*id is empty"),
        ("A,2,2,1", "A,2,two,1", "row 5 .*round should be a number, but is 'two'"),
        ("pair", "pairs", "Unknown column 'pair'. Did you mean 'pairs'"),
        (CSV.partition("\n")[2], "", "lab.csv has no rows"),
    ],
)  # fmt: skip
def test_a_fault_is_refused_with_its_row_and_cause(saved, old, new, cause):
    with pytest.raises(jl.InputError, match=cause):
        games.read_panel(saved(CSV.replace(old, new)), STAG, payoff="pay", **KEYS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"other": "choice"}, "one of group, other and partner"),
        ({"subject": "id"}, "duplicate of row 2 .*session's column to subject"),
        ({"group": "pair"}, "session's column to group"),
        ({"subject": []}, "subject must name a column"),
        ({"choice": ["choice", "pay"]}, "one column"),
        ({"actions": ["in", "out", "off"]}, "list of 2 different labels"),
        ({"cluster": "round"}, "row 4 .*another cluster than in row 2"),
        ({"where": {"session": "C"}}, "No row is left with session = C; it is 'A', 'B'"),
        ({"game": LOPSIDED}, "not symmetric, so give role"),
        ({"game": lambda row: {"A": STAG}[row.session]}, r"row 6 .*function for game failed: KeyError\('B'\)"),
        ({"game": lambda row: [[row.id, 1], [2, 2]], "actions": ["in", "out"]}, "row 3 .*game differs from that of row 2"),
        ({"role": "pair"}, "row 3 .*role is the same as in row 2"),
    ],
)  # fmt: skip
def test_a_wrong_call_is_explained(saved, options, cause):
    with pytest.raises(jl.InputError, match=cause):
        games.read_panel(saved(), **{"game": STAG} | KEYS | options)


def test_labels_that_look_like_numbers(saved):
    text = (
        CSV.replace(",in,", ",0.50,")
        .replace(",out,", ",01,")
        .replace("A,", "90071992547409921,")
        .replace("B,", "90071992547409922,")
    )
    panel = games.read_panel(
        saved(text), STAG, actions=["0.50", "01"], where={"pair": "1."}, **KEYS
    )
    assert_same(panel, games.read_panel(saved(), STAG, **KEYS))


def test_a_row_also_answers_as_a_series_would(saved):
    def game(row):
        return STAG if row.get("absent", 1) and row.to_dict()["pay"] == row[["pay"]].sum() else None

    assert games.read_panel(pd.read_csv(saved()).to_dict("list"), game, **KEYS).n_obs == 6


def test_drop_outs_are_counted_aloud(saved):
    path = saved(CSV.replace("A,2,2,1,out,2.5", "A,2,2,,,0"))
    with (
        pytest.warns(UserWarning, match="choice: 1 of 6 rows, starting with row 5"),
        pytest.warns(UserWarning, match="partner: 1 of 5 rows, starting with row 4"),
    ):
        panel = games.read_panel(path, STAG, payoff="pay", skip_unmatched=True, **KEYS)
    assert panel.choices.tolist() == [[0], [1], [0], [0]]


def experiment(seed):
    """Sessions of rematched supergames, with late arrivals; payoffs are found one row at a time."""
    rng, rows = np.random.default_rng(seed), []
    for session, scale in (("s9", 1), ("s10", 2), ("s11", 1)):
        table = scale * np.asarray(LOPSIDED.payoffs)
        for match in range(1, 12):
            ids, length = rng.permutation(6).reshape(3, 2)[: rng.integers(1, 4)], rng.integers(1, 4)
            for pair, time in np.ndindex(len(ids), length):
                a, b = rng.integers([2, 3])
                for role, forgone in enumerate([[*table[0, :, b], 0], list(table[1, a])]):
                    labels = "ab"[a], "xyz"[b]
                    own = (
                        LOPSIDED.players[role],
                        labels[role],
                        labels[1 - role],
                        (a, b)[role],
                        forgone,
                    )
                    rows.append(
                        (
                            session,
                            scale,
                            match,
                            time,
                            pair,
                            ids[pair, role],
                            ids[pair, 1 - role],
                            *own,
                            table[role, a, b],
                        )
                    )
    names = "session scale match round pair id partner role choice other number forgone pay"
    return pd.DataFrame(rows, columns=names.split())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "met", [{"group": ["session", "pair"]}, {"other": "other"}, {"partner": "partner"}]
)
def test_each_subject_gets_its_own_history_in_order(seed, met):
    frame, calls = experiment(seed), []

    def game(row):
        calls.append(row["scale"])
        return games.Game(
            row.scale * np.asarray(LOPSIDED.payoffs), LOPSIDED.players, LOPSIDED.actions
        )

    panel = games.read_panel(
        frame.sample(frac=1, random_state=seed),
        game,
        subject=["session", "id"],
        period="round",
        restart="match",
        choice="choice",
        role="role",
        payoff="pay",
        **met,
    )
    assert len(calls) <= 3
    assert panel.n_obs == len(frame)
    assert panel.n_clusters == (panel.n_subjects if "other" in met else 3)
    for (session, id_), own in frame.groupby(["session", "id"]):
        i = panel.subjects.index(f"{session}/{id_}")
        seen = panel.observed[i]
        assert panel.choices[i, seen].tolist() == own.number.tolist()
        assert panel.forgone[i, seen].tolist() == own.forgone.tolist()
        assert panel.restart[i, seen].tolist() == (own.match.diff() > 0).tolist()
        assert np.asarray(panel.periods)[i, seen].tolist() == own["round"].tolist()


@pytest.mark.parametrize(
    ("labels", "options"),
    [((0, 1), {}), ((1, 2), {}), (("Row", "Column"), {}), (("q", "p"), {"roles": ["q", "p"]}), (("q", "p"), {"roles": {"p": 1, "q": 0}})],
)  # fmt: skip
def test_roles_and_actions_of_a_game_without_labels(labels, options):
    frame = experiment(0).query("scale == 1")
    keys = {
        "subject": ["session", "id"],
        "period": ["match", "round"],
        "choice": "choice",
        "other": "other",
        "role": "role",
    }
    renamed = frame.assign(role=frame.role.map(dict(zip(LOPSIDED.players, labels, strict=True))))
    panel = games.read_panel(renamed, LOPSIDED.payoffs, actions=LOPSIDED.actions, **keys, **options)
    assert_same(panel, games.read_panel(frame, LOPSIDED, **keys))


def test_the_order_of_time_is_never_guessed():
    frame = pd.DataFrame(
        {
            "id": 1,
            "own": ["in", "out", "out", "in"],
            "other": "in",
            "t": [1, 2, 3, 4],
            "flag": [1, 0, 1, 0],
        }
    )
    frame = frame.assign(numbered=["r10", "r9", "R2", "r1"], worded=["pre", "pre", "post", "post"])

    def read(**keys):
        return games.read_panel(frame, STAG, subject="id", choice="own", other="other", **keys)

    assert read(period="numbered", where=lambda row: row.t > 1).choices.tolist() == [[0, 1, 1]]
    assert read(period="t", restart="worded").restart.tolist() == [[False, False, True, False]]
    with pytest.raises(jl.InputError, match="whether 'post' comes before 'pre'"):
        read(period=["worded", "t"])
    with pytest.raises(jl.InputError, match="seems to flag first rounds"):
        read(period="t", restart="flag")


def test_group_games_of_different_sizes_with_rounded_pay():
    frame = pd.DataFrame(
        {
            "id": range(5),
            "t": 1,
            "size": [2, 2, 3, 3, 3],
            "effort": [7, 2, 4, 4, 6],
            "pay": [0.3, 0.8, 1, 1, 0.8],
        }
    )
    keys = {"subject": "id", "period": "t", "choice": "effort", "group": "size", "payoff": "pay"}
    panel = games.read_panel(
        frame, lambda row: games.OrderStatistic.minimum_effort(row["size"]), **keys
    )
    np.testing.assert_allclose(panel.forgone[1, 0], 0.6 + 0.1 * np.arange(1, 8))
    tied = frame[2:].assign(effort=5, pay=0.33)
    assert games.read_panel(tied, games.BeautyContest(3, prize=1), **keys).n_obs == 3
    with pytest.raises(jl.InputError, match="contradicts"):
        games.read_panel(tied.assign(pay=0.34), games.BeautyContest(3, prize=1), **keys)


def test_counts_from_decisions_counts_and_shares():
    frame = experiment(0).query("scale == 1")
    counted = games.read_counts(frame, LOPSIDED, choice="choice", role="role", cluster="session")
    wide = pd.crosstab(frame.session, frame.choice).loc[["s9", "s11"]]
    np.testing.assert_array_equal(counted.counts, wide)
    np.testing.assert_array_equal(
        games.read_counts(wide, LOPSIDED, counts=LOPSIDED.actions).counts, wide
    )
    shares = wide.div(wide.a + wide.b, axis=0).assign(n=wide.a + wide.b)
    np.testing.assert_allclose(
        games.read_counts(shares, LOPSIDED, shares=["a", ["x", "y"]], total="n").counts, wide
    )
    assert games.read_counts(wide, STAG, counts=["a", "b"]).n_obs == len(frame) / 2
    with pytest.raises(jl.InputError, match=r"row s9, a is \d+, but should be at most 1"):
        games.read_counts(wide, LOPSIDED, shares=["a", ["x", "y"]], total="z")


ZTREE = """S 1 globals Period NumPeriods
S 1 globals 1 1
S 1 subjects Period Subject Quiz
S 1 subjects 1 1 5
S 2 subjects Period Subject Group Effort Belief[1]
S 2 subjects 1 1 1 0 -
S 2 subjects 1 2 1 1 0.5
S 2 summary Period
S 2 summary 1
S 2 subjects Period Subject Belief[1] Group Effort
S 2 subjects 2 1 0.25 1 1
S 2 subjects 2 2 1 1 1
""".replace(" ", "\t").replace("\n", "\t\r\n")


def test_ztree_files_with_interleaved_tables_and_changing_columns(saved):
    paths = [
        saved(ZTREE.replace("S\t", f"{stamp}\t"), f"{stamp}.xls")
        for stamp in ("240101_0900", "240101_1100")
    ]
    table = games.read_ztree(paths, treatment=2)
    np.testing.assert_array_equal(table["Belief[1]"], [np.nan, 0.5, 0.25, 1] * 2)
    keys = {
        "subject": ["session", "Subject"],
        "period": "Period",
        "choice": "Effort",
        "group": ["session", "Group"],
    }
    assert games.read_panel(table, STAG.payoffs, **keys).choices.tolist() == [[0, 1], [1, 1]] * 2
    assert len(games.read_ztree(paths[0])) == 5
    with pytest.raises(jl.InputError, match=r"row 11 of 240101_1100.xls, a partner is missing"):
        games.read_panel(table[:-1], STAG.payoffs, **keys)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (CSV, {}, "not a z-Tree file"),
        (ZTREE, {"table": "subject"}, "Did you mean 'subjects'"),
        (ZTREE, {"treatment": 3}, "treatments with that table are 1, 2"),
        (ZTREE[:-5], {}, "Row 12 .* 4 values, but its table's header has 5"),
    ],
)
def test_a_wrong_ztree_file_is_explained(saved, text, options, cause):
    with pytest.raises(jl.InputError, match=cause):
        games.read_ztree(saved(text), **options)


PER_APP = """participant.code,player.pick,group.id_in_subsession,subsession.round_number,session.code
p,in,1,1,s
q,out,1,1,s
p,out,1,2,s
q,out,1,2,s
"""
WIDE = """participant.code,session.code,quiz.1.player.pick,hunt_2.1.player.pick,hunt_2.1.group.id_in_subsession,hunt_2.2.player.pick,hunt_2.2.group.id_in_subsession
p,s,7,in,1,out,1
q,s,8,out,1,out,1
r,t,9,,,,
"""


@pytest.mark.parametrize(
    "text", [PER_APP, WIDE, PER_APP.replace(".", "_"), WIDE.replace(".", "_").upper()]
)
def test_otree_exports(saved, text):
    table = games.read_otree(saved(text), "hunt_2")
    keys = {
        "subject": "participant.code",
        "period": "subsession.round_number",
        "group": ["session.code", "group.id_in_subsession"],
    }
    assert games.read_panel(table, STAG, choice="player.pick", **keys).choices.tolist() == [
        [0, 1],
        [1, 1],
    ]


def test_a_wrong_otree_file_is_explained(saved):
    with pytest.raises(jl.InputError, match="apps quiz, hunt_2"):
        games.read_otree(saved(WIDE))
    with pytest.raises(jl.InputError, match="not an oTree export"):
        games.read_otree(saved())


def test_the_manual_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page("docs/data-files.md")["panel"].n_obs == 6
