"""A subset of the agents works in each round."""

import builtins

import numpy as np
import pytest

import ray_efttsa as ef


def own_mean(agent):
    builtins.loaded.append(agent)
    return lambda x, rng: agent + rng.normal() - x


@pytest.fixture(autouse=True)
def loaded(monkeypatch):
    monkeypatch.setattr(builtins, "loaded", [], raising=False)
    return builtins.loaded


def solve(problem, **settings):
    return ef.solve(problem, **{"schedule": ef.Harmonic(2, kappa=20), "engine": "sim"} | settings)


def test_only_agents_that_are_drawn_are_loaded(loaded):
    result = solve(ef.Problem.per_agent(own_mean, 0.0, agents=100_000), participation=10, steps=20)
    assert 200 <= len(loaded) == len(set(loaded)) <= 210  # one more cohort gives the verdict
    assert result.steps == 20
    assert result.staleness.tolist() == [200]


@pytest.mark.slow
@pytest.mark.parametrize("timing", [ef.Sync(), ef.Async(), ef.FixedDelay(3, "arrivals")])
def test_the_answer_is_the_whole_weighted_mean_whatever_the_speeds(timing):
    weights = np.arange(1.0, 21.0)
    problem = ef.Problem.per_agent(own_mean, 0.0, agents=20, weights=weights)
    engine = ef.Simulator(speeds=np.geomspace(100, 1, 20))
    result = solve(problem, participation=0.25, steps=2000, timing=timing, engine=engine)
    assert result.x == pytest.approx(np.average(np.arange(20), weights=weights), abs=0.2)


def test_agents_draw_samples_of_their_own():
    problem = ef.Problem(lambda x, rng: rng.normal() - x, 0.0)
    settings = {"agents": 1000, "participation": 100, "steps": 1, "schedule": ef.Constant(1)}
    means = [solve(problem, seed=seed, **settings).last_x for seed in range(30)]
    assert np.std(means) == pytest.approx(0.1, rel=0.35)


def test_a_checkpoint_holds_only_those_who_have_worked(tmp_path):
    problem = ef.Problem.per_agent(own_mean, 0.0, agents=5000)
    settings = {"participation": 3, "compressor": ef.Sign(), "out": tmp_path, "resume": True}
    solve(problem, steps=10, **settings)
    assert len(ef.open_run(tmp_path).checkpoint.agents) <= 30
    unbroken = solve(problem, steps=25, participation=3, compressor=ef.Sign())
    assert solve(problem, steps=25, **settings).x == unbroken.x


def test_a_count_past_the_limit_is_refused_at_once():
    with pytest.raises(ef.InputError, match="at most 1,000,000"):
        ef.Problem.per_agent(own_mean, 0.0, agents=10**9)


class Counted:
    """Notes each copy that is made of it."""

    def __init__(self, remembers):
        self.remembers, self.calls = remembers, np.zeros(1)

    def __setstate__(self, state):
        builtins.loaded.append(None)
        vars(self).update(state)

    def __call__(self, x, rng):
        self.calls += self.remembers
        return self.calls[0] + rng.normal() - x


def test_drawn_agents_share_an_oracle_that_keeps_no_state(loaded):
    settings = {"agents": 100_000, "participation": 10, "steps": 100}
    shared = solve(ef.Problem(Counted(remembers=False), 0.0), **settings)
    assert len(loaded) < 100
    apart = ef.Problem.per_agent(lambda agent: Counted(remembers=False), 0.0, agents=100_000)
    assert shared.x == solve(apart, **settings).x


def test_drawn_agents_keep_apart_an_oracle_with_state():
    problem = ef.Problem(Counted(remembers=True), 0.0)
    result = solve(problem, agents=100_000, participation=10, steps=100, schedule=ef.Constant(0.5))
    assert result.x == pytest.approx(1, abs=0.2)  # nearly every call is its copy's first


def test_an_agent_that_is_drawn_late_and_far_from_all_others_is_no_blow_up():
    means = [12] + [0] * 11
    oracles = [lambda x, rng, mean=mean: rng.normal(mean, 0.05, 3) - x for mean in means]
    settings = {"error_feedback": ef.EF21(0.5), "participation": 1, "schedule": None}
    result = solve(ef.Problem(oracles, np.zeros(3)), steps=1000, **settings)
    assert result.last_x == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_a_wrong_sign_is_a_blow_up_among_drawn_agents_too():
    problem = ef.Problem.per_agent(lambda i: lambda x, rng: rng.normal(x - i % 3), 0.0, agents=1000)
    with pytest.raises(ef.DivergenceError, match="check the signs"):
        solve(problem, participation=10, steps=3000, schedule=None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ray_efttsa.RunWarning")
@pytest.mark.parametrize(("agents", "arrives"), [(5000, False), (100, True)])
def test_buffers_that_are_hardly_ever_emptied_rule_out_convergence(agents, arrives):
    def make(agent):
        mean = np.array([0.0, 1.0, 0.0] if agent % 5 else [10.0, 0.0, 5.0])
        return lambda x, rng: rng.normal(mean, 0.1) - x

    problem = ef.Problem.per_agent(make, np.zeros(3), agents=agents)
    settings = {"compressor": ef.Sign(), "local_steps": 2, "schedule": None}
    result = solve(problem, participation=20, steps=400, **settings)
    assert result.converged == (abs(result.x - [2, 0.8, 1]).max() < 0.05) == arrives


def test_such_a_run_is_told_so_at_its_start():
    problem = ef.Problem(lambda x, rng: 1 - x, np.zeros(10))
    with pytest.warns(ef.RunWarning, match="drawn about 0.2 times, and error feedback needs 90"):
        solve(problem, agents=100, participation=2, steps=10, compressor=ef.TopK(1))
