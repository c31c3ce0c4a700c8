"""A resumed run is refused if any of its functions does something else, and only then."""
# ruff: noqa: NPY002

import builtins
import random
import threading

import numpy as np
import pytest

import ray_efttsa as ef
from ray_efttsa.monitors.fingerprints import samples_differ, sketch
from tests.runs.helpers import assert_same_answer, contents, small_problem, solve, stop_at

pytestmark = pytest.mark.filterwarnings("ignore:The oracle has state", "ignore:Agents draw")
PLAIN = {"agents": None, "compressor": None}


def assert_told_apart(folder, make, message, **settings):
    """`make(edited)` gives keywords for `solve`."""
    settings |= PLAIN | {"out": folder, "resume": True}
    solve(**settings | make(False))
    before = contents(folder)
    with pytest.raises(ef.InputError, match=message):
        solve(**settings | make(True) | {"steps": 1000})
    assert contents(folder) == before
    assert solve(**settings | make(False) | {"steps": 1000}).steps == 1000


class Undeclared:
    """Noise with a memory."""

    def __init__(self, mean):
        self.mean, self.noise = mean, 0.0

    def __call__(self, x, rng):
        self.noise = 0.9 * self.noise + rng.normal()
        return self.mean + self.noise - x


class Declared(Undeclared):
    def state_dict(self):
        return self.noise

    def load_state_dict(self, state):
        self.noise = state


def own_generator(mean):
    generator = np.random.default_rng()
    return lambda x, rng: mean + generator.normal() - x


ORACLES = {
    "penalty": lambda c: lambda x, rng: 1 + rng.normal() - (1 + 1e-3 * c) * x,
    "at the answer": lambda c: lambda x, rng: 100 + rng.normal() - x - c * (abs(x - 100) < 5),
    "beyond it": lambda c: lambda x, rng: 1 + rng.normal() - x - c * max(x - 3, 0),
    "below the start": lambda c: lambda x, rng: 1 + rng.normal() - x + c * max(-x - 2, 0),
    "late": lambda c: lambda x, rng, k: 1 + rng.normal() - x + c * (k > 150),
    "midway": lambda c: lambda x, rng, k: 1 + rng.normal() - x + c * (70 < k < 130),
    "numpy's generator": lambda c: lambda x, rng: 1 + 0.01 * c + np.random.normal() - x,
    "random's generator": lambda c: lambda x, rng: 1 + 0.01 * c + random.gauss() - x,
    "declared state": lambda c: Declared(1 + 0.01 * c),
    "undeclared state": lambda c: Undeclared(1 + 0.01 * c),
    "own generator": lambda c: own_generator(1 + 6 * c),
    "new generators": lambda c: lambda x, rng: 1 + 6 * c + np.random.default_rng().normal() - x,
    "narrow domain": lambda c: lambda x, rng: [1 + c + rng.normal() - x][int(abs(x) > 3.9)],
}


@pytest.mark.parametrize("name", ORACLES)
def test_an_edited_oracle_is_refused(tmp_path, name):
    def make(edited):
        return {"problem": ef.Problem(ORACLES[name](edited), 0.0)}

    assert_told_apart(tmp_path, make, "oracle gives other samples")


def test_a_stopped_run_is_compared_near_its_iterate_too(tmp_path):
    first, edited = (ef.Problem(ORACLES["at the answer"](c), 0.0) for c in (0, 1))
    solve(first, out=tmp_path, steps=1000, callback=stop_at(400), **PLAIN)
    with pytest.raises(ef.InputError, match="other samples"):
        solve(edited, out=tmp_path, steps=1000, resume=True, **PLAIN)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Declared, Undeclared])
@pytest.mark.parametrize("locked", [False, True])
@pytest.mark.parametrize("participation", [None, 2])
def test_an_edited_shard_is_refused_and_made_at_most_three_times(
    tmp_path, monkeypatch, kind, locked, participation
):
    monkeypatch.setattr(builtins, "made", [], raising=False)  # which no copy of `make` copies

    def problem(last):
        def make(agent):
            builtins.made.append(agent)
            oracle = kind(last if agent == 3 else np.random.normal())
            oracle.lock = locked and threading.Lock()
            return oracle

        return ef.Problem.per_agent(make, 0.0, agents=4)

    settings = PLAIN | {"schedule": None, "participation": participation}
    settings |= {"out": tmp_path, "resume": True, "checkpoint_every": 1e-9}
    for steps in 150, 300:
        builtins.made.clear()
        solve(problem(1.0), steps=steps, **settings)
        assert builtins.made.count(0) <= (3 if locked else 2 if participation else 1)
    with pytest.raises(ef.InputError, match="Agent 3's oracle"):
        solve(problem(1.5), steps=400, **settings)


@pytest.mark.parametrize(
    "projection",
    [
        lambda c: lambda x: x.clip(0, 3 - 2 * c),
        lambda c: lambda x: x.clip(-5 - c, 9),
        lambda c: lambda x: x / max(1, np.linalg.norm(x) / (20 + c)),
        lambda c: lambda x: x.clip(None, [9, 9, 9 + c]),
    ],
)
def test_an_edited_projection_is_refused(tmp_path, projection):
    def make(edited):
        return {"problem": small_problem(project_x=projection(edited))}

    assert_told_apart(tmp_path, make, "projections differ")


