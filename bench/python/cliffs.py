"""Finds the layouts on which fusewise is furthest from memory speed, beside PyTorch eager.

An operand reads as `dtype(shape)@misalignment[slices].permute(axes)`, a view of a dense array.
The floor counts every sector (GPU) or cache line (CPU) that holds an element, at copy bandwidth.
"""

import argparse
import functools
import statistics
import sys
import textwrap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import fusewise as fw
from cliff_cases import SPREAD, Case, Operand, make_case
from report import RESULTS, write_json
from timing import CORES, best_device, copy_bandwidth, fill_by_repeating, seconds_per_call

SECTOR_BYTES = {"cuda": 32, "cpu": 64}
MEGABYTES = {"cuda": 600, "cpu": 200}
ALIGNMENT = 4096

# For each formula, fusewise's form and the single kernel that eager has for it.
FORMS: dict[str, tuple[Callable[..., fw.Expr], Callable[..., Any]]] = {
    "a": (lambda a: a, lambda a, out: out.copy_(a)),
    "relu(a)": (fw.relu, lambda a, out: torch.clamp_min(a, 0, out=out)),
    "a + b": (fw.add, torch.add),
    "a * b": (fw.multiply, torch.mul),
    "maximum(a, b)": (fw.maximum, torch.maximum),
    "a * b + c": (lambda a, b, c: a * b + c, lambda a, b, c, out: torch.addcmul(c, a, b, out=out)),
}


@dataclass
class Result:
    number: int
    case: str
    skeletons: list[str]
    is_correct: bool
    floor_us: float
    fusewise_us: float
    eager_us: float

    @property
    def share(self) -> float:
        return self.floor_us / self.fusewise_us

    @property
    def speedup(self) -> float:
        return self.eager_us / self.fusewise_us

    def __str__(self) -> str:
        verdict = "" if self.is_correct else ", WRONG RESULT"
        heading = (
            f"case {self.number}: {self.share:.0%} of the floor ({self.fusewise_us:.0f} µs), "
            f"eager {self.floor_us / self.eager_us:.0%}{verdict}"
        )
        return heading + "\n" + textwrap.indent("\n".join([self.case, *self.skeletons]), "    ")


class Trial:
    """A case laid out in the pool of memory that all cases share."""

    def __init__(self, case: Case, pool: Any) -> None:
        self.case = case
        self.arrays = []
        # Eager writes to an output of its own.
        for operand in (*case.operands, case.output):
            elements = pool[: operand.span].view(getattr(torch, operand.dtype))
            self.arrays.append(elements[operand.misalignment :].view(operand.array_shape))
            pool = pool[-(-operand.span // ALIGNMENT) * ALIGNMENT :]
        *self.inputs, self.out = [
            fw.permute_dims(fw.asarray(array)[operand.slices], operand.axes)
            for array, operand in zip(self.arrays, case.operands, strict=False)
        ]
        self.formula, self.eager_kernel = FORMS[case.formula]

    def compile(self) -> Callable[[], Any]:
        plan = fw.prepare(self.formula, *self.inputs, out=self.out)
        return lambda: plan.run(*self.inputs, out=self.out)

    def eager(self) -> Callable[[], Any]:
        views = map(eager_view, self.arrays, self.case.inputs)
        inputs, out = list(views), self.arrays[-1].permute(self.case.output.axes)
        return lambda: self.eager_kernel(*[view() for view in inputs], out=out)

    def measure(self, ours: Callable[[], Any], device: str, bandwidth: float) -> Result:
        # Small whole numbers give exact results in every dtype, so the check is for equality.
        for array in self.arrays[:-2]:
            fill_by_repeating(array.view(-1), torch.randint(11, (100_003,), device=device))
        self.arrays[-2].fill_(127)
        eager = self.eager()
        ours()
        eager()
        is_correct = torch.equal(*self.arrays[-2:])

        touched = sum(operand.bytes_touched(SECTOR_BYTES[device]) for operand in self.case.operands)
        kernels = fw.explain(self.formula(*self.inputs), out=self.out).kernels
        return Result(
            self.case.number,
            str(self.case),
            [f"{kernel.skeleton}; loops {kernel.loops}" for kernel in kernels],
            is_correct,
            floor_us=touched / bandwidth * 1e6,
            fusewise_us=seconds_per_call(ours, device, 0.004, batches=3) * 1e6,
            eager_us=seconds_per_call(eager, device, 0.004, batches=3) * 1e6,
        )


def eager_view(array: Any, operand: Operand) -> Callable[[], Any]:
    """torch has no negative strides, so each call must copy a reversed operand."""
    reversed_axes = [axis for axis, part in enumerate(operand.slices) if part.step == -1]
    forward = array[tuple(slice(None) if part.step == -1 else part for part in operand.slices)]
    if reversed_axes:
        return lambda: forward.flip(reversed_axes).permute(operand.axes)
    view = forward.permute(operand.axes)
    return lambda: view


def summarise(results: list[Result], worst: int) -> str:
    by_share = sorted(results, key=lambda result: (result.is_correct, result.share))
    slower = [result for result in by_share if result.speedup < 1 / 1.05]
    shares = [result.share for result in results]
    eager_shares = [result.floor_us / result.eager_us for result in results]
    wrong = [result.number for result in results if not result.is_correct]
    return "\n".join(
        [
            *map(str, reversed(by_share[:worst])),
            "",
            f"Share of the floor over {len(results)} cases: "
            f"median {statistics.median(shares):.0%}, worst {min(shares):.0%}; "
            f"eager's median {statistics.median(eager_shares):.0%}, worst {min(eager_shares):.0%}.",
            f"More than 5% slower than eager: {[result.number for result in slower] or 'none'}.",
            f"Wrong results: {wrong or 'none'}.",
        ]
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default=best_device())
    parser.add_argument("--cases", type=int, default=200, help="how many to run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", metavar="CASE", help="run these alone")
    parser.add_argument("--megabytes", type=int, help=f"traffic of a case; by default {MEGABYTES}")
    parser.add_argument("--worst", type=int, default=10, help="how many cases to print")
    parser.add_argument("--output", type=Path, default=RESULTS, help="the folder for the JSON")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    device, seed = arguments.device, arguments.seed
    megabytes = arguments.megabytes or MEGABYTES[device]
    traffic = megabytes * 10**6
    progress = functools.partial(tqdm, leave=False, mininterval=1)

    pool = torch.zeros(SPREAD * traffic + 8 * ALIGNMENT, dtype=torch.uint8, device=device)
    pool = pool[-pool.data_ptr() % ALIGNMENT :]
    numbers = arguments.only or range(arguments.cases)
    trials = [Trial(make_case(seed, number, traffic), pool) for number in numbers]
    with ThreadPoolExecutor(CORES) as threads:
        calls = list(progress(threads.map(Trial.compile, trials), "Compiling", len(trials)))
    bandwidth = copy_bandwidth(device)
    results = [
        trial.measure(call, device, bandwidth)
        for trial, call in zip(progress(trials, "Measuring"), calls, strict=True)
    ]

    print(summarise(results, arguments.worst))
    print(f"{fw.describe(device)}; a copy moves {bandwidth / 1e9:.0f} GB/s.")
    print(f"Repeat one with --device {device} --seed {seed} --megabytes {megabytes} --only CASE.")
    write_json(
        arguments.output / f"cliffs-{device}.json",
        {
            "device": fw.describe(device),
            "copy_bytes_per_second": bandwidth,
            "seed": seed,
            "megabytes": megabytes,
            "cases": [asdict(result) | {"share": result.share} for result in results],
        },
    )
    return 0 if all(result.is_correct for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
