"""Finite cascades, action grids, the planner and the market maker."""

from fractions import Fraction

import jax
import numpy as np
import pytest
import scipy.stats
from herding_checks import agrees, arrays, match
from scipy.special import expit, logit

import jaxlearn as jl
from jaxlearn.herding import ActionGrid, Cascade, MarketMaker, PlannedCascade
from jaxlearn.herding.beliefs import best_reply

THREE = Cascade(
    [0.3, 0.4, 0.3], [[0.6, 0.3, 0.1], [0.25, 0.5, 0.25], [0.1, 0.3, 0.6]], np.eye(3, dtype=int)
)


def exact_policy(mass, signal, payoff, tie):
    policy = np.zeros((signal.shape[1], payoff.shape[1]), object)
    for s, values in enumerate((mass * signal.T) @ payoff):
        best = np.flatnonzero(values == values.max()).tolist()
        rank = {
            "own": lambda a, s=s: a == s,
            "random": lambda a: 0,
            "low": lambda a: -a,
            "high": lambda a: a,
            "herd": lambda a: mass @ payoff[:, a],
        }[tie]
        chosen = [a for a in best if rank(a) == max(map(rank, best))]
        policy[s, chosen] = Fraction(1, len(chosen))
    return policy


def by_fractions(prior, signal, payoff, tie, periods):
    """Right, wrong, accuracy and payoff over every history, with no rounding and no merging."""
    optimal, nodes, rows = payoff == payoff.max(1, keepdims=True), [prior], []
    for _ in range(periods):
        row, children = np.zeros(4, object), []
        for mass in nodes:
            policy = exact_policy(mass, signal, payoff, tie)
            flows = mass[:, None] * (signal @ policy)
            cascade = bool((policy[mass @ signal > 0] == 1).all(0).any())
            row += [
                cascade * flows[optimal].sum(),
                cascade * flows[~optimal].sum(),
                flows[optimal].sum(),
                (flows * payoff).sum(),
            ]
            children += [column for column in flows.T if column.sum()]
        nodes = children
        rows.append(row)
    return np.array(rows, float).T


def random_rows(rng, shape, least):
    counts = rng.integers(least, 4, shape) + np.eye(*shape, dtype=int)
    return np.array([[Fraction(int(x), int(row.sum())) for x in row] for row in counts])


@pytest.mark.parametrize("tie", ["own", "random", "high", "herd"])
def test_closed_forms_of_the_symmetric_case(tie):
    for q in (0.51, 0.6, 0.7, 0.83, 0.99):  # at 0.6 the two log ratios do not cancel in floats
        r, path = q * (1 - q), arrays(Cascade.binary(q, tie=tie).market())
        right, survival, onset = {
            "own": (q**2 / (1 - 2 * r), 2 * r, 1 + 2 / (1 - 2 * r)),
            "random": (q * (1 + q) / (2 * (1 - r)), r, 1 + 2 / (1 - r)),
            "high": (q * (1 + q) / (2 * (1 - r)), r, 1 + 1.5 / (1 - r)),
            "herd": (q, 0, 2),
        }[tie]
        match(path.none[2::2], survival ** np.arange(1, 25), atol=0)
        match([path.right[-1], 1 + path.none.sum()], [right, onset], rtol=1e-7)
        assert path.tied
        if q == 0.7:
            match(path.accuracy[4], {"own": 0.81928, "herd": 0.7}.get(tie, 0.75082))


def test_limits():
    limit = Cascade().limit()
    match([limit.right, limit.mean_onset], [0.8448275862, 4.448275862])
    assert limit.mass_left < 1e-19
    match(
        arrays(Cascade.binary(0.7, prior=0.51).limit()).cascade_on[:, 1],
        [0.3797468354, 0.8860759494],
    )
    uneven = Cascade.binary(0.8, 0.6, prior=0.4, cost=0.45)
    match(
        [uneven.limit().right, uneven.limit().mean_onset, arrays(uneven.market()).none[4]],
        [0.7873961744, 2.987109094, 0.064],
    )


