"""What the iterates have been doing, read from the running average at no cost to the rounds."""

import math
from statistics import median

import numpy as np

from ray_efttsa.core.layout import Layout, Vector
from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.auto.differences import norm
from ray_efttsa.core.schedules.base import Progress
from ray_efttsa.core.sketch import Sketch

BATCHES = 8  # per doubling of the step, and in the window that is judged
_TURN = 0.2  # the cosine between two moves, below which the second has turned


class Course:
    """One variable's recent batches of iterates: sketches of the mean and the last of each."""

    def __init__(self, layout: Layout, span: slice) -> None:
        self._sketch, self._precision = Sketch(span), 16 * float(np.finfo(layout.dtype).eps)
        self.forget()

    def forget(self) -> None:
        empty = np.zeros((0, 0))
        self.load_state_dict([empty, empty, empty])

    def close_batch(self, progress: Progress, share: float) -> None:
        """`share` is the batch's part of the average's weight."""
        answer, end = self._sketch(progress.answer), self._sketch(progress.point)
        mean = self._answer + (answer - self._answer) / share if share < 1 else answer
        means, ends = [*self._means[1 - BATCHES :], mean], [*self._ends[1 - BATCHES :], end]
        self.load_state_dict([np.array(means), np.array(ends), answer])

    def state_dict(self) -> State:
        return [self._means, self._ends, self._answer]

    def load_state_dict(self, state: State) -> None:
        means, ends, self._answer = state
        self._means, self._ends, self._strides = means, ends, _lengths(means[1:] - means[:-1])
        self.stride = median(self._strides or [0.0])
        """The typical move from one batch's mean to the next."""
        self.jitter = median(_lengths(ends - means) or [0.0])
        """The typical distance of an iterate from the mean of its batch."""
        self.distance = norm(means[-1] - means[0]) if len(means) else 0.0

    def straightness(self) -> float | None:
        """Net movement squared, over the sum of squared moves; None while batches are too few.

        It is 1/7 once the iterates have settled, about 1 for a random walk, and 7 for a line.
        """
        if len(self._means) < BATCHES // 2:
            return None
        moves = math.hypot(*self._strides)
        return (self.distance / moves) ** 2 if moves > self._precision * norm(self._means) else 0.0

    def residue(self) -> float:
        """How far the average lies from the window's mean, in strides. Noise makes it about 0.1."""
        if len(self._means) < BATCHES or not self.stride:
            return 0.0
        return norm(self._answer - self._means.mean(axis=0)) / self.stride

    def lags(self, multiple: float) -> bool:
        """Whether the average is so far behind that a single iterate would be better."""
        if len(self._means) < 3:
            return False
        mean = self._means[-1]
        scatter = max(self.jitter, self.stride, norm(self._ends[-1] - mean))
        return norm(self._answer - mean) > multiple * scatter + self._precision * norm(mean)

    def last_move(self) -> tuple[float, float]:
        """How far the last batch went, and the length of its swing: 0 unless it turned."""
        if len(self._ends) < 3:
            return 0.0, 0.0
        before, last = self._ends[-2:] - self._ends[-3:-1]
        length, earlier = norm(last), norm(before)
        if not length < math.inf:
            return math.inf, math.inf
        if length <= self._precision * norm(self._ends[-1]):
            return length, 0.0
        # An iterate that flips at every step may do so an even number of times in each batch.
        flips = (self._means[-1] - self._ends[-2]) @ last < 0
        turned = flips or before @ last < _TURN * earlier * length
        return length, max(length, earlier) if turned else 0.0


def _lengths(rows: Vector) -> list[float]:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows)).tolist()
