"""What the libraries of the "coming from" pages compute, in NumPy and SciPy.

Each table maps a name or a call, as its page writes it, to NumPy code over the same operands.
"""

import ml_dtypes
import numpy as np
from scipy import special, stats


def slope(function, x):
    return (function(x + 1e-6) - function(x - 1e-6)) / 2e-6


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def softplus(x):
    return np.logaddexp(0, x)


def e4m3(x):
    return np.clip(x, -448, 448).astype(ml_dtypes.float8_e4m3fn)


# Under the names that most libraries give them. NumPy has the rest.
FUNCTIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x, alpha=0.01: np.where(x > 0, x, alpha * x),
    "elu": elu,
    "celu": lambda x, alpha=1: alpha * elu(x / alpha),
    "selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "softplus": softplus,
    "softsign": lambda x: x / (1 + abs(x)),
    "mish": lambda x: x * np.tanh(softplus(x)),
    "rsqrt": lambda x: x**-0.5,
    "exp10": special.exp10,
    "erf": special.erf,
    "erfc": special.erfc,
    "erfinv": special.erfinv,
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "round_half_away": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "fast_tanh": lambda x: x / 9 + 8 * x / (3 * (3 + x**2)),
    "sigmoid_grad": lambda x, y: x * (1 - x) * y,
    "tanh_grad": lambda x, y: (1 - x**2) * y,
    "silu_grad": lambda x, y: slope(FUNCTIONS["silu"], x) * y,
    "gelu_grad": lambda x, y: slope(FUNCTIONS["gelu"], x) * y,
    "softplus_grad": lambda x, y: slope(softplus, x) * y,
}
NAMES = {**vars(np), **FUNCTIONS, "np": np, "special": special, "stats": stats}
NAMES |= {"slope": slope, "e4m3": e4m3}

# NumPy's own calls stand for themselves, unless they are random.
NUMPY = {"np.random.default_rng(7).normal(1, 2, 4000)": "stats.norm(1, 2)"}

PYTORCH = {
    "F.hardswish(x)": "hard_swish(x)",
    "F.hardsigmoid(x)": "hard_sigmoid(x)",
    "F.logsigmoid(x)": "special.log_expit(x)",
    'F.gelu(x, approximate="tanh")': "gelu_tanh(x)",
    "torch.clamp(x, -1, 2)": "clip(x, -1, 2)",
    "torch.lerp(x, y, 0.25)": "0.75 * x + 0.25 * y",
    "c.addcmul_(x, y, value=0.5)": "c + x * y / 2",
    "x.masked_fill(y > 0, -9)": "np.ma.array(x, mask=y > 0).filled(-9)",
    "c.copy_(x)": "x",
    "x.to(torch.int32)": "x.astype(int32)",
    "x.permute(1, 0)": "x.T",
    "x.unsqueeze(0)": "x[None]",
    "x.view(-1, 8)": "x.reshape(-1, 8)",
    "column.expand(3, -1)": "tile(column, (3, 1))",
    "torch.cat([x, y], dim=1)": "hstack([x, y])",
    "F.embedding(torch.tensor([3, 0]), x)": "x[[3, 0]]",
    "x.gather(1, y.argmax(1, keepdim=True))": "x[arange(len(x)), y.argmax(1)][:, None]",
    "x.scatter(1, y.argmax(1, keepdim=True), 9)": (
        "where(arange(x.shape[1]) == y.argmax(1)[:, None], 9, x)"
    ),
    "F.pad(x, (1, 2))": "pad(x, ((0, 0), (1, 2)))",
    "x.sum(dim=1, keepdim=True)": "x.sum(1)[:, None]",
    "x.var(dim=1)": "x.var(1, ddof=1)",
    "x.max(dim=1)": "x.max(1), x.argmax(1)",
    "F.softmax(x, dim=1)": "special.softmax(x, 1)",
    "F.log_softmax(x, dim=1)": "special.log_softmax(x, 1)",
    "x.logsumexp(dim=1)": "special.logsumexp(x, 1)",
    "F.layer_norm(x, column.shape, column)": (
        "(x - x.mean(1)[:, None]) / sqrt(x.var(1)[:, None] + 1e-5) * column"
    ),
    "F.rms_norm(x, column.shape, column)": "x / sqrt((x**2).mean(1)[:, None] + 2**-23) * column",
    "F.linear(a, b.T, column)": "a @ b + column",
    "torch.topk(x, 3).values": "np.sort(x)[:, :-4:-1]",
    "torch.index_add(row, 0, i & 7, (i & 3) / 4)": "row + np.bincount(i & 7, (i & 3) / 4, 40)",
    "F.max_pool1d(x, 2)": "np.maximum(x[:, ::2], x[:, 1::2])",
    "torch.addmm(c, a, b, beta=beta, alpha=alpha)": "beta * c + alpha * (a @ b)",
    "F.scaled_dot_product_attention(a, a, x, is_causal=True)": (
        "special.softmax(where(tri(40), a @ a.T / 4, -inf), 1) @ x"
    ),
    "F.scaled_dot_product_attention(a, a, x, row[None] > 0)": (
        "special.softmax(where(row > 0, a @ a.T / 4, -inf), 1) @ x"
    ),
    "F.scaled_dot_product_attention(a, a, x, row[None])": (
        "special.softmax(a @ a.T / 4 + row, 1) @ x"
    ),
    "torch.rand(4000)": "stats.uniform()",
    "torch.randn(4000)": "stats.norm()",
    "F.dropout(torch.ones(4000), 0.2)": "stats.rv_discrete(values=([0, 1.25], [0.2, 0.8]))()",
}

