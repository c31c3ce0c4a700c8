"""The coordinator: turns each reply into the next tasks."""

from collections.abc import Iterable
from copy import copy
from typing import Any

from ray_efttsa.core import interludes
from ray_efttsa.core.arrivals import Arrivals
from ray_efttsa.core.convergence import Judge
from ray_efttsa.core.divergence import (
    FINAL_GROWTH,
    MID_RUN_GROWTH,
    DivergenceWatch,
    divergence_error,
)
from ray_efttsa.core.errors import InputError, OracleError, ProtocolError
from ray_efttsa.core.interludes import Audits, Interlude
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.messages import BAD_INPUT, NOT_FINITE, Answer, Failure, Reply, Tasks, Update
from ray_efttsa.core.model import Model
from ray_efttsa.core.packing import pack, unpack
from ray_efttsa.core.plan import Plan
from ray_efttsa.core.reports import Checkpoint, News, Report, Reporter
from ray_efttsa.core.rounds import Rounds
from ray_efttsa.core.schedules.base import Advice
from ray_efttsa.core.timing import Async
from ray_efttsa.core.trace import Event, Trace

_ROUNDS_BETWEEN_LOOKS = 32
_TWINS, _SURVEY, _BLOW_UP, _CHECKPOINT, _STOP = "twins", "survey", "blow-up", "checkpoint", "stop"
_TOLERANCE = "tolerance"


