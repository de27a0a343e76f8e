"""Adds a call of a fused function to the graph that torch is tracing."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusewise import _autograd, _torch_guards
from fusewise._reachable import reachable_from, refusing_changes
from fusewise._torch_calls import Call, Trace
from fusewise._torch_operands import flatten, hint_of, placed_alike
from fusewise._torch_operations import Watcher, replay
from fusewise._torch_operator import BoundStep, Float, Held, Step
from fusewise._torch_sites import Site, describe, examples_at

NO_STREAM = "fuse: a graph that torch traces cannot hold the argument `stream`."


def record(
    call: Call,
    operands: Sequence[Any],
    replace: Callable[[Any], Any] = lambda tensor: tensor,
) -> Any:
    """`replace` gives what the graph has for a tensor that the function captures."""
    examples, symbols = describe(operands)
    values = tuple(map(hint_of, symbols))
    watcher = Watcher()
    with refusing_changes(reachable_from([call.fused, *call.tokens()])):
        trace = Trace(call, examples_at(examples, values), watcher)

    def make_site() -> tuple[Site, Step]:
        site = Site(call, examples, values, trace)
        _torch_guards.add_guard(site.suits, symbols, site.name)
        return site, Step(site, lambda program: (program, None), is_forward=True)

    # torch.compile traces a call several times.
    key = (
        call.key(),
        repr(examples),
        repr(symbols),
        trace.key,
        trace.wiring,
        repr((trace.integers, trace.outside)),
    )
    site, step = _torch_guards.once_for_each_compilation(key, make_site)
    tensors = {number: replace(tensor) for number, tensor in watcher.outside.items()}
    replay(trace.operations, [integer.at(symbols) for integer in site.integers], tensors)

    arguments: list[Any] = []
    floats = 0
    for operand in (operands[i] for i in trace.positions):
        if isinstance(operand, torch.SymFloat):
            arguments.append(Float(torch.ones((), dtype=torch.float64, device="cpu") * operand))
        else:
            arguments.append(operand if isinstance(operand, torch.Tensor) else Held(floats))
        floats += not isinstance(operand, torch.Tensor)
    arguments += [tensors[number] for number in trace.captured]
    if not trace.aliasing.is_empty:
        _check_aliasing(trace, arguments)
    arguments += [Held(floats + i) for i in range(len(trace.closure.captured()))]
    return _autograd.apply_with_writes(
        trace.closure, BoundStep(step, symbols).run, arguments, call.arguments(operands)[2]
    )


def _check_aliasing(trace: Trace, arguments: Sequence[Any]) -> None:
    """The trace's gradients know of an operand that is passed twice, but of no other overlap."""
    tensors = {id(each): each for each in arguments if isinstance(each, torch.Tensor)}
    placed = dict(zip(tensors, placed_alike([*tensors.values()]), strict=True))
    if not trace.aliasing.suits(*(placed.get(id(each), 0.0) for each in arguments)):
        raise ValueError(
            "fuse: the function takes a gradient by a tensor whose elements it also reads as "
            "another, which a graph that torch traces cannot hold. Pass one, and take its views "
            "inside the function."
        )
    _torch_guards.guard_overlaps()


def call(fused: Any, args: Sequence[Any], kwargs: dict[str, Any], out: Any, stream: Any) -> Any:
    """A call of a fused function under `make_fx` or `export`, or on fake tensors."""
    if stream is not None:
        raise ValueError(NO_STREAM)
    tokens: list[Any] = []
    operands: list[Any] = []
    flatten((args, kwargs, out), tokens, operands)
    return record(Call(fused, tokens), operands)
