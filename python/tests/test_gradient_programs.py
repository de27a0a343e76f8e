"""The gradients of seeded random programs, against PyTorch's in float64."""

import os
import random

import numpy as np
import pytest

import fusewise as fw
from gradient_oracle import normal
from support import host

torch = pytest.importorskip("torch")
functional = torch.nn.functional

CASES = int(os.environ.get("FUSEWISE_TEST_CASES", "40"))
SEED = int(os.environ.get("FUSEWISE_TEST_SEED", "0"))


def named(name, theirs=None):
    return lambda dice, x, y: (getattr(fw, name)(x[0]), (theirs or getattr(torch, name))(x[1]))


def binary(ours, theirs=None):
    def step(dice, x, y):
        if not all(
            a == b or 1 in (a, b) for a, b in zip(x[0].shape[::-1], y[0].shape[::-1], strict=False)
        ):
            y = y[0].mean(), y[1].mean()
        return ours(x[0], y[0]), (theirs or ours)(x[1], y[1])

    return step


def along(ours, theirs):
    def step(dice, x, y):
        axis = dice.randrange(x[0].ndim)
        return ours(x[0], axis), theirs(x[1], axis)

    return step


def reduction(ours, theirs):
    return along(lambda x, a: ours(x, a, keepdims=True), lambda x, a: theirs(x, a, keepdim=True))


def sliced(dice, x, y):
    key = tuple(
        slice(dice.randrange(n // 2 + 1), None, dice.choice([1, 1, 2, 3])) for n in x[0].shape
    )
    return x[0][key], x[1][key]


def difference(dice, x, y):
    if x[0].shape[-1] < 3:
        return x
    return tuple(z[..., 2:] * z[..., 1:-1] - z[..., :-2] for z in x)


def permuted(dice, x, y):
    order = dice.sample(range(x[0].ndim), x[0].ndim)
    return fw.permute_dims(x[0], order), x[1].permute(order)


def reshaped(dice, x, y):
    rows = dice.choice([n for n in range(1, 13) if x[0].size % n == 0])
    return tuple(z.reshape(rows, -1) for z in x)


def padded(dice, x, y):
    before, after = dice.randrange(3), dice.randrange(3)
    widths = [(0, 0)] * (x[0].ndim - 1) + [(before, after)]
    return fw.pad(x[0], widths, value=0.5), functional.pad(x[1], (before, after), value=0.5)


def pooled(dice, x, y):
    axis = dice.randrange(x[0].ndim)
    size, step = dice.randint(1, min(x[0].shape[axis], 4)), dice.randint(1, 3)
    windows = fw.sliding_window(x[0], size, axis, step), x[1].unfold(axis, size, step)
    return fw.logsumexp(windows[0], -1), torch.logsumexp(windows[1], -1)


def taken(dice, x, y):
    axis = dice.randrange(x[0].ndim)
    indices = np.array([dice.randrange(x[0].shape[axis]) for _ in range(dice.randint(1, 7))])
    ours = fw.take(x[0], fw.asarray(indices, device=x[0].device), axis=axis)
    return ours, x[1].index_select(axis, torch.tensor(indices))


def added_at(dice, x, y):
    indices = np.array([dice.randrange(x[0].shape[0]) for _ in range(x[0].shape[0])])
    ours = fw.put(x[0], fw.asarray(indices, device=x[0].device), fw.sin(x[0]), 0, reduce="add")
    return ours, x[1].index_add(0, torch.tensor(indices), x[1].sin())


def product(dice, x, y):
    if y[0].ndim < 2 or y[0].shape[-1] != x[0].shape[-1]:
        y = x
    return tuple(a @ b.reshape(-1, b.shape[-1])[:9].T / 3 for a, b in zip(x, y, strict=True))


def normed(dice, x, y):
    ours, theirs = dice.choice(
        [(fw.rms_norm, functional.rms_norm), (fw.layer_norm, functional.layer_norm)]
    )
    shape = x[0].shape[-1:]
    return ours(x[0], shape, eps=0.1), theirs(x[1], shape, eps=0.1)


STEPS = [
    *map(named, ["sin", "tanh", "erf", "sigmoid", "atan"]),
    *(named(name, getattr(functional, name)) for name in ["silu", "gelu", "softplus", "elu"]),
    binary(lambda a, b: a + b),
    binary(lambda a, b: a * b),
    binary(lambda a, b: a / (1 + b * b)),
    binary(fw.logaddexp, torch.logaddexp),
    binary(lambda a, b: fw.where(a > 0.123, a, b), lambda a, b: torch.where(a > 0.123, a, b)),
    reduction(fw.sum, torch.sum),
    reduction(fw.mean, torch.mean),
    reduction(fw.logsumexp, torch.logsumexp),
    reduction(fw.var, lambda x, axis, keepdim: torch.var(x, axis, correction=0, keepdim=keepdim)),
    along(fw.softmax, torch.softmax),
    along(fw.log_softmax, torch.log_softmax),
    along(fw.cumulative_sum, torch.cumsum),
    along(fw.cumulative_logsumexp, torch.logcumsumexp),
    along(fw.flip, lambda x, axis: x.flip(axis)),
    along(lambda x, a: fw.roll(x, 2, a), lambda x, a: x.roll(2, a)),
    along(lambda x, a: fw.concat([x, -x], a), lambda x, a: torch.cat([x, -x], a)),
    *(
        sliced,
        sliced,
        difference,
        permuted,
        reshaped,
        padded,
        pooled,
        taken,
        added_at,
        product,
        normed,
    ),
]


@pytest.mark.parametrize("seed", range(SEED, SEED + CASES))
def test_a_random_program(device, seed):
    dice = random.Random(seed)
    shape = [dice.randint(1, dice.choice([6, 6, 20])) for _ in range(dice.randint(1, 3))]
    arrays = [normal(*(dice.choice([n, n, 1]) for n in shape), seed=seed + i) for i in range(3)]
    inputs = [(fw.asarray(x, device=device), torch.tensor(x, requires_grad=True)) for x in arrays]
    values = list(inputs)
    for _ in range(dice.randint(3, 12)):
        values.append(dice.choice(STEPS)(dice, dice.choice(values[-3:]), dice.choice(values)))

    outputs = [*values[-3:], *inputs]
    weights = [normal(*ours.shape, seed=i) for i, (ours, _) in enumerate(outputs)]
    (our_outputs, their_outputs), (our_inputs, their_inputs) = (
        zip(*outputs, strict=True),
        zip(*inputs, strict=True),
    )
    found = fw.vjp(our_outputs, our_inputs, [fw.asarray(w, device=device) for w in weights])
    expected = torch.autograd.grad(their_outputs, their_inputs, list(map(torch.tensor, weights)))
    for ours, theirs in zip(fw.eval(found), expected, strict=True):
        np.testing.assert_allclose(host(ours), theirs, rtol=1e-9, atol=1e-9 * theirs.abs().max())
