"""Fused functions in the graphs that torch traces, where each pass is one `fusewise::run`."""

import collections
import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from fusewise import _autograd, _torch, _torch_guards
from fusewise._autograd import Flags, Program, Split
from fusewise._extents import Extent, guess_extent
from fusewise._reachable import reachable_from, refusing_changes
from fusewise._torch_calls import Call, Trace
from fusewise._torch_operands import Layout, flatten, hint_of, layout_of
from fusewise._torch_operations import Watcher, replay

Values = tuple[int, ...]

NO_STREAM = "fuse: a graph that torch traces cannot hold the argument `stream`."
_MOST_TRACES = 256


class _Example(NamedTuple):
    """An operand whose extents may be variables. An integer is one extent without a layout."""

    layout: Layout | None
    shape: tuple[Extent, ...]

    def at(self, values: Values) -> Any:
        shape = [extent.at(values) for extent in self.shape]
        return shape[0] if self.layout is None else self.layout.placeholder(shape)


class _Held(NamedTuple):
    """An argument that is no operand of torch's: a float, or another library's array."""

    position: int


class _Float(NamedTuple):
    """A float that varies. Tensors are the only way to pass one through a compiled graph."""

    tensor: Any


class Site:
    """One call in a graph. It has a trace for each set of values of its symbolic integers."""

    def __init__(self, call: Call, examples: list[Any], values: Values, trace: Trace) -> None:
        self._call, self._examples = call, examples
        self._first = trace
        self._traces = {values: trace}
        self._floats = [x for x in examples if isinstance(x, float | complex)]
        self._held: dict[Values, list[Any]] = {}
        self.steps: list[Step] = []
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
        return Trace(self._call, _examples_at(self._examples, values), Watcher())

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
            if not all(step.fits(trace.program, values) for step in self.steps):
                return False
        elif trace.key != known.key:
            return False  # A backward pass may still need the other.
        self._traces[values] = trace
        for oldest in list(self._traces)[:-_MOST_TRACES]:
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


def _examples_at(examples: Sequence[Any], values: Values) -> list[Any]:
    return [each.at(values) if isinstance(each, _Example) else each for each in examples]


# From the program of a site's function to one of its passes, and all else that the graph assumes.
Route = Callable[[Program], tuple[Any, object]]

_steps: dict[str, "Step"] = {}
_name_counts: collections.Counter[str] = collections.Counter()


class Step:
    """A site's function, or one of its passes, as the target of a `fusewise::run`."""

    def __init__(self, site: Site, route: Route, is_forward: bool) -> None:
        self._site, self._route, self._is_forward = site, route, is_forward
        self._prepared = functools.lru_cache(_MOST_TRACES)(self._prepare)
        self._children: dict[object, Step] = {}
        # For each argument, a `_Held`, or else the type of what passes as a tensor.
        self._template: list[Any] = []

        self._first = next(iter(site.probes.values()))
        self._interface = self._interface_of(self._first)
        results = {
            values: route(program)[0].core.results
            for values, program in site.probes.items()
            if self._interface_of(program)[0] == self._interface[0]
            and (is_forward or self._interface_of(program) == self._interface)
        }
        self._results = [
            (
                Layout.of(getattr(torch, x.dtype.name), torch.device(str(x.device)), x.strides),
                [
                    guess_extent([(values, own[i].shape[axis]) for values, own in results.items()])
                    for axis in range(len(x.shape))
                ],
            )
            for i, x in enumerate(next(iter(results.values())))
        ]

        self.count = len(self._results)

        # Inductor's cache knows a step only by its name, which therefore tells its results' types.
        stem = f"{site.name}.{hashlib.sha256(repr(self._results).encode()).hexdigest()[:8]}"
        _name_counts[stem] += 1
        self.name = f"{stem}.{_name_counts[stem]}"
        _steps[self.name] = self
        site.steps.append(self)

    def _interface_of(self, root: Program) -> tuple[object, object]:
        try:
            program, assumed = self._route(root)
        except ValueError:
            return None, None  # It has other arguments, or saves other values.
        return [(x.dtype, x.device, len(x.shape)) for x in program.core.results], assumed

    def fits(self, root: Program, values: Values) -> bool:
        return self._interface_of(root) == self._interface and all(
            list(found.shape) == [extent.at(values) for extent in shape]
            for found, (_, shape) in zip(
                self._route(root)[0].core.results, self._results, strict=True
            )
        )

    def allocators(self, values: Sequence[Any]) -> list[Callable[[], Any]]:
        return [
            layout.allocator([extent.at(values) for extent in shape])
            for layout, shape in self._results
        ]

    def record(self, arguments: Sequence[Any], values: Sequence[Any]) -> list[Any]:
        self._template = [x if type(x) is _Held else type(x) for x in arguments]
        tensors = [x.tensor if type(x) is _Float else x for x in arguments if type(x) is not _Held]
        results: list[Any] = _RUN(self.name, tensors, values)
        return results

    def arguments(self, tensors: Sequence[Any]) -> list[Any]:
        """Those that `record` was given."""
        rest = iter(tensors)
        return [
            x if type(x) is _Held else _Float(next(rest)) if x is _Float else next(rest)
            for x in self._template
        ]

    def run(self, tensors: Sequence[Any], values: Values) -> list[Any]:
        trace = self._site.trace_for(values)
        held = self._site.held(values, self._is_forward)
        arguments = [
            held[x.position] if type(x) is _Held else x.tensor.item() if type(x) is _Float else x
            for x in self.arguments(tensors)
        ]
        if self._is_forward and trace.closure.has_checks:
            trace.closure.check(arguments)
        program, allocators = self._prepared(trace.program, values)
        results = [allocate() for allocate in allocators]
        program.core.run(arguments, results, None)
        return results

    def _prepare(self, root: Program, values: Values) -> tuple[Program, list[Callable[[], Any]]]:
        return self._route(root)[0], self.allocators(values)

    def _child(self, key: object, route: Route, is_forward: bool) -> "Step":
        if key not in self._children:
            self._children[key] = Step(self._site, route, is_forward)
        return self._children[key]

    def split(self, wanted: Flags, values: Sequence[Any]) -> Split:
        def split_of(root: Program) -> Split:
            split: Split = self._route(root)[0].split(wanted)
            return split

        def to_forward(root: Program) -> tuple[Any, object]:
            split = split_of(root)
            return split.forward, (split.saved, split.constant)

        def make_backward(has_cotangent: Flags, keeps_graph: bool) -> tuple[_Bound, Sequence[int]]:
            def to_backward(root: Program) -> tuple[Any, Sequence[int]]:
                return split_of(root).backward(has_cotangent, keeps_graph)

            step = self._child((wanted, has_cotangent, keeps_graph), to_backward, False)
            return _Bound(step, values), to_backward(self._first)[1]

        forward = _Bound(self._child(wanted, to_forward, self._is_forward), values)
        model = split_of(self._first)
        return Split(forward, model.saved, model.constant, make_backward)


