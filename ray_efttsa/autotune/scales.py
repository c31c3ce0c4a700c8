"""The units of each entry and of each equation, from the response to random nudges."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ray_efttsa.autotune import probing
from ray_efttsa.autotune.site import Asking, Site
from ray_efttsa.core.variables import Variable, Vector

RESPONSE = 0.4  # a nudge by the radii changes a sample by this share of its size
_SEARCH, _LEAP = 6.0, 1e3  # the most that a radius changes at once: blindly, and on a response
_ROUNDS = 16, 4  # for a variable that has never responded, and for others
_INERT = 1e12  # the slope of a variable whose samples are zero all around: it waits


@dataclass
class Scales:
    """A nudge of the entries by ± `radii` changes the equations by about `responses`."""

    radii: Vector
    responses: Vector
    touches: Vector  # in effect, how many samples each response rests on
    extent: Vector  # the first radii measured: far smaller ones are lost in rounding
    stray: Any = None  # what noise that cannot be replayed leaves in a difference; usually 0
    loops: dict[str, float] = field(default_factory=dict)  # slopes through the faster variables
    pull: Any = 0.0  # c in the normal map; it seldom changes, since that moves the lifted root

    @classmethod
    def guess(cls, start: Vector) -> "Scales":
        """Too small, since a response that saturates would not show by how much it is too large."""
        radii = 1e-5 * np.where(start, np.abs(start), 1).astype(float)
        return cls(radii, *np.zeros((3, start.size)))

    @property
    def slopes(self) -> Vector:
        """D: about the length of each row of the Jacobian, in its own entry's units."""
        return self.responses / self.radii

    def measure(self, site: Site, share: float) -> Asking[bool]:
        """Renews the scales, and tells whether the oracle was finite around the point."""
        variables = site.config.variables
        count = site.count(share, 4 * len(variables), math.ceil(4 / site.agents), 64)
        if self.stray is None or np.any(self.stray):
            found = yield from site.ask(probing.responses, radii=0.0, count=count)
            stray = 3 * np.nan_to_num(site.mean(found[1]))
            self.stray = stray if stray.any() else 0.0
        slopes, touches = self.slopes, self.touches.clip(max=4)
        stirred = variables.zeros() + 2 * self.stray
        for variable in reversed(variables.unknowns):
            changes = yield from self._calibrate(site, variable, stirred[variable.span], count)
            if changes is None:
                return False
            stirred = np.maximum(stirred, RESPONSE * changes)
        # Where few samples have touched an equation, earlier surveys count too.
        share = np.nan_to_num(touches / (touches + self.touches**2))
        self.responses = self.responses ** (1 - share) * (slopes * self.radii) ** share
        self.touches += share * touches
        for span in variables.spans:
            # An equation that no sample has touched is taken to be like its fellows.
            radii, responses = self.radii[span], self.responses[span]
            heard = responses > 0
            radii[~heard] = typical(radii[heard], typical(radii))
            slope = typical(responses / radii, typical(slopes[span], _INERT))
            responses[~heard] = slope * radii[~heard]
        if site.config.lifted:
            fit = site.evened(self.slopes)
            self.pull = np.where(abs(np.log(self.pull / fit)) < math.log(30), self.pull, fit)
        return True

    def _calibrate(
        self, site: Site, variable: Variable, floor: Vector, count: int
    ) -> Asking[Vector | None]:
        """Equilibrates one variable, and returns the response of all equations to it.

        Its own equations are to respond by a share of their size, and by at least `floor`.
        """
        span, faster, alike = variable.span, slice(variable.span.stop, None), variable in site.alike
        nudges, stirred, extent = site.config.variables.zeros(), None, self.extent[span]
        least = 1e3 * np.finfo(nudges.dtype).eps * np.maximum(abs(site.point[span]), extent)
        guessed = (extent == 0) & self.touches[span].any()  # other radii must not run away
        travel = (site.travel[span] / _SEARCH).clip(
            max=np.where(guessed, np.inf, 3 * self.radii[span])
        )
        least = np.maximum(least, self.radii[span] * typical(travel / self.radii[span], 0.0))
        radii = np.maximum(self.radii[span] / np.where(extent, _SEARCH, 1), least)  # from below
        if alike:
            least, radii = np.median(least), np.full(radii.size, np.median(radii))
        blind, answered = np.maximum(radii, travel), np.zeros(radii.size, bool)
        leap, rose = _LEAP, None
        for _ in range(_ROUNDS[bool(extent.any())]):
            nudges[span] = radii
            found = yield from site.ask(probing.responses, radii=nudges, count=count)
            sizes, changes, _, own, passed = map(site.mean, found)
            rms = np.sqrt(site.mean(np.square(one[span], dtype=float) for one in found[2]))
            wanted = np.maximum(RESPONSE * sizes[span], floor)
            explodes: bool = bool(rose) and typical(changes[span] / wanted) > _LEAP
            if explodes or not np.isfinite(changes).all():  # an exponential, or the domain's end
                radii, leap = radii / _SEARCH**2, math.sqrt(leap)
                blind = np.minimum(blind, radii)
                continue
            stirred = np.maximum(changes - self.stray, 0)
            response = stirred[span]
            # Nor may it swamp the faster equations, which tell its scale if its own are deaf to it.
            crowding = (stirred[faster] / self.responses[faster])[self.extent[faster] > 0]
            crowding = crowding[(crowding > 0) & (crowding < math.inf)]
            room = 1 / np.quantile(crowding, 0.9) if crowding.size else math.inf
            search = room if room < math.inf else _SEARCH if sizes[span].any() else 1.0
            change = np.full(radii.size, level := typical(wanted / response, search))
            if response.any() and not alike:
                change *= _spread(wanted / response, level, own[span] / rms, count * site.agents)
                change[(response == 0) & (wanted > 0)] = max(_SEARCH, level)
            change = np.minimum(change, room if not 0 < passed < 1 / _SEARCH else passed)
            leap = math.sqrt(leap) if rose == (typical(change) < 1) else leap  # as in bisection
            moved = np.maximum(radii * change.clip(1 / leap, leap), least)
            rose = typical(change) > 1

            answered |= (response.any() if alike else response > 0) | (room < math.inf)
            self.radii[span] = np.where(answered, np.sqrt(radii * np.minimum(moved, radii)), blind)
            # For an equation that few samples touch, it is the size of a touch that counts.
            touch = np.nan_to_num(rms / changes[span], posinf=0)
            self.responses[span] = np.maximum(rms * touch * self.radii[span] / radii, wanted)
            self.touches[span] = np.where(touch, count * site.agents / touch**2, 0)
            missed = wanted.any() and not answered.any()  # these few samples were all zero
            if np.abs(np.log(moved / radii)).max() < 1 and not missed:
                break
            radii = moved
        if stirred is not None:
            measured = answered & (extent == 0) & ((wanted > 0) | (travel > 0))
            extent[measured] = self.radii[span][measured]
        return stirred

    def balance(self, jacobian: Vector, spans: list[slice]) -> None:
        """Evens out the lengths of each variable's columns, which random nudges cannot see."""
        lengths = np.linalg.norm(jacobian * self.radii / self.responses[:, None], axis=0)
        for span in spans:
            change = math.sqrt(np.mean(lengths[span] ** 2)) / lengths[span]
            # A column may be short by chance, and a radius that has grown too far looks fine.
            change = np.where(change > 1, (change / _SEARCH).clip(1, _SEARCH**2), change)
            self.radii[span] *= np.where(lengths[span], change, _SEARCH ** lengths[span].any())


def _spread(shortfall: Vector, level: float, correlation: Vector, samples: int) -> Vector:
    """By how much each radius is to change beyond `level`, as far as the samples can tell.

    `shortfall` is the wanted response over the measured one, and `correlation` that of the latter
    with the entry's own nudge.
    """
    gap = np.nan_to_num(np.log(shortfall / level), posinf=0, neginf=0)
    gap = np.sign(gap) * np.maximum(np.abs(gap) - 2 / math.sqrt(samples), 0)
    share = np.nan_to_num(correlation) ** 2
    # Shrinking an entry does not quiet an equation that its neighbours stir.
    gap = np.maximum(gap, gap * share**2 - math.log(max(level, 1)))
    # Each entry should stand out from its neighbours as clearly as the others do.
    share = np.maximum(share, min(6 / samples, 1))
    return np.exp(gap) * np.sqrt(typical(share) / share)


def typical(ratios: Vector, otherwise: float = 1.0) -> float:
    """The median of those that are positive and finite."""
    known = ratios[(ratios > 0) & (ratios < np.inf)]
    return float(np.median(known[:: 1 + known.size // 4096])) if known.size else otherwise
