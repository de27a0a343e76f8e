"""Matrix products."""

from typing import Any

import torch

import fusewise as fw
from fusewise.torch._operators.operands import Scalar, cast, is_literal, operand
from fusewise.torch._operators.table import Call, aten, translates


def _may_use_tf32(call: Call) -> bool:
    return (
        call.dtype == fw.float32
        and call.device != fw.cpu()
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
    product = cast(matmul(call, a, b), call.dtype)
    alpha, beta = operand(alpha, call.dtype), operand(beta, call.dtype)
    scaled = product if is_literal(alpha, 1) else product * alpha
    # Where beta is 0 the bias is not read, so its NaNs do not spread.
    if isinstance(beta, fw.Expr):
        return scaled + fw.where(beta == 0, 0, bias * beta)
    return scaled if beta == 0 else scaled + (bias if beta == 1 else bias * beta)
