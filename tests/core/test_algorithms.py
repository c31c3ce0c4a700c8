import numpy as np
import pytest
from numpy.testing import assert_allclose

import ray_efttsa as ef
from tests.core import pseudocode as paper
from tests.core.by_hand import HandRun

PROBLEM = ef.Problem(paper.oracle, paper.X0, paper.Y0)
SCHEDULE = ef.Harmonic(2, 3, 20)


def assert_same_path(ours, theirs):
    assert ours.shape == theirs.shape
    assert_allclose(ours, theirs, rtol=0, atol=1e-12)


def unchanged(v):
    return v


@pytest.mark.parametrize(
    ("compressor", "for_x", "for_y"),
    [
        (None, unchanged, unchanged),
        (ef.TopK(k=2), paper.top(2), paper.top(2)),
        (ef.TopK(fraction=0.3), paper.top(2), paper.top(1)),
        (ef.Sign(), paper.scaled_sign, paper.scaled_sign),
        ({"x": ef.TopK(k=1), "y": ef.Sign()}, paper.top(1), paper.scaled_sign),
        ({"y": ef.TopK(k=1)}, unchanged, paper.top(1)),
    ],
)
def test_algorithm_1(compressor, for_x, for_y):
    run = HandRun(PROBLEM, agents=3, steps=60, compressor=compressor)
    assert_same_path(run.finish(), paper.algorithm_1(3, 60, for_x, for_y))


@pytest.mark.parametrize("period", [2, 7, 100])
def test_algorithm_2_with_a_short_last_round(period):
    run = HandRun(PROBLEM, agents=3, steps=60, local_steps=period)
    assert_same_path(run.finish(), paper.algorithm_2(3, 60, period))


def test_literal_switch_gives_algorithm_2_on_shards():
    shards = ef.Problem([paper.oracle] * 3, paper.X0, paper.Y0)
    run = HandRun(shards, steps=60, local_steps=5, literal=True)
    assert_same_path(run.finish(), paper.algorithm_2(3, 60, 5))


@pytest.mark.parametrize("tau", [0, 1, 6])
def test_algorithm_3(tau):
    (rng,) = paper.streams(1)
    expected = paper.algorithm_3(60, tau, lambda x, y, k: paper.oracle(x, y, rng))
    assert_same_path(
        HandRun(PROBLEM, agents=1, steps=60, timing=ef.FixedDelay(tau)).finish(), expected
    )


def test_the_three_combine():
    run = HandRun(
        PROBLEM, agents=2, steps=61, compressor=ef.TopK(k=1), local_steps=3, timing=ef.FixedDelay(2)
    )
    assert_same_path(run.finish(), paper.all_three(2, 61, paper.top(1), 3, 2))


def algorithm_3_in_arrivals(n, steps, tau):
    rngs = paper.streams(n)
    return paper.algorithm_3(
        n * steps,
        tau,
        lambda x, y, k: paper.oracle(x, y, rngs[k % n]),
        alpha=lambda k: 2 / (k + 20 * n),
        beta=lambda k: 3 / (k + 20 * n),
    )


@pytest.mark.parametrize("n", [2, 5])
def test_asynchrony_in_turns_is_algorithm_3_with_delay_n_minus_1(n):
    ours = HandRun(PROBLEM, agents=n, steps=40, timing=ef.Async()).finish()
    # Algorithm 3 idles for τ steps at first, and leaves the last τ updates unapplied.
    assert_same_path(ours[: 1 - n], algorithm_3_in_arrivals(n, 40, n - 1)[n - 1 :])


def test_delay_counted_in_arrivals():
    run = HandRun(PROBLEM, agents=3, steps=40, timing=ef.FixedDelay(7, unit="arrivals"))
    assert_same_path(run.finish(), algorithm_3_in_arrivals(3, 40, 7))


@pytest.mark.parametrize(
    ("schedule", "weights"),
    [
        (SCHEDULE, np.arange(50) + 20),
        (ef.Polynomial(0.2, kappa=5), np.ones(50)),
        (ef.Constant(0.05), np.ones(50)),
    ],
)
def test_answer_is_the_schedules_average(schedule, weights):
    path = HandRun(PROBLEM, agents=2, steps=50, schedule=schedule).finish()
    result = ef.solve(PROBLEM, agents=2, steps=50, schedule=schedule, engine="sim")
    assert_allclose(np.r_[result.x, result.y], np.average(path[:-1], axis=0, weights=weights))
    assert np.array_equal(np.r_[result.last_x, result.last_y], path[-1])


def test_average_counts_the_iterates_within_a_round():
    problem = ef.Problem(lambda x, rng: 1.0, 0.0)
    result = ef.solve(problem, steps=21, local_steps=8, schedule=ef.Constant(1), engine="sim")
    assert (result.x, result.last_x) == (pytest.approx(np.arange(21).mean()), 21)


def test_baselines_are_a_switch_away():
    problem = ef.Problem(lambda x, rng: np.array([2.0, 1.0]), np.zeros(2))
    settings = {
        "steps": 30,
        "schedule": ef.Constant(1),
        "compressor": ef.TopK(k=1),
        "engine": "sim",
    }
    assert list(ef.solve(problem, error_feedback=False, averaging=False, **settings).x) == [60, 0]
    assert_allclose(ef.solve(problem, averaging=False, **settings).x, [60, 30], atol=2)


def test_polynomial_decays_each_step_size_at_its_own_rate():
    assert ef.Polynomial(3, 4, kappa=4, decay=1, beta_decay=0.5).sizes(12) == (3 / 16, 1)


def test_local_steps_evaluate_at_projected_points():
    def oracle(x, rng):
        assert 0 <= x <= 1
        return 5.0

    problem = ef.Problem(oracle, -3.0, project_x=lambda x: np.clip(x, 0, 1))
    result = ef.solve(problem, steps=40, local_steps=4, schedule=ef.Constant(0.1), engine="sim")
    assert result.last_x == 1
