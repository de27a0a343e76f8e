"""A call of a fused function in one of torch's graphs, whose shapes may be symbolic."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from fusewise import _autograd, _torch
from fusewise._extents import Extent, guess_extent
from fusewise._torch_calls import Call, Trace
from fusewise._torch_operands import Layout, hint_of, layout_of
from fusewise._torch_operations import Watcher

Values = tuple[int, ...]

MOST_TRACES = 256


class _Example(NamedTuple):
    """An operand whose extents may be variables. An integer is one extent without a layout."""

    layout: Layout | None
    shape: tuple[Extent, ...]

    def at(self, values: Values) -> Any:
        shape = [extent.at(values) for extent in self.shape]
        return shape[0] if self.layout is None else self.layout.placeholder(shape)


class _Repeat(NamedTuple):
    """An operand that is the same tensor as an earlier one."""

    position: int


def describe(operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """An example for each, and the distinct symbolic integers that those are in terms of."""
    symbols: dict[object, Any] = {}
    positions: dict[int, int] = {}

    def extent_of(number: Any) -> Extent:
        if not isinstance(number, torch.SymInt) or number.node.expr.is_number:
            return Extent(hint_of(number))
        symbols.setdefault(number.node.expr, number)
        return Extent(0, (list(symbols).index(number.node.expr),))

    def example_of(position: int, operand: Any) -> Any:
        if isinstance(operand, torch.Tensor):
            if (first := positions.setdefault(id(operand), position)) != position:
                return _Repeat(first)
            _torch.is_fake(type(operand))  # It refuses a wrapper.
            return _Example(layout_of(operand), tuple(map(extent_of, operand.shape)))
        if isinstance(operand, int | torch.SymInt):
            return _Example(None, (extent_of(operand),))
        return hint_of(operand)

    return [example_of(*each) for each in enumerate(operands)], list(symbols.values())


def examples_at(examples: Sequence[Any], values: Values) -> list[Any]:
    own = [each.at(values) if isinstance(each, _Example) else each for each in examples]
    return [own[each.position] if isinstance(each, _Repeat) else each for each in own]


class Site:
    """One call in a graph. It has a trace for each set of values of its symbolic integers."""

    def __init__(self, call: Call, examples: list[Any], values: Values, trace: Trace) -> None:
        self._call, self._examples = call, examples
        self._first = trace
        self._traces = {values: trace}
        self._floats = [x for x in examples if isinstance(x, float | complex)]
        self._held: dict[Values, list[Any]] = {}
        # For each pass that the graph holds, whether it is right for a program and some values.
        self.conditions: list[Callable[[_autograd.Program, Values], bool]] = []
        self.name = getattr(call.fused, "__name__", "fused")
        probes = {values: trace} | dict(self._probe(values))
        alike = {at: own for at, own in probes.items() if own.wiring == trace.wiring}
        self.probes = {at: own.program for at, own in alike.items()}
        # Those that torch's own operations in the function are given.
        self.integers = [
            guess_extent([(at, own.integers[i]) for at, own in alike.items()])
            for i in range(len(trace.integers))
        ]
        if not self._keep(values, self._trace(values)):
            raise ValueError(
                "fuse: the function changes what it reads, which a graph that torch traces cannot "
                "repeat. Pass what changes as an argument."
            )

    def _trace(self, values: Values) -> Trace:
        return Trace(self._call, examples_at(self._examples, values), Watcher())

    def _probe(self, values: Values) -> Iterator[tuple[Values, Trace]]:
        """Traces for other values, from which the results' extents are guessed."""

        def attempt(other: Iterable[int]) -> list[tuple[Values, Trace]]:
            # The function is free to refuse shapes that no call has.
            with contextlib.suppress(Exception):
                return [(own := tuple(other), self._trace(own))]
            return []

        for i, value in enumerate(values):
            alone = attempt([*values[:i], 2 * value, *values[i + 1 :]])
            yield from alone or attempt(2 * x if x == value else x for x in values)
        if values:
            yield from attempt(3 * x for x in values)
            yield from attempt(x + 1 for x in values)

    def _keep(self, values: Values, trace: Trace) -> bool:
        """Keeps the trace if it fits the graph, and any earlier one for these values."""
        integers = [integer.at(values) for integer in self.integers]
        if trace.wiring != self._first.wiring or trace.integers != integers:
            return False
        if (known := self._traces.get(values)) is None:
            if not all(holds(trace.program, values) for holds in self.conditions):
                return False
        elif trace.key != known.key:
            return False  # A backward pass may still need the other.
        self._traces[values] = trace
        for oldest in list(self._traces)[:-MOST_TRACES]:
            self._traces.pop(oldest, None)
            self._held.pop(oldest, None)
        return True

    def suits(self, values: Values) -> bool:
        """torch.compile's guard: whether the graph is right for what the function reads now."""
        known = self._traces.get(values)
        if known is not None and known.is_current():
            return True
        try:
            trace = self._trace(values)
        except Exception:
            return False  # Compiling again raises it where the user can see.
        return trace.outside == self._first.outside and self._keep(values, trace)

    def trace_for(self, values: Values) -> Trace:
        if values not in self._traces and not self._keep(values, self._trace(values)):
            raise RuntimeError(
                f"fuse: the graph that torch traced does not hold for these shapes of {self.name}. "
                "Trace it again."
            )
        return self._traces[values]

    def held(self, values: Values, is_forward: bool) -> list[Any]:
        """A backward pass sees other libraries' arrays as the forward pass did."""
        if is_forward or values not in self._held:
            captured = self.trace_for(values).closure.captured()
            self._held[values] = self._floats + [_autograd.snapshot_of(x) for x in captured]
        return self._held[values]
