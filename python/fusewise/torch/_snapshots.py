"""Lets an autograd function save a tensor that the program may go on to overwrite."""

from typing import Any

from torch import Tensor
from torch.fx import Graph

from fusewise.torch._library import define


@define("snapshot(Tensor x) -> Tensor")
def _snapshot(x: Tensor) -> Tensor:
    return x.new_empty_strided(x.shape, x.stride())


def snapshots(*tensors: Tensor | None) -> list[Any]:
    """To autograd they are new tensors."""
    return [None if x is None else _snapshot(x) for x in tensors]


def remove_snapshots(graph: Graph) -> None:
    """A traced graph overwrites nothing."""
    for node in graph.find_nodes(op="call_function", target=_snapshot):
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)
