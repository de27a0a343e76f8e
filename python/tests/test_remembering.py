"""Code that never calls `eval` takes linear time and bounded memory, and is never stale."""

import numpy as np
import pytest

import fusewise as fw
from support import assert_same, host

SIZE = 8
RANDOM = np.random.default_rng(21)
MATRIX, OFFSET = RANDOM.random((SIZE, SIZE)) / SIZE, RANDOM.random(SIZE)


def work_left(x):
    """The lines of formula that a read would compute."""
    return sum(len(kernel.formula.splitlines()) for kernel in fw.explain(x).kernels)


def iterate(step, x, count):
    """As a solver does, which tests for convergence at each step."""
    for _ in range(count):
        x, previous = step(x), x
        assert float(abs(x - previous).max()) >= 0
    return x


def eagerly(step, x, count):
    for _ in range(count):
        x = fw.eval(step(x))
    return host(x)


@pytest.mark.parametrize("copy", [True, False])
def test_a_loop_that_reads_at_each_step_does_not_redo_the_earlier_steps(device, copy):
    matrix, offset = (fw.asarray(a, device=device, copy=copy or None) for a in (MATRIX, OFFSET))

    def step(x):
        return matrix @ x + offset

    x = iterate(step, offset, 12)
    kernels, memory = fw.cache_stats().misses, fw.memory_in_use(device)
    x = iterate(step, x, 200)
    assert fw.cache_stats().misses == kernels
    assert fw.memory_in_use(device) <= memory
    assert_same(x, eagerly(step, offset, 212))


def test_a_loop_over_fills_alone():
    x = iterate(fw.cos, fw.linspace(0, 1, SIZE), 100)
    assert work_left(x) < 10
    assert_same(x, eagerly(fw.cos, fw.linspace(0, 1, SIZE), 100))

    total = fw.zeros(SIZE)
    for count in range(1, 101):
        total += 1
        assert float(total[0]) == count
    assert work_left(total) < 10


def test_a_loop_of_scalars_stays_weak():
    x = iterate(fw.cos, fw.cos(1.0), 100)
    assert work_left(x) < 10
    assert (x * fw.ones(1, dtype=fw.float16)).dtype is fw.float16
    assert float(x) == pytest.approx(0.7390851332151607)


def test_a_value_that_the_loop_never_reads_is_bounded_too(device):
    step = total = fw.eval(fw.ones(SIZE, device=device))
    for _ in range(300):
        step = iterate(lambda x: x + 1, step, 1)
        total = total + step
    assert work_left(total) < 200
    assert host(total)[0] == 301 * 302 / 2


def test_a_loop_that_reads_nothing_keeps_a_bounded_graph():
    def oscillate(x, v):
        for _ in range(3 * 4096 + 20):
            x = x + v
            v = v - x
        return x

    start = np.arange(2 * SIZE, dtype=np.int32).reshape(2, SIZE)
    x = oscillate(*fw.asarray(start, copy=True))
    assert work_left(x) < 100
    assert_same(x, oscillate(*start))


def test_a_total_lets_go_of_its_terms(device):
    before, total, most = fw.memory_in_use(device), 0, 0
    for i in range(200):
        earlier = total * 1
        total = earlier + fw.eval(fw.full(1 << 18, i, dtype=fw.int32, device=device))
        most = max(most, fw.memory_in_use(device) - before)
    assert most < 80 << 20
    assert int(total[-1]) == sum(range(200))


def test_reading_each_element_computes_the_array_once(device):
    shares = fw.softmax(fw.asarray(OFFSET, device=device, copy=True))
    expected = host(fw.eval(shares)).tolist()
    assert [float(share) for share in shares] == expected
    assert "exp" not in str(fw.explain(shares))


def test_eval_always_computes_and_a_huge_broadcast_stays_lazy():
    x = fw.asarray(np.ones(1 << 16, np.float32), copy=True)
    doubled, pairs = x * 2, x[:, None] + x
    before = fw.memory_in_use("cpu")
    for i in range(10):
        fw.eval(doubled)
        assert float(pairs[i, i]) == 2
    assert fw.memory_in_use("cpu") == before


