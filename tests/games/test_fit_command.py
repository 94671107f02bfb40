import json
import shlex
import subprocess
import sys

import pytest

import jaxlearn as jl
from jaxlearn.cli import main

HISTORIES = ("10000/00100", "01111/11101", "11011/10111")
PANEL = "lab.csv --subject pair,side --period t --choice act --group pair --actions T,B"
BASE = "phi=0.8 delta=0.5 kappa=0.25 n0=1.5 a0=1,2"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        f"{pair},{side},{t},{'TB'[int(act)]},10"
        for pair, both in enumerate(HISTORIES)
        for side, own in enumerate(both.split("/"))
        for t, act in enumerate(own)
    ]
    (tmp_path / "lab.csv").write_text("\n".join(["pair,side,t,act,top", *rows]))
    (tmp_path / "s.nfg").write_text('NFG 1 R "" {"a" "b"} {2 2} 8 8 4 8 8 4 10 10')

    def run(line):
        main(["fit", *shlex.split(line)])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "game", ["8,8;4,10", "8,16/2;4,top", "[[8,8],[4,10]]; [[8,4],[8,10]]", "s.nfg"]
)
def test_the_reference_panel_in_each_spelling_of_its_game(run, game):
    found = json.loads(run(f"{PANEL} --game '{game}' {BASE} --json"), parse_constant=pytest.fail)[
        "ewa"
    ]
    assert found["estimates"] == {"lam": pytest.approx(0.3356241124, rel=1e-6)}
    assert found["stderr"]["lam"] == pytest.approx(0.04562385540, rel=1e-6)
    assert found["log_likelihood"] == pytest.approx(-18.18921174, rel=1e-8)


def test_one_fit_is_printed_and_saved(run):
    assert "-18.189" in run(f"{PANEL} --game s.nfg {BASE} --out fit.nc --plot fit.svg")
    assert float(jl.load("fit.nc").aic) == pytest.approx(38.37842348, rel=1e-8)


def test_several_models_side_by_side(run, tmp_path):
    shown = run(
        f"{PANEL} --game s.nfg {BASE} lam=0.4 --model EWA --model 'ewa delta=1' --out t.tex --plot fits.png"
    )
    assert "-18.27" in shown
    assert "$-$18.27 & $-$17.44" in (tmp_path / "t.tex").read_text()
    assert (tmp_path / "fits.png").read_bytes().startswith(b"\x89PNG")


def test_a_file_of_totals(run, tmp_path):
    (tmp_path / "totals.csv").write_text("up;left;n\n0,65;0,2;100\n")
    found = json.loads(
        run(
            "totals.csv --game '9,0;0,1|0,1;1,0' --shares up,left --total n --model qre --errors classical --json"
        )
    )
    assert found["qre"]["estimates"]["lam"] == pytest.approx(5.682911135, rel=1e-6)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--game s.nfg --model ewe", "Did you mean 'ewa'"),
        ("--game s.nfg kapa=0", "Did you mean 'kappa'"),
        ("--game s.nfg --free lamb", "Did you mean 'lam'"),
        ("--game s.nfg delta=2", "delta"),
        ("--game s.nfg --model cournot phi=0.5", "phi is already fixed in cournot"),
        ("--game '8,8;4'", "one matrix, or two of one shape"),
        ("--game '8,8;4,ten'", "Unknown column 'ten'"),
        ("--game median-efort", "Did you mean 'median-effort'"),
        ("--game absent.nfg", "absent.nfg"),
        ("--game s.nfg --payoff top", "row 2 of lab.csv, top 10 contradicts"),
        ("--game s.nfg --where side=0", "a partner is missing"),
        ("--game s.nfg --where side", "column=value"),
        ("--game s.nfg --model ewa --model qre --out both.nc", "must end in .tex or .csv"),
        ("--game s.nfg --ztree 1", "not a z-Tree file"),
    ],
)
def test_bad_input_gets_one_line_and_status_two(run, capsys, line, cause):
    with pytest.raises(SystemExit) as stop:
        run(f"{PANEL} {line}")
    printed = capsys.readouterr()
    assert (stop.value.code, printed.out, printed.err.count("\n")) == (2, "", 1)
    assert cause in printed.err


def test_a_search_that_fails_is_shown_but_exits_with_one(run, capsys):
    with pytest.raises(SystemExit) as stop:
        run(f"{PANEL} --game '0,0;0,0' phi=0.8 delta=0.5 kappa=0.25 a0=0,0 --json")
    printed = capsys.readouterr()
    assert (stop.value.code, json.loads(printed.out)["ewa"]["converged"]) == (1, False)
    assert "ewa: No maximum was certified" in printed.err


def test_help_does_not_import_jax():
    code = "import sys; from jaxlearn.cli import main; main(['fit', '--help']); sys.exit('jax' in sys.modules)"
    assert (
        b"--subject"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    )
