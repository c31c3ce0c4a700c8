"""How often nominal 95% intervals cover the root, under the default schedule.

    python benchmarks/interval_coverage.py --runs 500

With `--copies C`, each run stacks C independent copies of the problem, so 500 trials take 500/C
runs. A copy's interval comes from its own iterates. Only the step sizes, the verdict and the
critical value are shared, and these vary less than they do between runs of one copy.
"""

from typing import NamedTuple

import numpy as np
import typer

import ray_efttsa as ef

ROOT = np.array([0.5, -0.5])
MIXING = np.array([[1.0, 0.3], [-0.3, 1.0]])


def linear(copies: int) -> ef.Problem:
    """A coupled pair with complex eigenvalues, and uniform noise of unit variance."""

    def oracle(x, y, rng):
        noise = rng.uniform(-(3**0.5), 3**0.5, (2, copies, 2))
        error = x - ROOT
        return -(error + y @ MIXING.T) / 2 + noise[0], error @ MIXING - y + noise[1]

    return ef.Problem(oracle, np.zeros((copies, 2)), np.zeros((copies, 2)))


def nonlinear(copies: int) -> ef.Problem:
    """y tracks a softplus of x, and x follows an exponential of y with multiplicative noise."""
    target = np.logaddexp(0, ROOT @ MIXING)

    def oracle(x, y, rng):
        noise = rng.standard_normal((2, copies, 2))
        f = (1 - np.exp(y - target) * (1 + noise[0] / 2)) @ MIXING.T - np.tanh(x - ROOT) / 2
        return f, np.logaddexp(0, x @ MIXING) - y + noise[1] / 2

    return ef.Problem(oracle, np.zeros((copies, 2)), np.zeros((copies, 2)))


class Coverage(NamedTuple):
    given: float  # the share of runs that gave an interval
    covered: float  # the share of those intervals, entry by entry, that hold the root
    width: float  # their mean half-width, in root-mean-square errors
    bias: float  # of the worst entry, in the same unit


def measure(problem: ef.Problem, runs: int, asynchronous: bool = False, **settings) -> Coverage:
    """Two agents; when asynchronous, one is twice as fast and both are irregular."""
    settings |= {"engine": "sim", "agents": 2, "record_every": 10**9}
    if asynchronous:
        settings |= {"timing": ef.Async(), "engine": ef.Simulator(speeds=[2, 1], jitter=0.5)}
    results = [ef.solve(problem, seed=seed, **settings) for seed in range(runs)]
    bounds = np.array([result.interval for result in results if result.interval])
    if not bounds.size:
        return Coverage(0.0, np.nan, np.nan, np.nan)
    lower, upper = bounds[:, 0], bounds[:, 1]
    errors = np.concatenate([result.x - ROOT for result in results])
    unit = np.sqrt(np.mean(errors**2))
    return Coverage(
        len(bounds) / runs,
        np.mean((lower <= ROOT) & (upper >= ROOT)),
        np.mean(upper - lower) / 2 / unit,
        np.abs(errors.mean(axis=0)).max() / unit,
    )


def main(runs: int = 500, copies: int = 1, steps: int = 5000) -> None:
    print("problem    timing  given  covered  half-width   bias")
    for build in linear, nonlinear:
        for timing in "sync", "async":
            found = measure(build(copies), runs, timing == "async", steps=steps)
            print(
                f"{build.__name__:10} {timing:6} {found.given:6.1%} {found.covered:8.1%}"
                f" {found.width:11.2f} {found.bias:6.2f}",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
