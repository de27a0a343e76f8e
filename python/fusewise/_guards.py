"""Finds all that a function can read, so that its trace is reused only while that is unchanged.

The search follows names in the bytecode to globals, closure cells, defaults, and the functions
and classes behind them. Each gets a guard, which python/bindings/guards.cpp checks at every call.
Anything that is not known to be constant or watchable makes the function be traced each time.
"""

import abc
import dataclasses
import dis
import enum
import functools
import sys
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fusewise import _core


class Guards(NamedTuple):
    # A dict, a key, and the object there. Without the object, the key must be missing.
    items: list[tuple[Any, ...]]
    # An object, the name of an attribute, and its value.
    attributes: list[tuple[object, str, object]]
    # The two commonest attributes, which are much quicker to read without their names.
    codes: list[tuple[types.FunctionType, types.CodeType]]
    cells: list[tuple[types.CellType, object]]
    # A list, a dict or a class, and all that is in it.
    contents: list[tuple[object, tuple[object, ...]]]


class _UnwatchableError(Exception):
    pass


# Checking more would cost as much as tracing again.
_MOST_OBJECTS = 2000

_NUMPY_NUMBERS = (np.number, np.bool_)
_VALUES = (types.NoneType, types.EllipsisType, bool, int, str, bytes, range)
_DESCRIPTORS = ("_tuplegetter", "member_descriptor", "getset_descriptor", "_abc_data")
_METACLASSES = (type, abc.ABCMeta, enum.EnumType)
_CODE = (type, types.FunctionType, functools.partial, _core._Fused)
_NATIVE_FUNCTION_MODULES = ("builtins", "nanobind", "numpy")
_HEAP_TYPE = 1 << 9

