"""The largest safe steps: what to ask the agents, and what to make of their answers."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.auto import stability
from ray_efttsa.core.schedules.auto.delay import delay_in_steps
from ray_efttsa.core.schedules.auto.differences import X, Y, norm
from ray_efttsa.core.schedules.auto.stability import UNBOUNDED, Conditions, Pair
from ray_efttsa.core.schedules.base import Progress

if TYPE_CHECKING:
    from ray_efttsa.core.plan import Plan

MOST_ENTRIES = 40  # of z, for the whole Jacobian to be measured
_CALLS = 40, 400  # per agent, for Jacobians: in the first survey, and at most
_BUDGET = 600, 0.15  # calls per agent, at once and for each step: beyond it surveys are cursory
_JACOBIANS = 16, 256  # from all agents together
_REACH = 5.0  # radii that one step may cover
_RISE = 1.25  # while x is not travelling
_RISE_OF_RATIO = 8.0  # for β, so that an α/β chosen far from the root can be put right
_AGREEMENT = 1.4
_HUGE = 2**20
_PATIENT = 60  # steps that y gets to follow x, once a loop through it is suspected
_SLUGGISH = 3.0  # steps of lag
_GUESS = 1e-6  # small, to do no harm if the samples wake up before the next survey
_HORIZON = 5000
# After a blow-up. Gains tell y's limit well; what they miss is a slow loop through x.
_CUTS, _CUTS_BY_GAINS = (3.0, 3.0), (8.0, 1.5)


def knows_jacobian(plan: "Plan") -> bool:
    return plan.layout.size <= MOST_ENTRIES


def _batch(plan: "Plan") -> float:
    """The samples that a step averages, in effect: between messages an agent has only its own."""
    return plan.agents / (1 + (plan.agents - 1) * (1 - 1 / math.sqrt(plan.local_steps)))


@dataclass
class Ceiling:
    """The outcome of the latest survey that found the oracle defined."""

    delay: float
    steps: Pair = 0.0, 0.0
    """α is zero while x waits for y."""
    radii: Pair = 0.0, 0.0
    caution: Pair = 1.0, 1.0
    rate: float = 0.0
    """At which the slowest mode decays under these steps; 0 if unknown."""
    surveys: int = 0
    calls: float = 0.0
    """Spent on surveys so far, by the average agent."""
    confirmed: bool = False
    """Whether the survey agreed with the one before."""
    troubled: bool = False
    sluggish: bool = False
    """Whether only gains are known, and y follows x slowly enough for the two to swing."""
    basis: str = ""

    def request(self, plan: "Plan", progress: Progress, jitter: Pair) -> State:
        left, batch = (
            _BUDGET[0] + _BUDGET[1] * progress.step - self.calls,
            min(round(_batch(plan)), 2),
        )
        calls = min(_CALLS[0] + progress.step / 2, _CALLS[1], left)
        count = min(calls / (plan.layout.size + 2), _JACOBIANS[1] / plan.agents)
        count = max(count, min(_JACOBIANS[0] / plan.agents, 4))
        effort = 5 if progress.step < 50 else 12 if progress.step < 1000 else 36
        affordable = max(int(left / (4 * batch)) - 16, 5)  # steps of y, after all other probes
        return {
            "point": _narrowed(progress.point),
            "time": progress.step,
            "radii": self.radii,
            "jitter": jitter,
            "jacobians": math.ceil(count) if knows_jacobian(plan) else 0,
            "batch": batch,
            "powers": min(effort, 12, affordable),
            "relax": min(_PATIENT if self.troubled else effort, affordable),
        }

    def update(
        self, plan: "Plan", found: dict[int, State], progress: Progress, travelled: Pair | None
    ) -> None:
        """`travelled` is how far x and y have lately gone, or None if x is not on its way."""
        weights = np.array([plan.weights[agent] if plan.weights else 1.0 for agent in found])

        def pooled(name: str) -> Pair:
            return _pair(np.average([one[name] for one in found.values()], 0, weights))

        self.radii = _pair(np.median([one["radii"] for one in found.values()], axis=0))
        self.calls += sum(one["calls"] for one in found.values()) / len(found)
        self.delay = delay_in_steps(plan, progress.staleness)
        conditions = Conditions(self.delay, _batch(plan), max(4 * progress.step, _HORIZON))
        caps = _pair([self._cap(block, pooled("sizes")[block], travelled) for block in (X, Y)])
        if knows_jacobian(plan):
            shares = zip(weights / weights.mean(), found.values(), strict=True)
            samples = np.concatenate([share * one["jacobians"] for share, one in shares])
            size = plan.layout.x.size
            steps, self.rate = stability.from_jacobians(samples, size, self.radii, caps, conditions)
        else:
            steps = stability.from_gains(pooled("own"), pooled("loop"), caps, conditions)
            # A cursory survey ends before y has followed, so it cannot disprove a lag.
            self.sluggish |= pooled("loop")[1] > _SLUGGISH
        self.basis = "jacobian" if knows_jacobian(plan) else "gains"
        chosen = list(steps) if plan.layout.y.size else [steps[X], 0.0]
        for block, step in enumerate(chosen):
            if step > math.sqrt(UNBOUNDED):  # the samples are zero here and all around
                chosen[block], self.basis = self.steps[block] or _GUESS, "guess"
        # An f that is zero for any x, as at the start of SOBA, shows its scale once y has moved.
        if not self.surveys and chosen[Y] and all(one["silent"] for one in found.values()):
            chosen[X], self.radii = 0.0, (0.0, self.radii[Y])
        self._adopt(_pair(chosen))

    def _cap(self, block: int, size: float, travelled: Pair | None) -> float:
        """Keeps a step within the region that was measured, which matters where all is flat."""
        reach = max(_REACH * self.radii[block], travelled[block] / 4 if travelled else 0.0)
        cap = reach / size / (1 + 0.6 * self.delay) if size else UNBOUNDED
        # Iterates that swing across a saturating oracle see small gains, and must not swing more.
        held = self.steps[block] and not travelled and self.basis != "guess"
        rise = _RISE_OF_RATIO if block == Y and self.basis == "jacobian" else _RISE
        return min(cap, rise * self.steps[block] if held else UNBOUNDED)

    def _adopt(self, steps: Pair) -> None:
        rises = np.divide(steps, self.steps, out=np.ones(2), where=np.greater(self.steps, 0))
        self.confirmed = bool(self.steps[X] and np.abs(np.log(rises)).max() < math.log(_AGREEMENT))
        # A lower ceiling explains the trouble that called for caution. y is never held back more
        # than x, since a y that lags only makes x swing again.
        caution = np.minimum(self.caution / np.minimum(rises, 1), 1)
        self.caution = _pair([caution[X], caution.max()])
        self.steps, self.surveys = steps, self.surveys + 1

    def lower(self, plan: "Plan", degree: float) -> None:
        cuts = _CUTS if knows_jacobian(plan) or not plan.layout.y.size else _CUTS_BY_GAINS
        self.caution, self.confirmed = _pair(self.caution / np.power(cuts, degree)), False
        self.troubled = True


def _narrowed(point: Vector) -> Vector:
    """A very large point in float32, if it fits: an agent holds it twice while it probes."""
    fits = point.size > _HUGE and (1e-12 < norm(point) < 1e12 or not point.any())
    return point.astype(np.float32, copy=False) if fits else point


def _pair(values: State) -> Pair:
    return float(values[X]), float(values[Y])
