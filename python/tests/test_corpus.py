"""The benchmarks' formulas from real programs, against PyTorch eager and across devices."""

import functools

import pytest

import fusewise as fw

torch = pytest.importorskip("torch")

import dialects  # noqa: E402
from corpus import FORMULAS  # noqa: E402
from corpus.checks import (  # noqa: E402
    agrees_with_eager,
    both_passes,
    gradients_agree,
    is_differentiable,
)


def fused(formula):
    return fw.fuse(functools.partial(formula.function, dialects.fusewise_dialect()))


def evaluate(formula, inputs):
    results = fused(formula)(*inputs)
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


def gradients_of(formula, inputs):
    if not is_differentiable(formula):
        pytest.skip("It has no gradient.")
    return both_passes(fused(formula), inputs)()[1]


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_a_formulas_gradients_agree_with_eager(formula):
    inputs = formula.draw(0, "cpu", sizes=(14, 16))
    assert gradients_agree(formula, inputs, gradients_of(formula, inputs))


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_large_gradients_have_the_same_bits_on_cuda(gpu, formula):
    inputs = formula.draw(1, "cuda", sizes=(23, 24))
    found = gradients_of(formula, inputs), gradients_of(formula, [x.cpu() for x in inputs])
    for pair in zip(*found, strict=True):
        if pair[0] is not None:
            assert torch.equal(*(x.cpu().reshape(-1).view(torch.uint8) for x in pair))
