"""What the package's functions accept and return."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, SupportsIndex, TypeAlias

import numpy as np

from fusewise._core import Device, Expr, Tensor


class Array(Protocol):
    """A tensor, or an array of NumPy, PyTorch, CuPy, JAX or any other library with DLPack."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


class Allocator(Protocol):
    """A source of memory for new tensors and temporaries. Any thread may call it."""

    def allocate(self, size: int, stream: int, /) -> int:
        """The address of `size` bytes, aligned to 16 or more, that work on `stream` may use."""

    def deallocate(self, address: int, size: int, stream: int, /) -> None:
        """Work on the block may still be queued on `stream`, and on no other."""


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


Operand: TypeAlias = Expr | Array | complex | np.generic
Dims: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
# Ours, a name, or NumPy's or torch's.
DTypeLike: TypeAlias = object
# Ours, a name, or torch's.
DeviceLike: TypeAlias = Device | str | Any
# A handle, or torch's, CuPy's or any other object with `__cuda_stream__`.
StreamLike: TypeAlias = int | Any
