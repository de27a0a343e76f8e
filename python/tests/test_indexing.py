"""The shapes, indices, dtypes, layouts and errors of indexed reads and writes."""

import numpy as np
import pytest

import fusewise as fw
import indexing_oracle as oracle
from indexing_oracle import MIXED, VIEWS, assert_bits, lenient, noise, random_bits
from support import ALL_DTYPES, INTEGERS, assert_same, counting, host, numpy_dtype


@pytest.fixture
def on(device):
    return lambda array: fw.asarray(array, device=device, copy=True)


def check_put(on, name, x, indices, values, axis):
    """Both as a value that is read and as a write in place, which are different kernels."""
    expected = getattr(oracle, name)(x, indices, values, axis)
    target = on(x)
    result = getattr(lenient, name)(target, on(indices), on(values), axis)
    assert_bits(result, expected)
    assert_bits(target, x)
    assert_bits(fw.eval(result, out=target), expected)


# Shapes and indices.


@pytest.mark.parametrize("axis", [None, 0, 1, 2, -1])
@pytest.mark.parametrize("shape", [(), (1,), (5,), (2, 3)], ids=str)
def test_the_axes_of_the_indices_replace_the_axis(on, shape, axis):
    x = counting(4, 5, 6)
    indices = np.random.default_rng(1).integers(-4, 4, shape)
    expected = np.take(x, indices, axis)
    assert_same(fw.take(on(x), on(indices), axis), expected)
    check_put(on, "put", x, indices, -1 - counting(*expected.shape), axis)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((4, 5, 9), -1), ((1, 5, 2), 2), ((4, 1, 1), 2), ((4, 3, 6), 1), ((7, 1, 6), 0)],
    ids=str,
)
def test_indices_along_an_axis_broadcast_outside_it(on, shape, axis):
    x = counting(4, 5, 6)
    indices = np.random.default_rng(1).integers(-4, 4, shape)
    expected = np.take_along_axis(x, indices, axis)
    assert_same(fw.take_along_axis(on(x), on(indices), axis), expected)
    check_put(on, "put_along_axis", x, indices, -1 - counting(*expected.shape), axis)


def test_the_source_of_take_along_axis_broadcasts_too(on):
    x, indices = counting(1, 7), MIXED.reshape(4, 2)
    assert_same(lenient.take_along_axis(on(x), on(indices)), oracle.take_along_axis(x, indices))


