"""Gives the values inside a graph faster layouts than eager mode's. Its outputs keep those."""

from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from fusewise.torch._examples import axis_order, concrete, example_of, is_dense, tensors_in
from fusewise.torch._operators.table import aten

# How many of the first arguments are images or filters.
_CONVOLUTIONS = {aten.convolution.default: 2, aten.convolution_backward.default: 3}


def _strides(node: Node) -> list[list[int]]:
    return [concrete(x.stride()) for x in tensors_in(example_of(node))]


def _is_against_its_rows(node: Node) -> bool:
    """Whether it adds rows to a transposed sequence. The sum would stay so in each layer."""
    if node.target is not aten.add.Tensor or example_of(node).dim() != 3:
        return False
    result, operands = example_of(node), tensors_in([example_of(x) for x in node.all_input_nodes])
    return not statically_known_true(result.stride(-1) == 1) and any(
        x.dim() > 1 and statically_known_true(x.stride(-1) == 1) for x in operands
    )


def _shows_layouts(graph: Graph) -> bool:
    """Whether other strides could change a value, or the memory that outputs share."""
    for node in graph.nodes:
        reads_memory = "stride" in str(node.target) or node.target is aten.view.dtype
        is_subgraph = node.op == "get_attr" and not tensors_in(example_of(node))
        if reads_memory or is_subgraph or "unbacked_bindings" in node.meta:
            return True
    outputs = tensors_in([example_of(x) for x in graph.output_node().all_input_nodes])
    storages = set(map(torch._C._storage_address, outputs))
    return len(storages) < len(outputs) or not all(map(is_dense, outputs))


class _Relayout:
    def __init__(self, graph: Graph, has_images: bool) -> None:
        self._graph = graph
        self._last_input = graph.find_nodes(op="placeholder")[-1]
        self._copies: dict[Node, Node] = {}
        # The nodes whose strides have changed, each with its former fake tensor.
        self._changed: dict[Node, torch.Tensor] = {}
        for node in list(graph.nodes):
            if node.op == "output":
                node.args = map_arg(node.args, self._restored)
            elif (
                has_images and node.target in _CONVOLUTIONS and example_of(node.args[0]).dim() == 4
            ):
                for position in range(_CONVOLUTIONS[node.target]):
                    node.update_arg(position, self._channels_last(node.args[position]))
                self._propagate(node)
            elif _is_against_its_rows(node) or any(
                x in self._changed for x in node.all_input_nodes
            ):
                self._propagate(node)

    def _propagate(self, node: Node) -> None:
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        example, strides = example_of(node), _strides(node)
        node.meta["val"] = node.target(
            *map_arg(node.args, example_of), **map_arg(node.kwargs, example_of)
        )
        if _is_against_its_rows(node):
            node.meta["val"] = example_of(node).contiguous()
        if _strides(node) != strides:
            self._changed[node] = example

    def _apply(self, target: Any, source: Node, *args: Any, **kwargs: Any) -> Node:
        is_input = source.op == "placeholder"
        with self._graph.inserting_after(self._last_input if is_input else source):
            added = self._graph.call_function(target, (source, *args), kwargs)
        added.meta["val"] = target(example_of(source), *args, **kwargs)
        added.meta["partitioner_tag"] = source.meta.get("partitioner_tag")
        return added

    def _channels_last(self, node: Node) -> Node:
        if example_of(node).is_contiguous(memory_format=torch.channels_last):
            return node
        if node not in self._copies:
            self._copies[node] = self._apply(
                aten.clone.default, node, memory_format=torch.channels_last
            )
        return self._copies[node]

    def _restored(self, node: Node) -> Node:
        """With eager mode's strides."""
        if node not in self._changed:
            return node
        order = axis_order(self._changed[node])
        node = self._apply(aten.permute.default, node, order)
        node = self._apply(aten.clone.default, node, memory_format=torch.contiguous_format)
        return self._apply(
            aten.permute.default, node, sorted(range(len(order)), key=order.__getitem__)
        )


def choose_layouts(graph: Graph) -> None:
    found = graph.find_nodes(op="call_function", target=aten.convolution.default)
    # A lone convolution, as of a transformer's patches, would only gain a copy.
    has_images = sum(example_of(x).dim() == 4 for x in found) > 1
    if not (has_images or any(map(_is_against_its_rows, graph.nodes))) or _shows_layouts(graph):
        return
    examples = [example_of(node) for node in graph.nodes]
    with detect_fake_mode(tensors_in(examples)), enable_python_dispatcher():
        _Relayout(graph, has_images)
