"""Backward passes, written out by hand."""

from corpus.formula import (
    HALF,
    Array,
    Xp,
    formula,
    integers,
    single,
    uniform,
)


@formula(HALF, "tokens width", "tokens width", "width", sample={"tokens": 16384, "width": 4096})
def rms_norm_backward(xp: Xp, x: Array, gradient: Array, weight: Array) -> Array:
    wide, g = xp.astype(x, xp.float32), xp.astype(gradient, xp.float32)
    inverse = xp.rsqrt(xp.mean(wide * wide, -1, keepdims=True) + 1e-6)
    normed, scaled = wide * inverse, g * weight
    dx = (scaled - normed * xp.mean(scaled * normed, -1, keepdims=True)) * inverse
    return xp.astype(dx, x.dtype), xp.sum(g * normed, 0)


@formula(
    HALF,
    "batch length width",
    "batch length width",
    "width",
    single("batch length 1"),
    uniform("batch length 1", dtype="float32"),
)
def layer_norm_backward(
    xp: Xp, x: Array, gradient: Array, weight: Array, mean: Array, inverse: Array
) -> Array:
    normed, g = (x - mean) * inverse, xp.astype(gradient, xp.float32)
    scaled = g * weight
    projected = normed * xp.mean(scaled * normed, -1, keepdims=True)
    dx = (scaled - xp.mean(scaled, -1, keepdims=True) - projected) * inverse
    return xp.astype(dx, x.dtype), xp.sum(g * normed, (0, 1)), xp.sum(g, (0, 1))


@formula(HALF, uniform("batch heads length length"), "batch heads length length")
def softmax_backward(xp: Xp, y: Array, gradient: Array) -> Array:
    return y * (gradient - xp.sum(y * gradient, -1, keepdims=True))


@formula(HALF, "tokens vocabulary", integers("tokens", "vocabulary"))
def cross_entropy_backward(xp: Xp, logits: Array, targets: Array) -> Array:
    is_target = xp.positions(logits, 1) == targets[:, None]
    gradient = xp.softmax(xp.astype(logits, xp.float32)) - xp.astype(is_target, xp.float32)
    return xp.astype(gradient, logits.dtype)


@formula(HALF, "tokens hidden", "tokens hidden", "tokens hidden")
def swiglu_backward(xp: Xp, gate: Array, up: Array, gradient: Array) -> Array:
    s = xp.sigmoid(gate)
    return xp.concat([gradient * up * s * (1 + gate * (1 - s)), gradient * gate * s], -1)


@formula(HALF, "tokens hidden", "hidden", "tokens hidden")
def bias_gelu_backward(xp: Xp, x: Array, bias: Array, gradient: Array) -> Array:
    z = x + bias
    slope = 0.5 * (1 + xp.erf(z * 0.70710678)) + z * xp.exp(-0.5 * z * z) * 0.39894228
    dx = gradient * slope
    return dx, xp.sum(dx, 0)


@formula(HALF, "batch length heads 2*half_head", "batch length heads 2*half_head")
def attention_delta(xp: Xp, output: Array, gradient: Array) -> Array:
    products = xp.astype(output, xp.float32) * xp.astype(gradient, xp.float32)
    return xp.contiguous(xp.permute(xp.sum(products, -1), (0, 2, 1)))


@formula(
    HALF,
    "batch channels side side",
    "batch channels side side",
    single("channels 1 1"),
    uniform("channels 1 1", dtype="float32"),
)
def batch_norm_backward(xp: Xp, x: Array, gradient: Array, mean: Array, inverse: Array) -> Array:
    normed, g = (x - mean) * inverse, xp.astype(gradient, xp.float32)
    shift = xp.mean(g, (0, 2, 3), keepdims=True)
    scale = xp.mean(g * normed, (0, 2, 3), keepdims=True)
    return xp.astype((g - shift - normed * scale) * inverse, x.dtype), scale, shift


@formula(HALF, "batch length width", "batch length width", "batch width")
def gate_backward(xp: Xp, branch: Array, gradient: Array, gate: Array) -> Array:
    return gradient * gate[:, None], xp.sum(gradient * branch, 1)


@formula(HALF, "batch channels side side", "batch channels side side")
def relu_bias_backward(xp: Xp, y: Array, gradient: Array) -> Array:
    dx = xp.where(y > 0, gradient, 0)
    return dx, xp.sum(xp.astype(dx, xp.float32), (0, 2, 3))
