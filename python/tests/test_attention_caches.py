"""Decoding: caches that are paged, quantised or updated in place, with lengths on the device."""

import numpy as np
import pytest

import fusewise as fw
from attention_oracle import assert_same_bits, from_pages, into_pages, on, operands, reference
from support import host, numpy_dtype

LENGTHS = np.array([4096, 1, 1500])


def assert_reads_in_place(output, cache):
    explanation = fw.explain(output)
    assert len(explanation.kernels) == 1
    assert explanation.scratch_bytes < cache.nbytes / 2


@pytest.mark.parametrize(("page", "in_place"), [(16, True), (4096, True), (8, False)])
def test_a_paged_cache(device, page, in_place):
    q, k, v = operands(0, "bfloat16", (3,), 4, 2, 1, 4096, 64)
    table, *pools, lengths = on(device, *into_pages(0, page, k, v), LENGTHS)
    output = fw.attention(*on(device, q), *(from_pages(x, table) for x in pools), lengths=lengths)
    if in_place:
        assert_reads_in_place(output, k)
    reference(q, k, v, lengths=LENGTHS).check(output)
    assert_same_bits(output, fw.attention(*on(device, q, k, v), lengths=lengths))


@pytest.mark.parametrize("queries", [128, 129])
def test_a_paged_cache_without_lengths_is_copied_only_for_many_queries(device, queries):
    q, k, v = operands(1, "bfloat16", (3,), 4, 2, queries, 512, 64)
    table, *pools = on(device, *into_pages(1, 32, k, v))
    output = fw.attention(*on(device, q), *(from_pages(x, table) for x in pools), causal=True)
    assert (len(fw.explain(output).kernels) == 1) == (queries == 128)
    assert_same_bits(output, fw.attention(*on(device, q, k, v), causal=True))


def test_a_page_table_is_checked_only_where_it_is_in_use(device):
    q, k, v = operands(2, "bfloat16", (3,), 4, 2, 1, 4096, 64)
    table, *pools = into_pages(2, 16, k, v)
    table[np.arange(0, 4096, 16) >= LENGTHS[:, None]] = 10**6

    def attend(lengths):
        query, *caches, on_device, lengths = on(device, q, *pools, table, lengths)
        return fw.attention(query, *(from_pages(x, on_device) for x in caches), lengths=lengths)

    reference(q, k, v, lengths=LENGTHS).check(attend(LENGTHS))
    with pytest.raises(IndexError, match="index 1000000"):
        host(attend(np.array([4096, 17, 1500])))


@pytest.mark.parametrize(("dtype", "is_paged"), [("float8_e4m3fn", False), ("int8", True)])
@pytest.mark.parametrize("queries", [1, 70])
def test_a_quantised_cache(device, dtype, is_paged, queries):
    q, k, v = operands(3, "bfloat16", (3,), 4, 2, queries, 4096, 64)
    k, v = ((x * 20).astype(np.float32).clip(-127, 127) for x in (k, v))
    scales = np.random.default_rng(3).uniform(0.02, 0.08, (3, 2, 4096, 1)).astype(q.dtype)
    table, *parts = into_pages(3, 16, k, v, scales) if is_paged else (np.int32([]), k, v, scales)
    levels = [np.nan_to_num(x).astype(numpy_dtype(dtype)) for x in parts[:2]]
    query, table, lengths, *stored = on(device, q, table, LENGTHS, *levels, parts[2])

    def caches():
        k, v, scales = (from_pages(x, table) if is_paged else x for x in stored)
        return [x.astype(fw.bfloat16) * scales for x in (k, v)]

    output = fw.attention(query, *caches(), causal=True, lengths=lengths)
    if queries == 1:
        assert_reads_in_place(output, levels[0])
    assert len(fw.explain(output).kernels) == 1
    dense = fw.eval(*caches())
    reference(q, *map(host, dense), causal=True, lengths=LENGTHS).check(output)
    assert_same_bits(output, fw.attention(query, *dense, causal=True, lengths=lengths))


def test_one_quantised_cache_may_hold_both_keys_and_values(device):
    q, k, _ = operands(3, "bfloat16", (3,), 4, 1, 1, 4096, 128)
    levels, scales = (k * 20).astype(np.int8), np.full((3, 1, 4096, 1), 0.05, q.dtype)
    query, stored, scale, lengths = on(device, q, levels, scales, LENGTHS)
    cache = stored.astype(fw.bfloat16) * scale
    output = fw.attention(query, cache, cache[..., :64], lengths=lengths)
    assert_reads_in_place(output, levels)
    dense = host(cache)
    reference(q, dense, dense[..., :64], lengths=LENGTHS).check(output)


