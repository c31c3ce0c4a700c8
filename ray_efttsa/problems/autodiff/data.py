"""Where a loss gets its batches: rows, a loader, a sampler, or shards that agents load."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ray_efttsa.core.errors import InputError, require_integer
from ray_efttsa.problems.autodiff.loaders import Loader, is_torch_data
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
            column.take(rows, 0) if isinstance(column, np.ndarray) else column[rows].toarray()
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
    """Data that each agent loads by itself: `load(i)` returns `Rows`, a loader or a sampler.

    `sizes[i]` is the number of rows of shard i, which is how much it counts.
    """

    def __init__(self, load: Callable[[int], Sampler], sizes: Sequence[int]) -> None:
        self.load, self.sizes = load, shard_sizes(load, sizes)


class Source:
    """Any of the ways to give one loss its data. `shares` is None if all agents have the same."""

    def __init__(self, name: str, data: Any, place: int, as_numpy: bool) -> None:
        self.name, self._place, self._as_numpy = name, place, as_numpy
        self.loads = isinstance(data, Shards)
        sizes: list[int] | None = None
        if self.loads:
            sizes = data.sizes
        elif isinstance(data, list) and data and all(map(_gives_batches, data)):
            data = [self._sampler(shard, whole=True) for shard in data]
            counted = [isinstance(shard, Rows | Loader) for shard in data]
            if any(counted) and not all(counted):
                raise InputError(f"{name} mixes Rows with samplers: give their sizes with Shards.")
            sizes = [len(shard) for shard in data] if all(counted) else [1] * len(data)
        elif data is None or _gives_batches(data):
            data = _no_batch if data is None else self._sampler(data, whole=False)
        else:
            raise InputError(
                f"{name} must be Rows(array, ...), a torch Dataset or DataLoader, a function "
                "sample(rng), a list with one of those for each agent, or Shards; "
                f"not {type(data).__name__}."
            )
        self.data = data
        self.shares = None if sizes is None else [size / sum(sizes) for size in sizes]

    def _sampler(self, data: Any, whole: bool) -> Any:
        if is_torch_data(data):
            return Loader(self.name, data, self._place, whole, self._as_numpy)
        return data

    def sampler(self, agent: int) -> Sampler:
        if not self.loads:
            sampler = self.data[agent] if self.shares else self.data
            return copy.copy(sampler) if isinstance(sampler, Loader) else sampler
        shard, label = self.data.load(agent), f"Shard {agent} of {self.name}"
        if not _gives_batches(shard):
            found = type(shard).__name__
            raise InputError(f"{label} must be Rows, a DataLoader or a sampler, not {found}.")
        if isinstance(shard, Rows) and len(shard) != (size := self.data.sizes[agent]):
            raise InputError(f"{label} has {len(shard)} rows, but sizes says {size}.")
        return self._sampler(shard, whole=True)


def is_repeatable(sampler: Sampler) -> bool:
    """Whether its batches follow from `rng` and a loader's place. A function may keep a state."""
    return type(sampler) in (Rows, Loader) or sampler is _no_batch


def _gives_batches(data: Any) -> bool:
    return callable(data) or is_torch_data(data)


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
