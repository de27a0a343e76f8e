"""Formulas that are large enough for the planner to share, hoist, transpose or join their work.

None of that may change a bit, so NumPy's float arithmetic and the documented order are the oracle.
"""

import numpy as np
import pytest

import fusewise as fw
from support import assert_same, host


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape, dtype=dtype)


def pairwise(x, *axes):
    """Sums the longest axis first, and keeps the axes."""
    for axis in sorted(axes, key=lambda axis: (x.shape[axis], axis), reverse=True):
        x = np.moveaxis(x, axis, 0)
        while len(x) > 1:
            x = np.concatenate([x[:-1:2] + x[1::2], x[len(x) // 2 * 2 :]])
        x = np.moveaxis(x, 0, axis)
    return x


def total(x, *axes):
    if isinstance(x, np.ndarray):
        return pairwise(x, *axes)
    return fw.sum(x, axes, keepdims=True)


def check(formula, device, *arrays):
    """Through `fuse`, where slices are views in the graph, and `eval`, where they are tensors."""
    tensors = [fw.asarray(array, device=device) for array in arrays]
    expected = formula(*arrays)
    for results in (fw.fuse(formula)(*tensors), fw.eval(formula(*tensors))):
        for actual, truth in zip(results, expected, strict=True):
            assert_same(actual, truth)


def kernels_on_a_gpu(formula, *shapes):
    return fw.explain(*formula(*map(fw.empty, shapes)), target="cuda:0").kernels


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((9, 28, 28), (1, 2)),
        ((5, 13, 15), (1, 2)),
        ((3, 12, 56, 60), (1, 2, 3)),
        ((2, 110, 120), (1, 2)),
        ((3, 16, 32), (1, 2)),
        ((3, 128, 5, 128), (1, 3)),
        ((4, 14, 14, 48), (1, 2)),
        ((70, 6, 7, 7), (0, 2, 3)),
        ((2, 900, 1000), (1, 2)),
    ],
)
def test_several_axes_are_reduced_and_broadcast_back(device, shape, axes):
    def formula(x, weights):
        centred = x - total(x, *axes) * 0.001
        return centred * weights / total(centred * centred, *axes), total(x * weights, *axes)

    check(formula, device, normal(*shape), normal(*shape[1:-1], 1))


def test_tiles_take_one_kernel_on_a_gpu():
    def formula(x):
        return (x / fw.max(abs(x), (1, 3), keepdims=True),)

    assert len(kernels_on_a_gpu(formula, (8, 128, 8, 128))) == 1


def both_axes(x, gradient):
    normed = x / total(x * x, x.ndim - 1)
    columns = range(x.ndim - 1)
    return (
        gradient - normed * total(gradient * normed, x.ndim - 1),
        total(gradient * normed, *columns),
        total(gradient, *columns),
    )


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2053, 4096), "float32"),
        ((8400, 1001), "float32"),
        ((3, 28001, 100), "float32"),
        ((4099, 2048), "float64"),
        ((2050, 8192), "float32"),
        ((131, 4100), "float32"),
        ((9001, 65), "float64"),
        ((5, 333, 400), "float32"),
    ],
)
def test_rows_and_columns_are_summed_together(device, shape, dtype):
    x = normal(*shape, dtype=dtype)
    check(both_axes, device, x, np.ascontiguousarray(x[::-1]))


def test_rows_and_columns_may_be_summed_in_place(device):
    arrays = [normal(4100, 2048), normal(4100, 2048)[::-1].copy()]
    x, gradient = (fw.asarray(array, device=device, copy=True) for array in arrays)
    sums = [fw.empty((1, 2048), device=device) for _ in range(2)]
    fw.eval(*both_axes(x, gradient), out=(gradient, *sums))
    for actual, truth in zip((gradient, *sums), both_axes(*arrays), strict=True):
        assert_same(actual, truth)


@pytest.mark.parametrize("shape", [(1030, 768), (8192, 2048)])
def test_rows_and_columns_are_read_once_on_the_cpu(shape):
    x, gradient = fw.empty(shape), fw.empty(shape)
    kernels = fw.explain(both_axes(x, gradient)).kernels
    assert sum(kernel.bytes_read for kernel in kernels) < 1.2 * 2 * x.size * 4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_norms_gradients_have_the_same_bits_together_and_alone(device, dtype):
    rows = normal(1501, 384)
    rows[700] *= 2.0**70  # Its squares overflow, so its batch takes the fallback.
    arrays = rows, normal(384), normal(384), normal(1501, 384)[::-1]
    x, w, b, g = (fw.eval(fw.asarray(a, device=device).astype(dtype)) for a in arrays)
    normed = fw.eval(fw.layer_norm(x.astype("float32"), 384))
    together = fw.eval(fw.vjp(fw.layer_norm(x, 384, w, b), (x, w, b), g))
    alone = fw.vjp(fw.layer_norm(x, 384, w, b), x, g), fw.sum(normed * g, 0), fw.sum(g, 0)
    for found, expected in zip(together, alone, strict=True):
        assert_same(found, host(fw.eval(expected.astype(dtype))))


