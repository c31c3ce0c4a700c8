"""A user's oracle behind one flat calling convention."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ray_efttsa.core.copying import freeze
from ray_efttsa.core.errors import InputError
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.plan import Plan
from ray_efttsa.core.problem import Oracle


class Sampler:
    """Draws f and g as flat vectors; `sign` times them is the direction to move in."""

    def __init__(
        self,
        oracle: Oracle,
        plan: Plan,
        rebuild: Callable[[], Oracle],
        on_call: Callable[[], None] | None = None,
    ) -> None:
        if not callable(oracle):
            raise InputError(f"make(i) must return an oracle, not {type(oracle).__name__}.")
        self.oracle, self.plan = oracle, plan
        self.sign = -1.0 if plan.descends else 1.0
        self._rebuild, self._on_call = rebuild, on_call
        self._x, self._y, self._dtype = plan.layout.x, plan.layout.y, plan.layout.dtype
        self._takes_y, self._takes_time = _convention(oracle, has_y=bool(self._y.leaves))
        self._time_type = int if plan.in_lockstep else float

    def __call__(self, z: Vector, rng: np.random.Generator, k: float) -> tuple[Vector, Vector]:
        """The oracle may change or keep z. The results are valid until the next call."""
        if self._on_call:
            self._on_call()
        x, y = self._x, self._y
        arguments = (x.view(z), y.view(z), rng) if self._takes_y else (x.view(z), rng)
        if self._takes_time:
            sample = self.oracle(*arguments, k=self._time_type(k))
        else:
            sample = self.oracle(*arguments)
        if not (y.leaves and type(sample) is tuple and len(sample) == 2):
            sample = self._as_pair(sample)
        return x.flatten(sample[0], "f", self._dtype), y.flatten(sample[1], "g", self._dtype)

    def direction(self, z: Vector, rng: np.random.Generator, k: float) -> Vector:
        """A new vector h = (f, g), signed for moving along it. z is left alone."""
        h = np.concatenate(self(z.copy(), rng, k))
        h *= self.sign
        return h

    def copier(self, on_call: Callable[[], None] | None = None) -> Callable[[], "Sampler"]:
        """Makes independent samplers, each with the oracle as it stands now."""
        try:
            build = freeze(self.oracle, "The oracle").thaw
        except InputError:  # an oracle made inside its agent need not be picklable
            build = self._rebuild
        return lambda: Sampler(build(), self.plan, self._rebuild, on_call or self._on_call)

    def _as_pair(self, sample: Any) -> Any:
        is_pair = isinstance(sample, tuple | list) and len(sample) == 2
        if not self._y.leaves:
            return sample if is_pair and sample[1] is None else (sample, None)
        if not is_pair:
            raise InputError(f"The oracle must return a pair (f, g), not {type(sample).__name__}.")
        return sample


def _convention(oracle: Oracle, has_y: bool) -> tuple[bool, bool]:
    """Whether the oracle takes y, and whether it requires the schedule time `k`."""
    try:
        signature = inspect.signature(oracle)
    except ValueError:  # compiled callables may have no signature
        return True, False
    time = signature.parameters.get("k")
    # A `k` with a default is the user's own, as in `lambda x, y, rng, k=k: ...`.
    keywords = {"k": 0} if time is not None and time.default is time.empty else {}
    for count in (3,) if has_y else (3, 2):
        try:
            signature.bind(*range(count), **keywords)
        except TypeError:
            continue
        return count == 3, bool(keywords)
    raise InputError(f"The oracle must take (x, y, rng) or (x, y, rng, k), not {signature}.")
