"""Random dtypes, shapes, views and values, with NumPy as the oracle."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import special

import fusewise as fw
from support import (
    FLOATS,
    INTEGERS,
    NUMPY_DTYPES,
    assert_same,
    counting,
    host,
    standard_floor_divide,
    strided,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ARITHMETIC = [operator.add, operator.sub, operator.mul]
INTEGER_OPERATORS = [
    *ARITHMETIC,
    *(operator.floordiv, operator.mod, operator.and_, operator.or_, operator.xor),
    *(operator.lshift, operator.rshift),
]


@st.composite
def operand_pairs(draw, device, dtypes):
    dtype = draw(st.sampled_from(dtypes))
    pair = draw(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=5))
    return [draw(strided(device, dtype, shape)) for shape in pair.input_shapes]


@pytest.mark.parametrize(
    ("dtypes", "operators"),
    [
        (INTEGERS, INTEGER_OPERATORS),
        (FLOATS, [*ARITHMETIC, operator.truediv]),
        (["float32", "float64"], [operator.floordiv, operator.mod]),
        (["bool"], [operator.and_, operator.or_, operator.xor]),
        (["complex64", "complex128"], [operator.add, operator.sub, operator.eq]),
        (["bool", *INTEGERS, *FLOATS], COMPARISONS),
    ],
    ids=["integers", "floats", "division", "bool", "complex", "comparisons"],
)
@given(data=st.data())
def test_binary_operators(device, dtypes, operators, data):
    (a, x), (b, y) = data.draw(operand_pairs(device, dtypes))
    apply = data.draw(st.sampled_from(operators))
    is_float_quotient = apply is operator.floordiv and a.dtype.kind == "f"
    oracle = standard_floor_divide if is_float_quotient else apply
    assert_same(apply(x, y), np.asarray(oracle(a, b)))


@given(data=st.data(), dtype=st.sampled_from(["int8", "uint32", *FLOATS]), shape=shapes)
def test_exact_unary_functions(device, data, dtype, shape):
    array, tensor = data.draw(strided(device, dtype, shape))
    names = ["negative", "abs", "square", "sign", "isnan"]
    if dtype in FLOATS:
        names += ["sqrt", "floor", "ceil", "trunc", "round", "reciprocal", "isinf"]
    name = data.draw(st.sampled_from(names))
    assert_same(getattr(fw, name)(tensor), np.asarray(getattr(np, name)(array)))


@given(data=st.data(), source=st.sampled_from(["bool", *INTEGERS, *FLOATS]), shape=shapes)
def test_astype(device, data, source, shape):
    array, tensor = data.draw(strided(device, source, shape))
    # C leaves a float that an integer cannot hold undefined.
    target = data.draw(st.sampled_from(["bool", *FLOATS] if source in FLOATS else NUMPY_DTYPES))
    assert_same(tensor.astype(target), array.astype(target))


@given(data=st.data(), dtype=st.sampled_from(NUMPY_DTYPES), shape=shapes, lazily=st.booleans())
def test_indexing(device, data, dtype, shape, lazily):
    array, tensor = data.draw(strided(device, dtype, shape))
    x = fw.where(True, tensor, tensor) if lazily else tensor
    for _ in range(2):
        key = data.draw(hnp.basic_indices(array.shape, allow_newaxis=True))
        array, x = np.asarray(array[key]), x[key]
    assert isinstance(x, fw.Tensor) != lazily
    assert_same(x, array)


@given(data=st.data(), shape=shapes)
def test_slice_assignment_changes_only_its_elements(device, data, shape):
    array = counting(*shape, dtype="int32")
    tensor = fw.asarray(array, device=device, copy=True)
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    target = np.shape(array[key])
    values, source = data.draw(strided(device, "int32", target[data.draw(st.integers(0, 2)) :]))
    array[key] = values
    tensor[key] = source
    assert_same(tensor, array)


@given(data=st.data(), length=st.integers(1, 20))
def test_in_place_operators_read_before_they_write(device, data, length):
    array = counting(64, dtype="int64")
    tensor = fw.asarray(array, device=device, copy=True)
    keys = st.builds(
        lambda start, step: slice(start, start + length * step, step),
        st.integers(21, 22),
        st.sampled_from([-1, 1, 2]),
    )
    target, source = data.draw(keys), data.draw(keys)
    array[target] *= array[source].copy()
    tensor[target] *= tensor[source]
    assert_same(tensor, array)


@given(data=st.data(), shape=hnp.array_shapes(min_dims=2, max_dims=4, max_side=4))
def test_views_and_joins(device, data, shape):
    array, tensor = data.draw(strided(device, "int16", shape))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    shift = data.draw(st.integers(-6, 6))
    widths = [data.draw(st.tuples(st.integers(0, 2), st.integers(0, 2))) for _ in shape]
    calls = [
        lambda xp, x: x.T,
        lambda xp, x: x.mT,
        lambda xp, x: x.reshape(-1, shape[0]),
        lambda xp, x: xp.reshape(x, -1),
        lambda xp, x: xp.flip(x),
        lambda xp, x: xp.flip(x, axis=axis),
        lambda xp, x: xp.squeeze(xp.expand_dims(x, axis=axis), axis=axis),
        lambda xp, x: xp.broadcast_to(x, (2, *shape)),
        lambda xp, x: xp.diagonal(x, shift % 3, -2, -1),
        lambda xp, x: xp.concat([x, x + 1], axis=axis),
        lambda xp, x: xp.stack((x, -x), axis=axis),
        lambda xp, x: xp.pad(x, widths),
        lambda xp, x: xp.roll(x, shift),
        lambda xp, x: xp.roll(x, shift, axis=(0, 1)),
    ]
    call = data.draw(st.sampled_from(calls))
    assert_same(call(fw, tensor), call(np, array))
    assert_same(call(fw, tensor * 3), call(np, array * 3))


@pytest.mark.parametrize(
    "name", ["lgamma", "digamma", "erfcx", "erfcinv", "ndtr", "ndtri", "i0", "xlogy"]
)
def test_special_functions_agree_with_scipys(device, name):
    magnitudes = np.r_[0, 1e-300, 1, 2, np.inf, np.nan, np.geomspace(1e-3, 25.3, 200)]
    x = np.r_[magnitudes, -magnitudes]
    operands = [x[:, None], x] if name == "xlogy" else [x]
    expected = getattr(special, {"lgamma": "gammaln"}.get(name, name))(*operands)
    if name in ("lgamma", "i0"):
        expected[np.isinf(x)] = np.inf  # As in C. SciPy has -inf or NaN.
    ours = getattr(fw, name)(*(fw.asarray(operand, device=device) for operand in operands))
    np.testing.assert_allclose(host(ours), expected, rtol=1e-12)


def test_catalogue_functions_agree_with_numpys_of_the_same_name(device):
    arrays = np.random.default_rng(0).uniform(0.1, 0.9, (3, 50))
    tensors = fw.asarray(arrays, device=device)
    compared = 0
    for operation in fw.operations():
        ufunc = getattr(np, operation.name, None)
        if isinstance(ufunc, np.ufunc) and fw.supports(operation.name, fw.float64):
            ours = getattr(fw, operation.name)(*tensors[: operation.arity])
            theirs = ufunc(*arrays[: operation.arity])
            np.testing.assert_allclose(host(ours), theirs, rtol=2e-15, err_msg=operation.name)
            compared += 1
    assert compared > 40
