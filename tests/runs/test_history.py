import numpy as np

import ray_efttsa as ef
from ray_efttsa.runs.history import MOST_ROWS, ThinnedHistory, columns
from tests.runs.helpers import solve


def test_thinning_keeps_the_start_the_end_and_an_even_spread():
    history = ThinnedHistory()
    for step in range(100_000):
        history.add({"step": step})
        assert len(history.rows) <= MOST_ROWS and history.rows[-1]["step"] == step
    steps = [row["step"] for row in history.rows]
    assert steps[:100] == list(range(100)) and len(steps) > MOST_ROWS / 2
    gaps = np.diff(steps[101:-1])
    assert gaps.min() == gaps.max()


def test_columns_fill_gaps_and_merge_a_repeated_step():
    found = columns([{"step": 0, "a": 1}, {"step": 5, "a": 2, "b": 3}, {"step": 5, "b": 4}])
    assert found["step"].tolist() == [0, 5] and found["a"].tolist() == [1, 2]
    np.testing.assert_array_equal(found["b"], [np.nan, 4])


def test_the_folder_has_every_row_that_the_result_thins(tmp_path):
    result = solve(steps=2500, agents=1, record_every=1, compressor=None, out=tmp_path)
    exact = ef.open_run(tmp_path).history
    assert exact["step"].tolist() == list(range(2501))
    kept = result.history["step"].astype(int)
    assert len(kept) <= MOST_ROWS and exact.keys() == result.history.keys()
    for name, column in result.history.items():
        np.testing.assert_array_equal(column, exact[name][kept])