class Coordinator:
    """Its course depends on its inputs alone: replies and requests, in their order.

    Anything but stepping goes on an agenda. The coordinator then dispatches nothing, and works
    through the agenda once the tasks in flight have drained. Times only label what happens.
    """

    def __init__(self, plan: Plan, start: Vector) -> None:
        plan.schedule.begin(plan)
        self.plan, self.model = plan, Model(plan, start)
        self.awaited: dict[int, int] = {}
        """The sequence number of each busy agent's task."""
        self.stop_reason: str | None = None
        self.seconds = 0.0
        self.reports: list[Report] = []
        self.checkpoint: Checkpoint | None = None
        self._trace = Trace(enabled=plan.persistent)
        self._pacing: Rounds | Arrivals = (
            Arrivals(self.model, plan.timing, self._trace)
            if isinstance(plan.timing, Async)
            else Rounds(self.model)
        )
        self._reporter, self._audits = Reporter(self.model), Audits(start)
        self._watch, self._judge = DivergenceWatch(plan.layout), Judge(self.model)
        self._members: list[int] = []
        self._notices: list[str] = []
        self._requests: list[tuple[Event, int]] = []
        self._agenda: set[str] = set()
        self._blow_up: dict[int, str] = {}  # by agent, and −1 for the coordinator's own finding
        self._interlude: Interlude[None] | None = None
        self._answers: dict[int, bytes] = {}
        self._look_at = self._review_at = 0.0

    def start(
        self, members: Iterable[int], saved: Checkpoint | None = None, *, recoverable: bool = False
    ) -> Tasks:
        """The first tasks. With `saved`, `members` must include the agents that it holds.

        A `recoverable` run takes a checkpoint before its first step.
        """
        if saved:
            self._load(saved)
            self._trace.log(Event.RESUME, -1, self.plan.steps, self.seconds)
        for agent in sorted(set(members) - set(self._members)):
            self._obey(Event.JOIN, agent)
        self._interlude = self._opening(saved, recoverable or self.plan.persistent)
        return self._continue_interlude(None)

    def request(self, event: Event, agent: int = -1) -> None:
        """Asks for a CHECKPOINT, a STOP or an agent's JOIN, from the next arrival on."""
        self._requests.append((event, agent))

    def receive(self, reply: Reply, seconds: float) -> Tasks:
        agent, awaited = reply.agent, self.awaited
        if awaited.pop(agent, None) != reply.sequence or reply.epoch != self.model.epoch:
            raise ProtocolError(
                f"The coordinator, in epoch {self.model.epoch}, awaits no {type(reply).__name__} "
                f"{reply.sequence} of epoch {reply.epoch} from agent {agent}."
            )
        self.seconds = seconds
        if type(reply) is not Update:
            if isinstance(reply, Answer):
                self._answers[agent] = reply.body
                return [] if awaited else self._continue_interlude(self._answers)
            self._note_failure(reply)  # type: ignore[arg-type]
        while self._requests:
            self._obey(*self._requests.pop(0))
        self._trace.log(Event.ARRIVAL, agent, 0, seconds)
        if type(reply) is Update and not self._blow_up:
            if self._audits.watching:
                self._compare_first_samples(reply)
            self._pacing.accept(reply, seconds)
            if self.model.absorbed >= self._review_at:
                self._review()
        tasks = [] if self._agenda else self._pacing.dispatch(seconds)
        if tasks or awaited:
            return self._sent(tasks)
        self._interlude = self._work_through_agenda()
        return self._continue_interlude(None)

    def take_news(self) -> News:
        reports, notices, checkpoint = self.reports, self._notices, self.checkpoint
        self.reports, self._notices, self.checkpoint = [], [], None
        trace = self._trace.take()
        return News(self.model.step, reports, notices, trace, checkpoint, self.stop_reason)

    def _sent(self, tasks: Tasks) -> Tasks:
        for agent, task in tasks:
            self.awaited[agent] = task.sequence
        return tasks

    def _obey(self, event: Event, agent: int) -> None:
        self._trace.log(event, agent, 0, self.seconds)
        if event == Event.JOIN:
            self._members = sorted([*self._members, agent])
            self._pacing.join(agent)
        else:
            self._agenda.add(_STOP if event == Event.STOP else _CHECKPOINT)

    def _note_failure(self, failure: Failure) -> None:
        kind, text = unpack(failure.body)
        if kind != NOT_FINITE:
            raise (InputError if kind == BAD_INPUT else OracleError)(text)
        self._blow_up[failure.agent] = text
        self._agenda.add(_BLOW_UP)

    def _compare_first_samples(self, update: Update) -> None:
        self._audits.compare(update.agent, update.moments, self.plan.agents)
        # A drain would change an asynchronous run, so there the audit waits for the next one.
        if self._audits.suspects_twins and not self.plan.asynchronous:
            self._agenda.add(_TWINS)

    def _review(self) -> None:
        """The occasional work of the round loop, behind a single comparison."""
        model, step = self.model, self.model.step
        if step >= self._look_at:
            self._look(self._watch, MID_RUN_GROWTH)
            model.meters.f_squares = model.meters.g_squares = 0.0
            most = _ROUNDS_BETWEEN_LOOKS * self.plan.local_steps
            self._look_at = step + min(most, step / 2 + 1 / self.plan.agents)
        judging = step >= self._judge.trail.due and not self._blow_up
        if judging and self._judge.review(self._watch.pushed()):
            self._agenda.add(_TOLERANCE)
        if step >= model.schedule.review_at and not self._blow_up:
            advice = model.schedule.review(model.progress())
            if Advice.RESTART_AVERAGE in advice:
                model.restart_average()
            if Advice.SURVEY in advice:
                self._agenda.add(_SURVEY)
            if Advice.BACK_OFF in advice:
                self._note_blow_up("the schedule found the run unstable")
        if model.notes_due <= step < self.plan.steps and not self._blow_up:
            self.reports.append(self._reporter.report(self.seconds))
        self._plan_review()

    def _plan_review(self) -> None:
        model = self.model
        due = min(self._look_at, model.schedule.review_at, model.notes_due, self._judge.trail.due)
        self._review_at = due * self.plan.agents

    def _look(self, watch: DivergenceWatch, growth: float) -> None:
        meters = self.model.meters
        watch.look(self.model.step, self.model.point, meters.f_squares, meters.g_squares)
        if cause := watch.verdict(growth):
            self._note_blow_up(cause)

    def _note_blow_up(self, cause: str) -> None:
        self._blow_up[-1] = f"At step {self.model.step:.0f}, {cause}"
        self._agenda.add(_BLOW_UP)

    def _continue_interlude(self, answers: dict[int, bytes] | None) -> Tasks:
        assert self._interlude is not None
        self._answers = {}
        try:
            return self._sent(self._interlude.send(answers))  # type: ignore[arg-type]
        except StopIteration:
            self._plan_review()
            return [] if self.stop_reason else self._sent(self._pacing.dispatch(self.seconds))

    def _opening(self, saved: Checkpoint | None, recoverable: bool) -> Interlude[None]:
        model = self.model
        if self.plan.persistent:
            yield from self._audits.run(model, self._members)
            self._notices += self._audits.resume_notice()
        if saved:
            yield from interludes.restore(model, saved.agents)
        else:
            if model.schedule.review_at <= 0:
                self._agenda.add(_SURVEY)
            if recoverable:
                self._agenda.add(_CHECKPOINT)
        yield from self._work_through_agenda()

    def _work_through_agenda(self) -> Interlude[None]:
        model, agenda = self.model, self._agenda
        if not self._blow_up:
            self._pacing.settle()
            if model.absorbed >= model.budget:
                # On a copy, so that an extended run keeps the looks of an unbroken one.
                self._look(copy(self._watch), FINAL_GROWTH)
        if self._audits.suspects_twins:
            self._notices += yield from self._audits.twins_notice(model, self._members)
        if self._blow_up:
            self._back_off()
        if _SURVEY in agenda or (_BLOW_UP in agenda and model.schedule.review_at <= model.step):
            self._trace.log(Event.PROBE, -1, 0, self.seconds)
            yield from interludes.survey(model, self._members)
        reason = self._conclude()
        if not reason and self._reporter.last_step < 0:
            self.reports.append(self._reporter.report(self.seconds))
        if _CHECKPOINT in agenda or (reason and self.plan.persistent):
            agents = yield from interludes.snapshot(model, self._members)
            self.checkpoint = Checkpoint(model.step, self._trace.length, self._packed(), agents)
        agenda.clear()
        self.stop_reason = reason

    def _conclude(self) -> str | None:
        """If the run ends here, makes its final report and gives the reason."""
        finished = self.model.absorbed >= self.model.budget
        if not (finished or self._agenda & {_STOP, _TOLERANCE}):
            return None
        verdict = self._judge.verdict(self._watch.pushed())
        if finished:
            # Each back-off slows an unstable run down, until no doubling shows its growth.
            suspect = self.model.meters.back_offs and not verdict.converged
            if suspect and (cause := self._watch.verdict(FINAL_GROWTH, since_start=True)):
                raise divergence_error(f"Over the whole run, {cause}", self.model)
            reason = "steps" if verdict.converged else "steps, not converged"
        elif _TOLERANCE in self._agenda and verdict.converged:
            reason = "tolerance"
        elif _STOP in self._agenda:
            reason = "stopped"
        else:  # the tasks that were still in flight have changed the verdict
            return None
        self.reports.append(self._reporter.report(self.seconds)._replace(**verdict._asdict()))
        return reason

    def _back_off(self) -> None:
        model, cause = self.model, self._blow_up[min(self._blow_up)]
        point = model.schedule.back_off(model.progress())
        if point is None:
            raise divergence_error(cause, model)
        self._blow_up = {}
        model.meters.back_offs += 1
        model.meters.f_squares = model.meters.g_squares = 0.0
        model.epoch += 1  # which has the agents empty their buffers
        model.restart_from(point)
        self._pacing.discard()
        self._watch.forget()
        self._judge.forget()

    def _parts(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "pacing": self._pacing,
            "reporter": self._reporter,
            "audits": self._audits,
            "watch": self._watch,
            "judge": self._judge,
        }

    def _packed(self) -> bytes:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return pack(parts | {"seconds": self.seconds, "look_at": self._look_at})

    def _load(self, saved: Checkpoint) -> None:
        state = unpack(saved.coordinator)
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.seconds, self._look_at = state["seconds"], state["look_at"]
        self._members, self._trace.length = sorted(saved.agents), saved.trace_length
        self.model.epoch += 1
