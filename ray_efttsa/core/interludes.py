"""Exchanges with every agent, held while no step is in flight.

Each is a generator that yields tasks and is sent the bodies of all their answers. None depends on
the order of those answers.
"""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

from ray_efttsa.core import wire
from ray_efttsa.core.audit import alike
from ray_efttsa.core.errors import InputError
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.messages import Answer, Audit, Control, Probe, Restore, Snapshot, Tasks
from ray_efttsa.core.model import Model
from ray_efttsa.core.packing import State, pack, unpack

T = TypeVar("T")
Interlude: TypeAlias = Generator[Tasks, dict[int, bytes], T]


def _task(model: Model, kind: type[Control], body: bytes) -> Control:
    model.sequence += 1
    return kind(model.epoch, model.sequence, body)


def snapshot(model: Model, members: list[int]) -> Interlude[dict[int, bytes]]:
    task = _task(model, Snapshot, b"")
    return (yield [(agent, task) for agent in members])


def restore(model: Model, states: dict[int, bytes]) -> Interlude[None]:
    yield [(agent, _task(model, Restore, state)) for agent, state in states.items()]


def _measure(
    model: Model, members: list[int], kind: type[Probe | Audit], request: State
) -> Interlude[dict[int, State]]:
    task = _task(model, kind, pack(request))
    bodies = yield [(agent, task) for agent in members]
    heads = wire.encode_task(task)[0] + wire.encode_reply(Answer(0, 0, 0, b""))[0]
    findings = {}
    for agent in members:
        answer = unpack(bodies[agent])
        findings[agent] = answer["findings"]
        model.meters.probe_calls += answer["calls"]
        model.meters.bytes_probes += len(heads) + len(task.body) + len(bodies[agent])
    return findings


def survey(model: Model, members: list[int]) -> Interlude[None]:
    """Carries the schedule's requests to the agents, and their findings back."""
    questions = model.schedule.survey(model.progress())
    try:
        request = next(questions)
        while True:
            request = questions.send((yield from _measure(model, members, Probe, request)))
    except StopIteration:
        return


class Audits:
    """What is known of each agent's oracle, and what the user should hear of it."""

    def __init__(self, start: Vector) -> None:
        self._start = start
        self._findings: dict[int, State] = {}
        self._first_moments: dict[int, tuple[float, ...]] = {}
        self.watching = True
        """Whether first updates are still being compared."""
        self.suspects_twins = False

    def compare(self, agent: int, moments: tuple[float, ...], agents: int) -> None:
        """Notes whether this agent's first samples are those of another agent."""
        if agent not in self._first_moments:
            self.suspects_twins = moments in self._first_moments.values()
            self._first_moments[agent] = moments
            self.watching = not self.suspects_twins and len(self._first_moments) < min(agents, 64)

    def run(self, model: Model, members: list[int]) -> Interlude[None]:
        """Audits the oracles, and refuses any that differs from the one audited before."""
        found = yield from _measure(model, members, Audit, model.plan.project(self._start.copy()))
        for agent, now in found.items():
            before = self._findings[agent] = self._findings.get(agent) or now
            if before["resumable"] and not alike(before["fingerprint"], now["fingerprint"]):
                raise InputError(
                    f"Agent {agent}'s oracle gives other samples than that of the saved run. "
                    "Name the same problem, with the same data, or start a new run."
                )

    def twins_notice(self, model: Model, members: list[int]) -> Interlude[list[str]]:
        self.suspects_twins = False
        if not self._findings:
            yield from self.run(model, members)
        if any(one["ignores_rng"] and not one["stateless"] for one in self._findings.values()):
            return [
                "Agents draw identical samples: each has a copy of the oracle's own random "
                "generator, so more agents reduce no noise. Draw from the `rng` argument."
            ]
        return []

    def resume_notice(self) -> list[str]:
        if all(one["resumable"] for one in self._findings.values()):
            return []
        return [
            "The oracle has state or randomness that it does not declare, so a resumed or "
            "recovered run will not be exact. Draw from `rng`, and offer state_dict() and "
            "load_state_dict()."
        ]

    def state_dict(self) -> State:
        return [self.watching, self._first_moments, self._findings]

    def load_state_dict(self, state: State) -> None:
        self.watching, moments, self._findings = state
        self._first_moments = {agent: tuple(values) for agent, values in moments.items()}
