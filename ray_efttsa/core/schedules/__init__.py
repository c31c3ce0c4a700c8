"""Step-size schedules."""

from ray_efttsa.core.schedules.auto import AutoSteps
from ray_efttsa.core.schedules.base import Schedule
from ray_efttsa.core.schedules.preset import Constant, Harmonic, Polynomial

__all__ = ["AutoSteps", "Constant", "Harmonic", "Polynomial", "Schedule"]
