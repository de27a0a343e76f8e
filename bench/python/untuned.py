"""Runs the corpus at drawn shapes, dtypes and layouts, and checks what each contender returns."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from tqdm import tqdm

import dialects
from corpus import Formula
from peers import CONTENDERS, Task, as_tuple
from replay import as_one_call
from throughput import Row
from timing import seconds_per_call, time_batch
from workloads import Problem

PEERS = {"cpu": ("compile", "eager", "numpy", "numba"), "cuda": ("compile", "eager")}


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


def reference(problem: Problem) -> tuple[Any, ...]:
    """Eager's results in float64, but where the formula itself converts."""
    wide = [x.double() if x.is_floating_point() else x for x in problem.inputs]
    return as_tuple(problem.formula(dialects.torch_dialect(), *wide))


def is_close(actual: Any, expected: Any, is_narrow: bool) -> bool:
    """By the norm of the error, since a quantised value may round either way."""
    if actual.shape != expected.shape:
        return False
    tolerance = 0.05 if is_narrow or actual.element_size() == 1 else 0.01
    error = actual.double() - expected.double()
    return bool(error.norm() <= tolerance * expected.double().norm())


def seconds_of(call: Callable[[], Any], device: str, best: float) -> float:
    """On a GPU, only the kernels count. A call that is far from the `best` is timed just once."""
    once = time_batch(call, 1, device)
    if once > max(4 * best, 0.01):
        return once
    count = 10 if device == "cuda" else 1
    return seconds_per_call(as_one_call([call] * count, device), device) / count


def measure(case: Case, contenders: list[str], bandwidth: float) -> Row:
    task = case.task()
    inputs, expected = task.problem.inputs, reference(task.problem)
    is_narrow = any(x.element_size() == 2 for x in inputs)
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
            if not all(map(functools.partial(is_close, is_narrow=is_narrow), results, expected)):
                row.wrong.append(name)
        best = min(list(row.microseconds.values())[1:], default=float("inf")) / 1e6
        row.microseconds[name] = seconds_of(call, case.device, best) * 1e6
    return row


def run_corpus(cases: list[Case], peers: list[str], bandwidth: float) -> Iterator[Row]:
    for case in tqdm(cases, "corpus", leave=False):
        yield measure(case, ["fusewise", *peers], bandwidth)
