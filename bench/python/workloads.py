"""The standard workloads. Each formula is written once, over the functions of dialects.py.

A formula's last operations pass on `out`, so that peers write straight into a given output.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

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
    # Judges one output, where comparing it with the formula's in higher precision cannot.
    check: Callable[[Any], bool] | None = None
    # The check's absolute tolerance, where the outputs' scale is far from 1.
    atol: float | None = None


@dataclass
class Workload:
    name: str
    build: Callable[[Shape, str], Problem]
    gpu_shape: Shape
    cached_shape: Shape
    # The share of the floor's speed to reach on the GPU.
    target: float
    precision: str = "reproducible"

    def problem(self, device: str, in_cache: bool) -> Problem:
        torch.manual_seed(0)
        if in_cache:
            return self.build(self.cached_shape, device)
        leading, *rest = self.gpu_shape
        return self.build((leading if device == "cuda" else leading // 4, *rest), device)


def normal(shape: Shape, dtype: str, device: str) -> Any:
    return torch.randn(shape, dtype=getattr(torch, dtype), device=device)


def relu(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, out: Any = None) -> Any:
        return xp.relu(x, out=out)

    return Problem([normal(shape, "float32", device)], formula, ("maximum(a, zero)",), {"zero": 0})


def op_tensor(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, a: Any, b: Any, c: Any, out: Any = None) -> Any:
        return xp.add(xp.maximum(1.5 * a, 0.5 * b), 0.25 * c, out=out)

    inputs = [normal(each, "float32", device) for each in (shape, (1, shape[1], 1, 1), shape)]
    scales = {"alpha": 1.5, "beta": 0.5, "gamma": 0.25}
    return Problem(inputs, formula, ("maximum(alpha * a, beta * b) + gamma * c",), scales)


def swiglu(shape: Shape, device: str) -> Problem:
    half = shape[1] // 2

    def formula(xp: Any, x: Any, out: Any = None) -> Any:
        return xp.multiply(xp.silu(x[:, :half]), x[:, half:], out=out)

    return Problem([normal(shape, "bfloat16", device)], formula)


def bias_gelu(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, bias: Any, residual: Any, out: Any = None) -> Any:
        return xp.add(xp.gelu(x + bias), residual, out=out)

    return Problem(
        [normal(each, "bfloat16", device) for each in (shape, shape[1:], shape)], formula
    )


def gelu(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, out: Any = None) -> Any:
        return xp.gelu(x, out=out)

    return Problem([normal(shape, "bfloat16", device)], formula)


def adam(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, p: Any, g: Any, m: Any, v: Any, out: Any = None) -> Any:
        out_m, out_v, out_p = out or (None, None, None)
        m = xp.add(0.9 * m, 0.1 * g, out=out_m)
        v = xp.add(0.999 * v, 0.001 * g * g, out=out_v)
        return m, v, xp.add(p, -0.01 * m / (xp.sqrt(v) + 1e-8), out=out_p)

    p, g, m, v = (normal(shape, "float32", device) for _ in range(4))
    return Problem(
        [p, g, m, v.abs() + 0.01],
        formula,
        ("b1 * c + r1 * b", "b2 * d + r2 * b * b", "a - rate * y0 / (sqrt(y1) + eps)"),
        {"b1": 0.9, "r1": 0.1, "b2": 0.999, "r2": 0.001, "rate": 0.01, "eps": 1e-8},
    )


def requantize(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, scale: Any, out: Any = None) -> Any:
        scaled = xp.cast(x, "float32") * scale
        return xp.cast(xp.round(xp.clip(scaled, 0, 127)), "int8", out=out)

    x = torch.randint(-30_000, 30_000, shape, dtype=torch.int32, device=device)
    scale = torch.rand(shape[1], device=device) / 200
    text = "round(minimum(maximum(a * b, zero), top))"
    return Problem([x, scale], formula, (text,), {"zero": 0, "top": 127})


def misaligned(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, a: Any, b: Any, out: Any = None) -> Any:
        return xp.add(a[1:-2], b[3:], out=out)

    return Problem([normal(shape, "float16", device) for _ in range(2)], formula)


def transpose(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, out: Any = None) -> Any:
        return xp.cast(xp.permute(x, (1, 0)), "float32", out=out)

    return Problem([normal(shape, "float32", device)], formula)


def nchw_nhwc(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, out: Any = None) -> Any:
        return xp.cast(xp.permute(x, (0, 2, 3, 1)), "float16", out=out)

    return Problem([normal(shape, "float16", device)], formula)


def image(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, mean: Any, scale: Any, out: Any = None) -> Any:
        # Given an output, torch.compile makes a temporary here; `--outputs new` spares it that.
        planes = xp.permute(x, (0, 3, 1, 2))
        return xp.cast((planes - mean[:, None, None]) * scale[:, None, None], "float16", out=out)

    pixels = torch.randint(256, shape, dtype=torch.uint8, device=device)
    mean = torch.tensor([123.7, 116.3, 103.5], device=device)
    return Problem([pixels, mean, 1 / torch.tensor([58.4, 57.1, 57.4], device=device)], formula)


WORKLOADS = [
    Workload("relu", relu, (2**27,), (100_000,), 0.98),
    Workload("op_tensor", op_tensor, (64, 256, 56, 56), (1, 32, 56, 56), 0.98),
    Workload("swiglu", swiglu, (8192, 22016), (8, 22016), 0.98),
    Workload("bias_gelu", bias_gelu, (32768, 4096), (24, 4096), 0.98),
    Workload("gelu", gelu, (2**28,), (100_000,), 0.90),
    Workload("gelu_fast", gelu, (2**28,), (100_000,), 0.98, precision="fast"),
    Workload("adam", adam, (2**25,), (100_000,), 0.98),
    Workload("requantize", requantize, (32768, 4096), (24, 4096), 0.98),
    Workload("misaligned", misaligned, (2**27,), (100_000,), 0.98),
    Workload("transpose", transpose, (8191, 8193), (315, 317), 0.92),
    Workload("nchw_nhwc", nchw_nhwc, (128, 256, 56, 56), (1, 32, 56, 56), 0.96),
    Workload("image", image, (1024, 224, 224, 3), (1, 184, 184, 3), 0.95),
]
