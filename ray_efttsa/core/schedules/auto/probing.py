"""What one agent measures: how strongly f and g answer a change in x and in y."""

import math

import numpy as np

from ray_efttsa.core.layout import Vector
from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.auto.differences import Differences, X, Y, norm


def measure(oracle: Differences, request: State) -> State:
    oracle.check_replay()
    blocks = (X, Y) if oracle.plan.layout.y.size else (X,)
    found: State = {"own": []}
    for block in blocks:
        v = _signs(oracle, block)
        oracle.calibrate(v, block, request["radii"][block])
        found["own"].append(_own_gain(oracle, v, block, request))
    if len(blocks) == 2:
        found["loop"] = _loop_gain(oracle, 0.7 / (found["own"][Y] or math.inf), request)
    return found | {"radii": oracle.radii}


def _signs(oracle: Differences, block: int) -> Vector:
    layout, span = oracle.plan.layout, oracle.spans[block]
    v = np.zeros(layout.size, layout.dtype)
    v[span] = oracle.rng.random(span.stop - span.start) - 0.5
    v /= norm(v)
    return v


def _own_gain(oracle: Differences, v: Vector, block: int, request: State) -> float:
    span, squares, pulls = oracle.spans[block], [], []
    for _ in range(request["powers"]):
        answer = oracle.product(v, request["batch"])[span]
        length = norm(answer)
        squares.append(length**2)
        pulls.append(abs(float(np.vdot(answer, v[span]))))
        if length:
            v[span] = answer / length
    square, pull = float(np.mean(squares[1:])), float(np.mean(pulls[1:]))
    return square and square / max(pull, 0.1 * math.sqrt(square))


def _loop_gain(oracle: Differences, beta: float, request: State) -> list[float]:
    x, y = oracle.spans
    v = _signs(oracle, X)
    for _ in range(2):
        v[y] = 0
        lengths = []
        for _ in range(request["relax"]):
            v[y] += beta * oracle.product(v, request["batch"])[y]
            lengths.append(norm(v[y]))
        answer = oracle.product(v, 2 * request["batch"])[x]
        gain = norm(answer)
        if not gain:
            return [0.0, 1.0]
        v[x] = answer / gain
    return [gain, 1 + sum(1 - one / (max(lengths) or 1) for one in lengths)]
