"""The forward pass of a transformer, between its matrix products."""

import math

from corpus.formula import (
    HALF,
    SINGLE,
    Array,
    Xp,
    formula,
    integers,
    mask,
    single,
    uniform,
)


@formula(HALF, "batch heads length length", sample={"batch": 128, "heads": 12, "length": 197})
def attention_softmax(xp: Xp, scores: Array) -> Array:
    return xp.softmax(scores * 0.125)


@formula(HALF, "batch heads length length", uniform("heads"))
def alibi_softmax(xp: Xp, scores: Array, slopes: Array) -> Array:
    positions = xp.positions(scores, -1)
    distance = positions[None, :] - positions[:, None]
    biased = scores * 0.125 + slopes[:, None, None] * xp.astype(distance, scores.dtype)
    return xp.softmax(xp.where(distance <= 0, biased, -math.inf))


@formula(HALF, "batch heads length length", "heads length length", mask("batch length"))
def biased_padded_softmax(xp: Xp, scores: Array, bias: Array, is_padding: Array) -> Array:
    return xp.softmax(xp.where(is_padding[:, None, None, :], -1e4, scores + bias))


@formula(HALF, "tokens vocabulary")
def capped_log_probabilities(xp: Xp, logits: Array) -> Array:
    return xp.log_softmax(30 * xp.tanh(logits / 30), -1)


def rotate_half(xp: Xp, x: Array, cos: Array, sin: Array) -> Array:
    half = x.shape[-1] // 2
    return x * cos + xp.concat([-x[..., half:], x[..., :half]], -1) * sin


@formula(HALF, "batch heads length 2*half_head", "length 2*half_head", "length 2*half_head")
def rotary_halves(xp: Xp, x: Array, cos: Array, sin: Array) -> Array:
    return rotate_half(xp, x, cos, sin)


@formula(HALF, "tokens heads 2*half_head", uniform("half_head", dtype="float32"))
def rotary_pairs(xp: Xp, x: Array, frequencies: Array) -> Array:
    angles = xp.astype(xp.positions(x, 0), xp.float32)[:, None, None] * frequencies
    even, odd, cos, sin = x[..., 0::2], x[..., 1::2], xp.cos(angles), xp.sin(angles)
    pairs = xp.stack([even * cos - odd * sin, even * sin + odd * cos], -1)
    return xp.astype(pairs.reshape(x.shape), x.dtype)


@formula(
    HALF, "tokens heads 2*half_head", "2*half_head", "tokens 1 2*half_head", "tokens 1 2*half_head"
)
def normed_rotary(xp: Xp, q: Array, weight: Array, cos: Array, sin: Array) -> Array:
    return rotate_half(xp, xp.rms_norm(q, weight, 1e-6), cos, sin)


@formula(HALF, "tokens width", "width")
def llama_norm(xp: Xp, x: Array, weight: Array) -> Array:
    wide = xp.astype(x, xp.float32)
    normed = wide * xp.rsqrt(xp.mean(wide**2, -1, keepdims=True) + 1e-6)
    return weight * xp.astype(normed, x.dtype)


@formula(HALF, "batch length width", "batch width", "batch width")
def adaptive_layer_norm(xp: Xp, x: Array, scale: Array, shift: Array) -> Array:
    wide = xp.astype(x, xp.float32)
    centred = wide - xp.mean(wide, -1, keepdims=True)
    normed = centred / xp.sqrt(xp.var(wide, -1, keepdims=True) + 1e-6)
    return xp.astype(normed, x.dtype) * (1 + scale[:, None]) + shift[:, None]


@formula(HALF, "tokens 2*hidden")
def geglu_by_hand(xp: Xp, x: Array) -> Array:
    gate, up = x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :]
    return 0.5 * gate * (1 + xp.tanh(0.7978845608 * (gate + 0.044715 * gate**3))) * up


