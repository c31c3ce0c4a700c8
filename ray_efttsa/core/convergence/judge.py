"""The verdict on a run, from its trail and the spread of its average."""

import math
from typing import NamedTuple

import numpy as np

from ray_efttsa.core.convergence import bias, calibration, motion
from ray_efttsa.core.convergence.trail import BATCHES_PER_DOUBLING, Trail
from ray_efttsa.core.errors import CHECK_SIGNS
from ray_efttsa.core.layout import Vector
from ray_efttsa.core.model import Model
from ray_efttsa.core.packing import State

_LEAST_BATCHES = 8
# What may be left of a drift, and of the start in the average, as shares of the distance covered.
_NEGLIGIBLE_DRIFT, _NEGLIGIBLE_LAG = 1e-3, 0.02
_STALL = 16.0  # short steps are lost in rounding while x is still this many roundings away
_LAG_IN_JITTERS = 6.0
_LEAST_FORGETTING = 11.0  # relaxation times within the average, for its spread to show its error
_BATCHES_PER_CHECK, _CHECKS_TO_STOP, _FIRST_CHECK = 4, 3, 44


class Verdict(NamedTuple):
    """See the fields of `Report` that have the same names."""

    converged: bool
    diagnosis: str = ""
    interval: tuple[Vector, Vector] | None = None


