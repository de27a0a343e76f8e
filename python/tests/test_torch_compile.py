"""Fused functions inside torch.compile and torch's other tracers."""

import collections
import dataclasses

import numpy as np
import pytest

import fusewise as fw

torch = pytest.importorskip("torch")
F = torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
BACKENDS = ["eager", "aot_eager", "inductor"]
SCALE = 2


@pytest.fixture(autouse=True)
def _forget_compilations():
    torch.compiler.reset()


def randn(device, *shape, grad=True):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(device).requires_grad_(grad)


def compiled(function, backend="aot_eager", **options):
    """Also gives a list that grows with each compilation."""
    graphs = []

    def count(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    return torch.compile(function, fullgraph=True, backend=count, **options), graphs


def with_gradients(y, inputs):
    return y, *torch.autograd.grad(y, inputs, y.detach())


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@fw.fuse
def gated_product(x, w):
    return fw.silu(fw.rms_norm(x, x.shape[-1:]) @ w)


@pytest.mark.parametrize("backend", BACKENDS)
def test_both_passes_have_eagers_bits_as_the_shapes_change(device, backend):
    def model(x, w):
        return gated_product(x.transpose(0, 1), w).flatten(0, 1)

    function, graphs = compiled(model, backend)
    w = randn(device, 16, 8)
    for length in range(4, 15):
        x = randn(device, length, 3, 16)
        assert_equal(with_gradients(function(x, w), (x, w)), with_gradients(model(x, w), (x, w)))
    assert len(graphs) == 2
    with torch.no_grad():
        assert_equal(function(x, w), model(x, w))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x.reshape(-1),
        lambda x: x[1:, ::2].T,
        lambda x: fw.concat([x, x, x[:2]]),
        lambda x: x @ x.T,
        lambda x: x.sum(axis=0),
    ],
)
def test_usual_shapes_of_results_need_one_compilation(formula):
    fused = fw.fuse(formula)
    function, graphs = compiled(lambda x: fused(x) + 1, "eager", dynamic=True)
    for shape in (6, 8), (7, 5), (11, 20):
        x = randn("cpu", *shape, grad=False)
        assert_equal(function(x), fused(x) + 1)
    assert len(graphs) == 1


def test_a_shape_that_was_guessed_wrongly_compiles_again():
    first_rows = fw.fuse(lambda x: x[:20] * 2)
    function, graphs = compiled(lambda x: first_rows(x).sum() / len(first_rows(x)), dynamic=True)
    for length in 4, 5, 30, 40:
        assert function(torch.ones(length)) == 2
    assert len(graphs) == 2


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_floats_and_integers_may_change_at_each_call(device, backend):
    dropout = fw.fuse(lambda x, p, seed: fw.random.dropout(x, p, seed=seed))
    function, graphs = compiled(lambda x, p, seed: dropout(x, p, seed), backend)
    x = torch.ones(100, device=device, requires_grad=True)
    results = [function(x, step / 20, step) for step in range(2, 14)]
    for step, y in enumerate(results, 2):
        assert_equal(y, dropout(x, step / 20, step))
        assert_equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert len(graphs) == 2


@dataclasses.dataclass(frozen=True)
class Options:
    shift: int


Pair = collections.namedtuple("Pair", "first second")


def test_nested_arguments_constants_and_results(device):
    @fw.fuse
    def fused(pair, options, *, layer):
        y = layer["activation"](pair.first * pair.second + options.shift)
        return [y.astype(layer["dtype"]), None], Pair(y.argmax(), y)

    def model(a, b, options):
        layer = {"activation": fw.relu, "dtype": torch.float16}
        return fused(Pair(a, b), options, layer=layer)

    a, b = randn(device, 5), randn(device, 1)
    function, _ = compiled(model)
    for options in Options(1), Options(2):
        (narrow, nothing), pair = function(a, b, options)
        expected = F.relu(a * b + options.shift)
        assert (nothing, pair.first) == (None, expected.argmax())
        assert_equal((narrow, pair.second), (expected.half(), expected))


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_a_global_that_changes_is_noticed(monkeypatch, backend):
    function = torch.compile(fw.fuse(lambda x: x * SCALE), fullgraph=True, backend=backend)
    x = torch.ones(2, requires_grad=True)
    before = function(x)
    monkeypatch.setitem(globals(), "SCALE", 3)
    after = function(x)
    assert (before.tolist(), after.tolist()) == ([2, 2], [3, 3])
    assert [torch.autograd.grad(y.sum(), x)[0][0] for y in (before, after)] == [2, 3]


