"""Formulas with running totals, or with sums by index."""

from corpus.formula import HALF, REAL, SINGLE, Array, Xp, formula, integers, uniform


@formula(REAL, uniform("paths samples", -0.02, 0.02))
def maximum_drawdown(xp: Xp, returns: Array) -> Array:
    prices = xp.exp(xp.cumulative_sum(returns, 1))
    return xp.max(1 - prices / xp.cumulative_max(prices, 1), 1)


@formula(SINGLE, uniform("height breadth"))
def summed_area_table(xp: Xp, image: Array) -> Array:
    return xp.cumulative_sum(xp.cumulative_sum(image, 0), 1)


@formula(SINGLE, uniform("rays samples", 0, 0.05), uniform("rays samples"))
def volume_rendering(xp: Xp, density: Array, colour: Array) -> Array:
    transmitted = xp.exp(density - xp.cumulative_sum(density, 1))
    return xp.sum(transmitted * (1 - xp.exp(-density)) * colour, 1)


@formula(
    HALF,
    "vocabulary channels",
    integers("tokens", "vocabulary"),
    "tokens channels",
    work="tokens channels",
)
def embedding_gradient(xp: Xp, table: Array, ids: Array, gradient: Array) -> Array:
    return xp.add_at(table, ids, gradient)


@formula(REAL, "centres", integers("n", "centres"), "n", work="n")
def group_means(xp: Xp, prior: Array, labels: Array, x: Array) -> Array:
    return xp.add_at(prior, labels, x) / xp.add_at(prior * 0 + 1, labels, x * 0 + 1)
