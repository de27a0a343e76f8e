"""Signal and image processing."""

import math

from corpus.formula import (
    REAL,
    SINGLE,
    Array,
    Xp,
    formula,
    integers,
    uniform,
)


@formula(SINGLE, integers("height breadth 3", 256, "uint8"), uniform("3", 0.1, 0.33))
def grayscale(xp: Xp, pixels: Array, weights: Array) -> Array:
    return xp.astype(xp.sum(xp.astype(pixels, xp.float32) * weights, -1), xp.uint8)


@formula(SINGLE, "height+2 breadth+2")
def sobel(xp: Xp, x: Array) -> Array:
    down, across = x[:-2] + 2 * x[1:-1] + x[2:], x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return xp.sqrt((down[:, 2:] - down[:, :-2]) ** 2 + (across[2:] - across[:-2]) ** 2)


@formula(SINGLE, "height+4 breadth+4 3")
def separable_blur(xp: Xp, x: Array) -> Array:
    taps = list(enumerate((1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)))
    rows: Array = sum(w * x[i : x.shape[0] - 4 + i] for i, w in taps)
    return sum(w * rows[:, i : x.shape[1] - 4 + i] for i, w in taps)


@formula(REAL, "few n+15", "16")
def fir_filter(xp: Xp, x: Array, taps: Array) -> Array:
    return sum(taps[i] * x[:, i : x.shape[1] - 15 + i] for i in range(16))


@formula(SINGLE, "frames 513 2")
def decibels(xp: Xp, spectrum: Array) -> Array:
    levels = 10 * xp.log10(xp.sum(spectrum**2, -1) + 1e-10)
    return xp.maximum(levels, xp.max(levels, (0, 1)) - 80)


@formula(SINGLE, uniform("height breadth 3", 0, 1))
def srgb_encode(xp: Xp, linear: Array) -> Array:
    encoded = xp.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return xp.astype(encoded * 255 + 0.5, xp.uint8)


@formula(SINGLE, uniform("height+2 breadth+2"))
def bilateral_filter(xp: Xp, x: Array) -> Array:
    height, breadth = x.shape[0] - 2, x.shape[1] - 2
    around = [x[i : i + height, j : j + breadth] for i in range(3) for j in range(3)]
    weights = [xp.exp(-((each - around[4]) ** 2) / 0.02) for each in around]
    return sum(w * each for w, each in zip(weights, around, strict=True)) / sum(weights)


@formula(
    SINGLE, integers("height breadth 4", 256, "uint8"), integers("height breadth 3", 256, "uint8")
)
def alpha_blend(xp: Xp, top: Array, bottom: Array) -> Array:
    wide = xp.astype(top, xp.int32)
    alpha = wide[..., 3:]
    return xp.astype((wide[..., :3] * alpha + bottom * (255 - alpha) + 127) // 255, xp.uint8)


@formula(REAL, "frames samples")
def window_and_mix(xp: Xp, x: Array) -> Array:
    phase = xp.astype(xp.positions(x, 1), x.dtype) * (2 * math.pi / x.shape[1])
    window = 0.42 - 0.5 * xp.cos(phase) + 0.08 * xp.cos(2 * phase)
    return x * window * xp.cos(7 * phase), x * window * xp.sin(7 * phase)


@formula(
    SINGLE, uniform("n", 0, 1), uniform("features", 1, 50), uniform("features"), work="n features"
)
def additive_synthesis(xp: Xp, times: Array, frequencies: Array, amplitudes: Array) -> Array:
    return xp.sum(amplitudes * xp.sin(2 * math.pi * frequencies * times[:, None]), 1)


@formula(SINGLE, integers("height breadth", 256, "uint8"), uniform("256 3"))
def colour_map(xp: Xp, pixels: Array, palette: Array) -> Array:
    return xp.take(palette, xp.astype(pixels, xp.int32))


@formula(SINGLE, "8*height 8*breadth", "8*height 8*breadth")
def block_differences(xp: Xp, frame: Array, previous: Array) -> Array:
    return xp.sum(abs(frame - previous).reshape(frame.shape[0] // 8, 8, -1, 8), (1, 3))


@formula(SINGLE, integers("n", 2**31 - 1, "int32"))
def hash_buckets(xp: Xp, keys: Array) -> Array:
    return ((keys >> 7) ^ keys) % 1009 + keys // 7
