"""The functions that the workloads' formulas call, in each library's own best form.

`cast` gives a row-major array. Only torch and NumPy are ever given an `out`.
"""

import collections
import math
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

import fusewise as fw


def _functional(**functions: Any) -> Any:
    """A named tuple, since a fused function that reads a mutable object is traced at each call."""

    def without_out(function: Any) -> Any:
        def call(*operands: Any, **options: Any) -> Any:
            options.pop("out", None)
            return function(*operands, **options)

        return call if callable(function) else function

    dialect: Any = collections.namedtuple("dialect", functions)  # type: ignore[misc]
    return dialect(*map(without_out, functions.values()))


def _named(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _shared_names(module: Any) -> dict[str, Any]:
    return _named(
        module,
        """add multiply maximum minimum sqrt round floor sign clip where exp exp2 log log2 log10
        log1p sin cos tanh asin broadcast_to concat stack roll mean argmax argmin
        float32 int8 uint8 int32 int64""",
    )


def _padded(pad: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `width` elements on both sides of the last `axes` axes: by default, zeros."""
    return lambda x, width, axes, mode="constant": pad(
        x, [(0, 0)] * (x.ndim - axes) + [(width, width)] * axes, mode=mode
    )


def _products() -> dict[str, Callable[..., Any]]:
    """As plain formulas. PyTorch has a function for each."""

    def addmm(c: Any, a: Any, b: Any, alpha: float, beta: float) -> Any:
        return a @ b + c if alpha == beta == 1 else alpha * (a @ b) + beta * c

    return {"addmm": addmm, "linear": lambda x, w, bias: x @ w + bias}


def _reductions(xp: Any, deliver: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    """As plain formulas in float32, for NumPy and JAX. `deliver` is the dialect's `cast`."""

    def softmax(x: Any, out: Any = None) -> Any:
        wide = x.astype("float32")
        e = xp.exp(wide - wide.max(-1, keepdims=True))
        return deliver(e / e.sum(-1, keepdims=True), x.dtype, out)

    def normalized(wide: Any, eps: float) -> Any:
        return wide * (1 / xp.sqrt((wide * wide).mean(-1, keepdims=True) + eps))

    def rms_norm(x: Any, weight: Any, eps: float, out: Any = None) -> Any:
        return deliver(normalized(x.astype("float32"), eps) * weight, x.dtype, out)

    def layer_norm(x: Any, weight: Any, bias: Any, eps: float, out: Any = None) -> Any:
        wide = x.astype("float32")
        centred = wide - wide.mean(-1, keepdims=True)
        return deliver(normalized(centred, eps) * weight + bias, x.dtype, out)

    def total(x: Any, axis: Any, keepdims: bool = False, out: Any = None) -> Any:
        if out is None and x.dtype.itemsize != 2:
            return x.sum(axis, keepdims=keepdims)
        return deliver(xp.asarray(x.sum(axis, dtype="float32", keepdims=keepdims)), x.dtype, out)

    def logsumexp(x: Any, axis: int, keepdims: bool = False) -> Any:
        greatest = x.max(axis, keepdims=True)
        logs = greatest + xp.log(xp.exp(x - greatest).sum(axis, keepdims=True))
        return logs if keepdims else logs.squeeze(axis)

    return {
        "softmax": softmax,
        "rms_norm": rms_norm,
        "layer_norm": layer_norm,
        "sum": total,
        "logsumexp": logsumexp,
        "log_softmax": lambda x, axis: x - logsumexp(x, axis, keepdims=True),
        **_named(xp, "max min var std"),
        "to_float8": lambda x, out=None: deliver(x, "float8_e4m3fn", out),
    }


def fusewise_dialect() -> Any:
    return _functional(
        **_shared_names(fw),
        **_products(),
        int8_matmul=fw.matmul,
        **_named(fw, "relu silu gelu gelu_tanh sigmoid erf rsqrt astype take_along_axis"),
        **_named(fw, "sum max min var std softmax log_softmax logsumexp"),
        **_named(fw, "sort top_k searchsorted cumulative_sum cumulative_max stop_gradient"),
        add_at=lambda x, indices, values: fw.put(
            x, indices, values, axis=0, reduce=fw.PutReduce.add
        ),
        contiguous=lambda x: x,  # New results are row-major.
        take=lambda x, indices: fw.take(x, indices, axis=0),
        pad=_padded(fw.pad),
        windows=lambda x, size, axis, step=1: fw.sliding_window(x, size, axis, step),
        positions=lambda x, axis: fw.arange(x.shape[axis]),
        permute=fw.permute_dims,
        cast=lambda x, dtype: x if x.dtype.name == dtype else x.astype(dtype),
        rms_norm=lambda x, weight, eps: fw.rms_norm(x, weight.shape, weight, eps),
        layer_norm=lambda x, weight, bias, eps: fw.layer_norm(x, weight.shape, weight, bias, eps),
        to_float8=lambda x: fw.astype(x, fw.float8_e4m3fn, saturate=True),
    )


def jax_dialect() -> Any:
    import jax

    return _functional(
        **_shared_names(jax.numpy),
        **_products(),
        **_reductions(jax.numpy, lambda x, dtype, out: x.astype(dtype)),
        int8_matmul=lambda a, b: jax.numpy.matmul(a, b, preferred_element_type="int32"),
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
        return x.to(getattr(torch, dtype), memory_format=torch.contiguous_format, copy=True)

    def gelu(x: Any, out: Any = None) -> Any:
        return torch.nn.functional.gelu(x) if out is None else torch.nn.functional.gelu(x, out=out)

    def softmax(x: Any, out: Any = None) -> Any:
        if out is None or torch.compiler.is_compiling():
            return into(out, torch.softmax(x, -1))
        return torch.softmax(x, -1, out=out)

    # The norms take no `out`, so a given output costs eager a copy; `--outputs new` spares it that.
    def rms_norm(x: Any, weight: Any, eps: float, out: Any = None) -> Any:
        return into(out, torch.nn.functional.rms_norm(x, weight.shape, weight, eps))

    def layer_norm(x: Any, weight: Any, bias: Any, eps: float, out: Any = None) -> Any:
        return into(out, torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps))

    def into(out: Any, x: Any) -> Any:
        return x if out is None else out.copy_(x)

    return SimpleNamespace(
        **_shared_names(torch),
        addmm=lambda c, a, b, alpha, beta: torch.addmm(c, a, b, alpha=alpha, beta=beta),
        linear=lambda x, w, bias: torch.addmm(bias, x, w),
        int8_matmul=torch._int_mm,
        relu=lambda x, out=None: torch.relu(x) if out is None else torch.clamp_min(x, 0, out=out),
        silu=torch.nn.functional.silu,
        gelu=gelu,
        gelu_tanh=lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
        stop_gradient=torch.detach,
        permute=torch.permute,
        cast=cast,
        softmax=softmax,
        rms_norm=rms_norm,
        layer_norm=layer_norm,
        **_named(torch, "sum sigmoid erf rsqrt log_softmax logsumexp"),
        sort=lambda x, axis: torch.sort(x, axis).values,
        top_k=torch.topk,
        cumulative_sum=torch.cumsum,
        cumulative_max=lambda x, axis: torch.cummax(x, axis).values,
        add_at=lambda x, indices, values: torch.index_add(x, 0, indices, values),
        searchsorted=torch.searchsorted,
        max=torch.amax,
        min=torch.amin,
        var=lambda x, axis, keepdims=False: torch.var(x, axis, correction=0, keepdim=keepdims),
        std=lambda x, axis, keepdims=False: torch.std(x, axis, correction=0, keepdim=keepdims),
        astype=lambda x, dtype: x.to(dtype),
        contiguous=lambda x: x.contiguous(),
        take=lambda x, indices: (
            torch.nn.functional.embedding(indices, x) if x.ndim == 2 else x[indices]
        ),
        take_along_axis=lambda x, indices, axis: torch.gather(x, axis, indices),
        pad=lambda x, width, axes, mode="constant": torch.nn.functional.pad(
            x, [width] * 2 * axes, {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
        ),
        windows=lambda x, size, axis, step=1: x.unfold(axis, size, step),
        positions=lambda x, axis: torch.arange(x.shape[axis], device=x.device),
        to_float8=lambda x, out=None: cast(x, "float8_e4m3fn", out),
    )


def numpy_dialect() -> SimpleNamespace:
    def cast(x: Any, dtype: str, out: Any = None) -> Any:
        if out is None:
            return x.astype(dtype, order="C")
        np.copyto(out, x, casting="unsafe")
        return out

    def silu(x: Any) -> Any:
        wide = x.astype(np.float32, copy=False)
        return (wide / (1 + np.exp(-wide))).astype(x.dtype, copy=False)

    def windows(x: Any, size: int, axis: int, step: int = 1) -> Any:
        every = (slice(None),) * axis + (slice(None, None, step),)
        return np.lib.stride_tricks.sliding_window_view(x, size, axis)[every]

    def erf(x: Any, out: Any = None) -> Any:
        raise NotImplementedError("NumPy has no erf.")

    def add_at(x: Any, indices: Any, values: Any) -> Any:
        result = x.copy()
        np.add.at(result, indices, values)
        return result

    def top_k(x: Any, k: int) -> tuple[Any, Any]:
        chosen = np.argpartition(x, -k)[..., -k:]
        values = np.take_along_axis(x, chosen, -1)
        order = np.argsort(-values)
        return np.take_along_axis(values, order, -1), np.take_along_axis(chosen, order, -1)

    return SimpleNamespace(
        **_shared_names(np),
        **_products(),
        **_reductions(np, cast),
        **_named(np, "astype take_along_axis"),
        relu=lambda x, out=None: np.maximum(x, 0, out=out),
        silu=silu,
        **_named(np, "sort searchsorted"),
        top_k=top_k,
        cumulative_sum=np.cumsum,
        cumulative_max=np.maximum.accumulate,
        add_at=add_at,
        gelu=erf,
        erf=erf,
        sigmoid=lambda x: 1 / (1 + np.exp(-x)),
        rsqrt=lambda x: 1 / np.sqrt(x),
        permute=np.transpose,
        cast=cast,
        contiguous=np.ascontiguousarray,
        take=lambda x, indices: np.take(x, indices, axis=0),
        pad=_padded(np.pad),
        windows=windows,
        positions=lambda x, axis: np.arange(x.shape[axis]),
    )


def numba_dialect() -> ModuleType:
    """Numba can look a function up only in a module."""
    import numba

    inline = numba.njit(inline="always")
    dialect = ModuleType("dialect")
    vars(dialect).update(
        **_shared_names(np),
        sum=np.sum,
        relu=inline(lambda x: np.maximum(x, 0)),
        sigmoid=inline(lambda x: 1 / (1 + np.exp(-x))),
        rsqrt=inline(lambda x: 1 / np.sqrt(x)),
        astype=inline(lambda x, dtype: x.astype(dtype)),
        erf=numba.vectorize(lambda x: math.erf(x)),
    )
    return dialect
