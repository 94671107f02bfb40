"""The manual's examples run, and its models give what SciPy finds from their equations alone."""

import numpy as np
import pytest
import scipy.optimize
from helpers import close
from pages import ROOT, run_page


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{x}.md"
            for x in "adoption estimation gaussian large-runs results simulation solvers".split()
        ),
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "jl" in run_page(page)


@pytest.fixture(scope="module")
def own():
    return run_page("docs/own-models.md")


def relative_loss(loss, moved, private, start=1.0, dates=420, chosen=150):
    """By direct search over the first weights; later ones matter too little to be chosen."""

    def total(weights):
        tau, value = start, 0
        for t in range(dates):
            a = weights[t] if t < len(weights) else private(tau)
            tau, value = moved(tau, a), value + 0.95**t * loss(tau, a)
        return value

    shape = (chosen, *np.shape(private(start)))
    scale = (0.95 ** (-np.arange(chosen) / 2)).repeat(np.prod(shape) // chosen)

    def with_slope(x):
        # The complex step gives every partial derivative at once, to rounding.
        trials = (x * scale)[:, None] + 1e-30j * np.diag(scale)
        values = total(trials.reshape(*shape, -1))
        return values[0].real, values.imag * 1e30

    best = scipy.optimize.minimize(with_slope, 0.2 / scale, jac=True, method="L-BFGS-B", tol=1e-14)
    return 1 - best.fun / total([])


def drifting(rho=0.95, tau_u=5.0):
    return relative_loss(
        lambda tau, a: (1 - a) ** 2 / tau + 2 * a**2,
        lambda tau, a: 1 / (rho**2 / (tau + tau_u * a**2) + 0.1),
        lambda tau: 0.5 / (0.5 + tau),
        chosen=420,
    )


def two_types(expert=2.0, tau_u=5.0):
    return relative_loss(
        lambda tau, a: (
            0.2 * ((1 - a[0]) ** 2 / tau + a[0] ** 2 / expert)
            + 0.8 * ((1 - a[1]) ** 2 / tau + 5 * a[1] ** 2)
        ),
        lambda tau, a: tau + tau_u * (0.2 * a[0] + 0.8 * a[1]) ** 2,
        lambda tau: np.array([expert / (expert + tau), 0.2 / (0.2 + tau)]),
        chosen=300,
    )


def check_peak(found, independent):
    tau_u = float(found.model.tau_u)
    close(found.value, independent(tau_u=tau_u), rtol=1e-6)
    assert max(independent(tau_u=0.95 * tau_u), independent(tau_u=1.05 * tau_u)) < found.value


@pytest.mark.slow
def test_a_drifting_fundamental(own):
    close(own["drifting_grid"].sel(rho=0.95, tau_u=5), drifting(), rtol=1e-6)
    close(own["drifting_grid"].sel(rho=0.5, tau_u=25), drifting(0.5, 25), rtol=1e-5)
    close(own["drifting_slope"], (drifting(0.9501) - drifting(0.9499)) / 2e-4, rtol=1e-5)
    check_peak(own["drifting_worst"], drifting)
    falling = own["Drifting"](tau_theta=50).planner()
    assert (np.diff(falling.state[:10]) < 0).all()
    assert falling.optimality == "global"


@pytest.mark.slow
def test_two_types_of_agent(own):
    close(own["types_grid"], [two_types(x) for x in (1, 2, 4)], rtol=1e-6)
    close(own["types_slope"][0], (two_types(2.001) - two_types(1.999)) / 2e-3, rtol=1e-4)
    check_peak(own["types_worst"], two_types)
    assert 1 < own["types"].planner().control[0, 0] < 3


def test_every_page_is_listed_in_the_readme():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if page.name not in readme] == []
