"""The parts of the array API standard that exist only in Python."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from fusewise import _core
from fusewise._core import Device, DType, Expr, Kind
from fusewise._numpy import MOST_AXES
from fusewise._parsing import parse_device, parse_dtype
from fusewise._typing import DeviceLike, DTypeLike, Operand

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

_SIGNED = (_core.int8, _core.int16, _core.int32, _core.int64)
_UNSIGNED = (_core.uint8, _core.uint16, _core.uint32, _core.uint64)
_FLOATS = (_core.float32, _core.float64, _core.complex64, _core.complex128)
_STANDARD_DTYPES = (_core.bool_, *_SIGNED, *_UNSIGNED, *_FLOATS)


def find_namespace(api_version: str | None) -> ModuleType:
    """`Expr.__array_namespace__`"""
    if api_version not in (None, *VERSIONS):
        raise ValueError(
            f"__array_namespace__: the version {api_version!r} is not one of {', '.join(VERSIONS)}."
        )
    return sys.modules["fusewise"]


def isdtype(dtype: DTypeLike, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is `kind`: a dtype, a name such as "integral", or a tuple of those."""
    own = parse_dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(own, item) for item in kind)
    if not isinstance(kind, str):
        return own is parse_dtype(kind)
    is_integer = own.kind is Kind.integer
    answers = {
        "bool": own.kind is Kind.boolean,
        "signed integer": is_integer and _core.iinfo(own).min < 0,
        "unsigned integer": is_integer and _core.iinfo(own).min == 0,
        "integral": is_integer,
        "real floating": own.kind is Kind.floating,
        "complex floating": own.kind is Kind.complex,
        "numeric": own.kind is not Kind.boolean,
    }
    if kind not in answers:
        raise ValueError(f"isdtype: the kind {kind!r} is not one of {', '.join(answers)}.")
    return answers[kind]


def inspectable_functions() -> Iterator[tuple[str, Callable[..., Expr]]]:
    """`inspect` cannot read a compiled function's signature. SciPy needs that of a statistic."""
    models: dict[str, Callable[..., None]] = {
        "max mean min": lambda x, axis=None, *, keepdims=False: None,
        "prod sum": lambda x, axis=None, *, dtype=None, keepdims=False: None,
        "std var": lambda x, axis=None, *, correction=0.0, keepdims=False: None,
        "clip": lambda x, min=None, max=None: None,
    }
    for names, model in models.items():
        for name in names.split():
            compiled = getattr(_core, name)
            function = functools.update_wrapper(functools.partial(compiled), compiled)
            vars(function)["__signature__"] = inspect.signature(model)
            yield name, function


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Expr, ...]:
    """Views of the slices of `x` along an axis, which they lack."""
    return tuple(_core.moveaxis(x, axis, 0))


def broadcast_arrays(*arrays: Operand) -> tuple[Expr, ...]:
    """A view of each with the shape that all broadcast to."""
    shape = _core.broadcast_shapes(*[getattr(x, "shape", ()) for x in arrays])
    return tuple(_core.broadcast_to(x, shape) for x in arrays)


class NamespaceInfo:
    """What `__array_namespace_info__()` returns. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MOST_AXES,
        }

    def default_device(self) -> Device:
        return _core.cpu()

    def devices(self) -> tuple[Device, ...]:
        return _core.cpu(), *map(_core.cuda, range(_core.cuda_device_count()))

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        """Those of fills, such as `zeros`. `asarray` gives Python's floats NumPy's dtypes."""
        parse_device(device or "cpu")
        return {
            "real floating": _core.float32,
            "complex floating": _core.complex64,
            "integral": _core.int64,
            "indexing": _core.int64,
        }

    def dtypes(
        self, *, device: DeviceLike | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """Only the standard's. `all_dtypes` has the rest too."""
        parse_device(device or "cpu")
        return {
            dtype.name: dtype for dtype in _STANDARD_DTYPES if kind is None or isdtype(dtype, kind)
        }
