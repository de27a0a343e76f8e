"""Fused functions in torch's autograd. The C++ library decides what is saved, and runs it all."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch

from fusewise import _core, _libraries
from fusewise._creation import asarray

Flags = tuple[bool, ...]

_MOST_PROGRAMS = 256


class Runnable(Protocol):
    """A pure function whose results are new torch tensors."""

    def run(self, arguments: Sequence[Any], stream: int | None = None) -> list[Any]: ...
    def split(self, wanted: Flags) -> "Split": ...


class Split:
    """A function as the two passes that give the gradients by some of its arguments."""

    def __init__(
        self,
        forward: Runnable,
        saved: Sequence[int],
        constant: Sequence[int],
        make_backward: Callable[[Flags, bool], tuple[Runnable, Sequence[int]]],
    ) -> None:
        # Its results are the function's, and then any other values that are saved.
        self.forward = forward
        # Positions among its arguments followed by its results.
        self.saved = saved
        # The results that have no gradient.
        self.constant = constant
        self._make_backward = make_backward
        self._backwards: dict[tuple[Flags, bool], tuple[Runnable, Sequence[int]]] = {}

    def backward(self, has_cotangent: Flags, keeps_graph: bool) -> tuple[Runnable, Sequence[int]]:
        """A function of the saved values and the cotangents, and whose gradients it gives."""
        key = has_cotangent, keeps_graph
        return self._backwards.get(key) or self._backwards.setdefault(
            key, self._make_backward(*key)
        )


class Program:
    """One of the library's programs, as a `Runnable`."""

    def __init__(self, core: _core._Program) -> None:
        self.core = core
        self._allocators = [_libraries.torch_allocator(result) for result in core.results]
        self._splits: dict[Flags, Split] = {}

    def run(self, arguments: Sequence[Any], stream: int | None = None) -> list[Any]:
        results = [allocate() for allocate in self._allocators]
        self.core.run(arguments, results, stream)
        return results

    def split(self, wanted: Flags) -> Split:
        return self._splits.get(wanted) or self._splits.setdefault(wanted, self._split(wanted))

    def _split(self, wanted: Flags) -> Split:
        def make_backward(has_cotangent: Flags, keeps_graph: bool) -> tuple[Program, list[int]]:
            program, arguments = split.backward(has_cotangent, keeps_graph)
            return Program(program), arguments

        split = _core._Split(self.core, wanted)
        constant = [i for i, varies in enumerate(split.is_differentiable) if not varies]
        return Split(Program(split.forward), split.saved, constant, make_backward)


_programs: dict[bytes, Program] = {}


def program_of(closure: _core._Closure) -> Program:
    """Equal programs share their passes, so a function that is traced again need not be split."""
    core = closure.program
    key = core.key()
    if (program := _programs.get(key)) is None:
        for oldest in list(_programs)[:-_MOST_PROGRAMS]:
            _programs.pop(oldest, None)
        program = _programs[key] = Program(core)
    return program


class FusedFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, split: Split, stream: int | None, *arguments: Any) -> tuple[Any, ...]:
        results = split.forward.run(arguments, stream)
        values = (*arguments, *results)
        tensors, ctx.others = [], []
        for place, position in enumerate(split.saved):
            if isinstance(value := values[position], torch.Tensor):
                tensors.append(value)
            else:
                ctx.others.append((place, snapshot_of(value)))
        ctx.save_for_backward(*tensors)
        if split.constant:
            ctx.mark_non_differentiable(*[results[i] for i in split.constant])
        ctx.set_materialize_grads(False)
        ctx.split, ctx.count = split, len(arguments)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        arguments = list(ctx.saved_tensors)
        for place, value in ctx.others:
            arguments.insert(place, value)
        arguments += [each for each in cotangents if each is not None]
        keeps_graph = torch.is_grad_enabled()
        program, positions = ctx.split.backward(
            tuple([each is not None for each in cotangents]), keeps_graph
        )
        results = apply(program, arguments) if keeps_graph else program.run(arguments)
        gradients = [None] * (2 + ctx.count)
        for index, position in enumerate(positions):
            gradients[2 + position] = results[index]
        return tuple(gradients)


