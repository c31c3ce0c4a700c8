"""The protocol of a compressor."""

from abc import ABC, abstractmethod

import numpy as np

from ray_efttsa.core.layout import Vector


class Compressor(ABC):
    """Turns a vector into bytes and back: Q[v] = decode(encode(v)).

    Q must shrink the error, E‖Q[v] − v‖² ≤ (1 − δ)‖v‖² for some δ > 0. An unbiased compressor of
    relative variance ω does so once it is divided by 1 + ω.
    """

    @abstractmethod
    def encode(self, vector: Vector, rng: np.random.Generator) -> bytes:
        """Runs in the agent. `vector` is flat and read-only; `rng` serves compression alone."""

    @abstractmethod
    def decode(self, payload: bytes, size: int, dtype: np.dtype) -> Vector:
        """Runs in agent and coordinator, so it may depend on its arguments only."""

    def add_to(self, target: Vector, payload: bytes, scale: float) -> None:
        """target += scale · decode(payload). Override it where that has a shortcut."""
        target += scale * self.decode(payload, target.size, target.dtype)
