"""A fused function gives what the undecorated one would, whatever has changed since its trace."""

import dataclasses
import functools
import gc
import types
import weakref

import numpy as np
import pytest

import fusewise as fw

ONE = np.ones(1, np.float32)
RATE = 2


def times_global(x):
    return x * RATE


def global_rate(monkeypatch):
    return times_global, lambda rate: monkeypatch.setitem(globals(), "RATE", rate)


def global_of_a_callee(monkeypatch):
    return lambda x: times_global(x) + 0, global_rate(monkeypatch)[1]


def global_of_a_fused_callee(monkeypatch):
    inner = fw.fuse(times_global)
    return lambda x: inner(x) + 0, global_rate(monkeypatch)[1]


def closure_cell(_):
    rate = 2

    def change(new):
        nonlocal rate
        rate = new

    return lambda x: x * rate, change


def dict_item(_):
    config = {"rates": [2]}
    return lambda x: x * config["rates"][0], lambda rate: config["rates"].insert(0, rate)


def attribute_of(holder):
    holder.rate = 2
    return lambda x: x * holder.rate, functools.partial(setattr, holder, "rate")


def object_attribute(_):
    return attribute_of(types.SimpleNamespace())


def class_attribute(_):
    return attribute_of(type("Config", (), {}))


def module_attribute(_):
    return attribute_of(types.ModuleType("config"))


def default_argument(_):
    def function(x, rate=2):
        return x * rate

    return function, lambda rate: setattr(function, "__defaults__", (rate,))


def numpy_element(_):
    rates = np.array([2])
    return lambda x: x * int(rates[0]), rates.fill


def tensor_element(_):
    rates = fw.eval(fw.full(1, 2.0))
    return lambda x: x * float(rates[0]), functools.partial(rates.__setitem__, 0)


def captured_tensor(_):
    rates = fw.eval(fw.full(1, 2.0))
    return lambda x: x * rates, functools.partial(rates.__setitem__, 0)


def captured_fill(_):
    rates = fw.full(1, 2.0)
    return lambda x: x * rates, functools.partial(rates.__setitem__, 0)


@pytest.mark.parametrize(
    "make",
    [
        global_rate,
        global_of_a_callee,
        global_of_a_fused_callee,
        closure_cell,
        dict_item,
        object_attribute,
        class_attribute,
        module_attribute,
        default_argument,
        numpy_element,
        tensor_element,
        captured_tensor,
        captured_fill,
    ],
)
def test_a_change_in_what_the_function_reads_is_followed(make, monkeypatch):
    function, change = make(monkeypatch)
    fused = fw.fuse(function)
    assert [fused(ONE)[0], fused(ONE)[0]] == [2, 2]
    change(5)
    assert fused(ONE)[0] == 5


class Layer:
    def __init__(self):
        self.rate = 2

    @fw.fuse
    def scale(self, x):
        return x * self.rate


def test_a_method_follows_its_object_and_compiles_nothing_again(device):
    layer, x = Layer(), fw.asarray(ONE, device=device)
    assert layer.scale(x).tolist() == [2]
    compiled = fw.cache_stats().misses
    for layer.rate in (5, 7, 11):
        assert layer.scale(x).tolist() == [layer.rate]
    assert fw.cache_stats().misses == compiled


def test_a_method_does_not_keep_its_object():
    layer = Layer()
    layer.scale(ONE)
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


@dataclasses.dataclass(frozen=True)
class Config:
    factor: object


def test_equal_arguments_of_different_types_get_different_traces():
    scale = fw.fuse(lambda x, config: x * config.factor)
    x = np.ones(1, np.int32)
    assert [scale(x, Config(factor)).dtype for factor in (2, 2.0)] == [np.int32, np.float32]
    assert [np.signbit(scale(ONE, Config(zero)))[0] for zero in (0.0, -0.0)] == [False, True]


class Smoother:
    def __init__(self, state):
        self.state, self.time, self.log = state, 0.0, []

    def step(self, x, dt):
        self.state = 0.5 * self.state + x
        self.time += dt
        self.log.append(x.sum())
        return self.state

    def rescale(self, x):
        x *= 2
        return x / float(self.state.sum())


def test_what_a_method_stores_keeps_its_value():
    smoother, step, buffer = Smoother(ONE * 0), fw.fuse(Smoother.step), ONE.copy()
    for buffer[0], expected in ((4, 4), (8, 10), (1, 6)):
        assert step(smoother, buffer, 0.25)[0] == expected
    buffer[0] = -1
    assert (smoother.state.tolist(), smoother.time) == ([6], 0.75)
    assert [float(total) for total in smoother.log] == [4, 8, 1]


def test_an_update_is_seen_by_another_library_that_reads_the_array(torch, device):
    for state in (np.float32([1, 3]), torch.tensor([1.0, 3.0], device=device)):
        assert fw.fuse(Smoother.rescale)(Smoother(state), state).tolist() == [0.25, 0.75]
        assert state.tolist() == [2, 6]


def test_a_float_is_a_float_to_a_function_that_asks():
    assert fw.fuse(lambda x, a: x * a if isinstance(a, float) else x)(ONE, 3.0)[0] == 3


@pytest.mark.parametrize("other", [None, Layer()], ids=["reused", "traced each time"])
def test_an_element_of_a_numpy_array_is_a_copy_as_in_numpy(other):
    def swap_ends(u, _):
        u *= 1
        u[0], u[-1] = u[-1], u[0]
        u[1] += 10
        middle = u[1, ...]
        middle *= 2

    array, expected = np.float32([[1, 2, 3]] * 2)
    fw.fuse(swap_ends)(array, other)
    swap_ends(expected, other)
    assert array.tolist() == expected.tolist() == [3, 24, 1]


def test_side_effects_happen_at_every_call():
    calls = []

    @fw.fuse
    def noisy(x):
        calls.append(x * 5)
        return x * len(calls)

    assert [noisy(ONE)[0] for _ in range(3)] == [1, 2, 3]
    assert [float(logged[0]) for logged in calls] == [5, 5, 5]


def test_a_generator_of_random_numbers_is_asked_at_every_call():
    generator = np.random.default_rng(0)
    expected = np.random.default_rng(0).integers(1000, size=3).tolist()
    draw = fw.fuse(lambda x: x * int(generator.integers(1000)))
    assert [draw(ONE)[0] for _ in range(3)] == expected


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, low: x + fw.random.uniform(1, seed=0, low=low, high=1.0), 0.0, 2.0),
        (lambda x, std: x + fw.random.normal(1, seed=0, stddev=std), 1.0, -1.0),
        (lambda x, p: fw.random.dropout(x, seed=0, p=p), 0.5, 1.5),
        (lambda x, value: x + fw.full(1, value, dtype=fw.int8), 3.0, 300.0),
    ],
)
def test_a_traced_float_raises_the_error_that_it_would_without_fuse(device, function, good, bad):
    x, fused = fw.asarray(ONE, device=device), fw.fuse(function)
    with pytest.raises(ValueError) as plain:  # noqa: PT011 (The message is compared below.)
        function(x, bad)
    assert fused(x, good).tolist() == fw.eval(function(x, good)).tolist()
    for candidate in (fused, fw.fuse(function)):
        with pytest.raises(ValueError, match=str(plain.value).partition(":")[0]):
            candidate(x, bad)
