import pytest

import ray_efttsa as ef

CONFIG = """\
problem = "linear"
engine = "sim"
steps = 1e2
local-steps = 2
error_feedback = false
out = "kept"
compressor = { x = "topk:2", y = "sign" }

[options]
size = 3
noise = 0.5
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_holds_the_flags_and_the_command_line_wins(efttsa, tmp_path, encoding, newline):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "job.toml").write_text(CONFIG, encoding, newline=newline)
    assert efttsa("run --local-steps 5 --option size=4 --config jobs/job.toml").code == 0
    run = ef.open_run("jobs/kept")
    arguments = run.arguments()
    assert [arguments[name] for name in ("steps", "local_steps")] == [100, 5]
    assert arguments["error_feedback"] is False
    assert arguments["compressor"] == {"x": ef.TopK(2), "y": ef.Sign()}
    assert run.origin["options"] == {"size": "4", "noise": "0.5"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stepz = 3", "'stepz'"),
        ("steps = 2.5", "--steps"),
        ("agents = 2.5", "--agents"),
        ("seed = true", "--seed"),
        ("local-steps = 1\nlocal_steps = 2", "twice"),
        ("timing = async", "line 1"),
    ],
)
def test_a_bad_file_is_named(efttsa, tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text + "\n")
    code, _, err = efttsa("run linear --engine sim --config job.toml")
    assert code == 2 and message in err


@pytest.mark.parametrize(("value", "others"), [("{}", 0), ('[{}, "half"]', 1)])
def test_a_table_is_one_value_of_a_sweep(efttsa, tmp_path, value, others):
    value = value.format('{ x = "topk:2", y = "sign" }')
    (tmp_path / "job.toml").write_text(f"compressor = {value}\n")
    assert efttsa("sweep linear --config job.toml --steps 10 --seeds 1 --no-parallel").code == 0
    ran = [ef.open_run(one).arguments()["compressor"] for one in tmp_path.glob("runs/*/*/seed-0")]
    assert {"x": ef.TopK(2), "y": ef.Sign()} in ran and len(ran) == 1 + others
