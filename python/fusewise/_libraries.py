"""What differs between array libraries. None is imported before one of its arrays arrives."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewise import _core, _numpy
from fusewise._core import Tensor, TensorSpec

_PER_THREAD_STREAM = 2


@dataclass(frozen=True)
class Adapter:
    name: str
    # Turns a result that we allocated into the library's type.
    adopt: Callable[[Tensor], Any] = lambda tensor: tensor
    # For a library that allocates its own results: a function that makes one of the given type.
    allocator: Callable[[TensorSpec], Callable[[], Any]] | None = None
    # The handle of the library's current stream on the GPU of this index.
    current_stream: Callable[[int], int] | None = None
    is_immutable: bool = False
    # Its arrays only stand for others while torch traces.
    is_fake: bool = False


def _require_whole_bytes(result: TensorSpec, library: str) -> None:
    if result.dtype.bit_width < 8:
        raise TypeError(
            f"fuse: {library} has no packed {result.dtype}. Pass a fusewise tensor as out."
        )


def torch_allocator(result: TensorSpec) -> Callable[[], Any]:
    import torch

    _require_whole_bytes(result, "torch")
    dtype, device = getattr(torch, result.dtype.name), torch.device(str(result.device))
    shape, strides, empty = result.shape, result.strides, torch.empty_strided
    return lambda: empty(shape, strides, dtype=dtype, device=device)


@functools.cache
def _torch() -> Adapter:
    import torch

    return Adapter(
        "torch",
        allocator=torch_allocator,
        current_stream=lambda index: torch.cuda.current_stream(index).cuda_stream,
    )


@functools.cache
def _cupy() -> Adapter:
    import cupy

    def allocator(result: TensorSpec) -> Callable[[], Any]:
        _require_whole_bytes(result, "CuPy")
        dtype, index = _numpy.numpy_dtype(result.dtype), result.device.index
        memory_order = np.argsort([-stride for stride in result.strides], kind="stable")
        shape = tuple(result.shape[axis] for axis in memory_order)
        axes = np.argsort(memory_order).tolist()

        def allocate() -> Any:
            with cupy.cuda.Device(index):
                return cupy.empty(shape, dtype).transpose(axes)

        return allocate

    return Adapter(
        "cupy",
        allocator=allocator,
        current_stream=lambda index: cupy.cuda.get_current_stream(index).ptr,
    )


@functools.cache
def _jax() -> Adapter:
    import jax

    def adopt(result: Tensor) -> Any:
        # Without its 64-bit types, JAX narrows what it is given, and integers would wrap.
        narrow = jax.dtypes.canonicalize_dtype(_numpy.numpy_dtype(result.dtype))
        is_narrowed = narrow.kind in "iu" and narrow.itemsize * 8 < result.dtype.bit_width
        if is_narrowed and _core.any(result.astype(narrow) != result):
            raise OverflowError(
                f"fuse: a result does not fit {narrow}, and JAX has no {result.dtype} unless "
                "jax_enable_x64 is set."
            )
        return jax.dlpack.from_dlpack(result)

    return Adapter("jax", adopt=adopt, is_immutable=True)


_ADAPTERS: dict[str, Callable[[], Adapter]] = {
    "numpy": lambda: Adapter("numpy", adopt=_numpy.view),
    "torch": _torch,
    "cupy": _cupy,
    "jax": _jax,
    "jaxlib": _jax,
}


def adapter_of(array: Any) -> Adapter:
    """Called once for each type of array."""
    packages = [base.__module__.partition(".")[0] for base in type(array).__mro__]
    if "torch" in packages:
        from fusewise._torch import is_fake

        if is_fake(type(array)):
            return Adapter("torch", is_fake=True)
    if "jax" in packages and isinstance(array, sys.modules["jax"].core.Tracer):
        raise TypeError(
            "asarray: JAX is tracing, so this array has no values. Use jax.pure_callback."
        )
    _numpy.check_type(type(array))
    for package in packages:
        if package in _ADAPTERS:
            return _ADAPTERS[package]()
    if hasattr(array, "__array_namespace__"):
        return Adapter(packages[0], adopt=array.__array_namespace__().from_dlpack)
    return Adapter(packages[0])


def owner_of_stream(package: str, handle: int, index: int) -> object:
    """What keeps a DLPack consumer's stream alive: True if it lasts anyway, None if unknown."""
    if handle == _PER_THREAD_STREAM:
        return None
    if package in ("torch", "jax"):
        return True
    # CuPy calls from compiled code, and asks for its current stream.
    cupy = sys.modules.get("cupy")
    stream = cupy.cuda.get_current_stream(index) if cupy else None
    return stream if stream is not None and stream.ptr == handle else None


def torch_function(
    _cls: type, function: object, _types: object, args: tuple[Any, ...] = (), kwargs: object = None
) -> Any:
    """`Expr.__torch_function__`"""
    from fusewise._torch import dispatch

    return dispatch(function, args, kwargs)
