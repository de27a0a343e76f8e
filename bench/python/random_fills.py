"""Uniform and normal float32 fills, beside PyTorch and NumPy. All write into a given array."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import fusewise as fw
from throughput import Row
from timing import seconds_per_call, wait_for

COUNTS = {"cuda": 2**28, "cpu": 30_000_000}
MEAN_AND_DEVIATION = {"uniform": (0.5, 12**-0.5), "normal": (0, 1)}
GPU_TARGETS = {"uniform": 0.95}


def contenders(name: str, out: Any, peers: list[str]) -> dict[str, Callable[[], Any]]:
    draw, tensor = getattr(fw.random, name), fw.asarray(out)
    calls: dict[str, Callable[[], Any]] = {
        "fusewise": lambda: fw.eval(draw(tensor.shape, seed=1), out=tensor)
    }
    if "eager" in peers:
        calls["eager"] = out.uniform_ if name == "uniform" else out.normal_
    if "numpy" in peers and not out.is_cuda:
        generator = np.random.default_rng(1)
        method = generator.random if name == "uniform" else generator.standard_normal
        calls["numpy"] = functools.partial(method, dtype=np.float32, out=out.numpy())
    return calls


def run_random_fills(device: str, peers: list[str], bandwidth: float) -> Iterator[Row]:
    out = torch.empty(COUNTS[device], device=device)
    for name, expected in MEAN_AND_DEVIATION.items():
        target = GPU_TARGETS.get(name) if device == "cuda" else None
        row = Row(name, out.nbytes / bandwidth * 1e6, target)
        for contender, call in contenders(name, out, peers).items():
            out.fill_(torch.nan)
            wait_for(call(), device)
            if not np.allclose((out.mean().item(), out.std().item()), expected, atol=2e-3):
                row.wrong.append(contender)
            row.microseconds[contender] = seconds_per_call(call, device) * 1e6
        yield row
