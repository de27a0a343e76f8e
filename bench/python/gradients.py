"""Forward and backward passes together, through torch's autograd.

The peers are the same formula in torch, and Liger's hand-written kernels where it has one.
"""

import dataclasses
import functools
import importlib.util
import itertools
import multiprocessing
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from tqdm import tqdm

import dialects
import fusewise as fw
from corpus import FORMULAS, Formula
from corpus.checks import both_passes, gradients_agree, is_differentiable
from corpus.formula import HALF, Array, Input, Xp, integers
from replay import as_one_call
from throughput import Row
from timing import seconds_per_call
from untuned import describe, seconds_of


def rms_norm(xp: Xp, x: Array, weight: Array) -> Array:
    return xp.rms_norm(x, weight, 1e-6)


def layer_norm(xp: Xp, x: Array, weight: Array, bias: Array) -> Array:
    return xp.layer_norm(x, weight, bias, 1e-5)


def swiglu(xp: Xp, gate: Array, up: Array) -> Array:
    return xp.silu(gate) * up


def geglu(xp: Xp, gate: Array, up: Array) -> Array:
    return xp.gelu_tanh(gate) * up


def rotary(xp: Xp, q: Array, k: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    """The queries and keys are (batch, length, heads, head size). The angles take no gradient."""
    cos, sin = (xp.stop_gradient(x)[:, None] for x in (cos, sin))

    def rotated(x: Array) -> Array:
        half = x.shape[-1] // 2
        a, b = x[..., :half], x[..., half:]
        return xp.concat([a * cos - b * sin, b * cos + a * sin], -1)

    return rotated(q), rotated(k)


def cross_entropy(xp: Xp, logits: Array, targets: Array) -> Array:
    wide = xp.astype(logits, xp.float32)
    return xp.mean(xp.logsumexp(wide, -1) - xp.take_along_axis(wide, targets, -1)[:, 0], 0)


def linear_cross_entropy(xp: Xp, x: Array, weight: Array, targets: Array) -> Array:
    return cross_entropy(xp, x @ weight.T, targets)


def liger_kernels() -> dict[str, Callable[..., Any]]:
    from liger_kernel.transformers import functional as liger  # type: ignore[import-not-found]

    def rope(q: Array, k: Array, cos: Array, sin: Array) -> tuple[Array, ...]:
        heads = q.transpose(1, 2), k.transpose(1, 2)
        turned = liger.liger_rope(*heads, cos[None], sin[None], rotary_dim=q.shape[-1])
        return tuple(x.transpose(1, 2) for x in turned)

    return {
        "rms_norm": lambda x, weight: liger.liger_rms_norm(x, weight, 1e-6),
        "layer_norm": lambda x, weight, bias: liger.liger_layer_norm(x, weight, bias, 1e-5),
        "swiglu": liger.liger_swiglu,
        "geglu": liger.liger_geglu,
        "rotary": rope,
        "cross_entropy": lambda logits, targets: liger.liger_cross_entropy(logits, targets[:, 0]),
        "linear_cross_entropy": lambda x, weight, targets: liger.liger_fused_linear_cross_entropy(
            x, weight, targets[:, 0]
        ),
    }


def layer(function: Callable[..., Any], *inputs: str | Input, **sample: int) -> Formula:
    specs = tuple(Input(each) if isinstance(each, str) else each for each in inputs)
    return Formula(function, HALF, specs, None, sample)


TARGETS = integers("tokens 1", "vocabulary")
LAYERS = [
    layer(rms_norm, "tokens width", "width", tokens=16384, width=4096),
    layer(layer_norm, "tokens width", "width", "width", tokens=16384, width=4096),
    layer(swiglu, "tokens hidden", "tokens hidden", tokens=8192, hidden=14336),
    layer(geglu, "tokens hidden", "tokens hidden", tokens=8192, hidden=14336),
    layer(
        rotary,
        *("few n 4*heads 2*half_head", "few n heads 2*half_head", "n half_head", "n half_head"),
        **{"few": 4, "n": 4096, "heads": 8, "half_head": 64},
    ),
    layer(cross_entropy, "tokens vocabulary", TARGETS, tokens=4096, vocabulary=128256),
]
LINEAR_CROSS_ENTROPY = layer(linear_cross_entropy, "tokens width", "vocabulary width", TARGETS)


@dataclass(frozen=True)
class Case:
    formula: Formula
    seed: int | None
    device: str

    def function(self, contender: str) -> Callable[..., Any] | None:
        if contender == "fusewise":
            return fw.fuse(functools.partial(self.formula.function, dialects.fusewise_dialect()))
        if contender == "liger":
            is_layer = self.formula.function.__module__ == __name__
            has_kernel = is_layer and contender in gradient_peers(self.device)
            return liger_kernels()[self.formula.name] if has_kernel else None
        dialect, function = dialects.torch_dialect(), self.formula.function

        def plain(*inputs: Array) -> Any:
            return function(dialect, *inputs)

        return (
            plain if contender == "eager" else torch.compile(plain, fullgraph=True, dynamic=False)
        )

    def warm(self, contender: str) -> None:
        if function := self.function(contender):
            both_passes(function, self.formula.draw(self.seed, self.device))()


def measure(case: Case, contenders: list[str], bandwidth: float) -> Row:
    inputs = case.formula.draw(case.seed, case.device)
    row = Row(describe(case.formula.name, inputs[0]), 0)
    torch.compiler.reset()
    for name in contenders:
        function = case.function(name)
        if function is None:
            continue
        # Liger overwrites its inputs.
        call = both_passes(function, [x.clone() for x in inputs] if name == "liger" else inputs)
        results, gradients = call()
        if name == "fusewise":
            # Each input is read and has a gradient, and each result is written and has a cotangent.
            tensors = [*inputs, *results, *results, *(x for x in gradients if x is not None)]
            row.floor_us = sum(x.nbytes for x in tensors) / bandwidth * 1e6
            if not gradients_agree(case.formula, inputs, gradients):
                row.wrong.append(name)
        del results, gradients
        best = min(list(row.microseconds.values())[1:], default=float("inf")) / 1e6
        # Liger's losses wait for the GPU, which a CUDA graph cannot.
        waits = name == "liger" and "entropy" in case.formula.name
        seconds = (
            seconds_per_call(call, case.device) if waits else seconds_of(call, case.device, best)
        )
        row.microseconds[name] = seconds * 1e6
    return row


def gradient_peers(device: str) -> list[str]:
    has_liger = device == "cuda" and importlib.util.find_spec("liger_kernel") is not None
    return ["compile", *["liger"] * has_liger, "eager"]


def draw_ten(seed: int) -> list[str]:
    shuffled = random.Random(seed).sample(list(FORMULAS.values()), len(FORMULAS))
    return [each.name for each in itertools.islice(filter(is_differentiable, shuffled), 10)]


def gradient_cases(device: str, seeds: list[int]) -> list[Case]:
    """For each seed, the layers and ten formulas of the corpus. A GPU's first layers are large."""
    cases: list[Case] = []
    for seed in seeds:
        is_sample = device == "cuda" and not cases
        cases += [Case(each, None if is_sample else seed, device) for each in LAYERS]
        # A process that has used autograd cannot fork its compiling workers.
        with multiprocessing.get_context("fork").Pool(1) as pool:
            cases += [Case(FORMULAS[name], seed, device) for name in pool.apply(draw_ten, [seed])]
    return cases


def run_gradients(cases: list[Case], peers: list[str], bandwidth: float) -> Iterator[Row]:
    for case in tqdm(cases, "gradients", leave=False):
        yield measure(case, ["fusewise", *peers], bandwidth)


def run_linear_cross_entropy(device: str, peers: list[str]) -> Iterator[Row]:
    """Each row's name has the most memory that each contender took beside the inputs, on a GPU."""
    shapes = (
        [(8192, 2048, 128256), (5000, 768, 50257)] if device == "cuda" else [(2048, 512, 32000)]
    )
    for shape in shapes:
        extents = dict(zip(("tokens", "width", "vocabulary"), shape, strict=True))
        case = Case(dataclasses.replace(LINEAR_CROSS_ENTROPY, sample=extents), None, device)
        inputs = case.formula.draw(None, device)
        inputs[1] *= shape[1] ** -0.5
        row = Row(f"{shape}", 0)
        torch.compiler.reset()
        found = {}
        for name in ["fusewise", *peers]:
            function = case.function(name)
            assert function is not None
            call = both_passes(function, inputs)
            found[name] = call()[1]
            if device == "cuda":
                row.name += f", {name} {peak_bytes(call) / 1e9:.2f} GB"
            timed = call if name == "liger" else as_one_call([call], device)
            row.microseconds[name] = seconds_per_call(timed, device, batches=3) * 1e6
        pairs = zip(found["fusewise"], found[peers[-1]], strict=True)
        if any((a.float() - b).norm() > 0.02 * b.float().norm() for a, b in pairs):
            row.wrong.append("fusewise")
        yield row


class TorchAllocator:
    def allocate(self, size: int, stream: int) -> int:
        return int(torch.cuda.caching_allocator_alloc(size, stream=stream))

    def deallocate(self, block: int, size: int, stream: int) -> None:
        torch.cuda.caching_allocator_delete(block)


def peak_bytes(call: Callable[[], Any]) -> int:
    """Our scratch comes from torch's allocator for this call, so that one count covers all."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    fw.set_allocator("cuda", TorchAllocator())
    call()
    fw.set_allocator("cuda", None)
    return int(torch.cuda.max_memory_allocated() - before)