def step(q, k, v, keys, values, position):
    at = position[:, None, None, None]
    keys, values = fw.put_along_axis(keys, at, k, axis=2), fw.put_along_axis(values, at, v, axis=2)
    return fw.attention(q, keys, values, causal=True, lengths=position + 1), keys, values


class Decoding:
    """Two sequences that go on from different positions, and what one prefill gives for them."""

    starts = np.array([0, 1021])

    def __init__(self, device, dtype):
        self.arrays = operands(4, dtype, (2,), 4, 2, 1100, 1100, 64)
        self.prefill = host(fw.attention(*on(device, *self.arrays), causal=True))

    def caches(self, steps):
        is_known = np.arange(1100)[:, None] < (self.starts + steps)[:, None, None, None]
        return [np.where(is_known, x, np.nan).astype(x.dtype) for x in self.arrays[1:]]

    def rows(self, x, steps):
        return np.ascontiguousarray(x[[0, 1], :, self.starts + steps, None])

    def tokens(self, steps):
        return [self.rows(x, steps) for x in self.arrays]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_one_plan_updates_the_cache_and_attends_at_every_step(device, dtype):
    decoding = Decoding(device, dtype)
    caches = on(device, *decoding.caches(0))
    out = (fw.empty((2, 4, 1, 64), dtype=dtype, device=device), *caches)
    examples = *on(device, *decoding.tokens(0)), *caches, *on(device, decoding.starts)
    plan = fw.prepare(step, *examples, out=out)
    assert plan.scratch_bytes < decoding.arrays[1].nbytes / 2
    for i in range(6):
        *tokens, position = on(device, *decoding.tokens(i), decoding.starts + i)
        plan.run(*tokens, *caches, position, out=out)
        assert_same_bits(out[0], decoding.rows(decoding.prefill, i))
    for actual, expected in zip(caches, decoding.caches(6), strict=True):
        assert_same_bits(actual, expected)


def test_one_cuda_graph_serves_every_step(gpu, torch):
    decoding = Decoding("cuda", "float16")
    arrays = *decoding.tokens(0), *decoding.caches(0), decoding.starts
    arguments = [torch.tensor(x, device="cuda") for x in arrays]
    out = (torch.empty_like(arguments[0]), *arguments[3:5])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fw.fuse(step)(*arguments, out=out)
        arguments[5] += 1
    for i in range(6):
        for target, token in zip(arguments[:3], decoding.tokens(i), strict=True):
            target.copy_(torch.tensor(token))
        graph.replay()
        assert_same_bits(out[0].cpu().numpy(), decoding.rows(decoding.prefill, i))
    del graph  # torch cannot free it during a later capture, as the collector might.


@pytest.mark.parametrize("lengths", [7, [7, 7], np.uint8([7]), np.int32([7, 7])], ids=repr)
def test_lengths_may_be_a_number_or_any_integers(device, lengths):
    q, k, v = operands(5, "float32", (2,), 2, 1, 3, 20, 64)
    given = lengths if isinstance(lengths, int | list) else on(device, lengths)[0]
    output = fw.attention(*on(device, q, k, v), causal=True, lengths=given)
    reference(q, k[:, :, :7], v[:, :, :7], causal=True).check(output)


@pytest.mark.parametrize("length", [-1, 21, 2**32 + 5])
def test_a_length_out_of_range_is_an_index_error(device, length):
    arrays = operands(6, "float32", (2,), 2, 1, 3, 20, 64)
    *tensors, bad, good = on(device, *arrays, np.array([3, length]), np.array([3, 20]))
    message = f"lengths holds {length}, .* the 20 keys"
    with pytest.raises(IndexError, match=message):
        fw.attention(*tensors, lengths=length)
    with pytest.raises(IndexError, match=message):
        host(fw.attention(*tensors, causal=True, lengths=bad))
    expected = reference(*arrays, causal=True, lengths=[3, 20])
    expected.check(fw.attention(*tensors, causal=True, lengths=good))


def test_on_the_cpu_a_bad_length_writes_nothing():
    arrays = operands(7, "float32", (2,), 2, 1, 3, 20, 64)
    out = np.full_like(arrays[0], 9)
    with pytest.raises(IndexError):
        fw.eval(fw.attention(*arrays, causal=True, lengths=np.array([3, 21])), out=out)
    assert (out == 9).all()
