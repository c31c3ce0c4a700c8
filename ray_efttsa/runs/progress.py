"""The live progress bar."""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from itertools import islice
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from ray_efttsa.core.reports import Status
from ray_efttsa.runs.display import Display
from ray_efttsa.runs.wording import number


class ProgressBar(Display):
    """Drawn on a terminal's stderr or in a notebook with ipywidgets, and erased at the end."""

    def __init__(self, name: str, steps: int) -> None:
        super().__init__()
        self._step = 0.0
        console = Console(stderr=True)
        drawable = find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
        self._progress = Progress(
            TextColumn("{task.description}", style="bold", markup=False),
            BarColumn(24),
            TextColumn("{task.completed:,.0f}/{task.total:,.0f}"),
            TimeRemainingColumn(compact=True),
            TextColumn("{task.fields[note]}", style="dim", markup=False),
            console=console,
            transient=True,
            refresh_per_second=5,
            redirect_stdout=sys.stdout.isatty(),
            disable=not drawable,
        )
        self._task = self._progress.add_task(name, total=steps, note="starting")

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def wait(self, status: Status) -> None:
        super().wait(status)
        self._progress.update(self._task, note=status.text)

    def advance(self, step: float, metrics: Mapping[str, float], stopping: str | None) -> None:
        if stopping:
            self._progress.update(self._task, completed=step, note=f"stopping: {stopping}")
        elif step != self._step:  # else the reason for a wait stays up
            note = number(dict(islice(metrics.items(), 1)))
            self._progress.update(self._task, completed=step, note=note)
        self._step = step
