import pickle
import subprocess
import sys

import numpy as np
import pytest

import ray_efttsa as ef
from ray_efttsa.runs import recorder
from tests.runs.helpers import assert_same_answer, small_problem, solve, stop_at


def test_the_defaults_find_the_solution_and_say_how_closely():
    result = ef.solve(small_problem(target=2.0), engine="sim")
    assert (result.steps, result.stop_reason) == (10_000, "steps")
    assert result.converged and not result.diagnosis
    np.testing.assert_allclose(result.x, 2, atol=0.03)
    lower, upper = result.interval
    assert np.all((lower < result.x) & (result.x < upper) & (upper - lower < 0.1))
    assert result.summary()["interval"]["upper"] == upper.tolist()


def test_a_tolerance_stops_early_with_an_interval_built_like_x():
    def oracle(x, rng):
        return {"w": 1 + rng.normal(size=(2, 2)) - x["w"], "b": rng.normal() - x["b"]}

    problem = ef.Problem(oracle, {"w": np.zeros((2, 2)), "b": 1.0})
    result = ef.solve(problem, steps=100_000, tolerance=0.05, engine="sim")
    assert result.stop_reason == "tolerance" and result.steps < 20_000
    lower, upper = result.interval
    assert lower["w"].shape == (2, 2) and 0 < upper["b"] - lower["b"] <= 0.1


def test_a_run_that_has_not_converged_says_so():
    result = solve(small_problem(start=100.0), schedule=ef.Constant(1e-4))
    assert (result.stop_reason, result.converged) == ("steps, not converged", False)
    assert result.interval is None
    assert result.diagnosis and result.diagnosis in str(result)


def test_a_solve_without_a_folder_loads_nothing_heavy_and_writes_nothing(tmp_path):
    script = (
        "import sys, ray_efttsa as ef\n"
        "print(ef.solve(ef.Problem(lambda x, rng: -x, 1.0), steps=50, engine='sim'))\n"
        "heavy = {'ray', 'tensorboard', 'rich', 'pandas', 'scipy', 'matplotlib', 'sklearn'}\n"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())


def test_the_history_has_the_metrics_and_distances_of_each_snapshot():
    seen = []
    result = solve(callback=seen.append)
    history = result.history
    assert history["step"].tolist() == [now.steps for now in seen] == list(range(0, 201, 10))
    for row, now in enumerate(seen):
        assert history["metrics/mean"][row] == now.x.mean() == now.metrics["mean"]
        assert history["distance/x"][row] == pytest.approx(np.linalg.norm(now.x - 1))
        assert history["distance/last_x"][row] == pytest.approx(np.linalg.norm(now.last_x - 1))
        assert now.history["step"][-1] == now.steps
    assert_same_answer(seen[-1], result)


def test_what_metrics_and_callbacks_do_to_their_inputs_changes_nothing():
    def spoil(x, y):
        x.fill(np.nan)
        return {}

    spoilt = solve(small_problem(metrics=spoil), callback=lambda now: now.last_x.fill(np.nan))
    np.testing.assert_array_equal(spoilt.x, solve().x)
    assert np.isfinite(spoilt.history["distance/x"]).all()


@pytest.mark.parametrize(("verdict", "stops"), [(True, True), (np.True_, True), (17, False)])
def test_only_true_from_a_callback_stops_the_run(verdict, stops):
    result = solve(callback=lambda now: now.steps == 50 and verdict)
    assert result.stop_reason.startswith("callback") == stops
    assert result.steps in (range(50, 53) if stops else [200])


def test_a_time_budget_stops_the_run():
    problem = small_problem(start=100.0)
    result = solve(problem, steps=10**9, schedule=ef.Constant(1e-9), time_budget=0.2)
    assert result.stop_reason == "time budget, not converged"
    assert result.history["step"][-1] == result.steps > 0


def test_callbacks_and_stops_work_on_every_engine(any_engine, tmp_path):
    result = solve(engine=any_engine, steps=10**8, callback=stop_at(30), out=tmp_path)
    assert result.stop_reason.startswith("callback")
    extended = solve(engine=any_engine, steps=result.steps + 50, out=tmp_path, resume=True)
    assert_same_answer(extended, solve(steps=result.steps + 50))


@pytest.mark.parametrize(("record_every", "most"), [(None, 0.21), (5, 1.0)])
def test_slow_metrics_get_a_fifth_of_the_time_unless_asked_for(monkeypatch, record_every, most):
    clock = {"run": 0.0, "metrics": 0.0}
    monkeypatch.setattr(recorder, "perf_counter", lambda: sum(clock.values()))

    def metrics(x, y):
        clock["metrics"] += 2
        return {"mean": x.mean()}

    def pass_time(now):
        clock["run"] += 1

    problem = small_problem(metrics=metrics)
    result = solve(problem, steps=1000, record_every=record_every, callback=pass_time)
    assert 0.9 * most * 2 / 3 < clock["metrics"] / sum(clock.values()) < most + 0.01
    assert np.isnan(result.history["metrics/mean"]).any() == (record_every is None)
    assert result.history["metrics/mean"][-1] == result.metrics["mean"] == result.x.mean()


def test_present_shapes_the_result_but_not_what_metrics_get():
    result = solve(small_problem(present=lambda x, y: (dict(zip("abc", x, strict=True)), None)))
    assert list(result.x.values()) == solve().x.tolist()
    assert result.y is None and result.metrics == solve().metrics


def test_an_oracles_error_carries_the_run_so_far():
    def oracle(x, rng, k):
        return -x + 1 / (45 - k)

    with pytest.raises(ef.OracleError, match="ZeroDivisionError") as caught:
        solve(ef.Problem(oracle, 1.0))
    partial = caught.value.partial_result
    assert (partial.steps, partial.stop_reason) == (40, "error")
    assert partial.x == solve(ef.Problem(oracle, 1.0), steps=40).x


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_the_run_is_saved_before_a_callbacks_exception_is_raised(tmp_path, kind):
    def callback(now):
        if now.steps == 50:
            raise kind

    with pytest.raises(kind) as caught:
        solve(callback=callback, out=tmp_path)
    assert caught.value.partial_result.steps == ef.open_run(tmp_path).checkpoint.step >= 50


@pytest.mark.parametrize(
    ("metrics", "message"),
    [(lambda x, y: 1.0, "must return a dict"), (lambda x, y: {"all": x}, "'all' must be a single")],
)
def test_bad_metrics_are_named_at_once(metrics, message):
    with pytest.raises(ef.InputError, match=message):
        solve(small_problem(metrics=metrics), steps=10**9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"engine": "spark"}, "Unknown engine 'spark'"),
        ({"resume": True}, "needs out="),
        ({"out": 3}, "path of a folder"),
        ({"callback": 3}, "callback must be a function"),
        ({"time_budget": 0}, "time_budget must be a positive"),
        ({"checkpoint_every": "often"}, "checkpoint_every must be a positive"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ef.InputError, match=message):
        solve(**changes)


def test_a_result_prints_plots_and_pickles(tmp_path):
    result = solve(timing=ef.Async())
    assert f"{result.x[0]:.4g}" in str(result) and "at most 2" in str(result)
    assert_same_answer(pickle.loads(pickle.dumps(result)), result)
    distances, metrics, staleness = result.plot(tmp_path / "run.svg").axes
    np.testing.assert_array_equal(distances.lines[0].get_ydata(), result.history["distance/x"][1:])
    assert metrics.lines[0].get_label() == "mean"
    np.testing.assert_array_equal(staleness.patches[0].get_data().values, result.staleness)
    assert "<svg" in (tmp_path / "run.svg").read_text()
