"""One way to time everything: the wall clock around a batch of calls and the wait for them."""

import math
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

CORES = len(os.sched_getaffinity(0))


def best_device() -> str:
    # This count does not initialise CUDA, so the process can still fork.
    return "cuda" if torch.cuda.device_count() else "cpu"


def wait_for(result: Any, device: str) -> None:
    for array in result if isinstance(result, tuple) else (result,):
        if hasattr(array, "block_until_ready"):
            array.block_until_ready()
    if device == "cuda":
        torch.cuda.synchronize()


def time_batch(call: Callable[[], Any], count: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(count - 1):
        call()
    wait_for(call(), device)
    return (time.perf_counter() - start) / count


def calls_in_batch(call: Callable[[], Any], device: str, batch_seconds: float) -> int:
    wait_for(None, device)
    count = 1
    while (estimate := time_batch(call, count, device)) * count < batch_seconds / 4:
        count *= 4
    return math.ceil(batch_seconds / estimate)


def seconds_per_call(
    call: Callable[[], Any], device: str, batch_seconds: float = 0.01, batches: int = 5
) -> float:
    """The median over batches. `call` must have run before."""
    if device == "cpu":
        time.sleep(0.02)  # The last contender's threads spin for a while before they sleep.
    count = calls_in_batch(call, device, batch_seconds)
    return statistics.median(time_batch(call, count, device) for _ in range(batches))


def seconds_in_turns(
    calls: dict[str, Callable[[], Any]], device: str, least_calls: int = 1
) -> dict[str, float]:
    """Medians over rounds in which each call gets a batch. Matrix products heat a chip until its
    clock drops, so none may always go first.
    """
    on_gpu = device == "cuda"
    counts = {
        name: max(calls_in_batch(call, device, 0.004 if on_gpu else 0.1), least_calls)
        for name, call in calls.items()
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(7):
        for name, call in calls.items():
            if not on_gpu:
                time.sleep(0.15)  # The threads of NumPy's BLAS spin this long before they sleep.
            seconds[name].append(time_batch(call, counts[name], device))
    return {name: statistics.median(each) for name, each in seconds.items()}


def copy_bandwidth(device: str, traffic: int = 2**31) -> float:
    """Bytes read plus bytes written each second, by the fastest copy that moves `traffic` bytes."""
    source = torch.empty(traffic // 8, dtype=torch.int32, device=device)
    fill_by_repeating(source, torch.randint(2**31 - 1, (100_003,), device=device))
    target = source.clone()
    seconds = [seconds_per_call(lambda: target.copy_(source), device)]
    if device == "cpu":
        whole = target.numpy(), source.numpy()
        parts = [np.array_split(array, CORES) for array in whole]
        with ThreadPoolExecutor(CORES) as threads:
            seconds.append(seconds_per_call(lambda: np.copyto(*whole), device))
            seconds.append(seconds_per_call(lambda: list(threads.map(np.copyto, *parts)), device))
    return traffic / min(seconds)


def fill_by_repeating(target: Any, block: Any) -> None:
    """Fills a vector at the speed of a copy. A block of prime length still shows wrong indexing."""
    block = block.to(target.dtype)
    whole = len(target) // len(block) * len(block)
    target[:whole].view(-1, len(block)).copy_(block)
    target[whole:].copy_(block[: len(target) - whole])
