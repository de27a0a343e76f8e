"""Attention against its definition, for many shapes and layouts."""

import numpy as np
import pytest

import fusewise as fw
from attention_oracle import DTYPES, assert_same_bits, check, normal, on, operands, reference
from support import assert_same, host, numpy_dtype

# On both sides of the ends of blocks and chunks, with few and with many queries.
QUERIES_AND_KEYS = [
    (1, 1),
    (1, 127),
    (1, 3000),
    (3, 1025),
    (17, 256),
    (64, 64),
    (129, 129),
    (200, 2100),
    (300, 70),
]


@pytest.mark.parametrize(
    ("dtype", "causal"),
    [*((dtype, True) for dtype in DTYPES), ("bfloat16", False), ("float32", False)],
)
@pytest.mark.parametrize(("queries", "keys"), QUERIES_AND_KEYS)
def test_any_numbers_of_queries_and_keys(device, dtype, causal, queries, keys):
    check(device, *operands(0, dtype, (2,), 2, 1, queries, keys, 64), causal=causal)


@pytest.mark.parametrize(
    ("dtype", "size", "value_size"),
    [
        ("float16", 1, 1),
        ("float16", 72, 200),
        ("float16", 256, 256),
        ("bfloat16", 20, 20),
        ("bfloat16", 80, 80),
        ("bfloat16", 128, 128),
        ("bfloat16", 192, 128),
        ("float32", 256, 71),
        ("float64", 3, 256),
    ],
)
@pytest.mark.parametrize("queries", [2, 150])
def test_head_sizes(device, dtype, size, value_size, queries):
    arrays = operands(1, dtype, (2,), 2, 1, queries, 1100, size, value_size)
    check(device, *arrays, causal=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(("heads", "kv_heads"), [(3, 3), (8, 2), (14, 2), (71, 1)])
@pytest.mark.parametrize("queries", [1, 5, 70])
def test_grouped_heads(device, dtype, heads, kv_heads, queries):
    check(device, *operands(2, dtype, (2,), heads, kv_heads, queries, 300, 64), causal=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_with_ragged_lengths(device, dtype, seed):
    generator = np.random.default_rng(seed)
    batch, kv_heads, group = generator.integers(1, 4, 3).tolist()
    queries, keys = (round(most ** generator.uniform(0, 1) ** 0.5) for most in (200, 3000))
    arrays = operands(seed, dtype, (batch,), kv_heads * group, kv_heads, queries, keys, 64)
    check(device, *arrays, causal=True, lengths=generator.integers(0, keys + 1, batch))


@pytest.mark.parametrize(("queries", "causal"), [(1, True), (140, True), (140, False)])
def test_each_key_in_use_counts_once(device, causal, queries):
    """Equal weights make the sums exact, so one key of thousands shows even in 16 bits."""
    lengths = np.array([0, 1, 127, 128, 129, 1023, 1024, 1025, 2049, 2100])
    q, k, v = operands(3, "bfloat16", (10,), 2, 1, queries, 2100, 64)
    q, v = np.zeros_like(q), np.round(4 * v).astype(v.dtype)
    output = fw.attention(*on(device, q, k, v), causal=causal, lengths=on(device, lengths)[0])
    expected = reference(q, k, v, causal=causal, lengths=lengths).output
    np.testing.assert_allclose(host(output.astype(fw.float32)), expected, 2**-21, 1e-12)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_more_tiles_than_a_gpu_runs_at_once(device, dtype):
    check(device, *operands(4, dtype, (5,), 32, 16, 257, 150, 64), causal=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_a_tiny_head_over_many_keys(device, dtype):
    check(device, *operands(4, dtype, (), 2, 1, 20, 3000, 8))


@pytest.mark.parametrize("queries", [1, 300])
def test_wide_heads_whose_rows_are_not_aligned(device, queries):
    arrays = operands(4, "float16", (2,), 2, 1, queries, 1100, 250)
    check(device, *arrays, causal=True, lengths=np.array([1100, 333]))


def test_many_short_sequences(device):
    lengths = np.arange(700) % 20
    check(device, *operands(5, "bfloat16", (700,), 2, 2, 1, 19, 64), causal=True, lengths=lengths)


@pytest.mark.parametrize(("dtype", "precision"), [("float16", "portable"), ("bfloat16", "fast")])
def test_the_other_precisions(device, dtype, precision):
    check(device, *operands(6, dtype, (2,), 2, 1, 70, 1100, 64), precision, causal=True)


@pytest.mark.parametrize("queries", [1, 70])
def test_batch_axes_broadcast(device, queries):
    shapes = (2, 1, 2, 4, queries, 64), (3, 1, 2, 150, 64), (2, 3, 2, 2, 150, 64)
    lengths = np.array([[150], [7], [100]])
    check(device, *normal(7, "bfloat16", *shapes), causal=True, lengths=lengths)


def test_operands_without_batches_or_heads(device):
    q, k, v = operands(8, "float32", (), 2, 1, 9, 40, 64)
    expected = reference(q, k, v)
    expected.check(*fw.eval(*fw.attention(*on(device, q, k[0], v[0]), return_lse=True)))
    output, lse = fw.eval(*fw.attention(*on(device, q[0], k[0], v[0]), return_lse=True))
    reference(q[:1], k, v).check(output[None], lse[None])


def padded(x, before, after):
    return np.pad(x, [(0, 0)] * 3 + [(before, after)], constant_values=np.nan)


# How an operand is stored, and the view that gives it back.
LAYOUTS = {
    "heads inside tokens": (lambda x: x.swapaxes(1, 2), lambda x: fw.permute_dims(x, (0, 2, 1, 3))),
    "padded rows": (lambda x: padded(x, 8, 16), lambda x: x[..., 8:-16]),
    "misaligned": (lambda x: padded(x, 1, 2), lambda x: x[..., 1:-2]),
    "transposed": (lambda x: x.mT, lambda x: x.mT),
    "stepped": (lambda x: x.repeat(2, -1), lambda x: x[..., ::2]),
    "reversed": (lambda x: x[::-1, :, ::-1], lambda x: x[::-1, :, ::-1]),
}


@pytest.mark.parametrize(("store", "view"), LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("queries", [2, 150])
def test_a_layout_changes_no_bit(device, store, view, queries):
    arrays = operands(9, "bfloat16", (2,), 4, 2, queries, 300, 64)
    stored = on(device, *(np.ascontiguousarray(store(x)) for x in arrays))
    actual = fw.eval(fw.attention(*map(view, stored), causal=True))
    reference(*arrays, causal=True).check(actual)
    assert_same_bits(actual, fw.attention(*on(device, *arrays), causal=True))


@pytest.mark.parametrize("queries", [2, 150])
@pytest.mark.parametrize("axis", range(4))
def test_operands_that_repeat_along_an_axis(device, queries, axis):
    arrays = operands(10, "bfloat16", (2,), 4, 2, queries, 300, 64)
    slices = [x.take([0], axis) for x in arrays]
    views = [fw.broadcast_to(x, y.shape) for x, y in zip(on(device, *slices), arrays, strict=True)]
    reference(*map(host, views), causal=True).check(fw.attention(*views, causal=True))


def test_operands_promote_to_one_dtype(device):
    q, k, v = operands(11, "float32", (2,), 2, 1, 5, 90, 64)
    k, v = k.astype(np.float16), (v * 20).astype(np.int8)
    expected = reference(q, k.astype(np.float32), v.astype(np.float32))
    expected.check(fw.attention(*on(device, q, k, v)))


@pytest.mark.parametrize(
    ("batch", "heads", "queries", "keys", "value_size"),
    [(0, 2, 3, 5, 8), (2, 0, 3, 5, 8), (2, 2, 0, 5, 8), (2, 2, 3, 0, 8), (2, 2, 3, 5, 0)],
)
def test_empty_axes(device, batch, heads, queries, keys, value_size):
    shapes = (queries, 8), (keys, 8), (keys, value_size)
    arrays = [np.zeros((batch, heads, *shape), numpy_dtype("float32")) for shape in shapes]
    output, lse = fw.attention(*on(device, *arrays), return_lse=True)
    assert_same(output, np.zeros((batch, heads, queries, value_size), np.float32))
    expected = np.full((batch, heads, queries), np.log(keys) if keys else -np.inf, np.float32)
    np.testing.assert_allclose(host(lse), expected, rtol=1e-6, strict=True)
