"""What the default schedule chooses, what that costs, and how it recovers."""

from contextlib import suppress

import numpy as np
import pytest

import ray_efttsa as ef


@pytest.fixture(params=[4, 210], ids=["jacobian", "scales"])
def size(request):
    return request.param


def coupled(size, units=(1, 1, 1, 1), shards=0):
    """The root is x = y = 1, in these units of f, g, x and y."""
    f_unit, g_unit, x_unit, y_unit = units

    def oracle(x, y, rng):
        x, y, noise = x / x_unit, y / y_unit, rng.standard_normal((2, size))
        return f_unit * (1 - (x + y) / 2 + noise[0]), g_unit * (x - y + noise[1])

    return ef.Problem([oracle] * shards or oracle, np.zeros(size), np.zeros(size))


def solve(problem, **settings):
    return ef.solve(problem, **{"steps": 1000, "engine": "sim"} | settings)


def distance(x):
    return np.sqrt(np.mean((x - 1) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "units", [(1e3, 1e-3, 1e-3, 1e3), (1e-3, 1e3, 1e3, 1e-3), (1e-3, 1e-3, 1e3, 1e3)]
)
def test_the_units_of_a_variable_do_not_matter(units, size):
    plain, scaled = solve(coupled(size)), solve(coupled(size, units))
    assert distance(scaled.x / units[2]) == pytest.approx(distance(plain.x), rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("coupling", [0, 0.3])
def test_the_units_of_each_entry_and_equation_do_not_matter(coupling, size):
    def error(equations, entries):
        def oracle(x, rng):
            gap = 1 - x / entries
            pull = gap + coupling * (np.roll(gap, 1) + np.roll(gap, -1))
            return equations * (pull + rng.standard_normal(x.size))

        return distance(solve(ef.Problem(oracle, np.zeros(5 * size))).x / entries) ** 2

    factors = 10 ** np.random.default_rng(0).uniform(-3, 3, (2, 5 * size))
    assert error(*factors) < 2 * error(1.0, 1.0)


def test_the_error_nears_the_floor_and_the_description_is_true():
    result = solve(coupled(500), steps=2000)
    assert 0.9 < distance(result.x) / np.sqrt(1.25 / 8000) < 1.3  # A⁻¹ΣA⁻ᵀ has 1.25 for x
    chosen = result.schedule
    assert chosen["alpha"] == pytest.approx(result.history["step_size/alpha"][-1], rel=0.15)
    assert (chosen["basis"], chosen["back_offs"], chosen["delay"]) == ("scales", 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "share"), [(1, 0.25), (50, 0.25), (150, 0.5), (250, 0.5)])
def test_probes_keep_to_their_share_even_if_x_never_settles(size, share):
    def oracle(x, y, rng):
        return 1 + 0.1 * rng.standard_normal(size), x - y

    problem = ef.Problem(oracle, np.zeros(size), np.zeros(size))
    assert solve(problem, steps=150, agents=2).probe_calls <= 2 * 150
    result = solve(problem, steps=10_000, agents=2)
    assert result.schedule["surveys"] >= 5
    assert result.probe_calls < share * 20_000


@pytest.mark.parametrize("start", [0.01, -0.01])
def test_a_saddle_repels(start):
    """The gradient flow of (u² − 1)²/4 + w²/2, in turned coordinates."""
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])

    def oracle(x, rng):
        u, w = turn @ x
        return [u - u**3, -w] @ turn + 1e-3 * rng.standard_normal(2)

    result = solve(ef.Problem(oracle, [start, 0.0] @ turn))
    assert turn @ result.x == pytest.approx([np.sign(start), 0], abs=0.01)


def test_a_maximum_of_the_outer_problem_repels():
    def oracle(x, y, rng):
        return y - y**3, x - y + 1e-3 * rng.standard_normal()

    assert solve(ef.Problem(oracle, 0.02, 0.02)).x == pytest.approx(1, abs=0.01)


def test_x_may_be_the_fast_variable():
    """y alone is unstable, but not once x has followed it."""

    def oracle(x, y, rng):
        return y - x + 0.1 * rng.standard_normal(), 1 + y - 2 * x

    assert solve(ef.Problem(oracle, 0.0, 0.0)).x == pytest.approx(1, abs=0.02)


def test_the_root_on_a_ball_is_that_of_the_problem_and_not_of_the_preconditioner(size):
    curvatures, root = np.geomspace(0.1, 10, 2 * size), np.full(2 * size, (2 * size) ** -0.5)

    def oracle(x, rng):
        return root + curvatures * (root - x) + 0.1 * root * rng.standard_normal(x.size)

    problem = ef.Problem(oracle, 0 * root, project_x=lambda x: x / max(np.linalg.norm(x), 1))
    assert np.linalg.norm(solve(problem).x - root) < 0.01


def test_redundant_features_in_raw_units():
    spreads, truth = np.array([1e3, 1, 1e-2]), np.array([1e-3, 2, 50])

    def oracle(x, rng):
        first = rng.integers(2, size=(8, 1))
        rows = np.c_[spreads * (3 + rng.standard_normal((8, 3))), first, 1 - first, np.ones(8)]
        return (rows[:, :3] @ truth + 0.1 * rng.standard_normal(8) - rows @ x) @ rows

    assert solve(ef.Problem(oracle, np.zeros(6))).x[:3] == pytest.approx(truth, rel=0.01)


