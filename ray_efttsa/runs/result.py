"""What `solve` returns."""

from dataclasses import dataclass, field
from typing import Any

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.meters import Traffic


@dataclass(frozen=True, kw_only=True)
class Result:
    """The answer, and how the run went."""

    x: Any
    """The answer: the average of iterates that suits the schedule."""
    y: Any
    last_x: Any
    last_y: Any
    steps: float
    stop_reason: str
    seconds: float
    """In the round loop, so without start-up. Virtual where the simulator's time is."""
    metrics: dict[str, float]
    history: dict[str, Vector] = field(repr=False)
    """Columns of equal length: `step`, `seconds`, and each scalar that TensorBoard shows."""
    staleness: Vector = field(repr=False)
    """staleness[s] updates were applied s versions late."""
    traffic: Traffic
    waiting: float
    """Agent-seconds spent held back by a bound on staleness, or for a slow shard."""
    probe_calls: int
    schedule: dict[str, Any]
    """What the schedule chose."""