CUDNN = {
    "CUDNN_OP_TENSOR_ADD": "alpha * x + beta * y + gamma * c",
    "CUDNN_OP_TENSOR_MUL": "alpha * x * beta * y + gamma * c",
    "CUDNN_OP_TENSOR_MIN": "minimum(alpha * x, beta * y) + gamma * c",
    "CUDNN_OP_TENSOR_MAX": "maximum(alpha * x, beta * y) + gamma * c",
    "CUDNN_OP_TENSOR_SQRT": "sqrt(alpha * x) + gamma * c",
    "CUDNN_OP_TENSOR_NOT": "1 - alpha * x + gamma * c",
    "CUDNN_NOT_PROPAGATE_NAN": "fmax(sqrt(x), y)",
    "cudnnAddTensor": "alpha * column + gamma * c",
    "cudnnTransformTensor": "alpha * x + gamma * c",
    "cudnnScaleTensor": "alpha * c",
    "cudnnSetTensor": "full_like(c, alpha)",
}

EPILOGUES = {
    "ScaledAcc": "alpha * (a @ b)",
    "LinearCombination": "alpha * (a @ b) + beta * c",
    "LinearCombinationClamp": "clip(rint(z), -128, 127).astype(int8)",
    "LinearCombinationRelu": "maximum(z, 1)",
    "LinearCombinationSigmoid": "sigmoid(z)",
    "LinearCombinationSilu": "silu(z)",
    "LinearCombinationGELU": "gelu(z)",
    "LinearCombinationHardSwish": "hard_swish(z)",
    "LinearCombinationLeakyRelu": "leaky_relu(z, 0.1)",
    "LinCombEltAct<GELU_taylor>": "gelu_tanh(z)",
    "LinCombPerRowBias": "(z.T + row).T",
    "LinCombPerColBias": "z + column",
    "LinCombPerRowBiasEltActAux<ReLu>": "relu(z.T + row).T, (z.T + row).T",
    "PerRowLinCombPerRowBiasEltAct<ReLu>": "relu(row * (a @ b).T + beta * c.T + row).T",
    "ScaledLinCombPerRowBiasEltActAmaxAux<ReLu>": (
        "e4m3(gamma * relu(z.T + row).T), relu(z.T + row).max()"
    ),
    "LinCombDeEltAct<dGELU>": "slope(gelu_tanh, x) * z",
    "LinCombDeEltActDePerRowBias<dGELU>": "(d := slope(gelu_tanh, x) * z), d.sum(1)",
}

