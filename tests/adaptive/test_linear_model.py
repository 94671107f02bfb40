import jax
import numpy as np
import pytest
import scipy.linalg
from helpers import close, difference

import jaxlearn as jl
from jaxlearn.adaptive import DecreasingGain, LinearModel, NewKeynesian
from jaxlearn.solvers import matrices

DATES = np.arange(1, 201)
SCALAR = LinearModel(1, 0.5, 0.3, 1, 0.8, timing="lagged", gain=DecreasingGain(20))
LAWS = [[3.162277660, 0.3675444680, 2.402530734], [-3.162277660, 1.632455532, -4.624752956]]


def random_model(seed, timing):
    """Two variables and one observable: the shapes of the New Keynesian model."""
    rng = np.random.default_rng(seed)
    M, N = rng.normal(size=(2, 2, 2)) * [[[0.7]], [[0.4]]]
    return LinearModel(rng.normal(), M, N, rng.normal(size=2), rng.uniform(-0.9, 0.9), timing)


@pytest.mark.parametrize(
    ("timing", "parts", "learnt"),
    [
        (
            "lagged",
            [[0.6837722340, 0.3675444680, 0.5837722340], [1.316227766, 1.632455532, 1.216227766]],
            [0.9249311345, 0.7195898592, 1.257768030],
        ),
        (
            "current",
            [[0.6125741133, 0.2251482266, 0.4900592906], [2.720759220, 4.441518440, 2.176607376]],
            [1.284892258, 0.6470041982, 1.607164117],
        ),
    ],
)
def test_reference_values(timing, parts, learnt):
    model = SCALAR.replace(timing=timing)
    solutions = model.solutions()
    close([[x.A, x.B, x.C] for x in solutions], LAWS)
    close([x.e_stability().largest_real_parts for x in solutions], parts)
    assert [(x.stationary, x.e_stability().stable) for x in solutions] == [
        (True, True),
        (False, False),
    ]
    shocks = {"u": np.sin(DATES**2) / 2, "e": np.cos(2 * DATES**2), "w0": 0}
    close(jl.simulate(model, shocks=shocks)["beliefs"][0, -1], learnt)


@pytest.mark.parametrize(
    ("rule", "C", "part", "roots"),
    [
        ((1.5, 0.125), [3.713549783, 0.1363813233], 0.9099831330, 2),
        ((0.8, 0.125), [4.105488114, 0.1507753860], 1.023765201, 3),
        ((0.95, 0.5), [1.602345333, 0.05884665341], 0.9927374601, 2),
    ],
)
def test_new_keynesian_reference_values(rule, C, part, roots):
    model = NewKeynesian(*rule)
    close(model.ree().C, C)
    close(model.e_stability().largest_real_parts[0], part)
    assert (model.determinacy().stable_roots, bool(model.determinacy())) == (roots, roots == 2)


def test_the_stability_map_is_the_taylor_principle():
    phi_pi, phi_x = np.linspace(0, 2, 21), np.linspace(0, 3, 11)
    found = NewKeynesian().stability_map(phi_pi, phi_x)
    principle = 0.024 * (phi_pi[:, None] - 1) + 0.01 * phi_x > 1e-12  # some points are on the line
    assert (found.stable == principle).all()
    assert (found.determinate == principle).all()
    assert found.to_xarray().stable.sel(phi_pi=1.5, phi_x=0)
    assert [x.get_text() for x in found.plot().get_legend().texts] == [
        "neither",
        "determinate and E-stable",
    ]


def test_determinacy_implies_e_stability_only_under_current_timing():
    determinate = [seed for seed in range(120, 220) if random_model(seed, "lagged").determinacy()]
    assert len(determinate) > 30
    assert all(random_model(seed, "current").e_stability() for seed in determinate)
    counterexample = random_model(158, "lagged")
    assert counterexample.determinacy()
    assert not counterexample.e_stability()


@pytest.mark.parametrize("timing", ["lagged", "current"])
def test_every_solution_is_a_fixed_point_with_the_eigenvalues_of_autodiff(timing):
    both = jax.jit(lambda model, x: (model.t_map(x), jax.jacfwd(model.t_map)(x).reshape(8, 8)))
    counts = set()
    for seed in range(8):
        model = random_model(seed, timing)
        counts.add(len(solutions := model.solutions()))
        for found in (x.e_stability() for x in solutions):
            mapped, jacobian = both(model, found.beliefs)
            close(mapped, found.beliefs, atol=1e-8)
            close(
                np.poly(np.concatenate(found.eigenvalues)),
                np.poly(np.asarray(jacobian)),
                rtol=1e-6,
                atol=1e-8,
            )
    assert counts == {2, 6}  # with complex roots, and with four real ones


def test_singular_and_repeated_and_complex_roots():
    model = random_model(0, "lagged")
    backward = model.replace(M=np.zeros((2, 2)), N=[[0.5, 1], [0, 0.5]])
    close(backward.ree().B, backward.N)
    close(backward.determinacy().moduli, [0.5, 0.5, np.inf, np.inf], rtol=1e-7)
    close(model.replace(M=0.5 * np.eye(2), N=0.3 * np.eye(2)).ree().B, 0.3675444680 * np.eye(2))
    assert SCALAR.replace(N=0.9).solutions() == []
    assert "No stationary" in SCALAR.replace(N=0.9).determinacy().heading()
    for hopeless in (SCALAR.replace(N=0.9), SCALAR.replace(M=1, N=0), SCALAR.replace(M=0.7)):
        with pytest.raises(jl.ConvergenceError, match="no single real solution"):
            hopeless.ree()


