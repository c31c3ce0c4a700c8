import csv
import json
import pickle

import numpy as np
import psutil
import pytest

import ray_efttsa as ef
from ray_efttsa.core.trace import Event
from tests.runs.helpers import contents, small_problem, solve


def test_the_reader_gives_back_the_run(tmp_path):
    result = solve(out=tmp_path / "new" / "run", timing=ef.Async())
    run = ef.open_run(result.folder)
    for name in "x", "y", "last_x", "last_y":
        np.testing.assert_array_equal(run.answer[name], getattr(result, name))
    assert run.summary["metrics"] == {"mean": result.x.mean()}
    assert run.summary["stop_reason"] == result.stop_reason
    assert np.count_nonzero(run.trace["event"] == Event.ARRIVAL) == 200 * 3
    staleness = run.trace["value"][run.trace["event"] == Event.APPLIED]
    assert np.bincount(staleness).tolist() == run.summary["staleness"]
    again = ef.solve(small_problem(), engine="sim", **run.arguments())
    np.testing.assert_array_equal(again.x, result.x)


def test_a_dicts_entries_are_stored_by_key(tmp_path):
    start = {"net": {"w": np.ones((2, 3), np.float32)}, "file": np.float32(1)}
    result = solve(ef.Problem(lambda x, rng: x, start), steps=5, out=tmp_path)
    answer = ef.open_run(tmp_path).answer
    assert answer["x/file"] == result.x["file"] and "y" not in answer
    np.testing.assert_array_equal(answer["x/net/w"], result.x["net"]["w"], strict=True)


def test_the_json_is_strict_even_when_a_metric_is_not_finite(tmp_path):
    solve(small_problem(metrics=lambda x, y: {"odd": np.nan, "vast": np.inf}), out=tmp_path)
    texts = [(tmp_path / "summary.json").read_text()]
    for text in texts + (tmp_path / "history.jsonl").read_text().splitlines():
        json.loads(text, parse_constant=pytest.fail)
    assert ef.open_run(tmp_path).summary["metrics"] == {"odd": None, "vast": None}


def test_tables_keep_numbers_exact_and_text_from_being_a_formula(tmp_path):
    names = ["=1+1", "@SUM(A1)", " -2+3", "-1", 'a,"b"\nc', "é"]
    table = {"+name": names, "value": np.array([-0.1, np.nan, 1e-30, 3, 4, 5])}
    solve(small_problem(tables=lambda x, y: {"rows": table}), out=tmp_path)
    with (tmp_path / "rows.csv").open(newline="", encoding="utf-8") as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert first == ("'+name", "'=1+1", "'@SUM(A1)", "' -2+3", "-1", 'a,"b"\nc', "é")
    assert second[:4] == ("value", "-0.1", "", "1e-30")


def test_a_bad_table_costs_neither_the_answer_nor_the_summary(tmp_path):
    with pytest.raises(ef.InputError, match="fit for a file") as caught:
        solve(small_problem(tables=lambda x, y: {"../up": {"a": [1]}}), out=tmp_path / "run")
    run = ef.open_run(tmp_path / "run")
    np.testing.assert_array_equal(run.answer["x"], caught.value.partial_result.x)
    assert run.summary["steps"] == 200 and not (tmp_path / "up.csv").exists()


def test_nothing_is_overwritten(tmp_path):
    solve(out=tmp_path / "run")
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    for out, message in [
        (tmp_path / "run", "already holds a run"),
        (tmp_path, "holds other files"),
        (tmp_path / "notes.txt", "cannot be a run folder"),
    ]:
        with pytest.raises(ef.InputError, match=message):
            solve(out=out)
    assert contents(tmp_path) == before


def test_a_folder_in_use_is_refused(tmp_path):
    def intrude(now):
        with pytest.raises(ef.InputError, match="Another process"):
            solve(out=tmp_path, resume=True)

    result = solve(out=tmp_path, callback=intrude)
    assert ef.open_run(tmp_path).history["step"].tolist() == result.history["step"].tolist()


def test_a_run_that_cannot_start_leaves_no_folder(tmp_path):
    with pytest.raises(ef.InputError, match="shape"):
        solve(ef.Problem(lambda x, rng: np.ones(2), 0.0), out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_divergence_is_recorded_and_leaves_no_answer(tmp_path):
    with pytest.raises(ef.DivergenceError):
        solve(schedule=ef.Constant(5), out=tmp_path)
    run = ef.open_run(tmp_path)
    assert run.answer is None and run.summary["stop_reason"] == "error"
    assert run.summary["error"].startswith("DivergenceError")


def test_no_file_stays_open_after_an_error(tmp_path):
    with pytest.raises(ef.DivergenceError) as kept:
        solve(schedule=ef.Constant(5), out=tmp_path)
    assert kept.value.partial_result
    assert not [one for one in psutil.Process().open_files() if str(tmp_path) in one.path]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "not a run folder"),
        ("{", "cannot be read"),
        ("[]", "damaged"),
        ('{"format": 1}', "damaged"),
        ('{"format": 99}', "run format 99"),
    ],
)
def test_unreadable_settings(tmp_path, text, message):
    if text:
        (tmp_path / "settings.json").write_text(text)
    with pytest.raises(ef.InputError, match=message):
        ef.open_run(tmp_path)


def test_pickles_and_foreign_classes_in_a_folder_are_refused(tmp_path):
    solve(out=tmp_path)
    stored = json.loads((tmp_path / "settings.json").read_text())
    stored["settings"]["schedule"] = {"type": "pathlib.Path", "arguments": {}}
    (tmp_path / "settings.json").write_text(json.dumps(stored))
    (tmp_path / "answer.npz").write_bytes(pickle.dumps({"x": 1}))
    run = ef.open_run(tmp_path)
    with pytest.raises(ef.InputError, match="not one that this version knows"):
        run.arguments()
    with pytest.raises(ef.InputError, match="damaged"):
        dict(run.answer)


@pytest.mark.parametrize("made", [None, {"t": [1, 2]}, {"t": {"x": 1.5}}, {"t": {"x": "text"}}])
def test_tables_of_the_wrong_form_are_named_and_the_answer_is_kept(tmp_path, made):
    with pytest.raises(ef.InputError, match=r"tables? .*must"):
        solve(small_problem(tables=lambda x, y: made), out=tmp_path)
    assert ef.open_run(tmp_path).answer


def test_every_metric_is_in_the_legend():
    result = solve(small_problem(metrics=lambda x, y: {"_mine": 1.0, "in $": 2.0}))
    legend = result.plot().axes[1].get_legend()
    assert [text.get_text() for text in legend.texts] == ["_mine", r"in \$"]
