import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from attention_oracle import reference

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_examples(page):
    names = {}
    text = (ROOT / page).read_text()
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    return names


@pytest.mark.parametrize("page", PAGES)
def test_every_example_runs(page):
    if "import torch" in (ROOT / page).read_text():
        pytest.importorskip("torch")
    run_examples(page)


def test_the_architecture_page_shows_what_its_example_prints():
    page = (ROOT / "docs/architecture.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    printed = subprocess.check_output(
        [sys.executable, "-c", example],
        env=os.environ | {"FUSEWISE_PRINT_PASSES": "1"},
        stderr=subprocess.STDOUT,
        text=True,
    )
    forms = re.findall(r"```text\n(.*?)\n```", page, re.DOTALL)
    assert len(forms) == 5
    for form in forms:
        assert form in printed


def test_the_groups_pages_example_runs():
    weights = np.concatenate(run_examples("docs/groups.md")["weights"])
    np.testing.assert_allclose(weights, 1 - 0.1 / weights.size**0.5, rtol=1e-6)


def test_the_python_pages_examples_run():
    np.testing.assert_allclose(run_examples("docs/python.md")["p"], 1 - 0.02 * 1.9, rtol=1e-6)


def test_the_python_pages_graph_replays_on_cuda(gpu, torch):
    """Examples that need a GPU are fenced as `py`."""
    names = run_examples("docs/python.md") | {"torch": torch}
    names["p"], names["g"], names["m"] = torch.ones(3, 1000, device="cuda")
    (example,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec(example, names)
    np.testing.assert_allclose(names["p"].cpu(), 1 - 0.01 * 1.9, rtol=1e-6)
    del names["graph"]  # torch cannot free it during a later capture, as the collector might.


def test_the_matmul_pages_example_runs():
    names = run_examples("docs/matmul.md")
    x, w, result = (np.asarray(names[name]).astype(np.float64) for name in ("x", "w", "result"))
    sums = x @ w.T + 1
    np.testing.assert_allclose(result, sums / (1 + np.exp(-sums)), rtol=2**-7, atol=1e-4)


def test_the_attention_pages_examples_compute_what_they_say():
    names = run_examples("docs/attention.md")
    q, k, v, table = (np.asarray(names[name]) for name in ("q", "k", "v", "table"))
    documents = np.repeat([0, 1, 2], [100, 36, 120])
    variants = {
        "causal": {},
        "windowed": {"mask": ~np.tri(256, k=-64, dtype=bool)},
        "alibi": {"score": lambda s, b, h, i, j: s - (i - j) / 2 ** (h + 1)},
        "capped": {"score": lambda s, *_: 5 * np.tanh(s / 5)},
        "packed": {"mask": documents[:, None] == documents},
    }
    for name, options in variants.items():
        reference(q, k, v, causal=True, **options).check(names[name])

    pages = (np.asarray(names[name])[table] for name in ("key_pages", "value_pages"))
    caches = [x.reshape(2, 64, 2, 64).swapaxes(1, 2) for x in pages]
    reference(q[:, :, -1:], *caches, lengths=[60, 17]).check(names["paged"])
    caches = [np.asarray(x).astype(np.float64) / 32 for x in names["stored"]]
    reference(q[:, :, -1:], *caches).check(names["quantised"])


def test_the_reductions_pages_examples_run():
    x, residual, weight = np.array([[3, 0, -6, 1], [1, 1, -2, 1], [1, 2, 1, 0.5]], np.float32)
    total, quantized, scale = run_examples("docs/reductions.md")["add_norm_quantize"](
        x, residual, weight
    )
    assert total.tolist() == [4, 1, -8, 2]
    assert quantized.tolist() == [224, 112, -448, 56]
    np.testing.assert_allclose(scale, [8 / (85 / 4) ** 0.5 / 448], rtol=1e-6)


def test_the_reductions_page_quantizes_a_row_of_zeros():
    zeros = np.zeros(4, np.float32)
    results = run_examples("docs/reductions.md")["add_norm_quantize"](zeros, zeros, zeros + 1)
    assert [x.tolist() for x in results] == [[0] * 4, [0] * 4, [0]]


def test_the_comparing_page_shows_what_its_example_prints(capsys):
    run_examples("docs/comparing.md")
    assert f"```\n{capsys.readouterr().out}```" in (ROOT / "docs/comparing.md").read_text()


def test_the_files_pages_example_runs():
    assert run_examples("docs/files.md")["model"]["weight"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_the_readmes_example_runs():
    names = run_examples("README.md")
    gate, up = names["gate"].astype(np.float64), names["up"]
    np.testing.assert_allclose(names["y"], gate / (1 + np.exp(-gate)) * up, rtol=1e-6)


def test_cpp_examples_outside_the_api_are_quotations():
    """tests/manual compiles and runs the others."""
    files = [*ROOT.glob("src/**/*.?pp"), *ROOT.glob("include/fusewise/*.*")]
    sources = " ".join(word for file in files for word in file.read_text().split())
    for page in PAGES:
        for example in re.findall(r"```cpp\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            is_compiled = re.search("fw::|namespace fw", example)
            assert is_compiled or " ".join(example.split()) in sources, example
