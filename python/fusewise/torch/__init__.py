"""The back end for `torch.compile(model, backend="fusewise")`."""

from fusewise.torch._backend import backend as backend
