"""Waiting without sleep, for a moment: waking an idle core takes longer than a small round."""

import os
import select
from time import perf_counter

_MOMENT = 300e-6
_TIME_SLICE = 1e-3
_LEAST_PENALTY, _MOST_PENALTY = 16, 2048  # waits to sit out


class Lingerer:
    """Yields its core meanwhile, and stops for a while if others turn out to have real work."""

    def __init__(self) -> None:
        self._sitting_out, self._penalty = 0, _LEAST_PENALTY

    def linger(self, poller: "select.poll") -> None:
        if self._sitting_out:
            self._sitting_out -= 1
            return
        if self._penalty > _LEAST_PENALTY:
            self._penalty -= 1
        until = perf_counter() + _MOMENT
        while not poller.poll(0):
            os.sched_yield()
            if (late := perf_counter() - until) > 0:
                if late > _TIME_SLICE:
                    self._sitting_out = self._penalty = min(2 * self._penalty, _MOST_PENALTY)
                return
