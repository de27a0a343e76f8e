"""An index that is out of range is an IndexError that names it and the extent."""

import numpy as np
import pytest

import fusewise as fw
from support import counting, host

READS = {
    "take": lambda x, i: fw.take(x, i, axis=0),
    "take of a formula": lambda x, i: fw.take(x * 2, i, axis=0) + 1,
    "take of a fill": lambda x, i: fw.take(fw.arange(3), i),
    "take, summed": lambda x, i: fw.take(x, i, axis=0).sum(axis=-1),
    "take of rows": lambda x, i: fw.take(fw.broadcast_to(x[:, None], (3, 300)), i, axis=0),
    "take_along_axis": lambda x, i: fw.take_along_axis(x, i),
    "put": lambda x, i: fw.put(x, i, 9),
    "put_along_axis": lambda x, i: fw.put_along_axis(x, i, 9),
    "put, then more": lambda x, i: fw.put(x, i, 9) * 2,
}


@pytest.mark.parametrize("function", READS.values(), ids=READS)
@pytest.mark.parametrize("indices", [[3], [0, -4, 1], [1] * 999 + [2**40]])
def test_an_index_on_the_device(device, function, indices):
    x = fw.asarray(np.float32([1, 2, 3]), device=device)
    bad, good = fw.asarray(indices, device=device), fw.asarray([-3] * len(indices), device=device)
    message = rf"index {max(indices, key=abs)} .* 3"
    with pytest.raises(IndexError, match=message):
        host(function(x, bad))
    fused = fw.fuse(function)
    expected = host(fused(x, good))
    with pytest.raises(IndexError, match=message):
        host(fused(x, bad))
    np.testing.assert_array_equal(host(function(x, good)), expected)


def test_a_number_is_refused_by_the_call(device):
    x = fw.asarray(np.float32([1, 2, 3]), device=device)
    for call in (lambda: fw.take(x, 3), lambda: fw.put(x, -4, 0)):
        with pytest.raises(IndexError, match=r"index (3|-4) .* 3"):
            call()


def test_on_the_cpu_nothing_is_written():
    x, indices = counting(5), np.array([0, 1, 5, 2, 3])
    for function in (lambda: fw.put(x, indices, 9), lambda: fw.take(x * 2, indices)):
        with pytest.raises(IndexError):
            fw.eval(function(), out=x)
        assert x.tolist() == [0, 1, 2, 3, 4]


def test_the_next_wait_or_call_raises_once_cuda(gpu):
    x, bad = fw.asarray([1.0], device="cuda"), fw.asarray([7], device="cuda")
    fw.eval(fw.take(x, bad))
    with pytest.raises(IndexError, match="index 7"):
        fw.synchronize("cuda")
    assert fw.eval(x + 1).tolist() == [2]


def test_the_modes_fill_and_drop(device):
    x, indices = fw.asarray([1, 2, 3], device=device), fw.asarray([3, 0, -4], device=device)
    assert host(fw.take(x, indices, mode="fill")).tolist() == [0, 1, 0]
    assert host(fw.take_along_axis(x, indices, mode="fill")).tolist() == [0, 1, 0]
    assert host(fw.put(x, indices, 9, mode="drop")).tolist() == [9, 2, 3]
    assert host(fw.put_along_axis(x, indices, 9, mode="drop")).tolist() == [9, 2, 3]
    assert host(fw.take(x, 3, mode="fill")) == 0


def test_taking_from_a_large_fill_needs_no_scratch(device):
    indices = fw.asarray([1, 5], device=device)
    for fill in (fw.arange(10**8), fw.linspace(0, 10**8, 10**8 + 1), fw.arange(10**8) * 1 + 0):
        assert fw.explain(fw.take(fill, indices)).scratch_bytes == 0
        assert host(fw.take(fill, indices)).tolist() == [1, 5]


def test_chained_puts_in_place_write_only_their_rows(device):
    x = fw.eval(fw.zeros((10**5, 8), device=device))
    first, second = fw.asarray([3, 7], device=device)
    chain = fw.put(fw.put(fw.put(x, first, 1, axis=0), second, 2, axis=0), first, 4, axis=0)
    assert fw.explain(chain, out=x).scratch_bytes == 0
    fw.eval(chain, out=x)
    assert host(x[:9, 0]).tolist() == [0, 0, 0, 4, 0, 0, 0, 2, 0]
