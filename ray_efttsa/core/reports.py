"""What the coordinator tells the driver, and when."""

import math
from typing import Any, NamedTuple

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.meters import Traffic
from ray_efttsa.core.model import Model
from ray_efttsa.core.packing import State

_REPORTS_PER_RUN = 200
_MOST_ROUNDS_BETWEEN = 1000
_ENTRIES_PER_ROUND = 2000  # a report costs about as much as a round, so large models get few
_EARLY_SPACING = 1.25  # early steps matter on a logarithmic axis


class Report(NamedTuple):
    """The run at one moment: enough to make a result from."""

    step: float
    seconds: float
    point: Vector
    answer: Vector
    scalars: dict[str, float]
    staleness: list[int]
    traffic: Traffic
    probe_calls: int
    waiting: float
    schedule: dict[str, Any]
    converged: bool = False
    diagnosis: str = "A run is judged when it stops: let this one finish, or resume it."
    """One sentence with a remedy; empty when converged."""
    interval: tuple[Vector, Vector] | None = None
    """Flat lower and upper 95% bounds for x, on a final report that can back them."""


class Checkpoint(NamedTuple):
    """Everyone's packed state, taken with no task in flight."""

    step: float
    trace_length: int
    coordinator: bytes
    agents: dict[int, bytes]


class News(NamedTuple):
    """All that happened since the driver last heard. The checkpoint comes after the rest."""

    step: float
    reports: list[Report]
    notices: list[str]
    trace: bytes
    checkpoint: Checkpoint | None
    stop_reason: str | None  # set once the run is over; the last report is then the final one
    error: BaseException | None = None


class Recovery(NamedTuple):
    """From an engine: the run has gone back to `checkpoint`, and all news since then is void."""

    checkpoint: Checkpoint | None  # None: back to the start
    cause: str
    redone_steps: float


class Status(NamedTuple):
    """From an engine that is not stepping. If `notable`, the user must hear of the wait."""

    text: str
    notable: bool = False


class Reporter:
    """Makes reports at steps that depend on the settings alone."""

    def __init__(self, model: Model) -> None:
        plan = model.plan
        self._model = model
        self._fixed = plan.settings.record_every
        self._least = plan.local_steps * min(100, plan.layout.size // _ENTRIES_PER_ROUND)
        spread = math.ceil(plan.steps / _REPORTS_PER_RUN)
        self._every = max(self._least, min(spread, _MOST_ROUNDS_BETWEEN * plan.local_steps))
        self._last: list[Any] = [model.point, 0.0, 0.0, 0, 0.0]
        self.last_step = -1.0

    def _plan_next(self) -> None:
        step, every = math.floor(self.last_step), self._fixed or self._every
        due = (step // every + 1) * every
        if not self._fixed:
            due = min(due, max(math.ceil(step * _EARLY_SPACING), step + self._least, step + 1))
        self._model.notes_due = min(due, self._model.plan.steps)

    def report(self, seconds: float) -> Report:
        model, meters, layout = self._model, self._model.meters, self._model.plan.layout
        progress = model.progress()
        scalars = meters.mean_notes()
        point, alpha_mass, beta_mass, updates, then = self._last
        masses = meters.alpha_mass - alpha_mass, meters.beta_mass - beta_mass
        sizes = model.schedule.sizes(min(progress.step, model.plan.steps - 1))
        for block, (variable, size, equation) in enumerate(
            [(layout.x, "alpha", "f"), (layout.y, "beta", "g")]
        ):
            if variable.size:
                scalars[f"step_size/{size}"] = float(sizes[block])
                if mass := masses[block]:  # the mean direction since then, in which noise cancels
                    moved = model.point[variable.span] - point[variable.span]
                    scalars[f"residual/{equation}"] = math.sqrt(np.vdot(moved, moved)) / mass
        scalars |= {"bytes/up": meters.bytes_up, "bytes/down": meters.bytes_down}
        if seconds > then and meters.updates > updates:
            scalars["throughput/updates_per_second"] = (meters.updates - updates) / (seconds - then)
        self._last = [model.point, meters.alpha_mass, meters.beta_mass, meters.updates, seconds]
        self.last_step = progress.step
        self._plan_next()
        return Report(
            progress.step,
            seconds,
            progress.point,
            progress.answer,
            scalars,
            list(meters.staleness),
            Traffic(meters.bytes_up, meters.bytes_down, meters.bytes_probes),
            meters.probe_calls,
            meters.waiting,
            model.schedule.describe(),
        )

    def state_dict(self) -> State:
        return [self.last_step, *self._last]

    def load_state_dict(self, state: State) -> None:
        self.last_step, *self._last = state
        self._plan_next()
