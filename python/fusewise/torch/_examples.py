"""The fake values that tracing leaves on each node."""

from typing import Any

import torch
from torch.fx import Node

SYMBOLIC = (torch.SymInt, torch.SymBool, torch.SymFloat)


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def tensors_in(example: Any) -> list[torch.Tensor]:
    if isinstance(example, list | tuple):
        return [tensor for item in example for tensor in tensors_in(item)]
    return [example] if isinstance(example, torch.Tensor) else []


def concrete(value: Any) -> Any:
    """The value that a number, or a shape, had during tracing. Asking for it adds no guard."""
    if isinstance(value, list | tuple):
        return [concrete(item) for item in value]
    if not isinstance(value, SYMBOLIC):
        return value
    if value.node.hint is None:
        raise NotImplementedError("a size depends on the data")
    return value.node.hint


def axis_order(x: torch.Tensor) -> list[int]:
    """Its axes, from the outermost in memory to the innermost."""
    shape, strides = concrete(x.shape), concrete(x.stride())
    return sorted(range(x.dim()), key=lambda axis: (-strides[axis], shape[axis] == 1))


def dense_strides(shape: list[int], order: list[int]) -> list[int]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return strides


def is_dense(x: torch.Tensor) -> bool:
    shape, strides = concrete(x.shape), concrete(x.stride())
    dense = dense_strides(shape, axis_order(x))
    return 0 in shape or (
        concrete(x.storage_offset()) == 0
        and all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))
    )


def byte_count(example: Any) -> int:
    """0 where it depends on the data."""
    sizes = [(x.numel(), x.element_size()) for x in tensors_in(example)]
    return sum((n.node.hint or 0 if isinstance(n, SYMBOLIC) else n) * size for n, size in sizes)
