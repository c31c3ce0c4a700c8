"""LIBSVM files: `label index:value ...` on each line. Labels may be text."""

import io
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from ray_efttsa.core.errors import InputError
from ray_efttsa.problems.data.dataset import Dataset, Matrix, without_empty_columns

_LINES_AT_ONCE = 2000


class _Line(NamedTuple):
    number: int
    label: str
    pairs: str


def read_libsvm(path: Path, encoding: str) -> Dataset:
    """Rows are numbered by line, and features are named by the index that the file gives them."""
    rows, labels, parts = [], [], []
    with path.open(encoding=encoding) as stream:
        remaining = _lines(stream)
        while lines := list(islice(remaining, _LINES_AT_ONCE)):
            rows += [line.number for line in lines]
            labels += [line.label for line in lines]
            parts.append(_parse(lines))
    if not parts:
        raise InputError("It holds no rows of data.")
    width = max(part.shape[1] for part in parts)
    for part in parts:
        part.resize(part.shape[0], width)
    features, names = without_empty_columns(sparse.vstack(parts, "csr"))
    return Dataset(features, names, np.array(rows), np.array(labels, object))


def _lines(stream: Iterable[str]) -> Iterator[_Line]:
    for number, text in enumerate(stream, start=1):
        if fields := text.partition("#")[0].split(maxsplit=1):
            label = fields[0]
            if ":" in label or "," in label or label.lower() == "nan":
                raise InputError(f"Row {number} must begin with one label, not {label[:40]!r}.")
            yield _Line(number, label, "".join(fields[1:]))


def _parse(lines: list[_Line]) -> Matrix:
    """scikit-learn takes only numeric labels, and does not say which line it refuses."""
    text = "\n".join(f"0 {line.pairs}" for line in lines)
    try:
        return sparse.csr_array(load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)[0])
    except (ValueError, OverflowError) as error:
        if len(lines) > 1:
            for line in lines:
                _parse([line])
        raise InputError(
            f"Row {lines[0].number} is not 'label index:value ...' with rising indices "
            f"({str(error)[:100]})."
        ) from None
