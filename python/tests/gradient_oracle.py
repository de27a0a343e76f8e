"""Finite differences in float64, which know nothing of the rules that they check."""

import numpy as np

import fusewise as fw
from support import host


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def like(x, seed):
    """Random float64 or complex128 values, of the shape and kind of `x`."""
    values = normal(*x.shape, seed=seed)
    is_complex = "complex" in str(x.dtype)
    return values + 1j * normal(*x.shape, seed=seed + 1000) if is_complex else values


def weighted_sum(results, device, seed):
    results = results if isinstance(results, (tuple, list)) else (results,)
    weights = [fw.asarray(like(y, seed + i), device=device) for i, y in enumerate(results)]
    return sum(fw.sum(fw.real(y * w)) for y, w in zip(results, weights, strict=True))


def check_gradients(function, *arrays, device="cpu", order=2, tolerance=1e-6):
    """Checks the derivatives up to `order`, each along a few random directions."""

    def tensors(values):
        return [fw.asarray(x, device=device) for x in values]

    def loss(*inputs):
        return weighted_sum(function(*inputs), device, seed=100 * order)

    def gradients(*inputs):
        return fw.grad(loss(*inputs), inputs)

    found = [host(x) for x in fw.eval(list(gradients(*tensors(arrays))))]
    step = 1e-5
    for i, (x, gradient) in enumerate(zip(arrays, found, strict=True)):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        for seed in range(2):
            direction = like(x, seed + 7)
            ahead, behind = (
                float(loss(*tensors([*arrays[:i], np.array(x + t * direction), *arrays[i + 1 :]])))
                for t in (step, -step)
            )
            terms = (np.conj(gradient) * direction).real
            error = abs(terms.sum() - (ahead - behind) / (2 * step))
            assert error <= tolerance * (1 + np.abs(terms).sum()), f"input {i}, {order} from last"
    if order > 1:
        check_gradients(gradients, *arrays, device=device, order=order - 1, tolerance=tolerance)
