"""The actors of one run, from their creation to their end."""

from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from ray_efttsa.engines.base import Job
from ray_efttsa.engines.ray.actors import AgentActor, CoordinatorActor
from ray_efttsa.engines.ray.options import Ray
from ray_efttsa.engines.ray.placement import place
from ray_efttsa.engines.ray.shipping import Code

COORDINATOR = -1


class ActorLost(Exception):
    """Its arguments are the agent, or COORDINATOR, and the cause."""


def fetch(call: Any, member: int) -> Any:
    """The result of a finished call. What the user's code raised in there is raised here."""
    try:
        return ray.get(call)
    except RayTaskError as error:
        error.cause.add_note(error.traceback_str)
        raise error.cause from None
    except RayError as error:
        raise ActorLost(member, str(error)) from None


@dataclass
class Member:
    """An actor, and the calls that it has yet to finish before it is ready, by their purpose."""

    actor: Any
    pending: dict[str, Any]
    since: float = field(default_factory=monotonic)
    node: str | None = None


class Crew:
    """Agents outlive a coordinator, and keep their shards."""

    def __init__(self, job: Job, options: Ray) -> None:
        self._job, self._options = job, options
        self.placement = place(options, job.plan.agents)
        self.members: dict[int, Member] = {}
        self.incarnation = 0
        self._code = ray.put(Code.gather())
        self._shared_oracle = None if job.plan.sharded else ray.put(job.oracles[0])

    def muster(self, pulse_every: float) -> None:
        """Creates the missing actors, and binds every agent to the new coordinator."""
        self.incarnation += 1
        self._create(COORDINATOR, CoordinatorActor, self.placement.coordinator)
        for index in range(self._job.plan.agents):
            if index not in self.members:
                member = self._create(index, AgentActor, self.placement.agent)
                oracle = self._shared_oracle or self._job.oracles[index]
                member.pending["load"] = member.actor.load.remote(
                    index, self._job.frozen_plan, oracle
                )
            member = self.members[index]
            member.pending["enlist"] = member.actor.enlist.remote(
                self.members[COORDINATOR].actor, self.incarnation, pulse_every
            )
            if len(member.pending) == 1:
                member.since = monotonic()

    def _create(self, index: int, kind: Any, demands: dict[str, Any]) -> Member:
        actor = kind.options(**demands).remote()
        settled = actor.settle.remote(self._code, self._options.threads)
        self.members[index] = Member(actor, {"settle": settled})
        return self.members[index]

    def poll(self, timeout: float) -> None:
        """Notes the preparations that have finished."""
        calls = {
            call: (index, purpose)
            for index, member in self.members.items()
            for purpose, call in member.pending.items()
        }
        if not calls:
            return
        for call in ray.wait(list(calls), num_returns=len(calls), timeout=timeout)[0]:
            index, purpose = calls[call]
            member, result = self.members[index], fetch(call, index)
            del member.pending[purpose]
            member.node, member.since = member.node or result, monotonic()

    def ready(self) -> set[int]:
        return {index for index, member in self.members.items() if not member.pending}

    def dismiss(self, *indices: int) -> None:
        for index in indices:
            if (member := self.members.pop(index, None)) and ray.is_initialized():
                ray.kill(member.actor)
