"""The running weighted average of iterates."""

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State

_BLOCK = 1 << 15


class Average:
    """Σ wₖ·zₖ / Σ wₖ over k < T, summed in float64 whatever the dtype of z.

    Within a round of K local steps, the agents' mean is taken to move straight from the round's
    first point to its last, so each of the two gets part of the round's weight.
    """

    def __init__(self, size: int) -> None:
        self.total = np.zeros(size)
        self.weight = 0.0
        self._carried = 0.0  # weight that belongs to the next point

    def add(self, point: Vector, weight: float, local_steps: int) -> None:
        ahead = weight * (local_steps - 1) / (2 * local_steps)
        weight, self._carried = weight - ahead + self._carried, ahead
        self.weight += weight
        if point.size <= _BLOCK:
            self.total += np.multiply(point, weight, dtype=float)
            return
        for start in range(0, point.size, _BLOCK):  # so that the products stay in cache
            block = slice(start, start + _BLOCK)
            self.total[block] += np.multiply(point[block], weight, dtype=float)

    def value(self, point: Vector) -> Vector:
        """The average, given the current point; that point itself if nothing has been added."""
        weight = self.weight + self._carried
        if not weight:
            return point
        total = self.total + self._carried * point.astype(float) if self._carried else self.total
        return (total / weight).astype(point.dtype, copy=False)

    def state_dict(self) -> State:
        return {"total": self.total, "weight": self.weight, "carried": self._carried}

    def load_state_dict(self, state: State) -> None:
        self.total, self.weight, self._carried = state["total"], state["weight"], state["carried"]