def test_a_result_on_a_tie_says_so():
    assert "sits on a tie" in repr(Cascade().market())
    near = Cascade(prior=0.500000001).market()
    assert not near.tied
    assert "tie:" not in repr(near)


@pytest.mark.slow
def test_three_states():
    path = arrays(THREE.market(6))
    match([path.right[5], path.wrong[5], path.accuracy[5]], [0.5578895, 0.2564575, 0.679195975])
    stats = jl.monte_carlo(THREE, 20_000, 6, record=["right", "wrong", "correct"])
    for name, exact in (("right", path.right), ("wrong", path.wrong), ("correct", path.accuracy)):
        agrees(stats, name, exact)


def test_histories_make_a_table():
    table = jl.simulate(Cascade(), 3, 4).to_pandas()
    match(
        table["belief_in_truth"], np.where(table["truth"], table["belief[1]"], table["belief[0]"])
    )


def test_random_models_against_exact_fractions():
    rng = np.random.default_rng(0)
    for _ in range(25):
        prior, signal, payoff = (
            random_rows(rng, (1, 3), 1)[0],
            random_rows(rng, (3, 3), 0),
            rng.integers(0, 2, (3, 3)) + 2 * np.eye(3, dtype=int),
        )
        path = arrays(Cascade(prior.astype(float), signal.astype(float), payoff).market(6))
        match(
            [path.right, path.wrong, path.accuracy, path.payoff],
            by_fractions(prior, signal, payoff.astype(object), "own", 6),
        )
        match(path.right + path.wrong + path.none, 1)
        assert np.diff([path.right, path.wrong, path.payoff]).min() > -1e-14


def test_every_tie_rule_against_exact_fractions():
    rng, rules = np.random.default_rng(1), ("own", "random", "low", "high", "herd")
    policies = jax.jit(
        lambda joint, payoff: [best_reply(joint, payoff, tie).policy for tie in rules]
    )
    for _ in range(40):
        mass, signal, payoff = (
            random_rows(rng, (1, 2), 1)[0],
            random_rows(rng, (2, 3), 1),
            rng.integers(0, 3, (2, 4)),
        )
        found = policies((mass[:, None] * signal).astype(float), 1e9 + payoff)
        match(
            found,
            np.array(
                [exact_policy(mass, signal, payoff.astype(object), tie) for tie in rules], float
            ),
        )


def test_signals_that_rule_out_a_state():
    endless = Cascade(0.5, [[0.5, 0.5], [0, 1]])
    path = arrays(endless.market(1200))  # the belief in state 0 passes the smallest float
    match([path.none[-1], path.wrong[-1]], [0.5, 0])
    with pytest.raises(jl.ConvergenceError, match=r"5\.0e-01.*outside a cascade"):
        endless.limit()


def test_derivatives_hold_the_policy_fixed():
    def right(q):
        return Cascade.binary(q).limit().right

    q = np.array([0.7, 0.6, 1.5])
    value, slope = map(np.asarray, jax.jit(jax.vmap(jax.value_and_grad(right)))(q))
    r = q * (1 - q)
    match(slope[:2], [1.248513674, (2 * r / (1 - 2 * r) ** 2)[1]])
    assert np.isnan([value[2], slope[2]]).all()


