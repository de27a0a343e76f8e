"""What `grad` and `vjp` take, give and refuse, and their values where a formula is not smooth."""

import collections
import copy

import numpy as np
import pytest

import fusewise as fw
from gradient_oracle import normal
from support import assert_same, host, numpy_dtype

inf, nan = np.inf, np.nan


def only_rows_with_a_score(x):
    rows = x.reshape(2, 2)
    return fw.where(fw.any(rows > -inf, 1, keepdims=True), fw.softmax(rows) * fw.arange(2), 0)


HARD = {
    "where": (lambda x: fw.where(x > 0, fw.sqrt(x), 2 * x), [-9, 4], [2, 0.25]),
    "where over views": (lambda x: fw.where(x[::-1] > 0, fw.sqrt(x)[::-1], 0), [-9, 4], [0, 0.25]),
    "where over a sum": (
        lambda x: fw.where(x[::2] > 0, fw.log(fw.sqrt(x).reshape(2, 2).sum(1)), 0),
        [-1, -1, 1, 1],
        [0, 0, 0.25, 0.25],
    ),
    "where over softmax": (only_rows_with_a_score, [-inf, -inf, 1, 1], [0, 0, -0.25, 0.25]),
    "a mask": (lambda x: fw.sqrt(x)[x > 0], [-9, 0, 4], [0, 0, 0.25]),
    "a slice": (lambda x: fw.log(x)[1:], [0, 4], [0, 0.25]),
    "prod": (fw.prod, [3, 0, 5], [0, 15, 0]),
    "prod of two zeros": (fw.prod, [0, 0, 5], [0, 0, 0]),
    "cumulative_prod": (fw.cumulative_prod, [3, 0, 5], [1, 18, 0]),
    "cumulative_prod of two zeros": (fw.cumulative_prod, [3, 0, 5, 0, 2], [1, 18, 0, 0, 0]),
    "cumulative_logsumexp": (lambda x: fw.cumulative_logsumexp(x)[-1], [-inf, 1e3, 0], [0, 1, 0]),
    "hypot": (lambda x: fw.hypot(x[0], x[1]), [0, 0], [0, 0]),
    "std": (fw.std, [4, 4], [0, 0]),
    "abs": (abs, [-1, 0], [-1, 0]),
    "relu": (fw.relu, [0, 1], [0, 1]),
    "max": (fw.max, [5, 1, 5], [0.5, 0, 0.5]),
    "min": (fw.min, [1, 1, 5, 1, 1], [0.25, 0.25, 0, 0.25, 0.25]),
    "maximum": (lambda x: fw.maximum(x, 2), [1, 2, 3], [0, 0.5, 1]),
    "minimum": (lambda x: fw.minimum(x, x[::-1]), [1, 2, 3], [2, 1, 0]),
    "fmax": (lambda x: fw.fmax(x[0], x[1]), [nan, 2], [0, 1]),
    "clip": (lambda x: fw.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "put max": (
        lambda x: fw.put(x[:1], fw.zeros(2, dtype="int32"), x[1:], 0, reduce="max"),
        [5, 1, 5],
        [0.5, 0, 0.5],
    ),
    "logsumexp": (fw.logsumexp, [-inf, 3], [0, 1]),
    "logsumexp of nothing": (fw.logsumexp, [-inf, -inf], [0, 0]),
    "logaddexp": (lambda x: fw.logaddexp(x[0], x[1]), [-inf, -inf], [0.5, 0.5]),
    "pow": (lambda x: x[:2] ** x[2:], [0, 0, 0, 2], [0, 0, 0, 0]),
    "xlogy": (lambda x: fw.xlogy(x[0], x[1]), [0, 0], [0, 0]),
    "rms_norm": (lambda x: fw.rms_norm(x, 2)[0] * 2.0**71, [2.0**70, -(2.0**70)], [1, 1]),
    "stop_gradient": (lambda x: x * fw.stop_gradient(x), [3], [3]),
    "only stopped": (fw.stop_gradient, [3], [0]),
    "straight through": (lambda x: x + fw.stop_gradient(fw.round(x) - x), [0.3], [1]),
    "through integers": (lambda x: x.astype("int32") * 2.0, [3], [0]),
    "nothing": (fw.exp, [], []),
}


@pytest.mark.parametrize("name", HARD)
def test_a_hard_input(device, name):
    function, values, expected = HARD[name]
    x = fw.asarray(values, dtype="float32", device=device)
    assert_same(fw.grad(fw.sum(function(x)), x), np.array(expected, "float32"))


def test_nan_stays_out_of_second_derivatives():
    x = fw.asarray([-9.0, 4.0])
    first = fw.grad(fw.sum(fw.where(x > 0, fw.sqrt(x), x * x)), x)
    assert_same(fw.grad(fw.sum(first), x), np.array([2, -1 / 32], x.dtype.name))


def test_a_cotangent_of_zero_still_has_a_derivative():
    x, u = fw.asarray([1.0, 4.0]), fw.asarray([0.0, 0.0])
    pulled = fw.vjp(fw.where(x > 0, fw.sqrt(x), 0), x, u)
    assert host(fw.vjp(pulled, u, 1)).tolist() == [0.5, 0.25]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2"])
def test_a_narrow_gradient_is_summed_in_float32(device, dtype):
    w = fw.eval(fw.ones(2, dtype=dtype, device=device))
    rows = fw.ones((4096, 2), dtype=dtype)
    for y in (rows * w, rows @ w, fw.take(w, fw.arange(8192) % 2)):
        assert_same(fw.grad(y.astype("float32").sum(), w), np.full(2, 4096, numpy_dtype(dtype)))


def test_each_gradient_has_the_dtype_of_its_input(device):
    dtypes = ["bfloat16", "float32", "float64", "complex64"]
    inputs = [fw.eval(fw.full(3, 2, dtype=dtype, device=device)) for dtype in dtypes]
    loss = fw.sum(fw.real(inputs[0] * inputs[1] * inputs[2] * inputs[3]))
    for gradient, dtype in zip(fw.grad(loss, inputs), dtypes, strict=True):
        assert_same(gradient, np.full(3, 8, numpy_dtype(dtype)))


def test_the_scales_of_a_scaled_product(torch):
    a, b = (fw.eval(fw.asarray(normal(*s)).astype("float8_e4m3fn")) for s in [(3, 256), (256, 130)])
    scales = [fw.asarray(normal(*s).astype("float32")) for s in [(3, 2), (2, 2)]]
    found = fw.grad(fw.scaled_matmul(a, b, *scales).sum(), scales)
    s, t = (torch.tensor(host(x), dtype=torch.float64, requires_grad=True) for x in scales)
    left = torch.tensor(host(a.astype("float64"))) * s.repeat_interleave(128, 1)
    blocks = t.repeat_interleave(128, 0).repeat_interleave(128, 1)[:, :130]
    loss = (left @ (torch.tensor(host(b.astype("float64"))) * blocks)).sum()
    for gradient, expected in zip(found, torch.autograd.grad(loss, (s, t)), strict=True):
        np.testing.assert_allclose(host(gradient), expected, rtol=1e-4)


def test_gradients_are_nested_as_their_inputs():
    x, y = fw.asarray(2.0), fw.asarray(3.0)
    pair = collections.namedtuple("Pair", "x y")
    found = fw.grad(x * y, {"both": [pair(x, y)], "again": [{"x": x}]})
    assert list(found) == ["both", "again"]
    assert [float(g) for g in (found["both"][0].x, found["both"][0].y, found["again"][0]["x"])] == [
        3,
        2,
        3,
    ]


def test_an_input_may_be_any_step_of_the_formula():
    x = fw.asarray([1.0, 2.0])
    h = x * 3
    by_x, by_h = fw.grad(fw.sum(h * h + x), (x, h))
    assert (host(by_x).tolist(), host(by_h).tolist()) == ([19, 37], [6, 12])


def test_a_view_of_an_unrounded_formula_is_found_beneath_a_product():
    x = fw.eval(fw.ones(6, dtype="bfloat16"))
    h = (x * 2).reshape(2, 3)
    assert host(fw.grad(fw.sum(h @ x[:3]) + h.sum(), h)).tolist() == [[2] * 3] * 2


def test_gradients_pass_through_the_copies_that_reshapes_make():
    def shuffled(x):
        return fw.contiguous(x.T.reshape(2, 3).T.reshape(2, 3)[:, ::-1]).reshape(6)

    x = fw.asarray(np.arange(6.0).reshape(2, 3))
    places = host(shuffled(x))
    assert_same(fw.vjp([shuffled(x), x], x, [places, 1]), host(x) + 1)

    copy = x.T.reshape(6)
    fw.eval(0.0, out=copy)
    with pytest.raises(ValueError, match="reads a stored value"):
        fw.vjp([copy, x], x, [1, 1])


def test_a_traced_float_has_a_gradient():
    slope = fw.fuse(lambda x, rate: fw.grad(fw.sum(x * rate * rate), rate))
    assert [float(slope(fw.asarray([1.0, 2.0]), rate)) for rate in (2.0, 5.0)] == [12, 30]


def test_a_training_loop_gives_the_same_weights_however_it_is_written(device):
    x, start = (fw.asarray(normal(*shape), device=device) for shape in [(16, 3), (3,)])

    def loss(w):
        return fw.mean((fw.tanh(x @ w) - x[:, 0]) ** 2)

    @fw.fuse
    def step(w):
        w -= 0.1 * fw.grad(loss(w), w)

    evaluated, updated, lazy, fused = start, fw.eval(start), start * 1, fw.eval(start)
    for _ in range(20):
        evaluated = fw.eval(evaluated - 0.1 * fw.grad(loss(evaluated), evaluated))
        for w in (updated, lazy):
            value = loss(w)
            assert float(value) > 0
            w -= 0.1 * fw.grad(value, w)
        step(fused)
    assert float(loss(evaluated)) < float(loss(start)) / 2
    for w in (updated, lazy, fused):
        assert_same(w, host(evaluated))


def test_an_input_is_found_after_it_has_been_remembered():
    h = fw.asarray([1.0, 2.0]) * 3
    loss = fw.sum(h * h)
    for _ in range(5):
        repr(h)
    assert host(fw.grad(loss + h.sum(), h)).tolist() == [7, 13]


def test_reading_a_value_again_and_again_loses_no_gradient():
    w = fw.eval(fw.asarray([1.0, 2.0]))
    loss = fw.sum(w**3)
    slope = fw.grad(loss, w)
    for _ in range(6):
        assert (float(loss), slope.tolist()) == (9, [3, 12])
    assert fw.grad(loss + fw.sum(slope * slope), w).tolist() == [39, 300]

    x = fw.eval(fw.arange(12.0))
    y = x * x[::-1]
    jacobian = [host(fw.grad(y[i], x)) for i in range(12)]
    np.testing.assert_array_equal(jacobian, np.diag(host(x)[::-1]) + np.diag(host(x))[:, ::-1])


def test_a_fused_helper_is_differentiated_inside_any_fused_function():
    cubed = fw.fuse(lambda x: x**3)

    class Model:
        w = fw.asarray([1.0, 2.0])

        @fw.fuse
        def slope(self):
            return fw.grad(fw.sum(cubed(self.w) + self.w), self.w)

    assert Model().slope().tolist() == [4, 13]


def test_each_of_two_players_is_a_constant_to_the_other():
    a, b, momentum = fw.full(1, 2.0, device="cpu"), fw.full(1, 3.0, device="cpu"), fw.zeros(1)
    for _ in range(3):
        momentum += fw.grad(fw.sum(a * b), a)
        a -= momentum
        b += fw.grad(fw.sum(a * b), b)
    assert (a.tolist(), b.tolist()) == ([-7], [-11])


def test_the_gradients_of_many_slices_take_no_scratch():
    x = fw.eval(fw.ones((300, 1024)))
    gradient = fw.vjp([row * row for row in x], x, [1] * 300)
    assert fw.explain(gradient).scratch_bytes < 1024
    assert_same(gradient, np.full(x.shape, 2, "float32"))


def test_a_gradient_fuses_with_the_step_that_uses_it():
    x, w = fw.empty((64, 256)), fw.empty((256,))
    assert len(fw.explain(x - 0.1 * fw.grad(fw.sum(fw.rms_norm(x, 256, w) ** 3), x)).kernels) == 1


def accumulated(x):
    total = x * 2
    total += x
    return total + x


def assigned_to_a_tensor(x):
    buffer = fw.empty(2)
    buffer[...] = x * 2
    return buffer + x


def looped(x):
    y = x
    for _ in range(30):
        y = fw.sin(y)
        float(y[0])
    return y + x


def stored_penalty(x):
    penalty = fw.zeros(2)
    penalty += fw.grad(fw.sum(x**3), x) ** 2
    return penalty + x


def updated_meanwhile(x):
    y = x * x
    x += 1
    return y + x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (accumulated, "reads a stored value, float32 of shape .2,., that came from an input"),
        (assigned_to_a_tensor, "reads a stored value"),
        (looped, "reads a stored value"),
        (lambda x: fw.unique_values(x * 2) + x, "reads a stored value"),
        (lambda x: fw.fuse(fw.sin)(x) + x, "reads a stored value"),
        (lambda x: fw.fuse(lambda: x * 2)() + x, "reads a stored value"),
        (lambda x: fw.asarray(x * 2) + x, "reads a stored value"),
        (lambda x: fw.asarray(x, dtype="float64") + x, "reads a stored value"),
        (lambda x: fw.asarray([x[1], 1.0]) + x, "reads a stored value"),
        (lambda x: copy.copy(x) + x, "reads a stored value"),
        (stored_penalty, "reads a stored value"),
        (updated_meanwhile, "input 0, float32 of shape .2,., has been assigned to since"),
        (lambda x: fw.eval(x * 2), "was not built from input 0, float32 of shape"),
    ],
)
def test_a_gradient_that_would_lack_a_part_is_refused(function, message):
    x = fw.asarray([1, 2], dtype="float32")
    loss = fw.sum(function(x))
    with pytest.raises(ValueError, match=message):
        fw.grad(loss, x)


