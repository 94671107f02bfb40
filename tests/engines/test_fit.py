"""`fit` and what follows it, on models whose answers are known in closed form."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
import scipy.optimize
import scipy.stats
from helpers import close, compilations

import jaxlearn as jl
from jaxlearn.estimation.surface import Surface

CLUSTERS, PERIODS = 40, 6


class Sample(jl.Data):
    x: jax.Array
    y: jax.Array
    """`[cluster, period]`, and NaN where it is not scored."""

    @property
    def n_obs(self):
        return int(np.isfinite(self.y).sum())

    def first_periods(self, periods):
        return Sample(self.x, np.where(np.arange(PERIODS) < periods, self.y, np.nan))


class Line(jl.Likelihood):
    level: jl.Real = jl.parameter(0, "(-inf, inf)", "intercept")
    slope: jl.Real = jl.parameter(0, "[0, inf)", "slope")
    extra: jl.Real = jl.parameter(0, "(-inf, inf)", "a second intercept")
    idle: jl.Real = jl.parameter(0.5, "[0, 1]", "has no effect")
    sd: jl.Real = jl.parameter(1, "(0, inf)", "noise")
    estimated = ("level", "slope", "sd")

    def subject_log_likelihood(self, data):
        errors = jnp.nan_to_num(data.y) - self.level - self.extra**3 - self.slope * data.x
        terms = jax.scipy.stats.norm.logpdf(errors, scale=self.sd)
        return jnp.where(jnp.isnan(data.y), 0, terms).sum(1)

    def sample(self, data, seed):
        noise = np.random.default_rng(seed).normal(size=data.y.shape)
        return Sample(data.x, self.level + self.slope * data.x + self.sd * noise)


def sample(slope=0.5, unit=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(CLUSTERS, PERIODS)) + rng.normal(size=(CLUSTERS, 1))
    return Sample(
        x * unit, 2 + slope * x + rng.normal(size=x.shape) + rng.normal(size=(CLUSTERS, 1))
    )


def least_squares(data, weights=1.0):
    kept = np.isfinite(data.y)
    root = np.sqrt(np.broadcast_to(np.reshape(weights, (-1, 1)), kept.shape)[kept])
    design = np.c_[np.ones(kept.sum()), data.x[kept]] * root[:, None]
    beta, squares = np.linalg.lstsq(design, data.y[kept] * root)[:2]
    return *beta, np.sqrt(squares[0] / (root**2).sum())


DATA = sample()


@pytest.fixture(scope="module")
def line():
    return jl.fit(Line(), DATA)


def test_estimates_and_both_kinds_of_error_match_least_squares(line):
    level, slope, sd = least_squares(DATA)
    close(list(line.estimates.values()), [level, slope, sd])
    close(line.model.slope, slope)
    n = CLUSTERS * PERIODS
    close(line.log_likelihood, -n / 2 * (np.log(2 * np.pi * sd**2) + 1))
    assert (line.n_obs, line.n_clusters, line.converged) == (n, CLUSTERS, True)
    close([line.aic, line.bic], np.array([6, 3 * np.log(n)]) - 2 * line.log_likelihood)
    assert line.starts_agreeing == len(line.start_values) == 9

    design = np.stack([np.ones_like(DATA.x), DATA.x], -1)
    bread = np.linalg.inv(np.einsum("gti,gtj->ij", design, design))
    scores = np.einsum("gti,gt->gi", design, DATA.y - level - slope * DATA.x)
    sandwich = bread @ scores.T @ scores @ bread * CLUSTERS / (CLUSTERS - 1)
    close(line.covariance[:2, :2], sandwich, rtol=1e-6)
    close(line.stderr["slope"], np.sqrt(sandwich[1, 1]), rtol=1e-6)
    classical = jl.fit(Line(), DATA, errors="classical", starts=1).stderr
    close(list(classical.values()), [*sd * np.diag(bread) ** 0.5, sd / (2 * n) ** 0.5], rtol=1e-6)
    close(list(line.classical_stderr.values()), list(classical.values()), rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-7, 1e-3, 1e4, 1e7])
def test_units_do_not_matter_and_new_data_compile_nothing(line, unit):
    with compilations() as seen:
        found = jl.fit(Line(slope=1), sample(unit=unit), starts=1)
    close(found.model.slope * unit, line.model.slope, rtol=1e-7)
    close(found.stderr["slope"] * unit, line.stderr["slope"], rtol=1e-5)
    assert not seen


def test_a_bound_is_reached_exactly_and_has_no_error(line):
    falling = sample(slope=-1)
    found = jl.fit(Line(slope=1), falling)
    assert found.model.slope == 0
    assert found.active_bounds == ("slope",)
    assert np.isnan(found.stderr["slope"])
    close(found.classical_stderr["level"], falling.y.std() / np.sqrt(falling.n_obs), rtol=1e-6)
    assert jl.fit(Line(), DATA, bounds={"level": (None, 1.3)}).model.level == 1.3


def test_directions_that_are_not_identified(line):
    with pytest.warns(RuntimeWarning) as caught:
        found = jl.fit(Line(extra=1), DATA, ["level", "extra", "idle", "slope", "sd"], starts=1)
    assert {str(x.message) for x in caught} == {
        "The data do not identify idle.",
        "The data do not tell level and extra apart.",
    }
    assert set(found.unidentified) == {("idle",), ("level", "extra")}
    assert np.isnan([found.stderr[name] for name in ("level", "extra", "idle")]).all()
    close(found.stderr["slope"], line.stderr["slope"], rtol=1e-5)


class Wells(jl.Model):
    """Maxima near x = -1 and, higher, near 1 when tilted; a saddle at the origin when not."""

    x: jl.Real = jl.parameter(0, "[-2, 2]", "")
    y: jl.Real = jl.parameter(0, "[-2, 2]", "")

    def log_likelihood(self, tilt):
        return -((self.x**2 - 1) ** 2) - (self.y - self.x) ** 2 / 2 + tilt * self.x


def test_saddles_local_maxima_and_the_step_limit():
    level, tilted = {"errors": "classical", "data": np.zeros(1)}, np.array([0.1])
    close(abs(jl.fit(Wells(), starts=1, **level).model.x), 1)
    assert jl.fit(Wells(-1, -1), tilted, starts=1, errors="classical").model.x < 0
    best = jl.fit(Wells(-1, -1), tilted, errors="classical")
    close(best.model.x, np.roots([-4, 0, 4, 0.1]).max())
    assert 0 < best.starts_agreeing < 9
    with pytest.warns(RuntimeWarning, match="too few"):
        assert np.isnan(jl.fit(Wells(), tilted, errors="clustered").stderr["x"])
    with pytest.raises(jl.ConvergenceError, match="limit of 1 steps"):
        jl.fit(Line(level=1e4), DATA, starts=1, steps=1)
    stopped = jl.fit(Line(level=1e4), DATA, starts=1, steps=1, throw=False)
    assert not stopped.converged
    with pytest.raises(jl.ConvergenceError):
        stopped.bootstrap()


class Logit(jl.Model):
    beta: jl.Real = jl.parameter([0.0, 0.0], "(-inf, inf)", "coefficients")

    def log_likelihood(self, data):
        return jax.nn.log_sigmoid((2 * data["y"] - 1) * (self.beta[0] + self.beta[1] * data["x"]))


def test_a_data_frame_a_vector_and_perfect_prediction():
    x, y = np.repeat([0.0, 1.0], 10), np.r_[[1] * 2, [0] * 8, [1] * 7, [0] * 3]
    frame = pandas.DataFrame({"x": x, "y": y, "note": "text"})
    found = jl.fit(Logit(), frame)
    close(found.estimates["beta"], [np.log(2 / 8), np.log(7 / 3 * 8 / 2)])
    close(found.classical_stderr["beta"][1], np.sqrt(1 / 2 + 1 / 8 + 1 / 7 + 1 / 3), rtol=1e-6)
    assert found.labels == ("beta[0]", "beta[1]")
    for separated in (x, np.maximum(x, y)):
        with pytest.raises(jl.ConvergenceError, match="perfectly predicted"):
            jl.fit(Logit(), frame.assign(y=separated.astype(int)))
    with pytest.raises(jl.InputError, match="cluster 3 has log likelihood nan"):
        jl.fit(Logit(), frame.assign(x=np.where(np.arange(20) == 3, np.nan, x)))

    # A resample with no success at x = 0, or no failure at x = 1, has no maximum.
    with pytest.warns(RuntimeWarning, match="failed"):
        again = found.bootstrap(60)
    picks = [np.random.default_rng([0, draw]).integers(20, size=20) for draw in range(60)]
    separate = [len(set(2 * x[p] + y[p])) < 4 for p in picks]
    assert list(np.isnan(again.draws["beta[1]"])) == separate
    assert again.failed == sum(separate) > 0


def test_the_bootstrap_refits_resampled_clusters_and_compiles_nothing(line):
    with compilations() as seen:
        again = line.bootstrap(50, seed=3)
    assert not seen
    picks = (np.random.default_rng([3, i]).integers(CLUSTERS, size=CLUSTERS) for i in range(50))
    exact = np.array([least_squares(DATA, np.bincount(x, minlength=CLUSTERS)) for x in picks])
    close(np.transpose(list(again.draws.values())), exact, atol=1e-3 * line.stderr["slope"])
    close(again.interval(0.9)["slope"], np.quantile(exact[:, 1], [0.05, 0.95]), rtol=1e-3)
    assert again.failed == 0
    assert "50 refits" in repr(again)
    assert again.plot().get_xlabel() == "Quantile"


def test_simulate_and_refit():
    again = jl.fit(Line(), DATA, starts=1).recover(60)
    assert 0.85 <= again.coverage["slope"] <= 1
    assert abs(again.mean["slope"] - again.model.slope) < 4 * again.stderr["slope"] / 60**0.5
    assert "coverage" in repr(again)


def test_the_profile_likelihood(line):
    def exact(slope):
        return -DATA.n_obs / 2 * (np.log(2 * np.pi * (DATA.y - slope * DATA.x).var()) + 1)

    found = line.profile("slope")
    close(found.log_likelihood, [exact(x) for x in found.values])
    ends = [
        scipy.optimize.brentq(
            lambda x: line.log_likelihood - exact(x) - 1.9207294, line.model.slope, far
        )
        for far in (-5, 5)
    ]
    close(found.interval, ends, rtol=1e-3)
    assert np.isnan(line.profile("slope", [float(line.model.slope) + 0.01]).interval).all()
    assert found.plot().get_xlabel() == "slope"


def test_holding_out_clusters_and_periods(line):
    def scores(level, slope, sd):
        return scipy.stats.norm.logpdf(DATA.y, level + slope * DATA.x, sd)

    out = line.holdout(0.3)
    held = out.cluster_log_likelihood != 0
    assert held.sum() == 12
    close(out.log_likelihood, scores(*least_squares(DATA, 1.0 * ~held))[held].sum())
    late = line.holdout(after=4)
    close(late.log_likelihood, scores(*least_squares(DATA.first_periods(4)))[:, 4:].sum())
    assert "held out" in repr(late)


def test_likelihood_ratios_inside_and_on_a_bound_and_vuong():
    data = sample(slope=0.1)
    full = jl.fit(Line(), data, starts=1)
    flat, fixed = (jl.fit(Line(slope=x), data, ["level", "sd"], starts=1) for x in (0, 0.3))
    ratios = [data.n_obs * np.log((data.y - x * data.x).var() / full.model.sd**2) for x in (0, 0.3)]
    close(jl.lr_test(fixed, full).p_value, scipy.stats.chi2.sf(ratios[1], 1), rtol=1e-6)
    on_bound = jl.lr_test(full, flat)
    close(on_bound.statistic, ratios[0], rtol=1e-6)
    close(on_bound.p_value, scipy.stats.chi2.sf(ratios[0], 1) / 2, rtol=1e-6)
    assert abs(jl.lr_test(flat, full, draws=60).p_value - on_bound.p_value) < 0.15
    assert "not identified" in jl.lr_test(flat, fitted_with_idle(data), draws=3).method

    gaps = flat.cluster_log_likelihood - fixed.cluster_log_likelihood
    close(jl.vuong(flat, fixed).statistic, scipy.stats.ttest_1samp(gaps, 0).statistic)
    with pytest.raises(jl.InputError, match="different data"):
        jl.vuong(flat, jl.fit(Line(), DATA, starts=1))
    with pytest.raises(jl.InputError, match="neither nests"):
        jl.lr_test(flat, fixed)
    with pytest.raises(jl.InputError, match="not a special case"):
        jl.lr_test(jl.fit(Line(extra=1), data, ["level", "sd"], starts=1), full)


def fitted_with_idle(data):
    with pytest.warns(RuntimeWarning):
        return jl.fit(Line(extra=0), data, ["level", "extra", "idle", "slope", "sd"], starts=1)


def test_latent_classes_match_expectation_maximisation(tmp_path):
    rng = np.random.default_rng(1)
    y = rng.choice([-2.0, 0.0, 3.0], (CLUSTERS, 1), p=[0.25, 0.6, 0.15]) + rng.normal(
        size=DATA.y.shape
    )
    data = Sample(DATA.x, y)
    found = jl.fit(jl.LatentClasses([Line()] * 3, common="sd"), data, ["level", "sd"])
    weights, levels, sd = np.full(3, 1 / 3), np.array([0.0, -2, 3]), 1
    for _ in range(200):
        joint = weights * scipy.stats.norm.pdf(y[..., None], levels, sd).prod(1)
        posterior = joint / joint.sum(1, keepdims=True)
        weights, levels = posterior.mean(0), y.mean(1) @ posterior / posterior.sum(0)
        sd = np.sqrt((posterior * ((y[..., None] - levels) ** 2).mean(1)).sum() / CLUSTERS)
    order = np.argsort(-weights)
    close(found.model.weights, weights[order], rtol=1e-6)
    close([x.level for x in found.model.classes], levels[order], rtol=1e-6)
    close([x.sd for x in found.model.classes], sd, rtol=1e-6)
    close(found.model.posterior(data), posterior[:, order], atol=1e-6)
    assert found.n_parameters == 6
    # The classes barely overlap, so a weight's error is nearly that of a sample share.
    share = weights[order][1]
    close(found.classical_stderr["weights[1]"], np.sqrt(share * (1 - share) / CLUSTERS), rtol=0.1)
    found.save(tmp_path / "fit.nc")
    close(
        jl.load(tmp_path / "fit.nc")["stderr"].sel(parameter="weights[1]"),
        found.stderr["weights[1]"],
    )


def test_tables_keep_labels_as_text(line, tmp_path):
    bound = jl.fit(Line(), sample(slope=-1), starts=1)
    both = jl.table({"=1+1": line, r"<b>50% & \input{x}_1": bound})
    assert f"({line.stderr['slope']:.3f})" in str(both)
    assert "(bound)" in str(both)
    assert "<b>" not in both._repr_html_()
    assert r"\textless{}b\textgreater{}50\% \& \textbackslash{}input\{x\}\_1" in both.to_latex()
    both.save(tmp_path / "table.csv")
    read = pandas.read_csv(io.StringIO((tmp_path / "table.csv").read_text()), index_col=0)
    close(read.loc["slope stderr", "'=1+1"], line.stderr["slope"])
    both.save(tmp_path / "table.tex")
    assert (tmp_path / "table.tex").read_text() == both.to_latex()
    assert list(jl.table([line, bound]).fits) == ["(1) Line", "(2) Line"]
    assert list(line.to_pandas().index) == ["level", "slope", "sd"]
    assert line.plot().get_xlabel() == "Start"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free": ["slop"]}, "Did you mean 'slope'"),
        ({"errors": "robust"}, "clustered, classical"),
        ({"bounds": {"slope": (-2, -1)}}, "no room"),
        ({"starts": 0}, "starts must be"),
        ({"starts": [{"idle": 1}]}, "starts must be"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(jl.InputError, match=message):
        jl.fit(Line(), DATA, **options)


def test_a_maximum_at_a_jump_is_reached_in_few_evaluations(monkeypatch):
    class Cliff(jl.Likelihood):
        x: float = jl.parameter(0.1, "[0, 1]", "")

        def subject_log_likelihood(self, data):
            return jnp.where(self.x < 0.637, data * self.x, -1.0)

        def has_jumps(self):
            return True

    calls, evaluate = [], Surface.__call__
    monkeypatch.setattr(Surface, "__call__", lambda *xs: calls.append(1) or evaluate(*xs))
    found = jl.fit(Cliff(), np.linspace(1, 2, 20), starts=1)
    assert 0.637 - 1e-9 < found.model.x < 0.637
    assert len(calls) < 350


def test_shares_of_the_data_may_be_smaller_than_the_whole():
    class Halves(jl.Data):
        y: jax.Array
        n_obs = 80

        def shares(self, count):
            return [Halves(half) for half in np.split(self.y, 2, 1)]

    class Mean(jl.Likelihood):
        centre: float = jl.parameter(0.0, "(-inf, inf)", "")

        def subject_log_likelihood(self, data):
            return -((data.y - self.centre) ** 2).sum(1) / 2

    y = np.random.default_rng(0).normal(3, 1, (20, 4))
    close(jl.fit(Mean(), Halves(y)).model.centre, y.mean(), rtol=1e-7)
