"""A step of examples/adamw.py, beside `clip_grad_norm_` and PyTorch's fused AdamW.

The time is the wall clock's, so it includes what the host spends on 300 tensors. The floor reads
the gradients twice, since their norm must be known before the update starts.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import fusewise as fw
from throughput import Row
from timing import seconds_per_call, wait_for
from workloads import Shape, normal

EXAMPLES = Path(__file__).parents[2] / "examples"
BLOCKS = 25
# At the smaller width a GPU waits for the host, and at the larger for its memory.
WIDTHS = {"cuda": (256, 1024), "cpu": (256,)}
RATE = 1e-3


def block_shapes(width: int) -> list[Shape]:
    """The twelve tensors of a GPT-2 block: two norms and four linear layers."""
    matrices = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    return [*matrices, *(shape[1:] for shape in matrices), *[(width,)] * 4]


class TorchAdamW:
    """Works on its own copies."""

    def __init__(self, weights: list[Any], gradients: list[Any], settings: Any) -> None:
        self.weights, self.max_norm = [w.clone() for w in weights], settings.max_norm
        for w, g in zip(self.weights, gradients, strict=True):
            w.grad = g.clone()
        betas = settings.beta1, settings.beta2
        self.optimizer = torch.optim.AdamW(
            self.weights, RATE, betas, settings.epsilon, settings.weight_decay, fused=True
        )

    def step(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.weights, self.max_norm)
        self.optimizer.step()

    def moments(self, name: str) -> list[Any]:
        return [self.optimizer.state[w][name] for w in self.weights]


def agree(ours: list[fw.Tensor], theirs: list[Any], atol: float = 0) -> bool:
    pairs = zip(map(torch.from_dlpack, ours), theirs, strict=True)
    return all(torch.allclose(actual, expected, 1e-3, atol) for actual, expected in pairs)


def measure(example: Any, width: int, device: str, bandwidth: float) -> Row:
    torch.manual_seed(0)
    shapes = block_shapes(width) * BLOCKS
    weights = [0.02 * normal(shape, "float32", device) for shape in shapes]
    gradients = [normal(shape, "float32", device) for shape in shapes]
    size = sum(w.numel() for w in weights)
    row = Row(f"{len(shapes)} tensors, {size / 1e6:.0f} M weights", 8 * 4 * size / bandwidth * 1e6)

    theirs = TorchAdamW(weights, gradients, example.Settings())
    ours = example.AdamW(list(map(fw.asarray, weights)), example.Settings())
    our_step = functools.partial(ours.step, list(map(fw.asarray, gradients)), RATE)
    steps: dict[str, Callable[[], Any]] = {"fusewise": our_step, "eager": theirs.step}
    for step in steps.values():
        wait_for(step(), device)
    # The first update hardly depends on the clipping, but the moments do.
    if not (
        agree(ours.weights, theirs.weights, atol=1e-6)
        and agree(ours.means, theirs.moments("exp_avg"))
        and agree(ours.squares, theirs.moments("exp_avg_sq"))
    ):
        row.wrong.append("fusewise")

    for name, step in steps.items():
        row.microseconds[name] = seconds_per_call(step, device, batch_seconds=0.1) * 1e6
    row.target = row.floor_us / row.microseconds["eager"]
    return row


def run_adamw(device: str, bandwidth: float) -> Iterator[Row]:
    sys.path.append(str(EXAMPLES))
    example = importlib.import_module("adamw")
    for width in WIDTHS[device]:
        yield measure(example, width, device, bandwidth)