def test_a_bound_far_from_the_start_is_compared_at_the_saved_iterate(tmp_path):
    def make(edited):
        return {"problem": small_problem(1e6, project_x=lambda x: x.clip(None, 1e5 + edited * 1e3))}

    assert_told_apart(tmp_path, make, "projection of x gives other points")


def parts(c):
    """Classes whose names and attributes do not show an edit."""

    class Steps(ef.Schedule):
        def sizes(self, k):
            return 0.1 / (1 + c * (k > 100)), 0.1

    class Weights(ef.Schedule):
        def sizes(self, k):
            return 0.1, 0.1

        def weight(self, k):
            return k**c

    class Shrunk(ef.Compressor):
        def encode(self, vector, rng):
            return (vector / (1 + c)).tobytes()

        def decode(self, payload, size, dtype):
            return np.frombuffer(payload, dtype)

    class Smoothed(ef.Optimizer):
        def init(self, zeros, projected):
            return {"mean": zeros}

        def shape(self, direction, state, share=1.0):
            state["mean"] = state["mean"] / (2 + c) + direction
            return state["mean"]

    class Clipped(ef.AgentRule):
        def direction(self, sample, state, step):
            return sample.clip(-5 - c, 5 + c)

    class Robust(ef.ServerRule):
        def combine(self, messages, weights, state):
            return (np.mean if c else np.median)(messages, axis=0)

    return {
        "steps": {"schedule": Steps()},
        "weights": {"schedule": Weights()},
        "steps of y": {"schedule": {"x": ef.Constant(0.1), "y": Steps()}},
        "noise": {"schedule": ef.Dynamic(noise=lambda k: abs(2.0 + (k if c else -k) / 1e4))},
        "staleness": {"timing": ef.Async(rule=lambda s: (1 + s) ** -1 if c else (1 + s) / 4)},
        "compressor": {"compressor": {"y": Shrunk()}},
        "downlink": {"downlink": Shrunk()},
        "optimizer": {"optimizer": Smoothed()},
        "server optimizer": {"server_optimizer": Smoothed()},
        "agent rule": {"rules": [Clipped()]},
        "server rule": {"rules": [Robust()]},
        "participation": {"participation": 1.0 if c else 1},
    }


@pytest.mark.parametrize("name", parts(0))
def test_an_edited_setting_is_refused(tmp_path, name):
    setting = next(iter(parts(0)[name]))
    assert_told_apart(tmp_path, lambda edited: parts(edited)[name], f"other settings: .*{setting}")


def test_a_function_may_be_rewritten_and_renamed(tmp_path):
    def damping(staleness):
        return (staleness + 1.0) ** -1

    solve(out=tmp_path, timing=ef.Async(rule=lambda late: 1 / (1 + late)))
    assert solve(out=tmp_path, resume=True, steps=210, timing=ef.Async(rule=damping)).steps == 210


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_another_machines_rounding_is_no_edit(tmp_path, dtype):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 5)).astype(np.float32)
    labels = 1000 * rows.sum(axis=1)

    def keywords(order):
        a, b = rows[order], labels[order]
        problem = ef.Problem(
            lambda x, rng: a.T @ (b - a @ x.astype(np.float32)) / 400,  # pure rounding at the root
            np.zeros(5, dtype),
            project_x=lambda x: x / max(1, np.linalg.norm(x[order[order < 5]]) / 1e4),
        )
        return {"problem": problem, "schedule": ef.Constant(400 / np.square(a, dtype=float).sum())}

    solve(out=tmp_path, **PLAIN | keywords(np.arange(400)))
    shuffled = keywords(rng.permutation(400))
    assert solve(out=tmp_path, resume=True, steps=210, **PLAIN | shuffled).steps == 210


def test_a_chance_that_the_first_audit_missed_is_no_edit(tmp_path, monkeypatch):
    def oracle(x, rng):
        return next(builtins.coins) - x

    monkeypatch.setattr(builtins, "coins", iter([0] * 1000), raising=False)
    solve(ef.Problem(oracle, 0.0), out=tmp_path, steps=20, agents=1)
    builtins.coins = iter([1] * 5 + np.random.default_rng(0).integers(2, size=5000).tolist())
    assert solve(ef.Problem(oracle, 0.0), out=tmp_path, steps=40, agents=1, resume=True).steps == 40


@pytest.mark.parametrize("memory", [0, 0.9, 0.99])
@pytest.mark.parametrize("count", [16, 128])
def test_undeclared_noise_is_not_taken_for_an_edit(memory, count):
    rng, unit = np.random.default_rng(0), sketch([1.0])

    def samples():
        noise = [rng.standard_t(3)]
        for innovation in rng.standard_t(3, 3 * count - 1):
            noise.append(memory * noise[-1] + innovation)
        found = np.reshape(noise, (count, 3, 1, 1)) * unit
        found[..., 0] = abs(found[..., 0])
        return found

    assert not any(samples_differ(samples(), samples(), float) for _ in range(300))


def test_global_generators_resume_exactly_and_the_callers_are_left_alone(tmp_path):
    problem = ef.Problem(
        lambda x, y, rng: (y - x + random.gauss(), 1 + np.random.normal() - y),
        0.0,
        0.0,
        project_x=lambda x: x.clip(-9, 9),
    )
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    solve(problem, out=tmp_path, callback=stop_at(70), schedule=None)
    resumed = solve(problem, out=tmp_path, resume=True, schedule=None)
    assert_same_answer(resumed, solve(problem, schedule=None))
    assert before == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
    )
