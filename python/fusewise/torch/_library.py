"""Operators of our own, which exist only in traced graphs. Each has a rule and no kernel."""

from collections.abc import Callable
from typing import Any

import torch

_LIBRARY = torch.library.Library("fusewise", "FRAGMENT")


def define(schema: str) -> Callable[[Callable[..., Any]], Any]:
    """Makes an operator of a function that gives its results' shapes."""

    def register(fake: Callable[..., Any]) -> Any:
        operator = getattr(torch.ops.fusewise, _LIBRARY.define(schema)).default
        torch.library.register_fake(operator, fake, lib=_LIBRARY)
        return operator

    return register
