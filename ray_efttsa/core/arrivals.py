"""Pacing by arrivals: each update counts when it comes, within a bound on staleness."""

from ray_efttsa.core.errors import require_positive
from ray_efttsa.core.fairness import Credit
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.messages import Step, Tasks, Update
from ray_efttsa.core.model import Model
from ray_efttsa.core.packing import State
from ray_efttsa.core.timing import Async
from ray_efttsa.core.trace import Event, Trace


class Arrivals:
    """A task is open from its dispatch until its update is admitted to the next version."""

    def __init__(self, model: Model, timing: Async, trace: Trace) -> None:
        self._model, self._trace = model, trace
        self._bound, self._batch, self._rule = timing.max_staleness, timing.batch, timing.rule
        self._credit = Credit(model.plan) if model.plan.balances_speeds else None
        self._idle: dict[int, float | None] = {}  # longest idle first, with the time it arrived
        self._open: dict[int, tuple[int, Step]] = {}  # oldest first, with the version it got
        self._held: dict[int, tuple[Update, float]] = {}
        self._pending: Vector | None = None  # the sum of the batch so far
        self._filled = 0

    def join(self, agent: int) -> None:
        self._idle.setdefault(agent)

    def dispatch(self, now: float) -> Tasks:
        model, idle, credit, bound = self._model, self._idle, self._credit, self._bound
        tasks: Tasks = []
        while idle and model.dispatched < model.budget:
            if bound is not None and (self._filled + len(self._open)) // self._batch > bound:
                break
            agent = credit.overdue(model.dispatched) if credit else None
            if agent is None:
                agent = next(iter(idle))
            elif agent not in idle:
                break
            arrived = idle.pop(agent)
            if arrived is not None:
                model.meters.waiting += now - arrived
            count = min(model.plan.local_steps, model.budget - model.dispatched)
            boost = credit.spend(agent, model.dispatched + count, count) if credit else 1.0
            task = model.task((agent,), count, boost)
            self._open[agent] = model.version, task
            tasks.append((agent, task))
        return tasks

    def accept(self, update: Update, now: float) -> None:
        if self._bound is None:
            self._admit(update, now, now)
            return
        self._held[update.agent] = update, now
        while (agent := self._admissible(self._bound)) is not None:
            self._admit(*self._held.pop(agent), now)

    def _admissible(self, bound: int) -> int | None:
        """The oldest held update, if the tasks before it can each afford to go one place later."""
        for place, (agent, (version, _)) in enumerate(self._open.items(), self._filled + 1):
            if agent in self._held:
                return agent
            if self._model.version + place // self._batch - version > bound:
                break
        return None

    def _admit(self, update: Update, arrived: float, now: float) -> None:
        model = self._model
        version, task = self._open.pop(update.agent)
        staleness = model.version - version
        change = model.absorb(task, (update,))
        if self._rule:
            change *= require_positive("The rule's weight", self._rule(staleness), or_zero=True)
        if self._pending is not None:
            change += self._pending
        self._pending = change
        self._filled += 1
        model.meters.count_staleness(staleness, 1)
        self._trace.log(Event.APPLIED, update.agent, staleness, now)
        self._idle[update.agent] = arrived
        if self._filled == self._batch:
            self._close_batch()

    def _close_batch(self) -> None:
        if self._pending is not None:
            self._model.apply(self._pending)
            self._pending, self._filled = None, 0

    def settle(self) -> None:
        """Once drained: applies a part batch, and stops counting idle time as waiting."""
        self._close_batch()
        self._idle = dict.fromkeys(self._idle)

    def discard(self) -> None:
        self._idle = dict.fromkeys(sorted([*self._idle, *self._open]))
        self._open, self._held, self._pending, self._filled = {}, {}, None, 0
        if self._credit:
            self._credit = Credit(self._model.plan, self._model.absorbed)

    def state_dict(self) -> State:
        return {"idle": list(self._idle), "credit": self._credit and self._credit.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self._idle = dict.fromkeys(state["idle"])
        if self._credit:
            self._credit.load_state_dict(state["credit"])
