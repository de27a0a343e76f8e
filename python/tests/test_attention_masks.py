"""Attention's masks and score functions. Each formula is written once, for NumPy and fusewise."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

import fusewise as fw
from attention_oracle import assert_same_bits, check, on, operands, positions, reference
from support import host

HEADS, KEYS = 4, 1300
# With 200 queries, the second sequence's first ones have negative positions.
LENGTHS = np.array([KEYS, 150, 777])

generator = np.random.default_rng(0)
TABLES = {
    "documents": np.cumsum(generator.random((3, KEYS)) < 0.006, axis=1).ravel(),
    "blocks": generator.random((HEADS, KEYS // 48 + 1, KEYS // 160 + 1)) < 0.4,
    "prefixes": np.array([500, 0, 700], np.int32),
    "slopes": (2.0 ** -np.arange(4, 4 + HEADS)).astype(np.float32),
    "by_distance": generator.standard_normal(64).astype(np.float16),
    "by_key": generator.standard_normal((HEADS, 1, KEYS)).astype(np.float32),
}


def for_numpy(formula):
    return functools.partial(formula, np, SimpleNamespace(**TABLES))


def for_fusewise(formula, device):
    tables = dict(zip(TABLES, on(device, *TABLES.values()), strict=True))
    return functools.partial(formula, fw, SimpleNamespace(**tables))


def same_document(xp, t, b, h, i, j):
    return xp.take(t.documents, b * KEYS + i) == xp.take(t.documents, b * KEYS + j)


def by_blocks(xp, t, b, h, i, j):
    _, rows, columns = t.blocks.shape
    return xp.take(t.blocks, (h * rows + i // 48) * columns + j // 160)


# Whole blocks are skipped, or left unmasked, by interval arithmetic on these formulas.
MASKS = {
    "window": lambda xp, t, b, h, i, j: (j <= i) & (i - j < 300),
    "window or sinks": lambda xp, t, b, h, i, j: (abs(i - j) <= 128 * h) | ~(j >= 4),
    "prefix": lambda xp, t, b, h, i, j: j < xp.maximum(i + 1, xp.take(t.prefixes, b)),
    "floor division": lambda xp, t, b, h, i, j: (
        ((i - 100) // 384 == (j - 100) // 384) | (j // -200 == -4)
    ),
    "negative factors": lambda xp, t, b, h, i, j: (i - 1150) * (600 - j) > -3 * (-j - 1000),
    "wrapping": lambda xp, t, b, h, i, j: (j + 1) * 5_000_000 + i > 0,
    "narrowing": lambda xp, t, b, h, i, j: (j - i).astype("int8") >= -100,
    "unsigned": lambda xp, t, b, h, i, j: (i - j).astype("uint32") < 400,
    "where": lambda xp, t, b, h, i, j: xp.where(
        j < 300, j < xp.where(h > 1, 100, i - 1000), i - j < 200
    ),
    "floats": lambda xp, t, b, h, i, j: (
        (i - j < 255.5) | (j <= xp.take(t.slopes, h) * 4096) | (j >= np.nan)
    ),
    "no rule": lambda xp, t, b, h, i, j: ((i + j) % 512 < 300) ^ (j.astype("float32") > i / 2),
    "documents": same_document,
    "a table of blocks": by_blocks,
    "heads only": lambda xp, t, b, h, i, j: h != b,
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_a_mask_formula_has_the_bits_of_its_tensor(device, mask):
    q, k, v = operands(1, "bfloat16", (3,), HEADS, 2, 200, KEYS, 64)
    shape = (3, HEADS, 200, KEYS)
    stored = np.broadcast_to(for_numpy(mask)(*positions(shape, LENGTHS)), shape).copy()
    assert 0.05 < stored.mean() < 0.95
    *tensors, lengths = on(device, q, k, v, LENGTHS)
    expected = fw.eval(fw.attention(*tensors, lengths=lengths, mask=on(device, stored)[0]))
    reference(q, k, v, lengths=LENGTHS, mask=stored).check(expected)
    actual = fw.attention(*tensors, lengths=lengths, mask=for_fusewise(mask, device))
    assert_same_bits(actual, expected)


@pytest.mark.parametrize("shape", [(KEYS,), (3, 1, 1, KEYS), (HEADS, 70, 1), ()], ids=str)
def test_a_mask_tensor_broadcasts(device, shape):
    mask = np.asarray(np.random.default_rng(2).random(shape) < 0.7)
    check(device, *operands(2, "bfloat16", (3,), HEADS, 2, 70, KEYS, 64), mask=mask, causal=True)


SCORES = {
    "soft cap": lambda xp, t, s, b, h, i, j: 2 * xp.tanh(s / 2),
    "ALiBi": lambda xp, t, s, b, h, i, j: s + xp.take(t.slopes, h) * (j - i),
    "relative bias": lambda xp, t, s, b, h, i, j: (
        s + xp.take(t.by_distance, xp.minimum(i - j, 63)) + t.by_key
    ),
    "positions only": lambda xp, t, s, b, h, i, j: ((i * 3 + j * (h + 1) + b) % 7) / 2,
}


@pytest.mark.parametrize(
    ("dtype", "name", "queries"),
    [
        *(("bfloat16", name, 200) for name in SCORES),
        ("bfloat16", "relative bias", 1),
        ("float32", "relative bias", 200),
        ("float64", "ALiBi", 1),
    ],
)
def test_a_score_function(device, dtype, name, queries):
    arrays = operands(3, dtype, (3,), HEADS, 2, queries, KEYS, 64)
    *tensors, lengths = on(device, *arrays, LENGTHS)
    score = for_fusewise(SCORES[name], device)
    results = fw.attention(*tensors, causal=True, lengths=lengths, score=score, return_lse=True)

    def in_numpy(s, b, h, i, j):  # It also computes the masked scores, so their keys must fit.
        return for_numpy(SCORES[name])(s, b, h, i, np.minimum(i, j))

    reference(*arrays, causal=True, lengths=LENGTHS, score=in_numpy).check(*fw.eval(*results))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("queries", [1, 200])
def test_every_option_at_once(device, dtype, queries):
    arrays = operands(4, dtype, (3,), HEADS, 2, queries, KEYS, 64)
    *tensors, lengths = on(device, *arrays, LENGTHS)
    score, mask = (for_fusewise(formula, device) for formula in (SCORES["ALiBi"], same_document))
    results = fw.attention(*tensors, True, 0.2, score, mask, lengths, return_lse=True)
    score, mask = map(for_numpy, (SCORES["ALiBi"], same_document))
    reference(*arrays, True, 0.2, score, mask, LENGTHS).check(*fw.eval(*results))


def test_the_batch_position_counts_through_all_batch_axes(device):
    arrays = operands(5, "float32", (2, 3), 2, 1, 3, 40, 64)
    check(device, *arrays, mask=lambda b, h, i, j: j <= 5 * b + h)


@pytest.mark.parametrize("queries", [1, 200])
def test_a_score_checks_its_indices_only_for_allowed_keys(device, queries):
    arrays = operands(6, "bfloat16", (3,), HEADS, 2, queries, KEYS, 64)
    table = TABLES["by_distance"]

    def attend(window):
        *tensors, bias, lengths = on(device, *arrays, table, LENGTHS)
        return fw.attention(
            *tensors,
            causal=True,
            lengths=lengths,
            score=lambda s, b, h, i, j: s + fw.take(bias, i - j),
            mask=lambda b, h, i, j: i - j < window,
        )

    expected = reference(
        *arrays,
        causal=True,
        lengths=LENGTHS,
        score=lambda s, b, h, i, j: s + table.take(i - j, mode="clip"),
        mask=lambda b, h, i, j: i - j < 64,
    )
    expected.check(attend(64))
    with pytest.raises(IndexError, match=r"index 64 .* extent 64"):
        host(attend(65))


def test_a_window_over_128k_tokens(device):
    tokens = 2**17
    period = operands(7, "float16", (1,), 1, 1, 1031, 1031, 64)
    q, k, v = (np.tile(x, (128, 1))[..., :tokens, :] for x in period)
    window = functools.partial(MASKS["window"], None, None)
    output = host(fw.attention(*on(device, q, k, v), mask=window))
    for end in (400, 2**16 + 50, tokens):
        near = slice(end - 400, end)
        expected = reference(q[:, :, end - 100 : end], k[:, :, near], v[:, :, near], mask=window)
        expected.check(output[:, :, end - 100 : end])
