"""A matrix-vector product with int4 weights, beside PyTorch's with the same weights in bfloat16.

Each product reads another matrix than the last few, so that none is found in the cache. On a GPU,
where PyTorch calls cuBLAS, they replay as a CUDA graph: a call would take longer than its kernel.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

import fusewise as fw
from replay import as_one_call
from throughput import Row, is_close
from timing import seconds_in_turns, wait_for
from workloads import normal

ROWS, DEPTH, GROUP = 14336, 4096, 128
MATRICES = {"cuda": 16, "cpu": 4}
GPU_SPEED_OVER_BFLOAT16 = 2


def matvec(weights: fw.Expr, scales: fw.Expr, x: fw.Expr) -> fw.Expr:
    groups = weights.reshape(ROWS, -1, GROUP).astype(fw.float32) * scales[..., None]
    return fw.sum(groups.reshape(ROWS, DEPTH) * x, axis=-1)


@dataclass
class Layer:
    packed: fw.Tensor
    scales: Any
    dense: Any
    out: Any


def random_layer(device: str) -> Layer:
    """The scales are powers of two, so that bfloat16 holds the very same weights."""
    levels = torch.randint(-8, 8, (ROWS, DEPTH), dtype=torch.int8, device=device)
    exponents = torch.randint(-10, -7, (ROWS, DEPTH // GROUP), device=device)
    scales = torch.exp2(exponents.float()).bfloat16()
    dense = (levels.view(ROWS, -1, GROUP) * scales[..., None]).view(ROWS, DEPTH)
    return Layer(fw.eval(fw.astype(levels, fw.int4)), scales, dense, dense.new_empty(ROWS))


def products(layer: Layer, x: Any) -> dict[str, Callable[[], Any]]:
    """PyTorch has two ways into cuBLAS, and the faster counts."""
    arguments, out = (layer.packed, fw.asarray(layer.scales), fw.asarray(x)), fw.asarray(layer.out)
    plan = fw.prepare(matvec, *arguments, out=out)
    return {
        "fusewise": functools.partial(plan.run, *arguments, out=out),
        "mv": functools.partial(torch.mv, layer.dense, x, out=layer.out),
        "mm": functools.partial(torch.mm, x[None], layer.dense.T, out=layer.out[None]),
    }


def run_int4(device: str, bandwidth: float) -> Iterator[Row]:
    torch.manual_seed(0)
    x = normal((DEPTH,), "bfloat16", device)
    layers = [random_layer(device) for _ in range(MATRICES[device])]
    expected = torch.stack([layer.dense.float() @ x.float() for layer in layers])

    first = layers[0]
    traffic = first.packed.size // 2 + first.scales.nbytes + x.nbytes + first.out.nbytes
    kernels = fw.explain(matvec(first.packed, fw.asarray(first.scales), fw.asarray(x))).kernels
    row = Row(f"{ROWS} x {DEPTH}; kernels: {len(kernels)}", traffic / bandwidth * 1e6)

    each = [products(layer, x) for layer in layers]
    calls = {name: as_one_call([ways[name] for ways in each], device) for name in each[0]}
    for name, call in calls.items():
        for layer in layers:
            layer.out.fill_(torch.nan)
        wait_for(call(), device)
        if not is_close(torch.stack([layer.out for layer in layers]), expected, torch.bfloat16):
            row.wrong.append(name)

    times = {name: 1e6 * s / len(layers) for name, s in seconds_in_turns(calls, device).items()}
    row.microseconds = {"fusewise": times["fusewise"], "eager": min(times["mv"], times["mm"])}
    if device == "cuda":
        row.target = row.floor_us * GPU_SPEED_OVER_BFLOAT16 / row.microseconds["eager"]
    yield row
