"""What a table's column is: numbers, categories, an id or a date."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from ray_efttsa.core.errors import InputError, RunWarning
from ray_efttsa.core.layout import Vector
from ray_efttsa.problems.data.dataset import ROLE_NAMES
from ray_efttsa.problems.data.dates import looks_like_date, named_like_date, words_of
from ray_efttsa.problems.data.numbers import MISSING, is_number, parse

MAX_CATEGORIES = 100
_ID_WORDS = {"id", "uuid", "guid"}
_ID_NAMES = {"", "index", "idx", "row", "row number", "row no", "rownames", "no", "nr", "key"}


def named_like_note(name: str) -> bool:
    """Whether the name alone shows an id, a date or a mark such as `split`."""
    words = words_of(name)
    return (
        bool(_ID_WORDS & {*words[:1], *words[-1:]})
        or (" ".join(words) in _ID_NAMES and name.isascii())
        or name.startswith("Unnamed: ")
        or name.lower() in ROLE_NAMES
        or named_like_date(name)
    )


def holds_note(name: str, column: pd.Series) -> bool:
    """Whether the values show a date, a running number, or a text of its own for most rows."""
    if is_numeric(column):
        values = column.to_numpy(float)
        return len(values) >= 10 and (bool((np.diff(values) == 1).all()) or _are_days(values))
    cells = as_text(column)
    sample = [cell for cell in cells[:: max(1, len(cells) // 50)] if cell.lower() not in MISSING]
    if 2 * sum(map(looks_like_date, sample)) > len(sample):
        return True
    if 2 * sum(map(is_number, sample)) >= len(sample):
        return False
    distinct = len(set(cells))
    if distinct > max(5, len(cells) // 2):
        return True
    if distinct > MAX_CATEGORIES:
        message = f"Column {name!r} is left out: it has over {MAX_CATEGORIES} different texts."
        warnings.warn(message, RunWarning, stacklevel=2)
    return distinct > MAX_CATEGORIES


def as_features(name: str, column: pd.Series, decimal: str, categories: bool) -> dict[str, Vector]:
    """The column's numbers or, for text and with `categories`, a 0/1 feature for each value."""
    if is_numeric(column):
        return {name: column.to_numpy(float)}
    codes, cells = pd.factorize(present_text(name, column))
    values = np.array([parse(cell, decimal) for cell in cells])[codes]
    wrong = np.isnan(values)
    if not wrong.any():
        return {name: values}
    numbers = np.array([is_number(cell) for cell in cells])[codes]
    if not categories or 2 * numbers.sum() >= len(codes) or len(cells) > MAX_CATEGORIES:
        first = wrong.argmax()
        mark = f" with the decimal mark {decimal!r}" if numbers[first] else ""
        raise InputError(
            f"Row {column.index[first]}, column {name!r}: {cells[codes[first]][:40]!r} is not a "
            f"number{mark}. Mend it, or leave the column out with --option ignore=COLUMN."
        )
    return {f"{name}={cells[code]}": codes == code for code in np.argsort(cells)}


def present_text(name: str, column: pd.Series) -> Vector:
    """The cells as text, none of them missing."""
    cells = as_text(column)
    marks = {cell for cell in set(cells) if cell.lower() in MISSING}
    if "-" in marks and "+" in cells:
        marks.remove("-")
    if marks:
        first = next(place for place, cell in enumerate(cells) if cell in marks)
        shown = f" ({cells[first]!r})" if cells[first] else ""
        raise InputError(f"Row {column.index[first]}, column {name!r} has a missing value{shown}.")
    return cells


def as_text(column: pd.Series) -> Vector:
    cells: list[Any] = column.to_numpy(object, na_value="").tolist()
    return np.array([str(cell).strip() for cell in cells], object)


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "fiub"


def _are_days(values: Vector) -> bool:
    """Whether all are dates written like 20240131."""
    day = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])\.0")
    return all(day.fullmatch(str(value)) for value in values)
