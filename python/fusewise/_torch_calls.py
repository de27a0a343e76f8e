"""A call of a fused function apart from its operands, and its traces without their values."""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree

from fusewise import _autograd, _core, _guards

OPERAND, CONSTANT, SEQUENCE, MAPPING = range(4)
_NUMBERS = (int, float, complex, torch.SymInt, torch.SymFloat)


def flatten(value: Any, tokens: list[Any], operands: list[Any]) -> None:
    """Tensors and numbers are operands. The tokens describe the rest, in prefix order."""
    if isinstance(value, (torch.Tensor, *_NUMBERS)) and not isinstance(value, bool):
        tokens.append(OPERAND)
        operands.append(value)
    elif isinstance(value, (list, tuple)):
        tokens.extend([SEQUENCE, type(value), len(value)])
        for item in value:
            flatten(item, tokens, operands)
    elif isinstance(value, dict):
        tokens.extend([MAPPING, len(value)])
        for name, item in value.items():
            tokens.append(name)
            flatten(item, tokens, operands)
    else:
        tokens.extend([CONSTANT, value])


def _unflatten(tokens: Iterator[Any], operands: Iterator[Any]) -> Any:
    role = next(tokens)
    if role == SEQUENCE:
        kind, length = next(tokens), next(tokens)
        return getattr(kind, "_make", kind)([_unflatten(tokens, operands) for _ in range(length)])
    if role == MAPPING:
        return {next(tokens): _unflatten(tokens, operands) for _ in range(next(tokens))}
    return next(operands if role == OPERAND else tokens)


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
        args, kwargs, out = _unflatten(iter(self.tokens()), iter(operands))
        return args, kwargs, out

    def count_outputs(self, count: int) -> int:
        """How many of its `count` operands are in `out`. They are the last."""
        out = self.arguments(range(count))[2]
        leaves = [leaf for leaf in _pytree.tree_leaves(out) if leaf is not None]
        if not all(type(leaf) is int for leaf in leaves):
            raise TypeError("fuse: while torch is tracing, out must be made of torch's tensors.")
        return len(leaves)

    def find_guards(self, has_floats: bool) -> _guards.Guards | None:
        # The types of its own containers are no concern of the function's.
        constants = [token for token in self.tokens() if token is not list and token is not tuple]
        if any(isinstance(constant, torch.nn.Module) for constant in constants):
            return None
        return _guards.find_guards(self.fused.__wrapped__, constants, has_floats)


def hint_of(number: Any) -> Any:
    """The present value of a symbolic number, without making torch assume that it stays."""
    if not isinstance(number, torch.SymInt | torch.SymFloat):
        return number
    hint = number.node.hint
    if hint is None:
        raise ValueError("fuse: an extent or an integer depends on data that torch has not seen.")
    return int(hint) if isinstance(number, torch.SymInt) else float(hint)


class Layout(NamedTuple):
    """All that a dense tensor's type has but its shape."""

    dtype: Any
    device: Any
    # From the innermost.
    axes: tuple[int, ...]

    @staticmethod
    def of(dtype: Any, device: Any, strides: Sequence[int]) -> "Layout":
        axes = sorted(range(len(strides)), key=lambda axis: (strides[axis], -axis))
        return Layout(dtype, device, tuple(axes))

    def strides(self, shape: Sequence[Any]) -> list[Any]:
        strides, size = [1] * len(shape), 1
        for axis in self.axes:
            strides[axis] = size
            size = size * torch.sym_max(shape[axis], 1)
        return strides

    def allocator(self, shape: Sequence[Any]) -> Callable[[], Any]:
        return functools.partial(
            torch.empty_strided, shape, self.strides(shape), dtype=self.dtype, device=self.device
        )

    def placeholder(self, shape: Sequence[int]) -> _core.Tensor:
        """A tensor for a trace, which never reads its examples."""
        return _core.wrap(256, shape, self.dtype, self.device, strides=self.strides(shape))


