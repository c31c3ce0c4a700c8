"""A long vector in a few numbers."""

import math

import numpy as np

from ray_efttsa.core.layout import Vector

_WIDTH = 127  # a prime, so that the rows of a matrix do not line up


class Sketch:
    """A fixed linear map to at most 127 numbers that keeps norms, in expectation."""

    def __init__(self, span: slice) -> None:
        self._span = span
        rows = (span.stop - span.start) // _WIDTH
        self._signs = np.random.default_rng(0).choice([-1.0, 1.0], rows)
        if rows:  # with this sum, a vector of equal entries keeps its norm too
            self._signs += 1 / math.sqrt(rows) - self._signs.mean()

    def __call__(self, z: Vector) -> Vector:
        part, whole = z[self._span], self._signs.size * _WIDTH
        if not whole:
            return part.astype(float)
        folded: Vector = np.einsum("i,ij->j", self._signs, part[:whole].reshape(-1, _WIDTH))
        folded[: part.size - whole] += part[whole:]
        return folded
