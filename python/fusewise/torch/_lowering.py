"""Turns a graph of ATen operators into one that calls regions."""

import enum
import operator
from dataclasses import dataclass

from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen

import fusewise as fw
from fusewise.torch._operators.table import aten
from fusewise.torch._partition import Kind, Members, Partition, is_assignment, runs_subgraphs
from fusewise.torch._region import Region


class Pass(enum.Enum):
    INFERENCE = enum.auto()
    FORWARD = enum.auto()
    BACKWARD = enum.auto()


@dataclass
class Lowered:
    # It takes a list of the inputs, and empties it so that each is freed after its last use.
    module: GraphModule
    regions: list[Region]
    # The operators that are left to ATen, each with the reason.
    fallbacks: dict[str, str]


class _Needs:
    """Finds, from the outputs back, which nodes must have real values outside the regions."""

    def __init__(self, partition: Partition, graph: Graph, precision: fw.Precision) -> None:
        self._kinds = partition.kinds
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._precision = precision
        self._needed: set[Node] = set()
        self.regions: dict[Members, Region] = {}
        for step in reversed(partition.steps):
            if isinstance(step, Node):
                self._need(step.all_input_nodes)
            elif outputs := [x for x in step.nodes if x in self._needed or is_assignment(x)]:
                self.regions[step] = self._region_of(step, outputs)
                self._need(self.regions[step].inputs)

    def _need(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node not in self._needed:
                self._needed.add(node)
                self._need(node.all_input_nodes if self._kinds[node] is Kind.FREE else [])

    def _region_of(self, members: Members, outputs: list[Node]) -> Region:
        own = set(members.nodes)
        inside: set[Node] = set()
        inputs: set[Node] = set()
        pending = list(outputs)
        while pending:
            node = pending.pop()
            if node not in own and self._kinds[node] is not Kind.FREE:
                inputs.add(node)
            elif node not in inside:
                inside.add(node)
                pending += node.all_input_nodes
        position = self._positions.__getitem__
        return Region(
            sorted(inputs, key=position), sorted(inside, key=position), outputs, self._precision
        )


def _gather_assignments(graph: Graph) -> None:
    """A step that only updates an input moves next to its assignment, so the two are one kernel."""
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, value = node.args[:2]
        node.replace_all_uses_with(target)
        if isinstance(value, Node) and len(value.users) == 1 and value.all_input_nodes == [target]:
            node.prepend(value)


def lower(module: GraphModule, which: Pass, precision: fw.Precision) -> Lowered:
    lowered = _lower_with_subgraphs(module, which, precision)
    lowered.module.graph.set_codegen(_BoxedCodeGen())
    lowered.module.recompile()
    return lowered


def _lower_with_subgraphs(module: GraphModule, which: Pass, precision: fw.Precision) -> Lowered:
    lowered = _lower_one(module, which, precision)
    names = {
        argument.target: None
        for node in module.graph.nodes
        if runs_subgraphs(node)
        for argument in node.all_input_nodes
        if argument.op == "get_attr" and isinstance(getattr(module, argument.target), GraphModule)
    }
    for name in names:
        inner = _lower_with_subgraphs(getattr(module, name), Pass.INFERENCE, precision)
        setattr(lowered.module, name, inner.module)
        lowered.regions += inner.regions
        lowered.fallbacks |= inner.fallbacks
    return lowered


def _lower_one(module: GraphModule, which: Pass, precision: fw.Precision) -> Lowered:
    graph = module.graph
    # A backward pass owns what was saved for it, but for the inputs of the forward pass.
    releasable = {
        node
        for node in graph.find_nodes(op="placeholder")
        if which is Pass.BACKWARD and not node.name.startswith("primals")
    }
    _gather_assignments(graph)
    partition = Partition(graph, precision, releasable)
    regions = _Needs(partition, graph, precision).regions

    outer = Graph()
    copies: dict[Node, Node] = {}

    def copy_of(node: Node) -> Node:
        if node not in copies:
            copies[node] = outer.node_copy(node, copy_of)
            # The strides that ATen gives a result are not always those of its fake tensor.
            if node.target in (aten.view.default, aten._unsafe_view.default):
                copies[node].target = aten.reshape.default
        return copies[node]

    for step in partition.steps:
        if isinstance(step, Node):
            copy_of(step)
        elif region := regions.get(step):
            results = outer.call_function(region, tuple(map(copy_of, region.inputs)))
            for position, node in enumerate(region.outputs):
                copies[node] = outer.call_function(operator.getitem, (results, position))
    return Lowered(GraphModule(module, outer), list(regions.values())[::-1], partition.fallbacks)
