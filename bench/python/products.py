"""Plain matrix products of many shapes, and those with a prologue, a second product or a reduction.

With few rows, each call reads other weights than the last few, so that none are found in the cache.
On a GPU the calls replay as a CUDA graph, since a call may take longer than its kernel.
"""

import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from tqdm import tqdm

import fusewise as fw
from matmuls import SWEEP_ROWS, SWEEP_WEIGHTS
from replay import as_one_call
from throughput import Row, is_close
from timing import seconds_in_turns, wait_for
from workloads import normal

GROUP = 128
CACHE_BYTES = 128 << 20
Formula = Callable[..., Any]


@dataclass
class Case:
    name: str
    ours: Formula
    # Makes the arguments of `ours`, and those of the peers.
    arguments: Callable[[], tuple[list[Any], list[Any]]]
    peers: dict[str, Formula] = field(default_factory=dict)
    precision: fw.Precision = fw.Precision.reproducible


def times_transposed(x: Any, w: Any) -> Any:
    return x @ w.T


def operands(device: str, dtype: str, *shapes: tuple[int, int]) -> tuple[list[Any], list[Any]]:
    """They are scaled so that sums stay near 1."""
    tensors = [normal(shape, dtype, device) * shapes[0][1] ** -0.25 for shape in shapes]
    return tensors, tensors


def plain(device: str, dtype: str, m: int, n: int, k: int, transposed: bool = True) -> Case:
    formula: Formula = times_transposed if transposed else lambda x, w: x @ w
    return Case(
        f"{dtype}, {'x @ w.T' if transposed else 'x @ w'}, {m} x {n} x {k}",
        formula,
        functools.partial(operands, device, dtype, (m, k), (n, k) if transposed else (k, n)),
        {"eager": formula},
    )


def of_integers(device: str, size: int) -> Case:
    def arguments() -> tuple[list[Any], list[Any]]:
        tensors = list(torch.randint(-128, 128, (2, size, size), dtype=torch.int8, device=device))
        return tensors, tensors

    peers: dict[str, Formula] = {"eager": lambda x, w: torch._int_mm(x, w.T)}
    return Case(f"int8, {size} cubed", times_transposed, arguments, peers)


