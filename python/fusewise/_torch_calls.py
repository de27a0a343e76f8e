"""A call of a fused function apart from its operands, and its traces without their values."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from fusewise import _autograd, _core, _guards
from fusewise._torch_operands import unflatten
from fusewise._torch_operations import Watcher


class _WeakModule(weakref.ref[Any]):
    """A compiled graph lasts as long as the process, and must not keep a model alive."""


class Call:
    """A fused function, with the tokens of `(args, kwargs, out)`."""

    def __init__(self, fused: Any, tokens: Iterable[Any]) -> None:
        self.fused = fused
        self._tokens = [
            _WeakModule(token) if isinstance(token, torch.nn.Module) else token for token in tokens
        ]

    def tokens(self) -> list[Any]:
        return [token() if type(token) is _WeakModule else token for token in self._tokens]

    def key(self) -> tuple[object, ...]:
        return id(self.fused), *(_guards.key_of(token) or id(token) for token in self.tokens())

    def arguments(self, operands: Iterable[Any]) -> tuple[Sequence[Any], dict[str, Any], Any]:
        args, kwargs, out = unflatten(self.tokens(), operands)
        return args, kwargs, out

    def count_outputs(self, count: int) -> int:
        """How many of its `count` operands are in `out`. They are the last."""
        out = self.arguments(range(count))[2]
        leaves = [leaf for leaf in _pytree.tree_leaves(out) if leaf is not None]
        if not all(type(leaf) is int for leaf in leaves):
            raise TypeError("fuse: while torch is tracing, out must be made of torch's tensors.")
        return len(leaves)

    def find_guards(self, has_floats: bool) -> _guards.Guards | None:
        constants = self.tokens()
        if any(isinstance(constant, torch.nn.Module) for constant in constants):
            return None
        return _guards.find_guards(self.fused.__wrapped__, constants, has_floats)


class Trace:
    """A function's closure for some examples, and what tells it from another."""

    def __init__(self, call: Call, examples: Sequence[Any], watcher: Watcher) -> None:
        count = len(examples) - call.count_outputs(len(examples))
        # Integers are constants of a trace.
        self.positions = [i for i in range(count) if not isinstance(examples[i], int)]
        has_floats = any(isinstance(example, float | complex) for example in examples)
        self._guards = call.find_guards(has_floats)

        def function(*parameters: Any) -> Any:
            operands = list(examples)
            for position, parameter in zip(self.positions, parameters, strict=True):
                operands[position] = parameter
            args, kwargs, _ = call.arguments(operands)
            containers = _containers_in([*args, *kwargs.values()])
            # torch turns `__torch_function__` off while it checks guards.
            with torch._C._EnableTorchFunction(), watcher:
                results = call.fused.__wrapped__(*args, **kwargs)
            if containers != _containers_in([*args, *kwargs.values()]):
                raise TypeError("fuse: the function changes a list or dict among its arguments.")
            return results

        order, precision, _ = call.fused._options
        given = [examples[i] for i in self.positions]
        self.closure, captured, self.aliasing = _core._record(
            function, *given, out=call.arguments(examples)[2], order=order, precision=precision
        )
        self.program = _autograd.program_of(self.closure)
        self.operations, self.integers = watcher.operations, watcher.integers
        # The watcher's numbers for the torch tensors that follow the arguments.
        self.captured = [watcher.number(tensor) for tensor in captured]
        self.outside = [id(tensor) for tensor in watcher.outside.values()]
        nesting = self.closure.fill(range(len(self.program.core.results)))
        others = len(self.closure.captured())
        # All that torch's graph holds of it, but for the integers and the types of the results.
        self.wiring = repr((self.operations, self.captured, others, self.closure.updated, nesting))
        self.key = self.program.core.key()

    def is_current(self) -> bool:
        """Whether tracing again is known to give the same."""
        return (
            self._guards is not None
            and self.closure.is_repeatable
            and _core._guards_hold(self._guards)
        )


def _containers_in(value: Any) -> object:
    if isinstance(value, dict):
        return {name: _containers_in(item) for name, item in value.items()}
    return [*map(_containers_in, value)] if isinstance(value, list | tuple) else id(value)
