"""The running weighted average of iterates, and how much it has wavered."""

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State

_BLOCK = 1 << 15


class Spread:
    """How far the running average x̄ⱼ of x lay from its present value, at sparse times j.

    With Wⱼ the weight so far, the spread is √(Σ ΔWⱼ·Wⱼ²·(x̄ⱼ − x̄)²/W³), entry by entry. It scales
    like the error of x̄ whatever the noise and the Jacobian ("random scaling"), and what a
    transient adds to the one it adds to the other. Welford's update needs two vectors.
    """

    def __init__(self) -> None:
        self.count = 0
        self._weight = self._mass = 0.0
        self._mean = self._squares = np.zeros(0)

    def add(self, total: Vector, weight: float) -> None:
        if not self.count:
            self._mean, self._squares = np.zeros(total.size), np.zeros(total.size)
        self.count += 1
        mass, self._weight = (weight - self._weight) * weight**2, weight
        if not mass:
            return
        share = mass / (self._mass + mass)
        for start in range(0, total.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            gap = total[block] / weight - self._mean[block]
            self._mean[block] += share * gap
            self._squares[block] += (share * self._mass) * gap * gap
        self._mass += mass

    def around(self, average: Vector, weight: float) -> Vector:
        squares = self._squares + self._mass * np.square(self._mean - average)
        return np.sqrt(squares / weight**3)

    def state_dict(self) -> State:
        return [self.count, self._weight, self._mass, self._mean, self._squares]

    def load_state_dict(self, state: State) -> None:
        self.count, self._weight, self._mass, self._mean, self._squares = state


class Average:
    """Σ wₖ·zₖ / Σ wₖ over k < T, summed in float64 whatever the dtype of z.

    Within a round of K local steps, the agents' mean is taken to move straight from the round's
    first point to its last, so each of the two gets part of the round's weight.
    """

    def __init__(self, size: int) -> None:
        self.total = np.zeros(size)
        self.weight = 0.0
        self._carried = 0.0  # weight that belongs to the next point
        self.spread = Spread()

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

    def mark(self, entries: int) -> None:
        """Adds the present average of the first `entries`, which are x, to the spread."""
        self.spread.add(self.total[:entries], self.weight)

    def value(self, point: Vector) -> Vector:
        """The average, given the current point; that point itself if nothing has been added."""
        weight = self.weight + self._carried
        if not weight:
            return point
        total = self.total + self._carried * point.astype(float) if self._carried else self.total
        return (total / weight).astype(point.dtype, copy=False)

    def state_dict(self) -> State:
        return [self.total, self.weight, self._carried, self.spread.state_dict()]

    def load_state_dict(self, state: State) -> None:
        self.total, self.weight, self._carried, spread = state
        self.spread.load_state_dict(spread)
