"""The monitor behind the default schedule: when to survey, to forget and to roll back."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ray_efttsa.autotune import survey
from ray_efttsa.autotune.decay import Decay, delay_in_steps
from ray_efttsa.autotune.jacobian import Jacobian
from ray_efttsa.autotune.newton import REACH
from ray_efttsa.autotune.probing import Differences
from ray_efttsa.autotune.scales import Scales
from ray_efttsa.autotune.site import Site, quietly
from ray_efttsa.core.config import RunConfig
from ray_efttsa.core.errors import InputError
from ray_efttsa.core.monitoring import divergence_error
from ray_efttsa.core.packing import State
from ray_efttsa.core.seams import monitor as seam
from ray_efttsa.core.seams.monitor import Actions, Monitor, RunView
from ray_efttsa.core.variables import Vector
from ray_efttsa.monitors.batch_means import BatchMeans

MOST_ENTRIES = 400  # for the whole Jacobian
_SHORTEST_BATCH = 6
_SURVEY_CALLS = 40  # per agent, in a cursory survey
_LOOKS = 8  # per doubling of the step, and the batches that one look judges
_MOST_ROLLBACKS = 12
_GROWTH = 10.0  # of the samples, which marks a blow-up


@dataclass
class _History:
    site: Vector  # of the last survey
    good: Vector  # the answer at the last survey at which the samples had not grown
    loudness: float = math.inf
    peaks: Any = 0.0  # the largest size of each watched equation that has been usual
    set_out_at: float = 0.0
    surveyed_at: float = 0.0
    next_look: float = 0.0
    surveys: int = 0
    calls: float = 0.0
    damping: float | None = None  # None while P is diagonal
    borne: float = math.inf  # the damping under which the run has been stable, with x unbraked
    braked: bool = False  # whether x has ever needed a trust region
    rollbacks: int = 0
    averaged_from: float = 0.0


class Tuner(Monitor):
    """Looks at each batch of iterates, and has the oracle surveyed each time the run doubles."""

    probe = Differences()

    def begin(self, config: RunConfig) -> None:
        self._config, self.decay = config, Decay(delay_in_steps(config, []), config.gain)
        nothing = np.zeros(0)
        self._past, self._scales = _History(nothing, nothing), Scales.guess(nothing)
        self._jacobian = Jacobian()
        # Per agent, for one sample of the Jacobian and, under compression, for the covariance.
        size, extra = config.variables.size, (min(config.contractions) < 1) / config.cohort
        calls = size * (1 + survey.SAMPLES_PER_ENTRY * extra)
        self._full_calls = calls if size <= MOST_ENTRIES and not config.episodic else math.inf

    def start(self, run: RunView) -> Actions:
        if self._past.site.size:
            return None
        self._past.good = self._past.site = run.iterate
        self._scales = Scales.guess(run.iterate)
        return self.restart(run)

    def restart(self, run: RunView) -> Actions:
        self._past.set_out_at = run.step
        self._plan(run)
        return seam.Investigate(self._survey)

    def _plan(self, run: RunView) -> None:
        self.decay.advance(run.step, delay_in_steps(run.config, run.meters.staleness))
        wait = max(run.step * (2 ** (0.9 / _LOOKS) - 1), _SHORTEST_BATCH + self.decay.delay)
        self.due, self._past.next_look = run.monitor(BatchMeans).due, run.step + wait

    @np.errstate(all="ignore")
    def observe(self, run: RunView) -> Actions:
        """Called whenever `BatchMeans` has closed a batch. One look may take in several."""
        past, scales, batches = self._past, self._scales, run.monitor(BatchMeans)
        self.due, watched, since = batches.due, batches.watched, self.decay.since
        if run.step < past.next_look or not batches.means:
            return None
        each = sum(mark.step > since for mark in batches.marks[-len(batches.means) :])
        radii, mean = scales.radii[watched], None
        means, ends = (one / radii for one in batches.merged(max(each, 1), _LOOKS))
        if since > past.set_out_at and (sample := batches.mean_sample(since)) is not None:
            sizes, known = abs(sample), scales.extent[watched] > 0
            usual = np.fmax(past.peaks, scales.responses[watched] * known)
            growth = np.median((sizes / usual)[known]) if known.any() else 0.0
            # An alarm raises the bar, so that a rare event is not undone each time, but only so
            # far that the next blow-up still shows.
            raised = np.fmin(sizes, 3 * _GROWTH * usual) * (growth > _GROWTH)
            past.peaks = np.fmax(usual, np.where(known, raised, sizes))
            if growth > _GROWTH:
                return seam.RollBack(f"the samples grew {growth:.3g}-fold")
            mean = np.bincount(watched, sample, run.iterate.size)
        self._plan(run)
        slowest = watched < run.config.variables[0].size
        if past.damping is None:
            self.decay.steer(means[:, slowest], past.next_look)

        actions: list[seam.Action] = []
        answer = run.config.feasible(run.answer)[watched] / radii
        lag = max(_lag(answer[x], means[:, x], ends[:, x]) for x in (slowest, slice(None)))
        if lag > 1 and run.config.averaging:
            actions.append(seam.Forget(1 / lag / lag))
            past.averaged_from = run.step
        site = run.config.feasible(past.site)[watched] / radii
        region = REACH * (1 + np.sqrt(np.mean((ends - means) ** 2, axis=0)))
        left = self._jacobian.changing and np.any(abs(ends[-1] - site) > region)
        # A survey serves until the run has doubled, or less if the iterate leaves its region.
        wait = (past.surveyed_at - past.set_out_at + 16 + 2 * self.decay.delay) / (4 if left else 1)
        saves_up = self._full_calls < math.inf and (past.surveys > 2 or self._jacobian.samples)
        needed = _SURVEY_CALLS + (self._full_calls if saves_up else 0)
        if run.step - past.surveyed_at >= wait and self._allowance(run.step) >= needed:
            # An iterate that swings widely may be on a plateau, whose slopes would widen the swing.
            travels = lag > 1 or run.shared.get("trust_radii") is not None
            centred = not travels and bool(np.all(abs(ends[-1] - answer) <= region))
            actions.append(seam.Investigate(partial(self._survey, mean=mean, centred=centred)))
        return actions

    def _allowance(self, step: float) -> float:
        """The probe calls per agent that are still to spend."""
        share = 0.16 if self._config.variables.size <= 100 else 0.35
        earned = min(max(100, 0.85 * step), share * (step + 2500))
        return earned * self._config.cohort / self._config.probed - self._past.calls

    def _survey(
        self, run: RunView, mean: Vector | None = None, centred: bool = False
    ) -> seam.Survey:
        """At the iterate, or at the average if the iterates are `centred` on it."""
        config, past, scales, decay = run.config, self._past, self._scales, self.decay
        calls = self._allowance(run.step) if past.surveys else _SURVEY_CALLS
        point = run.answer if centred else run.iterate
        site = Site(config, point, abs(point - past.site), calls, past.surveys)
        past.site, past.surveyed_at = site.point, run.step
        full = self._jacobian.samples or self._full_calls <= max(calls - 20, _SURVEY_CALLS)
        if not (yield from quietly(scales.measure(site, 0.25 if past.damping is None else 0.1))):
            return None if past.surveys else self._idle(run)
        if full and all(scales.extent[one.span].any() for one in config.variables.unknowns):
            steps = decay.steps(config)
            finding = survey.by_jacobian(site, scales, self._jacobian, mean, steps, past.borne)
        else:
            finding = survey.by_scales(site, scales)
        try:
            shared = yield from quietly(finding)
        except np.linalg.LinAlgError:  # the slopes overflow, as on the way to a blow-up
            self._jacobian = Jacobian()
            return None if past.surveys else self._idle(run)

        past.calls, past.surveys = past.calls + calls - site.left, past.surveys + 1
        past.damping, loudness = shared.pop("damping", None), float(np.median(scales.responses))
        braked = shared["trust_radii"] is not None
        past.borne = past.damping if past.damping and not braked else math.inf
        past.braked |= braked
        if past.damping is not None:
            decay.clock, decay.pace = decay.since, 1.0
        if loudness <= _GROWTH * past.loudness:
            past.good, past.loudness = run.answer, loudness
        shared["preconditioner"] = shared["preconditioner"].astype(config.variables.dtype)
        if config.lifted:
            shared["normal_pull"] = scales.pull.astype(config.variables.dtype)
        return seam.Share(shared)

    def _idle(self, run: RunView) -> Actions:
        """A first few steps in place let the agents name a bad sample."""
        if run.step:
            raise InputError(
                "AutoSteps cannot measure the oracle, which is not finite around the start. Start "
                "elsewhere, keep to its domain with a projection, or set the steps by hand."
            )
        nothing = run.config.variables.zeros()
        return seam.Share({"preconditioner": nothing, "normal_pull": nothing})

    def roll_back(self, run: RunView) -> Vector | None:
        if (past := self._past).rollbacks >= _MOST_ROLLBACKS or not past.surveys:
            return None
        past.site, past.loudness, past.borne = past.good, math.inf, math.inf
        past.rollbacks, past.averaged_from = past.rollbacks + 1, run.step
        self.decay.caution *= 4
        self._scales.loops = {key: 8 * slope for key, slope in self._scales.loops.items()}
        return past.site

    def close(self, run: RunView) -> Actions:
        """Rollbacks can hide the growth of a linear problem that has an unstable mode."""
        matrix, jacobian = run.shared["preconditioner"], run.shared.get("jacobian")
        failed = self._past.rollbacks > 2 and not run.conclusion.converged
        known = jacobian is not None and matrix.ndim == 2 and not self._jacobian.changing
        # Where x has needed a trust region, an unstable mode may be only a stretch of concavity.
        linear = known and not self._past.braked and not run.config.lifted
        suspect = failed and linear and run.step >= run.config.steps
        if suspect and np.linalg.eigvals(matrix @ jacobian).real.max() > 1e-3:
            raise divergence_error("The oracle pushes the iterates away from its root", run)
        return None

    def describe(self) -> dict[str, Any]:
        return {
            "alpha": self.decay.size(self.decay.since),
            "delay": self.decay.delay,
            "basis": "scales" if self._past.damping is None else "jacobian",
            "damping": self._past.damping,
            "surveys": self._past.surveys,
            "back_offs": self._past.rollbacks,
            "averaged_from": self._past.averaged_from,
        }

    def state_dict(self) -> State:
        parts = self.decay, self._past, self._jacobian, self._scales
        return [dict(vars(part)) for part in parts]

    def load_state_dict(self, state: State) -> None:
        decay, past, jacobian, scales = state
        self.decay, self._past = Decay(**decay), _History(**past)
        self._jacobian, self._scales = Jacobian(**jacobian), Scales(**scales)


def _lag(answer: Vector, means: Vector, ends: Vector) -> float:
    """Above 1 if the average lies so far from the latest batches that one iterate is better.

    The fewer batches are asked, the higher the bar, as in Student's test.
    """
    scatter, lags = np.sum((ends - means) ** 2, axis=1), [0.0]
    for count in 2, 4, 8:
        if count <= len(means):
            gap = answer - means[-count // 2 :].mean(axis=0)
            bar = 3 * (_LOOKS / count) ** 4 * scatter[-count:].mean()
            lags.append(float(gap @ gap / (bar or np.inf)))
    return max(lags)
