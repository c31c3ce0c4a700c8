"""The one door for data files: pick the reader, then check what it found."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ray_efttsa.core.errors import InputError
from ray_efttsa.problems.data.dataset import (
    MAX_BYTES,
    MAX_MAGNITUDE,
    DataFile,
    Dataset,
    chosen,
    is_sparse,
    names_in,
)

_PACKED = (".gz", ".bz2", ".xz", ".zip", ".zst")
_FOREIGN = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".npy", ".pkl", ".h5", ".mat", ".arff")
_LIBSVM_LINE = re.compile(r"^[^\s#;]+([ \t]+\w+:[^\s:,;]+)+[ \t]*(#.*)?$", re.MULTILINE)


def read(file: DataFile, *, labelled: bool) -> Dataset:
    """Every message about the file's content begins with the file's name."""
    path = Path(file.path)
    if not path.is_file():
        raise InputError(f"There is no data file {str(path)!r}.")
    try:
        return _checked(_read(replace(file, path=path), path, labelled))
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {file.encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
            "encoding, such as --option encoding=cp1252 for Excel's in western countries."
        ) from None
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror or error}.") from None
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


def _read(file: DataFile, path: Path, labelled: bool) -> Dataset:
    suffix, size = path.suffix.lower(), path.stat().st_size
    if suffix in _PACKED + _FOREIGN:
        remedy = "Unpack it" if suffix in _PACKED else "Save it as one of those"
        raise InputError(f"Data is read from CSV, TSV, LIBSVM and NPZ files. {remedy} first.")
    if size > MAX_BYTES:
        raise InputError(f"It has {size:,} bytes, and the limit is {MAX_BYTES:,}.")
    if not labelled and file.target is not None:
        raise InputError("This task has no labels, so it takes no --target.")
    if suffix == ".npz":
        from ray_efttsa.problems.data.npz import read_npz

        return _narrowed(read_npz(path, file.target, labelled), file)
    file = replace(file, encoding=_encoding(path, file.encoding or "utf-8"))
    if suffix in (".libsvm", ".svm", ".svmlight") or (
        suffix not in (".csv", ".tsv") and _looks_like_libsvm(path, file.encoding)
    ):
        from ray_efttsa.problems.data.libsvm import read_libsvm

        if file.target is not None:
            raise InputError("A LIBSVM line begins with its label, so it takes no --target.")
        return _narrowed(read_libsvm(path, file.encoding), file)
    from ray_efttsa.problems.data.table import read_table

    return read_table(file, labelled)


def _encoding(path: Path, given: str) -> str:
    """A byte-order mark outranks the option."""
    try:
        "".encode(given)
    except LookupError:
        raise InputError(f"There is no encoding {given!r}.") from None
    with path.open("rb") as stream:
        marked = json.detect_encoding(stream.read(4))
    return given if marked == "utf-8" else marked


def _looks_like_libsvm(path: Path, encoding: str) -> bool:
    with path.open(encoding=encoding) as stream:
        whole_words = stream.read(2**16).rsplit(maxsplit=1)[:1]
    return any(map(_LIBSVM_LINE.search, whole_words))


def _narrowed(data: Dataset, file: DataFile) -> Dataset:
    if not (file.features or file.ignore):
        return data
    names = [str(name) for name in data.names]
    kept = np.isin(names, chosen(names, file, data.notes))
    aside = {} if is_sparse(data.features) else dict(zip(names, data.features.T, strict=True))
    notes = {name: aside[name] for name in aside.keys() & set(names_in(file.ignore))}
    notes = {**data.notes, **dict(sorted(notes.items()))}
    features = data.features if kept.all() else data.features[:, np.flatnonzero(kept)]
    return replace(data, features=features, names=data.names[kept], notes=notes)


def _checked(data: Dataset) -> Dataset:
    rows, columns = data.features.shape
    if not rows or not columns:
        raise InputError(f"It holds no {'features' if rows else 'rows of data'}.")
    sparse = is_sparse(data.features)
    values = data.features.data if sparse else data.features
    # A NaN fails both comparisons.
    if (
        values.size
        and not -MAX_MAGNITUDE < float(values.min()) <= float(values.max()) < MAX_MAGNITUDE
    ):
        first = np.flatnonzero(~(np.abs(values) < np.float64(MAX_MAGNITUDE)))[0]
        row, column = divmod(first, columns)
        if sparse:
            row = np.searchsorted(data.features.indptr, first, "right") - 1
            column = data.features.indices[first]
        value = float(values.flat[first])
        fault = "a missing value" if np.isnan(value) else f"{value}, past ±{MAX_MAGNITUDE:g}"
        raise InputError(f"Row {data.rows[row]}, column {str(data.names[column])!r} has {fault}.")
    return data
