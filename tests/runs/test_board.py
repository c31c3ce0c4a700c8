import numpy as np
from tensorboard.plugins.hparams import metadata

import ray_efttsa as ef
from tests.runs.helpers import accumulated, curves, solve


def test_tensorboard_has_every_column_of_the_history(tmp_path):
    history = solve(out=tmp_path).history
    found = curves(tmp_path)
    assert {name.partition("/")[0] for name in found} >= {
        *("residual", "metrics", "distance", "step_size", "error_buffer", "bytes", "throughput")
    }
    for name in history.keys() - {"step", "seconds"}:
        known = ~np.isnan(history[name])
        steps, values = zip(*found[name], strict=True)
        assert list(steps) == history["step"][known].tolist()
        np.testing.assert_array_equal(values, history[name][known].astype(np.float32))


def test_the_last_histogram_is_the_staleness_of_the_result(tmp_path):
    engine = ef.Simulator(speeds=[1, 2, 5])
    result = solve(out=tmp_path, timing=ef.Async(), engine=engine, record_every=0.5)
    found = curves(tmp_path)
    step, bins = found["staleness"][-1]
    assert step == 200 and len(result.staleness) > 4
    np.testing.assert_array_equal(bins[:, :2].mean(axis=1), np.arange(len(result.staleness)))
    np.testing.assert_array_equal(bins[:, 2], result.staleness)
    for points in found.values():
        assert np.all(np.diff([step for step, _ in points]) > 0)


def test_the_settings_are_hparams_also_after_a_resume(tmp_path):
    solve(out=tmp_path, local_steps=2)
    solve(out=tmp_path, local_steps=2, steps=300, resume=True)
    content = accumulated(tmp_path).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert hparams["local_steps"].number_value == 2
    assert hparams["schedule"].string_value == "Harmonic(alpha=2.0, beta=4.0, kappa=32.0)"
    assert hparams["error_feedback"].bool_value


def test_the_run_can_be_watched_while_it_goes_on(tmp_path):
    seen = []

    def watch(now):
        if now.steps == 100:
            seen.extend([curves(tmp_path)["distance/x"][-1][0], ef.open_run(tmp_path).summary])

    solve(out=tmp_path, callback=watch)
    assert seen == [90, None]
