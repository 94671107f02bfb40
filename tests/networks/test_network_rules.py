"""The four rules: reference values, a second method, properties, derivatives and bad input."""

import jax
import numpy as np
import pytest
import scipy.sparse
from helpers import close, compilations
from network_facts import RULES, by_hand, society, with_hubs

import jaxlearn as jl
from jaxlearn import networks
from jaxlearn.networks import NetworkLearning

TWO = NetworkLearning(priors=[[0.5, 0.5], [0.1, 0.9]])
SEVEN_SIGNALS = ((np.arange(1, 1001)[:, None] + np.arange(1, 8)) % np.arange(2, 9) ** 2 != 0) * 1


@pytest.mark.parametrize(
    ("rule", "first", "third"),
    [
        (networks.Linear(), [0.4763636364, 0.1653061224], [0.2291869647, 0.3258003262]),
        (networks.LogLinear(), [0.5254628093, 0.1212204572], [0.1603265427, 0.2945521001]),
        (networks.DeGroot(), [0.34, 0.18], [0.2504, 0.2248]),
        (networks.Bayes([0.5, 0.5]), 0.6808510638, 0.7006500171),
    ],
)
def test_two_agents(rule, first, third):
    beliefs = np.exp(TWO.replace(rule=rule).log_beliefs([[0, 1], [0, 0], [1, 0]]))
    close(beliefs[[0, 2], ..., 0], [first, third])


@pytest.mark.parametrize(
    ("rule", "expected", "last"),
    [
        ("linear", [0.1277173913, 0.1643382685, 0.5128508958], -5.189087079),
        ("loglinear", [0.1304347826, 0.3462664252, 0.8767327946], -18.78099407),
        ("bayes", [0.3377336997, 0.8643373536, 0.9999979160], -130.8120359),
    ],
)
def test_example_2(rule, expected, last):
    logs = np.asarray(networks.example_2(RULES[rule]).log_beliefs(SEVEN_SIGNALS))
    logs = logs if rule == "bayes" else logs[:, 0]
    close(np.exp(logs[[0, 9, 99], 0]), expected)
    close(logs[-1, 1], last)


def test_example_3():
    model = networks.example_3(priors=[[0.8, 0.2], [0.4, 0.6]])
    runs = jl.simulate(model, 8, 50, record=["signals", "mean_belief"])
    signals = np.asarray(runs["signals"])
    assert (signals[..., 0] == signals[..., 1]).all()
    assert abs(signals.mean() - 0.5) < 0.1
    close(runs["mean_belief"], 0.6)
    observer = model.replace(rule=networks.Bayes())
    assert np.array_equal(np.exp(observer.log_beliefs(signals[0, :2])), [[1, 0], [1, 0]])
    with pytest.raises(jl.InputError, match="up to row 1 are impossible"):
        observer.log_beliefs([[0, 0], [0, 1]])


@pytest.mark.parametrize("rule", RULES)
def test_random_societies_and_relabelling(rule):
    for seed in range(4):
        weights, likelihoods, priors, signals = society(seed)
        logs = np.asarray(
            NetworkLearning(weights, likelihoods, priors, 0, RULES[rule]).log_beliefs(signals)
        )
        close(logs, by_hand(rule, weights, likelihoods, priors, signals))
        close(np.exp(logs).sum(-1), 1)
        i, k = map(np.random.default_rng(seed).permutation, (5, 3))
        moved = NetworkLearning(
            weights[i][:, i], likelihoods[i][:, k, ::-1], priors[i][:, k], 0, RULES[rule]
        )
        close(
            moved.log_beliefs(1 - signals[:, i]), (logs if rule == "bayes" else logs[:, i])[..., k]
        )


