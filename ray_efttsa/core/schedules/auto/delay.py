"""How long a sample waits for its effect: in the error buffer, in flight and in a batch."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ray_efttsa.core.timing import Async

if TYPE_CHECKING:
    from ray_efttsa.core.plan import Plan

# An error buffer holds a sample for 1/δ − 1 rounds, but lets it out gradually, which harms less.
_BUFFER = 0.35
_STALL = 16  # times the mean staleness: one stall is no pattern


def delay_in_steps(plan: "Plan", staleness: list[int]) -> float:
    """The fixed delay that would be as hard on stability. `staleness` is the histogram so far."""
    rounds = plan.delay_in_rounds
    if isinstance(plan.timing, Async):
        batch = plan.timing.batch
        arrivals = batch * (_typical_staleness(plan, staleness, batch) + 0.5)
        rounds = max(arrivals / plan.agents - 0.5, 0.0)  # a synchronous round has half of its own
    rounds += _BUFFER * (1 / max(min(plan.retention), 1e-6) - 1)
    # Local steps see their own effect at once, so they cost nothing unless the round is late.
    late = min(2 * rounds + plan.corrects_drift, 1.0)
    return float(rounds * plan.local_steps + late * (plan.local_steps - 1) / 2)


def _typical_staleness(plan: "Plan", staleness: list[int], batch: int) -> float:
    if sum(staleness) < 2 * plan.agents:  # too few seen: as if the agents took turns
        return (plan.agents - 1) / batch
    late = np.arange(len(staleness))
    mean = float(np.average(late, weights=staleness))
    square = float(np.average(np.minimum(late, _STALL * mean) ** 2, weights=staleness))
    # With shards an update is boosted by about its staleness, so the late ones count for more.
    return square / (mean or 1) if plan.balances_speeds else math.sqrt(square)
