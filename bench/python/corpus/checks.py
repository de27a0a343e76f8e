"""Judges a formula's results by PyTorch's in higher precision."""

from collections.abc import Sequence

import dialects
from corpus.formula import Array, Formula


def agrees_with_eager(formula: Formula, inputs: Sequence[Array], results: Sequence[Array]) -> bool:
    """By the norm of the error, since a quantised value may round either way.

    Eager works in float64, but where the formula itself converts.
    """
    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    expected = formula.function(dialects.torch_dialect(), *wide)
    is_narrow = any(x.element_size() == 2 for x in inputs)

    def is_close(actual: Array, truth: Array) -> bool:
        tolerance = 0.05 if is_narrow or actual.element_size() == 1 else 0.01
        error = (actual.double() - truth.double()).norm()
        return bool(actual.shape == truth.shape and error <= tolerance * truth.double().norm())

    truths = expected if isinstance(expected, tuple) else (expected,)
    return all(is_close(*pair) for pair in zip(results, truths, strict=True))
