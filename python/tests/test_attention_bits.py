"""A query's bits depend only on itself and on the keys that it attends to."""

import numpy as np
import pytest

import fusewise as fw
from attention_oracle import (
    DTYPES,
    assert_same_bits,
    from_pages,
    into_pages,
    on,
    operands,
    reference,
)
from support import host

TOKENS, CAPACITY = 2100, 3456
# A dtype, a head size and a precision.
KINDS = [
    ("bfloat16", 64, "reproducible"),
    ("bfloat16", 128, "reproducible"),
    ("float16", 256, "reproducible"),
    ("bfloat16", 64, "portable"),
    ("float32", 64, "reproducible"),
    ("float64", 64, "reproducible"),
]


def rising(k):
    """Later keys get larger scores, so the softmax's reference moves, at times within a block."""
    return (k * np.linspace(0.2, 6, k.shape[-2])[:, None]).astype(k.dtype)


class Prefill:
    """One causal pass over a sequence. Its keys and values also lie in a cache, before NaNs."""

    def __init__(self, device, dtype, size, precision):
        self.device, self.precision = device, precision
        q, k, v = operands(0, dtype, (1,), 2, 1, TOKENS, TOKENS, size)
        self.arrays = q, rising(k), v
        self.q, self.k, self.v = on(device, *self.arrays)
        spare = [(0, 0), (0, 0), (0, CAPACITY - TOKENS), (0, 0)]
        self.caches = [np.pad(x, spare, constant_values=np.nan) for x in self.arrays[1:]]
        self.results = self.attend(self.q, self.k, self.v, causal=True)

    def attend(self, q, k, v, lengths=None, **options):
        if lengths is not None:
            options["lengths"] = fw.asarray(np.array(lengths), device=self.device)
        results = fw.attention(q, k, v, return_lse=True, **options)
        return [host(x) for x in fw.eval(*results, precision=self.precision)]

    def assert_rows(self, results, start, end):
        for actual, expected in zip(results, self.results, strict=True):
            assert_same_bits(actual, expected[:, :, start:end])


@pytest.fixture(scope="module", params=KINDS, ids=lambda kind: "-".join(map(str, kind)))
def prefill(request, device):
    return Prefill(device, *request.param)


def test_the_prefill_is_right(prefill):
    reference(*prefill.arrays, causal=True).check(*prefill.results)


@pytest.mark.parametrize(("start", "end"), [(0, 100), (100, 107), (107, 500), (900, TOKENS)])
def test_a_chunk_of_the_prefill(prefill, start, end):
    q, k, v = prefill.q[:, :, start:end], prefill.k[:, :, :end], prefill.v[:, :, :end]
    prefill.assert_rows(prefill.attend(q, k, v, causal=True), start, end)


@pytest.mark.parametrize("queries", [1, 4, 200])
def test_steps_over_a_larger_cache(prefill, queries):
    caches = on(prefill.device, *prefill.caches)
    for end in (queries, 256, 257, 1024, 1025, 2049, TOKENS):
        q = prefill.q[:, :, end - queries : end]
        results = prefill.attend(q, *caches, lengths=[end], causal=True)
        prefill.assert_rows(results, end - queries, end)


def test_a_batch_of_steps_at_different_positions(prefill):
    ends = np.random.default_rng(1).integers(1, TOKENS + 1, 150)
    (q,) = on(prefill.device, prefill.arrays[0][0, :, ends - 1, None])
    results = prefill.attend(q, *on(prefill.device, *prefill.caches), lengths=ends, causal=True)
    for actual, expected in zip(results, prefill.results, strict=True):
        assert_same_bits(actual[:, :, 0], expected[0, :, ends - 1])


def test_one_head_alone(prefill):
    results = prefill.attend(prefill.q[:, 1:, -150:], prefill.k, prefill.v, causal=True)
    for actual, expected in zip(results, prefill.results, strict=True):
        assert_same_bits(actual, expected[:, 1:, -150:])


@pytest.mark.parametrize("prefill", [KINDS[0], KINDS[4]], indirect=True, ids=lambda kind: kind[0])
@pytest.mark.parametrize("queries", [1, 200])
class TestOtherSpellings:
    def test_a_paged_cache(self, prefill, queries):
        table, *pools = on(prefill.device, *into_pages(2, 48, *prefill.caches))
        k, v = (from_pages(pool, table) for pool in pools)
        results = prefill.attend(prefill.q[:, :, -queries:], k, v, lengths=[TOKENS], causal=True)
        prefill.assert_rows(results, -queries, None)

    def test_a_mask_function(self, prefill, queries):
        q = prefill.q[:, :, -queries:]
        results = prefill.attend(q, prefill.k, prefill.v, mask=lambda b, h, i, j: j <= i)
        prefill.assert_rows(results, -queries, None)

    def test_a_mask_tensor(self, prefill, queries):
        mask = np.tri(TOKENS, CAPACITY, dtype=bool)[-queries:]
        *caches, mask = on(prefill.device, *prefill.caches, mask)
        results = prefill.attend(prefill.q[:, :, -queries:], *caches, mask=mask)
        prefill.assert_rows(results, -queries, None)


def test_a_step_has_the_bits_of_a_prefill_under_a_score_and_a_mask(device):
    q, k, v = on(device, *operands(3, "bfloat16", (1,), 2, 1, TOKENS, TOKENS, 64))
    options = {
        "score": lambda s, batch, head, query, key: 30 * fw.tanh(s / 30) + (key - query) / 64,
        "mask": lambda batch, head, query, key: (key <= query) & (query - key < 300),
    }
    whole = host(fw.attention(q, k, v, **options))
    for end in (1, 301, 1025, TOKENS):
        step = fw.attention(q[:, :, end - 1 : end], k[:, :, :end], v[:, :, :end], **options)
        assert_same_bits(step, whole[:, :, end - 1 : end])


def assert_devices_agree(arrays, **options):
    on_cpu, on_gpu = (
        fw.eval(
            *fw.attention(*on(device, *arrays), return_lse=True, **options),
            precision="portable" if arrays[0].itemsize == 2 else "reproducible",
        )
        for device in ("cpu", "cuda")
    )
    for actual, expected in zip(on_gpu, on_cpu, strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize(("dtype", "size"), [*((dtype, 64) for dtype in DTYPES), ("bfloat16", 200)])
@pytest.mark.parametrize("queries", [1, 150])
def test_cuda_has_the_bits_of_the_cpu(gpu, dtype, size, queries):
    q, k, v = operands(4, dtype, (2,), 2, 1, queries, 2200, size)
    assert_devices_agree([q, rising(k), v], causal=True)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_cuda_has_the_bits_of_the_cpu_under_a_score_and_a_mask(gpu, dtype):
    assert_devices_agree(
        operands(5, dtype, (2,), 2, 1, 150, 1300, 64),
        score=lambda s, batch, head, query, key: 30 * fw.tanh(s / 30) + (key - query) / 64,
        mask=lambda batch, head, query, key: (key <= query) & (query - key < 600),
    )
