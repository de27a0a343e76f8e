"""To and from narrow dtypes."""

from corpus.formula import (
    HALF,
    SINGLE,
    Array,
    Xp,
    formula,
    integers,
    uniform,
)


@formula(HALF, "128*rows 128*blocks", sample={"rows": 64, "blocks": 56})
def float8_tiles(xp: Xp, x: Array) -> Array:
    tiles = xp.astype(x, xp.float32).reshape(x.shape[0] // 128, 128, -1, 128)
    scales = xp.max(abs(tiles), (1, 3), keepdims=True) / 448
    return xp.to_float8(tiles / scales).reshape(x.shape), scales[:, 0, :, 0]


@formula(HALF, "tokens 128*blocks")
def float8_groups(xp: Xp, x: Array) -> Array:
    groups = xp.astype(x, xp.float32).reshape(x.shape[0], -1, 128)
    scales = xp.clip(xp.max(abs(groups), -1, keepdims=True), 1e-4, 1e9) / 448
    return xp.to_float8(groups / scales).reshape(x.shape), scales[..., 0]


@formula(HALF, "tokens width")
def float8_tensor(xp: Xp, x: Array) -> Array:
    scale = 448 / xp.astype(xp.max(abs(x), (0, 1)), xp.float32)
    return xp.to_float8(xp.astype(x, xp.float32) * scale), scale


@formula(HALF, "tokens width")
def int8_rows(xp: Xp, x: Array) -> Array:
    scales = xp.astype(xp.max(abs(x), -1, keepdims=True), xp.float32) / 127
    return xp.astype(xp.clip(xp.round(x / scales), -127, 127), xp.int8), scales


@formula(HALF, "tokens width")
def int8_columns(xp: Xp, x: Array) -> Array:
    scales = xp.astype(xp.max(abs(x), 0), xp.float32) / 127
    return xp.astype(xp.round(x / scales), xp.int8), scales


@formula(SINGLE, "rows width")
def fake_quantize_groups(xp: Xp, weights: Array) -> Array:
    groups = weights.reshape(weights.shape[0], -1, 32)
    low, high = xp.min(groups, -1, keepdims=True), xp.max(groups, -1, keepdims=True)
    scales = (high - low) / 15
    zeros = xp.round(-low / scales)
    levels = xp.clip(xp.round(groups / scales) + zeros, 0, 15)
    return ((levels - zeros) * scales).reshape(weights.shape)


@formula(HALF, integers("rows 64*blocks", 256, "uint8"), uniform("rows blocks 1"))
def unpack_nibbles(xp: Xp, packed: Array, scales: Array) -> Array:
    levels = xp.stack([packed & 15, packed >> 4], -1).reshape(packed.shape[0], -1, 128)
    return ((xp.astype(levels, scales.dtype) - 8) * scales).reshape(packed.shape[0], -1)


@formula(HALF, integers("rows blocks 64", 16, "uint8"), "16", uniform("rows blocks 1"))
def codebook_weights(xp: Xp, codes: Array, codebook: Array, scales: Array) -> Array:
    return xp.take(codebook, xp.astype(codes, xp.int32)) * scales


@formula(SINGLE, "rows 32*blocks")
def microscale(xp: Xp, x: Array) -> Array:
    groups = x.reshape(x.shape[0], -1, 32)
    exponents = xp.floor(xp.log2(xp.max(abs(groups), -1, keepdims=True))) - 7
    return xp.to_float8(groups / xp.exp2(exponents)), xp.astype(exponents + 127, xp.uint8)


@formula(HALF, "tokens width", uniform("width"))
def calibrate(xp: Xp, x: Array, running: Array) -> Array:
    return xp.maximum(running, xp.max(abs(x), 0)), xp.max(abs(x), 1)