FILLS = {
    "TensorFill": "full_like(c, 7)",
    "TensorFillRandomUniform": "stats.uniform(-2, 7)",
    "TensorFillRandomGaussian": "stats.norm(1, 2)",
    "TensorFillRandom": "stats.norm(1, 2)",
    "TensorFillIdentity": "eye(*c.shape)",
    "TensorFillDiagonal": "where(eye(*c.shape), 7.0, 2.0)",
    "TensorUpdateDiagonal": "fill_diagonal(c, 7)",
    "TensorUpdateOffDiagonal": "where(eye(*c.shape), c, 7)",
    "TensorCopyDiagonalIn": "fill_diagonal(c, row)",
    "TensorCopyDiagonalOut": "diag(c)",
    "TensorFillLinear": "fromfunction(lambda i, j: 7 + 2 * i + 3 * j, c.shape)",
    "TensorFillSequential": "7.0 + arange(c.size).reshape(c.shape, order='F')",
    "BlockFillSequential": "7.0 + 2 * arange(c.size).reshape(c.shape)",
    "BlockFillSequentialModN": "(7.0 + 2 * arange(c.size).reshape(c.shape)) % 11",
}

HPT = {
    "ln": "log(x)",
    "recip": "1 / x",
    "neg": "0 - x",
    "round": "round_half_away(x)",
    "sign": "where(signbit(x), -1.0, 1.0)",
    "clamp": "clip(x, -1, 2)",
    "sincos": "sin(x), cos(x)",
}

MEGENGINE = {
    "NEGATE": "negative(x)",
    "SUB": "subtract(x, y)",
    "MUL": "multiply(x, y)",
    "TRUE_DIV": "divide(x, y)",
    "FLOOR_DIV": "floor(x / y)",
    "MOD": "fmod(x, y)",
    "ROUND": "round_half_away(x)",
    "MIN": "where(x < y, x, y)",
    "MAX": "where(x > y, x, y)",
    "CLIP": "select([x <= -1, x <= 2], [-1, x], 2)",
    "LT": "less(x, y)",
    "LEQ": "less_equal(x, y)",
    "EQ": "equal(x, y)",
    "NEQ": "not_equal(x, y)",
    "NOT": "logical_not(p)",
    "AND": "logical_and(p, q)",
    "OR": "logical_or(p, q)",
    "XOR": "logical_xor(p, q)",
    "SHL": "i * 8",
    "SHR": "i // 8",
    "RMULH": "minimum((2 * i.astype(object) * j + 2**31) // 2**32, 2**31 - 1).astype(int32)",
    "COND_LEQ_MOV": "(x <= y) * c",
    "COND_LT_MOV": "(x < y) * c",
    "H_SWISH": "hard_swish(x)",
    "HSIGMOID": "hard_sigmoid(x)",
    "LOGSIGMOID": "special.log_expit(x)",
    "PRELU": "where(x > 0, x, x * y)",
    "LOG_SUM_EXP": "log(exp(x) + exp(y))",
    "SWITCH_GT0": "(x > 0) * y",
    "ERFCINV": "special.erfcinv(x)",
    "FAST_TANH": "fast_tanh(x)",
    "FAST_TANH_GRAD": "slope(fast_tanh, x) * y",
    "ABS_GRAD": "(2 * (x > 0) - 1) * y",
    "PRELU_GRAD": "where(x < 0, c, 1) * y",
    "RELU6_GRAD": "select([x <= 0, x >= 6], [0, 0], y)",
    "HSIGMOID_GRAD": "select([x <= -3, x >= 3], [0, 0], y / 6)",
    "H_SWISH_GRAD": "select([x < -3, x > 3], [0, 1], x / 3 + 0.5) * y",
    "ASINH_GRAD": "slope(arcsinh, x) * y",
    "ACOSH_GRAD": "y / sqrt(x**2 - 1)",
    "ATANH_GRAD": "y / (1 - x**2)",
    "FUSE_MUL_ADD3": "x * y + c",
    "FUSE_MUL_ADD4": "x * y + c * column",
    "FUSE_ADD_RELU": "relu(x + y)",
    "FUSE_ADD_SIGMOID": "sigmoid(x + y)",
    "FUSE_ADD_TANH": "tanh(x + y)",
    "FUSE_ADD_H_SWISH": "hard_swish(x + y)",
}

# By the headings of the pages.
SECTIONS = {
    "NumPy": NUMPY,
    "PyTorch": PYTORCH,
    "cuDNN's OpTensor": CUDNN,
    "CUTLASS's epilogues": EPILOGUES,
    "CUTLASS's fills": FILLS,
    "Hpt's unary operations": HPT,
    "MegEngine's element-wise modes": MEGENGINE,
}
