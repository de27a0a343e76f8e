"""Random operators as pure functions of seeds, which a graph draws from torch's generator.

So they fuse, follow `torch.manual_seed`, and give the same values when they are computed again.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

import fusewise as fw
from fusewise.torch._examples import example_of
from fusewise.torch._library import define
from fusewise.torch._operators.table import Call, aten, moves, translates


@define("seed(Device device) -> Tensor")
def new_seed(device: torch.device) -> Tensor:
    return torch.empty((), dtype=torch.int64, device=device)


def _values(seed: Tensor, size: list[int], dtype: torch.dtype, *_parameters: Any) -> Tensor:
    return seed.new_empty(size, dtype=dtype)


_COMMON = "Tensor seed, SymInt[] size, ScalarType dtype"
_uniform = define(f"uniform({_COMMON}, float low, float high) -> Tensor")(_values)
_normal = define(f"normal({_COMMON}) -> Tensor")(_values)
_integers = define(f"integers({_COMMON}, SymInt low, SymInt high) -> Tensor")(_values)
_bernoulli = define(f"bernoulli({_COMMON}, float p) -> Tensor")(_values)


@translates(_uniform)
def _(call: Call, seed: fw.Expr, size: list[int], _dtype: Any, low: float, high: float) -> fw.Expr:
    return fw.random.uniform(size, seed=seed, low=low, high=high, dtype=call.dtype)


@translates(_normal)
def _(call: Call, seed: fw.Expr, size: list[int], _dtype: Any) -> fw.Expr:
    return fw.random.normal(size, seed=seed, dtype=call.dtype)


@translates(_integers)
def _(_call: Call, seed: fw.Expr, size: list[int], _dtype: Any, low: int, high: int) -> fw.Expr:
    return fw.random.integers(size, seed=seed, low=low, high=high)


@moves(_bernoulli)
def _(call: Call, seed: fw.Expr, size: list[int], _dtype: Any, p: float) -> fw.Expr:
    return fw.random.bernoulli(size, seed=seed, p=p, dtype=call.dtype)


@translates(aten.native_dropout_backward)
def _(_call: Call, x: fw.Expr, keep: fw.Expr, scale: float) -> fw.Expr:
    return x * fw.where(keep, scale, 0.0)


def _draw(like: Tensor, sample: Any, *parameters: Any) -> Any:
    """A tensor with the type and the strides of `like`."""
    if like.device.type not in ("cpu", "cuda") or like.is_complex():
        return NotImplemented
    values = sample(new_seed(like.device), like.shape, like.dtype, *parameters)
    return values if like.is_contiguous() else aten.copy(like, values)


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    keep = _draw(torch.empty_like(x, dtype=torch.bool), _bernoulli, 1 - p)
    if keep is NotImplemented:
        return keep
    return aten.native_dropout_backward(x, keep, 1 / (1 - p) if p < 1 else 0.0), keep


def _scaled_normal(like: Tensor, mean: float = 0.0, std: float = 1.0) -> Any:
    values = _draw(like, _normal)
    return values if values is NotImplemented else values * std + mean


def _bernoulli_of(like: Tensor, p: Tensor) -> Any:
    values = _draw(torch.empty_like(like, dtype=p.dtype), _uniform, 0.0, 1.0)
    return values if values is NotImplemented else (values < p).to(like.dtype)


def _without_generator(decompose: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any, generator: Any = None, **kwargs: Any) -> Any:
        return decompose(*args, **kwargs) if generator is None else NotImplemented

    return checked


def _new_integers(size: list[int], dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    return torch.empty(size, dtype=dtype or torch.int64, **options)


_like = torch.empty_like
_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.native_dropout.default: _dropout,
    aten.rand.default: lambda size, **how: _draw(torch.empty(size, **how), _uniform, 0.0, 1.0),
    aten.rand_like.default: lambda x, **how: _draw(_like(x, **how), _uniform, 0.0, 1.0),
    aten.uniform.default: lambda x, low=0.0, high=1.0: _draw(_like(x), _uniform, low, high),
    aten.randn.default: lambda size, **how: _draw(torch.empty(size, **how), _normal),
    aten.randn_like.default: lambda x, **how: _draw(_like(x, **how), _normal),
    aten.normal_functional.default: lambda x, *moments: _scaled_normal(_like(x), *moments),
    aten.randint.default: lambda high, size, **how: _draw(
        _new_integers(size, **how), _integers, 0, high
    ),
    aten.randint.low: lambda low, high, size, **how: _draw(
        _new_integers(size, **how), _integers, low, high
    ),
    aten.randint_like.default: lambda x, high, **how: _draw(_like(x, **how), _integers, 0, high),
    aten.randint_like.low_dtype: lambda x, low, high, **how: _draw(
        _like(x, **how), _integers, low, high
    ),
    aten.bernoulli.default: lambda p: _bernoulli_of(p, p),
    aten.bernoulli.Tensor: _bernoulli_of,
    aten.bernoulli.p: lambda x, p=0.5: _draw(_like(x), _bernoulli, p),
}
DECOMPOSITIONS = {key: _without_generator(value) for key, value in _DECOMPOSITIONS.items()}


def draw_seeds_together(graph: Graph) -> None:
    """Gives each pass one call to torch's generator for each device."""
    groups: dict[object, list[Node]] = defaultdict(list)
    for node in graph.find_nodes(op="call_function", target=new_seed):
        groups[node.args[0], node.meta.get("partitioner_tag") == "is_backward"].append(node)
    for nodes in groups.values():
        first, count = nodes[0], len(nodes)
        with graph.inserting_before(first):
            seeds = graph.call_function(
                aten.randint.default, (2**63 - 1, [count]), {"device": first.args[0]}
            )
        seeds.meta = first.meta | {"val": example_of(first).new_empty(count), "is_seeds": True}
        seeds.meta.pop("tensor_meta", None)
        if first.meta.get("partitioner_tag") != "is_backward":
            seeds.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        for position, node in enumerate(nodes):
            node.target, node.args = aten.select.int, (seeds, 0, position)
