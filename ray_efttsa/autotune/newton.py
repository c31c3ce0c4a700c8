"""The full preconditioner: a damped inverse of the mean Jacobian."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_efttsa.autotune import probing
from ray_efttsa.autotune.decay import Steps
from ray_efttsa.autotune.jacobian import Jacobian
from ray_efttsa.autotune.scales import Scales
from ray_efttsa.autotune.site import Asking, Site
from ray_efttsa.core.variables import Vector

_MOST_DAMPING = 100.0
_CONTRACTION = 0.6  # of the 2 that a small step on the model itself gives
_BRAKES = np.append(0, 5.0 ** np.arange(-5, 1))  # each cuts a full step of x to 1/b radii
_BEND, _FIRST_BEND = 0.3, 0.05  # the share of a step by which the linear model may be wrong
_SAME = 0.01  # the share by which J may change without calling for a new trial
REACH = 3.0  # the trust region, in radii and recent moves


def damped(matrix: Vector, spans: list[slice], damping: float, brake: Vector) -> Vector:
    """M − A, with M the `brake` and, for each variable, a shift past twice its unstable modes.

    Unstable modes then still repel. A variable's modes are those of its Schur complement, with the
    faster variables following it. A braked variable's coupling may fade, so its own block's modes
    count too: they then decide which way P sends it.
    """
    result, rest = np.diag(brake) - matrix, -matrix
    for span in reversed(spans):
        slower, identity = slice(span.start), np.eye(span.stop - span.start)
        blocks = [-rest[span, span], matrix[span, span]][: 1 + brake[span].any()]
        least = damping * max(1e-4 * abs(rest[span, span]).max(), 1)  # not to be lost in rounding
        shift = least + 2 * max(np.linalg.eigvals(blocks).real.max(), 0)
        result[span, span] += shift * identity
        following = np.linalg.solve(rest[span, span] + shift * identity, rest[span, slower])
        rest = rest[slower, slower] - rest[slower, span] @ following
    return result


@dataclass
class Newton:
    """`noise` and `errors` are draws: of a sample around `mean`, and of J around `matrix`."""

    site: Site
    scales: Scales
    matrix: Vector
    errors: Vector
    mean: Vector
    noise: Vector
    steps: Steps

    def preconditioner(self, jacobian: Jacobian, borne: float) -> Asking[dict[str, Any]]:
        """P = (μ·D − J)⁻¹ for about the least damping μ that passes a trial.

        While J stays the same, a damping that the run has `borne` needs none: it has been tried
        on far more samples than a survey can take.
        """
        radii, rows = self.scales.radii, self.scales.responses  # the units of all that follows
        self.matrix, errors = (one * radii / rows[:, None] for one in (self.matrix, self.errors))
        low = damping = math.sqrt(np.finfo(self.site.point.dtype).eps)
        # Where no sample has shown any pull, there is taken to be a typical one.
        left, values, _ = np.linalg.svd(self.matrix)
        unseen = left.T[values <= 1e-3 * low * max(values[0], 1)]
        rare = np.abs(errors).max() > 1e-3  # then it is weak, and gets the longest safe step
        self.matrix -= unseen.T @ unseen * (min(2 * self.steps.delayed, 1) if rare else 1)
        spans, count = self.site.config.variables.spans, self.site.count(0.25, 5, 2, 32)
        borne = borne if jacobian.staleness < _SAME else math.inf
        brake, length = np.zeros(len(rows)), math.inf
        if borne == math.inf and len(self.site.config.variables.unknowns) > 1:
            # The first P takes the longest steps, and the probes' budget makes it last.
            most = _BEND if jacobian.staleness < math.inf else _FIRST_BEND
            brake, length = yield from self._brake(low, most)
        high, best = _MOST_DAMPING, None
        while high > 5 * low:
            matrix = damped(self.matrix, spans, damping, brake)
            inverse = np.linalg.inv(matrix)
            # About the share of the modes in which P amplifies J's error to the size of J.
            amplified = inverse @ errors
            doubtful = abs(np.einsum("kij,kji->k", amplified, amplified)).mean() / len(inverse)
            if doubtful < 0.25 and (damping >= borne or (yield from self._trial(inverse, count))):
                high, best = damping, matrix
            else:  # damping far below the slowest mode's rate changes nothing
                low = max(damping, min(0.1 / float(np.linalg.norm(inverse)), 1.0))
            damping = math.sqrt(low * high)
        best = damped(self.matrix, spans, high, brake) if best is None else best
        x = spans[0]
        # Under a stale J, shorter steps alone would not stop a swing around the faster variables.
        if len(spans) > 1 and jacobian.changing:
            best[x, x] += (self.steps.caution - 1) * np.linalg.inv(np.linalg.inv(best)[x, x])
        return {
            "preconditioner": radii[:, None] * np.linalg.inv(best) / rows,
            "inverse_preconditioner": rows[:, None] * best / radii,
            "trust_radii": length * radii[x] if brake.any() else None,
            "damping": high,
        }

    def _brake(self, damping: float, most_bend: float) -> Asking[tuple[Vector, float]]:
        """More damping for x, the slowest of several variables, where the oracle is not linear.

        Its Schur complement is a small difference of terms that change as the others move, so
        Newton's step may be wild. As in Levenberg and Marquardt's method, the remedy is damping
        in proportion to the residual: the least under which J predicts what x's step does, from
        where the faster variables are about to go. Also returns the step's length in radii.
        """
        variables, size = self.site.config.variables, len(self.matrix)
        spans, slow = variables.spans, np.arange(size) < variables[0].size
        residual = self.mean / self.scales.responses
        ahead = np.linalg.solve(damped(self.matrix, spans, damping, 1e9 * slow), residual)
        (change,) = yield from self._changes(ahead[None], 0.03)
        residual = slow * np.nan_to_num(residual + change).clip(-1e4, 1e4)
        push = slow * abs(residual).clip(1 / 3)
        inverses = np.linalg.inv([damped(self.matrix, spans, damping, b * push) for b in _BRAKES])
        moves = 2 * inverses @ residual
        changes = yield from self._changes(np.vstack([ahead, ahead + moves, moves / 64]), 0.3)
        far, near = np.split(changes[1:], 2)
        bends = np.einsum("bij,bj->bi", inverses, far - changes[0] - 64 * near)
        bend, length = np.linalg.norm(np.array([bends, moves])[..., slow], axis=2)
        fits = bend <= most_bend * length
        # A long step may fit by chance, so all shorter ones must fit too.
        brake = _BRAKES[max(np.flatnonzero(~fits[:-1]) + 1, default=0)]
        return brake * push, 1 / brake

    def _changes(self, moves: Vector, share: float) -> Asking[Vector]:
        """Of the mean sample, for each row, at that share of the calls that are left."""
        nudges, count = moves * self.scales.radii, self.site.count(share, len(moves) + 1, 1, 8)
        found, _ = yield from self.site.ask(probing.changes, nudges=nudges, count=count)
        return self.site.mean(found).mean(axis=1) / self.scales.responses

    def _excursions(self, inverse: Vector) -> tuple[Vector, Vector]:
        """The step that the mean sample asks for, and a draw of the iterates' jitter."""
        noise = self.noise / self.scales.responses @ inverse.T
        swing = self.site.rng.standard_normal(len(noise)) @ noise
        variance = np.sum(noise**2) / len(noise) * self.steps.size / (2 * self.steps.batch)
        swing *= math.sqrt(variance / (swing @ swing or 1))
        return inverse @ (self.mean / self.scales.responses), swing

    def _trial(self, inverse: Vector, count: int) -> Asking[bool]:
        """Whether, on fresh noise, a step shrinks the excursions that the run would make."""
        site, steps, radii, rows = self.site, self.steps, self.scales.radii, self.scales.responses
        (drift, swing), replays = self._excursions(inverse), not np.any(self.scales.stray)
        moves = np.array([drift + swing, steps.delayed * drift - swing])
        beyond = np.any(np.abs(moves) > REACH * (1 + site.travel / radii))
        nudges = np.array([*moves, moves[0] / 4][: 2 + beyond]) * radii
        found, _ = yield from site.ask(probing.changes, nudges=nudges, count=count)
        inward = self.scales.pull * (site.inward(nudges) - site.inward(0 * nudges))
        pulls = -((np.array(found) + inward[:, None]) / rows) @ inverse.T
        pull = site.mean(pulls).mean(axis=1)
        # Beyond the region that the run knows, the oracle has to be about linear.
        if beyond and not np.linalg.norm(pull[0] - 4 * pull[2]) < np.linalg.norm(pull[0]) / 2:
            return False

        pulls, total = pulls[:, :2], count * len(found)
        pull = pull[:2] + moves + moves @ self.matrix.T @ inverse.T  # damping pulls too
        scatter = site.mean(pulls.var(axis=2, ddof=1)).sum(axis=1)
        strain = steps.delayed * (np.sum(pull**2, axis=1) - scatter / total).clip(0)
        strain += (2 * steps.size + steps.delayed / 4) * scatter / steps.batch * replays
        along = np.einsum("amsi,mi->ams", pulls, moves)
        doubt = np.sqrt(site.mean(along.var(axis=2, ddof=1)) / total)
        gain = 2 * (np.sum(pull * moves, axis=1) + doubt) - strain
        return bool(np.all(gain > _CONTRACTION * np.sum(moves**2, axis=1)))
