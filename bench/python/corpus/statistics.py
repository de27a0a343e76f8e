"""Clustering and statistics."""

from corpus.formula import (
    REAL,
    SINGLE,
    Array,
    Xp,
    formula,
    integers,
    mask,
    uniform,
)


@formula(
    SINGLE,
    "n features",
    "centres features",
    work="n centres features",
    sample={"n": 200000, "features": 32, "centres": 64},
)
def assign_clusters(xp: Xp, points: Array, centres: Array) -> Array:
    return xp.argmin(xp.sum((points[:, None] - centres) ** 2, -1), 1)


@formula(REAL, "n features", "m features", work="n m features")
def pairwise_distances(xp: Xp, a: Array, b: Array) -> Array:
    return xp.sqrt(xp.sum((a[:, None] - b) ** 2, -1))


@formula(SINGLE, "n features", "m features", work="n m features")
def nearest_by_blocks(xp: Xp, queries: Array, points: Array) -> Array:
    return xp.min(xp.sum(abs(queries[:, None] - points), -1), 1)


@formula(SINGLE, "n 3", "m 3", work="n m 3")
def chamfer_distance(xp: Xp, a: Array, b: Array) -> Array:
    squares = xp.sum((a[:, None] - b) ** 2, -1)
    return xp.mean(xp.min(squares, 1), 0) + xp.mean(xp.min(squares, 0), 0)


@formula(REAL, "n few", "m few", uniform("m"), work="n m few")
def kernel_regression(xp: Xp, queries: Array, points: Array, values: Array) -> Array:
    weights = xp.exp(-0.5 * xp.sum((queries[:, None] - points) ** 2, -1))
    return xp.sum(weights * values, 1) / xp.sum(weights, 1)


@formula(REAL, "n", "m", work="n m")
def density_estimate(xp: Xp, grid: Array, data: Array) -> Array:
    return xp.mean(xp.exp(-0.5 * ((grid[:, None] - data) / 0.3) ** 2), 1)


@formula(
    SINGLE,
    "n features",
    "centres features",
    uniform("centres features", 0.5, 2),
    work="n centres features",
)
def mixture_responsibilities(xp: Xp, x: Array, means: Array, variances: Array) -> Array:
    terms = (x[:, None] - means) ** 2 / variances + xp.log(variances)
    return xp.softmax(-0.5 * xp.sum(terms, -1))


@formula(SINGLE, "n features", integers("n", "centres"), "centres", work="n centres features")
def update_centres(xp: Xp, points: Array, labels: Array, centres: Array) -> Array:
    members = xp.astype(labels[:, None] == xp.positions(centres, 0), points.dtype)
    return xp.sum(members[:, :, None] * points[:, None], 0) / (xp.sum(members, 0)[:, None] + 1e-9)


@formula(REAL, "n features")
def standardize(xp: Xp, x: Array) -> Array:
    return (x - xp.mean(x, 0)) / xp.std(x, 0)


@formula(REAL, "n centres")
def min_max_scale(xp: Xp, x: Array) -> Array:
    return (x - xp.min(x, 0)) / (xp.max(x, 0) - xp.min(x, 0))


@formula(REAL, "n samples")
def skew_and_kurtosis(xp: Xp, x: Array) -> Array:
    centred = x - xp.mean(x, 1, keepdims=True)
    variance = xp.mean(centred**2, 1)
    return xp.mean(centred**3, 1) / variance**1.5, xp.mean(centred**4, 1) / variance**2 - 3


@formula(REAL, "n samples", "samples")
def correlate_rows(xp: Xp, x: Array, y: Array) -> Array:
    a, b = x - xp.mean(x, 1, keepdims=True), y - xp.mean(y, 0)
    return xp.sum(a * b, 1) / xp.sqrt(xp.sum(a * a, 1) * xp.sum(b * b, 0))


@formula(REAL, "n features", mask("n features"))
def impute_means(xp: Xp, x: Array, is_missing: Array) -> Array:
    means = xp.sum(xp.where(is_missing, 0, x), 0) / xp.sum(~is_missing, 0)
    return xp.where(is_missing, means, x)


@formula(SINGLE, "n m", "m")
def sinkhorn_step(xp: Xp, costs: Array, g: Array) -> Array:
    f = -xp.logsumexp(g - costs, 1)
    return f, -xp.logsumexp(f[:, None] - costs, 0)


@formula(REAL, "n m")
def double_centre(xp: Xp, x: Array) -> Array:
    return x - xp.mean(x, 0) - xp.mean(x, 1, keepdims=True) + xp.mean(x, (0, 1))


@formula(SINGLE, "n", "centres", work="n centres")
def count_below(xp: Xp, x: Array, thresholds: Array) -> Array:
    return xp.sum(x[:, None] < thresholds, 0)


@formula(REAL, "years 12 latitudes longitudes")
def monthly_anomalies(xp: Xp, x: Array) -> Array:
    return x - xp.mean(x, 0)
