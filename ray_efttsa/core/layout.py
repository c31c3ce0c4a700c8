"""How the user's x and y (scalars, arrays or dicts of them) lie in one flat vector z."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ray_efttsa.core.errors import InputError

Vector: TypeAlias = NDArray[Any]
Value: TypeAlias = Any  # a scalar, an array, or a dict of values


class Leaf(NamedTuple):
    """One array of a variable: the dict keys that lead to it, its shape and its place in z."""

    path: tuple[Any, ...]
    shape: tuple[int, ...]
    span: slice


class Variable:
    """The place of x, or of y, in z. A missing y has no leaves."""

    def __init__(self, name: str, example: Value, start: int) -> None:
        self.name = name
        self.leaves: list[Leaf] = []
        stop = start
        for path, leaf in _walk(example) if example is not None else ():
            shape = _real_array(leaf, _label(f"{name}0", path)).shape
            self.leaves.append(Leaf(path, shape, slice(stop, stop + math.prod(shape))))
            stop += math.prod(shape)
        self.span = slice(start, stop)
        self.size = stop - start
        self._bare = len(self.leaves) == 1 and not self.leaves[0].path
        self._is_vector = self._bare and len(self.leaves[0].shape) == 1

    def view(self, z: Vector) -> Value:
        """This variable in the user's structure, sharing z's memory."""
        if self._is_vector:
            return z[self.span]
        if not self.leaves:
            return None
        tree: dict[Any, Any] = {}
        for path, shape, span in self.leaves:
            array = z[span].reshape(shape) if shape else z[span.start]
            if not path:
                return array
            branch = tree
            for key in path[:-1]:
                branch = branch.setdefault(key, {})
            branch[path[-1]] = array
        return tree

    def flatten(self, value: Value, label: str, dtype: np.dtype) -> Vector:
        """`value` as one checked vector, which may share its memory."""
        if (
            self._is_vector
            and type(value) is np.ndarray
            and value.dtype is dtype
            and value.shape == self.leaves[0].shape
        ):
            return value
        if not self.leaves:
            if value is not None:
                raise InputError(f"{label} must be None, because the problem has no {self.name}0.")
            return np.empty(0, dtype)
        given = dict(_walk(value))
        if given.keys() != {leaf.path for leaf in self.leaves}:
            found = ", ".join(_label(label, path) for path in given)
            wanted = ", ".join(_label(f"{self.name}0", leaf.path) for leaf in self.leaves)
            raise InputError(f"{label} is not built like {self.name}0: got {found} for {wanted}.")
        parts = []
        for path, shape, _ in self.leaves:
            array = _real_array(given[path], _label(label, path))
            if array.shape != shape:
                raise InputError(
                    f"{_label(label, path)} has shape {array.shape}, "
                    f"but {_label(f'{self.name}0', path)} has shape {shape}."
                )
            parts.append(array.reshape(-1))
        if self._bare:
            return parts[0].astype(dtype, copy=False)
        return np.concatenate(parts, dtype=dtype)

    def describe(self) -> list[Any]:
        return [[[str(key) for key in leaf.path], list(leaf.shape)] for leaf in self.leaves]


class Layout:
    """z = (x, y): float32 if every array given is float32, else float64."""

    def __init__(self, x0: Value, y0: Value) -> None:
        self.x = Variable("x", x0, 0)
        self.y = Variable("y", y0, self.x.size)
        if not self.x.size:
            raise InputError("x0 holds no numbers.")
        self.size = self.x.size + self.y.size
        leaves = [leaf for start in (x0, y0) if start is not None for _, leaf in _walk(start)]
        # A Python number has no precision of its own, so it follows the arrays beside it.
        dtypes = {np.asarray(leaf).dtype for leaf in leaves if type(leaf) not in (int, float)}
        single = dtypes == {np.dtype(np.float32)}
        self.dtype: np.dtype[np.floating] = np.dtype(np.float32 if single else np.float64)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unpickling makes a new dtype object, and `flatten` recognises the usual one by identity.
        self.__dict__.update(state, dtype=np.dtype(state["dtype"].name))

    def split(self, z: Vector) -> tuple[Value, Value]:
        return self.x.view(z), self.y.view(z)

    def join(self, x: Value, y: Value, labels: tuple[str, str] = ("x", "y")) -> Vector:
        return np.concatenate(
            [self.x.flatten(x, labels[0], self.dtype), self.y.flatten(y, labels[1], self.dtype)]
        )

    def describe(self) -> dict[str, Any]:
        return {"dtype": self.dtype.name, "x": self.x.describe(), "y": self.y.describe()}


def _walk(value: Value, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, Mapping):
        for key, branch in value.items():
            yield from _walk(branch, (*path, key))
    else:
        yield path, value


def _label(name: str, path: tuple[Any, ...]) -> str:
    return name + "".join(f"[{key!r}]" for key in path)


def _real_array(value: Any, label: str) -> Vector:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{label} cannot be read as an array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        found = type(value).__name__ if array.dtype == object else f"{array.dtype} values"
        raise InputError(f"{label} must hold real numbers, not {found}.")
    return array
