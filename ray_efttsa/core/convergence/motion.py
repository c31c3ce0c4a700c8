"""Tells travel from jitter in one variable's batch means, whatever its units."""

import math
from typing import NamedTuple

import numpy as np

from ray_efttsa.core.layout import Vector

# Straightness and smoothness are 1 for a steady drift, and about 0.1 and 0.25 for a random walk,
# which exceeds these limits about once in a hundred. A single entry, as one of many, needs more.
_STRAIGHT, _STRAIGHT_ALONE, _SMOOTH, _NOISELESS = 0.6, 0.85, 0.8, 0.98
_DYING = 8.0  # in the squared moves, from each quarter of the batches to the next
_GROWING = 1e3  # and from the first quarter to the last


class Motion(NamedTuple):
    """What the batch means did."""

    remaining: float  # how far any drift will still carry them; 0 if they only jitter
    noiseless: bool  # whether they lie still, come to rest, or follow a smooth curve
    jitter: float  # their root-mean-square distance from their centre


def describe(means: Vector, masses: Vector, rounding: float) -> Motion:
    """`means` has one batch to a row, and `masses` has the sum of the step sizes up to each."""
    moves = np.diff(means, axis=0)
    moves[np.abs(moves) <= rounding] = 0.0
    jitter = math.sqrt(means.var(axis=0).sum())
    if not moves.any():
        return Motion(0.0, True, jitter)
    unit = float(np.abs(moves).max())
    moves /= unit  # so that squares neither overflow nor vanish
    squares = np.square(moves)
    quarters = np.array([part.mean() for part in np.array_split(squares, 4)])
    if np.all(quarters[:-1] >= _DYING * quarters[1:]):  # noise would keep them going
        return Motion(unit * math.sqrt(quarters[-1] * moves.size), True, jitter)
    net, most = np.square(moves.sum(axis=0)), len(moves) * squares.sum(axis=0)
    scale = math.sqrt(squares[1:].sum() * squares[:-1].sum())
    smoothness = float(np.sum(moves[1:] * moves[:-1])) / scale if scale else 0.0
    if quarters[-1] > _GROWING * quarters[0] > 0 and len(moves) > 8:
        return Motion(math.inf, False, jitter)
    if net.sum() > _STRAIGHT * most.sum() or smoothness > _SMOOTH:
        return Motion(_remaining(means, masses, rounding), smoothness > _NOISELESS, jitter)
    drifting = np.flatnonzero(net > _STRAIGHT_ALONE * most)
    remaining = [_remaining(means[:, [entry]], masses, rounding) for entry in drifting]
    return Motion(math.hypot(*remaining), False, jitter)


def _remaining(means: Vector, masses: Vector, rounding: float) -> float:
    """Extrapolates the last two stretches: near a root, speed decays exponentially in Σα."""
    stretch = max(2, len(means) // 4)
    ends = [-1 - 2 * stretch, -1 - stretch, -1]
    distances = np.linalg.norm(np.diff(means[ends], axis=0), axis=1)
    lengths = np.diff(masses[ends])
    if distances[1] <= rounding:
        return 0.0
    if not lengths.all():
        return math.inf
    earlier, later = distances / lengths
    return (
        float(later * lengths.mean() / math.log(earlier / later)) if earlier > later else math.inf
    )
