import base64
import copy
import operator
import pickle

import numpy as np
import pytest

import fusewise as fw
from support import ALL_DTYPES, NUMPY_DTYPES, SMALL_FLOATS, assert_same, counting, host, numpy_dtype


def test_describes_itself(device):
    x = fw.asarray(counting(2, 3), device=device).T
    assert (x.shape, x.strides, x.ndim, x.size, len(x)) == ((3, 2), (1, 3), 2, 6, 3)
    assert x.dtype is fw.float32
    assert x.device == fw.Device(device)
    assert not x.is_contiguous
    assert fw.contiguous(x).strides == (2, 1)
    assert "[2.0, 5.0]" in repr(x)
    assert "(3, 2)" in repr(x + 1)


def test_dtypes_are_named_in_any_librarys_way():
    names = [*ALL_DTYPES, "float8_e8m0fnu"]
    assert sorted(dtype.name for dtype in fw.all_dtypes()) == sorted(names)
    for name in names:
        for spelling in (name, numpy_dtype(name), numpy_dtype(name).type, getattr(fw, name)):
            assert fw.empty(1, dtype=spelling).dtype is getattr(fw, name)
    assert (fw.int4.bit_width, fw.bfloat16.kind) == (4, fw.Kind.floating)
    assert fw.result_type(fw.float16, fw.bfloat16) is fw.float32
    with pytest.raises(TypeError, match=r"no float128\. It has bool, int8"):
        fw.empty(1, dtype="float128")


def test_devices():
    assert fw.Device("cuda") == fw.cuda(0) != fw.cuda(1) != fw.cpu()
    assert {fw.cuda(1): "found"}[pickle.loads(pickle.dumps(fw.Device("cuda:1")))] == "found"
    with pytest.raises(ValueError, match="'gpu' is not"):
        fw.empty(1, device="gpu")
    with pytest.raises(RuntimeError, match="cuda"):
        fw.empty(1, device="cuda:99")


@pytest.mark.parametrize("dtype", NUMPY_DTYPES + SMALL_FLOATS)
def test_numpy_arrays_go_in_and_out_without_a_copy(dtype):
    array = counting(3, 4, dtype=dtype)[::-1, 1::2]
    tensor = fw.asarray(array, copy=False)
    back = np.asarray(tensor, copy=False)
    assert tensor.dtype.name == dtype
    assert back.__array_interface__ == array.__array_interface__
    assert back.dtype == array.dtype


def test_opens_a_pickle_of_release_0_1():
    stored = base64.b64decode(
        "gASVEgEAAAAAAAAojA9mdXNld2lzZS5fbnVtcHmUjAdyZXN0b3JllJOUjBZudW1weS5fY29yZS5tdWx0aWFycmF5"
        "lIwMX3JlY29uc3RydWN0lJOUjAVudW1weZSMB25kYXJyYXmUk5RLAIWUQwFilIeUUpQoSwFLAoWUaAaMBWR0eXBl"
        "lJOUjAltbF9kdHlwZXOUjAhiZmxvYXQxNpSTlImIh5RSlChLA4wBPJROTk5LAksCS0B0lGKJQwSAPwDAlHSUYowD"
        "Y3B1lIaUUpSMDmZ1c2V3aXNlLl9jb3JllIwEaW50NJSTlGgcjAZEZXZpY2WUk5SMBmN1ZGE6MZSFlFKUaByMCFJv"
        "dW5kaW5nlJOUjAJ1cJSFlFKUdJQu"
    )
    tensor, *others = pickle.loads(stored)
    assert (tensor.tolist(), tensor.dtype) == ([1, -2], fw.bfloat16)
    assert others == [fw.int4, fw.cuda(1), fw.Rounding.up]


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("int4", -8, 7), ("uint4", 0, 15), ("int8", -128, 127)]
)
def test_refuses_a_literal_that_does_not_fit(dtype, low, high):
    assert fw.asarray([low, high], dtype=dtype).tolist() == [low, high]
    for outside in (low - 1, high + 1, 257):
        with pytest.raises(OverflowError, match="out of bounds"):
            fw.asarray([1, outside], dtype=dtype)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_pickles_and_lists_every_dtype(device, dtype):
    array = counting(2, 3, dtype=dtype)
    tensor = fw.asarray(array, device=device).T
    for duplicate in (pickle.loads(pickle.dumps(tensor)), copy.copy(tensor), copy.deepcopy(tensor)):
        assert duplicate.dtype is pickle.loads(pickle.dumps(tensor.dtype)) is tensor.dtype
        assert duplicate.device == tensor.device
        assert duplicate.address != tensor.address
        assert duplicate.tolist() == array.T.tolist()


