from collections.abc import Iterator
from contextlib import contextmanager

from fusewise import _core
from fusewise._typing import StreamLike


@contextmanager
def use_stream(stream: StreamLike) -> Iterator[None]:
    """Makes `stream` this thread's current stream on its GPU within a `with` block."""
    gpus = [_core.cuda(index) for index in range(max(_core.cuda_device_count(), 1))]
    previous = [_core.current_stream(gpu) for gpu in gpus]
    _core.set_current_stream(stream)
    try:
        yield
    finally:
        for gpu, old in zip(gpus, previous, strict=True):
            _core.set_current_stream(old, gpu)
