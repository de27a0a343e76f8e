"""`sliding_window` and the modes of `pad`, with NumPy as the oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.lib.stride_tricks import sliding_window_view

import fusewise as fw
from support import ALL_DTYPES, assert_same, counting, host, numpy_dtype, strided

MODES = ["constant", "edge", "reflect", "wrap"]
shapes = hnp.array_shapes(min_dims=1, max_dims=3, max_side=6)


def integers(shape, dtype="float32"):
    """Small, so that sums are exact in any order."""
    return np.random.default_rng(0).integers(0, 7, shape).astype(numpy_dtype(dtype))


def count_kernels(y):
    return {len(fw.explain(y, target=target).kernels) for target in ("cpu", "cuda:0")}


@given(data=st.data(), shape=shapes, lazily=st.booleans())
def test_windows_are_numpys_with_a_step_and_a_dilation(device, data, shape, lazily):
    array, tensor = data.draw(strided(device, "int16", shape))
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), unique=True))
    spans = [data.draw(st.integers(1, shape[axis])) for axis in axes]
    steps, dilations = ([data.draw(st.integers(1, 3)) for _ in axes] for _ in range(2))
    sizes = [(span - 1) // gap + 1 for span, gap in zip(spans, dilations, strict=True)]
    expected = array
    for axis, size, step, gap in zip(axes, sizes, steps, dilations, strict=True):
        expected = sliding_window_view(expected, (size - 1) * gap + 1, axis)[..., ::gap]
        expected = expected[(slice(None),) * axis + (slice(None, None, step),)]
    windows = fw.sliding_window(+tensor if lazily else tensor, sizes, axes, steps, dilations)
    assert_same(windows, expected)


def test_a_tensors_windows_share_its_memory_and_are_read_only(device):
    x = fw.asarray(counting(3, 4), device=device)
    windows = fw.sliding_window(x, (2, 3))
    x[0, 1] = 9
    assert_same(windows, sliding_window_view(host(x), (2, 3)))
    assert_same(fw.sliding_window(x, (2, 2), (1, 1)), sliding_window_view(host(x), (2, 2), (1, 1)))
    with pytest.raises(ValueError, match="read-only"):
        windows[0, 0] = 0


@given(data=st.data(), shape=shapes, mode=st.sampled_from(MODES), lazily=st.booleans())
def test_padding_is_numpys_at_any_width(device, data, shape, mode, lazily):
    array, tensor = data.draw(strided(device, "int32", shape))
    widths = [data.draw(st.tuples(st.integers(0, 13), st.integers(0, 3))) for _ in shape]
    padded = fw.pad(~tensor if lazily else tensor, widths, mode=mode)
    assert_same(padded, np.pad(~array if lazily else array, widths, mode))


@pytest.mark.parametrize(
    "width", [1, (2,), (1, 2), ((1, 2),), ((1,), (2,)), np.array([[0, 1], [2, 3]])]
)
def test_widths_have_numpys_spellings(width):
    assert_same(fw.pad(counting(2, 3), width), np.pad(counting(2, 3), width))


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_every_dtype_pads_under_a_window(device, dtype):
    array = integers((5, 37), dtype)
    x = fw.asarray(array, device=device)
    results = fw.eval(*(fw.sliding_window(fw.pad(x, 2, mode=mode), 3, 0) for mode in MODES))
    for mode, result in zip(MODES, results, strict=True):
        expected = sliding_window_view(np.pad(integers(array.shape), 2, mode), 3, 0)
        assert_same(result, expected.astype(array.dtype))


def test_repeated_elements_keep_their_bits(device):
    bits = np.uint32([0x7F800001, 0xFFC00002, 0x80000000])
    padded = fw.pad(fw.asarray(bits.view(np.float32), device=device), 2, mode="reflect")
    assert_same(host(padded).view(np.uint32), np.pad(bits, 2, "reflect"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("size", "step"), [(3, 1), (3, 2), (5, 1), (7, 3), (9, 1)])
@pytest.mark.parametrize("axes", [(2, 3), (1, 2)], ids=["channels_first", "channels_last"])
def test_a_depthwise_convolution_is_one_kernel(device, mode, size, step, axes):
    array = integers((2, 16, 19, 24))
    widths = [(size // 2,) * 2 if axis in axes else (0, 0) for axis in range(4)]
    channels = (16, 1, 1) if axes == (2, 3) else (24,)
    weights = integers((*channels, size, size))
    x, w = (fw.asarray(each, device=device) for each in (array, weights))

    windows = fw.sliding_window(fw.pad(x, widths, mode=mode), (size, size), axes, step)
    y = (windows * w).sum((-2, -1))
    every = tuple(slice(None, None, step if axis in axes else 1) for axis in range(4))
    expected = sliding_window_view(np.pad(array, widths, mode), (size, size), axes)[every]
    assert_same(y, (expected * weights).sum((-2, -1)))
    for target in ("cpu", "cuda:0"):
        explanation = fw.explain(y, target=target)
        assert (len(explanation.kernels), explanation.scratch_bytes) == (1, 0)


def test_a_long_loop_over_a_large_array_reads_a_padded_copy():
    signal = integers(10_000)
    y = fw.sliding_window(fw.pad(signal, 100, mode="reflect"), 201).sum(-1)
    assert_same(y, sliding_window_view(np.pad(signal, 100, "reflect"), 201).sum(-1))
    assert len(fw.explain(y).kernels) == 2


def test_many_taps_over_a_large_array_read_a_padded_copy():
    array = integers((8, 200, 200))
    windows = fw.sliding_window(fw.pad(array, ((0, 0), (2, 2), (2, 2))), (5, 5), (1, 2))
    expected = sliding_window_view(np.pad(array, ((0, 0), (2, 2), (2, 2))), (5, 5), (1, 2))
    assert_same(windows.sum((-2, -1)), expected.sum((-2, -1)))
    assert len(fw.explain(windows.sum((-2, -1))).kernels) == 2


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float64"])
@pytest.mark.parametrize("reduce", ["max", "mean", "argmax"])
def test_pooling_is_one_kernel(device, dtype, reduce):
    array = integers((3, 40, 70), dtype)

    def pool(x):
        padded = fw.pad(x.astype("float32"), ((0, 0), (1, 1), (1, 1)), -1)
        return getattr(fw, reduce)(fw.sliding_window(padded, (4, 4), (1, 2), 2), (-2, -1))

    padded = np.pad(array.astype(np.float32), ((0, 0), (1, 1), (1, 1)), constant_values=-1)
    windows = sliding_window_view(padded, (4, 4), (1, 2))[:, ::2, ::2].reshape(3, 20, 35, 16)
    x = fw.asarray(array, device=device)
    assert_same(fw.fuse(pool)(x), getattr(windows, reduce)(-1))
    # A conversion that rounds is stored first.
    assert count_kernels(pool(x)) == {2 if dtype == "float64" else 1}


@pytest.mark.parametrize("size", [4, 31, 200])
def test_a_filter_has_the_bits_of_the_sum_of_stored_windows(device, size):
    signal, taps = (np.random.default_rng(1).normal(size=n).astype("f4") for n in (3000, size))
    x, w = (fw.asarray(each, device=device) for each in (signal, taps))
    stored = fw.asarray(sliding_window_view(signal, size).copy(), device=device)
    y = (fw.sliding_window(x, size) * w).sum(-1)
    assert_same(y, host((stored * w).sum(-1)))
    assert count_kernels(y) == {1}


def test_a_local_variance_is_one_kernel(device):
    array = integers((40, 50))
    windows = fw.sliding_window(fw.pad(fw.asarray(array, device=device), 2, mode="edge"), (5, 5))
    expected = sliding_window_view(np.pad(array, 2, "edge"), (5, 5)).var((-2, -1), np.float64)
    np.testing.assert_allclose(host(windows.var((-2, -1))), expected, rtol=1e-7)
    assert count_kernels(windows.var((-2, -1))) == {1}


def test_a_filter_may_overwrite_its_input(device):
    array = integers((30, 50))
    x = fw.asarray(array, device=device, copy=True)
    fw.eval(fw.sliding_window(fw.pad(x, 1, mode="wrap"), (3, 3)).sum((-2, -1)), out=x)
    assert_same(x, sliding_window_view(np.pad(array, 1, "wrap"), (3, 3)).sum((-2, -1)))


def test_windows_and_borders_around_products(device):
    array, weights = integers((20, 24)), integers((9, 24))
    x, w = (fw.asarray(each, device=device) for each in (array, weights))
    patches = sliding_window_view(np.pad(array, 1, "edge"), (3, 3)).reshape(-1, 9)
    assert_same(
        fw.sliding_window(fw.pad(x, 1, mode="edge"), (3, 3)).reshape(-1, 9) @ w, patches @ weights
    )
    sums = array @ weights.T
    assert_same(fw.sliding_window(x @ w.T, 3, 1).max(-1), sliding_window_view(sums, 3, 1).max(-1))
    border = fw.pad(x[1:-1, :7], 1, mode="wrap")
    assert_same(x @ w.T + border, sums + np.pad(array[1:-1, :7], 1, "wrap"))


def test_a_huge_width_costs_only_what_is_read(device):
    x = fw.asarray(np.int32([1, 2, 3]), device=device)
    assert_same(fw.pad(x, 3 * 2**40, mode="wrap")[-4:], np.int32([3, 1, 2, 3]))
    assert_same(fw.pad(x, 2**40, mode="reflect")[:5], np.int32([1, 2, 3, 2, 1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fw.sliding_window(x, 2), "one size for each of 2 axes"),
        (lambda x: fw.sliding_window(x, 4, 0), "size 4 .* axis 0 of shape"),
        (lambda x: fw.sliding_window(x, 2, 0, dilation=2**62), "does not fit"),
        (lambda x: fw.sliding_window(x, 0, 0), "positive"),
        (lambda x: fw.sliding_window(x, 2, 0, step=-1), "positive"),
        (lambda x: fw.sliding_window(x, (2, 2), step=(1, 1, 1)), "one number or 2"),
        (lambda x: fw.pad(x, (1, 2, 3)), "before, after"),
        (lambda x: fw.pad(x, -1, mode="edge"), "negative"),
        (lambda x: fw.pad(x, 1, 5, mode="edge"), "only the constant mode takes a value"),
        (lambda x: fw.pad(x[:0], 1, mode="wrap"), "axis 0 .* is empty"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(fw.empty((3, 4)))


@pytest.mark.parametrize("seed", range(24))
def test_formulas_with_different_borders_meet_in_one_sum(device, seed):
    rng = np.random.default_rng(seed)
    dtype = ["float32", "float16", "int32", "complex64"][seed % 4]
    shape = rng.integers(3, 40, rng.integers(1, 4))
    array = rng.integers(-3, 4, shape).astype(dtype)
    starts, values = rng.integers(0, 3, (4, len(shape))), rng.integers(0, 3, 4).tolist()

    def formula(xp, pad, x):
        inner = x[(slice(1, -1),) * x.ndim]
        shared = inner * inner - x[(slice(2, None),) * x.ndim]
        terms = [inner, shared * 2, shared * inner[..., :1], xp.where(inner == 0, shared, 1)]
        widths = [[(int(n), 2 - int(n)) for n in start] for start in starts]
        return sum(map(pad, terms, widths, values), x)

    expected = formula(np, lambda x, widths, c: np.pad(x, widths, constant_values=c), array)
    assert_same(formula(fw, fw.pad, fw.asarray(array, device=device)), expected)
