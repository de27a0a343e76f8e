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
    x = fw.asarray(np.linspace(0, 1, 2**22, dtype=np.float32).reshape(-1, 4096), device=device)
    formulas = {
        "element-wise": [chain(fw, x[0], steps) for steps in range(6)],
        "a sum of rows": [fw.sum(chain(fw, x, steps), 1) for steps in range(3)],
        "a sum of columns": [fw.sum(chain(fw, x, steps), 0) for steps in range(3)],
        "softmax": [fw.softmax(y) for y in (x * 2, x + 1, -x)],
        "rms_norm": [fw.rms_norm(y, (4096,)) for y in (x * 2, x + 1, -x)],
        "layer_norm": [fw.layer_norm(y, (4096,)) for y in (x * 2, x + 1, -x)],
    }

    def seconds(y: fw.Expr) -> float:
        start = time.perf_counter()
        fw.eval(y)
        fw.synchronize(device)
        return time.perf_counter() - start

    print(json.dumps({name: list(map(seconds, each)) for name, each in formulas.items()}))


if __name__ == "__main__":
    main(sys.argv[1])