def test_a_remembered_16_bit_value_is_not_rounded(device):
    def step(x):
        return x + 2**-12

    x = iterate(step, fw.eval(fw.ones(SIZE, dtype=fw.float16, device=device)), 64)
    assert work_left(x) < 20
    assert_same(x, np.full(SIZE, 1 + 2**-6, np.float16))


def test_a_formula_over_numpys_memory_is_read_afresh_however_often():
    buffer = np.zeros(SIZE)
    own = fw.eval(fw.zeros(SIZE))
    formula = fw.asarray(buffer) * 2
    through_export, exported = own * 2, np.asarray(own)
    for number in range(20):
        buffer[:] = exported[:] = number
        assert float(formula[0]) == float(through_export.max()) == 2 * number


def remembered_from(source):
    return iterate(lambda x: x * 0.5 + source, source, 20)


def test_a_remembered_value_sees_the_writes_that_its_formula_would(device):
    source = fw.asarray(OFFSET, device=device, copy=True)
    x = remembered_from(source)
    expected = host(x)
    source += 1
    assert_same(x, expected)

    x = remembered_from(source)
    fw.eval(0, out=source)
    with pytest.raises(ValueError, match="evaluate the expression before"):
        fw.eval(x + 1)


@pytest.mark.parametrize("dtype", ["float64", "complex64", "int8"])
@pytest.mark.parametrize("is_exported_later", [False, True])
def test_a_write_by_numpy_under_a_remembered_value_is_an_error(dtype, is_exported_later):
    array = np.arange(SIZE).astype(dtype)
    source = fw.asarray(array, copy=is_exported_later)
    x = remembered_from(source)
    array = np.asarray(source)
    plan = fw.prepare(lambda: x + 1)
    fw.eval(x)
    array[[2, 3]] = array[[3, 2]]
    for use in (lambda: x.tolist(), lambda: fw.eval(x[1:] * 2), plan.run):
        with pytest.raises(ValueError, match="another library has since overwritten"):
            use()


def test_a_remembered_value_can_be_assigned_to_without_changing_older_ones(device):
    x = remembered_from(fw.eval(fw.zeros(SIZE, device=device)))
    view, older = x[:2], x + 1
    x[0] = 5
    assert (view.tolist(), older[:2].tolist()) == ([5, 0], [1, 1])


def test_an_expression_prints_its_values(device):
    x = fw.asarray([1, 2], device=device)
    place = "" if device == "cpu" else ", device=cuda:0"
    assert repr(x * 2) == str(x * 2) == f"Expr([2, 4], shape=(2,), dtype=int64{place})"
    assert "..., 999999999997" in " ".join(str(fw.arange(10**12, device=device)).split())

    texts = []
    fw.prepare(lambda y: texts.append(str(y + 1)) or y + 1, x)
    assert texts[0].startswith("Expr(shape=(2,), dtype=int64")
    lost = x + 1
    fw.eval(0, out=x)
    assert repr(lost).startswith("Expr(shape=(2,)")
    with pytest.raises(ValueError, match="overwritten"):
        str(lost)


def test_an_expression_converts_as_a_tensor_does():
    x = fw.asarray([1, 2]) * 2
    assert ["a", "b", "c"][x[0]] == "c"
    assert fw.zeros((x[0], 1)).shape == (2, 1)
    assert np.from_dlpack(x).tolist() == x.to("cpu").tolist() == [2, 4]
    for no_index in (x, x[0] / 1, x[0] > 0):
        with pytest.raises(TypeError, match="only a 0-d integer"):
            range(no_index)

    np.from_dlpack(x, copy=False)[0] = 7
    fw.asarray(x, copy=False)[1] = 8
    fw.asarray(x, copy=True)[1] = 9
    assert x.tolist() == [7, 8]
