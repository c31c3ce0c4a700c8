"""Many agents on few actors."""

import os
import time

import numpy as np
import pytest

import ray_efttsa as ef
from tests.engines.hosts import actors
from tests.engines.sabotage import Shard, die, once

pytestmark = pytest.mark.filterwarnings("ignore:Lost :ray_efttsa.RunWarning")
SETTINGS = {"steps": 60, "schedule": ef.Constant(0.1)}


def bits(result):
    return result.x.tobytes(), result.y.tobytes(), result.last_x.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("link", ["tcp", "calls"])
@pytest.mark.parametrize("participation", [None, 4])
def test_a_lost_actor_is_replaced_with_all_its_agents(link, participation, tmp_path):
    def solve(engine, mischief=None):
        shards = [Shard(float(agent), mischief if agent == 4 else None) for agent in range(9)]
        problem = ef.Problem(shards, np.zeros(6), np.zeros(6))
        own = {"participation": participation, "compressor": ef.TopK(k=2), "steps": 400}
        return ef.solve(problem, engine=engine, checkpoint_every=0.05, **SETTINGS | own)

    result = solve(ef.Ray(link=link, actors=2), once(tmp_path / "mark", die))
    assert bits(result) == bits(solve("sim"))
    (recovery,) = result.recoveries
    assert "the actor of shards 0, 2, 4, 6, 8 " in recovery["cause"] and recovery["step"] > 0


@pytest.mark.slow
def test_far_more_agents_than_cpus_are_packed_and_load_their_shards_when_drawn(tmp_path, capsys):
    def solve(engine, log, **more):
        def make(agent):
            with log.open("a") as file:
                print(agent, file=file)
            return Shard(agent / 1e5)

        problem = ef.Problem.per_agent(make, np.zeros(6), np.zeros(6), agents=100_000)
        return ef.solve(problem, engine=engine, participation=5, **SETTINGS | more)

    counts = set()
    result = solve("ray", tmp_path / "ray", callback=lambda _: counts.add(len(actors())))
    assert bits(result) == bits(solve("sim", tmp_path / "sim"))
    loaded = [set(tmp_path.joinpath(name).read_text().split()) for name in ("ray", "sim")]
    assert loaded[0] == loaded[1] and len(loaded[0]) < 1000
    assert max(counts) <= os.cpu_count() + 1
    assert f"100,000 agents share {max(counts) - 1} actors" in capsys.readouterr().err


@pytest.mark.slow
def test_loading_a_shard_in_mid_run_has_no_deadline():
    def make(agent):
        time.sleep(7 * (agent == 0))
        return lambda x, rng: 1 - x

    problem = ef.Problem.per_agent(make, 0.0, agents=2)
    result = ef.solve(problem, participation=1, engine=ef.Ray(actors=1, deadline=4), **SETTINGS)
    assert result.recoveries == [] and result.last_x == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("count", [0, 1.5, True])
def test_actors_must_be_a_count(count):
    with pytest.raises(ef.InputError, match="actors must be a whole number"):
        ef.Ray(actors=count)
