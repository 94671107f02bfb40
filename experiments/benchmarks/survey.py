"""Time the public operations that the benchmark leaves out, each in a fresh process.

    python experiments/benchmarks/survey.py [WORD ...]

A row gives the first call, a later call with a new parameter value, the same at ten times the size,
and the process's peak memory. With words, only the rows whose names hold one of them run.
"""

import contextlib
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pandas
import scipy.sparse

import jaxlearn as jl
from jaxlearn import adaptive, catalogue, games, herding, networks
from jaxlearn.adoption import Copeland
from jaxlearn.cli import main as command_line
from jaxlearn.gaussian import AmadorWeill, BurguetVives, LongLivedAgents, PriceLearning, Vives

COINS = [[0.7, 0.3], [0.4, 0.6]]
HUNT = games.Game.symmetric([[3, 1], [2, 2]], ["in", "out"])
KEYS = {"subject": "id", "period": "round", "choice": "choice", "group": "pair"}


def loss(model):
    return jl.compare(model).relative_loss


def vives(x):
    return Vives(tau_u=5 * x)


def mc(process, paths, periods=77, **options):
    return jl.monte_carlo(process, paths, periods, progress=False, **options)


def sweep(function, model, name, low, high, points):
    return jl.sweep(function, model, progress=False, **{name: np.linspace(low, high, points)})


@cache
def graph(agents, links=10):
    """Every agent listens to a few others, of whom some are far more popular."""
    rng = np.random.default_rng(0)
    sources = (agents * rng.random((agents, links)) ** 3).astype(np.int32)
    sources[:, 0] = np.roll(np.arange(agents), 1)
    rows = np.arange(0, sources.size + 1, links)
    return networks.normalise(
        scipy.sparse.csr_array((np.ones(sources.size), sources.ravel(), rows))
    )


def society(agents, x, **options):
    return networks.NetworkLearning(graph(agents), COINS, [x / 3, 1 - x / 3], **options)


@cache
def game(actions):
    return games.Game(np.random.default_rng(0).random((2, actions, actions)))


@cache
def panel(pairs):
    return games.Play(game(3), games.EWA(0.8, 0.5, 0.3, 3)).panel(pairs, 23)


@cache
def fitted(pairs):
    return jl.fit(games.EWA(), panel(pairs))


