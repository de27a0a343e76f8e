"""Divides a graph into regions, which fusewise runs, and the nodes between them."""

import enum
import itertools
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, Node

import fusewise as fw
from fusewise.torch._examples import SYMBOLIC, byte_count, example_of, is_dense, tensors_in
from fusewise.torch._operators.table import aten
from fusewise.torch._translation import SIZE_QUERIES, is_item, why_untranslatable

PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)


class Kind(enum.Enum):
    # It belongs to one region.
    COMPUTED = enum.auto()
    # A view, or arithmetic on sizes. It is repeated wherever it is needed, inside a region or out.
    FREE = enum.auto()
    # It runs in PyTorch.
    OUTSIDE = enum.auto()


@dataclass(eq=False)
class Members:
    """The computed nodes of one region."""

    device: torch.device
    nodes: list[Node] = field(default_factory=list)
    # The inputs of the graph that it assigns to.
    written: set[Node] = field(default_factory=set)
    # Of the inputs that can be freed after it.
    consumed_bytes: int = 0


def is_view(node: Node) -> bool:
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def is_assignment(node: Node) -> bool:
    return node.target is aten.copy_.default


def runs_subgraphs(node: Node) -> bool:
    """Whether it is control flow, whose branches and bodies are lowered in turn."""
    return isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name() in (
        "cond",
        "invoke_subgraph",
        "map_impl",
        "scan",
        "while_loop",
        "while_loop_stack_output",
    )


def _is_mutating(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _has_arithmetic(node: Node) -> bool:
    """Whether it could give other bits than fusewise would. A fused function is fusewise's own."""
    results = tensors_in(example_of(node))
    if node.target is aten._to_copy.default:
        return bool(example_of(node.args[0]).dtype != results[0].dtype)
    is_ours = "is_seeds" in node.meta or str(node.target) == "fusewise.run.default"
    return bool(results) and not (is_view(node) or is_ours or runs_subgraphs(node))


def _is_size_arithmetic(node: Node) -> bool:
    def is_size(x: Node) -> bool:
        return isinstance(example_of(x), int | torch.SymInt | torch.SymBool)

    return node.target in SIZE_QUERIES or (
        isinstance(example_of(node), (int, float, *SYMBOLIC))
        and not isinstance(node.target, torch._ops.OperatorBase)
        and all(map(is_size, node.all_input_nodes))
    )


def _narrow_places(graph: Graph) -> set[Node]:
    """The products before which a region can best end: those with the fewest values under way."""
    sources: dict[Node, Node] = {}
    last_readers: dict[Node, Node] = {}
    for node in graph.nodes:
        sources[node] = sources[node.args[0]] if is_view(node) else node
        if node.op == "call_function" and not is_view(node):
            last_readers |= {sources[x]: node for x in node.all_input_nodes}
    changes: Counter[Node] = Counter()
    for node, reader in last_readers.items():
        if node.op == "call_function":
            changes[node] += byte_count(example_of(node))
            changes[reader] -= byte_count(example_of(node))
    totals = itertools.accumulate((changes[node] for node in graph.nodes), initial=0)
    live = {
        node: n for node, n in zip(graph.nodes, totals, strict=False) if node.target in PRODUCTS
    }
    return set(sorted(live, key=live.__getitem__)[: len(live) // 5 + 1])


class Partition:
    """`steps` has the regions and the outside nodes, in an order in which they can run.

    A region takes each computed node until something outside needs one of them. It holds all its
    inputs and outputs at once, so it also ends when it has used up enough of those in `releasable`.
    """

    def __init__(self, graph: Graph, precision: fw.Precision, releasable: set[Node]) -> None:
        self.kinds: dict[Node, Kind] = {}
        self.steps: list[Node | Members] = []
        # Why each operator that computes something is left to ATen.
        self.fallbacks: dict[str, str] = {}
        self._precision = precision
        self._owners: dict[Node, Members] = {}
        self._open: dict[torch.device, Members] = {}
        # The nodes that are not free, among each node and what it is a view of.
        self._sources: dict[Node, list[Node]] = {}
        self._unread = set(releasable)
        total = sum(byte_count(example_of(x)) for x in releasable)
        self._max_consumed_bytes = max(total // 8, 32 << 20)
        self._narrows = _narrow_places(graph) if releasable else set()
        for node in graph.nodes:
            self._add(node)

    def _kind_of(self, node: Node) -> Kind:
        if node.op != "call_function":
            return Kind.OUTSIDE
        if is_item(node):
            return self.kinds[node.args[0]]
        if _is_size_arithmetic(node):
            return Kind.FREE
        reason = why_untranslatable(node, self._precision)
        if reason is None and is_view(node):
            return Kind.FREE
        if reason is None:
            reason = self._why_unwritable(node)
        if reason is None:
            return Kind.COMPUTED
        if _has_arithmetic(node):
            self.fallbacks.setdefault(str(node.target), reason)
        return Kind.OUTSIDE

    @staticmethod
    def _why_unwritable(node: Node) -> str | None:
        if is_assignment(node):
            return None if node.args[0].op == "placeholder" else "it writes to a view"
        shows_strides = any(
            x.op == "output" or x.target is aten.as_strided.default for x in node.users
        )
        if shows_strides and not all(map(is_dense, tensors_in(example_of(node)))):
            return "its result has gaps"
        return None

    def _add(self, node: Node) -> None:
        kind = self.kinds[node] = self._kind_of(node)
        sources = list(dict.fromkeys(s for x in node.all_input_nodes for s in self._sources[x]))
        self._sources[node] = sources if kind is Kind.FREE else [node]
        if kind is Kind.OUTSIDE:
            self._end_regions_before(node, sources, None)
            self.steps.append(node)
        elif kind is Kind.COMPUTED and is_item(node):
            self._join(self._owners[node.args[0]], node, sources)
        elif kind is Kind.COMPUTED:
            device = tensors_in(example_of(node))[0].device
            self._end_regions_before(node, sources, device)
            self._join(self._open.setdefault(device, Members(device)), node, sources)

    def _end_regions_before(
        self, node: Node, sources: list[Node], device: torch.device | None
    ) -> None:
        """`device` is that of the region that the node will join."""
        # An assignment follows all earlier reads, wherever they are.
        follows_all = node.op == "output" or _is_mutating(node)
        for region in list(self._open.values()):
            is_needed = follows_all or any(self._owners.get(x) is region for x in sources)
            is_full = node in self._narrows and region.consumed_bytes > self._max_consumed_bytes
            is_overwritten = not region.written.isdisjoint(sources)
            if (is_needed and region.device != device) or is_full or is_overwritten:
                self.steps.append(self._open.pop(region.device))

    def _join(self, region: Members, node: Node, sources: list[Node]) -> None:
        self._owners[node] = region
        region.nodes.append(node)
        if is_assignment(node):
            region.written.add(node.args[0])
        for source in self._unread.intersection(sources):
            self._unread.remove(source)
            region.consumed_bytes += byte_count(example_of(source))
