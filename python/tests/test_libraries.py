"""PyTorch, CuPy and JAX arrays, in and out."""

import numpy as np
import pytest

import fusewise as fw
from support import NUMPY_DTYPES, SMALL_FLOATS, assert_same, counting


@fw.fuse
def sum_and_product(x, y):
    return x + y, x * y


@pytest.mark.parametrize("dtype", NUMPY_DTYPES + SMALL_FLOATS)
def test_torch_tensors_go_in_and_out_without_a_copy(torch, device, dtype):
    source = torch.arange(8).reshape(2, 4).to(getattr(torch, dtype)).to(device).T[1:]
    tensor = fw.asarray(source, copy=False)
    assert_same(tensor, counting(2, 4, dtype=dtype).T[1:])
    back = torch.from_dlpack(tensor)
    assert (back.data_ptr(), back.stride()) == (source.data_ptr(), source.stride())
    assert (back.dtype, back.device) == (source.dtype, source.device)
    assert fw.empty(1, dtype=source.dtype, device=source.device).dtype is tensor.dtype


def test_torch_tensors_are_operands_and_outputs(torch, device):
    source = torch.arange(3.0, device=device)
    expression = source - fw.square(source)
    assert type(expression) is fw.Expr
    assert fw.eval(expression, out=source) is source
    assert source.tolist() == [0, 0, -2]


def test_fuse_returns_tensors_that_torch_allocated(torch, device):
    x = torch.arange(6, dtype=torch.bfloat16, device=device).reshape(2, 3)
    before = fw.memory_in_use(device)
    total, product = sum_and_product(x, fw.asarray(x))
    assert fw.memory_in_use(device) <= before
    assert torch.equal(total, x + x)
    assert torch.equal(product, x * x)
    assert total.untyped_storage().resizable()
    assert fw.fuse(fw.negative, order="keep")(x.T).stride() == (1, 3)
    assert sum_and_product(x[:0], 2.0)[0].shape == (0, 3)


def test_torch_state_that_memory_does_not_hold_is_refused(torch):
    z = torch.tensor([1 + 2j])
    cases = [
        (torch.ones(2, requires_grad=True), "detach"),
        (torch.nn.Parameter(torch.ones(2)), "detach"),
        (z.conj(), "resolve_conj"),
        (z.conj().imag, "resolve_neg"),
    ]
    for tensor, advice in cases:
        fused = [] if tensor.requires_grad else [fw.fuse(fw.negative)]
        for call in (fw.asarray, fw.negative, *fused):
            with pytest.raises(ValueError, match=advice):
                call(tensor)


def test_torch_tensors_without_strided_memory_are_refused(torch):
    for tensor in (torch.ones(2).to_sparse(), torch.ones(2, device="meta")):
        for call in (fw.asarray, fw.fuse(fw.negative)):
            with pytest.raises((BufferError, RuntimeError)):
                call(tensor)


def test_torch_gets_a_copy_of_what_it_cannot_describe(torch):
    for tensor in (fw.asarray([1, 2, 3])[::-1], fw.asarray(np.broadcast_to([3, 2, 1], 3))):
        with pytest.raises(BufferError, match="torch has no"):
            torch.from_dlpack(tensor, copy=False)
        assert torch.from_dlpack(tensor).add_(1).tolist() == [4, 3, 2]
        assert tensor.tolist() == [3, 2, 1]


def test_pinned_cuda_memory_is_on_the_cpu(torch, gpu):
    tensor = fw.asarray(torch.ones(2).pin_memory())
    assert (tensor.device, tensor.tolist()) == (fw.cpu(), [1, 1])


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_cupy_cuda_arrays_go_in_and_out_without_a_copy(cupy, dtype):
    array = counting(3, 4, dtype=dtype)
    source = cupy.asarray(array).T[1:]
    tensor = fw.asarray(source, copy=False)
    assert_same(tensor, array.T[1:])
    back = cupy.from_dlpack(tensor)
    assert (back.data.ptr, back.strides) == (source.data.ptr, source.strides)


def test_cupy_cuda_arrays_with_negative_strides(cupy):
    array = counting(3, 4)
    assert_same(
        cupy.asarray(array)[::-1, ::-2] + fw.asarray(array[0, :2]).to("cuda"),
        array[::-1, ::-2] + array[0, :2],
    )


def test_fuse_returns_cuda_arrays_that_cupy_allocated(cupy):
    array = counting(2, 3, 4).transpose(1, 2, 0)
    x = cupy.asarray(counting(2, 3, 4)).transpose(1, 2, 0)
    total, product = sum_and_product(x, x)
    assert type(total) is cupy.ndarray
    assert isinstance(total.data.mem, cupy.cuda.memory.PooledMemory)
    np.testing.assert_array_equal(product.get(), array * array)
    kept = fw.fuse(fw.negative, order="keep")(x)
    assert kept.strides == x.strides
    np.testing.assert_array_equal(kept.get(), -array)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float32", "complex64", *SMALL_FLOATS])
def test_jax_arrays_go_in_and_out_without_a_copy(jax, device, dtype):
    array = counting(2, 4, dtype=dtype)
    source = jax.device_put(array, jax.devices(device)[0])
    tensor = fw.asarray(source, copy=False)
    assert tensor.address == source.unsafe_buffer_pointer()
    assert tensor.is_read_only
    ours = fw.eval(tensor)
    back = jax.dlpack.from_dlpack(ours)
    assert back.unsafe_buffer_pointer() == ours.address
    np.testing.assert_array_equal(np.asarray(back), array, strict=True)


def test_fuse_returns_jax_arrays(jax, device):
    x = jax.device_put(counting(5), jax.devices(device)[0])
    total, product = sum_and_product(x, 2.0)
    assert isinstance(total, jax.Array)
    assert total.devices() == x.devices()
    assert (total + product).tolist() == [2, 5, 8, 11, 14]
    with pytest.raises(ValueError, match="read-only"):
        sum_and_product(x, 2.0, out=(total, product))
