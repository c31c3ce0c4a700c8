"""The rules for noise that varies in time, and the noise-weighted clock."""

import numpy as np
import pytest

import ray_efttsa as ef
from benchmarks import noise_schedules as study
from benchmarks import unequal_agents
from ray_efttsa.core.trace import Event
from tests.core.by_hand import HandRun

ESTIMATING = [ef.AdaGradNorm(ratio=2), ef.MomentEstimation(ratio=2), ef.NoiseClock(3, 6, 20)]
LEVELS = np.linspace(3, 0, 60)


def pair(x, y, rng):
    return y - x + rng.normal(size=3), 1 - y + rng.normal(size=3)


PAIR = ef.Problem(pair, np.zeros(3), np.zeros(3))


def moving_root(squares):
    value = 1.0
    for count, square in enumerate(squares, 1):
        value += max(2 * 60 ** (-2 / 3), 1 / count) * (square - value)
    return value**0.5


@pytest.mark.parametrize(
    ("kind", "options", "formula"),
    [
        (ef.Agnostic, {}, lambda k, _: 60**-0.5),
        (ef.WorstCase, {"radius": 2, "noise": 3}, lambda k, _: 2 / (3 * 60**0.5)),
        (ef.Adaptive, {"radius": 2, "noise": LEVELS}, lambda k, _: 2 / np.linalg.norm(LEVELS)),
        (ef.Dynamic, {"noise": LEVELS}, lambda k, _: 1 / (LEVELS[k] * 60**0.5 + 1e-300)),
        (ef.AdaGradNorm, {"radius": 2}, lambda k, past: 2 / (2 * sum(past) + 1e-300) ** 0.5),
        (ef.MomentEstimation, {}, lambda k, past: 1 / (moving_root(past) * 60**0.5 + 2 * 1.5)),
    ],
)
def test_each_rule_is_its_formula(kind, options, formula):
    def sample(x, k):
        return 1 - x + np.sin(k * k)

    x, squares, points, weights = 4.0, [], [], []
    for k in range(60):
        size = min(formula(k, squares), 1 / 1.5)
        points.append(x)
        weights.append(1 if kind is ef.AdaGradNorm else size)
        squares.append(sample(x, k) ** 2)
        x += size * sample(x, k)
    problem = ef.Problem(lambda x, rng, k: sample(x, k), 4.0)
    schedule = kind(smoothness=1.5, **options)
    result = ef.solve(problem, steps=60, agents=2, schedule=schedule, engine="sim")
    assert (result.last_x, result.x) == pytest.approx((x, np.average(points, weights=weights)))


@pytest.mark.parametrize(
    ("schedule", "exact"),
    [
        (ef.WorstCase(), 1.68681e-3),
        (ef.Adaptive(noise=study.mountain(1024)), 9.9073e-4),
        (ef.Dynamic(noise=study.mountain(1024)), 5.562e-4),
    ],
)
def test_expected_errors_on_the_mountain(schedule, exact):
    """The answer is linear in the start and in each noise, so one row follows each of them."""
    level = study.mountain(1024)

    def oracle(x, rng, k):
        f = -study.CURVATURES * x
        f[k + 1] += level(k) / 10**0.5
        return f

    start = np.zeros((1025, 10))
    start[0] = 10**-0.5
    x = ef.solve(ef.Problem(oracle, start), steps=1024, agents=1, schedule=schedule, engine="sim").x
    assert np.sum(study.CURVATURES * x**2) / 2 == pytest.approx(exact, rel=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("name", study.EXPONENTS)
def test_exponents_on_the_mountain(name):
    short, long = (study.rule_error(name, steps, copies=200) for steps in (2**10, 2**14))
    assert np.log2(long / short) / 4 == pytest.approx(study.EXPONENTS[name], abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("variant", study.VARIANTS)
def test_the_clock_gains_on_a_mountain_and_costs_little_under_steady_noise(variant):
    settings = study.VARIANTS[variant]
    assert study.clock_ratio(study.mountain(2**14), 2**14, 64, **settings) < 0.1
    assert study.clock_ratio(lambda k: 1.0, 1024, 64, **settings) < 1.1


@pytest.mark.parametrize("schedule", [*ESTIMATING, ef.Dynamic(noise=0), ef.Adaptive(noise=0)])
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_no_noise_at_all_is_no_trouble(schedule, start):
    problem = ef.Problem(lambda x, rng: 1 - x, start)
    result = ef.solve(problem, steps=1500, agents=1, schedule=schedule, engine="sim")
    assert (result.x, result.last_x) == pytest.approx((1, 1), abs=0.01)


def test_the_clock_gives_a_loud_shard_the_same_steps_as_a_quiet_one():
    def shard(root, noise):
        return lambda x, rng: root - x + noise * rng.standard_normal(x.size)

    problem = ef.Problem([shard(1, 0.01), shard(-1, 1)], np.zeros(400))
    sizes = []
    run = HandRun(problem, steps=4000, schedule=ESTIMATING[-1], timing=ef.Async(), local_steps=16)
    while run.state.step < 2000:
        run.deliver()
        sizes.append(run.state.schedule.sizes(run.state.step)[0] * (run.state.step + 20))
    assert np.mean(sizes[-100::2]) == pytest.approx(np.mean(sizes[-99::2]), rel=0.01)


@pytest.mark.parametrize("schedule", ESTIMATING)
@pytest.mark.parametrize("timing", [ef.Sync(), ef.FixedDelay(3, "arrivals")])
def test_a_resumed_run_has_the_same_bits(schedule, timing):
    problem = unequal_agents.shards(noise=1)
    settings = {"steps": 80, "schedule": schedule, "timing": timing}
    run = HandRun(problem, **settings)
    while run.state.step < 50:
        run.deliver()
    run.coordinator.request(Event.CHECKPOINT)
    path = run.finish()
    assert np.array_equal(
        HandRun(problem, run.coordinator.checkpoint, **settings).finish()[-1], path[-1]
    )


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [*ESTIMATING, ef.Dynamic(noise=study.mountain(100))])
def test_ray_gives_the_bits_of_the_simulator(schedule):
    on_ray, simulated = (
        ef.solve(PAIR, steps=100, agents=2, local_steps=2, schedule=schedule, engine=engine)
        for engine in ("ray", "sim")
    )
    assert on_ray.x.tobytes() == simulated.x.tobytes()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ef.Agnostic(smoothness=0), "smoothness"),
        (lambda: ef.MomentEstimation(radius=-1), "radius"),
        (lambda: ef.WorstCase(noise=np.nan), "noise"),
        (lambda: ef.Adaptive(noise="loud"), "noise"),
        (lambda: ef.Dynamic(noise=[1, 2]), "2 entries for 10 steps"),
        (lambda: ef.Dynamic(noise=lambda k: 3 - k), r"noise\(4\)"),
    ],
)
def test_bad_constants_are_refused(make, words):
    with pytest.raises(ef.InputError, match=words):
        ef.solve(PAIR, steps=10, schedule=make(), engine="sim")
