"""What a call costs when the kernel costs nothing, and what the first call costs."""

import functools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import first_call
import fusewise as fw
from timing import seconds_per_call, time_batch, wait_for


@dataclass
class Latency:
    name: str
    microseconds: float


def formula(relu: Callable[[Any], Any], a: Any, b: Any) -> Any:
    return relu(1.5 * a + 0.5 * b)


class Layer:
    def __init__(self) -> None:
        self.relu = fw.relu

    @fw.fuse
    def forward(self, a: fw.Expr, b: fw.Expr) -> Any:
        return formula(self.relu, a, b)


def small_calls(device: str, peers: list[str]) -> list[Latency]:
    """relu(1.5a + 0.5b) on 1,024 elements, into a new result."""
    a, b = torch.randn(1024, device=device), torch.randn(1024, device=device)
    x, y = fw.asarray(a, copy=True), fw.asarray(b, copy=True)
    fused = fw.fuse(functools.partial(formula, fw.relu))
    calls: dict[str, Callable[[], Any]] = {
        "eager": lambda: torch.relu(1.5 * a + 0.5 * b),
        "fw.eval on fusewise tensors": lambda: fw.eval(fw.relu(1.5 * x + 0.5 * y)),
        "@fw.fuse on fusewise tensors": lambda: fused(x, y),
        "@fw.fuse on torch tensors": lambda: fused(a, b),
        "@fw.fuse on a method, traced at every call": functools.partial(Layer().forward, x, y),
    }
    if "compile" in peers:
        compiled = torch.compile(lambda a, b: formula(torch.relu, a, b), dynamic=False)
        calls["compile"] = lambda: compiled(a, b)
    if "jax" in peers:
        import jax

        jitted = jax.jit(functools.partial(formula, jax.nn.relu))
        calls["jax"] = functools.partial(jitted, *map(jax.dlpack.from_dlpack, (a, b)))

    expected = calls["eager"]()
    for name, call in calls.items():
        wait_for(result := call(), device)
        torch.testing.assert_close(torch.from_dlpack(result), expected, msg=f"{name} is wrong.")
    return [
        Latency(name, seconds_per_call(call, device, batches=15) * 1e6)
        for name, call in calls.items()
    ]


def first_calls(device: str, peers: list[str]) -> list[Latency]:
    """The median over a few new formulas, once the compiler has been loaded."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, first_call.__file__, device]
        environment = os.environ | {"FUSEWISE_CACHE_DIR": cache}
        cold, cached = (json.loads(subprocess.check_output(command, env=environment)) for _ in "12")
    first, *later = cold.pop("element-wise")
    seconds = {"fusewise, first in its process": first, "fusewise": statistics.median(later)}
    if device == "cuda":
        seconds["fusewise, from the disk cache"] = statistics.median(cached["element-wise"][1:])
    seconds |= {f"fusewise, {name}": statistics.median(each) for name, each in cold.items()}

    x = torch.linspace(0, 1, 2**16, device=device)
    compilers: dict[str, tuple[Callable[..., Any], Any, Any]] = {}
    if "compile" in peers:
        compilers["compile"] = (functools.partial(torch.compile, dynamic=False), torch, x)
    if "jax" in peers:
        import jax

        compilers["jax"] = (jax.jit, jax.numpy, jax.dlpack.from_dlpack(x))
    for name, (optimise, xp, array) in compilers.items():
        # They build constants into their kernels, so a random one defeats their disk caches.
        formulas = [
            functools.partial(first_call.chain, xp, steps=steps, offset=random.random())
            for steps in (1, 2, 3)
        ]
        seconds[name] = statistics.median(
            time_batch(functools.partial(optimise(each), array), 1, device) for each in formulas
        )
    return [Latency(name, value * 1e6) for name, value in seconds.items()]
