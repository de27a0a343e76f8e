"""Keeps whole the operators that autograd would take apart before any back end sees them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from fusewise.torch._attention import scaled_dot_product_attention
from fusewise.torch._cross_entropy import cross_entropy_loss
from fusewise.torch._examples import tensors_in
from fusewise.torch._operators.table import aten

_KEY = torch._C.DispatchKey.CompositeImplicitAutograd

# Each returns NotImplemented for the calls that it leaves to torch's own formula.
_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: scaled_dot_product_attention,
    aten.cross_entropy_loss.default: cross_entropy_loss,
}


def _is_ordinary(args: tuple[Any, ...]) -> bool:
    """Whether no size depends on the data, and nothing but reverse mode differentiates the call."""
    return not (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or free_unbacked_symbols(tensors_in(args))
    )


@contextlib.contextmanager
def _replaced(operator: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = replacement(*args, **kwargs) if _is_ordinary(args) else NotImplemented
        return operator._op_dk(_KEY, *args, **kwargs) if result is NotImplemented else result

    try:
        with mock.patch.dict(operator.py_kernels, {_KEY: kernel}):
            operator._dispatch_cache.clear()
            yield
    finally:
        operator._dispatch_cache.clear()


@contextlib.contextmanager
def keeping_composites() -> Iterator[None]:
    """It affects only Python's dispatcher, which tracing uses and eager mode does not."""
    with contextlib.ExitStack() as stack:
        for operator, replacement in _REPLACEMENTS.items():
            stack.enter_context(_replaced(operator, replacement))
        yield