def quantised(device: str, dtype: fw.DType, m: int, n: int, k: int, group: int) -> Case:
    """The peer has the same weights in bfloat16."""

    def formula(x: fw.Expr, q: fw.Expr, scales: fw.Expr) -> fw.Expr:
        return x @ (q.reshape(n, -1, group).astype(fw.bfloat16) * scales[..., None]).reshape(n, k).T

    def arguments() -> tuple[list[Any], list[Any]]:
        x = normal((m, k), "bfloat16", device)
        levels = torch.randint(-8, 8, (n, k), dtype=torch.int8, device=device)
        scales = (torch.rand(n, k // group, device=device) * k**-0.5 / 2).bfloat16()
        dense = (levels.view(n, -1, group) * scales[..., None]).view(n, k)
        return [x, fw.eval(fw.astype(levels, dtype)), scales], [x, dense]

    name = f"{dtype.name} weights, a scale for each {group}, {m} x {n} x {k}"
    return Case(name, formula, arguments, {"eager": times_transposed})


def scaled_blocks(m: int, n: int, k: int) -> Case:
    def arguments() -> tuple[list[Any], list[Any]]:
        x, w = (normal((lines, k), "float32", "cuda").to(torch.float8_e4m3fn) for lines in (m, n))
        x_scales = torch.rand(k // GROUP, m, device="cuda").T * k**-0.5
        tensors = [x, w, x_scales, torch.rand(n // GROUP, k // GROUP, device="cuda")]
        return tensors, tensors

    def eager(x: Any, w: Any, x_scales: Any, w_scales: Any) -> Any:
        return torch._scaled_mm(x, w.T, x_scales, w_scales.T, out_dtype=torch.bfloat16)

    def formula(x: fw.Expr, w: fw.Expr, x_scales: fw.Expr, w_scales: fw.Expr) -> fw.Expr:
        return fw.scaled_matmul(x, w.T, x_scales, w_scales.T).astype(fw.bfloat16)

    return Case(f"float8 blocks, {m} x {n} x {k}", formula, arguments, {"eager": eager})


def against_compile(name: str, ours: Formula, theirs: Formula, *shapes: tuple[int, int]) -> Case:
    arguments = functools.partial(operands, "cuda", "bfloat16", *shapes)
    return Case(name, ours, arguments, {"compile": torch.compile(theirs, dynamic=False)})


def gpu_cases() -> list[Case]:
    return [
        against_compile(
            "silu(x @ a.T) * (x @ b.T), 8192 x 5632 x 2048",
            lambda x, a, b: fw.silu(x @ a.T) * (x @ b.T),
            lambda x, a, b: torch.nn.functional.silu(x @ a.T) * (x @ b.T),
            *[(8192, 2048), (5632, 2048), (5632, 2048)],
        ),
        against_compile(
            "logsumexp(x @ w.T), 8192 x 128256 x 2048",
            lambda x, w: fw.logsumexp(x @ w.T, axis=-1),
            lambda x, w: torch.logsumexp(x @ w.T, -1),
            *[(8192, 2048), (128256, 2048)],
        ),
        against_compile(
            "argmax(x @ w.T), 16384 x 32768 x 128",
            lambda x, w: fw.argmax(x @ w.T, axis=-1),
            lambda x, w: torch.argmax(x @ w.T, -1),
            *[(16384, 128), (32768, 128)],
        ),
        plain("cuda", "bfloat16", 8192, 50257, 768),
        quantised("cuda", fw.int8, 16, 28672, 8192, 8192),
        *[quantised("cuda", fw.int4, m, 14336, 4096, GROUP) for m in (1, 16, 64, 512)],
        scaled_blocks(4096, 7168, 7168),
        *[plain("cuda", dtype, 4096, 4096, 4096, False) for dtype in ("float32", "float64")],
    ]


def cpu_cases() -> list[Case]:
    replayed = plain("cpu", "bfloat16", 1024, 1024, 1024)
    replayed.name, replayed.precision = f"portable {replayed.name}", fw.Precision.portable
    return [
        *[plain("cpu", dtype, 1024, 1024, 1024) for dtype in ("float32", "float64", "bfloat16")],
        replayed,
        of_integers("cpu", 1024),
        plain("cpu", "bfloat16", 1, 14336, 4096),
        quantised("cpu", fw.int8, 1, 14336, 4096, 4096),
        quantised("cpu", fw.int4, 1, 14336, 4096, GROUP),
    ]


def bytes_of(tensor: fw.Tensor) -> int:
    return tensor.size * tensor.dtype.bit_width // 8


def agrees(ours: Any, theirs: Any) -> bool:
    """A peer that rounds its sums to 16 bits first may find another of two near maxima."""
    if ours.dtype == torch.int64:
        return bool((ours == theirs).float().mean() > 0.9)
    return is_close(ours, theirs.float() if ours.is_floating_point() else theirs, torch.bfloat16)


def measure(case: Case, device: str, bandwidth: float) -> Row:
    sets = [case.arguments()]
    first = [fw.asarray(tensor) for tensor in sets[0][0]]
    plan = fw.prepare(case.ours, *first, precision=case.precision)
    out = plan.run(*first)
    traffic = sum(map(bytes_of, [*first, out]))
    copies = min(-(-2 * CACHE_BYTES // traffic), 16) if first[0].shape[0] <= 512 else 1
    sets += [case.arguments() for _ in range(copies - 1)]
    # Enough calls for the graph's own launch not to count.
    sets *= -(-16 // copies) if device == "cuda" and traffic < CACHE_BYTES else 1

    row = Row(case.name, traffic / bandwidth * 1e6)
    if not all(agrees(torch.from_dlpack(out), peer(*sets[0][1])) for peer in case.peers.values()):
        row.wrong.append("fusewise")
    each: dict[str, list[Callable[[], Any]]] = {
        "fusewise": [functools.partial(plan.run, *map(fw.asarray, own), out=out) for own, _ in sets]
    }
    for name, peer in case.peers.items():
        each[name] = [functools.partial(peer, *theirs) for _, theirs in sets]
    calls = {name: as_one_call(ways, device) for name, ways in each.items()}
    wait_for(None, device)
    seconds = seconds_in_turns(calls, device)
    row.microseconds = {name: 1e6 * total / len(sets) for name, total in seconds.items()}
    return row


def run_products(device: str, bandwidth: float) -> Iterator[Row]:
    torch.manual_seed(0)
    for case in tqdm(gpu_cases() if device == "cuda" else cpu_cases(), "products", leave=False):
        yield measure(case, device, bandwidth)


def run_plain_products(bandwidth: float, seed: int) -> Iterator[Row]:
    """The shapes of transformers, and as many again from the seed, in bfloat16 beside cuBLAS."""
    shapes = [(rows, *weights, True) for weights in SWEEP_WEIGHTS for rows in SWEEP_ROWS]
    dice = random.Random(seed)
    for _ in range(len(shapes)):
        n, k = (64 * round(2 ** dice.uniform(3, 8)) for _ in range(2))
        shapes.append((round(2 ** dice.uniform(0, 14)), n, k, dice.random() < 0.5))
    for shape in tqdm(shapes, "plain products", leave=False):
        yield measure(plain("cuda", "bfloat16", *shape), "cuda", bandwidth)
