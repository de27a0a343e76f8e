"""What Dynamo, the front end of torch.compile, makes of a call of a fused function.

It cannot read a formula over expressions, so its graph gets one opaque node. The constants of the
call wait here under a name, and the tensors that the function can reach become inputs of the graph.
"""

import functools
import gc
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch.utils import _pytree

from fusewise import _core, _torch, _torch_tracing
from fusewise._torch_calls import Call, flatten

_calls: dict[str, Call] = {}
# For each call, weak references to the tensors. Dynamo would guard the keys of a dict.
_reached = types.SimpleNamespace()
_compiling = threading.local()


def call(fused: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Dynamo inlines this."""
    if kwargs.pop("stream", None) is not None:
        raise ValueError("fuse: a graph that torch traces cannot hold `stream`.")
    out = kwargs.pop("out", None)
    tokens: list[Any] = [fused]
    operands: list[Any] = []
    flatten((args, kwargs, out), tokens, operands)
    comptime(_note_call)
    name = _latest_name()
    reached = [reference() for reference in getattr(_reached, name)]
    (results,) = _call_in_graph(name, operands, reached)
    return results if out is None else out


def _note_call(context: Any) -> None:
    from torch._dynamo.guards import GuardBuilder, install_guard

    tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()

    def value_of(variable: Any) -> Any:
        variable = variable.realize()
        if variable.source is not None and not variable.is_python_constant():
            install_guard(variable.make_guard(GuardBuilder.ID_MATCH))
            return variable.value
        return variable.as_python_constant()

    tokens = context.get_local("tokens")._i_will_not_complain_if_bc_breaks_VariableTracker()
    fused, *constants = map(value_of, tokens.items)
    reached = list(_reachable([fused, *constants]))

    effects = tx.output.side_effects
    for value in reached:
        if value in effects and not torch.is_tensor(value) and effects.is_modified(effects[value]):
            raise ValueError(
                f"fuse: the compiled code has changed a {type(value).__name__} that the fused "
                "function can read, and torch defers such changes. Pass the new value as an argument."
            )
    name = _compiling.name = f"call{len(_calls)}"
    _calls[name] = Call(fused, constants)
    setattr(_reached, name, tuple(weakref.ref(x) for x in reached if torch.is_tensor(x)))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _latest_name() -> str:
    return str(_compiling.name)


def _reachable(roots: Iterable[Any]) -> Iterator[Any]:
    """The objects that the user's code can get at from these, each once."""
    seen: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending.extend(_parts_of(value))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_librarys(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in ("torch", "fusewise", "numpy") or package in sys.stdlib_module_names


def _parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, _core._Fused):
        return [value.__wrapped__]  # type: ignore[attr-defined]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.CellType):
        return gc.get_referents(value)
    if isinstance(value, types.FunctionType):
        if _is_librarys(value.__globals__.get("__name__")):
            return []
        named = [value.__globals__.get(name) for name in _names_in(value.__code__)]
        return [named, value.__closure__, value.__defaults__, value.__kwdefaults__]
    is_open = isinstance(value, torch.nn.Module | types.SimpleNamespace) or not (
        isinstance(value, type | torch.Tensor) or _is_librarys(type(value).__module__)
    )
    return getattr(value, "__dict__", {}).values() if is_open else []


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_in_graph(name: str, operands: Sequence[Any], reached: Sequence[Any]) -> tuple[Any]:
    """The back end traces through it, unless it simply runs the graph."""
    own = _calls[name]
    args, kwargs, out = own.arguments(operands)
    if not _torch.has_tracer():
        results = own.fused(*args, **kwargs, out=out)
        return (
            _pytree.tree_map_only(_core.Tensor, torch.from_dlpack, results)
            if out is None
            else None,
        )

    inputs = {
        id(real()): given for real, given in zip(getattr(_reached, name), reached, strict=True)
    }

    def replace(tensor: Any) -> Any:
        if id(tensor) not in inputs:
            raise ValueError(
                "fuse: the function reads a tensor that torch.compile cannot find from its "
                "arguments, closure or globals. Pass the tensor as an argument."
            )
        return inputs[id(tensor)]

    results = _torch_tracing.record(own, operands, replace)
    return (results if out is None else None,)
