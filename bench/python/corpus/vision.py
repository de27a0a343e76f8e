"""Normalisation, pooling and rearranging of images."""

from corpus.formula import (
    HALF,
    SINGLE,
    Array,
    Xp,
    formula,
    single,
    uniform,
)


@formula(
    HALF,
    "batch channels side side",
    single("channels 1 1"),
    single("channels 1 1"),
    sample={"batch": 128, "channels": 256, "side": 56},
)
def batch_norm(xp: Xp, x: Array, weight: Array, bias: Array) -> Array:
    wide = xp.astype(x, xp.float32)
    mean, variance = xp.mean(wide, (0, 2, 3), keepdims=True), xp.var(wide, (0, 2, 3), keepdims=True)
    return xp.astype((wide - mean) * xp.rsqrt(variance + 1e-5) * weight + bias, x.dtype)


@formula(HALF, "batch channels 2*side 2*side", "channels 1 1", "channels 1 1")
def group_norm_silu(xp: Xp, x: Array, weight: Array, bias: Array) -> Array:
    batch, channels, height, width = x.shape
    groups = xp.astype(x, xp.float32).reshape(batch, 8, channels // 8, height, width)
    centred = groups - xp.mean(groups, (2, 3, 4), keepdims=True)
    normed = centred * xp.rsqrt(xp.mean(centred * centred, (2, 3, 4), keepdims=True) + 1e-5)
    return xp.astype(xp.silu(normed.reshape(x.shape) * weight + bias), x.dtype)


@formula(HALF, "batch channels side side")
def instance_norm(xp: Xp, x: Array) -> Array:
    return (x - xp.mean(x, (2, 3), keepdims=True)) / (xp.std(x, (2, 3), keepdims=True) + 1e-5)


@formula(
    HALF,
    "batch channels side side",
    "channels 1 1",
    uniform("channels 1 1"),
    "channels 1 1",
    "batch channels side side",
)
def frozen_norm_residual(
    xp: Xp, x: Array, mean: Array, variance: Array, bias: Array, residual: Array
) -> Array:
    return xp.relu((x - mean) / xp.sqrt(variance + 1e-5) + bias + residual)


@formula(HALF, "batch channels 2*side 2*side")
def max_pool(xp: Xp, x: Array) -> Array:
    batch, channels, height, width = x.shape
    return xp.max(x.reshape(batch, channels, height // 2, 2, width // 2, 2), (3, 5))


@formula(HALF, "batch channels 2*side+1 2*side+1")
def strided_average_pool(xp: Xp, x: Array) -> Array:
    side = x.shape[-1] - 2
    return sum(x[..., i : i + side : 2, j : j + side : 2] for i in range(3) for j in range(3)) / 9


@formula(HALF, "batch channels side side", sample={"batch": 128, "channels": 256, "side": 56})
def pixel_shuffle(xp: Xp, x: Array) -> Array:
    batch, channels, height, width = x.shape
    moved = xp.permute(x.reshape(batch, channels // 4, 2, 2, height, width), (0, 1, 4, 2, 5, 3))
    return xp.contiguous(moved).reshape(batch, channels // 4, 2 * height, 2 * width)


@formula(HALF, "batch channels 2*side 2*side", sample={"batch": 128, "channels": 64, "side": 56})
def space_to_depth(xp: Xp, x: Array) -> Array:
    batch, channels, height, width = x.shape
    moved = xp.permute(
        x.reshape(batch, channels, height // 2, 2, width // 2, 2), (0, 1, 3, 5, 2, 4)
    )
    return xp.contiguous(moved).reshape(batch, 4 * channels, height // 2, width // 2)


@formula(HALF, "batch 3 14*side 14*side")
def patchify(xp: Xp, images: Array) -> Array:
    batch, side = images.shape[0], images.shape[2] // 14
    moved = xp.permute(images.reshape(batch, 3, side, 14, side, 14), (0, 2, 4, 1, 3, 5))
    return xp.contiguous(moved).reshape(batch, side * side, -1)


@formula(HALF, "batch channels side side")
def channel_attention(xp: Xp, x: Array) -> Array:
    return x * xp.sigmoid(xp.mean(x, (2, 3), keepdims=True) + xp.max(x, (2, 3), keepdims=True))


@formula(HALF, "batch channels side side")
def global_average_pool(xp: Xp, x: Array) -> Array:
    return xp.mean(xp.relu(x), (2, 3))


@formula(HALF, "batch channels side side", "channels 1 1", "channels 1 1")
def channels_first_norm(xp: Xp, x: Array, weight: Array, bias: Array) -> Array:
    centred = x - xp.mean(x, 1, keepdims=True)
    return weight * centred / xp.sqrt(xp.mean(centred**2, 1, keepdims=True) + 1e-6) + bias


@formula(HALF, "batch side side 4*channels", "4*channels", "4*channels")
def global_response_norm(xp: Xp, x: Array, gain: Array, bias: Array) -> Array:
    lengths = xp.sqrt(xp.sum(x * x, (1, 2), keepdims=True))
    return gain * (x * (lengths / (xp.mean(lengths, -1, keepdims=True) + 1e-6))) + bias + x


@formula(HALF, "batch channels 2*side 2*side", "batch channels side side")
def upsample_and_add(xp: Xp, fine: Array, coarse: Array) -> Array:
    batch, channels, height, width = coarse.shape
    doubled = xp.broadcast_to(
        coarse[:, :, :, None, :, None], (batch, channels, height, 2, width, 2)
    )
    return fine + doubled.reshape(fine.shape)


@formula(HALF, "batch 7*few 7*few channels")
def shifted_windows(xp: Xp, x: Array) -> Array:
    batch, count = x.shape[0], x.shape[1] // 7
    windows = xp.roll(x, (-3, -3), (1, 2)).reshape(batch, count, 7, count, 7, -1)
    return xp.contiguous(xp.permute(windows, (0, 1, 3, 2, 4, 5))).reshape(-1, 49, x.shape[-1])


@formula(SINGLE, uniform("n 4"), uniform("m 4"), work="n m 4")
def box_overlaps(xp: Xp, a: Array, b: Array) -> Array:
    low = xp.maximum(a[:, None, :2], b[:, :2])
    high = xp.minimum(a[:, None, :2] + a[:, None, 2:], b[:, :2] + b[:, 2:])
    sides = xp.relu(high - low)
    both = sides[..., 0] * sides[..., 1]
    return both / ((a[:, 2] * a[:, 3])[:, None] + b[:, 2] * b[:, 3] - both)


@formula(HALF, "batch channels side side", "3 3 channels 1 1")
def depthwise_convolution(xp: Xp, x: Array, weights: Array) -> Array:
    padded, side = xp.pad(x, 1, 2), x.shape[-1]
    return sum(
        padded[..., i : i + side, j : j + side] * weights[i, j] for i in range(3) for j in range(3)
    )


@formula(SINGLE, "batch classes 4*side 4*side")
def segment(xp: Xp, logits: Array) -> Array:
    return xp.argmax(logits, 1), xp.exp(xp.max(logits, 1) - xp.logsumexp(logits, 1))