def test_a_stored_value_can_be_declared_a_constant():
    x = fw.asarray([1.0, 2.0])
    total = x * 2
    total += x
    for constant in (fw.stop_gradient(total), fw.eval(total)):
        assert host(fw.grad(fw.sum(constant * x), x)).tolist() == [3, 6]


def test_bad_arguments():
    x, counts = fw.asarray([1.0, 2.0]), fw.asarray([1, 2])
    joined, repeated = fw.concat([x * 2, x]), fw.broadcast_to(x, (3, 2))
    for error, message, call in [
        (TypeError, "input 1 is int64 of shape", lambda: fw.grad(fw.sum(x * counts), (x, counts))),
        (TypeError, "the loss is int64", lambda: fw.grad(fw.argmax(x), x)),
        (TypeError, "the loss is complex", lambda: fw.grad(fw.sum(x * 1j), x)),
        (ValueError, "shape .2,., and must be 0-d", lambda: fw.grad(x * x, x)),
        (TypeError, "not ndarray", lambda: fw.grad(x.sum(), np.ones(2))),
        (TypeError, "output 0 is bool", lambda: fw.vjp(x > 0, x, 1)),
        (ValueError, "a cotangent must fit", lambda: fw.vjp(x * x, x, np.ones(3))),
        (TypeError, "its output is real", lambda: fw.vjp(x * x, x, 1j)),
        (ValueError, "cotangents is", lambda: fw.vjp([x, x], x, [1, 1, 1])),
        (ValueError, "is a concat", lambda: fw.grad(joined[0] + joined.sum(), joined)),
        (ValueError, "repeats or interleaves", lambda: fw.grad(repeated.T.sum(), repeated)),
    ]:
        with pytest.raises(error, match=message):
            call()
