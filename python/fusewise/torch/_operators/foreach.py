"""The `_foreach_` operators of optimisers, which apply another's rule to each item of lists."""

import dataclasses
from collections.abc import Callable
from typing import Any

import fusewise as fw
from fusewise.torch._examples import example_of
from fusewise.torch._operators import activations, arithmetic, fills, reductions, views  # noqa: F401
from fusewise.torch._operators.table import DTYPES, RULES, Call, aten, overloads, translates

_SAME_NAMES = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min copy cos cosh div erf erfc exp
    expm1 floor frac lerp lgamma log log10 log1p log2 mul neg pow reciprocal rsqrt sigmoid sign
    sin sinh sqrt sub tan tanh trunc maximum minimum
"""


def _for_each(rule: Callable[..., fw.Expr]) -> Callable[..., list[fw.Expr]]:
    def translate(call: Call, *args: Any, **options: Any) -> list[fw.Expr]:
        return [
            rule(
                dataclasses.replace(call, dtype=DTYPES[example.dtype]),
                *(x[position] if isinstance(x, list | tuple) else x for x in args),
                **options,
            )
            for position, example in enumerate(example_of(call.node))
        ]

    return translate


for _name, _operator in (
    {name: overloads(getattr(aten, name))[0] for name in _SAME_NAMES.split()}
    | {
        "max": aten.max.default,
        "round": aten.round.default,
        "zero": aten.zero.default,
    }
).items():
    translates(getattr(aten, f"_foreach_{_name}"))(_for_each(RULES[_operator].translate))

translates(aten._foreach_norm)(
    _for_each(lambda call, x, order=2, dtype=None: reductions.vector_norm(call, x, order))
)
# These have a scalar for each item in a tensor on the CPU.
del RULES[aten._foreach_addcdiv.Tensor], RULES[aten._foreach_addcmul.Tensor]
