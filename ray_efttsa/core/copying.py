"""Independent copies of the user's callables, closures included."""

import io
import marshal
import pickle
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from ray_efttsa.core.errors import InputError
from ray_efttsa.core.layout import Vector


class Frozen(NamedTuple):
    """A pickled object. Its read-only arrays are kept apart, and all copies share them."""

    pickled: bytes
    shared: list[Vector]

    def thaw(self) -> Any:
        return pickle.loads(self.pickled, buffers=self.shared)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # with its file name, which tracebacks and debuggers need
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # Given a tracking id, thawing would overwrite the methods of the user's own class with
            # copies, and those would never see a later change to a global.
            make, (*arguments, _tracking_id, extra), *state = reduced
            return make, (*arguments, None, extra), *state
        return reduced


def freeze(value: Any, label: str) -> Frozen:
    shared: list[Vector] = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        memory = buffer.raw()
        if memory.readonly:
            shared.append(np.frombuffer(memory, np.uint8))
        return not memory.readonly

    file = io.BytesIO()
    try:
        _Pickler(file, protocol=5, buffer_callback=keep_in_band).dump(value)
    except Exception as error:
        raise InputError(
            f"{label} cannot be pickled, so agents cannot get their own copy: {error}. "
            "Create files, locks and connections inside the agent, with Problem.per_agent."
        ) from error
    return Frozen(file.getvalue(), shared)
