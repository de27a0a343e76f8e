"""What Dynamo, the front end of torch.compile, makes of a call of a fused function.

It cannot read a formula over expressions, so its graph gets one opaque node. The constants of the
call wait here under a name, and the tensors that the function can reach become inputs of the graph.
A call that no graph can hold is a graph break.
"""

import itertools
import sys
import threading
import types
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.exc import Unsupported
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import LocalSource
from torch.utils import _pytree

from fusewise import _autograd, _core, _guards, _libraries, _torch, _torch_tracing
from fusewise._reachable import is_users_function, names_in, reachable_from
from fusewise._torch_calls import Call
from fusewise._torch_operands import flatten

_calls: dict[str, Call] = {}
_numbers = itertools.count()
# For each call, weak references to the tensors. Dynamo would guard the keys of a dict.
_reached = types.SimpleNamespace()
_compiling = threading.local()


def call(fused: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Dynamo inlines this."""
    named = {key: value for key, value in kwargs.items() if key not in ("out", "stream")}
    out = kwargs.get("out")
    tokens: list[Any] = [fused, kwargs.get("stream") is None]
    operands: list[Any] = []
    flatten((args, named, out), tokens, operands)
    comptime(_note_call)
    name, obstacle = _take_note()
    if name is None:
        torch._dynamo.graph_break(msg=obstacle)
        return _call_outside_graph(fused, args, kwargs)
    reached = [reference() for reference in getattr(_reached, name)]
    (results,) = _call_in_graph(name, operands, reached)
    return _with_dicts(results, _take_keys()) if out is None else out


def _without_dicts(value: Any) -> tuple[Any, Any]:
    """A node of a graph cannot give a dict. So it gives a list, and the keys are a constant."""
    if not isinstance(value, list | tuple | dict):
        return value, None
    pairs = [*map(_without_dicts, value.values() if isinstance(value, dict) else value)]
    items, inner = [item for item, _ in pairs], tuple(keys for _, keys in pairs)
    if isinstance(value, dict):
        return items, (tuple(value), inner)
    return (_like(value, items), (None, inner)) if any(inner) else (value, None)


def _with_dicts(value: Any, keys: Any) -> Any:
    if keys is None:
        return value
    own, inner = keys
    items = [_with_dicts(*pair) for pair in zip(value, inner, strict=True)]
    return _like(value, items) if own is None else dict(zip(own, items, strict=True))


def _like(sequence: Any, items: list[Any]) -> Any:
    return type(sequence)(*items) if hasattr(sequence, "_fields") else type(sequence)(items)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_outside_graph(fused: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return fused(*args, **kwargs)


def _hide_formula(fused: Any) -> None:
    """After a graph break, Dynamo would try to compile the formula's own frame."""
    if hasattr(fused.__wrapped__, "__code__"):
        _autograd.hide_from_dynamo(fused.__wrapped__)


def _value_of(variable: Any) -> Any:
    """The object behind one of Dynamo's variables, which must be the same at each call."""
    variable = variable.realize()
    # A method is a new object each time that it is looked up.
    if variable.is_python_constant() and variable.python_type() is not types.MethodType:
        value = variable.as_python_constant()
    elif variable.source is not None and hasattr(variable, "value"):
        value = variable.value
    else:
        raise ValueError(
            f"fuse: torch.compile cannot pass a {variable.python_type().__name__} to a fused "
            "function. Pass tensors, numbers, and objects that were made outside the compiled code."
        )
    # Dynamo tells two functions apart only by their code.
    if variable.source is not None and (callable(value) or not variable.is_python_constant()):
        install_guard(variable.make_guard(GuardBuilder.ID_MATCH))
    return value


def _is_changed(value: Any, output: Any) -> bool:
    """Whether the compiled code has changed it. That takes effect only when the graph has run."""
    effects = output.side_effects
    if is_users_function(value):
        scope = value.__globals__
        if scope is not output.global_scope:
            return _is_changed(sys.modules.get(scope.get("__name__", "")), output)
        return not output.root_tx.symbolic_globals.keys().isdisjoint(names_in(value.__code__))
    if value not in effects or torch.is_tensor(value):
        return False
    # `functional_call` puts the parameters back, so Dynamo does not count its changes.
    is_temporary = effects[value] in effects.ignore_mutation_on_these_variables
    return bool(is_temporary or effects.is_modified(effects[value]))


def _pin(tensor: Any, output: Any) -> None:
    """Dynamo makes one input of two names for a tensor, and may not check that they stay so."""
    sources = [LocalSource(name) for name, own in output.local_scope.items() if own is tensor]
    if tensor in output.side_effects:
        sources.append(output.side_effects[tensor].source)
    for source in filter(None, sources):
        install_guard(source.make_guard(GuardBuilder.ID_MATCH))


def _register(tokens: Sequence[Any], output: Any) -> str:
    fused, has_no_stream, *constants = map(_value_of, tokens)
    if not has_no_stream:
        raise ValueError(_torch_tracing.NO_STREAM)
    reached = reachable_from([fused, *constants])
    if any(_is_changed(value, output) for value in reached):
        raise ValueError(
            "fuse: the compiled code has changed an object or a global that the function can "
            "read, and torch defers such changes. Pass the new value as an argument."
        )
    tensors = list(filter(torch.is_tensor, reached))
    for tensor in tensors:
        _pin(tensor, output)
    name = f"call{next(_numbers)}"
    _calls[name] = Call(fused, constants)
    setattr(_reached, name, tuple(map(weakref.ref, tensors)))
    return name


def _note_call(context: Any) -> None:
    """Runs while Dynamo reads `call`, and cannot return anything to it."""
    tokens = context.get_local("tokens")._i_will_not_complain_if_bc_breaks_VariableTracker()
    output = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
    try:
        _compiling.note = _register(tokens.items, output), ""
    except ValueError as error:
        _compiling.note = None, str(error)
        if hasattr(fused := tokens.items[0].realize(), "value"):
            _hide_formula(fused.value)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _take_note() -> Any:
    """The call's name, or None and the reason."""
    return vars(_compiling).pop("note", (None, ""))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _take_keys() -> Any:
    """Those of the dicts among the latest call's results."""
    return vars(_compiling).pop("keys", None)


def _as_node_gives(results: Any, out: Any) -> tuple[Any]:
    results, _compiling.keys = _without_dicts(results if out is None else None)
    return (results,)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_in_graph(name: str, operands: Sequence[Any], reached: Sequence[Any]) -> tuple[Any]:
    """The back end traces through it, unless it simply runs the graph."""
    own = _calls[name]
    args, kwargs, out = own.arguments(operands)
    if not _torch.has_tracer():
        results = own.fused(*args, **kwargs, out=out)
        if not any(map(torch.is_tensor, operands)):
            results = _pytree.tree_map_only(_core.Tensor, torch.from_dlpack, results)
        return _as_node_gives(results, out)

    inputs = dict(zip((id(real()) for real in getattr(_reached, name)), reached, strict=True))

    def replace(tensor: Any) -> Any:
        if id(tensor) not in inputs:
            raise ValueError(
                "fuse: the function reads a tensor that torch.compile cannot find from its "
                "arguments, closure or globals. Pass the tensor as an argument."
            )
        return inputs[id(tensor)]

    try:
        results = _torch_tracing.record(own, operands, replace)
    except (ValueError, TypeError, IndexError) as error:
        # Outside the graph the call works, or raises its error with the right type.
        _hide_formula(own.fused)
        raise Unsupported(f"{type(error).__name__}: {error}") from error
    return _as_node_gives(results, out)


# The rest are what a call outside the graph runs in Python.
_autograd.hide_from_dynamo(
    _call_in_graph,
    *(_guards.find_guards, _guards.key_of, _libraries.adapter_of, _libraries.torch_allocator),
    *(_torch.has_tracer, _torch.refuse_tangent),
)
