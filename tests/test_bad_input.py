"""Every built-in model is given bad values, which are derived from its own declarations."""

import inspect
import math

import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn import catalogue, games
from jaxlearn.cli import commands, main
from jaxlearn.core.model import parameters

GIVEN = {"game": {"payoffs": np.ones((2, 2, 2))}, "linear-model": {"timing": "lagged"}}
MODELS = catalogue.models()
RUNNABLE = [name for name, cls in MODELS.items() if {*commands._commands(cls)} - {"fit"}]
ABSURD = 10**12


def build(name, **values):
    return MODELS[name](**GIVEN.get(name, {}) | values)


def declared(name):
    return [row for row in parameters(build(name)) if row[2] is not None]


def bad_values(value, domain, rng):
    yield from ("oops", 1j, {"a": 1}, math.nan, [[1], [1, 2], "a"], np.ones((2,) * 5))
    if domain.static:
        yield from (0.5, -1, [1, 2])
        return
    outside = [x for x in (math.inf, -math.inf) if not domain.contains(x)]
    outside += [domain.lower - 10 ** rng.uniform(-3, 3), domain.upper + 10 ** rng.uniform(-3, 3)]
    for number in (math.nan, *(x for x in outside if not domain.contains(x))):
        spoilt = np.array(1.0 if value is None or isinstance(value, str) else value)
        spoilt.flat[rng.integers(spoilt.size)] = number
        yield spoilt


@pytest.mark.parametrize("name", MODELS)
def test_constructors_and_replace_name_the_bad_parameter(name):
    rng, model = np.random.default_rng(0), build(name)
    accepted = inspect.signature(MODELS[name].__init__).parameters
    for address, value, declaration in declared(name):
        own = address.rpartition(".")[2]
        named = f"{own.removesuffix('s')}|oops|influence"
        for bad in bad_values(value, declaration.domain, rng):
            with pytest.raises(jl.InputError, match=named):
                model.replace(**{address: bad})
            if address in accepted and not (own == "lam" and np.all(bad == math.inf)):
                with pytest.raises(jl.InputError, match=named):
                    build(name, **{address: bad})
        if own != "delta":  # a cobweb may have no observables
            with pytest.raises(jl.InputError):
                model.replace(**{address: []})
        with pytest.raises(jl.InputError, match="Did you mean"):
            model.replace(**{f"{address}{address[-1]}": value})
        if address in accepted:
            with pytest.raises(jl.InputError, match="Did you mean"):
                build(name, **{f"{address}{address[-1]}": value})


@pytest.mark.parametrize("name", MODELS)
def test_a_part_of_the_wrong_kind_is_refused(name):
    model = build(name)
    for field in (x for x, part in vars(model).items() if isinstance(part, jl.Model)):
        for bad in (3.0, "oops", jl.gaussian.Vives()):
            with pytest.raises((jl.InputError, FileNotFoundError)):
                model.replace(**{field: bad})


def refused(capsys, line):
    with pytest.raises(SystemExit) as caught:
        main(line.split())
    printed = capsys.readouterr()
    assert (caught.value.code, printed.out, printed.err.count("\n")) == (2, "", 1), line
    return printed.err


def command_lines(name):
    given = " ".join(f"{key}={x}" for key, x in GIVEN.get(name, {}).items())
    uses = commands._commands(MODELS[name])
    return [f"{command} {name} {given}" for command in uses if command in ("solve", "simulate")]


@pytest.mark.parametrize("name", RUNNABLE)
def test_commands_refuse_bad_values_and_keep_earlier_output(name, capsys, tmp_path):
    (kept := tmp_path / "kept.nc").write_text("earlier")
    for line in command_lines(name):
        for address, _, _ in declared(name):
            for text in ("nan", "oops"):
                if f"{address}=" not in line:
                    message = refused(capsys, f"{line} {address}={text} --out {kept}")
                    assert address.rpartition(".")[2].removesuffix("s") in message
        assert "folder" in refused(capsys, f"{line} --out {kept}/inside.nc")
        assert "Unknown" in refused(capsys, f"{line} nonsense=1")
    assert kept.read_text() == "earlier"


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNNABLE)
def test_absurd_sizes_are_refused(name, capsys):
    for line in command_lines(name):
        refused(capsys, f"{line} --periods {ABSURD}")
        if line.startswith("simulate"):
            refused(capsys, f"{line} --periods {2**32}")
            refused(capsys, f"{line} --paths {ABSURD} --periods 3 --keep-paths")
        for address, _, declaration in declared(name):
            if isinstance(declaration.domain, jl.Integers):
                refused(capsys, f"{line} {address}={ABSURD}")


@pytest.mark.parametrize(
    "make",
    [
        lambda: games.Panel([], []),
        lambda: games.Panel([[-1]], [[(1, 2)]]),
        lambda: games.Panel([[0]], [[(math.inf, 2)]]),
        lambda: games.Counts([], []),
        lambda: games.Counts(build("game"), [[math.nan, 1], [1, 1]]),
        lambda: games.Game([]),
        lambda: jl.herding.Sequences([]),
        lambda: jl.herding.LastMovers([], [], [], []),
        lambda: jl.adaptive.Survey([], []),
        lambda: jl.networks.Network([]),
        lambda: jl.LatentClasses([]),
        lambda: jl.fit(games.EWA(), None),
        lambda: jl.fit(jl.gaussian.Vives(), {}),
        lambda: jl.table([]),
        lambda: jl.merge([]),
        lambda: jl.plot(None),
        lambda: jl.save(None, "unused.nc"),
        lambda: jl.sweep(lambda m: m.tau_u, jl.gaussian.Vives(), tau_u=[]),
        lambda: jl.optimize(lambda m: m.tau_u, jl.gaussian.Vives(), free=[]),
        lambda: games.CognitiveHierarchy(kmax=ABSURD).solve(build("game")),
        lambda: games.OrderStatistic.median_effort(ABSURD + 1),
        lambda: games.BeautyContest(highest=ABSURD),
    ],
)
def test_empty_or_absurd_data_is_refused(make):
    with pytest.raises(jl.InputError):
        make()


@pytest.mark.filterwarnings("ignore:Exception ignored in")  # h5netcdf, closing a half-open file
def test_a_damaged_result_is_refused_or_read_right(tmp_path):
    path, rng = tmp_path / "result.nc", np.random.default_rng(0)
    jl.save(jl.sweep(lambda m: m.tau_u**2, jl.gaussian.Vives(), tau_u=np.arange(1, 500)), path)
    whole, expected = path.read_bytes(), jl.load(path)
    cuts = [whole[:at] for at in rng.integers(len(whole), size=5)]
    flips = [
        whole[:at] + bytes([whole[at] ^ 8]) + whole[at + 1 :]
        for at in rng.integers(len(whole), size=40)
    ]
    for content in (b"", b"notes", *cuts, *flips):
        path.write_bytes(content)
        try:
            found = jl.load(path)
        except jl.InputError as error:
            message = str(error)
        else:
            assert found.equals(expected)
            continue
        assert "result.nc" in message
