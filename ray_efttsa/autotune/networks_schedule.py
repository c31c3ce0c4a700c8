"""The default schedule for networks, and for optimizers whose step size is a distance."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ray_efttsa.autotune.networks import untrained_scale
from ray_efttsa.autotune.networks_radius import Radius, rms
from ray_efttsa.core.config import RunConfig
from ray_efttsa.core.packing import State
from ray_efttsa.core.seams.monitor import Actions, Ask, Investigate, Monitor, RunView, Survey
from ray_efttsa.core.seams.schedule import Schedule
from ray_efttsa.core.variables import Role, Variable, Vector
from ray_efttsa.rules import Adam
from ray_efttsa.schedules.statistics import held_back, tracking_step

_WARM_UP = 32  # steps
_OF_RADIUS = 0.05  # the first normalised step of a variable that is no network
_OF_SLOW_NETWORK = 0.15  # and that of a network that a faster one has to follow
_OF_RIVALS = 1 / 3  # of the geometric mean of their radii
_OF_STABLE = 0.3  # the first plain step, over ρ/rms(h), which is about 1/L
_OF_WEIGHTS = 0.25  # the most that a network's radius can be, over its root mean square
_MOST_BETWEEN_LOOKS = 512  # steps
_MOST_ROLLBACKS = 6


class NormalisedSteps(Schedule):
    """α = peak · min(1, (k + 1)/32) · (1 + k/k₀)^−½, from each variable's radius ρ.

    A network's peak is its ρ at the start. An untrained one has nothing to lose, and flattens as
    its weights grow, so it gets the geometric mean of ρ and a quarter of their size. That mean
    is halved if a faster variable has to follow the network, or if there are several.

    The steps then stay large (k₀ = 1000), and weights k⁸ average the noise away, which does the
    work of a decay to zero without knowing the last step (Shamir and Zhang, ICML 2013; Defazio et
    al., NeurIPS 2024). Several networks circle each other, so the slower ones take smaller steps,
    and the weights are k³.

    Without a network, k₀ = 100, the weights are k², and the slowest of several variables decays
    with the power ⅔. The peak is a twentieth of a scale that is renewed whenever k doubles:

        scale ← max(ρ, the distance covered since the last time, scale/√2)

    Args:
        networks: the names of the variables that are networks.
        local, on_server: those whose optimizer normalises, and whose server optimizer does.
        rivals: whether the first two variables are networks that play against each other.
    """

    decays_slowly = True

    def __init__(
        self,
        networks: Sequence[str],
        local: Collection[str],
        on_server: Collection[str],
        rivals: bool,
    ) -> None:
        self.networks, self._local, self._on_server = networks, local, on_server
        self._rivals = rivals

    def begin(self, config: RunConfig) -> None:
        self._config, count = config, len(config.variables)
        self.scales = [0.0] * count
        self.stable = [0.0] * count
        """ρ/rms(h), or 0 until a probe has found it."""
        self.rollbacks, self.warm_from = 0, 0.0
        self._peaks = [0.0] * count
        two_scales = len(config.variables.unknowns) > 1 and not self.networks
        self._powers = [2 / 3 if two_scales else 0.5, *[0.5] * (count - 1)]

    def parts(self, config: RunConfig) -> list[Any]:
        return [RadiusTuning(self)]

    def sizes(self, k: float) -> tuple[float, ...]:
        warm = min(1.0, max(k - self.warm_from + 1, 1) / _WARM_UP)
        age = 1 + k / (1000 if self.networks else 100)
        each = zip(self._config.variables, self._peaks, self._powers, strict=True)
        return tuple(
            peak * age**-power * (1 if variable.role is Role.STATISTICS else warm)
            for variable, peak, power in each
        )

    def weight(self, k: float) -> float:
        return ((k + 1) / 1000) ** {0: 2, 1: 8}.get(len(self.networks), 3)

    def tracks(self, variable: Variable) -> bool:
        """Whether its step size is a share of the way to a target, which needs no probe."""
        normalised = variable.name in self._local or variable.name in self._on_server
        return variable.role in (Role.TRACKER, Role.STATISTICS) and not normalised

    def leads(self, variable: Variable) -> bool:
        """Whether it is the fastest or only network, and has no rival."""
        return variable.name in self.networks[-1:] and not self._rivals

    def settle(self) -> None:
        """Works out the peaks, after a change to what they depend on."""
        self._peaks = [self._peak(*pair) for pair in enumerate(self._config.variables)]

    def _peak(self, place: int, variable: Variable) -> float:
        config, name = self._config, variable.name
        if self.tracks(variable):
            return tracking_step(config, place)
        slowing = 1 + held_back(config, place) / 10
        plain = _OF_STABLE * self.stable[place] / slowing
        # The fastest network's steps are mostly noise, which adds up by its root.
        noisy = self._rivals or name in self.networks[-1:]
        peak = self._distance(place) / (math.sqrt(slowing) if noisy else slowing)
        if name not in self._local and name not in self._on_server:
            peak = plain or peak
        elif name not in self._local and config.local_steps > 1:  # the local steps are plain
            peak = min(peak, plain or peak)
        if self.networks:  # which, unlike a convex problem, may never recover from overshooting
            peak /= 1 + _stale_rounds(config) / 3
        return peak / (config.gain * 4**self.rollbacks)

    def _distance(self, place: int) -> float:
        if self._rivals:  # a discriminator that outruns its generator leaves it a single mode
            return _OF_RIVALS * math.sqrt(self.scales[0] * self.scales[1])
        names, own = self._config.variables.names, self.scales[place]
        if names[place] not in self.networks:
            return _OF_RADIUS * own
        if names[place] == self.networks[-1]:
            return own
        # A policy's radius is too small by chance, since one changed action changes all after it.
        fastest = self.scales[names.index(self.networks[-1])]
        return min(own, _OF_SLOW_NETWORK * max(own, fastest))

    def describe(self) -> dict[str, Any]:
        peaks = zip(self._config.variables.names, self._peaks, strict=True)
        chosen = {f"peak/{name}": peak for name, peak in peaks}
        return {"networks": list(self.networks), "rollbacks": self.rollbacks} | chosen

    def state_dict(self) -> State:
        return [self.scales, self.stable, self.rollbacks, self.warm_from]

    def load_state_dict(self, state: State) -> None:
        self.scales, self.stable, self.rollbacks, self.warm_from = state
        self.settle()


def _stale_rounds(config: RunConfig) -> float:
    """A fixed delay, and the lag of the rules beyond Adam's own momentum and one round."""
    return config.delay_in_rounds + max((config.lag - Adam().lag) / config.local_steps - 1, 0)


