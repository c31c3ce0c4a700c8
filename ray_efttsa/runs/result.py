"""What `solve` returns."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.meters import Traffic
from ray_efttsa.runs.wording import facts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ARRAYS = ("x", "y", "last_x", "last_y", "interval", "history", "folder")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """The answer, and how the run went."""

    x: Any
    """The answer: the average of iterates that suits the schedule."""
    y: Any
    last_x: Any
    last_y: Any
    interval: tuple[Any, Any] | None
    """Lower and upper 95% bounds, each built like x0, where the run can back them."""
    steps: float
    stop_reason: str
    converged: bool
    diagnosis: str
    """Why the run has not converged, and a remedy; empty if it has."""
    seconds: float
    """In the round loop, so without start-up. Virtual where the simulator's time is."""
    metrics: dict[str, float]
    history: dict[str, Vector]
    """Columns of equal length: `step`, `seconds`, and each scalar that TensorBoard shows."""
    staleness: Vector
    """staleness[s] updates were applied s versions late."""
    traffic: Traffic
    waiting: float
    """Agent-seconds spent held back by a bound on staleness, or for a slow shard."""
    probe_calls: int
    schedule: dict[str, Any]
    """What the schedule chose."""
    recoveries: list[dict[str, Any]]
    """For each return to a checkpoint: its `step`, the `cause` and the `redone_steps`."""
    folder: Path | None

    def summary(self) -> dict[str, Any]:
        """All but the vectors and the history, as in summary.json."""
        names = [field.name for field in fields(self) if field.name not in _ARRAYS]
        plain = {"staleness": self.staleness.tolist(), "traffic": dict(vars(self.traffic))}
        return {name: getattr(self, name) for name in names} | plain

    def plot(self, path: str | Path | None = None) -> "Figure":
        """The error or the residuals against steps, and the staleness; saved, if given a path."""
        from ray_efttsa.runs.plot import plot_run

        return plot_run(self.history, self.staleness, path)

    def __repr__(self) -> str:
        lines = [("x", _brief(self.x))] + ([] if self.y is None else [("y", _brief(self.y))])
        lines += facts(self.summary())
        if self.folder:
            lines.append(("folder", str(self.folder)))
        width = max(len(label) for label, _ in lines)
        return "\n".join(["Result", *(f"  {label:<{width}}  {text}" for label, text in lines)])


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        shown = [f"{key}: {_brief(value[key])}" for key in list(value)[:4]]
        return "{" + ", ".join(shown + ["..."] * (len(value) > 4)) + "}"
    if isinstance(value, np.ndarray | np.generic):
        text = np.array2string(np.ravel(value), 200, 4, threshold=6, edgeitems=2)
        if value.ndim == 0:
            return text.strip("[]")
        return text if value.ndim == 1 and value.size <= 6 else f"{text} of shape {value.shape}"
    return type(value).__name__
