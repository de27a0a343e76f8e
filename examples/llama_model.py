"""Llama as plain formulas. One function serves prefill and decoding, in any batch."""

from typing import NamedTuple

import fusewise as fw
from llama_matrices import Matrix


class Layer(NamedTuple):
    attention_norm: fw.Expr
    # The rows for the queries, then those for the keys, and those for the values.
    qkv: Matrix
    output: Matrix
    mlp_norm: fw.Expr
    gate: Matrix
    up: Matrix
    down: Matrix


class Model(NamedTuple):
    heads: int
    kv_heads: int
    epsilon: float
    # The angle by which each pair of a head's features turns from one position to the next.
    frequencies: fw.Expr
    embedding: Matrix
    layers: tuple[Layer, ...]
    norm: fw.Expr
    head: Matrix

    @property
    def head_size(self) -> int:
        return 2 * self.frequencies.size


class Cache(NamedTuple):
    # For each layer, (batch, kv_heads, capacity, head_size).
    keys: tuple[fw.Expr, ...]
    values: tuple[fw.Expr, ...]
    # Of each position's angles.
    cosines: fw.Expr
    sines: fw.Expr


def new_cache(model: Model, batch: int, capacity: int) -> Cache:
    shape = (batch, model.kv_heads, capacity, model.head_size)
    dtype, device = model.norm.dtype, model.norm.device
    keys = tuple(fw.empty(shape, dtype=dtype, device=device) for _ in model.layers)
    angles = fw.arange(capacity)[:, None] * model.frequencies
    tables = fw.eval(fw.cos(angles).astype(fw.float32), fw.sin(angles).astype(fw.float32))
    return Cache(keys, tuple(map(fw.empty_like, keys)), *tables)


def forward(model: Model, cache: Cache, tokens: fw.Expr, start: fw.Expr) -> fw.Expr:
    """The logits after each of `tokens` (batch, length), which it adds to the cache.

    `start` (batch,) says how many tokens of each sequence the cache holds already.
    """
    batch, length = tokens.shape
    positions = start[:, None] + fw.arange(length)
    cos, sin = cache.cosines[positions][:, None], cache.sines[positions][:, None]

    def norm(x: fw.Expr, weight: fw.Expr) -> fw.Expr:
        return fw.rms_norm(x, weight.shape, weight, model.epsilon)

    def rotate(x: fw.Expr) -> fw.Expr:
        a, b = x[..., : model.head_size // 2], x[..., model.head_size // 2 :]
        return fw.concat([a * cos - b * sin, b * cos + a * sin], axis=-1).astype(x.dtype)

    def append(cached: fw.Expr, new: fw.Expr) -> None:
        cached[...] = fw.put_along_axis(cached, positions[:, None, :, None], new, axis=2)

    def attend(qkv: fw.Expr, keys: fw.Expr, values: fw.Expr) -> fw.Expr:
        heads = fw.moveaxis(qkv.reshape(batch, length, -1, model.head_size), 2, 1)
        append(keys, rotate(heads[:, model.heads : -model.kv_heads]))
        append(values, heads[:, -model.kv_heads :])
        queries = rotate(heads[:, : model.heads])
        mixed: fw.Expr = fw.attention(queries, keys, values, causal=True, lengths=start + length)
        return fw.moveaxis(mixed, 1, 2).reshape(batch, length, -1)

    x = model.embedding.rows(tokens).astype(model.norm.dtype)
    for layer, keys, values in zip(model.layers, cache.keys, cache.values, strict=True):
        qkv = layer.qkv.apply(norm(x, layer.attention_norm))
        x = x + layer.output.apply(attend(qkv, keys, values))
        h = norm(x, layer.mlp_norm)
        x = x + layer.down.apply(fw.silu(layer.gate.apply(h)) * layer.up.apply(h))
    return model.head.apply(norm(x, model.norm)).astype(fw.float32)
