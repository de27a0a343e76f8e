"""Indexed reads and writes over random shapes, layouts, dtypes and indices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fusewise as fw
import indexing_oracle as oracle
from indexing_oracle import assert_bits, lenient, random_bits
from support import ALL_DTYPES

# Hypothesis draws only the seed: its own choices would favour empty and tiny cases.
SEEDS = st.integers(0, 2**32)


class Dice:
    def __init__(self, seed, device):
        self.random, self.device = np.random.default_rng(seed), device

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def shape(self, ranks, extents=(1, 2, 3, 4, 7, 16, 33)):
        return tuple(self.pick(extents) for _ in range(self.pick(ranks)))

    def thinned(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.pick([1, extent, extent]) for extent in shape)

    def bits(self, shape, dtype):
        return random_bits(shape, dtype, self.random.integers(2**32))

    def indices(self, shape, extent):
        indices = self.random.integers(-extent - 1, extent + 1, shape)
        return indices.astype(self.pick(["int64", "int32", "uint16"]))

    def embed(self, array):
        """A larger array and tensor, and the view of either that holds `array`."""
        axes = self.random.permutation(array.ndim).tolist()
        steps = [self.pick([1, 1, 1, 2, -1]) for _ in axes]
        margin = self.pick([0, 0, 1])
        stored = [array.shape[a] * abs(step) + margin for a, step in zip(axes, steps, strict=True)]

        def view(x):
            x = x[(*[slice(margin, None)] * x.ndim, ...)]
            x = x[(*(slice(None, None, step) for step in steps), ...)]
            xp = np if isinstance(x, np.ndarray) else fw
            return xp.permute_dims(x, np.argsort(axes).tolist())

        whole = self.bits(stored, array.dtype.name)
        view(whole)[...] = array
        return whole, fw.asarray(whole, device=self.device, copy=True), view

    def tensor(self, array):
        _, tensor, view = self.embed(array)
        return view(tensor)

    def case(self, form, dtype):
        """A source, indices and an axis for the plain or the `_along_axis` form."""
        x = self.bits(self.shape([1, 2, 3]), dtype)
        axis = self.pick(range(-x.ndim, x.ndim))
        if form:
            shape = list(self.thinned(x.shape))
            shape[axis] = self.pick([1, 2, 5, 32])
        else:
            shape, axis = self.shape([0, 1, 2], (1, 2, 5, 8)), self.pick([axis, axis, None])
        return x, self.indices(shape, x.size if axis is None else x.shape[axis]), axis


FORMS = pytest.mark.parametrize("form", ["", "_along_axis"], ids=["plain", "along_axis"])


@FORMS
@given(seed=SEEDS)
def test_take(device, form, seed):
    dice = Dice(seed, device)
    x, indices, axis = dice.case(form, dice.pick(ALL_DTYPES))
    taken = getattr(lenient, "take" + form)(dice.tensor(x), dice.tensor(indices), axis)
    expected = getattr(oracle, "take" + form)(x, indices, axis)
    assert_bits(fw.eval(taken, out=dice.tensor(np.zeros_like(expected))), expected)


@FORMS
@settings(max_examples=40)
@given(seed=SEEDS)
def test_put(device, form, seed):
    dice = Dice(seed, device)
    x, indices, axis = dice.case(form, dice.pick(ALL_DTYPES))
    places = getattr(oracle, "take" + form)(x, indices, axis).shape
    values = dice.bits(dice.thinned(places)[dice.pick([0, 0, 1]) :], x.dtype.name)
    expected = getattr(oracle, "put" + form)(x, indices, values, axis)

    whole, tensor, view = dice.embed(x)
    result = getattr(lenient, "put" + form)(
        view(tensor), dice.tensor(indices), dice.tensor(values), axis
    )
    assert_bits(result, expected)
    fw.eval(result, out=view(tensor))
    view(whole)[...] = expected
    assert_bits(tensor, whole)


@pytest.mark.parametrize("name", ["take", "take_along_axis", "put", "put_along_axis"])
@settings(max_examples=20)
@given(seed=SEEDS)
def test_the_default_mode_differs_only_by_its_error(device, name, seed):
    dice = Dice(seed, device)
    x, indices, axis = dice.case(name.endswith("axis"), dice.pick(["uint8", "float32", "int4"]))
    extent = x.size if axis is None else x.shape[axis]
    values = [np.ones((), x.dtype)] if name.startswith("put") else []

    def run():
        operands = map(dice.tensor, [x, indices, *values])
        return fw.eval(getattr(fw, name)(*operands, axis)).to("cpu")

    if (oracle.positions(indices, extent) == extent).any():
        with pytest.raises(IndexError, match=f"extent {extent}"):
            run()
    indices = np.asarray(indices % extent)
    assert_bits(run(), getattr(oracle, name)(x, indices, *values, axis))


@settings(max_examples=40)
@given(seed=SEEDS)
def test_chains_of_reads_writes_views_and_sums(device, seed):
    """Integers wrap, so that every order of summing gives the same bits."""
    dice = Dice(seed, device)
    array = dice.bits(dice.shape([2, 3]), "int64")
    expr = dice.tensor(array)
    for _ in range(5):
        axis = dice.pick(range(array.ndim))
        indices = dice.indices(dice.pick([1, 3, 16]), array.shape[axis])
        match dice.pick(["take", "take", "put", "add", "turn", "centre"]):
            case "take":
                array = oracle.take(array, indices, axis)
                expr = lenient.take(expr, dice.tensor(indices), axis)
            case "put":
                array = oracle.put(array, indices, 3 * oracle.take(array, indices - 1, axis), axis)
                indices = dice.tensor(indices)
                expr = lenient.put(expr, indices, 3 * lenient.take(expr, indices - 1, axis), axis)
            case "add":
                other = dice.bits(dice.thinned(array.shape), "int64")
                array, expr = array + other, expr + dice.tensor(other)
            case "turn":
                array = np.moveaxis(np.flip(array, axis), 0, -1)
                expr = fw.permute_dims(fw.flip(expr, axis), [*range(1, array.ndim), 0])
            case "centre":
                array, expr = (x - x.sum(axis=axis, keepdims=True) for x in (array, expr))
    assert_bits(expr, array)
