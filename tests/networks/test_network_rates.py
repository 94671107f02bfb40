"""Statistics of networks, the diagnosis, rates of learning, and the fastest weights."""

import itertools

import jax
import numpy as np
import pytest
import scipy.sparse
from helpers import close
from network_facts import RULES, society

import jaxlearn as jl
from jaxlearn import networks
from jaxlearn.networks import NetworkLearning

TWO, SEVEN = NetworkLearning(), networks.example_2()


def ring(agents, own):
    return scipy.sparse.diags_array(
        [own * np.ones(agents), (1 - own * np.ones(agents))[:-1], (1 - own * np.ones(agents))[-1:]],
        offsets=[0, 1, 1 - agents],
    )


def test_reference_statistics():
    close(networks.ergodicity(TWO.influence), 0.4)
    close(networks.centrality(TWO.influence), [1 / 3, 2 / 3])
    powers = [np.linalg.matrix_power(SEVEN.influence, r) for r in (1, 2, 3, 4)]
    close([networks.ergodicity(x) for x in powers[:3]], [1, 1, networks.ergodicity(powers[2])])
    close(
        [networks.ergodicity(x) for x in powers],
        [abs(x[:, None] - x).sum(-1).max() / 2 for x in powers],
    )
    close(networks.ergodicity(powers[2]), 0.875)
    assert networks.scrambling_power(SEVEN.influence) == 3
    close(networks.second_modulus(SEVEN.influence), np.cos(np.pi / 7))
    close(networks.centrality(SEVEN.influence), 1 / 7)


def test_a_pure_cycle():
    cycle = np.roll(np.eye(5), 1, 1)
    assert networks.scrambling_power(cycle) is None
    assert networks.second_modulus(cycle) == 1
    close(networks.centrality(cycle), 0.2)


def test_scrambling_power_against_every_power():
    rng, found = np.random.default_rng(0), set()
    for _ in range(150):
        linked = (rng.random((6, 6)) < 0.12) | np.eye(6, dtype=bool)[rng.permutation(6)]
        powers = (np.linalg.matrix_power(linked * 1.0, r) for r in range(1, 27))
        expected = next((r for r, x in enumerate(powers, 1) if (x @ x.T).all()), None)
        assert networks.scrambling_power(linked / linked.sum(1, keepdims=True)) == expected
        found.add(expected)
    assert len(found) > 5


def test_ergodicity_bounds_products_and_the_second_modulus():
    rng = np.random.default_rng(0)
    for a, b in rng.dirichlet(np.ones(5), (5, 2, 5)):
        tau = networks.ergodicity(a)
        close(tau, abs(a[:, None] - a).sum(-1).max() / 2)
        assert networks.ergodicity(a @ b) <= tau * networks.ergodicity(b)
        assert networks.second_modulus(a) <= tau
    close(jax.grad(lambda p: networks.ergodicity([[p, 1 - p], [0.2, 0.8]]))(0.6), 1)


def test_large_sparse_statistics():
    rng, agents = np.random.default_rng(0), 3000
    own = rng.uniform(0.1, 0.9, agents)
    close(networks.centrality(ring(agents, own)), 1 / (1 - own) / (1 / (1 - own)).sum())
    ties = scipy.sparse.random_array((agents, agents), density=0.002, rng=rng) + ring(agents, 0.5)
    ties = ties + ties.T
    network = networks.normalise(ties)
    close(networks.centrality(network), ties.sum(1) / ties.sum(), atol=0)
    scale = scipy.sparse.diags_array(ties.sum(1) ** -0.5)
    close(
        networks.second_modulus(network),
        np.sort(abs(scipy.sparse.linalg.eigsh(scale @ ties @ scale, 2)[0]))[0],
    )
    assert networks.ergodicity(network) == 1
    with pytest.raises(jl.LimitError, match="limit is 2,000"):
        networks.scrambling_power(network)
    star = scipy.sparse.csr_array(
        (np.ones(10**5), (np.arange(10**5), np.zeros(10**5, int))), shape=(10**5,) * 2
    )
    with pytest.raises(jl.LimitError, match="every pair"):
        networks.ergodicity(star)


def test_the_derivative_of_sparse_centrality():
    own = np.random.default_rng(0).uniform(0.1, 0.9, 200)
    network = networks.Network(ring(200, own))
    slope = jax.grad(lambda x: networks.centrality(x)[0])(network).weights
    total = (1 / (1 - own)).sum()  # agent 1's links are the third and the fourth
    close(slope[2] - slope[3], -1 / (1 - own[0]) / (total * (1 - own[1])) ** 2)


def test_reducible_networks_have_no_centrality():
    for call in (lambda: networks.centrality(np.eye(2)), NetworkLearning(np.eye(2)).rates):
        with pytest.raises(jl.InputError, match="unavailable for a reducible network"):
            call()
    shares = jax.vmap(networks.centrality)(np.array([[[1, 0], [0.5, 0.5]], TWO.influence]))
    assert np.isnan(shares[0]).all()
    close(shares[1], [1 / 3, 2 / 3])


