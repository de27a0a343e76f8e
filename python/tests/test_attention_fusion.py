"""The work before and after attention: its results, its kernels and its scratch memory."""

import numpy as np
import pytest

import fusewise as fw
from attention_oracle import assert_same_bits, assert_within, normal, on, operands, reference
from support import host


@pytest.mark.parametrize("queries", [1, 150])
def test_an_epilogue_runs_in_the_kernel_and_sees_unrounded_values(device, queries):
    arrays = operands(0, "bfloat16", (2,), 4, 2, queries, 1100, 64, 40)
    gate, bias = on(device, *normal(1, "bfloat16", (2, 4, queries, 40), (4, 1, 1)))

    def attend():
        return fw.attention(*on(device, *arrays), causal=True)

    def epilogue(x):
        gated = x * fw.sigmoid(gate) + bias
        return gated.astype(fw.bfloat16), (gated * 8).astype(fw.float32)

    unrounded = fw.eval(attend().astype(fw.float32))
    expected = reference(*arrays, causal=True)
    assert_within(host(unrounded), expected.output, expected.output_bound)
    assert (host(unrounded) != host(attend())).mean() > 0.9
    assert len(fw.explain(*epilogue(attend())).kernels) == 1
    for actual, stored in zip(fw.eval(*epilogue(attend())), epilogue(unrounded), strict=True):
        assert_same_bits(actual, stored)


@pytest.mark.parametrize("queries", [1, 150])
def test_heads_are_merged_by_the_kernels_stores(device, queries):
    arrays = operands(2, "bfloat16", (2,), 4, 2, queries, 300, 64)
    output = fw.attention(*on(device, *arrays), causal=True)
    merged = fw.permute_dims(output, (0, 2, 1, 3)).reshape(2, queries, 256)
    assert len(fw.explain(merged).kernels) == 1
    reference(*arrays, causal=True).check(host(merged).reshape(2, queries, 4, 64).swapaxes(1, 2))


@pytest.mark.parametrize("key_heads", [4, 2])
def test_a_gate_after_the_heads_are_merged_is_in_the_epilogue(device, key_heads):
    tensors = on(device, *operands(2, "float32", (2,), 4, key_heads, 150, 150, 64))
    (gate,) = on(device, *normal(1, "float32", (2, 150, 256)))

    def gated(x):
        return fw.permute_dims(x, (0, 2, 1, 3)).reshape(2, 150, 256) * fw.sigmoid(gate)

    assert len(fw.explain(gated(fw.attention(*tensors))).kernels) == 1
    assert_same_bits(gated(fw.attention(*tensors)), gated(fw.eval(fw.attention(*tensors))))


def test_a_reduction_and_a_slice_of_the_output(device):
    arrays = operands(3, "float32", (2,), 4, 2, 70, 300, 64)
    tensors = on(device, *arrays)
    stored = host(fw.attention(*tensors, causal=True))
    reference(*arrays, causal=True).check(stored)
    assert_same_bits(fw.max(fw.attention(*tensors, causal=True), axis=-1), stored.max(-1))
    assert_same_bits(fw.attention(*tensors, causal=True)[1, 1:, -3:, ::2], stored[1, 1:, -3:, ::2])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("operand", range(3), ids=list("qkv"))
def test_the_output_may_be_an_operand(device, dtype, operand):
    arrays = operands(4, dtype, (2,), 2, 2, 300, 300, 64)
    tensors = on(device, *arrays)
    fw.eval(fw.attention(*tensors), out=tensors[operand])
    reference(*arrays).check(tensors[operand])


@pytest.mark.parametrize("margin", [1, 8])
@pytest.mark.parametrize("queries", [3, 150])
def test_a_strided_output_keeps_its_surroundings(device, margin, queries):
    arrays = operands(5, "bfloat16", (2,), 4, 2, queries, 300, 64)
    whole = fw.eval(
        fw.full((2, 4, queries + 2, 64 + 2 * margin), 9, dtype="bfloat16", device=device)
    )
    inside = (..., slice(1, -1), slice(margin, -margin))
    fw.eval(fw.attention(*on(device, *arrays), causal=True), out=whole[inside])
    written = host(whole).copy()
    reference(*arrays, causal=True).check(written[inside])
    written[inside] = 9
    assert (written == 9).all()


