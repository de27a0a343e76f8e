"""The objects that a user's function can get at, and a way to undo what it does to them."""

import contextlib
import functools
import gc
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from fusewise import _core


def reachable_from(roots: Iterable[Any]) -> list[Any]:
    seen: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            pending.extend(_parts_of(value))
    return list(seen.values())


def names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def _is_librarys(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in ("torch", "fusewise", "numpy") or package in sys.stdlib_module_names


def is_users_function(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and not _is_librarys(
        value.__globals__.get("__name__")
    )


def _parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, _core._Fused):
        return [vars(value)["__wrapped__"]]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.CellType):
        return gc.get_referents(value)
    if is_users_function(value):
        named = [value.__globals__.get(name) for name in names_in(value.__code__)]
        return [*named, value.__closure__, value.__defaults__, value.__kwdefaults__]
    is_open = isinstance(value, torch.nn.Module | types.SimpleNamespace) or not (
        isinstance(value, type | torch.Tensor) or _is_librarys(type(value).__module__)
    )
    return [getattr(value, "__dict__", None)] if is_open else []


def _contents_of(holder: Any) -> tuple[object, ...]:
    is_cell = isinstance(holder, types.CellType)
    return tuple(gc.get_referents(holder)) if is_cell else _core._contents_of(holder)


def _restore(holder: Any, contents: tuple[object, ...]) -> None:
    if isinstance(holder, dict):
        holder.clear()
        holder.update(zip(contents[::2], contents[1::2], strict=True))
    elif isinstance(holder, list):
        holder[:] = contents
    elif contents:
        holder.cell_contents = contents[0]


@contextlib.contextmanager
def refusing_changes(objects: Iterable[Any]) -> Iterator[None]:
    """If the block changes any of them, it puts their contents back and raises."""
    holders = (x.__globals__ if is_users_function(x) else x for x in objects)
    before = [(x, _contents_of(x)) for x in holders if isinstance(x, list | dict | types.CellType)]
    try:
        yield
    finally:
        changed = [
            (holder, old)
            for holder, old in before
            if [*map(id, old)] != [*map(id, _contents_of(holder))]
        ]
        for holder, old in changed:
            _restore(holder, old)
    if changed:
        raise ValueError(
            "fuse: the function changes an object or a variable outside it, which a graph that "
            "torch traces cannot repeat. Return the new value instead."
        )
