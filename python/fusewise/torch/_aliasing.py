"""A graph that writes to its inputs is right only while they share memory as they did when traced.

torch checks that only for dynamic shapes.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusewise.torch._examples import concrete

# For each input that may overlap another: its position, the first such position, and its offset.
Sharing = tuple[tuple[int, int, int], ...]


def _are_apart(tensors: list[torch.Tensor]) -> bool:
    if not all(x.is_contiguous() for x in tensors):
        return False
    ranges = sorted(
        (concrete(x.storage_offset()) * x.element_size(), concrete(x.numel()) * x.element_size())
        for x in tensors
    )
    return all(start + size <= after for (start, size), (after, _) in itertools.pairwise(ranges))


def _sharing(inputs: Sequence[Any], positions: list[int]) -> Sharing:
    storages = [torch._C._storage_address(inputs[position]) for position in positions]
    if len(set(storages)) == len(storages):
        return ()
    groups = defaultdict(list)
    for storage, position in zip(storages, positions, strict=True):
        groups[storage].append(position)
    return tuple(
        (position, group[0], concrete(inputs[position].storage_offset()))
        for group in groups.values()
        if len(group) > 1 and not _are_apart([inputs[position] for position in group])
        for position in group
    )


def with_aliasing_check(
    compiled: Callable[..., Any],
    examples: Sequence[Any],
    compile_again: Callable[[], Callable[..., Any]],
) -> Callable[..., Any]:
    positions = [
        position
        for position, x in enumerate(examples)
        if isinstance(x, torch.Tensor) and torch._C._has_storage(x)
    ]
    versions = {_sharing(examples, positions): compiled}

    def run(*inputs: Any) -> Any:
        sharing = _sharing(inputs, positions)
        if sharing not in versions:
            versions[sharing] = compile_again()
        return versions[sharing](*inputs)

    return run
