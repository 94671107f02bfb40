import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import close

import jaxlearn as jl
from jaxlearn import catalogue
from jaxlearn.cli import commands, main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        main(line.split())
        return capsys.readouterr().out

    return run


def test_solve_prints_the_loss_and_writes_its_files(run, tmp_path):
    assert "25.27%" in run("solve vives tau_u=5 discount=0.95 --plot team.png --out team.nc")
    assert (tmp_path / "team.png").read_bytes().startswith(b"\x89PNG")
    close(jl.load("team.nc").relative_loss, 0.2526609658)


def test_json_is_one_strict_object(run):
    found = json.loads(run("solve Vives tau_u=inf horizon=2 --json"), parse_constant=pytest.fail)
    assert found["planner"]["precision"] == ["inf", "inf"]
    close([found["market"]["welfare"], found["relative_loss"]], [-2 / 3, 0])


def test_simulate(run):
    found = json.loads(
        run(
            "simulate vives --regime planner --paths 1e3 --periods 4 --seed 7 --record error --json"
        )
    )
    stats = jl.monte_carlo(jl.gaussian.Vives().planner(), 1000, 4, 7, record="error")
    close(found["error_variance"], stats.variance["error"])
    assert "3 paths" in run(
        "simulate vives --paths 3 --periods 4 --keep-paths --out paths.nc --plot paths.svg"
    )
    assert jl.load("paths.nc").belief.shape == (3, 4)


@pytest.mark.slow
def test_a_job_array_with_checkpoints_merges_into_the_whole_run(run, tmp_path):
    for first in (0, 600):
        options = f"--first-path {first} --checkpoint state{first} --out {first}.nc"
        run(f"simulate vives --paths 600 --periods 4 --every 2 --quantiles 0.1,0.5 {options}")
    whole = jl.monte_carlo(jl.gaussian.Vives(), 1200, 4, every=2, quantiles=[0.1, 0.5])
    close(jl.merge("0.nc", "600.nc").quantile["error"], whole.quantile["error"])
    assert (tmp_path / "state600").exists()


def test_sweep(run):
    assert "0.252661" in run(
        "sweep vives tau_u=1:5:3 discount=0.9,0.95 --out loss.nc --plot loss.pdf"
    )
    close(jl.load("loss.nc").relative_loss.sel(tau_u=5, discount=0.95), 0.2526609658)
    found = json.loads(
        run("sweep vives zeta=0.5 tau_u=-1,5,7 discount=0.89:0.95:7 --json --plot map.png")
    )
    assert found["failed"] == 7
    close(np.array(found["relative_loss"], float)[1, -1], 0.1445570131)
    assert jl.load_model("loss.nc").tau_eps == 0.5


def test_models(run):
    assert "vives" in run("models")
    assert "(0, inf]" in run("models vives")
    assert json.loads(run("models --json"))["vives"][0]["parameter"] == "tau_theta"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("solve vivs", "Did you mean 'vives'"),
        ("solv vives", "solv"),
        ("solve", "MODEL"),
        ("solve vives tauu=1", "Did you mean 'tau_u'"),
        ("solve vives tau_u=-1", "tau_u = -1.0 is outside its domain (0, inf]"),
        ("solve vives tau_u=nan", "tau_u = nan"),
        ("solve vives tau_u=five", "'five'"),
        ("solve vives tau_u=0,5", "one number"),
        ("solve vives tau_u 5", "name=value"),
        ("solve vives tau_u=1 tau_u=2", "twice"),
        ("solve vives --periods 1e12", "limit"),
        ("solve vives --out missing/x.nc", "folder"),
        ("solve vives --plot x.doc", ".png"),
        ("simulate vives --paths many", "--paths"),
        ("simulate vives --regime planer", "Did you mean 'planner'"),
        ("simulate vives --paths 1e12 --keep-paths", "GiB"),
        ("solve vives --times 1", "--times does not apply"),
        ("simulate bru-vives", "Try solve or sweep"),
        ("solve play", "Try simulate"),
        ("solve constant-gain", "a part of other models"),
        ("solve cobweb gain=constnt-gain", "Did you mean 'constant-gain'"),
        ("sweep vives tau_u=5", "several values"),
        ("sweep vives tau_u=1:2", "first:last:count"),
        ("sweep vives tau_u=1:2:1e12", "count"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(run, capsys, line, words):
    with pytest.raises(SystemExit) as caught:
        run(line)
    printed = capsys.readouterr()
    assert (caught.value.code, printed.out, printed.err.count("\n")) == (2, "", 1)
    assert words in printed.err


@pytest.mark.parametrize(
    "code",
    [
        "import sys, jaxlearn.cli as c; c.main(['--help']); assert 'jax' not in sys.modules",
        "import jaxlearn, jax; assert jax.numpy.ones(1).dtype == 'float64'",
        "import jax, jaxlearn; assert jax.numpy.ones(1).dtype == 'float64'",
    ],
)
def test_imports(code, monkeypatch):
    monkeypatch.delenv("JAX_ENABLE_X64", raising=False)
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def having(command):
    return [name for name, cls in catalogue.models().items() if command in commands._commands(cls)]


@pytest.mark.slow
@pytest.mark.parametrize("name", having("solve"))
def test_every_model_solves_sweeps_plots_and_reloads(run, name):
    found = json.loads(run(f"solve {name} --json --out solved.nc --plot solved.png"))
    model = jl.load_model("solved.nc")
    assert jax.tree.all(jax.tree.map(np.array_equal, model, catalogue.find(name)()))
    first = model.answers()[0]
    expected = {"relative_loss": found["relative_loss"]} if "planner" in found else found[first]
    real = [(k, x) for k, x in found["parameters"].items() if isinstance(x, float)]
    for parameter, value in real[:1]:
        swept = json.loads(run(f"sweep {name} {parameter}={value},{0.99 * value} --json"))
        shared = [k for k in expected if k in swept and not isinstance(swept[k], str | dict)]
        assert shared or name == "waiting-game"
        for output in shared:
            close(swept[output][0], np.ravel(expected[output])[-1])


@pytest.mark.slow
@pytest.mark.parametrize("name", having("simulate"))
def test_every_process_simulates(run, name):
    timing = "timing=lagged" * (name == "linear-model")
    line = f"simulate {name} {timing} --paths 5 --periods 3 --out run.nc --plot run.png"
    assert "5 paths" in run(line)
    assert type(jl.load_model("run.nc")) is catalogue.find(name)


def test_parts_are_named_and_matrices_typed(run):
    found = json.loads(run("solve cobweb gain=constant-gain gain.value=0.1 alpha=-2 --json"))
    assert found["parameters"]["gain"]["parameters"] == {"value": 0.1}
    assert (found["e_stability"]["stable"], found["e_stability"]["iteratively_stable"]) == (1, 0)
    found = json.loads(
        run("solve network-learning influence=0.5,0.5;0.25,0.75 rule=log-linear --json")
    )
    assert found["diagnose"]["learns"]


@pytest.mark.slow
def test_other_spellings_and_options(run):
    close(
        json.loads(run("solve Amador-Weil --times 0,10 --json"))["market"]["precision"],
        [1, 1.780218559],
    )
    found = json.loads(run("solve copeland noise_width=0.3,0.6,0.6 --regime pareto-planner --json"))
    close(found["pareto_planner"]["welfare"], 1.6245)
    assert "Second best: the global optimum" in run("solve burguet_vives")