def test_columns_are_summed_beside_other_work_on_their_rows(device):
    x = fw.asarray(normal(1100, 512), device=device)
    centred = x - fw.mean(x, -1, keepdims=True)
    results = fw.cumulative_sum(centred, axis=-1), fw.argmax(x, -1), centred.sum(0), centred.T * 2
    for found, result in zip(fw.eval(results), results, strict=True):
        assert_same(found, host(fw.eval(result)))


def test_rows_and_columns_are_read_once_on_a_gpu():
    kernels = kernels_on_a_gpu(both_axes, (8192, 2048), (8192, 2048))
    assert sum(kernel.bytes_read for kernel in kernels) < 1.2 * 2 * 8192 * 2048 * 4


@pytest.mark.parametrize(
    ("n", "m", "d"), [(1501, 1000, 3), (5003, 64, 32), (9001, 50, 11), (203, 207, 130)]
)
def test_all_pairs(device, n, m, d):
    def formula(a, b):
        offsets = a[:, None] - b
        squares = total(offsets * offsets, 2)
        return total(squares, 1), total(offsets / (squares + 1), 1)

    check(formula, device, normal(n, d), normal(m, d))


def test_pairs_of_points_are_not_stored(device):
    points = fw.empty((4200, 3), device=device)
    squares = fw.sum((points[:, None] - points) ** 2, -1)
    assert fw.explain(fw.min(squares, 1)).scratch_bytes < 100_000
    shifted = fw.sum(fw.softmax(-squares, 1)[..., None] * points, 1)
    assert fw.explain(shifted).scratch_bytes < 200_000


@pytest.mark.parametrize("shape", [(2051, 2100), (302, 259)])
def test_stencils(device, shape):
    def formula(u):
        rows = u[:-2] + 2 * u[1:-1] + u[2:]
        blurred = rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]
        return blurred, u[:-2, 1:-1] - u[2:, 1:-1] * u[1:-1, 2:]

    check(formula, device, normal(*shape))


def test_a_cpu_stores_the_input_of_a_stencil_sooner_than_a_gpu(device):
    def formula(u):
        rows = sum((i + 0.5) * u[i : i - 5] for i in range(5))
        return (sum((i + 1.5) * rows[:, i : i - 5] for i in range(5)),)

    check(formula, device, normal(302, 259))
    blurred = formula(fw.empty((302, 259)))
    assert len(fw.explain(*blurred, target="cpu").kernels) == 2
    assert len(fw.explain(*blurred, target="cuda:0").kernels) == 1


def test_a_stencil_may_overwrite_its_input(device):
    array = normal(2051, 2100)
    u = fw.asarray(array, device=device, copy=True)
    fw.eval(u[:-2] + u[2:] * u[1:-1], out=u[1:-1])
    array[1:-1] = array[:-2] + array[2:] * array[1:-1]
    assert_same(u, array)


def test_a_costly_function_of_one_axis_is_computed_once(device):
    x = fw.asarray(normal(3000, 2000), device=device)
    window = fw.cos(x[0])
    assert len(fw.explain(x * window).kernels) == 2
    assert_same(x * window, normal(3000, 2000) * np.asarray(fw.eval(window).to("cpu")))


def test_a_gather_that_is_broadcast_is_made_once(device):
    array, rows = normal(4000, 2000), np.arange(2000)[None] * 2
    x, indices = fw.asarray(array, device=device), fw.asarray(rows, device=device)
    centred = x - fw.take_along_axis(x, indices, 0)
    assert len(fw.explain(centred).kernels) == 2
    assert_same(centred, array - np.take_along_axis(array, rows, 0))


def test_a_join_of_broadcast_axes_needs_no_copy(device):
    def formula(fine, coarse):
        scaled = fine.reshape(6, 10, 7, 12) * coarse[:, None, :, None]
        return scaled.reshape(60, 84) + fine * 2, total(scaled.reshape(60, 84) - fine, 1)

    check(formula, device, normal(60, 84), normal(6, 7))
    assert len(kernels_on_a_gpu(lambda *x: formula(*x)[:1], (60, 84), (6, 7))) == 1


