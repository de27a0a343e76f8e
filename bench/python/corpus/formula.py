"""How a formula declares its inputs, and how a seed turns that into tensors."""

import math
import random
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

Array = Any
Xp = Any
Extents = dict[str, int]
# Powers of two between which the number of elements is drawn.
Sizes = tuple[int, int]

HALF = ("bfloat16", "bfloat16", "float16", "float32")
SINGLE = ("float32",)
REAL = ("float32", "float64")
DOUBLE = ("float64",)

# The extents that these axes have in real programs. Any other axis stretches to fill a drawn size.
CHOICES = {
    "width": (384, 768, 1152, 2048, 2560, 4096, 5120, 7168),
    "hidden": (1536, 3072, 5632, 11008, 14336),
    "vocabulary": (1000, 30522, 32000, 50257, 128256),
    "heads": (6, 8, 12, 16, 32),
    "half_head": (32, 40, 48, 64),
    "length": (49, 77, 128, 197, 257, 384, 577),
    "experts": (8, 16, 60, 128),
    "few": (2, 4, 6, 8),
    "channels": (32, 64, 96, 160, 256),
    "side": (7, 14, 19, 28, 56),
    "classes": (10, 19, 21, 80, 150),
    "features": (5, 8, 16, 20, 32, 50),
    "centres": (10, 16, 50, 64, 100),
    "samples": (60, 252, 500, 1000, 2520),
    "blocks": (6, 12, 16, 32, 56),
}

SIZES = {"cpu": (15, 25), "cuda": (20, 28)}


@dataclass(frozen=True)
class Input:
    """`axes` is like "batch 3 2*side+2". Without a range the values are normal."""

    axes: str
    dtype: str | None = None
    low: float | None = None
    # For integers it may name an axis.
    high: float | str = 1

    def draw(self, extents: Extents, dtype: str, device: str) -> Array:
        shape, own = shape_of(self.axes, extents), getattr(torch, self.dtype or dtype)
        if self.low is None:
            return torch.randn(shape, device=device).to(own)
        high = extent_of(self.high, extents) if isinstance(self.high, str) else self.high
        if own.is_floating_point:
            return torch.empty(shape, device=device).uniform_(self.low, high).to(own)
        return torch.randint(int(self.low), int(high), shape, dtype=own, device=device)


def uniform(axes: str, low: float = 0.05, high: float = 0.95, dtype: str | None = None) -> Input:
    return Input(axes, dtype, low, high)


def integers(axes: str, below: int | str, dtype: str = "int64") -> Input:
    return Input(axes, dtype, 0, below)


def mask(axes: str) -> Input:
    return Input(axes, "bool", 0, 2)


def single(axes: str) -> Input:
    return Input(axes, "float32")


def extent_of(axis: str, extents: Extents) -> int:
    return sum(
        math.prod(
            int(factor) if factor.isdigit() else extents[factor] for factor in term.split("*")
        )
        for term in axis.split("+")
    )


def shape_of(axes: str, extents: Extents) -> tuple[int, ...]:
    return tuple(extent_of(axis, extents) for axis in axes.split())


def in_another_layout(x: Array, dice: random.Random) -> Array:
    """Column-major, channels last, or a slice of wider rows."""
    if x.ndim in (2, 4) and dice.random() < 0.5:
        order = (1, 0) if x.ndim == 2 else (0, 2, 3, 1)
        return x.permute(order).contiguous().permute([order.index(i) for i in range(x.ndim)])
    margin = dice.choice((1, 8, x.shape[-1]))
    wider = x.new_empty(*x.shape[:-1], x.shape[-1] + margin)
    return wider[..., margin:].copy_(x)


@dataclass(frozen=True)
class Formula:
    function: Callable[..., Any]
    dtypes: tuple[str, ...]
    inputs: tuple[Input, ...]
    # The axes of its largest intermediate value, if that is larger than its first input.
    work: str | None
    # The extents at which the docs report it on a GPU, in its first dtype.
    sample: Extents | None

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def is_held_out(self) -> bool:
        """Over a third of the formulas, chosen by their names, are kept out of tuning."""
        return self.sample is None and zlib.crc32(self.name.encode()) % 5 < 2

    def draw_extents(self, size: float, dice: random.Random) -> Extents:
        specs = " ".join(each.axes for each in self.inputs).replace("*", " ").replace("+", " ")
        names = [name for name in dict.fromkeys(specs.split()) if not name.isdigit()]
        fixed = {name: dice.choice(CHOICES[name]) for name in names if name in CHOICES}
        aspects = {name: 2 ** dice.uniform(-1, 1) for name in names if name not in CHOICES}
        grain = dice.choice((1, 64))
        scale = 1.0
        while True:
            extents = {name: math.ceil(scale * aspect) + 1 for name, aspect in aspects.items()}
            if math.prod(shape_of(self.work or self.inputs[0].axes, fixed | extents)) >= size:
                return fixed | {
                    k: n - n % grain if n > 4 * grain else n for k, n in extents.items()
                }
            scale *= 1.03

    def tensors(self, extents: Extents, dtype: str, device: str) -> list[Array]:
        torch.manual_seed(0)
        return [each.draw(extents, dtype, device) for each in self.inputs]

    def draw(self, seed: int | None, device: str, sizes: Sizes | None = None) -> list[Array]:
        """No seed means the sample. In one draw of five, the large inputs are not row-major."""
        if seed is None and self.sample:
            return self.tensors(self.sample, self.dtypes[0], device)
        dice = random.Random(f"{self.name} {seed}")
        size = 2 ** dice.uniform(*sizes or SIZES[device]) * (4 if self.work else 1)
        tensors = self.tensors(self.draw_extents(size, dice), dice.choice(self.dtypes), device)
        if dice.random() >= 0.2:
            return tensors
        shape, choice = tensors[0].shape, dice.random()
        return [
            in_another_layout(x, random.Random(choice)) if x.shape == shape else x for x in tensors
        ]


FORMULAS: dict[str, Formula] = {}


def formula(
    dtypes: tuple[str, ...],
    *inputs: str | Input,
    work: str | None = None,
    sample: Extents | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Adds a function of a dialect and these inputs to the corpus."""

    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        specs = tuple(Input(each) if isinstance(each, str) else each for each in inputs)
        FORMULAS[function.__name__] = Formula(function, dtypes, specs, work, sample)
        return function

    return add
