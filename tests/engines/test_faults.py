"""Real actors, really killed. A synchronous run must still end with the undisturbed bits."""

import os
import signal
import time

import numpy as np
import psutil
import pytest

import ray_efttsa as ef
from tests.engines.hosts import actors, descendants, on_own_host, until
from tests.engines.sabotage import assert_undisturbed, die, hang, once, solve

pytestmark = pytest.mark.filterwarnings("ignore:Lost :ray_efttsa.RunWarning")


@pytest.fixture(params=["local", "calls"])
def link(request):
    yield request.param
    until(lambda: not actors(), 60)


def only_cause(result):
    (recovery,) = result.recoveries
    assert 0 < recovery["step"] <= 300, "it should go back to a checkpoint, not to the start"
    assert "\n" not in recovery["cause"] and len(recovery["cause"]) < 250
    return recovery["cause"]


@pytest.mark.slow
def test_a_killed_agent_is_replaced_on_its_shard(link, tmp_path):
    with pytest.warns(ef.RunWarning, match="went back to step"):
        result = solve(once(tmp_path / "mark", die), engine=ef.Ray(link=link))
    assert_undisturbed(result)
    assert "shard 1" in only_cause(result) and "its process died" in only_cause(result)


@pytest.mark.slow
def test_an_asynchronous_run_applies_no_update_twice(link, tmp_path):
    mischief = once(tmp_path / "mark", die)
    result = solve(mischief, engine=ef.Ray(link=link), timing=ef.Async(), steps=2000)
    (recovery,) = result.recoveries
    assert recovery["redone_steps"] >= 0
    assert result.staleness.sum() == 2 * 2000
    np.testing.assert_allclose(result.x, 2, atol=0.3)


@pytest.mark.slow
def test_a_hung_oracle_is_replaced(link, tmp_path):
    result = solve(once(tmp_path / "mark", hang), engine=ef.Ray(link=link, deadline=4))
    assert_undisturbed(result)
    assert "shard 1" in only_cause(result) and "deadline of 4 s" in only_cause(result)


@pytest.mark.slow
def test_a_long_task_of_slow_calls_is_not_taken_for_a_hung_one(link):
    settings = {"steps": 10, "local_steps": 10}
    result = solve(lambda k: time.sleep(0.8), engine=ef.Ray(link=link, deadline=4), **settings)
    assert result.recoveries == []
    assert_undisturbed(result, **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blow", "cause"), [(signal.SIGKILL, "its process died"), (signal.SIGSTOP, "did not answer")]
)
def test_a_lost_coordinator_is_replaced(link, blow, cause, tmp_path):
    mark = tmp_path / "mark"

    def strike(snapshot):
        if snapshot.steps >= 250 and not mark.exists():
            mark.touch()
            (coordinator,) = descendants("ray::CoordinatorActor")
            coordinator.send_signal(blow)

    dawdle = once(mark, None, step=np.inf)
    result = solve(dawdle, engine=ef.Ray(link=link, deadline=20), callback=strike)
    assert_undisturbed(result)
    assert "the coordinator" in only_cause(result) and cause in only_cause(result)


@pytest.mark.slow
def test_an_agent_that_keeps_dying_ends_the_run_which_can_be_resumed(link, tmp_path):
    def mischief(k):
        if k == 300:
            die()

    with pytest.raises(ef.ClusterError, match=r"shard 1 .* process died.* 2 in a row") as caught:
        solve(mischief, engine=ef.Ray(link=link, max_restarts=1), out=tmp_path / "run")
    assert "\n" not in str(caught.value) and caught.value.__suppress_context__
    assert_undisturbed(solve(engine="sim", out=tmp_path / "run", resume=True))


@pytest.mark.slow
def test_an_agent_that_dies_while_loading_ends_the_run():
    problem = ef.Problem.per_agent(lambda index: os._exit(1), 0.0, agents=1)
    with pytest.raises(ef.ClusterError, match=r"agent 0 .* process died.* 2 in a row"):
        ef.solve(problem, engine=ef.Ray(max_restarts=1))


@pytest.mark.parametrize(
    "wish", [{"cpus": 1e4}, {"resources": {"unicorn": 1}}, {"labels": {"zone": "in(a,b)"}}]
)
def test_a_request_that_can_never_fit_is_refused(link, wish):
    with pytest.raises(ef.ClusterError, match="has room for 0 of 2 agents"):
        solve(engine=ef.Ray(link=link, **wish))


@pytest.mark.alone
@pytest.mark.slow
@on_own_host
def test_an_agent_that_runs_out_of_memory_is_replaced(link, tmp_path, monkeypatch, capfd):
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    if psutil.virtual_memory().available < 7e9:
        pytest.skip("needs 7 GB of free memory")
    limit = (get_used_memory() + 2.5e9) / get_system_memory()
    monkeypatch.setenv("RAY_memory_usage_threshold", str(limit))

    def hoard():
        held = []
        while len(held) < 50:
            held.append(np.ones(10**8, np.uint8))
            time.sleep(0.05)
        hang()

    result = solve(once(tmp_path / "mark", hoard), engine=ef.Ray(link=link, deadline=120))
    assert_undisturbed(result)
    assert "ran out of memory" in result.recoveries[0]["cause"]
    assert "raylet" not in "".join(capfd.readouterr())
