"""From coordinator to agent: sparse updates change few entries, so only those go back."""

import numpy as np

from ray_efttsa.core.compressors.entries import pack_entries, unpack_entries
from ray_efttsa.core.layout import Vector


class Patches:
    """The coordinator's side: what has changed since each agent last heard."""

    def __init__(self, size: int) -> None:
        self._latest: Vector | None = None
        self._stamp = 0
        self._changed_at = np.zeros(size, np.uint32)
        self._heard_at: dict[int, int] = {}

    def for_agent(self, agent: int, vector: Vector) -> Vector | bytes:
        """A lossless patch, or `vector` itself when that is shorter. Vectors are never mutated."""
        if vector is not self._latest:
            self._stamp += 1
            if self._latest is not None:
                bits = f"u{vector.itemsize}"  # so that 0.0 and −0.0 differ
                changed = (vector.view(bits) != self._latest.view(bits)).nonzero()[0]
                self._changed_at[changed] = self._stamp
            self._latest = vector
        heard_at = self._heard_at.get(agent)
        self._heard_at[agent] = self._stamp
        if heard_at is None:
            return vector
        patch = pack_entries(vector, (self._changed_at > heard_at).nonzero()[0])
        return patch if len(patch) < vector.nbytes else vector

    def forget(self) -> None:
        self._heard_at.clear()


class Mirror:
    """The agent's side: its copy of the coordinator's vector."""

    def __init__(self, size: int, dtype: np.dtype) -> None:
        self._vector = np.empty(size, dtype)

    def updated(self, message: Vector | bytes) -> Vector:
        if isinstance(message, bytes):
            indices, values = unpack_entries(message, self._vector.size, self._vector.dtype)
            self._vector[indices] = values
        else:
            self._vector[:] = message
        return self._vector
