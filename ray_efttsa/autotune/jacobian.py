"""The mean Jacobian, from differences along each entry."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_efttsa.autotune import probing
from ray_efttsa.autotune.scales import Scales, typical
from ray_efttsa.autotune.site import Asking, Site
from ray_efttsa.core.variables import Vector

_MOST_SAMPLES = 512  # in one survey, from all agents together
_DRAWS = 8  # of the mean's error
_STALE = 0.2  # a change in the Jacobian that halves the weight of its earlier samples


@dataclass
class Jacobian:
    """Samples are pooled over the surveys, for as long as the Jacobian stays the same."""

    mean: Vector | None = None  # of h(Π(z))
    errors: Any = 0.0  # pooled like the mean, or an outlier of an earlier survey would not show
    samples: float = 0.0  # per agent
    point: Vector | None = None
    staleness: float = math.inf  # the share by which it differed from the survey before

    @property
    def changing(self) -> bool:
        return self.staleness > 2 * _STALE

    def measure(self, site: Site, scales: Scales) -> Asking[tuple[Vector, Any, bool]]:
        """Renews `mean`. Returns it, that of Π(z) − z, and whether samples jump or are flat."""
        point, precision = site.point, float(np.finfo(site.point.dtype).eps)
        wide = site.rng.choice([-1.0, 1.0], point.size) * scales.radii
        narrow = np.clip(precision**0.5 * abs(point / wide), precision ** (1 / 3), 1)
        rough = yield from _is_rough(site, scales, wide, float(np.median(narrow)))
        nudges = (point + wide * (1 if rough else narrow)).astype(point.dtype) - point
        self.staleness = yield from self._staleness(site, scales, nudges, rough)
        both = rough and not site.config.lifted  # a face of the feasible set has only one side
        least, most = (math.ceil(total / site.agents) for total in (1 + both, _MOST_SAMPLES))
        count = site.count(0.6, point.size + 2, least, most)
        (halves,) = yield from site.ask(probing.columns, nudges=nudges, count=count, both_ways=both)
        halves = np.nan_to_num(np.array(halves) / nudges, posinf=0, neginf=0)
        mean = site.mean(halves).mean(axis=0)
        errors = halves - (halves.mean(axis=1, keepdims=True) if count > 1 else mean)
        errors = np.concatenate(errors) * math.sqrt(2 / halves[..., 0, 0].size)

        kept = self.samples / (1 + (self.staleness / _STALE) ** 4)
        self.samples, self.point = kept + count, point
        self.mean = mean + (self.mean - mean) * kept / self.samples if kept else mean
        errors = np.resize(errors, (_DRAWS, *mean.shape)) * site.rng.choice([-1, 1], (_DRAWS, 1, 1))
        self.errors = (kept * self.errors + count * errors) / self.samples
        if not site.config.lifted:
            return self.mean, 0.0, rough
        inward = site.inward(np.vstack([0 * nudges, np.diag(nudges)]))
        return self.mean, (inward[1:] - inward[0]).T / nudges, rough

    def _staleness(self, site: Site, scales: Scales, nudge: Vector, rough: bool) -> Asking[float]:
        """The largest share by which a block of J has changed, on the same noise.

        A block that is small beside the others still counts, since P may amplify it.
        """
        if self.point is None:
            return math.inf
        back, variables = self.point - site.point, site.config.variables
        if rough:
            return _STALE * math.sqrt(np.mean((back / scales.radii) ** 2))
        parts = [nudge * variables.per_entry([one is v for one in variables]) for v in variables]
        nudges = np.array([*parts, *(back + parts), back])
        count = site.count(0.03, len(nudges) + 1, 1, 8)
        changes, _ = yield from _changes(site, scales, site.point, nudges, count)
        now, before = changes[: len(parts)], changes[len(parts) : -1] - changes[-1]
        least = 0.01 * float(np.linalg.norm(now))  # above rounding
        return max(
            _mismatch(new[..., rows], old[..., rows], least)
            for new, old in zip(now, before, strict=True)
            for rows in variables.spans
        )


def _is_rough(site: Site, scales: Scales, wide: Vector, narrow: float) -> Asking[bool]:
    """Narrow nudges are a poor guide where samples jump or are flat, or noise is not replayed."""
    feasible, variables = site.config.feasible, site.config.variables
    point = feasible(site.point)
    nudges = (
        np.array([feasible((point + one).astype(point.dtype)) for one in (wide, -wide)]) - point
    )
    shares = narrow / np.abs(nudges / wide).max(axis=1, keepdims=True).clip(narrow)
    count = site.count(0.04, 5, 2, 16)
    nudges = np.vstack([nudges, shares * nudges])
    changes, touched = yield from _changes(site, scales, point, nudges, count)
    far, near = np.split(changes, 2)
    near /= shares[..., None, None]
    spans = [variable.span for variable in variables.unknowns]
    flat = any(touched[:, span].any() > near[..., span].any() for span in spans)
    return flat or _mismatch(far[0] - far[1], near[0] - near[1]) > 0.5


def _changes(
    site: Site, scales: Scales, point: Vector, nudges: Vector, count: int
) -> Asking[tuple[Vector, Vector]]:
    """In units of the responses, by [nudge, agent, sample, entry]; and the equations touched."""
    found, touched = yield from site.ask(probing.changes, point=point, nudges=nudges, count=count)
    return np.moveaxis(np.array(found) / scales.responses, 1, 0), np.array(touched)


def _mismatch(first: Vector, second: Vector, least: float = 0.0) -> float:
    scale = max(float(np.linalg.norm(first)), float(np.linalg.norm(second)), least)
    return float(np.nan_to_num(np.linalg.norm(first - second) / (scale or 1)))


def shrunk(
    jacobian: Vector, errors: Vector, noise: Vector, whitening: Vector
) -> tuple[Vector, Vector]:
    """J, drawn toward a multiple of the samples' covariance as far as its errors allow.

    In regression the two are proportional, and the covariance takes d times fewer calls.
    """
    covariance = noise.T @ noise / len(noise)
    target = -typical(-np.diag(jacobian) / np.diag(covariance), 0.0) * covariance
    misfit = np.sum((whitening @ (jacobian - target) @ whitening.T) ** 2)
    share = min(np.sum((whitening @ errors @ whitening.T) ** 2) / len(errors) / misfit, 1)
    fits = share > 0.25
    return (jacobian + share * (target - jacobian), 0 * errors) if fits else (jacobian, errors)
