"""The `fuse` decorator."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, Self, overload

from fusewise import _core
from fusewise._core import Order, Precision


class Fused(_core._Fused):
    """A function under `fuse`. Calls also take the keywords `out` and `stream`."""

    __wrapped__: Callable[..., Any]
    __qualname__: str
    _method: Callable[..., Any] | None = None

    def __init__(
        self, function: Callable[..., Any], order: Order, precision: Precision, cache_size: int
    ) -> None:
        if cache_size < 1:
            raise ValueError(f"fuse: cache_size is {cache_size}, and must be 1 or more.")
        super().__init__(order, precision, cache_size)
        functools.update_wrapper(
            self, function, updated=() if isinstance(function, Fused) else ("__dict__",)
        )
        self._traces: dict[object, object] = {}
        self._options = order, precision, cache_size

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """What torch.compile reads. Python itself calls the base class, which is quicker."""
        if not _is_dynamo_reading():
            return super().__call__(*args, **kwargs)
        from fusewise._torch_compile import call

        return call(self, args, kwargs)

    def clear_cache(self) -> None:
        """Forgets the traces, and frees what they hold."""
        self._traces.clear()

    def __set_name__(self, owner: type, name: str) -> None:
        """torch.compile and torch.export need the method of a module to be a Python function."""
        torch = sys.modules.get("torch")
        if torch is None or not issubclass(owner, torch.nn.Module):
            return

        def method(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        # torch counts the compilations of each code object.
        method.__code__ = method.__code__.replace(co_name=name)
        self._method = functools.update_wrapper(method, self, updated=())

    def __get__(self, instance: object, owner: type | None = None) -> Self | Callable[..., Any]:
        if instance is None:
            return self
        # torch.compile cannot make a method.
        bind = functools.partial if _is_dynamo_reading() else types.MethodType
        return bind(self._method or self, instance)

    def __reduce__(self) -> tuple[Callable[..., "Fused"], tuple[object, ...]]:
        function = self.__wrapped__
        if isinstance(function, types.FunctionType) and _find(function) is self:
            # pickle finds a function by its name, which is now ours. cloudpickle takes its code.
            function = self._renamed
        return _restore, (function, *self._options)

    @functools.cached_property
    def _renamed(self) -> Callable[..., Any]:
        """A copy of the function that can be found under this attribute."""
        old = self.__wrapped__
        assert isinstance(old, types.FunctionType)
        new = types.FunctionType(
            old.__code__, old.__globals__, old.__name__, old.__defaults__, old.__closure__
        )
        functools.update_wrapper(new, old)
        del new.__dict__["__wrapped__"]
        new.__kwdefaults__, new.__qualname__ = old.__kwdefaults__, f"{old.__qualname__}._renamed"
        return new


_core._bypass_call(Fused)


def _is_dynamo_reading() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())


def _find(function: Callable[..., Any]) -> object:
    """The object that has the function's name."""
    found: object = sys.modules.get(function.__module__)
    for name in function.__qualname__.removesuffix("._renamed").split("."):
        found = getattr(found, name, None)
    return found


def _restore(
    function: Callable[..., Any], order: Order, precision: Precision, cache_size: int
) -> Fused:
    """Stored pickles call it, so it keeps its name and its module."""
    owner = _find(function) if isinstance(function, types.FunctionType) else None
    if isinstance(owner, Fused) and vars(owner).get("_renamed") is function:
        return owner
    return Fused(function, order, precision, cache_size)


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
    current stream. What the formula assigns to its arguments reaches the caller's arrays. On torch
    tensors it takes part in autograd and in torch.compile.

    It is traced once for each signature: each array's dtype, device, shape and strides, and the
    values of the arguments that are not floats. Floats are traced, so branching on one raises. It
    is traced again when a global or a closure that it reads has changed, and at every call if it
    can reach a mutable object, such as `self`. The `cache_size` newest traces are kept.
    """

    def decorate(formula: Callable[..., Any]) -> Fused:
        return Fused(formula, Order(order), Precision(precision), cache_size)

    return decorate if function is None else decorate(function)
