"""Llamas with seeded random weights, which are the same on every machine."""

from typing import Any

import transformers

import fusewise as fw
from llama_checkpoint import shapes_of


def _settings(
    hidden: int, inner: int, layers: int, heads: int, kv_heads: int, vocabulary: int, **rest: Any
) -> Any:
    return transformers.LlamaConfig(
        hidden_size=hidden,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        vocab_size=vocabulary,
        max_position_embeddings=8192,
        **rest,
    )


SETTINGS = {
    "tiny": _settings(192, 320, 2, 6, 2, 301),
    "smollm2-135m": _settings(576, 1536, 30, 9, 3, 49152, tie_word_embeddings=True),
    "llama-3.2-1b": _settings(2048, 8192, 16, 32, 8, 128256, tie_word_embeddings=True),
    "llama-3-8b": _settings(4096, 14336, 32, 32, 8, 128256),
}


def random_tensors(settings: Any, device: str = "cpu") -> dict[str, fw.Expr]:
    """In bfloat16, under a checkpoint's names. They take no memory until they are evaluated."""
    return {
        name: fw.random.normal(
            shape,
            seed=0,
            sequence=number,
            mean=1 if len(shape) == 1 else 0,
            stddev=shape[-1] ** -0.5,
            dtype=fw.bfloat16,
            device=device,
        )
        for number, (name, shape) in enumerate(shapes_of(settings).items())
    }
