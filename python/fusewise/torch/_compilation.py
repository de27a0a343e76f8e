"""The compilation of one graph that Dynamo has captured."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

import fusewise as fw
from fusewise.torch import _random
from fusewise.torch._attention import store_masks_and_biases
from fusewise.torch._composites import keeping_composites
from fusewise.torch._decompositions import decompositions
from fusewise.torch._layouts import choose_layouts
from fusewise.torch._lowering import Lowered, Pass, lower
from fusewise.torch._progress import Progress
from fusewise.torch._saving import split_passes
from fusewise.torch._snapshots import remove_snapshots


def _prepare(module: GraphModule) -> None:
    """Rewrites a graph for inference, or one that has both passes."""
    for part in module.modules():
        if isinstance(part, GraphModule):
            remove_snapshots(part.graph)
            _random.draw_seeds_together(part.graph)
            store_masks_and_biases(part.graph)
    choose_layouts(module.graph)


def _split(joint: GraphModule, inputs: Any, **options: Any) -> Any:
    _prepare(joint)
    return split_passes(joint, inputs, **options)


class Compilation:
    """`run` takes the graph's inputs, and `passes` has what it runs."""

    def __init__(
        self, module: GraphModule, inputs: Sequence[Any], precision: fw.Precision, replays: bool
    ) -> None:
        self.passes: list[Lowered] = []
        self.writes_inputs = False
        self._precision = precision
        self._wrap: Any = None
        if replays:
            from fusewise.torch._cuda_graphs import Replays

            self._wrap = Replays()
        self._plans: list[Future[None]] = []
        self._workers = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        progress = Progress("tracing")
        with progress.shown():
            try:
                self.run = self._trace(module, inputs)
                for done, plan in enumerate(self._plans):
                    progress.stage = f"region {done + 1} of {len(self._plans)}"
                    plan.result()
            finally:
                self._workers.shutdown(cancel_futures=True)

    def _trace(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        compile_module = aot_autograd(
            inference_compiler=functools.partial(self._compile, Pass.INFERENCE),
            fw_compiler=functools.partial(self._compile, Pass.FORWARD),
            bw_compiler=functools.partial(self._compile, Pass.BACKWARD),
            partition_fn=_split,
            decompositions=decompositions() | _random.DECOMPOSITIONS,
            keep_inference_input_mutations=True,
        )
        # Both passes compile side by side.
        at_once = torch._functorch.config.patch(force_non_lazy_backward_lowering=True)
        with keeping_composites(), at_once:
            run: Callable[..., Any] = compile_module(module, inputs)
        return run

    def _compile(self, which: Pass, module: GraphModule, inputs: list[Any]) -> Any:
        if which is Pass.INFERENCE:
            _prepare(module)
        if which is not Pass.BACKWARD:
            facts = torch._guards.TracingContext.get().fw_metadata
            self.writes_inputs = any(x.mutates_data for x in facts.input_info)
            # No kernel overwrites a saved tensor, so `retain_graph` is always allowed.
            facts.bw_donated_idxs = []
        lowered = lower(module, which, self._precision)
        if self._precision == fw.Precision.portable and lowered.fallbacks:
            listed = "; ".join(f"{name} ({why})" for name, why in lowered.fallbacks.items())
            raise NotImplementedError(
                f'precision="portable" cannot hold for operators that run in ATen: {listed}.'
            )
        self.passes.append(lowered)
        for region in lowered.regions:
            self._plans.append(
                self._workers.submit(region.compile_ahead, region.traced_signature())
            )

        run = lowered.module.forward
        run = functools.partial(self._wrap(run, module, inputs, which) if self._wrap else run)
        run._boxed_call = True  # type: ignore[attr-defined]
        return run
