"""The simulator, with replies delivered in the order of a recorded trace."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ray_efttsa.core.agent import Agent
from ray_efttsa.core.coordinator import Coordinator
from ray_efttsa.core.errors import InputError
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.messages import Reply, Step, Task, Tasks
from ray_efttsa.core.plan import Plan
from ray_efttsa.core.reports import Checkpoint, News
from ray_efttsa.core.trace import Event
from ray_efttsa.engines.base import Engine, Job
from ray_efttsa.engines.loop import RoundLoop

_REQUESTS = Event.JOIN, Event.CHECKPOINT, Event.STOP


@dataclass(frozen=True, kw_only=True)
class Replay(Engine):
    """Feeds the coordinator its recorded inputs. Times are the recorded ones.

    Where the trace ends before the run does, the tasks then in flight are finished, so an error
    that ended the recorded run is raised again.

    Args:
        trace: rows of `TRACE_ROW`.
        starts: for the first start and each resume, the trace's length then, and the settings
            that differed from the job's, such as `steps` before an extension.
        threads: for BLAS and OpenMP, as the recorded agents had.
    """

    trace: Vector = field(repr=False)
    starts: Sequence[tuple[int, Mapping[str, Any]]] = ((0, {}),)
    threads: int = 1

    def run(self, job: Job, requests: Callable[[], list[Event]]) -> Generator[News, None, None]:
        resumes = np.flatnonzero(self.trace["event"] == Event.RESUME).tolist()
        saved: Checkpoint | None = None
        with threadpool_limits(self.threads):
            for start, end in zip([0, *resumes], [*resumes, None], strict=True):
                changes = [settings for length, settings in self.starts if length <= start][-1]
                link = _AsRecorded(job, changes, self.trace[start:end])
                loop = RoundLoop(link.coordinator, link, link.clock)
                loop.start(link.first_members(), saved, recoverable=False)
                while True:
                    link.stopping |= Event.STOP in requests()
                    news = loop.advance(job.attentive)
                    resumed = news.checkpoint is not None and news.checkpoint.trace_length == end
                    if resumed and not link.stopping:
                        saved = news.checkpoint
                        yield news._replace(stop_reason=None)
                        break
                    yield news if link.stopping else link.judged(news)
                    if news.stop_reason or news.error:
                        return


def _parties(job: Job, changes: Mapping[str, Any]) -> tuple[Coordinator, list[Agent]]:
    def plan() -> Plan:
        own: Plan = job.frozen_plan.thaw()
        own.settings = replace(own.settings, **changes)
        own.steps = own.settings.steps
        own.persistent = True  # for the same audits and checkpoints as the recorded run had
        return own

    agents = [Agent(index, plan(), oracle) for index, oracle in enumerate(job.oracles)]
    return Coordinator(plan(), job.start), agents


def audit_oracles(job: Job, saved: Checkpoint) -> None:
    """Refuses oracles other than those of the saved run, as the first step of a resume does."""
    coordinator, agents = _parties(job, {})
    for agent, task in coordinator.start(saved.agents, saved):
        coordinator.receive(agents[agent].step(task), 0.0)


class _AsRecorded:
    """The link of one coordinator's life. A task is done only when its reply is due."""

    def __init__(self, job: Job, changes: Mapping[str, Any], rows: Vector) -> None:
        self.coordinator, self._agents = _parties(job, changes)
        self.stopping = False
        self._now = float(rows["seconds"][0]) if rows.size else 0.0
        self._rows = rows[np.isin(rows["event"], (Event.ARRIVAL, *_REQUESTS))]
        self._next = 0
        self._in_flight: dict[int, Task] = {}
        self._control: Tasks = []

    def clock(self) -> float:
        return self._now

    @property
    def _used_up(self) -> bool:
        return self._next == self._rows.size

    def first_members(self) -> list[int]:
        """Those who joined before the clock moved. Later ones join by request."""
        members = []
        while not self._used_up:
            event, agent, _, seconds = self._rows[self._next].item()
            if event != Event.JOIN or seconds != self._now:
                break
            members.append(agent)
            self._next += 1
        return members

    def send(self, tasks: Tasks) -> None:
        for agent, task in tasks:
            if isinstance(task, Step):
                self._in_flight[agent] = task
            else:
                self._control.append((agent, task))

    def receive(self, timeout: float) -> Sequence[Reply]:
        agent, task = self._control.pop(0) if self._control else self._next_arrival()
        return (self._agents[agent].step(task),)

    def _next_arrival(self) -> tuple[int, Task]:
        while not (self._used_up or self.stopping):
            event, agent, _, self._now = self._rows[self._next].item()
            self._next += 1
            if event != Event.ARRIVAL:
                self.coordinator.request(Event(event), agent)
            elif agent in self._in_flight:
                return agent, self._in_flight.pop(agent)
            else:
                raise self._mismatch(f"has no task for agent {agent}")
        self.coordinator.request(Event.STOP)
        agent = next(iter(self._in_flight))
        return agent, self._in_flight.pop(agent)

    def judged(self, news: News) -> News:
        """Tells an end that the trace called for from one that it did not."""
        if news.stop_reason and not self._used_up:
            return news._replace(error=self._mismatch("ends"))
        stopped = news.stop_reason == "stopped"
        return news._replace(stop_reason="end of the recording") if stopped else news

    def _mismatch(self, what: str) -> InputError:
        return InputError(
            f"At step {self.coordinator.model.step:.0f} the replay {what}, unlike the recorded "
            "run. Either the problem or a setting differs, or the oracle has randomness of its own."
        )
