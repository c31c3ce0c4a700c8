"""Finite differences of a noisy oracle, with the same noise at both points."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ray_efttsa.core.layout import Vector

if TYPE_CHECKING:
    from ray_efttsa.core.sampler import Sampler

X, Y = 0, 1
_RESPONSE = 0.2  # a nudge changes the samples by about this share of their size
_TRIALS = 12
SHRINKS = 1, -1, 0.1, -0.1, 1e-3, -1e-3  # the oracle's domain may end nearby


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
        self.stirred = [0.0, 0.0]
        """What a nudge of the other variable makes of ‖f‖ and ‖g‖, which may be zero at z."""
        self.stray = [0.0, 0.0]
        """What is left of the noise in a difference, if it cannot be replayed."""
        self.copy = sampler.copier()
        self._here, self._there = sampler, self.copy()
        self.z, self._time = z, time
        self.calls, self._replays_globals = 0, False

    def check_replay(self) -> None:
        """Finds out where the oracle's noise comes from."""
        for self._replays_globals in (False, True):
            self.stray = self._changes(self._point)
            if not sum(self.stray) < math.inf:
                raise UndefinedError
            if all(one <= 1e-5 * size for one, size in zip(self.stray, self.sizes, strict=True)):
                self.stray = [0.0, 0.0]
                return
        more = [self._changes(self._point) for _ in range(3)]
        self.stray = np.sqrt(np.mean(np.square([self.stray, *more]), axis=0)).tolist()

    def direction(self, block: int) -> Vector:
        """A random unit vector within x or y."""
        v = np.zeros_like(self.z)
        part = self.rng.random(dtype=v.dtype, out=v[self.spans[block]])
        part -= 0.5
        part /= norm(part)
        return v

    def calibrate(self, block: int, guess: float, least: float) -> None:
        """Sets a variable's radius, of at least `least`, from the samples' response to nudges."""
        extent = norm(self.z[self.spans[block]])
        least = max(least, 2e3 * float(np.finfo(self.z.dtype).eps) * extent)
        radius = first = max(guess or 0.01 * extent or 0.01, least)
        answered, high = [], math.inf
        reach = 0.0

        def nudged() -> Vector:
            nonlocal reach
            there = self.beside(self.direction(block), radius)
            reach = norm(there - self.z) if self.plan.projects else radius
            return there

        for _ in range(_TRIALS):
            changes = self._changes(nudged)
            ratio = self._response(changes, block)
            if ratio < 2.5 and not self.sizes[1 - block]:
                self.stirred[1 - block] = changes[1 - block]
            if ratio < 1 and 0 < reach < 0.05 * radius:  # the whole feasible set is crossed
                answered = [reach]
                break
            if not ratio:  # the nudge is too short, or only some samples respond
                radius = min(4 * radius, high)
                continue
            if 0.4 < ratio < 2.5 or (radius <= least and ratio > 1):
                answered = [radius / min(ratio, 1)]
                break
            high = radius if ratio > 1 else high
            # A weak response may be one sample's, so the last strides are short.
            wanted = max(radius / min(max(ratio, 1e-2 if ratio < 1e-3 else 0.2), 1e3), least)
            radius = wanted if wanted < high else math.sqrt(radius * high)
            answered.append(radius)
        radius = float(np.median(answered[-3:])) if answered else first
        self.radii[block] = min(radius, 4 * first) if guess else radius

    def _lengths(self, vector: Vector) -> list[float]:
        return [norm(vector[span]) for span in self.spans]

    def _response(self, changes: list[float], block: int) -> float:
        """The change in the samples, as a multiple of what a nudge should cause."""
        ratios = [0.0]
        if not sum(changes) < math.inf:
            return math.inf
        for part in (Y,) if block == Y else (X, Y):
            if wanted := _RESPONSE * self.sizes[part] + 7 * self.stray[part]:
                ratios.append(max(changes[part] - 3 * self.stray[part], 0) / wanted)
        # Samples that are zero at z offer no yardstick, so any response of theirs will do.
        silent = [changes[part] for part in (block, Y) if not self.sizes[part]]
        return max(ratios) or float(len(ratios) == 1 or any(silent))

    def product(self, v: Vector, block: int, batch: int) -> Vector:
        """One block of the mean of J·v over `batch` samples."""
        lengths = zip(self._lengths(v), self.radii, strict=True)
        excess = max(length / (radius or 1) for length, radius in lengths)
        for shrink in SHRINKS:
            total = np.zeros(v[self.spans[block]].size, self.plan.layout.dtype)
            for _ in range(batch if excess else 0):
                self._add_difference({block: total}, partial(self.beside, v, shrink / excess))
            if norm(total) < 2 * batch * self.stray[block]:
                total[:] = 0
            total *= self._here.sign * excess / (shrink * batch)
            if norm(total) < math.inf:
                return total
        raise UndefinedError

    def bookmark(self) -> Callable[[], None]:
        """A function that winds the random streams back to where they are now."""
        stream, state = self.rng.bit_generator, self.rng.bit_generator.state
        shared = self._replays_globals and (np.random.get_state(), random.getstate())  # noqa: NPY002

        def rewind() -> None:
            stream.state = state
            if shared:
                np.random.set_state(shared[0])  # noqa: NPY002
                random.setstate(shared[1])

        return rewind

    def beside(self, v: Vector, scale: float) -> Vector:
        there = np.multiply(v, scale, dtype=self.plan.layout.dtype)
        there += self.z
        return self.plan.project(there) if self.plan.projects else there

    def _point(self) -> Vector:
        z = self.z.astype(self.plan.layout.dtype)
        return z if z.dtype == self.z.dtype else self.plan.project(z)

    def _changes(self, there: Callable[[], Vector]) -> list[float]:
        """The lengths of f's and of g's difference."""
        totals = np.split(np.zeros(self.z.size, self.plan.layout.dtype), [self.spans[X].stop])
        lengths = self._add_difference(dict(enumerate(totals)), there)
        self.sizes = list(map(max, self.sizes, lengths))
        return [norm(total) for total in totals]

    def _add_difference(
        self, totals: dict[int, Vector], there: Callable[[], Vector]
    ) -> list[float]:
        """Adds blocks of h(there) − h(z), and returns the lengths of those of h(z).

        Points are made only as they are needed, so that few arrays of a large model exist at once.
        """
        point, rewind = there(), self.bookmark()
        sample = self.sample(self._there, point)
        for block, total in totals.items():
            total += sample[block]
        del point, sample
        rewind()
        sample = self.sample(self._here, self._point())
        for block, total in totals.items():
            total -= sample[block]
        return [norm(sample[block]) for block in totals]

    def sample(self, sampler: "Sampler", z: Vector) -> tuple[Vector, Vector]:
        self.calls += 1
        try:
            return sampler(z, self.rng, self._time)
        except (ArithmeticError, ValueError):  # as math.log raises; a real fault recurs in the run
            undefined = np.full_like(z, np.nan)
            return undefined[self.spans[X]], undefined[self.spans[Y]]
