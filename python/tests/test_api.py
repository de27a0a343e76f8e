import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fusewise as fw
from support import assert_same, counting, host


def test_each_row_of_the_catalogue_has_a_function_a_docstring_and_a_stub():
    stub = Path(fw.__file__).with_name("_core.pyi").read_text()
    for operation in fw.operations():
        assert operation.formula in getattr(fw, operation.name).__doc__
        assert f"\ndef {operation.name}(" in stub
    assert fw.supports("sqrt", "float32")
    assert not fw.supports("floor", fw.complex64)


def test_functions_with_options():
    x = fw.asarray([math.nan, -2, 3])
    assert_same(fw.relu(x), np.array([math.nan, 0, 3]))
    assert fw.relu(x, nan_policy="ignore").tolist() == [0, 0, 3]
    assert fw.leaky_relu(x[1:]).tolist() == [-0.02, 3]
    assert fw.leaky_relu(x[1:], negative_slope=0.5).tolist() == [-1, 3]
    assert [fw.clip(x[1:], min=0).tolist(), fw.clip(x[1:], max=0).tolist()] == [[0, 3], [-2, 0]]
    assert fw.clip(x[1:], -1, 1).tolist() == [-1, 1]

    one = fw.asarray(1.0)
    assert fw.gelu(one).item() == pytest.approx((1 + math.erf(0.5**0.5)) / 2, rel=1e-14)
    inner = (2 / math.pi) ** 0.5 * 1.044715
    assert fw.gelu(one, approximate="tanh").item() == pytest.approx((1 + math.tanh(inner)) / 2)
    with pytest.raises(ValueError, match="'erf'"):
        fw.gelu(one, approximate="erf")


def test_casts():
    x = fw.asarray([1.5, -2.5, 1e9])
    assert fw.astype(x, fw.int8).tolist() == [1, -2, 127]
    assert x.astype("int8", rounding=fw.Rounding.nearest_away).tolist() == [2, -3, 127]
    assert x.astype("float16", saturate=True).tolist() == [1.5, -2.5, 65504]
    assert_same(fw.bitcast(x, fw.uint64), host(x).view(np.uint64))
    assert (x.astype("float16") * fw.weak(x[0])).dtype is fw.float16


def test_eval_returns_what_it_was_given(device):
    array = counting(2, 3)
    x = fw.asarray(array, device=device, copy=True)
    for doubled, column in (fw.eval(x * 2, x[:, 0]), fw.eval([x * 2, x[:, 0]])):
        assert_same(doubled, array * 2)
        assert_same(column, array[:, 0])
    y = fw.eval(x)
    assert fw.eval(x + 1, out=y) is y
    swapped = fw.eval(y, x, out=(x, y))
    assert swapped[0] is x
    assert_same(x, array + 1)
    assert_same(y, array)
    assert fw.eval(x.T + 1, order="keep").strides == (1, 3)
    assert_same(fw.eval(x * 2, precision=fw.Precision.fast), (array + 1) * 2)
    with pytest.raises(TypeError, match="Evaluate the expression first"):
        fw.eval(x, x, out=(x + 1, y))


def test_explain():
    x = fw.asarray(counting(4, 8))
    explanation = fw.explain(fw.relu(x + 1), x * 2)
    (kernel,) = explanation.kernels
    assert (kernel.loops, kernel.bytes_read, kernel.bytes_written) == ((32,), 128, 256)
    line = kernel.source.strip().splitlines()[-2].strip()
    assert line in explanation.to_string(with_source=True)
    assert line not in str(explanation)
    assert kernel.skeleton in repr(explanation)


def test_a_new_scalar_compiles_nothing():
    x = fw.asarray([-1.0])
    fw.eval(fw.leaky_relu(x, 0.1))
    before = fw.cache_stats().misses
    assert fw.leaky_relu(x, 0.2).item() == -0.2
    assert fw.cache_stats().misses == before


