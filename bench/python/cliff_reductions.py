"""The cliff finder's reductions: seeded random cases over the layouts of cliff_cases.py."""

import math
import random
from dataclasses import dataclass
from typing import Any

import fusewise as fw
from cliff_cases import DTYPES, FLOATS, SPREAD, Case, Operand, random_input, random_shape

ROW_PROGRAMS = ("softmax", "log_softmax", "layer_norm", "rms_norm")
REDUCTIONS = ("sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all")
FUNCTIONS = (*REDUCTIONS, "logsumexp", *ROW_PROGRAMS)
# The others have a weight of 1.
WEIGHTS = {"sum": 6, "softmax": 3, "mean": 2, "var": 2, "max": 2, "argmax": 2}


@dataclass(frozen=True)
class Reduction(Case):
    """`formula` is the name of the function."""

    axes: tuple[int, ...]

    @property
    def call(self) -> str:
        return f"{self.formula}(a, axis={self.axes})"

    @property
    def count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    def expression(self, x: fw.Expr) -> Any:
        function = getattr(fw, self.formula)
        if self.formula.endswith("norm"):
            return function(x, self.count, eps=1e-5)
        return function(x, self.axes[0] if self.formula in ROW_PROGRAMS else self.axes)


def make_reduction(seed: int, number: int, traffic: int) -> Reduction:
    """A case that moves about `traffic` bytes. It depends on these arguments alone."""
    rng = random.Random(f"reductions/{seed}/{number}")
    (name,) = rng.choices(FUNCTIONS, [WEIGHTS.get(each, 1) for each in FUNCTIONS])
    takes_integers = name in ("sum", "prod", "min", "max", "argmin", "argmax")
    dtype = "bool" if name in ("any", "all") else rng.choice(DTYPES if takes_integers else FLOATS)
    is_wide = name.startswith("arg") or (name in ("sum", "prod") and dtype not in FLOATS)
    is_row_program = name in ROW_PROGRAMS
    rank = rng.choice((1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5))
    axes = _axes(rng, name, rank)
    size = traffic * 8 // getattr(fw, dtype).bit_width // (2 if is_row_program else 1)

    while True:
        shape = random_shape(rng, rank, size)
        left = tuple(n for axis, n in enumerate(shape) if is_row_program or axis not in axes)
        whole = (slice(None),) * len(left)
        output = Operand("int64" if is_wide else dtype, left, whole, tuple(range(len(left))))
        x = random_input(rng, dtype, list(shape))
        if x.span + 2 * output.span < SPREAD * traffic and math.prod(shape) > 0.8 * size:
            return Reduction(number, shape, name, (x,), output, axes)


def _axes(rng: random.Random, name: str, rank: int) -> tuple[int, ...]:
    """Only what eager can do in one call."""
    if name.endswith("norm") or rng.random() < 0.3:
        return (rank - 1,)
    if name in (*ROW_PROGRAMS, "prod") or rng.random() < 0.55:
        return (rng.randrange(rank),)
    count = rank if name.startswith("arg") else rng.randint(min(2, rank), rank)
    return tuple(sorted(rng.sample(range(rank), count)))
