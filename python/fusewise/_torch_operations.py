"""torch's own operations in the body of a fused function, such as `self.table[:length]`.

A trace notes them without running them, and they are then replayed into torch's graph.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree

from fusewise import _core
from fusewise._torch_operands import flatten, hint_of, unflatten

_PROPERTIES = ("shape", "dtype", "device", "ndim", "is_cuda", "requires_grad")
_DESCRIPTIONS = (
    *(getattr(torch.Tensor, name).__get__ for name in _PROPERTIES),
    *(torch.Tensor.size, torch.Tensor.dim, torch.Tensor.numel),
)


class Operation(NamedTuple):
    function: Any
    tokens: list[Any]
    # A tensor is its number, and an integer is None, since it may follow from a shape.
    operands: list[Any]
    # The numbers of the tensors that it gives.
    results: list[int]


@functools.cache
def _fake_mode() -> Any:
    return torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)


def _fake_like(tensor: Any) -> Any:
    shape, strides = ([hint_of(x) for x in own] for own in (tensor.shape, tensor.stride()))
    return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=tensor.device)


def _tensors_in(results: Any) -> list[Any]:
    return [leaf for leaf in _pytree.tree_leaves(results) if torch.is_tensor(leaf)]


class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.integers: list[int] = []
        # By their numbers, the tensors that no operation has made.
        self.outside: dict[int, Any] = {}
        self._numbers: dict[int, tuple[int, Any]] = {}

    def number(self, tensor: Any, is_new: bool = False) -> int:
        if id(tensor) not in self._numbers:
            if not is_new:
                self.outside[len(self._numbers)] = tensor
            self._numbers[id(tensor)] = len(self._numbers), tensor
        return self._numbers[id(tensor)][0]

    def _note(self, operand: Any) -> Any:
        if torch.is_tensor(operand):
            return self.number(operand)
        if isinstance(operand, int | torch.SymInt):
            self.integers.append(int(operand))
            return None
        return operand

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if any(issubclass(kind, _core.Expr) for kind in types):
            return NotImplemented
        if function in _DESCRIPTIONS:
            return function(*args, **kwargs or {})
        tokens: list[Any] = []
        operands: list[Any] = []
        flatten((args, kwargs or {}), tokens, operands)
        noted = [self._note(operand) for operand in operands]
        with torch.utils._python_dispatch._disable_current_modes(), _fake_mode():
            fakes = [
                _fake_like(x) if torch.is_tensor(x) and own in self.outside else x
                for x, own in zip(operands, noted, strict=True)
            ]
            own_args, own_kwargs = unflatten(tokens, fakes)
            results = function(*own_args, **own_kwargs)
        if args and results is own_args[0]:
            results = args[0]  # `self.count += 1` must not store a fake tensor.
        numbers = [self.number(tensor, is_new=True) for tensor in _tensors_in(results)]
        self.operations.append(Operation(function, tokens, noted, numbers))
        return results


def replay(
    operations: Sequence[Operation], integers: Iterable[Any], tensors: dict[int, Any]
) -> None:
    """Adds their results to `tensors`, which has those from outside."""
    rest = iter(integers)
    for function, tokens, noted, numbers in operations:
        operands = [next(rest) if x is None else tensors[x] if type(x) is int else x for x in noted]
        args, kwargs = unflatten(tokens, operands)
        tensors.update(zip(numbers, _tensors_in(function(*args, **kwargs)), strict=True))
