import ml_dtypes
import numpy as np

import fusewise as fw

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
NUMPY_DTYPES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]
SMALL_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
ALL_DTYPES = [*NUMPY_DTYPES, *SMALL_FLOATS, "int4", "uint4"]


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def host(x):
    return np.asarray(fw.asarray(x).to("cpu"))


def counting(*shape, dtype="float32"):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(numpy_dtype(dtype))


def assert_same(x, expected):
    """The same shape, dtype and values; a NaN equals a NaN."""
    np.testing.assert_array_equal(host(x), expected, strict=True)
