"""A 0-d tensor on the CPU meets the tensors of any device."""

import numpy as np
import pytest

import fusewise as fw
from support import ALL_DTYPES, assert_same, counting, host, numpy_dtype

X = counting(2, 3)


def number(value, dtype="float32"):
    return fw.asarray(np.array(value, numpy_dtype(dtype)), copy=True)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_it_keeps_its_value(device, dtype):
    pair = np.array([1, 5 if "uint" in dtype else -3]).astype(numpy_dtype(dtype))
    both = fw.asarray(pair, copy=True)
    result = fw.where(fw.asarray([True, False], device=device), both[0], both[1]).astype(dtype)
    assert result.device == device
    assert_same(result, pair)


USES = {
    "promotion": lambda x, n: x * n.astype("float64") / 7,
    "formula": lambda x, n: x / (1 - 0.9**n),
    "broadcast": lambda x, n: fw.broadcast_to(n, (2, 4))[:, 1:] / 3 * x,
    "like": lambda x, n: x + fw.ones_like(n),
    "fill": lambda x, n: fw.full((3,), n, device=x.device),
    "stack": lambda x, n: fw.stack([n, x.sum()]),
    "pad": lambda x, n: fw.pad(x, 1, n),
    "index": lambda x, n: fw.take(x, n.astype("int64"), axis=1),
    "put": lambda x, n: fw.put(x, [1, 1], n, axis=1, reduce="add"),
}


@pytest.mark.parametrize("use", USES)
def test_it_gives_what_it_would_on_the_same_device(device, use):
    x = fw.asarray(X, device=device)
    for value in (2, 1):
        result = USES[use](x, number(value))
        assert result.device == device
        assert_same(result, host(USES[use](x, number(value).to(device))))


def test_it_can_be_assigned(device):
    x = fw.asarray(X, device=device, copy=True)
    x[0] = number(7)
    x += number(1)
    assert_same(x, np.float32([[8, 8, 8], [4, 5, 6]]))
    assert fw.allclose(x[0], number(8))


def test_a_fill_of_it_follows_what_is_assigned(device):
    x = fw.full((3,), number(2))
    x[fw.asarray([0, 1], device=device)] = fw.asarray(X[0, :2], device=device)
    assert x.device == device
    assert_same(x, np.float32([0, 1, 2]))


def test_an_unused_empty_follows_what_is_assigned(device):
    x, row = fw.empty((2, 3)), fw.asarray(X[0], device=device)
    x[0] = row
    x[1] = row + 3
    assert x.device == device
    assert_same(x, X)


def test_an_empty_that_is_in_use_stays_on_the_cpu():
    written, viewed, exported = (fw.empty((2,)) for _ in range(3))
    written[0] = 1
    _view, _ = viewed[1:], exported.address
    for x in (written, viewed, exported, fw.empty((2,), device="cpu")):
        with pytest.raises(ValueError, match="must share a device"):
            x[:1] = fw.ones((1,), device="cuda:0")


def test_later_writes_follow_the_usual_rules(device):
    x, rate = fw.asarray(X, device=device), number(2)
    older = x * rate
    rate += 1
    newer = x * rate
    assert_same(older, X * 2)
    assert_same(newer, X * 3)
    fw.eval(number(9), out=rate)
    with pytest.raises(ValueError, match="overwritten"):
        host(newer)


def test_a_fused_function_reads_it_at_each_call(device, torch, counted):
    rate = number(1)

    def formula(p, step):
        p -= rate / step

    fused, traces = counted(formula)
    p, step = torch.zeros(3, device=device), torch.tensor(0.0)
    for _ in range(3):
        step += 1
        rate[...] = step * step
        fused(p, step)
    assert p.tolist() == [-6] * 3
    assert len(traces) == 1


def test_gradients_flow_past_it_and_to_it(device, torch):
    x, rate = (
        torch.ones(3, device=device, requires_grad=True),
        torch.tensor(2.0, requires_grad=True),
    )
    fw.fuse(lambda own, base: own * (base * base + 1))(x, rate).sum().backward()
    assert x.grad.tolist() == [5] * 3
    assert (rate.grad.item(), rate.grad.device) == (12, rate.device)


def test_a_gpus_kernel_takes_a_formula_of_it_as_one_scalar():
    x = fw.arange(100, device="cuda:0") / (1 - 0.9 ** number(3))
    (kernel,) = fw.explain(x).kernels
    assert (kernel.device, kernel.bytes_read) == ("cuda:0", 0)
    assert "pow" not in kernel.formula


def test_no_more_than_one_number_moves():
    there = fw.ones((2,), device="cuda:0")
    for here in (fw.empty((2,)), fw.empty((2,)).sum(), fw.empty((2,)) * number(1)):
        with pytest.raises(ValueError, match="one operand is on cuda:0 and another on cpu"):
            there + here
    with pytest.raises(ValueError, match="must share a device"):
        fw.explain([there, number(1) + 1])
    with pytest.raises(ValueError, match="must share a device"):
        fw.explain(there.sum(), out=number(1))
