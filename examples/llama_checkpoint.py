"""Reads a Llama as transformers saves it, from a folder or from the Hugging Face hub."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub.errors import StrictDataclassError
from transformers.utils import cached_file

import fusewise as fw
from llama_matrices import Matrix
from llama_model import Layer, Model

SUPPORTED = {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False}
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def _first_file(model: str, *names: str) -> Path:
    if not Path(model).is_dir() and (Path(model).exists() or model.startswith((".", "/", "~"))):
        raise ValueError(f"{model} is not a folder.")
    for name in names:
        if path := cached_file(model, name, _raise_exceptions_for_missing_entries=False):
            return Path(path)
    raise ValueError(f"{model} has no {' or '.join(names)}.")


def read_settings(model: str) -> Any:
    """Its config.json, which is checked before any weights are fetched."""
    given = transformers.PretrainedConfig.get_config_dict(_first_file(model, "config.json"))[0]
    if given.get("model_type") != "llama":
        raise ValueError(f"{model} has the architecture {given.get('model_type')!r}, not 'llama'.")
    try:
        settings = transformers.LlamaConfig.from_dict(given)
    except StrictDataclassError as error:
        raise ValueError(f"{model} has a bad config.json. {error}") from error
    for name, value in (SUPPORTED | {"quantization_config": None}).items():
        if (found := getattr(settings, name, None)) != value:
            raise ValueError(f"{model} has {name}={found!r}, and only {value!r} is supported.")
    return settings


def read_tokenizer(model: str) -> Any:
    _first_file(model, "tokenizer.json", "tokenizer.model", "vocab.json")
    return transformers.AutoTokenizer.from_pretrained(model)


def read_end_tokens(model: str) -> list[int]:
    path = _first_file(model, "generation_config.json", "config.json")
    ends = json.loads(path.read_bytes()).get("eos_token_id")
    return [ends] if isinstance(ends, int) else ends or []


def read_tensors(model: str) -> dict[str, fw.Tensor]:
    """They are mapped, so that a checkpoint need not fit in memory beside its quantised form."""
    path = _first_file(model, "model.safetensors", "model.safetensors.index.json")
    is_index = path.suffix == ".json"
    shards = json.loads(path.read_bytes())["weight_map"].values() if is_index else [path.name]
    tensors: dict[str, fw.Tensor] = {}
    for shard in sorted(set(shards)):
        tensors |= fw.load_safetensors(_first_file(model, shard), mmap=True)
    return tensors


def _frequencies(rope: Mapping[str, Any], head_size: int) -> fw.Expr:
    plain = fw.pow(rope["rope_theta"], fw.arange(0, head_size, 2, dtype=fw.float64) / -head_size)
    match rope["rope_type"]:
        case "default":
            return plain
        case "linear":
            return plain / float(rope["factor"])
        case "llama3":
            turns = plain * (rope["original_max_position_embeddings"] / math.tau)
            low, high = rope["low_freq_factor"], rope["high_freq_factor"]
            kept = fw.clip((turns - low) / (high - low), 0, 1)
            return plain * (kept + (1 - kept) / float(rope["factor"]))
    raise ValueError(f"rope_type is {rope['rope_type']!r}, not 'default', 'linear' or 'llama3'.")


def shapes_of(settings: Any) -> dict[str, tuple[int, ...]]:
    hidden, inner = settings.hidden_size, settings.intermediate_size
    queries = settings.num_attention_heads * settings.head_dim
    keys = settings.num_key_value_heads * settings.head_dim
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    shapes = {"model.embed_tokens": (settings.vocab_size, hidden), "model.norm": (hidden,)}
    if not settings.tie_word_embeddings:
        shapes["lm_head"] = (settings.vocab_size, hidden)
    for index in range(settings.num_hidden_layers):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def build_model(
    settings: Any, tensors: Mapping[str, fw.Expr], dtype: fw.DType, form: type[Matrix], device: str
) -> Model:
    frequencies = fw.eval(_frequencies(settings.rope_parameters, settings.head_dim)).to(device)
    shapes = shapes_of(settings)
    # A tied matrix may be saved under either name, or both.
    if settings.tie_word_embeddings and (saved := {EMBEDDING, HEAD} & set(tensors)):
        tensors = dict.fromkeys((EMBEDDING, HEAD), tensors[saved.pop()]) | dict(tensors)
    for name, shape in (shapes | {HEAD: shapes[EMBEDDING]}).items():
        if name not in tensors:
            raise ValueError(f"the checkpoint has no tensor {name}.")
        if (found := tensors[name].shape) != shape:
            raise ValueError(f"{name} has shape {found}, but config.json implies {shape}.")
    is_tied = tensors[HEAD] is tensors[EMBEDDING] or fw.all(tensors[HEAD] == tensors[EMBEDDING])

    def stacked(*names: str) -> fw.Expr:
        return fw.concat([tensors[f"{name}.weight"].to(device).astype(dtype) for name in names])

    def layer(prefix: str) -> Layer:
        return Layer(
            fw.eval(stacked(f"{prefix}.input_layernorm")),
            form.of(stacked(*(f"{prefix}.self_attn.{name}_proj" for name in "qkv"))),
            form.of(stacked(f"{prefix}.self_attn.o_proj")),
            fw.eval(stacked(f"{prefix}.post_attention_layernorm")),
            *(form.of(stacked(f"{prefix}.mlp.{name}_proj")) for name in ("gate", "up", "down")),
        )

    embedding = form.of(stacked("model.embed_tokens"))
    return Model(
        settings.num_attention_heads,
        settings.num_key_value_heads,
        settings.rms_norm_eps,
        frequencies,
        embedding,
        tuple(layer(f"model.layers.{index}") for index in range(settings.num_hidden_layers)),
        fw.eval(stacked("model.norm")),
        embedding if is_tied else form.of(stacked("lm_head")),
    )
