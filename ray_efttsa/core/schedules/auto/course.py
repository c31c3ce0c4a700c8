"""What the iterates have been doing, read from the running average at no cost to the rounds."""

import math

import numpy as np

from ray_efttsa.core.layout import Layout, Vector
from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.auto.differences import X, Y, norm
from ray_efttsa.core.schedules.base import Progress

BATCHES = 8  # per doubling of the step, and in the window that is judged
_SKETCH = 256


class Course:
    """Sketches of the mean of each recent batch of iterates, and of its last iterate."""

    def __init__(self, layout: Layout) -> None:
        self._spans = layout.x.span, layout.y.span
        self._cut = min(layout.x.size, _SKETCH)
        self._precision = 16 * float(np.finfo(layout.dtype).eps)
        self.forget()

    def forget(self) -> None:
        self._means: list[Vector] = []
        self._ends: list[Vector] = []
        self._answer, self._weight = np.zeros(0), 0.0

    def restart_average(self) -> None:
        self._weight = 0.0

    def close_batch(self, progress: Progress, weight: float) -> None:
        """`weight` is what the batch has added to the average's weight, or 0 if there is none."""
        mean = answer = self._sketch(progress.answer)
        if self._weight and weight:
            mean = answer + (answer - self._answer) * (self._weight / weight)
        self._answer, self._weight = answer, self._weight + weight
        self._means = [*self._means[1 - BATCHES :], mean]
        self._ends = [*self._ends[1 - BATCHES :], self._sketch(progress.point)]

    def _sketch(self, z: Vector) -> Vector:
        """Sums of neighbouring entries, which keep the length of noise."""
        parts = [z[span] for span in self._spans]
        for block, part in enumerate(parts):
            if part.size > _SKETCH:
                parts[block] = np.add.reduceat(part, np.arange(_SKETCH) * part.size // _SKETCH)
        return np.concatenate(parts, dtype=float)

    def _rows(self, rows: list[Vector], block: int) -> Vector:
        return np.split(np.array(rows), [self._cut], axis=1)[block]

    def straightness(self) -> float | None:
        """Net movement squared over the sum of squared moves. None while there are too few.

        It is 1/7 for iterates that have settled, about 1 for a random walk and 7 for a straight line.
        """
        if len(self._means) < BATCHES // 2:
            return None
        for block in X, Y:  # y is heard only while x stands still
            means = self._rows(self._means, block)
            if (moves := norm(np.diff(means, axis=0))) > self._precision * norm(means):
                return (norm(means[-1] - means[0]) / moves) ** 2
        return 0.0

    def jitter(self, block: int) -> float:
        """The typical distance of an iterate from the mean of its batch."""
        if not self._means:
            return 0.0
        gaps = self._rows(self._ends, block) - self._rows(self._means, block)
        return float(np.median(np.linalg.norm(gaps, axis=1)))

    def _stride(self, block: int) -> float:
        """The typical move from one batch's mean to the next."""
        moves = np.diff(self._rows(self._means, block), axis=0)
        return float(np.median(np.linalg.norm(moves, axis=1)))

    def restlessness(self) -> float:
        """x's jitter in strides: above 1 if it forgets its past many times within a batch."""
        stride = self._stride(X)
        return stride and self.jitter(X) / stride

    def residue(self) -> float:
        """How far the average of x lies from the window's, in strides: about 0.1 from noise."""
        if len(self._means) < BATCHES or not (stride := self._stride(X)):
            return 0.0
        return norm(self._answer[: self._cut] - self._rows(self._means, X).mean(axis=0)) / stride

    def lags(self, jitters: float) -> bool:
        """Whether the average is this many jitters behind, so that one iterate would be better."""
        if len(self._means) < 3:
            return False
        for block, doubt in (X, 1), (Y, 2):
            answer, mean, end = self._rows([self._answer, self._means[-1], self._ends[-1]], block)
            jitter = doubt * max(self.jitter(block), norm(end - mean), self._stride(block))
            if norm(answer - mean) > jitters * jitter + self._precision * norm(mean):
                return True
        return False

    def last_move(self) -> tuple[float, float]:
        """How far the last batch took x, and the length of its swing: 0 unless it turned back."""
        if len(self._ends) < 3:
            return 0.0, 0.0
        before, last = np.diff(self._rows(self._ends[-3:], X), axis=0)
        length = norm(last)
        if not length < math.inf:
            return math.inf, math.inf
        turned = float(before @ last) < 0.2 * norm(before) * length
        return length, turned * max(length, norm(before))

    def state_dict(self) -> State:
        return [self._means, self._ends, self._answer, self._weight]

    def load_state_dict(self, state: State) -> None:
        self._means, self._ends, self._answer, self._weight = state