def test_three_time_scales(size):
    def oracle(z, rng):
        noise = rng.standard_normal((3, size))
        return {
            "slow": 1 - z["middle"] / 100 + noise[0],
            "middle": 100 * z["fast"] - z["middle"] + noise[1],
            "fast": 1e-3 * (z["slow"] - z["fast"] + noise[2]),
        }

    start = dict.fromkeys(["slow", "middle", "fast"], np.zeros(size))
    assert distance(solve(ef.Problem.from_variables(oracle, start), steps=2000).x) < 0.03


@pytest.mark.slow
def test_a_rare_event_is_not_undone():
    problem = ef.Problem(lambda x, rng: float(rng.random() < 1e-3) - x, 0.0)
    answers = [solve(problem, steps=5000, seed=seed).x for seed in range(4)]
    assert np.mean(answers) == pytest.approx(1e-3, rel=0.35)


def test_the_steps_hold_while_x_travels(size):
    rates = np.geomspace(2e-3, 1, 2 * size)

    def oracle(x, rng):
        return rates * (1 - x + 0.1 * rng.standard_normal(x.size))

    assert distance(solve(ef.Problem(oracle, np.full(2 * size, -9.0)), steps=8000).x) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"timing": ef.FixedDelay(30)},
        {"timing": ef.FixedDelay(3), "local_steps": 8},
        {"timing": ef.Async(batch=4)},
        {"compressor": ef.RandK(fraction=0.05), "local_steps": 4, "timing": ef.Async()},
    ],
)
def test_delay_and_compression_are_allowed_for(settings, size):
    result = solve(coupled(size), steps=3000, **settings)
    assert result.schedule["back_offs"] == 0
    assert distance(result.x) < 0.04


@pytest.mark.slow
def test_the_staleness_is_observed(size):
    def run(speeds, shards):
        engine = ef.Simulator(speeds=speeds)
        return solve(coupled(size, shards=shards), timing=ef.Async(), engine=engine)

    even, uneven, boosted = run([1] * 4, 0), run([30, 1, 1, 1], 0), run([30, 1, 1, 1], 4)
    assert even.schedule["delay"] == pytest.approx(3.5 / 4 - 0.5, abs=0.02)
    # Of 33 arrivals, 3 are 32 versions late and one is 3 late.
    assert uneven.schedule["delay"] == pytest.approx((np.sqrt(3081 / 33) + 0.5) / 4 - 0.5, rel=0.1)
    assert boosted.schedule["delay"] > 1.5 * uneven.schedule["delay"]
    assert max(distance(one.x) for one in (even, uneven, boosted)) < 0.1


def stiffening(size, factor):
    """From step 600 on, the same root pulls `factor` times as hard."""

    def oracle(x, rng, k):
        return (factor if k >= 600 else 1) * (1 - x + rng.standard_normal(x.size))

    return ef.Problem(oracle, np.full(2 * size, -100.0))


@pytest.mark.parametrize("factor", [300, 1e5])
def test_a_blow_up_goes_back_to_the_last_good_point(factor, size):
    class Restarts(ef.Monitor):
        def restart(self, run):
            return ef.Notify(f"at a distance below 0.5: {distance(run.iterate) < 0.5}")

    with pytest.warns(ef.RunWarning, match="below 0.5: True"):
        result = solve(stiffening(size, factor), steps=2000, monitors=[Restarts()])
    assert result.schedule["back_offs"] >= 1
    assert distance(result.x) < 0.05


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_problem_without_a_stable_root_is_not_called_solved(size):
    with suppress(ef.DivergenceError):
        assert not solve(ef.Problem(lambda x, rng: x**3 + 1, np.ones(2 * size))).converged


@pytest.mark.slow
@pytest.mark.parametrize("stop", [10, 300, 610, 700])
def test_a_resumed_run_has_the_same_bits(stop, size, tmp_path):
    problem = stiffening(size, 300)
    stopped = solve(problem, out=tmp_path, record_every=10, callback=lambda now: now.steps >= stop)
    assert stopped.steps < stop + 50
    resumed, whole = solve(problem, out=tmp_path, resume=True, record_every=10), solve(problem)
    assert whole.schedule["back_offs"] and distance(whole.x) < 0.1
    np.testing.assert_array_equal(resumed.x, whole.x)
    assert resumed.schedule == whole.schedule


@pytest.mark.slow
@pytest.mark.parametrize("first", [590, 700])  # a run that ends amid one backs off sooner
def test_a_run_extended_across_a_blow_up_has_the_same_bits(first, size, tmp_path):
    problem = stiffening(size, 300)
    solve(problem, steps=first, out=tmp_path)
    extended = solve(problem, steps=1000, out=tmp_path, resume=True)
    assert extended.schedule["back_offs"]
    assert np.array_equal(extended.x, solve(problem, steps=1000).x)


@pytest.mark.parametrize("seed", [0, 2])
def test_a_rare_payoff_is_no_divergence(seed):
    problem = ef.Problem(lambda x, rng: 1e3 * (rng.random() < 1e-3) + 0.01 * rng.normal() - x, 0.0)
    assert 0.3 < ef.solve(problem, steps=4000, seed=seed, engine="sim").x < 3
