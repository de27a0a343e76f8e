"""Splits a graph of both passes with PyTorch's minimum cut, told what fusewise can fuse."""

import dataclasses
import functools
from typing import Any
from unittest import mock

import torch
from torch._functorch import partitioners
from torch.fx import GraphModule

from fusewise.torch._operators.table import RULES, aten

_ELEMENT_WISE = [aten.native_dropout_backward, aten.slice_backward, aten.select_backward]
# These can take formulas as their operands.
_READERS = [
    aten._log_softmax_backward_data,
    aten._softmax_backward_data,
    aten._fused_rms_norm_backward,
    aten.native_batch_norm_backward,
    aten.native_layer_norm_backward,
]


@functools.cache
def _operator_kinds() -> Any:
    """PyTorch lists only what is left after Inductor's decompositions."""
    known = partitioners.get_default_op_list()
    views = [op.overloadpacket for op in RULES if op.is_view]
    cheap = [op.overloadpacket for op in RULES if torch.Tag.pointwise in op.tags]
    cheap += views + _ELEMENT_WISE
    readers = [*_READERS, torch.ops.fusewise.attention_backward]
    kind = type(known.fusible_ops)
    return dataclasses.replace(
        known,
        view_ops=kind([*known.view_ops, *views]),
        recomputable_ops=kind([*known.recomputable_ops, *cheap]),
        fusible_ops=kind([*known.fusible_ops, *cheap, *readers]),
    )


def split_passes(joint: GraphModule, inputs: Any, **options: Any) -> Any:
    with mock.patch.object(partitioners, "get_default_op_list", return_value=_operator_kinds()):
        return partitioners.min_cut_rematerialization_partition(joint, inputs, **options)
