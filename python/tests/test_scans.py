"""Scans: their documented order, their special values, and what fuses with them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import fusewise as fw
from support import INTEGERS, assert_same, host, numpy_dtype, strided

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# One long row, a few, many short ones, wide and narrow columns, and a middle axis.
LARGE = [
    ((2_100_003,), 0),
    ((3, 70_001), 1),
    ((300, 8192), 1),
    ((517, 300), 1),
    ((20_011, 3), 1),
    ((9001, 132), 0),
    ((200, 5001), 0),
    ((100_003, 2), 0),
    ((150_000, 12), 0),
    ((7, 1001, 33), 1),
]


def in_order(array, axis, combine=np.add):
    """The documented order, a level of the tree at a time."""

    def before_each(rows):
        """Of each row but the first."""
        if len(rows) <= 2:
            return rows[:-1]
        pairs = np.concatenate([combine(rows[:-1:2], rows[1::2]), rows[: len(rows) % 2]])
        before = np.empty_like(rows)
        before[2::2] = before_each(pairs)
        before[1] = rows[0]
        before[3::2] = combine(before[2:-1:2], rows[2:-1:2])
        return before[1:]

    rows = np.moveaxis(array, axis, 0)
    return np.moveaxis(np.concatenate([rows[:1], combine(before_each(rows), rows[1:])]), 0, axis)


def normal(shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(numpy_dtype(dtype))


def skeletons(*exprs):
    return [kernel.skeleton.split()[0].rstrip(",") for kernel in fw.explain(*exprs).kernels]


@given(data=st.data(), name=st.sampled_from(["sum", "prod"]), include_initial=st.booleans())
def test_integers_agree_with_numpy(device, data, name, include_initial):
    shape = data.draw(hnp.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=6))
    dtype = data.draw(st.sampled_from(["bool", *INTEGERS[::3]]))
    array, x = data.draw(strided(device, dtype, shape))
    options = {"axis": data.draw(st.integers(-x.ndim, x.ndim - 1))}
    options["include_initial"] = include_initial
    name = f"cumulative_{name}"
    assert_same(getattr(fw, name)(x, **options), getattr(np, name)(array, **options))


@pytest.mark.parametrize(("shape", "axis"), LARGE, ids=str)
def test_sums_follow_the_documented_order(device, shape, axis):
    array = normal(shape)
    actual = fw.cumulative_sum(fw.asarray(array, device=device), axis)
    assert_same(actual, in_order(array, axis))
    exact = np.cumsum(array, axis, np.float64)
    bound = 2 * np.log2(shape[axis]) * 2.0**-24 * np.cumsum(abs(array), axis, np.float64)
    assert (abs(host(actual) - exact) <= bound).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "complex128", "int8"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 300_001), 1), ((5000, 72), 0)], ids=str)
def test_long_rows_of_other_dtypes(device, shape, axis, dtype):
    array = (normal(shape) * (1 + 2j if dtype == "complex128" else 9)).astype(numpy_dtype(dtype))
    actual = fw.cumulative_sum(fw.asarray(array, device=device), axis)
    wide = array.astype({"bfloat16": "float32", "int8": "int64"}.get(dtype, dtype))
    assert_same(actual, in_order(wide, axis).astype(numpy_dtype(str(actual.dtype))))


def test_a_prefix_does_not_depend_on_what_follows_or_on_the_layout(device):
    array = normal((5, 40_000))
    whole = host(fw.cumulative_sum(fw.asarray(array, device=device), 1))
    for length in (2, 33, 8193, 20_001):
        for order in "CF":
            x = fw.asarray(np.array(array[1:4, :length], order=order), device=device)
            assert_same(fw.cumulative_sum(x, 1), whole[1:4, :length])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_accumulate_in_float32(device, dtype):
    ones = fw.eval(fw.ones((4096,), dtype=dtype, device=device))
    assert_same(fw.cumulative_sum(ones), np.arange(1, 4097).astype(numpy_dtype(dtype)))


def test_the_dtype_converts_first(device):
    x = fw.asarray(np.int8([100, 100, 100]), device=device)
    assert_same(fw.cumulative_sum(x, dtype="int8"), np.int8([100, -56, 44]))
    assert_same(fw.cumulative_prod(x, dtype="float64"), np.float64([1e2, 1e4, 1e6]))


@pytest.mark.parametrize("name", ["max", "min"])
def test_extremes_keep_a_nan(device, name):
    scan, ufunc = getattr(fw, f"cumulative_{name}"), getattr(np, f"{name}imum")
    x = fw.asarray(np.float32([2, np.nan, 7, 1]), device=device)
    assert_same(scan(x), np.float32([2, np.nan, np.nan, np.nan]))
    array = normal((3, 50_000))
    array[1, 30_000] = np.nan
    assert_same(scan(fw.asarray(array, device=device), 1), ufunc.accumulate(array, 1))


def test_logsumexp_neither_overflows_nor_trips_on_infinities(device):
    def scan(values):
        return host(fw.cumulative_logsumexp(fw.asarray(np.float32(values), device=device)))

    inf = np.inf
    assert scan([-inf, -inf, 0, 0]).tolist() == [-inf, -inf, 0, np.float32(np.log(2))]
    assert scan([-1000, 0, 1000]).tolist() == [-1000, 0, 1000]
    assert scan([1, inf, inf, 0]).tolist() == [1, inf, inf, inf]
    array = normal(30_000) * 5
    expected = np.logaddexp.accumulate(array.astype(np.float64))
    np.testing.assert_allclose(scan(array), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_work_around_scans_is_one_kernel(device, axis):
    array = normal((700, 9000))
    x = fw.asarray(array, device=device)
    first, second = fw.cumulative_sum(x * 2, axis), fw.cumulative_sum(x * x, axis)
    formula = (second - first * first + x).astype(fw.float16)
    assert skeletons(formula) == ["scan"]
    first, second = in_order(array * 2, axis), in_order(array * array, axis)
    assert_same(formula, (second - first * first + array).astype(np.float16))


def test_a_scan_from_the_end_is_one_kernel(device):
    array = normal((9, 20_000))
    x = fw.asarray(array, device=device)
    formula = fw.flip(fw.cumulative_sum(fw.flip(x, 1), 1), 1) - x
    assert skeletons(formula) == ["scan"]
    assert_same(formula, in_order(array[:, ::-1], 1)[:, ::-1] - array)


def test_scans_beside_reductions_and_each_other(device):
    array = normal((300, 400))
    x = fw.asarray(array, device=device)
    table = fw.cumulative_sum(fw.cumulative_sum(x, 0), 1)
    assert skeletons(table) == ["scan", "scan"]
    assert_same(table, in_order(in_order(array, 0), 1))
    assert_same(fw.cumulative_sum(fw.cumulative_sum(x, 1), 1), in_order(in_order(array, 1), 1))
    scaled = fw.cumulative_sum(x, 1) / fw.max(x, 1, keepdims=True)
    assert skeletons(scaled)[1:] == ["scan"]
    assert_same(scaled, in_order(array, 1) / array.max(1, keepdims=True))


@pytest.mark.parametrize("axis", [0, 1])
def test_the_output_may_be_the_input_or_lie_in_another_order(device, axis):
    array = normal((600, 600))
    for view in (lambda x: x, fw.matrix_transpose, lambda x: x[::-1]):
        x = fw.asarray(array, device=device, copy=True)
        assert_same(fw.eval(fw.cumulative_sum(x, axis), out=view(x)), in_order(array, axis))


def test_errors_name_the_cause():
    matrix = fw.ones((2, 3))
    with pytest.raises(ValueError, match=r"cumulative_sum: shape \(2, 3\) .* Pass an axis"):
        fw.cumulative_sum(matrix)
    with pytest.raises(IndexError, match="cumulative_max: axis 2"):
        fw.cumulative_max(matrix, 2)
    with pytest.raises(TypeError, match="cumulative_min: complex64 has no order"):
        fw.cumulative_min(matrix.astype(fw.complex64), 0)
