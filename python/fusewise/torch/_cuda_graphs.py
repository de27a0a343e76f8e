"""`mode="reduce-overhead"`, through the trees of CUDA graphs that Inductor uses too."""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.backends import cudagraphs
from torch._inductor import cudagraph_trees
from torch._inductor.cudagraph_utils import get_placeholder_info
from torch._inductor.utils import count_tangents, get_first_incompatible_cudagraph_node
from torch.fx import GraphModule

from fusewise import _core
from fusewise.torch._examples import example_of, tensors_in
from fusewise.torch._lowering import Pass
from fusewise.torch._translation import device_of

Boxed = Callable[[list[Any]], Any]


def _only_gpu(module: GraphModule) -> torch.device | None:
    devices = {x.device for node in module.graph.nodes for x in tensors_in(example_of(node))}
    return devices.pop() if len(devices) == 1 and next(iter(devices)).type == "cuda" else None


class Replays:
    """Wraps the passes of one graph, the forward one first."""

    def __init__(self) -> None:
        # That of the forward pass, if it is replayed.
        self._device: torch.device | None = None

    def __call__(self, run: Boxed, module: GraphModule, inputs: list[Any], which: Pass) -> Boxed:
        device = _only_gpu(module)
        can_capture = device is not None and not get_first_incompatible_cudagraph_node(module)
        if which is not Pass.BACKWARD:
            self._device = device if can_capture else None
        if self._device is None:
            return run
        if not can_capture:
            return self._ending_the_step(run, self._device.index)

        if which is Pass.BACKWARD:
            static = list(range(count_tangents(module)))
        else:
            static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        replay = cudagraph_trees.cudagraphify_impl(
            run,
            inputs,
            static,
            device_index=self._device.index,
            is_backward=which is Pass.BACKWARD,
            is_inference=which is Pass.INFERENCE,
            stack_traces=cudagraphs.get_stack_traces(module),
            placeholders=get_placeholder_info(module.graph),
            mutated_input_idxs=tuple(cudagraphs.find_input_mutations(module.graph)),
        )
        gpu = device_of(self._device)

        def checked(arguments: list[Any]) -> Any:
            # A replay makes no call to fusewise, which would report an earlier bad index.
            _core._raise_fault(gpu)
            return replay(arguments)

        return checked

    @staticmethod
    def _ending_the_step(run: Boxed, index: int) -> Boxed:
        """The trees keep a forward pass's memory until they hear of its backward pass."""

        def backward(arguments: list[Any]) -> Any:
            if manager := cudagraph_trees.get_manager(index, create_if_none_exists=False):
                manager.set_to_running_backward()
            return run(arguments)

        return backward
