"""Whole models from `transformers`, with inputs, in their published sizes or tiny ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

Inputs = dict[str, Any]


def _tokens(config: Any, batch: int, length: int) -> Any:
    return torch.randint(3, config.vocab_size, (batch, length))


def _padding(batch: int, length: int) -> Any:
    """The first sequence is full, and the others end earlier."""
    lengths = torch.linspace(length, length * 0.6, batch).long()
    return (torch.arange(length) < lengths[:, None]).long()


def _masked_text(config: Any, batch: int, length: int) -> Inputs:
    return {
        "input_ids": _tokens(config, batch, length),
        "attention_mask": _padding(batch, length),
        "labels": torch.randint(config.num_labels, (batch,)),
    }


def _text(config: Any, batch: int, length: int) -> Inputs:
    tokens = _tokens(config, batch, length)
    return {"input_ids": tokens, "labels": tokens.clone(), "use_cache": False}


def _text_pairs(config: Any, batch: int, length: int) -> Inputs:
    return {
        "input_ids": _tokens(config, batch, length),
        "attention_mask": _padding(batch, length),
        **_decoded(config, batch, length // 4),
    }


def _decoded(config: Any, batch: int, length: int) -> Inputs:
    return {
        "decoder_input_ids": _tokens(config, batch, length),
        "labels": _tokens(config, batch, length),
        "use_cache": False,
    }


def _speech(config: Any, batch: int, length: int) -> Inputs:
    frames = 2 * config.max_source_positions
    features = torch.randn(batch, config.num_mel_bins, frames)
    return {"input_features": features, **_decoded(config, batch, length)}


def _images(config: Any, batch: int, side: int) -> Inputs:
    return {
        "pixel_values": torch.randn(batch, 3, side, side),
        "labels": torch.randint(config.num_labels, (batch,)),
    }


def _quiet(model: Any) -> Any:
    """GPT-2 logs which loss it takes by default, and logging is a graph break."""
    model.loss_type = model.loss_type or "ForCausalLM"
    return model


@dataclass(frozen=True)
class Model:
    class_name: str
    hub_name: str
    make_inputs: Callable[[Any, int, int], Inputs]
    # The batch, and the length of a sequence or the side of an image.
    sizes: dict[str, tuple[int, int]]
    # What differs from the defaults of its configuration, as published and when tiny.
    published: dict[str, Any] = field(default_factory=dict)
    tiny: dict[str, Any] = field(default_factory=dict)

    def with_random_weights(self, *, is_tiny: bool = False) -> Any:
        kind = getattr(transformers, self.class_name)
        return _quiet(kind(kind.config_class(**(self.published | (self.tiny if is_tiny else {})))))

    def with_published_weights(self) -> Any:
        kind = getattr(transformers, self.class_name)
        return _quiet(kind.from_pretrained(self.hub_name, dtype=torch.float32))

    def inputs(self, model: Any, size: str, *, with_labels: bool) -> Inputs:
        def placed(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            return x.to(model.device, model.dtype if x.is_floating_point() else None)

        inputs = self.make_inputs(model.config, *self.sizes[size])
        return {name: placed(x) for name, x in inputs.items() if with_labels or name != "labels"}


def _sizes(gpu: tuple[int, int], cpu: tuple[int, int], tiny: int = 24) -> dict[str, Any]:
    return {"cuda": gpu, "cpu": cpu, "tiny": (3, tiny)}


def _llama(hidden: int, inner: int, layers: int, heads: int, key_heads: int) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "tie_word_embeddings": True,
    }


def _whisper(hidden: int, layers: int, heads: int) -> dict[str, Any]:
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * hidden}
    sides = ("encoder", "decoder")
    return {"d_model": hidden} | {f"{s}_{name}": n for s in sides for name, n in sizes.items()}


_TINY_ENCODER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_TINY_VOCABULARY = {"vocab_size": 203, "bos_token_id": 1, "eos_token_id": 2}

MODELS = {
    "bert": Model(
        "BertForSequenceClassification",
        "google-bert/bert-base-uncased",
        _masked_text,
        _sizes((32, 128), (4, 128)),
        tiny=_TINY_ENCODER | _TINY_VOCABULARY,
    ),
    "gpt2": Model(
        "GPT2LMHeadModel",
        "openai-community/gpt2",
        _text,
        _sizes((4, 1024), (1, 256)),
        tiny={"n_embd": 64, "n_layer": 1, "n_head": 2} | _TINY_VOCABULARY,
    ),
    "t5": Model(
        "T5ForConditionalGeneration",
        "google-t5/t5-small",
        _text_pairs,
        _sizes((16, 512), (2, 256)),
        tiny={"d_model": 64, "d_kv": 32, "d_ff": 96, "num_layers": 1, "num_heads": 2}
        | _TINY_VOCABULARY,
    ),
    "vit": Model(
        "ViTForImageClassification",
        "google/vit-base-patch16-224",
        _images,
        _sizes((32, 224), (2, 224), tiny=64),
        published={"num_labels": 1000},
        tiny=_TINY_ENCODER | {"image_size": 64, "num_labels": 10},
    ),
    "whisper": Model(
        "WhisperForConditionalGeneration",
        "openai/whisper-base",
        _speech,
        _sizes((8, 128), (1, 32)),
        published=_whisper(512, 6, 8),
        tiny=_whisper(64, 1, 2)
        | _TINY_VOCABULARY
        | {"max_source_positions": 30, "pad_token_id": 0, "decoder_start_token_id": 1},
    ),
    "resnet": Model(
        "ResNetForImageClassification",
        "microsoft/resnet-50",
        _images,
        _sizes((64, 224), (4, 224), tiny=32),
        published={"num_labels": 1000},
        tiny={"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1], "num_labels": 10},
    ),
    "smollm2": Model(
        "LlamaForCausalLM",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        _text,
        _sizes((4, 1024), (1, 256)),
        published=_llama(576, 1536, 30, 9, 3) | {"vocab_size": 49152},
        tiny=_llama(64, 96, 1, 4, 2) | _TINY_VOCABULARY,
    ),
}

# It is too large for the means over the others.
LLAMA_1B = Model(
    "LlamaForCausalLM",
    "meta-llama/Llama-3.2-1B",
    _text,
    _sizes((4, 1024), (1, 128)),
    published=_llama(2048, 8192, 16, 32, 8) | {"vocab_size": 128256},
)
