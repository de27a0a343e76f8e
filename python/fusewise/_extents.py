"""Guesses how an extent of a result follows from some variables, given a few examples.

The library plans for concrete shapes, and torch.compile needs symbolic ones. Each call checks the
guess, so a wrong one costs only a compilation.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_MOST_FACTORS = 3

Example = tuple[Sequence[int], int]


class Extent(NamedTuple):
    """`(factor * term + offset) // divisor`, where the term is a product or a sum of variables."""

    offset: int
    variables: tuple[int, ...] = ()
    is_sum: bool = False
    factor: int = 1
    divisor: int = 1

    def at(self, values: Sequence[Any]) -> Any:
        """The values are integers, or torch's symbolic ones."""
        if not self.variables:
            return self.offset
        chosen = [values[i] for i in self.variables]
        total = self.factor * (sum(chosen) if self.is_sum else math.prod(chosen)) + self.offset
        return total if self.divisor == 1 else total // self.divisor


def guess_extent(examples: Sequence[Example]) -> Extent:
    """The simplest formula that gives all the examples, or else the first example's extent."""
    constant = Extent(examples[0][1])
    if all(extent == constant.offset for _, extent in examples):
        return constant
    fits = [
        candidate
        for term in _terms(len(examples[0][0]))
        for candidate in _lines_through(term, examples)
        if all(candidate.at(values) == extent for values, extent in examples)
    ]
    return min(fits, key=lambda fit: (fit.offset != 0, fit.divisor, fit.factor), default=constant)


def _terms(count: int) -> Iterator[Extent]:
    for length in range(1, _MOST_FACTORS + 1):
        for variables in itertools.combinations_with_replacement(range(count), length):
            yield Extent(0, variables)
            if length > 1:
                yield Extent(0, variables, is_sum=True)


def _lines_through(term: Extent, examples: Sequence[Example]) -> Iterator[Extent]:
    x, y = term.at(examples[0][0]), examples[0][1]
    run, rise = max((term.at(values) - x, extent - y) for values, extent in examples)
    if run == 0 or rise == 0:
        return
    if abs(rise) >= run:
        yield term._replace(factor=rise // run, offset=y - rise // run * x)
    elif (divisor := round(run / rise)) > 1:
        # Whole blocks, blocks with a last partial one, and windows.
        for offset in (0, divisor - 1, y * divisor - x):
            yield term._replace(offset=offset, divisor=divisor)
