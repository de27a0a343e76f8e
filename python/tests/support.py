import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import fusewise as fw

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
NUMPY_DTYPES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]
SMALL_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
# Without float8_e8m0fnu, which has no zero.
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


def standard_floor_divide(a, b):
    """NumPy's, but for the array API standard's results where an operand is infinite."""
    return np.where(np.isinf(a) | np.isinf(b), np.floor(a / b), a // b)


def elements(dtype):
    """Without signalling NaNs, which NumPy treats differently from one function to the next."""
    values = hnp.from_dtype(np.dtype(dtype))
    return values.map(lambda x: x if x == x else np.nan)


@st.composite
def strided(draw, device, dtype, shape):
    """A permuted and stepped view of this shape, as a NumPy array and as a tensor."""
    axes = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1, -2])) for _ in shape]
    stored = [shape[axis] * abs(step) for axis, step in zip(axes, steps, strict=True)]
    array = draw(hnp.arrays(dtype, tuple(stored), elements=elements(dtype)))
    key = (*(slice(None, None, step) for step in steps), ...)
    back = np.argsort(axes).tolist()
    tensor = fw.asarray(array, device=device, copy=True)
    return array[key].transpose(back), fw.permute_dims(tensor[key], back)
