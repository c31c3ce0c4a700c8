"""The default schedule on awkward oracles, through whole Jacobians and through scales."""

import math
import random

import numpy as np
import pytest

import ray_efttsa as ef

# The oracles draw from global generators on purpose.
# ruff: noqa: NPY002


@pytest.fixture(params=[3, 210], ids=["jacobian", "scales"])
def size(request):
    return request.param


def solve(oracle, x0, y0=None, *, project_x=None, **settings):
    problem = ef.Problem(oracle, x0, y0, project_x=project_x)
    return ef.solve(problem, **{"steps": 1500, "agents": 2, "engine": "sim"} | settings)


def distance(x, root=1.0):
    return np.sqrt(np.mean((x - root) ** 2))


class Pair:
    """The root is x = y = 1. With unit noise, 3,000 samples leave x an error of 0.018."""

    def __init__(self, noise):
        self.noise = noise

    def __call__(self, x, y, rng):
        return y - x, 1 + self.noise(rng, y.size) - y


class Chain:
    state = 0.0

    def __call__(self, rng, size):
        self.state = 0.5 * self.state + 0.5 * rng.standard_normal(size)
        return self.state


class OwnGenerator:
    def __init__(self):
        self.rng = np.random.default_rng(1)

    def __call__(self, rng, size):
        return self.rng.standard_normal(size)


_OUTSIDE = np.random.default_rng(2)


def unreplayable(rng, size):
    return _OUTSIDE.standard_normal(size)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ray_efttsa.RunWarning")
@pytest.mark.parametrize(
    "noise",
    [
        Chain(),
        OwnGenerator(),
        lambda rng, size: np.random.standard_normal(size),
        lambda rng, size: np.array([random.gauss(0, 1) for _ in range(size)]),
        unreplayable,
    ],
    ids=["chain", "own generator", "numpy's global", "python's global", "unreplayable"],
)
def test_noise_from_anywhere_will_do(noise, size):
    np.random.seed(0)
    random.seed(0)
    start = np.zeros(size)
    assert distance(solve(Pair(noise), start, start).x) < 0.06


def test_a_chain_that_repeats_by_chance_is_still_replayed():
    class Slow:
        """Its noise is the same twice in a row."""

        calls = 0

        def __call__(self, x, rng):
            self.calls += 1
            return stiffness @ (1 - x) + 1e-4 * np.sin((self.calls - 1) // 2 * np.arange(1, 31))

    stiffness = np.eye(30) * 1e-3 + 1
    assert distance(solve(Slow(), np.linspace(0, 1, 30), steps=100).x) < 0.05


def test_probes_leave_the_oracles_state_alone(size):
    class Counting:
        calls = 0

        def __call__(self, x, rng):
            self.calls += 1
            return rng.standard_normal(x.size) - x

        def metrics(self):
            return {"calls": self.calls}

    result = solve(Counting(), np.ones(2 * size), steps=200)
    assert result.probe_calls > 0
    assert result.history["oracle/calls"][-1] == 200


def test_float32_far_from_the_origin(size):
    def oracle(x, y, rng):
        return y - x, 1000 + rng.standard_normal(size, np.float32) - y

    start = np.full(size, 990, np.float32)
    result = solve(oracle, start, start)
    assert result.x.dtype == np.float32
    assert distance(result.x, 1000) < 0.05


def test_f_need_not_depend_on_x(size):
    def oracle(x, y, rng):
        return y, 1 + rng.standard_normal(size) - x - y

    assert distance(solve(oracle, np.zeros(size), np.zeros(size)).x) < 0.05


def test_the_oracle_is_never_called_outside_the_projection(size):
    def oracle(x, rng):
        assert x.min() >= 0.1 and x.max() <= 2
        return np.resize([-1, 0, 3], x.size) + 0.3 * rng.standard_normal(x.size) - np.log(x) * 0.3

    result = solve(oracle, np.full(2 * size, 2.0), project_x=lambda x: x.clip(0.1, 2))
    assert distance(result.x, np.resize([0.1, 1, 2], 2 * size)) < 0.05


def test_a_probe_may_leave_the_oracles_domain(size):
    def oracle(x, rng):
        return 0.1 * rng.standard_normal(x.size) - np.array([math.log(one) for one in x])

    assert distance(solve(oracle, np.resize([1e-4, 2], 2 * size)).x) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("root", [0.03, 30.0, 30_000.0])
def test_a_start_where_all_is_flat(root, size):
    def oracle(x, rng):
        return np.clip((root - x) / root * 30, -1, 1) + 0.1 * rng.standard_normal(x.size)

    assert distance(solve(oracle, np.zeros(2 * size), steps=4000).x / root) < 1e-3


def test_samples_that_are_steps(size):
    def median(x, rng):
        return np.sign(5 + rng.standard_normal(x.size) - x)

    assert distance(solve(median, np.zeros(2 * size)).x, 5) < 0.07


def test_an_f_that_wakes_up_only_once_y_has_moved(size):
    def oracle(x, y, rng):
        return 300 * np.maximum(y - 0.8, 0) * (1 - x), 1 + 0.01 * rng.standard_normal(size) - y

    assert distance(solve(oracle, np.zeros(size), np.zeros(size)).x) < 1e-3


def test_an_oracle_of_zeros_leaves_the_start_alone(size):
    result = solve(lambda x, y, rng: (0 * x, 0 * y), np.ones(size), np.ones(size), steps=50)
    assert np.array_equal(result.x, np.ones(size))


def test_an_oracle_that_cannot_be_measured_says_so(size):
    with pytest.raises(ef.InputError, match="cannot measure the oracle"):
        solve(lambda x, rng: np.where(x == 0, 1.0, np.nan), np.zeros(2 * size))


def test_an_oracle_that_is_undefined_at_the_start_says_so(size):
    with pytest.raises(ef.DivergenceError, match="check the oracle at x0"):
        solve(lambda x, rng: x * np.nan, np.zeros(2 * size))


@pytest.mark.slow
def test_a_thousand_agents():
    oracle = Pair(lambda rng, size: rng.standard_normal(size))
    result = solve(oracle, np.zeros(3), np.zeros(3), agents=1000, steps=60, timing=ef.Async())
    assert distance(result.x) < 0.02


@pytest.mark.slow
def test_the_steps_do_not_run_away_beside_a_narrow_jump():
    """The first radii, a share of the start, are thousands of times the width of the jump."""

    def median(x, rng):
        return np.sign(1.7e9 + rng.normal() - x)

    assert abs(solve(median, 1.7e9 - 50, agents=4, steps=10_000, seed=1).x - 1.7e9) < 0.1
