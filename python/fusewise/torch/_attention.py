"""`scaled_dot_product_attention` as one operator in each pass, whatever kernel eager would pick."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

import fusewise as fw
from fusewise import _core
from fusewise.torch._examples import axis_order, concrete, example_of, tensors_in
from fusewise.torch._library import define
from fusewise.torch._operators.table import Call, aten, translates
from fusewise.torch._partition import is_view
from fusewise.torch._random import new_seed
from fusewise.torch._snapshots import snapshots

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_MAX_HEAD_SIZE = 256
_LOOK_UPS = (aten.embedding.default, aten.index.Tensor, aten.index_select.default)
_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seed"
_OPTIONS = "float dropout, bool causal, float? scale"


@define(f"attention({_OPERANDS}, {_OPTIONS}, int[] order) -> (Tensor, Tensor, Tensor)")
def _attention(q: Tensor, _k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """The output, with its axes in memory in `order`, and two statistics for each query."""
    shape, wide = (*q.shape[:-1], v.shape[-1]), torch.promote_types(q.dtype, torch.float32)
    output = torch.empty_permuted(shape, rest[-1], dtype=q.dtype, device=q.device)
    return output, q.new_empty(shape[:-1], dtype=wide), q.new_empty(shape[:-1], dtype=wide)


@define(
    f"attention_backward({_OPERANDS}, {_OPTIONS}, Tensor[] results, Tensor cotangent, int count)"
    " -> Tensor[]"
)
def _attention_backward(*args: Any) -> list[Tensor]:
    """The gradients of the first `count` operands."""
    return [torch.empty_like(x) for x in args[: args[-1]]]


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *args: Any) -> Tensor:
        results = _attention(*args)
        context.save_for_backward(*snapshots(*args[:5], results[0]), *results[1:])
        context.options = args[5:-1]
        return results[0]

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        saved, wanted = context.saved_tensors, context.needs_input_grad
        count = 4 if wanted[3] else 3
        found = _attention_backward(*saved[:5], *context.options, saved[5:], cotangent, count)
        return *found, *[None] * (len(wanted) - count)


def _attend(
    q: fw.Expr,
    k: fw.Expr,
    v: fw.Expr,
    mask: fw.Expr | None,
    seed: fw.Expr | None,
    dropout: float,
    causal: bool,
    scale: float | None,
) -> fw.Expr:
    options: dict[str, Any] = {"scale": scale}
    if dropout:
        options |= {"dropout": dropout, "seed": seed}
    if mask is not None and mask.dtype == fw.bool:
        options["mask"] = mask
    elif mask is not None:
        options["score"] = lambda s, *_position: s + mask
    # torch aligns the first query with the first key, where fusewise aligns the last ones.
    lead = k.shape[-2] - q.shape[-2]
    if causal and lead != 0:
        options["mask"] = lambda _batch, _head, query, key: key <= query - lead
    output: fw.Expr = fw.attention(q, k, v, causal=causal and lead == 0, **options)
    return output


@translates(_attention)
def _(_call: Call, *args: Any) -> list[fw.Expr]:
    output = _attend(*args[:-1])
    return [output, *_core._attention_statistics(output)]


@translates(_attention_backward)
def _(_call: Call, *args: Any) -> list[fw.Expr]:
    """Differentiates the forward formula, and puts what was saved in place of its results."""
    *operands, dropout, causal, scale, saved, cotangent, count = args
    given = [x for x in (*operands, cotangent) if x is not None]
    stand_ins = [_core._placeholder(x.shape, x.dtype, _call.device) for x in given]
    rest = iter(stand_ins)
    q, k, v, mask, seed = (None if x is None else next(rest) for x in operands)
    output = _attend(q, k, v, mask, seed, dropout, causal, scale)  # type: ignore[arg-type]
    gradients = fw.vjp(output, stand_ins[:count], stand_ins[-1])
    results = [output, *_core._attention_statistics(output)]
    return list(_core._substitute(gradients, results + stand_ins, saved + given))


def store_masks_and_biases(graph: Graph) -> None:
    """Otherwise each layer's kernel would compute a mask, or look a bias up, for each head anew."""
    readers = [x for x in graph.nodes if x.target in (_attention, _attention_backward)]
    pending, seen = [x.args[3] for x in readers if x.args[3] is not None], set()
    for mask in pending:
        while is_view(mask):
            mask = mask.args[0]
        if example_of(mask).dtype == torch.bool and mask.op != "placeholder":
            mask.meta["is_stored"] = True
    while pending:
        node = pending.pop()
        if node in seen or not any(x.is_floating_point() for x in tensors_in(example_of(node))):
            continue
        seen.add(node)
        if node.target in _LOOK_UPS:
            node.meta["is_stored"] = True
        elif is_view(node) or torch.Tag.pointwise in getattr(node.target, "tags", ()):
            pending += node.all_input_nodes


def _eager_result(*args: Any, **kwargs: Any) -> Tensor:
    """It checks the arguments, and has the strides that the program may rely on."""

    # Using an operand may bring it up to date with a write, and the graph must not miss that.
    def stand_in(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return torch.empty_strided(
            x.shape, x.stride(), dtype=x.dtype, device=x.device, requires_grad=x.requires_grad
        )

    with disable_proxy_modes_tracing():
        return aten.scaled_dot_product_attention.default._op_dk(
            torch._C.DispatchKey.CompositeImplicitAutograd, *map(stand_in, args), **kwargs
        )


def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    is_supported = (
        q.device.type in ("cpu", "cuda")
        and q.dtype in _DTYPES
        and all(type(x) is type(q) and not x.is_nested and x.numel() > 0 for x in (q, k, v))
        and max(q.shape[-1], v.shape[-1]) <= _MAX_HEAD_SIZE
        and not (is_causal and attn_mask is not None)
        and dropout_p < 1
    )
    if not is_supported:
        return NotImplemented
    eager = _eager_result(
        q, k, v, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    if min(q.dim(), k.dim(), v.dim()) < 3 or not (
        concrete(q.shape[:-2]) == concrete(eager.shape[:-2])
        and concrete(k.shape[:-2]) == concrete(v.shape[:-2])
    ):
        return NotImplemented
    seed = new_seed(q.device) if dropout_p else None
    return _Attention.apply(
        q, k, v, attn_mask, seed, dropout_p, is_causal, scale, axis_order(eager)
    )
