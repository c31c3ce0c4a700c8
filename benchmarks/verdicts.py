"""How often the verdict is wrong, over the default schedule's test problems.

    python -m benchmarks.verdicts [PROBLEM ...]

A run is close if its error is within three times the central-limit floor's, or within 1% of the
way from the start. The solver is not told the root.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import typer

import ray_efttsa as ef
from benchmarks.auto_steps.case import Case
from benchmarks.auto_steps.floor import floor
from benchmarks.auto_steps.study import CASES

RUNS = {200: 4, 600: 3, 2000: 3, 10_000: 1}  # for each problem, by length


class Trial(NamedTuple):
    steps: int
    close: bool
    converged: bool
    constrained: bool
    covered: float  # the share of x's entries that lie in the interval; NaN without one


def trials(case: Case, runs: dict[int, int] = RUNS) -> Iterator[Trial]:
    least = floor(case, 1)
    for steps, count in runs.items():
        allowed = max(9 * least / steps, 1e-4 * case.error(case.x0))
        for seed in range(steps, steps + count):
            try:
                with np.errstate(all="ignore"):
                    result = ef.solve(
                        case.problem(), engine="sim", steps=steps, seed=seed, record_every=steps
                    )
            except ef.DivergenceError:
                yield Trial(steps, False, False, bool(case.project_x), np.nan)
                continue
            covered = np.nan
            if result.interval:
                lower, upper = result.interval
                covered = float(np.mean((lower <= case.x_star) & (case.x_star <= upper)))
            close = bool(case.error(result.x) <= allowed)
            yield Trial(steps, close, result.converged, bool(case.project_x), covered)


def report(found: Sequence[Trial]) -> None:
    print(" steps  runs  close  of those, converged  converged  not close  interval  covered")
    for length in [*sorted({one.steps for one in found}), "all"]:
        rows = [one[1:] for one in found if length in (one.steps, "all")]
        close, converged, constrained, covered = map(np.array, zip(*rows, strict=True))
        print(
            f"{length:>6} {len(rows):5} {close.sum():6} {converged[close].mean():20.1%}"
            f" {converged.sum():10} {np.sum(converged & ~close):10}"
            f" {np.isfinite(covered)[converged & ~constrained].mean():9.1%}"
            f" {np.nanmean(covered):8.1%}"
        )


def main(problems: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    report([one for name in problems or CASES for one in trials(CASES[name]())])


if __name__ == "__main__":
    typer.run(main)
