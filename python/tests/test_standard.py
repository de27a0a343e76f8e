"""The array API standard's namespace, and its functions that are formulas over other ones."""

import inspect
import pickle

import ml_dtypes
import numpy as np
import pytest

import fusewise as fw
from support import ALL_DTYPES, INTEGERS, assert_same, counting, numpy_dtype

# The same line runs on NumPy and on fusewise, with `x` of shape (2, 3, 4).
LINES = """
xp.moveaxis(x, 0, -1)
xp.moveaxis(x, (0, 2), (1, 0))
xp.unstack(x, axis=1)[2]
xp.expand_dims(x, axis=(0, -1, 2))
xp.broadcast_arrays(x[0, :, :1], x[:, :1])[0]
xp.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0])[1]
xp.meshgrid(x[0, 0], x[0, :, 0], indexing="ij")[0]
xp.concat([x, x[0].T], axis=None)
xp.reshape(x.mT, (4, -1), copy=True)
xp.tile(x, (2, 1))
xp.tile(x[0, 0], (2, 0, 3))
xp.repeat(x, 3, axis=1)
xp.repeat(x.T, 2)
xp.diff(x * x, n=2)
xp.diff(x, axis=0, n=5)
xp.diff(x, axis=1, prepend=x[:, :2], append=x[0, 0, 0])
xp.diff(x % 3 == 0)
xp.count_nonzero(x % 3, axis=(0, 2), keepdims=True)
xp.count_nonzero(x[:0], axis=0)
xp.eye(3, 4, k=1, dtype=x.dtype, device=x.device)
xp.eye(2, k=-(2**70), dtype=x.dtype)
xp.arange(x[0, 0, 1], x[0, 1, 0], dtype=x.dtype)
xp.tensordot(x, x[0])
xp.tensordot(x, x.T, axes=([2, 0], [0, -1]))
xp.tensordot(x[0], x[1, 0], axes=0)
xp.vecdot(x, x[1], axis=-2)
xp.vecdot(xp.astype(x, xp.complex64) * 1j, xp.astype(x[0], xp.complex64) + 2j)
x @ x[0].T
x[0, 0] @ x.mT
""".strip().splitlines()


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("line", LINES)
def test_a_line_gives_numpys_result(device, line, dtype):
    array = counting(2, 3, 4, dtype=dtype)
    expected = eval(line, {"xp": np, "x": array})
    assert_same(eval(line, {"xp": fw, "x": fw.asarray(array, device=device)}), expected)


def test_formulas_over_views_are_one_kernel():
    x = fw.empty((64, 32))
    for formula in (fw.diff(x), fw.tile(x, (2, 2)), fw.repeat(x, 2, axis=0), fw.vecdot(x, x)):
        assert len(fw.explain(formula * 2).kernels) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("xp.moveaxis(x, (0, 1), 0)", "as many destinations"),
        ("xp.expand_dims(x, (1, 1))", "twice"),
        ("xp.broadcast_shapes((2,), (3,))", "2 against 3"),
        ("xp.meshgrid(x)", "takes vectors"),
        ("xp.reshape(x.T, (6,), copy=False)", "copy is False"),
        ("xp.reshape((x + 1).T, (6,), copy=False)", "copy is False"),
        ("xp.tile(x, (-1,))", "-1 times"),
        ("xp.repeat(x, 2**62)", "repeat"),
        ("xp.diff(x, n=-1)", "negative"),
        ("xp.tensordot(x, x, axes=1)", "do not have the extents"),
        ("xp.tensordot(x, x, axes=3)", "3 axes"),
        ("xp.vecdot(x, x[:, :1])", "differ along axis"),
        ("xp.isdtype(x.dtype, 'float')", "real floating"),
        ("x.__array_namespace__(api_version='2020.10')", "2025.12"),
    ],
)
def test_bad_arguments_name_the_cause(line, message):
    with pytest.raises(ValueError, match=message):
        eval(line, {"xp": fw, "x": fw.empty((2, 3))})


