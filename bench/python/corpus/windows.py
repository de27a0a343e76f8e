"""Pooling and filters, written over sliding windows."""

from corpus.formula import HALF, REAL, SINGLE, Array, Xp, formula


def squares(xp: Xp, x: Array, size: int, step: int = 1) -> Array:
    """Over the last two axes."""
    return xp.windows(xp.windows(x, size, x.ndim - 2, step), size, x.ndim - 1, step)


@formula(HALF, "batch channels 2*side 2*side")
def overlapping_max_pool(xp: Xp, x: Array) -> Array:
    return xp.max(squares(xp, xp.pad(x, 1, 2, "edge"), 3, 2), (-2, -1))


@formula(HALF, "batch channels side side", "channels 1 1 5 5")
def windowed_depthwise_convolution(xp: Xp, x: Array, weights: Array) -> Array:
    return xp.silu(xp.sum(squares(xp, xp.pad(x, 2, 2), 5) * weights, (-2, -1)))


@formula(SINGLE, "3 height+2 breadth+2", "3 3")
def reflected_filter(xp: Xp, image: Array, weights: Array) -> Array:
    return xp.sum(squares(xp, xp.pad(image, 1, 2, "reflect"), 3) * weights, (-2, -1))


@formula(REAL, "few n+20")
def periodic_moving_average(xp: Xp, x: Array) -> Array:
    return xp.mean(xp.windows(xp.pad(x, 10, 1, "wrap"), 21, 1), -1)
