"""Sorts and searches against NumPy. tests/sorting_test.cpp has the large sizes."""

import bisect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import fusewise as fw
from support import ALL_DTYPES, assert_same, host, numpy_dtype, strided

REAL_DTYPES = [name for name in ALL_DTYPES if not name.startswith("complex")]


def stable_order(array, axis=-1, descending=False):
    """NumPy has no descending sort. Reversing twice keeps equal elements in order."""
    if not descending:
        return np.argsort(array, axis, kind="stable")
    backwards = np.argsort(np.flip(array, axis), axis, kind="stable")
    return array.shape[axis] - 1 - np.flip(backwards, axis)


def assert_same_bytes(x, expected):
    assert (host(x).dtype, host(x).shape) == (expected.dtype, expected.shape)
    assert host(x).tobytes() == expected.tobytes()


def kernels(*exprs):
    """The same number on both devices."""
    counts = {len(fw.explain(exprs, target=target).kernels) for target in ("cpu", "cuda:0")}
    assert len(counts) == 1
    return counts.pop()


@pytest.mark.parametrize("name", [*REAL_DTYPES, "float8_e8m0fnu"])
def test_every_dtype_sorts_and_keeps_its_bits(device, name):
    dtype = numpy_dtype(name)
    limit = 2 if name == "bool" else 16 if name.endswith("int4") else 256
    raw = np.random.default_rng(0).integers(limit, size=(3, 700 * dtype.itemsize), dtype=np.uint8)
    array = raw.view(dtype)
    with np.errstate(invalid="ignore"):
        numbers = array if dtype.kind in "biu" else array.astype(np.float64)
    x = fw.asarray(array, device=device)
    order = stable_order(numbers, descending=True)
    values, indices = fw.eval((fw.sort(x, descending=True), fw.argsort(x, descending=True)))
    assert_same(indices, order)
    assert_same_bytes(values, np.take_along_axis(array, order, -1))


@settings(max_examples=25)
@given(data=st.data())
def test_top_k_is_the_start_of_the_sort_for_any_layout(device, data):
    shape = data.draw(hnp.array_shapes(max_dims=3, min_side=0, max_side=9))
    dtype = data.draw(st.sampled_from(["float32", "float16", "int64", "bool"]))
    array, x = data.draw(strided(device, dtype, shape))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    k, largest = data.draw(st.integers(0, shape[axis])), data.draw(st.booleans())
    order = np.take(stable_order(array, axis, largest), range(k), axis)
    values, indices = fw.eval(fw.top_k(x, k, axis, largest))
    assert_same(indices, order)
    assert_same_bytes(values, np.take_along_axis(array, order, axis))


def test_sorts_a_half_expression_as_it_would_be_stored(device):
    x = fw.asarray([1.0, 0.5, 0.25], dtype=fw.float16, device=device)
    assert_same(fw.argsort(x + 4096), np.arange(3))


def test_an_untyped_float_reaches_float64_unrounded(device):
    ones = fw.ones(3, dtype=fw.float64, device=device)
    assert_same(fw.sort(fw.where(ones > 0, 0.1, 0.3)) * ones, np.full(3, 0.1))


def test_a_prologue_and_an_epilogue_share_the_kernel():
    x, bias = fw.empty((512, 256)), fw.empty(256)
    values, indices = fw.top_k(fw.sigmoid(x) + bias, 8)
    assert kernels(values * 2.5, indices.astype(fw.int32)) == 1
    assert kernels(fw.sort(x, 0), fw.argsort(x, 0)) == 1
    assert kernels(fw.take_along_axis(x, fw.argsort(fw.abs(x)))) == 1
    assert kernels(fw.softmax(values), indices) == 2
    assert len(fw.explain(fw.sort(x), out=x).kernels) == 2
    report = fw.explain((values, indices)).kernels[0]
    assert (report.bytes_read, report.bytes_written) == (513 * 256 * 4, 512 * 8 * 12)


