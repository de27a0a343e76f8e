"""Every unary function of the catalogue on float32: large on the GPU, in cache on one CPU core."""

import functools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import torch
from tqdm import tqdm

import fusewise as fw
from throughput import Row
from timing import CORES, copy_bandwidth, seconds_per_call

SIZES = {"cuda": 2**27, "cpu": 2**16}
DOMAINS = {
    **dict.fromkeys(("asin", "acos", "atanh", "erfinv"), (-0.999, 0.999)),
    **dict.fromkeys(("erfcinv", "ndtri"), (0.001, 0.999)),
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "acosh"), (1.001, 100.0)),
}
TORCH_NAMES = {
    "hard_sigmoid": "hardsigmoid",
    "hard_swish": "hardswish",
    "log_sigmoid": "logsigmoid",
}


def eager_function(name: str) -> Callable[[Any], Any] | None:
    if name == "gelu_tanh":
        return functools.partial(torch.nn.functional.gelu, approximate="tanh")
    if name in ("positive", "conj", "real", "imag"):
        return None  # torch makes a view.
    name = TORCH_NAMES.get(name, name)
    homes = (torch, torch.nn.functional, torch.special)
    return next((getattr(home, name) for home in homes if hasattr(home, name)), None)


def use_one_thread() -> None:
    os.environ["FUSEWISE_THREADS"] = "1"
    torch.set_num_threads(1)


def run_functions(device: str, bandwidth: float) -> list[Row]:
    if device == "cuda":
        return sweep(device, bandwidth)
    # A process fixes its number of threads at its first kernel.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_one_thread) as process:
        return process.submit(sweep, device).result()


def sweep(device: str, bandwidth: float | None = None) -> list[Row]:
    """Both libraries allocate their results, as some of torch's functions take no `out`."""
    x = torch.empty(SIZES[device], device=device)
    shared = fw.asarray(x)
    names = [
        operation.name
        for operation in fw.operations()
        if operation.arity - (operation.default_parameter is not None) == 1
        and fw.supports(operation.name, fw.float32)
    ]
    with ThreadPoolExecutor(CORES) as threads:
        plans = list(threads.map(lambda name: fw.prepare(getattr(fw, name), shared), names))
    bandwidth = bandwidth or copy_bandwidth(device, 2 * x.nbytes)

    rows = []
    for name, plan in zip(tqdm(names, "functions", leave=False), plans, strict=True):
        x.uniform_(*DOMAINS.get(name, (-6, 6)))
        calls: dict[str, Callable[[], Any]] = {"fusewise": functools.partial(plan.run, shared)}
        result = torch.from_dlpack(calls["fusewise"]())
        traffic = result.nbytes + fw.explain(getattr(fw, name)(shared)).kernels[0].bytes_read
        row = Row(name, traffic / bandwidth * 1e6, 0.95 if device == "cuda" else None)
        if eager := eager_function(name):
            calls["eager"] = functools.partial(eager, x)
            if not torch.allclose(result.float(), eager(x).float(), rtol=1e-5, atol=1e-5):
                row.wrong.append("fusewise")
        for contender, call in calls.items():
            row.microseconds[contender] = seconds_per_call(call, device, 0.004) * 1e6
        rows.append(row)
    return rows
