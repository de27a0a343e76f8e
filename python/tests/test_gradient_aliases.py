"""An input of `grad` stands for its elements, under whatever name a traced function reads them."""

import numpy as np
import pytest

import fusewise as fw
from gradient_oracle import normal
from support import assert_same, host


def slope(a, b):
    return fw.grad(fw.sum(a * a) + 3 * fw.sum(b), a)


# Two arrays made of one of 6 x 6, and how often the second reads each element of the first.
PAIRS = {
    "apart": (lambda w: (w, w + 0), 0),
    "one array": (lambda w: (w, w), 1),
    "two objects": (lambda w: (w, w[...]), 1),
    "transposed": (lambda w: (w, w.T), 1),
    "a row": (lambda w: (w, w[1]), np.arange(6)[:, None] == 1),
    "another row": (lambda w: (w, w[4]), np.arange(6)[:, None] == 4),
    "by a row": (lambda w: (w[2], w), 1),
    "shifted": (lambda w: (w[:, 1:4], w[:, 2:5]), np.array([0, 1, 1])),
    "interleaved": (lambda w: (w[:, ::2], w[:, 1::2]), 0),
}


def test_each_call_follows_the_overlap_of_its_own_arguments(device, counted):
    fused, traces = counted(slope)
    for seed in range(2):
        w = fw.asarray(np.round(8 * normal(6, 6, seed=seed)), device=device)
        for make, uses in PAIRS.values():
            a, b = (fw.asarray(x) for x in make(w))
            assert_same(fused(a, b), 2 * host(a) + 3 * uses)
        count = len(traces)
        traces.clear()
        assert count <= (0 if seed else len(PAIRS))


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_another_librarys_arrays(library):
    xp, fused = pytest.importorskip(library), fw.fuse(slope)
    w = xp.arange(36.0).reshape(6, 6)
    for make, uses in [*PAIRS.values()] * 2:
        a, b = make(w)
        np.testing.assert_array_equal(fused(a, b), 2 * np.asarray(a) + 3 * uses)


def test_overlaps_that_no_gradient_sees_need_no_trace(counted):
    def step(w, x, y):
        return fw.grad(fw.sum(w * x * y), w)

    fused, traces = counted(step)
    w, data = np.ones(3), np.arange(8.0)
    for i in range(5):
        assert_same(fused(w, data[:3], data[i : i + 3]), data[:3] * data[i : i + 3])
    assert len(traces) == 1


def test_an_argument_that_is_also_captured(device):
    w, other = (fw.asarray([1.0, 2.0], device=device) for _ in range(2))
    by_argument, by_captured = fw.fuse(lambda a: slope(a, w)), fw.fuse(lambda b: slope(w, b))
    for fused in (by_argument, by_captured):
        assert [host(fused(x)).tolist() for x in (other, w, other)] == [[2, 4], [5, 7], [2, 4]]


def test_an_argument_that_is_a_reshaped_copy_of_another():
    w, fused = fw.asarray(np.arange(6.0).reshape(2, 3)), fw.fuse(slope)
    copy = w.T.reshape(6)
    for b, uses in [(fw.eval(copy), 0), (copy, 1), (fw.eval(copy), 0)]:
        assert_same(fused(w, b), 2 * host(w) + 3 * uses)


def test_one_array_twice_gives_the_bits_of_the_plain_function(device):
    def slopes(a, b):
        return fw.grad(fw.sum(fw.sin(a) * b + fw.exp(b) * a + a / b), (a, b))

    w = fw.asarray(normal(500).astype("float32"), device=device)
    for found, expected in zip(fw.fuse(slopes)(w, w), slopes(w, w), strict=True):
        assert_same(found, host(expected))


def test_a_plan_refuses_another_overlap(device):
    v, w = (fw.asarray([1.0, 2.0], device=device) for _ in range(2))
    apart, shared = fw.prepare(slope, v, w), fw.prepare(slope, v, v)
    assert [host(y).tolist() for y in (apart.run(w, v), shared.run(w, w))] == [[2, 4], [5, 7]]
    for plan, b in [(apart, v), (shared, w)]:
        with pytest.raises(ValueError, match="do not share its elements as the examples did"):
            plan.run(v, b)


def test_under_autograd(torch):
    fused = fw.fuse(lambda a, b: fw.grad(fw.sum(a * a * b), a))
    v, w = (torch.tensor([[1.0, 2], [2, 3]], requires_grad=True) for _ in range(2))
    for b, times in [(v, 2), (w, 3), (w[...], 3), (v[...], 2)]:
        found = fused(w, b)
        assert torch.equal(found, times * w * w)
        assert torch.equal(torch.autograd.grad(found.sum(), w)[0], (6 if times == 3 else 2) * w)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_under_torch_compile(torch, backend):
    torch.compiler.reset()
    fused, w = fw.fuse(slope), torch.arange(36.0).reshape(6, 6)
    whole = torch.compile(lambda a, b: fused(a, b) + 0, backend=backend, fullgraph=True)
    for name in ("apart", "one array", "interleaved"):
        make, uses = PAIRS[name]
        a, b = make(w)
        assert torch.equal(whole(a, b), 2 * a + 3 * uses)

    broken = torch.compile(lambda a, b: fused(a, b) + 1, backend=backend)
    for name in ("apart", "two objects", "a row", "apart"):
        make, uses = PAIRS[name]
        a, b = make(w)
        np.testing.assert_array_equal(broken(a, b), 2 * a.numpy() + 3 * uses + 1)
