"""Indexed reads and writes into given outputs, which may be their own inputs."""

import numpy as np
import pytest

import fusewise as fw
import indexing_oracle as oracle
from indexing_oracle import MIXED, lenient
from support import assert_same, counting


@pytest.fixture
def on(device):
    return lambda array: fw.asarray(array, device=device, copy=True)


@pytest.mark.parametrize("indices", [5, [5], [5, 900, 5]], ids=str)
def test_a_put_in_place_moves_only_the_chosen_places(on, indices):
    x, index = on(counting(1000, 256)), on(np.array(indices))
    report = fw.explain(lenient.put(x, index, on(counting(256)), 0), out=x).kernels
    assert len(report) == (1 if index.size == 1 else 2)
    winners = 0 if index.size == 1 else 8 * index.size
    assert sum(kernel.bytes_written for kernel in report) <= index.size * 256 * 4 + winners


@pytest.mark.parametrize("repeats", [1, 50])
def test_a_few_places_of_a_long_axis_are_put_without_a_pass_over_it(on, repeats):
    array = np.zeros(100_000, np.float32)
    x = on(array)
    put = fw.fuse(lambda x, indices, values: fw.put(x, indices, values))
    # The second call must not see the winners that the first left in the scratch.
    for places in ([5, 99_999, 70_000, 5, -1, 9], [9, 5, 3, 3, 70_000, 4]):
        indices = np.repeat(places, repeats)
        values = np.arange(indices.size, dtype=np.float32) + places[0]
        arguments = x, on(indices), on(values)
        report = fw.explain(fw.put(*arguments), out=x)
        assert sum(kernel.bytes_written for kernel in report.kernels) <= 12 * indices.size
        assert repeats > 1 or report.scratch_bytes < 1000
        put(*arguments, out=x)
        array[indices] = values
        assert_same(x, array)


def test_a_put_into_another_tensor_fills_all_of_it(on):
    x = counting(7, 7)
    expected = oracle.put(x, MIXED, -1, 0)
    source, wide = on(x), on(np.zeros((2, 7, 7)))
    result = lenient.put(source, on(MIXED), -1, 0)
    assert_same(fw.eval(result, out=wide), np.float64([expected, expected]))
    fw.eval(result, out=source.T)
    assert_same(source, expected.T)


def test_a_put_into_a_shifted_view_of_its_source(on):
    x = counting(8)
    tensor = on(x)
    fw.eval(fw.put(tensor[:-1], 2, -1), out=tensor[1:])
    assert_same(tensor, np.float32([0, 0, 1, -1, 3, 4, 5, 6]))


@pytest.mark.parametrize("size", [9, 70_000])
def test_inputs_are_read_before_the_output_is_written(on, size):
    order = np.random.default_rng(0).permutation(size)
    inverse, other = np.argsort(order), np.roll(order, 1)

    def in_place(formula):
        x = on(order)
        return fw.eval(formula(x), out=x)

    assert_same(in_place(lambda x: fw.take(x, on(other))), order[other])
    assert_same(in_place(lambda x: fw.take(on(other), x)), other[order])
    assert_same(in_place(lambda x: fw.take(x, x)), order[order])
    assert_same(in_place(lambda x: x - fw.take(x, 0)), order - order[0])
    assert_same(in_place(lambda x: fw.put(x, x, fw.arange(size))), inverse)
    assert_same(in_place(lambda x: fw.put(x, on(other), x)), order[np.argsort(other)])
    assert_same(in_place(lambda x: fw.put(x, x, x[::-1])), order[::-1][inverse])
    assert_same(in_place(lambda x: fw.put(x, on(other), fw.take(x, on(other)) + 1)), order + 1)


def test_a_put_may_overwrite_its_own_index_and_values(on):
    x = counting(3, 70_000, dtype="int64") + 1
    tensor = on(x)
    fw.eval(fw.put(tensor, tensor[1, 0] - 70_000, tensor[1, ::-1], 0), out=tensor)
    assert_same(tensor, oracle.put(x, 1, x[1, ::-1], 0))


