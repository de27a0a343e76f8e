"""Formulas that sort, select or search."""

from corpus.formula import HALF, REAL, SINGLE, Array, Xp, formula, uniform


@formula(SINGLE, "tokens experts", uniform("experts", -0.1, 0.1))
def route_to_experts(xp: Xp, logits: Array, bias: Array) -> tuple[Array, Array]:
    scores, experts = xp.top_k(logits + bias, 4)
    return xp.softmax(scores), experts


@formula(HALF, "tokens vocabulary")
def top_k_filter(xp: Xp, logits: Array) -> Array:
    return xp.where(logits >= xp.top_k(logits, 40)[0][:, -1:], logits, 0)


@formula(REAL, "n samples")
def expected_shortfall(xp: Xp, returns: Array) -> Array:
    return xp.mean(xp.top_k(-returns, returns.shape[1] // 20)[0], 1)


@formula(REAL, "n samples", "n samples")
def wasserstein_distance(xp: Xp, a: Array, b: Array) -> Array:
    return xp.mean(abs(xp.sort(a, 1) - xp.sort(b, 1)), 1)


@formula(REAL, "samples n")
def interquartile_range(xp: Xp, x: Array) -> Array:
    ordered = xp.sort(x, 0)
    return ordered[3 * x.shape[0] // 4] - ordered[x.shape[0] // 4]


@formula(SINGLE, "n", "samples")
def empirical_distribution(xp: Xp, x: Array, data: Array) -> Array:
    return xp.astype(xp.searchsorted(xp.sort(data, 0), x), x.dtype) / data.shape[0]
