"""The standard workloads: formulas of the corpus at fixed extents, with targets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from corpus import FORMULAS
from corpus.formula import Extents

Shape = tuple[int, ...]


@dataclass
class Problem:
    inputs: list[Any]
    # formula(dialect, *inputs, out=None) gives an array, or a tuple of them.
    formula: Callable[..., Any]
    # One expression for each output, over the inputs a, b, ..., the outputs y0, y1, ... and
    # `constants`. numexpr has no 16-bit floats, so some workloads have none.
    numexpr: tuple[str, ...] = ()
    constants: dict[str, float] = field(default_factory=dict)


@dataclass
class Workload:
    name: str
    # The share of the floor's speed to reach on the GPU, which runs the formula's sample.
    target: float
    # The extents that differ from those for a CPU's cache.
    cached: Extents
    # These default to the workload's name, and to the formula's first dtype.
    formula: str | None = None
    dtype: str | None = None
    precision: str = "reproducible"
    numexpr: tuple[str, ...] = ()
    constants: dict[str, float] = field(default_factory=dict)
    # The check's absolute tolerance, where the outputs' scale is far from 1.
    atol: float | None = None

    def problem(self, device: str, in_cache: bool) -> Problem:
        formula = FORMULAS[self.formula or self.name]
        extents = dict(formula.sample or {})
        if in_cache:
            extents |= self.cached
        elif device == "cpu":
            extents[next(iter(extents))] //= 4
        inputs = formula.tensors(extents, self.dtype or formula.dtypes[0], device)
        return Problem(inputs, formula.function, self.numexpr, self.constants)


def normal(shape: Shape, dtype: str, device: str) -> Any:
    return torch.randn(shape, dtype=getattr(torch, dtype), device=device)


FLAT, ROWS, MATRIX = {"n": 100_000}, {"tokens": 24}, {"n": 200, "m": 512}
IMAGE = {"batch": 1, "channels": 32}

WORKLOADS = [
    Workload("relu", 0.98, FLAT, numexpr=("maximum(a, zero)",), constants={"zero": 0}),
    Workload(
        "op_tensor",
        0.98,
        IMAGE,
        numexpr=("maximum(alpha * a, beta * b) + gamma * c",),
        constants={"alpha": 1.5, "beta": 0.5, "gamma": 0.25},
    ),
    Workload("swiglu", 0.98, {"tokens": 8}),
    Workload("bias_gelu", 0.98, ROWS),
    Workload("gelu", 0.90, FLAT),
    Workload("gelu_fast", 0.98, FLAT, "gelu", precision="fast"),
    Workload(
        "adam",
        0.98,
        FLAT,
        numexpr=("b1 * c + r1 * b", "b2 * d + r2 * b * b", "a - rate * y0 / (sqrt(y1) + eps)"),
        constants={"b1": 0.9, "r1": 0.1, "b2": 0.999, "r2": 0.001, "rate": 0.01, "eps": 1e-8},
    ),
    Workload(
        "requantize",
        0.98,
        ROWS,
        numexpr=("round(minimum(maximum(a * b, zero), top))",),
        constants={"zero": 0, "top": 127},
    ),
    Workload("misaligned", 0.98, FLAT),
    Workload("transpose", 0.92, {"n": 315, "m": 317}),
    Workload("nchw_nhwc", 0.96, IMAGE),
    Workload("image", 0.95, {"batch": 1, "side": 46}),
]

REDUCTIONS = [
    Workload("softmax", 0.85, {"tokens": 2}, atol=0),
    Workload("masked_softmax", 0.85, {"batch": 2, "length": 224}, atol=0),
    Workload("rms_norm", 0.97, ROWS, atol=1e-3),
    Workload("layer_norm", 0.97, ROWS),
    Workload("add_norm_fp8", 0.97, ROWS, atol=2**-9),
    Workload("sum_f32", 0.90, FLAT, "total", "float32", atol=0.03),
    Workload("sum_bf16", 0.90, FLAT, "total", atol=6),
    Workload("rows_f32", 0.90, MATRIX, "row_sums", "float32", atol=0.002),
    Workload("rows_bf16", 0.90, MATRIX, "row_sums", atol=0.4),
    Workload("columns_f32", 0.90, MATRIX, "column_sums", "float32", atol=0.002),
    Workload("columns_bf16", 0.90, MATRIX, "column_sums", atol=0.4),
]
