"""No NaN passes through the masked elements of a product, and it does through the others."""

import numpy as np
import pytest

import fusewise as fw
from gradient_oracle import normal
from support import assert_same, host

ROWS, COLUMNS = np.arange(6) != 5, np.arange(4) != 3

# Each leaves out row 5 and column 3 of its operand.
MASKS = {
    "where": lambda y: fw.where(fw.asarray(ROWS[:, None] & COLUMNS, device=y.device), y, 0),
    "a slice": lambda y: y[..., :5, :3],
    "indices": lambda y: fw.take(fw.take(y, fw.arange(5), -2), fw.arange(3), -1),
    "beneath other steps": lambda y: (y * y - y * y + y)[..., :5, :3],
}


def small_integers(*shape, seed):
    return np.round(2 * normal(*shape, seed=seed))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize("batches", [((), ()), ((2,), ()), ((3, 1), (2,))])
@pytest.mark.parametrize("name", MASKS)
def test_masked_rows_and_columns(device, name, batches, dtype):
    x, w = small_integers(*batches[0], 6, 8, seed=0), small_integers(*batches[1], 8, 4, seed=1)
    g = np.broadcast_to(ROWS[:, None] & COLUMNS, (x @ w).shape)
    expected = [g @ w.mT, x.mT @ g]
    if batches[1]:
        expected = [expected[0].sum(1, keepdims=True), expected[1].sum(0)]
    elif batches[0]:
        expected[1] = expected[1].sum(0)

    x[..., 5, :], w[..., 2, 3], w[..., 4, 3] = np.nan, np.inf, np.nan
    x, w = (fw.eval(fw.asarray(each, device=device).astype(dtype)) for each in (x, w))
    for found, exact in zip(fw.vjp(MASKS[name](x @ w), (x, w), 1), expected, strict=True):
        np.testing.assert_array_equal(host(found).astype("complex128"), exact)


def test_a_nan_passes_through_just_the_elements_that_are_kept(device):
    q, k = small_integers(5, 8, seed=0), small_integers(5, 8, seed=1)
    by_q, by_k = np.tri(5) @ k, np.tri(5).T @ q
    q[1], k[3] = np.nan, np.nan
    by_q[3:], by_k[:2] = np.nan, np.nan
    q, k = (fw.asarray(each, device=device) for each in (q, k))
    scores = fw.where(fw.arange(5)[:, None] >= fw.arange(5), q @ k.T, 0)
    for found, expected in zip(fw.grad(scores.sum(), (q, k)), (by_q, by_k), strict=True):
        np.testing.assert_array_equal(host(found), expected)


def test_a_diagonal_is_a_mask(device):
    x = fw.asarray([[4.0, -1], [-1, 16]], device=device)
    assert host(fw.grad(fw.diagonal(fw.sqrt(x)).sum(), x)).tolist() == [[0.25, 0], [0, 0.125]]


@pytest.mark.parametrize("classes", [50, 17001])
def test_padding_tokens_of_a_cross_entropy(device, classes):
    def gradients(rows):
        x, w = (fw.asarray(a.astype("float32"), device=device) for a in (rows, normal(classes, 8)))
        logits, targets = x @ w.T, fw.arange(len(rows))[:, None] % classes
        losses = fw.logsumexp(logits, -1) - fw.take_along_axis(logits, targets, -1)[:, 0]
        total = fw.sum(fw.where(fw.arange(len(rows)) < 256, losses, 0))
        return fw.eval(fw.grad(total, (x, w)))

    rows = normal(300, 8, seed=1)
    expected = gradients(rows)
    rows[256:] = np.nan
    for found, clean in zip(gradients(rows), expected, strict=True):
        assert_same(found, host(clean))


def test_second_derivatives():
    x, w = fw.asarray([[1.0, 2], [np.nan, np.nan]]), fw.asarray([[3.0], [4]])
    first = fw.grad(fw.sum((x @ w)[:1] ** 2), w)
    by_x, by_w = fw.grad(first.sum(), (x, w))
    assert (by_x.tolist(), by_w.tolist()) == ([[40, 46], [0, 0]], [[6], [12]])


@pytest.mark.parametrize("target", ["cpu", "cuda:0"])
def test_a_product_whose_elements_all_reach_the_loss_pays_nothing(target):
    x, w, targets = fw.empty((512, 256)), fw.empty((256, 1000)), fw.empty((512, 1), dtype="int64")
    y = x @ w
    chosen = fw.take_along_axis(y, targets, -1)[:, 0]
    likely = fw.log_softmax(y)
    for losses, pays in [
        (fw.logsumexp(y, -1) - chosen, False),
        (fw.take_along_axis(likely, targets, -1), False),
        (fw.take_along_axis(likely, targets, -1, mode="fill"), True),
        (chosen, True),
    ]:
        kernels = fw.explain(fw.grad(losses.sum(), (x, w)), target=target).kernels
        assert any("isfinite" in kernel.formula for kernel in kernels) == pays


@pytest.mark.parametrize("seed", range(12))
def test_any_mask_of_any_shape(device, seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.choice([1, 2, 7, 300], 3)
    x, w = small_integers(m, k, seed=0), small_integers(k, n, seed=1)
    kept = rng.random((m, n)) < rng.choice([0.002, 0.5])
    bad_rows, bad_columns = rng.random(m) < 0.3, rng.random(n) < 0.3
    by_x, by_w = kept @ w.T, x.T @ kept
    by_x[kept[:, bad_columns].any(1)], by_w[:, kept[bad_rows].any(0)] = np.nan, np.nan
    x[bad_rows], w[:, bad_columns] = np.nan, np.nan
    x, w, kept = (fw.asarray(each, device=device) for each in (x, w, kept))
    found = fw.eval(fw.vjp(fw.where(kept, x @ w, 0), (x, w), 1))
    for gradient, expected in zip(found, (by_x, by_w), strict=True):
        np.testing.assert_array_equal(host(gradient), expected)
