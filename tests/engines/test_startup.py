"""Ray starts on any build of Python, and leaves the program that started it as it was."""

import os
import re
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import psutil
import pytest
from packaging.version import Version

import ray_efttsa as ef
from tests.engines.hosts import ROOT, descendants, leftovers, on_own_host, until
from tests.engines.sabotage import solve

PROGRAM = """
import pickle, random, numpy as np, ray_efttsa as ef

def generators():
    return pickle.dumps((random.getstate(), np.random.get_state()))

before = generators()
settings = dict(agents=1, steps=99, schedule=ef.Constant(0.5), engine=ef.Ray(link="calls"))
result = ef.solve(ef.Problem(lambda x, rng: 1 - x, 0.0), **settings)
print(round(float(result.last_x), 6), generators() == before)
"""
# What conda-forge's builds, macOS or Windows lack, taken from every process.
NO_LINUX = """
import os
for name in (
    "memfd_create posix_spawn posix_spawnp nice pidfd_open eventfd pipe2 sched_yield"
    " sched_getaffinity sched_setaffinity"
).split():
    vars(os).pop(name, None)
import subprocess
subprocess._USE_POSIX_SPAWN = False
"""


def run_program(environment, program=PROGRAM):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return done.stdout, done.stderr


@pytest.mark.slow
def test_it_starts_without_linuxs_functions_and_leaves_the_global_generators_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NO_LINUX)
    path = os.pathsep.join([str(tmp_path), str(ROOT)])
    assert run_program(os.environ | {"PYTHONPATH": path}) == ("1.0 True\n", "")


@pytest.mark.slow
@pytest.mark.skipif(
    not Version("2.50") <= Version(version("ray")) < Version("2.54"), reason="only those Rays do"
)
def test_a_long_run_hears_no_complaint_about_metrics():
    lingering = PROGRAM.replace("ef.solve(", "ef.solve(callback=wait, problem=")
    wait = "import time\ndef wait(now): time.sleep(45 if now.steps == 99 else 0)"
    assert run_program(os.environ, wait + lingering) == ("1.0 True\n", "")


@pytest.mark.slow
@on_own_host
def test_it_starts_where_the_temporary_folder_is_too_deep_for_a_socket(tmp_path):
    deep = tmp_path / ("deep" * 30)
    deep.mkdir()
    environment = os.environ | {"TMPDIR": str(deep)}
    del environment["RAY_TMPDIR"]
    assert run_program(environment) == ("1.0 True\n", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "blow"),
    [("raylet/raylet", "SIGINT"), ("gcs_server", "SIGINT"), ("raylet/raylet", "SIGKILL")],
)
@on_own_host
def test_nothing_outlives_a_program_that_is_ended_while_ray_starts(stage, blow):
    program = subprocess.Popen(
        [sys.executable, "-c", PROGRAM], stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    while not descendants(stage):
        assert program.poll() is None
        time.sleep(0.01)
    if blow == "SIGINT":
        os.killpg(program.pid, signal.SIGINT)  # as a terminal does
        assert program.communicate()[1].endswith("KeyboardInterrupt\n")
    else:
        program.kill()
        assert program.wait() == -signal.SIGKILL
    until(lambda: not leftovers(), 20)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["a part is gone", "a new process"])
@on_own_host
def test_a_ray_that_cannot_be_confined_is_not_left_running(change, monkeypatch):
    from ray._private.node import Node

    from ray_efttsa.engines.ray import internals

    if change == "a part is gone":
        monkeypatch.delattr(Node, "start_api_server")
    else:
        monkeypatch.setattr(internals, "_HARMLESS_PROCESSES", {"gcs_server", "reaper"})
    with pytest.raises(ef.ClusterError, match="by hand with `ray start --head`"):
        solve()
    until(lambda: not descendants(), 20)


@pytest.mark.skipif(psutil.WINDOWS, reason="SIGTERM cannot be handled there")
def test_an_exit_keeps_its_code_when_the_signal_arrives_while_ray_waits():
    driver = os.getpid()

    def make(index):
        if os.getpid() != driver:
            time.sleep(1)
            os.kill(driver, signal.SIGTERM)
            time.sleep(3600)
        return lambda x, rng: -x

    previous = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit) as caught:
            ef.solve(ef.Problem.per_agent(make, 0.0, agents=1), schedule=ef.Constant(0.1))
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert caught.value.code == 128 + signal.SIGTERM


def test_rays_private_parts_are_used_in_one_file():
    private = re.compile(r"\bray\.(_[a-z]|core\b)|from ray import _|unittest")
    sources = (ROOT / "ray_efttsa").rglob("*.py")
    users = [path.name for path in sources if private.search(path.read_text(encoding="utf-8"))]
    assert users == ["internals.py"]
