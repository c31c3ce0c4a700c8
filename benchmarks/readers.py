"""Each file reader beside the bare library call that it builds on: python -m benchmarks.readers"""

import tempfile
from functools import partial
from pathlib import Path
from time import process_time
from timeit import repeat

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from ray_efttsa.problems.data import DataFile

SHAPES = (500, 20), (300_000, 30), (200, 10_000)


def frame_of(features, labels):
    return pd.DataFrame(features).add_prefix("f").assign(label=labels)


def clean_csv(path, features, labels):
    frame_of(features, labels).to_csv(path, index=False)
    return partial(pd.read_csv, path)


def spreadsheet_csv(path, features, labels):
    """A title, semicolons, decimal commas, dates, ids and a column of categories."""
    rows = np.arange(len(labels))
    frame = frame_of(features, np.array(["ham", "spam"])[labels]).assign(
        id=rows,
        date=pd.to_datetime(rows % 9000, unit="D").strftime("%d.%m.%Y"),
        region=np.array(["north", "east", "west"])[rows % 3],
    )
    table = frame.to_csv(index=False, sep=";", decimal=",")
    path.write_text(f"Samples\n\n{table}", encoding="utf-8-sig")
    return partial(pd.read_csv, path, sep=";", decimal=",", skiprows=2)


def libsvm(path, features, labels):
    dump_svmlight_file(sparse.csr_array(features * (features > 1)), labels, str(path))
    return partial(load_svmlight_file, path)


def npz(path, features, labels):
    np.savez(path, X=features, y=labels)
    return lambda: dict(np.load(path))


def milliseconds(work):
    return 1e3 * min(repeat(work, timer=process_time, number=1, repeat=3))


def main():
    print(f"CPU ms, ours and the library's, for rows × columns of {SHAPES}")
    for write, suffix in (
        (clean_csv, "csv"),
        (spreadsheet_csv, "csv"),
        (libsvm, "svm"),
        (npz, "npz"),
    ):
        cells = []
        for rows, columns in SHAPES:
            rng = np.random.default_rng(0)
            features, labels = rng.normal(size=(rows, columns)).round(5), rng.integers(2, size=rows)
            with tempfile.TemporaryDirectory() as scratch:
                bare = write(path := Path(scratch, f"rows.{suffix}"), features, labels)
                cells.append(
                    f"{milliseconds(DataFile(path).read):,.0f} ({milliseconds(bare):,.0f})"
                )
        print(f"| {write.__name__} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
