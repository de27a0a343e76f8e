"""Files to and from the reference package. tests/safetensors_test.cpp has the bad files."""

import os
from types import MappingProxyType

import numpy as np
import pytest

import fusewise as fw
from support import NUMPY_DTYPES, assert_same, counting, host, numpy_dtype

METADATA = {"format": "pt", "naïve": 'a "line"\n'}


@pytest.fixture
def safetensors():
    pytest.importorskip("safetensors.numpy")
    return pytest.importorskip("safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.safetensors"


def samples():
    """Each dtype that the reference package exchanges with NumPy, in odd sizes."""
    arrays = {
        name: (counting(3, 5) % 7).astype(numpy_dtype(name))
        for name in [*NUMPY_DTYPES, "bfloat16"]
        if name != "complex128"
    }
    return arrays | {"": np.array(1.5), "空\0/\\": np.empty((2, 0), np.int16)}


def test_reads_the_references_files(safetensors, path):
    arrays = samples()
    safetensors.numpy.save_file(arrays, path, METADATA)
    loaded = fw.load_safetensors(path)
    assert list(loaded) == sorted(arrays)
    for name, array in arrays.items():
        assert_same(loaded[name], array)
    assert fw.load_safetensors_metadata(path) == METADATA


def test_the_reference_reads_ours(safetensors, path, device):
    arrays = samples()
    views = {name: fw.asarray(array.T.copy(), device=device).T for name, array in arrays.items()}
    fw.save_safetensors(path, views, METADATA)
    with safetensors.safe_open(path, "numpy") as file:
        assert (file.keys(), file.metadata()) == (sorted(arrays), METADATA)
        for name, array in arrays.items():
            np.testing.assert_array_equal(file.get_tensor(name), array, strict=True)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_torchs_8_bit_floats_go_both_ways(torch, path, dtype):
    reference = pytest.importorskip("safetensors.torch")
    x = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype))
    reference.save_file({"x": x}, path)
    loaded = fw.load_safetensors(path)
    assert_same(loaded["x"].astype("float32"), x.float().numpy())
    fw.save_safetensors(path, loaded)
    again = reference.load_file(path)["x"]
    assert again.dtype == x.dtype
    assert again.view(torch.uint8).tolist() == list(range(256))


def test_takes_any_mapping_of_arrays_and_gives_private_memory(path, device):
    array = counting(2, 3)
    items = {"ours": fw.asarray(array, device=device), "numpy": array[::-1]}
    fw.save_safetensors(str(path), MappingProxyType(items))
    view = np.asarray(fw.load_safetensors(path)["ours"])
    view += 1
    loaded = fw.load_safetensors(path)
    assert_same(loaded["ours"], array)
    assert_same(loaded["numpy"].to(device), array[::-1])
    assert fw.load_safetensors_metadata(path) == {}
    path.unlink()
    np.testing.assert_array_equal(view, host(loaded["ours"] + 1))


def test_errors(path):
    x = fw.asarray(counting(2))
    with pytest.raises(TypeError, match="a name must be a string"):
        fw.save_safetensors(path, {1: x})
    with pytest.raises(TypeError, match="Evaluate"):
        fw.save_safetensors(path, {"x": x + 1})
    with pytest.raises(TypeError):
        fw.save_safetensors(path, {"x": x}, {"step": 1})
    with pytest.raises(TypeError):
        fw.save_safetensors(path, [x])
    with pytest.raises(OSError, match="No such file"):
        fw.load_safetensors(path)
    odd = path.with_name(os.fsdecode(b"\xff"))
    odd.write_bytes(b"short")
    with pytest.raises(ValueError, match="truncated"):
        fw.load_safetensors(odd)


def test_loads_straight_to_a_device_in_many_pieces(path, device):
    arrays = {"large": counting(10_000_019, dtype="int32"), "small": counting(3, dtype="int8")}
    fw.save_safetensors(path, arrays)
    for options in ({"device": device}, {"mmap": True}):
        for name, x in fw.load_safetensors(path, **options).items():
            assert x.device == fw.empty(1, device=options.get("device")).device
            assert_same(x, arrays[name])
