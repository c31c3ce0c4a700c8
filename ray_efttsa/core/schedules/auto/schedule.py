"""The default schedule."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.auto.ceiling import Ceiling, delay_in_steps
from ray_efttsa.core.schedules.auto.course import BATCHES, Course
from ray_efttsa.core.schedules.auto.differences import Differences, UndefinedError, X, Y, norm
from ray_efttsa.core.schedules.auto.probing import measure
from ray_efttsa.core.schedules.auto.refuge import Alarm, Refuge
from ray_efttsa.core.schedules.base import Advice, Progress, Schedule, Survey

if TYPE_CHECKING:
    from ray_efttsa.core.plan import Plan
    from ray_efttsa.core.sampler import Sampler

# By the straightness of the course: the power of time in the steps, and in the average's weights.
_STRAIGHTNESS = 0.4, 1.2, 3.0
_STEP_POWERS = -0.75, 0.0, 1.5
_WEIGHT_POWERS = 1.0, 1.0, 6.0
_RESTLESSNESS, _HASTE = (1.0, 2.0), 2.0
_RESIDUE = 0.3, 0.7
_SWING = 0.6
_SHORTEST_BATCH = 6
_LAG_IN_JITTERS = 2.0
_MOST_BACK_OFFS = 12


@dataclass
class _Leg:
    """The stretch from one review to the next, over which steps and weights are powers of time."""

    start: float = 0.0
    origin: float = 0.0  # the step at which the run last set out
    level: float = 1.0  # the steps at `start`, as a share of the ceiling
    power: float = 0.0
    weight: float = 1.0
    weight_power: float = 1.0
    averaged_from: float = 0.0
    survey_at: float = 0.0
    surveys: int = 0
    back_offs: int = 0
    caution: list[float] = field(default_factory=lambda: [1.0, 1.0])
    surveyed: Vector | None = None


class AutoSteps(Schedule):
    """Finds both step sizes, and their decay, from the oracle alone.

    Now and then the agents probe the oracle for the largest safe steps. The steps stay there while
    x travels, and decay once it has settled. `result.schedule` tells what was chosen.
    """

    def __repr__(self) -> str:
        return "AutoSteps()"

    def begin(self, plan: "Plan") -> None:
        self._plan, self._leg = plan, _Leg()
        self._ceiling, self._course, self._refuge = Ceiling(plan), Course(plan.layout), Refuge()
        self._shortest = max(_SHORTEST_BATCH + self._ceiling.delay, plan.local_steps)
        self._lateness = 1.0
        self._prepare()
        self.review_at = 0.0

    def sizes(self, k: float) -> tuple[float, float]:
        change = ((k + self._shift) / self._base) ** self._power
        return self._alpha * change, self._beta * change

    def weight(self, k: float) -> float:
        leg = self._leg
        return leg.weight * ((k - leg.origin + 1) / (leg.start - leg.origin + 1)) ** leg.weight_power

    def _prepare(self) -> None:
        leg, (alpha, beta) = self._leg, self._ceiling.steps
        self._shift = BATCHES * self._shortest - leg.origin
        self._base, self._power = leg.start + self._shift, leg.power
        self._alpha = alpha * leg.caution[X] * leg.level * self._lateness
        self._beta = beta * leg.caution[Y] * leg.level * self._lateness

    def _next_review(self, step: float) -> float:
        return step + max((step - self._leg.origin) * (2 ** (1 / BATCHES) - 1), self._shortest)

    def review(self, progress: Progress) -> Advice:
        leg, course, step = self._leg, self._course, progress.step
        added = (step - leg.start) * self.weight((step + leg.start - 1) / 2)
        with np.errstate(all="ignore"):
            course.close_batch(progress, added if self._plan.settings.averaging else 0.0)
            alarm = self._refuge.watch(progress, *course.last_move(), step - leg.origin)
            if alarm is Alarm.WILD:
                return Advice.BACK_OFF
            straightness, lags = course.straightness(), course.lags(_LAG_IN_JITTERS)
        if straightness is None or math.isnan(straightness):
            straightness = _STRAIGHTNESS[1]
        self.review_at, advice = self._next_review(step), Advice.NOTHING
        leg.level *= ((step + self._shift) / self._base) ** leg.power
        leg.weight, leg.start = self.weight(step), step
        room = -math.log(leg.level) / math.log((self.review_at + self._shift) / (step + self._shift))
        leg.power = min(float(np.interp(straightness, _STRAIGHTNESS, _STEP_POWERS)), room)
        if leg.power < 0:
            leg.power *= float(np.interp(course.restlessness(), _RESTLESSNESS, (1, _HASTE)))
        if alarm:
            leg.caution = self._more_caution(_SWING)
        leg.weight_power = float(np.interp(straightness, _STRAIGHTNESS, _WEIGHT_POWERS))
        leg.weight_power = max(leg.weight_power, float(np.interp(course.residue(), _RESIDUE, (1, 5))))
        if lags:
            leg.weight, leg.averaged_from = 1.0, step
            course.restart_average()
            advice |= Advice.RESTART_AVERAGE
        if step >= leg.survey_at and self._wants_survey(progress):
            advice |= Advice.SURVEY
        if self._plan.asynchronous:
            delay = delay_in_steps(self._plan, progress.staleness)
            self._lateness = min((self._ceiling.delay + 0.5) / (delay + 0.5), 1.0)
        self._prepare()
        return advice

    def _travelled(self, point: Vector) -> tuple[float, float]:
        layout, before = self._plan.layout, self._leg.surveyed
        if before is None:
            return 0.0, 0.0
        x, y = (norm(point[part.span] - before[part.span]) for part in (layout.x, layout.y))
        return x, y

    def _wants_survey(self, progress: Progress) -> bool:
        return self._leg.surveys < 3 or self._leg.level > 0.25

    def survey(self, progress: Progress) -> Survey:
        leg, ceiling = self._leg, self._ceiling
        if not leg.surveys:
            self._refuge = Refuge(progress.point)
        jitter = self._course.jitter(X), self._course.jitter(Y)
        findings = yield ceiling.request(progress, jitter)
        if found := [one for one in findings.values() if one]:
            before = ceiling.steps
            with np.errstate(all="ignore"):
                straightness = self._course.straightness()
                travels = straightness is None or straightness > _STRAIGHTNESS[1]
                ceiling.update(found, progress, self._travelled(progress.point) if travels else None)
            self._lateness = 1.0
            rises = [new / old if old else 1.0 for new, old in zip(ceiling.steps, before, strict=True)]
            self._refuge.usual *= min(max(rises[X], 1), 10)
            # A lower ceiling explains the trouble that called for caution.
            leg.caution = [min(share / min(rise, 1), 1) for share, rise in zip(leg.caution, rises, strict=True)]
        leg.surveys, leg.surveyed = leg.surveys + 1, progress.point
        leg.survey_at = leg.origin + 3.5 * (progress.step - leg.origin) + 24
        self.review_at = self._next_review(leg.start)
        self._prepare()

    def probe(self, sampler: "Sampler", request: State, rng: np.random.Generator) -> State:
        try:
            with np.errstate(all="ignore"):
                return measure(
                    Differences(sampler, request["point"], request["time"], rng), request
                )
        except UndefinedError:
            return None

    def _more_caution(self, degree: float) -> list[float]:
        cuts = (3, 3) if self._ceiling.whole or not self._plan.layout.y.size else (8, 1.5)
        return [share / cut**degree for share, cut in zip(self._leg.caution, cuts, strict=True)]

    def back_off(self, progress: Progress) -> Vector | None:
        leg, step = self._leg, progress.step
        if leg.back_offs >= _MOST_BACK_OFFS or not step:
            return None
        caution = self._more_caution(1.0)
        self._leg = _Leg(step, step, leg.level, averaged_from=step, caution=caution)
        self._leg.surveys, self._leg.back_offs = leg.surveys, leg.back_offs + 1
        self._leg.survey_at = step + 24
        self._course.forget()
        self.review_at = self._next_review(step)
        self._prepare()
        return self._refuge.retreat()

    def describe(self) -> dict[str, Any]:
        leg = self._leg
        return {
            "alpha": self._alpha,
            "beta": self._beta,
            "level": leg.level,
            "decay": -leg.power,
            "delay": self._ceiling.delay,
            "averaged_from": leg.averaged_from,
            "surveys": leg.surveys,
            "back_offs": leg.back_offs,
            "capped": self._ceiling.capped,
        }

    def state_dict(self) -> State:
        parts = vars(self._leg), vars(self._refuge), self._ceiling.state_dict(), self._course.state_dict()
        return [self.review_at, self._lateness, *parts]

    def load_state_dict(self, state: State) -> None:
        self.review_at, self._lateness, leg, refuge, ceiling, course = state
        self._leg, self._refuge = _Leg(**leg), Refuge(**refuge)
        self._ceiling.load_state_dict(ceiling)
        self._course.load_state_dict(course)
        self._prepare()
