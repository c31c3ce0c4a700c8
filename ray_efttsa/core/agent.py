"""An agent: its oracle, its random streams and the state of its rules."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ray_efttsa.core.chain import AgentChain, through
from ray_efttsa.core.errors import InputError
from ray_efttsa.core.method import Method
from ray_efttsa.core.moments import ObservedMoments
from ray_efttsa.core.outbox import Compressed, Dense, Outbox
from ray_efttsa.core.packing import State
from ray_efttsa.core.protocol.messages import Step
from ray_efttsa.core.replicas import Replicas
from ray_efttsa.core.sampler import sample_label
from ray_efttsa.core.seams.rules import LocalStep
from ray_efttsa.core.streams import CountedStream, GlobalStreams, Use, stream
from ray_efttsa.core.variables import Vector

WATCHED_TASKS = 3  # of each agent
_WATCHED_DRAWS = 64  # of a worker whose agents are drawn, and may be countless
_USES = Use.SAMPLES, Use.COMPRESSION  # of an agent's `streams`
_dot = inspect.unwrap(np.vdot)  # without the search for overrides, which doubles its cost


class Host:
    """What the agents of one worker have in common, worked out once."""

    def __init__(self, method: Method, on_call: Callable[[], None] | None) -> None:
        config = method.config
        self.method, self.config, self.on_call = method, config, on_call
        self.global_streams = GlobalStreams(config.seed)
        self.observes = method.observes_moments
        self.projects = bool(config.variables.projected)
        self.has_rules = bool(method.agent_rules)
        self.no_rules = AgentChain((), config.variables)
        uses = _USES if method.codec else _USES[:1]
        self.counted = [CountedStream(config.seed, use) for use in uses if config.samples_agents]
        """The streams that drawn agents share, in place of their own."""
        self.shared_streams = [one.generator for one in self.counted]
        self.tasks = 0

    def watches(self, agent: "Agent") -> bool:
        """Whether a use of the global generators is still looked for, which takes long."""
        return self.tasks < _WATCHED_DRAWS if self.counted else agent.tasks < WATCHED_TASKS


class Agent:
    """Holds all that outlasts a task. `core.algorithm` has what it does with one."""

    # The worker sets these for each task.
    start = 0.0
    """The schedule's time at the first local step."""
    squares: list[float]
    """For each variable, Σ‖sample‖² over the task."""
    round: Any = None
    """A `Round`, if there are rules to see it."""
    broadcasts: Mapping[int, Vector]
    outbox: Outbox | None = None

    time = 0.0
    epoch, sequence, tasks = 0, -1, 0

    def __init__(self, index: int, host: Host, replicas: Replicas) -> None:
        config = host.config
        self.index, self.host, self.spans = index, host, config.variables.spans
        self.replicas, self._draw = replicas, replicas.live.draw
        self._only_reads = config.from_builder and hasattr(replicas.live.oracle, "only_reads")
        self.streams = host.shared_streams or [stream(config.seed, index, use) for use in _USES]
        self.reset()

    def reset(self) -> None:
        """Forgets what was gathered on the way to a blow-up."""
        host = self.host
        method, variables = host.method, host.config.variables
        self.rules = AgentChain(method.agent_rules, variables) if host.has_rules else host.no_rules
        self.codec = method.codec and method.codec.copy()
        self.sign = -1.0 if host.config.descends and not self.rules.direction else 1.0
        """Folded into the step sizes, unless rules need the signed sample."""
        self.shapes_messages = bool(self.codec or self.rules.message or self.rules.sent)
        self.observed = ObservedMoments(method.schedule.measures_noise) if host.observes else None

    def direction(self, iterate: Vector, local: int) -> Sequence[Vector]:
        """For each variable, that of local step `local`. The task's own z is left alone."""
        host = self.host
        self.time = self.start + local
        point = iterate
        if host.projects and (local or host.config.lifted):
            point = host.config.variables.project(iterate.copy())
        if self.rules.direction:
            return self._shaped(iterate if host.config.lifted else point, point)
        return self._sample(point if local or self._only_reads else point.copy())

    def _shaped(self, iterate: Vector, point: Vector) -> list[Vector]:
        if self.replicas.shadow:
            self._position = self.streams[0].bit_generator.state
            self._seed_globals()
        sample = self.replicas.live.joined(
            self._sample(point if self._only_reads else point.copy())
        )
        step = LocalStep(self.round, self.time, iterate, point, self._resample, self.broadcasts)
        direction = through(self.rules.direction, sample, step)
        return [direction[span] for span in self.spans]

    def _sample(self, point: Vector) -> Sequence[Vector]:
        """The oracle may change or keep `point`."""
        host, squares = self.host, self.squares
        if host.on_call:
            host.on_call()
        parts = self._draw(point, self.streams[0], self.time)
        for place, part in enumerate(parts):
            squares[place] = total = squares[place] + float(_dot(part, part))
            if not total < math.inf:
                label = sample_label(host.config.variables.names[place])
                raise FloatingPointError(f"the oracle's {label} is NaN, infinite or overflowing")
        if self.observed:
            self.observed.add(parts)
        return parts

    def _resample(self, point: Vector) -> Vector:
        """The last sample again, at another point: all random streams go back to before it."""
        if not self.replicas.shadow:
            raise InputError("A rule that calls `resample` must set `resamples = True`.")
        rng = self.streams[0]
        after, rng.bit_generator.state = rng.bit_generator.state, self._position
        self._seed_globals()
        sample = self.replicas.shadow.direction(point, rng, self.time)
        rng.bit_generator.state = after
        return sample

    def _seed_globals(self) -> None:
        key = round(self.time * self.host.config.cohort)
        self.host.global_streams.seed(self.index, key, watched=self.host.watches(self))

    def send(self, message: Vector, outbox: Outbox, task: Step) -> Vector | bytes:
        """Compresses the message, and shows the rules what the coordinator will get."""
        sent: Compressed | Dense
        if self.codec:
            basis = task.shared.get("sample_basis")
            payload = self.codec.encode(message, self.streams[1], basis)
            sent = Compressed(payload, self.codec, basis, self.host.config.variables)
        else:
            if message is not outbox.whole:  # it may be a rule's state, which `sent` changes
                np.copyto(outbox.whole, message)
            sent = Dense(outbox.whole)
        for see, state in self.rules.sent:
            see(sent, state, self.round)
        return sent.payload

    def diagnostics(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for diagnose, state in self.rules.diagnostics:
            found |= diagnose(state, self.host.config.variables)
        if callable(metrics := getattr(self.replicas.live.oracle, "metrics", None)):
            found |= {f"oracle/{name}": float(value) for name, value in metrics().items()}
        return found

    def state_dict(self) -> State:
        own = [] if self.host.counted else self.streams
        return {
            "streams": [one.bit_generator.state for one in own],
            "rules": self.rules.state_dict(),
            "codec": self.codec and self.codec.state_dict(),
            "previous": self.observed.previous if self.observed else [],
            "oracle": self.replicas.state(),
        }

    def load_state_dict(self, state: State) -> None:
        for one, saved in zip(self.streams, state["streams"], strict=False):
            one.bit_generator.state = saved
        self.rules.load_state_dict(state["rules"])
        if self.codec and state["codec"]:
            self.codec.load_state_dict(state["codec"])
        if self.observed:
            self.observed.previous = state["previous"]
        self.replicas.load_state(state["oracle"])
