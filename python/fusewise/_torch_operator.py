"""The operator `fusewise::run`, which stands for a fused function or for one of its passes."""

import collections
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from fusewise import _autograd
from fusewise._autograd import Flags, Program, Split
from fusewise._extents import guess_extent
from fusewise._torch_operands import Layout
from fusewise._torch_sites import MOST_TRACES, Site, Values


class Held(NamedTuple):
    """An argument that is no operand of torch's: a float, or another library's array."""

    position: int


class Float(NamedTuple):
    """A float that varies. Tensors are the only way to pass one through a compiled graph."""

    tensor: Any


# From the program of a site's function to one of its passes, and all else that the graph assumes.
Route = Callable[[Program], tuple[Any, object]]

_steps: dict[str, "Step"] = {}
_name_counts: collections.Counter[str] = collections.Counter()


class Step:
    """A site's function, or one of its passes, as the target of a `fusewise::run`."""

    def __init__(self, site: Site, route: Route, is_forward: bool) -> None:
        self._site, self._route, self._is_forward = site, route, is_forward
        self._prepared = functools.lru_cache(MOST_TRACES)(self._prepare)
        self._children: dict[object, Step] = {}
        # For each argument, a `Held`, or else the type of what passes as a tensor.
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
        site.conditions.append(self._fits)

    def _interface_of(self, root: Program) -> tuple[object, object]:
        try:
            program, assumed = self._route(root)
        except ValueError:
            return None, None  # It has other arguments, or saves other values.
        return [(x.dtype, x.device, len(x.shape)) for x in program.core.results], assumed

    def _fits(self, root: Program, values: Values) -> bool:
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
        self._template = [x if type(x) is Held else type(x) for x in arguments]
        tensors = [x.tensor if type(x) is Float else x for x in arguments if type(x) is not Held]
        results: list[Any] = _RUN(self.name, tensors, values)
        return results

    def arguments(self, tensors: Sequence[Any]) -> list[Any]:
        """Those that `record` was given."""
        rest = iter(tensors)
        return [
            x if type(x) is Held else Float(next(rest)) if x is Float else next(rest)
            for x in self._template
        ]

    def run(self, tensors: Sequence[Any], values: Values) -> list[Any]:
        trace = self._site.trace_for(values)
        held = self._site.held(values, self._is_forward)
        arguments = [
            held[x.position] if type(x) is Held else x.tensor.item() if type(x) is Float else x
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

        def make_backward(
            has_cotangent: Flags, keeps_graph: bool
        ) -> tuple[BoundStep, Sequence[int]]:
            def to_backward(root: Program) -> tuple[Any, Sequence[int]]:
                return split_of(root).backward(has_cotangent, keeps_graph)

            step = self._child((wanted, has_cotangent, keeps_graph), to_backward, False)
            return BoundStep(step, values), to_backward(self._first)[1]

        forward = BoundStep(self._child(wanted, to_forward, self._is_forward), values)
        model = split_of(self._first)
        return Split(forward, model.saved, model.constant, make_backward)


class BoundStep(NamedTuple):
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
    return list(_autograd.apply(BoundStep(step, values), step.arguments(tensors))[: step.count])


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
