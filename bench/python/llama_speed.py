"""The tokens a second of examples/llama.py at batch 1, beside transformers and llama.cpp.

Weights are random. A prefill has 512 tokens, and decoding gives 64 after a prompt of one. On the
CPU, llama.cpp takes part if its llama-bench and llama-quantize are on the PATH.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers

import fusewise as fw
import report
from llama import Generator, form_of
from llama_checkpoint import build_model
from llama_model import Model
from llama_sampling import Sampling
from random_llama import SETTINGS, random_tensors
from timing import CORES, best_device, copy_bandwidth

PREFILL, DECODED, ROUNDS = 512, 64, 5
GGUF_TYPES = {"bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
PRECISION = fw.Precision.reproducible

# It runs a prefill and some decoding, and returns the tokens a second of each.
Contender = Callable[[], tuple[float, float]]


def timed(generate: Callable[[list[int], int], object]) -> Contender:
    def seconds(prompt: int, count: int) -> float:
        start = time.perf_counter()
        generate(list(range(3, 3 + prompt)), count)
        return time.perf_counter() - start

    return lambda: (PREFILL / seconds(PREFILL, 1), DECODED / seconds(1, DECODED))


def ours(model: Model) -> Contender:
    generator = Generator(model, PREFILL + DECODED, PRECISION)
    return timed(lambda prompt, n: list(islice(generator.tokens_after(prompt, Sampling()), n)))


def by_transformers(settings: Any, device: str) -> Contender:
    tensors = {k: torch.from_dlpack(fw.eval(x)) for k, x in random_tensors(settings).items()}
    model = transformers.LlamaForCausalLM.from_pretrained(
        None, config=settings, state_dict=tensors, dtype=torch.bfloat16
    ).to(device)

    def generate(prompt: list[int], count: int) -> object:
        given = torch.tensor([prompt], device=device)
        return model.generate(given, min_new_tokens=count, max_new_tokens=count).tolist()

    return timed(generate)


def write_gguf(settings: Any, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(settings.vocab_size)
    writer.add_context_length(settings.max_position_embeddings)
    writer.add_embedding_length(settings.hidden_size)
    writer.add_feed_forward_length(settings.intermediate_size)
    writer.add_block_count(settings.num_hidden_layers)
    writer.add_head_count(settings.num_attention_heads)
    writer.add_head_count_kv(settings.num_key_value_heads)
    writer.add_layer_norm_rms_eps(settings.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, settings.num_hidden_layers)
    for name, x in random_tensors(settings).items():
        writer.add_tensor(names.get_name(name, [".weight"]), np.asarray(x.astype(fw.float32)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def by_llama_cpp(source: Path, weights: str) -> Contender:
    """`--pure` quantises the embeddings too, as ours are."""
    path = source.with_stem(weights)
    quantise: list[Any] = ["llama-quantize", "--pure", source, path, GGUF_TYPES[weights]]
    subprocess.run(quantise, check=True, capture_output=True)
    options = f"-t {CORES} -p {PREFILL} -n {DECODED} -r 1 -o json".split()

    def run() -> tuple[float, float]:
        output = subprocess.run(
            ["llama-bench", "-m", path, *options], check=True, capture_output=True
        )
        prefill, decoding = (row["avg_ts"] for row in json.loads(output.stdout))
        return prefill, decoding

    return run


def bytes_of(part: Any) -> int:
    if isinstance(part, tuple):
        return sum(map(bytes_of, part))
    return int(part.size * part.dtype.bit_width // 8)


def measure(model: Model, peers: dict[str, Contender], device: str) -> dict[str, Any]:
    """Medians over rounds in which each takes a turn, since a shared machine's speed drifts."""
    contenders = {"fusewise": ours(model)} | peers
    contenders["fusewise"]()
    rounds = []
    for _ in range(ROUNDS):
        floor = copy_bandwidth(device) / bytes_of((model.layers, model.head))
        rounds.append({"floor": (floor, floor)} | {name: run() for name, run in contenders.items()})
    return {
        phase: {name: statistics.median(each[name][i] for each in rounds) for name in rounds[0]}
        for i, phase in enumerate(("prefill", "decoding"))
    }


def line_of(phase: str, rates: dict[str, float]) -> list[str]:
    own = rates["fusewise"]
    share = f"{own / rates['floor']:.0%}" if phase == "decoding" else ""
    peers = [f"{own / rates[x]:.2f}" if x in rates else "" for x in ("llama.cpp", "transformers")]
    return [phase, f"{own:.1f}", share, *peers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default=best_device())
    parser.add_argument("--models", nargs="+", choices=SETTINGS, default=list(SETTINGS)[1:3])
    parser.add_argument("--weights", nargs="+", choices=GGUF_TYPES, default=list(GGUF_TYPES))
    arguments = parser.parse_args()
    device = arguments.device
    has_llama_cpp = device == "cpu" and shutil.which("llama-bench")
    lines = []
    for name in arguments.models:
        settings = SETTINGS[name]
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "float32.gguf"
            if has_llama_cpp:
                write_gguf(settings, source)
            for weights in arguments.weights:
                form, tensors = (
                    form_of(weights, device, PRECISION),
                    random_tensors(settings, device),
                )
                peers = {"llama.cpp": by_llama_cpp(source, weights)} if has_llama_cpp else {}
                if weights == "bfloat16":
                    peers["transformers"] = by_transformers(settings, device)
                model = build_model(settings, tensors, fw.bfloat16, form, device)
                for phase, rates in measure(model, peers, device).items():
                    lines.append([name, weights, *line_of(phase, rates)])
    print(f"{fw.device_name(device)}; a peer's column is our speed over its")
    headers = ["", "weights", "", "tokens/s", "of the floor", "llama.cpp", "transformers"]
    print(report.markdown(headers, lines))


if __name__ == "__main__":
    main()
