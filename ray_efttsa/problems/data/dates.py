"""Dates: telling them from features, and putting rows in their order."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ray_efttsa.core.errors import InputError
from ray_efttsa.core.layout import Vector
from ray_efttsa.problems.data.dataset import Dataset

_DATE_WORDS = {"date", "dates", "datetime", "timestamp", "datum", "fecha"}
PERIOD_NAMES = {"time", "day", "week", "month", "quarter", "year", "period"}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"([a-z]{3,9},? )?"  # a weekday
    r"(\d{4}([-/.])\d\d?\3\d\d?(?!\d)|\d\d?([-/.])\d\d?\4(\d{4}|\d\d)(?!\d)|\d{4}[-/](\d\d|q\d)$"
    r"|(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?$"  # 20240131 or 202401
    rf"|\d\d?/\d{{4}}$|\d\d?:\d\d|\d\d?\w{{0,2}}[-. ]+{_MONTH}[-, ]+\d\d|{_MONTH}[- ]\d\d?)",
    re.IGNORECASE,
)


def words_of(name: str) -> list[str]:
    """Of customerID, customer_id or Customer ID alike."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def named_like_date(name: str) -> bool:
    words = words_of(name)
    return bool(_DATE_WORDS & {*words[:1], *words[-1:]})


def looks_like_date(cell: str) -> bool:
    return _DATE.match(cell) is not None


def time_order(data: Dataset) -> Vector:
    """The rows' positions from first date to last; the file's order if it has no dates."""
    for name, values in data.notes.items():
        cells = pd.Series(values).astype(str)
        counts_periods = name.lower() in PERIOD_NAMES and cells.is_unique
        if (
            named_like_date(name)
            or looks_like_date(cells.iloc[0].removesuffix(".0"))
            or counts_periods
        ):
            return _order(name, cells, data.rows)
    return np.arange(len(data.rows))


def _order(name: str, cells: pd.Series, rows: Vector) -> Vector:
    """01/02/2024 has two readings. Only the order matters, so they need only agree on that."""
    readings = _readings(cells)
    whole = [times for times in readings if times.notna().all()]
    if not whole:
        first = min(readings, key=lambda times: times.isna().sum()).isna().argmax()
        raise InputError(
            f"Row {rows[first]}, column {name!r}: {cells.iloc[first]!r} is no date like the rest."
        )
    sorted_already = [t for t in whole if t.is_monotonic_increasing or t.is_monotonic_decreasing]
    times, *others = sorted_already or whole
    if times.duplicated().any():
        first = times.duplicated().argmax()
        raise InputError(f"Row {rows[first]} repeats the date {cells.iloc[first]!r}.")
    order = times.argsort().to_numpy()
    if any((other.argsort().to_numpy() != order).any() for other in others):
        raise InputError(
            f"The dates in column {name!r}, such as {cells.iloc[0]!r}, could have the day or the "
            "month first. Sort the rows, or write dates as 2024-01-31."
        )
    return order


def _readings(cells: pd.Series) -> list[pd.Series]:
    serial = pd.to_numeric(cells, errors="coerce")
    if pd.notna(serial.iloc[0]):
        return [serial]
    readings = []
    for day_first in (False, True):
        with warnings.catch_warnings(action="ignore"):  # pandas remarks on the order it prefers
            form = guess_datetime_format(cells.iloc[0], dayfirst=day_first) or "mixed"
        if re.match(r"\d{4}-\d\d-\d\d", cells.iloc[0]):
            form = "ISO8601"
        if not form.startswith("%Y") or not day_first:  # nobody writes year, day, month
            readings.append(
                pd.to_datetime(cells, format=form, dayfirst=day_first, errors="coerce", utc=True)
            )
    return readings
