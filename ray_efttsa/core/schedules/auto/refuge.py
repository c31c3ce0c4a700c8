"""The last good point, and an early warning that the run is leaving it for good."""

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.base import Progress

_CALM, _WILD = 3.0, 30.0  # a batch's move, in multiples of the longest in calm times


class Refuge:
    """An answer is trusted once the run has stayed calm for half as long again."""

    def __init__(self) -> None:
        self._points: list[Vector] = []  # the start, the last good point, and one on trial
        self._on_trial, self._trial_ends = False, 0.0
        self._usual = self._longest = 0.0

    def begin_at(self, point: Vector) -> None:
        self._points = self._points or [point]

    def watch(self, progress: Progress, move: float, straight: bool, age: float) -> bool:
        """Whether the run has gone wild. Speeding up in a straight line is only travel."""
        if not straight and move > _WILD * self._usual > 0:
            self._usual *= _CALM  # so that a false alarm is not repeated for ever
            return True
        self._longest = max(self._longest, move)
        if progress.step >= self._trial_ends:
            if straight or not self._usual or self._longest <= _CALM * self._usual:
                self._usual = max(self._usual, self._longest)
                self._points = [self._points[0], *self._points[1:][-1:], progress.answer]
                self._on_trial = True
            elif self._on_trial:
                self._points, self._on_trial = self._points[:-1], False
            self._longest, self._trial_ends = 0.0, progress.step + age / 2
        return False

    def retreat(self) -> Vector:
        """The last good point. If that fails too, the start."""
        point = self._points[-2 if self._on_trial else -1]
        self._points, self._on_trial = self._points[:1], False
        self._longest = self._trial_ends = 0.0
        return point

    def state_dict(self) -> State:
        return [self._points, self._on_trial, self._trial_ends, self._usual, self._longest]

    def load_state_dict(self, state: State) -> None:
        self._points, self._on_trial, self._trial_ends, self._usual, self._longest = state
