"""What the user hears during a run when there is no progress bar."""

import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from types import FrameType
from typing import Self

from ray_efttsa.core.errors import RunWarning
from ray_efttsa.core.reports import Status

_PACKAGE = Path(__file__).parents[1]


def warn(text: str) -> None:
    """A RunWarning that points at the caller's own line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, RunWarning, stacklevel=level)


class Display:
    """Silent, but for notable waits."""

    def __init__(self) -> None:
        self._heard: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def wait(self, status: Status) -> None:
        if status.notable and status.text != self._heard:
            self._heard = status.text
            print(status.text, file=sys.stderr, flush=True)

    def advance(self, step: float, metrics: Mapping[str, float], stopping: str | None) -> None:
        self._heard = None
