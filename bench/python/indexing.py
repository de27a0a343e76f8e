"""Indexed reads and writes, beside PyTorch eager. Both write into a given tensor.

On a GPU the calls replay as a CUDA graph, since the smallest take less time than their launch.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

import fusewise as fw
from replay import as_one_call
from throughput import Row
from timing import seconds_per_call, wait_for
from workloads import normal

# The number of tokens. A GPU's tensors are then several times as large as its cache.
TOKENS = {"cuda": 16384, "cpu": 4096}
CALLS_IN_BATCH = {"cuda": 20, "cpu": 1}
WIDTH = 4096


@dataclass
class Case:
    inputs: list[Any]
    out: Any
    formula: Callable[..., fw.Expr]
    eager: Callable[[], Any]
    # The bytes of the indices, and of the elements that they choose, read and written.
    traffic: int


def embedding(device: str) -> Case:
    table = normal((32000, WIDTH), "bfloat16", device)
    ids = torch.randperm(len(table), device=device)[: TOKENS[device]]
    out = table.new_empty(len(ids), WIDTH)
    eager = functools.partial(torch.index_select, table, 0, ids, out=out)
    formula = functools.partial(fw.take, axis=0)
    return Case([table, ids], out, formula, eager, 2 * out.nbytes + ids.nbytes)


def embedding_plus_positions(device: str) -> Case:
    def formula(table: fw.Expr, ids: fw.Expr, positions: fw.Expr) -> fw.Expr:
        return fw.take(table, ids, axis=0) + positions

    def eager() -> Any:
        return lookup.eager().add_(positions)

    lookup = embedding(device)
    positions = torch.randn_like(lookup.out)
    traffic = lookup.traffic + positions.nbytes
    return Case([*lookup.inputs, positions], lookup.out, formula, eager, traffic)


def take_along_axis(device: str) -> Case:
    x = normal((TOKENS[device] // 2, WIDTH), "float32", device)
    order, out = x.argsort(-1), torch.empty_like(x)
    eager = functools.partial(torch.gather, x, -1, order, out=out)
    return Case([x, order], out, fw.take_along_axis, eager, 2 * out.nbytes + order.nbytes)


def cache_update(count: int, device: str) -> Case:
    """Writes `count` positions of a cache whose axes are batch, head, position and channel."""
    batch, heads, length, channels = TOKENS[device] // 1024, 32, 2048, 128
    cache = torch.empty(batch, heads, length, channels, dtype=torch.bfloat16, device=device)
    positions = torch.arange(100, 100 + count, device=device)
    keys = normal((batch, heads, count, channels), "bfloat16", device)
    eager = functools.partial(cache.index_copy_, 2, positions, keys)
    formula = functools.partial(fw.put, axis=2)
    return Case([cache, positions, keys], cache, formula, eager, 2 * keys.nbytes + positions.nbytes)


CASES: dict[str, Callable[[str], Case]] = {
    "embedding": embedding,
    "embedding + positions": embedding_plus_positions,
    "take_along_axis": take_along_axis,
    "KV put, 1 position": functools.partial(cache_update, 1),
    "KV put, 1024 positions": functools.partial(cache_update, 1024),
}


def measure(name: str, case: Case, device: str, bandwidth: float) -> Row:
    row = Row(name, case.traffic / bandwidth * 1e6)
    arguments, out = list(map(fw.asarray, case.inputs)), fw.asarray(case.out)
    plan = fw.prepare(case.formula, *arguments, out=out)
    ours: Callable[[], Any] = functools.partial(plan.run, *arguments, out=out)

    case.out.fill_(-100)
    expected = case.eager().clone()
    count = CALLS_IN_BATCH[device]
    for contender, call in {"fusewise": ours, "eager": case.eager}.items():
        batch = as_one_call([call] * count, device)
        case.out.fill_(-100)
        wait_for(batch(), device)
        if not torch.equal(case.out, expected):
            row.wrong.append(contender)
        row.microseconds[contender] = seconds_per_call(batch, device) / count * 1e6
    return row


def run_indexing(device: str, bandwidth: float) -> Iterator[Row]:
    for name, build in CASES.items():
        torch.manual_seed(0)
        yield measure(name, build(device), device, bandwidth)
