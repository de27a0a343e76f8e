"""A line on the terminal that shows how a long compilation is going."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

import fusewise as fw

_PATIENCE_SECONDS = 2.0
_REFRESH_SECONDS = 0.2
_ERASE_LINE = "\r\x1b[K"


class Progress:
    def __init__(self, stage: str) -> None:
        self.stage = stage
        self._finished = threading.Event()

    def _show(self) -> None:
        start, first = time.monotonic(), fw.cache_stats().misses
        if self._finished.wait(_PATIENCE_SECONDS):
            return
        while not self._finished.is_set():
            kernels, seconds = fw.cache_stats().misses - first, time.monotonic() - start
            line = f"fusewise: {self.stage}, {kernels} kernels compiled, {seconds:.0f} s"
            print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
            self._finished.wait(_REFRESH_SECONDS)
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        if sys.stderr is None or not sys.stderr.isatty():
            yield
            return
        thread = threading.Thread(target=self._show, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._finished.set()
            thread.join()
