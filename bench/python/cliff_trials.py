"""Lays a case out in memory, runs it on fusewise and on PyTorch eager, and checks the result."""

from collections.abc import Callable
from typing import Any

import torch

import fusewise as fw
from cliff_cases import Case, Operand
from cliff_reductions import ROW_PROGRAMS, Reduction
from timing import fill_by_repeating

ALIGNMENT = 4096
PERIOD = 100_003

# For each formula, fusewise's form and the single kernel that eager has for it.
FORMS: dict[str, tuple[Callable[..., fw.Expr], Callable[..., Any]]] = {
    "a": (lambda a: a, lambda a, out: out.copy_(a)),
    "relu(a)": (fw.relu, lambda a, out: torch.clamp_min(a, 0, out=out)),
    "a + b": (fw.add, torch.add),
    "a * b": (fw.multiply, torch.mul),
    "maximum(a, b)": (fw.maximum, torch.maximum),
    "a * b + c": (lambda a, b, c: a * b + c, lambda a, b, c, out: torch.addcmul(c, a, b, out=out)),
}


class Trial:
    """A case laid out in the pool of memory that all cases share."""

    def __init__(self, case: Case, pool: Any) -> None:
        self.case = case
        self.arrays = []
        # Eager writes to an output of its own.
        for operand in (*case.operands, case.output):
            elements = pool[: operand.span].view(getattr(torch, operand.dtype))
            self.arrays.append(elements[operand.misalignment :].view(operand.array_shape))
            pool = pool[-(-operand.span // ALIGNMENT) * ALIGNMENT :]
        *self.inputs, self.out = [
            fw.permute_dims(fw.asarray(array)[operand.slices], operand.axes)
            for array, operand in zip(self.arrays, case.operands, strict=False)
        ]

    def formula(self, *inputs: fw.Expr) -> Any:
        return FORMS[self.case.formula][0](*inputs)

    def eager_kernel(self) -> Callable[..., Any]:
        return FORMS[self.case.formula][1]

    def data(self, device: str) -> Any:
        """Small whole numbers give exact results in every dtype, so the check is for equality."""
        return torch.randint(11, (PERIOD,), device=device)

    def is_correct(self) -> bool:
        """Once both have run."""
        return bool(torch.equal(*self.arrays[-2:]))

    def fill(self, device: str) -> None:
        for array in self.arrays[:-2]:
            fill_by_repeating(array.view(-1), self.data(device))
        self.arrays[-2].fill_(127)

    def compile(self) -> Callable[[], Any]:
        plan = fw.prepare(self.formula, *self.inputs, out=self.out)
        return lambda: plan.run(*self.inputs, out=self.out)

    def eager(self) -> Callable[[], Any]:
        kernel, views = self.eager_kernel(), map(eager_view, self.arrays, self.case.inputs)
        inputs, out = list(views), self.arrays[-1].permute(self.case.output.axes)
        return lambda: kernel(*[view() for view in inputs], out=out)


class ReductionTrial(Trial):
    case: Reduction

    def formula(self, *inputs: fw.Expr) -> Any:
        return self.case.expression(*inputs)

    def eager_kernel(self) -> Callable[..., Any]:
        name, axes = self.case.formula, self.case.axes
        if name.endswith("norm"):  # These take no `out`.
            norm, shape = getattr(torch.nn.functional, name), (self.case.count,)
            return lambda x, out: norm(x, shape, eps=1e-5)
        function = getattr(torch, {"min": "amin", "max": "amax"}.get(name, name))
        dim = axes[0] if len(axes) == 1 else None if name.startswith("arg") else axes
        options = {"correction": 0} if name in ("var", "std") else {}
        return lambda x, out: function(x, dim, **options, out=out)

    def data(self, device: str) -> Any:
        """Values on which a result shows a lost or repeated element."""
        name = self.case.formula
        if name in ("any", "all"):
            is_rare = torch.rand(PERIOD, device=device) < 1 / min(self.case.count, PERIOD)
            return is_rare if name == "any" else ~is_rare
        noise = torch.randn(PERIOD, device=device)
        if name in (*ROW_PROGRAMS, "logsumexp"):
            return noise
        # Whole numbers that cancel over a period have exact sums.
        half = torch.where(noise < 0, -1, 1) if name == "prod" else (16 * noise).round().int()
        return torch.cat([half[: PERIOD // 2], -half[: PERIOD // 2], half[-1:].sign()])

    def is_correct(self) -> bool:
        """Against float64, since eager's own long sums can be far out."""
        actual, name = self.arrays[-2], self.case.formula
        if not actual.is_floating_point() or name in ("min", "max"):
            return super().is_correct()
        x = eager_view(self.arrays[0], self.case.inputs[0])().double()
        if name.endswith("softmax"):  # Eager's own is very slow on a few long rows.
            x = x - torch.logsumexp(x, self.case.axes, keepdim=True)
            expected = x.exp_() if name == "softmax" else x
        else:
            expected = self.eager_kernel()(x, out=None)
        limits = torch.finfo(actual.dtype)
        may_cancel = name in ("log_softmax", "logsumexp", "layer_norm")
        rtol, atol = max(2 * limits.eps, 1e-5), 1e-3 if may_cancel else limits.tiny * limits.eps
        return bool(torch.allclose(actual, expected.to(actual.dtype), rtol, atol))


def eager_view(array: Any, operand: Operand) -> Callable[[], Any]:
    """torch has no negative strides, so each call must copy a reversed operand."""
    reversed_axes = [axis for axis, part in enumerate(operand.slices) if part.step == -1]
    forward = array[tuple(slice(None) if part.step == -1 else part for part in operand.slices)]
    if reversed_axes:
        return lambda: forward.flip(reversed_axes).permute(operand.axes)
    view = forward.permute(operand.axes)
    return lambda: view
