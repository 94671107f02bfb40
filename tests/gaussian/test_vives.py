"""Reference values are ordered as (tau_theta, tau_eps, tau_u, zeta, discount)."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from helpers import close, difference

import jaxlearn as jl
from jaxlearn.gaussian import Vives

NAMES = ("tau_theta", "tau_eps", "tau_u", "zeta", "discount")
market_slope = jax.jit(jax.grad(lambda m: -m.market().welfare))
team_slope = jax.jit(jax.grad(lambda m: -m.planner().welfare))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Vives(1, 0.5, 5, 0), [1.555555556, 3.146247769, 15.05884036, 0.03974434287, 0.1627043505, 5.864433884, -0.6294446945]),
        (Vives(1, 0.5, 5, 0.5), [1.357142857, 2.921029035, 14.98462981, 0.0226930281, 0.1878189653, 6.232717416, -1.103146948]),
        (Vives(1, 0.5, 50, 0), [6.555555556, 8.527388544, 33.09322928, 0.006357319168, 0.0936872476, 2.679609718, 0.4766052968]),
    ],
)  # fmt: skip
def test_market_reference_values(model, expected):
    market = model.market(2500)
    found = [
        *market.precision[np.array([0, 10, 1000])],
        market.dispersion[10],
        market.mean_action_var[10],
    ]
    close([*found, -market.welfare, market_slope(model).tau_theta], expected)


@pytest.mark.parametrize(
    ("model", "expected", "crossing"),
    [
        (Vives(1, 0.5, 5, 0, 0.95), [0.7113574837, 6.47425038, 0.5314123476, 4.382720355, -0.4021619108, 0.2526609658], 76),
        (Vives(1, 0.5, 5, 0.5, 0.95), [0.4692488226, 4.45115887, 0.2896448169, 5.331734403, -1.04880684, 0.1445570131], 201),
        (Vives(1, 0.5, 5, 0, 0.999), [0.9596889022, 20.85203353, 0.6526652204, 37.38976722, -0.3932241169, 0.5662245389], 2330),
    ],
)  # fmt: skip
def test_team_reference_values(model, expected, crossing):
    both = jl.compare(model, periods=2500)
    team = both.planner
    found = [team.weight[0], team.precision[10], team.subsidy[0], -team.welfare]
    close([*found, team_slope(model).tau_theta, both.relative_loss], expected)
    assert (np.asarray(team.weight < both.market.weight) == (np.arange(2500) >= crossing)).all()
    assert team.converged
    assert team.residual <= 1e-10
    assert team.optimality == "global"


@pytest.mark.parametrize(
    ("zeta", "weight", "loss"), [(0, 0.4467047223, 1.085571914), (0.5, 0.3871878189, 1.16799588)]
)
def test_two_periods(zeta, weight, loss):
    team = Vives(zeta=zeta, horizon=2).planner()
    close([team.weight[0], -team.welfare], [weight, loss])
    assert team.weight.shape == (2,)


def test_two_periods_avoid_the_false_minimum_at_a_negative_weight():
    def loss(a):
        return (1 - a) ** 2 + 2 * a**2 + 0.95 / (1.5 + 500 * a**2)

    best = scipy.optimize.minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-12})
    close(Vives(tau_u=500, horizon=2).planner().weight[0], best.x, rtol=1e-7)
    with pytest.raises(jl.InputError, match="more than the horizon"):
        Vives(horizon=2).planner(periods=3)


def test_reference_derivatives():
    slope = team_slope(Vives())
    close(
        [slope.tau_eps, slope.tau_u, slope.discount], [-4.626392, -0.3334725, 50.81969], rtol=2e-7
    )
    close(jax.grad(lambda m: m.planner().weight[0])(Vives()).discount, 2.318598, rtol=3e-7)


@pytest.mark.slow
def test_derivatives_in_both_modes_and_twice_match_differences():
    def outputs(m):
        both = jl.compare(m)
        team = both.planner
        return jnp.array(
            [both.relative_loss, team.weight[99], team.shadow_price[3], both.market.loss[7]]
        )

    def bend(f):
        return lambda m: jax.grad(lambda m: f(m)[:2].sum())(m).tau_u

    model, reverse = Vives(zeta=0.3), jax.jit(jax.jacrev(outputs))
    jacobians = reverse(model), jax.jit(jax.jacfwd(outputs))(model)
    second = jax.jit(jax.jacfwd(bend(outputs)))(model)
    for name in NAMES:
        for jacobian in jacobians:
            close(getattr(jacobian, name), difference(outputs, model, name), rtol=1e-6)
        expected = difference(lambda m: reverse(m).tau_u[:2].sum(), model, name)
        close(getattr(second, name), expected, rtol=1e-6)


def test_periods_never_changes_the_answer():
    short, long = Vives().planner(), Vives().planner(2500)
    close(short.welfare, long.welfare, rtol=1e-10)
    for name in short.keys():  # noqa: SIM118
        close(short[name], long[name][:100], rtol=1e-9)


def test_no_patience_gives_the_market():
    model = Vives(discount=0)
    close(model.planner().weight, model.market().weight)
    close(team_slope(model).discount, model.market().loss[1])


@pytest.mark.parametrize("regime", ["market", "planner"])
def test_a_statistic_without_noise(regime):
    correlated = getattr(Vives(tau_u=np.inf, zeta=0.5), regime)()
    close(correlated.precision, 2 + np.arange(100))
    close(correlated.loss, 1 / (1.5 + np.arange(100)))
    revealing = getattr(Vives(tau_u=np.inf), regime)()
    assert np.isinf(revealing.precision).all()
    assert (revealing.loss[1:] == 0).all()
    close(revealing.welfare, -2 / 3)
    assert not any(np.isnan(x).any() for x in revealing.outputs.values())
    # Near zeta = 0 the loss at date t is zeta / (t tau_eps).
    slope = {"market": market_slope, "planner": team_slope}[regime](Vives(tau_u=np.inf))
    close(jax.tree.leaves(slope), [-4 / 9, -4 / 9, 0, -2 * np.log(0.05), 0])


def test_precision_grows_like_the_cube_root_of_time():
    x, t = 0.5 + Vives().market(100_001).precision[np.array([1000, 100_000])], np.array([1e3, 1e5])
    close(x**3 - 3.75 * t - 1.25 * np.log(t), [7.8107, 7.8056], atol=5e-5)


def test_comparative_statics_of_the_relative_loss():
    def loss(**values):
        return np.array(
            [Vives(**{k: x}).compare().relative_loss for k, xs in values.items() for x in xs]
        )

    assert (np.diff(loss(discount=[0.1, 0.5, 0.9, 0.96])) > 0).all()
    for humped in (loss(tau_u=[1e-5, 1, 10, 1e3, 1e8]), loss(tau_eps=[1e-6, 0.01, 0.2, 10, 1e4])):
        assert np.sign(np.diff(humped)).tolist() == [1, 1, -1, -1]
        assert max(humped[0], humped[-1]) < 1e-3


def test_properties_over_wide_ranges():
    rng = np.random.default_rng(0)
    draws = np.column_stack(
        [
            10 ** rng.uniform(-3, 3, (300, 3)),
            rng.choice([0, 0.3, 0.9, 1], 300),
            rng.uniform(0.02, 0.98, 300),
        ]
    )
    both = jax.device_get(jax.vmap(lambda x: Vives(*x).compare(max_periods=2048))(draws))
    team, market = both.planner, both.market
    tau_theta, tau_eps, tau_u, zeta, discount = draws.T[..., None]
    assert both.converged.all()
    assert (both.relative_loss > -1e-13).all()
    assert (team.precision >= market.precision * (1 - 1e-10)).all()
    assert ((team.subsidy > -1e-9) & (team.subsidy < 1)).all()
    for falling in (team.weight, market.weight, -market.mean_slope, market.dispersion):
        assert (np.diff(falling) <= 1e-9 * abs(falling[:, 1:])).all()
    close(market.mean_slope, 1 - tau_theta * market.loss)

    a, mu, tau = team.weight, team.shadow_price, np.hstack([tau_theta, team.precision[:, :-1]])
    damping = (1 + zeta * tau_u * a**2 / tau_eps) ** 2
    close(1 / a + tau * tau_u * mu / damping, 1 + tau / tau_eps)
    close(mu[:, :-1], discount * (mu + (1 - a) ** 2 / tau**2)[:, 1:])
    # An agent who is paid k (q - m)^2 minimises the loss less k a^2 (1 / tau + 1 / tau_eps).
    close(a, tau_eps / ((tau_eps + tau) * (1 - team.subsidy)))


@pytest.mark.parametrize("regime", ["market", "planner"])
def test_simulated_histories_have_the_exact_moments(regime):
    solution, paths = getattr(Vives(zeta=0.5), regime)(), 200_000
    slope = np.asarray(solution.mean_slope[:20])
    runs = jl.simulate(solution, paths, 20).to_xarray()
    variance = 1 / np.asarray(solution.precision[:20])
    revision = np.diff(runs.belief, prepend=0)
    for values, expected in [
        (runs.error, variance),
        (revision, -np.diff(variance, prepend=1)),
        (runs.mean_action - slope * runs.theta, solution.mean_action_var[:20]),
        (runs.statistic - runs.mean_action, 0.2),
    ]:
        close(np.mean(np.square(values), 0), expected, rtol=4.5 * np.sqrt(2 / paths))
    assert abs((revision * runs.error.values).mean(0)).max() < 0.003
    close(runs.theta - runs.belief, runs.error)


def test_simulating_extends_a_short_solution_and_survives_revelation():
    extended = jl.simulate(Vives().planner(), 5, 2500)["error"]
    close(extended, jl.simulate(Vives().planner(2500), 5)["error"])
    revealing = jl.simulate(Vives(tau_u=np.inf).planner(2500), 5)
    close(revealing["error"], 0)
    close(revealing["statistic"][:, 1:], revealing["theta"][:, 1:])


def test_a_planner_that_starts_from_its_neighbours_finds_what_it_would_alone():
    """The grid has fine stretches, repeats, jumps, infinities and points that fail."""
    rng = np.random.default_rng(0)
    tau_u = np.r_[
        np.linspace(1, 2, 1000), [5] * 24, np.geomspace(2, 900, 500), 10 ** rng.uniform(-2, 3, 524)
    ]
    tau_u[[3, 1030, 1031, 1100]] = -1, np.inf, np.inf, np.nan
    with pytest.warns(RuntimeWarning, match="2 of 2,048"):
        swept = jl.sweep(lambda m: m.planner().control, Vives(zeta=0.2), tau_u=tau_u).values
    for at in [*range(4, 2048, 37), 2, 1030, 1031, 1032, 1101]:
        close(swept[at], Vives(tau_u=tau_u[at], zeta=0.2).planner().control, rtol=1e-9, atol=1e-30)


@pytest.mark.slow
@pytest.mark.parametrize(
    "grid",
    [
        {"discount": np.linspace(0.5, 0.96, 2048), "zeta": [0.0]},  # paths of many lengths
        {"discount": np.linspace(0.9, 0.96, 700), "zeta": [0.3, 0.31, 0.32]},  # steps in no line
        {"discount": [0.9, 0.96], "zeta": np.sort(np.random.default_rng(0).random(1024))},
    ],
)
def test_a_guess_through_several_neighbours_changes_no_answer(grid):
    swept = jl.sweep(lambda m: m.planner().control, Vives(), **grid)
    rng = np.random.default_rng(1)
    for _ in range(40):
        at = {name: rng.choice(values) for name, values in grid.items()}
        close(swept.sel(at), Vives(**at).planner().control, rtol=1e-9)


def test_a_path_has_a_gradient_in_the_first_state_alone():
    def precision(model):
        return model.market().precision[3]

    slope = jax.grad(lambda x: precision(Vives(tau_theta=x)))(1.0)
    close(slope, difference(precision, Vives(), "tau_theta"))


def test_a_variant_does_not_inherit_convexity():
    class Bumpy(Vives):
        def payoff(self, tau, a):
            return super().payoff(tau, a) + 5 * jax.numpy.exp(-(((a - 0.95) / 0.05) ** 2))

    class Relabelled(Vives):
        pass

    assert (Bumpy.convex, Relabelled.convex, Vives.convex) == (False, True, True)
