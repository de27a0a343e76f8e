"""allclose and compare, against NumPy. tests/compare_test.cpp has the hard cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import fusewise as fw
from support import strided

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

dtypes = st.sampled_from(["bool", "int8", "uint32", "float16", "float32"])
tolerances = st.sampled_from([0, 1e-5, 0.5, 3])


@given(data=st.data(), rtol=tolerances, atol=tolerances, equal_nan=st.booleans())
def test_counts_agree_with_isclose(device, data, rtol, atol, equal_nan):
    shapes = hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=4)
    pair = data.draw(shapes).input_shapes
    (a, x), (b, y) = [data.draw(strided(device, data.draw(dtypes), shape)) for shape in pair]
    a, b = a.astype(np.float64), b.astype(np.float64)
    close = np.isclose(a, b, rtol, atol, equal_nan)
    report = fw.compare(x, y, rtol=rtol, atol=atol, equal_nan=equal_nan)
    assert (report.size, report.not_close) == (close.size, np.sum(~close))
    assert report.different == np.sum(~np.isclose(a, b, 0, 0, equal_nan))
    assert fw.allclose(x, y, rtol, atol, equal_nan) is bool(report) is bool(close.all())


def test_the_worst_errors_and_their_places(device):
    expected = np.random.default_rng(0).standard_normal((7, 30, 11))
    actual = (expected * 1.01).astype(np.float16)
    report = fw.compare(fw.asarray(actual, device=device), fw.asarray(expected, device=device))
    distance = abs(actual - expected)
    spacing = 2.0 ** (np.maximum(np.floor(np.log2(abs(expected))), -14) - 10)
    for worst, errors in [
        (report.absolute, distance),
        (report.relative, distance / abs(expected)),
        (report.ulps, distance / spacing),
    ]:
        assert worst.error == errors.max()
        assert worst.index == np.unravel_index(errors.argmax(), errors.shape)
        assert f"{worst.error:.3g} at {worst.index}" in repr(report)


def test_defaults_and_errors():
    x = np.array([0, 1.0])
    assert fw.allclose(x + np.array([9e-9, 9e-6]), x)
    assert fw.compare(x + np.array([2e-8, 2e-5]), x).not_close == 2
    assert not fw.allclose(np.nan, np.nan)
    with pytest.raises(ValueError, match="allclose: rtol"):
        fw.allclose(x, x, rtol=-1)
