"""Attention beside PyTorch's: prefill, score functions, and decoding from several kinds of cache.

The peer `eager` is `scaled_dot_product_attention`, on a GPU with its cuDNN and flash back ends.
`compile` is FlexAttention, whose block mask is built before the timing. Peers get every cache dense
and unquantised. Each output is checked against the definition, on a sample of its queries.
"""

import contextlib
import functools
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import fusewise as fw
from replay import as_one_call
from throughput import Row
from timing import CORES, seconds_in_turns
from workloads import normal

CACHE_BYTES = 128 << 20
CAP, WINDOW = 50, 1024
BACK_ENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


@dataclass
class AttentionRow(Row):
    # Of the two products, for the keys that are attended to.
    operations: int = 0
    scratch_bytes: int = 0
    # The error of each contender that raised one.
    failures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_size: int
    # "full", "causal", "soft-capped" or "ALiBi window". The last two are causal too.
    kind: str = "full"
    dtype: str = "bfloat16"
    # "dense", "paged" or "float8". A cache is used with `lengths`.
    cache: str | None = None
    page: int = 16
    dropout: float = 0
    with_flex: bool = False
    with_portable: bool = False

    @property
    def name(self) -> str:
        heads = f"{self.heads}" + f"/{self.kv_heads}" * (self.kv_heads != self.heads)
        length = f"{self.queries} x " * (self.queries != self.keys) + f"{self.keys}"
        what = f"decode, {self.cache}" if self.cache else self.kind
        what += f" by {self.page}" * (self.cache == "paged")
        what += f", dropout {self.dropout}" * (self.dropout > 0)
        return f"{what}, {self.dtype} ({self.batch}, {heads}, {length}, {self.head_size})"

    @property
    def operations(self) -> int:
        reach = min(self.keys, WINDOW) if self.kind == "ALiBi window" else self.keys
        pairs = self.queries * reach - (self.kind != "full") * reach * (reach - 1) // 2
        return 4 * self.batch * self.heads * pairs * self.head_size

    def allows(self, batch: Any, head: Any, query: Any, key: Any) -> Any:
        if self.kind == "ALiBi window":
            return (key <= query) & (query - key < WINDOW)
        return key <= query


@dataclass
class Operands:
    """The dense tensors that peers get, and the arguments of `formula`."""

    q: Any
    k: Any
    v: Any
    slopes: Any
    ours: list[fw.Tensor]


