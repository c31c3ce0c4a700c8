"""What an oracle's samples depend on besides `rng`, and whether it is the oracle of a saved run."""

import copy
from typing import Any

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State, pack, unpack
from ray_efttsa.core.sampler import Sampler

_REPEATS = 3  # a Markov chain may stay put for a step or two


def audit(sampler: Sampler, z: Vector, rng: np.random.Generator) -> State:
    """Samples a copy of the oracle at z several times, each time with the same random numbers."""
    used = copy.deepcopy(rng)
    oracle: Any = sampler.oracle
    declares_state = hasattr(oracle, "state_dict")
    state = pack(oracle.state_dict()) if declares_state else b""

    def fingerprint(stream: np.random.Generator) -> list[float]:
        h = sampler.direction(z, stream, 0).astype(float)
        return [float(np.vdot(h, h)) ** 0.5, float(h[::2].sum() - h[1::2].sum() / 2)]

    def repeated(restoring: bool) -> bool:
        if restoring:
            oracle.load_state_dict(unpack(state))
        return alike(first, fingerprint(copy.deepcopy(rng)))

    first = fingerprint(used)
    stateless = all(repeated(restoring=False) for _ in range(_REPEATS))
    return {
        "fingerprint": first,
        "ignores_rng": used.bit_generator.state == rng.bit_generator.state,
        "stateless": stateless,
        "resumable": stateless or (declares_state and repeated(restoring=True)),
    }


def alike(first: list[float], second: list[float]) -> bool:
    """Equal but for the rounding of another platform or thread count."""
    return bool(np.allclose(first, second, rtol=1e-4, atol=1e-5 * first[0], equal_nan=True))
