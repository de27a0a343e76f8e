"""Indexed reads and writes in one formula with other operations."""

import numpy as np
import pytest

import fusewise as fw
import indexing_oracle as oracle
from indexing_oracle import MIXED, VIEWS, assert_bits, lenient, noise
from support import assert_same, counting, host


@pytest.fixture
def on(device):
    return lambda array: fw.asarray(array, device=device, copy=True)


def test_take_fuses_with_the_work_around_it(on):
    table, bias = noise(1000, 64), noise(64, seed=1)
    result = fw.relu(lenient.take(on(table) * 2 + on(bias), on(MIXED) * 130, 0) - 1)
    assert_same(result, np.maximum(oracle.take(table * 2 + bias, MIXED * 130, 0) - 1, 0))
    (kernel,) = fw.explain(result).kernels
    assert kernel.bytes_read < table.nbytes / 50


def test_an_index_out_of_range_gives_zero_whatever_the_formula(on):
    x = counting(7, 9) + 1
    for formula in (lambda a: 1 / a, lambda a: -a, lambda a: a > 3, lambda a: a[:, :1] + a[0]):
        for indices in (MIXED[1:4], MIXED):
            assert_bits(
                lenient.take(formula(on(x)), on(indices), 0), oracle.take(formula(x), indices, 0)
            )


SOURCES = {
    "reduction": lambda xp, x: xp.max(xp.reshape(x, (7, 2, 7)), axis=1),
    "centred": lambda xp, x: x - xp.max(x, axis=1, keepdims=True),
    "product": lambda xp, x: x @ x.T,
    "concat": lambda xp, x: xp.concat([x[:3], -x[3:]]),
    "roll": lambda xp, x: xp.roll(x, 2, axis=0),
    "reshape": lambda xp, x: xp.reshape(x.T + 1, (7, 14)),
    "narrowed": lambda xp, x: xp.astype(x * 3, xp.int8),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_any_expression_can_be_the_source(on, source):
    x = counting(7, 14) % 11
    expected = source(np, x)
    for axis in (0, 1):
        taken = lenient.take(source(fw, on(x)), on(MIXED[:4]), axis)
        assert_same(taken, oracle.take(expected, MIXED[:4], axis))
        assert_same(
            lenient.put(source(fw, on(x)), on(MIXED), 1, axis), oracle.put(expected, MIXED, 1, axis)
        )


def test_a_fill_can_be_the_source(on, device):
    assert_same(lenient.take(fw.arange(1, 8), on(MIXED)), oracle.take(np.arange(1, 8), MIXED))
    assert_same(
        lenient.take(fw.ones(70), on(MIXED * 10)), oracle.take(np.ones(70, "f"), MIXED * 10)
    )
    one_hot = lenient.put_along_axis(fw.zeros((8, 7)), on(MIXED[:, None]), 1)
    assert_same(one_hot, oracle.take(np.eye(7, dtype=np.float32), MIXED, 0))
    draws = fw.random.normal((7, 5), seed=1, device=device)
    assert_same(lenient.take(draws, on(MIXED[:3]), 0), oracle.take(host(draws), MIXED[:3], 0))


@pytest.mark.parametrize("width", [3, 100, 5000])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_take_under_a_reduction(on, width, axis):
    table = counting(7, width) % 13
    rows = lenient.take(on(table), on(MIXED), 0)
    assert_same(fw.sum(rows, axis), oracle.take(table, MIXED, 0).sum(axis))
    indices = np.random.default_rng(0).integers(-width, width + 2, (7, width))
    shuffled = lenient.take_along_axis(on(table), on(indices))
    assert_same(fw.argmax(shuffled, axis), oracle.take_along_axis(table, indices).argmax(axis))


def test_take_under_and_over_softmax(on):
    logits, labels = noise(7, 300), np.arange(7)[:, None] * 41
    logs = logits - np.log(np.exp(logits.astype(float)).sum(1, keepdims=True))
    shares = fw.softmax(fw.take(on(logits), on(MIXED % 7), 0))
    np.testing.assert_allclose(host(shares), np.exp(logs[MIXED % 7]), rtol=1e-5)
    assert len(fw.explain(shares).kernels) == 1
    loss = -fw.mean(fw.take_along_axis(fw.log_softmax(on(logits)), on(labels)))
    assert float(loss) == pytest.approx(-np.take_along_axis(logs, labels, 1).mean(), rel=1e-6)


def test_indices_from_a_reduction(on):
    x, y = noise(50, 300), noise(50, 300, seed=1)
    tensor, best = on(x), x.argmax(1, keepdims=True)
    found = fw.argmax(tensor, 1, keepdims=True)
    assert_same(fw.take_along_axis(on(y), found), np.take_along_axis(y, best, 1))
    assert_same(tensor - fw.take_along_axis(tensor, found), x - x.max(1, keepdims=True))
    fw.eval(fw.put_along_axis(tensor, found, -np.inf), out=tensor)
    assert_same(tensor, oracle.put_along_axis(x, best, np.float32(-np.inf)))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_take_and_put_around_a_product(on, dtype):
    """Small whole numbers, whose sums are exact in any order."""
    x, w, bias = (np.round(noise(*shape)).astype(dtype) for shape in [(7, 64), (64, 32), (7, 32)])
    product = lenient.take(on(x), on(MIXED), 0) @ on(w) + lenient.take(on(bias), on(MIXED), 0)
    expected = oracle.take(x @ w + bias, MIXED, 0)
    assert_same(product, expected)
    cache = on(bias)
    fw.eval(lenient.put(cache, on(MIXED[::-1]), product, 0), out=cache)
    assert_same(cache, oracle.put(bias, MIXED[::-1], expected, 0))


def test_take_of_take(on):
    x, pages = noise(7, 7), np.array([4, 9, -1, 0, 2, 2, 1])
    nested = lenient.take(on(x), lenient.take(on(pages), on(MIXED)), 0)
    assert_same(nested, oracle.take(x, oracle.take(pages, MIXED), 0))
    assert len(fw.explain(nested).kernels) == 1
    for axis in (0, 1):
        twice = lenient.take(lenient.take(on(x), on(pages), 0), on(MIXED), axis)
        assert_same(twice, oracle.take(oracle.take(x, pages, 0), MIXED, axis))


@pytest.mark.parametrize(
    "view",
    [*VIEWS.values(), lambda x: x.reshape(-1, 6), lambda x: x[2]],
    ids=[*VIEWS, "flat", "row"],
)
def test_views_of_the_results(on, view):
    x = counting(7, 12)
    assert_same(view(lenient.take(on(x), on(MIXED), 0)), view(oracle.take(x, MIXED, 0)))
    assert_same(view(lenient.take(on(x), on(MIXED), 1)[:6]), view(oracle.take(x, MIXED, 1)[:6]))
    assert_same(
        view(lenient.put(on(x), on(MIXED), on(-x[1]), 0)), view(oracle.put(x, MIXED, -x[1], 0))
    )


def test_a_large_transposed_take(on):
    x, indices = noise(300, 260), np.random.default_rng(0).integers(-310, 310, 270)
    other = noise(270, 260, seed=1)
    assert_same(
        (lenient.take(on(x), on(indices), 0) + on(other)).T, (oracle.take(x, indices, 0) + other).T
    )
