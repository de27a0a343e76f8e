"""Attention's forward and backward passes together, beside those of PyTorch.

The peers and the cases are as in attention.py. Every contender gives the output and the three
gradients. Those of the last key head and its group are checked against the definition. With
dropout each has its own mask, so its results need only be the definition's plus noise.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import torch

import attention
import fusewise as fw
from attention import Attend, AttentionRow, Case, Operands, noting_failure
from replay import as_one_call
from timing import CORES, seconds_in_turns
from workloads import normal

# The backward pass counts as five products, beside the forward pass's two.
OPERATIONS = 3.5

Step = Callable[[], list[Any]]


def prepare(case: Case, x: Operands, cotangent: Any) -> Any:
    def formula(g: fw.Expr, *operands: fw.Expr) -> tuple[fw.Expr, ...]:
        output = attention.formula(case, *operands)
        return output, *fw.vjp([output], operands[:3], [g])

    return fw.prepare(formula, fw.asarray(cotangent), *x.ours)


def ours(case: Case, x: Operands, cotangent: Any, row: AttentionRow) -> Step:
    plan = prepare(case, x, cotangent)
    row.scratch_bytes = plan.scratch_bytes
    results = [torch.full_like(like, torch.nan) for like in (x.q, x.q, x.k, x.v)]
    arguments, out = [fw.asarray(cotangent), *x.ours], tuple(map(fw.asarray, results))

    def step() -> list[Any]:
        plan.run(*arguments, out=out)
        return results

    return step


def by_autograd(set_up: Callable[[], Attend], x: Operands, cotangent: Any) -> Step:
    attend = set_up()

    def step() -> list[Any]:
        q, k, v = (each.detach().requires_grad_() for each in (x.q, x.k, x.v))
        output = attend(replace(x, q=q, k=k, v=v))
        return [output.detach(), *torch.autograd.grad(output, (q, k, v), cotangent)]

    return step


def last_group(case: Case, x: Any) -> Any:
    return x[-1:, -(x.shape[1] // case.kv_heads) :].float()


def by_definition(case: Case, x: Operands, cotangent: Any) -> list[Any]:
    group = case.heads // case.kv_heads
    q, k, v = (last_group(case, each).clone().requires_grad_() for each in (x.q, x.k, x.v))
    own = replace(case, batch=1, heads=group, kv_heads=1)
    queries = torch.arange(case.queries, device=q.device)
    output = attention.by_definition(own, Operands(q, k, v, x.slopes[-group:], []), queries)
    return [output.detach(), *torch.autograd.grad(output, (q, k, v), last_group(case, cotangent))]


def agrees(case: Case, actual: Any, expected: Any) -> bool:
    if case.dropout:
        own = last_group(case, actual)
        slope, noise = (own * expected).sum() / expected.square().sum(), (own - expected).norm()
        return bool(abs(slope - 1) < 0.1 and 0.5 < noise / expected.norm() / case.dropout**0.5 < 2)
    errors, norms = (last_group(case, actual) - expected).norm(dim=-1), expected.norm(dim=-1)
    tolerance = 1e-4 if actual.dtype == torch.float32 else 0.03
    return bool((errors < tolerance * (norms + norms.mean())).all() and actual.isfinite().all())


def measure(case: Case, row: AttentionRow, device: str, peers: list[str], bandwidth: float) -> None:
    torch.manual_seed(0)
    x = attention.make_operands(case, device)
    cotangent = normal(x.q.shape, case.dtype, device)
    row.floor_us = 4 * (x.q.nbytes + x.k.nbytes) / bandwidth * 1e6
    expected = by_definition(case, x, cotangent)
    contenders: dict[str, Callable[[], Step]] = {
        "fusewise": functools.partial(ours, case, x, cotangent, row)
    }
    for name, set_up in attention.peers_of(case, x, peers).items():
        contenders[name] = functools.partial(by_autograd, set_up, x, cotangent)
    steps, calls = {}, {}
    for name, make_step in contenders.items():
        with noting_failure(row, name):
            steps[name] = make_step()
            if not all(map(functools.partial(agrees, case), steps[name](), expected)):
                row.wrong.append(name)
            calls[name] = as_one_call([steps[name]], device)
    row.microseconds = {name: 1e6 * each for name, each in seconds_in_turns(calls, device).items()}


def cases_for(device: str, seed: int) -> list[Case]:
    # The shapes of BERT, GPT-2 and T5.
    of_models = [
        replace(case, dropout=dropout)
        for case in (
            Case(32, 12, 12, 128, 128, 64),
            Case(8, 12, 12, 1024, 1024, 64, "causal"),
            Case(16, 8, 8, 512, 512, 64),
        )
        for dropout in (0, 0.1)
    ]
    if device == "cpu":
        small = [replace(case, batch=case.batch // 8) for case in of_models if case.dropout]
        return [case for case in attention.cpu_cases() if not case.cache] + small
    prefills = [case for case in attention.gpu_cases(seed) if not case.cache and case.keys <= 8192]
    return [replace(case, with_flex=True) for case in prefills] + of_models


def compile_kernels(case: Case) -> None:
    """Any error comes again when the case is measured."""
    with contextlib.suppress(Exception):
        x = attention.make_operands(case, "cuda")
        prepare(case, x, x.q)


def run_attention_gradients(
    device: str, peers: list[str], bandwidth: float, seed: int, words: list[str]
) -> Iterator[AttentionRow]:
    cases = [case for case in cases_for(device, seed) if any(word in case.name for word in words)]
    if device == "cuda":
        with ThreadPoolExecutor(min(CORES, 8)) as threads:
            threads.map(compile_kernels, cases)
    for case in cases:
        row = AttentionRow(case.name, 0, operations=round(OPERATIONS * case.operations))
        with noting_failure(row, "fusewise"):
            measure(case, row, device, peers, bandwidth)
        attention.print_times(row)
        yield row
