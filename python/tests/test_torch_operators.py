"""The back end's rules for ATen operators, against eager mode."""

import functools
import math
import subprocess
import sys
from pathlib import Path

import pytest

import fusewise as fw

torch = pytest.importorskip("torch")
F, aten = torch.nn.functional, torch.ops.aten

NAN, INF = math.nan, math.inf
SPECIAL = [NAN, -INF, -7.5, -2.0, -0.0, 0.0, 0.5, 3.0, INF]


def compiled(function, graphs, fullgraph=True, **options):
    from fusewise.torch._backend import compile_graph

    def backend(module, inputs):
        compilation, run = compile_graph(module, inputs, "default", {})
        graphs.extend(compilation.passes)
        return run

    torch._dynamo.reset()
    return torch.compile(function, backend=backend, fullgraph=fullgraph, **options)


def assert_all_in_fusewise(graphs):
    assert graphs
    assert all(graph.regions for graph in graphs)
    assert [pair for graph in graphs for pair in graph.fallbacks.items()] == []


def check(function, *args, exact=True):
    """Compares a list of results with eager mode's on the CPU. An exact 0 has the same sign."""
    graphs = []
    actual = [y.cpu() for y in compiled(function, graphs, dynamic=False)(*args)]
    expected = function(*(x.cpu() for x in args))
    assert_all_in_fusewise(graphs)
    tolerance = {"rtol": 0, "atol": 0} if exact else {}
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    for position, (a, e) in enumerate(zip(actual, expected, strict=True)):
        if exact and e.is_floating_point():
            assert ((a.signbit() == e.signbit()) | e.isnan()).all(), position


@pytest.fixture
def tensor(device):
    torch.manual_seed(0)
    return functools.partial(torch.tensor, device=device)


@pytest.fixture
def randn(device):
    torch.manual_seed(0)
    return functools.partial(torch.randn, device=device)


def test_promotion(tensor):
    def mix(small, large, half, wide, truths):
        return [
            small + large[0],
            small * wide,
            half + wide,
            half[0] + wide,
            large / 2,
            large.sqrt(),
            large == 16777216.0,
            small < large,
            truths + truths,
            truths * 2,
            torch.where(truths, half, wide),
            torch.cat([small, half]),
            small.sum(),
        ]

    small, large = tensor([1, 100, -128], dtype=torch.int8), tensor([4, 16777217, 0])
    half, wide = tensor([1.5, -2, 300], dtype=torch.bfloat16), tensor(0.25, dtype=torch.float64)
    check(mix, small, large, half, wide, tensor([True, False, True]))