def test_too_many_beliefs_fail_clearly():
    with pytest.raises(jl.LimitError, match=r"more than 2 distinct beliefs.*monte_carlo"):
        THREE.market(6, max_beliefs=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"prior": [0.5, 0.6]}, "sums to 1"),
        ({"prior": [0.2, 0.3, 0.5]}, "as many entries"),
        ({"prior": 1}, "positive"),
        ({"signal": [[0.7, 0.4], [0.3, 0.7]]}, "rows of signal"),
        ({"signal": [[0.7, 0.3], [1]]}, "signal must be"),
        ({"payoff": [[np.nan, 0], [0, 1]]}, "payoff"),
        ({"tie": "coin"}, "own, random"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(jl.InputError, match=cause):
        Cascade(**arguments)


@pytest.mark.slow
def test_action_grids():
    continuum = arrays(ActionGrid(n_actions=np.inf).market()).loss
    a, b = (scipy.stats.binom.pmf(np.arange(51), 50, q) / 2 for q in (0.7, 0.3))
    match(continuum[[9, 49]], [0.06707232845, (a * b / (a + b)).sum()])
    for n, tenth, last, onset in [
        (2, 0.2469388380, 0.2468354430, 3.531645570),
        (3, 0.25, 0.25, 1),
        (5, 0.07310799585, 0.03263497180, 10.34730056),
        (21, 0.06721558736, 0.006158238862, 15.81525283),
    ]:
        path = arrays(ActionGrid(0.7, n, tie="random").market(300))
        match([path.loss[9], path.loss[-1], 1 + path.none.sum()], [tenth, last, onset])
        assert (continuum <= path.loss[:50]).all()
    agrees(
        jl.monte_carlo(ActionGrid(n_actions=None), 20_000, 12, record="payoff"),
        "payoff",
        -continuum,
    )


@pytest.mark.parametrize(
    ("discount", "expected"),
    [
        (0, [0.1, 0.1, 0.7, 0.1551724138]),
        (0.5, [0.1117318436, 0.1117318436, 0.7590509666, 0.1551724138]),
        (0.9, [0.1625239943, 0.1515610791, 0.8969668398, 0.07297297297]),
        (0.99, [0.2270353811, 0.1699645454, 0.9867356178, 0.006158238862]),
    ],
)
def test_planner_references(discount, expected):
    both = jl.compare(PlannedCascade(0.7, discount))
    match(
        [
            both.planner.welfare,
            both.market.welfare,
            both.planner.belief_high,
            both.planner.wrong_limit,
        ],
        expected,
    )
    match(both.relative_loss, expected[0] / expected[1] - 1, atol=1e-9)
    match(both.market.cascade_on, Cascade().market().cascade_on)


def test_planner_against_value_iteration():
    rng = np.random.default_rng(2)
    for q, discount, prior, cost in rng.uniform(
        [0.52, 0, 0.2, 0.2], [0.95, 0.97, 0.8, 0.8], (20, 4)
    ):
        mu = expit(logit(prior) + np.arange(-150, 151) * logit(q))
        good, value = mu * q + (1 - mu) * (1 - q), np.maximum(mu - cost, 0)
        now = (1 - discount) * (q * mu * (1 - cost) - (1 - q) * (1 - mu) * cost)
        for _ in range(1000):
            value[1:-1] = np.maximum(
                value, now + discount * (good * np.roll(value, -1) + (1 - good) * np.roll(value, 1))
            )[1:-1]
        model = PlannedCascade(q, discount, prior, cost)
        best = arrays(model.planner())
        match(best.welfare, value[150])
        assert model.market().welfare - 1e-15 <= best.welfare <= prior * (1 - cost)
        along_path = (1 - discount) * discount ** np.arange(50) @ best.payoff
        assert abs(best.welfare - along_path) <= discount**50 + 1e-14


def test_planner_against_simulation():
    best = PlannedCascade().planner()
    stats = jl.monte_carlo(best, 20_000, 12, record=["wrong", "payoff"])
    agrees(stats, "wrong", best.wrong)
    agrees(stats, "payoff", best.payoff)


def test_market_maker():
    model = MarketMaker(0.5, 0.7)
    path = arrays(model.market())
    match(
        [path.bid, path.ask, path.drift, path.mean_price[-1, 1], path.mse[-1]],
        [0.38, 0.62, 0.09790964506, 0.9141285018, 0.04293574909],
    )
    price = np.linspace(0.01, 0.99, 9)
    bid, ask = model.quotes(price)
    assert (
        np.diff(
            [expit(logit(price) - logit(0.7)), bid, price, ask, expit(logit(price) + logit(0.7))],
            axis=0,
        )
        > 0
    ).all()
    sharp = arrays(MarketMaker(0.99, 1).market()).mse
    assert 0 < sharp[-1] < 1e-40
    assert (np.diff(sharp) < 0).all()
    uneven = model.replace(prior=0.3)
    agrees(
        jl.monte_carlo(uneven, 20_000, 12, record="squared_error"),
        "squared_error",
        uneven.market().mse,
    )