class _Bound(NamedTuple):
    """A step with the values of its variables, as a `Runnable`."""

    step: Step
    values: Sequence[Any]

    def run(self, arguments: Sequence[Any], stream: int | None = None) -> list[Any]:
        return self.step.record(arguments, self.values)

    def split(self, wanted: Flags) -> Split:
        return self.step.split(wanted, self.values)


def _step_named(name: str) -> Step:
    if name not in _steps:
        raise RuntimeError(
            f"fuse: the graph's {name} was traced in another process. Trace it again in this one."
        )
    return _steps[name]


def _run_with_autograd(name: str, tensors: list[Any], values: list[Any]) -> list[Any]:
    if _autograd.wanted_among(tensors) is None:
        with torch._C._AutoDispatchBelowAutograd():
            results: list[Any] = _RUN(name, tensors, values)
            return results
    step = _step_named(name)
    return list(_autograd.apply(_Bound(step, values), step.arguments(tensors))[: step.count])


_LIBRARY = torch.library.Library("fusewise", "FRAGMENT")
_LIBRARY.define("run(str name, Tensor[] tensors, SymInt[] values) -> Tensor[]")
_RUN = torch.ops.fusewise.run.default
_LIBRARY.impl("run", _run_with_autograd, "Autograd")
_LIBRARY.impl(
    "run",
    lambda name, tensors, values: _step_named(name).run(tensors, tuple(values)),
    "CompositeExplicitAutograd",
)
torch.library.register_fake(
    _RUN,
    lambda name, _, values: [allocate() for allocate in _step_named(name).allocators(values)],
    lib=_LIBRARY,
)


def _describe(operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """An example for each, and the distinct symbolic integers that those are in terms of."""
    symbols: dict[object, Any] = {}

    def extent_of(number: Any) -> Extent:
        if not isinstance(number, torch.SymInt) or number.node.expr.is_number:
            return Extent(hint_of(number))
        symbols.setdefault(number.node.expr, number)
        return Extent(0, (list(symbols).index(number.node.expr),))

    def example_of(operand: Any) -> Any:
        if isinstance(operand, torch.Tensor):
            _torch.is_fake(type(operand))  # It refuses a wrapper.
            return _Example(layout_of(operand), tuple(map(extent_of, operand.shape)))
        if isinstance(operand, int | torch.SymInt):
            return _Example(None, (extent_of(operand),))
        return hint_of(operand)

    return [example_of(operand) for operand in operands], list(symbols.values())


def record(
    call: Call,
    operands: Sequence[Any],
    replace: Callable[[Any], Any] = lambda tensor: tensor,
) -> Any:
    """Adds the call to the graph that torch is tracing. `replace` is for captured tensors."""
    examples, symbols = _describe(operands)
    values = tuple(map(hint_of, symbols))
    watcher = Watcher()
    with refusing_changes(reachable_from([call.fused, *call.tokens()])):
        trace = Trace(call, _examples_at(examples, values), watcher)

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

    arguments, floats = [], 0
    for operand in (operands[i] for i in trace.positions):
        if isinstance(operand, torch.SymFloat):
            arguments.append(_Float(torch.ones((), dtype=torch.float64, device="cpu") * operand))
        else:
            arguments.append(operand if isinstance(operand, torch.Tensor) else _Held(floats))
        floats += not isinstance(operand, torch.Tensor)
    arguments += [tensors[number] for number in trace.captured]
    arguments += [_Held(floats + i) for i in range(len(trace.closure.captured()))]
    return _autograd.apply_with_writes(
        trace.closure, _Bound(step, symbols).run, arguments, call.arguments(operands)[2]
    )


def call(fused: Any, args: Sequence[Any], kwargs: dict[str, Any], out: Any, stream: Any) -> Any:
    """A call of a fused function under `make_fx` or `export`, or on fake tensors."""
    if stream is not None:
        raise ValueError(NO_STREAM)
    tokens: list[Any] = []
    operands: list[Any] = []
    flatten((args, kwargs, out), tokens, operands)
    return record(Call(fused, tokens), operands)
