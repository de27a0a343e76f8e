"""The time per token of examples/gpt2 at batch 1, beside the same model in PyTorch.

The weights are random float32, with the shapes of distilgpt2. On a GPU, the compiled step replays
as a CUDA graph, as fusewise's does. No contender waits for the device until the last token.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import fusewise as fw
from throughput import Row
from timing import time_batch

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt2"
FIRST_TOKEN = 464
STEPS = 63
HEAD_WIDTH = 64
SPEED_OVER_EAGER = {"cuda": 2, "cpu": 1}


class TorchDecoder:
    def __init__(self, path: Path, device: str) -> None:
        self.device = device
        self.weights = {
            name.removeprefix("transformer."): torch.from_dlpack(tensor).to(device, copy=True)
            for name, tensor in fw.load_safetensors(path).items()
        }
        self.embeddings = self.weights["wte.weight"]
        blocks = sum(name.endswith("ln_1.weight") for name in self.weights)
        shape = (1, self.embeddings.shape[1] // HEAD_WIDTH, STEPS + 1, HEAD_WIDTH)
        self.keys = [torch.zeros(shape, device=device) for _ in range(blocks)]
        self.values = [torch.zeros(shape, device=device) for _ in range(blocks)]
        self.tokens = torch.full((STEPS + 1,), FIRST_TOKEN, device=device)
        self.position = torch.zeros(1, dtype=torch.int64, device=device)

    def norm(self, x: Any, name: str) -> Any:
        weight, bias = self.weights[name + ".weight"], self.weights[name + ".bias"]
        return functional.layer_norm(x, weight.shape, weight, bias)

    def linear(self, x: Any, name: str) -> Any:
        """The compiler can fuse the parts of an `addmm` only if they are written apart."""
        weight, bias = self.weights[name + ".weight"], self.weights[name + ".bias"]
        return x @ weight + bias if torch.compiler.is_compiling() else torch.addmm(bias, x, weight)

    def attend(self, qkv: Any, keys: Any, values: Any, position: Any) -> Any:
        """Eager is fastest on slices of the caches, and the compiler needs fixed shapes."""
        query, key, value = qkv.view(3, 1, -1, 1, HEAD_WIDTH).unbind()
        keys[:, :, position] = key
        values[:, :, position] = value
        if isinstance(position, slice):
            known = keys[:, :, : position.stop], values[:, :, : position.stop]
            return functional.scaled_dot_product_attention(query, *known).reshape(1, -1)
        scores = (keys * query).sum(-1) * HEAD_WIDTH**-0.5
        unknown = torch.arange(STEPS + 1, device=self.device) > position
        shares = scores.masked_fill(unknown, -torch.inf).softmax(-1)
        return (shares[..., None] * values).sum(2).reshape(1, -1)

    def logits(self, position: Any) -> Any:
        """`position` is a slice, or a tensor of one index."""
        x = functional.embedding(self.tokens[position], self.embeddings)
        x = x + self.weights["wpe.weight"][position]
        for index, (keys, values) in enumerate(zip(self.keys, self.values, strict=True)):
            block = f"h.{index}."
            qkv = self.linear(self.norm(x, block + "ln_1"), block + "attn.c_attn")
            x = x + self.linear(self.attend(qkv, keys, values, position), block + "attn.c_proj")
            hidden = self.linear(self.norm(x, block + "ln_2"), block + "mlp.c_fc")
            x = x + self.linear(functional.gelu(hidden, approximate="tanh"), block + "mlp.c_proj")
        return functional.linear(self.norm(x, "ln_f"), self.embeddings)

    def step(self) -> Any:
        logits = self.logits(self.position)
        self.position.add_(1)
        self.tokens[self.position] = logits.argmax(-1)
        return logits


# Each peer gives a call that fills the decoder's tokens, and returns the last logits.


def eager(decoder: TorchDecoder) -> Callable[[], Any]:
    def decode() -> Any:
        for i in range(STEPS):
            logits = decoder.logits(slice(i, i + 1))
            torch.argmax(logits, -1, out=decoder.tokens[i + 1 : i + 2])
        return logits

    return decode


def as_cuda_graph(step: Callable[[], Any]) -> Callable[[], Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay() -> Any:
        graph.replay()
        return result

    return replay


def compiled(decoder: TorchDecoder, mode: str = "default") -> Callable[[], Any]:
    torch.compiler.reset()
    step = torch.compile(decoder.step, mode=mode, fullgraph=True, dynamic=False)
    step()  # It compiles and tunes, which a capture would not allow.
    if decoder.device == "cuda":
        step = as_cuda_graph(step)

    def decode() -> Any:
        decoder.position.zero_()
        for _ in range(STEPS):
            logits = step()
        return logits

    return decode


PEERS: dict[str, Callable[[TorchDecoder], Callable[[], Any]]] = {
    "eager": eager,
    "compile": compiled,
    # On a GPU this turns each product with one row into a reduction, which can fuse.
    "autotune": functools.partial(compiled, mode="max-autotune-no-cudagraphs"),
}


def run_example(model: Path, device: str) -> tuple[list[int], Any, float]:
    """The tokens, the last logits, and the microseconds per token."""
    built = Path(fw.__file__).parents[2] / "examples" / "gpt2" / "fusewise_gpt2"
    program, logits = os.environ.get("FUSEWISE_GPT2", str(built)), model.with_name("logits.npy")
    options = ["--device", device, "--tokens", str(STEPS), "--logits", str(logits), "--time"]
    output = subprocess.check_output([program, *options, model, str(FIRST_TOKEN)], text=True)
    tokens, timing = (line.split() for line in output.splitlines())
    return list(map(int, tokens)), np.load(logits)[-1:], float(timing[0])


def run_decode(device: str, peers: list[str], bandwidth: float) -> Iterator[Row]:
    """The floor is one read of the weights. A peer that disagrees with fusewise counts as wrong."""
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        model = Path(folder) / "model.safetensors"
        subprocess.check_call([sys.executable, EXAMPLE / "random_model.py", model])
        row = Row("gpt2 decode", floor_us=model.stat().st_size / bandwidth * 1e6)
        tokens, logits, row.microseconds["fusewise"] = run_example(model, device)

        for name in filter(PEERS.__contains__, peers):
            decoder = TorchDecoder(model, device)
            decode = PEERS[name](decoder)
            last_logits = decode().cpu().numpy()
            if decoder.tokens.tolist() != tokens or not np.allclose(last_logits, logits, 0, 1e-3):
                row.wrong.append(name)
            seconds = statistics.median(time_batch(decode, 1, device) for _ in range(5))
            row.microseconds[name] = seconds / STEPS * 1e6

    if "eager" in row.microseconds:
        row.target = row.floor_us * SPEED_OVER_EAGER[device] / row.microseconds["eager"]
    yield row
