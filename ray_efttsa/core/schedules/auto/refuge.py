"""The last good point, and an early warning that the run is leaving it for good."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.schedules.base import Progress

_CALM, _WILD = 3.0, 30.0  # a swing, in multiples of the longest move in calm times
_RUNAWAY = 1e6
_CREEP = 1.3  # noise alone carries x √1.5 times as far in each trial as in the one before
_FIRST_TRIALS = 5  # are too short to show what is usual


class Alarm(Enum):
    SWINGING = auto()  # x swings more widely than before
    WILD = auto()  # far more widely, or again before it has calmed down


@dataclass
class Refuge:
    """An answer is on trial until the run has stayed calm for half as long again."""

    start: Vector | None = None
    good: Vector | None = None
    on_trial: Vector | None = None
    trial_ends: float = 0.0
    trials: int = 0
    usual: float = 0.0
    """The longest move of x in one batch, in calm times."""
    bound: float = math.inf
    """After a blow-up, a move that marks another, even in a straight line."""
    move: float = 0.0
    swing: float = 0.0
    warned: bool = False

    def watch(self, progress: Progress, move: float, swing: float, age: float) -> Alarm | None:
        """Takes in a batch. Only swings raise an alarm: speeding up without turning is travel."""
        self.move, self.swing = max(self.move, move), max(self.swing, swing)
        growth, ends = self.usual and self.swing / self.usual, progress.step >= self.trial_ends
        if growth > (_CALM if ends and self.warned else _WILD) or move > self.bound:
            # So that a false alarm is not repeated for ever.
            self.usual, self.bound = 2 * self.usual, 10 * self.bound
            return Alarm.WILD
        if not ends:
            return None
        self.warned = growth > _CALM or (self.warned and self.move > self.usual)
        self.trials += 1
        if self.on_trial is not None and self.move <= _CALM * self.usual:
            self.good = self.on_trial
        self.on_trial = None if self.warned else progress.answer
        learns = not (self.warned or (growth and self.trials > _FIRST_TRIALS))
        self.usual = max(self.usual, min(self.move, math.inf if learns else _CREEP * self.usual))
        self.move, self.swing, self.trial_ends = 0.0, 0.0, progress.step + age / 2
        return Alarm.SWINGING if growth > _CALM else None

    def retreat(self) -> Vector | None:
        """The last good point. If that fails too, the start."""
        point = self.start if self.good is None else self.good
        self.good = self.on_trial = None
        if self.bound == math.inf and self.usual:
            self.bound = _RUNAWAY * self.usual
        self.usual = min(self.usual, self.bound / _WILD)
        self.move, self.swing, self.trial_ends, self.warned = 0.0, 0.0, 0.0, False
        return point
