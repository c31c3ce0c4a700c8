"""A variable's arrays inside a compiled form, and their way in and out."""

import operator
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby, starmap
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ray_efttsa.core.variables import Vector
from ray_efttsa.problems.autodiff.structure import no_device

_LARGE = 16_384  # entries: such an array is worth a transfer of its own
_ALIGNMENT = 64  # bytes


class Device:
    """See `core.seams.device`. Without a name, it is JAX's default."""

    def __init__(self, name: str | None) -> None:
        platform, _, index = (name or "").partition(":")
        try:
            device = jax.local_devices(backend=platform or None)[int(index or 0)]
        except (RuntimeError, IndexError, ValueError) as error:
            raise no_device(str(name), error) from None
        self.where = jax.device_put(False, device).sharding  # its class differs by JAX version
        self.is_cpu = device.platform == "cpu"

    def put(self, vector: Vector) -> jax.Array:
        return jnp.array(vector, device=self.where).block_until_ready()

    def fetch(self, array: jax.Array, out: Vector) -> None:
        np.copyto(out, array)

    fused = staticmethod(cache(jax.jit))


class Arrays(list[Any]):
    """Has the arithmetic that the forms use on flat vectors."""

    def __neg__(self) -> "Arrays":
        return Arrays(-one for one in self)

    def __add__(self, other: Any) -> "Arrays":
        return Arrays(starmap(operator.add, zip(self, other, strict=True)))

    def __sub__(self, other: Any) -> "Arrays":
        return Arrays(starmap(operator.sub, zip(self, other, strict=True)))

    def __rmul__(self, factor: Any) -> "Arrays":
        return Arrays(factor * one for one in self)

    __imul__ = __rmul__


def joined(arrays: Sequence[Any], dtype: Any) -> jax.Array:
    return jnp.concatenate([jnp.ravel(one) for one in arrays], dtype=dtype)


class Inbound:
    """Takes z into a form on the CPU with one copy, given the spans of each variable's arrays.

    Each argument of a compiled call takes time, so the small arrays go in as one. XLA would copy a
    large one twice, to align it and to cut it out, so that goes in aligned and by itself.
    """

    def __init__(self, spans: Mapping[str, Sequence[slice]]) -> None:
        self._runs: list[tuple[str, slice, bool]] = []
        for name, own in spans.items():
            for large, group in groupby(own, lambda span: span.stop - span.start >= _LARGE):
                run = list(group)
                merged = run if large else [slice(run[0].start, run[-1].stop)]
                self._runs += [(name, span, large) for span in merged]

    def packed(self, z: Mapping[str, Vector]) -> list[Vector]:
        small = [z[name][span] for name, span, large in self._runs if not large]
        alone = [_aligned(z[name][span]) for name, span, large in self._runs if large]
        return [*alone, np.concatenate(small)] if small else alone

    def unpacked(self, packed: Sequence[jax.Array]) -> dict[str, jax.Array]:
        """The compiler cancels the joining against the cuts that follow it."""
        parts: dict[str, list[jax.Array]] = {}
        alone, end = iter(packed), 0
        for name, span, large in self._runs:
            start, end = end, end + (span.stop - span.start) * (not large)
            parts.setdefault(name, []).append(next(alone) if large else packed[-1][start:end])
        return {name: jnp.concatenate(own) for name, own in parts.items()}


def _aligned(vector: Vector) -> Vector:
    room = np.empty(vector.nbytes + _ALIGNMENT, np.uint8)
    copy = np.ndarray(vector.shape, vector.dtype, room, -room.ctypes.data % _ALIGNMENT)
    np.copyto(copy, vector)
    return copy


def parcels(arrays: Sequence[Any], dtype: Any) -> list[jax.Array]:
    """Each run of small arrays, joined. On a CPU, XLA is slow to join large ones, unlike NumPy."""
    found: list[jax.Array] = []
    for large, group in groupby(arrays, lambda one: one.size >= _LARGE):
        run = list(group)
        found += [one.astype(dtype) for one in run] if large else [joined(run, dtype)]
    return found
