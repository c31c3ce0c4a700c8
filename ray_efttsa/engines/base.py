"""What an engine is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import NamedTuple

from ray_efttsa.core.copying import Frozen, freeze
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.plan import Plan
from ray_efttsa.core.problem import Problem
from ray_efttsa.core.reports import Checkpoint, News, Recovery, Status
from ray_efttsa.core.trace import Event


class Job(NamedTuple):
    """One run. Everything of the user's is frozen, so that each party thaws its own copy."""

    plan: Plan
    frozen_plan: Frozen
    start: Vector
    oracles: list[Frozen]  # one per agent
    saved: Checkpoint | None  # where to go on from
    attentive: bool  # whether each report should reach the driver at once, for a callback

    @classmethod
    def of(
        cls, problem: Problem, plan: Plan, saved: Checkpoint | None = None, attentive: bool = False
    ) -> "Job":
        distinct = {id(oracle): oracle for oracle in problem.oracles}
        frozen = {key: freeze(oracle, "The oracle") for key, oracle in distinct.items()}
        oracles = [frozen[id(oracle)] for oracle in problem.oracles]
        if problem.shards is None:
            oracles *= plan.agents
        frozen_plan = freeze(plan, "The schedule, compressor, rule or projection")
        return cls(plan, frozen_plan, problem.start, oracles, saved, attentive)


class Engine(ABC):
    """Runs a job's coordinator and agents."""

    recovers = False
    """Whether it goes back to checkpoints, and so wants them even without a run folder."""

    @abstractmethod
    def run(
        self, job: Job, requests: Callable[[], list[Event]]
    ) -> Generator[News | Recovery | Status, None, None]:
        """Yields several times a second, until news has a stop reason or an error.

        `requests` is polled as often, for CHECKPOINT and STOP. Closing the generator frees all.
        """
