"""Samples of a small problem's whole Jacobian."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.schedules.auto.differences import SHRINKS, Differences, UndefinedError, X, norm

if TYPE_CHECKING:
    from ray_efttsa.core.sampler import Sampler


def jacobians(oracle: Differences, count: int) -> Vector:
    """`count` samples. All columns of one share their noise, which keeps its structure."""
    z, signs = oracle.z, oracle.rng.choice((-1.0, 1.0), oracle.z.size)
    rewind, sampler = oracle.bookmark(), oracle.copy()

    def samples(point: Vector, sampler: "Sampler") -> Vector:
        rewind()
        draws = [np.concatenate(oracle.sample(sampler, point.copy())) for _ in range(count)]
        return sampler.sign * np.array(draws, float)

    base = samples(z, sampler)
    oracle.sizes = [norm(base[:, span]) / math.sqrt(count) for span in oracle.spans]
    # An oracle that repeats itself needs no fresh copy for each column.
    stateless = np.array_equal(base, samples(z, sampler))

    def column(unit: Vector, nudge: float) -> Vector:
        there, opposite = oracle.beside(unit, nudge), oracle.beside(unit, -nudge)
        if norm(there - z) < 0.5 * norm(opposite - z):  # a projection blocks the way
            there, nudge = opposite, -nudge
        change = samples(there, sampler if stateless else oracle.copy()) - base
        for span, stray in zip(oracle.spans, oracle.stray, strict=True):
            if norm(change[:, span]) < 2 * stray * math.sqrt(count):
                change[:, span] = 0
        moved = norm(there - z)
        return change / math.copysign(moved, nudge) if moved > 1e-4 * abs(nudge) else 0 * base

    columns = []
    for entry, unit in enumerate(np.eye(z.size)):
        nudge = signs[entry] * oracle.radii[entry >= oracle.spans[X].stop]
        attempts = (column(unit, shrink * nudge) for shrink in SHRINKS)
        if (found := next((one for one in attempts if norm(one) < math.inf), None)) is None:
            raise UndefinedError
        columns.append(found)
    return np.stack(columns, axis=-1)
