"""The largest safe steps: what to ask the agents, and what to make of their answers."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.auto import stability
from ray_efttsa.core.schedules.auto.differences import X, Y
from ray_efttsa.core.schedules.auto.stability import Conditions, Pair
from ray_efttsa.core.schedules.base import Progress

if TYPE_CHECKING:
    from ray_efttsa.core.plan import Plan

MOST_ENTRIES = 40  # of z, for the whole Jacobian to be measured
_CALLS = 40, 400  # per agent: the first survey's, and the most that any has
_ENOUGH_JACOBIANS = 256
_REACH = 5.0  # radii that one step may cover
_COMPRESSION = 0.35
_HORIZON = 5000
_RISE = 1.25


def delay_in_steps(plan: "Plan", staleness: list[int]) -> float:
    """How long a sample waits for its effect: in the error buffer, in flight and in a batch."""
    rounds = plan.delay_in_rounds
    if plan.asynchronous:
        batch = getattr(plan.timing, "batch", 1)
        rounds = (_typical_staleness(plan, staleness) * batch + batch / 2) / plan.agents - 0.5
    rounds = max(rounds, 0) + _COMPRESSION * (1 / max(min(plan.retention), 1e-6) - 1)
    # Local steps see their own effect at once, so they cost nothing unless the round is late.
    late = min(2 * rounds + plan.corrects_drift, 1.0)
    return float(rounds * plan.local_steps + late * (plan.local_steps - 1) / 2)


def _typical_staleness(plan: "Plan", staleness: list[int]) -> float:
    counts = np.array(staleness, float)
    if counts.sum() < 2 * plan.agents:
        return (plan.agents - 1) / getattr(plan.timing, "batch", 1)
    mean = float(np.average(np.arange(counts.size), weights=counts))
    late = np.minimum(np.arange(counts.size), 16 * mean)  # one stall is no pattern
    square = float(np.average(late**2, weights=counts))
    # With shards an update is boosted by about its staleness, so the late ones count for more.
    return square / (mean or 1) if plan.balances_speeds else math.sqrt(square)


class Ceiling:
    """The steps of the latest survey that found the oracle defined."""

    def __init__(self, plan: "Plan") -> None:
        self._plan, self.whole = plan, plan.layout.size <= MOST_ENTRIES
        # Between messages an agent has only its own samples.
        self._batch = plan.agents / (1 + (plan.agents - 1) * (1 - plan.local_steps**-0.5))
        self.steps: Pair = 0.0, 0.0
        self.radii: Pair = 0.0, 0.0
        self.delay = delay_in_steps(plan, [])
        self.capped = False
        """Whether a step was held to the region measured, short of its stability limit."""

    def request(self, progress: Progress, jitter: Pair) -> State:
        plan, calls = self._plan, min(_CALLS[0] + progress.step / 2, _CALLS[1])
        count = min(calls / (plan.layout.size + 2), _ENOUGH_JACOBIANS / plan.agents)
        count = max(count, min(16 / plan.agents, 4))
        effort = 5 if progress.step < 50 else 12 if progress.step < 1000 else 36
        return {
            "point": progress.point,
            "time": progress.step,
            "radii": self.radii,
            "jitter": jitter,
            "jacobians": math.ceil(count) if self.whole else 0,
            "batch": min(round(self._batch), 2),
            "powers": min(effort, 12),
            "relax": effort,
        }

    def update(self, found: list[State], progress: Progress, travelled: Pair | None) -> None:
        def pooled(name: str, pool: State = np.mean) -> Pair:
            return tuple(pool([one[name] for one in found], axis=0).tolist())  # type: ignore[return-value]

        self.radii, self.delay = pooled("radii", np.median), delay_in_steps(self._plan, progress.staleness)
        conditions = Conditions(self.delay, self._batch, max(4 * progress.step, _HORIZON))
        x_cap, y_cap = (
            max(_REACH * radius, distance / 4) / size / (1 + self.delay) ** 0.5 if size else math.inf
            for radius, distance, size in zip(self.radii, travelled or (0, 0), pooled("sizes"), strict=True)
        )
        most = [_RISE * step if step and not travelled else 1e100 for step in self.steps]
        caps = min(x_cap, most[X]), min(y_cap, most[Y])
        if self.whole:
            samples = np.concatenate([one["jacobians"] for one in found])
            x_size = self._plan.layout.x.size
            steps = stability.from_jacobians(samples, x_size, self.radii, caps, conditions)
        else:
            steps = stability.from_gains(pooled("own"), pooled("loop"), caps, conditions)
        self.capped = any(steps[block] > 0.99 * caps[block] for block in (X, Y))
        alpha, beta = (step if step < 1e80 else 1.0 for step in steps)
        self.steps = alpha, beta if self._plan.layout.y.size else 0.0

    def state_dict(self) -> State:
        return [self.steps, self.radii, self.delay, self.capped]

    def load_state_dict(self, state: State) -> None:
        self.steps, self.radii, self.delay, self.capped = state
