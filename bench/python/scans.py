"""Scans and sums by index, beside PyTorch eager and, on the CPU, NumPy.

All write into a given tensor. PyTorch's sums by index use atomics on a GPU, so their bits vary.
"""

import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import fusewise as fw
from replay import as_one_call
from throughput import Row
from timing import seconds_per_call, wait_for
from workloads import normal

# A CPU takes a sixteenth of a GPU's elements.
SHRINK = {"cuda": 1, "cpu": 4}


@dataclass
class Case:
    name: str
    inputs: list[Any]
    out: Any
    formula: Callable[..., fw.Expr]
    eager: Callable[[], Any]
    numpy: Callable[[], Any]
    # The formula in float64.
    expected: Callable[[], Any]
    traffic: int
    target: float | None = None


def scan(shape: tuple[int, ...], axis: int, dtype: str, device: str) -> Case:
    x = normal(shape, dtype, device)
    out = torch.empty_like(x)
    return Case(
        f"cumulative_sum {dtype} {shape} axis {axis}",
        [x],
        out,
        functools.partial(fw.cumulative_sum, axis=axis),
        functools.partial(torch.cumsum, x, axis, out=out),
        lambda: np.cumsum(np.asarray(fw.asarray(x)), axis, out=np.asarray(fw.asarray(out))),
        lambda: torch.cumsum(x, axis, dtype=torch.float64),
        2 * x.nbytes,
        0.9 if device == "cuda" else None,
    )


def sum_by_index(count: int, places: int, row: tuple[int, ...], device: str) -> Case:
    values, out = normal((count, *row), "float32", device), torch.zeros(places, *row, device=device)
    indices = torch.randint(places, (count,), device=device)
    touched = len(indices.unique()) * values[0].nbytes
    return Case(
        f"{tuple(values.shape)} added into {places:,}",
        [out, indices, values],
        out,
        functools.partial(fw.put, axis=0, reduce=fw.PutReduce.add),
        functools.partial(out.index_add_, 0, indices, values),
        lambda: np.add.at(out.numpy(), indices.numpy(), values.numpy()),
        lambda: torch.zeros_like(out, dtype=torch.float64).index_add_(0, indices, values.double()),
        indices.nbytes + values.nbytes + 2 * touched,
    )


def cases(device: str, seed: int) -> Iterator[Case]:
    side = SHRINK[device]
    yield scan((2**28 // side**2,), 0, "float32", device)
    for axis in (1, 0):
        yield scan((32768 // side, 8192 // side), axis, "float32", device)
    yield sum_by_index(65536 // side**2, 50000 // side**2, (1024,), device)
    yield sum_by_index(2**26 // side**2, 1000, (), device)

    dice = random.Random(seed)
    size = 2**26 // side**2
    for dtype in ("float32", "bfloat16", "float64", "float32"):
        columns = round(2 ** dice.uniform(2, 18))
        yield scan((size // columns, columns), dice.randrange(2), dtype, device)
    for row in ((), (round(2 ** dice.uniform(4, 10)),)):
        count = size // 4 // (row[0] if row else 1)
        yield sum_by_index(count, round(count * 2 ** dice.uniform(-8, 2)), row, device)


def measure(case: Case, device: str, bandwidth: float) -> Row:
    row = Row(case.name, case.traffic / bandwidth * 1e6, case.target)
    arguments, out = list(map(fw.asarray, case.inputs)), fw.asarray(case.out)
    plan = fw.prepare(case.formula, *arguments, out=out)
    calls: dict[str, Callable[[], Any]] = {
        "fusewise": functools.partial(plan.run, *arguments, out=out),
        "eager": case.eager,
    }
    wait_for(calls["fusewise"](), device)
    expected = case.expected()
    if (case.out - expected).abs().max() > 30 * torch.finfo(
        case.out.dtype
    ).eps * expected.abs().max():
        row.wrong.append("fusewise")
    if device == "cpu":
        calls["numpy"] = case.numpy
    for contender, call in calls.items():
        batch = as_one_call([call], device)
        row.microseconds[contender] = seconds_per_call(batch, device, batches=3) * 1e6
    return row


def run_scans(device: str, bandwidth: float, seed: int) -> Iterator[Row]:
    torch.manual_seed(seed)
    for case in cases(device, seed):
        yield measure(case, device, bandwidth)
