"""The negative log likelihood. The other losses decompose."""

import enum

import fusewise as fw
from fusewise.torch._operators.operands import cast, filled, from_start, positions
from fusewise.torch._operators.table import Call, aten, translates


class Reduction(enum.IntEnum):
    NONE = 0
    MEAN = 1
    SUM = 2


def _labels(x: fw.Expr, target: fw.Expr, ignored: int) -> tuple[int, fw.Expr, fw.Expr]:
    """The axis of classes, and along it each label and whether it counts."""
    axis = min(x.ndim - 1, 1)
    labels = fw.reshape(cast(target, fw.int64), (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    counts = labels != ignored
    return axis, from_start(fw.where(counts, labels, 0), x.shape[axis]), counts


@translates(aten.nll_loss_forward, aten.nll_loss2d_forward)
def nll_loss(
    call: Call, x: fw.Expr, target: fw.Expr, weight: fw.Expr | None, reduction: int, ignored: int
) -> tuple[fw.Expr, fw.Expr]:
    axis, labels, counts = _labels(x, target, ignored)
    weights = filled(call, (), 1) if weight is None else fw.take(weight, labels)
    losses = fw.where(counts, -fw.take_along_axis(x, labels, axis) * weights, 0)
    if reduction == Reduction.NONE and x.ndim > 1:
        return fw.squeeze(losses, axis), filled(call, (), 0)
    total, total_weight = fw.sum(losses), fw.sum(fw.where(counts, weights, 0))
    return total / total_weight if reduction == Reduction.MEAN else total, total_weight


@translates(aten.nll_loss_backward, aten.nll_loss2d_backward)
def nll_loss_backward(
    call: Call,
    dy: fw.Expr,
    x: fw.Expr,
    target: fw.Expr,
    weight: fw.Expr | None,
    reduction: int,
    ignored: int,
    total_weight: fw.Expr,
) -> fw.Expr:
    axis, labels, counts = _labels(x, target, ignored)
    if reduction == Reduction.MEAN:
        dy = dy / total_weight
    elif dy.ndim:
        dy = fw.reshape(dy, labels.shape)
    if weight is not None:
        dy = dy * fw.take(weight, labels)
    classes = positions(call, x.shape[axis], x.ndim - axis - 1)
    return fw.where(classes == labels, fw.where(counts, -dy, 0), 0)
