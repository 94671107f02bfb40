import math
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlearn as jl


class Gain(jl.Model):
    value: jl.Real = jl.parameter(0.1, "(0, 1)", "weight on <new> data")


class Toy(jl.Model):
    scale: jl.Real = jl.parameter(1, "(0, inf]", "a scale")
    shares: jl.Real = jl.parameter([0.25, 0.75], "[0, 1]", "two shares")
    horizon: int | None = jl.parameter(None, jl.Integers(1, infinite=True), "a horizon")
    side: str = jl.parameter("left", jl.OneOf(("left", "right")), "a side")
    gain: Gain = Gain()


def test_reals_become_float64_leaves_and_the_rest_is_static():
    model = Toy(scale=2, horizon=3.0)
    assert [x.dtype for x in jax.tree.leaves(model)] == [jnp.float64] * 3
    assert model.horizon == 3
    assert type(model.horizon) is int
    assert Toy(horizon=math.inf).horizon is None
    assert jax.grad(lambda m: m.scale**2 * m.gain.value)(model).gain.value == 4


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("scale", 0, r"scale = 0.0 .* \(0, inf\]"),
        ("scale", math.nan, r"scale = nan .* \(0, inf\]"),
        ("scale", "2", r"scale .* \(0, inf\], not '2'"),
        ("scale", True, "scale .* not True"),
        ("scale", None, "scale .* not None"),
        ("scale", 1j, "scale .* not 1j"),
        ("scale", [1, 2], r"scale must be one number .* shape \(2,\)"),
        ("shares", [0.5, 1.5], r"shares = \[0.5, 1.5\] .* \[0, 1\]"),
        ("shares", [[1], [1, 0]], "shares must be"),
        ("shares", [], "shares must be"),
        ("horizon", 0, r"horizon = 0 .* \{1, 2, ..., inf\}"),
        ("horizon", 2.5, "horizon = 2.5"),
        ("side", "up", r"side = 'up' .* \{left, right\}"),
        ("scael", 1, "'scael'. Did you mean 'scale'"),
    ],
)
def test_a_bad_value_is_named_with_its_domain(name, value, words):
    for build in (Toy, Toy().replace):
        with pytest.raises(ValueError, match=words):
            build(**{name: value})


def test_constants_are_checked_inside_jit():
    with pytest.raises(jl.InputError, match="scale"):
        jax.jit(lambda x: Toy(scale=-1.0).scale * x)(1.0)


def test_replace_reaches_elements_and_nested_models():
    model = Toy()
    changed = model.replace(**{"shares[0]": 0, "shares[-1]": 1, "gain.value": 0.5, "side": "right"})
    assert changed.shares.tolist() == [0, 1]
    assert (changed.gain.value, changed.side) == (0.5, "right")
    assert eqx.tree_equal(model, Toy())
    for address, words in [
        ("shares[2]", r"shape \(2,\)"),
        ("scale[0]", r"shape \(\)"),
        ("gain.valeu", "Did you mean 'value'"),
        ("scale.value", "Unknown"),
        ("shares[0]", r"shares\[0\] = 7.0"),
    ]:
        with pytest.raises(jl.InputError, match=words):
            model.replace(**{address: 7})


def test_models_are_immutable_and_print_their_parameters():
    with pytest.raises(AttributeError):
        Toy().scale = 2
    assert (
        repr(Toy()) == "Toy(scale=1, shares=[0.25, 0.75], horizon=None, side=left, gain.value=0.1)"
    )
    assert "weight on &lt;new&gt; data" in Toy()._repr_html_()


def test_intervals_read_as_they_print():
    points = np.array([-math.inf, 0, 0.5, 1, math.nan])
    for text, inside in [("[0, 1)", [1, 2]), ("(0, 1]", [2, 3]), ("[-inf, 1)", [0, 1, 2])]:
        assert str(jl.Interval.parse(text)) == text
        assert np.flatnonzero(jl.Interval.parse(text).contains(points)).tolist() == inside
    for text in ("positive", "(1, 0)", "0, 1"):
        with pytest.raises(jl.InputError, match="not an interval"):
            jl.parameter(1, text, "")


def test_errors_cross_process_boundaries():
    with pytest.raises(TypeError) as caught:
        Toy(scael=1)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
