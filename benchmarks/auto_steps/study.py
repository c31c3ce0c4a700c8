"""One problem under one setting: the default schedule against the grid, on the same samples."""

from typing import NamedTuple

import numpy as np

import ray_efttsa as ef
from benchmarks.auto_steps.case import AGENTS, Case
from benchmarks.auto_steps.grid import Setting, best_errors

# The units of f, g, x and y. Each seed takes the next; the grid works in the problem's own.
UNITS = [
    (1e3, 1e-3, 1e-3, 1e3),
    (1e-3, 1e3, 1e3, 1e-3),
    (1e-3, 1e-3, 1e3, 1e3),
    (1e3, 1e3, 1e-3, 1e-3),
    (1.0, 1.0, 1.0, 1.0),
]


class Outcome(NamedTuple):
    ratio: float
    """The default's root-mean-square error over that of the best cell; inf if it diverged."""
    probes: float
    """The largest share of a run's oracle calls that probes added."""
    back_offs: int


def compare(case: Case, setting: Setting, steps: int, seeds: int) -> Outcome:
    errors, probes, back_offs = [], 0.0, 0
    for seed in range(seeds):
        units = UNITS[seed % len(UNITS)]
        arguments = {"steps": steps, "record_every": steps, "seed": seed} | setting.keywords()
        try:
            with np.errstate(all="ignore"):
                result = ef.solve(case.problem(units), engine="sim", **arguments)
        except ef.DivergenceError:
            return Outcome(np.inf, probes, back_offs)
        errors.append(case.error(result.x / units[2]))
        probes = max(probes, result.probe_calls / (AGENTS * steps))
        back_offs += result.schedule["back_offs"]
    best = best_errors(case, setting, steps, seeds)
    return Outcome(float(np.sqrt(np.mean(errors) / best.mean())), probes, back_offs)
