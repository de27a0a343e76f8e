"""Functions whose shape depends on the data, and `isin`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import fusewise as fw
from support import assert_same, host

SHAPES = [(), (0,), (1,), (2, 0), (7,), (3, 5), (2, 3, 700)]


def few_values(shape, dtype):
    random = np.random.default_rng(len(shape))
    array = random.integers(0, 5, shape)
    if dtype == "complex64":
        array = array + 1j * random.integers(0, 2, shape)
    return np.asarray(array).astype(dtype)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "complex64"])
def test_unique_agrees_with_numpy(device, dtype):
    for array in (few_values(shape, dtype) for shape in SHAPES):
        x, expected = fw.asarray(array, device=device), np.unique_all(array)
        assert_same(fw.unique_values(x), expected.values)
        for found in (fw.unique_all(x), fw.unique_counts(x), fw.unique_inverse(x)):
            for name in found._fields:
                assert_same(getattr(found, name), getattr(expected, name))


def test_each_nan_is_distinct_and_the_zeros_are_not(device):
    found = fw.unique_all(fw.asarray([np.nan, 0.0, 1, -0.0, -np.nan], device=device))
    assert_same(found.values, np.array([0, 1, np.nan, np.nan]))
    assert [part.tolist() for part in found[1:]] == [[1, 2, 0, 4], [2, 0, 1, 0, 3], [2, 1, 1, 1]]


def test_nonzero_agrees_with_numpy(device):
    for array in [*(few_values(shape, "float32") for shape in SHAPES[1:]), np.zeros((2, 2))]:
        found = fw.nonzero(fw.asarray(array, device=device))
        for indices, expected in zip(found, np.nonzero(array), strict=True):
            assert_same(indices, expected)
    assert fw.nonzero(fw.asarray([0, np.nan, -0.0], device=device))[0].tolist() == [1]
    with pytest.raises(ValueError, match="0-d"):
        fw.nonzero(fw.ones(()))


@settings(max_examples=20)
@given(counts=hnp.arrays("uint8", st.sampled_from([3, 1, ()]), elements=st.integers(0, 3)))
def test_repeat_with_a_count_for_each_slice(device, counts):
    array = np.arange(6).reshape(2, 3)
    x, repeats = fw.asarray(array, device=device), fw.asarray(counts, device=device)
    assert_same(fw.repeat(x, repeats, axis=1), np.repeat(array, counts, axis=1))
    assert_same(fw.repeat(x[:1], repeats), np.repeat(array[:1], counts))


def test_bad_counts():
    x = fw.ones(2)
    assert fw.repeat(x[:0], fw.arange(0)).shape == (0,)
    for counts, error, message in [
        ([2, -1], ValueError, "negative"),
        ([1, 1, 1], ValueError, r"\(3,\)"),
        ([1.0, 1.0], TypeError, "integers"),
        ([2**63 - 1, 2**63 - 1], MemoryError, "add up"),
    ]:
        with pytest.raises(error, match=message):
            fw.repeat(x, fw.asarray(counts))


@pytest.mark.parametrize("count", [0, 1, 32, 33, 500])
def test_isin_agrees_with_numpy_and_fuses(device, count):
    random = np.random.default_rng(count)
    array = random.integers(-50, 600, (4, 50), np.int16)
    candidates = random.integers(0, 500, count) + np.int64(65536) * (np.arange(count) % 3 == 1)
    x, others = (fw.asarray(a, device=device) for a in (array, candidates))
    assert_same(fw.isin(x, others), np.isin(array, candidates))
    assert_same(fw.fuse(fw.isin)(x, others, invert=True), ~np.isin(array, candidates))


def test_isin_of_scalars_and_nan(device):
    x = fw.asarray(np.resize([np.nan, -0.0, 2], 40), device=device)
    assert host(fw.isin(x, x))[:3].tolist() == [False, True, True]
    assert fw.isin(x[:3], 2).tolist() == [False, False, True]
    assert (fw.isin(0, x).item(), fw.isin(1, x).item()) == (True, False)


@pytest.mark.parametrize(
    "function", [fw.nonzero, fw.unique_values, fw.unique_all, lambda x: fw.repeat(x, x)]
)
def test_inside_a_fused_function_they_raise_and_say_why(function):
    for trace in (lambda x: fw.fuse(function)(x), lambda x: fw.prepare(function, x)):
        with pytest.raises(ValueError, match=r"depends on the data.*fused"):
            trace(np.arange(3))


def test_isin_and_repeat_take_lists(device):
    x = fw.asarray([0.1, 0.2, 0.3], device=device)
    assert fw.isin(x, [0.3, 0.1]).tolist() == [True, False, True]
    assert fw.isin([0.2, 5], x).tolist() == [True, False]
    assert fw.repeat(x, [2, 0, 1]).tolist() == [0.1, 0.1, 0.3]
