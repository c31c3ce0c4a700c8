"""Experiments made of many runs. Each is imported on first use, since actors import from here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray_efttsa.studies.comparison import compare
    from ray_efttsa.studies.page import report
    from ray_efttsa.studies.replays import recorded_timing, replay
    from ray_efttsa.studies.sweeps import sweep
    from ray_efttsa.studies.verification.suite import verify

__all__ = ["compare", "recorded_timing", "replay", "report", "sweep", "verify"]

_HOMES = {
    "compare": "comparison",
    "recorded_timing": "replays",
    "replay": "replays",
    "report": "page",
    "sweep": "sweeps",
    "verify": "verification.suite",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
