"""The verdict rests on the samples: it sees what the iterates hide, under every setting."""

import random

import numpy as np
import pytest

import ray_efttsa as ef
from ray_efttsa.core.seams.monitor import Monitor
from ray_efttsa.core.variables import Declared, Role
from ray_efttsa.monitors.batch_means import BatchMeans

DECAYING = ef.Polynomial(5, 10, 100)


def solve(problem, **settings):
    return ef.solve(problem, **{"steps": 2000, "schedule": DECAYING, "engine": "sim"} | settings)


def ones(size, scale=1.0, **keywords):
    def oracle(x, rng):
        return scale * (1 - x + rng.standard_normal(size))

    return ef.Problem(oracle, np.zeros(size), **keywords)


@pytest.mark.parametrize(("size", "entry"), [(10, 7), (1000, 7), (5000, 4999)])
def test_one_equation_in_small_units_is_not_overlooked(size, entry):
    result = solve(ones(size, np.where(np.arange(size) == entry, 1e-6, 1)), steps=600)
    assert result.x[entry] < 0.01
    assert "x is still moving, with no sign of slowing" in result.diagnosis
    assert "stalled" in result.diagnosis


@pytest.mark.parametrize("least", [1e-5, 0.3])
def test_a_flat_direction_that_no_entry_shows_is_seen(least):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))[0]
    rates = np.append(np.ones(11), least)
    slopes, noise = basis * rates @ basis.T, 0.1 * basis * rates**0.5
    root = basis[:, 0] + 3 * basis[:, -1]
    problem = ef.Problem(
        lambda x, rng: slopes @ (root - x) + noise @ rng.standard_normal(12), np.zeros(12)
    )
    result = solve(problem, schedule=ef.Polynomial(10, kappa=100), steps=4000)
    assert result.converged == (np.linalg.norm(result.x - root) < 0.1) == (least == 0.3)


def test_steps_that_collapse_on_the_way_are_a_stall():
    class Collapsing(ef.Schedule):
        def sizes(self, k):
            return (0.01 * (k < 50),) * 2

    result = solve(ones(3), schedule=Collapsing())
    assert "the run has stalled, so use larger steps" in result.diagnosis


def test_the_bias_of_a_constant_step_is_seen():
    problem = ef.Problem(lambda x, rng: 1 - np.exp(x) + 2 * rng.normal(), 0.0)
    result = solve(problem, schedule=ef.Constant(0.3), agents=1, steps=20_000)
    assert result.x < -0.2
    assert "a bias of the step size" in result.diagnosis


def test_steps_that_are_unstable_in_the_mean_square_are_seen():
    def oracle(x, rng):
        row = rng.standard_normal(20)
        return row * np.clip(row @ (1 - x) + 0.1 * rng.normal(), -1, 1)

    problem = ef.Problem(oracle, np.zeros(20))
    assert "jitters too widely" in solve(problem, schedule=ef.Constant(1.0), agents=1).diagnosis


@pytest.mark.parametrize("from_builder", [False, True])
def test_only_an_oracle_of_ones_own_has_its_signs_doubted(from_builder):
    problem = ef.Problem(lambda x, rng: 1 + rng.normal(), 0.0)
    problem.from_builder = from_builder
    assert ("signs" in solve(problem).diagnosis) != from_builder


def test_an_oracle_that_is_undefined_at_the_answer_says_so():
    problem = ef.Problem(lambda x, rng: -2 * x if abs(x) == 1 else np.nan, 1.0)
    assert "not finite at the answer" in solve(problem, schedule=ef.Constant(1), agents=1).diagnosis


@pytest.mark.parametrize(("role", "converged"), [(Role.STATISTICS, True), (Role.TRACKER, False)])
def test_statistics_are_not_judged_but_a_third_variable_is(role, converged):
    def oracle(z, rng):
        return {"a": z["b"] - z["a"], "b": rng.normal(1) - z["b"], "c": 1.0}

    start = {"a": 0.0, "b": 0.0, "c": Declared(0.0, role)}
    result = solve(ef.Problem.from_variables(oracle, start))
    assert result.converged == converged
    assert converged or result.diagnosis.startswith("c is still moving")


def on_simplex(x):
    sums = (np.cumsum(np.sort(x)[::-1]) - 1) / np.arange(1, x.size + 1)
    return np.maximum(x - sums.max(), 0)


@pytest.mark.parametrize("schedule", [None, DECAYING, ef.Constant(1e-5)])
@pytest.mark.parametrize(
    "project",
    [on_simplex, lambda x: x.clip(0, 0.5), lambda x: x / max(np.linalg.norm(x), 1)],
    ids=["simplex", "box", "ball"],
)
def test_a_constrained_root_is_one_at_which_the_projected_step_vanishes(project, schedule):
    target = np.array([2.0, 1.6, 0.3, -1.0])
    problem = ef.Problem(
        lambda x, rng: target - x + rng.standard_normal(4), np.zeros(4), project_x=project
    )
    result = solve(problem, schedule=schedule)
    close = np.abs(result.x - project(target)).max() < 0.05
    assert result.converged == close == (schedule != ef.Constant(1e-5))


