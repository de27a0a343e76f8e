"""The table of rules, each of which translates some ATen operators into expressions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

import fusewise as fw

aten, prims = torch.ops.aten, torch.ops.prims

DTYPES: dict[torch.dtype, fw.DType] = {
    getattr(torch, dtype.name): dtype for dtype in fw.all_dtypes() if dtype.bit_width >= 8
}


@dataclass(frozen=True, slots=True)
class Call:
    """What a rule knows beside its arguments. Shapes vary, so it takes those from them."""

    # The fake tensors in its `meta["val"]`, and in that of its arguments, have torch's dtypes.
    node: torch.fx.Node
    # Of the first result.
    dtype: fw.DType
    device: fw.Device
    precision: fw.Precision


@dataclass(frozen=True)
class Rule:
    """`translate` takes a `Call` and then the operator's arguments, with expressions for tensors.

    It returns an expression or a sequence of them, which are then converted to torch's dtypes. To
    leave a call to ATen, it raises.
    """

    translate: Callable[..., Any]
    # Whether 16-bit results need rounding, which they do unless they are elements of the operands.
    rounds: bool


RULES: dict[Any, Rule] = {}

Function = TypeVar("Function", bound=Callable[..., Any])


def _is_pure(overload: torch._ops.OpOverload) -> bool:
    """TorchScript adds overloads for numbers and lists, which the dispatcher does not know."""
    return not overload._schema.is_mutable and torch._C._dispatch_has_kernel(overload.name())


def overloads(operator: Any) -> list[Any]:
    """An operator stands for itself, and a name such as `aten.add` for all its pure overloads."""
    if not isinstance(operator, torch._ops.OpOverloadPacket):
        return [operator]
    found = (getattr(operator, name) for name in operator.overloads())
    return [overload for overload in found if _is_pure(overload)]


def translates(*operators: Any, rounds: bool = True) -> Callable[[Function], Function]:
    def register(translate: Function) -> Function:
        for operator in operators:
            RULES.update(dict.fromkeys(overloads(operator), Rule(translate, rounds)))
        return translate

    return register


def moves(*operators: Any) -> Callable[[Function], Function]:
    """`translates`, for operators that only move elements."""
    return translates(*operators, rounds=False)
