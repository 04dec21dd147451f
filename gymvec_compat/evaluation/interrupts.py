"""Ctrl-C stops an evaluation's episodes, but not the work that keeps the finished ones."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupts:
    #: Whether the next Ctrl-C is ignored. A second one always raises.
    ignores_one = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        """A program's own handler is left in place."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        try:
            signal.signal(signal.SIGINT, self._on_signal)
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _on_signal(self, *_: Any) -> None:
        ignores, self.ignores_one = self.ignores_one, False
        if not ignores:
            raise KeyboardInterrupt
