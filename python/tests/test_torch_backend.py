"""torch.compile(..., backend="fusewise"), as its users call it."""

import io
import os
import subprocess
import sys
import textwrap

import pytest

import fusewise as fw

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, **options):
    return torch.compile(function, backend="fusewise", fullgraph=True, **options)


def run_script(source, **environment):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    output = function(*inputs)
    cotangent = torch.linspace(-1, 2, output.numel(), device=output.device).view(output.shape)
    wanted = [x for x in inputs if x.requires_grad]
    return output, *torch.autograd.grad(output, wanted, cotangent.to(output.dtype))


def check_both_passes(function, *inputs):
    found, expected = with_gradients(compiled(function), *inputs), with_gradients(function, *inputs)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    assert found[0].stride() == expected[0].stride()


def test_weights_may_lie_at_any_address_as_in_a_mapped_checkpoint():
    weight = torch.frombuffer(bytearray(4 * 64 * 48 + 3), dtype=torch.float32, offset=3)
    weight = weight.view(64, 48).normal_()
    check_both_passes(lambda x, w: F.gelu(x @ w), torch.randn(20, 64), weight)


def test_it_needs_no_import_and_no_compiler():
    done = run_script(
        """
        import sys
        import torch

        assert "fusewise" not in sys.modules
        print(torch.compile(lambda x: x * 2 + 1, backend="fusewise")(torch.arange(3)).tolist())
        """,
        PATH="",
    )
    assert done.stdout == "[1, 3, 5]\n", done.stderr


def test_importing_fusewise_leaves_torch_alone_and_an_old_torch_is_refused():
    done = run_script(
        """
        import sys
        import fusewise

        print("torch" in sys.modules)
        import torch

        torch.__version__ = type(torch.__version__)("2.10.1")
        fusewise.torch
        """
    )
    assert done.stdout == "False\n"
    assert "needs PyTorch 2.11 or later, and this is 2.10.1" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "fastest"}, "no mode 'fastest'"),
        ({"options": {"triton.cudagraphs": True}}, "options are 'precision' and 'mode'"),
        ({"options": {"precision": "exact"}}, "exact"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Exception, match=message):
        compiled(torch.sin, **options)(torch.ones(2))


def test_inputs_that_come_to_overlap(device):
    def add_in_place(a, c):
        a.add_(10)
        return a + c

    run = compiled(add_in_place)
    for _ in range(2):
        b = torch.tensor([1.0, 2, 3, 4], device=device)
        assert run(b[:3].clone(), b[1:].clone()).tolist() == [13, 15, 17]
        assert run(b[:3], b[1:]).tolist() == [23, 25, 17]
        assert b.tolist() == [11, 12, 13, 4]


def test_outputs_alias_only_what_they_would_in_eager_mode(device):
    x = torch.ones(2, 3, device=device)
    same, view, doubled, part = compiled(lambda x: (x * 1, x.t(), (y := x * 2), y[1]))(x)
    same += 1
    assert x.eq(1).all()
    view += 2
    part += 5
    assert x.eq(3).all()
    assert doubled.tolist() == [[2, 2, 2], [7, 7, 7]]


def test_outputs_have_the_strides_of_eager_mode(device):
    a, b = torch.randn(5, 4, device=device).t(), torch.randn(4, 5, device=device)
    for found, expected in zip(compiled(lambda: (a + b, b + a))(), (a + b, b + a), strict=True):
        assert (found.stride(), found.tolist()) == (expected.stride(), expected.tolist())


def test_convolutions_change_layout_only_inside_the_graph(device):
    def two_layers(x, first, second):
        hidden = F.conv2d(x, first, padding=1).relu()
        return F.conv2d(hidden, second, padding=1) + hidden.view(2, -1).mean()

    shapes = (2, 3, 6, 6), (4, 3, 3, 3), (5, 4, 3, 3)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check_both_passes(two_layers, *(torch.randn(shape, device=device) for shape in shapes))


@pytest.mark.parametrize("is_inside", [True, False])
def test_dropout_under_checkpointing(device, is_inside):
    def checkpointed(function):
        return lambda x: torch.utils.checkpoint.checkpoint(function, x, use_reentrant=False)

    def drop(x):
        return F.dropout(x, 0.5)

    x = torch.ones(1000, device=device, requires_grad=True)
    y = (compiled(checkpointed(drop)) if is_inside else checkpointed(compiled(drop)))(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)
    assert 400 < y.count_nonzero() < 600


