"""Fused functions in torch's autograd, against torch's own gradients and the bits of `fw.vjp`."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import fusewise as fw

torch = pytest.importorskip("torch")
F = torch.nn.functional


def leaves(device, *shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(len(shapes))
    return [
        torch.randn(shape, generator=generator).to(device, dtype).requires_grad_()
        for shape in shapes
    ]


def cotangent_for(y):
    return leaves(y.device, y.shape, (), dtype=y.dtype)[0].detach()


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    as_bytes = [x.detach().contiguous().reshape(-1).view(torch.uint8) for x in (actual, expected)]
    assert torch.equal(*as_bytes)


def saved_by(function, *arguments):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        results = function(*arguments)
    return results, saved


def types_saved_beside_the_arguments(formula, *arguments):
    _, saved = saved_by(fw.fuse(formula), *arguments)
    own = [x for x in saved if not any(x is argument for argument in arguments)]
    return sorted(((tuple(x.shape), x.dtype) for x in own), key=str)


def rms_norm(x, w):
    return fw.rms_norm(x, w.shape, w, 1e-5)


def torch_rms_norm(x, w):
    return F.rms_norm(x, w.shape, w, 1e-5)


def cross_entropy(logits):
    labels = fw.arange(logits.shape[0])[:, None] * 3
    return (fw.logsumexp(logits, -1) - fw.take_along_axis(logits, labels, axis=-1)[:, 0]).mean()


def torch_cross_entropy(logits):
    return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device) * 3)


# Each has our formula, torch's, and the shapes of the inputs.
FORMULAS = {
    "rms_norm": (rms_norm, torch_rms_norm, [(5, 64), (64,)]),
    "long_rms_norm": (rms_norm, torch_rms_norm, [(2, 20000), (20000,)]),
    "layer_norm": (
        lambda x, w, b: fw.layer_norm(x, w.shape, w, b),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        [(5, 64), (64,), (64,)],
    ),
    "swiglu": (lambda a, b: fw.silu(a) * b, lambda a, b: F.silu(a) * b, [(5, 33), (5, 33)]),
    "softmax": (lambda x: fw.softmax(x * 0.5), lambda x: (x * 0.5).softmax(-1), [(5, 40)]),
    "many_uses": (
        lambda x: x * fw.sin(x) + fw.exp(x) / (x * x + 1),
        lambda x: x * x.sin() + x.exp() / (x * x + 1),
        [(50,)],
    ),
    "sum_of_four": (
        lambda a, b, c, d: fw.cos(fw.cos(a + b + c + d)),
        lambda a, b, c, d: (a + b + c + d).cos().cos(),
        [(40,)] * 4,
    ),
    "mlp": (
        lambda x, u, v: fw.gelu(x @ u.T) @ v,
        lambda x, u, v: F.gelu(x @ u.T) @ v,
        [(9, 16), (24, 16), (24, 8)],
    ),
    "cross_entropy": (cross_entropy, torch_cross_entropy, [(6, 50)]),
    "sorted_scan": (
        lambda x: fw.cumulative_sum(fw.tanh(fw.top_k(x, 5)[0]), axis=-1),
        lambda x: x.topk(5).values.tanh().cumsum(-1),
        [(3, 20)],
    ),
    "attention": (
        lambda q, k, v: fw.attention(q, k, v, causal=True),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(1, 2, 20, 16)] * 3,
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_gradients_are_torchs(device, name):
    ours, theirs, shapes = FORMULAS[name]
    inputs = leaves(device, *shapes)
    wide = [x.detach().cpu().double().requires_grad_() for x in inputs]
    y, expected = fw.fuse(ours)(*inputs), theirs(*wide)
    g = cotangent_for(y)
    actual = y, *torch.autograd.grad(y, inputs, g)
    wanted = expected, *torch.autograd.grad(expected, wide, g.cpu().double())
    for own, its in zip(actual, wanted, strict=True):
        torch.testing.assert_close(own.cpu().double(), its, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", FORMULAS)
def test_gradients_have_the_bits_of_vjp(device, name, dtype):
    formula, _, shapes = FORMULAS[name]
    inputs = leaves(device, *shapes, dtype=dtype)
    y = fw.fuse(formula)(*inputs)
    g = cotangent_for(y)
    plain = [fw.asarray(x.detach()) for x in inputs]
    output = formula(*plain)
    expected = fw.eval(output, *fw.vjp(output, plain, fw.asarray(g)))
    for own, its in zip((y, *torch.autograd.grad(y, inputs, g)), expected, strict=True):
        assert_same_bits(own, torch.from_dlpack(its))


@pytest.mark.parametrize("name", ["rms_norm", "softmax", "sum_of_four", "mlp", "cross_entropy"])
def test_second_derivatives_are_torchs(device, name):
    ours, theirs, shapes = FORMULAS[name]
    inputs = leaves(device, *shapes, dtype=torch.float64)

    def of_penalty(function):
        y = function(*inputs)
        gradients = torch.autograd.grad((y * y).sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum((g * g).sum() for g in gradients), inputs)

    torch.testing.assert_close(of_penalty(fw.fuse(ours)), of_penalty(theirs))


def test_second_derivatives_do_not_need_a_norms_saved_statistics(device):
    (x,) = leaves(device, (2, 20000), dtype=torch.float64)
    g = cotangent_for(x)

    def second(y):
        return torch.autograd.grad(torch.autograd.grad(y, x, g, create_graph=True), x, g)

    torch.testing.assert_close(
        second(fw.fuse(lambda x: fw.layer_norm(x, x.shape[1:]))(x)),
        second(F.layer_norm(x, x.shape[1:])),
    )


def test_complex_gradients_agree_with_finite_differences(device):
    (z,) = leaves(device, (3,), dtype=torch.complex128)
    function = fw.fuse(lambda z: fw.exp(z * 1j) * abs(z))
    assert torch.autograd.gradcheck(lambda z: function(z).conj(), z)


class TestWhatIsSaved:
    def test_nothing_for_a_sum(self, device):
        assert saved_by(fw.fuse(lambda a, b: a + 2 * b), *leaves(device, (9,), (9,)))[1] == []

    @pytest.mark.parametrize(("name", "count"), [("swiglu", 0), ("rms_norm", 2), ("layer_norm", 5)])
    def test_only_inputs_and_statistics_for_what_is_cheap(self, device, name, count):
        formula, _, shapes = FORMULAS[name]
        inputs = leaves(device, *shapes, dtype=torch.bfloat16)
        statistic = (shapes[0][0], 1), torch.float32
        assert types_saved_beside_the_arguments(formula, *inputs) == [statistic] * count

    def test_one_sum_in_place_of_four_inputs(self, device):
        formula, _, shapes = FORMULAS["sum_of_four"]
        assert len(saved_by(fw.fuse(formula), *leaves(device, *shapes))[1]) == 1

    def test_an_output_in_place_of_its_inputs(self, device):
        @fw.fuse
        def add_and_normalize(x, residual):
            total = (x + residual).astype(x.dtype)
            return total, fw.rms_norm(total, x.shape[1:])

        inputs = leaves(device, (4, 64), (4, 64), dtype=torch.bfloat16)
        (total, _), saved = saved_by(add_and_normalize, *inputs)
        assert [x.data_ptr() for x in saved if x.shape != (4, 1)] == [total.data_ptr()]

    def test_a_number_for_each_row_of_a_cross_entropy(self, device):
        saved = types_saved_beside_the_arguments(cross_entropy, *leaves(device, (6, 50)))
        assert saved == [((6, 1), torch.float32)]

    def test_the_statistics_of_columns(self, device):
        def batch_norm(x):
            return (x - x.mean(axis=0)) * fw.rsqrt(x.var(axis=0) + 1e-5)

        saved = types_saved_beside_the_arguments(batch_norm, *leaves(device, (100, 6)))
        assert saved
        assert all(np.prod(shape) == 6 for shape, _ in saved)

    def test_a_product_is_saved_wide_unless_the_formula_rounds_it(self, device):
        inputs = leaves(device, (9, 16), (16, 24), dtype=torch.bfloat16)
        wide = types_saved_beside_the_arguments(lambda x, w: fw.gelu(x @ w), *inputs)
        narrow = types_saved_beside_the_arguments(
            lambda x, w: fw.gelu((x @ w).astype(x.dtype)), *inputs
        )
        assert (wide, narrow) == ([((9, 24), torch.float32)], [((9, 24), torch.bfloat16)])

    def test_never_a_dropout_mask(self, device):
        x, p = torch.ones(4096, device=device, requires_grad=True), torch.rand(4096, device=device)
        seed = torch.tensor(7, device=device)
        for probability in (0.5, p):
            saved = types_saved_beside_the_arguments(
                lambda x, p, seed: fw.random.dropout(x, p, seed=seed), x, probability, seed
            )
            assert all(dtype.is_floating_point for _, dtype in saved)

    @pytest.mark.parametrize(("classes", "features"), [(4096, 16), (16384, 320)])
    def test_never_the_logits_of_a_linear_cross_entropy(self, device, classes, features):
        inputs = leaves(device, (512, features), (classes, features))
        saved = types_saved_beside_the_arguments(lambda x, w: cross_entropy(x @ w.T), *inputs)
        assert saved == [((512, 1), torch.float32)]

    def test_attentions_output_and_two_numbers_for_each_query(self, device):
        formula, _, shapes = FORMULAS["attention"]
        saved = types_saved_beside_the_arguments(
            formula, *leaves(device, *shapes, dtype=torch.half)
        )
        assert saved == [*[((1, 2, 20), torch.float32)] * 2, ((1, 2, 20, 16), torch.half)]

    def test_it_is_freed_by_the_backward_pass(self, device):
        (x,) = leaves(device, (9,))
        hidden = x + 1
        y, reference = fw.fuse(lambda x: x * x)(hidden), weakref.ref(hidden)
        del hidden
        y.sum().backward()
        gc.collect()
        assert reference() is None


def test_neither_pass_of_a_linear_cross_entropy_holds_the_logits(device):
    x, w = leaves(device, (1024, 8), (65536, 8))
    function = fw.fuse(lambda x, w: cross_entropy(x @ w.T))
    gc.collect()
    fw.set_memory_limit(device, fw.memory_in_use(device) + len(x) * len(w))
    try:
        gradients = torch.autograd.grad(function(x, w), (x, w))
    finally:
        fw.set_memory_limit(device, None)
    expected = torch.autograd.grad(torch_cross_entropy(x @ w.T), (x, w))
    torch.testing.assert_close(gradients, expected)


def test_no_grad_and_autocast_change_no_bit(device):
    x, w = leaves(device, (5, 64), (64,))
    function = fw.fuse(rms_norm)
    y = function(x, w)
    with torch.no_grad():
        without = function(x, w)
    with torch.autocast(device, torch.bfloat16):
        cast = function(x, w)
        gradient = torch.autograd.grad(cast.sum(), x)[0]
    assert not without.requires_grad
    assert_same_bits(without, y)
    assert_same_bits(cast, y)
    assert_same_bits(gradient, torch.autograd.grad(y.sum(), x)[0])


def test_under_autocast_each_gradient_has_its_inputs_dtype(device):
    x, matrix, w = leaves(device, (5, 8), (8, 64), (64,))
    with torch.autocast(device, torch.bfloat16):
        loss = fw.fuse(rms_norm)(x @ matrix, w).square().sum()
        expected = torch_rms_norm((x @ matrix).float(), w).square().sum()
    torch.testing.assert_close(
        torch.autograd.grad(loss, (x, w)),
        torch.autograd.grad(expected, (x, w)),
        rtol=0.05,
        atol=0.05,
    )


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_dropout_under_checkpointing_keeps_its_mask(device, is_reentrant):
    from torch.utils.checkpoint import checkpoint

    dropout = fw.fuse(lambda x, seed: fw.random.dropout(x, 0.5, seed=seed))
    x = torch.ones(1000, device=device, requires_grad=True)
    y = checkpoint(
        lambda x: dropout(x, torch.randint(2**62, (), device=device)), x, use_reentrant=is_reentrant
    )
    y.sum().backward()
    assert 400 < y.count_nonzero() < 600
    assert torch.equal(x.grad, y)


def test_a_retained_graph_runs_twice_and_another_does_not(device):
    (x,) = leaves(device, (4,))
    loss = fw.fuse(lambda x: (x * x).sum())(x)
    loss.backward(retain_graph=True)
    loss.backward()
    assert torch.equal(x.grad, 4 * x)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_an_unused_output_adds_no_nan_and_others_have_no_gradient(device):
    x = torch.tensor([0.0, 4.0], device=device, requires_grad=True)
    function = fw.fuse(lambda x: (fw.sqrt(x), [2 * x, None, x.argmax()], fw.stop_gradient(x)))
    root, (double, nothing, position), stopped = function(x)
    assert (nothing, position.item(), stopped.requires_grad) == (None, 1, False)
    assert torch.autograd.grad(double.sum(), x, retain_graph=True)[0].tolist() == [2, 2]
    assert torch.autograd.grad(root[1] + double[1], x)[0][1] == 2.25


def test_a_step_function_and_an_empty_batch_give_zeros(device):
    x, empty, w = leaves(device, (2,), (0, 2), (2, 2))
    fw.fuse(fw.floor)(x).sum().backward()
    loss, mean = fw.fuse(lambda x, w: ((x @ w).sum(), fw.stop_gradient(x.sum())))(empty, w)
    loss.backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([0, 0], [[0, 0]] * 2)
    assert (empty.grad.shape, mean.requires_grad) == ((0, 2), False)


def test_only_the_inputs_that_need_gradients_get_them(counted, device):
    a, b, unused = leaves(device, (4,), (4,), (4,))
    function, traces = counted(lambda a, b, unused: a * b)
    function(a, b.detach(), unused).sum().backward()
    assert (a.grad.tolist(), b.grad, unused.grad) == (b.tolist(), None, None)
    for _ in range(3):
        function(a.detach(), b, unused).sum().backward()
    torch.testing.assert_close(b.grad, 3 * a.detach())
    assert len(traces) == 2


def test_a_tensor_that_is_passed_twice_has_one_gradient(device):
    x, other = leaves(device, (50,), (50,), dtype=torch.bfloat16)
    function = fw.fuse(lambda a, b: fw.sin(a) * b)
    once = fw.fuse(lambda a: fw.sin(a) * a)
    assert_same_bits(*(torch.autograd.grad(y.sum(), x)[0] for y in (function(x, x), once(x))))
    assert_same_bits(
        torch.autograd.grad(function(x, other).sum(), other)[0], fw.fuse(fw.sin)(x.detach())
    )


@pytest.mark.parametrize(
    "use",
    [
        lambda y: y.sum(),
        lambda y: y.sum(0).square().sum(),
        lambda y: (y.T.contiguous() ** 2)[::2].sum(),
        lambda y: y.sgn().sum(),
        lambda y: F.embedding(y.new_ones(2, dtype=torch.long), y, sparse=True).sum(),
        lambda y: torch._neg_view(y).square().sum(),
    ],
)
def test_a_cotangent_may_have_any_form(device, use):
    (x,) = leaves(device, (6, 4))
    function = fw.fuse(lambda x: x * x)
    function(x.T).backward(torch.ones(4, 6, device=device))
    x.grad = None
    use(function(x.T)).backward()
    torch.testing.assert_close(x.grad, 2 * x.detach() * gradient_by(use, (x * x).T).T)


def gradient_by(use, y):
    y = y.detach().requires_grad_()
    return torch.autograd.grad(use(y), y)[0].to_dense() + torch.zeros_like(y)


def test_a_gradient_has_its_inputs_layout(device):
    x = leaves(device, (6, 4))[0].T.detach().requires_grad_()
    assert torch.autograd.grad(fw.fuse(fw.sin)(x).sum(), x)[0].stride() == (1, 4)


def test_nested_arguments_and_floats(counted, device):
    x, w, b = leaves(device, (4,), (4,), (4,))
    function, traces = counted(lambda x, *, layer: layer["w"][0] * x * layer["scale"] + layer["b"])
    results = [function(x, layer={"w": [w], "scale": s, "b": b}) for s in (2.0, 4.0)]
    for y, scale in zip(results, (2, 4), strict=True):
        gradients = torch.autograd.grad(y.sum(), (x, w, b))
        assert [g.tolist() for g in gradients] == [
            (w * scale).tolist(),
            (x * scale).tolist(),
            [1] * 4,
        ]
    assert len(traces) == 1


def test_a_float_is_checked_at_each_call(device):
    dropout = fw.fuse(lambda x, p: fw.random.dropout(x, p, seed=1))
    (x,) = leaves(device, (4,))
    dropout(x, 0.5)
    with pytest.raises(ValueError, match=r"p is 1\.5"):
        dropout(x, 1.5)


def test_hooks_may_move_what_is_saved(device):
    formula, _, shapes = FORMULAS["mlp"]
    inputs, function = leaves(device, *shapes), fw.fuse(formula)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: x.detach().T.cpu().contiguous(), lambda x: x.to(device).T
    ):
        y = function(*inputs)
    expected = torch.autograd.grad(function(*inputs).sum(), inputs)
    for own, its in zip(torch.autograd.grad(y.sum(), inputs), expected, strict=True):
        assert_same_bits(own, its)

    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach()[:1], lambda x: x):
        y = function(*inputs)
    with pytest.raises(ValueError, match="was traced for"):
        y.sum().backward()


def test_a_saved_value_that_is_overwritten_is_an_error(device):
    x, w = leaves(device, (4,), (4,))
    function, factor = fw.fuse(lambda x, w: x * w), w.detach()
    y = function(x, factor)
    factor.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()

    ours = fw.eval(fw.ones(4, device=device))
    for y in function(x, ours), fw.fuse(lambda x: x * ours)(x):
        fw.eval(ours + 1, out=ours)
        with pytest.raises(ValueError, match="overwritten"):
            y.sum().backward()


def test_other_libraries_arrays_are_constants():
    (x,) = leaves("cpu", (3,))
    y = fw.fuse(lambda a, x: a * x)(np.arange(3, dtype=np.float32), x)
    y.sum().backward()
    assert x.grad.tolist() == [0, 1, 2]

    @fw.fuse
    def reuses_a_buffer(x):
        buffer, total = np.zeros(3, np.float32), x * 0
        for value in 2, 3:
            buffer[:] = value
            total += x * buffer
        return total

    assert torch.autograd.grad(reuses_a_buffer(x).sum(), x)[0].tolist() == [5, 5, 5]


class Layer(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.w, self.b = map(torch.nn.Parameter, leaves(device, (3, 4), (3,)))
        self.register_buffer("mean", torch.zeros(3, device=device))
        self.scale = 2.0

    @fw.fuse
    def forward(self, x):
        y = x @ self.w.T + fw.reshape(self.b, (1, 3))
        self.mean += fw.stop_gradient(y.mean(axis=0))
        return fw.tanh(y) * self.scale * fw.asarray(self.b)

    def expected(self, x):
        return F.linear(x, self.w, self.b).tanh() * self.scale * self.b


@pytest.mark.parametrize("needs_grad", [False, True])
def test_parameters_that_are_reached_through_self_get_gradients(device, needs_grad):
    layer, x = Layer(device), leaves(device, (5, 4))[0].requires_grad_(needs_grad)
    inputs = [*layer.parameters(), *[x] * needs_grad]
    for layer.scale in (2.0, 3.0):
        torch.testing.assert_close(
            torch.autograd.grad(layer(x).sum(), inputs),
            torch.autograd.grad(layer.expected(x).sum(), inputs),
        )
    torch.testing.assert_close(layer.mean, 2 * F.linear(x, layer.w, layer.b).mean(0).detach())


def test_a_tensor_in_a_closure_gets_its_gradient(device):
    x, w = leaves(device, (4,), (4,))
    inner = fw.fuse(lambda a, b: a * b)
    fw.fuse(lambda x: inner(x, w) + inner(w, w))(x.detach()).sum().backward()
    torch.testing.assert_close(w.grad, (x + 2 * w).detach())


def test_a_gradient_is_never_lost_through_a_side_effect(device):
    (x,) = leaves(device, (4,))
    buffer, store = torch.zeros(4, device=device), {}

    def writes(x):
        buffer[...] = x * 2

    for formula in writes, lambda x: store.update(double=x * 2):
        with pytest.raises(ValueError, match="stop_gradient"):
            fw.fuse(formula)(x)
    assert buffer.tolist() == [0] * 4
    with pytest.raises(ValueError, match="traced parameter"):
        fw.fuse(lambda x: fw.eval(x * 2) + buffer)(x)
    fw.fuse(lambda x: store.update(double=fw.stop_gradient(x * 2)))(x)
    assert store["double"].tolist() == (x * 2).tolist()


def test_writes_to_arguments_and_to_out_are_recorded(device):
    @fw.fuse
    def square_the_tail(h):
        h[1:] *= h[1:]
        return h + 1

    x = torch.tensor([2.0, 3.0], device=device, requires_grad=True)
    h, out = x * 1, torch.empty(3, 2, device=device, dtype=torch.float64)
    assert square_the_tail(h, out=out) is out
    assert (h.tolist(), out.tolist()) == ([2, 9], [[3, 10]] * 3)
    (h.sum() + out.sum()).backward()
    assert x.grad.tolist() == [4, 24]

    overwritten = x * 1
    fw.fuse(lambda c: c * 2)(x.detach(), out=overwritten)
    assert torch.autograd.grad(overwritten.sum(), x)[0].tolist() == [0, 0]


def test_a_write_to_a_leaf_or_to_another_librarys_array_is_refused():
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf tensor"):
        fw.fuse(lambda x: x * 2)(x, out=x)
    with pytest.raises(TypeError, match="not torch's"):
        fw.fuse(lambda x: x * 2)(x, out=np.zeros(2, np.float32))
    assert x.tolist() == [1, 1]


def test_functorchs_transforms_raise():
    double = fw.fuse(lambda x: (x * 2).sum())
    for transform in torch.func.grad, torch.func.vmap:
        with pytest.raises(RuntimeError, match="wrapper of torch"):
            transform(double)(torch.ones(2))
    with pytest.raises(RuntimeError, match="batched gradients"):
        torch.autograd.functional.jacobian(double, torch.ones(2), vectorize=True)


def test_both_passes_follow_the_forward_stream_on_cuda(gpu):
    (x,) = leaves("cuda", (1 << 20,))
    function, side = fw.fuse(lambda x: x * x), torch.cuda.Stream()
    function(x).sum().backward()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(20_000_000)
        y = function(x + 1)
    torch.cuda.current_stream().wait_stream(side)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2 * (x + 1))

    torch.cuda._sleep(20_000_000)
    y = function(x + 2, stream=side)
    assert torch.equal(y, (x + 2) * (x + 2))
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2 * (x + 2))


def test_importing_fusewise_does_not_import_torch():
    code = "import sys, fusewise as fw; fw.fuse(abs).__call__(fw.eval(fw.ones(1)));"
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
