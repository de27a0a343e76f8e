"""Judges a formula's results by PyTorch's in higher precision."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import dialects
import fusewise as fw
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


def cotangents_of(results: Sequence[Array]) -> list[Array]:
    """The same values for any device, dtype and layout."""

    def draw(y: Array, sequence: int) -> Array:
        options: dict[str, Any] = {"seed": 1, "sequence": sequence, "device": y.device}
        values = fw.random.normal(tuple(y.shape), dtype="bfloat16", **options)
        return torch.from_dlpack(fw.eval(values)).to(y.dtype, copy=True)

    return [draw(y, i) for i, y in enumerate(results)]


def both_passes(
    function: Callable[..., Any], tensors: list[Array]
) -> Callable[[], tuple[Any, Any]]:
    """A call that gives the results and the gradients, through autograd."""
    cotangents: list[Array] = []

    def call() -> tuple[Any, Any]:
        # New leaves belong to the stream of this call, as a CUDA graph requires.
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
        results = function(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        if not cotangents:
            cotangents.extend(cotangents_of(results))
        pairs = [(y, g) for y, g in zip(results, cotangents, strict=True) if y.requires_grad]
        outputs, seeds = zip(*pairs, strict=True)
        leaves = [x for x in inputs if x.requires_grad]
        return results, torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)

    return call


def eager_gradients(formula: Formula, inputs: Sequence[Array]) -> Sequence[Array | None]:
    """By each input that is a float, in float64. None means that no gradient reaches it."""
    wide = [x.detach().double().requires_grad_() if x.is_floating_point() else x for x in inputs]
    leaves = [x for x in wide if x.requires_grad]
    results = formula.function(dialects.torch_dialect(), *wide)
    results = results if isinstance(results, tuple) else (results,)
    pairs = zip(results, cotangents_of(results), strict=True)
    terms = [(y.double() * g.double()).sum() for y, g in pairs if y.requires_grad]
    if not terms:
        return [None] * len(leaves)
    return list(torch.autograd.grad(terms, leaves, allow_unused=True))


def is_differentiable(formula: Formula) -> bool:
    """Whether it takes and gives floats of 16 bits or more, and has a finite gradient."""
    inputs = formula.draw(0, "cpu", sizes=(10, 11))
    results = formula.function(dialects.torch_dialect(), *inputs)
    tensors = [*inputs, *(results if isinstance(results, tuple) else (results,))]
    if any(x.is_complex() or (x.is_floating_point() and x.element_size() < 2) for x in tensors):
        return False
    found = [x for x in eager_gradients(formula, inputs) if x is not None]
    return any(x.any() for x in found) and all(x.isfinite().all() for x in found)


def gradients_agree(
    formula: Formula, inputs: Sequence[Array], gradients: Sequence[Array | None]
) -> bool:
    tolerance = 0.05 if any(x.element_size() == 2 for x in inputs) else 0.01

    def is_close(actual: Array | None, truth: Array | None) -> bool:
        if actual is None or truth is None:
            return all(x is None or not x.any() for x in (actual, truth))
        # A gradient in float16 may underflow.
        truth = truth.to(actual.dtype).double()
        return bool((actual.double() - truth).norm() <= tolerance * truth.norm())

    return all(map(is_close, gradients, eager_gradients(formula, inputs)))
