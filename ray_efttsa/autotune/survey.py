"""From the scales to a preconditioner, and to the bases in which vectors are compressed."""

import math
from typing import Any

import numpy as np

from ray_efttsa.autotune import probing
from ray_efttsa.autotune.decay import Steps
from ray_efttsa.autotune.jacobian import Jacobian, shrunk
from ray_efttsa.autotune.newton import Newton
from ray_efttsa.autotune.scales import RESPONSE, Scales, typical
from ray_efttsa.autotune.site import Asking, Site
from ray_efttsa.core.variables import Role, Vector, span_of

SAMPLES_PER_ENTRY = 3  # for the covariance
_SAME_UNITS = 50.0  # slopes within this factor of each other


def by_scales(site: Site, scales: Scales) -> Asking[dict[str, Any]]:
    """P = 1/(D·gain), with gains that keep each variable slower than the ones after it."""
    variables, diagonal = site.config.variables, 1 / site.evened(scales.slopes)
    for variable in variables:
        # A slope that rests on one sample may be far too low.
        part, doubt = diagonal[variable.span], (3 - scales.touches[variable.span]).clip(0, 2) / 2
        part *= np.minimum(typical(part) / part, 1) ** doubt
        if variable.role is Role.STATISTICS:
            diagonal[variable.span] = 1
    spans = [span_of(group) for group, unknown in variables.groups("", True) if unknown]
    for span in spans[:-1]:
        # A slow variable's own slopes tell its units, but little of its pull through the others.
        gaps = np.log(diagonal[span] / typical(diagonal[span]))
        if np.ptp(np.quantile(gaps, [0.1, 0.9])) < math.log(_SAME_UNITS):
            diagonal[span] /= np.exp(gaps).clip(1 / _SAME_UNITS, _SAME_UNITS)
    for span in reversed(spans):
        batch = site.count(1, 160, 1, 2)
        powers = site.count(0.5 / len(spans), 2 * batch, 4, 12)
        effort = [powers, 0 if span is spans[-1] else site.count(0.5, 4 * batch, 5, 12), batch]
        units = [np.asarray(one, variables.dtype) for one in (scales.radii, diagonal, scales.stray)]
        ends = [span.start, span.stop]
        gains = yield from site.ask(probing.gains, units=units, span=ends, effort=effort)
        own, loop = map(site.mean, gains)
        # A few samples may miss a loop, so one that was seen is forgotten only gradually.
        level, key = typical(diagonal[span]), str(span.start)
        loop = max(loop, scales.loops.get(key, 0.0) * level / 2)
        scales.loops[key] = loop / level
        diagonal[span] /= max(own + loop, RESPONSE)
    # What an earlier survey shared of a full P would otherwise outlive it.
    shared: dict[str, Any] = dict.fromkeys(["jacobian", "inverse_preconditioner", "trust_radii"])
    shared["preconditioner"] = diagonal
    if min(site.config.contractions) < 1:
        back = site.evened(scales.responses)
        shared["sample_basis"] = [1 / back, back]
        shared["iterate_basis"] = [1 / (diagonal * back), diagonal * back]
    return shared


def by_jacobian(
    site: Site, scales: Scales, jacobian: Jacobian, mean: Vector | None, steps: Steps, borne: float
) -> Asking[dict[str, Any]]:
    """P = (μ·D − J)⁻¹. `mean` is the run's recent mean sample, if it has one."""
    config, rows, compresses = site.config, scales.responses, min(site.config.contractions) < 1
    slopes, face, rough = yield from jacobian.measure(site, scales)
    errors = jacobian.errors
    if not config.lifted and np.mean(~slopes.any(axis=1) & (scales.extent > 0)) > 0.05:
        return (yield from by_scales(site, scales))  # J has missed many of the rarer equations
    if not config.lifted:  # a slow variable's columns tell where the faster ones are, not its units
        scales.balance(slopes, config.variables.spans[len(config.variables.unknowns) > 1 :])
    noisy = np.abs(errors * scales.radii / rows[:, None]).max() > 1e-3
    shrinks = noisy and len(config.variables) == 1 and not config.lifted
    enough = math.ceil(SAMPLES_PER_ENTRY * rows.size / max(site.agents, SAMPLES_PER_ENTRY))
    count = site.count(0.1, 1, 3, 32)
    if shrinks or compresses:
        count = site.count(0.5, 1, enough, max(4 * enough, 32))
    (found,) = yield from site.ask(probing.samples, count=count)
    drawn = np.nan_to_num(found, posinf=0, neginf=0)
    noise = np.concatenate(drawn - drawn.mean(axis=1, keepdims=True))
    if rough and mean is not None and not noise.any() and np.all(abs(drawn) > 2 * abs(mean)):
        # The iterate leaps to and fro over a jump, so the plateau that it is on says nothing of J.
        return (yield from by_scales(site, scales))
    # A direction that is quiet just now will not stay so once the iterate moves.
    moved = (slopes * scales.radii / 5).T
    if shrinks:
        into, _ = _whitening(np.vstack([noise / math.sqrt(len(noise)), moved]), rows)
        slopes, errors = shrunk(slopes, errors, noise, into)
    if config.lifted:
        slopes = slopes + scales.pull[:, None] * face
    if mean is None or rough:  # over a jump, the run's samples cancel though each is large
        mean = site.mean(drawn).mean(axis=0) + scales.pull * site.inward(0 * drawn[0, :1])[0]
    newton = Newton(site, scales, slopes, errors, mean, noise, steps)
    shared = yield from newton.preconditioner(jacobian, math.inf if rough else borne)
    shared["jacobian"] = slopes if config.lifted else jacobian.mean
    if compresses:
        # Control variates take what shards disagree on out of the messages.
        drawn = noise if config.sharded else np.concatenate(drawn)
        matrix, inverse = shared["preconditioner"], shared["inverse_preconditioner"]
        draws = np.vstack([drawn / math.sqrt(len(drawn)), moved])
        # With the response to a step along each draw, no step amplifies what compression drops.
        draws = np.vstack([draws, draws @ (slopes @ matrix).T]) / math.sqrt(2)
        linear = shared["trust_radii"] is None  # otherwise flat directions may not stay flat
        into, back = _whitening(draws, rows, shared["damping"] if linear else 1.0)
        shared["sample_basis"] = [into, back]
        shared["iterate_basis"] = [into @ inverse, matrix @ back]
    return shared


def _whitening(draws: Vector, rows: Vector, least: float = 0.0) -> tuple[Vector, Vector]:
    """The matrix that makes the draws' Gram matrix I, and its inverse."""
    values, vectors = np.linalg.eigh((draws / rows).T @ (draws / rows))
    roots = np.sqrt(np.where(values > 1e-10, values, 1) + min(least, 1))
    return vectors / roots @ vectors.T / rows, rows[:, None] * (vectors * roots @ vectors.T)
