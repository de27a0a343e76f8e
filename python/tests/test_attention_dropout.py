"""Dropout in attention, against the plain formula with the mask that docs/attention.md defines."""

import numpy as np
import pytest

import fusewise as fw
from attention_oracle import DTYPES, assert_same_bits, dropout_factors, normal, on, operands
from gradient_oracle import check_gradients
from support import host
from test_attention_gradients import LEARNED, MASKS, SCORES, as_leaves, check, cotangent_for, plain
from test_attention_gradients import gradients as gradients_of

torch = pytest.importorskip("torch")


def kept_by(device, heads, queries, keys, dtype="float32", **options):
    """Equal scores and one-hot values make the output the weights themselves."""
    q, k = (fw.zeros((heads, n, 8), dtype=dtype, device=device) for n in (queries, keys))
    v = fw.broadcast_to(fw.identity(keys, dtype=dtype), (heads, keys, keys))
    return host(fw.attention(q, k, v, **options)).astype(np.float64) * keys


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_weights_are_those_of_the_documented_mask(device, dtype):
    options = {"dropout": 0.3, "seed": 2**63 + 5, "sequence": 2**40 + 1}
    for queries, keys in [(1, 256), (300, 197)]:
        found = kept_by(device, 3, queries, keys, dtype, **options)
        np.testing.assert_allclose(found, dropout_factors(found.shape, **options), 2**-6)


def is_binomial(hits, p):
    return abs(hits.mean() - p) < 5 * np.sqrt(p * (1 - p) / hits.size)


@pytest.mark.parametrize("p", [0.001, 0.1, 0.5])
def test_weights_are_dropped_independently(p):
    dropped, of_seed, of_sequence = (
        kept_by("cpu", 8, 1024, 256, dropout=p, seed=seed, sequence=sequence) == 0
        for seed, sequence in [(0, 0), (1, 0), (0, 1)]
    )
    assert is_binomial(dropped, p)
    assert is_binomial(dropped & of_seed, p**2)
    assert is_binomial(dropped & of_sequence, p**2)
    for axis in range(3):
        lines = np.moveaxis(dropped, axis, 0)
        assert is_binomial(lines[::2] & lines[1::2], p**2)
    corners = [dropped[:, i::2, j::2] for i in range(2) for j in range(2)]
    assert is_binomial(np.logical_xor.reduce(corners), (1 - (1 - 2 * p) ** 4) / 2)

    # Any two keys, and any two of some queries, are as correlated as chance makes them.
    scaled = (dropped - p) / np.sqrt(p * (1 - p))
    for lines in (scaled.reshape(-1, 256).T, scaled[0]):
        pairs = (lines @ lines.T)[np.triu_indices(len(lines), 1)] / np.sqrt(lines.shape[1])
        assert pairs.var() == pytest.approx(1, abs=0.3 if p < 0.1 else 0.05)
        assert p < 0.1 or np.abs(pairs).max() < 8
    counts = scaled.sum(-1) / 16
    assert counts.var() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("dtype", "size", "causal"),
    [
        ("bfloat16", 64, False),
        ("bfloat16", 128, True),
        ("float16", 200, True),
        ("float32", 32, True),
        ("float64", 8, False),
    ],
)
def test_gradients(device, dtype, size, causal):
    for queries, keys in [(3, 2200), (129, 257), (400, 70)]:
        arrays = operands(0, dtype, (2,), 4, 2, queries, keys, size)
        check(device, *arrays, causal=causal, dropout=0.2, seed=queries)


