"""Numbers as people and spreadsheets write them: 1,234.5 or 1.234,5, 12%, $3, (4), −5."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from ray_efttsa.core.errors import InputError

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "?", "-", "--", ".", "<na>"])

_DRESSING = re.compile(r"[$€£¥₹]|^'|(?<=\d)['’\s](?=\d{3}(?!\d))")
_SHAPE = str.maketrans("23456789", "11111111")  # the patterns tell only 0 from other digits
_TRUTH = {"true": 1.0, "false": 0.0}


def _pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})"
    return re.compile(rf"[-+]?(?=[{point}]?\d){whole}([{point}]\d*)?([eE][-+]?\d+)?")


_WITH_POINT = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def parse(cell: str, decimal: str) -> float:
    """The cell's value, or NaN if it is no number with this decimal mark."""
    text, factor = _bare(cell)
    if not _WITH_POINT[decimal].fullmatch(text):
        return _TRUTH.get(text.lower(), np.nan)
    return float(text.replace("," if decimal == "." else ".", "").replace(",", ".")) / factor


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return bool(_possible_marks(cell))


def decimal_mark(cells: Iterable[tuple[int, str]], separator: str) -> str:
    """The mark that most of these (row, cell) pairs prove. 1,234 alone proves nothing."""
    votes, doubtful = dict.fromkeys(_WITH_POINT, 0), None
    for row, cell in cells:
        if "," not in cell and "." not in cell:
            continue
        marks = _possible_marks(cell)
        if len(marks) == 1:
            votes[marks[0]] += 1
        # Only the countries that separate with semicolons would write a thousand as 1.000.
        elif marks and ("," in cell or separator == ";"):
            doubtful = doubtful or (row, cell)
    if doubtful and not any(votes.values()):
        raise InputError(
            f"In row {doubtful[0]}, {doubtful[1]!r} could have decimals or thousands. "
            "Give the decimal mark: --option decimal=. or --option decimal=,"
        )
    return max(votes, key=votes.__getitem__)


def _possible_marks(cell: str) -> tuple[str, ...]:
    """The decimal marks with which the cell is a number."""
    return _marks_of_shape(cell.translate(_SHAPE))


@lru_cache(maxsize=4096)
def _marks_of_shape(shape: str) -> tuple[str, ...]:
    text = _bare(shape)[0]
    return tuple(mark for mark, pattern in _WITH_POINT.items() if pattern.fullmatch(text))


def _bare(cell: str) -> tuple[str, float]:
    """The digits, signs and marks of a cell, and what to divide their value by."""
    text, factor = (
        _DRESSING.sub("", unicodedata.normalize("NFKC", cell).replace("−", "-")).strip(),
        1.0,
    )
    if text.startswith("(") and text.endswith(")"):
        text, factor = text[1:-1].strip(), -1.0
    if text.endswith("%"):
        text, factor = text[:-1].strip(), 100 * factor
    return text, factor