def test_sorts_beside_products_reductions_and_gathers(device):
    generator = np.random.default_rng(1)
    a, b = (generator.integers(-9, 9, shape).astype(np.float32) for shape in [(40, 8), (8, 300)])
    x, w = fw.asarray(a, device=device), fw.asarray(b, device=device)
    scores = a @ b
    order = stable_order(scores, descending=True)[:, :5]
    best = np.take_along_axis(scores, order, -1)
    values, indices = fw.top_k(x @ w, 5)
    shifted, chosen, last = fw.eval(
        (values - fw.max(values, -1, keepdims=True), fw.take(w[0], indices), values[:, -1])
    )
    assert_same(shifted, best - best[:, :1])
    assert_same(chosen, b[0][order])
    assert_same(last, best[:, -1])
    assert_same(fw.argsort(fw.argsort(fw.sum(x, 1))), stable_order(stable_order(a.sum(1))))
    assert_same(fw.sort(fw.take(x, indices[:, 0] % 8, 1), 0), np.sort(a[:, order[:, 0] % 8], 0))


def test_a_bad_index_in_a_prologue_is_raised(device):
    x = fw.arange(300.0, device=device)
    with pytest.raises(IndexError, match="index 300"):
        host(fw.top_k(fw.take(fw.eval(x), fw.arange(301, device=device)), 2)[0])


def test_a_fused_function_sorts_new_values(device):
    @fw.fuse
    def median_distance(x, centre):
        return fw.sort(fw.abs(x - centre))[:, 2]

    x = fw.asarray([[1.0, 9.0, 4.0, 2.0, 7.0]], device=device)
    assert [median_distance(x, centre).tolist() for centre in (0.0, 8.0)] == [[4.0], [4.0]]
    assert median_distance(x, 3.0).tolist() == [2.0]


@settings(max_examples=25)
@given(data=st.data())
def test_searchsorted_agrees_with_numpy(device, data):
    dtypes = st.sampled_from(["float32", "float64", "int16", "uint8"])
    sequence, _ = data.draw(strided(device, data.draw(dtypes), (data.draw(st.integers(0, 40)),)))
    shape = data.draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0))
    wanted, values = data.draw(strided(device, data.draw(dtypes), shape))
    side = data.draw(st.sampled_from(["left", "right"]))
    x = fw.asarray(sequence, device=device, copy=True)
    expected = np.searchsorted(np.sort(sequence), wanted, side)
    assert_same(fw.searchsorted(fw.sort(x), values, side=side), expected)
    assert_same(
        fw.searchsorted(x, x, side, fw.argsort(x)), np.sort(sequence).searchsorted(sequence, side)
    )


def test_searchsorted_takes_long_sequences_and_rows(device):
    generator = np.random.default_rng(2)
    sequence = np.sort(generator.integers(1 << 20, size=3_000_000, dtype=np.int32))
    wanted = generator.integers(-9, 9 + (1 << 20), size=5000)
    found = fw.searchsorted(fw.asarray(sequence, device=device), fw.asarray(wanted, device=device))
    assert_same(found, np.searchsorted(sequence, wanted))

    columns, wanted = np.sort(generator.random((50, 4)), 0), generator.random((7, 1))
    expected = np.stack([np.searchsorted(column, wanted[:, 0]) for column in columns.T], 1)
    x, values = fw.asarray(columns, device=device), fw.asarray(wanted, device=device)
    assert_same(fw.searchsorted(x, values, axis=0), expected)


def test_searchsorted_compares_an_integer_with_a_float_exactly(device):
    x = fw.asarray([16777216, 16777217], dtype=fw.int32, device=device)
    assert fw.searchsorted(x, 16777216.0, side="right").item() == 1


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_compares_signed_and_unsigned_integers_exactly(device, side):
    signed, unsigned = [-(2**63), -1, 0, 2**63 - 2, 2**63 - 1], [0, 2**63 - 1, 2**63, 2**64 - 1]
    pair = [(signed, "int64"), (unsigned, "uint64")]
    for own in (pair, pair[::-1]):
        arrays = (fw.asarray(numbers, dtype=dtype, device=device) for numbers, dtype in own)
        search = bisect.bisect_left if side == "left" else bisect.bisect_right
        expected = [search(own[0][0], value) for value in own[1][0]]
        assert fw.searchsorted(*arrays, side=side).tolist() == expected


def test_searchsorted_takes_lists(device):
    x = fw.asarray([0.1, 0.3], device=device)
    assert fw.searchsorted(x, [0.1, 0.2, 0.4]).tolist() == [0, 1, 2]
    assert fw.searchsorted([0.2, 0.0], x, sorter=[1, 0]).tolist() == [1, 2]
    with pytest.raises(ValueError, match="The choices are 'left', 'right'"):
        fw.searchsorted(x, x, side="middle")
