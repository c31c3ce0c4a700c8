"""Pacing in rounds: a barrier, and behind it a delay line of fixed length."""

from collections import deque
from collections.abc import Sequence

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.messages import Step, Tasks, Update
from ray_efttsa.core.model import Model
from ray_efttsa.core.packing import State
from ray_efttsa.core.timing import FixedDelay


class Rounds:
    """Algorithms 1 to 3. A round's cohort is everyone or, for delays in arrivals, one agent."""

    def __init__(self, model: Model) -> None:
        timing = model.plan.timing
        self._model = model
        self._delay = timing.delay if isinstance(timing, FixedDelay) else 0
        self._in_turn = isinstance(timing, FixedDelay) and timing.unit == "arrivals"
        self._cohort: Sequence[int] = range(model.plan.agents)
        self._turn = 0
        self._task: Step | None = None
        self._updates: list[Update] = []
        self._line: deque[Vector] = deque()

    def join(self, agent: int) -> None:
        """Rounds start only once everyone is there."""

    def dispatch(self, now: float) -> Tasks:
        model = self._model
        if self._task is not None or model.dispatched >= model.budget:
            return []
        if self._in_turn:
            self._cohort = [self._turn % model.plan.agents]
            self._turn += 1
        left = -((model.dispatched - model.budget) // len(self._cohort))
        self._task = task = model.task(self._cohort, min(model.plan.local_steps, left))
        return [(agent, task) for agent in self._cohort]

    def accept(self, update: Update, now: float) -> None:
        updates, model = self._updates, self._model
        updates.append(update)
        if len(updates) < len(self._cohort):
            return
        assert self._task is not None
        updates.sort()  # by agent
        self._line.append(model.absorb(self._task, updates))
        self._task, self._updates = None, []
        if len(self._line) > self._delay:
            model.apply(self._line.popleft())
            model.meters.count_staleness(self._delay, len(updates))

    def settle(self) -> None:
        """A drained round leaves nothing half done; the delay line is part of the state."""

    def discard(self) -> None:
        self._task, self._updates = None, []
        self._line.clear()

    def state_dict(self) -> State:
        return {"turn": self._turn, "line": list(self._line)}

    def load_state_dict(self, state: State) -> None:
        self._turn, self._line = state["turn"], deque(state["line"])