def test_scalars_wrap_into_integer_dtypes(tensor):
    x = tensor([0, 5, 200, 255], dtype=torch.uint8)
    check(lambda x: [x + -1, x * 257, 3 - x, x & -2, x - 300], x)


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_division(tensor, dtype):
    def divide(x, y):
        return [x // y, x % y, x.fmod(y), torch.div(x, y, rounding_mode="trunc")]

    values = tensor(SPECIAL if dtype == "float32" else [-7, -2, -1, 1, 3, 2**62 + 1])
    # The sign of a remainder of 0 differs between torch's own kernels.
    check(divide, values[:, None], values, exact=dtype == "int64")


def test_special_values(tensor):
    def functions(x):
        return [
            x.sign(),
            (-x).abs(),
            x[1:].signbit(),
            x[:, None].copysign(x),
            x.clamp(1, -1),
            x.clamp(min=x.new_tensor(1.0)),
            x.masked_fill(x > 0, -INF),
            aten.threshold_backward(torch.ones_like(x), x, 0),
            x.bool(),
            (x**0.5).isnan(),
        ]

    check(functions, tensor(SPECIAL))


def test_the_sign_of_a_nan_is_read(tensor):
    x = tensor([-1, 0x7FC00000], dtype=torch.int32).view(torch.float32)
    check(lambda x: [x.signbit(), torch.ones_like(x).copysign(x)], x)


def test_casts(tensor):
    def casts(x, z):
        return [
            x.long(),
            x.to(torch.int8),
            x.byte(),
            (x * 3).char(),
            x.half(),
            z.bool(),
            (x * 99).int().char(),
        ]

    check(casts, tensor([-100.9, -0.5, 0.0, 1.0001, 127.5]), tensor([0j, 1j, 2 + 0j]))


def test_ties_and_nans_in_orderings(tensor):
    def orderings(x):
        return [
            *x.sort(stable=True),
            *x.sort(stable=True, descending=True),
            x.topk(3).values,
            x.argmax(1),
            x.argmin(),
            *x.max(1),
            *x.cummax(1),
            *x.cummin(1),
        ]

    check(orderings, tensor([[2, NAN, 2, -1, NAN, INF], [3, 1, 3, 1, 3, -INF]]))


def test_tensors_without_axes_or_elements(tensor, randn):
    def reduce(x, empty, index):
        return [
            x.sum(0),
            x.amax(-1, keepdim=True),
            x.cumsum(0),
            x.softmax(0),
            *x.sort(),
            x.gather(0, index),
            x.scatter_add(0, index, x),
            empty.sum(0),
            empty.mean(0),
            empty.prod(),
            empty.logsumexp(0),
            empty.softmax(0),
            empty.T @ empty,
            torch.cat([empty.flatten(), empty, x.expand(1, 3)]),
        ]

    check(reduce, tensor(1.5), randn(0, 3), tensor(0))


READS_AND_WRITES = {
    "embedding": lambda x, i: F.embedding(i, x),
    "gather": lambda x, i: x.gather(0, i[:, None]),
    "index_select": lambda x, i: x.index_select(0, i),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "scatter": lambda x, i: x.scatter(0, i[:, None], 1.0),
    "nll_loss": lambda x, i: F.nll_loss(x[:2], i),
    "subscript": lambda x, i: x[i, i],
    "index_put": lambda x, i: x.index_put((i * 0, i), x[0, 0], accumulate=True),
}


@pytest.mark.parametrize("name", READS_AND_WRITES)
def test_an_index_out_of_range_raises(device, tensor, randn, name):
    function, x, graphs = READS_AND_WRITES[name], randn(3, 3), []
    run = compiled(function, graphs)
    counts_from_the_end = name in ("subscript", "index_put")
    valid = tensor([0, -1 if counts_from_the_end else 2])
    torch.testing.assert_close(run(x, valid), function(x, valid))
    assert_all_in_fusewise(graphs)
    for index in (3, -4 if counts_from_the_end else -1):
        with pytest.raises(IndexError, match=f"index {index} is out of range .* extent 3"):  # noqa: PT012 (On a GPU the wait raises it.)
            run(x, tensor([0, index]))
            fw.synchronize(device)


def test_subscripts(tensor, randn):
    def subscripts(x, i, j, mask):
        written, masked, added = x.clone(), x.clone(), x.clone()
        written[i, :, j] = x[0, :, 0]
        masked[:, mask] = x[0, 0]
        added[:, 1::2] += 1
        return [x[i, :, j], x[:, i[:, None], j], written, masked, added]

    check(subscripts, randn(3, 4, 5), tensor([2, -2]), tensor([-1, 0]), tensor([1, 0, 0, 1]) > 0)


@pytest.mark.parametrize("size", [3, 6])
def test_max_pooling_picks_eagers_element(tensor, size):
    x = tensor([-INF, 1, 2, NAN])[torch.randint(100, (4, 9, 9)) // 33]
    x[0], x[1, :5] = -INF, 1
    check(lambda x: [*F.max_pool2d(x, size, 2, 1, (1, 2 if size == 3 else 1), True, True)], x)


def test_strided_slices_are_written(randn):
    def write(x):
        keys = [(0, None, 3), (4, 9, 2), (7, 8, 5), (-3, None, 2), (5, 5, 2), (2, 6, 1)]
        return [x.slice_scatter(-x[:, slice(*key)], 1, *key) for key in keys]

    check(write, randn(2, 11))


def test_overloads_that_no_sample_reaches(tensor):
    def call(x, i):
        lists = [x, x[1:]]
        return [
            *(f(i, y) for f in (aten.__lshift__, aten.__rshift__) for y in (i, 2)),
            *(
                f(3, i)
                for f in (aten.bitwise_and, aten.bitwise_or, aten.bitwise_xor, aten.remainder)
            ),
            *(f(9, i) for f in (aten.bitwise_left_shift, aten.bitwise_right_shift)),
            aten.div.Scalar_mode(-i, 2, rounding_mode="trunc"),
            aten.floor_divide.Scalar(-i, 2),
            aten.true_divide.Scalar(i, 2),
            aten.bucketize(2.0, x),
            aten.copysign(x, -0.0),
            aten.clamp_max(x, 1),
            aten.xlogy(0, x),
            aten.fill(x, x[1]),
            aten.scatter(x, 0, i % 2, x, reduce="add"),
            aten.scatter(x, 0, i % 2, 0.5, reduce="add"),
            x.view(torch.int16) + 0,
            torch.ops.prims.convert_element_type(x, torch.int8),
            *torch._foreach_norm(lists, 1, torch.float64),
            *aten._foreach_max(lists),
            *torch._foreach_mul(lists, x[1]),
        ]

    check(call, tensor([0.5, 2.0, 6.0]), tensor([1, 2, 5]))


def test_a_bias_scaled_by_zero_is_not_read(tensor, randn):
    check(lambda c, a: [torch.addmm(c, a, a, beta=0)], tensor([NAN, INF]), randn(2, 2), exact=False)


def test_products_use_tf32_only_where_torch_would(device):
    # TF32 keeps 10 bits of fraction, so it rounds these to 1.
    a, identity = torch.full((64, 64), 1 + 2.0**-12, device=device), torch.eye(64, device=device)
    before = torch.get_float32_matmul_precision()
    try:
        for setting, rounds in [("highest", False), ("high", device == "cuda")]:
            torch.set_float32_matmul_precision(setting)
            assert compiled(lambda a, b: a @ b, [])(a, identity).equal(a.round() if rounds else a)
    finally:
        torch.set_float32_matmul_precision(before)


def test_integer_products(device):
    a = torch.randint(-128, 128, (32, 64), dtype=torch.int8, device=device)
    check(lambda a: [torch._int_mm(a, a.T)], a)


def test_scaled_products(randn, tensor):
    a, scale, graphs = randn(16, 32).to(torch.float8_e4m3fn), tensor(0.5), []
    scaled = compiled(lambda a, s: torch._scaled_mm(a, a.T, s, s, out_dtype=torch.float32), graphs)
    expected = (a.double() @ a.double().T / 4).float()
    torch.testing.assert_close(scaled(a, scale), expected, rtol=0, atol=0.02)
    assert_all_in_fusewise(graphs)


def test_an_embeddings_gradient_accumulates_in_float32(device):
    dy = torch.ones(1024, 2, dtype=torch.bfloat16, device=device)
    ids, graphs = torch.arange(1024, device=device) % 2, []
    gradient = compiled(lambda dy, i: aten.embedding_dense_backward(dy, i, 3, 0, False), graphs)
    assert gradient(dy, ids).tolist() == [[0, 0], [512, 512], [0, 0]]
    assert_all_in_fusewise(graphs)


def test_rules_follow_new_shapes(randn):
    def network(x):
        pooled = F.max_pool2d(x, 3, 2, 1, ceil_mode=True) + F.avg_pool2d(x, 3, 2, 1, True, False)
        rows = F.pad(pooled, (1, -1)).flatten(1)[:, ::3].log_softmax(1)
        return rows * torch.arange(rows.shape[1], device=x.device) / x.shape[2]

    graphs = []
    run = compiled(network, graphs, dynamic=True)
    for shape in [(2, 3, 12, 16), (4, 5, 14, 10)]:
        x = randn(shape, requires_grad=True)
        actual, expected = ([y, *torch.autograd.grad(y.sum(), x)] for y in (run(x), network(x)))
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert_all_in_fusewise(graphs)


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimizers_step(randn, foreach):
    start, gradients = [randn(5, 3), randn(7)], [[randn(5, 3), randn(7)] for _ in range(3)]

    def train(wrap):
        weights = [x.clone().requires_grad_() for x in start]
        step = wrap(torch.optim.AdamW(weights, lr=0.1, foreach=foreach).step)
        for batch in gradients:
            for weight, gradient in zip(weights, batch, strict=True):
                weight.grad = gradient.clone()
            step()
        return weights

    graphs = []
    actual = train(lambda step: compiled(step, graphs, fullgraph=False))
    torch.testing.assert_close(actual, train(lambda step: step))
    assert_all_in_fusewise(graphs)


def test_a_float_that_changes(randn):
    def scale(x, rate):
        return [x * rate + 1, x.bfloat16() / rate, x.clamp(max=rate)]

    x, graphs = randn(5), []
    run = compiled(scale, graphs, dynamic=True)
    for rate in (0.1, 0.7, -3.3):
        torch.testing.assert_close(run(x, rate), scale(x, rate))
    assert_all_in_fusewise(graphs)


def test_some_of_pytorchs_samples(device):
    """They have a process of their own, since importing them changes settings of torch."""
    pytest.importorskip("expecttest")
    runner = Path(__file__).parents[2] / "bench/python/op_db.py"
    functions = """
        adaptive_avg_pool2d adaptive_max_pool2d avg_pool2d embedding gelu group_norm max_pool2d
        nll_loss pad.reflect pad.replicate
    """
    names = ["addmm", "cat", "cumsum", "index_put", "log_softmax", "scatter_reduce.mean", "unfold"]
    names += [f"nn.functional.{name}" for name in functions.split()]
    options = ["--device", device, "--dtypes", "float32", "--limit", "2", "--workers", "1"]
    done = subprocess.run(
        [sys.executable, runner, *names, *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"samples of {len(names)} OpInfos" in done.stdout
    assert "Left to ATen" not in done.stdout