@formula(
    HALF,
    "batch length 3 heads 2*half_head",
    "3 heads 2*half_head",
    sample={"batch": 128, "length": 197, "heads": 12, "half_head": 32},
)
def split_heads(xp: Xp, qkv: Array, bias: Array) -> Array:
    return xp.contiguous(xp.permute(qkv + bias, (2, 0, 3, 1, 4)))


@formula(HALF, "batch heads length 2*half_head")
def merge_heads(xp: Xp, x: Array) -> Array:
    return xp.contiguous(xp.permute(x, (0, 2, 1, 3))).reshape(x.shape[0], x.shape[2], -1)


@formula(HALF, "batch few length 2*half_head")
def repeat_key_heads(xp: Xp, keys: Array) -> Array:
    batch, heads, length, size = keys.shape
    repeated = xp.broadcast_to(keys[:, :, None], (batch, heads, 4, length, size))
    return xp.contiguous(repeated).reshape(batch, 4 * heads, length, size)


@formula(
    HALF,
    "batch*length width",
    integers("batch length", "batch*length"),
    "length width",
    "width",
    "width",
)
def embed_and_norm(
    xp: Xp, table: Array, ids: Array, positions: Array, weight: Array, bias: Array
) -> Array:
    return xp.layer_norm(xp.take(table, ids) + positions, weight, bias, 1e-5)


@formula(HALF, "batch length width", mask("batch length"))
def sentence_embedding(xp: Xp, x: Array, is_token: Array) -> Array:
    weights = xp.astype(is_token, x.dtype)[..., None]
    pooled = xp.sum(x * weights, 1) / xp.clip(xp.sum(weights, 1), 1, 1e4)
    return pooled / xp.sqrt(xp.sum(pooled * pooled, -1, keepdims=True))


@formula(HALF, "tokens few width", uniform("tokens few"))
def mix_experts(xp: Xp, outputs: Array, gates: Array) -> Array:
    return xp.sum(outputs * gates[..., None], 1)


@formula(HALF, "tokens*few width", integers("tokens few", "tokens*few"), uniform("tokens few"))
def gather_experts(xp: Xp, outputs: Array, places: Array, gates: Array) -> Array:
    return xp.sum(xp.take(outputs, places) * gates[..., None], 1)


@formula(SINGLE, "tokens experts")
def route_tokens(xp: Xp, logits: Array) -> Array:
    probabilities = xp.softmax(logits)
    return xp.argmax(logits, -1), xp.max(probabilities, -1), xp.mean(probabilities, 0)


@formula(HALF, "batch vocabulary", uniform("batch vocabulary", dtype="float32"))
def gumbel_sample(xp: Xp, logits: Array, noise: Array) -> Array:
    return xp.argmax(xp.astype(logits, xp.float32) / 0.7 - xp.log(-xp.log(noise)), -1)


@formula(HALF, "few tokens heads 2*half_head", single("few tokens heads"))
def merge_attention_splits(xp: Xp, partial: Array, lse: Array) -> Array:
    weights = xp.exp(lse - xp.logsumexp(lse, 0))
    return xp.astype(xp.sum(partial * weights[..., None], 0), partial.dtype)


@formula(HALF, "tokens width", "width", mask("tokens width"), "tokens width", "width", "width")
def dropout_add_norm(
    xp: Xp, x: Array, bias: Array, kept: Array, residual: Array, weight: Array, shift: Array
) -> Array:
    total = xp.where(kept, (x + bias) / 0.9, 0) + residual
    return total, xp.layer_norm(total, weight, shift, 1e-5)


@formula(
    HALF,
    "batch heads length 2*half_head",
    "batch heads 2*half_head",
    "batch heads length 2*half_head",
)
def decode_attention(xp: Xp, keys: Array, query: Array, values: Array) -> Array:
    weights = xp.softmax(xp.sum(keys * query[:, :, None], -1) * 0.125)
    return xp.sum(weights[..., None] * values, 2)


@formula(HALF, "batch length+3 width", "4 width")
def causal_convolution(xp: Xp, x: Array, taps: Array) -> Array:
    length = x.shape[1] - 3
    return xp.silu(sum(x[:, i : i + length] * taps[i] for i in range(4)))
