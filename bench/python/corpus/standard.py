"""The formulas of the standard workloads, which workloads.py runs at fixed extents too.

Their last operations pass on `out`, so that peers can write straight into a given output.
"""

import math

from corpus.formula import HALF, SINGLE, Array, Input, Xp, formula, integers, mask, uniform

EPS = 1e-5
FLAT = {"n": 2**28}
ROWS = {"tokens": 32768, "width": 4096}
MATRIX = {"n": 32768, "m": 8192}


@formula(SINGLE, "n", sample={"n": 2**27})
def relu(xp: Xp, x: Array, out: Array = None) -> Array:
    return xp.relu(x, out=out)


@formula(
    SINGLE,
    "batch channels side side",
    "1 channels 1 1",
    "batch channels side side",
    sample={"batch": 64, "channels": 256, "side": 56},
)
def op_tensor(xp: Xp, a: Array, b: Array, c: Array, out: Array = None) -> Array:
    return xp.add(xp.maximum(1.5 * a, 0.5 * b), 0.25 * c, out=out)


@formula(HALF, "tokens 2*hidden", sample={"tokens": 8192, "hidden": 11008})
def swiglu(xp: Xp, x: Array, out: Array = None) -> Array:
    half = x.shape[1] // 2
    return xp.multiply(xp.silu(x[:, :half]), x[:, half:], out=out)


@formula(HALF, "tokens width", "width", "tokens width", sample=ROWS)
def bias_gelu(xp: Xp, x: Array, bias: Array, residual: Array, out: Array = None) -> Array:
    return xp.add(xp.gelu(x + bias), residual, out=out)


@formula(HALF, "n", sample=FLAT)
def gelu(xp: Xp, x: Array, out: Array = None) -> Array:
    return xp.gelu(x, out=out)


@formula(SINGLE, "n", "n", "n", uniform("n", 0.01, 2), sample={"n": 2**25})
def adam(xp: Xp, p: Array, g: Array, m: Array, v: Array, out: Array = None) -> Array:
    out_m, out_v, out_p = out or (None, None, None)
    m = xp.add(0.9 * m, 0.1 * g, out=out_m)
    v = xp.add(0.999 * v, 0.001 * g * g, out=out_v)
    return m, v, xp.add(p, -0.01 * m / (xp.sqrt(v) + 1e-8), out=out_p)


@formula(
    SINGLE, Input("tokens width", "int32", -30_000, 30_000), uniform("width", 0, 0.005), sample=ROWS
)
def requantize(xp: Xp, x: Array, scale: Array, out: Array = None) -> Array:
    scaled = xp.cast(x, "float32") * scale
    return xp.cast(xp.round(xp.clip(scaled, 0, 127)), "int8", out=out)


@formula(("float16",), "n", "n", sample={"n": 2**27})
def misaligned(xp: Xp, a: Array, b: Array, out: Array = None) -> Array:
    return xp.add(a[1:-2], b[3:], out=out)


@formula(SINGLE, "n m", sample={"n": 8191, "m": 8193})
def transpose(xp: Xp, x: Array, out: Array = None) -> Array:
    return xp.cast(xp.permute(x, (1, 0)), "float32", out=out)


@formula(
    ("float16",), "batch channels side side", sample={"batch": 128, "channels": 256, "side": 56}
)
def nchw_nhwc(xp: Xp, x: Array, out: Array = None) -> Array:
    return xp.cast(xp.permute(x, (0, 2, 3, 1)), "float16", out=out)


@formula(
    SINGLE,
    integers("batch 4*side 4*side 3", 256, "uint8"),
    uniform("3", 100, 130),
    uniform("3", 0.017, 0.018),
    sample={"batch": 1024, "side": 56},
)
def image(xp: Xp, x: Array, mean: Array, scale: Array, out: Array = None) -> Array:
    # Given an output, torch.compile makes a temporary here; `--outputs new` spares it that.
    planes = xp.permute(x, (0, 3, 1, 2))
    return xp.cast((planes - mean[:, None, None]) * scale[:, None, None], "float16", out=out)


@formula(HALF, "tokens vocabulary", sample={"tokens": 4096, "vocabulary": 50257})
def softmax(xp: Xp, x: Array, out: Array = None) -> Array:
    return xp.softmax(x, out=out)


@formula(
    HALF,
    uniform("batch length length", -16, 16),
    mask("length length"),
    sample={"batch": 48, "length": 2048},
)
def masked_softmax(xp: Xp, scores: Array, is_seen: Array, out: Array = None) -> Array:
    return xp.softmax(xp.where(is_seen, scores * 0.125, -math.inf), out=out)


@formula(HALF, "tokens width", "tokens width", "width", sample=ROWS)
def rms_norm(xp: Xp, x: Array, residual: Array, weight: Array, out: Array = None) -> Array:
    return xp.rms_norm(x + residual, weight, EPS, out=out)


@formula(HALF, "tokens width", "width", "width", sample=ROWS)
def layer_norm(xp: Xp, x: Array, weight: Array, bias: Array, out: Array = None) -> Array:
    return xp.layer_norm(x, weight, bias, EPS, out=out)


@formula(HALF, "tokens width", "tokens width", "width", sample=ROWS)
def add_norm_fp8(xp: Xp, x: Array, residual: Array, weight: Array, out: Array = None) -> Array:
    out_total, out_quantized, out_scale = out or (None, None, None)
    total = xp.add(x, residual, out=out_total)
    normed = xp.rms_norm(total, weight, EPS)
    scale = xp.multiply(xp.max(abs(normed), -1, keepdims=True), 1 / 448, out=out_scale)
    return total, xp.to_float8(normed / scale, out=out_quantized), scale


@formula(HALF, "n", sample=FLAT)
def total(xp: Xp, x: Array, out: Array = None) -> Array:
    return xp.sum(x, 0, out=out)


@formula(HALF, "n m", sample=MATRIX)
def row_sums(xp: Xp, x: Array, out: Array = None) -> Array:
    return xp.sum(x, 1, out=out)


@formula(HALF, "n m", sample=MATRIX)
def column_sums(xp: Xp, x: Array, out: Array = None) -> Array:
    return xp.sum(x, 0, out=out)
