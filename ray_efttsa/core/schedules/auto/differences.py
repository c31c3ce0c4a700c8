"""Finite differences of a noisy oracle, with the same noise at both points."""

import math
import random
from typing import TYPE_CHECKING

import numpy as np

from ray_efttsa.core.layout import Vector

if TYPE_CHECKING:
    from ray_efttsa.core.sampler import Sampler

X, Y = 0, 1
_RESPONSE = 0.1  # a nudge changes the samples by about this share of their size
_TRIALS = 12


class UndefinedError(ArithmeticError):
    """The oracle is not finite at the point, or anywhere near it."""


def norm(vector: Vector) -> float:
    return math.sqrt(np.vdot(vector, vector))


class Differences:
    """Products J·v of the oracle's Jacobian at z.

    Two copies of the oracle are called in step, one at z and one beside it, so that their own
    state, be it a Markov chain or a generator, stays the same in both.
    """

    def __init__(self, sampler: "Sampler", z: Vector, time: float, rng: np.random.Generator):
        self.plan, self.rng = sampler.plan, rng
        self.spans = self.plan.layout.x.span, self.plan.layout.y.span
        self.radii = [0.0, 0.0]
        """How far x and y are nudged."""
        self.sizes = [0.0, 0.0]
        """‖f‖ and ‖g‖: the largest seen at z."""
        self.stray = [0.0, 0.0]
        """What is left of the noise in a difference, if it cannot be replayed."""
        self.pairs = 0
        self._here, self._there = sampler, sampler.copier()()
        self._z, self._time = z, time
        self._replays_globals = False

    def check_replay(self) -> None:
        """Finds out where the oracle's noise comes from."""
        for self._replays_globals in (False, True):
            difference = self._difference(self._z.astype(self.plan.layout.dtype), measure=True)
            self.stray = [norm(difference[span]) for span in self.spans]
            if not sum(self.stray) < math.inf:
                raise UndefinedError
            if all(one <= 1e-5 * size for one, size in zip(self.stray, self.sizes, strict=True)):
                self.stray = [0.0, 0.0]
                return

    def calibrate(self, v: Vector, block: int, guess: float) -> Vector:
        """Sets a variable's radius, from the samples' response to v. Returns J·v."""
        extent, length = norm(self._z[self.spans[block]]), norm(v)
        least = 2e3 * float(np.finfo(self.plan.layout.dtype).eps) * extent
        low, high = 0.0, math.inf
        radius = max(guess or 0.01 * extent or 0.01, least)
        for trial in range(_TRIALS):
            self.radii[block] = radius
            there = self._beside(v, radius / length)
            reach = norm(there - self._z) if self.plan.projects else radius
            difference = self._difference(there, measure=True)
            ratio = self._response(difference, block)
            confined = reach < 0.05 * radius
            if 0.25 < ratio < 4 or (ratio < 1 and confined) or (radius <= least and ratio > 1):
                break
            low, high = (radius, high) if ratio < 1 else (low, radius)
            if high < 3 * low or trial == _TRIALS - 1:
                break
            radius = max(radius / min(max(ratio, 1e-3 if ratio else 0.1), 1e3), least)
            if not low < radius < high:
                radius = math.sqrt(low * high)
        if confined and reach:
            self.radii[block] = reach
        elif not ratio < math.inf:
            self.radii[block] = low or radius
            return self.product(v)
        difference *= length / self.radii[block]
        return difference

    def _response(self, difference: Vector, block: int) -> float:
        """The change in the samples, as a multiple of what a nudge should cause."""
        ratios = [0.0]
        for part in (Y,) if block == Y else (X, Y):
            change = norm(difference[self.spans[part]])
            if not change < math.inf:
                return math.inf
            if wanted := _RESPONSE * self.sizes[part] + 10 * self.stray[part]:
                ratios.append(change / wanted)
        return max(ratios) if len(ratios) > 1 else 1.0

    def product(self, v: Vector, batch: int = 1) -> Vector:
        """The mean of J·v over `batch` samples."""
        excess = max(
            norm(v[span]) / (radius or 1)
            for span, radius in zip(self.spans, self.radii, strict=True)
        )
        if not excess:
            return np.zeros_like(v)
        for shrink in (1, -1, 0.1, -0.1, 1e-3, -1e-3):  # the oracle's domain may end nearby
            total = self._difference(self._beside(v, shrink / excess))
            for _ in range(batch - 1):
                total += self._difference(self._beside(v, shrink / excess))
            total *= excess / (shrink * batch)
            if norm(total) < math.inf:
                return total
        raise UndefinedError

    def _beside(self, v: Vector, scale: float) -> Vector:
        there = np.multiply(v, scale, dtype=self.plan.layout.dtype)
        there += self._z
        return self.plan.project(there) if self.plan.projects else there

    def _difference(self, there: Vector, measure: bool = False) -> Vector:
        """h(there) − h(z), in the memory of `there`."""
        self.pairs += 1
        stream, (x, y) = self.rng.bit_generator, self.spans
        state = stream.state
        shared = (np.random.get_state(), random.getstate()) if self._replays_globals else None
        difference = np.concatenate(self._sample(self._there, there))
        del there
        stream.state = state
        if shared:
            np.random.set_state(shared[0])
            random.setstate(shared[1])
        f, g = self._sample(self._here, self._z.astype(difference.dtype))
        if measure:
            self.sizes = [max(self.sizes[X], norm(f)), max(self.sizes[Y], norm(g))]
        difference[x] -= f
        difference[y] -= g
        if self.plan.descends:
            np.negative(difference, out=difference)
        return difference

    def _sample(self, sampler: "Sampler", z: Vector) -> tuple[Vector, Vector]:
        try:
            return sampler(z, self.rng, self._time)
        except (FloatingPointError, OverflowError):
            undefined = np.full_like(z, np.nan)
            return undefined[self.spans[X]], undefined[self.spans[Y]]
