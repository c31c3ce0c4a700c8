"""The protocol of a schedule. Only `sizes` is required."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State

if TYPE_CHECKING:
    from ray_efttsa.core.plan import Plan
    from ray_efttsa.core.sampler import Sampler


class Progress(NamedTuple):
    """Where the run stands. The vectors are flat z = (x, y) and must not be changed."""

    step: float
    point: Vector
    answer: Vector  # the average of iterates so far
    staleness: list[int]  # staleness[s] updates were applied s versions late


class Advice(Flag):
    """What a schedule may ask for when it reviews the run."""

    NOTHING = 0
    SURVEY = auto()  # drain the tasks in flight, then run `survey`
    RESTART_AVERAGE = auto()
    BACK_OFF = auto()  # treat the run as blown up


Survey: TypeAlias = Generator[State, dict[int, State], None]


class Schedule(ABC):
    """Step sizes α for x and β for y, and the average of iterates that suits them.

    The coordinator and each agent get their own copy. For runs to be repeatable, a schedule may
    depend on nothing but what its methods are given.
    """

    measures_noise = False
    """Whether agents add ‖hₖ − hₖ₋₁‖²/2, for f and for g, to the moments."""
    decays_slowly = False
    """Set if the steps shrink no faster than 1/√k: their bias then rules out an interval."""
    review_at: float = math.inf
    """The step from which `review` is due."""

    @abstractmethod
    def sizes(self, k: float) -> tuple[float, float]:
        """α and β at schedule time k, which counts from 0. Changes no state."""

    def weight(self, k: float) -> float:
        """The weight of iterate k in the answer."""
        return 1.0

    def begin(self, plan: "Plan") -> None:  # noqa: B027
        """Called first, on every copy, and again on resuming: then `load_state_dict` follows."""

    def observe(self, calls: int, moments: tuple[float, ...]) -> None:  # noqa: B027
        """Sees each round, or arrival, after its step: mean ‖f‖² and ‖g‖² of `calls` samples.

        Where agents have different data and arrive one by one, the mean is over each one's latest.
        """

    def review(self, progress: Progress) -> Advice:
        """Looks at the run, and moves `review_at` on."""
        return Advice.NOTHING

    def survey(self, progress: Progress) -> Survey:
        """Yields requests for `probe`, and is sent the findings of each agent."""
        yield from ()

    def probe(self, sampler: "Sampler", request: State, rng: np.random.Generator) -> State:
        """Runs inside an agent, on a copy of its oracle and a random stream kept for probes."""
        raise NotImplementedError

    def back_off(self, progress: Progress) -> Vector | None:
        """After a blow-up: shrink the steps and name the point to go on from, or give up."""
        return None

    def describe(self) -> dict[str, Any]:
        """What the schedule has chosen, as JSON values."""
        return {}

    def state_dict(self) -> State:
        return None

    def load_state_dict(self, state: State) -> None:  # noqa: B027
        pass
