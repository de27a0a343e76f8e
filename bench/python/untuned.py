"""Runs the corpus at drawn shapes, dtypes and layouts, and checks what each contender returns."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from tqdm import tqdm

from corpus import Formula
from corpus.checks import agrees_with_eager
from peers import CONTENDERS, Task, as_tuple
from replay import as_one_call
from throughput import Row
from timing import seconds_per_call, time_batch
from workloads import Problem

CORPUS_PEERS = {"cpu": ["compile", "eager", "numpy", "numba"], "cuda": ["compile", "eager"]}


@dataclass(frozen=True)
class Case:
    formula: Formula
    seed: int | None
    device: str

    def task(self) -> Task:
        function = self.formula.function

        @functools.wraps(function)
        def formula(xp: Any, *inputs: Any, out: None = None) -> Any:
            return function(xp, *inputs)

        problem = Problem(self.formula.draw(self.seed, self.device), formula)
        return Task(problem, None, "reproducible")


def describe(name: str, x: Any) -> str:
    dtype = str(x.dtype).removeprefix("torch.")
    return f"{name}: {dtype} {tuple(x.shape)}{'' if x.is_contiguous() else ', strided'}"


def seconds_of(call: Callable[[], Any], device: str, best: float) -> float:
    """On a GPU, only the kernels count. A call that is far from the `best` is timed just once."""
    once = time_batch(call, 1, device)
    if once > max(4 * best, 0.01):
        return once
    count = 10 if device == "cuda" else 1
    return seconds_per_call(as_one_call([call] * count, device), device) / count


def measure(case: Case, contenders: list[str], bandwidth: float) -> Row:
    task = case.task()
    inputs = task.problem.inputs
    row = Row(describe(case.formula.name, inputs[0]), 0)
    torch.compiler.reset()
    for name in contenders:
        try:
            call = CONTENDERS[name](task)
            returned = as_tuple(call())
        except NotImplementedError:
            continue
        if name == "fusewise":
            results = list(map(torch.from_dlpack, returned))
            row.floor_us = sum(x.nbytes for x in inputs + results) / bandwidth * 1e6
            if not agrees_with_eager(case.formula, inputs, results):
                row.wrong.append(name)
            if case.device == "cuda":
                # In a graph, PyTorch's calls reuse one block for their results. So do ours.
                call = CONTENDERS[name](dataclasses.replace(task, outputs=tuple(results)))
        best = min(list(row.microseconds.values())[1:], default=float("inf")) / 1e6
        row.microseconds[name] = seconds_of(call, case.device, best) * 1e6
    return row


def run_corpus(cases: list[Case], peers: list[str], bandwidth: float) -> Iterator[Row]:
    for case in tqdm(cases, "corpus", leave=False):
        yield measure(case, ["fusewise", *peers], bandwidth)
