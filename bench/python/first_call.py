"""Prints, as JSON, the seconds that a new process takes for the first call of new expressions."""

import json
import sys
import time
from typing import Any

import numpy as np

import fusewise as fw


def chain(xp: Any, x: Any, steps: int, offset: float = 0.5) -> Any:
    """A different formula for each number of steps."""
    y = xp.tanh(x)
    for _ in range(steps):
        y = y * x + offset
    return y


def main(device: str) -> None:
    x = fw.asarray(np.linspace(0, 1, 2**16, dtype=np.float32), device=device)
    seconds = []
    for steps in range(6):
        start = time.perf_counter()
        fw.eval(chain(fw, x, steps))
        fw.synchronize(device)
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(sys.argv[1])
