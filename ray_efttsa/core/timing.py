"""When updates are applied: the three timings that a user chooses from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ray_efttsa.core.errors import InputError, require_integer, unknown_choice


@dataclass(frozen=True)
class Sync:
    """Every round waits for all agents and applies the mean of their messages."""


@dataclass(frozen=True)
class FixedDelay:
    """Algorithm 3: z_{k+1} = z_k + α_{k−τ}·h_{k−τ}, with τ = `delay`. The last τ stay unapplied.

    With `unit="arrivals"` the agents take turns, each message has weight 1/n, and τ counts
    messages: the unit of asynchronous staleness, which is n times finer than a round.
    """

    delay: int
    unit: Literal["rounds", "arrivals"] = "rounds"

    def __post_init__(self) -> None:
        require_integer("delay", self.delay, 0)
        if self.unit not in ("rounds", "arrivals"):
            raise unknown_choice("delay unit", self.unit, ("rounds", "arrivals"))


@dataclass(frozen=True)
class Async:
    """Each message is applied with weight 1/n when it arrives, and its agent starts anew.

    Args:
        max_staleness: no update is applied more than this many versions late. Agents wait
            instead; nothing is dropped.
        batch: this many arrivals make one new version.
        rule: `rule(staleness) -> float` multiplies an update's weight.
    """

    max_staleness: int | None = None
    batch: int = 1
    rule: Callable[[int], float] | None = None

    def __post_init__(self) -> None:
        if self.max_staleness is not None:
            require_integer("max_staleness", self.max_staleness, 0)
        require_integer("batch", self.batch, 1)
        if self.rule is not None and not callable(self.rule):
            raise InputError(f"rule must be a function of the staleness, not {self.rule!r}.")


Timing: TypeAlias = Sync | FixedDelay | Async
