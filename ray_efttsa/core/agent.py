"""The agent: local steps, error buffers and random streams."""

import math
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ray_efttsa.core.audit import audit
from ray_efttsa.core.copying import Frozen
from ray_efttsa.core.downlink import Mirror
from ray_efttsa.core.errors import InputError, ProtocolError
from ray_efttsa.core.fairness import add_to_tally
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.messages import (
    BAD_INPUT,
    NOT_FINITE,
    RAISED,
    Answer,
    Audit,
    Control,
    Failure,
    Reply,
    Restore,
    Snapshot,
    Step,
    Task,
    Update,
)
from ray_efttsa.core.packing import State, pack, unpack
from ray_efttsa.core.plan import Plan
from ray_efttsa.core.problem import Oracle
from ray_efttsa.core.sampler import Sampler
from ray_efttsa.core.uplink import ErrorFeedback

# Separate streams, so that compression and probing leave the samples of a seed unchanged.
_SAMPLES, _COMPRESSION, _PROBES, _AUDIT = range(4)


class Agent:
    """Answers each task with one reply; whatever the user's code raises becomes a `Failure`."""

    def __init__(
        self, index: int, plan: Plan, oracle: Frozen, on_call: Callable[[], None] | None = None
    ) -> None:
        self.index, self.plan, self._frozen, self._on_call = index, plan, oracle, on_call
        size, dtype = plan.layout.size, plan.layout.dtype
        self._sampler: Sampler | None = None
        self._streams = [plan.stream(index, use) for use in (_SAMPLES, _COMPRESSION, _PROBES)]
        self._feedback = None
        if plan.codec and plan.settings.error_feedback:
            self._feedback = ErrorFeedback(plan.codec)
        self._tally = np.zeros(size, dtype) if plan.corrects_drift else None
        self._mirror = Mirror(plan.broadcast_size, dtype) if plan.patches else None
        self._previous: list[Vector] = []  # the last sample, where the schedule measures noise
        self._epoch, self._sequence, self._time, self._probe_calls = 0, -1, 0.0, 0
        self._audit: State = None
        self.write_into(np.empty(size, dtype))
        plan.schedule.begin(plan)

    def write_into(self, outbox: Vector) -> None:
        """Build displacements in `outbox`, which a link may have put in shared memory."""
        self._outbox = outbox
        self._out_x, self._out_y = outbox[self.plan.layout.x.span], outbox[self.plan.layout.y.span]

    def rejoin(self) -> None:
        """Forget the last coordinator: a new one is about to restore this agent."""
        self._epoch = -1

    def step(self, task: Task) -> Reply:
        if task.epoch != self._epoch or task.sequence <= self._sequence:
            self._enter_epoch(task)
        self._sequence = task.sequence
        try:
            sampler = self._sampler or self.load()
            if isinstance(task, Step):
                return self._advance(task, sampler)
            return Answer(self.index, task.epoch, task.sequence, pack(self._serve(task, sampler)))
        except Exception as error:
            return Failure(self.index, task.epoch, task.sequence, pack(self._explain(error, task)))

    def _enter_epoch(self, task: Task) -> None:
        if task.epoch <= self._epoch:
            raise ProtocolError(
                f"Agent {self.index} has done task {self._sequence} of epoch {self._epoch}, "
                f"and got {type(task).__name__} {task.sequence} of epoch {task.epoch}."
            )
        self._epoch, self._previous = task.epoch, []
        for buffer in self._buffers():
            buffer.fill(0)

    def _build_oracle(self) -> Oracle:
        source = self._frozen.thaw()
        return source(self.index) if self.plan.loads_in_agent else source

    def load(self) -> Sampler:
        """Builds the oracle, unless that is done. The first task would do so too."""
        self._sampler = self._sampler or Sampler(
            self._build_oracle(), self.plan, self._build_oracle, self._on_call
        )
        return self._sampler

    def _advance(self, task: Step, sampler: Sampler) -> Update:
        plan, outbox = self.plan, self._outbox
        point: Any = self._mirror.updated(task.point) if self._mirror else task.point
        moments = self._local_steps(task, point, sampler)
        if task.boost != 1.0:
            outbox *= task.boost
        payload: Vector | bytes = outbox
        if plan.codec:
            payload = (self._feedback or plan.codec).encode(outbox, self._streams[_COMPRESSION])
            if self._tally is not None:
                outbox.fill(0)
                plan.codec.add_to(outbox, payload, 1.0)
        if self._tally is not None:
            add_to_tally(self._tally, outbox, task, plan)
        notes = pack(self._notes(sampler.oracle)) if task.wants_notes else b""
        return Update(self.index, task.epoch, task.sequence, moments, notes, payload)

    def _local_steps(self, task: Step, point: Vector, sampler: Sampler) -> tuple[float, ...]:
        """Leaves Σ αₖ·hₖ in the outbox (Algorithm 2), and returns the samples' mean moments."""
        plan, sizes, sign, rng = self.plan, task.sizes, sampler.sign, self._streams[_SAMPLES]
        out_x, out_y, tally = self._out_x, self._out_y, self._tally
        if tally is not None:
            point, correction = point[: tally.size], point[tally.size :] - tally
            correction *= sign
        count = len(sizes) // 2
        f_squares = g_squares = 0.0
        noise = [0.0, 0.0] if plan.schedule.measures_noise else None
        for local in range(count):
            here = point + self._outbox if local else point.copy()
            if local and plan.projects:
                plan.project(here)
            self._time = task.time + local
            f, g = sampler(here, rng, self._time)
            del here
            f_squares += float(np.vdot(f, f))
            g_squares += float(np.vdot(g, g))
            if not f_squares + g_squares < math.inf:
                which = "g" if f_squares < math.inf else "f"
                raise FloatingPointError(f"the oracle's {which} is NaN, infinite or overflowing")
            if noise:
                self._add_noise(noise, [f.copy(), g.copy()], count)
            if tally is not None:
                f, g = f + correction[: f.size], g + correction[f.size :]
            alpha, beta = sign * sizes[2 * local], sign * sizes[2 * local + 1]
            if local:
                out_x += alpha * f
                out_y += beta * g
            else:
                np.multiply(f, alpha, out_x)
                np.multiply(g, beta, out_y)
            del f, g  # so that two samples of a large model are never held at once
        if noise:
            return f_squares / count, g_squares / count, *noise
        return f_squares / count, g_squares / count

    def _add_noise(self, noise: list[float], sample: list[Vector], count: int) -> None:
        for block, previous in enumerate(self._previous):
            previous -= sample[block]
            noise[block] += float(np.vdot(previous, previous)) / (2 * count)
        self._previous = sample

    def _notes(self, oracle: Any) -> dict[str, float]:
        notes = {}
        if self._feedback:
            for variable in self.plan.layout.x, self.plan.layout.y:
                if variable.size:
                    part = self._feedback.buffer[variable.span]
                    notes[f"error_buffer/{variable.name}"] = math.sqrt(np.vdot(part, part))
        if callable(getattr(oracle, "metrics", None)):
            notes |= {f"oracle/{name}": float(value) for name, value in oracle.metrics().items()}
        return notes

    def _serve(self, task: Control, sampler: Sampler) -> State:
        if isinstance(task, Snapshot):
            return self._snapshot(sampler.oracle)
        request = unpack(task.body)
        if isinstance(task, Restore):
            return self._restore(request, sampler.oracle)
        self._probe_calls = 0
        if isinstance(task, Audit):
            # Kept, because after a recovery the oracle is no longer in its first state.
            findings = self._audit = self._audit or audit(
                sampler.copier(self._count_probe_call)(),
                request,
                self.plan.stream(self.index, _AUDIT),
            )
        else:
            twin = sampler.copier(self._count_probe_call)()
            findings = self.plan.schedule.probe(twin, request, self._streams[_PROBES])
        return {"findings": findings, "calls": self._probe_calls}

    def _count_probe_call(self) -> None:
        self._probe_calls += 1
        if self._on_call:
            self._on_call()

    def _buffers(self) -> list[Vector]:
        buffers = [self._feedback.buffer if self._feedback else None, self._tally]
        return [buffer for buffer in buffers if buffer is not None]

    def _snapshot(self, oracle: Any) -> State:
        return {
            "streams": [stream.bit_generator.state for stream in self._streams],
            "buffers": self._buffers(),
            "previous": self._previous,
            "oracle": oracle.state_dict() if hasattr(oracle, "state_dict") else None,
        }

    def _restore(self, state: State, oracle: Any) -> None:
        for stream, saved in zip(self._streams, state["streams"], strict=True):
            stream.bit_generator.state = saved
        for buffer, saved in zip(self._buffers(), state["buffers"], strict=True):
            buffer[:] = saved
        self._previous = state["previous"]
        if hasattr(oracle, "state_dict"):
            oracle.load_state_dict(state["oracle"])

    def _explain(self, error: Exception, task: Task) -> tuple[str, str]:
        if self._sampler is None:
            where = f"Agent {self.index}, while loading its oracle"
        elif isinstance(task, Step):
            where = f"Agent {self.index}, at step {int(self._time)}"
        else:
            where = f"Agent {self.index}, at step {int(self._time)} ({type(task).__name__.lower()})"
        if isinstance(error, InputError):
            return BAD_INPUT, f"{where}: {error}"
        if isinstance(error, FloatingPointError | OverflowError) and isinstance(task, Step):
            return NOT_FINITE, f"{where}: {error}"
        report = traceback.TracebackException.from_exception(error)
        theirs = [at for at in report.stack if Path(at.filename).parent != Path(__file__).parent]
        report.stack[:] = theirs or report.stack
        return (
            RAISED,
            f"{where}, raised {type(error).__name__}: {error}\n\n{''.join(report.format())}",
        )
