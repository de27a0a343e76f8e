"""SciPy and scikit-learn run on our arrays unchanged, and give the results that NumPy's get."""

import numpy as np
import pytest
import sklearn
from scipy import integrate, special, stats
from scipy.optimize import elementwise
from sklearn import metrics, preprocessing

import fusewise as fw
from support import host

RANDOM = np.random.default_rng(5)
SAMPLES = RANDOM.standard_normal((40, 3))
LABELS = RANDOM.integers(0, 3, (2, 40))

CALLS = {
    "logsumexp": lambda x, _: special.logsumexp(x, axis=0),
    "zscore": lambda x, _: stats.zscore(x),
    "quantile": lambda x, _: stats.quantile(x, 0.3),
    "skew": lambda x, _: stats.skew(x),
    "simpson": lambda x, _: integrate.cumulative_simpson(x, dx=0.1, axis=0),
    "find_root": lambda x, _: (
        elementwise.find_root(lambda t, c: t * t * t - c, (x[0] - 9, x[0] + 9), args=(x[0],)).x
    ),
    "min_max_scaler": lambda x, _: preprocessing.MinMaxScaler().fit_transform(x),
    "label_encoder": lambda _, y: preprocessing.LabelEncoder().fit_transform(y[0] * 7),
    "rbf_kernel": lambda x, _: metrics.pairwise.rbf_kernel(x),
    "r2_score": lambda x, _: metrics.r2_score(x, x * 0.9, multioutput="raw_values"),
    "f1_score": lambda _, y: metrics.f1_score(y[0], y[1], average=None),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_function_gives_numpys_result_as_our_array(device, name):
    expected = CALLS[name](SAMPLES, LABELS)
    with sklearn.config_context(array_api_dispatch=True):
        result = CALLS[name](*(fw.asarray(a, device=device) for a in (SAMPLES, LABELS)))
    assert isinstance(result, fw.Expr)
    assert result.device == device
    np.testing.assert_allclose(host(result), expected, rtol=1e-12, atol=1e-14, strict=True)
