"""The workloads that hold a reduction, written as those of workloads.py are."""

import math
from functools import partial
from typing import Any

import torch

from workloads import Problem, Shape, Workload, normal

EPS = 1e-5


def softmax(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, out: Any = None) -> Any:
        return xp.softmax(x, out=out)

    return Problem([normal(shape, "bfloat16", device)], formula, atol=0)


def masked_softmax(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, scores: Any, mask: Any, out: Any = None) -> Any:
        return xp.softmax(xp.where(mask, scores * 0.125, -math.inf), out=out)

    mask = torch.ones(shape[1:], dtype=torch.bool, device=device).tril()
    return Problem([8 * normal(shape, "bfloat16", device), mask], formula, atol=0)


def rms_norm(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, residual: Any, weight: Any, out: Any = None) -> Any:
        return xp.rms_norm(x + residual, weight, EPS, out=out)

    inputs = [normal(each, "bfloat16", device) for each in (shape, shape, shape[1:])]
    return Problem(inputs, formula, atol=1e-3)


def layer_norm(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, weight: Any, bias: Any, out: Any = None) -> Any:
        return xp.layer_norm(x, weight, bias, EPS, out=out)

    inputs = [normal(each, "bfloat16", device) for each in (shape, shape[1:], shape[1:])]
    return Problem(inputs, formula)


def add_norm_fp8(shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, residual: Any, weight: Any, out: Any = None) -> Any:
        out_total, out_quantized, out_scale = out or (None, None, None)
        total = xp.add(x, residual, out=out_total)
        normed = xp.rms_norm(total, weight, EPS)
        scale = xp.multiply(xp.max(abs(normed), -1, keepdims=True), 1 / 448, out=out_scale)
        return total, xp.to_float8(normed / scale, out=out_quantized), scale

    inputs = [normal(each, "bfloat16", device) for each in (shape, shape, shape[1:])]
    return Problem(inputs, formula, atol=2**-9)


def total(dtype: str, axis: int, shape: Shape, device: str) -> Problem:
    def formula(xp: Any, x: Any, out: Any = None) -> Any:
        return xp.sum(x, axis, out=out)

    atol = math.sqrt(shape[axis]) * (1e-4 if dtype == "float32" else 2e-2)
    return Problem([normal(shape, dtype, device)], formula, atol=atol)


REDUCTIONS = [
    Workload("softmax", softmax, (4096, 50257), (2, 50257), 0.85),
    Workload("masked_softmax", masked_softmax, (48, 2048, 2048), (2, 224, 224), 0.85),
    Workload("rms_norm", rms_norm, (32768, 4096), (24, 4096), 0.97),
    Workload("layer_norm", layer_norm, (32768, 4096), (24, 4096), 0.97),
    Workload("add_norm_fp8", add_norm_fp8, (32768, 4096), (24, 4096), 0.97),
    Workload("sum_f32", partial(total, "float32", 0), (2**28,), (100_000,), 0.90),
    Workload("sum_bf16", partial(total, "bfloat16", 0), (2**28,), (100_000,), 0.90),
    Workload("rows_f32", partial(total, "float32", 1), (32768, 8192), (200, 512), 0.90),
    Workload("rows_bf16", partial(total, "bfloat16", 1), (32768, 8192), (200, 512), 0.90),
    Workload("columns_f32", partial(total, "float32", 0), (32768, 8192), (200, 512), 0.90),
    Workload("columns_bf16", partial(total, "bfloat16", 0), (32768, 8192), (200, 512), 0.90),
]
