"""Networks from graphs, tables and files; results that keep their labels; the manual's page."""

import os
from pathlib import Path

import networkx
import numpy as np
import pandas
import pytest
import scipy.sparse
from helpers import close
from pages import run_page

import jaxlearn as jl
from jaxlearn import networks

COINS = [[0.7, 0.3], [0.4, 0.6]]
PATH = np.array([[1 / 2, 1 / 2, 0], [1 / 3, 1 / 3, 1 / 3], [0, 1 / 2, 1 / 2]])
TWO = [[0.6, 0.4], [0.2, 0.8]]


def dense(network):
    return network.to_scipy().toarray()


@pytest.fixture
def written(tmp_path):
    def write(text):
        (path := tmp_path / "ties.csv").write_text(text, "utf-8")
        return path

    return write


def test_graphs_and_frames_keep_their_labels():
    network = networks.Network(networkx.path_graph(["c", ("a", 1), 5]))
    assert network.agents == ("c", ("a", 1), 5)
    close(dense(network), PATH)
    assert networks.Network(network.to_networkx()).links == network.links
    frame = pandas.DataFrame([[0.4, 0.6], [0.8, 0.2]], index=["x", "y"], columns=["y", "x"])
    close(dense(networks.Network(frame)), TWO)
    with pytest.raises(jl.InputError, match=r"Row 0 of influence \(agent 'x'\) sums to 2"):
        networks.Network(networkx.DiGraph([("x", "y", {"weight": 2}), ("y", "x", {"weight": 1})]))
    close(dense(network.among([5, ("a", 1)])), [[1 / 2, 1 / 2], [1 / 2, 1 / 2]])


def test_normalising():
    ties = [[0, 1, 3], [2, 0, 0], [0, 0, 0]]
    close(dense(networks.normalise(ties)), [[2 / 6, 1 / 6, 3 / 6], [1 / 2, 1 / 2, 0], [0, 0, 1]])
    close(dense(networks.normalise(ties, 0.2)), [[0.2, 0.2, 0.6], [0.8, 0.2, 0], [0, 0, 1]])
    close(dense(networks.normalise([[3, 2], [1, 4]])), TWO)
    with pytest.raises(jl.InputError, match="self_weight"):
        networks.normalise(ties, 2)


@pytest.mark.parametrize(
    ("text", "agents"),
    [
        ("1 2\n2  10\n10 2\n", (1, 2, 10)),
        ("\ufeffVillage ties\n\nFrom;To\n1;2\n\n2;10\n", (1, 2, 10)),
        ("# ties\nAda,Bo\nCy,Bo\n", ("Ada", "Bo", "Cy")),
        ("source,target\nAda,Bo\nCy,Bo\n", ("Ada", "Bo", "Cy")),
        ("Weight,note,Target,Source\n1,old,Ada,Bo\n1,new,Cy,Bo\n", ("Ada", "Bo", "Cy")),
        ("1,2\n2,x\n", (1, 2, "x")),
    ],
)
def test_edge_lists(written, text, agents):
    network = networks.read_edges(written(text), normalise="Weight" in text)
    assert network.agents == agents
    close(dense(network), PATH)


