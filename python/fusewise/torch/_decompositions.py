"""The operators that PyTorch rewrites into those of the table."""

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import core_aten_decompositions, get_decompositions

from fusewise.torch._operators.table import RULES, aten

# Core ATen keeps these whole, or does not have them.
_FURTHER = [
    aten._addmm_activation,
    aten.dist,
    aten.elu,
    aten.grid_sampler_2d,
    aten.permute_copy,
    aten.unbind_copy,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_nearest2d_backward,
    aten.upsample_trilinear3d,
]

_KEPT_WHOLE = [
    # Its decomposition does not give the logsumexp that the backward operator reads.
    aten._scaled_dot_product_flash_attention_for_cpu.default,
]


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    known = dict(core_aten_decompositions().items()) | get_decompositions(_FURTHER)
    return {op: known[op] for op in known if op not in RULES and op not in _KEPT_WHOLE}
