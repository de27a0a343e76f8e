"""The function that torch.compile calls for each graph that Dynamo captures."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

import fusewise as fw
from fusewise.torch._decompositions import decompositions
from fusewise.torch._lowering import Lowered, lower


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    observe: Callable[[Lowered], None] | None = None,
) -> Callable[..., Any]:
    precision = fw.Precision((options or {}).get("precision", "reproducible"))

    def compile_graph(graph: GraphModule, _: Any) -> Any:
        lowered = lower(graph, precision, set())
        if observe:
            observe(lowered)
        run = functools.partial(lowered.module.forward)
        run._boxed_call = True
        return run

    return aot_autograd(
        fw_compiler=compile_graph,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, inputs)
