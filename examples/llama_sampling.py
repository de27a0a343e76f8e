"""Chooses each sequence's next token, on the device that has the logits."""

import math
from dataclasses import dataclass

import fusewise as fw


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 takes the likeliest token, and a `top_k` of 0 keeps all."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"the temperature must be 0 or more, not {self.temperature}.")
        if self.top_k < 0:
            raise ValueError(f"top-k must be 0 or more, not {self.top_k}.")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top-p must be above 0 and at most 1, not {self.top_p}.")
        if not 0 <= self.seed < 2**64:
            raise ValueError(f"the seed must be from 0 to 2^64 - 1, not {self.seed}.")


def sample(logits: fw.Expr, sampling: Sampling, step: fw.Expr) -> fw.Expr:
    """One token for each row of `logits`. `step` is a 0-d integer that differs at each draw."""
    if sampling.temperature == 0:
        return logits.argmax(axis=-1, keepdims=True)
    rows, count = logits.shape
    best, tokens = fw.top_k(logits, min(sampling.top_k or count, count))
    weights = fw.exp((best - best[:, :1]) / sampling.temperature)
    totals = fw.cumulative_sum(weights, axis=-1)

    # Top-p keeps the fewest tokens that have that share of the weight.
    last = fw.argmax(totals >= sampling.top_p * totals[:, -1:], axis=-1, keepdims=True)
    share = fw.random.uniform((rows, 1), seed=sampling.seed, sequence=step)
    # These indices are in range. A check of them would keep the caches from being written early.
    drawn = share * fw.take_along_axis(totals, last, axis=-1, mode=fw.TakeMode.fill)
    chosen = fw.argmax(totals > drawn, axis=-1, keepdims=True)
    return fw.take_along_axis(tokens, chosen, axis=-1, mode=fw.TakeMode.fill)
