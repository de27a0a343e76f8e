"""Formulas as people write them. Each is written once, over the functions of dialects.py.

Importing a module adds its formulas to `FORMULAS`.
"""

from corpus import (  # noqa: F401
    finance,
    gradients,
    losses,
    optimizers,
    particles,
    quantization,
    rankings,
    signals,
    solvers,
    standard,
    statistics,
    totals,
    transformers,
    vision,
    windows,
)
from corpus.formula import FORMULAS, Formula

__all__ = ["FORMULAS", "Formula"]
