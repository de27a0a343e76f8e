import gc
import inspect
import pickle
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewise as fw
from support import assert_same, counting


@fw.fuse
def axpy(a, x, y):
    """a·x + y"""
    return a * x + y


def test_looks_like_its_function():
    assert (axpy.__name__, axpy.__doc__) == ("axpy", "a·x + y")
    assert list(inspect.signature(axpy).parameters) == ["a", "x", "y"]
    assert pickle.loads(pickle.dumps(axpy)) is axpy


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_returns_the_callers_array_type(dtype):
    array = counting(2, 3, dtype=dtype)
    tensor = fw.asarray(array)
    for x, y, kind in [(array, array, np.ndarray), (tensor, array, np.ndarray)]:
        assert type(axpy(2.0, x, y)) is kind
    assert type(axpy(2.0, tensor, tensor)) is fw.Tensor
    assert_same(axpy(2.0, array, y=array), array + array + array)


def test_traces_once_for_each_signature(device, counted):
    scale, traces = counted(lambda x, factor: x * factor)
    x = fw.asarray(counting(4, 4), device=device)
    same = [(x, 2.0), (fw.eval(x), 3.5), (x, np.float32(0.5))]
    others = [(x.T, 2.0), (x[:2], 2.0), (fw.eval(x.astype("float16")), 2.0), (x, 1), (x, 2)]
    for tensor, factor in same:
        assert scale(tensor, factor).tolist() == (np.array(tensor.tolist()) * factor).tolist()
    assert len(traces) == 1
    for tensor, factor in 2 * [*others, (x, True), (x, 2j)]:
        assert scale(tensor, factor).tolist() == (np.array(tensor.tolist()) * factor).tolist()
    assert len(traces) == 3 + len(others)


def test_a_new_shape_reuses_the_kernel():
    axpy(2.0, counting(4096), counting(4096))
    before = fw.cache_stats().misses
    assert_same(axpy(2.0, counting(8192), counting(8192)), 3 * counting(8192))
    assert fw.cache_stats().misses == before


def test_the_cache_is_bounded(counted):
    add, traces = counted(lambda x, n: x + n, cache_size=2)
    assert [add(np.array(10), n) for n in (1, 2, 1, 2, 3, 1)] == [11, 12, 11, 12, 13, 11]
    assert len(traces) == 4


def test_branches_on_constants_but_not_on_floats():
    @fw.fuse
    def choose(x, limit):
        return x if limit > 0 else -x

    assert (choose(np.array(5), 1), choose(np.array(5), -1)) == (5, -5)
    with pytest.raises(ValueError, match="traced"):
        choose(np.array(5), 1.0)


def test_arithmetic_on_floats_is_in_float64():
    correct = fw.fuse(lambda x, beta: x * (1 - beta))
    assert_same(correct(np.ones(1, np.float32), 0.999), np.array([1 - 0.999], np.float32))


def test_clear_cache_forgets_the_traces(counted):
    negate, traces = counted(lambda x: -x)
    assert [negate(np.array(1)), negate(np.array(2))] == [-1, -2]
    negate.clear_cache()
    assert (negate(np.array(3)), len(traces)) == (-3, 2)


def test_several_results_in_place(device):
    step = fw.fuse(lambda p, m, g: (p - m, m + g))
    p, m, g = (fw.asarray([value, 2 * value], device=device) for value in (10.0, 2.0, 1.0))
    assert [x.tolist() for x in step(p, m, g)] == [[8, 16], [3, 6]]
    out = (p, m)
    assert step(p, m, g, out=out) is out
    assert (p.tolist(), m.tolist()) == ([8, 16], [3, 6])
    with pytest.raises(ValueError, match="2"):
        step(p, m, g, out=p)


def test_one_trace_serves_any_overlap_and_alignment(device, counted):
    double, traces = counted(lambda x: x * 2)
    for source, target in [(0, 64), (0, 0), (0, 1), (3, 1), (1, 65)]:
        array = counting(200)
        x = fw.asarray(array, device=device, copy=True)
        double(x[source : source + 64], out=x[target : target + 64])
        array[target : target + 64] = array[source : source + 64] * 2
        assert_same(x, array)
    assert len(traces) == 1


def test_tracing_with_one_array_twice_does_not_merge_the_parameters():
    subtract = fw.fuse(lambda x, y: x - y)
    x = fw.asarray([5, 6])
    assert subtract(x, x).tolist() == [0, 0]
    assert subtract(x, fw.asarray([1, 1])).tolist() == [4, 5]


def test_finds_arrays_and_floats_in_containers(counted):
    Rates = namedtuple("Rates", "first second")
    mix, traces = counted(lambda xs, *, by: xs[0] * by["rates"].first + xs[1] * by["rates"].second)
    assert mix([np.array(1.0), np.array(10.0)], by={"rates": Rates(2.0, 3.0)}) == 32
    assert mix([np.array(2.0), np.array(20.0)], by={"rates": Rates(1.0, 0.5)}) == 12
    assert len(traces) == 1


def test_fused_functions_nest_into_one_kernel():
    x = fw.asarray([1.0, 2.0])
    twice = fw.fuse(lambda x: axpy(2.0, axpy(2.0, x, x), x))
    assert twice(x).tolist() == [7, 14]
    assert len(fw.explain(axpy(2.0, x + 1, x)).kernels) == 1
    assert axpy(2.0, x + 1, x, out=x) is x
    assert x.tolist() == [5, 8]


def test_methods_and_options():
    class Layer:
        bias = fw.asarray([1.0, 2.0])

        @fw.fuse(order="keep")
        def __call__(self, x):
            return x + self.bias

    result = Layer()(np.zeros((2, 3)).T)
    assert result.flags.f_contiguous
    assert result.tolist() == 3 * [[1, 2]]


def test_none_stands_for_a_result_that_is_not_there():
    x = np.ones(1)
    assert fw.fuse(lambda x: None)(x) is None
    assert fw.fuse(lambda x: (None, x * 2, [None]))(x) == (None, 2, [None])


def test_bad_calls():
    x = np.zeros(2)
    with pytest.raises(TypeError, match="list"):
        fw.fuse(lambda xs: xs.pop())([x])
    with pytest.raises(TypeError, match="returned a str"):
        fw.fuse(lambda x: "x")(x)
    with pytest.raises(ZeroDivisionError):
        fw.fuse(lambda x: x * (1 / 0))(x)
    with pytest.raises(ValueError, match="read-only"):
        axpy(1.0, x, x, out=np.broadcast_to(x, (2,)))
    endless = []
    endless.append(endless)
    with pytest.raises(RecursionError):
        axpy(endless, x, x)


def test_keeps_neither_its_arguments_nor_itself_alive():
    fused, array = fw.fuse(lambda x, owner: x + 1), np.zeros(4)
    fused(array, fused)
    references = [weakref.ref(array), weakref.ref(fused)]
    del fused, array
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_threads_share_a_fused_function(device):
    fused = fw.fuse(lambda x, n: x * n - 1, cache_size=3)

    def run(n):
        return fused(fw.asarray(counting(n + 1), device=device), n % 5)

    with ThreadPoolExecutor(8) as threads:
        for n, result in enumerate(threads.map(run, range(64))):
            assert_same(result, counting(n + 1) * (n % 5) - 1)
