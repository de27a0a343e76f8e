"""What torch's tensors need beyond DLPack. It is imported when the first of them arrives."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from fusewise._creation import asarray

# Its `_current_level` is negative unless forward-mode differentiation is on.
FORWARD_MODE = vars(torch.autograd.forward_ad)

# Quick calls, one of which is true whenever torch is recording operations.
SIGNS_OF_TRACING = (
    torch._C._len_torch_dispatch_stack,
    torch._C._len_torch_function_stack,
    torch._C._is_tracing,
)


def refuse_tracers() -> None:
    keys = torch._C._TorchDispatchModeKey
    if (
        torch._C._is_tracing()
        or torch._C._get_dispatch_mode(keys.FAKE) is not None
        or torch.fx.experimental.proxy_tensor.get_proxy_mode() is not None
    ):
        raise RuntimeError(
            "torch is tracing (make_fx, export, jit.trace or a FakeTensorMode), and would not "
            "record fusewise's kernels. Wrap the call in a torch.library.custom_op."
        )


def refuse_tangent(tensor: Any) -> None:
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(
            "asarray: the tensor has a forward-mode tangent, and fusewise records no gradients. "
            "Pass tensor.detach(), or call fusewise in a torch.autograd.Function."
        )


def check_type(kind: type[Any]) -> None:
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(
            f"asarray: {kind.__name__} is a tensor subclass with its own __torch_dispatch__, such "
            "as a fake tensor or a wrapper, so its memory does not hold its values. Pass a plain "
            "tensor."
        )


def _assign_whole(target: Any, value: Any) -> None:
    target[...] = value


_IN_PLACE: dict[str, Callable[..., object]] = {
    "add_": operator.iadd,
    "sub_": operator.isub,
    "mul_": operator.imul,
    "div_": operator.itruediv,
    "floor_divide_": operator.ifloordiv,
    "remainder_": operator.imod,
    "pow_": operator.ipow,
    "__iand__": operator.iand,
    "__ior__": operator.ior,
    "__ixor__": operator.ixor,
    "__ilshift__": operator.ilshift,
    "__irshift__": operator.irshift,
    "__setitem__": operator.setitem,
    "copy_": _assign_whole,
}


def dispatch(function: Any, arguments: tuple[Any, ...], keywords: object) -> Any:
    """Writes an expression to a torch tensor. For `t += e`, Python would bind `t` to `t + e`."""
    update = _IN_PLACE.get(getattr(function, "__name__", ""))
    if update is None or keywords or not isinstance(arguments[0], torch.Tensor):
        return NotImplemented
    try:
        update(asarray(arguments[0]), *arguments[1:])
    except TypeError as error:
        # torch takes a TypeError to mean that the operator is not implemented.
        raise RuntimeError(str(error)) from error
    return arguments[0]