def test_solutions_have_exact_derivatives_and_fail_alone_in_a_batch():
    def total(model):
        ree = model.ree()
        return ree.A + ree.B + ree.C

    def of_N(N):
        return total(SCALAR.replace(N=N))

    slope, bend = jax.jit(jax.vmap(lambda N: (jax.grad(of_N)(N), jax.hessian(of_N)(N))))(
        np.array([0.3, 0.9])
    )
    close(slope[0], difference(total, SCALAR, "N"))
    close(bend[0], (of_N(0.3001) - 2 * of_N(0.3) + of_N(0.2999)) / 1e-8, rtol=1e-5)
    assert np.isnan([slope[1], bend[1]]).all()


def test_real_time_learning_with_projection_against_a_plain_loop():
    rng = np.random.default_rng(0)
    a, (M, N, P, F) = np.array([1, -1]), 0.4 * rng.normal(size=(4, 2, 2))
    F, (u, e) = F / 2, rng.normal(size=(2, 60, 2))
    model = LinearModel(a, M, N, P, F, "current", sigma=[1, 0.5], max_radius=0.6, y0=[1, 2])
    beliefs, R, y, w, hits = np.zeros((5, 2)), np.eye(5), np.array([1, 2]), np.zeros(2), 0
    for t in range(60):
        w = F @ w + e[t]
        z, A, B, C = np.hstack([1, y, w]), beliefs[0], beliefs[1:3].T, beliefs[3:].T
        y = np.linalg.solve(np.eye(2) - M @ B, a + M @ (A + C @ F @ w) + N @ y + P @ w + u[t])
        R += (np.outer(z, z) - R) / (t + 3)
        proposal = beliefs + np.outer(np.linalg.solve(R, z), y - z @ beliefs) / (t + 3)
        refused = abs(np.linalg.eigvals(proposal[1:3])).max() >= 0.6
        beliefs, hits = beliefs if refused else proposal, hits + refused
    run = jl.simulate(
        model, shocks={"u": u, "e": e, "w0": [0, 0]}, record=["beliefs", "projections"]
    )
    close(run["beliefs"][0, -1], beliefs)
    assert 0 < hits == run["projections"][0, -1]

    # The mean ODE's moments are those of the economy with these beliefs frozen.
    A, B, C = map(np.asarray, model.unstack(jax.jit(LinearModel.t_map)(model, beliefs)))
    K, y, rows = np.linalg.inv(np.eye(2) - M @ beliefs[1:3].T), np.zeros((20_000, 2)), None
    w = 0 * y
    for _ in range(30):
        w = w @ F.T + rng.normal(size=y.shape)
        rows = np.column_stack([np.ones(len(y)), y, w])
        y = A + y @ B.T + w @ C.T + rng.normal(size=y.shape) * [1, 0.5] @ K.T
    close(
        jax.jit(LinearModel.regressor_moments)(model, beliefs),
        rows.T @ rows / len(rows),
        rtol=0.03,
        atol=0.04,
    )


@pytest.mark.parametrize("size", [3, 7])
def test_small_matrix_algebra_against_lapack(size):
    A, b = np.random.default_rng(size).normal(size=(2, 200, size, size))
    A[:, 0, 0] = 0
    radii = abs(np.linalg.eigvals(A)).max(1)
    stable, singular = A / radii[:, None, None] * 0.99, b[..., :2] @ b[..., :2].mT

    @jax.jit
    @jax.vmap
    def ours(A, b, stable, singular):
        return (
            matrices.solve(A, b),
            matrices.roots_within(A, np.median(radii)),
            matrices.stationary_covariance(stable, singular),
            matrices.square_root(singular),
        )

    solved, within, covariance, root = ours(A, b, stable, singular)
    close(solved, np.linalg.solve(A, b), rtol=1e-8)
    assert (within == (radii < np.median(radii))).all()
    close(covariance[0], scipy.linalg.solve_discrete_lyapunov(stable[0], singular[0]))
    close(root @ root.mT, singular, atol=1e-8)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: LinearModel(1, 0.5, 0.3, 1, 0.8).e_stability(), "give timing"),
        (lambda: jl.simulate(LinearModel(1, 0.5, 0.3, 1, 0.8)), "give timing"),
        (lambda: SCALAR.replace(timing="soon"), "timing"),
        (lambda: LinearModel(M=np.ones((2, 3))), "square M"),
        (lambda: LinearModel(a=[1, 2, 3], M=np.eye(2)), "length 2"),
        (lambda: LinearModel(M=np.eye(2), P=np.ones((3, 2))), "P with 2 rows"),
        (lambda: SCALAR.replace(beliefs=[0, 2, 0], max_radius=1), "below max_radius"),
        (lambda: SCALAR.ree([0, 1]), "1 different"),
        (lambda: SCALAR.ree([2]), "from 0 to 1"),
        (lambda: LinearModel(M=np.eye(8)).solutions(), "12,870 choices"),
        (lambda: jl.adaptive.stability_map(SCALAR, M=[0, 1]), "two parameters"),
    ],
)
def test_bad_input_is_refused(make, words):
    with pytest.raises(jl.InputError, match=words):
        make()
