"""Reductions on random dtypes, views and axes, with NumPy in float64 as the oracle."""

import inspect
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import fusewise as fw
from support import FLOATS, INTEGERS, assert_same, counting, host, numpy_dtype, strided

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

REDUCTIONS = ["sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all"]
# Many short rows, a few long ones, columns, a middle axis and whole tensors.
LARGE = [
    ((20_011, 3), -1),
    ((517, 301), -1),
    ((2, 150_001), -1),
    ((1031, 130), 0),
    ((100_003, 2), 0),
    ((7, 1001, 33), 1),
    ((37, 41, 129), (0, 2)),
    ((613, 521), None),
]


@st.composite
def cases(draw, device, dtypes, min_side=0):
    """An array, the same as a tensor, and the keywords of a reduction."""
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=min_side, max_side=5))
    array, tensor = draw(strided(device, draw(st.sampled_from(dtypes)), shape))
    rank = len(shape)
    one = st.integers(-rank, rank - 1) if rank else st.nothing()
    axis = draw(st.none() | one | hnp.valid_tuple_axes(rank))
    return array, tensor, {"axis": axis, "keepdims": draw(st.booleans())}


def normal(shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(numpy_dtype(dtype))


def pairwise(array, axis, combine=np.add):
    """The documented order."""
    axes = range(array.ndim) if axis is None else np.atleast_1d(axis) % array.ndim
    for each in sorted(axes, key=lambda one: (array.shape[one], one), reverse=True):
        rows = np.moveaxis(array, each, 0)
        while len(rows) > 1:
            even = len(rows) // 2 * 2
            rows = np.concatenate([combine(rows[:even:2], rows[1::2]), rows[even:]])
        array = np.moveaxis(rows, 0, each)
    return array.squeeze(tuple(axes))


@given(data=st.data(), name=st.sampled_from(["sum", "prod"]))
def test_integer_sums_and_products_wrap_at_64_bits(device, data, name):
    array, x, options = data.draw(cases(device, ["bool", *INTEGERS]))
    assert_same(getattr(fw, name)(x, **options), np.asarray(getattr(np, name)(array, **options)))


@given(data=st.data(), name=st.sampled_from(["min", "max"]))
def test_extremes(device, data, name):
    array, x, options = data.draw(cases(device, ["bool", *INTEGERS, *FLOATS], min_side=1))
    assert_same(getattr(fw, name)(x, **options), np.asarray(getattr(np, name)(array, **options)))


@given(data=st.data(), name=st.sampled_from(["argmin", "argmax"]))
def test_positions_of_extremes(device, data, name):
    array, x, options = data.draw(cases(device, ["bool", *INTEGERS, *FLOATS], min_side=1))
    axis = range(array.ndim) if options["axis"] is None else np.atleast_1d(options["axis"])
    axes = sorted(int(each) % array.ndim for each in axis)
    kept = [each for each in range(array.ndim) if each not in axes]
    rows = array.transpose(kept + axes).reshape(*(array.shape[each] for each in kept), -1)
    expected = getattr(np, name)(rows, -1).reshape(np.sum(array, **options).shape)
    assert_same(getattr(fw, name)(x, **options), np.asarray(expected))


@given(data=st.data(), name=st.sampled_from(["any", "all"]))
def test_truth(device, data, name):
    array, x, options = data.draw(cases(device, ["bool", "int8", "uint64", *FLOATS, "complex64"]))
    assert_same(getattr(fw, name)(x, **options), np.asarray(getattr(np, name)(array, **options)))


@given(data=st.data(), name=st.sampled_from(["sum", "mean", "var", "std"]))
def test_statistics_of_expressions(device, data, name):
    array, x, options = data.draw(cases(device, ["int8", "uint16"]))
    if name in ("var", "std"):
        options["correction"] = data.draw(st.sampled_from([0, 1, 0.5]))
    expected = np.asarray(getattr(np, name)(array / 4, **options))
    actual = host(getattr(fw, name)(x.astype("float64") / 4, **options))
    np.testing.assert_allclose(actual, expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(("shape", "axis"), LARGE, ids=str)
def test_sums_have_the_documented_order_in_any_layout(device, dtype, shape, axis):
    array = normal((*shape, 2)).view(dtype)[..., 0] if "complex" in dtype else normal(shape, dtype)
    wide = array.astype(np.float32) if dtype == "bfloat16" else array
    expected = pairwise(wide, axis).astype(array.dtype)
    assert_same(fw.sum(fw.asarray(array, device=device), axis), expected)
    assert_same(fw.sum(fw.asarray(array.T.copy(), device=device).T, axis), expected)


@pytest.mark.parametrize(("shape", "axis"), LARGE, ids=str)
def test_large_reductions(device, shape, axis):
    array = normal(shape)
    x, wide = fw.asarray(array, device=device), array.astype(np.float64)
    near_one = 1 + array / 1024
    assert_same(fw.prod(1 + x / 1024, axis), pairwise(near_one, axis, np.multiply))
    assert_same(fw.max(x, axis), np.asarray(array.max(axis)))
    assert_same(fw.any(x > 4, axis), np.asarray((array > 4).any(axis)))
    np.testing.assert_allclose(host(fw.mean(x, axis)), wide.mean(axis), atol=5e-7)
    np.testing.assert_allclose(host(fw.var(x, axis)), wide.var(axis), rtol=2e-7)
    if not isinstance(axis, tuple):  # Rounding makes many ties.
        assert_same(fw.argmin(fw.round(x), axis), np.asarray(array.round().argmin(axis)))


@pytest.mark.parametrize(("dtype", "mean"), [("float32", 1e6), ("float64", 1e14)])
def test_a_large_mean_costs_the_variance_nothing(device, dtype, mean):
    array = (normal((3, 10_007), "float64") + mean).astype(dtype)
    expected = (array.astype(np.float64) - mean).std(-1, ddof=1)  # The subtraction is exact.
    actual = host(fw.std(fw.asarray(array, device=device), axis=-1, correction=1))
    np.testing.assert_allclose(actual, expected, rtol=2e-7 if dtype == "float32" else 1e-14)


def test_the_variance_of_complex_numbers_is_real(device):
    array = normal((5, 200), "float64").view(np.complex128) + 3j
    x = fw.asarray(array, device=device)
    np.testing.assert_allclose(host(fw.var(x, 1)), array.var(1), rtol=1e-14, strict=True)
    np.testing.assert_allclose(host(fw.mean(x, 1)), array.mean(1), rtol=1e-14, strict=True)


def test_dtypes(device):
    x = fw.asarray([100, 100, 100], dtype="int8", device=device)
    assert_same(fw.sum(x, dtype="int8"), np.asarray(44, np.int8))
    assert_same(fw.prod(x, dtype=np.float32), np.asarray(1e6, np.float32))
    assert_same(fw.sum(x / 200, dtype=fw.int32), np.asarray(0, np.int32))
    assert_same(fw.mean(x), np.asarray(100, np.float32))
    assert_same(fw.var(x.astype("int64")), np.asarray(0, np.float64))
    ones = fw.eval(fw.ones(5000, dtype="float16", device=device))
    assert_same(fw.sum(ones), np.asarray(5000, np.float16))  # A float16 total would stop at 2048.
    assert_same(fw.mean(ones * 60_000), np.asarray(60_000, np.float16))
    assert_same(fw.sum(fw.eval(ones.astype("float8_e4m3fn"))), np.asarray(5000, np.float32))
    assert_same(fw.sum(fw.eval((-ones).astype("int4"))), np.asarray(-5000))


def test_zeros_and_degenerate_counts(device):
    zeros = fw.asarray([0.0, -0.0, 0.0], device=device)
    assert math.copysign(1, fw.min(zeros).item()) == -1
    assert math.copysign(1, fw.max(-zeros).item()) == 1
    assert (fw.argmin(zeros).item(), fw.argmax(-zeros).item()) == (0, 0)
    assert math.isnan(fw.var(fw.asarray([1.0, 2.0], device=device), correction=2).item())


def test_errors():
    x = fw.asarray(counting(2, 3))
    with pytest.raises((ValueError, IndexError), match=r"sum: .*axis 2"):
        fw.sum(x, axis=2)
    with pytest.raises(ValueError, match=r"mean: .*axis"):
        fw.mean(x, axis=(1, -1))
    for name in ("min", "max", "argmin", "argmax"):
        with pytest.raises(ValueError, match=f"^{name}: "):
            getattr(fw, name)(x[:0], axis=0)
        with pytest.raises(TypeError, match=f"^{name}: .*complex64"):
            getattr(fw, name)(x * 1j)
    with pytest.raises(TypeError):
        fw.sum(x, axis=0.5)
    with pytest.raises(ValueError, match="ddof"):
        x.var(correction=1, ddof=1)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_methods_and_numpys_functions_give_expressions(device, name):
    array = counting(2, 4, dtype="float64") % 3
    x = fw.asarray(array, device=device)
    theirs = getattr(np, name)
    for options in ({}, {"axis": 1}, {"axis": 0, "keepdims": True}):
        for result in (getattr(x, name)(**options), theirs(x + 0, **options)):
            assert isinstance(result, fw.Expr)
            assert_same(result, np.asarray(theirs(array, **options)))


def test_methods_take_numpys_keywords():
    array = counting(2, 5, dtype="int16")
    x = fw.asarray(array)
    assert_same(np.var(x, axis=1, dtype=np.float64, ddof=1), array.var(1, ddof=1))
    assert_same(np.mean(x, 0, np.float64), array.mean(0))
    assert_same(x.std(0, correction=1), array.std(0, ddof=1).astype(np.float32))
    with pytest.raises(TypeError):
        np.sum(x, out=np.empty(()))


def test_each_has_a_docstring_and_a_stub():
    stub = Path(fw.__file__).with_name("_core.pyi").read_text()
    for name in [*REDUCTIONS, "softmax", "log_softmax", "logsumexp", "layer_norm", "rms_norm"]:
        assert inspect.getdoc(getattr(fw, name)).endswith(".")
        assert f"\ndef {name}(x: " in stub


def test_a_reduction_may_overwrite_its_input(device):
    array = counting(300, 70)
    x = fw.asarray(array, device=device, copy=True)
    x -= fw.max(x, axis=0)
    x[:, 0] = fw.min(x[::-1], axis=1)
    expected = array - array.max(0)
    expected[:, 0] = expected[::-1].min(1)
    assert_same(x, expected)
