"""Puts PyTorch's samples for one operator through the back end, and compares with eager mode."""

import copy
import functools
import math
import random
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations as published
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from fusewise.torch._backend import compile_graph
from fusewise.torch._decompositions import decompositions
from fusewise.torch._lowering import Lowered
from fusewise.torch._operators.table import RULES, aten

OP_INFOS = {
    ".".join(filter(None, (op.name, op.variant_test_name))): op
    for family in ("", "unary", "binary", "pointwise", "reduce", "other")
    for op in getattr(published, f"foreach_{family}_op_db" if family else "op_db")
}

# Their results are uninitialised.
UNDEFINED = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}
# They may give the position of any of several equal elements.
UNSTABLE = {"argsort", "msort", "sort", "topk"}
SPECIAL_VALUES = [math.nan, -math.inf, -7.5, -2, -1, -0.25, -0.0, 0, 0.5, 1, 3, math.inf]
# At an infinity these casts are undefined, and these functions give NaN in place of their limit.
FINITE_ONLY = {
    "byte",
    "char",
    "short",
    "int",
    "long",
    "i0",
    "nn.functional.mish",
    "nn.functional.silu",
}
SAMPLES_PER_GRAPH = 16

# The arguments and the keywords of a call.
Sample = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    # The most samples for each operator and dtype, which `seed` picks.
    limit: int | None = None
    seed: int = 0
    dynamic: bool = False


@dataclass
class Tally:
    samples: Counter[str] = field(default_factory=Counter)
    mismatches: list[str] = field(default_factory=list)
    # The operators that ran in fusewise, and those that did not with the reason.
    reached: set[str] = field(default_factory=set)
    fallbacks: set[tuple[str, str]] = field(default_factory=set)

    def add(self, other: "Tally") -> None:
        self.samples += other.samples
        self.mismatches += other.mismatches
        self.reached |= other.reached
        self.fallbacks |= other.fallbacks

    def observe(self, lowered: Lowered) -> None:
        self.reached |= {str(node.target) for region in lowered.regions for node in region.nodes}
        self.fallbacks |= lowered.fallbacks.items()
        if lowered.module.graph.find_nodes(op="call_function", target=aten.as_strided.default):
            self.fallbacks.add(("aten.as_strided.default", "it depends on a layout"))


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.operators: set[Any] = set()

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operators.add(operator)
        return operator(*args, **(kwargs or {}))


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def fresh(samples: list[Sample], widened: bool) -> list[Sample]:
    """Copies that keep their strides, and share no gradient."""

    def copy_of(x: torch.Tensor) -> torch.Tensor:
        y = copy.deepcopy(x.detach())
        if widened and (x.is_floating_point() or x.is_complex()):
            y = y.to(torch.promote_types(x.dtype, torch.float64))
        return y.requires_grad_(x.requires_grad)

    return list(pytree.tree_map_only(torch.Tensor, copy_of, samples))


def results_of(function: Callable[..., Any], samples: list[Sample]) -> list[list[Any]]:
    """For each sample, its outputs and then its gradients."""
    results = [pytree.tree_leaves(outputs) for outputs in function(samples)]
    outputs = [x for x in tensors_in(results) if x.requires_grad]
    if not outputs:
        return results
    cotangents = [
        ((torch.arange(x.numel(), device=x.device) * 5 % 13 - 5.5) / 4).reshape(x.shape).to(x.dtype)
        for x in outputs
    ]
    torch.autograd.backward(outputs, cotangents)
    for found, sample in zip(results, samples, strict=True):
        inputs = [x for x in tensors_in(sample) if x.requires_grad]
        found += [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs]
    return results


def is_as_accurate(actual: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor) -> bool:
    """Whether the worst error is within twice eager's, and a few roundings of the largest value."""
    if not (actual.is_floating_point() or actual.is_complex()):
        return bool(((actual == eager) | (actual == exact)).all())
    is_finite = actual.isfinite() & eager.isfinite() & exact.isfinite()
    agrees = [torch.isclose(actual, x.to(actual.dtype), equal_nan=True) for x in (eager, exact)]
    if not (is_finite | agrees[0] | agrees[1]).all():
        return False
    error, eager_error, largest = (
        torch.where(is_finite, x, 0).abs().max() for x in (actual - exact, eager - exact, exact)
    )
    return bool(error <= 2 * eager_error + 4 * torch.finfo(actual.dtype).eps * largest)


def strides_of(x: torch.Tensor) -> list[int]:
    return [stride for n, stride in zip(x.shape, x.stride(), strict=True) if n > 1 and x.numel()]


def difference(actual: Any, eager: Any, exact: Callable[[], torch.Tensor]) -> str | None:
    if not isinstance(eager, torch.Tensor):
        return None if actual == eager or actual != actual else f"{actual} for {eager}"
    if (actual.shape, actual.dtype) != (eager.shape, eager.dtype):
        return f"{actual.dtype}{list(actual.shape)} for {eager.dtype}{list(eager.shape)}"
    try:
        torch.testing.assert_close(actual, eager, equal_nan=True)
    except AssertionError as error:
        if not is_as_accurate(actual.detach(), eager.detach(), exact().detach()):
            return " ".join(str(error).split())
    if eager.layout == torch.strided and strides_of(actual) != strides_of(eager):
        return f"the strides {actual.stride()} for {eager.stride()}"
    return None


