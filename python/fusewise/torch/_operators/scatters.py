"""Writes and sums at indices."""

import fusewise as fw
from fusewise.torch._operators.operands import filled
from fusewise.torch._operators.table import Call, aten, translates


@translates(aten.embedding_dense_backward)
def embedding_backward(
    call: Call, dy: fw.Expr, indices: fw.Expr, rows: int, padding: int, scale_by_frequency: bool
) -> fw.Expr:
    if scale_by_frequency:
        counts = fw.bincount(fw.reshape(indices, (indices.size,)), length=rows)
        dy = dy / fw.take(counts, indices)[..., None]
    kept = indices if padding < 0 else fw.where(indices == padding, rows, indices)
    return fw.put(filled(call, (rows, dy.shape[-1]), 0), kept, dy, 0, mode="drop", reduce="add")
