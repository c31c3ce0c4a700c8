"""The default schedule."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.auto.differences import Differences, UndefinedError
from ray_efttsa.core.schedules.auto.probing import measure
from ray_efttsa.core.schedules.base import Advice, Progress, Schedule, Survey

if TYPE_CHECKING:
    from ray_efttsa.core.plan import Plan
    from ray_efttsa.core.sampler import Sampler


class AutoSteps(Schedule):
    """Finds both step sizes from the oracle alone."""

    def __repr__(self) -> str:
        return "AutoSteps()"

    def begin(self, plan: "Plan") -> None:
        self._batch = min(plan.agents, 2) if plan.local_steps == 1 else 1
        late = plan.delay_in_rounds + plan.asynchronous
        self._lags = [
            plan.local_steps**0.5 * (late + float(kept) ** -0.5) for kept in plan.retention
        ]
        self._steps, self._radii, self._caution = [0.0, 0.0], [0.0, 0.0], 1.0
        self._start: Vector | None = None
        self.review_at = 0.0

    def sizes(self, k: float) -> tuple[float, float]:
        decay = (1 + k / 500) ** (-2 / 3)
        return self._steps[0] * decay, self._steps[1] * decay

    def weight(self, k: float) -> float:
        return k + 1

    def review(self, progress: Progress) -> Advice:
        self.review_at = 4 * progress.step + 32
        return Advice.SURVEY

    def survey(self, progress: Progress) -> Survey:
        self.review_at = 4 * progress.step + 32
        if self._start is None:
            self._start = progress.point
        request = {"point": progress.point, "time": progress.step, "radii": self._radii}
        effort = 5 if progress.step < 100 else 12
        findings = yield request | {"batch": self._batch, "powers": effort, "relax": effort}
        if not (found := [one for one in findings.values() if one]):
            return
        self._radii = found[0]["radii"]
        gains = [*np.mean([one["own"] for one in found], axis=0).tolist(), 0.0][:2]
        gains = [gain * lag for gain, lag in zip(gains, self._lags, strict=True)]
        if "loop" in found[0]:
            loop, lag = np.mean([one["loop"] for one in found], axis=0).tolist()
            gains[0] += loop * lag * max(self._lags) / 2
        self._steps = [gain and 0.5 * self._caution / gain for gain in gains]

    def probe(self, sampler: "Sampler", request: State, rng: np.random.Generator) -> State:
        try:
            with np.errstate(all="ignore"):
                return measure(
                    Differences(sampler, request["point"], request["time"], rng), request
                )
        except UndefinedError:
            return None

    def back_off(self, progress: Progress) -> Vector | None:
        self._caution /= 4
        self._steps = [step / 4 for step in self._steps]
        return self._start if self._caution > 1e-4 else None

    def describe(self) -> dict[str, Any]:
        return {"alpha": self._steps[0], "beta": self._steps[1]}

    def state_dict(self) -> State:
        return [self._steps, self._radii, self._caution, self._start, self.review_at]

    def load_state_dict(self, state: State) -> None:
        self._steps, self._radii, self._caution, self._start, self.review_at = state
