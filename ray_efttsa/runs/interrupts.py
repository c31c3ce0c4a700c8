"""Holds back Ctrl-C and SIGTERM while a run stops and saves."""

import os
import signal
import threading
from types import FrameType
from typing import Any, Self

GRACE_SECONDS = 25.0  # Kubernetes kills 30 s after SIGTERM


class Interrupts:
    """Once `patient`, the first signal is only noted. A second, or a wait too long, acts at once.

    Python lets only the main thread handle signals, so elsewhere this does nothing.
    """

    def __init__(self) -> None:
        self.patient = self.delivered = False
        self.received: int | None = None
        self._previous: dict[int, Any] = {}
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._timer:
            self._timer.cancel()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        first, self.received = self.received is None, number
        if not (first and self.patient):
            self.delivered = False
            self.deliver(frame)
            return
        self._timer = threading.Timer(GRACE_SECONDS, os.kill, (os.getpid(), number))
        self._timer.daemon = True
        self._timer.start()

    def deliver(self, frame: FrameType | None = None) -> None:
        """Does what the signal would have done, but ends by an exception, so that Ray stops too."""
        if self.received is None or self.delivered:
            return
        self.delivered = True
        handler = self._previous[self.received]
        if not callable(handler):
            raise SystemExit(128 + self.received)
        handler(self.received, frame)
