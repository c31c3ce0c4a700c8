"""From agent to coordinator: x and y compressed apart, with error feedback."""

import struct
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from ray_efttsa.core.compressors import Compressor
from ray_efttsa.core.errors import InputError, unknown_choice
from ray_efttsa.core.layout import Layout, Vector

CompressorChoice: TypeAlias = Compressor | Mapping[str, Compressor | None] | None

_LENGTH = struct.Struct("<I")


class _Exact(Compressor):
    """Serves the variable that is left alone while the other is compressed."""

    def encode(self, vector: Vector, rng: np.random.Generator) -> bytes:
        return vector.tobytes()

    def decode(self, payload: bytes, size: int, dtype: np.dtype) -> Vector:
        return np.frombuffer(payload, dtype)


class Codec:
    """One payload for z: the length of x's part, x's part, and y's part."""

    def __init__(self, layout: Layout, x: Compressor | None, y: Compressor | None) -> None:
        self.x, self.y, self.layout = x or _Exact(), y or _Exact(), layout

    @classmethod
    def of(cls, choice: CompressorChoice, layout: Layout) -> "Codec | None":
        chosen = choice if isinstance(choice, Mapping) else {"x": choice, "y": choice}
        for name, compressor in chosen.items():
            if name not in ("x", "y"):
                raise unknown_choice("compressor key", name, "xy")
            if not (compressor is None or isinstance(compressor, Compressor)):
                raise InputError(
                    "compressor must be a Compressor such as TopK(fraction=0.1), or "
                    f'{{"x": ..., "y": ...}}, not {compressor!r}.'
                )
        x, y = chosen.get("x"), chosen.get("y") if layout.y.size else None
        return cls(layout, x, y) if x or y else None

    def encode(self, vector: Vector, rng: np.random.Generator) -> bytes:
        vector = vector.view()
        vector.setflags(write=False)
        x_part = self.x.encode(vector[self.layout.x.span], rng)
        y_part = self.y.encode(vector[self.layout.y.span], rng) if self.layout.y.size else b""
        return b"".join((_LENGTH.pack(len(x_part)), x_part, y_part))

    def add_to(self, target: Vector, payload: bytes, scale: float) -> None:
        cut = _LENGTH.size + _LENGTH.unpack_from(payload)[0]
        self.x.add_to(target[self.layout.x.span], payload[_LENGTH.size : cut], scale)
        if self.layout.y.size:
            self.y.add_to(target[self.layout.y.span], payload[cut:], scale)

    def measure(self, must_contract: bool) -> tuple[tuple[float, float], float]:
        """The typical δ for x and for y, and the share of z's entries that a payload touches."""
        x_size, y_size, dtype = self.layout.x.size, self.layout.y.size, self.layout.dtype
        x_kept, x_density = _try_out(self.x, x_size, dtype, must_contract)
        y_kept, y_density = _try_out(self.y, y_size, dtype, must_contract) if y_size else (1.0, 0.0)
        return (x_kept, y_kept), (x_density * x_size + y_density * y_size) / self.layout.size


def _try_out(
    compressor: Compressor, size: int, dtype: np.dtype, must_contract: bool
) -> tuple[float, float]:
    """δ and density on Gaussian vectors, which also shows a faulty compressor before the run."""
    name, rng = type(compressor).__name__, np.random.default_rng(0)
    trials = min(64, 1 + 4096 // size)
    lost = whole = touched = 0.0
    for _ in range(trials):
        vector = rng.standard_normal(size, dtype)
        vector.setflags(write=False)
        payload = compressor.encode(vector, rng)
        if not isinstance(payload, bytes):
            raise InputError(f"{name}.encode must return bytes, not {type(payload).__name__}.")
        decoded = compressor.decode(payload, size, dtype)
        if np.shape(decoded) != (size,):
            raise InputError(f"{name}.decode gave shape {np.shape(decoded)} instead of ({size},).")
        lost += float(np.square(vector - decoded).sum())
        whole += float(np.square(vector).sum())
        touched += np.count_nonzero(decoded)
    if must_contract and not lost <= 1.05 * whole:
        raise InputError(
            f"{name} does not contract: ‖Q[v] − v‖² is {lost / whole:.3g} times ‖v‖², so error "
            "buffers would grow without bound. Divide an unbiased compressor by 1 + its variance."
        )
    density = touched / (trials * size)
    # Top-k keeps much of the norm at once, yet an entry still waits 1/density rounds for its turn.
    return max(min(1 - lost / whole, density), 0.5 / size), density


class ErrorFeedback:
    """μ = Q[d + Δ] and d ← d + Δ − μ: what compression drops is sent later (Algorithm 1)."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self.buffer = np.zeros(codec.layout.size, codec.layout.dtype)

    def encode(self, displacement: Vector, rng: np.random.Generator) -> bytes:
        self.buffer += displacement
        payload = self.codec.encode(self.buffer, rng)
        self.codec.add_to(self.buffer, payload, -1.0)
        return payload