def test_each_condition_is_reported_by_itself():
    assert SEVEN.diagnose().learns
    failing = [
        {"influence": [[1, 0], [0.5, 0.5]]},
        {"influence": [[0, 1], [0.5, 0.5]]},
        {"priors": [0, 1]},
        {"likelihoods": [[0.3, 0.7]] * 2},
    ]
    for condition, change in enumerate(failing):
        found = TWO.replace(**change).diagnose()
        assert found.conditions == tuple(i != condition for i in range(4))
        assert not found.learns
        assert found.in_learning_group.tolist() == [condition == 0, False]
    likelihoods = np.array(SEVEN.likelihoods)
    likelihoods[[2, 4]] = 0.5
    found = SEVEN.replace(likelihoods=likelihoods).diagnose()
    assert found.unidentified_states == (3, 5)
    assert "unidentified states: 3, 5" in repr(found)
    assert networks.example_3().diagnose().unidentified_states == (1,)


def test_rates_of_two_agents():
    rates = TWO.rates()
    close(
        [rates[name][1] for name in ("linear_upper", "loglinear", "bayes")],
        [0.1175611023, 0.1914606119, 0.5542463223],
    )
    assert abs(rates.overall - 0.0308) < 3 * np.hypot(0.0004, rates.stderr[1])
    assert rates.stderr[1] < 0.0005
    close(np.array(TWO.rate_bounds(8))[:, 1], [0.006734391493, 0.07432740371])
    for rule, expected in (("loglinear", 0.1914606119), ("bayes", 0.5542463223), ("degroot", 0)):
        close(TWO.replace(rule=RULES[rule]).rates().overall, expected)
    with pytest.raises(jl.LimitError, match="shorter block"):
        TWO.rate_bounds(20)
    with pytest.raises(jl.InputError, match="rule out the truth"):
        TWO.replace(priors=[[0, 1], [0.5, 0.5]], rule=RULES["loglinear"]).rates()
    assert networks.example_3(networks.Bayes()).rates().overall == np.inf


@pytest.mark.slow
def test_rates_of_example_2():
    signals = (np.arange(1, 1001)[:, None] + np.arange(1, 8)) % np.arange(2, 9) ** 2 != 0
    along = SEVEN.rates(signals)
    expected = [
        [0.1308120359, 1.968551859],
        [0.01868743371, 0.2812216941],
        [0.009343716853, 0.1406108470],
        [0.004306825413, 0.02906697069],
    ]
    close(
        [
            np.asarray(along[name])[[1, 7]]
            for name in ("bayes", "loglinear", "linear_upper", "rate")
        ],
        expected,
    )
    drawn = SEVEN.rates()
    rate, stderr = np.asarray(drawn.rate), np.asarray(drawn.stderr)
    assert (
        abs(rate[[1, 7]] - [0.00087, 0.0287]) < 3 * np.hypot([0.00005, 0.0001], stderr[[1, 7]])
    ).all()
    chain = np.array(
        [drawn[name] for name in ("rate", "linear_upper", "loglinear", "best_agent", "bayes")]
    )
    assert (np.diff(chain, axis=0, prepend=0)[:, 1:] >= 0).all()
    assert along.overall / 7**0.01 <= along.smooth_overall() <= along.overall


def test_attention_covers_the_rows_and_keeps_the_links():
    weights = society(0)[0]
    weights[4] = [0.3, 0, 0.7, 0, 0]
    free = networks.adjustable(weights)
    close(free.to_scipy().toarray(), weights)
    rng = np.random.default_rng(0)
    for attention in rng.uniform(-0.5, 1.5, (10, len(free.attention))).clip(0, 1):
        matrix = free.replace(attention=attention).to_scipy().toarray()
        close(matrix.sum(1), 1)
        assert np.array_equal(matrix > 0, weights > 0)
    corner = np.eye(len(attention))[0]
    jacobian = jax.jacfwd(lambda x: free.replace(attention=x).link_weights())(corner)
    for i, inward in enumerate(np.diag(1 - 2 * corner) * 1e-7):
        change = (
            free.replace(attention=corner + inward).link_weights()
            - free.replace(attention=corner).link_weights()
        )
        close(jacobian[:, i], change / inward.sum(), atol=1e-6)


def test_the_fastest_weights_are_the_best_of_every_corner():
    weights, likelihoods, _, _ = society(5, states=2)
    model = NetworkLearning(
        networks.adjustable(weights, floor=0.1), likelihoods, rule=RULES["loglinear"]
    )
    best = jl.optimize(
        lambda m: m.rates().overall, model, free="influence.attention", maximize=True, starts=2
    )
    h, even = (
        np.asarray(model.divergences())[:, 1],
        (weights > 0) / (weights > 0).sum(1, keepdims=True),
    )
    corners = (
        0.1 * even + 0.9 * np.eye(5)[list(favourites)]
        for favourites in itertools.product(*map(np.flatnonzero, weights))
    )
    close(best.value, max(np.linalg.solve((np.eye(5) - x + 1).T, np.ones(5)) @ h for x in corners))
    assert best.converged
    assert np.array_equal(best.model.influence.to_scipy().toarray() > 0, weights > 0)


@pytest.mark.parametrize("tail", [0, 600])
def test_centrality_of_a_large_well_mixed_core_with_a_slow_tail(tail):
    """With ties that run both ways, it is proportional to the number of ties."""
    import scipy.sparse

    core, rng = 20_000, np.random.default_rng(0)
    line = np.arange(core + tail - 1)
    ends = np.c_[[line, line + 1], rng.integers(core, size=(2, 3 * core))]
    ties = scipy.sparse.csr_array((np.ones(ends.shape[1]), ends), shape=(core + tail,) * 2)
    ties = ties + ties.T + scipy.sparse.eye_array(core + tail)
    close(
        networks.centrality(networks.normalise(ties)), ties.sum(1) / ties.sum(), rtol=1e-7, atol=0
    )
