import re
from pathlib import Path

import numpy as np


def test_the_manuals_examples_run():
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    np.testing.assert_allclose(names["p"], 1 - 0.02 * 1.9, rtol=1e-6)
