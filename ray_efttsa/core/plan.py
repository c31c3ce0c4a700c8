"""A run's settings, checked against its problem: what coordinator and agents both know."""

from dataclasses import dataclass

import numpy as np

from ray_efttsa.core.errors import InputError, require_integer, require_positive
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.problem import Problem
from ray_efttsa.core.schedules.base import Schedule
from ray_efttsa.core.sketch import Sketch
from ray_efttsa.core.timing import Async, FixedDelay, Timing
from ray_efttsa.core.uplink import Codec, CompressorChoice

DEFAULT_AGENTS = 4
LIMITS = {"steps": 10**9, "agents": 10**5, "local_steps": 10**6}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `solve` that shape the mathematics."""

    steps: int
    agents: int | None
    schedule: Schedule
    compressor: CompressorChoice
    local_steps: int
    timing: Timing
    seed: int
    error_feedback: bool
    averaging: bool
    literal: bool
    record_every: int | None
    tolerance: float | None = None
    """Stop once the run shows convergence and every entry of x is known to within this."""


class Plan:
    """Holds neither oracles nor vectors, so it is cheap to send to every agent."""

    def __init__(self, problem: Problem, settings: Settings, *, persistent: bool = False) -> None:
        _check(problem, settings)
        self.settings = settings
        self.persistent = persistent
        """Whether a run folder keeps the trace and checkpoints."""
        self.layout = problem.layout
        self.descends, self.loads_in_agent = problem.descends, problem.loads_in_agent
        self.project_x, self.project_y = problem.project_x, problem.project_y
        self.projects = self.project_x is not None or self.project_y is not None
        x_star = problem.solution.get("x")
        self.sketch_of_x_star = None if x_star is None else Sketch(self.layout.x.span)(x_star)

        self.steps, self.local_steps = int(settings.steps), int(settings.local_steps)
        self.agents = int(problem.shards or settings.agents or DEFAULT_AGENTS)
        self.weights = problem.weights
        self.schedule, self.timing = settings.schedule, settings.timing
        self.asynchronous = isinstance(self.timing, Async)
        self.in_lockstep = not self.asynchronous and getattr(self.timing, "unit", "") != "arrivals"
        self.delay_in_rounds = 0.0
        if isinstance(self.timing, FixedDelay):
            per_round = self.agents if self.timing.unit == "arrivals" else 1
            self.delay_in_rounds = self.timing.delay / per_round
            if self.delay_in_rounds >= -(-self.steps // self.local_steps):
                raise InputError(
                    f"With a delay of {self.timing.delay} {self.timing.unit}, {self.steps} steps "
                    "end before any update is applied. Raise steps or lower the delay."
                )

        self.codec = Codec.of(settings.compressor, self.layout)
        self.retention, density = (1.0, 1.0), 1.0
        """The compressors' typical δ, for x and for y."""
        if self.codec:
            self.retention, density = self.codec.measure(must_contract=settings.error_feedback)
        self.patches = (1 - density) ** self.agents > 0.2
        """Whether a round leaves enough of z untouched for patches to pay."""

        self.sharded = self.agents > 1 and problem.shards is not None
        self.balances_speeds = self.sharded and self.asynchronous and not settings.literal
        # Between an agent's asynchronous turns, z drifts just as it does between local steps.
        drifts = self.local_steps > 1 or self.asynchronous
        self.corrects_drift = self.sharded and drifts and not settings.literal
        self.broadcast_size = self.layout.size * (2 if self.corrects_drift else 1)
        """The entries in a task's point: z, and after it the drift tally."""

    def project(self, z: Vector) -> Vector:
        """Projects z in place."""
        for variable, projection in (
            (self.layout.x, self.project_x),
            (self.layout.y, self.project_y),
        ):
            if projection is not None:
                label = f"The result of project_{variable.name}"
                z[variable.span] = variable.flatten(projection(variable.view(z)), label, z.dtype)
        return z

    def stream(self, agent: int, purpose: int) -> np.random.Generator:
        seeds = np.random.SeedSequence(self.settings.seed, spawn_key=(agent, purpose))
        return np.random.default_rng(seeds)


def _check(problem: Problem, settings: Settings) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"Expected a Problem(oracle, x0, y0), not {type(problem).__name__}.")
    for name, limit in LIMITS.items():
        value = getattr(settings, name)
        if (value is not None or name != "agents") and require_integer(name, value, 1) > limit:
            raise InputError(f"{name} may be at most {limit:,}, not {value:,}.")
    require_integer("seed", settings.seed, 0)
    for name in "record_every", "tolerance":
        if (value := getattr(settings, name)) is not None:
            require_positive(name, value)
    if problem.shards and settings.agents not in (None, problem.shards):
        raise InputError(f"agents={settings.agents}, but the problem has {problem.shards} oracles.")
    if not isinstance(settings.schedule, Schedule):
        raise InputError(
            f"schedule must be a Schedule such as Constant(0.01), not {settings.schedule!r}."
        )
    if not isinstance(settings.timing, Timing):
        raise InputError(
            f"timing must be Sync(), FixedDelay(τ) or Async(), not {settings.timing!r}."
        )
