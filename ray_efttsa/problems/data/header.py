"""What the top of a table says about it: the separator, the header and where the data begins."""

import csv
import re
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from ray_efttsa.core.errors import InputError
from ray_efttsa.problems.data.dataset import LABEL_NAMES, DataFile
from ray_efttsa.problems.data.numbers import is_number

_SAMPLE_CHARACTERS = 2**18
_SAMPLE_LINES = 20  # at least, however wide they are
MAX_COLUMNS = 100_000

Row = tuple[int, list[str]]  # its number, as a spreadsheet shows it, and its cells


class Header(NamedTuple):
    separator: str
    names: list[str]
    """One per column; empty where the header is."""
    rows_above_data: int
    sample: list[Row]
    """The first rows of data."""


def find_header(file: DataFile) -> Header:
    """Title rows and empty rows are passed over. Without a header, columns are named 1, 2, ..."""
    with Path(file.path).open(encoding=file.encoding, newline="") as stream:
        lines = stream.readlines(_SAMPLE_CHARACTERS)
        lines += [stream.readline() for _ in range(_SAMPLE_LINES - len(lines))]
    separator, rows = _split(lines)
    width = max(len(cells) for _, cells in rows)
    if width > MAX_COLUMNS:
        raise InputError(f"It has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    full = Counter(_filled(cells) for _, cells in rows[len(rows) // 2 :]).most_common(1)[0][0]
    while len(rows) > 1 and _is_title(rows[0][1], rows[1][1], full):
        del rows[0]
    number, first = rows[0]
    if len(rows) > 1 and not _is_header(first, [cells for _, cells in rows[1:]], file.target):
        return Header(separator, [str(column + 1) for column in range(width)], number - 1, rows)
    if len(rows) == 1:
        raise InputError("It needs at least two rows.")
    if _repeats(first) and _is_second_header(rows[1][1], [cells for _, cells in rows[3:23]]):
        rows = _with_joined_header(rows)
        number, first = rows[0]
    if _is_second_header(rows[1][1], [cells for _, cells in rows[2:22]]):
        raise InputError(
            f"Row {rows[1][0]} has no numbers, unlike those below. If it belongs to the header, "
            "as units do, delete it."
        )
    if all(len(cells) == len(first) + 1 and cells[-1] for _, cells in rows[1:]):
        first = ["", *first]  # R writes no header above its row names
    names = [" ".join(name.split()) for name in first] + [""] * (width - len(first))
    for name, count in _repeats(names):
        raise InputError(f"The header, row {number}, has {count} columns named {name!r}.")
    return Header(separator, names, number, rows[1:])


def _repeats(names: list[str]) -> list[tuple[str, int]]:
    """The commonest name and its count, if that is more than one."""
    return [pair for pair in Counter(filter(None, names)).most_common(1) if pair[1] > 1]


def _with_joined_header(rows: list[Row]) -> list[Row]:
    """Close above AAPL is "Close AAPL". pandas gives the index's name a third row."""
    (_, upper), (number, lower), *data = rows
    names = [" ".join(pair).strip() for pair in zip_longest(upper, lower, fillvalue="")]
    third = data[0][1]
    if _filled(third) == 1 and not re.match(r"\W*\d", "".join(third)):
        number, _ = data.pop(0)
        names = [own or name for own, name in zip_longest(third, names, fillvalue="")]
    return [(number, names), *data]


def _split(lines: list[str]) -> tuple[str, list[Row]]:
    """The separator that cuts the most rows alike. Commas come last: they may be decimal marks."""
    best, found = 0.0, None
    for separator in "\t;|,":
        try:
            parsed = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue  # a cell without end: not this separator
        rows = [
            (number, [cell.strip() for cell in cells])
            for number, cells in enumerate(parsed, start=1)
            if any(map(str.strip, cells))
        ]
        widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
        agreement = min(0.6, max(widths.values(), default=0) / max(1, len(rows)))
        if agreement > max(best, 0.2):
            best, found = agreement, (separator, rows)
    if found is None:
        raise InputError("No columns were found. Separate them by commas, semicolons or tabs.")
    return found


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_title(cells: list[str], below: list[str], full: int) -> bool:
    """A row that is mostly empty, or that has gaps and stands above a fuller row of words."""
    filled = _filled(cells)
    if filled <= max(1, full // 2) and filled < full:
        return not (filled == full - 1 and not cells[0] and any(map(is_number, below)))
    if cells[0].startswith("#") and not any(map(is_number, below)):
        return True
    return filled < _filled(below) and not any(map(is_number, below))


def _is_second_header(cells: list[str], below: list[list[str]]) -> bool:
    begins_like_number = any(re.match(r"\W*\d", cell) for cell in cells)  # dates do too
    columns = zip(*below, strict=False)
    return not begins_like_number and any(all(map(is_number, column)) for column in columns)


def _is_header(cells: list[str], below: list[list[str]], target: str | None) -> bool:
    words = [cell for cell in cells if cell and not is_number(cell)]
    if len(words) == _filled(cells):
        return True
    if any(word == target or word.lower() in (*LABEL_NAMES, "date") for word in words):
        return True
    numbers = [cell for cell in cells if is_number(cell)]
    counts_up = numbers[:-1] == [str(count) for count in range(len(numbers) - 1)]
    if counts_up and len(numbers) > 3:  # pandas names columns 0, 1, 2, ...
        return True
    # A word above a column of numbers or dates is its name.
    return any(
        re.match(r"[^\W\d]", cell)
        and all(re.match(r"\W?\d", row[column]) for row in below[:20] if column < len(row))
        for column, cell in enumerate(cells)
    )
