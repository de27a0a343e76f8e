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
from typing import TypeVar

import torch
from tqdm import tqdm

import fusewise as fw
from cliff_cases import SPREAD, make_case
from cliff_reductions import FUNCTIONS, make_reduction
from cliff_trials import ALIGNMENT, ReductionTrial, Trial
from report import RESULTS, write_json
from timing import CORES, best_device, copy_bandwidth, seconds_per_call, time_batch, wait_for

SECTOR_BYTES = {"cuda": 32, "cpu": 64}
MEGABYTES = {"cuda": 600, "cpu": 200}
# How much slower than eager a case of each family may be.
MARGINS = {"elementwise": 0.05, "reductions": 0.10}

T = TypeVar("T")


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
            f"eager {self.floor_us / self.eager_us:.0%} ({self.eager_us:.0f} µs){verdict}"
        )
        return heading + "\n" + textwrap.indent("\n".join([self.case, *self.skeletons]), "    ")


def attempt(step: Callable[[Trial], T], trial: Trial) -> T | None:
    """One case that raises should not cost a long run its other results."""
    try:
        return step(trial)
    except Exception as error:
        tqdm.write(f"case {trial.case.number} FAILED: {trial.case}\n{error!r:.2000}")
        return None


def warm(trial: Trial) -> Trial:
    """Fills the kernel cache. The plan is not kept, since it holds its scratch memory."""
    trial.compile()
    return trial


def measure(trial: Trial, device: str, bandwidth: float) -> Result:
    ours, eager = trial.compile(), trial.eager()
    trial.fill(device)
    ours()
    eager()
    is_correct = trial.is_correct()

    our_seconds = seconds_per_call(ours, device, 0.004, batches=3)
    wait_for(None, device)
    eager_seconds = time_batch(eager, 1, device)
    if eager_seconds < max(0.02, 10 * our_seconds):  # Otherwise one call says enough.
        eager_seconds = seconds_per_call(eager, device, 0.004, batches=3)

    case = trial.case
    touched = sum(operand.bytes_touched(SECTOR_BYTES[device]) for operand in case.operands)
    kernels = fw.explain(trial.formula(*trial.inputs), out=trial.out).kernels
    return Result(
        case.number,
        str(case),
        [f"{kernel.skeleton}; loops {kernel.loops}" for kernel in kernels],
        is_correct,
        floor_us=touched / bandwidth * 1e6,
        fusewise_us=our_seconds * 1e6,
        eager_us=eager_seconds * 1e6,
    )


def summarise(results: list[Result], worst: int, margin: float) -> str:
    """The cases furthest from the floor, then those that lose to eager, with the worst last."""
    by_share = sorted(results, key=lambda result: (result.is_correct, result.share))
    by_speedup = sorted(results, key=lambda result: result.speedup)
    slower = [result for result in by_speedup if result.speedup < 1 / (1 + margin)]
    shown = slower[:worst] + [result for result in by_share[:worst] if result not in slower[:worst]]
    shares = [result.share for result in results]
    eager_shares = [result.floor_us / result.eager_us for result in results]
    wrong = [result.number for result in results if not result.is_correct]
    return "\n".join(
        [
            *map(str, reversed(shown)),
            "",
            f"Share of the floor over {len(results)} cases: "
            f"median {statistics.median(shares):.0%}, worst {min(shares):.0%}; "
            f"eager's median {statistics.median(eager_shares):.0%}, worst {min(eager_shares):.0%}.",
            f"More than {margin:.0%} slower than eager: "
            f"{[result.number for result in slower] or 'none'}.",
            f"Wrong results: {wrong or 'none'}.",
        ]
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default=best_device())
    parser.add_argument("--family", choices=MARGINS, default="elementwise")
    parser.add_argument(
        "--functions", nargs="+", choices=FUNCTIONS, default=FUNCTIONS, help="skip other reductions"
    )
    parser.add_argument("--cases", type=int, default=200, help="how many to run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", metavar="CASE", help="run these alone")
    parser.add_argument("--megabytes", type=int, help=f"traffic of a case; by default {MEGABYTES}")
    parser.add_argument(
        "--worst", type=int, default=10, help="how many cases to print, by each measure"
    )
    parser.add_argument("--output", type=Path, default=RESULTS, help="the folder for the JSON")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    device, family, seed = arguments.device, arguments.family, arguments.seed
    megabytes = arguments.megabytes or MEGABYTES[device]
    traffic = megabytes * 10**6
    progress = functools.partial(tqdm, leave=False, mininterval=1)

    pool = torch.zeros(SPREAD * traffic + 8 * ALIGNMENT, dtype=torch.uint8, device=device)
    pool = pool[-pool.data_ptr() % ALIGNMENT :]
    numbers = arguments.only or range(arguments.cases)
    trials: list[Trial]
    if family == "reductions":
        cases = [make_reduction(seed, number, traffic) for number in numbers]
        trials = [ReductionTrial(one, pool) for one in cases if one.formula in arguments.functions]
    else:
        trials = [Trial(make_case(seed, number, traffic), pool) for number in numbers]
    if not trials:
        raise SystemExit("No case is left to run.")
    with ThreadPoolExecutor(CORES) as threads:
        warmed = threads.map(functools.partial(attempt, warm), trials)
        compiled = list(filter(None, progress(warmed, "Compiling", len(trials))))
    description, bandwidth = fw.device_name(device), copy_bandwidth(device)
    step = functools.partial(measure, device=device, bandwidth=bandwidth)
    results = list(filter(None, (attempt(step, each) for each in progress(compiled, "Measuring"))))
    failed = sorted({trial.case.number for trial in trials} - {result.number for result in results})

    if results:
        print(summarise(results, arguments.worst, MARGINS[family]))
    print(f"Raised an error: {failed or 'none'}.")
    print(f"{description}; a copy moves {bandwidth / 1e9:.0f} GB/s.")
    options = f"--device {device} --family {family} --seed {seed} --megabytes {megabytes}"
    print(f"Repeat one with {options} --only CASE.")
    write_json(
        arguments.output / f"cliffs-{family}-{device}.json",
        {
            "device": description,
            "copy_bytes_per_second": bandwidth,
            "seed": seed,
            "megabytes": megabytes,
            "cases": [asdict(result) | {"share": result.share} for result in results],
        },
    )
    return 0 if not failed and all(result.is_correct for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
