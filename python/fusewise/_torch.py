"""What torch's tensors need beyond DLPack. It is imported when the first of them arrives."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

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


def has_tracer() -> bool:
    """Whether one of the modes that are on records operations, or has no real tensors."""
    if torch._C._is_tracing():
        raise RuntimeError(
            "torch.jit is tracing, and would not record fusewise's kernels. Use torch.compile."
        )
    keys = torch._C._TorchDispatchModeKey
    return (
        torch._C._get_dispatch_mode(keys.FAKE) is not None
        or torch._C._get_dispatch_mode(keys.FUNCTIONAL) is not None
        or torch.fx.experimental.proxy_tensor.get_proxy_mode() is not None
    )


def refuse_tangent(tensor: Any) -> None:
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(
            "asarray: the tensor has a forward-mode tangent, and fusewise has only reverse mode. "
            "Pass tensor.detach(), or call fusewise in a torch.autograd.Function."
        )


def refuse_transformed(tensor: Any) -> None:
    functorch = torch._C._functorch
    if functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(tensor):
        raise RuntimeError(
            "fuse: the tensor is a wrapper of torch.func's or of batched gradients, and has no "
            "memory. Use torch.autograd.grad, with one cotangent at a time."
        )


def refuse_type(kind: type[Any]) -> NoReturn:
    raise TypeError(
        f"asarray: {kind.__name__} is a tensor subclass with its own __torch_dispatch__, such "
        "as a fake tensor or a wrapper, so its memory does not hold its values. Pass a plain "
        "tensor."
    )


def is_fake(kind: type[Any]) -> bool:
    """Whether torch traces with this type of tensor. Raises for any other without memory."""
    if kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        return False
    if not kind.__module__.startswith("torch._subclasses."):
        refuse_type(kind)
    return True


def resolve(tensor: Any) -> Any:
    """A dense tensor whose memory holds the values."""
    if tensor._is_zerotensor():
        return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
    return tensor.to_dense().resolve_conj().resolve_neg()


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
