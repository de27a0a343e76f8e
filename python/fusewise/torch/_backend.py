"""The function that torch.compile calls for each graph that Dynamo captures."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

import fusewise as fw
from fusewise.torch._aliasing import with_aliasing_check
from fusewise.torch._compilation import Compilation

# Whether each mode replays CUDA graphs. There is nothing to tune.
_MODES = {
    "default": False,
    "reduce-overhead": True,
    "max-autotune": True,
    "max-autotune-no-cudagraphs": False,
}


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], mode: str, options: dict[str, Any]
) -> tuple[Compilation, Callable[..., Any]]:
    # torch refuses a mode beside options.
    mode = options.get("mode", mode)
    if mode not in _MODES:
        raise ValueError(f"torch.compile: fusewise has no mode {mode!r}. It has {list(_MODES)}.")
    if unknown := sorted(options.keys() - {"mode", "precision"}):
        raise ValueError(
            f"torch.compile: fusewise's options are 'precision' and 'mode', not {unknown}."
        )
    precision = fw.Precision(options.get("precision", fw.Precision.reproducible))
    compilation = Compilation(module, inputs, precision, replays=_MODES[mode])
    if not compilation.writes_inputs:
        return compilation, compilation.run

    def compile_again() -> Any:
        def same_backend(again: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
            return compile_graph(again, examples, mode, options)[1]

        # The copy has code of its own, which Dynamo has not seen.
        fresh = GraphModule(module, copy.deepcopy(module.graph))
        return torch.compile(fresh.forward, backend=same_backend)

    return compilation, with_aliasing_check(compilation.run, inputs, compile_again)


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str = "default",
    options: dict[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """The back end that `torch.compile(model, backend="fusewise")` finds."""
    return compile_graph(module, inputs, mode, options or {})[1]
