"""The benchmarks' formulas from real programs, against PyTorch eager and across devices."""

import functools

import pytest

import fusewise as fw

torch = pytest.importorskip("torch")

import dialects  # noqa: E402
from corpus import FORMULAS  # noqa: E402
from corpus.checks import (  # noqa: E402
    agrees_with_eager,
)


def evaluate(formula, inputs):
    results = fw.fuse(functools.partial(formula.function, dialects.fusewise_dialect()))(*inputs)
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_agrees_with_eager(name):
    inputs = FORMULAS[name].draw(0, "cpu", sizes=(16, 18))
    assert agrees_with_eager(FORMULAS[name], inputs, evaluate(FORMULAS[name], inputs))


@pytest.mark.parametrize("name", FORMULAS)
def test_a_large_formula_has_the_same_bits_on_cuda(gpu, name):
    inputs = FORMULAS[name].draw(1, "cuda", sizes=(23, 24))
    on_cpu = evaluate(FORMULAS[name], [x.cpu() for x in inputs])
    for actual, expected in zip(evaluate(FORMULAS[name], inputs), on_cpu, strict=True):
        assert torch.equal(*(x.cpu().reshape(-1).view(torch.uint8) for x in (actual, expected)))
