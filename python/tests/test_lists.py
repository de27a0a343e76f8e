"""Lists, tuples and dicts of arrays, in and out of `fuse`, `prepare` and `eval`."""

from collections import namedtuple

import numpy as np
import pytest

import fusewise as fw
from support import assert_same, counting

SIZES = (3, 1, 0, 40)


def momentum(weights, velocities, rate):
    velocities = [0.5 * v + 1 for v in velocities]
    return [w - rate * v for w, v in zip(weights, velocities, strict=True)], velocities


def state(sizes=SIZES):
    return [counting(size) for size in sizes], [counting(size) * 4 for size in sizes]


def on(device, lists):
    return [[fw.asarray(x, device=device, copy=True) for x in arrays] for arrays in lists]


def assert_lists_same(lists, expected):
    for arrays, expected_arrays in zip(lists, expected, strict=True):
        for array, expected_array in zip(arrays, expected_arrays, strict=True):
            assert_same(array, expected_array)


def test_results_come_in_the_containers_that_the_function_returned():
    Pair = namedtuple("Pair", "first rest")
    nest = fw.fuse(lambda x: [x + 1, (x + 2, []), Pair(x + 3, [x + 4])])
    results = nest(np.array(0))
    assert results == [1, (2, []), (3, [4])]
    assert type(results[2]) is Pair
    assert type(results[2].rest[0]) is np.ndarray


def test_a_fused_function_returns_and_writes_lists_of_lists(device):
    step, out = fw.fuse(momentum), on(device, state())
    once = momentum(*state(), 0.25)
    assert_lists_same(step(*out, 0.25), once)
    assert step(*out, 0.25, out=out) is out
    assert_lists_same(out, once)
    step(*out, 2.0, out=tuple(map(tuple, out)))
    assert_lists_same(out, momentum(*once, 2.0))


def test_torch_allocates_the_arrays_of_a_list(torch, device):
    lists = [[torch.from_numpy(x).to(device) for x in arrays] for arrays in state()]
    results = fw.fuse(momentum)(*lists, 0.25)
    assert {type(x) for arrays in results for x in arrays} == {torch.Tensor}
    assert_lists_same(results, momentum(*state(), 0.25))


def test_a_plan_returns_and_writes_lists_of_lists(device):
    def halves(*flat):
        return momentum(flat[: len(SIZES)], flat[len(SIZES) :], 0.25)

    out = on(device, state())
    flat, expected = [*out[0], *out[1]], momentum(*state(), 0.25)
    assert_lists_same(fw.prepare(halves, *flat).run(*flat), expected)
    assert fw.prepare(halves, *flat, out=out).run(*flat, out=out) is out
    assert_lists_same(out, expected)


def test_eval_and_lazy_calls_take_lists_of_lists(device):
    out, once = on(device, state()), momentum(*state(), 0.25)
    assert_lists_same(fw.eval(momentum(*out, 0.25)), once)
    assert fw.explain(momentum(*out, 0.25), out=out).kernels
    fw.eval(*momentum(*out, 0.25), out=out)
    assert_lists_same(out, once)
    fw.fuse(momentum)(out[0], [+v for v in out[1]], 2.0, out=out)
    assert_lists_same(out, momentum(*once, 2.0))


def test_out_must_be_nested_as_the_results_are():
    # Every array has one shape, so only the nesting shows the mistake.
    weights, velocities = lists = on("cpu", state((2, 2, 2)))
    pairs = list(zip(weights, velocities, strict=True))
    step = fw.fuse(momentum)
    plan = fw.prepare(lambda *flat: momentum(flat[:3], flat[3:], 1.0), *weights, *velocities)
    step(*lists, 1.0, out=on("cpu", lists))
    for call in (
        lambda out: step(*lists, 1.0, out=out),
        lambda out: fw.fuse(momentum)(*lists, 1.0, out=out),
        lambda out: plan.run(*weights, *velocities, out=out),
        lambda out: fw.eval(momentum(*lists, 1.0), out=out),
    ):
        with pytest.raises(ValueError, match=r"are \[2 x \[3 x array]], but out is \[3 x \[2 x"):
            call(pairs)
        with pytest.raises(ValueError, match=r"out is \[6 x array]"):
            call(weights + velocities)
    assert_lists_same(lists, state((2, 2, 2)))


def test_a_lone_array_matches_a_list_of_one():
    x = np.zeros(1)
    fw.fuse(lambda x: [x + 1])(x, out=x)
    fw.fuse(lambda x: x + 2)(x, out=[x])
    assert x.tolist() == [3]


def test_bad_lists():
    x, endless = np.zeros(2), []
    endless.append(endless)
    assert fw.fuse(lambda x: ([], []))(x) == ([], [])
    with pytest.raises(TypeError, match="not str"):
        fw.fuse(lambda x: [x, ["x"]])(x)
    with pytest.raises(RecursionError):
        fw.fuse(lambda x: endless)(x)
    with pytest.raises(RecursionError):
        fw.fuse(lambda x: x)(x, out=endless)


def test_two_thousand_arrays_are_traced_once(device, counted):
    step, traces = counted(lambda *arguments: momentum(*arguments))
    expected = state(range(64, 1064))
    out = on(device, expected)
    for rate in (0.5, 2.0):
        step(*out, rate, out=out)
        expected = momentum(*expected, rate)
    assert len(traces) == 1
    assert_lists_same(out, expected)


def named(x):
    return {"twice": 2 * x, "rest": [{"next": x + 1}, None], 3: {}}


def test_results_may_be_dicts(device):
    x = fw.asarray([1.0, 2.0], device=device)
    for results in (fw.fuse(named)(x), fw.prepare(named, x).run(x)):
        assert list(results) == ["twice", "rest", 3]
        assert (results["rest"][1], results[3]) == (None, {})
        assert (results["twice"].tolist(), results["rest"][0]["next"].tolist()) == ([2, 4], [2, 3])
    gradients = fw.eval(fw.grad(fw.sum(x * x), {"x": x}))
    assert type(gradients["x"]) is fw.Tensor
    assert gradients["x"].tolist() == [2, 4]


def test_out_is_a_dict_with_the_same_keys_in_the_same_order():
    both = fw.fuse(lambda x: {"a": x + 1, "b": x + 2})
    x, out = np.zeros(1), {"a": np.zeros(1), "b": np.zeros(1)}
    assert both(x, out=out) is out
    assert out == {"a": 1, "b": 2}
    assert fw.eval({"a": fw.asarray(x) + 3, "b": fw.asarray(x) + 4}, out=out) is out
    assert fw.prepare(both, x, out=out).run(x + 4, out=out) == {"a": 5, "b": 6}
    for other in ({"b": x, "a": x + 0}, {"a": x, "c": x + 0}, [x, x + 0]):
        with pytest.raises(ValueError, match=r"results are {'a': array, 'b': array}, but out is"):
            both(x, out=other)


@pytest.mark.parametrize("backend", [None, "eager", "aot_eager"])
def test_a_dict_of_results_in_torch(torch, backend):
    Pair = namedtuple("Pair", "first rest")
    fused, other = fw.fuse(named), fw.fuse(lambda x: Pair(x, {"same": +x}))

    def loss(x):
        results = fused(other(x).rest["same"])
        return (results["twice"] * results["rest"][0]["next"]).sum()

    torch.compiler.reset()
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    (torch.compile(loss, backend=backend, fullgraph=True) if backend else loss)(x).backward()
    assert x.grad.tolist() == [6, 10]
