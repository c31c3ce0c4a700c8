"""What one agent measures: how strongly f and g answer a change in x and in y."""

import math

import numpy as np

from ray_efttsa.core.packing import State
from ray_efttsa.core.schedules.auto.differences import Differences, UndefinedError, X, Y, norm
from ray_efttsa.core.schedules.auto.jacobians import jacobians
from ray_efttsa.core.schedules.auto.stability import RELAXATION


def measure(oracle: Differences, request: State) -> State:
    """Samples of the Jacobian if the request asks for some, and otherwise its largest gains."""
    oracle.check_replay()
    blocks = (X, Y) if oracle.plan.layout.y.size else (X,)
    for block in blocks:
        guess, least = request["radii"][block], request["jitter"][block]
        oracle.calibrate(block, guess, least)
    found: State
    if request["jacobians"]:
        found = {"jacobians": jacobians(oracle, request["jacobians"])}
        answers_x = found["jacobians"][:, oracle.spans[X], oracle.spans[X]].any()
    else:
        own = [_own_gain(oracle, block, request) for block in blocks]
        found = {"own": [*own, 0.0][:2], "loop": [0.0, 1.0]}
        answers_x = own[X]
        if len(blocks) == 2 and own[Y]:
            found["loop"] = _loop_gain(oracle, RELAXATION / own[Y], request)
    found |= {"radii": oracle.radii, "sizes": np.maximum(oracle.sizes, oracle.stirred).tolist()}
    if not all(np.isfinite(values).all() for values in found.values()):
        raise UndefinedError
    return found | {"calls": oracle.calls, "silent": not (oracle.sizes[X] or answers_x)}


def _own_gain(oracle: Differences, block: int, request: State) -> float:
    """‖Jv‖² over the pull v·Jv, by power iteration: noise and rotation both raise it."""
    v, span, squares, pulls = oracle.direction(block), oracle.spans[block], [], []
    for _ in range(request["powers"]):
        answer = oracle.product(v, block, request["batch"])
        length = norm(answer)
        squares.append(length**2)
        pulls.append(abs(float(np.einsum("i,i", answer, v[span]))))
        if length:
            np.divide(answer, length, out=v[span])
        del answer  # so that two products of a large model are never held at once
    square, pull = float(np.mean(squares[1:])), float(np.mean(pulls[1:]))
    return square and square / max(pull, 0.1 * math.sqrt(square))


def _loop_gain(oracle: Differences, beta: float, request: State) -> list[float]:
    """How f answers a move of x once y has followed it, and how many steps y took to follow."""
    x, y = oracle.spans
    v = oracle.direction(X)
    for _ in range(2):
        v[y] = 0
        lengths = []
        for _ in range(request["relax"]):
            v[y] += beta * oracle.product(v, Y, request["batch"])
            lengths.append(norm(v[y]))
        answer = oracle.product(v, X, 2 * request["batch"])
        gain = norm(answer)
        if not gain:
            return [0.0, 1.0]
        np.divide(answer, gain, out=v[x])
        del answer
    # A y that is still speeding up lags by more than a quarter turn, and has further to go.
    growth = min(lengths[-1] / (lengths[len(lengths) // 2 - 1] or math.inf), 4)
    lag = 1 + sum(1 - one / (max(lengths) or 1) for one in lengths)
    return [gain * max(growth / 2, 1) ** 4, lag]