def test_arrays_that_cannot_be_shared_are_copied_only_by_asarray():
    records = np.zeros(3, [("tag", "u1"), ("value", "f4")])
    records["value"] = [1, 2, 3]
    for array in (records["value"], np.array([1, 2, 3], ">i4"), counting(4, dtype="int4")[1:]):
        assert fw.asarray(array).tolist() == [1, 2, 3]
        with pytest.raises(ValueError, match="copy is False"):
            fw.asarray(array, copy=False)
        with pytest.raises(ValueError, match="cannot be shared"):
            fw.eval(fw.asarray([7, 8, 9]), out=array)
    with pytest.raises(TypeError, match="no object"):
        fw.asarray([object()])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x: fw.gelu(fw.tile(x, (40, 1))),
        lambda x: x.T + 1,
        lambda x: x @ x.T,
        lambda x: x[:1] @ x.T,
        lambda x: fw.attention(x, x, x, causal=True),
        lambda x: fw.attention(x[:1], x, x),
        lambda x: fw.sort(x),
        lambda x: fw.cumulative_sum(x, axis=0) / x.sum(axis=1, keepdims=True),
        lambda x: fw.take_along_axis(x, fw.argsort(x), axis=1),
    ],
)
def test_the_cpu_reads_and_writes_at_any_address(dtype, formula):
    def at_odd_address(array):
        memory = np.empty(array.nbytes + 3, np.uint8)[3:].view(array.dtype).reshape(array.shape)
        memory[...] = array
        return fw.asarray(memory, copy=False)

    x = fw.eval(fw.random.normal((256, 128), seed=1, dtype=dtype))
    expected = host(formula(x))
    out = at_odd_address(np.zeros_like(expected))
    fw.eval(formula(at_odd_address(host(x))), out=out)
    assert_same(out, expected)


def test_asarray_of_python_values():
    assert_same(fw.asarray([[1, 2], [3, 4]]), np.array([[1, 2], [3, 4]]))
    assert_same(fw.asarray(2.5, dtype=fw.float16), np.array(2.5, np.float16))
    assert_same(fw.asarray([2**64 - 1], dtype="uint64"), np.array([2**64 - 1], np.uint64))
    with pytest.raises(OverflowError, match="300"):
        fw.asarray([300], dtype=fw.int8)


def test_numpy_asarray_evaluates_and_outlives_the_tensor():
    array = np.asarray(fw.asarray([1.0, 2.0]) * 2)
    fw.eval(fw.asarray([5.0, 6.0]) * 2)
    assert array.tolist() == [2, 4]
    assert np.asarray(fw.asarray([1, 2]), dtype=np.float32).dtype == np.float32
    with pytest.raises(ValueError, match="copy is False"):
        np.asarray(fw.asarray([1]) + 1, copy=False)


def test_numpy_refuses_a_cuda_tensor(gpu):
    with pytest.raises(TypeError, match=r'\.to\("cpu"\)'):
        np.asarray(fw.empty(3, device="cuda"))


def test_arrays_and_numpy_scalars_on_the_left_give_expressions():
    x = fw.asarray(counting(3))
    for left in (np.full(3, 8, np.float32), np.float32(8), np.float64(8), 8, 8.0):
        difference = left - x
        assert type(difference) is fw.Expr
        assert_same(difference, np.array([8, 7, 6], np.float32))
    assert_same(np.ones(3, np.float32) < x, np.array([False, False, True]))
    assert_same(2**x, np.array([1, 2, 4], np.float32))


