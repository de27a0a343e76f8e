"""Matrix products with epilogues: the standard three, and a sweep of transformer shapes.

"bare" is a library's product alone: PyTorch's, or on a GPU cuBLASLt through fusewise if that is
faster.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from tqdm import tqdm

import dialects
import fusewise as fw
from peers import CONTENDERS, Task
from throughput import Row, is_close
from timing import seconds_in_turns, wait_for
from workloads import Problem, normal

SWEEP_ROWS = (1, 16, 128, 512, 2048, 16384)
SWEEP_WEIGHTS = ((768, 768), (3072, 768), (768, 3072), (4096, 4096), (14336, 4096), (4096, 14336))


def weights(columns: int, depth: int, dtype: str, device: str) -> Any:
    """Stored as a linear layer stores them, and scaled so that sums stay near 1."""
    return (normal((columns, depth), dtype, device) * depth**-0.5).T


def gemm_relu(device: str) -> Problem:
    def formula(xp: Any, a: Any, b: Any, c: Any, out: Any = None) -> Any:
        return xp.relu(xp.addmm(c, a, b, 1.5, 0.5))

    size, dtype = (4096, "bfloat16") if device == "cuda" else (1024, "float32")
    a, c = (normal((size, size), dtype, device) for _ in range(2))
    return Problem([a, weights(size, size, dtype, device), c], formula)


def gemm_gated(device: str) -> Problem:
    def formula(xp: Any, a: Any, b: Any, bias: Any, gate: Any, out: Any = None) -> Any:
        return xp.silu(xp.linear(a, b, bias)) * gate

    rows, columns, depth = (16384, 4096, 512) if device == "cuda" else (1024, 1024, 1024)
    dtype = "bfloat16" if device == "cuda" else "float32"
    a, bias, gate = (
        normal(shape, dtype, device) for shape in ((rows, depth), (columns,), (rows, columns))
    )
    return Problem([a, weights(columns, depth, dtype, device), bias, gate], formula)


def gemm_int8(device: str) -> Problem:
    def formula(xp: Any, a: Any, b: Any, scale: Any, out: Any = None) -> Any:
        scaled = xp.cast(xp.int8_matmul(a, b), "float32") * scale
        return xp.cast(xp.round(xp.clip(scaled, 0, 127)), "int8")

    a, b = torch.randint(-128, 128, (2, 4096, 4096), dtype=torch.int8, device=device)
    return Problem([a, b.T, torch.rand(4096, device=device) / 5000], formula)


@dataclass
class Matmul:
    build: Callable[[str], Problem]
    # fusewise's time may be this many times that of the bare product, or of the best peer.
    over_bare: float | None = None
    over_best_peer: float | None = None


MATMULS = {
    "cuda": [
        Matmul(gemm_relu, over_bare=1.1),
        Matmul(gemm_gated, over_best_peer=1 / 1.6),
        Matmul(gemm_int8, over_best_peer=1 / 1.3),
    ],
    "cpu": [Matmul(gemm_relu, over_bare=1.1), Matmul(gemm_gated, over_bare=1.1)],
}


def measure(name: str, problem: Problem, calls: dict[str, Callable[[], Any]], device: str) -> Row:
    """Those named "bare..." are timed but not checked."""
    wide = [x.float() if x.is_floating_point() else x for x in problem.inputs]
    expected = problem.formula(dialects.torch_dialect(), *wide)
    row = Row(name, floor_us=0)
    for contender, call in calls.items():
        wait_for(result := call(), device)
        actual = torch.from_dlpack(fw.asarray(result))
        # A float32 sum depends on its order, by more than `is_close` allows that dtype.
        tolerated = torch.float16 if actual.dtype == torch.float32 else actual.dtype
        if not contender.startswith("bare") and not is_close(actual, expected, tolerated):
            row.wrong.append(contender)
    row.microseconds = {name: 1e6 * each for name, each in seconds_in_turns(calls, device).items()}
    return row


def bare_calls(a: Any, b: Any) -> dict[str, Callable[[], Any]]:
    theirs = torch._int_mm if a.dtype == torch.int8 else torch.mm
    calls: dict[str, Callable[[], Any]] = {"bare torch": functools.partial(theirs, a, b)}
    if a.is_cuda:
        ours = fw.fuse(functools.partial(fw.matmul, path=fw.MatmulPath.library))
        calls["bare"] = functools.partial(ours, fw.asarray(a), fw.asarray(b))
    return calls


def run_matmuls(device: str, peers: list[str]) -> Iterator[Row]:
    for matmul in tqdm(MATMULS[device], "matmul", leave=False):
        torch.manual_seed(0)
        torch.compiler.reset()
        problem = matmul.build(device)
        task = Task(problem, None, "reproducible")
        calls = {name: CONTENDERS[name](task) for name in ["fusewise", *peers] if name != "numexpr"}
        row = measure(
            matmul.build.__name__, problem, calls | bare_calls(*problem.inputs[:2]), device
        )

        times = row.microseconds
        row.floor_us = min(times.pop(name) for name in list(times) if name.startswith("bare"))
        others = [time for name, time in times.items() if name != "fusewise"]
        if matmul.over_bare:
            row.target = 1 / matmul.over_bare
        elif matmul.over_best_peer and others:
            row.target = row.floor_us / (min(others) * matmul.over_best_peer)
        yield row


SWEEP_FORMULAS: dict[str, Callable[..., Any]] = {
    "x @ w": lambda xp, x, w, bias, residual, out=None: x @ w,
    "linear": lambda xp, x, w, bias, residual, out=None: xp.linear(x, w, bias),
    "gelu(linear)": lambda xp, x, w, bias, residual, out=None: xp.gelu(xp.linear(x, w, bias)),
    "x @ w + r": lambda xp, x, w, bias, residual, out=None: xp.addmm(residual, x, w, 1, 1),
}


def run_sweep(device: str) -> Iterator[Row]:
    """bfloat16 beside PyTorch eager. Each row is named "formula: M x N x K"."""
    shapes = [(rows, *weight) for weight in SWEEP_WEIGHTS for rows in SWEEP_ROWS]
    for rows, columns, depth in tqdm(shapes, "transformer shapes", leave=False):
        x, bias, residual = (
            normal(shape, "bfloat16", device)
            for shape in ((rows, depth), (columns,), (rows, columns))
        )
        inputs = [x, weights(columns, depth, "bfloat16", device), bias, residual]
        for name, formula in SWEEP_FORMULAS.items():
            problem = Problem(inputs, formula)
            task = Task(problem, None, "reproducible")
            calls = {contender: CONTENDERS[contender](task) for contender in ("fusewise", "eager")}
            yield measure(f"{name}: {rows} x {columns} x {depth}", problem, calls, device)