def describe(sample: Sample) -> str:
    return str(pytree.tree_map_only(torch.Tensor, lambda x: f"Tensor{list(x.shape)}", sample))


class Trial:
    """One OpInfo at one dtype."""

    def __init__(self, name: str, dtype: str, settings: Settings) -> None:
        self._name, self._op = f"{name} {dtype}", OP_INFOS[name]
        self._dtype, self._settings = getattr(torch, dtype), settings
        self._is_view = False

    def run(self) -> Tally:
        tally = Tally()
        with warnings.catch_warnings(action="ignore"):
            samples = self._samples()
            for start in range(0, len(samples), SAMPLES_PER_GRAPH):
                tally.add(self._check(samples[start : start + SAMPLES_PER_GRAPH]))
        return tally

    def _samples(self) -> list[Sample]:
        op, dtype, device = self._op, self._dtype, self._settings.device
        if op.name in UNDEFINED or not op.supports_dtype(dtype, device):
            return []
        has_gradients = op.supports_autograd and dtype in op.supported_backward_dtypes(device)
        torch.manual_seed(self._settings.seed)
        given = op.sample_inputs(device, dtype, requires_grad=has_gradients)
        samples = [((x.input, *x.args), x.kwargs) for x in given]
        random.Random(self._settings.seed).shuffle(samples)
        chosen = samples[: self._settings.limit] + self._special_samples()
        return list(filter(self._is_comparable, chosen))

    def _special_samples(self) -> list[Sample]:
        """PyTorch's samples for element-wise operators stay inside their domains."""
        if not self._dtype.is_floating_point:
            return []
        values = [x for x in SPECIAL_VALUES if math.isfinite(x) or self._op.name not in FINITE_ONLY]
        x = torch.tensor(values, dtype=self._dtype, device=self._settings.device)
        if isinstance(self._op, published.UnaryUfuncInfo):
            return [((x,), self._op.sample_kwargs(x.device, x.dtype, x)[0])]
        if isinstance(self._op, published.BinaryUfuncInfo):
            return [((x[:, None], x), self._op.sample_kwargs(x.device, x.dtype, x)[0])]
        return []

    def _is_comparable(self, sample: Sample) -> bool:
        """Whether eager mode gives it one answer, and uses an operator that the back end maps."""
        if any(x.layout != torch.strided for x in tensors_in(sample)):
            return False
        args, keywords = fresh([sample], widened=False)[0]
        is_unstable = self._op.name in UNSTABLE and not keywords.get("stable")
        if is_unstable and args[0].unique().numel() < args[0].numel():
            return False
        try:
            with Recorder() as recorder:
                self._op.op(*args, **keywords)
            results_of(self._call, fresh([sample], widened=False))
        except Exception:  # Some samples are for another device, or are meant to fail.
            return False
        used = recorder.operators
        if any(torch.Tag.nondeterministic_seeded in x.tags for x in used):
            return False
        computing = {x for x in used if not x.is_view}
        self._is_view |= not computing
        return any(x in RULES or x in decompositions() for x in computing or used)

    def _call(self, samples: list[Sample]) -> list[Any]:
        outputs = [self._op.op(*args, **keywords) for args, keywords in samples]
        if self._is_view:  # It reaches fusewise only if something reads it.
            outputs = pytree.tree_map_only(torch.Tensor, torch.clone, outputs)
        return outputs

    def _differences(self, compiler: Any, samples: list[Sample]) -> list[str | None]:
        expected = results_of(self._call, fresh(samples, widened=False))
        torch._dynamo.reset()
        try:
            compiled = torch.compile(self._call, backend=compiler, dynamic=self._settings.dynamic)
            actual = results_of(compiled, fresh(samples, widened=False))
        except Exception as error:
            return [f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"] * len(samples)
        return list(map(self._first_difference, samples, actual, expected))

    def _first_difference(self, sample: Sample, actual: list[Any], eager: list[Any]) -> str | None:
        def exact(position: int) -> torch.Tensor:
            return results_of(self._call, fresh([sample], widened=True))[0][position]

        for position, pair in enumerate(zip(actual, eager, strict=True)):
            if found := difference(*pair, functools.partial(exact, position)):
                return f"result {position}: {found}"
        return None

    def _check(self, samples: list[Sample]) -> Tally:
        tally = Tally()

        def backend(module: Any, inputs: Any) -> Any:
            compilation, run = compile_graph(module, inputs, "default", {})
            for lowered in compilation.passes:
                tally.observe(lowered)
            return run

        found = self._differences(backend, samples)
        share = "in ATen" if not tally.reached else "partly" if tally.fallbacks else "wholly"
        tally.samples[share] += found.count(None)
        failed = [(x, problem) for x, problem in zip(samples, found, strict=True) if problem]
        # A back end that only runs ATen shows what tracing itself breaks.
        ours = [pair for pair in failed if self._differences("aot_eager", [pair[0]]) == [None]]
        tally.samples["untraceable"] += len(failed) - len(ours)
        if ours and len(ours) < len(failed):
            tally.add(self._check([sample for sample, _ in ours]))
        else:
            tally.samples["mismatched"] += len(ours)
            tally.mismatches += [f"{self._name} {describe(x)}: {problem}" for x, problem in ours]
        return tally
