"""The seam for measurements on the oracles, taken between rounds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ray_efttsa.core.config import RunConfig
from ray_efttsa.core.copying import freeze
from ray_efttsa.core.errors import InputError
from ray_efttsa.core.packing import State, pack, unpack
from ray_efttsa.core.replicas import Replicas
from ray_efttsa.core.sampler import Sampler
from ray_efttsa.core.streams import GlobalStreams
from ray_efttsa.core.variables import Vector

_WATCHED_CALLS = 2


class ProbedAgent:
    """Copies of one agent's oracle, with a random stream of their own. The run sees none of it.

    A sample is flat and signed for moving along it. It is all NaN where the oracle raises an
    arithmetic error or a `ValueError`, as `math.log` does beyond its domain.
    """

    def __init__(
        self,
        index: int,
        config: RunConfig,
        replicas: Replicas,
        rule_states: Mapping[type, State],
        rng: np.random.Generator,
        time: float,
        global_streams: GlobalStreams,
        on_call: Callable[[], None] | None,
    ) -> None:
        self.index, self.config, self.rng, self.replicas = index, config, rng, replicas
        self.rule_states = rule_states
        """The state of each of the agent's rules, by its class. It must not be changed."""
        self.time = time
        self.calls = 0
        self.jumped = False
        """Whether the last pair's two episodes took different courses."""
        self._global_streams, self._on_call = global_streams, on_call
        self._twins: list[Sampler] = []
        self._refreshed = False

    @property
    def uses_global_generators(self) -> bool:
        """Whether the oracle has been seen to draw from those of `random`, NumPy or torch."""
        return bool(self._global_streams.used)

    def samples(self, point: Vector, count: int) -> Iterator[Vector]:
        """Successive samples at one point."""
        if not self._prepared().unlimited:  # the only two copies have to stay in step
            return (self.pair(point, point)[0] for _ in range(count))
        return self._sequence(self.replicas.copy(), point, count, self._key())

    def pair(self, point: Vector, other: Vector) -> tuple[Vector, Vector]:
        """The next sample at two points, with the same noise."""
        self._twins = self._twins or self._prepared().twins()
        (first, second), key, position = self._twins, self._key(), self.rng.bit_generator.state
        here = self.call(first, point, self.rng, key)
        self.rng.bit_generator.state = position
        there = self.call(second, other, self.rng, key)
        self.jumped = self.config.episodic and _parted(first.oracle, second.oracle)
        return here, there

    def replayer(self, point: Vector, count: int) -> tuple[Vector, Callable[[Vector], Vector]]:
        """`count` samples at a point, and a function for their changes elsewhere.

        That function takes one point for all the samples, or a row for each.
        """

        def each(at: Vector) -> Iterable[Vector]:
            return at if at.ndim > 1 else [at] * count

        if not self._prepared().unlimited:

            def in_pairs(at: Vector) -> Vector:
                return np.diff([self.pair(point, other) for other in each(at)], axis=1)[:, 0]

            return np.array(list(self.samples(point, count))), in_pairs
        key, sampler = self._key(), self.replicas.copy()
        stream = np.random.default_rng(key)
        position = stream.bit_generator.state

        def replayed(sampler: Sampler, at: Vector) -> Vector:
            stream.bit_generator.state = position
            return np.array([self.call(sampler, z, stream, i) for i, z in enumerate(each(at), key)])

        if self.config.from_builder and getattr(sampler.oracle, "rewinds", False):
            oracle: Any = sampler.oracle
            state = oracle.state_dict()

            def rewound(at: Vector) -> Vector:
                oracle.load_state_dict(state)
                return replayed(sampler, at)

            base = rewound(point)
            return base, lambda at: rewound(at) - base
        # Equal samples would not show that it keeps no state: a chain may repeat by chance.
        before = freeze(self.replicas.copy().oracle, "The oracle")
        base = replayed(sampler, point)
        repeats = False  # if so, it needs no fresh copies
        with suppress(InputError, ValueError):
            repeats = freeze(sampler.oracle, "The oracle").equals(before)
        return base, lambda at: replayed(sampler if repeats else self.replicas.copy(), at) - base

    def call(self, sampler: Sampler, point: Vector, rng: np.random.Generator, key: int) -> Vector:
        """`key` seeds the global generators."""
        try:
            return self.draw(sampler, point, rng, key, watched=self.calls < _WATCHED_CALLS)
        except (ArithmeticError, ValueError):  # a real fault recurs in the run
            return np.full(point.size, math.nan, self.config.variables.dtype)

    @np.errstate(all="ignore")
    def draw(
        self, sampler: Sampler, point: Vector, rng: np.random.Generator, key: int, watched: bool
    ) -> Vector:
        """Like `call`, but raises. If `watched`, even unused global generators are seeded."""
        self._global_streams.seed(self.index, key, watched)
        self.calls += 1
        if self._on_call:
            self._on_call()
        return sampler.direction(point, rng, self.time)

    def _sequence(self, sampler: Sampler, point: Vector, count: int, key: int) -> Iterator[Vector]:
        return (self.call(sampler, point, self.rng, key + index) for index in range(count))

    def _key(self) -> int:
        return int(self.rng.random() * 2**52)

    def _prepared(self) -> Replicas:
        if not self._refreshed:
            self.replicas.refresh()
            self._refreshed = True
        return self.replicas


def _parted(oracle: Any, twin: Any) -> bool:
    """Whether the two have come to different states. If so, the twin is brought back."""
    state = pack(oracle.state_dict())
    if parted := state != pack(twin.state_dict()):
        twin.load_state_dict(unpack(state))
    return parted


class Probe(ABC):
    """A measurement that a monitor has the agents take. Requests and findings are plain state."""

    @abstractmethod
    def measure(self, agent: ProbedAgent, request: State) -> State:
        """Runs inside an agent."""


Findings = Mapping[int, Any]
"""What each probed agent found."""


def pooled(config: RunConfig, findings: Findings, values: Sequence[Any]) -> Any:
    """The mean of one value per probed agent, by their shares of the data."""
    weights = [config.weight(agent) for agent in findings]
    return sum(weight * value for weight, value in zip(weights, values, strict=True)) / sum(weights)