def layout_of(tensor: Any) -> Layout:
    return Layout.of(tensor.dtype, tensor.device, [hint_of(each) for each in tensor.stride()])


def placeholder_of(tensor: Any) -> _core.Tensor:
    with torch._C.DisableTorchFunction():
        return layout_of(tensor).placeholder([hint_of(extent) for extent in tensor.shape])


_DESCRIPTIONS = (
    *(getattr(torch.Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim")),
    *(torch.Tensor.size, torch.Tensor.dim, torch.Tensor.numel),
)


class _Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes what a function does with torch's own operations, such as `self.weight.T`."""

    def __init__(self, run: Callable[..., Any], replace: Callable[[Any], Any]) -> None:
        super().__init__()
        self._run, self._replace = run, replace
        self.steps: list[object] = []
        # Those that the function did not make itself.
        self.outside: list[Any] = []
        self.captured: list[Any] = []
        self._numbers: dict[int, tuple[int, Any]] = {}

    def number(self, tensor: Any, is_new: bool = False) -> int:
        if id(tensor) not in self._numbers:
            self._numbers[id(tensor)] = len(self._numbers), tensor
            if not is_new:
                self.outside.append(tensor)
        return self._numbers[id(tensor)][0]

    def operand(self, tensor: Any) -> Any:
        return self._replace(tensor) if any(tensor is each for each in self.outside) else tensor

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if any(issubclass(kind, _core.Expr) for kind in types):
            return NotImplemented
        if function in _DESCRIPTIONS:
            return function(*args, **kwargs or {})
        given = args, kwargs or {}
        described = _pytree.tree_map_only(torch.Tensor, lambda x: f"#{self.number(x)}", given)
        self.steps.append((function, repr(described)))
        own_args, own_kwargs = _pytree.tree_map_only(torch.Tensor, self.operand, given)
        results = self._run(function, *own_args, **own_kwargs)
        if args and results is own_args[0]:
            return args[0]  # `self.count += 1` must not store a fake tensor.
        _pytree.tree_map_only(torch.Tensor, lambda x: self.number(x, is_new=True), results)
        return results


class Trace:
    """A function's closure for some examples, and what tells it from another."""

    def __init__(self, call: Call, examples: Sequence[Any], watcher: _Watcher) -> None:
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
        self.closure, watcher.captured = _core._record(
            function, *given, out=call.arguments(examples)[2], order=order, precision=precision
        )
        self.program = _autograd.program_of(self.closure)
        numbers = [watcher.number(tensor) for tensor in watcher.captured]
        self.outside = [id(tensor) for tensor in watcher.outside]
        nesting = self.closure.fill(range(len(self.program.core.results)))
        # All that torch's graph holds of it, but for the types of its results.
        self.wiring = (
            watcher.steps,
            numbers,
            len(self.closure.captured()),
            self.closure.updated,
            nesting,
        )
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


def trace_into_graph(
    call: Call, examples: Sequence[Any], replace: Callable[[Any], Any]
) -> tuple[Trace, list[Any]]:
    """Also gives the tensors that it captures. torch's tracer records torch's own operations.

    Those, and the result, have what `replace` gives in place of each tensor from outside.
    """
    watcher = _Watcher(lambda function, /, *args, **kwargs: function(*args, **kwargs), replace)
    trace = Trace(call, examples, watcher)
    return trace, [watcher.operand(tensor) for tensor in watcher.captured]


@functools.cache
def _fake_mode() -> Any:
    return torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)


def _run_aside(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with torch.utils._python_dispatch._disable_current_modes(), _fake_mode():
        return function(*args, **kwargs)


def _fake_like(tensor: Any) -> Any:
    shape, strides = ([hint_of(x) for x in own] for own in (tensor.shape, tensor.stride()))
    return _run_aside(torch.empty_strided, shape, strides, dtype=tensor.dtype, device=tensor.device)


def trace_aside(call: Call, examples: Sequence[Any]) -> Trace:
    """torch's own operations are neither recorded nor run."""
    return Trace(call, examples, _Watcher(_run_aside, _fake_like))
