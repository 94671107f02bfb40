import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import close, compilations

import jaxlearn as jl


class Point(jl.Model):
    x: jl.Real = jl.parameter([0.0, 0.0], "(-inf, inf)", "")
    scale: jl.Real = jl.parameter(1.0, "(0, inf)", "")
    share: jl.Real = jl.parameter(0.5, "[0, 1]", "")
    odds: jl.Real = jl.parameter(0.5, "(0, 1)", "")
    discount: jl.Real = jl.parameter(0.5, "[0, 1)", "")
    n: int = jl.parameter(1, jl.Integers(1), "")


def valley(m):
    return 100 * (m.x[1] - m.x[0] ** 2) ** 2 + (1 - m.x[0]) ** 2


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.02), optax.lbfgs()])
def test_each_optimiser_finds_the_bottom_of_rosenbrocks_valley(optimizer):
    best = jl.optimize(valley, Point(), ["x"], optimizer=optimizer, starts=2)
    close(best.model.x, [1, 1], rtol=1e-6)
    assert best.converged
    assert best.residual <= 1e-7


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_objectives_unit_does_not_matter(unit):
    close(jl.optimize(lambda m: unit * valley(m), Point(), "x").model.x, [1, 1], rtol=1e-6)


def test_domains_and_bounds_are_respected_and_reached_exactly():
    def distance(m):
        return (
            (m.scale - 300) ** 2 + (m.odds - 0.99) ** 2 - m.share + m.discount + (m.x[1] + 5) ** 2
        )

    free = ["scale", "odds", "share", "discount", "x[1]"]
    best = jl.optimize(distance, Point(), free, bounds={"x[1]": (-0.3, None)})
    close([best.model.scale, best.model.odds], [300, 0.99], rtol=1e-6)
    assert (best.model.share, best.model.discount, *best.model.x) == (1, 0, 0, -0.3)
    assert best.active_bounds == ("share", "discount", "x[1]")


def test_disclosure_needs_several_starts():
    def run(**options):
        model, bounds = jl.gaussian.Vives(tau_u=50), {"tau_theta": (1, 20)}
        return jl.optimize(
            lambda m: -m.market().welfare, model, ["tau_theta"], bounds=bounds, **options
        )

    best = run()
    with compilations() as seen:
        assert run(starts=1).model.tau_theta == 1
    assert not seen
    assert best.model.tau_theta == 20
    assert 0 < best.starts_agreeing < 8
    close(run(starts=[{"tau_theta": 3}], maximize=True).model.tau_theta, 1.7, atol=0.02)


def test_many_free_numbers():
    target = np.linspace(-1, 1, 150)
    best = jl.optimize(
        lambda m: jnp.arange(1, 151) @ (m.x - target) ** 2,
        Point(x=0 * target),
        "x",
        bounds={"x": (0, None)},
        starts=2,
    )
    close(best.model.x, target.clip(0), atol=1e-5)


@pytest.mark.parametrize(
    ("objective", "options", "words"),
    [
        (lambda m: (m.x[0] ** 2 - 1) ** 2 + m.x[1] ** 2, {"free": "x", "starts": 1}, "saddle"),
        (lambda m: m.scale, {"free": "x"}, "flat"),
        (lambda m: 1 + m.scale, {"free": "scale"}, "open end"),
        (lambda m: abs(m.scale - 3), {"free": "scale"}, "kink"),
        (valley, {"free": "x", "steps": 3}, "limit of 3 steps"),
        (valley, {"free": "x", "optimizer": optax.sgd(1e-12), "steps": 50}, "limit of 50 steps"),
    ],
)
def test_a_point_that_is_not_a_minimum_is_never_reported_as_one(objective, options, words):
    with pytest.raises(jl.ConvergenceError, match=words):
        jl.optimize(objective, Point(), **options)
    assert not jl.optimize(objective, Point(), throw=False, **options).converged


def test_regions_where_the_objective_fails_are_avoided(tmp_path):
    best = jl.optimize(lambda m: m.scale * jnp.sqrt(2 - m.scale), Point(), "scale", maximize=True)
    close(best.model.scale, 4 / 3, rtol=1e-6)
    assert np.isnan(best.start_values).any()
    assert "A local maximum" in repr(best)
    assert best.plot().get_xlabel() == "Step"
    best.save(tmp_path / "best.nc")
    close(jl.load(tmp_path / "best.nc").value, best.value)
    with pytest.raises(jl.ConvergenceError, match="not finite at any start"):
        jl.optimize(lambda m: jnp.log(-m.scale), Point(), "scale")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"free": []}, "free must name"),
        ({"free": ["scael"]}, "Did you mean 'scale'"),
        ({"free": ["n"]}, "not a real parameter"),
        ({"free": ["x"], "bounds": {"scale": (1, 2)}}, "free parameter in bounds 'scale'"),
        ({"free": ["share"], "bounds": {"share": (2, 3)}}, "no room"),
        ({"free": ["share"], "bounds": {"share": 1}}, r"\(lower, upper\)"),
        ({"free": ["x"], "starts": 0}, "starts must be"),
        ({"free": ["x"], "starts": [{"scale": 1}]}, "dicts of values for x"),
        ({"free": ["x"], "optimizer": "adam"}, "optax"),
    ],
)
def test_bad_requests_are_refused(options, words):
    with pytest.raises(jl.InputError, match=words):
        jl.optimize(valley, Point(), **options)
