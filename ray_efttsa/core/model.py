"""The global iterate: how tasks are made from it and how updates become part of it."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain
from operator import iadd
from typing import Any

import numpy as np

from ray_efttsa.core import wire
from ray_efttsa.core.averaging import Average
from ray_efttsa.core.blocks import blockwise
from ray_efttsa.core.downlink import Patches
from ray_efttsa.core.errors import InputError
from ray_efttsa.core.fairness import add_to_tally
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.messages import Step, Update
from ray_efttsa.core.meters import Meters
from ray_efttsa.core.packing import State
from ray_efttsa.core.plan import Plan
from ray_efttsa.core.schedules.base import Progress, Schedule


class Model:
    """z with its version, average and clocks. A version of z, once made, is never changed."""

    def __init__(self, plan: Plan, start: Vector) -> None:
        self.plan, self.schedule = plan, plan.schedule
        self.meters = Meters()
        self.epoch = self.sequence = self.version = 0
        self.dispatched = self.absorbed = 0  # oracle calls, summed over the agents
        self.budget = plan.steps * plan.agents
        self.notes_due = 0.0  # the step of the next report
        self._patches = Patches(plan.broadcast_size) if plan.patches else None
        self._observes = type(self.schedule).observe is not Schedule.observe
        self.restart_from(plan.project(start.copy()))

    def restart_from(self, point: Vector) -> None:
        self.point, self.dispatched = point, self.absorbed
        self._tally = np.zeros_like(point) if self.plan.corrects_drift else None
        self._broadcast: Vector | None = None
        if self._patches:
            self._patches.forget()
        self.restart_average()

    def restart_average(self) -> None:
        self.average = Average(self.point.size) if self.plan.settings.averaging else None

    @property
    def step(self) -> float:
        return self.absorbed / self.plan.agents

    def progress(self) -> Progress:
        answer = self.average.value(self.point) if self.average else self.point
        return Progress(self.step, self.point, answer, self.meters.staleness)

    def task(self, cohort: Sequence[int], count: int, boost: float = 1.0) -> Step:
        """The next task: `count` local steps, for agents that have all heard the same points."""
        time = self.dispatched / self.plan.agents
        sizes: tuple[float, ...] = self.schedule.sizes(time)
        if count > 1:
            later = [self.schedule.sizes(time + local) for local in range(1, count)]
            sizes = tuple(chain(sizes, *later))
        if len(sizes) != 2 * count or not (min(sizes) >= 0 and sum(sizes) < math.inf):
            raise InputError(f"The schedule must give two finite sizes ≥ 0, not {sizes} at {time}.")
        if type(sizes) is not tuple or type(sum(sizes)) is not float:
            sizes = tuple(map(float, sizes))  # NumPy scalars would round unlike those off the wire
        point: Any = self.point if self._tally is None else self._with_tally(self._tally)
        if self._patches:
            point = self._patches.for_agent(cohort[0], point)
        self.dispatched += count * len(cohort)
        self.sequence += 1
        wants_notes = time + count >= self.notes_due
        task = Step(self.epoch, self.sequence, time, boost, wants_notes, sizes, point)
        self.meters.bytes_down += len(cohort) * wire.step_size(task)
        return task

    def _with_tally(self, tally: Vector) -> Vector:
        if self._broadcast is None:
            self._broadcast = np.concatenate([self.point, tally])
        return self._broadcast

    def absorb(self, task: Step, updates: Sequence[Update]) -> Vector:
        """Accounts for the replies to one task, and returns their weighted sum as a new vector."""
        plan, count = self.plan, len(task.sizes) // 2
        change = self._combine(updates)
        if self._tally is not None:
            add_to_tally(self._tally, change, task, plan)
            self._broadcast = None
        share = len(updates) / plan.agents
        if self.average:
            weight = self.schedule.weight(self.absorbed / plan.agents + (count - 1) / 2)
            self.average.add(self.point, weight * count * share, count)
        self.absorbed += count * len(updates)
        self._measure(task, updates, share)
        if self._observes:
            rows: Sequence[Sequence[float]] = [update.moments for update in updates]
            if plan.sharded and share < 1:
                rows = self.meters.latest_moments(updates[0].agent, updates[0].moments)
            moments = tuple([sum(column) / len(rows) for column in zip(*rows, strict=True)])
            self.schedule.observe(count * len(updates), moments)
        return change

    def _combine(self, updates: Sequence[Update]) -> Vector:
        """Sums in the order given, so that the bits do not depend on the order of arrival."""
        plan, weights = self.plan, self.plan.weights
        payloads: list[Any] = [update.payload for update in updates]
        if plan.codec or weights:
            change = np.zeros(plan.layout.size, plan.layout.dtype)
            for update, payload in zip(updates, payloads, strict=True):
                weight = weights[update.agent] if weights else 1 / plan.agents
                if plan.codec:
                    plan.codec.add_to(change, payload, weight)
                else:
                    change += weight * payload
            return change
        change = np.empty(plan.layout.size, plan.layout.dtype)
        blockwise(partial(_scaled_sum, 1 / plan.agents), change, *payloads)
        return change

    def _measure(self, task: Step, updates: Sequence[Update], share: float) -> None:
        meters = self.meters
        meters.updates += len(updates)
        meters.alpha_mass += share * sum(task.sizes[::2])
        meters.beta_mass += share * sum(task.sizes[1::2])
        for update in updates:
            meters.bytes_up += wire.update_size(update)
            moments = update.moments
            if moments[0] > meters.f_squares:
                meters.f_squares = moments[0]
            if moments[1] > meters.g_squares:
                meters.g_squares = moments[1]
            if update.notes:
                meters.notes[update.agent] = update.notes

    def apply(self, change: Vector) -> None:
        """Makes the next version of z out of `change`, whose memory it takes over."""
        blockwise(iadd, change, self.point)
        self.point = self.plan.project(change) if self.plan.projects else change
        self.version += 1
        self._broadcast = None

    def state_dict(self) -> State:
        return {
            "counters": [self.epoch, self.sequence, self.version, self.absorbed],
            "point": self.point,
            "tally": self._tally,
            "average": self.average and self.average.state_dict(),
            "schedule": self.schedule.state_dict(),
            "meters": vars(self.meters),
        }

    def load_state_dict(self, state: State) -> None:
        self.epoch, self.sequence, self.version, self.absorbed = state["counters"]
        self.restart_from(state["point"])
        self._tally, self.meters = state["tally"], Meters(**state["meters"])
        if self.average:
            self.average.load_state_dict(state["average"])
        self.schedule.load_state_dict(state["schedule"])


def _scaled_sum(scale: float, out: Vector, total: Vector, *others: Vector) -> None:
    for vector in others:
        total = np.add(total, vector, out)
    np.multiply(total, scale, out)
