"""Attention's gradients against those of its plain formula, by PyTorch's autograd in float64."""

import ml_dtypes
import numpy as np
import pytest

import fusewise as fw
from attention_oracle import (
    DTYPES,
    assert_same_bits,
    assert_within,
    dropout_factors,
    normal,
    on,
    operands,
    positions,
)
from gradient_oracle import check_gradients
from support import host

torch = pytest.importorskip("torch")


def cotangent_for(q, k, v, seed=99):
    batch = np.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    return normal(seed, q.dtype.name, (*batch, *q.shape[-3:-1], v.shape[-1]))[0]


def plain(q, k, v, causal=False, scale=None, score=None, mask=None, lengths=None, **dropout):
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    at = [torch.tensor(x) for x in positions(scores.shape, lengths)]
    allowed = at[3] <= (at[2] if causal else at[2][..., -1:, :])
    if mask is not None:
        allowed = allowed & (mask(*at) if callable(mask) else torch.tensor(mask))
    if score is not None:
        scores = score(scores, *at).expand(scores.shape).double()
    has_keys = allowed.any(-1, keepdim=True)
    scores = torch.where(allowed, scores, torch.where(has_keys, -torch.inf, 0))
    weights = scores.softmax(-1) * has_keys
    if dropout:
        weights = weights * torch.tensor(dropout_factors(weights.shape, lengths=lengths, **dropout))
    return weights @ v, scores.logsumexp(-1) * has_keys[..., 0], weights.detach()


def assert_close(found, expected, weights):
    """A gradient sums terms of about the weights' size, whose errors add up as a random walk."""
    squares = weights**2
    of_keys = squares.sum(-2).unflatten(-2, (expected[1].shape[-3], -1)).sum(-2)
    for actual, wanted, walk in zip(
        found, expected, (squares.sum(-1), of_keys, of_keys), strict=True
    ):
        actual, wanted = host(actual), wanted.numpy()
        eps = float(ml_dtypes.finfo(actual.dtype).eps) * (4 if actual.itemsize == 2 else 100)
        size = walk[..., None].sum_to_size(*wanted.shape[:-1], 1).sqrt().numpy()
        size += np.sqrt((wanted**2).mean(-1, keepdims=True))
        assert_within(
            actual, wanted, eps * (np.abs(wanted) + size) + 2.0**-23 * (actual.dtype == np.float16)
        )


def gradients(device, q, k, v, g, precision="reproducible", **options):
    inputs = on(device, q, k, v)
    moved = {
        name: on(device, x)[0] if isinstance(x, np.ndarray) else x for name, x in options.items()
    }
    found = fw.vjp([fw.attention(*inputs, **moved)], inputs, on(device, g))
    return [host(x) for x in fw.eval(*found, precision=precision)]


def as_leaves(*arrays):
    return [torch.tensor(x.astype(np.float64), requires_grad=True) for x in arrays]


def check(device, q, k, v, **options):
    """On a GPU it also compares the bits with the CPU's."""
    g = cotangent_for(q, k, v)
    leaves = as_leaves(q, k, v)
    output, _, weights = plain(*leaves, **options)
    expected = torch.autograd.grad(output, leaves, as_leaves(g), materialize_grads=True)
    found = gradients(device, q, k, v, g, **options)
    assert [x.dtype for x in found] == [q.dtype] * 3
    assert_close(found, expected, weights)
    if device != "cpu":
        both = (gradients(each, q, k, v, g, "portable", **options) for each in (device, "cpu"))
        for actual, wanted in zip(*both, strict=True):
            assert_same_bits(actual, wanted)


@pytest.mark.parametrize(
    ("dtype", "causal"),
    [*((dtype, True) for dtype in DTYPES), ("bfloat16", False), ("float32", False)],
)
def test_any_numbers_of_queries_and_keys(device, dtype, causal):
    for queries, keys in [(1, 1), (3, 515), (128, 128), (129, 257), (400, 70), (2, 4200)]:
        check(device, *operands(0, dtype, (2,), 4, 2, queries, keys, 64), causal=causal)


