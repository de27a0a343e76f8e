"""A region of a graph as a callable, with a plan for each signature."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

import fusewise as fw
from fusewise import _core
from fusewise.torch._examples import axis_order, concrete, dense_strides, example_of, is_dense
from fusewise.torch._operators.table import DTYPES
from fusewise.torch._partition import is_assignment
from fusewise.torch._progress import Progress
from fusewise.torch._translation import Step, device_of, run_steps

_ALIGNMENT = 64
# Planning reads no memory, so its tensors lie at made-up addresses, this far apart.
_SPACING = 1 << 42


class Layout(NamedTuple):
    """All that a plan depends on in a tensor, beside its device."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int


# For each input: a tensor's layout, an integer, or None for a float.
Signature = tuple[Layout | int | None, ...]


def _signature_of(values: Sequence[Any], address_of: Callable[[torch.Tensor], int]) -> Signature:
    def describe(x: Any) -> Layout | int | None:
        if isinstance(x, torch.Tensor):
            shape, strides = concrete(x.shape), concrete(x.stride())
            return Layout(x.dtype, tuple(shape), tuple(strides), address_of(x) % _ALIGNMENT)
        return None if isinstance(x, float | torch.SymFloat) else concrete(x)

    return tuple(map(describe, values))


def _example(position: int, layout: Layout, like: torch.Tensor) -> fw.Tensor:
    address = (position + 1) * _SPACING + layout.misalignment
    dtype, device = DTYPES[layout.dtype], device_of(like.device)
    return fw.wrap(address, layout.shape, dtype, device, strides=layout.strides)


def _placeholder_for(example: fw.Tensor | float) -> fw.Expr:
    if isinstance(example, float):
        return _core._placeholder((), fw.float64, None)
    return _core._placeholder(example.shape, example.dtype, example.device)


def _output_layout(shape: tuple[int, ...], like: torch.Tensor) -> Layout:
    """Eager mode's strides, which for an axis of one element follow no rule."""
    if list(shape) == concrete(like.shape) and is_dense(like):
        return Layout(like.dtype, shape, tuple(concrete(like.stride())), 0)
    return Layout(like.dtype, shape, tuple(dense_strides(list(shape), axis_order(like))), 0)


def _allocator(layout: Layout, device: torch.device) -> Callable[[], Any]:
    dtype, shape, strides, _ = layout
    return functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)


class Region(_core._Region):
    """Called with the values of `inputs`, it returns a list with those of `outputs`."""

    def __init__(
        self, inputs: list[Node], nodes: list[Node], outputs: list[Node], precision: fw.Precision
    ) -> None:
        super().__init__()
        self.__name__ = "region"
        self.inputs, self.nodes = inputs, nodes
        # A plan takes the outputs that are not new first.
        self.outputs = sorted(outputs, key=is_assignment, reverse=True)
        self.device: torch.device = example_of(outputs[0]).device
        self._steps = [Step(node, precision) for node in nodes]
        self._precision = precision
        self._specializations: dict[bytes, _core._Specialization] = {}
        self._ahead: dict[Signature, _core._Specialization] = {}

    def specialize(self, values: Sequence[Any]) -> _core._Specialization:
        """Called for each new signature."""
        signature = _signature_of(values, torch.Tensor.data_ptr)
        if signature in self._ahead:
            return self._ahead.pop(signature)
        with Progress("a new shape").shown():
            return self._plan(signature)

    def traced_signature(self) -> Signature:
        examples = [example_of(x) for x in self.inputs]
        return _signature_of(examples, lambda x: concrete(x.storage_offset()) * x.element_size())

    def compile_ahead(self, signature: Signature) -> None:
        self._ahead[signature] = self._plan(signature)

    def explain(self, target: fw.Device | None = None) -> fw.Explanation:
        return self._translate(self.traced_signature())[0].explain(target or device_of(self.device))

    def _plan(self, signature: Signature) -> _core._Specialization:
        def scratch_allocator(size: int) -> Callable[[], Any]:
            return _allocator(Layout(torch.uint8, (size,), (1,), 0), self.device)

        return _core._Specialization(*self._translate(signature), scratch_allocator)

    def _translate(self, signature: Signature) -> tuple[_core._Formula, list[Any]]:
        """The formula, and for each output an allocator or the position of an input."""
        given = dict(zip(self.inputs, signature, strict=True))
        examples: dict[Node, Any] = {
            node: 0.0 if layout is None else _example(position, layout, example_of(node))
            for position, (node, layout) in enumerate(given.items())
            if not isinstance(layout, int)
        }
        placeholders = {node: _placeholder_for(example) for node, example in examples.items()}
        values: dict[Node, Any] = {**given, **placeholders}
        # Some of ATen's kernels give another dtype than their fake tensors have.
        for node, layout in given.items():
            if isinstance(layout, Layout) and layout.dtype != example_of(node).dtype:
                values[node] = fw.astype(values[node], DTYPES[example_of(node).dtype])
        run_steps(self._steps, values)
        results = [values[node] for node in self.outputs]

        out: list[fw.Tensor] = []
        outputs: list[Any] = []
        for node, result in zip(self.outputs, results, strict=True):
            if is_assignment(node):
                out.append(examples[node.args[0]])
                outputs.append(self.inputs.index(node.args[0]))
                continue
            like = example_of(node)
            layout = _output_layout(result.shape, like)
            out.append(_example(len(given) + len(out), layout, like))
            outputs.append(_allocator(layout, like.device))

        formula = _core._Formula(
            results,
            list(placeholders.values()),
            tuple(examples.values()),
            out,
            sum(map(is_assignment, self.outputs)),
            self._precision,
        )
        return formula, outputs
