"""Graphs with many products, which are planned in stages."""

import random

import numpy as np
import pytest

import fusewise as fw
from support import host

BATCH, LENGTH, HEADS, WIDTH = 2, 24, 2, 32


def normal(shape, seed, dtype, device):
    return fw.eval(fw.random.normal(shape, seed=seed, stddev=0.3, dtype=dtype, device=device))


def split_heads(x):
    return fw.permute_dims(x.reshape(BATCH, LENGTH, HEADS, -1), (0, 2, 1, 3))


def attend(q, k, v):
    output = fw.attention(*map(split_heads, (q, k, v)), causal=True)
    return fw.permute_dims(output, (0, 2, 1, 3)).reshape(q.shape)


def flat(x):
    return x.reshape(-1, WIDTH)


# Each takes three values of one shape and a square matrix, and gives one more value.
STEPS = [
    lambda a, b, c, w: (flat(a) @ w).reshape(a.shape),
    lambda a, b, c, w: a @ w.T + w[0],
    lambda a, b, c, w: fw.silu(a @ w) * (a @ w.T),
    lambda a, b, c, w: a @ (flat(b).T @ flat(c) * 0.1),
    lambda a, b, c, w: attend(a, b, c),
    lambda a, b, c, w: a + b,
    lambda a, b, c, w: fw.tanh(a) * b - c,
    lambda a, b, c, w: fw.layer_norm(a, WIDTH, w[1]),
    lambda a, b, c, w: fw.softmax(a.astype("float32")),
    lambda a, b, c, w: a - fw.mean(b, axis=(0, 1)),
    lambda a, b, c, w: fw.concat([-a[..., 16:], a[..., :16]], axis=-1) * b,
    lambda a, b, c, w: fw.concat([a[:, :5] @ w, b[:, 5:]], axis=1),
    lambda a, b, c, w: fw.take(a, fw.argmax(b[0], axis=-1) % LENGTH, axis=1),
    lambda a, b, c, w: fw.put(a, fw.argmax(b[0, :1], axis=-1) % LENGTH, c[:, :1], axis=1),
    lambda a, b, c, w: fw.cumulative_sum(a, axis=1) * 0.2,
    lambda a, b, c, w: fw.sort(a, axis=-1),
    lambda a, b, c, w: fw.random.dropout(a, 0.25, seed=3),
    lambda a, b, c, w: fw.flip(a, axis=1),
]


def run_program(seed, inputs, weight, finish):
    """Returns some of its values. `finish` is applied to each."""
    generator = random.Random(seed)
    values = list(inputs)
    for _ in range(14):
        step = generator.choice(STEPS[:5] if generator.random() < 0.3 else STEPS)
        operands = generator.choices(values[-4:], k=3)
        values.append(finish(step(*operands, weight).astype(weight.dtype)))
    return [values[-1], *generator.sample(values[2:], 3)]


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_have_the_bits_of_their_steps(device, seed):
    dtype = "bfloat16" if seed % 2 else "float32"
    inputs = [normal((BATCH, LENGTH, WIDTH), i, dtype, device) for i in range(2)]
    weight = normal((WIDTH, WIDTH), 2, dtype, device)
    expected = [host(x.astype("float32")) for x in run_program(seed, inputs, weight, fw.eval)]
    lazy = run_program(seed, inputs, weight, lambda x: x)
    # In place, the caller's outputs overwrite what earlier stages read.
    out = [*inputs, *(fw.empty_like(inputs[0]) for _ in range(2))] if seed % 3 == 0 else None
    for found, wanted in zip(fw.eval(lazy, out=out), expected, strict=True):
        np.testing.assert_array_equal(host(found.astype("float32")), wanted)