def test_unary_operators():
    x = fw.asarray([-3, 4])
    assert [(+x).tolist(), (-x).tolist()] == [[-3, 4], [3, -4]]
    assert [abs(x).tolist(), (~x).tolist()] == [[3, 4], [2, -5]]


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
)
def test_in_place_and_reflected_operators(device, name):
    array = np.array([1, 2, 3, 5])
    tensor = fw.asarray(array, device=device, copy=True)
    forward, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    assert_same(forward(7, tensor), forward(7, array))
    assert in_place(tensor, 3) is tensor
    assert_same(tensor, forward(array, 3))


def test_in_place_operators_refuse_to_truncate():
    x = fw.asarray([1, 2])
    with pytest.raises(TypeError, match="astype"):
        x /= 2
    assert x.tolist() == [1, 2]


def test_adding_its_own_transpose_gives_a_symmetric_matrix(device):
    array = counting(100, 100)
    x = fw.asarray(array, device=device, copy=True)
    x += x.T
    assert_same(x, array + array.T)


def test_single_values(device):
    x = fw.asarray([[1.5, 0], [3, 4]], device=device)
    assert (x.item(0, 0), x.item(-1, -2), (x * 2)[1, 1].item()) == (1.5, 3, 8)
    assert (float(x[0, 0]), int(x[0, 0]), complex(x[1, 1])) == (1.5, 1, 4 + 0j)
    assert x[0, 0] > 1
    assert not x[0, 1]
    assert [row.tolist() for row in x] == [[1.5, 0], [3, 4]]
    for conversion in (bool, float, fw.Expr.item):
        with pytest.raises(ValueError, match=r"shape \(2, 2\) has no single value"):
            conversion(x > 0)


def test_bad_indices():
    x = fw.asarray(counting(2, 3))
    for key in (2, (0, -4), (0, 0, 0), (..., ...), 1.0, "a", [2], np.array([0.0]), x.T > 0, 2**70):
        with pytest.raises(IndexError):
            x[key]
    with pytest.raises(IndexError, match=r"3 is out of range for axis 1 of shape \(2, 3\)"):
        x[None, None, 0, 3]
    with pytest.raises(ValueError, match="zero"):
        x[::0]
    with pytest.raises(TypeError, match="0-d"):
        iter(x[0, 0])
    assert host(x[np.int64(1), -(2**70) : 2**70]).tolist() == [3, 4, 5]


def test_errors_are_numpys_kinds():
    x = fw.asarray(counting(2, 3, dtype="int8"))
    with pytest.raises(ValueError, match=r"add.*\(2, 3\) and \(3, 2\)"):
        x + x.T
    with pytest.raises(ValueError, match="300"):
        x + 300
    with pytest.raises(ValueError, match="64 bits"):
        x + 2**64
    with pytest.raises(ValueError, match="16"):
        fw.empty((1,) * 17)
    with pytest.raises(TypeError, match="unsupported operand"):
        x + "1"
    with pytest.raises(TypeError, match="not str"):
        fw.concat([x, "1"])
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)
    with pytest.raises(MemoryError):
        fw.empty(2**58)


def test_an_expression_pickles_and_formats_as_its_value():
    loss = fw.asarray([1.0, 2.0]).mean()
    assert pickle.loads(pickle.dumps(loss)).item() == copy.deepcopy(loss).item() == 1.5
    assert (f"{loss:.3f}", f"{loss}") == ("1.500", str(loss))


def test_dtypes_and_devices_equal_their_other_spellings(torch):
    x = fw.empty(1)
    assert all(x.dtype == same for same in (np.float32, np.dtype("f"), "float32", torch.float32))
    assert all(x.dtype != other for other in (np.float64, fw.int32, "none", None, 4, [], float))
    assert all(x.device == same for same in ("cpu", torch.device("cpu")))
    assert all(x.device != other for other in ("cuda", "tpu", None))
