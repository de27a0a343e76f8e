"""Each contender turns a problem into a call. All read the same memory, without a copy."""

import ast
import functools
import importlib.util
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import dialects
import fusewise as fw
from workloads import Problem

Call = Callable[[], Any]


@dataclass
class Task:
    problem: Problem
    # Tensors to write, or None if each call allocates its results.
    outputs: tuple[Any, ...] | None
    precision: str

    def arguments(self, convert: Callable[[Any], Any]) -> tuple[list[Any], Any]:
        """The inputs and the formula's `out`, in a library's own type."""
        inputs = [convert(tensor) for tensor in self.problem.inputs]
        if self.outputs is None:
            return inputs, None
        outputs = tuple(map(convert, self.outputs))
        return inputs, outputs if len(outputs) > 1 else outputs[0]


def to_numpy(tensor: Any) -> Any:
    return np.asarray(fw.asarray(tensor))


def fusewise(task: Task) -> Call:
    formula = functools.partial(task.problem.formula, dialects.fusewise_dialect())
    fused = fw.fuse(formula, precision=task.precision)
    inputs, out = task.arguments(fw.asarray)
    return lambda: fused(*inputs, out=out)


def eager(task: Task) -> Call:
    dialect = dialects.torch_dialect()
    inputs, out = task.arguments(lambda tensor: tensor)
    return lambda: task.problem.formula(dialect, *inputs, out=out)


def compiled(task: Task, mode: str = "default") -> Call:
    dialect, formula = dialects.torch_dialect(), task.problem.formula
    inputs, out = task.arguments(lambda tensor: tensor)

    def call(out: Any, *inputs: Any) -> Any:
        return formula(dialect, *inputs, out=out)

    optimise = torch.compile(mode=mode, fullgraph=True, dynamic=False)
    return functools.partial(optimise(call), out, *inputs)


def autotuned(task: Task) -> Call:
    # CUDA graphs would add a copy of every input.
    return compiled(task, "max-autotune-no-cudagraphs")


def jax(task: Task) -> Call:
    import jax

    if task.outputs is not None:
        raise NotImplementedError("JAX cannot write to a given array.")
    jitted = jax.jit(functools.partial(task.problem.formula, dialects.jax_dialect()))
    return functools.partial(jitted, *map(jax.dlpack.from_dlpack, task.problem.inputs))


def numpy(task: Task) -> Call:
    dialect = dialects.numpy_dialect()
    inputs, out = task.arguments(to_numpy)
    return lambda: task.problem.formula(dialect, *inputs, out=out)


def numexpr(task: Task) -> Call:
    import numexpr

    if not task.problem.numexpr:
        raise NotImplementedError("numexpr has no such dtypes or views.")
    inputs, out = task.arguments(to_numpy)
    outputs = [None] * len(task.problem.numexpr) if out is None else as_tuple(out)
    names: dict[str, Any] = dict(zip("abcdefgh", inputs, strict=False))
    # A literal would make it compute in float64.
    names |= {name: np.float32(value) for name, value in task.problem.constants.items()}

    def call() -> Any:
        known = dict(names)
        for index, (text, output) in enumerate(zip(task.problem.numexpr, outputs, strict=True)):
            known[f"y{index}"] = numexpr.evaluate(text, known, out=output, casting="unsafe")
        return tuple(known[f"y{index}"] for index in range(len(outputs)))

    return call


def numba(task: Task) -> Call:
    """The formula as it is written, which Numba turns into parallel loops if it can."""
    import numba

    function = inspect.unwrap(task.problem.formula)
    # It calls only functions that it has compiled.
    names = {
        name: numba.njit(inline="always")(value) if inspect.isfunction(value) else value
        for name, value in function.__globals__.items()
    }
    # A module cannot be an argument, so the first one becomes a global.
    (definition,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list.clear()
    names[definition.args.args.pop(0).arg] = dialects.numba_dialect()
    exec(ast.unparse(definition), names)
    jitted = numba.njit(parallel=True)(names[definition.name])
    call = functools.partial(jitted, *task.arguments(to_numpy)[0])
    try:
        call()
    except Exception as error:  # It refuses in many ways.
        raise NotImplementedError("Numba cannot compile this formula.") from error
    return call


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


CONTENDERS: dict[str, Callable[[Task], Call]] = {
    "fusewise": fusewise,
    "eager": eager,
    "compile": compiled,
    "autotune": autotuned,
    "jax": jax,
    "numpy": numpy,
    "numexpr": numexpr,
    "numba": numba,
}


def installed_peers(device: str) -> list[str]:
    optional = "jax" if device == "cuda" else "numexpr"
    peers = ["eager", "compile", "autotune" if device == "cuda" else "numpy"]
    return [*peers, optional] if importlib.util.find_spec(optional) else peers
