"""Casts and whole division, against NumPy and ml_dtypes."""

import numpy as np
import pytest

import fusewise as fw
from support import FLOATS, INTEGERS, SMALL_FLOATS, host, numpy_dtype, standard_floor_divide

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NARROW = ["float16", *SMALL_FLOATS]


def unsigned(dtype):
    return np.dtype(f"uint{8 * numpy_dtype(dtype).itemsize}")


def every_value(dtype):
    return (
        np.arange(np.iinfo(unsigned(dtype)).max + 1)
        .astype(unsigned(dtype))
        .view(numpy_dtype(dtype))
    )


def random_bits(dtype, count, seed=0):
    size = count * numpy_dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(size), numpy_dtype(dtype)).copy()


def around_each_tie(dtype, wide):
    """The values of `dtype`, the midpoints between them, and the neighbours of both in `wide`."""
    values = np.unique(every_value(dtype).astype(np.float64))
    values = values[np.isfinite(values)]
    values = np.concatenate([[2 * values[0] - values[1]], values, [2 * values[-1] - values[-2]]])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(wide)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


def assert_same_bits(x, expected):
    """Apart from the bits of a NaN."""
    got, is_nan = host(x), np.isnan(expected)
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(np.isnan(got), is_nan)
    bits = unsigned(expected.dtype.name)
    np.testing.assert_array_equal(got.view(bits)[~is_nan], expected.view(bits)[~is_nan])


def assert_casts_alike(array, target, device):
    assert_same_bits(
        fw.asarray(array, device=device).astype(target), array.astype(numpy_dtype(target))
    )


@pytest.mark.parametrize("source", NARROW)
@pytest.mark.parametrize("target", ["float32", "float64", *NARROW])
def test_every_narrow_float_casts_as_through_float32(device, source, target):
    array = every_value(source)
    expected = array.astype(np.float32).astype(numpy_dtype(target))
    assert_same_bits(fw.asarray(array, device=device).astype(target), expected)


# From float64, ml_dtypes rounds to float32 first.
@pytest.mark.parametrize(
    ("source", "target"), [*(("float32", target) for target in NARROW), ("float64", "float16")]
)
def test_narrowing_rounds_ties_to_even(device, source, target):
    array = np.concatenate([around_each_tie(target, source), random_bits(source, 200_000)])
    assert_casts_alike(array, target, device)


@pytest.mark.parametrize("source", [*INTEGERS, "float64"])
@pytest.mark.parametrize("target", FLOATS[1:])
def test_casts_to_wide_floats(device, source, target):
    assert_casts_alike(random_bits(source, 100_000), target, device)


@pytest.mark.parametrize("target", ["int4", "uint4"])
def test_four_bit_integers_wrap(device, target):
    array = every_value("int8")
    round_trip = fw.eval(fw.asarray(array, device=device).astype(target)).astype("int8")
    assert_same_bits(round_trip, array.astype(numpy_dtype(target)).astype(np.int8))


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_whole_division_of_floats_of_any_size(device, name, dtype):
    special = np.array([0, -0.0, 0.1, -1, 3, np.inf, -np.inf, np.nan], dtype)
    ordinary = np.random.default_rng(0).lognormal(0, 10, (2, 100)).astype(dtype)
    x = np.concatenate([special, ordinary[0], -ordinary[1], random_bits(dtype, 300)])
    tensor = fw.asarray(x, device=device)
    oracle = standard_floor_divide if name == "floor_divide" else getattr(np, name)
    assert_same_bits(getattr(fw, name)(tensor[:, None], tensor), oracle(x[:, None], x))
