"""The default schedule where variables pull on each other, and few samples or shards show how."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import ray_efttsa as ef
from benchmarks import unequal_agents
from benchmarks.auto_steps import grid, scaled_cases, two_level_cases
from benchmarks.auto_steps.floor import floor
from benchmarks.auto_steps.study import measure
from ray_efttsa.autotune.newton import damped
from ray_efttsa.problems import BilevelDerivatives, bilevel_problem
from ray_efttsa.problems.gradient_td import baird


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_log_penalty_does_not_run_onto_its_plateau(seed):
    rng = np.random.default_rng(1)
    a = rng.normal(size=(240, 10))
    b = a[:, 0] + rng.normal(size=240)
    train, held = slice(40), slice(40, None)

    def gradient(y, rows):
        return (a[rows] @ y - b[rows]) @ a[rows] / len(rows)

    def held_out_loss(x):
        hessian = a[train].T @ a[train] / 40 + np.exp(x) * np.eye(10)
        return np.mean(
            (a[held] @ np.linalg.solve(hessian, b[train] @ a[train] / 40) - b[held]) ** 2
        )

    model = BilevelDerivatives(
        inner_grad=lambda x, y, rows: gradient(y, rows) + np.exp(x) * y,
        inner_hvp=lambda x, y, v, rows: a[rows] @ v @ a[rows] / 64 + np.exp(x) * v,
        inner_cross=lambda x, y, v, rows: np.exp(x) * (y @ v),
        outer_grad_y=lambda x, y, rows: gradient(y, rows),
        sample_inner=lambda rng: rng.integers(40, size=64),
        sample_outer=lambda rng: rng.integers(40, 240, size=64),
    )
    problem = bilevel_problem(model, 0.0, rng.uniform(-0.3, 0.3, 10))
    result = ef.solve(problem, steps=1000, seed=seed, engine="sim")
    assert result.x == pytest.approx(minimize_scalar(held_out_loss, bounds=(-6, 2)).x, abs=0.15)
    assert result.schedule["back_offs"] == 0


@pytest.mark.slow
def test_compression_keeps_a_cancellation_between_the_variables():
    case = scaled_cases.far_sighted_tdc()
    found = measure(case, grid.SETTINGS["top-10%"], steps=4000, seeds=1)
    assert found.error < 6 * floor(case, 4000)
    assert found.rollbacks == 0


def test_x_moves_even_if_the_first_few_samples_are_zero():
    """Six in seven of Baird's samples have an importance ratio of zero."""
    result = ef.solve(baird("tdc"), steps=100, seed=1, compressor=ef.TopK(k=1), engine="sim")
    assert result.metrics["rmspbe"] < 8.2


@pytest.mark.slow
def test_compressed_runs_on_rare_samples_shed_most_of_their_error():
    settings = {"steps": 800, "compressor": ef.TopK(k=1), "engine": "sim"}
    runs = [ef.solve(baird("tdc"), seed=seed, **settings) for seed in range(15)]
    assert np.median([one.metrics["rmspbe"] for one in runs]) < 8.2214 / 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "steps"), [(two_level_cases.raw_weighted, 2000), (two_level_cases.raw_robust, 6000)]
)
def test_damping_does_not_freeze_the_flat_directions_of_a_nonlinear_problem(build, steps):
    case = build()
    assert measure(case, grid.SETTINGS["plain"], steps, seeds=2).error < 10 * floor(case, steps)


@pytest.mark.slow
def test_a_coupling_that_has_faded_leaves_the_pooled_jacobian(tmp_path):
    """f's slope in y is about 4 at the start, and zero at the root."""

    class Reader(ef.Monitor):
        def close(self, run):
            np.save(tmp_path / "jacobian", run.shared["jacobian"])

    problem = two_level_cases.stiff_instruments().problem()
    ef.solve(problem, steps=2000, seed=3, monitors=[Reader()], engine="sim")
    assert np.abs(np.load(tmp_path / "jacobian.npy")[:2, 2:]).max() < 0.1


def test_damping_is_not_lost_beside_huge_slopes():
    matrix = damped(-1e12 * np.ones((3, 3)), [slice(0, 1), slice(1, 3)], 1e-8, np.zeros(3))
    assert np.isfinite(np.linalg.inv(matrix)).all()


def test_a_large_blow_up_does_not_hide_a_smaller_one():
    def oracle(x, rng, k):
        sample = 1 - x + rng.standard_normal(4)
        return sample + 1e7 * (k == 600) + 1e6 * (k == 1200)

    result = ef.solve(ef.Problem(oracle, np.zeros(4)), steps=2000, engine="sim")
    assert result.x == pytest.approx(np.ones(4), abs=0.1)


def test_one_shard_in_each_round_is_still_judged_by_several():
    result = ef.solve(unequal_agents.shards(noise=0.1), steps=2000, participation=1, engine="sim")
    assert result.converged
    assert unequal_agents.squared_error(result, unequal_agents.root()) < 0.1
