"""Runs the workloads on each contender, and checks what they return."""

import functools
import itertools
import multiprocessing
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import dialects
import fusewise as fw
from peers import CONTENDERS, Task, as_tuple
from timing import CORES, copy_bandwidth, seconds_per_call, wait_for
from workloads import Problem, Workload


@dataclass(frozen=True)
class Setting:
    device: str
    in_cache: bool
    preallocated: bool

    @property
    def name(self) -> str:
        return f"{self.device}-in-cache" if self.in_cache else self.device

    @property
    def heading(self) -> str:
        size = "In cache" if self.in_cache else "Large"
        return f"{size}, into {'given' if self.preallocated else 'new'} outputs"


@dataclass
class Row:
    name: str
    floor_us: float
    # The share of the floor's speed to reach, if there is one.
    target: float | None = None
    microseconds: dict[str, float] = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)


def make_task(workload: Workload, setting: Setting) -> Task:
    task = Task(workload.problem(setting.device, setting.in_cache), None, workload.precision)
    if setting.preallocated:
        task.outputs = tuple(map(torch.empty_like, examples_of(task.problem)))
    return task


def examples_of(problem: Problem) -> list[Any]:
    return list(as_tuple(problem.formula(dialects.torch_dialect(), *problem.inputs)))


def reference(problem: Problem) -> tuple[Any, ...]:
    """Eager's results with the 16-bit floats widened."""
    wide = [x.float() if x.is_floating_point() else x for x in problem.inputs]
    return as_tuple(problem.formula(dialects.torch_dialect(), *wide))


def is_close(actual: Any, expected: Any, dtype: Any, atol: float | None = None) -> bool:
    """Loose enough for peers that round each step to 16 bits; the tests check accuracy."""
    if actual.shape != expected.shape or not actual.is_contiguous():
        return False
    rtol = min(8 * torch.finfo(dtype).eps, 0.25) if dtype.is_floating_point else 0
    if atol is None:
        atol = rtol if dtype.is_floating_point else 1
    return bool(torch.allclose(actual.float(), expected.float(), rtol, atol))


def measure(workload: Workload, setting: Setting, contenders: list[str], bandwidth: float) -> Row:
    task = make_task(workload, setting)
    problem, device = task.problem, setting.device
    examples, expected = examples_of(problem), reference(problem)
    traffic = sum(tensor.nbytes for tensor in problem.inputs + examples)
    if setting.in_cache:
        bandwidth = copy_bandwidth(device, traffic)
    row = Row(workload.name, traffic / bandwidth * 1e6)
    row.target = workload.target if device == "cuda" else None
    if "compile" in contenders or "autotune" in contenders:
        torch.compiler.reset()  # It gives up on a function after a few compilations.

    for name in contenders:
        for output in task.outputs or ():
            output.fill_(-100)
        wait_for(None, device)
        try:
            call = CONTENDERS[name](task)
            returned = call()
        except NotImplementedError:
            continue
        wait_for(returned, device)
        results = task.outputs or [torch.from_dlpack(fw.asarray(x)) for x in as_tuple(returned)]
        if not all(
            is_close(result, truth, example.dtype, workload.atol)
            for result, truth, example in zip(results, expected, examples, strict=True)
        ):
            row.wrong.append(name)
        del returned, results
        row.microseconds[name] = seconds_per_call(call, device) * 1e6
    return row


# Forked workers find their first calls here.
_jobs: list[Callable[[], Any]] = []


def _compile_once(number: int) -> None:
    torch.compiler.reset()
    _jobs[number]()
    torch.cuda.empty_cache()


def warm_disk_caches(tasks: list[Callable[[], Task]], peers: list[str], device: str) -> None:
    def first_call(task: Callable[[], Task], contender: str) -> None:
        CONTENDERS[contender](task())()

    if compilers := [peer for peer in ("autotune", "compile") if peer in peers]:
        pairs = itertools.product(tasks, compilers + ["fusewise"] * (device == "cuda"))
        warm_in_parallel([functools.partial(first_call, *pair) for pair in pairs], device)


def warm_in_parallel(first_calls: list[Callable[[], Any]], device: str) -> None:
    """Compiles on all cores. It forks, so it must come first."""
    _jobs[:] = first_calls
    if not _jobs:
        return
    import torch._inductor.compile_fx
    import torch._inductor.cpu_vec_isa

    if device == "cpu" and not torch._inductor.cpu_vec_isa.pick_vec_isa():
        raise SystemExit("torch.compile finds no vector instructions here, so it is no fair peer.")
    with multiprocessing.get_context("fork").Pool(min(CORES, len(_jobs))) as pool:
        for _ in tqdm(
            pool.imap_unordered(_compile_once, range(len(_jobs))), "compiling", len(_jobs), False
        ):
            pass
    # The workers tuned their kernels on a busy GPU, so their choices must be made again.
    for choice in Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).rglob("*.best_config"):
        choice.unlink()


def run_workloads(
    workloads: list[Workload], setting: Setting, peers: list[str], bandwidth: float
) -> Iterator[Row]:
    progress = tqdm(workloads, setting.name, leave=False)
    for workload in progress:
        progress.set_postfix_str(workload.name)
        yield measure(workload, setting, ["fusewise", *peers], bandwidth)
