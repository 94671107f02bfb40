"""The path solver on problems whose answers are known by other means."""

from types import SimpleNamespace
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from helpers import close, compilations, difference

import jaxlearn as jl

A, B = np.array([[0.9, 0.3], [-0.2, 1.0]]), np.array([[1.0, 0.2], [0.1, 0.7]])
R = np.array([[1.0, 0.4], [0.4, 2.0]])


class Regulator(jl.ControlProblem):
    """Linear-quadratic, with two states and two controls."""

    start: jl.Real = jl.parameter([3.0, -1.0], "(-inf, inf)", "first state")
    limit: jl.Real = jl.parameter(np.inf, "(0, inf]", "largest control")
    discount: jl.Real = jl.parameter(0.9, "[0, 1)", "discount factor")

    def initial_state(self):
        return self.start

    def bounds(self, x):
        return -self.limit, self.limit

    def payoff(self, x, u):
        return -(x @ x + u @ R @ u)

    def transition(self, x, u):
        return A @ x + B @ u

    def private_choice(self, x):
        return jnp.zeros(2)


class Growth(jl.ControlProblem):
    """Brock and Mirman's economy, where the planner saves the share alpha * discount of output."""

    capital: jl.Real = jl.parameter(2.0, "(0, inf)", "first capital stock")
    alpha: jl.Real = jl.parameter(0.4, "(0, 1)", "capital's share")
    most_saved: jl.Real = jl.parameter(1.0, "(0, 1]", "cap on the saving rate")
    discount: jl.Real = jl.parameter(0.9, "[0, 1)", "discount factor")
    convex: ClassVar = True

    def initial_state(self):
        return self.capital

    def bounds(self, k):
        return 0.0, self.most_saved * k**self.alpha

    def payoff(self, k, saved):
        return jnp.log(k**self.alpha - saved)

    def transition(self, k, saved):
        return saved

    def private_choice(self, k):
        return 0.1 * k**self.alpha


def growth_welfare(m, rate):
    slope = m.alpha / (1 - m.alpha * m.discount)
    flow = jnp.log(1 - rate) + m.discount * slope * jnp.log(rate)
    return flow / (1 - m.discount) + slope * jnp.log(m.capital)


class Compounding(jl.ControlProblem):
    growth: float = 1.04
    discount: float = 0.95
    convex: ClassVar = True

    def initial_state(self):
        return 1

    def bounds(self, x):
        return -jnp.inf, jnp.inf

    def payoff(self, x, u):
        return x * (1 - (u - 0.5) ** 2)

    def transition(self, x, u):
        return self.growth * x

    def private_choice(self, x):
        return 0


def test_vector_problem_matches_the_riccati_equation():
    model = Regulator()
    root = np.sqrt(0.9)
    value = scipy.linalg.solve_discrete_are(root * A, root * B, np.eye(2), R)
    rule = np.linalg.solve(R + 0.9 * B.T @ value @ B, 0.9 * B.T @ value @ A)
    best, x = model.planner(30), np.array([3.0, -1.0])
    states = np.array([np.linalg.matrix_power(A - B @ rule, t) @ x for t in range(31)])
    close(best.welfare, -x @ value @ x)
    close(best.control, -states[:-1] @ rule.T)
    close(best.state, states[1:])
    close(best.shadow_price, -2 * 0.9 * states[1:] @ value)
    assert best.optimality == "local"
    assert "local optimum" in repr(best)
    close(jax.jacrev(lambda m: m.planner(30).control[0])(model).start, -rule)


def test_vector_bounds_match_a_general_optimiser():
    model = Regulator(limit=0.4)

    def loss(controls):
        x, total = np.array([3.0, -1.0]), 0
        for t, u in enumerate(controls.reshape(-1, 2)):
            x, total = A @ x + B @ u, total + 0.9**t * (x @ x + u @ R @ u)
        return total

    found = scipy.optimize.minimize(loss, np.zeros(60), bounds=[(-0.4, 0.4)] * 60, tol=1e-14)
    best = model.planner(30)
    assert (abs(best.control[:3, 0]) == 0.4).all()
    close(-best.welfare, found.fun, rtol=1e-7)
    close(best.control[:8].ravel(), found.x[:16], atol=1e-4)
    slope = jax.jacrev(lambda m: m.planner(30).control[0])(model).limit
    close(slope, difference(lambda m: m.planner(30).control[0], model, "limit"), rtol=1e-6)


@pytest.mark.parametrize("capital", [2.0, 0.01])
@pytest.mark.parametrize("most_saved", [1.0, 0.2])
def test_falling_and_rising_states_with_a_bound_that_moves(capital, most_saved):
    model, rate = Growth(capital=capital, most_saved=most_saved), min(0.36, most_saved)
    both = model.compare()
    close(both.planner.welfare, growth_welfare(model, rate))
    close(both.market.welfare, growth_welfare(model, 0.1))
    close(both.planner.control, rate * np.append(capital, both.planner.state[:-1]) ** 0.4)


