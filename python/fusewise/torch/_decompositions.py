"""The operators that PyTorch rewrites into those of the table."""

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import core_aten_decompositions, get_decompositions

from fusewise.torch._operators.table import RULES, aten, overloads

# Core ATen keeps these whole, or does not have them.
_FURTHER = [
    aten._addmm_activation,
    aten._batch_norm_no_update,
    aten._batch_norm_with_update_functional,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten.batch_norm_backward,
    aten.dist,
    aten.elu,
    aten.grid_sampler_2d,
    aten.native_batch_norm,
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
    # Their decompositions can lose a channels-last layout.
    aten.max_unpool2d.default,
    aten.max_unpool3d.default,
]


def _for_floats(decompose: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **options: Any) -> Any:
        dtype = options.get("dtype")
        is_float = dtype is None or dtype.is_floating_point or dtype.is_complex
        return decompose(*args, **options) if is_float else NotImplemented

    return guarded


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    known = dict(core_aten_decompositions().items()) | get_decompositions(_FURTHER)
    # For integers, these round otherwise than eager mode does.
    for op in overloads(aten.linspace) + overloads(aten.logspace):
        known[op] = _for_floats(known[op])
    return {op: known[op] for op in known if op not in RULES and op not in _KEPT_WHOLE}
