"""AdamW with clipping by the global norm, over all of a model's tensors in one call.

The gradients are read twice: once for their norm, and once in the update, which clips them on the
way. The norm never leaves the device, and on a GPU the tensors share their launches.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import fusewise as fw

Exprs = Sequence[fw.Expr]


@dataclass(frozen=True)
class Settings:
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01
    max_norm: float = 1.0


@fw.fuse
def update(
    weights: Exprs,
    means: Exprs,
    squares: Exprs,
    gradients: Exprs,
    rate: float,
    count: float,
    settings: Settings,
) -> tuple[Exprs, Exprs, Exprs]:
    """Floats are traced, so a new `rate` or `count` compiles nothing."""
    beta1, beta2 = settings.beta1, settings.beta2
    norm = fw.sqrt(fw.sum(fw.stack([fw.sum(fw.reshape(g * g, -1)) for g in gradients])))
    clip = fw.minimum(settings.max_norm / (norm + 1e-6), 1)
    clipped = [g * clip for g in gradients]

    means = [beta1 * m + (1 - beta1) * g for m, g in zip(means, clipped, strict=True)]
    squares = [beta2 * v + (1 - beta2) * g * g for v, g in zip(squares, clipped, strict=True)]
    decay = 1 - rate * settings.weight_decay
    stride, unbias = rate / (1 - beta1**count), 1 / (1 - beta2**count)
    weights = [
        decay * w - stride * m / (fw.sqrt(v * unbias) + settings.epsilon)
        for w, m, v in zip(weights, means, squares, strict=True)
    ]
    return weights, means, squares


class AdamW:
    """Updates `weights` in place."""

    def __init__(self, weights: Sequence[fw.Tensor], settings: Settings) -> None:
        self.weights, self.settings, self.count = list(weights), settings, 0.0
        self.means = [fw.eval(fw.zeros_like(w)) for w in weights]
        self.squares = [fw.eval(fw.zeros_like(w)) for w in weights]

    def step(self, gradients: Sequence[fw.Tensor], rate: float) -> None:
        self.count += 1
        state = self.weights, self.means, self.squares
        update(*state, gradients, rate, self.count, self.settings, out=state)


def main(device: str) -> None:
    """Pulls every weight toward 1: the loss is the sum of (w - 1)² / 2."""
    shapes = [(256, 768), (768,), (256, 256), (256,)] * 3
    weights = [fw.eval(fw.random.normal(s, seed=i, device=device)) for i, s in enumerate(shapes)]
    optimizer = AdamW(weights, Settings())
    for step in range(201):
        gradients = [fw.eval(w - 1) for w in weights]
        if step % 50 == 0:
            print(f"Step {step:3}: loss {sum(float(fw.sum(g * g)) for g in gradients) / 2:.1f}")
        optimizer.step(gradients, rate=0.05)


if __name__ == "__main__":
    main("cuda" if fw.cuda_device_count() else "cpu")
