"""Work on many tensors in one call: the same bits as apart, in few launches."""

import numpy as np
import pytest

import adamw
import fusewise as fw
from support import assert_same, host

# Empty, smaller than a vector, with tails, and of many blocks.
SIZES = [0, 1, 3, 70_001, *range(2, 1500, 5)]


def noise(shapes, seed=0, dtype=np.float32):
    random = np.random.default_rng(seed)
    return [np.asarray(random.standard_normal(shape), dtype) for shape in shapes]


def on(device, arrays):
    return [fw.asarray(x, device=device, copy=True) for x in arrays]


def assert_all_same(results, expected):
    for result, array in zip(results, expected, strict=True):
        assert_same(result, array)


def launches(exprs, **options):
    return len(fw.explain(exprs, target="cuda", **options).kernels)


def test_hundreds_of_tensors_each_with_its_own_scalar(device):
    xs, ys = noise(SIZES), noise(SIZES, seed=1)

    def formula(xs, ys):
        return [x * (i + 0.5) - y for i, (x, y) in enumerate(zip(xs, ys, strict=True))]

    exprs = formula(on(device, xs), on(device, ys))
    assert_all_same(fw.eval(exprs), formula(xs, ys))
    assert launches(exprs) <= 4


@pytest.mark.parametrize("count", [2, 13, 50, 129, 1000])
def test_tensors_of_one_size_are_updated_in_place(device, count):
    xs = noise([40] * count)
    tensors = on(device, xs)
    fw.eval([x * x + 1 for x in tensors], out=tensors)
    assert_all_same(tensors, [x * x + 1 for x in xs])


def test_dtypes_alignments_and_layouts_may_differ(device):
    views = [lambda x: x, lambda x: x[1:, 1:], lambda x: x.T, lambda x: x[::-1, ::2]]
    shapes = [(rows, 2 * rows + 2) for rows in range(2, 42)]
    xs = noise(shapes) + noise(shapes, dtype=np.float64)

    def formula(arrays):
        return [views[i % 4](x) * 3 + 1 for i, x in enumerate(arrays)]

    exprs = formula(on(device, xs))
    assert_all_same(fw.eval(exprs), formula(xs))
    assert launches(exprs) < len(exprs) / 2


def test_neighbours_in_one_buffer_are_left_alone(device):
    (flat,) = noise([6000])
    (tensor,) = on(device, [flat])
    parts = [slice(i * 100 + i % 3, i * 100 + i + 5) for i in range(60)]
    fw.eval([-tensor[part] for part in parts], out=[tensor[part] for part in parts])
    for part in parts:
        flat[part] *= -1
    assert_same(tensor, flat)


def test_every_input_is_read_before_any_output_is_written(device):
    xs = noise([500] * 150)
    tensors = on(device, xs)
    fw.eval([x + 1 for x in tensors], out=tensors[1:] + tensors[:1])
    assert_all_same(tensors, [x + 1 for x in xs[-1:] + xs[:-1]])


def test_sums_have_the_bits_of_separate_calls(device):
    xs = noise([*SIZES, 300_000, 300_001, 1 << 21, (1 << 21) + 40])
    exprs = [fw.sum(x * x) for x in on(device, xs)]
    together = fw.eval(exprs)
    assert_all_same(together, [host(fw.sum(x * x)) for x in on("cpu", xs)])
    exact = [np.square(x, dtype=np.float64).sum() for x in xs]
    np.testing.assert_allclose(list(map(float, together)), exact, rtol=1e-6)
    assert launches(exprs) < len(exprs) / 10


@pytest.mark.parametrize(
    "function",
    [fw.softmax, lambda x: fw.argmax(x, 1), lambda x: fw.sum(x, 0)],
    ids=["softmax", "argmax", "columns"],
)
def test_row_programs_have_the_bits_of_separate_calls(device, function):
    """Each power of two along the reduced axis is another layout class, so these span few."""
    xs = noise([(rows, 4 * rows) for rows in range(33, 71)])
    exprs = list(map(function, on(device, xs)))
    assert_all_same(fw.eval(exprs), [host(function(x)) for x in on("cpu", xs)])
    assert launches(exprs) < len(exprs) / 3


def test_takes_and_puts_each_reach_their_own_tensor(device):
    xs = noise([(rows, 64) for rows in range(4, 104)])
    tensors, (row,) = on(device, xs), on(device, [np.array(-2)])
    assert_all_same(fw.eval([fw.take(x, row, 0) for x in tensors]), [x[-2] for x in xs])
    puts = [fw.put(x, row, float(i), 0) for i, x in enumerate(tensors)]
    assert launches(puts, out=tensors) <= 2
    fw.eval(puts, out=tensors)
    for i, x in enumerate(xs):
        x[-2] = i
    assert_all_same(tensors, xs)


def test_random_fills_keep_their_own_seeds(device):
    def fills(where):
        return [fw.random.uniform((100 + i,), seed=i, device=where) for i in range(40)]

    assert_all_same(fw.eval(fills(device)), list(map(host, fills("cpu"))))


@fw.fuse
def clipped_step(weights, gradients, rate):
    squares = [fw.sum(fw.reshape(g * g, -1)) for g in gradients]
    scale = rate / fw.maximum(fw.sqrt(fw.sum(fw.stack(squares))), 1)
    return [w - scale * g for w, g in zip(weights, gradients, strict=True)]


def test_a_fused_function_steps_new_tensors_by_their_global_norm(device):
    for seed, rate in enumerate([100.0, 300.0]):
        ws, gs = noise(SIZES, seed), noise(SIZES, seed + 2)
        weights = on(device, ws)
        clipped_step(weights, on(device, gs), rate, out=weights)
        w, g = np.concatenate(ws, dtype=float), np.concatenate(gs, dtype=float)
        actual = np.concatenate(list(map(host, weights)))
        np.testing.assert_allclose(actual, w - rate * g / np.linalg.norm(g), rtol=0, atol=2e-6)


def test_adamw_over_a_transformers_300_tensors_takes_few_launches_and_no_copies():
    width = 256
    matrices = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    shapes = [*matrices, *(shape[1:] for shape in matrices), *[(width,)] * 4] * 25
    *state, gradients = ([fw.empty(shape) for shape in shapes] for _ in range(4))
    exprs = adamw.update.__wrapped__(*state, gradients, 0.1, 1.0, adamw.Settings())
    report = fw.explain(exprs, out=state, target="cuda")
    assert len(report.kernels) <= 12
    size = 4 * sum(g.size for g in gradients)
    traffic = sum(kernel.bytes_read + kernel.bytes_written for kernel in report.kernels)
    assert traffic == pytest.approx(8 * size, rel=0.01)