class Judge:
    """Converged means that over the last half of the run, x and y went nowhere beyond their noise.

    Their mean direction is then as near to zero as the samples can tell. Judging changes nothing.
    """

    def __init__(self, model: Model) -> None:
        self._model, self.trail = model, Trail(model)
        self._tolerance = model.plan.settings.tolerance
        self._passed = 0  # checks of the tolerance, in a row

    def review(self, pushed: tuple[bool, bool]) -> bool:
        """Closes a batch, and tells whether the run may stop at its tolerance.

        That takes several checks in a row: the first to pass tends to underrate the spread.
        """
        self.trail.close_batch()
        count = len(self.trail.marks)
        if self._tolerance is None or count < _FIRST_CHECK or count % _BATCHES_PER_CHECK:
            return False
        passed = self._model.version > _FIRST_CHECK and self.verdict(pushed).converged
        self._passed = self._passed + 1 if passed else 0
        return self._passed >= _CHECKS_TO_STOP

    def forget(self) -> None:
        self.trail.forget()
        self._passed = 0

    def verdict(self, pushed: tuple[bool, bool]) -> Verdict:
        """`pushed` tells whether any sample of f, and of g, was other than zero."""
        model, answer = self._model, self._model.progress().answer
        count = min(BATCHES_PER_DOUBLING, len(self.trail.means) * 3 // 4)
        if count < _LEAST_BATCHES:
            what = "stretch since the last back-off" if model.meters.back_offs else "run"
            return Verdict(False, f"The {what} is too short to show convergence: raise steps.")
        motions = []
        for block, sketch in enumerate(self.trail.sketch(answer)):
            if sketch.size:
                motions.append(self._motion(block, count))
                if fault := self._fault(block, count, motions[-1], sketch, pushed[block]):
                    return Verdict(False, fault)
        if self._is_stranded(*motions):
            return Verdict(
                False,
                "After a blow-up, x has come to rest where f ignores y's noise, as on a plateau: "
                "start x elsewhere, or set the steps by hand.",
            )
        radius = self._radius(answer, motions[0])
        if self._tolerance is not None and (fault := _shortfall(radius, self._tolerance)):
            return Verdict(False, fault)
        if radius is None or not model.average or bias.moves_the_root(model.plan):
            return Verdict(True)
        noiseless = all(one.noiseless for one in motions)
        if not noiseless and (
            not bias.steps_vanish(model, self.trail.marks) or bias.touches_boundary(model, answer)
        ):
            return Verdict(True)
        x = answer[model.plan.layout.x.span]
        return Verdict(True, "", ((x - radius).astype(x.dtype), (x + radius).astype(x.dtype)))

    def _is_stranded(self, x: motion.Motion, y: motion.Motion | None = None) -> bool:
        """Far enough out, as with a log-penalty of −200, f vanishes without there being a root."""
        thrown = self._model.meters.back_offs > 0 and self._model.plan.project_x is None
        return thrown and x.noiseless and y is not None and not y.noiseless

    def _rounding(self, means: Vector) -> float:
        """Movement below this may be rounding, in the iterates or in the totals' differences."""
        precision = max(8 * float(np.finfo(self._model.point.dtype).eps), 1e-11)
        return precision * float(np.abs(means).max())

    def _motion(self, block: int, count: int) -> motion.Motion:
        means = self.trail.latest(block, count)
        masses = np.array(self.trail.marks[-count - 1 :])[:, 1 + block]
        return motion.describe(means, (masses[1:] + masses[:-1]) / 2, self._rounding(means))

    def _fault(
        self, block: int, count: int, seen: motion.Motion, answer: Vector, pushed: bool
    ) -> str:
        """Why this variable has not converged, if it has not."""
        plan, name, means = self._model.plan, "xy"[block], self.trail.latest(block, count)
        covered = float(np.linalg.norm(means[-1] - self.trail.start[block]))
        rounding = self._rounding(means) * math.sqrt(answer.size)
        confined = (plan.project_x, plan.project_y)[block] is not None
        if seen.noiseless and covered <= rounding and pushed and not confined:
            return (
                f"{name} has not moved from {name}0, though its samples are not zero: "
                "unless that is the root, use larger steps."
            )
        if seen.remaining > _NEGLIGIBLE_DRIFT * covered + rounding:
            ahead, remedy = "with no sign of slowing", CHECK_SIGNS
            if seen.remaining < math.inf:
                ahead = f"with about {seen.remaining:.2g} to go"
                remedy = "use other step sizes if you set them by hand"
            return f"{name} is still moving, {ahead}: raise steps, or {remedy}."
        lag = float(np.linalg.norm(answer - means.mean(axis=0)))
        if lag > max(_LAG_IN_JITTERS * seen.jitter, _NEGLIGIBLE_LAG * covered) + rounding:
            return (
                f"The average of {name} is {lag:.2g} away from where the iterates have settled: "
                "raise steps, or use the default schedule, which leaves out the early iterates."
            )
        # A drift too slow to be seen in the noise still shows against a known solution.
        if name == "x" and (known := plan.sketch_of_x_star) is not None:
            off, whole_way = np.linalg.norm([answer, self.trail.start[0]] - known, axis=1)
            if off > max(_LAG_IN_JITTERS * seen.jitter, _NEGLIGIBLE_LAG * whole_way) + rounding:
                return (
                    f"x has all but stopped, {off:.2g} away from x_star: raise steps, unless the "
                    "settings are biased or there is another root."
                )
        return ""

    def _radius(self, answer: Vector, seen: motion.Motion) -> Vector | None:
        """The 95% bound on each entry's error, bias aside. None if the trail cannot show it."""
        model, trail, span = self._model, self.trail, self._model.plan.layout.x.span
        average, x = model.average, answer[span].astype(float)
        averaged = average.spread.count if average else len(trail.means)
        count = min(len(trail.means), max(averaged, BATCHES_PER_DOUBLING))
        means = trail.latest(0, count)
        rounding = self._rounding(means)
        if seen.noiseless:
            return np.abs(x - model.point[span]) + 2 * seen.remaining + _STALL * rounding
        marks = np.array(trail.marks[-max(count, averaged) - 1 :])
        if averaged < _LEAST_BATCHES or not np.diff(marks[:, 1]).all():
            return None
        varied = (means - means[-1])[:, np.ptp(means, axis=0) > rounding]
        rate = calibration.forgetting_rate(varied / np.abs(varied).max(), marks[-count - 1 :, :2])
        marks = marks[-averaged - 1 :]
        if (now := trail.now()).alpha_mass > marks[-1, 1] * (1 + 1e-6):
            marks = np.vstack([marks, now])
        shares = np.diff(marks[1:, 3], prepend=0.0) / (now.weight or 1.0)
        # The span of Σα that a plain average would need to be as good as this weighted one.
        length = (
            1 / np.sum(shares**2 / np.diff(marks[:, 1])) if shares.any() else np.ptp(marks[:, 1])
        )
        if rate * length < _LEAST_FORGETTING:
            return None
        if not (average and average.weight):  # then the answer is one iterate, with all its jitter
            return np.array([2.1 * means.std(axis=0, ddof=1).max()])
        marks = np.vstack([marks[:1], marks[1:][-calibration.MOST_BATCHES :]])
        critical = calibration.critical_value(marks[:, :2], marks[1:, 3], rate)
        return critical * average.spread.around(x, average.weight) + rounding

    def state_dict(self) -> State:
        return [self._passed, self.trail.state_dict()]

    def load_state_dict(self, state: State) -> None:
        self._passed = state[0]
        self.trail.load_state_dict(state[1])


def _shortfall(radius: Vector | None, tolerance: float) -> str:
    if radius is None:
        return (
            "The iterates forget their past too slowly for the error to be held to the tolerance: "
            "raise steps, or use larger step sizes if you set them by hand."
        )
    if (worst := float(radius.max())) > tolerance:
        return f"x is known to ±{worst:.2g}, short of the tolerance {tolerance:g}: raise steps."
    return ""
