"""Batches of calls whose kernels are too short to time one call at a time."""

from collections.abc import Callable
from typing import Any

import torch


def as_one_call(calls: list[Callable[[], Any]], device: str) -> Callable[[], Any]:
    """Makes all the calls in turn. On a GPU it replays a CUDA graph, so only the kernels count.

    A graph holds only addresses, so keep the calls alive for as long as the result.
    """

    def call_each() -> None:
        for call in calls:
            call()

    call_each()  # A library may set itself up, which a capture would not allow.
    if device == "cpu":
        return call_each
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call_each()
    replay: Callable[[], Any] = graph.replay
    return replay
