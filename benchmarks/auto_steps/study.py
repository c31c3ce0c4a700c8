"""One problem under one setting: what the default schedule makes of it."""

from typing import NamedTuple

import numpy as np

import ray_efttsa as ef
from benchmarks.auto_steps import (
    applied_cases,
    basic_cases,
    elusive_cases,
    held_out_cases,
    learning_cases,
    mixed_cases,
    scaled_cases,
    signal_cases,
    two_level_cases,
)
from benchmarks.auto_steps.case import AGENTS, Case
from benchmarks.auto_steps.grid import Setting

GENERAL = signal_cases.CASES + applied_cases.CASES + learning_cases.CASES + basic_cases.CASES
SCALED = scaled_cases.CASES + mixed_cases.CASES + two_level_cases.CASES + elusive_cases.CASES
SCALED += held_out_cases.CASES
CASES = {build.__name__: build for build in SCALED + GENERAL}
# The units of f, g, x and y. Each seed takes the next; the grid works in the problem's own.
UNITS = [
    (1e3, 1e-3, 1e-3, 1e3),
    (1e-3, 1e3, 1e3, 1e-3),
    (1e-3, 1e-3, 1e3, 1e3),
    (1e3, 1e3, 1e-3, 1e-3),
    (1.0, 1.0, 1.0, 1.0),
]


class Outcome(NamedTuple):
    error: float
    """The mean squared error in x; inf if a run diverged."""
    probes: float
    """The largest share of a run's oracle calls that probes added."""
    rollbacks: int


def measure(case: Case, setting: Setting, steps: int, seeds: int) -> Outcome:
    errors, probes, rollbacks = [], 0.0, 0
    for seed in range(seeds):
        units = UNITS[seed % len(UNITS)]
        arguments = {"steps": steps, "record_every": steps, "seed": seed} | setting.keywords()
        try:
            with np.errstate(all="ignore"):
                result = ef.solve(case.problem(units), engine="sim", **arguments)
        except ef.DivergenceError:
            return Outcome(np.inf, probes, rollbacks)
        errors.append(case.error(result.x / units[2]))
        probes = max(probes, result.probe_calls / (AGENTS * steps))
        rollbacks += result.schedule["back_offs"]
    return Outcome(float(np.mean(errors)), probes, rollbacks)
