"""The agents' side of a survey: differences of samples that have the same noise."""

import math
from typing import Any

import numpy as np

from ray_efttsa.core.packing import State
from ray_efttsa.core.seams.probe import Probe, ProbedAgent
from ray_efttsa.core.variables import Vector

_RELAXATION = 0.7  # the step with which faster variables follow a nudge


class Differences(Probe):
    """Runs the function of this module that a request names."""

    @np.errstate(all="ignore")
    def measure(self, agent: ProbedAgent, request: State) -> State:
        agent.time = max(agent.time - 1, 0)  # an oracle may have no data for later
        agent.time -= agent.time % agent.config.period
        arguments, before = dict(request), agent.calls
        results = globals()[arguments.pop("measure")](agent, **arguments)
        return [agent.calls - before, *results]


def samples(agent: ProbedAgent, point: Vector, count: int) -> list[Any]:
    return [np.array(list(agent.samples(_beside(agent, point), count)), float)]


def responses(agent: ProbedAgent, point: Vector, radii: Vector, count: int) -> list[Any]:
    """To nudges of ± `radii`: the mean |h|, the mean and root-mean-square |Δh|, and the mean of Δh
    times the sign. Then the largest share of a nudge that the projection lets through."""
    totals, point, passed = np.zeros((4, point.size), point.dtype), _beside(agent, point), 1.0
    for _ in range(count):
        signs = _signs(agent, point)
        there = _beside(agent, point, signs * radii)
        if agent.config.variables.projected:
            signs[there == point] *= -1  # away from the bounds
            there = _beside(agent, point, signs * radii)
            passed = float(np.nan_to_num(abs(there - point) / radii, posinf=0).max())
        sample, change = agent.pair(point, there)
        change -= sample
        totals[0] += abs(sample)
        totals[1] += abs(change)
        totals[2] = np.hypot(totals[2], change * math.sqrt(count))
        totals[3] += change * signs
    totals /= count
    return [*totals, passed]


def changes(agent: ProbedAgent, point: Vector, nudges: Vector, count: int) -> list[Any]:
    """By [nudge, sample, entry]; then which equations the samples touch."""
    drawn, change = agent.replayer(_beside(agent, point), count)
    return [
        np.array([change(_beside(agent, point, nudge)) for nudge in nudges], float),
        drawn.any(axis=0),
    ]


def columns(
    agent: ProbedAgent, point: Vector, nudges: Vector, count: int, both_ways: bool
) -> list[Any]:
    """The mean change that a nudge of each entry makes, over each half of the samples.

    All columns share their noise, which keeps the small eigenvalues of a sampled Hessian. With
    `both_ways` the halves nudge in opposite directions, so a secant's bias shows as an error.
    """
    _, change = agent.replayer(_beside(agent, point), count)
    signs = (-1) ** (both_ways * (agent.index + np.arange(2)))  # with one sample, agents take turns
    half = (2 * np.arange(count) >= count).astype(int)  # of each sample

    def column(nudge: Vector) -> list[Vector]:
        ends = np.array([_beside(agent, point, sign * nudge) for sign in signs])
        found = change(ends[half]) * signs[half, None]
        return [found[half == one].mean(axis=0) for one in range(min(count, 2))]

    return [np.moveaxis(np.array([column(nudge) for nudge in np.diag(nudges)]), 0, -1)]


def gains(
    agent: ProbedAgent, point: Vector, units: list[Vector], span: list[int], effort: list[int]
) -> list[Any]:
    """The gains of one variable's equation under a diagonal preconditioner.

    Its own gain is ‖Jv‖²/|v·Jv| by power iteration, so noise and rotation both raise it. Its loop
    gain is the response once the faster variables have followed, times the steps that they lag.
    """
    (radii, preconditioner, stray), (powers, relaxations, batch) = units, effort
    own, faster, point = slice(*span), slice(span[1], None), _beside(agent, point)

    def product(v: Vector) -> Vector:
        """P·J·v, with both vectors in radii."""
        total, length = np.zeros_like(v), float(np.abs(v).max())
        for _ in range(batch if length else 0):
            sample, change = agent.pair(point, _beside(agent, point, v * radii / length))
            change -= sample
            if not agent.jumped:  # power iteration would take a jump for a steep slope
                total += np.where((abs(change) > stray) & np.isfinite(change), change, 0)
        return total * (preconditioner / radii) * (length / batch)

    def first_answer(v: Vector, part: slice, cause: Vector) -> Vector:
        """A part of the product that few samples may touch, at the size of a touch."""
        for _ in range(12 * cause.any()):
            if (answer := product(v)[part]).any():
                return answer
        return 0 * v[part]

    first, squares, pulls = np.zeros_like(point), [], []
    first[own] = _signs(agent, first[own]) / math.sqrt(first[own].size)
    v = first.copy()
    for _ in range(powers):
        answer = product(v)[own]
        squares.append(float(answer @ answer))
        pulls.append(abs(float(answer @ v[own])))
        v[own] = answer / math.sqrt(squares[-1]) if squares[-1] else first[own]
    square, pull = float(np.mean(squares[1:])), float(np.mean(pulls[1:]))

    v, loop, lengths = first, 0.0, [0.0, 0.0]
    for _ in range(2 if relaxations else 0):
        v[faster], lengths = 0, []
        v[faster] = _RELAXATION * first_answer(v, faster, v[own])
        for _ in range(relaxations):
            lengths.append(float(np.linalg.norm(v[faster])))
            v[faster] += _RELAXATION * product(v)[faster]
        answer = first_answer(v, own, v[faster])
        loop = max(loop / 2, float(np.linalg.norm(answer)))
        v[own] = answer / (np.linalg.norm(answer) or 1)
    lag = 1 + sum(1 - length / max(lengths) for length in lengths if max(lengths))
    # Variables that are still speeding up lag by more than a quarter turn, and have further to go.
    growth = lengths[-1] / (lengths[len(lengths) // 2 - 1] or math.inf)
    loop *= (1 + _RELAXATION * lag) / 2 * min(max(growth / 2, 1), 2) ** 4
    return [square and square / max(pull, 0.1 * math.sqrt(square)), loop]


def _signs(agent: ProbedAgent, like: Vector) -> Vector:
    return (2 * agent.rng.integers(2, size=like.size, dtype=np.int8) - 1).astype(like.dtype)


def _beside(agent: ProbedAgent, point: Vector, nudge: Vector | float = 0.0) -> Vector:
    variables = agent.config.variables
    return variables.project(np.add(point, nudge).astype(variables.dtype, copy=False))
