"""Softmax, the norms and users' variants, with SciPy and NumPy in float64 as the oracles."""

import math

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import fusewise as fw
from support import assert_same, host, numpy_dtype

DTYPES = ["bfloat16", "float16", "float32", "float64"]
SHAPES = [(1000, 3), (33, 257), (5, 4096), (2, 70_001)]


def operands(device, dtype, *shapes):
    """Tensors of normal values, then the same values in float64."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape).astype(numpy_dtype(dtype)) for shape in shapes]
    tensors = [fw.asarray(array, device=device) for array in arrays]
    return tensors, [array.astype(np.float64) for array in arrays]


def assert_near(x, expected, dtype, cancelling=0):
    """One rounding to `dtype`, and 32 in the arithmetic, on terms as large as `cancelling`."""
    actual, stored = host(x), ml_dtypes.finfo(numpy_dtype(dtype))
    assert (actual.dtype, actual.shape) == (numpy_dtype(dtype), expected.shape)
    error = 32 * (2.0**-53 if dtype == "float64" else 2.0**-24)
    rtol, atol = float(stored.eps) / 2 + error, float(stored.smallest_subnormal)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol, atol + error * cancelling)


def normalized(array, axes, eps):
    return array / np.sqrt(np.mean(array * array, axes, keepdims=True) + eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_softmax_family(device, dtype, shape):
    (x,), (array,) = operands(device, dtype, shape)
    for axis in (-1, 0):
        assert_near(fw.softmax(x, axis), special.softmax(array, axis), dtype)
        assert_near(fw.log_softmax(x, axis=axis), special.log_softmax(array, axis), dtype, 1)
        assert_near(fw.logsumexp(x, axis), special.logsumexp(array, axis), dtype, 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_norms(device, dtype, shape):
    (x, weight, bias), (array, w, b) = operands(device, dtype, shape, shape[1:], shape[1:])
    centred = array - array.mean(-1, keepdims=True)
    # The rounding of the mean counts for more in a row with little spread.
    cancelling = np.max(abs(array).max(-1) / np.sqrt(array.var(-1) + 1e-5))
    expected = normalized(centred, -1, 1e-5) * w + b
    assert_near(fw.layer_norm(x, shape[1:], weight, bias), expected, dtype, cancelling)
    assert_near(fw.rms_norm(x, shape[1], weight, 0.25), normalized(array, -1, 0.25) * w, dtype)


def test_several_axes_and_the_defaults(device):
    (x, bias), (array, b) = operands(device, "float32", (3, 5, 7), (5, 7))
    centred = array - array.mean((1, 2), keepdims=True)
    expected = normalized(centred, (1, 2), 0.5) + b
    assert_near(fw.layer_norm(x, (5, 7), bias=bias, eps=0.5), expected, "float32", 1)
    small = normalized(array / 4096, (1, 2), 2**-23)
    assert_near(fw.rms_norm(x / 4096, [5, 7]), small, "float32")
    assert_near(fw.softmax(x), special.softmax(array, -1), "float32")
    assert_near(fw.logsumexp(x), np.asarray(special.logsumexp(array)), "float32")
    expected = special.logsumexp(array, (0, 2), keepdims=True)
    assert_near(fw.logsumexp(x, axis=(0, 2), keepdims=True), expected, "float32")


def test_huge_and_infinite_logits(device):
    inf, nan = math.inf, math.nan
    x = fw.asarray([[1e30, 1e30], [-inf, 3], [-inf, -inf], [inf, 0], [nan, 0]], device=device)
    assert_same(fw.softmax(x), np.array([[0.5, 0.5], [0, 1], [nan, nan], [nan, nan], [nan, nan]]))
    assert_same(fw.log_softmax(x[1]), np.array([-inf, 0]))
    assert_same(fw.logsumexp(x, -1), np.array([1e30, 3, -inf, inf, nan]))


def test_shapes_that_do_not_match_are_refused():
    x = fw.empty((2, 3))
    with pytest.raises(ValueError, match=r"layer_norm: .*\(2,\)"):
        fw.layer_norm(x, (2,))
    with pytest.raises(ValueError, match=r"rms_norm: .*\(4,\)"):
        fw.rms_norm(x, 3, fw.empty(4))


def test_a_masked_softmax_is_one_kernel(device):
    (x,), (array,) = operands(device, "float32", (3, 65, 65))
    mask = np.tri(65, dtype=bool)
    result = fw.softmax(fw.where(fw.asarray(mask, device=device), x / 8, -math.inf))
    assert len(fw.explain(result).kernels) == 1
    assert_near(result, special.softmax(np.where(mask, array / 8, -math.inf), -1), "float32")


def test_a_norm_with_three_outputs_is_one_kernel(device):
    def quantize(x, residual, weight):
        total = x + residual
        normed = fw.rms_norm(total, weight.shape, weight, 1e-5)
        scale = fw.max(abs(normed), axis=-1, keepdims=True) / 448
        return total, fw.astype(normed / scale, fw.float8_e4m3fn, saturate=True), scale

    tensors, (array, r, w) = operands(device, "bfloat16", (37, 1000), (37, 1000), (1000,))
    (kernel,) = fw.explain(quantize(*tensors)).kernels
    assert kernel.bytes_written == 37 * (2000 + 1000 + 2)
    total, quantized, scale = fw.fuse(quantize)(*tensors)
    normed = normalized(array + r, -1, 1e-5) * w
    expected_scale = abs(normed).max(-1, keepdims=True) / 448
    assert_near(total, array + r, "bfloat16")
    assert_near(scale, expected_scale, "bfloat16")
    assert_near(quantized, normed / expected_scale, "float8_e4m3fn")


def test_a_fused_norm_takes_numpy_arrays_and_traces_eps():
    @fw.fuse
    def norm(x, eps):
        return fw.rms_norm(x, x.shape[-1], eps=eps), x.sum()

    array = np.array([[3, 4], [0, 0]], np.float32)
    for eps in (3.5, 12.5):
        result, total = norm(array, eps)
        assert isinstance(result, np.ndarray)
        assert_near(result, normalized(array.astype(np.float64), -1, eps), "float32")
        assert total == 7