class Layer(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.w = torch.nn.Parameter(randn(device, 4, 4))
        self.b = torch.nn.Parameter(randn(device, 4))
        self.register_buffer("total", torch.zeros(4, device=device))
        self.scale = 2.0

    @fw.fuse
    def forward(self, x):
        self.total += fw.stop_gradient(x.sum(axis=0))
        return fw.tanh(x @ (self.w.T * self.scale) + self.b)


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_a_modules_parameters_buffers_and_attributes(device, backend):
    ours, eager = (torch.nn.Sequential(Layer(device), Layer(device)) for _ in range(2))
    function, graphs = compiled(ours, backend)

    def check(rows):
        x = randn(device, rows, 4, grad=False)
        assert_equal(
            with_gradients(function(x), list(ours.parameters())),
            with_gradients(eager(x), list(eager.parameters())),
        )
        assert_equal(list(ours.buffers()), list(eager.buffers()))

    for rows in 3, 3, 5, 6:
        check(rows)
    assert len(graphs) == 2
    ours[1].scale = eager[1].scale = 0.5
    check(6)
    for model in ours, eager:
        model[0].b = torch.nn.Parameter(torch.ones(4, device=device))
    check(6)


def test_torchs_own_operations_in_the_function_follow_the_shapes(device):
    table = randn(device, 50, 4)

    @fw.fuse
    def fused(x):
        with torch.no_grad():
            constant = table[-1] * 2
        return x * table[1 : len(x) + 1].cos() + constant

    function, graphs = compiled(lambda x: fused(x))
    for rows in range(3, 8):
        x = randn(device, rows, 4)
        assert_equal(with_gradients(function(x), table), with_gradients(fused(x), table))
    assert len(graphs) == 2


def test_a_captured_tensor_may_be_an_argument_at_one_call_only():
    w = torch.full((1,), 2.0)
    fused = fw.fuse(lambda x: x * w)
    for model in (lambda x: fused(x + 0)), (lambda x: fused(torch.ones(1)) * x):
        function, _ = compiled(model)
        assert (function(w), function(torch.full((1,), 3.0))) == (4, 6)


def test_a_module_whose_own_forward_is_fused(device):
    layer, x = Layer(device), randn(device, 3, 4)
    function, graphs = compiled(layer)
    assert_equal(with_gradients(function(x), layer.w), with_gradients(layer(x), layer.w))
    assert len(graphs) == 1


def test_a_tensor_in_a_closure_gets_its_gradient(device):
    w, x = randn(device, 4), randn(device, 4, grad=False)
    square = fw.fuse(lambda x: x.astype("float64") ** 2)
    fused = fw.fuse(lambda x: x * square(w))
    compiled(lambda x: fused(x).sum())[0](x).backward()
    assert_equal(w.grad, 2 * x * w.detach())


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_writes_reach_the_callers_tensors(device, backend):
    @fw.fuse
    def step(p, m, g):
        m[1:] += g[1:]
        return p - m

    function, _ = compiled(lambda p, m, g: step(p, m, g, out=p) * 2, backend)
    p, m, g = (torch.ones(2, device=device) for _ in range(3))
    assert (function(p, m, g).tolist(), p.tolist(), m.tolist()) == ([0, -2], [0, -1], [1, 2])


def test_dropout_under_checkpointing_keeps_its_mask(device):
    from torch.utils.checkpoint import checkpoint

    dropout = fw.fuse(lambda x, seed: fw.random.dropout(x, 0.5, seed=seed))

    def block(x):
        return dropout(x, torch.randint(2**62, (), device=device))

    function, _ = compiled(lambda x: checkpoint(block, x, use_reentrant=False))
    x = torch.ones(1000, device=device, requires_grad=True)
    y = function(x)
    y.sum().backward()
    assert 400 < y.count_nonzero() < 600
    assert_equal(x.grad, y)


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.total = 0, 0

    @fw.fuse
    def forward(self, x):
        self.calls += 1
        self.total = self.total + x.sum()
        return x * self.calls


def test_what_a_graph_cannot_repeat_is_a_graph_break():
    counter, layer, x = Counter(), Layer("cpu"), torch.ones(2, 4)

    def changes_the_module(x):
        layer.scale = 0.0
        return layer(x)

    def passes_an_array(x):
        return gated_product(x, np.zeros((4, 4), np.float32))

    cases = {
        "stores an expression": (counter, x),
        "torch defers": (changes_the_module, layer.b.tanh().expand(2, 4)),
        "cannot pass a ndarray": (passes_an_array, 0 * x),
    }
    for message, (function, expected) in cases.items():
        with pytest.raises(Exception, match=message):
            torch.compile(function, fullgraph=True, backend="eager")(x)
        torch.compiler.reset()
        torch.testing.assert_close(torch.compile(function, backend="aot_eager")(x), expected)
    assert (counter.calls, counter.total.item()) == (1, 8)


def test_the_function_sees_what_the_compiled_code_has_changed(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 2)
    scaled, layer, x = fw.fuse(lambda x: x * SCALE), Layer("cpu"), torch.ones(2, 4)

    def sets_a_global(x):
        global SCALE
        SCALE = 5
        return scaled(x)

    def replaces_parameters(x):
        return torch.func.functional_call(layer, {"w": torch.zeros(4, 4), "b": x[0] * 0}, x)

    assert_equal(torch.compile(sets_a_global, backend="aot_eager")(x), 5 * x)
    assert_equal(torch.compile(replaces_parameters, backend="aot_eager")(x), 0 * x)


def test_an_error_in_the_formula_keeps_its_type():
    with pytest.raises(ValueError, match="cannot multiply"):
        torch.compile(gated_product, backend="eager")(torch.ones(2, 4), torch.ones(3, 4))


def test_closures_with_one_code_are_told_apart():
    apply = fw.fuse(lambda function, x: function(x))
    function, _ = compiled(lambda inner, x: apply(inner, x))
    for factor in 2, 3:
        assert function(times(factor), torch.ones(1)) == factor


def times(factor):
    return lambda x: x * factor


def test_a_fusewise_tensor_is_read_at_each_call(device):
    factor, x = fw.eval(fw.ones(2, device=device)), randn(device, 2)
    multiply = fw.fuse(lambda a, b: a * b)
    function, graphs = compiled(lambda x: multiply(x, factor))
    for value in 2, 3:
        factor[...] = value
        assert torch.autograd.grad(function(x).sum(), x)[0].tolist() == [value] * 2
    assert len(graphs) == 1


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_records_both_passes(device, mode):
    from torch.fx.experimental.proxy_tensor import make_fx

    def both(x, w):
        return with_gradients(gated_product(x, w), (x, w))

    w = randn(device, 16, 8)
    graph = make_fx(both, tracing_mode=mode)(randn(device, 5, 16) * 2, w)
    x = randn(device, 7 if mode == "symbolic" else 5, 16)
    assert_equal(graph(x, w), both(x, w))


def test_an_exported_graph_can_be_differentiated(device):
    class Linear(torch.nn.Linear):
        @fw.fuse
        def forward(self, x):
            return fw.relu(x @ self.weight.T + self.bias)

    layer, x = Linear(4, 2, device=device), randn(device, 3, 4)
    module = torch.export.export(layer, (x.detach(),)).module()
    assert_equal(with_gradients(module(x), x), with_gradients(layer(x), x))


def test_fake_tensors_give_fake_results():
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode():
        x, w = torch.ones(5, 16, requires_grad=True), torch.ones(16, 8, dtype=torch.float64)
        y = gated_product(x, w)
        (gradient,) = torch.autograd.grad(y.sum(), x)
    assert (y.shape, y.dtype, gradient.shape) == ((5, 8), torch.float64, (5, 16))
    assert gated_product(x, w).fake_mode is x.fake_mode


def test_work_outside_a_fused_function_is_refused_while_tracing():
    from torch.fx.experimental.proxy_tensor import make_fx

    with pytest.raises(RuntimeError, match="torch is tracing"):
        make_fx(lambda x: torch.from_dlpack(fw.eval(fw.asarray(x) * 2)))(torch.ones(2))
