"""The operators that PyTorch rewrites into those of the table."""

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import core_aten_decompositions

from fusewise.torch._operators.table import RULES


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        operator: decompose
        for operator, decompose in core_aten_decompositions().items()
        if operator not in RULES
    }
