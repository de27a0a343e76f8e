"""The back end for `torch.compile(model, backend="fusewise")`."""

import torch

if torch.__version__ < (2, 11):
    raise ImportError(
        f"fusewise's back end needs PyTorch 2.11 or later, and this is {torch.__version__}."
    )

from fusewise.torch._backend import backend as backend
from fusewise.torch._explain import Explanation as Explanation
from fusewise.torch._explain import explain as explain
