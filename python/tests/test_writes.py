"""An expression keeps its value, and an in-place operator reaches the caller's memory."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fusewise as fw
from support import counting, host


def tensor(values, device, dtype="float32"):
    return fw.asarray(np.array(values, dtype), device=device, copy=True)


def values(x):
    return host(x).tolist()


def test_an_older_expression_keeps_its_value(device):
    x = tensor([1, 2, 6], device)
    m = x.mean()
    x -= m
    assert (values(m), values(x)) == (3, [-2, -1, 3])
    x *= 10
    assert values(m + x) == [-17, -7, 33]


def test_after_out_an_older_expression_is_an_error_that_names_the_remedies(device):
    x = tensor([1, 2, 6], device)
    m = x.mean()
    fw.eval(x - m, out=x)
    for use in (fw.eval, float, lambda e: fw.eval(e + 1), lambda e: fw.fuse(lambda y: y + e)(x)):
        with pytest.raises(ValueError, match=r"evaluate the expression before.*fuse.*prepare"):
            use(m)
    assert values(x.mean()) == 0


@pytest.mark.parametrize(
    "write",
    [
        lambda x: fw.fuse(lambda y: y + 1)(x, out=x),
        lambda x: fw.prepare(lambda y: y + 1, x, out=x).run(x, out=x),
        lambda x: fw.scale_tensor(x, 2),
        lambda x: fw.eval(0, out=x[1:2]),
    ],
)
def test_every_kind_of_output_counts_as_a_write(device, write):
    x = tensor([1, 2, 6], device)
    older = x * 2
    write(x)
    with pytest.raises(ValueError, match="evaluate the expression before"):
        fw.eval(older)


def test_a_write_to_other_elements_leaves_an_expression_alone(device):
    x = tensor([1, 2, 3, 4], device)
    even = x[::2] * 2
    before = fw.memory_in_use(device)
    fw.eval(0, out=x[1::2])
    x[1::2] += 1
    assert fw.memory_in_use(device) == before
    assert values(even) == [2, 6]


def test_rows_can_be_swapped(device):
    a = tensor([[1, 2], [3, 4]], device)
    t = a[0] * 1
    a[0] = a[1]
    a[1] = t
    assert values(a) == [[3, 4], [1, 2]]


def test_a_write_through_another_import_of_the_same_array_is_seen():
    array = np.ones(3, np.float32)
    older = fw.asarray(array) + 1
    again = fw.asarray(array)
    again += 5
    assert (values(older), array.tolist()) == ([2] * 3, [6] * 3)


def test_an_update_with_no_older_expression_copies_nothing(device):
    x, y = fw.eval(fw.ones((2, 1 << 20), device=device))
    fw.set_memory_limit(device, fw.memory_in_use(device) + (1 << 20))
    try:
        x += y
        x -= x.mean()
        x[:] = x * 2 + y
    finally:
        fw.set_memory_limit(device, None)
    assert values(x[:2]) == [1, 1]


def test_the_copy_goes_with_the_last_older_expression(device):
    x = fw.eval(fw.ones(1 << 20, device=device))
    before = fw.memory_in_use(device)
    first, second = x + 1, x * 3
    x += 1
    x += 1
    assert 4 << 20 <= fw.memory_in_use(device) - before < 5 << 20
    del first, second
    assert fw.memory_in_use(device) == before


def test_a_fill_accumulates_a_buffer_that_is_reused():
    total, buffer = fw.zeros(2), np.empty(2, np.float32)
    for number in (1, 2, 3):
        buffer[:] = number
        total += buffer
    assert values(total) == [6, 6]


def test_an_update_of_an_expression_reaches_its_other_names_and_views(device):
    y = tensor([1, 2, 3], device) * 2
    alias, view, derived = y, y[1:], y + 1
    y += 1
    view[0] = 0
    assert (values(alias), values(view), values(derived)) == ([3, 0, 7], [0, 7], [3, 5, 7])


def test_a_fused_function_updates_the_callers_array(device):
    @fw.fuse
    def step(p, g):
        p -= 0.5 * g

    p, g = tensor([1], device), tensor([1], device)
    older = p * 1
    assert step(p, g) is None
    assert (values(p), values(older)) == ([0.5], [1])
    arrays = np.ones((2, 1), np.float32)
    step(*arrays)
    assert arrays.tolist() == [[0.5], [1]]


def test_an_update_of_a_read_only_array_is_refused():
    array = np.ones(2, np.float32)
    array.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fw.fuse(lambda p: operator.iadd(p, 1))(array)


def test_an_update_that_another_argument_would_miss_is_refused():
    def update_then_read(a, b):
        a += 1
        return a + b

    array = np.ones(2, np.float32)
    with pytest.raises(ValueError, match="also reads that memory"):
        fw.fuse(update_then_read)(array, array)
    assert array.tolist() == [1, 1]


def test_a_fused_function_updates_a_tensor_that_it_captures_at_every_call(device):
    total = tensor([0], device)

    @fw.fuse
    def add(x):
        nonlocal total
        total += x
        return total * 1

    assert [values(add(tensor([n], device))) for n in (1, 2, 3)] == [[1], [3], [6]]


def test_numpy_on_the_left_writes_or_raises():
    array = np.ones(2, np.float32)
    with pytest.raises(TypeError):
        array += fw.ones(2)
    array[:] = fw.ones(2) * 3
    assert array.tolist() == [3, 3]


KEYS = [np.s_[...], np.s_[0], np.s_[1], np.s_[:, 0], np.s_[::-1], np.s_[:, ::-1], np.s_[:, 2]]
STEP = st.tuples(
    st.sampled_from(["derive", "view", "add", "assign"]),
    st.integers(0, 99),
    st.integers(0, 99),
    st.sampled_from(KEYS),
)


def run_steps(steps, a, b):
    """The same lines serve NumPy and fusewise."""
    names = [a, b]
    for action, first, second, key in steps:
        x, y = names[first % len(names)], names[second % len(names)]
        key = key if x.ndim == 2 else np.s_[::-1]
        part = y if y.ndim <= x[key].ndim else y[2]
        if action == "derive":
            names.append(x * 2 + y)
        elif action == "view":
            names.append(x[key].T)
        elif action == "add":
            x[key] += part
        else:
            x[key] = part - 1
    return names


@pytest.mark.parametrize("is_fused", [False, True])
@given(steps=st.lists(STEP, min_size=1, max_size=6))
def test_programs_that_write_in_place_agree_with_numpy(device, is_fused, steps):
    arrays = counting(3, 3, dtype="int32"), counting(3, 3, dtype="int32") * 7
    tensors = [fw.asarray(array, device=device, copy=True) for array in arrays]
    expected = run_steps(steps, *arrays)

    def program(a, b):
        return run_steps(steps, a, b)

    results = (fw.fuse(program) if is_fused else program)(*tensors)
    assert [values(x) for x in [*tensors, *results]] == [x.tolist() for x in [*arrays, *expected]]