def test_random_values_follow_the_seed(device):
    @compiled
    def draw(x):
        whole = torch.randint(3, 9, x.shape, device=x.device)
        return torch.rand_like(x), torch.rand_like(x), torch.randn_like(x), whole, x.bernoulli()

    x = torch.full((20000,), 0.25, device=device)
    torch.manual_seed(1)
    first, second = draw(x), draw(x)
    torch.manual_seed(1)
    assert all(map(torch.equal, draw(x), first))
    assert not any(map(torch.equal, first, second))
    assert not torch.equal(first[0], first[1])
    moments = [(float(y.float().mean()), float(y.float().var())) for y in first[1:]]
    expected = [(0.5, 1 / 12), (0, 1), (5.5, 35 / 12), (0.25, 3 / 16)]
    assert moments == [pytest.approx(pair, abs=0.06) for pair in expected]


@pytest.mark.parametrize("kind", ["causal", "wide causal", "mask", "bias", "grouped"])
def test_attention(device, kind):
    queries, heads = 5 if kind == "wide causal" else 9, 2 if kind == "grouped" else 4
    q = torch.randn(2, queries, 4, 16, device=device).transpose(1, 2)
    k, v = torch.randn(2, 2, heads, 9, 16, device=device)
    bias = torch.randn(1, 4, 9, 9, device=device)
    masks = {"mask": [(bias > -0.5) | torch.eye(9, device=device).bool()], "bias": [bias]}

    def attend(*inputs):
        options = {"is_causal": "causal" in kind, "enable_gqa": kind == "grouped"}
        return F.scaled_dot_product_attention(*inputs, scale=0.3, **options)

    check_both_passes(attend, q, k, v, *masks.get(kind, []))


def test_attention_with_dropout_stays_whole_inside_a_module(device):
    layer = torch.nn.MultiheadAttention(32, 2, dropout=0.5, batch_first=True, device=device)
    x = torch.randn(2, 300, 32, device=device)
    explanation = fw.torch.explain(lambda: layer(x, x, x, need_weights=False)[0])
    assert explanation.fallbacks == []
    assert sum(kernel.skeleton.startswith("attention") for kernel in explanation.kernels) == 2
    assert max(kernel.bytes_written for kernel in explanation.kernels) < 2 * 2 * 300 * 300 * 4


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_cross_entropy(device, reduction):
    logits = torch.randn(3, 7, 4, device=device) + 1e4
    targets = torch.randint(7, (3, 4), device=device)
    targets[0, 1] = -100
    weight = torch.rand(7, device=device)
    check_both_passes(
        lambda x, t: F.cross_entropy(x, t, weight, reduction=reduction), logits, targets
    )


def test_norms(device):
    def both(x, weight, bias):
        return F.layer_norm(x, (3, 7), weight, bias) + F.rms_norm(x, (7,), weight[0])

    check_both_passes(both, *(torch.randn(s, device=device) for s in ((4, 3, 7), (3, 7), (3, 7))))
    constant = torch.full((2, 7), 100000.1, device=device)
    assert compiled(lambda x: F.layer_norm(x, (7,)))(constant).eq(0).all()


def test_autocast_and_a_second_backward_pass(device):
    layer = torch.nn.Linear(32, 8, device=device)
    x, targets = torch.randn(6, 32, device=device), torch.randint(8, (6,), device=device)

    def step(x):
        logits = layer(x)
        return logits, F.cross_entropy(logits, targets)

    with torch.autocast(device, torch.bfloat16):
        found, expected = compiled(step)(x), step(x)
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0.02)
    first, second = (torch.autograd.grad(found[1], layer.weight, retain_graph=True) for _ in "ab")
    assert torch.equal(*first, *second)
    torch.testing.assert_close(
        first, torch.autograd.grad(expected[1], layer.weight), rtol=0.02, atol=0.01
    )


