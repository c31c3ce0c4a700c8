"""Tells a blow-up from a long journey, whatever the units of the problem."""

import math

import numpy as np

from ray_efttsa.core.errors import CHECK_SIGNS, DivergenceError
from ray_efttsa.core.layout import Layout, Vector
from ray_efttsa.core.model import Model
from ray_efttsa.core.packing import State

MID_RUN_GROWTH, FINAL_GROWTH = 1e8, 100.0
_FIRST_STEPS = 8


class DivergenceWatch:
    """A variable and its samples have both outgrown all that the run's first half saw.

    Progress from a start at zero grows like a power of the step, which gains a small factor while
    the step doubles. An unstable recurrence grows exponentially.
    """

    def __init__(self, layout: Layout) -> None:
        self._variables = layout.x, layout.y
        self._first = [0.0] * 4  # the peaks of the first steps, which no back-off erases
        self.forget()

    def forget(self) -> None:
        self._era_ends = 0.0
        # Peaks of ‖x‖², ‖f‖², ‖y‖², ‖g‖²: long ago, in the last doubling, and in this one.
        self._old, self._recent, self._current = [0.0] * 4, [0.0] * 4, [0.0] * 4
        self._latest = [0.0] * 4

    def look(self, step: float, point: Vector, f_square: float, g_square: float) -> None:
        x, y = (point[variable.span] for variable in self._variables)
        if not (f_square or g_square):  # there has been no sample since the last look
            _, f_square, _, g_square = self._latest
        self._latest = [float(np.vdot(x, x)), f_square, float(np.vdot(y, y)), g_square]
        self._current = list(map(max, self._current, self._latest))
        if step <= _FIRST_STEPS or not self._first[1] + self._first[3]:
            self._first = list(map(max, self._first, self._latest))
        if step >= self._era_ends:
            self._old = list(map(max, self._old, self._recent))
            self._recent, self._current, self._era_ends = self._current, [0.0] * 4, 2 * step

    def verdict(self, growth: float, since_start: bool = False) -> str | None:
        """What went wrong at the last look, if anything grew by more than this factor."""
        old = self._first if since_start else self._old
        for name, at in ("x", 0), ("y", 2):
            size, sample = self._latest[at : at + 2]
            old_size, old_sample = old[at : at + 2]
            if not size < math.inf:
                return f"{name} is no longer finite"
            if size > growth**2 * old_size > 0 and sample > growth**2 * old_sample > 0:
                return f"‖{name}‖ grew from {math.sqrt(old_size):.3g} to {math.sqrt(size):.3g}"
        return None

    def pushed(self) -> tuple[bool, bool]:
        """Whether any sample of f, and any of g, has been other than zero."""
        peaks = list(map(max, self._old, self._recent, self._current))
        return peaks[1] > 0, peaks[3] > 0

    def state_dict(self) -> State:
        return [self._era_ends, self._first, self._old, self._recent, self._current, self._latest]

    def load_state_dict(self, state: State) -> None:
        self._era_ends, self._first, self._old, self._recent, self._current, self._latest = state


def divergence_error(cause: str, model: Model) -> DivergenceError:
    projection = "if the oracle is undefined there, keep the iterates away with a projection"
    if not model.version:
        remedy = "No update had been applied: check the oracle at x0 and y0"
    elif model.meters.back_offs:
        remedy = f"Smaller steps did not help, so {CHECK_SIGNS}; {projection}"
    else:
        remedy = f"If the run diverged, use smaller steps or the default schedule; {projection}"
    error = DivergenceError(f"{cause}. {remedy}.")
    error.step = model.step
    return error
