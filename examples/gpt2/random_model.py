"""Writes a GPT-2 of random weights, by default with the shapes of distilgpt2."""

import argparse
from pathlib import Path

import fusewise as fw


def random_model(blocks: int, width: int, vocabulary: int, context: int) -> dict[str, fw.Tensor]:
    """Positions outweigh tokens, or else the model would only repeat its last token."""
    tensors: dict[str, fw.Tensor] = {}

    def add(name: str, shape: tuple[int, ...], deviation: float, mean: float = 0) -> None:
        noise = fw.random.normal(shape, seed=len(tensors))
        tensors[f"transformer.{name}"] = fw.eval(mean + deviation * noise)

    def add_norm(name: str) -> None:
        add(f"{name}.weight", (width,), 0.1, mean=1)
        add(f"{name}.bias", (width,), 0.02)

    def add_linear(name: str, inputs: int, outputs: int, gain: float = 1) -> None:
        add(f"{name}.weight", (inputs, outputs), gain * inputs**-0.5)
        add(f"{name}.bias", (outputs,), 0.02)

    add("wte.weight", (vocabulary, width), 0.05)
    add("wpe.weight", (context, width), 0.5)
    for block in range(blocks):
        add_norm(f"h.{block}.ln_1")
        add_linear(f"h.{block}.attn.c_attn", width, 3 * width)
        add_linear(f"h.{block}.attn.c_proj", width, width, gain=0.3)
        add_norm(f"h.{block}.ln_2")
        add_linear(f"h.{block}.mlp.c_fc", width, 4 * width)
        add_linear(f"h.{block}.mlp.c_proj", 4 * width, width)
    add_norm("ln_f")
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    for name, size in {"blocks": 6, "width": 768, "vocabulary": 50257, "context": 1024}.items():
        parser.add_argument(f"--{name}", type=int, default=size)
    sizes = vars(parser.parse_args())
    fw.save_safetensors(sizes.pop("path"), random_model(**sizes))


if __name__ == "__main__":
    main()