@pytest.mark.parametrize(
    ("dtype", "size", "value_size"),
    [
        ("float16", 1, 1),
        ("float16", 72, 200),
        ("bfloat16", 20, 22),
        ("bfloat16", 128, 128),
        ("bfloat16", 256, 256),
        ("float32", 256, 71),
        ("float64", 3, 256),
    ],
)
def test_head_sizes(device, dtype, size, value_size):
    check(device, *operands(1, dtype, (2,), 2, 1, 150, 210, size, value_size), causal=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("causal", [False, True])
def test_random_shapes_with_ragged_lengths(device, dtype, causal):
    for seed in range(4):
        generator = np.random.default_rng(seed)
        batch, kv_heads, group = generator.integers(2, 4, 3).tolist()
        queries, keys = generator.integers(2, 400, 2).tolist()
        arrays = operands(seed, dtype, (batch,), kv_heads * group, kv_heads, queries, keys, 32)
        lengths = np.array([0, *generator.integers(0, keys + 1, batch - 1)])
        check(device, *arrays, causal=causal, lengths=lengths)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_one_key_head_and_more_tiles_than_a_gpu_runs_at_once(device, dtype):
    check(device, *operands(2, dtype, (), 7, 1, 700, 700, 32), causal=True)
    check(device, *operands(3, dtype, (40,), 8, 4, 140, 130, 32), causal=True)


def test_a_group_that_is_cut_into_parts(device):
    check(device, *operands(3, "bfloat16", (2,), 24, 2, 2100, 40, 16))


def test_batch_axes_that_broadcast(device):
    check(device, *normal(4, "float32", (3, 1, 2, 20, 8), (2, 1, 30, 8), (3, 2, 1, 30, 5)))


MASKS = {
    "window": lambda b, h, query, key: (key <= query) & (query - key < 100 + 90 * h),
    "documents": lambda b, h, query, key: query // 192 == key // 192,
    "some rows empty": lambda b, h, query, key: ((query ^ key) % 3 == b) & (query > 70),
    "tensor": np.random.default_rng(0).uniform(size=(2, 1, 450, 451)) < 0.7,
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("name", MASKS)
def test_masks(device, dtype, name):
    check(device, *operands(5, dtype, (2,), 2, 1, 450, 451, 32), mask=MASKS[name])


def library_of(x):
    return torch if isinstance(x, torch.Tensor) else fw


SCORES = {
    "cap": lambda s, b, h, query, key: 2 * library_of(s).tanh(s / 2),
    "distance": lambda s, b, h, query, key: s + (key - query) * (h + 1) / 64,
    "rare path": lambda s, b, h, query, key: s + library_of(s).sin(s * 0 + 2.0**20 * key),
    "selected": lambda s, b, h, query, key: library_of(s).where(key % 2 == 0, s * s / 4, -1.0),
    "without s": lambda s, b, h, query, key: (key - query) / 64,
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("name", SCORES)
def test_score_functions(device, dtype, name):
    check(device, *operands(6, dtype, (2,), 2, 1, 150, 201, 64), causal=True, score=SCORES[name])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_scales_that_cannot_wait(device, dtype):
    for scale in (-0.1, 1e-7, 0.0):
        check(device, *operands(7, dtype, (2,), 4, 2, 70, 140, 64), scale=scale)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_scores_too_large_for_their_logsumexp(device, dtype):
    """Equal scores share equally, so each value's gradient is a mean of the cotangents."""
    q, k, v = operands(8, dtype, (2,), 2, 2, 128, 128, 64)
    g = cotangent_for(q, k, v)
    expected = np.broadcast_to(g.astype(np.float64).mean(-2, keepdims=True), v.shape)
    huge = np.full_like(q, 2.0**14)
    for found in (
        gradients(device, huge, huge, v, g),
        gradients(device, q, k, v, g, score=lambda s, *_: s - 3e38),
    ):
        np.testing.assert_allclose(found[2].astype(np.float64), expected, 2**-7, 1e-5)
        assert all(np.isfinite(x.astype(np.float32)).all() for x in found)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_what_is_masked_may_hold_nan(device, dtype):
    q, k, v = operands(9, dtype, (2,), 2, 1, 200, 300, 64)
    g = cotangent_for(q, k, v)
    options = {
        "lengths": np.array([290, 140]),
        "causal": True,
        "mask": lambda b, h, query, key: key % 7 != 3,
    }
    expected = gradients(device, q, k, v, g, **options)
    is_hidden = (np.arange(300) % 7 == 3) | (np.arange(300) >= options["lengths"][:, None, None])
    k[is_hidden], v[is_hidden] = np.nan, np.inf
    q[1, :, :60] = g[1, :, :60] = np.nan  # These have no key.
    found = gradients(device, q, k, v, g, **options)
    for actual, wanted in zip(found, expected, strict=True):
        assert_same_bits(actual, wanted)
    assert not any(x.any() for x in (found[0][1, :, :60], found[1][is_hidden], found[2][is_hidden]))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_infinite_cotangent_reaches_only_the_keys_of_its_query(device, dtype):
    q, k, v = operands(10, dtype, (2,), 4, 2, 200, 200, 64)
    g = cotangent_for(q, k, v)
    g[0, 0, 77, 5] = np.inf
    expected = [np.zeros(x.shape, bool) for x in (q, k, v)]
    expected[0][0, 0, 77] = expected[1][0, 0, :78] = expected[2][0, 0, :78] = True
    for actual, wanted in zip(gradients(device, q, k, v, g, causal=True), expected, strict=True):
        np.testing.assert_array_equal(np.isnan(actual), wanted)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_infinite_key_counts_as_the_greatest_float(device, dtype):
    """Its scores are -inf, so the output is finite. No block hides it from all the queries."""
    q, k, v = operands(21, dtype, (2,), 2, 2, 300, 300, 32)
    g = cotangent_for(q, k, v)
    q[..., 0], k[0, 1, 5, 0] = np.abs(q[..., 0]) + 1, -ml_dtypes.finfo(q.dtype).max
    expected = gradients(device, q, k, v, g, causal=True)
    k[0, 1, 5, 0] = -np.inf
    inputs = on(device, q, k, v)
    found = fw.vjp([fw.attention(*inputs, causal=True)], inputs, on(device, g))
    for together in (fw.eval(*found), [fw.eval(x) for x in found]):
        for actual, wanted in zip(together, expected, strict=True):
            assert_same_bits(actual, wanted)


@pytest.mark.parametrize("target", ["cpu", "cuda:0"])
def test_merged_heads_and_a_mask_need_no_copies(target):
    *inputs, g = (fw.empty((8, 256, 4 * 64), dtype="bfloat16") for _ in range(4))
    heads = (fw.permute_dims(x.reshape(8, 256, 4, 64), (0, 2, 1, 3)) for x in inputs)
    y = fw.permute_dims(fw.attention(*heads, causal=True), (0, 2, 1, 3)).reshape(g.shape)
    # It holds the rounded output, and a few numbers for each query.
    assert fw.explain(*fw.vjp([y], inputs, [g]), target=target).scratch_bytes < 3 * g.size


def test_padding_that_the_loss_ignores_may_hold_nan(device):
    def of(*arrays):
        inputs = on(device, *arrays)
        is_real = fw.arange(150, device=device)[:, None] < 100
        loss = fw.sum(fw.where(is_real, fw.attention(*inputs, causal=True), 0))
        return [host(x) for x in fw.eval(*fw.grad(loss, inputs))]

    arrays = operands(11, "float32", (), 2, 1, 150, 150, 16)
    expected = of(*arrays)
    for x in arrays:
        x[:, 100:] = np.nan
    for actual, wanted in zip(of(*arrays), expected, strict=True):
        assert_same_bits(actual, wanted)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_each_gradient_alone_and_each_batch_entry_alone_has_the_same_bits(device, dtype):
    arrays = operands(12, dtype, (4,), 4, 1, 300, 330, 64)
    g = cotangent_for(*arrays)
    whole = gradients(device, *arrays, g, causal=True)
    inputs = on(device, *(x[2:3] for x in arrays))
    found = fw.vjp([fw.attention(*inputs, causal=True)], inputs, on(device, g[2:3]))
    for together in (fw.eval(*found), [fw.eval(x) for x in found]):
        for actual, wanted in zip(together, whole, strict=True):
            assert_same_bits(actual, wanted[2:3])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_views_and_outputs_that_overwrite_the_inputs(device, dtype):
    packed, g = normal(13, dtype, (2, 140, 3, 4, 32), (32,))
    arrays = [np.ascontiguousarray(packed[:, :, i].swapaxes(1, 2)) for i in range(3)]
    expected = gradients(device, *arrays, np.broadcast_to(g, arrays[0].shape).copy())
    x, g = on(device, packed, g)
    output = fw.attention(*(fw.permute_dims(x[:, :, i], (0, 2, 1, 3)) for i in range(3)))
    fw.eval(fw.vjp([output], [x], [g])[0], out=x)
    assert_same_bits(x, np.stack([each.swapaxes(1, 2) for each in expected], 2))

    inputs = on(device, *arrays)
    fw.eval(*fw.vjp([fw.attention(*inputs)], inputs, [g]), out=tuple(inputs))
    for actual, wanted in zip(inputs, expected, strict=True):
        assert_same_bits(actual, wanted)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("with_output", [False, True])
def test_a_cotangent_for_the_logsumexp(device, dtype, with_output):
    arrays = operands(14, dtype, (2,), 4, 2, 140, 130, 64)
    cotangents = [cotangent_for(*arrays), *normal(15, "float32", (2, 4, 140))][not with_output :]
    inputs, leaves = on(device, *arrays), as_leaves(*arrays)
    results = fw.attention(*inputs, causal=True, return_lse=True)[not with_output :]
    found = fw.eval(*fw.vjp(results, inputs, on(device, *cotangents)))
    *results, weights = plain(*leaves, causal=True)
    expected = torch.autograd.grad(
        results[not with_output :], leaves, as_leaves(*cotangents), materialize_grads=True
    )
    assert_close(found, expected, weights)


def relative(table, query, key):
    """A bias for each head and distance. It covers only the distances that are not masked."""
    if isinstance(table, torch.Tensor):
        return table[(query - key)[0].clamp(0, len(table) - 1).long()].permute(2, 0, 1)
    return fw.permute_dims(fw.take(table, (query - key)[0], axis=0), (2, 0, 1))


# For two heads, and `n` queries and keys: the shape of a parameter, and the options that read it.
LEARNED = {
    "scale": (lambda n: (), lambda w: {"scale": w}),
    "cap": (lambda n: (), lambda w: {"score": lambda s, *_: w * library_of(s).tanh(s / w)}),
    "slopes": (
        lambda n: (2, 1, 1),
        lambda w: {"score": lambda s, b, h, i, j: s + w * (j - i) / 64},
    ),
    "for each query": (lambda n: (n, 1), lambda w: {"score": lambda s, *_: s * w}),
    "for each key": (lambda n: (2, 1, n), lambda w: {"score": lambda s, *_: s + w}),
    "for each pair": (lambda n: (n, n), lambda w: {"score": lambda s, *_: s + 2 * w}),
    "for each distance": (
        lambda n: (50, 2),
        lambda w: {
            "score": lambda s, b, h, i, j: s + relative(w, i, j),
            "mask": lambda b, h, i, j: i - j < 50,
        },
    ),
}


@pytest.mark.parametrize(
    ("name", "n"), [*((name, 600) for name in LEARNED), *((name, 1030) for name in LEARNED)]
)
def test_what_a_score_function_reads(device, name, n):
    """The backward kernel stores the gradient of 600 x 600 scores, but not of 1,030 x 1,030."""
    shape_for, options_for = LEARNED[name]
    arrays = [
        *operands(16, "float64", (), 2, 1, n, n, 8),
        *normal(17, "float64", shape_for(n)),
    ]
    g = cotangent_for(*arrays[:3])
    inputs, leaves = on(device, *arrays), as_leaves(*arrays)
    output = fw.attention(*inputs[:3], causal=True, **options_for(inputs[3]))
    found = fw.eval(*fw.vjp([output], inputs, on(device, g)))
    output = plain(*leaves[:3], causal=True, **options_for(leaves[3]))[0]
    for actual, wanted in zip(
        found, torch.autograd.grad(output, leaves, as_leaves(g)), strict=True
    ):
        np.testing.assert_allclose(host(actual), wanted.numpy(), 1e-10, 1e-10)


def test_a_float32_bias_beside_bfloat16_operands(device):
    arrays = [
        *operands(17, "bfloat16", (), 2, 1, 600, 600, 32),
        *normal(18, "float32", (2, 1, 600)),
    ]
    g = cotangent_for(*arrays[:3])
    inputs, leaves = on(device, *arrays), as_leaves(*arrays)
    output = fw.attention(*inputs[:3], causal=True, score=lambda s, *_: s + inputs[3])
    found = host(fw.vjp([output], inputs[3:], on(device, g))[0])
    output = plain(*leaves[:3], causal=True, score=lambda s, *_: s + leaves[3])[0]
    (expected,) = torch.autograd.grad(output, leaves[3], as_leaves(g))
    assert found.dtype == np.float32
    assert np.linalg.norm(found - expected.numpy()) < 2**-8 * expected.norm()


@pytest.mark.parametrize(("keys", "causal"), [(200, False), (197, True)])
def test_a_bias_for_each_head_and_pair(device, keys, causal):
    arrays = operands(22, "bfloat16", (3,), 4, 2, 150, keys, 64)
    arrays += normal(23, "bfloat16", (1, 4, 150, keys))
    g = cotangent_for(*arrays[:3])
    inputs, leaves = on(device, *arrays), as_leaves(*arrays)
    options = {"causal": causal, "dropout": 0.1, "seed": 0}
    output = fw.attention(*inputs[:3], score=lambda s, *_: s + inputs[3], **options)
    found = fw.eval(*fw.vjp([output], inputs, on(device, g)))
    output, _, weights = plain(*leaves[:3], score=lambda s, *_: s + leaves[3], **options)
    expected = torch.autograd.grad(output, leaves, as_leaves(g))
    assert_close(found[:3], expected[:3], weights)
    errors = host(found[3]).astype(np.float64) - expected[3].numpy()
    assert np.linalg.norm(errors) < 2**-7 * expected[3].norm()


def test_a_bias_that_is_a_formula_has_a_gradient_too(device):
    q, k, v, a, b = on(
        device, *operands(18, "float64", (), 2, 2, 9, 9, 4), *normal(19, "float64", (9, 1), (9,))
    )
    bias = a * b / 3
    loss = fw.sum(fw.attention(q, k, v, score=lambda s, *_: s + bias) ** 2)
    of_bias, of_a = (host(x) for x in fw.grad(loss, [bias, a]))
    assert of_bias.any()
    np.testing.assert_allclose(of_a[:, 0], of_bias @ host(b) / 3, 1e-12)


@pytest.mark.parametrize("target", ["cpu", "cuda:0"])
@pytest.mark.parametrize("name", ["nothing", *LEARNED])
def test_memory_grows_with_the_length(target, name):
    def scratch_bytes(n):
        shape_for, options_for = LEARNED.get(name, (lambda n: (), lambda w: {}))
        *inputs, w = *(fw.empty((2, n, 16)) for _ in range(3)), fw.empty(shape_for(n))
        loss = fw.sum(fw.attention(*inputs, causal=True, **options_for(w)))
        found = fw.grad(loss, inputs if name == "nothing" else [*inputs, w])
        return fw.explain(*found, target=target).scratch_bytes - 4 * w.size

    # In between, a GPU's forward pass may split its keys, in a workspace of bounded size.
    assert scratch_bytes(16384) < 2.2**4 * scratch_bytes(1024)


def test_second_derivatives():
    def formula(q, k, v, scale):
        return fw.attention(q, k, v, scale=scale, mask=lambda b, h, i, j: (i + j) % 3 != 0)

    check_gradients(formula, *operands(20, "float64", (2,), 4, 2, 5, 6, 3), np.array(0.7))
