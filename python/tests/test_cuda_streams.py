"""Each test puts slow work in front of a producer, so that a consumer that does not wait reads
stale values. Kernels are compiled beforehand, since compiling would give the slow work time to end.
"""

import gc
import weakref

import pytest

import fusewise as fw

pytestmark = pytest.mark.usefixtures("gpu")

SIZE = 1 << 16
SLOW_CYCLES = 400_000_000


@fw.fuse
def add_one(x):
    return x + 1


@pytest.fixture
def x(torch, gpu):
    """Zeros, with every kernel that the tests use on them loaded."""
    zeros = torch.zeros(SIZE, device="cuda")
    for _ in range(2):
        fw.eval(fw.asarray(zeros) + 1, out=zeros)
        add_one(zeros, out=zeros)
        add_one(zeros).clone()
        fw.eval(fw.asarray(zeros) + 1)
    torch.cuda._sleep(1)
    zeros.fill_(0)
    torch.cuda.synchronize()
    yield zeros
    torch.cuda.synchronize()


def slow_stream(torch):
    """A non-blocking stream that is busy for a fifth of a second."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLOW_CYCLES)
    return stream


def values(tensor):
    return set(tensor.tolist())


@pytest.mark.parametrize("consumer_is_default", [True, False])
def test_an_export_waits_for_our_stream_without_blocking(torch, x, consumer_is_default):
    ours = fw.asarray(x, copy=True)
    producer = slow_stream(torch)
    fw.eval(ours + 1, out=ours, stream=producer)
    with torch.cuda.stream(None if consumer_is_default else torch.cuda.Stream()):
        seen = torch.from_dlpack(ours).clone()
        assert not producer.query()
        assert values(seen) == {1}


def test_an_import_waits_for_torchs_stream(torch, x):
    with torch.cuda.stream(slow_stream(torch)):
        ours = fw.asarray(x.fill_(5))
    assert values(fw.eval(ours + 1, stream=torch.cuda.Stream())) == {6}


def test_eval_follows_torchs_current_stream(torch, x):
    ours = fw.asarray(x)
    stream = slow_stream(torch)
    with torch.cuda.stream(stream):
        x.fill_(5)
        fw.eval(ours + 1, out=ours)
        assert not stream.query()
        assert values(x.clone()) == {6}


def test_fuse_runs_on_torchs_current_stream(torch, x):
    stream = slow_stream(torch)
    with torch.cuda.stream(stream):
        result = add_one(x.fill_(5))
        assert not stream.query()
        assert values(result) == {6}


def test_fuse_on_a_named_stream_waits_for_torchs(torch, x):
    named = torch.cuda.Stream()
    with torch.cuda.stream(slow_stream(torch)):
        result = add_one(x.fill_(5), stream=named)
    named.synchronize()
    assert values(result) == {6}


def test_imported_memory_outlives_our_kernels(torch, x):
    source = torch.full((SIZE,), 5.0, device="cuda")
    result = fw.eval(fw.asarray(source) + 1, stream=slow_stream(torch))
    del source
    reusers = [torch.full((SIZE,), -1.0, device="cuda") for _ in range(8)]
    assert values(result) == {6}
    assert values(reusers[0]) == {-1}


def test_imported_memory_is_released_in_the_end(cupy):
    source = cupy.zeros(SIZE, "float32")
    reference = weakref.ref(source)
    fw.eval(fw.asarray(source) + 1)
    del source
    fw.synchronize("cuda")
    assert reference() is None


def test_cupys_current_stream_is_followed(torch, cupy, x):
    array = cupy.from_dlpack(x)
    array.fill(1)  # CuPy compiles a kernel for any value but 0.
    add_one(array)
    stream = slow_stream(torch)
    with cupy.cuda.Stream.from_external(stream):
        array.fill(5)
        result = add_one(array)
        fw.eval(fw.asarray(result) + 1, out=result)
        assert not stream.query()
        assert values(result) == {7}


def test_a_tensor_outlives_the_cupy_stream_that_used_it(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        ours = fw.eval(fw.asarray(cupy.full(SIZE, 5, "float32")) + 1)
    assert values(ours + 1) == {7}


def test_jax_waits_for_us_and_we_wait_for_jax(torch, jax, x):
    ours = fw.asarray(x, copy=True)
    double = jax.jit(lambda array: array * 2)
    double(jax.numpy.zeros(SIZE)).block_until_ready()
    fw.eval(ours + 1, out=ours, stream=slow_stream(torch))
    doubled = double(jax.dlpack.from_dlpack(ours))
    assert values(fw.eval(fw.asarray(doubled) + 1, stream=torch.cuda.Stream())) == {3}


def test_a_result_that_jax_still_reads_is_not_reused(jax):
    @jax.jit
    def read_late(matrix, late):
        matrix = jax.lax.fori_loop(0, 50, lambda _, m: m @ m, matrix, unroll=True)
        return late + matrix[0, 0]

    matrix, zeros = jax.numpy.zeros((4096, 4096)), jax.numpy.zeros(SIZE)
    fives = zeros + 5
    read_late(matrix, add_one(zeros)).block_until_ready()
    total = read_late(matrix, add_one(zeros))
    reusers = [add_one(fives) for _ in range(4)]
    assert (values(total), values(reusers[0])) == ({1}, {6})


def test_a_fused_function_replays_in_a_torch_graph(torch, x):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = add_one(add_one(x) * 2)
        add_one(x, out=x)
    for step in range(3):
        graph.replay()
        assert values(result) == {2 * step + 3}


def test_a_first_call_can_be_captured(torch, x):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fw.fuse(lambda x: fw.square(x - 3) * x)(x)
    x.fill_(5)
    graph.replay()
    assert values(result) == {20}


def test_imports_exports_and_plans_replay_in_a_torch_graph(torch, x):
    ours = fw.asarray(x, copy=True)
    plan = fw.prepare(lambda x: x * 2, ours)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fw.eval(fw.asarray(x) + 1, out=x)
        plan.run(x, out=ours)
        result = torch.from_dlpack(ours).clone()
    for step in (1, 2):
        graph.replay()
        assert values(result) == {2 * step}


def test_torchs_allocator_can_serve_us(torch, x):
    class TorchAllocator:
        def allocate(self, size, stream):
            return torch.cuda.caching_allocator_alloc(size, stream=stream)

        def deallocate(self, address, size, stream):
            torch.cuda.caching_allocator_delete(address)

    ours, before = fw.asarray(x), torch.cuda.memory_allocated()
    fw.set_allocator("cuda", TorchAllocator())
    try:
        result = fw.eval(ours + 1)
    finally:
        fw.set_allocator("cuda", None)
    assert torch.cuda.memory_allocated() == before + x.nbytes
    assert values(result) == {1}


def test_a_graph_keeps_the_constants_and_scratch_of_a_dropped_trace(torch, x):
    def shift(y):
        constant = fw.asarray([5.0] * SIZE, dtype="float32", device="cuda")
        return y[::-1] + constant

    fused, graph = fw.fuse(shift), torch.cuda.CUDAGraph()
    fused(x, out=x)
    with torch.cuda.graph(graph):
        fused(x, out=x)
    del fused
    gc.collect()
    reusers = [fw.eval(fw.full(SIZE, -1.0, device="cuda")) for _ in range(8)]
    graph.replay()
    assert values(x) == {10}
    assert all(values(reuser) == {-1} for reuser in reusers)


def test_an_export_that_torch_has_dropped_is_not_reused_before_its_read(torch, x):
    fives = fw.asarray(x + 4)
    ours = fw.eval(fives + 1)
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        imported = torch.from_dlpack(ours)
        torch.cuda._sleep(SLOW_CYCLES)
        seen = imported.clone()
    del imported, ours
    reusers = [fw.eval(fives + 2) for _ in range(4)]
    assert not side.query()
    side.synchronize()
    assert (values(seen), values(reusers[0])) == ({5}, {6})


@pytest.mark.parametrize(
    "write",
    [
        lambda x, y, side: add_one(x, out=y, stream=side),
        lambda x, y, side: fw.eval(fw.asarray(x) + 1, out=y, stream=side),
    ],
)
def test_torch_waits_for_a_write_on_a_named_stream(torch, x, write):
    y = torch.zeros_like(x)
    side = slow_stream(torch)
    write(x, y, side)
    assert not side.query()
    assert values(y.clone()) == {1}


def test_an_export_to_an_unknown_consumer_can_be_dropped_during_a_capture(torch, x):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    capsule = fw.asarray(x, copy=True).__dlpack__(stream=side.cuda_stream)
    with torch.cuda.graph(graph):
        del capsule
        result = add_one(x)
    graph.replay()
    assert values(result) == {1}


def test_memory_that_we_have_freed_is_there_for_torch(torch):
    size = torch.cuda.mem_get_info()[0] * 6 // 10
    ours = fw.empty(size, dtype="uint8", device="cuda")
    del ours
    assert torch.empty(size, dtype=torch.uint8, device="cuda").nbytes == size
    torch.cuda.empty_cache()
