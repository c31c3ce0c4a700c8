"""Agents with different data reach the root of the mean equation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ray_efttsa as ef
from benchmarks.unequal_agents import SIZE, SPEEDS, VARIANTS, equations, root, shards, squared_error
from ray_efttsa.core.protocol.messages import Update
from ray_efttsa.core.trace import Event
from tests.core.by_hand import HandRun

UNEQUAL = {"timing": ef.Async(), "engine": ef.Simulator(speeds=SPEEDS, jitter=0.3)}
TOP = {"compressor": ef.TopK(k=1)}


def solve(problem, step=0.05, **settings):
    """Constant steps and no averaging, so that neither can hide a bias."""
    settings = {"steps": 700, "engine": "sim", "schedule": ef.Constant(step)} | settings
    return ef.solve(problem, averaging=False, **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        UNEQUAL,
        UNEQUAL | TOP | {"step": 0.03, "steps": 1200},
        UNEQUAL | {"local_steps": 4, "compressor": ef.QSGD()},
        UNEQUAL | {"local_steps": 2, "compressor": {"y": ef.RandK(k=4)}},
        UNEQUAL | {"timing": ef.Async(max_staleness=2)},
        UNEQUAL | {"timing": ef.Async(max_staleness=3, batch=3)},
        UNEQUAL | {"timing": ef.Async(rule=lambda staleness: 1 / (1 + staleness / 4)), "step": 0.1},
        UNEQUAL | {"engine": ef.Simulator(speeds=[1e6, 1, 1, 1])},
        UNEQUAL | {"engine": ef.Simulator(speeds=[1, 1, 1, 1e-6])},
        UNEQUAL | {"local_steps": 32, "step": 0.01, "steps": 4000},
        {"local_steps": 128, "step": 0.01, "steps": 4000},
        {"local_steps": 3, "timing": ef.FixedDelay(2)},
        {"local_steps": 3, "timing": ef.FixedDelay(5, "arrivals")},
    ],
)
def test_the_root_is_that_of_the_weighted_mean_equation(settings):
    weights = [1, 4, 2, 3]
    result = solve(shards(noise=0, weights=weights), **settings)
    assert squared_error(result, root(weights=weights)) < 1e-8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("settings", [UNEQUAL, UNEQUAL | {"local_steps": 4}, {"local_steps": 4}])
def test_the_root_on_a_box_is_that_of_projected_steps(settings, dtype):
    (matrix, offset), truth = (part.mean(axis=0) for part in equations()), np.zeros(2 * SIZE)
    for _ in range(2000):
        truth += 0.1 * (offset - matrix @ truth)
        truth[:SIZE] = truth[:SIZE].clip(-0.5, 0.5)
    assert 0 < np.sum(np.abs(truth[:SIZE]) == 0.5) < SIZE
    problem = shards(noise=0, dtype=dtype, project_x=lambda x: x.clip(-0.5, 0.5))
    assert squared_error(solve(problem, **settings), truth) < 1e-8


def test_gradients_are_corrected_with_their_sign():
    gradients = [lambda x, y, rng, own=own: own * (x - own) for own in (1, 2, 3, 4)]
    problem = ef.Problem.from_gradients(gradients, 0.0)
    assert solve(problem, local_steps=4, **UNEQUAL).x == pytest.approx(3)


def test_many_agents_of_many_speeds():
    engine = ef.Simulator(speeds=np.geomspace(1, 100, 16), jitter=0.5)
    result = solve(shards(0, [0] * 16), timing=ef.Async(), engine=engine, steps=800)
    assert squared_error(result, root(16)) < 1e-6


def test_the_literal_algorithms_have_the_papers_biases():
    fast = solve(shards(noise=0), 0.02, steps=1500, literal=True, **UNEQUAL)
    assert squared_error(fast, root(weights=SPEEDS)) < 0.02 * squared_error(fast, root())

    matrices, offsets = equations()
    kept = np.linalg.matrix_power(np.eye(2 * SIZE) - 0.05 * matrices, 16)
    own_roots = np.linalg.solve(matrices, offsets[..., None])
    pull = np.eye(2 * SIZE) - kept
    drifted = np.linalg.solve(pull.mean(axis=0), (pull @ own_roots).mean(axis=0)).ravel()
    local = solve(shards(noise=0), local_steps=16, steps=800, literal=True)
    assert squared_error(local, drifted) < 1e-8 < 0.01 < squared_error(local, root())


@pytest.mark.slow
@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([None, 0, 3]), st.integers(1, 3))
def test_any_order_of_arrival_ends_and_resumes_exactly(seed, local_steps, bound, batch):
    timing = ef.Async(max_staleness=bound, batch=batch)
    settings = TOP | {"steps": 30, "local_steps": local_steps, "timing": timing}
    run, rng = HandRun(shards(noise=1), **settings), np.random.default_rng(seed)
    for _ in range(15):
        run.deliver(rng.integers(len(run.in_flight)))
    run.coordinator.request(Event.CHECKPOINT)
    while not run.coordinator.checkpoint:
        run.deliver()
    resumed = HandRun(shards(noise=1), run.coordinator.checkpoint, **settings)
    while len(resumed.in_flight) and not isinstance(resumed.in_flight[0], Update):
        resumed.deliver()
    ends = [one.finish(np.random.default_rng(seed))[-1] for one in (run, resumed)]
    assert run.state.step == 30
    assert np.array_equal(*ends)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["plain", "top-1 of 8, K = 4"])
def test_speeds_of_8_4_2_1_on_ray(variant):
    problem = shards(noise=0.1, pauses=[0.004 / speed for speed in SPEEDS])
    settings = VARIANTS[variant] | {"steps": 1500, "timing": ef.Async()}
    literal, corrected = (
        squared_error(ef.solve(problem, literal=literal, **settings), root())
        for literal in (True, False)
    )
    assert corrected < literal / 1000
