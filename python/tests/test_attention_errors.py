"""Attention's errors say which argument is wrong."""

import numpy as np
import pytest

import fusewise as fw

Q, K = (2, 4, 3, 8), (2, 2, 5, 8)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((8,), K, K), "q needs from 2 to"),
        ((Q, K, (8,)), "v needs from 2 to"),
        ((Q, (2, 2, 5, 7), K), "k must have the head size of q"),
        ((Q, K, (2, 2, 6, 8)), r"v must have as many keys as k.* \(2, 2, 6, 8\)"),
        ((Q, K, (2, 1, 5, 8)), "v must have as many heads as k"),
        (((2, 3, 3, 8), K, K), "heads of q must be a multiple of those of k"),
        (((3, 4, 3, 8), K, K), "batch axes of q and k"),
        ((Q, K, (3, 2, 5, 8)), "batch axes of v"),
        ((Q, K, (2, 2, 5, 257)), "head size of v is past the limit of 256"),
        (((3, 0), (5, 0), (5, 8)), "q has a head size of 0"),
        (((3, 8), (2**30 + 1, 8), (2**30 + 1, 8)), r"limit is 2\^30 keys"),
    ],
)
def test_shapes(shapes, message):
    with pytest.raises(ValueError, match=message):
        fw.attention(*map(fw.zeros, shapes))


@pytest.mark.parametrize("dtype", ["int8", "bool", "complex64"])
def test_dtypes(dtype):
    with pytest.raises(TypeError, match=f"q, k and v are {dtype}, .* astype"):
        fw.attention(*(fw.zeros(shape, dtype=dtype) for shape in (Q, K, K)))


def long_formula(s, *_):
    for _ in range(300):
        s = fw.tanh(s)
    return s


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scale": np.ones(4)}, ValueError, r"scale must be 0-d, not of shape \(4,\)"),
        ({"scale": 1j}, TypeError, "scale must be real"),
        ({"lengths": np.ones(2)}, TypeError, "lengths must be integers, not float64"),
        ({"lengths": np.ones(3, int)}, ValueError, "lengths has one integer for each batch entry"),
        ({"mask": np.ones((3, 5))}, TypeError, "mask must be bool, not float64.* pass a score"),
        ({"mask": np.ones((5, 3), bool)}, ValueError, r"mask has shape \(5, 3\).* \(2, 4, 3, 5\)"),
        ({"mask": "causal"}, TypeError, "mask .* must be an expression or an array, not str"),
        ({"mask": lambda b, h, i, j: i - j}, TypeError, "result of mask must be bool, not int32"),
        ({"mask": lambda b, h, i, j: None}, TypeError, "result of mask must be an expression"),
        ({"score": np.ones((3, 5))}, TypeError, "score must be a function"),
        ({"score": lambda s, *_: s > 0}, TypeError, "score must return floats.* as mask"),
        ({"score": lambda s, *_: s - s.max()}, ValueError, "score must be an element-wise formula"),
        (
            {"score": lambda s, *_: s[..., ::-1]},
            ValueError,
            "score must be an element-wise formula",
        ),
        ({"score": lambda s, *_: fw.zeros(7)}, ValueError, r"result of score has shape \(7,\)"),
        ({"score": long_formula}, ValueError, "score is past the limit of 256 operations"),
    ],
)
def test_options(options, error, message):
    with pytest.raises(error, match=message):
        fw.attention(*map(fw.zeros, (Q, K, K)), **options)


@pytest.mark.parametrize("option", ["score", "mask"])
def test_an_error_in_a_formula_reaches_the_caller(option):
    with pytest.raises(ZeroDivisionError):
        fw.attention(*map(fw.zeros, (Q, K, K)), **{option: lambda *_: 1 // 0})


def test_a_score_function_cannot_read_the_scores():
    with pytest.raises(ValueError, match="trac"):
        fw.attention(*map(fw.zeros, (Q, K, K)), score=lambda s, *_: s if s[0, 0, 0, 0] > 0 else -s)


def test_operands_on_two_devices_cuda(gpu):
    q, k = fw.eval(fw.zeros(Q, device="cuda")), fw.eval(fw.zeros(K, device="cpu"))
    with pytest.raises(ValueError, match=r"cuda.*cpu|cpu.*cuda"):
        fw.attention(q, k, k)
