"""The rules of docs/indexing.md in NumPy, and inputs that put them to the test."""

from functools import partial
from types import SimpleNamespace

import numpy as np

import fusewise as fw
from support import host, numpy_dtype

# For an axis of 7: from each end, repeated, and just out of range.
MIXED = np.array([3, -1, 7, 0, -7, 3, -8, 5])
VIEWS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: x[1::2, 1::3],
    "inner": lambda x: x[1:-1, 1:-2],
}
# The modes in which an index may be out of range.
lenient = SimpleNamespace(
    take=partial(fw.take, mode="fill"),
    take_along_axis=partial(fw.take_along_axis, mode="fill"),
    put=partial(fw.put, mode="drop"),
    put_along_axis=partial(fw.put_along_axis, mode="drop"),
)


def positions(indices, extent):
    """Every index that is out of range becomes `extent`: a spare place after the last."""
    indices = np.asarray(indices)
    places = [i % extent if -extent <= i < extent else extent for i in indices.ravel().tolist()]
    return np.array(places, np.int64).reshape(indices.shape)


def with_spare(x, axis):
    shape = list(x.shape)
    shape[axis] = 1
    return np.concatenate([x, np.zeros(shape, x.dtype)], axis)


def take(x, indices, axis=None):
    if axis is None:
        return take(x.ravel(), indices, 0)
    return np.asarray(np.take(with_spare(x, axis), positions(indices, x.shape[axis]), axis))


def take_along_axis(x, indices, axis=-1):
    return np.take_along_axis(with_spare(x, axis), positions(indices, x.shape[axis]), axis)


def put(x, indices, values, axis=None):
    """One index at a time, since NumPy does not promise which of two equal ones wins."""
    if axis is None:
        return put(x.ravel(), indices, values, 0).reshape(x.shape)
    values = np.broadcast_to(values, take(x, indices, axis).shape)
    result, before = with_spare(x, axis), (slice(None),) * (axis % x.ndim)
    for where, place in np.ndenumerate(positions(indices, x.shape[axis])):
        result[(*before, place, ...)] = values[(*before, *where, ...)]
    return np.delete(result, -1, axis)


def put_along_axis(x, indices, values, axis=-1):
    shape = list(x.shape)
    shape[axis] = indices.shape[axis]
    places = np.broadcast_to(positions(indices, x.shape[axis]), shape)
    result, values = with_spare(x, axis), np.broadcast_to(values, shape)
    for i in range(shape[axis]):
        np.put_along_axis(result, places.take([i], axis), values.take([i], axis), axis)
    return np.delete(result, -1, axis)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def random_bits(shape, dtype, seed=0):
    """Any bit pattern of the dtype, and so NaNs with all kinds of payloads."""
    random, dtype = np.random.default_rng(seed), numpy_dtype(dtype)
    if dtype.name in ("bool", "int4", "uint4"):
        return random.integers(0, 2 if dtype.name == "bool" else 16, shape).astype(dtype)
    data = bytearray(random.bytes(np.prod(shape, dtype=int) * dtype.itemsize))
    return np.frombuffer(data, dtype).reshape(shape)


def assert_bits(x, expected):
    def bits(array):
        if array.dtype.name in ("int4", "uint4"):
            return array.astype(np.int8)
        return np.frombuffer(array.tobytes(), f"u{min(array.itemsize, 8)}")

    actual = host(fw.eval(x))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(bits(actual), bits(expected))
