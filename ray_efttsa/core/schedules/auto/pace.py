"""How far the steps have decayed, and how the iterates are weighted."""

import math
from dataclasses import dataclass

import numpy as np

from ray_efttsa.core.schedules.auto.course import BATCHES, Course

DECAY = 0.75
# By x's straightness: the power of time in the steps, and in the weights of the average.
SETTLED, WANDERING, TRAVELLING = 0.4, 1.2, 3.0
_STEP_POWERS = -DECAY, 0.0, 1.5
_WEIGHT_POWERS = 1.0, 1.0, 6.0
_RESIDUES, _RESIDUE_POWERS = (0.3, 0.7), (1.0, 5.0)
# Jitter beyond the stride shows steps far longer than x needs to forget its past. They only add
# bias, so they decay faster, down to a share of what the plain decay would leave.
_JITTERS, _HASTES, _LEAST_SHARE = (1.0, 2.0), (1.0, 2.0), 0.2
_DIED_OUT = 15.0  # relaxation times
_RELAXATIONS = 50.0, 150.0  # any fewer would leave the steps too short for an interval


@dataclass
class Pace:
    """From one review to the next, steps and weights are powers of the time since `origin`."""

    shortest: float
    """The steps in the shortest batch."""
    origin: float = 0.0
    """The step at which the run last set out."""
    start: float = 0.0
    level: float = 0.5  # at first, since the first survey has few samples
    """The steps at `start`, as a share of their ceiling."""
    power: float = 0.0
    first_weight: float = 1.0
    weight_power: float = 1.0
    averaged_from: float = 0.0
    averaged_weight: float = 0.0

    @property
    def shift(self) -> float:
        """Steps follow a power of k + shift."""
        return BATCHES * self.shortest - self.origin

    @property
    def end(self) -> float:
        grown = (self.start - self.origin) * (2 ** (1 / BATCHES) - 1)
        return self.start + max(grown, self.shortest)

    def weight(self, k: float) -> float:
        aged = (k - self.origin + 1) / (self.start - self.origin + 1)
        return self.first_weight * math.pow(aged, self.weight_power)

    def advance(self, step: float) -> float:
        """Starts a new batch, and returns the last one's share of the average's weight."""
        added = (step - self.start) * self.weight((step + self.start - 1) / 2)
        self.averaged_weight += added
        self.level *= ((step + self.shift) / (self.start + self.shift)) ** self.power
        self.first_weight, self.start = self.weight(step), step
        return added / self.averaged_weight

    def steer(self, straightness: float, x: Course, rate: float) -> None:
        """Sets the powers for the batch that starts. `rate` is the slowest at the ceiling."""
        marks, time = (SETTLED, WANDERING, TRAVELLING), self.start + self.shift
        power = float(np.interp(straightness, marks, _STEP_POWERS))
        plain = (time / (self.origin + self.shift)) ** -DECAY
        haste = float(np.interp(x.stride and x.jitter / x.stride, _JITTERS, _HASTES))
        # Once every mode has long died out, a drift is the steps' own bias, shrinking with them.
        relaxations = rate * self.level * (self.start - self.origin)
        if relaxations > _DIED_OUT:
            power, haste = -DECAY, max(haste, float(np.interp(relaxations, _RELAXATIONS, _HASTES)))
        if power < 0 and self.level > _LEAST_SHARE * plain:
            power *= haste
        to_ceiling = math.log(1 / self.level) / math.log((self.end + self.shift) / time)
        self.power = min(power, to_ceiling)
        self.weight_power = max(
            float(np.interp(straightness, marks, _WEIGHT_POWERS)),
            float(np.interp(x.residue(), _RESIDUES, _RESIDUE_POWERS)),
        )

    def restart_average(self) -> None:
        self.first_weight, self.averaged_from, self.averaged_weight = 1.0, self.start, 0.0
