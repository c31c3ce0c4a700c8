"""LIBSVM files: `label index:value ...` on each line. Labels may be text."""

import io
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from ray_efttsa.core.errors import InputError
from ray_efttsa.problems.data.dataset import Dataset, Matrix, without_empty_columns


def read_libsvm(path: Path) -> Dataset:
    """Rows are numbered by line, and features are named by the index that the file gives them."""
    rows, labels, lines = [], [], []
    with path.open(encoding="utf-8-sig") as stream:
        for row, line in enumerate(stream, start=1):
            fields = line.partition("#")[0].split(maxsplit=1)
            if not fields:
                continue
            label, *pairs = fields
            if ":" in label or "," in label or label.lower() == "nan":
                raise InputError(f"Row {row} must begin with one label, not {label[:40]!r}.")
            rows.append(row)
            labels.append(label)
            lines.append(" ".join(["0", *pairs]).encode())  # scikit-learn takes only numeric labels
    if not rows:
        raise InputError("It holds no rows of data.")
    try:
        features = _parse(lines)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"Row {rows[_first_fault(lines)]} is not 'label index:value ...' with rising "
            f"indices ({str(error)[:100]})."
        ) from None
    features, names = without_empty_columns(features)
    return Dataset(features, names, np.array(rows), np.array(labels, object))


def _parse(lines: list[bytes]) -> Matrix:
    return sparse.csr_array(load_svmlight_file(io.BytesIO(b"\n".join(lines)), zero_based=True)[0])


def _first_fault(lines: list[bytes]) -> int:
    """scikit-learn does not say which line it refused, so find it by halving."""
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            _parse(lines[low:middle])
            low = middle
        except (ValueError, OverflowError):
            high = middle
    return low
