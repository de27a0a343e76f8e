"""`put` with `reduce`, and `bincount`. The oracles are `ufunc.at` and the order of `sum`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fusewise as fw
from support import assert_same, host, numpy_dtype
from test_reductions import pairwise

UFUNCS = {"add": np.add, "max": np.maximum, "min": np.minimum}


def on(device, *arrays):
    return [fw.asarray(array, device=device, copy=True) for array in arrays]


def in_order(x, indices, values):
    """Each place gets the `sum` of its own values."""
    result, order = x.copy(), np.argsort(indices, kind="stable")
    places, starts = np.unique(indices[order], return_index=True)
    for place, own in zip(places, np.split(values[order], starts[1:]), strict=True):
        result[place] += pairwise(own, 0)
    return result


def skewed(generator, count, places):
    """Some places get very many values, and others few or none."""
    return generator.permutation(places)[(generator.zipf(1.3, count) - 1) % places]


def test_negative_and_equal_indices(device):
    x, indices, values = on(device, np.zeros(3, "f4"), [0, -1, 2, -1], np.float32([1, 2, 4, 8]))
    assert_same(fw.put(x, indices, values, reduce="add"), np.float32([1, 0, 14]))


@settings(max_examples=25)
@given(
    reduce=st.sampled_from(list(UFUNCS)),
    dtype=st.sampled_from(["bool", "int8", "float32"]),
    shape=st.sampled_from([(3, 4), (50, 4), (3, 60)]),
    axis=st.sampled_from([0, 1]),
    count=st.sampled_from([0, 1, 7]),
    along=st.booleans(),
)
def test_agrees_with_numpy(device, reduce, dtype, shape, axis, count, along):
    generator = np.random.default_rng(count)
    places = tuple(count if i == axis else extent for i, extent in enumerate(shape))
    x, values = (generator.integers(-1, 99, each).astype(dtype) for each in (shape, places))
    indices = generator.integers(-3, 3, places if along else count)
    function = fw.put_along_axis if along else fw.put
    actual = function(*on(device, x, indices, values), axis=axis, reduce=reduce)
    key = list(np.indices(places, sparse=True)) if along else [slice(None)] * 2
    key[axis] = indices
    UFUNCS[reduce].at(x, tuple(key), values)
    assert_same(actual, x)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("count", "places", "row"),
    [
        (300_000, 100, ()),
        (70_000, 10**6, ()),
        (3000, 700, (136,)),
        (600, 9000, (33,)),
        (999, 5, (3,)),
        (140_000, 2, (2,)),
        (50_000, 60_000, ()),
    ],
)
def test_each_place_has_the_bits_of_its_sum(device, count, places, row, in_place):
    generator = np.random.default_rng(0)
    x, values = (generator.standard_normal((n, *row), np.float32) for n in (places, count))
    indices = skewed(generator, count, places)
    target, *rest = on(device, x, indices, values)
    formula = fw.put(target, *rest, axis=0, reduce="add")
    assert_same(fw.eval(formula, out=target if in_place else None), in_order(x, indices, values))


@pytest.mark.parametrize("places", [6, 10**5])
def test_segments_of_each_length_around_a_level(device, places):
    counts = [257, 256, 65_537, 1, 513, 65_536]
    generator = np.random.default_rng(1)
    indices = generator.permutation(np.repeat(np.arange(6), counts))
    x, values = np.zeros(places, np.float32), generator.standard_normal(len(indices), np.float32)
    assert_same(fw.put(*on(device, x, indices, values), reduce="add"), in_order(x, indices, values))


@pytest.mark.parametrize("reduce", ["add", "max"])
@pytest.mark.parametrize("dtype", ["int16", "int64", "float64"])
@pytest.mark.parametrize(
    ("rows", "count", "places"), [(1, 400_000, 5), (5, 9000, 30), (40, 20, 99)]
)
def test_each_row_has_indices_of_its_own(device, rows, count, places, dtype, reduce):
    generator = np.random.default_rng(3)
    x, values = ((999 * generator.normal(size=(rows, n))).astype(dtype) for n in (places, count))
    indices = skewed(generator, rows * count, places + 1).reshape(rows, count)
    actual = fw.put_along_axis(*on(device, x, indices, values), mode="drop", reduce=reduce)
    for row, own, weights in zip(x, indices, values, strict=True):
        kept = own[own < places], weights[own < places]
        if (reduce, dtype) == ("add", "float64"):
            row[:] = in_order(row, *kept)
        else:
            UFUNCS[reduce].at(row, *kept)
    assert_same(actual, x)


def test_rows_added_to_a_fill_take_few_kernels(device):
    generator = np.random.default_rng(4)
    indices, values = skewed(generator, 2000, 30_000), generator.standard_normal((2000, 40), "f4")
    indices[::7] = 30_000
    y = fw.put(fw.ones((30_000, 40)), *on(device, indices, values), 0, "drop", "add")
    expected = in_order(np.ones((30_001, 40), "f4"), indices, values)[:-1]
    assert_same(y, expected)
    assert len(fw.explain(y).kernels) <= 7


def test_puts_that_are_added_each_skip_their_padding(device):
    generator = np.random.default_rng(5)
    indices, values = generator.integers(3000, size=(3, 2000)), generator.random((2000, 8), "f4")
    zeros = np.zeros((3000, 8), "f4")
    parts = [fw.put(*on(device, zeros, i, values), 0, reduce="add") for i in indices]
    y = sum(parts[1:], parts[0])
    assert_same(y, sum(in_order(zeros.copy(), i, values) for i in indices))

    def ragged_kernels(formula):
        return sum("ragged" in kernel.skeleton for kernel in fw.explain(formula).kernels)

    assert ragged_kernels(y) == sum(map(ragged_kernels, parts)) > 0


def test_one_index_for_each_row_is_one_kernel(device):
    x, labels, values = on(
        device, np.ones((3, 4), "f4"), [[1], [-1], [4]], np.float32([[2], [3], [4]])
    )
    y = fw.put_along_axis(x, labels, values, mode="drop", reduce="add")
    assert len(fw.explain(y).kernels) == 1
    expected = np.float32([[1, 3, 1, 1], [1, 1, 1, 4], [1, 1, 1, 1]])
    assert_same(y, expected)
    assert_same(fw.eval(y, out=x), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_accumulate_in_float32(device, dtype):
    x, indices = on(device, np.zeros(2, numpy_dtype(dtype)), np.zeros(4096, int))
    for ones in (1, fw.eval(fw.ones((4096,), dtype=dtype, device=device))):
        assert host(fw.put(x, indices, ones, reduce="add")).tolist() == [4096, 0]


def test_a_place_without_values_keeps_its_bits_and_extremes_keep_a_nan(device):
    x = np.uint32([0x80000000, 0xFFC00123, 0, 0]).view(np.float32)
    arrays = on(device, x, [2, 2, 3, 3], np.float32([np.nan, 1, -5, 2]))
    for reduce, last in (("max", 2), ("add", -3)):
        result = host(fw.put(*arrays, reduce=reduce))
        assert result[:2].tobytes() == x[:2].tobytes()
        np.testing.assert_array_equal(result[2:], [np.nan, last])


def test_a_few_values_into_a_large_tensor_need_little_scratch(device):
    x = fw.eval(fw.zeros((10**5, 64), device=device))
    formula = fw.put(x, *on(device, [5, 99_999, 5], np.ones((3, 64), "f4")), axis=0, reduce="add")
    assert fw.explain(formula, out=x).scratch_bytes < 10**4
    assert host(fw.eval(formula, out=x))[[4, 5, -1], 0].tolist() == [0, 2, 1]


@pytest.mark.parametrize("places", [50_000, 10**7])
@pytest.mark.parametrize("target", ["cpu", "cuda:0"])
def test_scratch_is_in_proportion_to_the_values(places, target):
    x, values = fw.broadcast_to(fw.empty((64,)), (places, 64)), fw.empty((10**5, 64))
    formula = fw.put(x, fw.empty((10**5,), dtype="int64"), values, axis=0, reduce="add")
    assert fw.explain(fw.tanh(formula), target=target).scratch_bytes < 3 * 10**5 * 256 + 16 * places


def test_an_index_out_of_range_is_an_error_or_is_dropped(device):
    x, indices, values = on(device, np.ones(3), [1, 3, -4, 1], np.float64([1, 2, 4, 8]))
    assert_same(fw.put(x, indices, values, mode="drop", reduce="add"), np.float64([1, 10, 1]))
    with pytest.raises(IndexError, match=r"index (3|-4) .* extent 3"):
        host(fw.put(x, indices, values, reduce="add"))


def test_bincount(device):
    generator = np.random.default_rng(2)
    indices, weights = skewed(generator, 9000, 300), generator.standard_normal(9000, np.float32)
    numbers, weighing = on(device, indices.astype(np.uint16), weights)
    assert_same(fw.bincount(numbers), np.bincount(indices))
    assert_same(fw.bincount(numbers, length=10**5), np.bincount(indices, minlength=10**5))
    for least in (1, 10**5):
        assert_same(fw.bincount(numbers, minlength=least), np.bincount(indices, minlength=least))
    assert_same(
        fw.bincount(numbers, weighing, 301), in_order(np.zeros(301, "f4"), indices, weights)
    )
    assert_same(fw.bincount(numbers[:0]), np.zeros(0, np.int64))
    for bad in (-1, 4):
        with pytest.raises(IndexError, match=f"index {bad} .* extent 4"):
            host(fw.bincount(*on(device, [0, bad]), length=4))


def test_bincount_takes_lists(device):
    assert_same(fw.bincount([2, 0, 2]), np.bincount([2, 0, 2]))
    assert_same(fw.bincount([1, 1], *on(device, [0.5, 2])), np.float64([0, 2.5]))
    assert_same(fw.bincount(*on(device, [1, 1]), [0.1, 0.2]), np.float64([0, 0.1 + 0.2]))


def test_errors_name_the_cause():
    indices = fw.asarray([0, 1])
    with pytest.raises(
        ValueError, match=r"'sum' is not a PutReduce\. The choices are 'add', 'max', 'min'"
    ):
        fw.put(indices, indices, 1, reduce="sum")
    with pytest.raises(TypeError, match="put: complex64 has no order"):
        fw.put(fw.zeros((2,), dtype="complex64"), indices, 1, reduce="max")
    with pytest.raises(ValueError, match=r"weights have shape \(3,\)"):
        fw.bincount(indices, fw.ones((3,)))
    with pytest.raises(TypeError, match="bincount: indices must be integers"):
        fw.bincount(fw.ones((3,)))
    with pytest.raises(ValueError, match="depends on the data"):
        fw.fuse(lambda i: fw.bincount(i))(indices)
