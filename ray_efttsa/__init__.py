"""Distributed two-time-scale stochastic approximation with error feedback, on Ray."""

from ray_efttsa.core.compressors import QSGD, Compressor, Half, RandK, Sign, TopK
from ray_efttsa.core.errors import (
    ClusterError,
    DivergenceError,
    EfttsaError,
    InputError,
    OracleError,
    RunWarning,
)
from ray_efttsa.core.problem import Problem
from ray_efttsa.core.schedules import Constant, Harmonic, Polynomial, Schedule
from ray_efttsa.core.schedules.auto import AutoSteps
from ray_efttsa.core.timing import Async, FixedDelay, Sync
from ray_efttsa.engines.simulator import Simulator
from ray_efttsa.runs.result import Result
from ray_efttsa.solve import solve

__all__ = [
    "QSGD",
    "Async",
    "AutoSteps",
    "ClusterError",
    "Compressor",
    "Constant",
    "DivergenceError",
    "EfttsaError",
    "FixedDelay",
    "Half",
    "Harmonic",
    "InputError",
    "OracleError",
    "Polynomial",
    "Problem",
    "RandK",
    "Result",
    "RunWarning",
    "Schedule",
    "Sign",
    "Simulator",
    "Sync",
    "TopK",
    "solve",
]
