"""Sorts, selections and searches, beside PyTorch eager and NumPy. All allocate their results.

Only our results need be stable, so each peer takes its quickest form. On a GPU the calls replay as
a CUDA graph.
"""

import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import fusewise as fw
from dialects import numpy_dialect
from replay import as_one_call
from throughput import Row
from timing import seconds_per_call
from workloads import normal

Arrays = tuple[Any, ...]


@dataclass(frozen=True)
class Case:
    name: str
    shapes: list[tuple[int, ...]]
    dtype: str
    ours: Callable[..., tuple[fw.Expr, ...]]
    eager: Callable[..., Arrays]
    numpy: Callable[..., Arrays]
    # Stable, as ours is.
    expected: Callable[..., Arrays]


def sort(shape: tuple[int, ...], dtype: str = "float32", axis: int = -1) -> Case:
    def numpy(x: Any) -> Arrays:
        order = np.argsort(x, axis)
        return np.take_along_axis(x, order, axis), order

    return Case(
        f"sort with indices{'' if axis == -1 else ' of columns'}, {dtype} {shape}",
        [shape],
        dtype,
        lambda x: (fw.sort(x, axis), fw.argsort(x, axis)),
        lambda x: torch.sort(x, axis),
        numpy,
        lambda x: torch.sort(x, dim=axis, stable=True),
    )


def plain_sort(shape: tuple[int, ...], dtype: str = "float32") -> Case:
    def eager(x: Any) -> Arrays:
        return (torch.sort(x).values,)

    name = f"sort, {dtype} {shape}"
    return Case(
        name, [shape], dtype, lambda x: (fw.sort(x),), eager, lambda x: (np.sort(x),), eager
    )


def top_k(shape: tuple[int, ...], k: int, dtype: str = "float32") -> Case:
    return Case(
        f"top {k}, {dtype} {shape}",
        [shape],
        dtype,
        lambda x: fw.top_k(x, k),
        lambda x: torch.topk(x, k),
        functools.partial(numpy_dialect().top_k, k=k),
        lambda x: tuple(y[..., :k] for y in torch.sort(x, stable=True, descending=True)),
    )


def search(length: int, count: int) -> Case:
    def eager(values: Any, sequence: Any) -> Arrays:
        return (torch.searchsorted(sequence, values),)

    return Case(
        f"searchsorted, {count} in {length}",
        [(count,), (length,)],
        "float32",
        lambda values, sequence: (fw.searchsorted(sequence, values),),
        eager,
        lambda values, sequence: (np.searchsorted(sequence, values),),
        eager,
    )


def list_cases(device: str, seed: int) -> Iterator[Case]:
    """A CPU gets a quarter of the largest sizes. The last cases are drawn from the seed."""
    size = 2**26 if device == "cuda" else 2**24
    yield from (sort((size,)), plain_sort((size,)), sort((size // 1024, 1024)))
    yield from (top_k((rows, 128256), 50, "bfloat16") for rows in (1, 256))
    yield from (top_k((32768, 256), 8), search(1000, size // 8), search(2**20, size // 8))
    dice = random.Random(seed)
    for kind in ("rows", "columns", "top") * 3:
        length = round(2 ** dice.uniform(*{"rows": (3, 21), "columns": (3, 14)}.get(kind, (7, 19))))
        rows = max(round(size / 2 ** dice.uniform(2, 6) / length), 1)
        dtype = dice.choice(("float32", "float32", "bfloat16", "float64"))
        if kind == "top":
            yield top_k((rows, length), min(round(2 ** dice.uniform(0, 8)), length // 8), dtype)
        else:
            yield sort((rows, length), dtype) if kind == "rows" else sort((length, rows), dtype, 0)


def measure(case: Case, device: str, bandwidth: float) -> Row:
    first, *sequences = (normal(shape, case.dtype, device) for shape in case.shapes)
    inputs = [first, *(torch.sort(x).values for x in sequences)]
    fused = fw.fuse(case.ours)
    results = fused(*inputs)
    row = Row(case.name, sum(x.nbytes for x in (*inputs, *results)) / bandwidth * 1e6)
    if not all(map(torch.equal, results, case.expected(*inputs))):
        row.wrong.append("fusewise")

    calls: dict[str, tuple[Callable[..., Any], list[Any]]] = {
        "fusewise": (fused, inputs),
        "eager": (case.eager, inputs),
    }
    if device == "cpu":  # NumPy has no bfloat16.
        arrays = [(x.float() if x.dtype == torch.bfloat16 else x).numpy() for x in inputs]
        calls["numpy"] = (case.numpy, arrays)
    count = 5 if device == "cuda" else 1
    for contender, (function, arguments) in calls.items():
        batch = as_one_call([functools.partial(function, *arguments)] * count, device)
        row.microseconds[contender] = seconds_per_call(batch, device, batches=3) / count * 1e6
    return row


def run_sorts(device: str, bandwidth: float, seed: int) -> Iterator[Row]:
    for case in list_cases(device, seed):
        torch.manual_seed(0)
        yield measure(case, device, bandwidth)
