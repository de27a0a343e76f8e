"""Gradients whose plain evaluation would store something far larger than their inputs."""

import numpy as np
import pytest

import fusewise as fw
from gradient_oracle import normal
from support import host


def plain(logits, targets):
    return fw.logsumexp(logits, -1) - fw.take_along_axis(logits, targets[..., None], -1)[..., 0]


def by_log_softmax(logits, targets):
    return -fw.take_along_axis(fw.log_softmax(logits), targets[..., None], -1)[..., 0]


def capped_and_smoothed(logits, targets):
    capped = 30 * fw.tanh(logits / 30)
    losses = 0.9 * plain(capped, targets) + 0.1 * (fw.logsumexp(capped, -1) - capped.mean(-1))
    return fw.where(targets % 5 == 0, 0, losses)


LOSSES = [plain, by_log_softmax, capped_and_smoothed]


def loss_and_gradients(loss, x, w, bias, targets):
    logits = (x @ w.T).astype("float32")
    total = fw.mean(loss(logits if bias is None else logits + bias, targets))
    return total, *fw.grad(total, [x, w] if bias is None else [x, w, bias])


@pytest.mark.parametrize("target", ["cpu", "cuda:0"])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("tokens", [(8192,), (8, 1021)])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_logits_of_a_linear_layer_are_never_whole(loss, tokens, has_bias, target):
    x, w = fw.empty((*tokens, 256), dtype="bfloat16"), fw.empty((128256, 256), dtype="bfloat16")
    bias = fw.empty(128256) if has_bias else None
    results = loss_and_gradients(loss, x, w, bias, fw.empty(tokens, dtype="int64"))
    logit_bytes = 2 * np.prod(tokens) * 128256
    assert fw.explain(results[0], target=target).scratch_bytes < logit_bytes / 6
    assert fw.explain(results, target=target).scratch_bytes < logit_bytes / 6


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 1e-2)])
@pytest.mark.parametrize("loss", LOSSES)
def test_blocks_of_logits_give_torchs_gradients(torch, device, loss, dtype, tolerance):
    classes = 17001
    shapes = [(3, 101, 24), (classes, 24), (classes,)]
    x, w, bias = (
        fw.eval(fw.asarray(normal(*shape, seed=i), device=device).astype(dtype))
        for i, shape in enumerate(shapes)
    )
    targets = np.random.default_rng(0).integers(classes, size=(3, 101))
    targets[0, :2] = 0, classes - 1
    found = fw.eval(loss_and_gradients(loss, x, w, bias, fw.asarray(targets, device=device)))

    wide = [torch.tensor(host(t.astype("float64")), requires_grad=True) for t in (x, w, bias)]
    logits, targets = (wide[0] @ wide[1].T + wide[2]).flatten(0, 1), torch.tensor(targets).flatten()
    if loss is capped_and_smoothed:
        losses = torch.nn.functional.cross_entropy(
            30 * torch.tanh(logits / 30), targets, reduction="none", label_smoothing=0.1
        )
        total = (losses * (targets % 5 != 0)).mean()
    else:
        total = torch.nn.functional.cross_entropy(logits, targets)
    for ours, theirs in zip(found, [total, *torch.autograd.grad(total, wide)], strict=True):
        error = host(ours.astype("float64")) - theirs.detach().numpy()
        assert np.linalg.norm(error) <= tolerance * theirs.norm()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_rows_loss_and_gradient_are_the_same_in_any_batch(device, dtype):
    x, w = (
        fw.eval(fw.asarray(normal(*shape), device=device).astype(dtype))
        for shape in [(320, 16), (20000, 16)]
    )
    targets = fw.arange(320) * 61 - 10000

    def first_rows(count):
        rows = fw.eval(x[:count])
        losses = plain((rows @ w.T).astype("float32"), targets[:count])
        return [host(y[:3]).tobytes() for y in fw.eval(losses, fw.vjp(losses, rows, 1))]

    assert first_rows(3) == first_rows(320)


def test_a_target_out_of_range_is_an_error():
    logits = fw.ones((512, 8), device="cpu") @ fw.ones((8, 20000))
    with pytest.raises(IndexError, match="20000"):
        fw.eval(plain(logits, fw.arange(512) + 19489))
    filled = fw.take_along_axis(logits + 1, fw.arange(512)[:, None] + 19489, -1, mode="fill")
    assert host(filled)[-2:, 0].tolist() == [9, 0]


def test_weights_are_updated_in_place_block_by_block(device):
    def step(x, w, targets):
        w -= fw.grad(fw.mean(plain(x @ w.T, targets)), (x, w))[1]

    x, w = (
        fw.asarray(normal(*shape).astype("float32"), device=device)
        for shape in [(1024, 8), (30000, 8)]
    )
    targets = fw.eval(fw.arange(1024, device=device) * 29)
    expected = fw.eval(w - fw.grad(fw.mean(plain(x @ w.T, targets)), w))
    fw.fuse(step)(x, w, targets)
    assert host(w).tobytes() == host(expected).tobytes()


def test_a_deep_network_frees_each_layers_gradient_before_the_next():
    h = fw.empty((16384, 512))
    weights = [fw.empty((512, 512)) for _ in range(12)]
    for w in weights:
        h = fw.tanh(h @ w)
    layer_bytes = 4 * h.size
    assert fw.explain(fw.grad(h.sum(), weights)).scratch_bytes <= (12 + 3) * layer_bytes


@pytest.mark.parametrize("target", ["cpu", "cuda:0"])
def test_the_gradient_of_all_pairs_stores_no_pairs(target):
    points, masses = fw.empty((8192, 3)), fw.empty(8192)
    squares = fw.sum((points[:, None] - points) ** 2, -1) + 0.01
    for energy in (masses[:, None] * masses * fw.rsqrt(squares), fw.min(squares, 1)):
        gradient = fw.grad(energy.sum(), points)
        assert fw.explain(gradient, target=target).scratch_bytes < 8192**2 // 16


@pytest.mark.parametrize("target", ["cpu", "cuda:0"])
def test_the_gradient_of_a_stencil_is_one_kernel(target):
    u, inner = fw.empty((200, 200, 200)), slice(1, -1)
    around = u[:-2, inner, inner] + u[inner, 2:, inner] + u[inner, inner, :-2] + u[2:, 2:, 2:]
    stepped = u[inner, inner, inner] + 0.1 * around
    blurred = fw.sum(fw.sliding_window(u, (3, 3), axis=(1, 2)) * fw.empty((3, 3)), (-2, -1))
    for y in (stepped, blurred):
        assert len(fw.explain(fw.vjp(y, u, fw.empty(y.shape)), target=target).kernels) == 1


def test_the_gradient_of_a_long_filter_stores_no_windows(device):
    x, taps = (fw.asarray(normal(n), device=device) for n in (20000, 300))
    y = fw.sum(fw.sliding_window(x, 300) * taps, -1)
    weights = normal(*y.shape, seed=1)
    gradient = fw.vjp(y, x, fw.asarray(weights, device=device))
    assert fw.explain(gradient).scratch_bytes < 4 * 8 * x.size
    np.testing.assert_allclose(host(gradient), np.convolve(weights, host(taps)), atol=1e-12)