@pytest.mark.parametrize("length", [33, 197, 300, 1000])
def test_many_short_rows(device, length):
    def formula(x):
        return x / total(x * x, 1), total(x, 1)

    check(formula, device, normal(2**21 // length + 1, length))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize(("start", "width"), [(0, 256), (0, 77), (4, 64), (1, 128), (0, 6)])
def test_whole_rows_are_taken_and_put(device, dtype, start, width):
    whole = (10 * normal(50, start + width)).astype(dtype)
    indices = np.array([3, -1, 50, 7, 3, -51, 0])
    is_valid = (indices >= -50) & (indices < 50)
    array, tensor = whole[:, start:], fw.asarray(whole, device=device, copy=True)[:, start:]
    on_device = fw.asarray(indices, device=device)

    taken = np.where(is_valid[:, None], array[indices % 50], 0).astype(dtype)
    assert_same(fw.take(tensor, on_device, axis=0, mode="fill"), taken)
    assert_same(fw.max(fw.take(tensor, on_device, axis=0, mode="fill"), 0), taken.max(0))
    assert_same(fw.max(fw.take(tensor, on_device, axis=0, mode="fill"), 1), taken.max(1))

    values = np.ascontiguousarray(array[10:17])
    put = fw.put(tensor, on_device, fw.asarray(values, device=device), axis=0, mode="drop")
    fw.eval(put, out=tensor)
    array[indices[is_valid]] = values[is_valid]
    assert_same(tensor, array)


@pytest.mark.parametrize(("bag", "width"), [(21, 67), (200, 64)])
def test_bags_of_rows_are_summed_in_vectors(device, bag, width):
    table, ids = normal(500, width), np.random.default_rng(0).integers(500, size=(301, bag))
    on_device = fw.asarray(table, device=device), fw.asarray(ids, device=device)
    sums = fw.sum(fw.take(*on_device, axis=0), 1, keepdims=True)
    assert_same(sums, pairwise(table[ids], 1))
    assert "is_across 1" in fw.explain(sums, target="cuda:0").kernels[-1].skeleton


def test_extreme_values_among_ordinary_ones(device):
    """A GPU thread that meets one computes all its lanes again."""
    x, y = normal(64, 1024), normal(64, 1)
    x[::3, ::37], x[1::5, 5::41], x[2, ::2], y[7], y[9] = 1e-42, np.inf, 0, 1e-40, 0
    with np.errstate(all="ignore"):
        check(lambda x, y: (x / y, total(x / y, 1), (x / y).T * 1), device, x, y)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("length", [9, 17, 49, 75, 1027])
def test_the_end_of_a_row_is_updated_once(device, dtype, length):
    """A CPU's last vector overlaps the one before it, whose inputs may be overwritten by then."""
    array = (10 * normal(5, length + 1, 2)).astype(dtype)
    x = fw.asarray(array, device=device, copy=True)
    fw.eval(x[:, 1:] + 1, out=x[:, 1:])
    array[:, 1:] += 1
    fw.eval(x[:, 1:, 1] + 1, x[:, 1:, 1] * 2, out=(x[:, 1:, 0], x[:, 1:, 1]))
    array[:, 1:, 0], array[:, 1:, 1] = array[:, 1:, 1] + 1, array[:, 1:, 1] * 2
    assert_same(x, array)


def test_a_stencil_in_another_order_transposes_only_its_result(device):
    def formula(u):
        return (u[1:-1, 1:-1] * 3 + u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2],)

    u = normal(1201, 1100).T
    check(formula, device, u)
    kernels = fw.explain(*formula(fw.asarray(u)), target="cuda:0").kernels
    assert [kernel.skeleton.partition(",")[0] for kernel in kernels] == ["sweep", "tiles"]


def test_rows_in_another_order_are_reduced_apart_from_their_elements(device):
    def formula(x):
        scales = total(x * x, 0) + 1
        return x / scales, scales

    x = normal(700, 900).T
    check(formula, device, x)
    kernels = fw.explain(*formula(fw.asarray(x)), target="cuda:0").kernels
    assert any(kernel.skeleton.startswith("tiles") for kernel in kernels)


@pytest.mark.parametrize("axis", [1, 2])
def test_small_planes_with_operands_of_their_own(device, axis):
    def formula(x, scale, shift):
        y = x * scale + shift
        sums = total(y, axis)
        return y * total(y * sums, axis), sums - scale

    check(formula, device, normal(701, 7, 13), normal(701, 1, 1), normal(7, 13))
