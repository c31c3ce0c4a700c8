"""Errors that no amount of watching the iterates can show."""

import math

import numpy as np

from ray_efttsa.core.convergence.trail import Mark
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.model import Model
from ray_efttsa.core.plan import Plan

# The mean α and β of the run's last half, as shares of their peaks in the four halvings before.
_SHRUNK, _HALVINGS = (0.6, 0.8), 5
_REACH = 8.0  # times the distance from the answer to the last iterate


def moves_the_root(plan: Plan) -> bool:
    """Whether the settings are those of a baseline that may settle on another point."""
    if plan.codec and not plan.settings.error_feedback:
        return True
    return plan.sharded and plan.settings.literal and (plan.asynchronous or plan.local_steps > 1)


def steps_vanish(model: Model, marks: list[Mark]) -> bool:
    """Whether the steps taken have been shrinking, so that noise comes to outweigh their bias."""
    if model.schedule.decays_slowly:
        return False
    steps, *masses, _ = np.array(marks).T
    halvings = steps[0] + (steps[-1] - steps[0]) / 2.0 ** np.arange(_HALVINGS + 1)
    for mass, share in zip(masses, _SHRUNK[: 2 if model.plan.layout.y.size else 1], strict=False):
        latest, *earlier = np.diff(np.interp(halvings, steps, mass)) / np.diff(halvings)
        if latest > share * max(earlier):
            return False
    return True


def touches_boundary(model: Model, answer: Vector) -> bool:
    """Whether a projection cuts the iterates' jitter short, which pushes their average inward."""
    if not model.plan.projects:
        return False
    reach = _REACH * (model.point - answer)
    slack = np.abs(reach) / _REACH + math.sqrt(np.finfo(answer.dtype).eps) * np.abs(answer)
    return any(
        np.any(np.abs(model.plan.project(probe.copy()) - probe) > slack)
        for probe in (answer + reach, answer - reach)
    )
