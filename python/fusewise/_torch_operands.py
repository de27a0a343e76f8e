"""The tensors and numbers among some arguments, and their types while torch is tracing."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from fusewise import _core

OPERAND, CONSTANT, SEQUENCE, MAPPING, SLICE = range(5)
_NUMBERS = (int, float, complex, torch.SymInt, torch.SymFloat)
# Made-up addresses are this far apart, so that the tensors at them do not overlap.
_SPACING, _ADDRESSES = 1 << 40, 1 << 18
_placeholders = itertools.count()


def flatten(value: Any, tokens: list[Any], operands: list[Any]) -> None:
    """Tensors and numbers are operands. The tokens describe the rest, in prefix order."""
    if isinstance(value, (torch.Tensor, *_NUMBERS)) and not isinstance(value, bool):
        tokens.append(OPERAND)
        operands.append(value)
    elif isinstance(value, (list, tuple)):
        tokens.extend([SEQUENCE, type(value), len(value)])
        for item in value:
            flatten(item, tokens, operands)
    elif isinstance(value, dict):
        tokens.extend([MAPPING, len(value)])
        for name, item in value.items():
            tokens.append(name)
            flatten(item, tokens, operands)
    elif isinstance(value, slice):
        tokens.append(SLICE)
        flatten((value.start, value.stop, value.step), tokens, operands)
    else:
        tokens.extend([CONSTANT, value])


def unflatten(tokens: Iterable[Any], operands: Iterable[Any]) -> Any:
    return _unflatten(iter(tokens), iter(operands))


def _unflatten(tokens: Iterator[Any], operands: Iterator[Any]) -> Any:
    role = next(tokens)
    if role == SEQUENCE:
        kind, length = next(tokens), next(tokens)
        return getattr(kind, "_make", kind)([_unflatten(tokens, operands) for _ in range(length)])
    if role == MAPPING:
        return {next(tokens): _unflatten(tokens, operands) for _ in range(next(tokens))}
    if role == SLICE:
        return slice(*_unflatten(tokens, operands))
    return next(operands if role == OPERAND else tokens)


def hint_of(number: Any) -> Any:
    """The present value of a symbolic number, without making torch assume that it stays."""
    if not isinstance(number, torch.SymInt | torch.SymFloat):
        return number
    hint = number.node.hint
    if hint is None:
        raise ValueError("fuse: an extent or an integer depends on data that torch has not seen.")
    return int(hint) if isinstance(number, torch.SymInt) else float(hint)


class Layout(NamedTuple):
    """All that a dense tensor's type has but its shape."""

    dtype: Any
    device: Any
    # From the innermost.
    axes: tuple[int, ...]

    @staticmethod
    def of(dtype: Any, device: Any, strides: Sequence[int]) -> "Layout":
        axes = sorted(range(len(strides)), key=lambda axis: (strides[axis], -axis))
        return Layout(dtype, device, tuple(axes))

    def strides(self, shape: Sequence[Any]) -> list[Any]:
        strides, size = [1] * len(shape), 1
        for axis in self.axes:
            strides[axis] = size
            size = size * torch.sym_max(shape[axis], 1)
        return strides

    def allocator(self, shape: Sequence[Any]) -> Callable[[], Any]:
        return functools.partial(
            torch.empty_strided, shape, self.strides(shape), dtype=self.dtype, device=self.device
        )

    def placeholder(self, shape: Sequence[int]) -> _core.Tensor:
        """A tensor for a trace, which never reads its examples. It overlaps no other."""
        address = (next(_placeholders) % _ADDRESSES + 1) * _SPACING
        return _core.wrap(address, shape, self.dtype, self.device, strides=self.strides(shape))


def layout_of(tensor: Any) -> Layout:
    return Layout.of(tensor.dtype, tensor.device, [hint_of(each) for each in tensor.stride()])


def placeholder_of(tensor: Any) -> _core.Tensor:
    with torch._C.DisableTorchFunction():
        return layout_of(tensor).placeholder([hint_of(extent) for extent in tensor.shape])


def placed_alike(tensors: Sequence[Any]) -> list[_core.Tensor]:
    """Placeholders that share elements as these tensors do, real or fake."""
    storages: dict[int, int] = {}

    def place(tensor: Any) -> _core.Tensor:
        number = storages.setdefault(tensor.untyped_storage()._cdata, len(storages) + 1)
        address = number * _SPACING + hint_of(tensor.storage_offset()) * tensor.element_size()
        shape, strides = ([*map(hint_of, each)] for each in (tensor.shape, tensor.stride()))
        return _core.wrap(address, shape, tensor.dtype, tensor.device, strides=strides)

    return [*map(place, tensors)]
