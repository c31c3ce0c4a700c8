"""The largest steps that are safe, given what the agents measured and how late updates land."""

import math
from typing import NamedTuple

import numpy as np

from ray_efttsa.core.layout import Vector

MARGIN = 0.7  # the share of the stability limit that is used
_RATIOS = 2.0 ** np.arange(-16, 17)  # α/β, in the problem's own units
_LEAST_DAMPING = 0.02  # radians: a mode nearer than this to a pure rotation cannot be told from one
_LEAST_GAIN = 0.05
_LATE = 1.5
_TURN = 1.0
_LOOP = 0.5

Pair = tuple[float, float]


class Conditions(NamedTuple):
    delay: float  # in steps, from a sample to its effect
    batch: float  # samples averaged in a step
    horizon: float  # a mode slower than this many steps counts as standing still


def delay_limit(delay: float, damping: Vector | float = math.pi / 2) -> Vector:
    """The largest stable α·|λ|, for an eigenvalue `damping` radians off the imaginary axis."""
    return 2 * np.sin(np.divide(damping, 2 * delay + 1))  # type: ignore[no-any-return]


def from_gains(own: Pair, loop: Pair, caps: Pair, conditions: Conditions) -> Pair:
    """Steps with y as the fast variable. `loop` is x's gain through y, and y's lag in steps."""
    limit = 0.5 * min(float(delay_limit(conditions.delay)), 1.2)
    beta = min(limit / own[1] if own[1] else math.inf, caps[1])
    lag = loop[1] * max(0.7 / (beta * own[1]), 1.0) if own[1] else 1.0
    gain = own[0] / limit + loop[0] * (_LOOP * lag + _LATE * conditions.delay)
    return min(1 / gain if gain else math.inf, caps[0]), beta


def from_jacobians(
    samples: Vector, x_size: int, radii: Pair, caps: Pair, conditions: Conditions
) -> Pair:
    """The safe steps under which the linearised system settles soonest. Either may be the fast."""
    sizes = [x_size, samples.shape[-1] - x_size]
    units = np.repeat(radii, sizes)
    pulls = -samples * units / units[:, None]
    natural = [
        1 / max(float(np.abs(rows).mean(axis=0).max(initial=0)), 1 / cap)
        for rows, cap in zip(np.split(pulls, [x_size], axis=1), caps, strict=True)
    ]
    ratios = _RATIOS if sizes[1] else np.ones(1)
    options = []
    for ratio in ratios:
        steps = np.array(natural) * [math.sqrt(ratio), 1 / math.sqrt(ratio)]
        most = float(np.min((np.array(caps) / steps)[: 1 + bool(sizes[1])]))
        scale, time = _assess(pulls * np.repeat(steps, sizes)[:, None], most, conditions)
        options.append((time, *(scale * steps).tolist()))
    # The best ratio often lies at the edge of a cliff, so its neighbours have a say.
    times = np.pad(np.log([option[0] for option in options]), 1, mode="edge")
    return options[int(np.argmin(times[:-2] + times[1:-1] + times[2:]))][1:]  # type: ignore[return-value]


def _assess(pulls: Vector, most: float, conditions: Conditions) -> Pair:
    """The safe multiple, up to `most`, of the steps in `pulls`, and the time its modes then take."""
    mean = pulls.mean(axis=0)
    values, vectors = np.linalg.eig(mean)
    moduli = np.abs(values)
    damping = np.maximum(np.arctan2(np.abs(values.real), np.abs(values.imag)), _LEAST_DAMPING)
    strain = float(np.max(moduli / delay_limit(conditions.delay, damping)))
    decays = np.maximum(moduli * np.sin(damping), 1e-3 * moduli.max()) - 1j * values.imag
    strain += _noise_strain(pulls - mean, decays.conj(), vectors) / conditions.batch
    scale = min(MARGIN / strain if strain else math.inf, most)
    rates = scale * values.real * conditions.horizon
    rates *= np.where(rates > 0, np.sin(damping) ** -_TURN, 1)
    times = np.where(rates > 0, 1 / (1 + np.abs(rates)), 1 + np.abs(rates))
    return scale, float(times.sum())


def _noise_strain(deviations: Vector, values: Vector, vectors: Vector) -> float:
    """One over the multiple at which noise in the Jacobian feeds on itself.

    That is the top eigenvalue of the map from a covariance of z, through the noise that it causes,
    to the covariance that this noise sustains.
    """
    if not values.real.all() or np.linalg.cond(vectors) > 1e7:
        vectors = np.eye(len(values))
        values = np.full(len(values), values.real.max() or math.inf)
    inverse, covariance, growth = np.linalg.inv(vectors), np.eye(len(values)), 0.0
    for _ in range(4):
        noise = np.tensordot(deviations @ covariance, deviations, ([0, 2], [0, 2]))
        modal = inverse @ noise @ inverse.conj().T / np.add.outer(values, values.conj())
        sustained = (vectors @ modal @ vectors.conj().T).real / len(deviations)
        growth = float(np.trace(sustained) / np.trace(covariance))
        if not growth > 0:
            return 0.0
        covariance = sustained / growth
    return growth
