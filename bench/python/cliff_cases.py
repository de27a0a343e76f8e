"""Seeded random layouts, and the least memory traffic that each needs."""

import math
import random
from collections import Counter
from dataclasses import dataclass

import fusewise as fw

FORMULAS = {1: ("a", "relu(a)"), 2: ("a + b", "a * b", "maximum(a, b)"), 3: ("a * b + c",)}
FLOATS = ("float32", "float32", "float16", "bfloat16", "float64")
DTYPES = (*FLOATS, "float32", "bfloat16", "int8", "uint8", "int16", "int32")
# No case spreads over more than this many times its nominal traffic.
SPREAD = 4


@dataclass(frozen=True)
class Operand:
    """A view of a dense array: `array[slices]`, then permuted. Extents of 1 broadcast."""

    dtype: str
    array_shape: tuple[int, ...]
    slices: tuple[slice, ...]
    axes: tuple[int, ...]
    # Elements between an aligned address and the array.
    misalignment: int = 0

    @property
    def itemsize(self) -> int:
        return int(getattr(fw, self.dtype).bit_width) // 8

    @property
    def span(self) -> int:
        """Bytes from the aligned address to the end of the array."""
        return (self.misalignment + math.prod(self.array_shape)) * self.itemsize

    def bytes_touched(self, sector: int) -> int:
        """The size of all the sectors, or cache lines, that hold any of its elements."""
        run, stride = self.itemsize, self.itemsize
        start = self.misalignment * self.itemsize
        starts = Counter({0: 1})  # How many runs start at each offset into a sector.
        for extent, part in zip(self.array_shape[::-1], self.slices[::-1], strict=True):
            indices = range(extent)[part]
            start += min(indices[0], indices[-1]) * stride
            step = abs(indices.step) * stride
            if starts.total() == 1 and step - run < sector:
                run += step * (len(indices) - 1)  # No sector fits into the gaps.
            else:
                before, starts = starts, Counter()
                for index in range(min(len(indices), sector)):
                    for offset, runs in before.items():
                        repeats = len(indices[index::sector])
                        starts[(offset + index * step) % sector] += runs * repeats
            stride *= extent
        return sum(
            runs * -(-((start + offset) % sector + run) // sector) * sector
            for offset, runs in starts.items()
        )

    def __str__(self) -> str:
        text = f"{self.dtype}{self.array_shape}"
        if self.misalignment:
            text += f"@{self.misalignment}"
        if any(part != slice(None) for part in self.slices):
            text += f"[{', '.join(map(_slice_text, self.slices))}]"
        if self.axes != tuple(sorted(self.axes)):
            text += f".permute{self.axes}"
        return text


@dataclass(frozen=True)
class Case:
    number: int
    shape: tuple[int, ...]
    formula: str
    inputs: tuple[Operand, ...]
    output: Operand

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (*self.inputs, self.output)

    @property
    def call(self) -> str:
        return self.formula

    def __str__(self) -> str:
        inputs = [f"{name} = {operand}" for name, operand in zip("abc", self.inputs, strict=False)]
        return "\n".join([f"{self.call} over {self.shape}", *inputs, f"out = {self.output}"])


def make_case(seed: int, number: int, traffic: int) -> Case:
    """A case that moves about `traffic` bytes. It depends on these arguments alone."""
    rng = random.Random(f"{seed}/{number}")
    count = rng.choice((1, 1, 2, 2, 2, 3))
    is_mixed = rng.random() < 0.4
    dtypes = (
        [rng.choice(DTYPES) for _ in range(count)] if is_mixed else [rng.choice(DTYPES)] * count
    )
    result = getattr(fw, dtypes[0])
    for dtype in dtypes:
        result = fw.result_type(result, dtype)
    formula = rng.choice(FORMULAS[count])
    result_dtype = rng.choice(FLOATS) if is_mixed and formula == "a" else result.name
    rank = rng.randint(1, 6)
    broadcast = [set[int]()] + [_broadcast_axes(rng, rank) for _ in dtypes[1:]]
    whole = [dtype for dtype, axes in zip(dtypes, broadcast, strict=True) if not axes]
    element_bytes = sum(getattr(fw, dtype).bit_width // 8 for dtype in [*whole, result_dtype])

    while True:
        shape = random_shape(rng, rank, traffic // element_bytes)
        inputs = tuple(
            random_input(rng, dtype, [1 if axis in axes else n for axis, n in enumerate(shape)])
            for dtype, axes in zip(dtypes, broadcast, strict=True)
        )
        case = Case(number, shape, formula, inputs, _output(rng, result_dtype, shape))
        spread = sum(operand.span for operand in case.operands) + case.output.span
        if spread < SPREAD * traffic and math.prod(shape) * element_bytes > 0.8 * traffic:
            return case


def _broadcast_axes(rng: random.Random, rank: int) -> set[int]:
    return set(rng.sample(range(rank), rng.randint(1, rank))) if rng.random() < 0.4 else set()


def random_shape(rng: random.Random, rank: int, size: int) -> tuple[int, ...]:
    extents: list[int] = []
    for axes_left in range(rank, 1, -1):
        room = size / math.prod(extents)
        is_tiny = rng.random() < 0.25
        extent = rng.randint(2, 8) if is_tiny else room ** (rng.uniform(0.5, 1.5) / axes_left)
        extents.append(int(extent) if is_tiny else _style_extent(rng, extent))
    rest = max(2, size // math.prod(extents))
    extents.append(_next_prime(rest) if rng.random() < 0.5 or rest < 64 else rest // 8 * 8)
    rng.shuffle(extents)
    return tuple(extents)


def _style_extent(rng: random.Random, about: float) -> int:
    extent = max(2, round(about))
    return rng.choice((_next_prime(extent), 1 << round(math.log2(extent)), extent))


def _next_prime(n: int) -> int:
    while any(n % divisor == 0 for divisor in range(2, math.isqrt(n) + 1)):
        n += 1
    return n


def _memory_order(
    rng: random.Random, rank: int, chance: float
) -> tuple[list[int], tuple[int, ...]]:
    """The result's axes from outermost in memory to innermost, and the permutation back."""
    order = rng.sample(range(rank), rank) if rng.random() < chance else list(range(rank))
    return order, tuple(order.index(axis) for axis in range(rank))


def random_input(rng: random.Random, dtype: str, shape: list[int]) -> Operand:
    order, axes = _memory_order(rng, len(shape), 0.45)
    extents = [shape[axis] for axis in order]
    slices = [slice(None)] * len(shape)
    kinds = [kind for kind in ("crop", "crop", "step", "reverse") if rng.random() < 0.15]
    for axis, kind in zip(rng.sample(range(len(shape)), len(shape)), kinds, strict=False):
        extent = extents[axis]
        if kind == "crop":
            before = rng.randint(0, 3)
            slices[axis] = slice(before, before + extent)
            extents[axis] += before + rng.randint(1, 3)
        elif kind == "step":
            slices[axis] = slice(None, None, rng.choice((2, 2, 3, 4)))
            extents[axis] *= slices[axis].step
        else:
            slices[axis] = slice(None, None, -1)
    return Operand(dtype, tuple(extents), tuple(slices), axes, _misalignment(rng))


def _output(rng: random.Random, dtype: str, shape: tuple[int, ...]) -> Operand:
    """Without gaps: memory must read a sector to write part of it, which the floor leaves out."""
    order, axes = _memory_order(rng, len(shape), 0.15)
    extents = tuple(shape[axis] for axis in order)
    return Operand(dtype, extents, (slice(None),) * len(shape), axes, _misalignment(rng))


def _misalignment(rng: random.Random) -> int:
    return rng.randint(1, 3) if rng.random() < 0.1 else 0


def _slice_text(part: slice) -> str:
    bounds = f"{part.start or ''}:{part.stop or ''}"
    return f"{bounds}:{part.step}" if part.step else bounds
