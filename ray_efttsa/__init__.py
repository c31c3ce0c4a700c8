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
from ray_efttsa.core.schedules import (
    AdaGradNorm,
    Adaptive,
    Agnostic,
    Constant,
    Dynamic,
    Harmonic,
    MomentEstimation,
    NoiseClock,
    Polynomial,
    Schedule,
    WorstCase,
)
from ray_efttsa.core.schedules.auto import AutoSteps
from ray_efttsa.core.timing import Async, FixedDelay, Sync
from ray_efttsa.engines.ray import Ray
from ray_efttsa.engines.simulator import Simulator
from ray_efttsa.runs.files import FolderError
from ray_efttsa.runs.reader import Run, open_run
from ray_efttsa.runs.result import Result
from ray_efttsa.runs.snapshot import Snapshot
from ray_efttsa.solve import solve

__all__ = [
    "QSGD",
    "AdaGradNorm",
    "Adaptive",
    "Agnostic",
    "Async",
    "AutoSteps",
    "ClusterError",
    "Compressor",
    "Constant",
    "DivergenceError",
    "Dynamic",
    "EfttsaError",
    "FixedDelay",
    "FolderError",
    "Half",
    "Harmonic",
    "InputError",
    "MomentEstimation",
    "NoiseClock",
    "OracleError",
    "Polynomial",
    "Problem",
    "RandK",
    "Ray",
    "Result",
    "Run",
    "RunWarning",
    "Schedule",
    "Sign",
    "Simulator",
    "Snapshot",
    "Sync",
    "TopK",
    "WorstCase",
    "open_run",
    "solve",
]
