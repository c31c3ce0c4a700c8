"""Stored runs of every released format must stay readable and resumable.

For a new format, `python -m tests.runs.test_format` stores its runs beside the older ones.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ray_efttsa as ef
from ray_efttsa.runs.files import FORMAT
from tests.runs.helpers import contents, curves, small_problem, solve

STORED = Path(__file__).with_name("stored")
CASES = {
    "delay": {"steps": 20, "agents": 2, "local_steps": 2, "timing": ef.FixedDelay(1)},
    "default": {"steps": 20, "agents": 2, "schedule": None, "timing": ef.Async(max_staleness=0)},
}
RUNS = [f"{case}-{number}" for case in CASES for number in range(1, FORMAT + 1)]


def settings_of(name):
    return CASES[name.partition("-")[0]]


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_reads_like_a_new_one(name, tmp_path):
    result = solve(out=tmp_path, **settings_of(name))
    old, new = ef.open_run(STORED / name), ef.open_run(tmp_path)
    assert contents(old.path).keys() == contents(tmp_path).keys()
    assert (old.settings, old.problem) == (new.settings, new.problem)
    assert old.starts[0].keys() == new.starts[0].keys()
    assert old.summary.keys() == new.summary.keys()
    assert old.history.keys() == new.history.keys()
    assert curves(old.path).keys() == curves(tmp_path).keys()
    np.testing.assert_allclose(old.answer["x"], result.x)
    np.testing.assert_allclose(old.history["distance/x"], result.history["distance/x"])
    np.testing.assert_array_equal(old.trace[["event", "agent"]], new.trace[["event", "agent"]])


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_can_be_extended(name, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / "run")
    arguments = ef.open_run(folder).arguments() | {"steps": 60, "engine": "sim"}
    extended = ef.solve(small_problem(), out=folder, resume=True, **arguments)
    assert ef.open_run(folder).starts[-1]["from_step"] == 20
    np.testing.assert_allclose(extended.x, solve(**settings_of(name) | {"steps": 60}).x)


if __name__ == "__main__":
    for case, settings in CASES.items():
        folder = solve(out=STORED / f"{case}-{FORMAT}", **settings).folder
        (folder / ".lock").unlink(missing_ok=True)
