"""Applies the rules of the table to the nodes of an FX graph."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

import fusewise as fw
from fusewise import _core
from fusewise.torch._examples import concrete, example_of, tensors_in
from fusewise.torch._operators.table import DTYPES, RULES, Call, aten

# These read only shapes, so they can follow a tensor into any region.
SIZE_QUERIES: dict[Any, Callable[..., int]] = {
    aten.sym_size.int: lambda x, axis: x.shape[axis],
    aten.sym_numel.default: lambda x: x.size,
}


class Step:
    """Computes the value of one node from those of its inputs."""

    def __init__(self, node: Node, precision: fw.Precision) -> None:
        self.node = node
        self._rule = RULES.get(node.target)
        if self._rule is None:
            return
        example = example_of(node)
        self._is_sequence = not isinstance(example, torch.Tensor)
        self._dtypes = [
            None if x is None else DTYPES[x.dtype]
            for x in (example if self._is_sequence else [example])
        ]
        first = tensors_in(example)[0]
        self._call = Call(node, DTYPES[first.dtype], device_of(first.device), precision)

    def __call__(self, value_of: Callable[[Node], Any]) -> Any:
        node = self.node
        args, kwargs = map_arg(node.args, value_of), map_arg(node.kwargs, value_of)
        if self._rule is None:
            return SIZE_QUERIES.get(node.target, node.target)(*args, **kwargs)
        results = self._rule.translate(self._call, *args, **kwargs)
        if not self._is_sequence:
            result = self._as_stored(results, self._dtypes[0])
            return _core._stored(result) if "is_stored" in node.meta else result
        return [self._as_stored(*pair) for pair in zip(results, self._dtypes, strict=True)]

    def _as_stored(self, x: Any, dtype: fw.DType | None) -> Any:
        """Each result is rounded as in eager mode, so no bit depends on what is fused or saved."""
        if dtype is None:
            return None
        assert self._rule is not None
        is_exact = isinstance(x, fw.Expr) and x.dtype == dtype and not self._rule.rounds
        return x if is_exact else fw.astype(x, dtype)


def device_of(device: torch.device) -> fw.Device:
    return fw.cuda(device.index) if device.type == "cuda" else fw.cpu()


def run_steps(steps: Iterable[Step], values: dict[Node, Any]) -> None:
    for step in steps:
        values[step.node] = step(values.__getitem__)


def is_plain(x: torch.Tensor) -> bool:
    """Whether its memory holds its values, in a form that kernels can read."""
    return (
        x.layout == torch.strided
        and x.device.type in ("cpu", "cuda")
        and x.dtype in DTYPES
        and not (x.is_conj() or x.is_neg() or x.is_nested)
    )


def _stand_in(node: Node) -> Any:
    example = example_of(node)
    if isinstance(example, torch.SymFloat):
        return _core._placeholder((), fw.float64, None)
    if not isinstance(example, torch.Tensor):
        return concrete(example)
    return _core._placeholder(
        concrete(example.shape), DTYPES[example.dtype], device_of(example.device)
    )


def why_untranslatable(node: Node, precision: fw.Precision) -> str | None:
    """Tries the node's rule on the shapes that the graph was traced with."""
    if node.target not in RULES:
        return "no rule translates it"
    results = tensors_in(example_of(node))
    operands = tensors_in([example_of(x) for x in node.all_input_nodes])
    if not results or not all(map(is_plain, results + operands)):
        return "a tensor has a dtype, device or layout that fusewise lacks"
    device = results[0].device
    if any(x.device != device for x in results) or any(
        x.device != device and (x.device.type != "cpu" or x.dim() > 0) for x in operands
    ):
        return "its tensors are on different devices"
    try:
        found = Step(node, precision)(_stand_in)
        exprs = [found] if isinstance(found, fw.Expr) else [x for x in found if x is not None]
        shapes = [list(x.shape) for x in exprs]
        if shapes != [concrete(x.shape) for x in results]:
            return f"its rule gives the shapes {shapes}"
    except Exception as error:  # ATen can run whatever a rule cannot.
        return f"{type(error).__name__}: {error}"
    return None


def is_item(node: Node) -> bool:
    return node.target is operator.getitem
