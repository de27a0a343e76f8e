"""Compares the torch.compile back end with eager mode on PyTorch's own samples for each operator.

It checks values, dtypes, strides and gradients, and fails if any differ.
"""

import argparse
import fnmatch
import itertools
import multiprocessing
import os
import sys
from collections import defaultdict
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import torch

from fusewise.torch._operators.table import RULES
from op_db_trials import OP_INFOS, Settings, Tally, Trial

DTYPES = ["float32", "bfloat16", "int64", "bool", "complex64"]
OUTCOMES = {
    "wholly": "agree, wholly in fusewise",
    "partly": "agree, in a graph that is partly in ATen",
    "in ATen": "agree, in a graph that is wholly in ATen",
    "untraceable": "fail with the back end aot_eager too",
    "mismatched": "differ",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="OpInfos, with wildcards")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--limit", type=int, help="the most samples for each OpInfo and dtype")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true", help="trace with symbolic sizes")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    return parser.parse_args()


def run(name: str, dtype: str, settings: Settings) -> Tally:
    tally = Trial(name, dtype, settings).run()
    for mismatch in tally.mismatches:
        print(mismatch, flush=True)
    return tally


def start_workers(count: int) -> Executor:
    """A new process takes seconds to import the samples, so a single worker is a thread."""
    if count == 1:
        return ThreadPoolExecutor(1)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def report(total: Tally, op_infos: int) -> None:
    reasons = defaultdict(set)
    for operator, reason in total.fallbacks:
        reasons[reason[:100]].add(operator.removeprefix("aten.").removesuffix(".default"))
    for reason, operators in sorted(reasons.items()):
        print(f"Left to ATen ({reason}):", *sorted(operators))
    unreached = sorted(set(map(str, RULES)) - total.reached)
    print(f"\n{len(unreached)} of the table's {len(RULES)} operators were not reached:", *unreached)
    print(f"\nPyTorch {torch.__version__}: {total.samples.total()} samples of {op_infos} OpInfos")
    for outcome, meaning in OUTCOMES.items():
        print(f"{total.samples[outcome]:7} {meaning}")


def main() -> None:
    options = parse_arguments()
    settings = Settings(options.device, options.limit, options.seed, options.dynamic)
    names = [x for x in OP_INFOS if any(fnmatch.fnmatchcase(x, p) for p in options.names)]
    trials = list(itertools.product(names, options.dtypes))
    total, sampled = Tally(), set()
    with start_workers(options.workers) as pool:
        futures = [pool.submit(run, name, dtype, settings) for name, dtype in trials]
        for done, ((name, dtype), future) in enumerate(zip(trials, futures, strict=True)):
            if error := future.exception():
                total.mismatches.append(name)
                print(f"{name} {dtype} could not be compared: {error!r}", flush=True)
                continue
            total.add(future.result())
            sampled |= {name} if future.result().samples else set()
            if done % 100 == 99:
                print(f"{done + 1} of {len(trials)}", file=sys.stderr, flush=True)
    report(total, len(sampled))
    sys.exit(bool(total.mismatches))


if __name__ == "__main__":
    main()
