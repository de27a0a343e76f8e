"""The protocol itself, with NumPy on the other side."""

import ctypes
import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import fusewise as fw
from support import NUMPY_DTYPES, assert_same, counting


class Legacy:
    """A producer from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def field(capsule, offset, ctype):
    """A field of the `DLManagedTensorVersioned` in a capsule."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctype.from_address(get_pointer(capsule, b"dltensor_versioned") + offset)


MAJOR, FLAGS, DATA, DEVICE_TYPE, STRIDES, BYTE_OFFSET = 0, 24, 32, 40, 64, 72


@pytest.mark.parametrize("wrap", [lambda x: x, Legacy], ids=["versioned", "legacy"])
@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_both_ways_with_negative_strides(dtype, wrap):
    array = counting(4, 6, dtype=dtype)[::-1, 4::-2]
    tensor = fw.from_dlpack(wrap(array))
    assert_same(fw.eval(tensor), array)
    back = np.from_dlpack(wrap(tensor))
    assert (back.ctypes.data, back.strides) == (array.ctypes.data, array.strides)
    assert back.dtype == array.dtype


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_arrays(shape):
    array = np.ones(shape)
    np.testing.assert_array_equal(np.from_dlpack(fw.from_dlpack(array)), array, strict=True)


def test_a_byte_offset():
    capsule = counting(8)[2:5].__dlpack__(max_version=(1, 0))
    field(capsule, DATA, ctypes.c_uint64).value -= 8
    field(capsule, BYTE_OFFSET, ctypes.c_uint64).value += 8
    assert fw.from_dlpack(capsule).tolist() == [2, 3, 4]
    with pytest.raises(TypeError, match="has not been used"):
        fw.from_dlpack(capsule)


def test_a_negative_stride_as_cupy_14_writes_it():
    capsule = counting(3)[::-1].__dlpack__(max_version=(1, 0))
    field(capsule, STRIDES, ctypes.POINTER(ctypes.c_int64))[0] = (2**64 - 4) // 4
    assert fw.from_dlpack(capsule).tolist() == [2, 1, 0]


def test_read_only_arrays_stay_so():
    array = counting(3)
    array.flags.writeable = False
    tensor = fw.from_dlpack(array)
    assert tensor.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="read-only"):
        tensor[0] = 5
    assert not np.from_dlpack(tensor).flags.writeable
    assert not np.asarray(tensor).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__(copy=False)
    assert fw.from_dlpack(tensor.__dlpack__()).address != tensor.address


@pytest.mark.parametrize(
    ("offset", "value", "message"), [(MAJOR, 2, "DLPack 2"), (DEVICE_TYPE, 8, "device type 8")]
)
def test_a_refused_capsule_still_frees_its_array(offset, value, message):
    array = counting(3)
    reference, capsule = weakref.ref(array), array.__dlpack__(max_version=(1, 0))
    field(capsule, offset, ctypes.c_uint32).value = value
    with pytest.raises(ValueError, match=message):
        fw.from_dlpack(capsule)
    del array, capsule
    assert reference() is None


def test_export_options():
    tensor = fw.asarray(counting(3))
    assert np.from_dlpack(tensor, copy=True).ctypes.data != tensor.address
    capsule = tensor.__dlpack__(max_version=(1, 0), copy=True)
    assert field(capsule, FLAGS, ctypes.c_uint64).value == 2
    with pytest.raises(BufferError, match="copy is False"):
        tensor.__dlpack__(dl_device=(2, 0), copy=False)
    with pytest.raises(ValueError, match="no streams"):
        tensor.__dlpack__(stream=1)


def test_four_bit_tensors_travel_packed():
    tensor = fw.asarray([1, -2, 3, -4], dtype=fw.int4)
    assert fw.from_dlpack(tensor[2:].__dlpack__(max_version=(1, 1))).tolist() == [3, -4]
    with pytest.raises(BufferError, match="middle of a byte"):
        tensor[1:].__dlpack__(copy=False)
    assert fw.from_dlpack(tensor[1:].__dlpack__()).tolist() == [-2, 3, -4]


class Copier:
    """A producer that cannot share its memory."""

    def __init__(self):
        self.tensor = fw.asarray([1, 2])

    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("It takes a copy.")
        return self.tensor.__dlpack__(copy=True, **options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


def test_a_producers_copy_is_taken_for_what_it_is():
    assert fw.from_dlpack(Copier()).tolist() == [1, 2]
    with pytest.raises(BufferError, match="takes a copy"):
        fw.from_dlpack(Copier(), copy=False)
    with pytest.raises(ValueError, match="read-only"):
        fw.eval(0, out=Copier())
    with pytest.raises(ValueError, match="copy"):
        fw.from_dlpack(Copier().__dlpack__(max_version=(1, 1)), copy=False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_imported_memory_lives_as_long_as_its_last_user(dtype):
    array = counting(4, dtype=dtype)
    reference = weakref.ref(array)
    users = [fw.asarray(array)[1:] + 1, fw.asarray(array).__dlpack__()]
    del array
    while users:
        gc.collect()
        assert reference() is not None
        users.pop()
    assert reference() is None


def test_the_interpreter_exits_cleanly_with_memory_still_shared(device):
    script = f"""
import numpy, fusewise as fw
kept = fw.asarray(numpy.ones(4))
exported = numpy.from_dlpack(kept), fw.eval(kept.to("{device}") + 1).__dlpack__()
fw.fuse(lambda x: x + kept)(numpy.ones(4))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_cuda_tensor_exports_a_copy_to_the_cpu(gpu):
    tensor = fw.asarray(counting(3), device="cuda")
    assert tensor.__dlpack_device__() == (2, 0)
    assert np.from_dlpack(tensor, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="0 is not a stream"):
        tensor.__dlpack__(stream=0)