@torch.library.custom_op("fusewise_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


doubled.register_fake(torch.empty_like)


def test_an_unknown_operator_runs_in_aten_unless_portable(device):
    def around(x):
        return doubled(x + 1) * 3

    x = torch.arange(3.0, device=device)
    assert compiled(around)(x).tolist() == [6, 12, 18]
    explanation = fw.torch.explain(around, x)
    assert explanation.fallbacks == ["fusewise_tests.doubled.default"]
    assert (explanation.regions, len(explanation.kernels)) == (2, 2)
    with pytest.raises(Exception, match=r"portable.*fusewise_tests\.doubled"):
        compiled(around, options={"precision": "portable"})(x)


def test_a_fused_function_is_no_fallback(device):
    cubed = fw.fuse(lambda x: x * x * x)
    x = torch.randn(5, device=device)
    check_both_passes(lambda x: cubed(x + 1).sin(), x)
    assert (
        fw.torch.explain(
            lambda: cubed(x + 1),
        ).fallbacks
        == []
    )


def test_a_new_shape_needs_no_trace_and_no_kernel(device):
    weight = torch.randn(64, 64, device=device)

    def layer(x):
        return (x.flatten(0, 1) @ weight).relu().view(x.shape) / x.shape[1]

    run = compiled(layer, dynamic=True)
    run(torch.randn(2, 48, 64, device=device))
    kernels = fw.cache_stats().misses
    x = torch.randn(3, 32, 64, device=device)
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(run(x), layer(x), rtol=1e-4, atol=1e-4)
    assert fw.cache_stats().misses == kernels


def test_a_deep_model_is_one_region_in_torchs_memory(device):
    layers = [torch.nn.Linear(256, 256, device=device) for _ in range(6)]
    model = torch.nn.Sequential(*(x for layer in layers for x in (layer, torch.nn.GELU())))
    x = torch.randn(512, 256, device=device)
    with torch.no_grad():
        explanation = fw.torch.explain(model, x)
        assert (explanation.regions, len(explanation.kernels)) == (1, 6)
        run = compiled(model)
        fw.set_memory_limit(device, fw.memory_in_use(device))
        try:
            torch.testing.assert_close(run(x), model(x), rtol=1e-4, atol=1e-4)
        finally:
            fw.set_memory_limit(device, None)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_an_index_out_of_range(device, mode):
    table = torch.randn(5, 4, device=device)
    run = compiled(lambda i: F.embedding(i, table) * 2, mode=mode)
    good, bad = torch.tensor([[1, 4], [1, 5]], device=device)
    for _ in range(3):
        run(good)

    def run_and_go_on():
        run(bad).cpu()
        run(good)

    with pytest.raises(IndexError, match="index 5 is out of range"):
        run_and_go_on()
    assert torch.equal(run(good), table[good] * 2)


def test_replays_of_cuda_graphs_train_as_plain_launches_do(gpu):
    def train(mode):
        torch.manual_seed(0)
        linear, dropout = torch.nn.Linear, torch.nn.Dropout(0.3)
        model = torch.nn.Sequential(
            linear(16, 32), torch.nn.BatchNorm1d(32), dropout, linear(32, 1)
        )
        run, losses = compiled(model.cuda(), mode=mode), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(6):
            optimizer.zero_grad()
            loss = run(torch.randn(8, 16, device="cuda")).square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, model[1].running_mean.tolist()

    replayed = train("reduce-overhead")
    with torch.profiler.profile() as profile:
        train("reduce-overhead")
    assert any("cudaGraphLaunch" in event.name for event in profile.events())
    assert replayed == train("default")


def test_portable_bits_are_equal_on_the_cpu_and_cuda(gpu):
    layer = torch.nn.TransformerEncoderLayer(64, 2, 96, dropout=0.0, activation="gelu")
    layer.bfloat16()
    x = torch.randn(20, 3, 64).bfloat16()
    run = compiled(layer, options={"precision": "portable"})
    on_cpu = run(x).detach()
    layer.cuda()
    assert torch.equal(run(x.cuda()).cpu(), on_cpu)


def test_a_long_compilation_shows_progress_on_a_terminal(monkeypatch):
    monkeypatch.setattr(fw.torch._progress, "_PATIENCE_SECONDS", 0)
    for is_terminal in True, False:
        stream = io.StringIO()
        stream.isatty = is_terminal.__bool__
        monkeypatch.setattr(sys, "stderr", stream)
        torch.compiler.reset()
        compiled(lambda x: x.cos() + 3)(torch.ones(3))
        assert ("kernels compiled" in stream.getvalue()) == is_terminal


def test_distributed_data_parallel(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        textwrap.dedent(
            f"""
            import sys
            import torch

            rank = int(sys.argv[1])
            torch.distributed.init_process_group(
                "gloo", "file://{tmp_path}/store", rank=rank, world_size=2
            )

            class Model(torch.nn.Sequential):  # Dynamo skips the frames of torch's own modules.
                def forward(self, x):
                    return self[2](self[1](self[0](x)))

            torch.manual_seed(0)
            layers = [torch.nn.Linear(600, 600), torch.nn.GELU(), torch.nn.Linear(600, 600)]
            model, x = Model(*layers), torch.randn(2, 8, 600)
            expected = torch.autograd.grad(model(x).square().mean(), model.parameters())
            # Small buckets make Dynamo split the graph between them.
            parallel = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
            run = torch.compile(parallel, backend="fusewise")
            for _ in range(2):
                model.zero_grad()
                run(x[rank]).square().mean().backward()
                torch.testing.assert_close([p.grad for p in model.parameters()], list(expected))
            assert sys.modules["fusewise"].cache_stats().misses > 0
            torch.distributed.destroy_process_group()
            """
        )
    )
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([sys.executable, script, rank], env=environment) for rank in "01"]
    assert [rank.wait(timeout=200) for rank in ranks] == [0, 0]