def test_weighted_edge_lists(written):
    path = written("who;whom;share\na;a;0,6\na;b;0,4\nb;a;0,2\nb;b;0,8\n")
    close(dense(networks.read_edges(path, directed=True)), TWO)
    with pytest.raises(jl.InputError, match=r"row 4 of ties.csv.*row 3.*directed=True"):
        networks.read_edges(path)
    frame = pandas.DataFrame({"year": 1, "b": [1, 0], "a": [0, 1], "w": [2, 1]})
    with pytest.raises(jl.InputError, match=r"Row 0 of influence sums to 2.*normalise=True"):
        networks.read_edges(frame, directed=True, columns=["a", "b", "w"])
    network = networks.read_edges(frame, columns=["a", "b"], agents=[7], self_weight=0.9)
    close(dense(network), [[0.9, 0.1, 0], [0.1, 0.9, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("text", "agents"),
    [
        ("0,1,0\n1,0,1\n0,1,0\n", range(3)),
        ("a,b,c\n0,1,0\n1,0,1\n0,1,0\n", ("a", "b", "c")),
        (",a,c,b\na,0,0,1\nb,1,1,0\nc,0,0,1\n", ("a", "b", "c")),
        ("id;7;8;9\n7;0;1;0\n8;1;0;1\n9;0;1;0\n", (7, 8, 9)),
        ("a 0 1 0\nb 1 0 1\nc 0 1 0\n", ("a", "b", "c")),
    ],
)
def test_adjacency_tables(written, text, agents):
    network = networks.read_adjacency(written(text))
    assert network.agents == agents
    close(dense(network), PATH)


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (networks.read_edges, "1,2\n3,\n4,5\n", "row 2 of ties.csv, an agent is missing"),
        (networks.read_edges, "1,2,1\n2,3,-1\n", "row 2 of ties.csv, the weight is negative"),
        (networks.read_edges, "1,2,1\n2,3,much\n", "row 2 of ties.csv.*'much'"),
        (networks.read_edges, "1,2,3,4\n", "columns="),
        (networks.read_edges, "Ada,Bo\nada,Cy\n", "differ only in case"),
        (networks.read_edges, "who,whom\nAda,Bo\n", "header=True"),
        (
            networks.read_adjacency,
            "0.5,0.5\n0.5,0.6\n",
            "Row 1 of influence sums to 1.1.*normalise=True",
        ),
        (networks.read_adjacency, "0,1,0\n1,,1\n0,1,0\n", "row 2 of .*entry 2"),
        (networks.read_adjacency, "0,1,0\n1,0,1\n", "square|label"),
        (networks.read_adjacency, ",a,b\na,0,1\nc,1,0\n", "same agents"),
    ],
)
def test_bad_files(written, read, text, message):
    with pytest.raises(jl.InputError, match=message):
        read(written(text))


@pytest.mark.skipif("JAXLEARN_DATA" not in os.environ, reason="needs the folder of real data")
def test_the_karnataka_villages():
    folder = Path(os.environ["JAXLEARN_DATA"]) / "karnataka-villages"
    villages = networks.read_edges(folder / "microfi_edges.txt")
    assert (len(villages.agents), len(villages.weights)) == (8182, 2 * 40178 + 8182)
    assert networks.NetworkLearning(villages, COINS).diagnose().conditions == (
        False,
        True,
        True,
        True,
    )
    first = networks.read_adjacency(folder / "adjmat1.csv")
    assert (len(first.weights), (dense(first).diagonal() == 1).sum()) == (2 * 868 + 182, 7)
    degrees = np.diff((core := first.largest_group()).links.starts)
    close(networks.centrality(core), degrees / degrees.sum())


def test_a_large_network_stays_sparse():
    agents = 200_000  # a dense matrix would take 320 GB
    model = networks.NetworkLearning(networks.normalise(scipy.sparse.eye_array(agents, k=1)), COINS)
    runs = jl.simulate(model, periods=2)
    assert list(runs.keys()) == ["mean_belief", "disagreement"]
    close(runs["mean_belief"][0, 0], 0.25 + 0.5 * (0.7 * 7 / 11 + 0.3 * 3 / 9), rtol=1e-3)
    assert model.diagnose().in_learning_group.sum() == 1


def test_results_keep_labels_and_rebuild_their_model(tmp_path):
    network = networks.Network(TWO, agents=["=Ada", "$Bo$"])
    model = networks.NetworkLearning(network, rule=networks.LogLinear())
    history = model.beliefs([[0, 1], [0, 0], [1, 0]])
    for result in (history, model.diagnose(), model.rates()):
        assert "<table>" in result._repr_html_()
        result.plot()
        result.save(tmp_path / "result.nc")
        rebuilt = jl.load_model(tmp_path / "result.nc")
        assert (rebuilt.agents, rebuilt.rule) == (model.agents, model.rule)
        close(dense(rebuilt.influence), TWO)
    close(history.to_xarray().log_beliefs.sel(agent="$Bo$"), history.log_beliefs[:, 1])
    history.save(tmp_path / "history.csv")
    assert ",'=Ada," in (tmp_path / "history.csv").read_text()
    axes = history.plot_graph(period=1, state=1, positions={"$Bo$": (1, 0), "=Ada": (0, 0)})
    close(axes.collections[-1].get_array(), history.beliefs[1, :, 1])
    close(axes.collections[-1].get_offsets(), [[0, 0], [1, 0]])


@pytest.mark.slow
def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page("docs/networks.md")["best"].converged
