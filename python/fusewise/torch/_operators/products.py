"""Matrix products."""

from typing import Any

import torch

import fusewise as fw
from fusewise.torch._operators.operands import Scalar, is_literal, operand
from fusewise.torch._operators.table import Call, aten, translates


def _may_use_tf32(call: Call) -> bool:
    return (
        call.device != fw.cpu()
        and call.precision != fw.Precision.portable
        and torch.backends.cuda.matmul.fp32_precision == "tf32"
    )


@translates(aten.mm.default, aten.mm.dtype, aten.bmm.default, aten.bmm.dtype)
@translates(aten.mv, aten.dot, aten._int_mm)
def matmul(call: Call, a: fw.Expr, b: fw.Expr, out_dtype: Any = None) -> fw.Expr:
    return fw.matmul(a, b, tf32=a.dtype == fw.float32 and _may_use_tf32(call))


@translates(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def addmm(
    call: Call, bias: fw.Expr, a: fw.Expr, b: fw.Expr, beta: Scalar = 1, alpha: Scalar = 1
) -> fw.Expr:
    product = matmul(call, a, b)
    alpha, beta = operand(alpha, call.dtype), operand(beta, call.dtype)
    scaled = product if is_literal(alpha, 1) else product * alpha
    # Where beta is 0 the bias is not read, so its NaNs do not spread.
    if isinstance(beta, fw.Expr):
        return scaled + fw.where(beta == 0, 0, bias * beta)
    return scaled if beta == 0 else scaled + (bias if beta == 1 else bias * beta)


@translates(aten._scaled_mm.default)
def scaled_mm(
    call: Call,
    a: fw.Expr,
    b: fw.Expr,
    a_scale: fw.Expr,
    b_scale: fw.Expr,
    bias: fw.Expr | None = None,
    result_scale: fw.Expr | None = None,
    *_dtype_and_accuracy: Any,
    **_: Any,
) -> fw.Expr:
    is_by_rows = (a_scale.shape, b_scale.shape) == ((a.shape[0], 1), (1, b.shape[1]))
    is_plain = a_scale.dtype == fw.float32 and result_scale is None and call.dtype.bit_width > 8
    if not (is_plain and (is_by_rows or a_scale.size == b_scale.size == 1)):
        raise NotImplementedError("it has scales for blocks, or an 8-bit result")
    product = fw.matmul(a, b) * a_scale * b_scale
    return product if bias is None else product + bias
