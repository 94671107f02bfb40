"""Cases are ordered as (prior, signal_accuracy, noise_width, discount, horizon)."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from helpers import close, difference

import jaxlearn as jl
from jaxlearn.adoption import Copeland, plot_beliefs

REGIMES = ("market", "pareto_planner", "planner")
A, B, C = Copeland(0.3, 0.8, 0.6), Copeland(0.32, 0.95, 0.7, 0.95, 4), Copeland(0.45, 0.7, 0.1)


def play(model, policy):
    """Masses, revelation and firm values straight from the timing, one state at a time."""
    p, horizon = float(model.signal_accuracy), model.horizon
    widths, reveal = np.broadcast_to(model.noise_width, horizon), []
    masses = [np.outer([1, 1], np.arange(1 - horizon, horizon) == 0) * 1.0]
    chance = np.array([[1 - p], [p]])
    for t in range(horizon):
        adopters = policy[t] * masses[t]
        reveal.append(min(1, (p - 0.5) * adopters.sum() / (2 * widths[t])))
        arrivals = chance * np.roll(adopters, 1, 1) + (1 - chance) * np.roll(adopters, -1, 1)
        masses.append(masses[t] - adopters + arrivals)
    value, informed, values = np.zeros_like(masses[0]), np.zeros((2, 1)), []
    for t in reversed(range(horizon)):
        ahead = reveal[t] * informed + (1 - reveal[t]) * value
        tried = chance * np.roll(ahead, -1, 1) + (1 - chance) * np.roll(ahead, 1, 1)
        discount = float(model.discount)
        value = policy[t] * (chance + discount * tried) + (1 - policy[t]) * (0.5 + discount * ahead)
        informed = np.array([[0.5], [p]]) + discount * informed
        values.insert(0, value[0] + np.asarray(model.beliefs()) * (value[1] - value[0]))
    return np.array(masses[:-1]), np.array(reveal), np.array(values)


@pytest.mark.parametrize(
    ("model", "low", "high", "cutoff", "welfare", "planned"),
    [
        (Copeland(), [1, 0.3, 0.09], [1, 0.7, 0.49], 0.4411764706, 1.589, 1.589),
        (Copeland(noise_width=0.3), [0.9318181818, 0.3136363636, 0.09409090909], [0.9318181818, 0.6863636364, 0.4804545455], 0.45, 1.623181818, 1.6276),
        (Copeland.table_2(), [0.9388029811, 0.3428379132, 0.1028513740], [0.9388029811, 0.7183591057, 0.5028513740], 0.4416865172, 1.620367942, 1.6245),
    ],
)  # fmt: skip
def test_copelands_example(model, low, high, cutoff, welfare, planned):
    market = model.market()
    close([*market.adoption_low, *market.adoption_high, market.welfare], [*low, *high, welfare])
    close(market.cutoff[1:], [cutoff, 0.5])
    close(market.belief, [0.1306451613, 0.2596153846, 0.45, 0.65625, 0.8166666667])
    for best in (model.planner(), model.pareto_planner(), model.pareto_planner(nested=True)):
        close(
            [*best.adoption_low, *best.adoption_high, best.welfare],
            [1, 0.3, 0.09, 1, 0.7, 0.49, planned],
        )


def test_the_preset_gives_table_2_and_footnote_2():
    market = Copeland.table_2().market()
    close(
        np.round([market.adoption_low, market.adoption_high], 2),
        [[0.94, 0.34, 0.1], [0.94, 0.72, 0.5]],
    )
    close(market.reveal[:2], [0.6258686541, 0.1768661698])

    def excess(model):
        market, best = model.market(), model.pareto_planner()
        return jnp.array(
            [market[x][1:] - best[x][1:] for x in ("adoption_low", "adoption_high")]
        ).min()

    priors = np.arange(430, 470) / 1000
    over = jl.sweep(excess, Copeland.table_2(), prior=priors) > 1e-12
    assert priors[over].tolist() == (np.arange(442, 457) / 1000).tolist()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (A, [0, 1.5, 0.5099637490, 1.520957050, 0.6247048830, 1.521646001]),
        (B, [0.6382019029, 2.059790160, 0.8640209405, 2.072812911, 0.8675136037, 2.073066275]),
        (C, [0.3106060606, 1.623181818, 0.5, 1.67, 0.5, 1.67]),
        (Copeland(0.35, 0.7, 0.6, 0.95, 10), [0.6887634978, 4.293110499, 1, 4.306834996, 1, 4.307028157]),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_reference_cases_and_their_tables(model, expected):
    solutions = [getattr(model, regime)() for regime in REGIMES]
    close([x for s in solutions for x in (s.adoption_low[0], s.welfare)], expected)
    within = abs(np.arange(1 - model.horizon, model.horizon)) <= np.arange(model.horizon)[:, None]
    for solution in solutions:
        masses, reveal, values = play(model, np.asarray(solution.policy))
        close(np.stack([solution.mass_low, solution.mass_high], 1), masses)
        close(solution.reveal, reveal)
        close(solution.value, within * values)
        assert solution.residual < 1e-10


@pytest.mark.slow
def test_two_hundred_periods():
    model = Copeland(0.25, 0.6, 0.5, 0.99, 200)
    both = model.compare()
    close([both.market.adoption_low[0], both.market.welfare], [0.1570499887, 44.85773359])
    close([both.planner.adoption_low[0], both.planner.welfare], [1, 45.15143102])
    assert "cutoff" not in both.market.to_xarray()


@pytest.mark.slow
def test_the_pareto_planner_says_when_it_does_not_settle():
    with pytest.raises(jl.ConvergenceError, match="does not settle"):
        Copeland(0.46, 0.56, 0.11, 0.9, 6).pareto_planner()
    close(A.pareto_planner(nested=True).adoption_low[0], 0.624705, atol=5e-7)
    with pytest.raises(jl.InputError, match="stepwise"):
        B.pareto_planner(nested=True)


@pytest.mark.parametrize("model", [A, C, Copeland(noise_width=6), Copeland(0.4, 0.75, 0.15, 0.8)])
@pytest.mark.slow
def test_no_policy_beats_the_planners(model):
    def loss(shares):
        policy = np.zeros((3, 5))
        policy[0, 2], policy[1, 1:4], policy[2] = shares[0], shares[1:], model.beliefs() > 0.5
        return -play(model, policy)[2][0, 2]

    starts = itertools.product([0.2, 0.9], repeat=2)
    options = {"method": "Powell", "bounds": [(0, 1)] * 4, "tol": 1e-10}
    best = min(scipy.optimize.minimize(loss, [a, b, b, 1], **options).fun for a, b in starts)
    assert -1e-12 < model.planner().welfare + best < 1e-6
    if model.noise_width == 6:  # where nobody adopting is a false maximum
        close(model.planner().welfare, 1.548959, atol=5e-7)


@pytest.mark.slow
def test_participation():
    slack = B.planner().participation_slack
    close(slack[:2], [B.planner().welfare - B.market().welfare, -0.002227646621])
    assert "participation slack: -0.00222765" in repr(B.compare())
    assert (B.pareto_planner().participation_slack > -1e-12).all()


def test_reference_derivatives():
    def outcomes(model):
        return jnp.array([model.market().adoption_low[0], model.market().welfare])

    slopes = jax.jacrev(outcomes)(Copeland.table_2())
    close(
        [slopes.prior, slopes.signal_accuracy],
        [[8.460630, 1.342188], [-2.722530, 0.902956]],
        atol=5e-7,
    )


def summary(model, regime):
    found = model.pareto_planner(True) if regime == "nested" else getattr(model, regime)()
    extra = {"market": "cutoff", "planner": "participation_slack"}.get(regime, "reveal")
    return jnp.concatenate([found.adoption_high, found.welfare[None], getattr(found, extra)[:2]])


@pytest.mark.parametrize("regime", [*REGIMES, "nested"])
@pytest.mark.slow
def test_derivatives_match_differences_inside_and_on_the_kink(regime):
    slopes = jax.jit(jax.jacrev(summary), static_argnums=1)
    for model in (Copeland(0.32, 0.85, 0.6, 0.97), C.replace(discount=0.97)):
        found = slopes(model, regime)
        for name in ("prior", "signal_accuracy", "noise_width", "discount", "safe_output"):
            expected = difference(lambda m: summary(m, regime), model, name)
            close(getattr(found, name), expected, rtol=1e-6, atol=1e-7)


@pytest.mark.slow
def test_second_derivatives():
    def share(prior):
        return B.replace(prior=prior).planner().adoption_low[0]

    bend = (share(0.3201) - 2 * share(0.32) + share(0.3199)) / 1e-8
    close(jax.jit(jax.jacfwd(jax.jacfwd(share)))(0.32), bend, rtol=1e-4)


@pytest.mark.slow
def test_properties_over_wide_ranges():
    rng = np.random.default_rng(0)
    draws = rng.uniform([0.05, 0.51, 0.05, 0.3, 0.02], [0.7, 0.98, 3, 1, 0.98], (200, 5))

    def solve(x):
        safe = 1 - x[1] + x[4] * (2 * x[1] - 1)
        model = Copeland(*x[:4], 10, safe)
        rescaled = Copeland(x[0], x[1], 1e3 * x[2], x[3], 10, 7 + 1e3 * safe, 1007, 7)
        informed = (safe + x[0] * model.gains()[1]) * (x[3] ** jnp.arange(10)).sum()
        market = model.market()
        return (
            market,
            model.pareto_planner(),
            model.planner(),
            informed,
            market.cutoff,
            rescaled.market(),
        )

    market, pareto, best, informed, cutoff, rescaled = jax.device_get(
        jax.jit(jax.vmap(solve))(draws)
    )
    assert max(market.residual.max(), best.residual.max()) < 1e-10
    settled = pareto.converged
    assert settled.mean() > 0.9
    assert np.isnan(pareto.welfare[~settled]).all()
    ladder = np.array(
        [market.welfare, np.where(settled, pareto.welfare, market.welfare), best.welfare, informed]
    )
    assert (np.diff(ladder, axis=0) > -1e-12).all()
    for found in (market, best):
        close([found.mass_low.sum(-1), found.mass_high.sum(-1)], 1)
        assert (found.adoption_high >= found.adoption_low - 1e-12).all()
    close(cutoff[:, -1], draws[:, 4])
    assert (cutoff <= cutoff[:, -1:] + 1e-12).all()
    gap = np.asarray(jax.vmap(lambda m: m.beliefs())(market.model))[:, None] - cutoff[..., None]
    clear = (market.mass_low > 0) & (abs(gap) > 1e-9)
    assert (market.policy[clear] == (gap[clear] > 0)).all()
    close(rescaled.adoption_high, market.adoption_high, atol=1e-9)


@pytest.mark.slow
def test_limits():
    for model in (Copeland(0.55, discount=0), Copeland(0.5, horizon=1)):
        for regime in REGIMES:
            found = getattr(model, regime)()
            occupied = found.mass_low > 0
            assert (found.policy == (found.belief > 0.5))[occupied].all()

    def bandit(belief, left):
        if not left:
            return 0
        up = 0.7 * belief + 0.3 * (1 - belief)
        after = up * bandit(0.7 * belief / up, left - 1) + (1 - up) * bandit(
            0.3 * belief / (1 - up), left - 1
        )
        return max(0.5 + bandit(belief, left - 1), up + after)

    close(Copeland(noise_width=1e9, horizon=4).market().welfare, bandit(0.45, 4))


@pytest.mark.parametrize("regime", ["market", "planner"])
def test_simulated_means_match_the_solution(regime):
    found = getattr(B, regime)()
    record = {name: name for name in ("revealed", "adoption", "adopts", "belief", "output")}
    record["error"] = lambda x: (x["belief"] - x["high"]) * x["belief"]  # beliefs are calibrated
    stats = jl.monte_carlo(found, 400_000, record=record)
    survival = np.asarray(found.survival)
    adoption = (
        0.32 * (survival * found.adoption_high + 1 - survival)
        + 0.68 * survival * found.adoption_low
    )
    exact = {
        "revealed": 1 - survival * (1 - found.reveal),
        "adoption": adoption,
        "adopts": adoption,
        "belief": 0.32,
        "error": 0,
    }
    for name, expected in exact.items():
        assert (abs(stats.mean[name] - expected) <= 4 * stats.stderr[name] + 1e-12).all()
    weights = 0.95 ** np.arange(4)
    assert (
        abs(weights @ stats.mean["output"] - found.welfare) < 4 * weights @ stats.stderr["output"]
    )


def test_figures():
    both = Copeland.table_2().compare()
    assert [axes.get_ylabel() for axes in both.plot().figure.axes] == list(
        Copeland.labels.values()
    )[:4]
    market, planner = plot_beliefs(both.market, both.planner, period=1).lines
    close(np.round(market.get_ydata(), 2), [0.66, 0.06, 0.28])
    close(planner.get_ydata(), [0.7, 0.3])


def test_bad_input():
    for changes, words in [
        ({"noise_width": [0.3, 0.6]}, "one for each period"),
        ({"safe_output": 0.7}, "safe_output between"),
        ({"signal_accuracy": 0.5}, r"\(0.5, 1\)"),
        ({"horizon": None}, "horizon = None"),
    ]:
        with pytest.raises(jl.InputError, match=words):
            Copeland(**changes)
    with pytest.raises(jl.LimitError, match="GiB"):
        Copeland(horizon=10**6).market()
    with pytest.raises(jl.InputError, match="more than the horizon"):
        jl.simulate(Copeland(), periods=4)


@pytest.mark.slow
@pytest.mark.parametrize("regime", ["market", "planner"])
def test_derivatives_at_a_tie_are_those_from_below(regime):
    def welfare(model):
        return getattr(model, regime)().welfare

    tied = Copeland(prior=0.5, noise_width=0.1)
    below = (welfare(tied) - welfare(tied.replace(prior=0.5 - 1e-7))) / 1e-7
    close(jax.grad(welfare)(tied).prior, below, rtol=1e-5)


def test_the_nested_planner_passes_peaks_below_the_market_and_stays_out_where_trials_are_idle():
    dipping = Copeland(prior=0.48, signal_accuracy=0.55)
    assert dipping.pareto_planner(nested=True).welfare >= dipping.market().welfare - 1e-12
    assert Copeland(0.3, 0.6, 0.15).pareto_planner(nested=True).adoption_low[0] == 0


def test_a_batch_has_beliefs_and_a_sweep_over_horizons_pads_its_paths():
    batch = jax.tree.map(lambda x: np.stack([x, x]), Copeland().market())
    close(batch["belief"][1], Copeland().market().belief)
    paths = jl.sweep(lambda m: m.market().adoption_low, Copeland(), horizon=[1, 2])
    assert np.isnan(paths.values).tolist() == [[False, True], [False, False]]
