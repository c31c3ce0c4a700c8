"""Where a command writes when it is not told."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ray_efttsa.core.errors import InputError

RUNS = Path("runs")


@contextmanager
def output_folder(out: Path | None, label: str) -> Iterator[Path]:
    """`out`, or else the next of runs/LABEL-1, runs/LABEL-2, …, which goes again if left empty."""
    if out is not None:
        yield out
        return
    had_runs = RUNS.exists()
    try:
        path = _claim(label)
    except OSError as error:
        raise InputError(f"No folder can be made in {RUNS}: {error.strerror}. See --out.") from None
    try:
        yield path
    finally:
        with suppress(OSError):
            path.rmdir()
            if not had_runs:
                RUNS.rmdir()


def _claim(label: str) -> Path:
    RUNS.mkdir(exist_ok=True)
    ends = [one.name.removeprefix(f"{label}-") for one in RUNS.iterdir()]
    numbers = itertools.count(max((int(end) for end in ends if end.isdecimal()), default=0) + 1)
    while True:
        path = RUNS / f"{label}-{next(numbers)}"
        with suppress(FileExistsError):  # another command was quicker
            path.mkdir()
            return path
