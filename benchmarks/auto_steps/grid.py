"""Hand-set steps, run for all cells and seeds at once on the samples that the product would draw.

It shares no code with the product; a test holds the two to the same answers.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import ray_efttsa as ef
from benchmarks.auto_steps.case import AGENTS, Case

KAPPA, DECAY = 100, 2 / 3


class Setting(NamedTuple):
    fraction: float | None = None
    local_steps: int = 1
    delay: int = 0
    asynchronous: bool = False

    def keywords(self):
        """The same setting as arguments of `solve`."""
        return {
            "compressor": self.fraction and ef.TopK(fraction=self.fraction),
            "local_steps": self.local_steps,
            "timing": ef.Async() if self.asynchronous else ef.FixedDelay(self.delay),
        }


SETTINGS = {
    "plain": Setting(),
    "top-10%": Setting(fraction=0.1),
    "K=8": Setting(local_steps=8),
    "τ=8": Setting(delay=8),
    "async": Setting(asynchronous=True),
}


def best_errors(case: Case, setting: Setting, steps: int, seeds: int) -> np.ndarray:
    """Each seed's error in the best cell of a 7×7 grid, a factor √10 apart.

    A first grid, a factor 10 apart, finds the centre. Each cell gets the better of two averages.
    """
    centre = np.array([1e-2, 1e-2])
    for factor, count in (10, 1), (10**0.5, seeds):
        ladder = float(factor) ** np.arange(-3, 4)
        cells = centre * [(a, b) for a in ladder for b in (ladder if case.y0.size else [1])]
        with np.errstate(all="ignore"):
            errors = case.error(run(case, setting, cells, steps, count))
            scores = np.nan_to_num(errors.mean(axis=-1), nan=np.inf)
        average, cell = np.unravel_index(scores.argmin(), scores.shape)
        centre = cells[cell]
    return errors[average, cell]


def run(case: Case, setting: Setting, cells: np.ndarray, steps: int, seeds: int) -> np.ndarray:
    """x by [average, cell, seed], for first steps (α₀, β₀) = cell that decay as in `Polynomial`.

    The averages are the plain one and the one weighted by k + κ.
    """
    size, local = case.x0.size, setting.local_steps
    noise, start = _noise(case, steps, seeds), np.concatenate([case.x0, case.y0])
    first = np.repeat(cells, [size, case.y0.size], axis=1)[:, None, None]
    z = np.tile(start, (len(cells), seeds, 1, 1))
    seen = np.repeat(z, AGENTS, axis=2)
    buffer, tally, line = np.zeros_like(seen), np.zeros_like(seen), []
    stagger = np.arange(AGENTS)[:, None] / AGENTS if setting.asynchronous else 0
    totals, weights = np.zeros((2, *z.shape)), np.zeros((2, 1, 1, 1, 1))

    def projected(points):
        if case.project_x:
            points[..., :size] = case.project_x(points[..., :size])
        return points

    for k in range(0, steps, local):
        sent, mass = 0, 0
        corrects_drift = local > 1 and case.shards is not None
        correction = tally.mean(axis=2, keepdims=True) - tally if corrects_drift else 0
        for j in range(k, k + local):
            here = projected(seen + sent) if j > k else seen
            h = np.concatenate(case.field(here[..., :size], here[..., size:], noise[j]), axis=-1)
            step = first * (1 + (j + stagger) / KAPPA) ** -DECAY
            sent, mass = sent + step * (h + correction), mass + step
        if corrects_drift:
            tally += sent / (2 * mass)
        if setting.fraction:
            buffer += sent
            parts = np.split(buffer, [size], axis=-1)
            sent = np.concatenate([_top(part, setting.fraction) for part in parts], axis=-1)
            buffer -= sent
        before = z
        if setting.asynchronous:  # the agents take turns
            for agent in range(AGENTS):
                z = projected(z + sent[:, :, agent, None] / AGENTS)
                seen[:, :, agent, None] = z
            middle = (before + seen[:, :, :-1].sum(axis=2, keepdims=True)) / AGENTS
        else:
            line.append(sent.sum(axis=2, keepdims=True) / AGENTS)
            if len(line) > setting.delay:
                z = projected(z + line.pop(0))
                seen[:] = z
            middle = before + (z - before) * ((local - 1) / (2 * local))
        for average, weight in enumerate((1, k + KAPPA)):
            totals[average] += weight * middle
            weights[average] += weight
    return (totals / weights)[..., 0, :size]


def _noise(case, steps, seeds):
    """By [step, seed, agent, draw]."""
    noise = np.empty((steps, seeds, AGENTS, case.draws))
    for seed, agent in np.ndindex(seeds, AGENTS):
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(agent, 0)))
        noise[:, seed, agent] = rng.standard_normal((steps, case.draws))
    noise = lfilter([(1 - case.memory**2) ** 0.5], [1, -case.memory], noise, axis=0)
    if case.shards is None:
        return noise
    constants = np.broadcast_to(case.shards, (steps, seeds, *case.shards.shape))
    return np.concatenate([noise, constants], axis=-1)


def _top(vectors, fraction):
    if not vectors.size:
        return vectors
    kept = np.argsort(-abs(vectors), axis=-1, kind="stable")
    kept = kept[..., : math.ceil(fraction * vectors.shape[-1])]
    sparse = np.zeros_like(vectors)
    np.put_along_axis(sparse, kept, np.take_along_axis(vectors, kept, -1), -1)
    return sparse
