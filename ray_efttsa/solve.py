"""The front door."""

from contextlib import closing

import numpy as np

from ray_efttsa.core.errors import unknown_choice
from ray_efttsa.core.plan import Plan, Settings
from ray_efttsa.core.problem import Problem
from ray_efttsa.core.reports import News
from ray_efttsa.core.schedules import Schedule
from ray_efttsa.core.timing import Sync, Timing
from ray_efttsa.core.uplink import CompressorChoice
from ray_efttsa.engines.base import Engine, Job
from ray_efttsa.engines.simulator import Simulator
from ray_efttsa.runs.result import Result


def solve(
    problem: Problem,
    *,
    steps: int = 10_000,
    agents: int | None = None,
    schedule: Schedule,
    compressor: CompressorChoice = None,
    local_steps: int = 1,
    timing: Timing = Sync(),  # noqa: B008
    engine: Engine | str = "ray",
    seed: int = 0,
    error_feedback: bool = True,
    averaging: bool = True,
    literal: bool = False,
    record_every: int | None = None,
) -> Result:
    """Solves the problem."""
    settings = Settings(
        steps=steps,
        agents=agents,
        schedule=schedule,
        compressor=compressor,
        local_steps=local_steps,
        timing=timing,
        seed=seed,
        error_feedback=error_feedback,
        averaging=averaging,
        literal=literal,
        record_every=record_every,
    )
    plan = Plan(problem, settings)
    if engine == "sim":
        engine = Simulator()
    if not isinstance(engine, Engine):
        raise unknown_choice("engine", engine, ("ray", "sim"))
    rows = []
    with closing(engine.run(Job.of(problem, plan), list)) as stream:
        for news in stream:
            if isinstance(news, News):
                if news.error:
                    raise news.error
                for last in news.reports:
                    rows.append({"step": last.step, "seconds": last.seconds} | last.scalars)
                reason = news.stop_reason
    (x, y), (last_x, last_y) = problem.presented(last.answer), problem.presented(last.point)
    return Result(
        x=x,
        y=y,
        last_x=last_x,
        last_y=last_y,
        steps=last.step,
        stop_reason=str(reason),
        seconds=last.seconds,
        metrics=dict(problem.metrics(*plan.layout.split(last.answer))) if problem.metrics else {},
        history={name: np.array([row.get(name, np.nan) for row in rows]) for name in rows[-1]},
        staleness=np.array(last.staleness),
        traffic=last.traffic,
        waiting=last.waiting,
        probe_calls=last.probe_calls,
        schedule=last.schedule,
    )
