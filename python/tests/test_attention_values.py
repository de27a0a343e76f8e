"""Attention on values that break simpler kernels: NaN, infinities, huge scores, empty rows."""

import numpy as np
import pytest

import fusewise as fw
from attention_oracle import DTYPES, assert_same_bits, check, on, operands, reference
from support import assert_same, host, numpy_dtype

NAN = np.nan
# The heads, the queries, each key's value, the options, and each query's result. q and k are zero,
# except that a key is NaN where its value is.
EXACT = {
    "a row with no key": (1, 2, [[[2, 4]]], {"mask": [[True, True], [False, False]]}, [3, 0]),
    "causal aligns the ends": (1, 2, [[[1, 2, 3, 4]]], {"causal": True}, [2, 2.5]),
    "unused slots": (1, 1, [[[2, 4] + [NAN] * 126]], {"lengths": [2]}, [3]),
    "a length of zero": (1, 1, [[[2, 4]], [[2, 4]]], {"lengths": [0, 2]}, [0, 3]),
    "grouped heads": (4, 1, [[[10], [20]]], {}, [10, 10, 20, 20]),
    "one late key": (1, 1, [[np.arange(4096)]], {"mask": np.arange(4096) == 4000}, [4000]),
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    ("heads", "queries", "values", "options", "expected"), EXACT.values(), ids=EXACT
)
def test_exact_results(device, dtype, heads, queries, values, options, expected):
    v = np.array(values, np.float32)[..., None].repeat(64, -1).astype(numpy_dtype(dtype))
    q = np.zeros((len(v), heads, queries, 64), v.dtype)
    moved = {name: x if x is True else on(device, np.array(x))[0] for name, x in options.items()}
    output = fw.attention(*on(device, q, v - v, v), **moved)
    assert_same(output, np.repeat(expected, 64).reshape(q.shape).astype(v.dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_row_with_no_key_gives_positive_zeros_and_an_lse_of_minus_infinity(device, dtype):
    q, k, v = operands(0, dtype, (2,), 2, 1, 300, 70, 64)
    results = fw.attention(*on(device, q, k, -np.abs(v)), causal=True, return_lse=True)
    output, lse = map(host, fw.eval(*results))
    assert_same_bits(output[:, :, :230], np.zeros_like(q[:, :, :230]))
    assert (lse[:, :, :230] == -np.inf).all()
    assert np.isfinite(lse[:, :, 230:]).all()


def poisoned(x, where):
    poison = np.resize([NAN, np.inf, -np.inf, 6e4, 0], x.shape[-2])[:, None]
    return np.where(where[..., None], poison, x).astype(x.dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("queries", [1, 150])
class TestValuesThatAreNotFinite:
    def test_unused_slots_have_no_effect(self, device, dtype, queries):
        q, k, v = operands(1, dtype, (5,), 2, 1, queries, 1300, 64)
        lengths = np.array([0, 3, 200, 1030, 1299])
        unused = np.arange(1300) >= lengths[:, None, None]
        *clean, on_device = on(device, q, k, v, lengths)
        dirty = on(device, q, poisoned(k, unused), poisoned(v, unused))
        actual, expected = (
            fw.eval(*fw.attention(*x, causal=True, lengths=on_device, return_lse=True))
            for x in (dirty, clean)
        )
        reference(q, k, v, causal=True, lengths=lengths).check(*actual)
        assert_same_bits(actual[0], expected[0])

    def test_masked_keys_have_no_effect(self, device, dtype, queries):
        q, k, v = operands(2, dtype, (2,), 2, 1, queries, 1300, 64)
        masked = np.random.default_rng(2).random(1300) < 0.3
        masked[:140] = masked[500:800] = True
        *clean, mask = on(device, q, k, v, np.tile(~masked, (queries, 1)))
        dirty = on(device, q, poisoned(k, masked), poisoned(v, masked))
        actual, expected = (
            fw.eval(*fw.attention(*x, mask=mask, return_lse=True)) for x in (dirty, clean)
        )
        reference(q, k, v, mask=~masked).check(*actual)
        assert_same_bits(actual[0], expected[0])

    @pytest.mark.parametrize("value", [NAN, np.inf, -np.inf])
    def test_a_value_spoils_its_column_where_it_is_attended_to(self, device, dtype, queries, value):
        q, k, v = operands(3, dtype, (2,), 2, 1, queries + 3, 1100, 64)
        expected = host(fw.attention(*on(device, q, k, v), causal=True)).astype(np.float64)
        spoiled = queries // 2 + 2
        v[1, 0, -spoiled, 5], expected[1, :, -spoiled:, 5] = value, NAN
        v[0, 0, 17, 60], expected[0, :, :, 60] = value, NAN
        actual = host(fw.attention(*on(device, q, k, v), causal=True))
        np.testing.assert_array_equal(actual.astype(np.float64), expected)

    def test_a_nan_score_spoils_only_its_row(self, device, dtype, queries):
        q, k, v = operands(4, dtype, (2,), 2, 1, queries + 3, 1100, 64)
        expected = host(fw.attention(*on(device, q, k, v), causal=True)).astype(np.float64)
        k[1, 0, -2, 9] = q[0, 1, 1, 0] = expected[1, :, -2:] = expected[0, 1, 1] = NAN
        output, lse = fw.eval(*fw.attention(*on(device, q, k, v), causal=True, return_lse=True))
        np.testing.assert_array_equal(host(output).astype(np.float64), expected)
        np.testing.assert_array_equal(np.isnan(host(lse)), np.isnan(expected[..., 0]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("scale", [-0.2, 0.0, 1e-8, 3.0])
def test_any_scale(device, dtype, scale):
    check(device, *operands(5, dtype, (2,), 2, 1, 70, 1100, 64), causal=True, scale=scale)


def test_a_scale_may_be_traced_or_on_the_device(device):
    arrays = operands(6, "float32", (2,), 2, 1, 5, 300, 64)
    attend = fw.fuse(lambda q, k, v, scale: fw.attention(q, k, v, scale=scale))
    for scale in (0.25, -0.5, 0.0):
        expected = reference(*arrays, scale=scale)
        expected.check(attend(*on(device, *arrays), scale))
        expected.check(attend(*on(device, *arrays, np.array(scale, np.float32))))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("scale", [2.0**8, 2.0**19, 2.0**40, -(2.0**100)])
def test_huge_scores_select_one_key(device, dtype, scale):
    q, k, v = operands(7, dtype, (2,), 2, 1, 70, 1100, 64)
    # The sums are exact, and each key has its own, from 0 to 1099.
    order = np.random.default_rng(7).permutation(1100)
    q[:], k[:] = 0, 0
    q[..., 0], q[..., 1] = np.sign(scale) * 64, np.sign(scale)
    k[..., 0], k[..., 1] = order // 64, order % 64
    output, lse = fw.eval(*fw.attention(*on(device, q, k, v), scale=scale, return_lse=True))
    assert_same(output, np.broadcast_to(v[:, :, [order.argmax()]], q.shape))
    np.testing.assert_allclose(host(lse), 1099 * abs(scale), rtol=2**-22)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
class TestHugeBiases:
    def attend(self, device, arrays, bias):
        *tensors, table = on(device, *arrays, bias.astype(np.float32))
        return fw.eval(*fw.attention(*tensors, score=lambda s, *_: s + table, return_lse=True))

    @pytest.mark.parametrize("bias", [-1e9, 1e30, np.finfo(np.float32).min])
    def test_on_a_whole_row_it_leaves_equal_scores(self, device, dtype, bias):
        q, k, v = operands(8, dtype, (2,), 2, 1, 70, 1100, 64)
        output, lse = self.attend(device, (q, k, v), np.full((70, 1100), bias))
        reference(q, k, v, scale=0).check(output)
        np.testing.assert_allclose(host(lse), bias, rtol=2**-22)

    @pytest.mark.parametrize("bias", [-1e9, np.finfo(np.float32).min, -np.inf])
    def test_on_a_part_of_a_row_it_acts_as_a_mask(self, device, dtype, bias):
        arrays = operands(9, dtype, (2,), 2, 1, 70, 1100, 64)
        first = np.linspace(0, 1099, 70)[:, None]
        allowed = (np.arange(1100) >= first) & (np.arange(1100) < first + 200)
        results = self.attend(device, arrays, np.where(allowed, 0, bias))
        reference(*arrays, mask=allowed).check(*results)

    def test_one_of_plus_infinity_spoils_its_row(self, device, dtype):
        bias = np.zeros((70, 1100))
        bias[3, 600] = np.inf
        output, _ = self.attend(device, operands(10, dtype, (2,), 2, 1, 70, 1100, 64), bias)
        assert (np.isnan(host(output)) == (np.arange(70) == 3)[:, None]).all()

    def test_a_row_of_minus_infinities_has_no_key(self, device, dtype):
        arrays = operands(10, dtype, (2,), 2, 1, 70, 1100, 64)
        results = self.attend(device, arrays, np.full((70, 1100), -np.inf))
        reference(*arrays, mask=np.False_).check(*results)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("step", [0.04, 0.5, -0.5])
def test_scores_that_rise_or_fall_steadily(device, dtype, step):
    q, k, v = operands(11, dtype, (2,), 2, 1, 70, 1100, 64)
    q[..., 0], k[..., 0] = 8, step * np.arange(1100)
    check(device, q, k, v, causal=True)


def test_sums_beyond_the_range_of_float16(device):
    q, k, v = operands(12, "float16", (2,), 2, 1, 70, 1100, 64)
    check(device, q * 200, k * 200, np.abs(v) * 10000, causal=True, scale=2.0**-18)