def test_rules_that_coincide():
    weights, likelihoods, priors, signals = society(1)

    def logs(rule, weights, likelihoods=likelihoods):
        return NetworkLearning(weights, likelihoods, priors, 0, RULES[rule]).log_beliefs(signals)

    alone = np.stack(
        [
            by_hand("bayes", np.eye(1), likelihoods[[i]], priors[[i]], signals[:, [i]])
            for i in range(5)
        ],
        1,
    )
    close(logs("linear", np.eye(5)), alone)
    close(logs("loglinear", np.eye(5)), alone)
    close(logs("linear", weights, likelihoods[:, [0, 0, 0]]), logs("degroot", weights))
    cycle = np.roll(np.eye(5), 1, 1)
    close(logs("linear", cycle), logs("degroot", cycle))
    close(np.exp(logs("degroot", cycle)[9]), priors)
    v, x = np.asarray(networks.centrality(weights)), np.asarray(logs("loglinear", weights))
    seen = np.log(likelihoods[np.arange(5), :, signals])
    close(
        (x[..., 0] - x[..., 1]) @ v,
        (np.log(priors[:, 0] / priors[:, 1]) + (seen[..., 0] - seen[..., 1]).cumsum(0)) @ v,
    )


def test_zero_priors():
    weights, likelihoods, priors, signals = society(2)
    priors[1:] = [0, 0.5, 0.5]
    for rule in ("linear", "loglinear"):
        logs = NetworkLearning(weights, likelihoods, priors, 0, RULES[rule]).log_beliefs(signals)
        close(logs, by_hand(rule, weights, likelihoods, priors, signals))
        assert (np.isfinite(logs[-1, :, 0]) == (rule == "linear")).all()
    priors[0] = [1, 0, 0]
    torn = NetworkLearning(weights, likelihoods, priors, 0, RULES["loglinear"])
    for run in (lambda: torn.log_beliefs(signals), lambda: jl.simulate(torn)):
        with pytest.raises(jl.InputError, match="no possible state"):
            run()


@pytest.mark.parametrize("rule", ["linear", "loglinear"])
def test_sparse_networks_long_after_underflow(rule):
    weights, likelihoods, priors, _ = with_hubs()
    likelihoods[:] = [[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9], [1e-8, 1 - 1e-8]]
    weights[3] = np.eye(70)[3]
    weights = (1 - 1e-12) * np.eye(70) + 1e-12 * weights
    signals = np.repeat([[1], [0]], [50, 70], 0) * np.ones(70, int)
    model = NetworkLearning(scipy.sparse.coo_matrix(weights), likelihoods, priors, 0, RULES[rule])
    expected = by_hand(rule, weights, likelihoods, priors, signals)
    assert expected[49, :, 0].max() < -900
    close(model.log_beliefs(signals), expected)
    if rule == "linear":
        replayed = jl.simulate(model, shocks={"signals": signals}, record="mean_belief")[
            "mean_belief"
        ][0]
        close(replayed, np.exp(expected[..., 0]).mean(1))
        assert replayed[-1] > 0.99


def test_agents_whose_beliefs_are_too_far_apart_for_one_scale():
    weights = np.array([[1, 0, 0], [0, 0.5, 0.5], [0, 0.3, 0.7]])
    sharp, dull = [[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]], [[0.6, 0.4], [0.5, 0.5]]
    likelihoods, priors = np.array([sharp, dull, dull]), np.full((3, 2), 0.5)
    model = NetworkLearning(weights, likelihoods, priors)
    runs = jl.simulate(model, 8, 50, record=["signals", "log_beliefs"])
    for signals, logs in zip(runs["signals"], runs["log_beliefs"], strict=True):
        close(logs, by_hand("linear", weights, likelihoods, priors, np.asarray(signals)))
    assert np.ptp(runs["log_beliefs"][:, -1, :, 1], axis=1).min() > 1000


@pytest.mark.parametrize(
    ("rule", "veto"), [("loglinear", False), ("loglinear", True), ("bayes", False)]
)
def test_simulations_in_logs_follow_their_rules(rule, veto):
    weights, likelihoods, priors, _ = with_hubs()
    priors[5] = [0, 0.5, 0.5] if veto else [0.2, 0.3, 0.5]
    model = NetworkLearning(weights, likelihoods, priors, 1, RULES[rule])
    runs = jl.simulate(model, 9, 5, record=["signals", "log_beliefs", "mean_belief"])
    paths = np.asarray(runs["signals"])
    expected = np.array([by_hand(rule, weights, likelihoods, priors, path) for path in paths])
    assert np.isinf(expected).any() == veto
    close(runs["log_beliefs"], expected)
    close(runs["mean_belief"], np.exp(expected[..., 1]).reshape(9, 5, -1).mean(-1))


