"""What coordinator and agents say to each other. Each task gets exactly one reply.

A reply repeats its task's epoch and sequence number. The epoch rises whenever the run goes back,
to a snapshot or to a point before a blow-up.
"""

from typing import NamedTuple, TypeAlias

from ray_efttsa.core.layout import Vector


class Step(NamedTuple):
    """Take local steps from a point and send the displacement."""

    epoch: int
    sequence: int
    time: float  # schedule time of the first local step
    boost: float  # multiplies the displacement, so that a slow agent counts in full
    wants_notes: bool
    sizes: tuple[float, ...]  # α and β in turn, for each local step
    point: Vector | bytes  # whole, or a patch to the point that this agent last got


class Update(NamedTuple):
    """The reply to `Step`. A dense payload is valid only until the agent's next task."""

    agent: int
    epoch: int
    sequence: int
    moments: tuple[float, ...]  # ‖f‖², ‖g‖² and, on request, their noise; means over the task
    notes: bytes  # packed diagnostics, or empty
    payload: Vector | bytes


class Probe(NamedTuple):
    """Measure something for the schedule, on a copy of the oracle."""

    epoch: int
    sequence: int
    body: bytes


class Audit(NamedTuple):
    """Find out, on a copy of the oracle, whether its samples depend on `rng` alone."""

    epoch: int
    sequence: int
    body: bytes


class Snapshot(NamedTuple):
    """Send all that `Restore` needs."""

    epoch: int
    sequence: int
    body: bytes


class Restore(NamedTuple):
    """Go back to a snapshot."""

    epoch: int
    sequence: int
    body: bytes


class Answer(NamedTuple):
    """The reply to any task but `Step`."""

    agent: int
    epoch: int
    sequence: int
    body: bytes


class Failure(NamedTuple):
    """The reply to a task that could not be done. The body is a packed [kind, text]."""

    agent: int
    epoch: int
    sequence: int
    body: bytes


NOT_FINITE, BAD_INPUT, RAISED = "not finite", "bad input", "raised"

Control: TypeAlias = Probe | Audit | Snapshot | Restore
Task: TypeAlias = Step | Control
Reply: TypeAlias = Update | Answer | Failure
Tasks: TypeAlias = list[tuple[int, Task]]
"""Tasks with their agents. Agents share one task object only within a barrier."""
