"""Guards of our own among those of the frame that torch.compile is compiling."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def _guards_of_frame() -> Any:
    context = torch._guards.TracingContext.try_get()
    return None if context is None else context.guards_context


def once_for_each_compilation(key: Hashable, make: Callable[[], T]) -> T:
    """Outside torch.compile it makes one each time."""
    if (guards := _guards_of_frame()) is None:
        return make()
    made: dict[Hashable, T] = vars(guards).setdefault("fusewise_objects", {})
    if key not in made:
        made[key] = make()
    return made[key]


def add_guard(holds: Callable[[tuple[int, ...]], bool], integers: Sequence[Any], name: str) -> None:
    """The frame is compiled again unless `holds`, given the values of these symbolic integers."""
    if (guards := _guards_of_frame()) is None:
        return
    from torch._dynamo.guards import _get_closure_vars
    from torch._dynamo.source import GlobalStateSource

    formulas = [integer.node.expr for integer in integers]
    symbols = list({symbol for formula in formulas for symbol in formula.free_symbols})
    sources = integers[0].node.shape_env.var_to_sources if integers else {}

    @functools.lru_cache(maxsize=1024)
    def values_of(*given: int) -> tuple[int, ...]:
        known = dict(zip(symbols, given, strict=True))
        return tuple(int(formula.subs(known)) for formula in formulas)

    def build(builder: Any, _guard: Any) -> None:
        reads = [next(x.name for x in sources[own] if not x.is_ephemeral()) for own in symbols]
        builder.add_python_lambda_leaf_guard_to_root(
            [f"___fusewise({', '.join(reads)})"],
            [f"the fused {name} reads what it did, and its results have the guessed shapes"],
            {**_get_closure_vars(), "___fusewise": lambda *given: holds(values_of(*given))},
        )

    guards.dynamo_guards.add(GlobalStateSource().make_guard(build))


def _overlaps(*tensors: Any) -> tuple[tuple[int, int], ...]:
    """For each, the first that has its storage, and its distance from that one."""
    firsts: dict[int, tuple[int, int]] = {}
    found = []
    for position, tensor in enumerate(tensors):
        offset = tensor.storage_offset() * tensor.element_size()
        first, start = firsts.setdefault(tensor.untyped_storage()._cdata, (position, offset))
        found.append((first, offset - start))
    return tuple(found)


def guard_overlaps() -> None:
    """The frame is compiled again if its tensors come to share memory in another way."""
    if (guards := _guards_of_frame()) is None:
        return
    from torch._dynamo.guards import _get_closure_vars
    from torch._dynamo.source import GlobalStateSource

    tracked = torch._guards.TracingContext.get().fake_mode.shape_env.tracked_fakes or []

    def build(builder: Any, _guard: Any) -> None:
        inputs = {
            each.source.name: builder.get(each.source)
            for each in tracked
            if isinstance(each.fake, torch.Tensor) and not each.source.is_ephemeral()
        }
        tensors = {name: x for name, x in inputs.items() if torch._C._has_storage(x)}
        expected = _overlaps(*tensors.values())
        builder.add_python_lambda_leaf_guard_to_root(
            [f"___fusewise({', '.join(tensors)})"],
            ["the tensors of a fused function that takes gradients overlap as they did"],
            {**_get_closure_vars(), "___fusewise": lambda *given: _overlaps(*given) == expected},
        )

    once_for_each_compilation(
        "overlaps", lambda: guards.dynamo_guards.add(GlobalStateSource().make_guard(build))
    )