_PURE_MODULES = ("fusewise", "math", "cmath", "operator", "_operator", "itertools", "typing")
_PURE_NAMES = {
    "builtins": """abs all any bin bool bytes callable chr complex dict divmod enumerate filter
        float format frozenset getattr hasattr hex int isinstance issubclass iter len list map max
        min next ord pow range repr reversed round set slice sorted str sum tuple type zip""",
    "_functools": "reduce",
    "functools": "partial",
    "numpy": "arange array asarray dtype eye finfo full iinfo linspace ones prod zeros",
    "ml_dtypes": "finfo iinfo",
}
_PURE = {(module, name) for module, names in _PURE_NAMES.items() for name in names.split()}
# Our functions that read or change more than their arguments.
_IMPURE_PREFIXES = ("load_", "save_", "set_allocator", "set_current", "set_memory", "trim_")
_IMPURE_NAMES = ("cache_stats", "current_stream", "memory_in_use", "synchronize", "use_stream")
_WRITES = ("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_INSERTIONS = ("append", "extend", "insert", "setdefault", "update")
_REFLECTION = ("__dict__", "__globals__", "__closure__", "__subclasses__")


def key_of(value: Any) -> tuple[object, ...] | None:
    """Equal for two arguments only if a function cannot tell them apart. None if it may change."""
    kind = type(value)
    if kind in _VALUES or _is_dtype_or_device(value) or isinstance(value, enum.Enum):
        return kind, repr(value) if kind is range else value
    if kind in (float, complex) or isinstance(value, _NUMPY_NUMBERS):
        return kind, repr(value)  # Unlike the values, these differ for -0.0 and agree for NaN.
    if isinstance(value, _CODE) or _is_pure(value):
        return kind, value
    parts = _parts_of(value)
    keys = None if parts is None else [key_of(part) for part in parts]
    return None if keys is None or None in keys else (kind, *keys)


def find_guards(function: object, constants: Iterable[object], has_floats: bool) -> Guards | None:
    """None if the function, given these arguments, can read something that no guard can watch."""
    search = _Search(has_floats)
    try:
        for root in (function, *constants):
            search.visit(root)
    except (_UnwatchableError, RecursionError):
        return None
    return search.guards


def _is_dtype_or_device(value: object) -> bool:
    kind = type(value)
    is_torchs = kind.__module__ == "torch" and kind.__name__ in ("dtype", "device")
    return is_torchs or isinstance(value, np.dtype | _core.DType | _core.Device)


def _parts_of(value: Any) -> list[object] | None:
    """What an immutable container holds, or None for any other object."""
    if isinstance(value, tuple | frozenset) and not getattr(value, "__dict__", None):
        return list(value)
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    parameters = getattr(type(value), "__dataclass_params__", None)
    if parameters is not None and parameters.frozen:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return list((fields | getattr(value, "__dict__", {})).values())
    return None


def _is_pure(value: Any) -> bool:
    """Whether it is a library's function, class or module that reads only its arguments."""
    if isinstance(value, types.ModuleType):
        return value.__name__ in (*_PURE_MODULES, "fusewise.random")
    if isinstance(value, np.ufunc):
        return True
    if isinstance(value, type) and value.__module__ in ("builtins", "numpy", "ml_dtypes"):
        if issubclass(value, BaseException | np.generic):
            return True
    elif isinstance(value, _core._Fused) or not callable(value):
        return False
    module, name = str(getattr(value, "__module__", "")), str(getattr(value, "__name__", ""))
    # A wrapper of the user's may have copied a library function's names.
    if isinstance(value, types.FunctionType):
        module = str(value.__globals__.get("__name__"))
    elif not isinstance(value, type) and type(value).__module__ not in _NATIVE_FUNCTION_MODULES:
        return False
    if not isinstance(getattr(value, "__self__", None), types.ModuleType | None):
        return False
    package = module.partition(".")[0]
    if package == "fusewise":
        return name not in _IMPURE_NAMES and not name.startswith(_IMPURE_PREFIXES)
    return package in _PURE_MODULES or (package, name) in _PURE


class _Read(NamedTuple):
    is_global: bool
    name: str
    # Those that are taken from it straight away, one after another.
    attributes: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def _reads_of(code: types.CodeType) -> frozenset[_Read] | None:
    """The globals and closure cells that code loads. None if it writes outside its own frame."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    reads: set[_Read] = set()
    for position, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        is_cell = operation.endswith("DEREF") and name in code.co_freevars
        if operation in _WRITES or (operation in _ATTRIBUTE_LOADS and name in _REFLECTION):
            return None
        if is_cell or operation in ("LOAD_GLOBAL", "LOAD_NAME"):
            attributes = []
            for following in instructions[position + 1 :]:
                if following.opname not in _ATTRIBUTE_LOADS:
                    break
                attributes.append(following.argval)
            reads.add(_Read(not is_cell, name, tuple(attributes)))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            if (inner := _reads_of(constant)) is None:
                return None
            reads |= {read for read in inner if read.is_global or read.name in code.co_freevars}
    return frozenset(reads)


def _is_generated(function: types.FunctionType) -> bool:
    """Whether it is a method that Python gave to a dataclass, a named tuple or an enumeration."""
    module = str(function.__globals__.get("__name__"))
    return (
        module in sys.stdlib_module_names
        or module.startswith("namedtuple_")
        or function.__code__.co_qualname.startswith("__create_fn__")
    )


class _Search:
    def __init__(self, has_floats: bool) -> None:
        self._has_floats = has_floats
        self.guards = Guards([], [], [], [], [])
        # By their ids. Holding them keeps those from being reused.
        self._seen: dict[object, object] = {}

    def visit(self, value: Any) -> None:
        kind = type(value)
        if kind in _VALUES or kind in (float, complex) or not self._is_new(id(value), value):
            return
        if self._has_floats and (value is isinstance or value is type):
            raise _UnwatchableError  # It could tell a traced float from a real one.
        if isinstance(value, _NUMPY_NUMBERS) or _is_dtype_or_device(value) or _is_pure(value):
            return
        if isinstance(value, _core.Expr):
            # A plan reads a tensor afresh at each run, and an expression keeps its value.
            self._watch_attribute(value, "_revision")
        elif isinstance(value, _core._Fused):
            self._watch_attribute(value, "__wrapped__")
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif kind in (list, dict):
            self._visit_all(self._watch_contents(value))
        elif kind is functools.partial:
            self._visit_all([value.func, value.args, value.keywords])
        elif kind in (staticmethod, classmethod):
            self.visit(value.__func__)
        elif kind is property:
            self.visit(value.fget)
        elif kind is types.MethodType:
            self._visit_all([value.__func__, value.__self__])
        elif isinstance(value, enum.Enum):
            self._visit_all([kind, value.value])
        elif (parts := _parts_of(value)) is not None:
            self._visit_all([kind, *parts])
        elif kind.__name__ not in _DESCRIPTORS:
            raise _UnwatchableError

    def _is_new(self, key: object, value: object) -> bool:
        if key in self._seen:
            return False
        if len(self._seen) == _MOST_OBJECTS:
            raise _UnwatchableError
        self._seen[key] = value
        return True

    def _visit_all(self, values: Iterable[object]) -> None:
        for value in values:
            self.visit(value)

    def _watch_attribute(self, holder: object, name: str) -> None:
        value = getattr(holder, name)
        self.guards.attributes.append((holder, name, value))
        self.visit(value)

    def _watch_contents(self, container: object) -> tuple[object, ...]:
        contents = _core._contents_of(container)
        if len(contents) > _MOST_OBJECTS:
            raise _UnwatchableError
        self.guards.contents.append((container, contents))
        return contents

    def _look_up(self, name: str, *scopes: dict[str, Any]) -> object:
        for scope in scopes:
            if self._is_new((id(scope), name), scope):
                self.guards.items.append(
                    (scope, name, scope[name]) if name in scope else (scope, name)
                )
            if name in scope:
                return scope[name]
        raise _UnwatchableError

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if (reads := _reads_of(code)) is None:
            raise _UnwatchableError
        self.guards.codes.append((function, code))
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            if getattr(function, name):
                self._watch_attribute(function, name)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for is_global, name, attributes in reads:
            if is_global:
                builtins = function.__builtins__
                value = self._look_up(name, function.__globals__, builtins)
            else:
                value = self._open(cells[name])
            # Only the part of a module that is named is read. Any other object is read whole.
            for attribute in attributes:
                if not isinstance(value, types.ModuleType):
                    break
                value = self._look_up(attribute, vars(value))
            if isinstance(value, list | dict) and attributes and attributes[-1] in _INSERTIONS:
                raise _UnwatchableError  # What it stores there must have a value.
            self.visit(value)

    def _open(self, cell: types.CellType) -> object:
        try:
            value = cell.cell_contents
        except ValueError:
            raise _UnwatchableError from None
        if self._is_new(id(cell), cell):
            self.guards.cells.append((cell, value))
        return value

    def _visit_class(self, kind: type) -> None:
        if type(kind) not in _METACLASSES:
            raise _UnwatchableError
        if kind.__module__ in ("enum", "abc") or kind is object:
            return
        # A library's class may do anything, and a C type's methods are not in sight.
        if kind.__module__ in sys.stdlib_module_names or not kind.__flags__ & _HEAP_TYPE:
            raise _UnwatchableError
        self._watch_contents(kind)
        self._visit_all(kind.__bases__)
        for name, member in vars(kind).items():
            method = getattr(member, "__func__", member)
            if isinstance(method, types.FunctionType):
                if not _is_generated(method):
                    self.visit(method)
            elif not (name.startswith("_") and name.endswith("_")):
                self.visit(member)
        if dataclasses.is_dataclass(kind):
            factories = [field.default_factory for field in dataclasses.fields(kind)]
            self._visit_all(each for each in factories if each is not dataclasses.MISSING)