@cache
def lab_file(pairs, suffix):
    subject, period = np.divmod(np.arange(pairs * 2 * 50), 50)
    choice = np.random.default_rng(0).choice(["in", "out"], len(subject))
    table = pandas.DataFrame(
        {"id": subject, "round": period, "pair": subject // 2, "choice": choice}
    )
    path = f"lab-{pairs}{suffix}"
    (table.to_csv if suffix == ".csv" else table.to_excel)(path, index=False)
    return path


@cache
def edge_file(agents):
    np.savetxt(path := f"ties-{agents}.csv", np.c_[graph(agents).to_scipy().nonzero()], "%d", ",")
    return path


@cache
def nfg_file(actions):
    games.write_nfg(game(actions), path := f"game-{actions}.nfg")
    return path


@cache
def kept(paths):
    return jl.simulate(Vives(), paths, 77)


@cache
def urns(rounds):
    play = jl.simulate(herding.LogitCascade(lam=6), rounds, 6, record=["action", "signal"])
    return herding.Sequences(play["action"], play["signal"])


@cache
def survey(dates):
    rng = np.random.default_rng(0)
    series = np.convolve(rng.normal(size=dates), 0.8 ** np.arange(30))[:dates]
    reports = adaptive.Forecaster().learn(series).forecast + 0.1 * rng.normal(size=dates)
    return adaptive.Survey(series, reports)


@cache
def jitted_monte_carlo(paths, transform):
    return jax.jit(transform(lambda m: mc(m, paths, record="error").variance["error"][-1]))


def shell(line):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        command_line(line.split())


def solve_row(make):
    return 113, lambda n, x: jl.compare(make(x), periods=n)


def herding_row(name):
    return 1003, lambda n, x: mc(catalogue.find(name)(), n, None, seed=int(100 * x))


def fit_row(rule):
    return 31, lambda n, x: jl.fit(rule, panel(n), throw=False, seed=int(100 * x))


def cobweb_row(regressors):
    slopes = np.ones(regressors - 1)
    return 1003, lambda n, x: mc(adaptive.Cobweb(x, delta=slopes), n, 250, record="beliefs")


def median_row(players):
    effort = games.OrderStatistic.median_effort(players)
    return 1003, lambda n, x: games.Play(effort, games.EWA(lam=x)).frequencies(n, 20)


def plotted(result):
    result.plot().figure.savefig("figure.png")


GRADIENT = jax.grad(loss)
# Each row has a size, and a function of the size and of a number near 1 that moves a parameter.
ROWS = {
    "solve Vives, periods": solve_row(vives),
    "solve BurguetVives, periods": solve_row(lambda x: BurguetVives(tau_u=5 * x)),
    "solve LongLivedAgents, periods": solve_row(lambda x: LongLivedAgents(tau_u=5 * x, zeta=0.3)),
    "solve PriceLearning, periods": solve_row(lambda x: PriceLearning(tau_u=5 * x)),
    "solve AmadorWeill, times": (113, lambda n, x: AmadorWeill(x).compare(np.arange(n) / 7)),
    "solve Copeland, horizon": (7, lambda n, x: Copeland(0.35 * x, discount=0.9, horizon=n).compare()),
    "solve Cascade, periods": (53, lambda n, x: herding.Cascade.binary(0.7 * x).market(n)),
    "solve PlannedCascade, periods": solve_row(lambda x: herding.PlannedCascade(0.7 * x)),
    "solve WaitingGame, agents": (21, lambda n, x: herding.WaitingGame(n, 0.5 * x).market()),
    "solve LinearModel, variables": (3, lambda n, x: adaptive.LinearModel(x, np.eye(n) / 2, 0.2, timing="lagged").e_stability()),
    "solve QRE, actions": (7, lambda n, x: games.QRE(10 * x).solve(game(n))),
    "solve CognitiveHierarchy, actions": (7, lambda n, x: games.CognitiveHierarchy(x).solve(game(n))),
    "solve replicator, actions": (3, lambda n, x: games.replicator(game(n), times=np.linspace(0, 9 * x, 50))),
    "solve network diagnosis, agents": (10_007, lambda n, x: society(n, x).diagnose()),
    "solve network rates, agents": (101, lambda n, x: society(n, x).rates()),
    "solve centrality, agents": (10_007, lambda n, x: networks.centrality(graph(n))),
    "gradient Vives, patience": (20, lambda n, x: GRADIENT(vives(x).replace(discount=1 - 1 / n))),
    "gradient BurguetVives, patience": (20, lambda n, x: GRADIENT(BurguetVives(x, discount=1 - 1 / n))),
    "gradient Copeland, horizon": (7, lambda n, x: GRADIENT(Copeland(0.35 * x, discount=0.9, horizon=n))),
    "gradient Monte Carlo in jit, paths": (10_007, lambda n, x: jitted_monte_carlo(n, jax.grad)(vives(x))),
    "optimize Vives, starts": (2, lambda n, x: jl.optimize(loss, Vives(x), "tau_u", starts=n, maximize=True)),
    "sweep Vives, points": (307, lambda n, x: sweep(loss, Vives(x), "tau_u", 1, 99, n)),
    "sweep BurguetVives, points": (31, lambda n, x: sweep(loss, BurguetVives(x), "tau_u", 1, 99, n)),
    "sweep AmadorWeill, points": (31, lambda n, x: sweep(loss, AmadorWeill(x), "tau_u", 1, 99, n)),
    "sweep Copeland, points": (307, lambda n, x: sweep(loss, Copeland(noise_width=x), "prior", 0.2, 0.6, n)),
    "sweep stability map, points": (31, lambda n, x: adaptive.NewKeynesian(kappa=x / 40).stability_map(np.arange(n) / n, np.arange(31))),
    "simulate Vives, paths": (100_003, lambda n, x: mc(vives(x), n)),
    "simulate Vives in jit, paths": (100_003, lambda n, x: jitted_monte_carlo(n, jax.jit)(vives(x))),
    "simulate Vives with quantiles, paths": (100_003, lambda n, x: mc(vives(x), n, record="error", quantiles=[0.1])),
    "simulate Vives and keep, paths": (10_007, lambda n, x: jl.simulate(vives(x), n, 77)),
    "simulate Copeland, paths": (100_003, lambda n, x: mc(Copeland(0.35 * x, horizon=10), n, 10)),
    **{f"simulate {name}, paths": herding_row(name) for name in ("Cascade", "ChamleyGale", "RepeatedActions")},
    **{f"simulate cobweb with {k} regressors, paths": cobweb_row(k) for k in (1, 5, 20)},
    "simulate one cobweb path, periods": (10**6, lambda n, x: jl.simulate(adaptive.Cobweb(x), 1, n, record="beliefs")),
    "simulate NewKeynesian, paths": (1003, lambda n, x: mc(adaptive.NewKeynesian(x + 0.5).linear(sigma=0.1), n, record="y")),
    "simulate linear network, agents": (100_000, lambda n, x: mc(society(n, x), 1, 100)),
    "simulate log-linear network, agents": (10_007, lambda n, x: mc(society(n, x, rule=networks.LogLinear()), 3)),
    "simulate a Bayesian observer, agents": (1003, lambda n, x: mc(society(n, x, rule=networks.Bayes()), 67, record="mean_belief")),
    **{f"simulate {k} agents and every output, paths": (1003, lambda n, x, k=k: mc(society(k, x), n)) for k in (9, 101)},
    **{f"simulate {k} players, paths": median_row(k) for k in (9, 27)},
    "simulate beauty contest, paths": (31, lambda n, x: games.Play(games.BeautyContest(27), games.EWA(lam=x)).frequencies(n, 20)),
    "simulate rematching, paths": (1003, lambda n, x: games.Play(game(3), games.EWA(lam=x), 10, "random").frequencies(n, 20)),
    "fit EWA, pairs": fit_row(games.EWA()),
    "fit SelfTuningEWA, pairs": fit_row(games.SelfTuningEWA()),
    "fit SophisticatedEWA, pairs": (7, fit_row(games.SophisticatedEWA())[1]),
    "fit QRE, pairs": fit_row(games.QRE()),
    "fit CognitiveHierarchy, pairs": fit_row(games.CognitiveHierarchy()),
    "fit two latent classes, pairs": fit_row(jl.LatentClasses([games.EWA(), games.EWA()])),
    "fit bootstrap, draws": (21, lambda n, x: fitted(31).bootstrap(n, seed=int(100 * x))),
    "fit LogitCascade, rounds": (307, lambda n, x: jl.fit(herding.LogitCascade(x), urns(n))),
    "fit Forecaster, dates": (307, lambda n, x: jl.fit(adaptive.Forecaster(slope=x), survey(n))),
    "read CSV panel, pairs": (1003, lambda n, x: games.read_panel(lab_file(n, ".csv"), HUNT, **KEYS)),
    "read Excel panel, pairs": (31, lambda n, x: games.read_panel(lab_file(n, ".xlsx"), HUNT, **KEYS)),
    "read edges, agents": (10_007, lambda n, x: networks.read_edges(edge_file(n))),
    "read nfg, actions": (31, lambda n, x: games.read_nfg(nfg_file(n))),
    "save and load NetCDF, paths": (1003, lambda n, x: (kept(n).save("x.nc"), jl.load("x.nc"))),
    "save CSV, paths": (101, lambda n, x: kept(n).save("x.csv")),
    "save a network's statistics, agents": (10_007, lambda n, x: mc(society(n, x), 1, 2).save("x.nc")),
    "plot paths, paths": (1003, lambda n, x: plotted(kept(n))),
    "shell solve, periods": (113, lambda n, x: shell(f"solve vives tau_u={x} --periods {n} --json")),
    "shell simulate, paths": (100_003, lambda n, x: shell(f"simulate cobweb mu={x} --paths {n}")),
    "shell sweep, points": (3001, lambda n, x: shell(f"sweep vives tau_u={x}:9:{n} --out x.csv")),
    "shell fit, pairs": (31, lambda n, x: shell(f"fit {lab_file(n, '.csv')} --game 3,0;2,2 --actions in,out --subject id --period round --choice choice --group pair --model qre")),
}  # fmt: skip


def measure(name):
    size, call = ROWS[name]

    def seconds(n, x):
        start = time.perf_counter()
        jax.block_until_ready(call(n, x))
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        warnings.simplefilter("ignore")
        first, small, _, large = (seconds(size * k, x) for k in (1, 10) for x in (1.0, 1.01))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{name:46}{size:>10,}{first:9.2f}{1e3 * small:11.1f}{1e3 * large:11.1f}{peak:9.2f}"


def main(words):
    print(f"{'':46}{'size':>10}{'first s':>9}{'later ms':>11}{'10x ms':>11}{'GiB':>9}")
    for name in (x for x in ROWS if not words or any(word in x for word in words)):
        code = f"import survey; print(survey.measure({json.dumps(name)}), flush=True)"
        options = {"cwd": Path(__file__).parent, "env": os.environ | {"MPLBACKEND": "agg"}}
        subprocess.run([sys.executable, "-c", code], **options)


if __name__ == "__main__":
    main(sys.argv[1:])
