"""The last good point, and an early warning that the run is leaving it for good."""

from enum import Enum, auto

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.base import Progress

_CALM, _WILD = 3.0, 30.0  # a batch's move, in multiples of the longest in calm times


class Alarm(Enum):
    SWINGING = auto()  # x swings more widely than before
    WILD = auto()


class Refuge:
    """An answer is on trial until the run has stayed calm for half as long again."""

    def __init__(self, start: Vector | None = None) -> None:
        self._start = start
        self._good: Vector | None = None
        self._on_trial: Vector | None = None
        self._trial_ends = self._usual = self._longest = 0.0
        self._turned = False

    def watch(self, progress: Progress, move: float, straight: bool, age: float) -> Alarm | None:
        """Takes in a batch. Speeding up in a straight line is only travel."""
        self._longest, self._turned = max(self._longest, move), self._turned or not straight
        growth = self._longest / self._usual if self._turned and self._usual else 0.0
        if growth > _WILD:
            self._usual *= _CALM  # so that a false alarm is not repeated for ever
            return Alarm.WILD
        if progress.step < self._trial_ends:
            return None
        if growth > _CALM:
            self._usual, self._on_trial = 2 * self._usual, None
        else:
            if self._on_trial is not None and self._longest <= _CALM * self._usual:
                self._good = self._on_trial
            self._usual, self._on_trial = max(self._usual, self._longest), progress.answer
        self._longest, self._turned, self._trial_ends = 0.0, False, progress.step + age / 2
        return Alarm.SWINGING if growth > _CALM else None

    def retreat(self) -> Vector | None:
        """The last good point. If that fails too, the start."""
        point = self._start if self._good is None else self._good
        self._good = self._on_trial = None
        self._longest = self._trial_ends = 0.0
        return point

    def state_dict(self) -> State:
        return dict(vars(self))

    def load_state_dict(self, state: State) -> None:
        vars(self).update(state)