@pytest.mark.parametrize("is_lazy", [False, True])
def test_views_share_and_copies_do_not(is_lazy):
    x = fw.asarray(counting(2, 2)) + 0
    x = x if is_lazy else fw.eval(x)
    assert fw.astype(x, x.dtype, copy=False) is x
    assert x.to_device(x.device) is x
    fw.reshape(x, (4,), copy=False)[0] = 9
    fw.unstack(x, axis=1)[1][1] = 8
    for copy in (fw.astype(x, x.dtype), fw.reshape(x, (2, 2), copy=True), fw.tile(x, (1,))):
        copy[...] = -1
    assert x.tolist() == [[9, 1], [2, 8]]


@pytest.mark.parametrize("name", [*ALL_DTYPES[1:], "float8_e8m0fnu"])
def test_the_limits_of_each_dtype(name):
    if "int" in name:
        info, expected = fw.iinfo(name), ml_dtypes.iinfo(numpy_dtype(name))
    else:
        info, expected = fw.finfo(fw.empty(1, dtype=name)), ml_dtypes.finfo(numpy_dtype(name))
        assert (info.eps, info.smallest_normal) == (expected.eps, expected.smallest_normal)
    assert (info.bits, info.min, info.max) == (expected.bits, expected.min, expected.max)
    assert info.dtype == expected.dtype


def test_dtype_functions_agree_with_numpy():
    for family in (INTEGERS, ["float32", "float64", "complex64", "complex128"]):
        for a in family:
            assert [fw.can_cast(a, b) for b in family] == [np.can_cast(a, b) for b in family]
    info, numpys = fw.__array_namespace_info__(), np.__array_namespace_info__()
    for kind in [None, "bool", "signed integer", "integral", ("real floating", "bool"), "numeric"]:
        assert info.dtypes(kind=kind) == numpys.dtypes(kind=kind)
    assert fw.bool not in (False, 0, None)
    assert fw.isdtype(fw.bfloat16, (fw.int8, "real floating"))
    assert fw.result_type(fw.int8, fw.empty(1, dtype=fw.uint8), 1) is fw.int16
    assert fw.result_type(fw.float32, 1j) is fw.complex64
    with pytest.raises(TypeError, match="iinfo"):
        fw.finfo(fw.int8)


def test_the_namespace_describes_itself(device):
    x, info = fw.ones(2, device=device), fw.__array_namespace_info__()
    assert x.__array_namespace__() is fw.eval(x).__array_namespace__(api_version="2024.12") is fw
    assert x.device in info.devices()
    assert fw.ones(2).device == info.default_device() == fw.empty(2).device
    assert info.default_dtypes(device=device)["real floating"] is x.dtype
    assert fw.empty((1,) * info.capabilities()["max dimensions"]).size == 1
    assert (fw.empty_like(x).device, fw.astype(x, fw.int8, device="cpu").device) == (
        x.device,
        "cpu",
    )


def test_functions_can_be_sent_to_workers():
    for function in (fw.exp, fw.unique_all):
        assert pickle.loads(pickle.dumps(function)) is function
    assert pickle.loads(pickle.dumps(fw.sum))(fw.ones(2)).item() == 2


def test_a_statistic_has_a_signature_and_keeps_a_trace_valid(counted):
    mean = fw.mean
    assert str(inspect.signature(mean)) == "(x, axis=None, *, keepdims=False)"
    fused, traces = counted(lambda x: mean(x) + fw.sum(x))
    assert [fused(counting(3)) for _ in range(2)] == [4, 4]
    assert len(traces) == 1


def test_code_written_for_the_standard_can_be_fused(device):
    def normalize(x):
        xp = x.__array_namespace__()
        x = xp.asarray(x, dtype=xp.float64)
        return x / xp.sqrt(xp.vecdot(x, x))[..., xp.newaxis]

    array = counting(3, 2)
    assert_same(fw.fuse(normalize)(fw.asarray(array, device=device)), normalize(array))
