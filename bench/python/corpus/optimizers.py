"""Steps of optimisers."""

from corpus.formula import (
    REAL,
    SINGLE,
    Array,
    Input,
    Xp,
    formula,
    uniform,
)


@formula(SINGLE, "n", Input("n", "bfloat16"), "n", uniform("n"))
def mixed_precision_adamw(
    xp: Xp, weights: Array, gradient: Array, mean: Array, square: Array
) -> Array:
    g = xp.astype(gradient, xp.float32)
    mean, square = 0.9 * mean + 0.1 * g, 0.95 * square + 0.05 * g * g
    weights = weights * 0.999 - 1e-2 * (mean / 0.65) / (xp.sqrt(square / 0.4) + 1e-8)
    return weights, xp.astype(weights, gradient.dtype), mean, square


@formula(SINGLE, "rows width", "rows width", "rows width")
def lion(xp: Xp, weights: Array, gradient: Array, momentum: Array) -> Array:
    step = xp.sign(0.9 * momentum + 0.1 * gradient)
    return weights - 1e-2 * (step + 0.1 * weights), 0.99 * momentum + 0.01 * gradient


@formula(SINGLE, "rows width", "rows width", uniform("rows 1"), uniform("width"))
def adafactor(xp: Xp, weights: Array, gradient: Array, by_row: Array, by_column: Array) -> Array:
    squares = gradient * gradient + 1e-30
    by_row = 0.9 * by_row + 0.1 * xp.mean(squares, 1, keepdims=True)
    by_column = 0.9 * by_column + 0.1 * xp.mean(squares, 0)
    step = gradient * xp.rsqrt(by_row / xp.mean(by_row, (0, 1))) * xp.rsqrt(by_column)
    return weights - 1e-2 * step, by_row, by_column


@formula(SINGLE, "rows width", "rows width", uniform("rows width"))
def lamb(xp: Xp, weights: Array, mean: Array, square: Array) -> Array:
    step = mean / (xp.sqrt(square) + 1e-6) + 0.01 * weights
    trust = xp.sqrt(xp.sum(weights**2, (0, 1))) / xp.sqrt(xp.sum(step**2, (0, 1)))
    return weights - 1e-2 * trust * step


@formula(SINGLE, "rows channels 3 3", "rows channels 3 3")
def adaptive_clipping(xp: Xp, weights: Array, gradient: Array) -> Array:
    limit = 0.01 * xp.sqrt(xp.sum(weights**2, (1, 2, 3), keepdims=True))
    length = xp.sqrt(xp.sum(gradient**2, (1, 2, 3), keepdims=True))
    return xp.where(length > limit, gradient * (limit / length), gradient)


@formula(REAL, "n", "n", "n", "n")
def conjugate_gradient_step(
    xp: Xp, x: Array, residual: Array, direction: Array, image: Array
) -> Array:
    step = xp.sum(residual * residual, 0) / xp.sum(direction * direction + image * image, 0)
    residual = residual - step * image
    return x + step * direction, residual, xp.sum(residual * residual, 0)