@pytest.mark.parametrize("upper", [0.5, [0.5, 0.5, 2.0]])
def test_a_constrained_run_stops_at_its_tolerance(upper):
    problem = ones(3, project_x=lambda x: x.clip(0, upper))
    result = solve(problem, schedule=None, steps=20_000, tolerance=0.05)
    assert result.stop_reason == "tolerance"
    assert result.x == pytest.approx(np.minimum(upper, 1), abs=0.05)
    assert result.interval is None


def shards(count):
    def shard(centre):
        return lambda x, rng: centre - x + rng.standard_normal(4)

    return ef.Problem([shard(centre) for centre in np.linspace(-2, 4, count)], np.zeros(4))


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [None, DECAYING, ef.Constant(1e-5)])
@pytest.mark.parametrize(
    ("problem", "settings"),
    [
        (ones(4), {"optimizer": ef.Adam()}),
        (ones(4, 1e-3), {"optimizer": ef.Adam(), "local_steps": 4}),
        (ones(4), {"optimizer": ef.Momentum(0.9), "local_steps": 4}),
        (ones(4), {"server_optimizer": ef.Momentum(0.5), "local_steps": 4}),
        (ones(4), {"compressor": ef.TopK(k=1), "error_feedback": ef.EF21()}),
        (ones(4), {"variance_reduction": ef.STORM()}),
        (ones(4), {"timing": ef.FixedDelay(3)}),
        (shards(4), {"timing": ef.Async(), "engine": ef.Simulator(speeds=[4, 2, 1, 1])}),
        (shards(40), {"participation": 4}),
    ],
)
def test_the_verdict_holds_under_every_rule(problem, settings, schedule):
    result = solve(problem, schedule=schedule, steps=1200, **settings)
    close = np.abs(result.x - 1).max() < 0.15
    assert result.converged == close == (schedule != ef.Constant(1e-5))


class SlowChain:
    state = 0

    def __call__(self, x, rng):
        self.state ^= rng.random() < 1e-3
        return 2 * self.state + rng.normal() - x


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("oracle", "tolerance", "schedule"),
    [
        (lambda x, rng: float(rng.random() < 1e-3) - x, 1e-4, None),
        (lambda x, rng: 1e3 * (rng.random() < 1e-3) + 0.01 * rng.normal() - x, 0.1, DECAYING),
        (lambda x, rng: float(random.random() < 1e-3) - x, 1e-4, None),
        (SlowChain(), 0.1, None),
    ],
)
def test_a_tolerance_is_not_met_before_rare_events_have_shown(oracle, tolerance, schedule, seed):
    problem = ef.Problem(oracle, 0.0)
    result = solve(problem, schedule=schedule, steps=4000, tolerance=tolerance, seed=seed)
    assert result.stop_reason == "steps, not converged"


def test_an_event_that_never_came_leaves_room_in_the_interval():
    problem = ef.Problem(lambda x, rng: float(rng.random() < 1e-4) - x, 0.0)
    result = solve(problem, steps=200)
    assert result.x == 0
    assert result.interval[1] == pytest.approx(3 / 800)


def test_an_oracle_without_randomness_needs_no_wait():
    result = solve(ef.Problem(lambda x, rng: 1 - x, 0.0), schedule=None, tolerance=1e-3)
    assert result.stop_reason == "tolerance"
    assert result.steps < 500
    assert result.interval[0] <= 1 <= result.interval[1]


@pytest.mark.parametrize(("steps", "share"), [(150, 0.13), (5000, 0.035)])
def test_the_verdict_takes_few_samples(steps, share):
    assert 0 < solve(ones(3), steps=steps).probe_calls <= share * 4 * steps


class CheckedError(Exception):
    """Shows that a monitor has made its checks."""


def test_the_batch_means_are_those_of_the_iterates_and_of_the_samples():
    class Check(Monitor):
        def finish(self, run):
            batches = run.monitor(BatchMeans)
            steps = np.array([mark.step for mark in batches.marks], int)
            path = 0.99 ** np.arange(steps[-1])
            means = np.add.reduceat(path, steps[:-1]) / np.diff(steps)
            np.testing.assert_allclose(np.ravel(batches.means), means[-32:])
            np.testing.assert_allclose([h[0] for *_, h in batches.samples], -means[-32:])
            np.testing.assert_allclose(batches.residual, -path.mean())
            raise CheckedError

    problem = ef.Problem(lambda x, rng: -x, 1.0)
    with pytest.raises(CheckedError):
        solve(problem, schedule=ef.Constant(0.01), steps=300, monitors=[Check()])