def test_prepare(device):
    p, g = (fw.asarray(counting(8) * scale, device=device) for scale in (1, 2))
    step = fw.prepare(lambda p, g, rate: p - rate * g, p, g, 0.1, out=p)
    assert (step.results[0].shape, step.results[0].dtype, step.scratch_bytes) == ((8,), p.dtype, 0)
    assert step.run(p, g, 0.25, out=p) is p
    assert_same(p, counting(8) / 2)
    with pytest.raises(ValueError, match=r"\(4,\)"):
        step.run(p[:4], g, 0.25)

    low, high = fw.prepare(lambda x: (x - 1, x + 1), g).run(g)
    assert_same(high - low, np.full(8, 2, np.float32))


def test_scaled_operations(device):
    a, b, c = (fw.asarray(values, device=device) for values in ([1.0, 4.0], [3.0], [8.0, 16.0]))
    fw.op_tensor("max", 2, a, 1, b, 0.5, c)
    assert c.tolist() == [7, 16]
    fw.op_tensor(fw.UnaryTensorOp.sqrt, 4, a, 1, c, compute_dtype=fw.float32)
    assert c.tolist() == [9, 20]
    fw.add_tensor(2, a, -1, c)
    assert c.tolist() == [-7, -12]
    fw.scale_tensor(c, -2)
    assert c.tolist() == [14, 24]
    fw.set_tensor(c, math.nan)
    fw.transform_tensor(1, a[::-1], 0, c)
    assert c.tolist() == [4, 1]


def test_npy_files(tmp_path, device):
    array = counting(2, 3, dtype="int16")
    fw.save_npy(tmp_path / "ours.npy", fw.asarray(array, device=device).T)
    np.testing.assert_array_equal(np.load(tmp_path / "ours.npy"), array.T, strict=True)
    np.save(tmp_path / "theirs.npy", np.asfortranarray(array.astype(">i2")))
    assert_same(fw.load_npy(str(tmp_path / "theirs.npy")), array)
    with pytest.raises(FileNotFoundError, match="absent"):
        fw.load_npy(tmp_path / "absent.npy")


def test_memory_limit():
    before = fw.memory_in_use("cpu")
    fw.set_memory_limit("cpu", before + 2**20)
    try:
        held = fw.empty(2**19, dtype=fw.uint8)
        assert fw.memory_in_use("cpu") >= before + held.size
        with pytest.raises(MemoryError):
            fw.empty(2**20, dtype=fw.uint8)
    finally:
        fw.set_memory_limit("cpu", None)
        fw.trim_memory("cpu")


def test_an_allocator_in_python():
    class Arrays(dict):
        def allocate(self, size, stream):
            if size > 1000:
                raise MemoryError("too much for this allocator")
            block = np.empty(size, np.uint8)
            self[block.ctypes.data] = block
            return block.ctypes.data

        def deallocate(self, address, size, stream):
            assert self.pop(address).size == size

    blocks = Arrays()
    fw.set_allocator("cpu", blocks)
    try:
        x = fw.eval(fw.asarray([1, 2]) + 1)
        with pytest.raises(MemoryError, match="too much"):
            fw.empty(1000)
    finally:
        fw.set_allocator("cpu", None)
    assert (list(blocks), x.tolist()) == ([x.address], [2, 3])
    del x
    assert not blocks


def test_the_current_stream_is_each_threads_own():
    with fw.use_stream(0x7000), ThreadPoolExecutor(1) as other_thread:
        assert fw.current_stream() == 0x7000
        assert other_thread.submit(fw.current_stream).result() == 0
    assert fw.current_stream() == 0
    with pytest.raises(TypeError, match="__cuda_stream__"):
        fw.set_current_stream("main")


def test_other_threads_run_while_a_kernel_compiles_and_runs():
    x = fw.asarray(np.zeros(2**22, np.float32))
    formula = fw.sin(fw.cos(x) + fw.tan(x))
    started, state = threading.Event(), []
    watcher = threading.Thread(target=lambda: (started.wait(), state.append("watched")))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # So that only a call that releases the GIL lets the watcher run.
    try:
        watcher.start()
        started.set()
        for _ in range(200):
            if not state:
                fw.eval(formula)
        state.append("evaluated")
    finally:
        sys.setswitchinterval(interval)
    watcher.join()
    assert state == ["watched", "evaluated"]