@pytest.mark.parametrize("target", ["cpu", "cuda:0"])
def test_a_layer_of_a_transformer_stores_each_value_once(target):
    def linear(x, columns):
        weight = fw.empty((columns, x.shape[-1]), dtype="bfloat16")
        return (x.reshape(-1, x.shape[-1]) @ weight.T).reshape(8, 512, -1).astype("bfloat16")

    def normalized(x):
        return fw.rms_norm(x, 256).astype("bfloat16")

    def explain(layers):
        x, saved = fw.empty((8, 512, 256), dtype="bfloat16"), []
        for _ in range(layers):
            heads = fw.permute_dims(
                linear(normalized(x), 768).reshape(8, 512, 3, 4, 64), (2, 0, 3, 1, 4)
            )
            attended = fw.permute_dims(fw.attention(*heads, causal=True), (0, 2, 1, 3))
            x = (x + linear(attended.reshape(x.shape), 256)).astype("bfloat16")
            saved.append(linear(normalized(x), 1024))
            x = (x + linear(fw.gelu(saved[-1]), 256)).astype("bfloat16")
        return fw.explain(x, *saved, target=target)

    few, many = explain(2), explain(9)
    # Two norms, four products and attention.
    assert len(many.kernels) == 9 * 7
    assert sum(k.bytes_written for k in many.kernels) == 9 * 8 * 512 * 2 * (
        5 * 256 + 768 + 2 * 1024
    )
    assert many.scratch_bytes <= 1.25 * few.scratch_bytes


def test_repeated_heads_are_read_where_they_are(device):
    q = normal((2, 6, 40, 16), 1, "float32", device)
    k, v = (normal((2, 2, 300, 16), seed, "float32", device) for seed in (2, 3))

    def repeated(x):
        return fw.broadcast_to((x * 1)[:, :, None], (2, 2, 3, 300, 16)).reshape(2, 6, 300, 16)

    y = fw.attention(q, repeated(k), repeated(v))
    assert sum(kernel.bytes_written for kernel in fw.explain(y).kernels) < 4 * (q.size + 3 * k.size)
    np.testing.assert_array_equal(
        host(y), host(fw.attention(q, *fw.eval(repeated(k), repeated(v))))
    )


def appended(cache, position, new):
    return fw.put_along_axis(cache, position[:, None, None, None], new, axis=2)


@pytest.mark.parametrize("seed", range(12))
def test_a_cache_that_is_updated_in_place_gives_what_a_new_one_does(device, seed):
    generator = random.Random(seed)
    keys, values = (normal((2, 2, 40, 32), i, "float32", device) for i in range(2))
    x, weight = normal((2, 2, 1, 32), 2, "float32", device), normal((32, 32), 3, "float32", device)
    position = fw.asarray([7, 39], device=device)
    # Each reads the cache as it was, after the new one is ready.
    later_reads = [
        lambda y: y,
        lambda y: y,
        lambda y: fw.attention(y, keys, values),
        lambda y: y @ keys[:, :, 8:].mT,
        lambda y: y + values[:, :, 7:8],
        lambda y: y + fw.take(keys, fw.argmax(y[0, 0], axis=-1) * 0 + 7, axis=2),
    ]
    new_keys = appended(keys, position, x @ weight)
    if generator.random() < 0.5:
        new_keys = appended(new_keys, position - 1, x)
    new_values = appended(values, position, x)
    y = fw.attention(x, new_keys, new_values, lengths=position + 1) @ weight
    results = later_reads[seed % 6](y), new_keys, new_values, fw.sum(new_keys * y, axis=2)

    expected = [host(each) for each in fw.eval(results)]
    out = fw.empty_like(y), keys, values, fw.empty_like(results[3])
    for found, wanted in zip(fw.eval(results, out=out), expected, strict=True):
        np.testing.assert_array_equal(host(found), wanted)


