"""A small record of where the iterates have been: sketches of their means over batches."""

from typing import NamedTuple

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.model import Model
from ray_efttsa.core.packing import State
from ray_efttsa.core.sketch import Sketch

BATCHES_PER_DOUBLING = 16
_KEPT = 2 * BATCHES_PER_DOUBLING
_LEAST_SHARE = 1e-3  # of the weight so far: the mean of a lighter batch drowns in rounding
_ENTRIES_PER_ROUND, _MOST_ROUNDS = 4000, 8  # a large model's batches last several rounds


class Mark(NamedTuple):
    """The end of a batch."""

    step: float
    alpha_mass: float
    beta_mass: float
    weight: float  # of the running average


class Trail:
    """Batches grow with the step, so the record serves a run of any length, stopped anywhere.

    A batch's mean is a difference of the running average's totals, which costs the rounds nothing.
    Without averaging, the batch's last point stands in for it.
    """

    def __init__(self, model: Model) -> None:
        layout = model.plan.layout
        self._model = model
        self._sketches = Sketch(layout.x.span), Sketch(layout.y.span)
        rounds = max(1, min(_MOST_ROUNDS, layout.size // _ENTRIES_PER_ROUND))
        self._shortest = rounds * model.plan.local_steps
        self.start = self._total = self.sketch(model.point)
        self.marks: list[Mark] = []
        self.means: list[list[Vector]] = []
        """For each of the latest batches, the sketches of x and of y."""
        self.forget()

    def forget(self) -> None:
        """Starts a new record here, after the run has gone back."""
        self.marks, self.means = [self.now()], []

    def sketch(self, z: Vector) -> list[Vector]:
        return [sketch(z) for sketch in self._sketches]

    def now(self) -> Mark:
        model, meters = self._model, self._model.meters
        weight = model.average.weight if model.average else 0.0
        return Mark(model.step, meters.alpha_mass, meters.beta_mass, weight)

    @property
    def due(self) -> float:
        step = self.marks[-1].step
        return max(step * 2 ** (1 / BATCHES_PER_DOUBLING), step + self._shortest)

    def close_batch(self) -> None:
        model, mark, mean = self._model, self.now(), None
        if model.average:
            before, total = self._total, self.sketch(model.average.total)
            weight = mark.weight - self.marks[-1].weight
            if not model.average.spread.count:  # the average has restarted since the last mark
                before, weight = [0 * part for part in total], mark.weight
            if weight > _LEAST_SHARE * mark.weight:
                mean = [(new - old) / weight for new, old in zip(total, before, strict=True)]
            self._total = total
            model.average.mark(model.plan.layout.x.size)
        self.marks.append(mark)
        self.means = [*self.means[1 - _KEPT :], mean or self.sketch(model.point)]

    def latest(self, block: int, count: int) -> Vector:
        """The last `count` batch means of x (block 0) or y (block 1), one to a row."""
        return np.array([mean[block] for mean in self.means[-count:]])

    def state_dict(self) -> State:
        means = [self.latest(block, _KEPT) for block in (0, 1)]
        return [self.start, self._total, np.array(self.marks), means]

    def load_state_dict(self, state: State) -> None:
        self.start, self._total, marks, means = state
        self.marks = [Mark(*mark) for mark in marks.tolist()]
        self.means = [list(mean) for mean in zip(*means, strict=True)]
