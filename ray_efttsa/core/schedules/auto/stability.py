"""The largest steps that are safe, given what the agents measured and how late updates land."""

import math
from typing import NamedTuple

import numpy as np

from ray_efttsa.core.layout import Vector

UNBOUNDED = 1e250  # a cap that holds nothing back
# The share of the stability limit that is used: less where only the largest gains are known.
_MARGIN, _MARGIN_OF_GAINS = 0.7, 0.5
_LOOP_LAG, _LOOP_DELAY = 0.5, 1.5  # what y's lag, and the delay, add to x's gain through y
_RATIOS = 2.0 ** np.arange(-16, 17)  # α/β, in the problem's own units
_SLOW_Y = 32.0  # beyond this α/β, x swings so far around y that a varying Jacobian is no guide
_LEAST_DAMPING = 0.02  # radians: a mode nearer than this to a pure rotation cannot be told from one
_NOISE_SAMPLES = 128
RELAXATION = 0.7  # β times y's own gain, while a probe lets y follow x

Pair = tuple[float, float]


class Conditions(NamedTuple):
    delay: float  # in steps, from a sample to its effect
    batch: float  # samples averaged in a step
    horizon: float  # a mode slower than this many steps counts as standing still


def delay_limit(delay: float, damping: Vector | float = math.pi / 2) -> Vector:
    """The largest stable α·|λ|, for an eigenvalue `damping` radians off the imaginary axis."""
    return 2 * np.sin(np.divide(damping, 2 * delay + 1))


def from_gains(own: Pair, loop: Pair, caps: Pair, conditions: Conditions) -> Pair:
    """Steps with y as the fast variable. `loop` is x's gain through y, and y's lag in steps."""
    limit = _MARGIN_OF_GAINS * min(float(delay_limit(conditions.delay)), 1.2)
    beta = min(limit / own[1] if own[1] else math.inf, caps[1])
    lag = loop[1] * RELAXATION / (beta * own[1]) if own[1] else 1.0
    gain = own[0] / limit + loop[0] * (_LOOP_LAG * lag + _LOOP_DELAY * conditions.delay)
    return min(1 / gain if gain else math.inf, caps[0]), beta


def from_jacobians(
    samples: Vector, x_size: int, radii: Pair, caps: Pair, conditions: Conditions
) -> tuple[Pair, float]:
    """The safe steps under which the linearised system settles soonest, and its slowest rate.

    Either variable may come out as the fast one.
    """
    sizes = [x_size, samples.shape[-1] - x_size]
    units = np.repeat(radii, sizes)
    pulls = -samples * units / units[:, None]
    if np.all(np.ptp(pulls, axis=0) <= 1e-4 * np.abs(pulls[0]).max(axis=1, keepdims=True)):
        pulls = pulls[:1]  # the noise is additive
    gains = [np.abs(rows).mean(axis=0).max(initial=0) for rows in np.split(pulls, [x_size], 1)]
    natural = 1 / np.maximum(gains, np.divide(1, caps))
    times, choices = [], []
    for ratio in _RATIOS if sizes[1] else [1.0]:
        steps = natural * [math.sqrt(ratio), 1 / math.sqrt(ratio)]
        most = float(np.min((caps / steps)[: 1 + bool(sizes[1])]))
        scale, time, rate = _assess(pulls * np.repeat(steps, sizes)[:, None], most, conditions)
        if len(pulls) > 1:
            time *= max(ratio / _SLOW_Y, 1.0)
        times.append(math.log(time) - 0.01 * math.log(scale))  # a tie goes to the longer steps
        choices.append((*scale * steps, rate))
    # The best ratio often lies at the edge of a cliff, so its neighbours have a say.
    alpha, beta, rate = choices[np.convolve(np.pad(times, 1, "edge"), np.ones(3), "valid").argmin()]
    return (float(alpha), float(beta)), rate


def _assess(pulls: Vector, most: float, conditions: Conditions) -> tuple[float, float, float]:
    """The safe multiple (up to `most`) of the steps in `pulls`, the modes' time and least rate.

    Under additive noise, a mode that turns as it decays counts by its modulus, since the average
    cancels it that fast. Where the Jacobian varies, swings leave a bias, and have to die out.
    """
    mean = pulls.mean(axis=0)
    values, vectors = np.linalg.eig(mean)
    moduli = np.abs(values)
    damping = np.maximum(np.arctan2(np.abs(values.real), np.abs(values.imag)), _LEAST_DAMPING)
    strain = float(np.max(moduli / delay_limit(conditions.delay, damping)))
    if strain and len(pulls) > 1:
        damped = np.maximum(moduli * np.sin(damping), 1e-3 * moduli.max()) + 1j * values.imag
        deviations = pulls[:: 1 + len(pulls) // _NOISE_SAMPLES] - mean
        strain += _noise_strain(deviations, damped, vectors) / conditions.batch
    scale = min(_MARGIN / strain if strain else math.inf, most)
    rates = scale * np.abs(values.real) * conditions.horizon
    # A mode that grows without turning leads off a saddle, and the sooner the better.
    growing = np.where(values.imag, 1 + rates, 1 + 1 / (1 + rates))
    neutral = -1e-6 * moduli.max()  # a singular Jacobian's zeros come out with either sign
    settling = rates / np.sin(damping) if len(pulls) == 1 else rates
    times = np.where(values.real >= neutral, 1 / (1 + settling), growing)
    return scale, float(times.sum()), scale * max(float(values.real.min()), 0.0)


def _noise_strain(deviations: Vector, values: Vector, vectors: Vector) -> float:
    """One over the multiple at which noise in the Jacobian feeds on itself.

    That is the top eigenvalue of the map from a covariance of z, through the noise that it causes,
    to the covariance that this noise sustains.
    """
    if np.linalg.cond(vectors) > 1e7:  # the modes cannot be told apart
        vectors, values = np.eye(len(values)), np.full(len(values), values.real.mean())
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