@pytest.mark.parametrize("dtype", [*INTEGERS, "int4", "uint4"])
def test_indices_have_any_integer_dtype(on, dtype):
    bits = int(dtype.partition("int")[2])
    low, high = (0, 2**bits - 1) if dtype[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    listed = [i for i in [2, low, high, high // 2 + 1, high - 1, -2, 6, 2] if i >= low]
    x, indices = counting(7) + 1, np.array(listed, numpy_dtype(dtype))
    assert_same(lenient.take(on(x), on(indices)), oracle.take(x, indices))
    check_put(on, "put", x, indices, -1 - counting(len(listed)), 0)


@pytest.mark.parametrize("index", [0, 6, -1, -7, 7, -8, 2**32 + 1, 2**62, 2**63 - 1, -(2**63)])
def test_a_single_index_may_be_on_the_host_or_on_the_device(on, index):
    x, row = counting(7, 4) + 1, -counting(4)
    for given in (index, np.int64(index), on(np.array(index))):
        target = on(x)
        assert_same(lenient.take(target, given, 0), oracle.take(x, index, 0))
        assert_same(lenient.put(target, given, on(row), 0), oracle.put(x, index, row, 0))
        fw.eval(lenient.put(target, given, on(row), 0), out=target)
        assert_same(target, oracle.put(x, index, row, 0))


def test_indices_may_be_lists_fills_and_formulas(on):
    x = counting(7, 3)
    assert_same(fw.take(on(x), [[1, -1], [0, 0]], 0), x[[[1, -1], [0, 0]], :])
    assert_same(fw.take(on(x), range(2, 5), 0), x[2:5])
    assert_same(fw.take(on(x), [], 0), x[:0])
    assert_same(fw.take(on(x), 6 - 2 * fw.arange(4), 0), x[::-2])
    assert_same(fw.take(on(x), on(MIXED)[::-2] // 2, 0), x[MIXED[::-2] // 2])
    assert_same(fw.put(on(x), fw.arange(3) * 2, -1, 0), oracle.put(x, [0, 2, 4], -1, 0))
    assert_same(fw.put(on(x), (1, 5), -1), oracle.put(x, [1, 5], -1))


def test_an_index_out_of_range_does_not_reach_the_neighbours_of_a_view(on):
    whole = counting(9, 9) + 1
    indices = np.array([[7, -8, 8, -9, 9, 2**32, -(2**32), 2**61, 2**62, -(2**63)]])
    for axis in (0, 1):
        along, tensor = on(indices if axis else indices.T), on(whole)
        inner = tensor[1:-1, 1:-1]
        assert not host(lenient.take_along_axis(inner, along, axis)).any()
        fw.eval(lenient.put_along_axis(inner, along, -1, axis), out=inner)
        assert_same(tensor, whole)


def test_the_last_of_many_equal_indices_wins(on):
    """Enough of them for many threads to meet at each place."""
    indices = np.random.default_rng(0).integers(-50, 50, (300, 1000))
    x, values = counting(60, dtype="int32"), -counting(300, 1000, dtype="int32")
    last = np.full(60, -1)
    np.maximum.at(last, indices.ravel() % 60, np.arange(indices.size))
    target = on(x)
    result = fw.put(target, on(indices), on(values))
    assert_same(result, values.ravel()[last])
    assert_same(fw.eval(result, out=target), values.ravel()[last])


def test_each_row_has_its_own_winners(on):
    indices = np.random.default_rng(0).integers(-12, 12, (700, 100))
    check_put(on, "put_along_axis", noise(700, 10), indices, noise(700, 100, seed=1), 1)
    check_put(on, "put_along_axis", noise(10, 700), indices.T, noise(100, 700, seed=1), 0)


@pytest.mark.parametrize(
    ("shape", "count"), [((0, 3), 2), ((0, 3), 1), ((3, 0), 2), ((3, 3), 0), ((0, 0), 0)], ids=str
)
def test_empty_sources_and_indices(on, shape, count):
    x, indices = counting(*shape), np.arange(count) - 1
    assert_same(lenient.take(on(x), on(indices), 0), oracle.take(x, indices, 0))
    assert_same(lenient.take(on(x), on(indices)), oracle.take(x, indices))
    column = indices[:, None]
    assert_same(lenient.take_along_axis(on(x), on(column), 0), oracle.take_along_axis(x, column, 0))
    check_put(on, "put", x, indices, np.array(9, np.float32), 0)
    check_put(on, "put_along_axis", x, column, np.array(9, np.float32), 0)


def test_a_source_without_axes_is_one_element(on):
    x = np.array(5, np.float32)
    assert_same(lenient.take(on(x), [0, -1, 1]), np.float32([5, 5, 0]))
    check_put(on, "put", x, np.array([0, -1, 1]), np.float32([1, 2, 3]), None)


# Dtypes and layouts.


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_elements_of_every_dtype_keep_their_bits(on, dtype):
    x, values = random_bits((7, 333), dtype), random_bits((8, 333), dtype, seed=1)
    assert_bits(lenient.take(on(x), on(MIXED), 0), oracle.take(x, MIXED, 0))
    check_put(on, "put", x, MIXED, values, 0)
    check_put(on, "put", x, np.array(-2), values[0], 0)

    indices = np.random.default_rng(2).integers(-400, 400, (7, 333))
    assert_bits(lenient.take_along_axis(on(x), on(indices)), oracle.take_along_axis(x, indices))
    check_put(on, "put_along_axis", x, indices, values[:7], 1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64"])
def test_nans_keep_their_signs_and_payloads(on, dtype):
    real = numpy_dtype(dtype.replace("complex64", "float32"))
    word = np.dtype(f"u{real.itemsize}")
    infinity = np.array([np.inf, -np.inf], real).view(word)
    signalling = (infinity + np.arange(1, 8, dtype=word)[:, None]).ravel()
    x = np.concatenate([signalling, ~np.arange(14, dtype=word)]).view(numpy_dtype(dtype))
    indices = np.arange(len(x) - 1)[::-1] - 3
    taken = oracle.take(x, indices)
    assert_bits(fw.take(on(x), on(indices)), taken)
    assert_bits(fw.take(fw.take(on(x), on(indices)), on(MIXED)), oracle.take(taken, MIXED))
    joined = fw.concat([on(x), on(x)])
    assert_bits(fw.take(joined, on(MIXED)), oracle.take(np.tile(x, 2), MIXED))
    check_put(on, "put", x, MIXED, x[-8:], 0)
    check_put(on, "put", x, np.array(1), x[:1].reshape(()), 0)


@pytest.mark.parametrize("dtype", ["float32", "int4", "complex128"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_are_read_and_written_in_place(on, view, dtype):
    for axis in (0, 1, None):
        whole = random_bits((13, 21), dtype)
        tensor = on(whole)
        taken = oracle.take(view(whole), MIXED, axis)
        assert_bits(lenient.take(view(tensor), on(MIXED), axis), taken)

        values = random_bits(taken.shape, dtype, seed=1)
        fw.eval(lenient.put(view(tensor), on(MIXED), on(values), axis), out=view(tensor))
        view(whole)[...] = oracle.put(view(whole), MIXED, values, axis)
        assert_bits(tensor, whole)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_broadcast_source(on, axis):
    row = counting(7) + 1
    x, tensor = np.broadcast_to(row, (7, 7)), fw.broadcast_to(on(row), (7, 7))
    assert_same(lenient.take(tensor, on(MIXED), axis), oracle.take(x, MIXED, axis))
    assert_same(lenient.put(tensor, on(MIXED), -1, axis), oracle.put(x, MIXED, -1, axis))


def test_threads_that_share_a_byte_keep_each_others_nibbles(on):
    size = 100_001
    x, values = random_bits(size, "uint4"), random_bits(size - 1000, "uint4", seed=1)
    indices = np.random.default_rng(0).permutation(size)[1000:]
    target = on(x)
    fw.eval(fw.put(target, on(indices), on(values)), out=target)
    x[indices] = values
    assert_bits(target, x)


@pytest.mark.parametrize("shape", [(), (1,), (5,), (3, 1), (4, 1, 1), (2, 1, 3, 5)], ids=str)
def test_values_broadcast_to_the_places(on, shape):
    x, indices = counting(2, 7, 5), np.arange(12).reshape(4, 3) - 4
    check_put(on, "put", x, indices, -1 - counting(*shape), 1)


def test_values_are_converted_as_for_an_output(on):
    x, wide = counting(7, dtype="float16"), np.array([1 / 3, 1e9])
    assert_same(fw.put(on(x), [1, 2], on(wide)), np.float16([0, 1 / 3, np.inf, 3, 4, 5, 6]))
    assert_same(fw.put(on(x), [1, 2], on(np.int8([-3, 9]))), np.float16([0, -3, 9, 3, 4, 5, 6]))
    assert_same(fw.put(on(x), -1, 0.1), np.float16([0, 1, 2, 3, 4, 5, 0.1]))
    assert_same(fw.put(on(np.zeros(3, bool)), 1, True), np.array([False, True, False]))


# Errors.

X, ROWS = fw.asarray(counting(3, 4)), fw.asarray([0, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fw.take(X, X), TypeError, "take: indices must be integers, not float32"),
        (lambda: fw.take(X, 1.0), TypeError, "take: indices must be integers"),
        (lambda: fw.put(X, X > 0, 1), TypeError, "put: .* not bool. To apply a mask, use where"),
        (lambda: fw.take_along_axis(X, X), TypeError, "take_along_axis: indices must be"),
        (lambda: fw.put_along_axis(X, X, 1), TypeError, "put_along_axis: indices must be"),
        (lambda: fw.take(X, ROWS, 2), IndexError, "take: axis 2"),
        (lambda: fw.put(X, ROWS, 1, -3), IndexError, "put: axis -3"),
        (lambda: fw.take_along_axis(X, ROWS), ValueError, r"shape \(2,?\), but need as many axes"),
        (lambda: fw.put_along_axis(X, ROWS, 1), ValueError, "put_along_axis: .* as many axes"),
        (lambda: fw.take_along_axis(X, ROWS[:, None]), ValueError, "take_along_axis: cannot broad"),
        (lambda: fw.put_along_axis(X[:1], ROWS[:, None], 1), ValueError, "put_along_axis: cannot"),
        (lambda: fw.put(X, ROWS, X, 0), ValueError, r"put: .*\(3, 4\).*\(2, 4\)"),
        (lambda: fw.put(ROWS, 0, X[0, 0]), TypeError, "put: cannot write float32 into int64"),
        (lambda: fw.put(ROWS, 0, 0.5), TypeError, "put: "),
        (lambda: fw.put(ROWS.astype(fw.int8), 0, 300), ValueError, "put: .*300"),
        (lambda: fw.take(X, ROWS.reshape(2, *[1] * 15), 0), ValueError, "16"),
    ],
)
def test_errors_name_the_function_and_the_fault(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_put_does_not_write_a_read_only_array():
    array = counting(7)
    array.flags.writeable = False
    x = fw.asarray(array)
    with pytest.raises(ValueError, match="read-only"):
        fw.eval(fw.put(x, 1, -1), out=x)
    assert_same(x, counting(7))


@pytest.mark.usefixtures("gpu")
def test_indices_on_the_cpu_do_not_index_a_tensor_on_cuda():
    with pytest.raises(ValueError, match="cpu"):
        fw.take(X.to("cuda"), ROWS)
    with pytest.raises(ValueError, match="cpu"):
        fw.put(X.to("cuda"), ROWS, 1)


@pytest.mark.parametrize("indices", [[[3, 4999], [-1, 0]], 17])
def test_rows_of_weights_with_a_scale_for_each_group_are_unpacked_alone(device, indices):
    generator = np.random.default_rng(0)
    levels = generator.integers(-8, 8, (5000, 3, 32), np.int8)
    scales = generator.standard_normal((5000, 3, 1), np.float32)
    on_device = [fw.asarray(x, device=device) for x in (levels, scales, indices)]
    rows = fw.take((on_device[0] * on_device[1]).reshape(5000, 96), on_device[2], axis=0)
    assert fw.explain(rows).scratch_bytes < 5000
    assert_same(rows, (levels * scales).reshape(5000, 96)[indices])