@pytest.mark.parametrize("indices", [2, [2, 5, 2]], ids=str)
def test_one_eval_updates_a_cache_and_reads_it_before_and_after(on, indices):
    x, indices = counting(7, 300), np.array(indices)
    cache, after, before = on(x), on(np.zeros(300, np.float32)), on(np.zeros(300, np.float32))
    updated = fw.put(cache, on(indices), -cache[0], 0)
    fw.eval(updated, fw.sum(updated, 0), fw.sum(cache, 0), out=(cache, after, before))
    expected = oracle.put(x, indices, -x[0], 0)
    assert_same(cache, expected)
    assert_same(after, expected.sum(0))
    assert_same(before, x.sum(0))


def test_reading_an_updated_cache_copies_nothing(on):
    cache, total = on(counting(1000, 64)), on(counting(1000))
    updated = fw.put(cache, on(np.array(3)), on(counting(64)), 0)
    report = fw.explain(updated, fw.sum(updated, 1), out=(cache, total)).kernels
    assert sum(kernel.bytes_written for kernel in report) == 4 * (64 + 1000)


def test_two_tensors_swap_rows(on):
    x, y = counting(7, 5), -counting(7, 5)
    a, b, row = on(x), on(y), on(np.array(2))
    swapped = fw.put(a, row, fw.take(b, row, 0), 0), fw.put(b, row, fw.take(a, row, 0), 0)
    fw.eval(*swapped, out=(a, b))
    assert_same(a, oracle.put(x, 2, y[2], 0))
    assert_same(b, oracle.put(y, 2, x[2], 0))


def test_a_later_put_overwrites_an_earlier_one(on):
    x = counting(7, 7)
    tensor = on(x)
    twice = lenient.put(lenient.put(tensor, on(MIXED), -1, 0), [3, 4], -2, 1)
    expected = oracle.put(oracle.put(x, MIXED, -1, 0), [3, 4], -2, 1)
    assert_same(lenient.take(twice, on(MIXED), 1), oracle.take(expected, MIXED, 1))
    assert_same(fw.eval(twice, out=tensor), expected)


def test_a_fused_function_sees_new_indices_and_new_tensors(on):
    @fw.fuse
    def append(cache, position, table):
        cache = lenient.put(cache, position, lenient.take(table, position, 0), 0)
        return cache, position + 1, fw.sum(cache)

    for table in (counting(5, 3), -counting(5, 3)):
        state = on(np.zeros((4, 3), np.float32)), on(np.array(0)), on(np.array(0, np.float32))
        for step in range(1, 6):
            append(*state[:2], on(table), out=state)
            assert float(state[2]) == table[: min(step, 4)].sum()
        assert_same(state[0], table[:4])


def test_a_fused_put_follows_its_output_from_call_to_call(on):
    x = counting(7, 3)
    update = fw.fuse(lambda a, indices: lenient.put(a, indices, -1, 0))
    expected = oracle.put(x, MIXED, -1, 0)
    first, second, other = on(x), on(x), on(0 * x)
    assert_same(update(first, on(MIXED), out=first), expected)
    assert_same(update(second, on(MIXED), out=other), expected)
    assert_same(update(second, on(MIXED)), expected)
    assert_same(second, x)


def test_a_plan_made_in_place_refuses_another_output(on):
    x, other, index = on(counting(7)), on(-counting(7)), on(np.array(2))
    plan = fw.prepare(lambda a, i: fw.put(a, i, 9), x, index, out=x)
    with pytest.raises(ValueError, match="overlap"):
        plan.run(x, index, out=other)
    assert_same(other, -counting(7))
    assert_same(plan.run(other, index, out=other), oracle.put(-counting(7), 2, 9))


def test_a_plan_takes_its_index_as_a_number(on):
    x = counting(7, 3)
    plan = fw.prepare(lambda a, i: lenient.take(a, i, 0), on(x), 0)
    for index in MIXED.tolist():
        assert_same(plan.run(on(x), index, out=on(x[0])), oracle.take(x, index, 0))
