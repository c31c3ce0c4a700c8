"""The default schedule."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ray_efttsa.core.errors import InputError
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.auto.ceiling import Ceiling
from ray_efttsa.core.schedules.auto.course import Course
from ray_efttsa.core.schedules.auto.delay import delay_in_steps
from ray_efttsa.core.schedules.auto.differences import Differences, UndefinedError, X, Y
from ray_efttsa.core.schedules.auto.pace import WANDERING, Pace
from ray_efttsa.core.schedules.auto.probing import measure
from ray_efttsa.core.schedules.auto.refuge import Alarm, Refuge
from ray_efttsa.core.schedules.base import Advice, Progress, Schedule, Survey

if TYPE_CHECKING:
    from ray_efttsa.core.plan import Plan
    from ray_efttsa.core.sampler import Sampler

_SHORTEST_BATCH = 6
_LAG = 2.0, 4.0  # of the average of x and of y, in multiples of their scatter
_FIRST_RESURVEY, _SURVEY_GROWTH = 24, 3.5
_SAFE_LEVEL = 0.25  # steps this far below their ceiling need no new survey
_LEAST_RATIO = 0.25
_SWING_CUT = 0.6  # of the cut that a blow-up brings, as a power
_MOST_BACK_OFFS = 12


class AutoSteps(Schedule):
    """Finds both step sizes, and their decay, from the oracle alone.

    Now and then the agents probe the oracle for the largest safe steps. The steps stay there while
    x travels, and decay once it has settled. `result.schedule` tells what was chosen.
    """

    def __repr__(self) -> str:
        return "AutoSteps()"

    def begin(self, plan: "Plan") -> None:
        self._plan, self._delay, layout = plan, delay_in_steps(plan, []), plan.layout
        self._ceiling, self._refuge = Ceiling(self._delay), Refuge()
        self._pace = Pace(max(_SHORTEST_BATCH + self._delay, plan.local_steps))
        self._courses = Course(layout, layout.x.span), Course(layout, layout.y.span)
        self._survey_at, self._back_offs = 0.0, 0
        self._prepare()
        self.review_at = 0.0

    def sizes(self, k: float) -> tuple[float, float]:
        change = ((k + self._shift) / self._base) ** self._power
        return self._alpha * change, self._beta * change

    def weight(self, k: float) -> float:
        return self._pace.weight(k)

    def _prepare(self) -> None:
        """Works out what `sizes` needs until the next review."""
        pace, ceiling = self._pace, self._ceiling
        self._shift, self._base, self._power = pace.shift, pace.start + pace.shift, pace.power
        share = pace.level * min((ceiling.delay + 0.5) / (self._delay + 0.5), 1.0)
        self._alpha, self._beta = (share * ceiling.caution[b] * ceiling.steps[b] for b in (X, Y))
        if ceiling.sluggish:
            # Gains may overrate the safe α/β, and x would then swing however far both decay.
            self._alpha *= min(max(pace.level / Pace.level, _LEAST_RATIO), 1.0)
        self.review_at = pace.end

    def _straightness(self) -> float | None:
        """That of x, or of y while x stands still."""
        return self._courses[X].straightness() or self._courses[Y].straightness()

    def _travels(self) -> bool:
        straightness = self._straightness()
        return straightness is None or straightness > WANDERING

    @np.errstate(all="ignore")
    def review(self, progress: Progress) -> Advice:
        pace, ceiling, x = self._pace, self._ceiling, self._courses[X]
        share = pace.advance(progress.step)
        for course in self._courses:
            course.close_batch(progress, share if self._plan.settings.averaging else 1.0)
        alarm = self._refuge.watch(progress, *x.last_move(), progress.step - pace.origin)
        if alarm is Alarm.WILD or not sum(one.distance for one in self._courses) < math.inf:
            return Advice.BACK_OFF
        if alarm is Alarm.SWINGING:
            ceiling.lower(self._plan, _SWING_CUT)
        straightness = self._straightness()
        pace.steer(
            WANDERING if straightness is None else straightness,
            x,
            ceiling.rate * min(ceiling.caution),
        )
        advice = Advice.NOTHING
        if any(course.lags(lag) for course, lag in zip(self._courses, _LAG, strict=True)):
            pace.restart_average()
            advice |= Advice.RESTART_AVERAGE
        doubted = self._travels() or not ceiling.confirmed
        urgent = alarm or ceiling.basis == "guess"
        if progress.step >= self._survey_at and (urgent or (doubted and pace.level > _SAFE_LEVEL)):
            advice |= Advice.SURVEY
        if progress.step >= self._survey_at and ceiling.surveys and not ceiling.steps[X]:
            self._set_out(progress.step, Pace.level)  # x has waited for y long enough
            advice = Advice.SURVEY | Advice.RESTART_AVERAGE
        self._delay = delay_in_steps(self._plan, progress.staleness)
        self._prepare()
        return advice

    def survey(self, progress: Progress) -> Survey:
        plan, ceiling, (x, y) = self._plan, self._ceiling, self._courses
        if self._refuge.start is None:
            self._refuge.start = progress.point
        findings = yield ceiling.request(plan, progress, (x.jitter, y.jitter))
        before = ceiling.steps[X]
        if found := {agent: one for agent, one in findings.items() if one}:
            recovering = self._back_offs and progress.step == self._pace.origin
            travelled = (x.distance, y.distance) if self._travels() and not recovering else None
            with np.errstate(all="ignore"):
                ceiling.update(plan, found, progress, travelled)
            self._delay = ceiling.delay
            if before:  # longer steps make longer moves
                self._refuge.usual *= max(ceiling.steps[X] / before, 1.0)
        elif not ceiling.surveys and progress.step:
            raise InputError(
                "AutoSteps cannot measure the oracle, which is not finite around the start. Start "
                "elsewhere, keep to its domain with a projection, or set the steps by hand."
            )
        # With nothing measured yet, one batch of zero steps lets the agents name a bad sample.
        wait = (_SURVEY_GROWTH - 1) * progress.step + _FIRST_RESURVEY
        self._survey_at = progress.step + wait * bool(ceiling.surveys)
        self._prepare()

    def probe(self, sampler: "Sampler", request: State, rng: np.random.Generator) -> State:
        try:
            with np.errstate(all="ignore"):
                oracle = Differences(sampler, request["point"], request["time"], rng)
                return measure(oracle, request)
        except UndefinedError:
            return None

    def back_off(self, progress: Progress) -> Vector | None:
        if self._back_offs >= _MOST_BACK_OFFS or not self._ceiling.surveys:
            return None
        self._set_out(progress.step, self._pace.level)
        self._back_offs += 1
        self._ceiling.lower(self._plan, 1.0)
        self._prepare()
        self.review_at = progress.step  # which brings a survey at once
        return self._refuge.retreat()

    def _set_out(self, step: float, level: float) -> None:
        self._pace = Pace(self._pace.shortest, step, step, level, averaged_from=step)
        for course in self._courses:
            course.forget()

    def describe(self) -> dict[str, Any]:
        return {
            "alpha": self._alpha,
            "beta": self._beta,
            "level": self._pace.level,
            "decay": 0.0 - self._pace.power,
            "delay": self._delay,
            "basis": self._ceiling.basis,
            "surveys": self._ceiling.surveys,
            "back_offs": self._back_offs,
            "averaged_from": self._pace.averaged_from,
        }

    def state_dict(self) -> State:
        parts = [dict(vars(part)) for part in (self._ceiling, self._pace, self._refuge)]
        courses = [course.state_dict() for course in self._courses]
        return [self._delay, self._survey_at, self._back_offs, courses, *parts]

    def load_state_dict(self, state: State) -> None:
        self._delay, self._survey_at, self._back_offs, courses, ceiling, pace, refuge = state
        self._ceiling, self._pace, self._refuge = Ceiling(**ceiling), Pace(**pace), Refuge(**refuge)
        for course, saved in zip(self._courses, courses, strict=True):
            course.load_state_dict(saved)
        self._prepare()
