"""The functions that the workloads' formulas call, in each library's own best form.

`cast` gives a row-major array. Only torch and NumPy are ever given an `out`.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import torch

import fusewise as fw


def _functional(**functions: Callable[..., Any]) -> SimpleNamespace:
    def without_out(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands, out=None: function(*operands)

    return SimpleNamespace(**{name: without_out(each) for name, each in functions.items()})


def _shared_names(module: Any) -> dict[str, Callable[..., Any]]:
    names = ("add", "multiply", "maximum", "sqrt", "round", "clip")
    return {name: getattr(module, name) for name in names}


def fusewise_dialect() -> SimpleNamespace:
    return _functional(
        **_shared_names(fw),
        relu=fw.relu,
        silu=fw.silu,
        gelu=fw.gelu,
        permute=fw.permute_dims,
        cast=lambda x, dtype: x if x.dtype.name == dtype else x.astype(dtype),
    )


def jax_dialect() -> SimpleNamespace:
    import jax

    return _functional(
        **_shared_names(jax.numpy),
        relu=jax.nn.relu,
        silu=jax.nn.silu,
        gelu=lambda x: jax.nn.gelu(x, approximate=False),
        permute=jax.numpy.transpose,
        cast=jax.numpy.astype,
    )


def torch_dialect() -> SimpleNamespace:
    def cast(x: Any, dtype: str, out: Any = None) -> Any:
        if out is not None:
            return out.copy_(x)
        return x.to(getattr(torch, dtype), memory_format=torch.contiguous_format).contiguous()

    def gelu(x: Any, out: Any = None) -> Any:
        return torch.nn.functional.gelu(x) if out is None else torch.nn.functional.gelu(x, out=out)

    return SimpleNamespace(
        **_shared_names(torch),
        relu=lambda x, out=None: torch.relu(x) if out is None else torch.clamp_min(x, 0, out=out),
        silu=torch.nn.functional.silu,
        gelu=gelu,
        permute=torch.permute,
        cast=cast,
    )


def numpy_dialect() -> SimpleNamespace:
    def cast(x: Any, dtype: str, out: Any = None) -> Any:
        if out is None:
            return x.astype(dtype, order="C")
        np.copyto(out, x, casting="unsafe")
        return out

    def silu(x: Any) -> Any:
        wide = x.astype(np.float32)
        return (wide / (1 + np.exp(-wide))).astype(ml_dtypes.bfloat16)

    def gelu(x: Any, out: Any = None) -> Any:
        raise NotImplementedError("NumPy has no erf.")

    return SimpleNamespace(
        **_shared_names(np),
        relu=lambda x, out=None: np.maximum(x, 0, out=out),
        silu=silu,
        gelu=gelu,
        permute=np.transpose,
        cast=cast,
    )