@pytest.mark.parametrize(("equal", "paths"), [(False, 11), (True, 2)])
def test_the_fast_simulation_follows_the_rule(equal, paths):
    weights, likelihoods, priors, _ = with_hubs()
    network = networks.normalise(weights > 0) if equal else networks.Network(weights)
    model = NetworkLearning(network, likelihoods, priors, 1)
    runs = jl.simulate(
        model, paths, 9, record=["signals", "beliefs", "mean_belief", "disagreement"]
    )
    matrix, signals = network.to_scipy().toarray(), np.asarray(runs["signals"])
    expected = np.exp([by_hand("linear", matrix, likelihoods, priors, path) for path in signals])
    close(runs["beliefs"], expected)
    close(runs["mean_belief"], expected[..., 1].mean(-1))
    close(runs["disagreement"], np.ptp(expected[..., 1], -1))
    if not equal:
        assert abs((signals - likelihoods[:, 1, 1]).mean()) < 4 * 0.5 / np.sqrt(signals.size)
        stats = jl.monte_carlo(model, paths, 9, record="mean_belief")
        close(stats.variance["mean_belief"], expected[..., 1].mean(-1).var(0, ddof=1))
        with compilations() as seen:
            jl.monte_carlo(
                model.replace(likelihoods=likelihoods[::-1]), paths, 9, record="mean_belief"
            )
        assert not seen


@pytest.mark.slow
def test_padding_and_many_signals():
    weights, likelihoods, priors, _ = society(3, agents=2, outcomes=10)
    likelihoods[0, :, [0, 4, 9]] = 0
    likelihoods /= likelihoods.sum(-1, keepdims=True)
    model = NetworkLearning(weights, likelihoods, priors)
    runs = jl.simulate(model, 1, 4000, record=["signals", "log_beliefs"])
    signals = np.asarray(runs["signals"][0])
    shares = np.stack([np.bincount(column, minlength=10) for column in signals.T]) / 4000
    assert (abs(shares - likelihoods[:, 0]) <= 4 * np.sqrt(likelihoods[:, 0] / 4000)).all()
    close(
        runs["log_beliefs"][0, :20], by_hand("linear", weights, likelihoods, priors, signals[:20])
    )
    with pytest.raises(jl.InputError, match=r"signals\[1, 0\] is 4.*cannot see"):
        model.log_beliefs([[1, 0], [4, 0]])


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["linear", "loglinear"])
def test_derivatives_with_zero_weights_and_zero_priors(rule):
    weights, likelihoods, priors, signals = society(4)
    priors[0] = [0.5, 0.5, 0]
    model = NetworkLearning(weights, likelihoods, priors, 0, RULES[rule])
    slope = jax.grad(lambda m: m.log_beliefs(signals)[-1, :, 1].sum())(model)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(slope))
    rng = np.random.default_rng(0)
    to_weights, to_likelihoods = (
        rng.dirichlet(np.ones(5), 5) - weights,
        likelihoods[::-1] - likelihoods,
    )
    if rule == "loglinear":  # a new link from someone with a zero prior would be a jump
        to_weights = society(4)[0] ** 2 / (weights**2).sum(1, keepdims=True) - weights
    f = [
        by_hand(rule, weights + h * to_weights, likelihoods + h * to_likelihoods, priors, signals)[
            -1, :, 1
        ].sum()
        for h in (0, 1e-6, 2e-6)
    ]
    close(
        (slope.influence * to_weights).sum() + (slope.likelihoods * to_likelihoods).sum(),
        (4 * f[1] - 3 * f[0] - f[2]) / 2e-6,
        rtol=1e-6,
    )


@pytest.mark.slow
def test_sparse_derivatives():
    weights, likelihoods, priors, signals = with_hubs()
    model = NetworkLearning(networks.Network(weights), likelihoods, priors, 0, RULES["loglinear"])
    slope = jax.grad(lambda m: m.log_beliefs(signals)[-1, :, 1].sum())(model).influence.weights
    move = weights**2 / (weights**2).sum(1, keepdims=True) - weights
    up, down = (
        by_hand("loglinear", weights + h * move, likelihoods, priors, signals)[-1, :, 1].sum()
        for h in (1e-5, -1e-5)
    )
    close(slope @ move[weights > 0], (up - down) / 2e-5, rtol=1e-6)


