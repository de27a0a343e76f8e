"""The `fuse` decorator."""

import functools
import types
from collections.abc import Callable
from typing import Any, Self, overload

from fusewise import _core
from fusewise._core import Order, Precision


class Fused(_core._Fused):
    """A function under `fuse`. Calls also take the keywords `out` and `stream`."""

    __wrapped__: Callable[..., Any]
    __qualname__: str

    def __init__(
        self, function: Callable[..., Any], order: Order, precision: Precision, cache_size: int
    ) -> None:
        if cache_size < 1:
            raise ValueError(f"fuse: cache_size is {cache_size}, and must be 1 or more.")
        super().__init__(order, precision, cache_size)
        functools.update_wrapper(self, function)
        self._traces: dict[object, object] = {}

    def clear_cache(self) -> None:
        """Makes the next calls trace again, and so read globals and closures afresh."""
        self._traces.clear()

    def __get__(self, instance: object, owner: type | None = None) -> Self | Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__


@overload
def fuse(
    function: Callable[..., Any],
    /,
    *,
    order: Order | str = ...,
    precision: Precision | str = ...,
    cache_size: int = ...,
) -> Fused: ...
@overload
def fuse(
    *, order: Order | str = ..., precision: Precision | str = ..., cache_size: int = ...
) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(
    function: Callable[..., Any] | None = None,
    /,
    *,
    order: Order | str = Order.row_major,
    precision: Precision | str = Precision.reproducible,
    cache_size: int = 256,
) -> Fused | Callable[[Callable[..., Any]], Fused]:
    """Turns a formula over expressions into a function over any library's arrays.

    It returns the type of its first array that is not a fusewise tensor, and runs on that library's
    current stream. It is traced once for each signature: each array's dtype, device, shape and
    strides, and the values of the arguments that are not floats. Floats are traced, so branching on
    one raises. Globals and closures are fixed at tracing. The last `cache_size` traces are kept.
    """

    def decorate(formula: Callable[..., Any]) -> Fused:
        return Fused(formula, Order(order), Precision(precision), cache_size)

    return decorate if function is None else decorate(function)
