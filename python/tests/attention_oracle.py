"""Attention by its definition, in NumPy, with the error bound of docs/attention.md."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import fusewise as fw
from support import host, numpy_dtype

DTYPES = ["float16", "bfloat16", "float32", "float64"]


def normal(seed, dtype, *shapes):
    generator = np.random.default_rng(seed)
    return [generator.standard_normal(shape).astype(numpy_dtype(dtype)) for shape in shapes]


def operands(seed, dtype, batch, heads, kv_heads, queries, keys, size, value_size=None):
    shapes = (heads, queries, size), (kv_heads, keys, size), (kv_heads, keys, value_size or size)
    return normal(seed, dtype, *((*batch, *shape) for shape in shapes))


def on(device, *arrays):
    return [fw.asarray(array, device=device, copy=True) for array in arrays]


def assert_same_bits(actual, expected):
    actual, expected = (np.ascontiguousarray(host(x)) for x in (actual, expected))
    assert actual.dtype == expected.dtype
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits), strict=True)


def into_pages(seed, page, *caches):
    """Scatters caches of (batch, heads, keys, d) over pools of (pages, page, heads, d).

    Returns the page table and the pools. Their spare pages hold NaN.
    """
    batch, heads, keys, _ = caches[0].shape
    count = batch * keys // page
    table = np.random.default_rng(seed).permutation(count + 3)[:count].astype(np.int32)
    pools = [np.full((count + 3, page, heads, x.shape[-1]), np.nan, x.dtype) for x in caches]
    for pool, x in zip(pools, caches, strict=True):
        pool[table] = x.swapaxes(1, 2).reshape(count, page, heads, -1)
    return table.reshape(batch, -1), *pools


def from_pages(pool, table):
    rows = fw.take(pool, table, axis=0).reshape(table.shape[0], -1, *pool.shape[2:])
    return fw.permute_dims(rows, (0, 2, 1, 3))


def positions(shape, lengths=None):
    """The batch, head, query and key of scores of this shape, as int32."""
    *batch, heads, queries, keys = shape
    used = np.asarray(keys if lengths is None else lengths)[..., None, None, None]
    each = (
        np.arange(np.prod(batch, dtype=int)).reshape(*batch, 1, 1, 1),
        np.arange(heads)[:, None, None],
        np.arange(queries)[:, None] + (used - queries),
        np.arange(keys),
    )
    return [x.astype(np.int32) for x in each]


def random_words(index, seed, sequence):
    """`w[index]` of docs/random.md, by Philox4x32-10."""
    low = 2**32 - 1
    block = index.astype(np.uint64) // 4
    words = [block & low, block >> 32, np.uint64(sequence & low), np.uint64(sequence >> 32)]
    for i in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        keys = (seed + i * 0x9E3779B9) & low, ((seed >> 32) + i * 0xBB67AE85) & low
        words = [
            (second >> 32) ^ words[1] ^ keys[0],
            second & low,
            (first >> 32) ^ words[3] ^ keys[1],
            first & low,
        ]
    return np.choose(index % 4, words)


def dropout_factors(shape, dropout, seed, sequence=0, lengths=None):
    """What dropout multiplies the weights by, for scores of this shape."""
    batch, head, query, key = (x.astype(np.int64) for x in positions(shape, lengths))
    indices = (1 + batch * shape[-3] + head) * 2**32 + query % 2**32, key
    of_query, of_key = (random_words(index, seed, sequence) | 1 for index in indices)
    return (of_query * of_key % 2**32 > 2 * round(dropout * 2**31)) / (1 - dropout)


def assert_within(actual, expected, bound):
    assert actual.shape == expected.shape
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual.astype(np.float64) - expected)
    wrong = np.argwhere(~((errors <= bound) | (actual == expected)))
    if len(wrong):
        at = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{len(wrong)} of {actual.size} are wrong, from {at} to {tuple(wrong[-1].tolist())}. "
            f"The first is {actual[at]}, not {expected[at]} within {bound[at]:.3g}."
        )


@dataclass
class Reference:
    dtype: np.dtype
    output: np.ndarray
    lse: np.ndarray
    # Before the output is rounded to its dtype.
    output_bound: np.ndarray
    lse_bound: np.ndarray

    def check(self, output, lse=None):
        output, limits = host(output), ml_dtypes.finfo(self.dtype)
        assert output.dtype == self.dtype
        rounding = np.maximum(np.abs(self.output) + self.output_bound, float(limits.tiny))
        assert_within(output, self.output, self.output_bound + rounding * float(limits.eps) / 2)
        if lse is not None:
            self.check_lse(lse)

    def check_lse(self, lse):
        lse = host(lse)
        assert lse.dtype == (np.float64 if self.dtype == np.float64 else np.float32)
        assert_within(lse, self.lse, self.lse_bound)


def reference(q, k, v, causal=False, scale=None, score=None, mask=None, lengths=None):
    """`score` and `mask` get NumPy arrays. No score function may magnify an error in `s`."""
    dtype, size, keys = q.dtype, q.shape[-1], k.shape[-2]
    group = q.shape[-3] // k.shape[-3]
    q, k, v = q.astype(np.float64), *(x.astype(np.float64).repeat(group, -3) for x in (k, v))
    batch = np.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    q = np.broadcast_to(q, (*batch, *q.shape[-3:]))
    scale = size**-0.5 if scale is None else scale
    scores, magnitudes = scale * (q @ k.mT), abs(scale) * (np.abs(q) @ np.abs(k).mT)

    at = positions(scores.shape, lengths)
    query, key = at[2:]
    allowed = key <= (query if causal else query[..., -1:, :])
    if mask is not None:
        allowed = allowed & (mask(*at) if callable(mask) else mask)
    if score is not None:
        scores = np.broadcast_to(score(scores, *at), scores.shape)
    allowed = allowed & (scores > -np.inf)
    scores = np.where(allowed, scores, -np.inf)

    has_keys = allowed.any(-1, keepdims=True)
    greatest = np.where(has_keys, scores.max(-1, keepdims=True), 0)
    weights = np.exp(scores - greatest)
    total = np.where(has_keys, weights.sum(-1, keepdims=True), 1)
    shares = weights / total
    lse = np.where(has_keys, greatest + np.log(total), -np.inf)

    # The names are those of the page's "Accuracy".
    u = 2.0**-52 if dtype == np.float64 else 2.0**-23
    w = {"float16": 2.0**-11, "bfloat16": 2.0**-8}.get(dtype.name, 0)
    n = allowed.sum(-1, keepdims=True)
    each_score = (size + 2) * magnitudes + 8 * np.abs(scores)
    e = u * np.where(allowed, each_score, 0).max(-1, keepdims=True)
    r = 2 * e + (2 * np.minimum(n, 2048) + keys / 16 + (1024 if w else 256)) * u
    bound = (r + w) * (shares @ np.abs(v))
    if dtype == np.float16:
        bound += 2.0**-24 * (allowed.astype(np.float64) @ np.abs(v))
    return Reference(dtype, shares @ v, lse[..., 0], bound, r[..., 0])


def check(device, q, k, v, precision="reproducible", **options):
    """The options must suit both fusewise and NumPy. Arrays among them are moved to the device."""
    moved = {
        name: on(device, x)[0] if isinstance(x, np.ndarray) else x for name, x in options.items()
    }
    results = fw.attention(*on(device, q, k, v), return_lse=True, **moved)
    reference(q, k, v, **options).check(*fw.eval(*results, precision=precision))
