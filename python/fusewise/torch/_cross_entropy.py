"""`cross_entropy`, with neither the logarithms of all probabilities nor a one-hot gradient."""

from typing import Any

import torch
from torch import Tensor

import fusewise as fw
from fusewise.torch._library import define
from fusewise.torch._operators.table import Call, translates

_NONE, _MEAN = 0, 1


@define("cross_entropy(Tensor logits, Tensor targets) -> (Tensor, Tensor, Tensor)")
def _cross_entropy(logits: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    """For each row: its loss, its greatest logit, and its sum of exponentials relative to that."""
    wide = torch.promote_types(logits.dtype, torch.float32)
    return tuple(logits.new_empty(targets.shape, dtype=wide) for _ in range(3))


@define(
    "cross_entropy_backward(Tensor logits, Tensor targets, Tensor greatest, Tensor total, "
    "Tensor cotangent) -> Tensor"
)
def _cross_entropy_backward(logits: Tensor, *_rest: Tensor) -> Tensor:
    return logits.new_empty(logits.shape)


@translates(_cross_entropy)
def _(call: Call, logits: fw.Expr, targets: fw.Expr) -> list[fw.Expr]:
    x = fw.astype(logits, call.dtype)
    greatest = fw.max(x, axis=1, keepdims=True)
    total = fw.sum(fw.exp(x - greatest), axis=1, keepdims=True)
    # A negative target is out of range, and does not count from the end.
    at = fw.expand_dims(fw.where(targets < 0, targets - x.shape[1], targets), 1)
    loss = fw.log(total) - (fw.take_along_axis(logits, at, axis=1) - greatest)
    return [fw.squeeze(y, 1) for y in (loss, greatest, total)]


@translates(_cross_entropy_backward)
def _(_call: Call, logits: fw.Expr, *rows: fw.Expr) -> fw.Expr:
    targets, greatest, total, cotangent = (fw.expand_dims(x, 1) for x in rows)
    classes = fw.coordinate((1, logits.shape[1], *[1] * (logits.ndim - 2)), 1, dtype=fw.int32)
    scaled = fw.exp(logits - greatest) * (cotangent / total)
    return fw.where(classes == fw.astype(targets, fw.int32), scaled - cotangent, scaled)


class _CrossEntropy(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        loss, *statistics = _cross_entropy(logits, targets)
        context.save_for_backward(logits, targets, *statistics)
        return loss

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        return _cross_entropy_backward(*context.saved_tensors, cotangent), None


def cross_entropy_loss(
    logits: Tensor,
    targets: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Any:
    is_supported = (
        logits.device.type in ("cpu", "cuda")
        and logits.device == targets.device
        and logits.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
        and targets.dtype == torch.int64
        and logits.dim() >= 2
        and logits.numel() > 0
        and targets.shape == (logits.shape[0], *logits.shape[2:])
        and label_smoothing == 0
    )
    if not is_supported:
        return NotImplemented
    counts = targets != ignore_index
    targets = torch.where(counts, targets, 0)
    losses = _CrossEntropy.apply(logits, targets)
    dtype = losses.dtype if torch.is_autocast_enabled(logits.device.type) else logits.dtype
    if weight is not None:
        weights = torch.where(counts, weight[targets], 0)
        losses = losses * weights
    losses = torch.where(counts, losses, 0)
    if reduction != _NONE:
        losses = losses.sum()
    if reduction == _MEAN:
        losses = losses / (counts if weight is None else weights).sum()
    return losses.to(dtype)