@pytest.mark.parametrize(("unused", "mode"), [(-1, "raise"), (-900, "fill")])
@pytest.mark.parametrize("is_projected", [False, True])
def test_one_call_writes_and_reads_a_paged_cache_without_a_copy(device, is_projected, unused, mode):
    pool, q = (
        normal((500, 16, 2, 32), 0, "float32", device),
        normal((2, 2, 1, 32), 1, "float32", device),
    )
    table, lengths = (fw.asarray(x, device=device) for x in ([[7, 3], [5, unused]], [20, 9]))
    new = q[:, :, 0] @ normal((32, 32), 2, "float32", device) if is_projected else q[:, :, 0]
    slots = fw.asarray([3 * 16 + 3, 5 * 16 + 8], device=device)
    updated = fw.put(pool.reshape(-1, 2, 32), slots, new, axis=0).reshape(pool.shape)

    def attend(pages):
        cache = fw.moveaxis(fw.take(pages, table, axis=0, mode=mode).reshape(2, 32, 2, 32), 2, 1)
        return fw.attention(q, cache, cache, lengths=lengths)

    copy = fw.eval(updated)
    out = fw.empty_like(q), pool
    for target in "cpu", "cuda:0":
        plan = fw.explain(attend(updated), updated, out=out, target=target)
        assert plan.scratch_bytes < pool.size // 8
    fw.eval(attend(updated), updated, out=out)
    np.testing.assert_array_equal(host(out[0]), host(attend(copy)))
    np.testing.assert_array_equal(host(pool), host(copy))


@pytest.mark.parametrize(("last_position", "last_length"), [(8, 8), (7, 9)])
def test_a_full_cache_in_the_last_layer_leaves_the_first_as_it_was(last_position, last_length):
    x = normal((1, 2, 1, 32), 0, "float32", "cpu")
    caches = [normal((1, 2, 8, 32), seed, "float32", "cpu") for seed in (1, 2)]
    before, updated = [host(cache).copy() for cache in caches], []
    for cache, position, length in zip(caches, (3, last_position), (4, last_length), strict=True):
        updated.append(appended(cache, fw.asarray([position]), x))
        x = fw.attention(x, updated[-1], updated[-1], lengths=fw.asarray([length]))
    with pytest.raises(IndexError):
        fw.eval(x, *updated, out=(fw.empty_like(x), *caches))
    np.testing.assert_array_equal([host(cache) for cache in caches], before)


def paged(cache, table):
    return fw.take(cache.reshape(2, 16, 32), table, axis=0).reshape(1, 1, -1, 32)


LATER_CHECKS = {
    "take": lambda q, k, v, bad: fw.take(q @ k.mT, bad, axis=-1),
    "computed": lambda q, k, v, bad: fw.take(v, fw.argmax(q @ k.mT) + bad, axis=2),
    "put": lambda q, k, v, bad: fw.put(q @ k.mT, bad, 0.0, axis=-1),
    "pages": lambda q, k, v, bad: fw.attention(q, paged(k, bad), paged(v, bad), lengths=9),
    "score": lambda q, k, v, bad: fw.attention(
        q, k, v, score=lambda s, b, h, i, j: s + fw.take(q, j + bad)
    ),
    "parameter": lambda q, k, v, bad: (
        (q @ k.mT) + fw.random.normal((1,), seed=0, stddev=-bad.astype(fw.float32))
    ),
}


@pytest.mark.parametrize("name", LATER_CHECKS)
def test_an_error_after_a_cache_is_read_leaves_every_cache_as_it_was(name):
    @fw.fuse
    def step(q, keys, values, position, bad):
        for cache in keys, values:
            cache[...] = appended(cache, position, q)
        return LATER_CHECKS[name](q, keys, values, bad)

    q, caches = np.ones((1, 1, 1, 32), np.float32), np.zeros((2, 1, 1, 32, 32), np.float32)
    with pytest.raises(ValueError if name == "parameter" else IndexError):
        step(q, *caches, np.array([3]), np.array([99]))
    assert not caches.any()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_a_row_times_weights_beyond_the_cache_has_its_bits_in_a_batch(dtype):
    a, b = (normal((2053, 2061), seed, dtype, "cpu") for seed in (0, 1))
    x = normal((9, 2061), 2, dtype, "cpu")

    def results(rows):
        return fw.eval(fw.silu(rows @ a.T) * (rows @ b.T), fw.logsumexp(rows @ (a * 3).T, axis=1))

    for count in 1, 2:
        for few, many in zip(results(x[:count]), results(x), strict=True):
            np.testing.assert_array_equal(host(few), host(many)[:count])
