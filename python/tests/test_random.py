"""The statistics of random fills. tests/random_test.cpp checks their bits against Random123.

Seeds are fixed, so each test passes always or never.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fusewise as fw
from support import assert_same, host

ROOT = Path(__file__).parents[2]
COUNT = 1_000_000
# A sound generator fails one comparison with this probability.
SIGNIFICANCE = 1e-4


def assert_count_is_likely(count, trials, probability):
    assert stats.binomtest(int(count), trials, probability).pvalue > SIGNIFICANCE


def assert_independent(a, b):
    """Of uniform values: neither correlated, nor uneven on a grid."""
    assert stats.pearsonr(a, b).pvalue > SIGNIFICANCE
    cells = np.bincount((a * 32).astype(int) * 32 + (b * 32).astype(int), minlength=32 * 32)
    assert stats.chisquare(cells).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform(dtype, device):
    x = host(fw.random.uniform(COUNT, seed=1, low=-2, high=5, dtype=dtype, device=device))
    assert -2 <= x.min() < x.max() < 5
    assert stats.kstest(x, stats.uniform(-2, 7).cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal(dtype, device):
    x = host(fw.random.normal(COUNT, seed=2, mean=3, stddev=0.5, dtype=dtype, device=device))
    assert stats.kstest(x, stats.norm(3, 0.5).cdf).pvalue > SIGNIFICANCE
    assert stats.normaltest(x.astype(float)).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal_tails(dtype, device):
    draws = 50_000_000
    x = fw.random.normal(draws, seed=3, dtype=dtype, device=device)
    whole_deviations = host(x.astype("int8"))
    far = whole_deviations[np.abs(whole_deviations) >= 3]
    for deviations in (3, 4, 5):
        assert_count_is_likely(np.sum(far >= deviations), draws, stats.norm.sf(deviations))
        assert_count_is_likely(np.sum(far <= -deviations), draws, stats.norm.sf(deviations))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "int4"])
def test_normal_in_a_narrow_dtype_is_the_rounded_distribution(dtype):
    x = host(fw.random.normal(COUNT, seed=4, stddev=1.5, dtype=dtype)).astype(float)
    levels, counts = np.unique(x, return_counts=True)
    # Halfway between two neighbours, rounding moves no value across.
    edges, below = (levels[:-1] + levels[1:]) / 2, np.cumsum(counts)[:-1] / COUNT
    distance = np.abs(below - stats.norm(0, 1.5).cdf(edges)).max()
    assert stats.kstwo(COUNT).sf(distance) > SIGNIFICANCE


def test_integers(device):
    small = host(fw.random.integers(COUNT, seed=5, low=-3, high=994, device=device))
    assert stats.chisquare(np.bincount(small + 3)).pvalue > SIGNIFICANCE
    assert (small.min(), small.max()) == (-3, 993)

    # Reducing 64 bits to this range would favour its first third, or every third value.
    wide = host(fw.random.integers(COUNT, seed=5, high=3 << 62, dtype="uint64", device=device))
    for third in (wide >> 62, wide % 3):
        assert stats.chisquare(np.bincount(third.astype(int))).pvalue > SIGNIFICANCE


def test_every_bit_of_a_full_range_integer_is_fair():
    x = host(fw.random.integers(COUNT, seed=6, high=2**64, dtype="uint64"))
    ones = np.unpackbits(x.view(np.uint8)).reshape(COUNT, 64).sum(axis=0, dtype=int)
    assert stats.chi2(64).sf(np.sum((2 * ones - COUNT) ** 2 / COUNT)) > SIGNIFICANCE


@pytest.mark.parametrize("p", [1e-4, 0.3, 0.999])
def test_bernoulli_and_dropout(p, device):
    mask = host(fw.random.bernoulli(COUNT, seed=7, p=p, device=device))
    assert_count_is_likely(mask.sum(), COUNT, p)
    dropped = fw.random.dropout(fw.ones(COUNT, device=device), p, seed=7)
    assert_same(dropped, np.where(mask, 0, 1 / (1 - p)).astype(np.float32))


@pytest.mark.parametrize("lag", [1, 2, 3, 4, 5, 1024])
def test_neighbours_are_independent(lag):
    uniform = host(fw.random.uniform(2 * COUNT, seed=8)).astype(float)
    normal = stats.norm.cdf(host(fw.random.normal(2 * COUNT, seed=8)).astype(float))
    for x in (uniform, normal):
        pairs = x[: len(x) // (2 * lag) * 2 * lag].reshape(-1, 2, lag)
        assert_independent(pairs[:, 0].ravel(), pairs[:, 1].ravel())


@pytest.mark.parametrize("step", [1, 2**32, 2**63])
@pytest.mark.parametrize("name", ["seed", "sequence"])
def test_streams_are_independent(name, step):
    a, b = (
        host(fw.random.uniform(COUNT, **{"seed": 0, name: number})).astype(float)
        for number in (0, step)
    )
    assert_independent(a, b)


def test_the_first_values_of_consecutive_seeds_are_uniform():
    firsts = [fw.random.uniform(1, seed=seed).item() for seed in range(2000)]
    assert stats.kstest(firsts, "uniform").pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_parts_are_independent(dtype):
    z = host(fw.random.normal(COUNT, seed=9, dtype=dtype)).astype(complex)
    assert_independent(stats.norm.cdf(z.real), stats.norm.cdf(z.imag))


def test_bits_make_sums_exact():
    x = host(fw.random.uniform(10_000, seed=10, low=-4, high=4, bits=3))
    assert np.unique(x * 8).tolist() == list(range(-31, 32))
    assert np.cumsum(x)[-1] == np.sum(x, dtype=float)


def test_a_fused_function_takes_its_sequence_from_an_array(device):
    @fw.fuse
    def noisy(x, step):
        return x + fw.random.normal(x.shape, seed=11, sequence=step)

    x = fw.eval(fw.zeros(100, device=device))
    for step in (0, 1):
        expected = host(fw.random.normal(100, seed=11, sequence=step))
        assert_same(noisy(x, fw.asarray(step, device=device)), expected)


def test_distributions():
    def sample(distribution):
        return host(fw.random.sample(distribution, (2, 2), seed=12, sequence=3))

    stream = {"seed": 12, "sequence": 3}
    assert_same(
        fw.random.uniform((2, 2), low=2, high=9, bits=1, **stream),
        sample(fw.random.Uniform(2, 9, 1)),
    )
    assert_same(fw.random.normal((2, 2), mean=2, **stream), sample(fw.random.Normal(2)))
    assert sample(fw.random.Identity()).tolist() == [[1, 0], [0, 1]]
    assert sample(fw.random.Sequential(1, 2)).tolist() == [[1, 3], [5, 7]]
    assert sample(fw.random.Constant(4)).tolist() == [[4, 4], [4, 4]]
    with pytest.raises(TypeError, match="'normal' is not"):
        sample("normal")


def test_bad_parameters():
    with pytest.raises(ValueError, match="low is 2"):
        fw.random.uniform(3, seed=1, low=2)
    with pytest.raises(ValueError, match="stddev is -1"):
        fw.random.normal(3, seed=1, stddev=-1)
    with pytest.raises(ValueError, match="bits is 25"):
        fw.random.normal(3, seed=1, bits=25)
    with pytest.raises(TypeError, match="seed"):
        fw.random.bernoulli(3, seed=0.5)


def test_the_manuals_examples_run_and_its_values_hold():
    manual = (ROOT / "docs" / "random.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    rows = re.findall(r"^\| `(fw\.random\..*)` \| `(\[.*\])` \|$", manual, re.MULTILINE)
    assert len(rows) == 5
    for call, values in rows:
        x = host(eval(call, names))
        assert_same(x, np.array(eval(values), x.dtype))


def test_dask_workers_give_the_bits_of_one_process():
    pytest.importorskip("dask.distributed")
    example = ROOT / "examples" / "dask_random.py"
    output = subprocess.check_output([sys.executable, example], text=True, timeout=300)
    assert output.count("give the same bits") == 4