@pytest.mark.parametrize("queries", [1, 150])
def test_the_lse_alone(device, queries):
    arrays = operands(6, "bfloat16", (2,), 4, 2, queries, 1100, 64)
    output, lse = fw.attention(*on(device, *arrays), causal=True, return_lse=True)
    assert len(fw.explain(output, lse).kernels) == 1
    alone = fw.attention(*on(device, *arrays), causal=True, return_lse=True)[1]
    reference(*arrays, causal=True).check_lse(alone)
    assert_same_bits(alone, fw.eval(output, lse)[1])


def test_two_parts_of_the_keys_merge_through_their_lse(device):
    arrays = operands(7, "float32", (2,), 4, 2, 70, 500, 64)
    q, k, v = on(device, *arrays)
    (first, a), (second, b) = (
        fw.attention(q, k[:, :, part], v[:, :, part], return_lse=True)
        for part in (slice(200), slice(200, None))
    )
    lse = fw.logaddexp(a, b)
    output = first * fw.exp(a - lse)[..., None] + second * fw.exp(b - lse)[..., None]
    reference(*arrays).check(*fw.eval(output, lse))


def test_one_attention_feeds_another(device):
    q, k, v = on(device, *operands(8, "bfloat16", (2,), 4, 2, 70, 300, 64))
    stored = fw.eval(fw.attention(q, k, v, causal=True))
    twice = fw.attention(fw.attention(q, k, v, causal=True), k, v, causal=True)
    assert_same_bits(twice, fw.attention(stored, k, v, causal=True))


@pytest.mark.parametrize("tokens", [5, 300])
def test_operands_that_are_views_of_one_product(device, tokens):
    x, w = on(device, *normal(9, "bfloat16", (2, tokens, 32), (32, 3 * 2 * 64)))

    def attend(qkv):
        split = fw.permute_dims(qkv.reshape(2, tokens, 3, 2, 64), (2, 0, 3, 1, 4))
        return fw.attention(split[0], split[1], split[2], causal=True)

    assert len(fw.explain(attend(x @ w / 4)).kernels) == 2
    assert_same_bits(attend(x @ w / 4), attend(fw.eval(x @ w / 4)))


@pytest.mark.parametrize("tokens", [5, 300])
def test_a_formula_has_the_bits_of_its_stored_values(device, tokens):
    q, k, v = on(device, *operands(10, "bfloat16", (2,), 4, 2, tokens, tokens, 64))
    (angles,) = on(device, np.outer(np.arange(tokens), 0.8 ** np.arange(32)).astype(np.float32))

    def rotated(x):
        a, b, cos, sin = x[..., :32], x[..., 32:], fw.cos(angles), fw.sin(angles)
        return fw.concat([a * cos - b * sin, a * sin + b * cos], axis=-1).astype(fw.bfloat16)

    def formulas():
        return rotated(q), rotated(k), v * 0.3

    stored = fw.eval(*formulas())
    assert_same_bits(fw.attention(*formulas(), causal=True), fw.attention(*stored, causal=True))


@pytest.mark.parametrize("variant", ["causal", "window", "dilated", "log bias", "documents"])
def test_scratch_grows_with_the_length_and_not_its_square(device, variant):
    def scratch_bytes(tokens):
        q, k, v = (fw.empty((1, 2, tokens, 64), dtype="bfloat16", device=device) for _ in range(3))
        ids = fw.empty((tokens,), dtype="int32", device=device)
        options = {
            "causal": {"causal": True},
            "window": {"mask": lambda b, h, i, j: abs(i - j) < 512},
            "dilated": {"mask": lambda b, h, i, j: ((i - j) % 2 == 0) & (i - j < 512)},
            "log bias": {"score": lambda s, b, h, i, j: s - fw.log1p(abs(i - j))},
            "documents": {"mask": lambda b, h, i, j: fw.take(ids, i) == fw.take(ids, j)},
        }
        return fw.explain(fw.attention(q, k, v, **options[variant])).scratch_bytes

    operand_bytes = 3 * 2 * 2**17 * 64 * 2
    assert scratch_bytes(2**17) <= 2 * operand_bytes
    assert scratch_bytes(2**20) <= 8 * scratch_bytes(2**17) + 2**20


def test_a_formula_of_the_queries_also_reaches_a_later_kernel(device):
    array = np.random.default_rng(0).standard_normal((2, 4, 64), dtype=np.float32)
    x = fw.asarray(array, device=device)
    q = fw.tanh(x)
    attended = fw.attention(q, x, x)
    _, later = fw.eval((fw.flip(attended, 1) + fw.flip(attended, 2), q + 1))
    np.testing.assert_allclose(host(later), np.tanh(array) + 1, atol=1e-6)
