"""Products with quantized weights that have a scale for each group along a row."""

import numpy as np
import pytest

import fusewise as fw
from support import assert_same, host, numpy_dtype


def dequantized(weights, scales, zeros=None):
    groups = weights.reshape(*scales.shape, -1).astype("float32")
    if zeros is not None:
        groups = groups - zeros[..., None]
    return (groups * scales[..., None]).reshape(weights.shape)


def matvec(weights, scales, x):
    return (dequantized(weights, scales) * x).sum(axis=-1)


def layer(rows, depth, group, dtype="int4", floats="bfloat16"):
    random = np.random.default_rng(0)
    weights = random.integers(0, 256, (rows, depth)).astype(numpy_dtype(dtype))
    scales = random.uniform(0.5, 2, (rows, depth // group)).astype(numpy_dtype(floats))
    return weights, scales, random.standard_normal(depth).astype(numpy_dtype(floats))


def on(device, *arrays):
    return [fw.asarray(x, device=device, copy=True) for x in arrays]


def assert_matches_float64(result, weights, scales, x):
    group = weights.shape[-1] // scales.shape[-1]
    terms = weights.astype(float) * np.repeat(scales.astype(float), group, -1) * x.astype(float)
    error = np.abs(host(result) - terms.sum(-1))
    np.testing.assert_array_less(error, 3e-7 * np.abs(terms).sum(-1))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_the_int4_product_is_one_kernel_that_reads_each_byte_once(target):
    rows, depth = 14336, 4096
    weights, scales = (
        fw.empty((rows, depth), dtype=fw.int4),
        fw.empty((rows, 32), dtype=fw.bfloat16),
    )
    report = fw.explain(matvec(weights, scales, fw.empty(depth, dtype=fw.bfloat16)), target=target)
    (kernel,) = report.kernels
    assert kernel.bytes_read == rows * depth // 2 + 2 * scales.size + 2 * depth
    assert report.scratch_bytes < rows


@pytest.mark.parametrize(
    ("rows", "depth", "group"),
    [
        *[(37, 4096, group) for group in (2, 16, 32, 64, 128, 256, 4096)],
        *[(5, 11 * group, group) for group in (1, 3, 96, 127, 128, 129)],
        (1, 4096, 128),
        (3000, 256, 128),
        (300, 14336, 128),
        (2, 1 << 20, 128),
    ],
)
def test_any_shape_and_group_size(device, rows, depth, group):
    arrays = layer(rows, depth, group)
    result = fw.eval(matvec(*on(device, *arrays)))
    assert_matches_float64(result, *arrays)
    # The order of a sum depends only on its length, so storing the weights must change no bit.
    weights, scales, x = on("cpu", *arrays)
    assert_same(result, host(fw.sum(fw.eval(dequantized(weights, scales)) * x, -1)))


@pytest.mark.parametrize(
    ("dtype", "floats", "group"),
    [
        ("int4", "float32", 128),
        ("int4", "float16", 64),
        ("uint4", "bfloat16", 256),
        ("int8", "float16", 128),
        ("uint8", "float32", 32),
        ("float8_e4m3fn", "bfloat16", 128),
    ],
)
def test_other_dtypes_are_one_kernel_too(device, dtype, floats, group):
    arrays = layer(70, 1024, group, dtype, floats)
    result = matvec(*on(device, *arrays))
    assert_matches_float64(result, *arrays)
    assert len(fw.explain(result, target=device).kernels) == 1


@pytest.mark.parametrize(
    "view",
    [
        lambda x, group: x[::-2],
        lambda x, group: x[:, ::-1],
        lambda x, group: x[:, group:-group],
        lambda x, group: x.reshape(4, 10, -1),
    ],
    ids=["rows", "reversed", "columns", "batched"],
)
def test_views_of_the_weights_and_scales(device, view):
    weights, scales, x = layer(40, 1024, 128)
    on_device = on(device, weights, scales)
    weights, scales = view(weights, 128), view(scales, 1)
    x = x[: weights.shape[-1]]
    result = matvec(view(on_device[0], 128), view(on_device[1], 1), *on(device, x))
    assert_matches_float64(result, weights, scales, x)


@pytest.mark.parametrize(
    "columns",
    [slice(64, None), slice(1, -1), slice(None, None, 3), slice(None, None, -1), slice(200)],
    ids=str,
)
def test_a_slice_may_cut_through_the_groups(device, columns):
    weights, scales, _ = layer(9, 1024, 128, floats="float32")
    result = fw.max(dequantized(*on(device, weights, scales))[:, columns], axis=-1)
    assert_same(result, dequantized(weights, scales)[:, columns].max(-1))


def test_scales_may_be_stored_transposed(device):
    weights, scales, x = layer(70, 1024, 128)
    packed, transposed, vector = on(device, weights, np.ascontiguousarray(scales.T), x)
    assert_matches_float64(matvec(packed, transposed.T, vector), weights, scales, x)


def test_zero_points_a_batch_and_an_epilogue(device):
    """Whole numbers, whose sums are exact in any order."""
    random = np.random.default_rng(0)
    weights = layer(33, 512, 128, "uint4")[0]
    scales, zeros = random.integers(1, 9, (2, 33, 4)).astype(np.float32)
    x, bias = (random.integers(-9, 9, shape).astype(np.float32) for shape in [(3, 512), 33])
    dense, expected = (
        dequantized(*on(device, weights, scales, zeros)),
        dequantized(weights, scales, zeros),
    )
    batch, shift = on(device, x, bias)
    assert_same(dense, expected)
    assert_same(fw.sum(dense, 0), expected.sum(0))
    assert_same(batch @ dense.T, x @ expected.T)
    assert_same(dense - fw.max(dense, 1, keepdims=True), expected - expected.max(1, keepdims=True))
    result = fw.relu(fw.sum(dense * batch[:, None], -1) + shift)
    assert_same(result, np.maximum(x @ expected.T + bias, 0))
    assert len(fw.explain(result, target=device).kernels) == 1


def test_a_fused_product_reads_each_calls_weights(device):
    fused, arrays = fw.fuse(matvec), layer(70, 1024, 128)
    for each in (arrays, [np.ascontiguousarray(x[::-1]) for x in arrays]):
        assert_matches_float64(fused(*on(device, *each)), *each)
