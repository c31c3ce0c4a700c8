"""Finite differences of a noisy oracle, with the same noise at both points."""

import math
import random
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ray_efttsa.core.layout import Vector

if TYPE_CHECKING:
    from ray_efttsa.core.sampler import Sampler

X, Y = 0, 1
_RESPONSE = 0.2  # a nudge changes the samples by about this share of their size
_TRIALS = 12
_SHRINKS = 1, -1, 0.1, -0.1, 1e-3, -1e-3  # the oracle's domain may end nearby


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
        self._copy = sampler.copier()
        self._here, self._there = sampler, self._copy()
        self._z, self._time = z, time
        self._replays_globals = False

    def check_replay(self) -> None:
        """Finds out where the oracle's noise comes from."""
        for self._replays_globals in (False, True):
            self.stray = self._lengths(self._difference(self._z.copy(), measure=True))
            if not sum(self.stray) < math.inf:
                raise UndefinedError
            if all(one <= 1e-5 * size for one, size in zip(self.stray, self.sizes, strict=True)):
                self.stray = [0.0, 0.0]
                return
        more = [self._lengths(self._difference(self._z.copy(), measure=True)) for _ in range(3)]
        self.stray = np.sqrt(np.mean(np.square([self.stray, *more]), axis=0)).tolist()

    def _denoised(self, change: Vector) -> Vector:
        """Clears f's or g's part of one or more differences, if it is only stray noise."""
        for span, stray in zip(self.spans, self.stray, strict=True):
            if stray and norm(change[..., span]) < 2 * stray * math.sqrt(
                change.size / self._z.size
            ):
                change[..., span] = 0
        return change

    def calibrate(self, v: Vector, block: int, guess: float, least: float) -> None:
        """Sets a variable's radius, of at least `least`, from the samples' response to ±v."""
        extent, length = norm(self._z[self.spans[block]]), norm(v)
        least = max(least, 2e3 * float(np.finfo(self.plan.layout.dtype).eps) * extent)
        radius = first = max(guess or 0.01 * extent or 0.01, least)
        answered, high = [], math.inf
        for trial in range(_TRIALS):
            there = self._beside(v, (-1) ** trial * radius / length)
            reach = norm(there - self._z) if self.plan.projects else radius
            changes = self._lengths(self._difference(there, measure=True))
            del there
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
                answered = [radius]
                break
            high = radius if ratio > 1 else high
            wanted = max(radius / min(max(ratio, 1e-2), 1e3), least)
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

    def product(self, v: Vector, batch: int = 1) -> Vector:
        """The mean of J·v over `batch` samples."""
        excess = max(
            norm(v[span]) / (radius or 1)
            for span, radius in zip(self.spans, self.radii, strict=True)
        )
        if not excess:
            return np.zeros_like(v)
        for shrink in _SHRINKS:
            total = self._difference(self._beside(v, shrink / excess))
            for _ in range(batch - 1):
                total += self._difference(self._beside(v, shrink / excess))
            total /= batch
            self._denoised(total)
            total *= excess / shrink
            if norm(total) < math.inf:
                return total
        raise UndefinedError

    def jacobians(self, count: int) -> Vector:
        """`count` samples of the whole Jacobian. All columns of one sample share their noise."""
        signs = self.rng.choice((-1.0, 1.0), self._z.size)
        rewind, sampler = self._bookmark(), self._copy()

        def samples(point: Vector, sampler: "Sampler") -> Vector:
            rewind()
            draws = (np.concatenate(self._sample(sampler, point.copy())) for _ in range(count))
            return np.array(list(draws), float)

        z = self._z
        base = samples(z, sampler)
        # An oracle that repeats itself needs no fresh copy for each column.
        stateless = np.array_equal(base, samples(z, sampler))
        self.sizes = [norm(base[:, span]) / math.sqrt(count) for span in self.spans]
        columns = []
        for entry, unit in enumerate(np.eye(z.size)):
            radius = self.radii[entry >= self.spans[X].stop] * signs[entry]
            for shrink in _SHRINKS:
                sides = [self._beside(unit, side * shrink * radius) for side in (1, -1)]
                moves = [norm(side - z) for side in sides]
                turned = moves[0] < 0.5 * moves[1]  # a projection blocks the first side
                change = samples(sides[turned], sampler if stateless else self._copy()) - base
                if norm(change) < math.inf:
                    break
            else:
                raise UndefinedError
            free = moves[turned] > 1e-4 * abs(shrink * radius)
            sign = math.copysign(1, shrink * radius) * sampler.sign * (-1) ** turned
            columns.append(self._denoised(change) * (free and sign / moves[turned]))
        return np.stack(columns, axis=-1)

    def _bookmark(self) -> Callable[[], None]:
        """A function that winds the random streams back to where they are now."""
        stream, state = self.rng.bit_generator, self.rng.bit_generator.state
        shared = self._replays_globals and (np.random.get_state(), random.getstate())  # noqa: NPY002

        def rewind() -> None:
            stream.state = state
            if shared:
                np.random.set_state(shared[0])  # noqa: NPY002
                random.setstate(shared[1])

        return rewind

    def _beside(self, v: Vector, scale: float) -> Vector:
        there = np.multiply(v, scale, dtype=self.plan.layout.dtype)
        there += self._z
        return self.plan.project(there) if self.plan.projects else there

    def _difference(self, there: Vector, measure: bool = False) -> Vector:
        """h(there) − h(z). The oracle may change `there`."""
        rewind, (x, y) = self._bookmark(), self.spans
        difference = np.concatenate(self._sample(self._there, there))
        del there
        rewind()
        f, g = self._sample(self._here, self._z.copy())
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
        except (ArithmeticError, ValueError):  # as math.log raises; a real fault recurs in the run
            undefined = np.full_like(z, np.nan)
            return undefined[self.spans[X]], undefined[self.spans[Y]]
