"""Other libraries move, write and wrap their arrays in ways that DLPack does not show."""

import operator

import numpy as np
import pytest

import fusewise as fw
from support import host


def test_a_write_by_torch_makes_an_older_expression_an_error(torch, device):
    t = torch.ones(2, device=device)
    imported = fw.asarray(t)
    older = imported + 1
    t[:1].zero_()
    with pytest.raises(ValueError, match="overwritten by the library that owns it"):
        fw.eval(older)
    assert host(imported + 1).tolist() == [1, 2]


def test_our_own_update_of_a_torch_tensor_keeps_older_values(torch, device):
    t = torch.ones(2, device=device)
    older, imported = fw.asarray(t) + 1, fw.asarray(t)
    imported += 5
    assert (host(older).tolist(), t.tolist()) == ([2, 2], [6, 6])


@pytest.mark.parametrize(
    "name",
    ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"],
)
def test_an_operator_with_a_torch_tensor_on_the_left_writes(torch, device, name):
    update = getattr(operator, f"i{name}")
    t = torch.tensor([7, 12], device=device)
    assert update(t, fw.full(2, 2, device=device)) is t
    assert t.tolist() == update(np.array([7, 12]), 2).tolist()


def test_division_and_assignment_with_a_torch_tensor_on_the_left_write(torch, device):
    t = alias = torch.ones(2, device=device)
    t /= fw.full(2, 4.0, device=device)
    t[1] = fw.asarray(t).sum()
    assert alias.tolist() == [0.25, 0.5]


def test_an_operator_with_a_cupy_array_on_the_left_writes_or_raises_cuda(cupy):
    array = cupy.ones(2, "float32")
    with pytest.raises(TypeError):
        array += fw.asarray(array) * 2


def test_an_import_outlives_a_change_of_the_layers_dtype(torch, device):
    layer = torch.nn.Linear(1024, 1024, device=device).requires_grad_(False)
    expected = layer.weight.cpu().numpy().copy()
    imported = fw.asarray(layer.weight)
    layer.half()
    torch.zeros(1024, 1024, device=device)
    np.testing.assert_array_equal(host(imported), expected)


@pytest.mark.parametrize("move", [lambda t: t.resize_(1 << 22), lambda t: t.share_memory_()])
def test_an_import_follows_its_storage(torch, device, move):
    t = torch.arange(1 << 18, device=device)
    imported = fw.asarray(t)[5:]
    move(t)
    torch.zeros(1 << 18, dtype=t.dtype, device=device)
    np.testing.assert_array_equal(host(imported + 0), np.arange(5, 1 << 18))
    np.testing.assert_array_equal(host(imported), np.arange(5, 1 << 18))


def test_an_import_whose_storage_was_freed_is_an_error(torch, device):
    t = torch.ones(1 << 18, device=device)
    imported = fw.asarray(t)
    t.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="shrunk or freed"):
        fw.eval(imported + 1)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: fw.eval(fw.asarray(x) * 5, out=x),
        lambda x: operator.imul(fw.asarray(x), 5),
        lambda x: fw.fuse(lambda y: y * 5)(x, out=x),
        lambda x: fw.fuse(lambda y: operator.imul(y, 5))(x),
        lambda x: fw.prepare(lambda y: y * 5, x, out=x).run(x, out=x),
        lambda x: fw.scale_tensor(x, 5),
    ],
)
def test_autograd_notices_our_writes(torch, device, write):
    w = torch.ones(1, device=device, requires_grad=True)
    x = torch.full((1,), 2.0, device=device)
    loss = (w * x).sum()
    write(x)
    assert x.item() == 10
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tensor_that_requires_grad_is_imported_only_while_grad_is_off(torch, device):
    double = fw.fuse(lambda x: x * 2)

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return double(x)

        @staticmethod
        def backward(_, gradient):
            return double(gradient)

    w = torch.nn.Parameter(torch.ones(2, device=device))
    with torch.no_grad():
        assert double(w).tolist() == host(fw.asarray(w) * 2).tolist() == [2, 2]
    Double.apply(w).sum().backward()
    assert w.grad.tolist() == [2, 2]
    with pytest.raises(ValueError, match="only functions under fuse"):
        fw.asarray(w)


def test_a_forward_mode_tangent_is_not_dropped(torch):
    forward_ad, double = torch.autograd.forward_ad, fw.fuse(lambda x: x * 2)
    with forward_ad.dual_level():
        assert double(torch.ones(1)).item() == 2
        with pytest.raises(ValueError, match="tangent"):
            double(forward_ad.make_dual(torch.ones(1), torch.ones(1)))


def test_jaxs_tracers_are_refused(jax):
    with pytest.raises(TypeError, match="JAX is tracing"):
        jax.jit(fw.fuse(lambda x: x * 2))(jax.numpy.ones(1))


def test_inference_tensors_work(torch):
    with torch.inference_mode():
        t = torch.ones(2)
        t += fw.asarray(t) * 2
        assert fw.fuse(lambda x: x + 1)(t, out=t).tolist() == [4, 4]


def test_tensors_whose_memory_is_not_their_values_are_refused(torch):
    from torch._subclasses import FakeTensorMode

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_):
            raise NotImplementedError

    fake = FakeTensorMode().from_tensor(torch.ones(2))
    wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, (2,))
    uses = [(use, x) for use in (fw.asarray, fw.from_dlpack) for x in (fake, wrapper)]
    for use, tensor in (*uses, (fw.fuse(lambda x: x * 2), wrapper)):
        with pytest.raises(TypeError, match="fake tensor or a wrapper"):
            use(tensor)


def test_torchs_lazy_negation_and_conjugation_are_not_dropped(torch):
    conjugate = torch.tensor([1 + 2j]).conj()
    for tensor in (conjugate, conjugate.imag):
        for use in (fw.asarray, fw.fuse(lambda x: x + 0)):
            with pytest.raises((ValueError, BufferError), match=r"conj|neg"):
                use(tensor)


class Quantity(np.ndarray):
    unit = "km"


@pytest.mark.parametrize(
    "array", [np.ma.array([1, 3, -9999.0], mask=[0, 0, 1]), np.ones(3).view(Quantity)]
)
@pytest.mark.parametrize(
    "use",
    [
        fw.mean,
        fw.asarray,
        fw.from_dlpack,
        lambda x: fw.asarray([x, x]),
        lambda x: fw.ones(3) + x,
        fw.fuse(lambda x: x + 1),
    ],
)
def test_an_array_with_a_mask_or_units_is_refused(array, use):
    with pytest.raises(TypeError, match="mask or units"):
        use(array)


def test_a_memory_mapped_array_is_a_plain_one(tmp_path):
    array = np.memmap(tmp_path / "array", np.float32, "w+", shape=2)
    assert host(fw.asarray(array) + 1).tolist() == [1, 1]


def test_a_result_that_jax_would_wrap_is_an_error(jax):
    total = fw.fuse(lambda x: x.sum())
    assert total(jax.numpy.full(4, 2**20, "int32")) == 2**22
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        total(jax.numpy.full(4, 2**30, "int32"))


def test_an_update_of_a_jax_array_rebinds_as_it_does_in_jax(jax):
    array = jax.numpy.ones(2)
    assert fw.fuse(lambda x: operator.iadd(x, 1))(array).tolist() == [2, 2]
    assert array.tolist() == [1, 1]


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
@pytest.mark.parametrize("other", [[1, 2], (1, 2)])
def test_comparing_with_a_list_is_an_error(compare, other):
    with pytest.raises(TypeError, match="asarray"):
        compare(fw.asarray([1, 2]), other)
