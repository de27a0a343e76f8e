"""No digit is lost on the way to a result that could have held it."""

import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import fusewise as fw
from support import assert_same, host, numpy_dtype

COMPARISONS = {
    operator.lt: fw.less,
    operator.le: fw.less_equal,
    operator.eq: fw.equal,
    operator.ne: fw.not_equal,
    operator.ge: fw.greater_equal,
    operator.gt: fw.greater,
}


def tensor(values, dtype, device):
    return fw.asarray(np.array(values, numpy_dtype(dtype)), device=device)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_comparison_sees_16_bits_as_they_would_be_stored(device, dtype):
    x = tensor([1], dtype, device)
    assert host(fw.clip(x, 0, 0.1) <= 0.1)
    assert host(fw.where(x > 0, 0.1, x) == 0.1)
    assert host(x / 3 == fw.eval(x / 3))
    assert host(x / 3 == fw.eval(x / 3).astype(fw.float32))


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_formula_compares_with_a_number_as_its_stored_value_does(device, compare, dtype):
    """Every 16-bit value, moved to both sides of the ties around it."""
    info = ml_dtypes.finfo(numpy_dtype(dtype))
    every = np.arange(2**16, dtype=np.uint16).view(info.dtype)
    eps, least, most = float(info.eps), float(info.smallest_subnormal), float(info.max)
    x = fw.asarray(every, device=device)
    for factor in (0.5, 1.5, 1 - eps / 4, 1 + eps / 4, 1 + eps / 2, 1 + eps / 2 + 2**-22):
        with np.errstate(all="ignore"):
            stored = (every.astype("f") * np.float32(factor)).astype(info.dtype).astype("f")
        for size in (0.0, least, 2 * least, 1.0, 1 + eps, 2 - eps, most, np.inf, np.nan):
            for limit in (size, -size):
                assert np.array_equal(host(compare(x * factor, limit)), compare(stored, limit))
        assert np.array_equal(host(COMPARISONS[compare](1, x * factor)), compare(1, stored))


def test_a_test_for_overflow_sees_16_bits_as_they_would_be_stored(device):
    y = fw.square(tensor([400], "float16", device))
    assert host(fw.where(fw.isinf(y), 0, y)).tolist() == [0]
    assert not host(fw.isfinite(y))
    assert not host(fw.any(1 / y / y))


@pytest.mark.parametrize(
    "tenth",
    [
        lambda x: fw.where(x > 0, 0.1, 0.3),
        lambda x: fw.linspace(0, 1, 11)[1],
        lambda x: fw.arange(0, 1, 0.1)[1],
        lambda x: fw.full(1, 0.1),
        lambda x: fw.ones(1) / 10,
        lambda x: (x > 0) * 0.1,
        lambda x: fw.pad(fw.full(1, 0.3), ((1, 0),), 0.1)[0],
        lambda x: fw.tril(fw.full((1, 1), 0.1))[0],
        lambda x: fw.take(fw.linspace(0, 1, 11), 1),
        lambda x: fw.full((2, 2), 0.1).max(axis=0)[0],
        lambda x: fw.concat([fw.full(1, 0.1), fw.full(1, 0.2)])[0],
    ],
)
def test_a_float_with_no_dtype_of_its_own_reaches_float64_whole(device, tenth):
    x = tensor([1], "float64", device)
    assert tenth(x).dtype == fw.float32
    assert host(tenth(x) * x).tolist() == [0.1]
    assert host(fw.eval(tenth(x), out=fw.eval(x * 0))).tolist() == [0.1]
    assert host(fw.fuse(lambda y: tenth(y) * y)(x)).tolist() == [0.1]


def test_a_float32_that_was_asked_for_stays_one(device):
    x = tensor([1], "float64", device)
    for tenth in (fw.full(1, 0.1, dtype=fw.float32), fw.full(1, 0.1).astype(fw.float32)):
        assert host(tenth * x).tolist() == [float(np.float32(0.1))]


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize(
    ("dtype", "edge"),
    [("int16", 2**11), ("int32", 2**24), ("int64", -(2**53)), ("uint64", 2**64 - 3)],
)
def test_an_integer_compares_with_a_float_exactly(device, compare, dtype, edge):
    integers = [edge + step for step in range(-2, 3)]
    x = tensor(integers, dtype, device)
    for real in (float(edge), edge + 1e-9, np.inf, np.nan):
        assert host(compare(x, real)).tolist() == [compare(n, real) for n in integers]
        for name in ("float32", "float64"):
            y = tensor([real], name, device)
            assert host(compare(y, x)).tolist() == [compare(y.item(), n) for n in integers]


@pytest.mark.parametrize(
    ("dtype", "base"), [("int32", 1700000000), ("int64", 2**62), ("uint64", 2**64 - 3)]
)
def test_moments_of_integers_start_from_the_integers(device, dtype, base):
    x = tensor([base, base + 1, base + 2], dtype, device)
    assert float(x.var()) == pytest.approx(2 / 3, rel=1e-7)
    assert host(fw.layer_norm(x, (3,), eps=0)) == pytest.approx([-(1.5**0.5), 0, 1.5**0.5])


