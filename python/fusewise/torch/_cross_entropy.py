"""`cross_entropy`, with neither the logarithms of all probabilities nor a one-hot gradient."""

from typing import Any

import torch
from torch import Tensor

from fusewise.torch._snapshots import snapshots

_NONE, _MEAN = 0, 1


class _CrossEntropy(torch.autograd.Function):  # type: ignore[misc]
    """The loss of each row. Classes lie along axis 1, where `targets` has one element."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        x = logits.to(torch.promote_types(logits.dtype, torch.float32))
        greatest = x.amax(1, keepdim=True)
        total = (x - greatest).exp().sum(1, keepdim=True)
        context.save_for_backward(*snapshots(logits), targets, greatest, total)
        return total.log() - (logits.gather(1, targets) - greatest)

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        logits, targets, greatest, total = context.saved_tensors
        classes = torch.arange(logits.shape[1], dtype=torch.int32, device=logits.device)
        is_target = classes.view(-1, *[1] * (logits.dim() - 2)) == targets.int()
        scaled = (logits - greatest).exp() * (cotangent / total)
        return torch.where(is_target, scaled - cotangent, scaled).to(logits.dtype), None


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
    losses = _CrossEntropy.apply(logits, targets.unsqueeze(1)).squeeze(1)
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