def make_operands(case: Case, device: str) -> Operands:
    q = normal((case.batch, case.heads, case.queries, case.head_size), case.dtype, device)
    shape = (case.batch, case.kv_heads, case.keys, case.head_size)
    k, v = (normal(shape, case.dtype, device) for _ in range(2))
    slopes = torch.exp2(-8 / case.heads * torch.arange(1, case.heads + 1, device=device))
    lengths = torch.full((case.batch,), case.keys, dtype=torch.int32, device=device)
    ours = [q, k, v, lengths if case.cache else slopes]
    if case.cache == "paged":
        table = torch.randperm(case.batch * case.keys // case.page, device=device)
        pools = [x.transpose(1, 2).reshape(-1, case.page, *shape[1::2]) for x in (k, v)]
        ours[1:3] = [pool[table.argsort()] for pool in pools]
        ours.append(table.view(case.batch, -1).int())
    elif case.cache == "float8":
        scale = torch.tensor(1 / 64, dtype=q.dtype, device=device)
        ours[1:3] = [(x / scale).to(torch.float8_e4m3fn) for x in (k, v)]
        k, v = (x.to(q.dtype) * scale for x in ours[1:3])
        ours.append(scale)
    return Operands(q, k, v, slopes, list(map(fw.asarray, ours)))


def formula(case: Case, q: fw.Expr, k: fw.Expr, v: fw.Expr, *rest: fw.Expr) -> Any:
    if case.cache == "paged":
        shape = (case.batch, case.keys, case.kv_heads, case.head_size)
        k, v = (
            fw.permute_dims(fw.take(x, rest[1], axis=0).reshape(shape), (0, 2, 1, 3))
            for x in (k, v)
        )
    elif case.cache == "float8":
        k, v = (x.astype(q.dtype) * rest[1] for x in (k, v))
    if case.cache:
        return fw.attention(q, k, v, lengths=rest[0])
    if case.kind == "soft-capped":
        return fw.attention(q, k, v, causal=True, score=lambda s, *_: CAP * fw.tanh(s / CAP))
    if case.kind == "ALiBi window":
        slopes = rest[0][:, None, None]
        return fw.attention(
            q, k, v, score=lambda s, b, h, query, key: s + slopes * (key - query), mask=case.allows
        )
    return fw.attention(q, k, v, causal=case.kind == "causal", dropout=case.dropout, seed=1)


def torch_score(case: Case, slopes: Any) -> Callable[..., Any] | None:
    if case.kind == "soft-capped":
        return lambda s, batch, head, query, key: CAP * torch.tanh(s / CAP)
    if case.kind == "ALiBi window":
        return lambda s, batch, head, query, key: s + slopes[head] * (key - query)
    return None


def by_definition(case: Case, x: Operands, queries: Any) -> Any:
    q = x.q[:, :, queries].float().reshape(case.batch, case.kv_heads, -1, case.head_size)
    scores = (q @ x.k.float().mT * case.head_size**-0.5).view(case.batch, case.heads, -1, case.keys)
    head, key = (torch.arange(count, device=q.device) for count in (case.heads, case.keys))
    at = (None, head[:, None, None], queries[:, None], key)
    if score := torch_score(case, x.slopes):
        scores = score(scores, *at)
    if case.kind != "full":
        scores = scores.masked_fill(~case.allows(*at), -torch.inf)
    shares = scores.softmax(-1).view(case.batch, case.kv_heads, -1, case.keys)
    return (shares @ x.v.float()).view(case.batch, case.heads, -1, case.head_size)


def agrees(actual: Any, queries: Any, expected: Any) -> bool:
    """Each row is measured against its own norm, since a mean of many values is small."""
    errors = (actual[:, :, queries].float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    tolerance = 1e-4 if actual.dtype == torch.float32 else 0.02
    return bool(errors.max() < tolerance and actual.isfinite().all())


# Each contender is set up with an example, and then gives a function of such operands.
Attend = Callable[[Operands], Any]


def prepare(case: Case, example: Operands, precision: fw.Precision) -> Any:
    return fw.prepare(functools.partial(formula, case), *example.ours, precision=precision)


def ours(case: Case, example: Operands, precision: fw.Precision, row: AttentionRow) -> Attend:
    plan = prepare(case, example, precision)
    row.scratch_bytes = max(row.scratch_bytes, plan.scratch_bytes)
    result = torch.full_like(example.q, torch.nan)
    out = fw.asarray(result)

    def attend(x: Operands) -> Any:
        plan.run(*x.ours, out=out)
        return result

    return attend


def sdpa(case: Case, back_end: Any = None) -> Attend:
    def attend(x: Operands) -> Any:
        with contextlib.nullcontext() if back_end is None else sdpa_kernel(back_end):
            return scaled_dot_product_attention(
                x.q,
                x.k,
                x.v,
                dropout_p=case.dropout,
                is_causal=case.kind != "full",
                enable_gqa=case.heads > case.kv_heads,
            )

    return attend


def flex(case: Case, example: Operands) -> Attend:
    torch.compiler.reset()  # It gives up on a function after a few compilations.
    compiled = torch.compile(flex_attention.flex_attention, dynamic=False)
    score, blocks = torch_score(case, example.slopes), None
    if case.kind != "full":
        blocks = flex_attention.create_block_mask(
            lambda batch, head, query, key: case.allows(batch, head, query, key),
            *(None, None, case.queries, case.keys),
            device=example.q.device,
        )
    options = {"score_mod": score, "block_mask": blocks, "enable_gqa": case.heads > case.kv_heads}
    return lambda x: compiled(x.q, x.k, x.v, **options)


def precisions_of(case: Case) -> dict[str, fw.Precision]:
    portable = {"portable": fw.Precision.portable} if case.with_portable else {}
    return {"fusewise": fw.Precision.reproducible, **portable}


def peers_of(case: Case, example: Operands, peers: list[str]) -> dict[str, Callable[[], Attend]]:
    chosen: dict[str, Callable[[], Attend]] = {}
    if "eager" in peers and case.kind in ("full", "causal"):
        back_ends = BACK_ENDS if example.q.is_cuda else {"eager": None}
        chosen = {name: functools.partial(sdpa, case, each) for name, each in back_ends.items()}
    if "compile" in peers and case.with_flex:
        chosen["flex"] = functools.partial(flex, case, example)
    return chosen


@contextlib.contextmanager
def noting_failure(row: AttentionRow, name: str) -> Iterator[None]:
    """A peer may lack a case. Any other failure counts as a wrong result."""
    try:
        yield
    except Exception as error:
        row.failures[name] = f"{type(error).__name__}: {error}"[:1000]
        if name in ("fusewise", "portable"):
            row.wrong.append(name)


def measure(case: Case, row: AttentionRow, device: str, peers: list[str], bandwidth: float) -> None:
    torch.manual_seed(0)
    first = make_operands(case, device)
    traffic = first.q.nbytes + sum(x.size * x.dtype.bit_width // 8 for x in first.ours[:3])
    row.floor_us = traffic / bandwidth * 1e6
    # A step of decoding finds no keys in the cache, and a graph's own launch must not count.
    copies = min(-(-2 * CACHE_BYTES // traffic), 16) if case.cache else 1
    sets = [first, *(make_operands(case, device) for _ in range(copies - 1))]
    is_short = device == "cuda" and case.operations < 2e11 and traffic < 4 * CACHE_BYTES
    sets *= -(-8 // copies) if is_short else 1

    queries = torch.linspace(0, case.queries - 1, 14, device=device).long().unique()
    expected = by_definition(case, first, queries)
    contenders: dict[str, Callable[[], Attend]] = {
        name: functools.partial(ours, case, first, precision, row)
        for name, precision in precisions_of(case).items()
    }
    each: dict[str, list[Callable[[], Any]]] = {}
    calls = {}
    for name, set_up in (contenders | peers_of(case, first, peers)).items():
        with noting_failure(row, name):
            attend = set_up()
            if not agrees(attend(first), queries, expected):
                row.wrong.append(name)
            each[name] = [functools.partial(attend, x) for x in sets]
            calls[name] = as_one_call(each[name], device)
    seconds = seconds_in_turns(calls, device)
    row.microseconds = {name: 1e6 * total / len(sets) for name, total in seconds.items()}


def untuned_cases(seed: int) -> Iterator[Case]:
    dice = random.Random(seed)
    for kind, is_decode in (("full", False), ("causal", False), ("causal", False), ("full", True)):
        kv_heads, size = dice.choice([2, 4, 6, 8]), dice.choice([64, 80, 96, 128, 192, 256])
        heads = kv_heads * dice.choice([1, 2, 4, 7])
        keys = round(2 ** dice.uniform(9, 13))
        batch = max(1, 2**20 // (keys * kv_heads) if is_decode else 2**18 // (keys * heads))
        dtype = dice.choice(["float16", "bfloat16"])
        case = Case(batch, heads, kv_heads, keys, keys, size, kind, dtype)
        yield replace(case, queries=1, cache="dense") if is_decode else case


def gpu_cases(seed: int) -> list[Case]:
    prefills = [Case(2, 16, 16, 8192, 8192, 128), Case(8, 32, 32, 2048, 2048, 64)]
    decodes = [Case(1, 32, 8, 1, 32768, 128), Case(64, 32, 8, 1, 4096, 128)]
    return [
        *[
            replace(case, kind=kind, with_flex=True, with_portable=kind in ("full", "causal"))
            for kind in ("full", "causal", "soft-capped", "ALiBi window")
            for case in prefills
        ],
        *[
            replace(case, cache=cache, with_portable=cache == "dense")
            for cache in ("dense", "paged", "float8")
            for case in decodes
        ],
        replace(decodes[1], cache="paged", page=256),
        *untuned_cases(seed),
        Case(1, 8, 8, 131072, 131072, 128, "causal"),
    ]


def cpu_cases() -> list[Case]:
    cases = [
        Case(1, 12, 12, 1024, 1024, 64),
        Case(1, 8, 2, 2048, 2048, 128, "causal"),
        Case(1, 32, 8, 1, 8192, 128, cache="dense"),
        Case(8, 12, 12, 1, 1024, 64, cache="dense"),
    ]
    return [replace(case, dtype=dtype) for dtype in ("float32", "bfloat16") for case in cases]


def compile_kernels(case: Case) -> None:
    """Any error comes again when the case is measured."""
    with contextlib.suppress(Exception):
        example = make_operands(case, "cuda")
        for precision in precisions_of(case).values():
            prepare(case, example, precision)


def print_times(row: AttentionRow) -> None:
    notes = [f"{name} {time:.1f} µs" for name, time in row.microseconds.items()]
    notes += [f"WRONG: {name}" for name in row.wrong] + list(row.failures.values())
    print(f"{row.name}: {', '.join(notes)}", file=sys.stderr, flush=True)


def run_attention(
    device: str, peers: list[str], bandwidth: float, seed: int, words: list[str]
) -> Iterator[AttentionRow]:
    """Runs the cases whose names have one of the words. Each prints its times as it ends."""
    cases = gpu_cases(seed) if device == "cuda" else cpu_cases()
    cases = [case for case in cases if any(word in case.name for word in words)]
    if device == "cuda":
        with ThreadPoolExecutor(min(CORES, 8)) as threads:
            threads.map(compile_kernels, cases)
    for case in cases:
        row = AttentionRow(case.name, 0, operations=case.operations)
        with noting_failure(row, "fusewise"):
            measure(case, row, device, peers, bandwidth)
        print_times(row)
        yield row
