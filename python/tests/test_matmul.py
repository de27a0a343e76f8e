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
    with pytest.raises(ValueError, match="The choices are"):
        fw.matmul(x, x, path="fastest")


@pytest.mark.parametrize(
    ("path", "precision"), [("library", "reproducible"), ("automatic", "portable")]
)
def test_a_first_product_can_be_captured_in_a_cuda_graph(gpu, torch, path, precision):
    x = torch.ones((1024, 1024), dtype=torch.bfloat16, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fw.fuse(lambda x: fw.relu(fw.matmul(x, x, path=path) - 1024), precision=precision)(
            x
        )
    x.fill_(2)
    graph.replay()
    assert result.unique().tolist() == [3072]


def test_a_fused_function_has_portable_bits(device):
    generator = np.random.default_rng(1)
    x, w = (generator.standard_normal(shape).astype(np.float16) for shape in ((9, 200), (200, 70)))
    layer = fw.fuse(lambda x, w: (x @ w).astype(fw.float32), precision="portable")
    whole = host(layer(fw.asarray(x, device=device), fw.asarray(w, device=device)))
    np.testing.assert_array_equal(whole[4:5], layer(x[4:5], w))
    np.testing.assert_allclose(whole, x.astype(np.float64) @ w.astype(np.float64), atol=1e-4)
    with pytest.raises(ValueError, match=r"tf32 .* cannot be portable"):
        fw.eval(fw.matmul(x.astype(np.float32), w, tf32=True), precision="portable")


def test_packed_weights_are_saved_and_multiplied_in_place(device, tmp_path):
    generator = np.random.default_rng(2)
    levels = generator.integers(-8, 8, (48, 256), dtype=np.int8)
    scales = generator.integers(1, 4, (48, 2)).astype(np.float32)
    x = generator.integers(-3, 4, (2, 256)).astype(np.float32)
    fw.save_npy(tmp_path / "w.npy", fw.eval(fw.bitcast(fw.astype(levels, fw.int4), fw.uint8)))
    packed = np.load(tmp_path / "w.npy")
    np.testing.assert_array_equal(
        packed, (levels[:, ::2] & 15 | levels[:, 1::2] << 4).view(np.uint8)
    )

    def layer(x, packed, scales):
        groups = fw.bitcast(packed, fw.int4).reshape(48, -1, 128).astype(fw.float32)
        return x @ (groups * scales[..., None]).reshape(48, 256).T

    arguments = [fw.asarray(each, device=device) for each in (x, packed, scales)]
    assert fw.explain(layer(*arguments)).scratch_bytes == 0
    assert_same(fw.fuse(layer)(*arguments), x @ (levels * scales.repeat(128, axis=1)).T)


def test_scaled_blocks(device):
    generator = np.random.default_rng(3)
    a, b = (generator.integers(-9, 9, shape, dtype=np.int8) for shape in ((5, 300), (300, 130)))
    of_a, of_b = (generator.integers(1, 4, shape).astype(np.float32) for shape in ((5, 3), (3, 2)))
    left = a * of_a.repeat(128, axis=1)[:, :300]
    right = b * of_b.repeat(128, axis=0).repeat(128, axis=1)[:300, :130]
    arguments = [fw.asarray(each, device=device) for each in (a, b, of_a, of_b)]
    assert_same(fw.scaled_matmul(*arguments), left @ right)
    with pytest.raises(ValueError, match=r"b_scales has shape \(2, 3\)"):
        fw.scaled_matmul(a, b, of_a, of_b.T)


def test_a_product_or_an_operand_that_must_be_stored_is_stored_once(device):
    generator = np.random.default_rng(4)
    x, w = (generator.integers(-2, 3, shape).astype(np.float32) for shape in ((300, 64), (64, 500)))
    labels = generator.integers(0, 500, (300, 1))
    y = fw.asarray(x, device=device) @ fw.asarray(w, device=device)
    chosen = fw.take_along_axis(y, fw.asarray(labels, device=device), axis=1)
    margin = fw.max(y, axis=1, keepdims=True) - chosen
    assert fw.explain(margin).scratch_bytes < 1.1 * y.size * 4
    assert_same(margin, (x @ w).max(1, keepdims=True) - np.take_along_axis(x @ w, labels, axis=1))

    # Eight nibbles to a word, unpacked by shifts.
    words = generator.integers(0, 2**31, (96, 8), dtype=np.int32)
    shifts = np.arange(0, 32, 4, dtype=np.int32)
    levels = fw.asarray(words, device=device)[..., None] >> fw.asarray(shifts, device=device) & 15
    weights = (levels.astype(fw.float16) - 8).reshape(96, 64)
    product = (fw.asarray(x.astype(np.float16), device=device) @ weights.T).astype(fw.float32)
    assert fw.explain(product).scratch_bytes <= weights.size * 2
    assert_same(product, x @ ((words[..., None] >> shifts & 15) - 8).reshape(96, 64).T.astype("f4"))