def test_more_tiles_than_a_gpu_runs_at_once_and_a_group_in_parts(device):
    check(device, *operands(1, "bfloat16", (20,), 8, 8, 330, 130, 32), dropout=0.1, seed=1)
    check(device, *operands(2, "bfloat16", (2,), 24, 2, 2100, 40, 16), dropout=0.1, seed=1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_with_lengths_a_mask_and_a_score_function(device, dtype):
    options = {"lengths": np.array([451, 200]), "mask": MASKS["tensor"], "score": SCORES["cap"]}
    check(device, *operands(3, dtype, (2,), 2, 1, 450, 451, 32), dropout=0.4, seed=3, **options)


def test_batch_axes_that_broadcast(device):
    arrays = normal(4, "float32", (3, 1, 2, 20, 8), (2, 1, 30, 8), (3, 2, 1, 30, 5))
    check(device, *arrays, dropout=0.5, seed=4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_decoded_token_has_the_bits_of_its_prefill(device, dtype):
    q, k, v = on(device, *operands(5, dtype, (2,), 4, 2, 300, 300, 64))
    options = {"dropout": 0.25, "seed": 5}
    whole, lse = fw.eval(*fw.attention(q, k, v, causal=True, return_lse=True, **options))
    token = fw.attention(q[:, :, 140:141], k, v, lengths=141, **options)
    assert_same_bits(token, whole[:, :, 140:141])
    assert_same_bits(lse, fw.attention(q, k, v, causal=True, return_lse=True)[1])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_dropping_nothing_and_everything(device, dtype):
    arrays = operands(6, dtype, (2,), 2, 2, 70, 90, 64)
    arrays.append(cotangent_for(*arrays))
    expected = gradients_of(device, *arrays)
    nothing, everything = (
        gradients_of(device, *arrays, dropout=np.array(p), seed=np.array(6)) for p in (0.0, 1.0)
    )
    for actual, wanted, zeros in zip(nothing, expected, everything, strict=True):
        assert_same_bits(actual, wanted)
        assert not zeros.any()
    assert not kept_by(device, 1, 70, 90, dtype, dropout=1, seed=0).any()


def test_no_scores():
    q, k, v = on("cpu", *operands(7, "float32", (2,), 2, 2, 5, 0, 4))
    assert not host(fw.attention(q, k, v, dropout=0.5, seed=0)).any()


@pytest.mark.parametrize(("name", "n"), [("scale", 300), ("for each pair", 1030)])
def test_what_a_score_function_reads_and_the_logsumexp(device, name, n):
    shape_for, options_for = LEARNED[name]
    arrays = operands(8, "float64", (), 2, 1, n, n, 8) + normal(9, "float64", shape_for(n))
    cotangents = [cotangent_for(*arrays[:3]), *normal(10, "float64", (2, n))]
    inputs, leaves = on(device, *arrays), as_leaves(*arrays)
    options = {"causal": True, "dropout": 0.3, "seed": 8}
    results = fw.attention(*inputs[:3], return_lse=True, **options, **options_for(inputs[3]))
    found = fw.eval(*fw.vjp(results, inputs, on(device, *cotangents)))
    results = plain(*leaves[:3], **options, **options_for(leaves[3]))[:2]
    expected = torch.autograd.grad(results, leaves, as_leaves(*cotangents))
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(host(actual), wanted.numpy(), 1e-10, 1e-10)


def test_second_derivatives_and_those_by_the_probability():
    def formula(q, k, v, p):
        return fw.attention(q, k, v, causal=True, dropout=p, seed=11)

    check_gradients(formula, *operands(11, "float64", (2,), 4, 2, 5, 6, 3), np.array(0.3))


def test_a_fused_function_draws_the_same_mask_in_torchs_backward_pass(device):
    @fw.fuse
    def attend(q, k, v, seed, p):
        return fw.attention(q, k, v, dropout=p, seed=seed)

    arrays = operands(12, "float64", (2,), 2, 2, 40, 50, 8)
    for seed, p in [(1, 0.2), (2, 0.6)]:
        leaves = as_leaves(*arrays)
        output = attend(*(x.to(device) for x in leaves), torch.tensor(seed, device=device), p)
        expected = plain(*leaves, dropout=p, seed=seed)[0]
        both = (torch.autograd.grad((y**2).sum(), leaves) for y in (output, expected))
        torch.testing.assert_close(*both)


def test_each_replay_of_a_cuda_graph_draws_anew(gpu):
    q = torch.zeros(2, 64, 64, device="cuda")
    v = torch.eye(64, device="cuda").repeat(2, 1, 1)
    sequence, out = torch.tensor(0, device="cuda"), torch.empty_like(q)
    attend = fw.fuse(lambda q, v, n: fw.attention(q, q, v, dropout=0.5, seed=13, sequence=n))
    attend(q, v, sequence, out=out)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        sequence += 1
        attend(q, v, sequence, out=out)
    for step in (1, 2):
        graph.replay()
        np.testing.assert_array_equal(64 * out.cpu(), dropout_factors(q.shape, 0.5, 13, step))


@pytest.mark.parametrize("target", ["cpu", "cuda:0"])
def test_no_mask_is_stored(target):
    inputs = [fw.empty((2, 16384, 16)) for _ in range(3)]

    def scratch_bytes(p):
        loss = fw.sum(fw.attention(*inputs, dropout=p, seed=0))
        return fw.explain(*fw.grad(loss, inputs), target=target).scratch_bytes

    assert scratch_bytes(0.1) - scratch_bytes(0) < 16 * 16384


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dropout": 0.1}, TypeError, "dropout needs a seed"),
        ({"dropout": 1.5, "seed": 0}, ValueError, "attention: dropout is 1.5"),
        ({"dropout": np.nan, "seed": 0}, ValueError, "attention: dropout is nan"),
        ({"dropout": np.array(-0.1), "seed": 0}, ValueError, "parameter"),
        ({"dropout": np.ones(2), "seed": 0}, ValueError, "dropout must be 0-d"),
        ({"dropout": 1j, "seed": 0}, TypeError, "dropout must be real"),
        ({"dropout": 0.1, "seed": 0.5}, TypeError, "attention: the seed is an integer"),
        ({"dropout": 0.1, "seed": 0, "sequence": np.arange(2)}, TypeError, "the sequence is"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        fw.eval(fw.attention(*operands(14, "float32", (), 1, 1, 4, 4, 4), **options))