@pytest.mark.slow
def test_the_derivative_of_a_mean_allows_for_the_signals_law():
    def exact(p):
        likelihoods = np.array(TWO.likelihoods)
        likelihoods[0, 0] = p, 1 - p
        rows = np.indices((2, 2)).reshape(2, -1).T
        chance = likelihoods[[0, 1], 0, rows].prod(1)
        ends = [
            by_hand("linear", np.array(TWO.influence), likelihoods, np.array(TWO.priors), [row])
            for row in rows
        ]
        return chance @ np.exp(ends)[:, 0, :, 0].mean(1)

    slope = jax.grad(
        lambda m: jl.monte_carlo(m, 20_000, 1, record="mean_belief").mean["mean_belief"][0]
    )(TWO)
    close(
        slope.likelihoods[0, 0, 0] - slope.likelihoods[0, 0, 1],
        (exact(0.8001) - exact(0.7999)) / 2e-4,
        rtol=0.03,
    )


def test_a_bad_element_of_a_batch_is_nan_and_the_rest_are_right():
    batch = np.array(
        [TWO.influence, [[0.6, 0.5], [0.2, 0.8]], [[1.2, -0.2], [0.2, 0.8]], TWO.influence]
    )
    signals = np.array([[[0, 1]], [[0, 1]], [[0, 1]], [[0, 2]]])
    logs = jax.jit(jax.vmap(lambda a, s: TWO.replace(influence=a).log_beliefs(s)))(batch, signals)
    close(np.exp(logs[0, 0, :, 0]), [0.4763636364, 0.1653061224])
    assert np.isnan(logs[1:]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"influence": [[0.6, 0.4], [0.5, 0.8]]},
            r"Row 1 of influence sums to 1.3.*networks.normalise",
        ),
        (
            {"influence": [[0.6, 0.4], [-0.2, 1.2]]},
            r"Row 1 of influence has the weight -0.2.*networks.normalise",
        ),
        (
            {"influence": scipy.sparse.csr_array([[1.0, 0], [0, 0]])},
            r"Row 1 of influence sums to 0.*networks.normalise",
        ),
        ({"influence": [[np.nan, 1], [0, 1]]}, "Row 0 of influence has the weight nan"),
        ({"influence": [[0.5, 0.5]]}, "must be square"),
        ({"influence": [[1], [0.5, 0.5]]}, "rectangular"),
        ({"influence": "ties.csv"}, "read_edges"),
        ({"influence": np.eye(3)}, "for 3 agents"),
        ({"likelihoods": [[0.5, 0.5], [0.3, 0.6]]}, r"likelihoods\[1\] sums to 0.9"),
        ({"likelihoods": [[0.5, 0.5], [1, 0]]}, "Signal 1 is impossible in some states"),
        ({"likelihoods": 0.5}, "likelihoods needs axes"),
        ({"priors": [[0.5, 0.5], [1.5, -0.5]]}, r"priors\[1\] holds -0.5"),
        ({"priors": [0.2, 0.3, 0.5]}, "priors needs shape"),
        ({"truth": 2}, "from 0 to 1"),
        ({"rule": "linear"}, "rule must be"),
        ({"rule": networks.Bayes([0.2, 0.3, 0.5])}, "each of the 2 states"),
        (
            {"likelihoods": TWO.likelihoods, "joint": np.full((2, 2, 2), 0.25)},
            "does not match likelihoods",
        ),
        ({"joint": np.full((2, 4), 0.25)}, "needs"),
    ],
)
def test_bad_models(arguments, message):
    with pytest.raises(jl.InputError, match=message):
        NetworkLearning(**arguments)


@pytest.mark.parametrize(
    "signals", [[0, 1], [[0, 1, 0]], [[0, 2]], [[0, -1]], [[0, 0.5]], [[0, np.nan]], [["a", "b"]]]
)
def test_bad_signals(signals):
    with pytest.raises(jl.InputError, match="signals"):
        TWO.log_beliefs(signals)


def test_single_precision_input_is_made_exact():
    model = NetworkLearning(
        np.full((3, 3), 1 / 3, np.float32), np.float32([[0.1, 0.9], [0.3, 0.7]])
    )
    close(np.asarray(model.influence).sum(1), 1, rtol=1e-15)
    close(np.asarray(model.likelihoods).sum(1), 1, rtol=1e-15)
