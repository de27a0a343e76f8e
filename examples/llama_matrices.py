"""The forms that a model's matrices can take. Each is (outputs, inputs), as checkpoints have them.

The formulas that unpack integers run inside the product's kernel, so only the integers are read.
"""

import math
from typing import NamedTuple, Self

import fusewise as fw

# How many neighbours in a row share a scale.
GROUP = 128


def quantise(
    x: fw.Expr, size: int, dtype: fw.DType, scale_dtype: fw.DType
) -> tuple[fw.Expr, fw.Expr]:
    """Integers, and a scale for each `size` of them along the last axis."""
    *outer, length = x.shape
    padded = fw.pad(x.astype(fw.float32), [*[(0, 0)] * len(outer), (0, -length % size)])
    groups = padded.reshape(*outer, -1, size)
    low, high = groups.min(axis=-1, keepdims=True), groups.max(axis=-1, keepdims=True)
    # The extreme value takes the least integer, which is the one without a negation.
    scales = (fw.where(-low > high, low, high) / fw.iinfo(dtype).min).astype(scale_dtype)
    levels = fw.round(groups / scales).astype(dtype, saturate=True)
    return levels.reshape(*outer, -1)[..., :length], scales[..., 0]


class Floats(NamedTuple):
    values: fw.Expr

    @classmethod
    def of(cls, matrix: fw.Expr) -> Self:
        return cls(fw.eval(matrix))

    def apply(self, x: fw.Expr) -> fw.Expr:
        return x @ self.values.T

    def rows(self, indices: fw.Expr) -> fw.Expr:
        return self.values[indices]


class Int8(NamedTuple):
    """With a scale for each row, which can therefore wait until after the sum."""

    levels: fw.Expr
    scales: fw.Expr

    @classmethod
    def of(cls, matrix: fw.Expr) -> Self:
        return cls(*fw.eval(*quantise(matrix, matrix.shape[1], fw.int8, matrix.dtype)))

    def apply(self, x: fw.Expr) -> fw.Expr:
        return (x @ self.levels.astype(x.dtype).T) * self.scales[:, 0]

    def rows(self, indices: fw.Expr) -> fw.Expr:
        return self.levels[indices].astype(self.scales.dtype) * self.scales[indices]


class Int4(NamedTuple):
    levels: fw.Expr
    scales: fw.Expr

    @classmethod
    def of(cls, matrix: fw.Expr) -> Self:
        size = math.gcd(matrix.shape[1], GROUP)
        return cls(*fw.eval(*quantise(matrix, size, fw.int4, matrix.dtype)))

    def unpacked(self) -> fw.Expr:
        groups = self.levels.reshape(*self.scales.shape, -1).astype(self.scales.dtype)
        return (groups * self.scales[..., None]).reshape(self.levels.shape)

    def apply(self, x: fw.Expr) -> fw.Expr:
        return x @ self.unpacked().T

    def rows(self, indices: fw.Expr) -> fw.Expr:
        return self.unpacked()[indices]


class Int4TimesInt8(NamedTuple):
    """It rounds its input to int8, since a CPU multiplies integers several times as fast."""

    levels: fw.Expr
    # (groups, outputs)
    scales: fw.Expr

    @classmethod
    def of(cls, matrix: fw.Expr) -> Self:
        levels, scales = quantise(matrix, GROUP, fw.int4, fw.float32)
        return cls(*fw.eval(levels, scales.T))

    def apply(self, x: fw.Expr) -> fw.Expr:
        levels, scales = quantise(x, GROUP, fw.int8, fw.float32)
        return fw.scaled_matmul(levels, self.levels.T, scales, self.scales).astype(x.dtype)

    def rows(self, indices: fw.Expr) -> fw.Expr:
        scales = fw.repeat(self.scales.T[indices], GROUP, axis=-1)
        return self.levels[indices] * scales[..., : self.levels.shape[1]]


Matrix = Floats | Int8 | Int4 | Int4TimesInt8