def test_writes_to_inputs_that_the_graph_reads_elsewhere(device):
    def step(cache, count, row):
        before = cache.flip(0)
        cache.index_copy_(0, count + torch.arange(1, device=device), row)
        count.add_(1)
        cache[:, 1:] = cache[:, :-1].clone()
        return before, cache.sum(0)

    def run(function):
        cache, count = torch.arange(12.0, device=device).view(4, 3), torch.tensor(1, device=device)
        return (
            [function(cache, count, -torch.ones(1, 3, device=device)) for _ in "ab"],
            cache,
            count,
        )

    torch.testing.assert_close(run(compiled(step)), run(step), rtol=0, atol=0)


def test_attention_over_a_view_that_has_been_written(device):
    def attend(q, cache):
        first = cache[:1]
        cache.mul_(2)
        return F.scaled_dot_product_attention(q, first, first)

    q, cache = torch.randn(1, 2, 3, 8, device=device), torch.randn(2, 2, 5, 8, device=device)
    torch.testing.assert_close(compiled(attend)(q, cache.clone()), attend(q, cache))


@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm_with_channels_last(device, is_training):
    x = torch.randn(6, 5, 9, 11, device=device).contiguous(memory_format=torch.channels_last) + 50
    x[0, 1, 0, 0] = 1e3
    weight, bias, mean, variance = torch.rand(4, 5, device=device) + 0.5

    def normalize(x, weight, bias):
        running = mean.to(x.dtype).clone(), variance.to(x.dtype).clone()
        return F.batch_norm(x, *running, weight, bias, is_training)

    found = with_gradients(compiled(normalize), x, weight, bias)
    expected = with_gradients(normalize, x.double(), weight.double(), bias.double())
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-3, check_dtype=False)


def test_control_flow_has_regions_of_its_own(device):
    def attend(q):
        return F.dropout(F.scaled_dot_product_attention(q, q, q), 1e-12) + q

    nested = torch.compiler.nested_compile_region(attend)

    def both(q):
        return nested(torch.cond(q.sum() > -1e9, attend, torch.cos, (q,)))

    q = torch.randn(1, 2, 4, 8, device=device)
    torch.testing.assert_close(compiled(both)(q), attend(attend(q)))
    assert fw.torch.explain(both, q).fallbacks == []


def test_what_a_backward_pass_saves_may_be_overwritten(device):
    def overwrite(q, targets):
        mask = torch.ones(5, 5, dtype=torch.bool, device=device)
        logits = F.scaled_dot_product_attention(q, q, q, mask)[0, 0] * 2
        loss = F.cross_entropy(logits, targets)
        mask[:, 0], logits[:, 0] = False, -9
        return loss + logits

    check_both_passes(
        overwrite, torch.randn(1, 1, 5, 8, device=device), torch.arange(5, device=device)
    )


def test_cross_entropy_of_chosen_rows_and_under_torch_func(device):
    x, targets = torch.randn(6, 4, device=device), torch.arange(6, device=device) % 4
    for function in (
        lambda x, t: F.cross_entropy(x[t > 0], t[t > 0]),
        torch.func.grad(F.cross_entropy),
    ):
        torch.testing.assert_close(compiled(function)(x, targets), function(x, targets))


def test_a_row_of_a_cache_is_written_in_place(device):
    def write(keys, values, place, row):
        keys.index_copy_(1, place, row)
        values[:, 5:6] = row

    keys, values = torch.zeros(2, 3, 4096, 8, device=device).bfloat16().unbind()
    keys, place, row = keys.clone(), torch.tensor([5], device=device), torch.ones_like(keys[:, :1])
    explanation = fw.torch.explain(write, keys, values, place, row)
    assert sum(kernel.bytes_read for kernel in explanation.kernels) < keys.nbytes / 4
    assert keys.sum() == keys[:, 5].sum() == values.sum() == values[:, 5].sum() == 24