class RadiusTuning(Monitor):
    """Gives the schedule its scales, and after a blow-up goes back two looks with smaller steps."""

    def __init__(self, schedule: NormalisedSteps) -> None:
        self._schedule, self.probe = schedule, Radius(schedule.networks)

    def begin(self, config: RunConfig) -> None:
        self._good: list[Vector] = []  # the iterates of the last two looks
        self._probed: Vector | None = None
        self._found: list[int] = []
        self._probe_due = 0.0

    def start(self, run: RunView) -> Actions:
        return None if self._good else self.observe(run)

    def observe(self, run: RunView) -> Actions:
        self._good = [*self._good[-1:], run.iterate]
        self.due = run.step + min(max(run.step, _WARM_UP), _MOST_BETWEEN_LOOKS)
        if run.step < self._probe_due:
            return None
        self._probe_due = max(2 * run.step, _WARM_UP)
        return Investigate(self._survey) if self._wanted(run) else None

    def _wanted(self, run: RunView) -> list[int]:
        """Training sharpens a network as far as its steps allow, so a later ρ would only shrink."""
        settled = self._found if self._schedule.networks else []
        return [
            place
            for place, variable in enumerate(run.config.variables)
            if place not in settled and not self._schedule.tracks(variable)
        ]

    def _survey(self, run: RunView) -> Survey:
        schedule, variables, point = self._schedule, run.config.variables, run.iterate
        wanted = self._wanted(run)
        guesses = [self._guess(place, variables[place], point) for place in wanted]
        findings = yield Ask([point, list(zip(wanted, guesses, strict=True))])
        for place, guess, *answers in zip(wanted, guesses, *findings.values(), strict=True):
            variable, scale = variables[place], guess
            if found := [answer for answer in answers if answer]:
                scale, size = np.median(found, axis=0).tolist()
                schedule.stable[place] = size and scale / size
            if variable.name in schedule.networks:
                scale = min(scale, _OF_WEIGHTS * rms(point[variable.span]) or scale)
                if schedule.leads(variable):
                    reach = _OF_WEIGHTS * untrained_scale(variable, point)
                    followed = place == 0 and len(variables.unknowns) > 1
                    calmer = 2 if followed or len(schedule.networks) > 1 else 1
                    scale = max(scale, math.sqrt(scale * reach) / calmer)
            elif self._probed is not None:
                covered = rms(point[variable.span] - self._probed[variable.span])
                scale = max(scale, covered, guess / math.sqrt(2) * (place in self._found))
            schedule.scales[place] = scale
            if found and place not in self._found:
                self._found.append(place)
        self._probed = None if schedule.networks else point
        schedule.settle()
        return None

    def _guess(self, place: int, variable: Variable, point: Vector) -> float:
        """A deep network's change may cross the mark again and again, so that starts below it."""
        share = 1 / 1024 if self._schedule.leads(variable) else 1 / 16
        return self._schedule.scales[place] or share * rms(point[variable.span]) or 0.1

    def roll_back(self, run: RunView) -> Vector | None:
        schedule = self._schedule
        if not run.meters.versions or schedule.rollbacks == _MOST_ROLLBACKS:
            return None
        schedule.rollbacks, schedule.warm_from = schedule.rollbacks + 1, run.step
        schedule.settle()
        self._good, self._probed = self._good[:1], None
        return self._good[0]

    def state_dict(self) -> State:
        return [self._good, self._probed, self._found, self._probe_due]

    def load_state_dict(self, state: State) -> None:
        self._good, self._probed, self._found, self._probe_due = state
