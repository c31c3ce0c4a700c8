"""Errors that no amount of watching the iterates can show."""

import math

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.model import Model
from ray_efttsa.core.plan import Plan

_LEAST_DECAY = 0.51  # bias is of the order of α and noise of 1/√k
_UNDER_WAY = 0.25  # below this local exponent, the steps have been as good as constant
_REACH = 8.0  # times the distance from the answer to the last iterate


def moves_the_root(plan: Plan) -> bool:
    """Whether the settings are those of a baseline that may settle on another point."""
    if plan.codec and not plan.settings.error_feedback:
        return True
    return plan.sharded and plan.settings.literal and (plan.asynchronous or plan.local_steps > 1)


def steps_vanish(model: Model) -> bool:
    """Whether they shrink faster than 1/√k, so that noise comes to outweigh their bias.

    Steps like (k + κ)^−p have the local exponent e(k) = p·k/(k + κ), and 1/p = 2/e(k) − 1/e(k/2).
    """
    step, sizes = min(model.step, model.plan.steps - 1), model.schedule.sizes

    def exponent(k: float, block: int) -> float:
        then, now = sizes(0.95 * k)[block], sizes(k)[block]
        return math.log(now / then, 0.95) if now and then else 0.0

    blocks = range(2 if model.plan.layout.y.size else 1)
    return all(
        now >= _UNDER_WAY and _LEAST_DECAY * (2 * then - now) <= then * now
        for then, now in [(exponent(step / 2, block), exponent(step, block)) for block in blocks]
    )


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
