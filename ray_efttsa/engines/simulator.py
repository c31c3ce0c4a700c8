"""The same agents and coordinator in one process, in virtual time."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from ray_efttsa.core.agent import Agent
from ray_efttsa.core.coordinator import Coordinator
from ray_efttsa.core.errors import InputError, require_integer, require_positive
from ray_efttsa.core.messages import Reply, Step, Task, Tasks
from ray_efttsa.core.plan import Plan
from ray_efttsa.core.reports import News
from ray_efttsa.core.trace import Event
from ray_efttsa.engines.base import Engine, Job
from ray_efttsa.engines.loop import RoundLoop
from ray_efttsa.engines.memory import keep_freed_memory

_JITTER_STREAM = 100


@dataclass(frozen=True, kw_only=True)
class Simulator(Engine):
    """By default the agents take turns. With any of the first three options, time is virtual.

    Args:
        speeds: each agent's oracle calls per virtual second.
        durations: for each agent, the virtual seconds that its tasks take, used in a cycle.
        jitter: the σ of a log-normal factor, of mean 1, on each task's duration.
        threads: for BLAS and OpenMP. Ray's agents give the same bits with the same number.
    """

    speeds: Sequence[float] | None = None
    durations: Sequence[Sequence[float]] | None = None
    jitter: float = 0.0
    threads: int = 1

    def __post_init__(self) -> None:
        for speed in () if self.speeds is None else self.speeds:
            require_positive("Each speed", speed)
        for cycle in () if self.durations is None else self.durations:
            require_positive("Each duration", np.min(cycle) if len(cycle) else None, or_zero=True)
        require_positive("jitter", self.jitter, or_zero=True)
        require_integer("threads", self.threads, 1)

    def run(self, job: Job, requests: Callable[[], list[Event]]) -> Generator[News, None, None]:
        count = job.plan.agents
        for name, values in ("speeds", self.speeds), ("durations", self.durations):
            if values is not None and len(values) != count:
                raise InputError(f"{name} has {len(values)} entries for {count} agents.")
        agents = [
            Agent(index, job.frozen_plan.thaw(), job.oracles[index]) for index in range(count)
        ]
        coordinator = Coordinator(job.frozen_plan.thaw(), job.start)
        keep_freed_memory()
        with threadpool_limits(self.threads):
            loop = self._start(job, coordinator, agents)
            while True:
                for event in requests():
                    coordinator.request(event)
                news = loop.advance(job.attentive)
                yield news
                if news.stop_reason or news.error:
                    return

    def _start(self, job: Job, coordinator: Coordinator, agents: list[Agent]) -> RoundLoop:
        if self.speeds is None and self.durations is None and not self.jitter:
            loop = RoundLoop(coordinator, _InTurn(agents))
        else:
            link = _InVirtualTime(agents, self, job.plan)
            loop = RoundLoop(coordinator, link, lambda: link.now)
        loop.start(range(len(agents)), job.saved, recoverable=False)
        return loop


class _InTurn:
    """Tasks are done in the order sent."""

    def __init__(self, agents: list[Agent]) -> None:
        self._agents = agents
        self._waiting: deque[tuple[int, Task]] = deque()
        self.send = self._waiting.extend

    def receive(self, timeout: float) -> Sequence[Reply]:
        agents, waiting = self._agents, self._waiting
        replies = [agents[agent].step(task) for agent, task in waiting]
        waiting.clear()
        return replies


class _InVirtualTime:
    """Tasks are done in the order in which they would end."""

    def __init__(self, agents: list[Agent], options: Simulator, plan: Plan) -> None:
        self.now = 0.0
        self._agents, self._jitter = agents, options.jitter
        self._speeds = [1.0] * len(agents) if options.speeds is None else options.speeds
        self._durations: list[Iterator[float]] = []
        if options.durations is not None:
            self._durations = [itertools.cycle(cycle) for cycle in options.durations]
        self._rng = plan.stream(0, _JITTER_STREAM)
        self._order = itertools.count()
        self._running: list[tuple[float, int, int, Task]] = []

    def send(self, tasks: Tasks) -> None:
        for agent, task in tasks:
            end = self.now + (self._duration(agent, task) if isinstance(task, Step) else 0.0)
            heapq.heappush(self._running, (end, next(self._order), agent, task))

    def _duration(self, agent: int, task: Step) -> float:
        work = next(self._durations[agent]) if self._durations else len(task.sizes) // 2
        if self._jitter:
            work *= self._rng.lognormal(-(self._jitter**2) / 2, self._jitter)
        return float(work / self._speeds[agent])

    def receive(self, timeout: float) -> Sequence[Reply]:
        self.now, _, agent, task = heapq.heappop(self._running)
        return (self._agents[agent].step(task),)
