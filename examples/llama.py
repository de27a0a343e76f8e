"""Continues a prompt with a Llama. The model's formulas are in llama_model.py."""

import argparse
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

from tokenizers.decoders import DecodeStream

import fusewise as fw
from llama_checkpoint import (
    build_model,
    read_end_tokens,
    read_settings,
    read_tensors,
    read_tokenizer,
)
from llama_matrices import Floats, Int4, Int4TimesInt8, Int8, Matrix
from llama_model import Cache, Model, forward, new_cache
from llama_sampling import Sampling, sample

# A longer prompt goes in pieces, which bounds the memory of its temporaries.
PREFILL_CHUNK = 512


def step(
    model: Model, cache: Cache, tokens: fw.Expr, start: fw.Expr, sampling: Sampling
) -> tuple[fw.Expr, fw.Expr]:
    """The next token, and its position. Neither need leave the device for the next step."""
    logits = forward(model, cache, tokens, start)[:, -1]
    end = start + tokens.shape[1]
    return sample(logits, sampling, end[0]), end


class Generator:
    def __init__(self, model: Model, capacity: int, precision: fw.Precision) -> None:
        self._model = model
        self._cache = new_cache(model, 1, capacity)
        self._step = fw.fuse(step, precision=precision)

    def tokens_after(self, prompt: Sequence[int], sampling: Sampling) -> Iterator[int]:
        model, cache, device = self._model, self._cache, self._model.norm.device
        position = fw.asarray([0], device=device)
        for first in range(0, len(prompt), PREFILL_CHUNK):
            chunk = fw.asarray([prompt[first : first + PREFILL_CHUNK]], device=device)
            token, position = self._step(model, cache, chunk, position, sampling)
        while True:
            yield int(token[0, 0])
            token, position = self._step(model, cache, token, position, sampling)


def form_of(weights: str | None, device: str, precision: fw.Precision) -> type[Matrix]:
    if weights != "int4":
        return Int8 if weights == "int8" else Floats
    # To be portable, every device must run the same formula.
    return Int4TimesInt8 if device == "cpu" and precision != fw.Precision.portable else Int4


def parse_arguments(given: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a folder, or a name on the Hugging Face hub")
    add("--prompt", required=True)
    add("--chat", action="store_true", help="send the prompt as a user's message")
    add("--tokens", type=int, default=64, help="the most to generate")
    add("--dtype", choices=("bfloat16", "float16", "float32"), default="bfloat16")
    add("--weights", choices=("int8", "int4"), help="quantise the matrices as they load")
    add("--device", default="cuda" if fw.cuda_device_count() else "cpu")
    add("--precision", choices=[x.name for x in fw.Precision], default="reproducible")
    add("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    add("--top-k", type=int, default=0, help="sample from so many likeliest tokens; 0 for all")
    add("--top-p", type=float, default=1.0, help="and from the fewest that have this probability")
    add("--seed", type=int, default=0)
    return parser.parse_args(given)


def encode(text: str, is_chat: bool, tokenizer: Any, settings: Any) -> list[int]:
    if text.encode(errors="ignore").decode() != text:
        raise ValueError("the prompt is not valid UTF-8.")
    if is_chat:
        message = {"role": "user", "content": text}
        tokens = tokenizer.apply_chat_template([message], add_generation_prompt=True)["input_ids"]
    else:
        tokens = tokenizer.encode(text) or [settings.bos_token_id]
    if tokens == [None]:
        raise ValueError("the prompt is empty, and the model has no bos_token_id to start from.")
    if max(tokens) >= settings.vocab_size:
        raise ValueError(f"token {max(tokens)} is beyond the vocab_size of {settings.vocab_size}.")
    return list(tokens)


def stream(tokens: Iterable[int], prompt: Sequence[int], tokenizer: Any) -> None:
    """A token that ends inside a character waits for the rest of it."""
    # The decoder would hold back a prompt's last U+FFFD, and then print it.
    context = [] if tokenizer.decode(prompt).endswith("\ufffd") else prompt
    decoder, waiting, times = DecodeStream(context, skip_special_tokens=True), [], []
    for token in tokens:
        times.append(time.perf_counter())
        waiting.append(token)
        if text := decoder.step(tokenizer.backend_tokenizer, token):
            print(text, end="", flush=True)
            waiting.clear()
    print(tokenizer.decode(waiting, skip_special_tokens=True))
    # The first two steps compile their kernels.
    if len(times) > 2:
        print(f"{(len(times) - 2) / (times[-1] - times[1]):.1f} tokens a second", file=sys.stderr)


def main(arguments: argparse.Namespace) -> None:
    name, count, device = arguments.model, arguments.tokens, arguments.device
    sampling = Sampling(arguments.temperature, arguments.top_k, arguments.top_p, arguments.seed)
    settings = read_settings(name)
    tokenizer = read_tokenizer(name)
    prompt = encode(arguments.prompt, arguments.chat, tokenizer, settings)
    if not 0 < count <= settings.max_position_embeddings - len(prompt):
        raise ValueError(
            f"--tokens is {count}. It must be at least 1, and with the prompt's {len(prompt)} "
            f"must fit the model's context of {settings.max_position_embeddings}."
        )

    precision = fw.Precision[arguments.precision]
    form = form_of(arguments.weights, device, precision)
    model = build_model(settings, read_tensors(name), getattr(fw, arguments.dtype), form, device)
    generator = Generator(model, len(prompt) + count, precision)
    ends = {tokenizer.eos_token_id, *read_end_tokens(name)}
    tokens = islice(generator.tokens_after(prompt, sampling), count)
    stream(takewhile(lambda token: token not in ends, tokens), prompt, tokenizer)


if __name__ == "__main__":
    try:
        main(parse_arguments(sys.argv[1:]))
    except (OSError, ValueError, TypeError, MemoryError, RuntimeError) as error:
        sys.exit(f"llama: {error}")
