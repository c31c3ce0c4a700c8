"""95% bounds for the slowest variable, and the cases in which a run cannot back them."""

import math

import numpy as np

from ray_efttsa.core.seams.monitor import RunView
from ray_efttsa.core.variables import Vector
from ray_efttsa.monitors import calibration
from ray_efttsa.monitors.batch_means import PER_DOUBLING, BatchMeans, Mark, feasible_average

_LEAST_BATCHES = 8
_LEAST_FORGETTING = 4.0  # relaxation times within the average, for its spread to show its error
_SHRUNK, _HALVINGS = 0.6, 5  # the last half's mean step, over its peak in the halvings before
_REACH = 8.0  # times the distance from the answer to the last iterate


def rounding(x: Vector, dtype: np.dtype) -> float:
    """Movement below this may be rounding, in the iterates or in the totals' differences."""
    return max(8 * float(np.finfo(dtype).eps), 1e-11) * float(np.abs(x).max())


def noise_radius(run: RunView, batches: BatchMeans) -> Vector | None:
    """The bound on each entry's error, bias aside. None if the batches cannot show it."""
    variables, (total, weight) = run.config.variables, feasible_average(run)
    marks = np.array([*batches.marks, Mark(run.step, run.meters.step_sums[0], weight)])
    means = np.array(batches.means)[:, batches.watched < variables[0].size]
    edges, least = marks[-len(means) - 2 : -1, :2], rounding(means, variables.dtype)
    varied = (means - means[-1])[:, np.ptp(means, axis=0) > least]
    if len(means) < _LEAST_BATCHES or not (varied.size and np.diff(edges[:, 1]).all()):
        return None
    rate = calibration.forgetting_rate(varied / np.abs(varied).max(), edges)
    if not weight:  # the answer is one iterate, with all its jitter
        mixed = rate * np.ptp(edges[:, 1]) >= _LEAST_FORGETTING
        return 2.1 * means[-PER_DOUBLING:].std(axis=0, ddof=1).max(keepdims=True) if mixed else None
    marks = marks[np.append(True, np.diff(marks[:, 1]) > 1e-9 * marks[1:, 1])]
    marks = marks[max(np.searchsorted(marks[:, 2], 0, "right") - 1, 0) :]
    # The span of Σα that a plain average would need to be as good as this weighted one.
    length = weight**2 / np.sum(np.diff(marks[:, 2]) ** 2 / np.diff(marks[:, 1]))
    if len(marks) <= _LEAST_BATCHES or rate * length < _LEAST_FORGETTING:
        return None
    marks = np.vstack([marks[:1], marks[1:][-calibration.MOST_BATCHES :]])
    critical = calibration.critical_value(marks[:, :2], marks[1:, 2], rate)
    return critical * batches.scaling.spread(total[variables[0].span], weight) + least


def steps_vanish(batches: BatchMeans) -> bool:
    """Whether the steps have been shrinking, so that noise comes to outweigh their bias."""
    steps, sums, _ = np.array(batches.marks).T
    halvings = steps[0] + (steps[-1] - steps[0]) / 2.0 ** np.arange(_HALVINGS + 1)
    latest, *earlier = np.diff(np.interp(halvings, steps, sums)) / np.diff(halvings)
    return bool(latest <= _SHRUNK * max(earlier))


def touches_boundary(run: RunView) -> bool:
    """Whether a projection cuts the iterates' jitter short, which pushes their average inward."""
    variables, answer = run.config.variables, run.answer
    if not variables.projected:
        return False
    jitter = run.iterate - answer
    slack = np.abs(jitter) + math.sqrt(np.finfo(answer.dtype).eps) * np.abs(answer)
    return any(
        np.any(np.abs(variables.project(point.copy()) - point) > slack)
        for point in (answer + _REACH * jitter, answer - _REACH * jitter)
    )
