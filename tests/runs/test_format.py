"""A stored run must stay readable and resumable for as long as the format keeps its number.

After a deliberate change, `python -m tests.runs.test_format` writes the stored run anew.
"""

import shutil
from pathlib import Path

import numpy as np

import ray_efttsa as ef
from tests.runs.helpers import contents, curves, small_problem, solve

STORED = Path(__file__).with_name("stored")
CHANGES = {"steps": 20, "agents": 2, "local_steps": 2, "timing": ef.FixedDelay(1)}


def test_the_stored_run_reads_like_a_new_one(tmp_path):
    result = solve(out=tmp_path, **CHANGES)
    old, new = ef.open_run(STORED), ef.open_run(tmp_path)
    assert contents(STORED).keys() == contents(tmp_path).keys()
    assert (old.settings, old.problem) == (new.settings, new.problem)
    assert old.starts[0].keys() == new.starts[0].keys()
    assert old.summary.keys() == new.summary.keys()
    assert old.history.keys() == new.history.keys()
    assert curves(STORED).keys() == curves(tmp_path).keys()
    np.testing.assert_allclose(old.answer["x"], result.x)
    np.testing.assert_allclose(old.history["distance/x"], result.history["distance/x"])
    np.testing.assert_array_equal(old.trace[["event", "agent"]], new.trace[["event", "agent"]])


def test_the_stored_run_can_be_extended(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    arguments = ef.open_run(folder).arguments() | {"steps": 60, "engine": "sim"}
    extended = ef.solve(small_problem(), out=folder, resume=True, **arguments)
    assert ef.open_run(folder).starts[-1]["from_step"] == 20
    np.testing.assert_allclose(extended.x, solve(**CHANGES | {"steps": 60}).x)


if __name__ == "__main__":
    shutil.rmtree(STORED, ignore_errors=True)
    solve(out=STORED, **CHANGES)
    (STORED / ".lock").unlink(missing_ok=True)
