"""Every rule of differentiation, and its own derivative, against finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fusewise as fw
from gradient_oracle import check_gradients, normal
from support import host

# Where an operation is real and smooth, if that is not nearly everywhere.
DOMAINS = {
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10", "pow", "xlogy"], (0.2, 3)),
    **dict.fromkeys(["asin", "acos", "atanh", "erfinv", "log1p", "tan"], (-0.9, 0.9)),
    **dict.fromkeys(["erfcinv", "ndtri"], (0.05, 0.95)),
    "acosh": (1.1, 4),
    "celu": (-3, 3),
    "digamma": (0.3, 12),
    "erfcx": (-1, 14),
    "i0": (-4, 4),
}


def operands_of(operation, dtype):
    low, high = DOMAINS.get(operation.name, (-7, 7))
    rng = np.random.default_rng(1)
    arrays = [rng.uniform(low, high, 23) for _ in range(operation.arity)]
    if operation.name == "celu":
        arrays[1] = np.abs(arrays[1]) + 0.5
    if dtype == "complex128":
        arrays = [x / 3 + 1j * rng.uniform(0.2, 0.8, 23) * rng.choice([-1, 1], 23) for x in arrays]
    return arrays


def is_differentiable(operation, dtype):
    if operation.name == "where" or not fw.supports(operation.name, dtype):
        return False
    result = getattr(fw, operation.name)(*[fw.ones(1, dtype=dtype)] * operation.arity)
    return result.dtype != fw.bool


@pytest.mark.parametrize(
    ("operation", "dtype"),
    [
        pytest.param(operation, dtype, id=f"{operation.name}-{dtype}")
        for operation in fw.operations()
        for dtype in ("float64", "complex128")
        if is_differentiable(operation, dtype)
    ],
)
def test_an_operation(operation, dtype):
    check_gradients(getattr(fw, operation.name), *operands_of(operation, dtype))


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 3e-5), ("float64", 1e-12)])
def test_derivatives_that_are_series_match_scipy(dtype, bound):
    special = pytest.importorskip("scipy.special")
    mpmath = pytest.importorskip("mpmath")

    def slope_of_erfcx(x):
        with mpmath.workdps(60):
            points = map(mpmath.mpf, x)
            terms = [t * mpmath.exp(t * t) * mpmath.erfc(t) - mpmath.pi**-0.5 for t in points]
            return np.array([float(2 * term) for term in terms])

    for function, derivative, points in [
        (fw.i0, special.i1, np.linspace(-80, 80, 1000)),
        (fw.digamma, lambda x: special.polygamma(1, x), np.linspace(-9.97, 40.03, 501)),
        (fw.erfcx, slope_of_erfcx, np.concatenate([np.linspace(-5, 12, 200), [1e3, 1e6]])),
    ]:
        x = fw.asarray(points.astype(dtype))
        expected = derivative(host(x).astype("float64"))
        np.testing.assert_allclose(host(fw.grad(fw.sum(function(x)), x)), expected, rtol=bound)


INDICES = np.array([[3, 0, -1], [1, 1, 2]])
ALONG = np.array([[4, 0, 0], [1, 2, -1], [3, 3, 3], [0, 1, 2]])
MASK = normal(4, 5, seed=9) > 0
SHAPE = (4, 5)


def on(x, array):
    return fw.asarray(array, device=x.device)


def assigned(x, y):
    x = x * 1
    x[1:3, ::2] = y
    x[0] *= x[3]
    return x


def traced(function):
    """In place, a formula is differentiable only in a trace. Its gradients come from there too."""

    def gradients(*inputs):
        return fw.grad(fw.sum(fw.sin(function(*inputs))), inputs)

    return fw.fuse(gradients)


# Each is a function, and the shapes of its inputs.
FORMULAS = {
    "broadcast": (lambda x, y, z: x * y + z * x, (3, 1, 5), (4, 1), ()),
    "literal powers": (lambda x: [(x * x) ** p for p in (0, 2, 0.5, -1, 1.7, 9.5)] + [2**x], SHAPE),
    "where": (lambda x, y: fw.where(x > 0, fw.sqrt(x), y * x), SHAPE, (5,)),
    "real in complex": (lambda x, y: fw.exp(x * 1j + y), SHAPE, SHAPE),
    "bitcast": (lambda x: fw.bitcast(fw.bitcast(x * x, fw.complex128) ** 2, fw.float64), (3, 4)),
    "sum": (lambda x: [x.sum(), x.sum(0) ** 2, fw.mean(x * x, (0, 2), keepdims=True)], (3, 4, 5)),
    "prod": (lambda x: [fw.prod(x, 1), fw.prod(x * (1 + 0.5j), 0)], SHAPE),
    "extremes": (lambda x: [fw.max(x * x), fw.min(fw.sin(x), 0)], SHAPE),
    "spread": (lambda x: [fw.var(x, 1), fw.std(x, correction=1), fw.var(fw.exp(1j * x))], SHAPE),
    "softmax": (lambda x: [fw.softmax(x, 0), fw.log_softmax(x), fw.logsumexp(x, 1)], SHAPE),
    "rms_norm": (lambda x, w, e: fw.rms_norm(x, 5, w, eps=e * e), SHAPE, (5,), ()),
    "layer_norm": (lambda x, w, e: fw.layer_norm(x, 5, w, w, eps=e * e), SHAPE, (5,), ()),
    "eps for each row": (lambda x, e: fw.layer_norm(x, 5, eps=e * e), SHAPE, (4, 1)),
    "cumulative_sum": (lambda x: fw.cumulative_sum(x * x, 1, include_initial=True), SHAPE),
    "cumulative_prod": (lambda x: [fw.cumulative_prod(z, 1) for z in (x, x + 0.5j)], SHAPE),
    "running extremes": (lambda x: [fw.cumulative_max(x**3, 0), fw.cumulative_min(x, 1)], SHAPE),
    "cumulative_logsumexp": (lambda x: fw.cumulative_logsumexp(x, 1), SHAPE),
    "sort": (lambda x: [fw.sort(x * x, 0, descending=True), fw.top_k(fw.sin(x), 2)[0]], SHAPE),
    "concat": (lambda x, y: [fw.concat([x, y * y, x]) ** 2, fw.roll(x, 2) * x], SHAPE, (2, 5)),
    "diagonals": (lambda x: [fw.diagonal(fw.sin(x), 1), fw.diagonal(x, -1), fw.tril(x)], SHAPE),
    "repeat": (lambda x: [fw.tile(x, (2, 3)), fw.repeat(x, on(x, [2, 0, 1, 3]), axis=0)], SHAPE),
    "pad": (lambda x, c: fw.pad(x, ((1, 2), (0, 3)), value=c * c) ** 2, SHAPE, ()),
    **{
        f"pad {mode} by {width}": (lambda x, m=mode, w=width: fw.pad(x * x, w, mode=m), SHAPE)
        for mode in ("edge", "reflect", "wrap")
        for width in (((2, 0), (1, 3)), ((0, 9), (6, 1)))
    },
    "pooling": (lambda x: fw.sliding_window(fw.sin(x), (2, 3), step=(2, 4)).max((2, 3)), (7, 9)),
    "convolution": (
        lambda x, w: (fw.sliding_window(fw.pad(x, 1), (3, 2), step=2, dilation=(1, 3)) * w) ** 2,
        (7, 9),
        (3, 2),
    ),
    "take": (lambda x: [fw.take(x, on(x, INDICES), axis=a) ** 2 for a in (0, 1, None)], SHAPE),
    "take out of range": (lambda x: fw.take(x, on(x, [9, 1, -7]), 1, mode="fill") ** 2, SHAPE),
    "take_along_axis": (
        lambda x: [
            fw.take_along_axis(y, on(x, i), 1) ** 2
            for y in (x, x[:1])
            for i in (ALONG, ALONG[:, :1], ALONG[:1])
        ],
        SHAPE,
    ),
    "subscripts": (lambda x: [x[on(x, MASK)] ** 2, x[on(x, INDICES), on(x, [4, 0, 4])]], SHAPE),
    **{
        f"put {reduce}": (
            lambda x, v, r=reduce: [
                fw.put_along_axis(x, on(x, ALONG), v, reduce=r) ** 2,
                fw.put(x, on(x, [-1]), v[:, :1], 1, reduce=r),
                fw.put(x, on(x, [1, 7, 1]), v[0], 1, mode="drop", reduce=r),
            ],
            SHAPE,
            (4, 3),
        )
        for reduce in (None, "add", "max", "min")
    },
    "bincount": (lambda w: fw.bincount(on(w, [2, 0, 2, 5]), w * w), (4,)),
    "matmul": (lambda a, b: [a @ b, a[0] @ b, a @ b[:, 0], b.T @ b], SHAPE, (5, 3)),
    "batches": (lambda a, b, c: [a @ b, b @ c, c.T @ b.mT], (2, 1, 3, 4), (3, 4, 5), (5, 2)),
    "split_k": (lambda a, b: fw.matmul(a, b, split_k=3), (4, 11), (11, 3)),
    "complex matmul": (lambda a, b: fw.exp(1j * a) @ (b + 1j * b * b), SHAPE, (5, 3)),
    "tensordot": (lambda a, b: [fw.tensordot(a, b), fw.vecdot(a, b[..., 0])], (2, 4, 5), (4, 5, 3)),
    "dropout": (lambda x: fw.random.dropout(x, p=0.4, seed=3) ** 2, SHAPE),
    "normal": (
        lambda m, s: fw.random.normal(SHAPE, mean=m, stddev=s * s, seed=1, dtype="float64") ** 2,
        (5,),
        (),
    ),
    "fills": (lambda a, b: [fw.linspace(a, b, 5, dtype="float64") ** 2, fw.full(3, a * b)], (), ()),
    "attention": (
        lambda q, k, v, slope: fw.attention(
            q,
            k,
            v,
            causal=True,
            score=lambda s, b, h, i, j: 3 * fw.tanh(s / 3) + slope * (i - j),
            lengths=on(q, [5, 4]),
            return_lse=True,
        ),
        (2, 4, 3, 6),
        (2, 2, 5, 6),
        (2, 2, 5, 3),
        (),
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula(name):
    function, *shapes = FORMULAS[name]
    arrays = [normal(*shape, seed=i + 50) for i, shape in enumerate(shapes)]
    # Some formulas have a pole or a kink at 0.
    check_gradients(function, *(np.array(x + 0.1 * np.sign(x)) for x in arrays))


@pytest.mark.parametrize("name", FORMULAS)
def test_gradients_have_the_same_bits_on_cuda(gpu, name):
    function, *shapes = FORMULAS[name]

    def gradients(device):
        inputs = [fw.asarray(normal(*shape, seed=3), device=device) for shape in shapes]
        results = function(*inputs)
        results = results if isinstance(results, (tuple, list)) else [results]
        found = fw.vjp(list(results), inputs, [fw.cos(y) for y in results])
        return [host(x).tobytes() for x in fw.eval(found)]

    assert gradients("cuda") == gradients("cpu")


def test_assignments_in_a_fused_function(torch):
    arrays = normal(*SHAPE), normal(2, 3, seed=1)
    x, y = (torch.tensor(array, requires_grad=True) for array in arrays)
    z = x * 1
    z[1:3, ::2] = y
    z[0] = z[0].clone() * z[3].clone()
    expected = torch.autograd.grad(z.sin().sum(), (x, y))
    for found, wanted in zip(traced(assigned)(*arrays), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-13)


def test_second_derivatives_of_a_product_at_zeros():
    check_gradients(lambda x: fw.prod(x, 1), np.array([[3.0, 0, 5], [0, 2, 0], [0, 0, 0]]))


@st.composite
def views(draw, shape):
    """A chain of views, as a function of NumPy's or fusewise's arrays."""
    steps = []
    for _ in range(draw(st.integers(0, 4))):
        x = np.empty(shape)
        kind = draw(st.sampled_from(["slice", "slice", "permute", "reshape", "window", "other"]))
        if kind == "slice":
            key = tuple(draw(st.slices(n) | st.integers(0, n - 1)) if n else ... for n in shape)
            step = lambda xp, x, key=key: x[(*key, ...)]  # noqa: E731
        elif kind == "permute":
            order = draw(st.permutations(range(x.ndim)))
            step = lambda xp, x, order=order: xp.permute_dims(x, order)  # noqa: E731
        elif kind == "reshape":
            first = draw(st.sampled_from([n for n in range(1, x.size + 1) if x.size % n == 0]))
            step = lambda xp, x, first=first: x.reshape(first, -1)  # noqa: E731
        elif kind == "window" and x.ndim > 0:
            axis = draw(st.integers(0, x.ndim - 1))
            size = draw(st.integers(1, shape[axis]))
            slide = {np: np.lib.stride_tricks.sliding_window_view, fw: fw.sliding_window}
            step = lambda xp, x, a=axis, n=size, slide=slide: slide[xp](x, n, axis=a)  # noqa: E731
        elif x.ndim > 1 and draw(st.booleans()):
            step = lambda xp, x: xp.diagonal(x, 0, 0, 1)  # noqa: E731
        else:
            step = lambda xp, x: xp.broadcast_to(x, (2, *x.shape))  # noqa: E731
        if step(np, x).size > 0:
            steps.append(step)
            shape = step(np, x).shape

    def apply(xp, x):
        for step in steps:
            x = step(xp, x)
        return x

    return apply


@given(st.data())
def test_the_gradients_of_views_add_up_where_they_overlap(data):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=3).map(tuple))
    chains = data.draw(st.lists(views(shape), min_size=1, max_size=3))
    base = fw.asarray(np.zeros(shape))
    base = data.draw(st.sampled_from([base, base, base + 1]))
    positions, expected = np.arange(np.prod(shape)).reshape(shape), np.zeros(np.prod(shape))
    weights = [np.round(10 * normal(*chain(np, positions).shape)) for chain in chains]
    for chain, weight in zip(chains, weights, strict=True):
        np.add.at(expected, chain(np, positions), weight)

    part = tuple(data.draw(st.slices(n) | st.just(slice(None))) for n in shape)
    expected = expected.reshape(shape)
    inputs = [base, base[part]] if expected[part].any() else [base]
    found = fw.vjp([chain(fw, base) for chain in chains], inputs, weights)
    np.testing.assert_array_equal(host(found[0]), expected)
    np.testing.assert_array_equal(host(found[-1]), expected[part] if inputs[1:] else expected)
