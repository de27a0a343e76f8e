"""NumPy's indexing by arrays and masks, to read and to assign."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import fusewise as fw
from support import assert_same, counting, host


def tensor(array, device):
    return fw.asarray(array, device=device, copy=True)


def test_a_slice_between_an_integer_and_a_list_moves_their_axis_first(device):
    x = tensor(counting(2, 3, 4), device)
    assert x[1, :, [0, 3]].tolist() == [[12, 16, 20], [15, 19, 23]]


@st.composite
def keys(draw, shape):
    """Any key that NumPy takes for the shape. Its arrays select `count` places."""
    count, items, axis = draw(st.integers(0, 3)), [], 0
    while axis < len(shape) and draw(st.integers(0, 5)):
        extent = shape[axis]
        kind = draw(st.sampled_from(["array", "mask", "integer", "slice", "none", "ellipsis"]))
        if kind == "array":
            form = draw(st.sampled_from([(count,), (2, 1), ()]))
            items.append(draw(hnp.arrays("int32", form, elements=st.integers(-extent, extent - 1))))
        elif kind == "mask":
            covered = shape[axis : axis + draw(st.integers(1, 2))]
            size = np.prod(covered)
            order = np.array(draw(st.permutations(range(size))))
            items.append((order < (count if count <= size else 1)).reshape(covered))
            axis += len(covered) - 1
        elif kind == "integer":
            items.append(draw(st.integers(-extent, extent - 1)))
        elif kind == "slice":
            items.append(draw(st.slices(extent)))
        elif kind == "none" or any(item is ... for item in items):
            items.append(None)
            continue
        else:
            return (*items, ..., *draw(keys(shape[axis:][-1:]).filter(takes_one_axis)))
        axis += 1
    return tuple(items)


def takes_one_axis(key):
    return len(key) == 1 and key[0] is not None and key[0] is not ...


@given(data=st.data(), is_lazy=st.booleans(), has_own_indices=st.booleans())
def test_reads_and_assignments_agree_with_numpy(device, data, is_lazy, has_own_indices):
    array = counting(4, 3, 2, dtype="int32").T
    x = tensor(array.T, device).T
    x = x + 0 if is_lazy else x
    key = own = data.draw(keys(array.shape))
    if has_own_indices:
        own = tuple(tensor(i, device) if isinstance(i, np.ndarray) else i for i in key)
    expected = np.array(array[key])
    before = x[own] + 0
    assert_same(before, expected)

    shape = expected.shape[data.draw(st.integers(0, expected.ndim)) :]
    values = -1 - counting(*shape, dtype="int32")
    array[key] = values
    x[own] = tensor(values, device)
    assert_same(x, array)
    assert_same(before, expected)


@pytest.mark.parametrize(
    "key",
    [
        *(True, False, np.True_, (0, True), (..., False)),
        *([], [[1], [0]], [True, False], range(2), ((0, 1), (2, 0))),
        *(np.array([1], ">i2"), np.array([1, 0], np.uint64), np.zeros(0, int), np.zeros(0, bool)),
    ],
    ids=repr,
)
def test_other_spellings_of_arrays(device, key):
    array = counting(2, 3)
    x = tensor(array, device)
    assert_same(x[key], array[key])
    x[key] = array[key] = 7
    assert_same(x, array)


def test_a_mask_takes_values_that_broadcast_along_it(device):
    array, mask = counting(2, 3, 4), np.array([True, False, True])
    x = tensor(array, device)
    for values in (counting(2, 1, 4), counting(1, 1, 1, 4), counting(2, 2, 1), counting(2, 4)):
        array[:, mask] = values
        x[:, mask] = tensor(values, device)
        assert_same(x, array)


def test_an_update_through_an_index_counts_a_repeated_place_once(device):
    x = tensor(counting(4), device)
    x[[0, 0, 2]] += 10
    x[x > 10] *= 2
    assert x.tolist() == [10, 1, 24, 3]


def test_a_result_shares_neither_the_array_nor_a_numpy_index(device):
    x, order = tensor(counting(3), device), np.array([2, 0])
    taken, chosen = x[order], x[x > 0]
    order[:] = 1
    taken[0] = chosen[0] = -1
    x[0] = 9
    assert (x.tolist(), taken.tolist(), chosen.tolist()) == ([9, 1, 2], [-1, 0], [-1, 2])


def test_an_assignment_copies_no_array(device):
    x = fw.eval(fw.sequential((1024, 1024), dtype=fw.int32, device=device))
    rows = tensor([3, 5], device)
    fw.set_memory_limit(device, fw.memory_in_use(device) + (1 << 20))
    try:
        x[x > 6000] = 0
        x[rows] = x[rows[::-1]] + 1
        x[rows, rows] = -1
        x[1:, x[0] == 2] = 7
    finally:
        fw.set_memory_limit(device, None)
    assert x[3, :5].tolist() == [5121, 5122, 7, -1, 5125]
    assert int(x[6:, 3:].max()) == 0


def test_indices_and_a_masked_scalar_fuse(device):
    @fw.fuse
    def update(x, i, floor):
        x[x < floor] = floor
        x[i, 0] = -1
        return x[:, i] * 2

    array, i = counting(3, 3), np.array([2, 0])
    x = tensor(array, device)
    result = update(x, tensor(i, device), 4.0)
    assert_same(result, update.__wrapped__(array, i, 4.0))
    assert_same(x, array)
    (kernel,) = fw.explain(fw.put_at(x, [x < 0], 0), out=x, target="cuda:0").kernels
    assert kernel.bytes_read == kernel.bytes_written == 36


def test_a_mask_that_needs_its_count_is_refused_in_a_fused_function():
    def assign(x):
        x[x > 0] = x[:2]

    for function in (lambda x: x[x > 0], assign):
        with pytest.raises(ValueError, match=r"depends on the data.*fused"):
            fw.fuse(function)(counting(3))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (([0, 2],), "index 2 is out of range for an axis of extent 2"),
        ((0, np.array([-4])), "index -4 is out of range for an axis of extent 3"),
        ((np.ones(3, bool),), r"mask of shape \(3,\) does not match"),
        ((np.ones((2, 3), bool), 0), "too many"),
        (([0, 1], [0, 1, 2]), "2 against 3"),
        (([0.5],), "not an array of float64"),
        ((fw.ones(1),), "integers or bool, not float32"),
    ],
)
def test_a_bad_key_is_an_index_error_and_writes_nothing(device, key, message):
    x = tensor(counting(2, 3), device)
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(IndexError, match=message):
        x[key] = 0
    assert_same(x, counting(2, 3))


def test_an_index_past_its_own_axis_does_not_reach_the_next_row(device):
    x, rows, columns = (tensor(a, device) for a in (counting(2, 3), [0], [3]))

    def assign():
        x[rows, columns] = -1
        fw.synchronize(device)

    for use in (lambda: host(x[rows, columns]), assign):
        with pytest.raises(IndexError, match=r"3 is out of range.*extent 3"):
            use()
    assert_same(x, counting(2, 3))


def test_values_that_do_not_fit_a_mask_are_refused(device):
    x = tensor(counting(4, dtype="int8"), device)
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        x[x > 0] = x[:2]
    with pytest.raises(ValueError, match="300"):
        x[x > 0] = 300
    assert x.tolist() == [0, 1, 2, 3]


def test_a_write_through_a_0d_index_arrives_or_raises(device):
    x = fw.eval(fw.zeros((2, 3), dtype="int32", device=device))
    labels = fw.asarray([1, 0], device=device)
    x[labels[0]][2] += 1
    row = x[labels.argmin() - 1]
    row += 10
    assert x.tolist() == [[10, 10, 10], [0, 0, 1]]

    @fw.fuse
    def add_to_row(x, i):
        x[i] += 5

    @fw.fuse
    def set_through_row(x, i):
        x[i][1] = 99

    add_to_row(x, labels[0])
    with pytest.raises(TypeError, match="cannot be assigned to"):
        set_through_row(x, labels[0])
    assert x.tolist() == [[10, 10, 10], [5, 5, 6]]


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_few_patches_of_windows_need_no_copy(device, is_fused):
    def patches(image, i, j):
        return fw.sliding_window(image[::-1], (8, 5), step=2)[i, j, 1:]

    image, i, j = np.arange(300 * 200).reshape(300, 200), np.array([[3], [-1]]), np.array([0, 97])
    windows = np.lib.stride_tricks.sliding_window_view(image[::-1], (8, 5))[::2, ::2]
    arguments = [fw.asarray(array, device=device) for array in (image, i, j)]
    if is_fused:
        plan = fw.prepare(patches, *arguments)
        result, scratch = plan.run(*arguments), plan.scratch_bytes
    else:
        result, scratch = patches(*arguments), fw.explain(patches(*arguments)).scratch_bytes
    assert scratch < 1000
    assert result.tolist() == windows[i, j, 1:].tolist()
    with pytest.raises(IndexError, match="index 98"):
        patches(arguments[0], arguments[1], arguments[2] + 1).tolist()
