"""What the back end makes of a model."""

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

import fusewise as fw
from fusewise.torch._backend import compile_graph
from fusewise.torch._compilation import Compilation

_called: ContextVar[list[Compilation]] = ContextVar("called")


@dataclass(frozen=True, repr=False)
class Explanation:
    """What a compiled model runs. If its results require grad, that includes the backward pass."""

    # fusewise's kernels, in the order they run within each graph.
    kernels: list[fw.KernelReport]
    # The operators that run in ATen, each named once.
    fallbacks: list[str]
    # Why each of those does.
    reasons: dict[str, str]
    # Each is one call from Python.
    regions: int
    # Whatever lies between two graphs runs in eager mode.
    graphs: int

    def __repr__(self) -> str:
        lines = [f"kernels: {len(self.kernels)}, regions: {self.regions}, graphs: {self.graphs}"]
        lines += [f"in ATen: {name}, because {why}" for name, why in self.reasons.items()]
        return "\n".join(lines)


def _observed_backend(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    compilation, run = compile_graph(module, inputs, "default", {})

    # Dynamo keeps compiled graphs, so a graph that runs may be from an earlier `explain`.
    def observed(*arguments: Any) -> Any:
        _called.get().append(compilation)
        return run(*arguments)

    return observed


def compilations_of(model: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Compilation]:
    called: list[Compilation] = []
    token = _called.set(called)
    limits = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), sys.maxsize)
    try:
        with torch._dynamo.config.patch(limits):
            original = getattr(model, "_orig_mod", model)
            torch.compile(original, backend=_observed_backend, dynamic=False)(*args, **kwargs)
    finally:
        _called.reset(token)
    return called


def explain(model: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Explanation:
    """Compiles a module or a function, calls it once, and tells what it runs."""
    compilations = compilations_of(model, *inputs, **keywords)
    passes = [lowered for compilation in compilations for lowered in compilation.passes]
    regions = [region for lowered in passes for region in lowered.regions]
    reasons = {name: why for lowered in passes for name, why in lowered.fallbacks.items()}
    kernels = [kernel for region in regions for kernel in region.explain().kernels]
    return Explanation(kernels, list(reasons), reasons, len(regions), len(compilations))
