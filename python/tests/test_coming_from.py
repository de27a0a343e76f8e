"""Runs each row of the "coming from" pages against what the other library computes."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import fusewise as fw
import other_libraries
from support import host

DOCS = Path(__file__).parents[2] / "docs"
SCALES = {"alpha": 1.5, "beta": -0.75, "gamma": 2}


class Row(NamedTuple):
    section: str
    theirs: str
    ours: str | None
    # In a list of shared names, the call without its `fw.`.
    shared: str | None = None


def split_row(section, line):
    left, right = line.split("|")[1:3]
    theirs, ours = (re.findall("`(.*?)`", cell) for cell in (left, right))
    assert theirs, line
    if right.strip() == "none":
        return [Row(section, name, None) for name in theirs]
    if len(ours) == 1 and re.match(r"(fw\.)?f\(", ours[0]):
        calls = {name: ours[0].replace("f(", f"{name.lower()}(", 1) for name in theirs}
        return [Row(section, name, call, call.removeprefix("fw.")) for name, call in calls.items()]
    return [Row(section, *pair) for pair in zip(theirs, ours, strict=True)]


def read_rows():
    for page in sorted(DOCS.glob("coming-from*.md")):
        for text in page.read_text().split("\n## ")[1:]:
            section, *lines = text.splitlines()
            for line in [line for line in lines if line.startswith("|")][2:]:
                yield from split_row(section, line)


ROWS = list(read_rows())


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: f"{row.section}: {row.theirs}")


def operands():
    """Quarters, so that sums are exact, and ties and the corners of activations all occur."""
    rng = np.random.default_rng(0)
    shapes = {"x": (40, 64), "y": (40, 64), "c": (40, 64), "a": (40, 16), "b": (16, 64)}
    shapes |= {"row": 40, "column": 64}
    arrays = {name: rng.integers(-28, 29, shape) / 4 for name, shape in shapes.items()}
    arrays["p"], arrays["q"] = rng.random((2, 100)) < 0.5
    arrays["i"], arrays["j"] = rng.integers(-(2**31), 2**31, (2, 100), np.int32)
    arrays["i"][0] = arrays["j"][0] = -(2**31)
    return arrays


def narrowed(array):
    return array.astype(np.float32) if array.dtype == np.float64 else array


def run(code, names):
    """The values of `code`, or else what it leaves in `c`."""
    names = {**names, **SCALES}
    is_expression = isinstance(ast.parse(code).body[0], ast.Expr)
    result = (eval if is_expression else exec)(code, names)
    if result is None:
        return [names["c"]]
    return list(result) if isinstance(result, tuple) else [result]


def expected(row):
    formulas = other_libraries.SECTIONS[row.section]
    if row.section == "NumPy":
        code = formulas.get(row.theirs, row.shared or row.theirs)
    else:
        code = row.shared or formulas[row.theirs]
    names = operands()
    names["z"] = SCALES["alpha"] * (names["a"] @ names["b"]) + SCALES["beta"] * names["c"]
    with np.errstate(all="ignore"):
        return run(code, other_libraries.NAMES | names)


def assert_agree(actual, wanted):
    if hasattr(wanted, "cdf"):
        # By the Dvoretzky-Kiefer-Wolfowitz inequality, chance passes 0.05 once in 100,000 tries.
        points = np.linspace(actual.min() - 1, actual.max() + 1, 200)
        below = (actual.reshape(-1, 1) <= points).mean(axis=0)
        np.testing.assert_allclose(below, wanted.cdf(points), atol=0.05)
        return
    wanted = np.asarray(wanted)
    if wanted.dtype == np.float64:
        assert (actual.dtype, actual.shape) == (np.float32, wanted.shape)
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=2e-5)
    else:
        np.testing.assert_array_equal(actual, wanted, strict=True)


@each([row for row in ROWS if row.ours])
def test_a_row_computes_what_the_other_library_does(row, device):
    names = {name: fw.asarray(narrowed(x), device=device) for name, x in operands().items()}
    names["acc"] = names["a"] @ names["b"]
    names["z"] = fw.linear_combination(names["acc"], names["c"], SCALES["alpha"], SCALES["beta"])
    results = run(row.ours, {**vars(fw), "fw": fw, **names})
    for actual, wanted in zip(results, expected(row), strict=True):
        assert_agree(host(actual), wanted)


@each([row for row in ROWS if row.ours and row.section == "PyTorch"])
def test_pytorch_agrees_with_its_formula(row, torch):
    torch.manual_seed(0)
    functional = torch.nn.functional
    names = {name: torch.from_numpy(narrowed(x)) for name, x in operands().items()}
    names = {**vars(torch), **vars(functional), "torch": torch, "F": functional, **names}
    for actual, wanted in zip(run(row.shared or row.theirs, names), expected(row), strict=True):
        assert_agree(actual.numpy(), wanted)


def test_what_has_no_equivalent_is_still_missing():
    assert not [row for row in ROWS if not row.ours and hasattr(fw, row.theirs)]


def test_every_formula_has_its_row():
    for section, formulas in other_libraries.SECTIONS.items():
        assert set(formulas) <= {row.theirs for row in ROWS if row.section == section}
    assert len({row.theirs for row in ROWS if row.section.startswith("MegEngine")}) == 86