# The steps that it skips are for functorch, and cost as much as the kernels of a small call.
_apply_directly = super(torch.autograd.Function, FusedFunction).apply


def snapshot_of(value: Any) -> Any:
    """For what torch cannot save. An array is then watched as an expression's input is."""
    return _core._snapshot(value) if hasattr(value, "__dlpack__") else value


def _requires_grad(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def wanted_among(arguments: Sequence[Any]) -> Flags | None:
    """Which of them need a gradient, or None if none does."""
    wanted = tuple([isinstance(each, torch.Tensor) and each.requires_grad for each in arguments])
    return wanted if True in wanted and torch.is_grad_enabled() else None


def apply(program: Runnable, arguments: Sequence[Any], stream: int | None = None) -> Sequence[Any]:
    """Runs it where autograd sees it. Any saved values follow the results."""
    if (wanted := wanted_among(arguments)) is None:
        return program.run(arguments, stream)
    record = FusedFunction.apply if torch._C._are_functorch_transforms_active() else _apply_directly
    results: Sequence[Any] = record(program.split(wanted), stream, *arguments)
    return results


def _leaves(out: Any) -> Iterator[Any]:
    if isinstance(out, list | tuple | dict):
        for item in out.values() if isinstance(out, dict) else out:
            yield from _leaves(item)
    elif out is not None:
        yield out


def apply_with_writes(
    closure: _core._Closure,
    run: Callable[[list[Any]], Sequence[Any]],
    arguments: list[Any],
    out: Any,
) -> Any:
    """Gives what a call returns. torch copies the updates and outputs, and so records them."""
    updated = closure.updated
    targets = [*(arguments[i] for i in updated), *_leaves(out)]
    if wanted_among([*arguments, *targets]):
        for target in filter(_requires_grad, targets):
            if (target if target._base is None else target._base).is_leaf:
                raise RuntimeError(
                    "fuse: the call writes to a leaf tensor that requires grad. To update a "
                    "parameter, call it under torch.no_grad()."
                )
        # The backward pass may need the old values.
        written = {id(target) for target in targets if isinstance(target, torch.Tensor)}
        arguments = [each.clone() if id(each) in written else each for each in arguments]

    total = len(closure.program.results)
    count = total - len(updated)
    results = run(arguments)
    writes = list(zip(targets, [*results[count:total], *results[:count]], strict=False))
    if any(value.requires_grad and not torch.is_tensor(target) for target, value in writes):
        raise TypeError(
            "fuse: the call writes a value that requires grad to an array that is not torch's, "
            "where autograd cannot follow it. Pass a torch tensor, or write stop_gradient(value)."
        )
    for target, value in writes:
        if torch.is_tensor(target):
            target.copy_(value)
        else:
            asarray(target, copy=False)[...] = value
    return closure.fill(results) if out is None else out


class Function:
    """A trace of a fused function, for the calls that autograd has to see."""

    def __init__(self, closure: _core._Closure) -> None:
        self._closure = closure
        self._program = program_of(closure)
        self._has_checks = closure.has_checks
        self._has_updates = bool(closure.updated)

    def __call__(self, arguments: list[Any], out: Any, stream: int | None) -> Any:
        closure = self._closure
        arguments += closure.captured()
        if self._has_checks:
            closure.check(arguments)
        if out is None and not self._has_updates:
            return closure.fill(apply(self._program, arguments, stream))
        closure.check_out(out)
        return apply_with_writes(
            closure, lambda own: apply(self._program, own, stream), arguments, out
        )


def hide_from_dynamo(*functions: Any) -> None:
    """After a graph break, torch.compile would try to compile their frames and those they call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


hide_from_dynamo(Function.__init__, Function.__call__, FusedFunction.backward)
