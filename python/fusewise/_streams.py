from collections.abc import Iterator
from contextlib import contextmanager

from fusewise import _core
from fusewise._typing import StreamLike


@contextmanager
def use_stream(stream: StreamLike) -> Iterator[None]:
    """Makes `stream` this thread's current stream within a `with` block."""
    previous = _core.current_stream()
    _core.set_current_stream(stream)
    try:
        yield
    finally:
        _core.set_current_stream(previous)
