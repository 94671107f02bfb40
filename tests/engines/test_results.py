import json
import math
from pathlib import Path

import equinox as eqx
import jax
import matplotlib
import numpy as np
import pandas
import pytest
import xarray
from helpers import close
from matplotlib import pyplot

import jaxlearn as jl
from jaxlearn.gaussian import Vives

MODEL = Vives(tau_u=math.inf, zeta=1 / 3, horizon=6)
MAKERS = {
    "solution": MODEL.planner,
    "comparison": MODEL.compare,
    "paths": lambda: jl.simulate(MODEL.planner(), 3, seed=2**64 - 1),
    "statistics": lambda: jl.monte_carlo(MODEL, 3),
}


@pytest.fixture(params=MAKERS)
def result(request):
    return MAKERS[request.param]()


def test_prints_briefly_and_renders(result):
    assert repr(result).startswith(repr(MODEL))
    assert len(repr(result).splitlines()) < 20
    assert "<table>" in result._repr_html_()


def test_saves_and_loads_whole(result, tmp_path):
    result.save(tmp_path / "result.nc")
    loaded = jl.load(tmp_path / "result.nc")
    xarray.testing.assert_identical(loaded, result.to_xarray())
    assert (loaded.attrs["jaxlearn_format"], loaded.attrs["jax_version"]) == (1, jax.__version__)
    assert eqx.tree_equal(jl.load_model(tmp_path / "result.nc"), MODEL)
    result.save(tmp_path / "result.CSV")
    table = pandas.read_csv(tmp_path / "result.CSV")
    pandas.testing.assert_frame_equal(table, result.to_pandas().reset_index(), rtol=1e-14, atol=0)
    assert len(list(tmp_path.iterdir())) == 2


def test_plots_with_labels_and_leaves_global_settings_alone(result):
    before = dict(matplotlib.rcParams)
    for axes in result.plot().figure.axes:
        assert axes.get_xlabel() == "Period"
        assert axes.get_ylabel()
        assert axes.lines
    _, own = pyplot.subplots()
    assert result.plot(ax=own) is own
    assert dict(matplotlib.rcParams) == before
    with pytest.raises(jl.InputError, match="Unknown output 'nothing'"):
        result.plot(show="nothing")


def test_conversions_and_figures_hold_the_numbers():
    both, runs = MODEL.compare(), MAKERS["paths"]()
    close(both.to_xarray().loss.sel(regime="planner"), both.planner.loss)
    close(both.to_pandas().loc[("market", 2), "weight"], both.market.weight[2])
    close(both.plot(show="precision").lines[1].get_ydata(), both.planner.precision)
    close(runs.to_pandas().loc[(1, 4), "error"], runs["error"][1, 4])
    about = runs.to_xarray().attrs
    assert (about["seed"], about["paths"], about["regime"]) == (2**64 - 1, 3, "planner")
    assert json.loads(about["parameters"])["tau_u"] == "inf"
    with pytest.raises(AttributeError, match="Did you mean 'weight'"):
        _ = both.market.wieght


def test_batched_results_keep_their_axes_apart():
    batch = jax.vmap(lambda zeta: MODEL.replace(zeta=zeta).compare())(np.array([0.2, 1 / 3]))
    close(batch.to_xarray().weight.sel(regime="market")[1], MODEL.market().weight)
    assert "weight[2, 2, 6]" in repr(batch)


def test_a_users_names_stay_text(tmp_path):
    stats = jl.monte_carlo(MODEL, 3, record={"=<b>$\\x$": "error"})
    stats.save(tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text().startswith("period,'=<b>")
    assert "<b>" not in stats._repr_html_()
    stats.plot().figure.canvas.draw()


def test_a_failed_write_keeps_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "result.nc"
    MODEL.market().save(path)
    before = path.read_bytes()

    def fill_the_disk(self, draft, **_):
        draft.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(xarray.Dataset, "to_netcdf", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        MODEL.planner().save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_bad_files_are_refused_by_cause(tmp_path):
    market, path = MODEL.market(), tmp_path / "result.nc"
    for name, words in [("result.txt", "must end in"), ("missing/result.nc", "writable folder")]:
        with pytest.raises(jl.InputError, match=words):
            market.save(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        jl.load(path)

    market.save(path)
    whole = path.read_bytes()
    altered = whole.replace(np.asarray(market.weight).tobytes(), bytes(48))
    for content in (b"", b"period,weight\n0,1\n", whole[: len(whole) // 2], altered):
        path.write_bytes(content)
        with pytest.raises(jl.InputError, match="damaged"):
            jl.load(path)
    for attributes, words in [
        ({}, "not saved by jaxlearn"),
        ({"jaxlearn_format": 99}, "format 99"),
    ]:
        xarray.Dataset(attrs=attributes).to_netcdf(path, engine="h5netcdf")
        with pytest.raises(jl.InputError, match=words):
            jl.load(path)
    jl.save(market.to_xarray().assign_attrs(model="os.system"), path)
    with pytest.raises(jl.InputError, match="not a built-in model"):
        jl.load_model(path)


def test_files_of_format_1_keep_opening():
    path = Path(__file__).parents[1] / "saved" / "format-1.nc"
    close(jl.load(path).precision.sel(regime="planner"), [2, 3])
    assert eqx.tree_equal(jl.load_model(path), Vives(tau_u=math.inf, zeta=0.5, horizon=2))
