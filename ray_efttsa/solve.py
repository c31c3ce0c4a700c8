"""The front door."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray_efttsa.core.errors import InputError, require_functions, require_positive, unknown_choice
from ray_efttsa.core.plan import Plan, Settings
from ray_efttsa.core.problem import Problem
from ray_efttsa.core.schedules import Schedule
from ray_efttsa.core.schedules.auto import AutoSteps
from ray_efttsa.core.timing import Sync, Timing
from ray_efttsa.core.uplink import CompressorChoice
from ray_efttsa.engines.base import Engine, Job
from ray_efttsa.engines.ray import Ray
from ray_efttsa.engines.simulator import Simulator
from ray_efttsa.runs.display import Display
from ray_efttsa.runs.driver import Callback, CheckpointClock, Driver
from ray_efttsa.runs.recorder import Recorder
from ray_efttsa.runs.result import Result

if TYPE_CHECKING:
    from ray_efttsa.runs.folder import RunFolder

DEFAULT_STEPS = 10_000


def solve(
    problem: Problem,
    *,
    steps: int | None = None,
    agents: int | None = None,
    schedule: Schedule | None = None,
    compressor: CompressorChoice = None,
    local_steps: int = 1,
    timing: Timing = Sync(),  # noqa: B008
    engine: Engine | str = "ray",
    seed: int = 0,
    tolerance: float | None = None,
    time_budget: float | None = None,
    callback: Callback | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    checkpoint_every: float | None = None,
    record_every: int | None = None,
    progress: bool = False,
    error_feedback: bool = True,
    averaging: bool = True,
    literal: bool = False,
    origin: Mapping[str, Any] | None = None,
) -> Result:
    """Finds x and y with E f(x, y) = 0 and E g(x, y) = 0.

    Args:
        steps: oracle calls per agent, from the start of the run: 10,000, or as saved on resuming.
        agents: 4, unless the problem has one oracle per agent.
        schedule: the step sizes; by default `AutoSteps()`.
        compressor: for the agents' messages, such as `TopK(fraction=0.1)` or {"x": …, "y": …}.
        local_steps: oracle calls per message.
        timing: `Sync()`, `FixedDelay(τ)` or `Async()`.
        engine: "ray" or "sim"; `Ray(...)` and `Simulator(...)` carry options.
        tolerance: stop once the run shows convergence and each entry of x is known this closely.
        time_budget: stop after this many seconds, start-up aside.
        callback: gets a `Snapshot` at each report, in this process. Returning True stops the run.
        out: a run folder. Without it nothing is written.
        resume: go on with the run in `out`, or start it if there is none.
        checkpoint_every: in seconds; by default 10, or more where checkpoints are costly.
        record_every: steps between reports, each then with the problem's metrics.
        progress: show a live bar.
        error_feedback, averaging: switch either off, for a baseline.
        literal: the paper's algorithms as printed, with no correction for unequal shards.
        origin: JSON values for the run folder, on how the problem was built.

    An error or an interrupt is raised again, with the run so far as its `partial_result`.

    >>> problem = Problem(lambda x, y, rng: (y - x, 1 + rng.normal() - y), 0.0, 0.0)
    >>> round(float(solve(problem, steps=2000, engine="sim").x), 1)
    1.0
    """
    engine = _engine(engine)
    for name, seconds in ("time_budget", time_budget), ("checkpoint_every", checkpoint_every):
        if seconds is not None:
            require_positive(name, seconds)
    require_functions({"callback": callback}, optional=["callback"])
    if origin is not None and not isinstance(origin, Mapping):
        raise InputError(f"origin must be a dict, not {type(origin).__name__}.")

    with _folder(out, resume) as folder:
        if steps is None:
            steps = folder.earlier.settings["steps"] if folder and folder.earlier else DEFAULT_STEPS
        settings = Settings(
            steps=steps,
            agents=agents,
            schedule=AutoSteps() if schedule is None else schedule,
            compressor=compressor,
            local_steps=local_steps,
            timing=timing,
            seed=seed,
            tolerance=tolerance,
            error_feedback=error_feedback,
            averaging=averaging,
            literal=literal,
            record_every=record_every,
        )
        plan = Plan(problem, settings, persistent=folder is not None)
        job = Job.of(problem, plan, attentive=callback is not None)
        if folder:
            folder.prepare(problem, plan, type(engine).__name__, origin)
            job = job._replace(saved=folder.saved)
        driver = Driver(
            Recorder(problem, folder, paced=record_every is None),
            _display(progress, problem, plan),
            CheckpointClock(checkpoint_every if folder or engine.recovers else math.inf),
            callback,
            time_budget,
        )
        return driver.follow(partial(engine.run, job))


def _engine(choice: Engine | str) -> Engine:
    if isinstance(choice, Engine):
        return choice
    if choice == "ray":
        return Ray()
    if choice == "sim":
        return Simulator()
    raise unknown_choice("engine", choice, ("ray", "sim"))


def _folder(out: Any, resume: bool) -> "AbstractContextManager[RunFolder | None]":
    if out is None:
        if resume:
            raise InputError("resume=True needs out=, the folder of the run.")
        return nullcontext()
    if not isinstance(out, str | PathLike) or out == "":
        raise InputError(f"out must be the path of a folder, not {out!r}.")
    from ray_efttsa.runs.folder import RunFolder  # which loads TensorBoard

    return RunFolder(Path(out).expanduser(), resume)


def _display(progress: bool, problem: Problem, plan: Plan) -> Display:
    if not progress:
        return Display()
    from ray_efttsa.runs.progress import ProgressBar  # which loads Rich

    return ProgressBar(str(problem.name), plan.steps)
