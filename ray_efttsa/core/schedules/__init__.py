"""Step-size schedules."""

from ray_efttsa.core.schedules.auto import AutoSteps
from ray_efttsa.core.schedules.base import Schedule
from ray_efttsa.core.schedules.noise_clock import NoiseClock
from ray_efttsa.core.schedules.noise_rules import (
    AdaGradNorm,
    Adaptive,
    Agnostic,
    Dynamic,
    MomentEstimation,
    WorstCase,
)
from ray_efttsa.core.schedules.preset import Constant, Harmonic, Polynomial

__all__ = [
    "AdaGradNorm",
    "Adaptive",
    "Agnostic",
    "AutoSteps",
    "Constant",
    "Dynamic",
    "Harmonic",
    "MomentEstimation",
    "NoiseClock",
    "Polynomial",
    "Schedule",
    "WorstCase",
]
