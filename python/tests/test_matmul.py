import numpy as np
import pytest

import fusewise as fw
from support import assert_same, counting, host, numpy_dtype

SHAPES = [
    ((3,), (3,)),
    ((3,), (2, 3, 4)),
    ((5, 2, 3), (3,)),
    ((2, 1, 4, 3), (5, 3, 2)),
    ((4, 0), (0, 2)),
    ((0, 3), (3, 2)),
]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_the_operator_is_numpys(left, right, dtype, device):
    a, b = ((counting(*shape) % 5).astype(dtype) for shape in (left, right))
    assert_same(fw.asarray(a, device=device) @ fw.asarray(b, device=device), np.asarray(a @ b))


def test_the_reflected_and_in_place_operators():
    a, b = counting(2, 3), counting(3, 3)
    assert_same(a @ fw.asarray(b), a @ b)
    target = a.copy()
    x = fw.asarray(target)
    x @= b
    np.testing.assert_array_equal(target, a @ b)
    with pytest.raises(ValueError, match=r"shape \(2, 1\), not \(2, 3\)"):
        x @= b[:, :1]


def test_a_fused_layer(device):
    @fw.fuse
    def layer(x, w, bias, gate):
        return fw.silu(fw.matmul(x, w.T, split_k=2) + bias) * gate

    generator = np.random.default_rng(0)
    arrays = [
        generator.standard_normal(shape).astype(numpy_dtype("bfloat16"))
        for shape in ((3, 70, 96), (200, 96), (200,), (3, 70, 200))
    ]
    x, w, bias, gate = (array.astype(np.float64) for array in arrays)
    sums = x @ w.T + bias
    actual = host(layer(*(fw.asarray(array, device=device) for array in arrays)))
    np.testing.assert_allclose(
        actual.astype(np.float64), sums / (1 + np.exp(-sums)) * gate, rtol=2**-8, atol=1e-4
    )


def test_the_linear_combinations(device):
    a, b, source = (
        fw.asarray(np.array(rows, np.int8), device=device)
        for rows in ([[2, 1]], [[3, -3], [1, 1]], [[4, 4]])
    )
    assert_same(
        fw.linear_combination_relu(a @ b, source, 0.25, 0, dtype="float32"),
        np.array([[1.75, 0]], np.float32),
    )
    assert_same(
        fw.linear_combination(a @ b, source, 0.25, 1, rounding="down"), np.array([[5, 2]], np.int8)
    )


def test_bad_options_are_refused():
    x = fw.ones((2, 2))
    with pytest.raises(ValueError, match="split_k is 1000"):
        fw.matmul(x, x, split_k=1000)
    with pytest.raises(TypeError):
        fw.matmul(x, x, path="fastest")


@pytest.mark.parametrize("path", ["library", "automatic"])
def test_a_first_product_can_be_captured_in_a_cuda_graph(gpu, torch, path):
    x = torch.ones((1024, 1024), dtype=torch.bfloat16, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fw.fuse(lambda x: fw.relu(fw.matmul(x, x, path=path) - 1024))(x)
    x.fill_(2)
    graph.replay()
    assert result.unique().tolist() == [3072]