def test_the_mean_of_integers_that_cancel_is_exact(device):
    assert float(tensor([2**30 + 1, -(2**30)], "int32", device).mean()) == 0.5
    assert float(tensor([2**62 + 1, -(2**62)], "int64", device).mean()) == 0.5


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("length", [7, 1000, 70001])
def test_a_constant_row_has_no_deviation(device, dtype, length):
    x = tensor(np.repeat([[100000.1], [3e38], [-1e-30], [0]], length, axis=1), dtype, device)
    assert not host(fw.layer_norm(x, (length,))).any()
    assert not host(x.var(axis=1)).any()


@pytest.mark.parametrize("norm", [fw.rms_norm, fw.layer_norm])
@pytest.mark.parametrize("pairs", [1, 512, 40000, 300000])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("dtype", "sizes"), [("float32", [3e20, 3e38, 1e-30]), ("float64", [1e200, 1.7e308, 1e-200])]
)
def test_a_norm_overflows_only_if_its_result_does(device, norm, pairs, order, dtype, sizes):
    signs = np.tile([1, -1], pairs)
    rows = np.array([size * signs for size in [2, *sizes, 5]], dtype)
    x = fw.asarray(rows, device=device)
    x = x if order == "C" else fw.eval(x.T).T
    np.testing.assert_allclose(host(norm(x, signs.shape, eps=0)), np.sign(rows), rtol=1e-6)


@pytest.mark.parametrize("shape", [(300, 40), (9, 4096), (3, 70000), (2, 600000)], ids=str)
def test_rare_rows_are_right_in_place_and_among_other_outputs(device, shape):
    rows = np.random.default_rng(0).standard_normal(shape)
    rows[1] *= 1e200
    unit = rows / np.abs(rows).max(axis=1, keepdims=True)
    normed = unit / np.sqrt(np.mean(unit**2, axis=1, keepdims=True))
    twice = (normed - normed.mean(axis=1, keepdims=True)) / normed.std(axis=1, keepdims=True)
    deviation = unit.std(axis=1) * np.abs(rows).max(axis=1)

    x = fw.asarray(rows, device=device, copy=True)
    y = fw.layer_norm(fw.rms_norm(x, shape[1:], eps=0) * 1e300, shape[1:], eps=0)
    out = x, *fw.eval(fw.zeros((2, shape[0]), dtype="float64", device=device))
    fw.eval(y, y.max(axis=1), x.std(axis=1), out=out)
    for actual, expected in zip(out, (twice, twice.max(axis=1), deviation), strict=True):
        np.testing.assert_allclose(host(actual), expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("shape", [(40, 3), (40, 300), (100000, 4), (5, 60, 70)], ids=str)
@pytest.mark.parametrize("axis", [0, None])
def test_a_deviation_is_rescaled_across_rows_and_over_several_axes(device, shape, axis):
    values = np.random.default_rng(0).standard_normal(shape)
    values[..., 1] *= 1e300
    scale = np.abs(values).max(axis=axis)
    expected = (values / scale).std(axis=axis) * scale
    np.testing.assert_allclose(
        host(fw.std(fw.asarray(values, device=device), axis)), expected, 1e-12
    )


def test_a_row_does_not_depend_on_the_rows_beside_it(device):
    rows = np.random.default_rng(0).standard_normal((64, 300), np.float32)
    mixed = rows.copy()
    mixed[1::2] *= 1e25
    for norm in (fw.rms_norm, fw.layer_norm):
        alone = host(norm(fw.asarray(rows), (300,)))
        assert_same(fw.eval(norm(fw.asarray(mixed, device=device), (300,)))[::2], alone[::2])


@pytest.mark.parametrize("size", [1e200, 1.7e308, 1e-200])
def test_a_deviation_overflows_only_if_its_result_does(device, size):
    x = tensor([size, -size] * 3, "float64", device)
    assert float(x.std()) == pytest.approx(size, rel=1e-15, abs=0)
    assert float(tensor([1e154, -1e154] * 500, "float64", device).var()) == pytest.approx(1e308)


def test_a_row_that_hardly_varies_is_normalized_accurately(device):
    row = np.float32(100000.1) + np.float32(2**-7) * np.float32([0, 1, 0, 0, 2, 0, 1])
    exact = [Fraction(float(x)) for x in row]
    deviations = np.array([float(x - sum(exact) / 7) for x in exact])
    result = fw.layer_norm(fw.asarray(row, device=device), (7,), eps=0)
    np.testing.assert_allclose(host(result), deviations / deviations.std(), rtol=1e-5)


def test_e8m0_agrees_with_ml_dtypes(device):
    every = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu)
    assert_same(fw.asarray(every, device=device) * 1, every.astype(np.float32))
    reals = np.float32([0.25, 0.3, 1.49, 1.5, 3, 1e-30, 1e38, 3e38, -1, np.inf, np.nan])
    rounded = fw.asarray(reals, device=device).astype(fw.float8_e8m0fnu)
    assert host(rounded).tobytes() == reals.astype(every.dtype).tobytes()
