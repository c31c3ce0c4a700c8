"""Where a loss gets its batches: rows in memory, a sampler, or shards that agents load."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ray_efttsa.core.errors import InputError, require_integer
from ray_efttsa.problems.rows import even_slices, read_only, shard_sizes, sparse_rows

Sampler: TypeAlias = Callable[[np.random.Generator], Any]


class Rows:
    """Arrays with a row for each example. A batch is a tuple of them, or the only one.

    Args:
        columns: NumPy, torch or JAX arrays, or SciPy sparse matrices (their batches are dense).
        batch: rows drawn, with replacement. With None, or as many as there are, all are used.

    >>> features, labels = Rows(np.eye(5), np.arange(5), batch=2)(np.random.default_rng(0))
    >>> features.shape, labels.shape
    ((2, 5), (2,))
    """

    def __init__(self, *columns: Any, batch: int | None = 64) -> None:
        self.columns = [_column(index, column) for index, column in enumerate(columns)]
        lengths = [column.shape[0] for column in self.columns]
        if len(set(lengths)) != 1 or not lengths[0]:
            raise InputError(f"Rows needs arrays of one length, not empty; got lengths {lengths}.")
        self.batch = None if batch is None else require_integer("batch", batch, 1)

    def __len__(self) -> int:
        return self.columns[0].shape[0]

    def __call__(self, rng: np.random.Generator) -> Any:
        size = len(self)
        whole = self.batch is None or self.batch >= size
        rows = np.arange(size) if whole else rng.integers(size, size=self.batch)
        batch = tuple(
            column[rows] if isinstance(column, np.ndarray) else column[rows].toarray()
            for column in self.columns
        )
        return batch if len(batch) > 1 else batch[0]

    def split(self, shards: int) -> list["Rows"]:
        """Consecutive shards of nearly equal size, one for each agent."""
        return [
            Rows(*[column[rows] for column in self.columns], batch=self.batch)
            for rows in even_slices(len(self), shards)
        ]


class Shards:
    """Data that each agent loads by itself: `load(i)` returns `Rows` or a sampler.

    `sizes[i]` is the number of rows of shard i, which is how much it counts.
    """

    def __init__(self, load: Callable[[int], Sampler], sizes: Sequence[int]) -> None:
        self.load, self.sizes = load, shard_sizes(load, sizes)


class Source:
    """Any of the ways to give one loss its data. `shares` is None if all agents have the same."""

    def __init__(self, name: str, data: Any) -> None:
        self.name, self.data = name, data
        self.loads = isinstance(data, Shards)
        sizes: list[int] | None = None
        if self.loads:
            sizes = data.sizes
        elif isinstance(data, list) and data and all(map(callable, data)):
            counted = [isinstance(shard, Rows) for shard in data]
            if any(counted) and not all(counted):
                raise InputError(f"{name} mixes Rows with samplers: give their sizes with Shards.")
            sizes = [len(shard) for shard in data] if all(counted) else [1] * len(data)
        elif not (data is None or callable(data)):
            raise InputError(
                f"{name} must be Rows(array, ...), a function sample(rng), a list with one of "
                f"those for each agent, or Shards; not {type(data).__name__}."
            )
        self.shares = None if sizes is None else [size / sum(sizes) for size in sizes]

    def sampler(self, agent: int) -> Sampler:
        if self.shares is None:
            return _no_batch if self.data is None else self.data
        if not self.loads:
            return self.data[agent]
        shard, label = self.data.load(agent), f"Shard {agent} of {self.name}"
        if not callable(shard):
            raise InputError(f"{label} must be Rows or a sampler, not {type(shard).__name__}.")
        if isinstance(shard, Rows) and len(shard) != (size := self.data.sizes[agent]):
            raise InputError(f"{label} has {len(shard)} rows, but sizes says {size}.")
        return shard


def _no_batch(rng: np.random.Generator) -> None:
    return None


def _column(index: int, column: Any) -> Any:
    label = f"Array {index} of Rows"
    array = sparse_rows(column, column.dtype) if hasattr(column, "tocsr") else _dense(label, column)
    if len(missing := (array != array).nonzero()[0]):  # np.isnan takes no sparse matrix
        raise InputError(f"{label} has a NaN in row {missing[0]}. Fill or drop missing values.")
    return array


def _dense(label: str, column: Any) -> Any:
    column = column.detach().cpu() if hasattr(column, "detach") else column
    with contextlib.suppress(ValueError):  # parts of unequal shape, as in a torch Dataset
        array = np.asarray(column, order="C")
        if array.dtype.kind in "fiub" and array.ndim:
            return read_only(array)
    raise InputError(
        f"{label} must hold a row of numbers for each example, as in Rows(features, labels)."
    )