@pytest.mark.slow
def test_second_derivatives_match_the_closed_form_on_and_off_a_bound():
    def solved(x):
        best = Growth(*x).planner(3, max_periods=512)
        return jnp.array([best.welfare, best.control[1]])

    def exact(x):
        m = Growth(*x)
        rate = jnp.minimum(m.alpha * m.discount, m.most_saved)
        return jnp.array([growth_welfare(m, rate), rate * (rate * m.capital**m.alpha) ** m.alpha])

    points = jnp.array([[2.0, 0.4, 0.9, 0.9], [2.0, 0.4, 0.2, 0.9]])
    found, expected = (jax.jit(jax.vmap(jax.hessian(f)))(points) for f in (solved, exact))
    close(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.slow
def test_evaluate_takes_a_function_a_number_or_a_schedule():
    model = Growth()
    best = model.planner(300)
    close(model.evaluate(best.control).welfare, best.welfare)
    close(model.evaluate(model.market(5).control, 300).control, model.market(300).control)
    close(model.evaluate(0.1).welfare, np.log(2**0.4 - 0.1) + 9 * np.log(0.1**0.4 - 0.1))
    slope = jax.grad(lambda rate: model.evaluate(lambda k: rate * k**0.4).welfare)(0.25)
    close(slope, jax.grad(growth_welfare, 1)(model, 0.25))
    with pytest.raises(jl.InputError, match="outside bounds"):
        model.evaluate(-0.1)
    with pytest.raises(jl.InputError, match=r"must give shape \(\), not \(2,\)"):
        model.evaluate(np.ones((4, 2)))


def test_growing_payoffs_get_a_longer_tail_or_an_error():
    close(Compounding().planner().welfare, 1 / (1 - 0.95 * 1.04))
    with pytest.raises(jl.ConvergenceError, match="Raise max_periods"):
        Compounding().planner(max_periods=1024)
    with pytest.raises(jl.ConvergenceError, match="not finite"):
        Compounding(growth=2.1).planner()


def test_a_problem_with_no_optimum_is_not_reported_as_solved():
    class Valley(Compounding):
        def payoff(self, x, u):
            return u**2  # the market sits at a stationary point that is a minimum

    with pytest.raises(jl.ConvergenceError, match="Newton's method stopped"):
        Valley().planner()


@pytest.mark.slow
def test_a_failure_is_nan_in_value_and_gradient_and_spares_its_neighbours():
    def welfare(x):
        best = Growth(alpha=x[0], discount=x[1]).planner(3, max_periods=512)
        return best.welfare + best.control[0], best.converged

    points = jnp.array([[0.4, 0.9], [1.5, 0.9], [0.4, 0.99], [jnp.nan, 0.9], [0.3, 0.5]])
    (value, converged), slope = jax.jit(jax.vmap(jax.value_and_grad(welfare, has_aux=True)))(points)
    assert converged.tolist() == [True, False, False, False, True]
    assert np.isnan(value[1:4]).all()
    assert np.isnan(slope[1:4]).all()

    def exact(x):
        return (
            growth_welfare(Growth(alpha=x[0], discount=x[1]), x[0] * x[1]) + x[0] * x[1] * 2 ** x[0]
        )

    close(value[::4], jax.vmap(exact)(points[::4]))
    close(slope[::4], jax.vmap(jax.grad(exact))(points[::4]), rtol=1e-7)


def test_solvers_recheck_domains_and_sizes():
    with pytest.raises(jl.InputError, match=r"alpha = 2.0 .* \(0, 1\)"):
        eqx.tree_at(lambda m: m.alpha, Growth(), jnp.array(2.0)).market()
    for periods in (0, -1, 2.5, "ten", True):
        with pytest.raises(jl.InputError, match="periods must be a whole number"):
            Growth().market(periods)
    with pytest.raises(jl.LimitError, match="lower discount"):
        Growth(discount=1 - 1e-9).planner()


def test_new_parameter_values_compile_nothing():
    with compilations() as seen:
        jax.jit(lambda x: x + 1)(1.0)
    assert seen
    float(Growth().compare().relative_loss)
    with compilations() as seen:
        float(Growth(capital=3, alpha=0.3, discount=0.95).compare().relative_loss)
    assert not seen


@pytest.mark.slow
def test_a_gradient_or_a_batch_does_not_trace_the_search_again():
    traces = []

    class Counted(Growth):
        convex: ClassVar = True

        def private_choice(self, k):
            traces.append(None)
            return super().private_choice(k)

    def saved(capital):
        return Counted(capital).planner(3).control[0]

    def traced(function, *arguments):
        traces.clear()
        return function(*arguments), len(traces)

    _, in_a_solve = traced(saved, 2.0)
    slope, in_a_gradient = traced(jax.grad(saved), 2.0)
    batch, in_a_batch = traced(jax.vmap(saved), np.array([1.0, 2.0]))
    close(slope, 0.4 * 0.9 * 0.4 * 2**-0.6)
    close(batch, 0.4 * 0.9 * np.array([1, 2**0.4]))
    # Beside the search, only the check of a control's shape makes a private choice.
    assert in_a_solve > in_a_gradient == 1
    assert in_a_batch == 0


class Consumption(jl.ControlProblem):
    """Brock-Mirman with consumption as the control, and cake eating at alpha = 1.

    Capital then matters only through the bound, and is unstable if consumption does not respond.
    """

    alpha: jl.Real = jl.parameter(0.33, "(0, 1]", "")
    discount: jl.Real = jl.parameter(0.96, "[0, 1)", "")
    convex: ClassVar = True

    def initial_state(self):
        return 2.0

    def bounds(self, k):
        return 0.0, k**self.alpha

    def payoff(self, k, c):
        return jnp.log(c)

    def transition(self, k, c):
        return k**self.alpha - c

    def private_choice(self, k):
        return 0.1 * k**self.alpha


@pytest.mark.parametrize(("alpha", "discount"), [(0.33, 0.96), (0.95, 0.96), (1, 0.5), (1, 0.95)])
@pytest.mark.slow
def test_consumption_as_the_control(alpha, discount):
    def exact(alpha):
        return growth_welfare(
            SimpleNamespace(alpha=alpha, discount=discount, capital=2), alpha * discount
        )

    model = Consumption(alpha, discount)
    best = model.planner()
    close([best.welfare, *best.shadow_price * best.control], [exact(alpha), *[1] * 100])
    if alpha < 1:
        close(jax.grad(lambda m: m.planner().welfare)(model).alpha, jax.grad(exact)(alpha))


class Unstable(jl.ControlProblem):
    growth: float = 1.5
    drift: float = 0.0
    start: float = 1.0
    discount: float = 0.95
    convex: ClassVar = True

    def initial_state(self):
        return self.start

    def bounds(self, x):
        return -jnp.inf, jnp.inf

    def payoff(self, x, u):
        return 1 + 2 * x - x**2 - u**2

    def transition(self, x, u):
        return self.growth * x + self.drift + u

    def private_choice(self, x):
        return 0.0


@pytest.mark.parametrize("growth", [1.1, 3.0])
@pytest.mark.slow
def test_a_planner_steadies_a_state_that_the_market_lets_explode(growth):
    def outcomes(model):
        return jnp.array([model.planner().welfare, model.planner().control[0]])

    a, b, root = np.array([[growth, 0], [0, 1]]), np.array([[1.0], [0]]), np.sqrt(0.95)
    value = scipy.linalg.solve_discrete_are(root * a, root * b, [[1, -1], [-1, 1]], 1)
    model = Unstable(growth)
    close(outcomes(model)[0], 2 / 0.05 - value.sum())
    close(jax.jacrev(outcomes)(model).growth, difference(outcomes, model, "growth"), rtol=1e-6)


def test_a_slope_that_the_truncation_would_spoil_is_nan():
    def slope(growth):
        return jax.grad(lambda drift: Unstable(growth, drift, 0.0).market().welfare)(0.0)

    close(slope(0.5), 2 * 0.95 / 0.05 / (1 - 0.95 * 0.5))
    assert np.isnan(slope(1.05))


def test_a_last_payoff_of_zero_does_not_end_the_tail_early():
    class Seesaw(Compounding):
        def initial_state(self):
            return jnp.array([1.0, 0.0])

        def payoff(self, x, u):
            return x[0]

        def transition(self, x, u):
            return self.growth * x[::-1]

    close(
        [Seesaw().market(periods).welfare for periods in (100, 101)], 1 / (1 - (0.95 * 1.04) ** 2)
    )


def test_a_fishery_waits_and_then_holds_the_golden_stock():
    class Fishery(Consumption):
        def initial_state(self):
            return 0.2

        def bounds(self, stock):
            return 0.0, stock

        def payoff(self, stock, catch):
            return catch

        def transition(self, stock, catch):
            return (stock - catch) * (1 + 0.3 * (1 - stock + catch))

    best = Fishery(alpha=1, discount=0.95).planner()
    assert (best.control[:3] == 0).all()
    close(best.state[10:99] - best.control[11:], (1.3 - 1 / 0.95) / 0.6)
