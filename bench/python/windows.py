"""Pooling, filters and depthwise convolution, beside PyTorch's own kernels for each."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

import fusewise as fw
from throughput import Row
from timing import seconds_per_call

# The number of images in a batch.
BATCH = {"cuda": 256, "cpu": 8}

# The input, our formula of it, and PyTorch's call.
Case = tuple[Any, Callable[[fw.Expr], fw.Expr], Callable[[], Any]]


def squares(x: fw.Expr, size: int, step: int = 1, **options: Any) -> fw.Expr:
    padded = fw.pad(x, [(0, 0)] * 2 + [(size // 2,) * 2] * 2, **options)
    return fw.sliding_window(padded, (size, size), (2, 3), step)


def max_pool(x: Any) -> Case:
    return (
        x,
        lambda own: fw.max(squares(own, 3, 2, value=-torch.inf), (-2, -1)),
        lambda: functional.max_pool2d(x, 3, 2, 1),
    )


def average_pool(x: Any) -> Case:
    return (
        x,
        lambda own: fw.mean(squares(own, 5), (-2, -1)),
        lambda: functional.avg_pool2d(x, 5, 1, 2),
    )


def depthwise(x: Any, size: int, mode: str = "zeros") -> Case:
    count = x.shape[1]
    layer = torch.nn.Conv2d(count, count, size, 1, size // 2, 1, count, False, mode, x.device)
    weights = fw.asarray(layer.requires_grad_(False).weight[:, None])
    own_mode = "constant" if mode == "zeros" else mode
    return (
        x,
        lambda own: fw.sum(squares(own, size, mode=own_mode) * weights, (-2, -1)),
        lambda: layer(x),
    )


def fir_filter(x: Any, size: int) -> Case:
    taps = torch.rand(1, 1, size, device=x.device)
    return (
        x,
        lambda own: fw.sum(fw.sliding_window(own, size, -1) * fw.asarray(taps), -1),
        lambda: functional.conv1d(x, taps),
    )


def cases(device: str) -> Iterator[tuple[str, Case]]:
    def random(*shape: int) -> Any:
        return torch.rand(BATCH[device], *shape, device=device)

    yield "3x3 max pooling, step 2, of 64x56x56", max_pool(random(64, 56, 56))
    yield "5x5 average pooling of 64x56x56", average_pool(random(64, 56, 56))
    yield "3x3 reflected filter of 3x512x512", depthwise(random(3, 512, 512), 3, "reflect")
    for size in (3, 7):
        yield f"{size}x{size} depthwise of 64x56x56", depthwise(random(64, 56, 56), size)
    yield "3x3 depthwise of 512x14x14", depthwise(random(512, 14, 14), 3)
    for size in (31, 200):
        yield f"Filter of {size} taps", fir_filter(random(1, 2**18), size)


def measure(name: str, case: Case, device: str, bandwidth: float) -> Row:
    x, formula, eager = case
    expected, own = eager(), fw.asarray(x)
    row = Row(name, (x.nbytes + expected.nbytes) / bandwidth * 1e6)
    plan = fw.prepare(formula, own)
    if not torch.allclose(torch.from_dlpack(plan.run(own)), expected, rtol=1e-2, atol=1e-2):
        row.wrong.append("fusewise")
    for contender, call in {"fusewise": lambda: plan.run(own), "eager": eager}.items():
        row.microseconds[contender] = seconds_per_call(call, device) * 1e6
    return row


def run_windows(device: str, bandwidth: float) -> Iterator[Row]:
    for name, case in cases(device):
        yield measure(name, case, device, bandwidth)
