"""Every rule keeps the root of the mean on unlike shards, and resumes exactly, with any timing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ray_efttsa as ef
from benchmarks.unequal_agents import SPEEDS, root, shards, squared_error
from ray_efttsa.core.trace import Event
from tests.core.by_hand import HandRun

WEIGHTS = [1, 4, 2, 3]
TOP = ef.TopK(k=2)
METHODS = {
    "momentum": {"optimizer": ef.Momentum(0.5)},
    "server momentum": {"server_optimizer": ef.Momentum(0.5, nesterov=True)},
    "adam": {"optimizer": ef.Adam(0.5)},
    "compressed adam": {"optimizer": ef.Adam(0.5), "compressor": TOP},
    "server adam": {"server_optimizer": ef.Adam(0.5)},
    "ef21": {"error_feedback": ef.EF21(0.5), "compressor": TOP},
    "storm": {"variance_reduction": ef.STORM()},
    "powersgd": {"compressor": ef.PowerSGD(1)},
    "participation": {"participation": 2},
    "downlink": {"compressor": TOP, "downlink": ef.TopK(4)},
}
TIMINGS = {
    "barrier": {},
    "local steps": {"local_steps": 4},
    "delay": {"timing": ef.FixedDelay(2)},
    "unequal speeds": {"timing": ef.Async(), "engine": ef.Simulator(speeds=SPEEDS, jitter=0.3)},
}


@pytest.mark.slow
@pytest.mark.parametrize("timing", TIMINGS)
@pytest.mark.parametrize("method", METHODS)
def test_the_root_is_that_of_the_weighted_mean(method, timing):
    chosen = {"engine": "sim"} | METHODS[method] | TIMINGS[timing]
    problem = shards(noise=0.1, weights=WEIGHTS)
    result = ef.solve(problem, steps=1500, schedule=ef.Harmonic(8, kappa=200), **chosen)
    unweighted = np.square(root() - root(weights=WEIGHTS)).sum()
    assert squared_error(result, root(weights=WEIGHTS)) < unweighted / 30


@pytest.mark.slow
@pytest.mark.parametrize("timing", TIMINGS)
@pytest.mark.parametrize("method", METHODS)
def test_the_default_schedule_finds_that_root_too(method, timing):
    chosen = {"engine": "sim"} | METHODS[method] | TIMINGS[timing]
    result = ef.solve(shards(noise=0.1, weights=WEIGHTS), steps=2500, **chosen)
    unweighted = np.square(root() - root(weights=WEIGHTS)).sum()
    assert squared_error(result, root(weights=WEIGHTS)) < unweighted / 30


@pytest.mark.slow
@settings(max_examples=120)
@given(
    st.lists(st.sampled_from(list(METHODS.values())), min_size=1, max_size=3),
    st.sampled_from(
        [ef.Sync(), ef.FixedDelay(1), ef.FixedDelay(3, "arrivals"), ef.Async(), ef.Async(2, 2)]
    ),
    st.integers(1, 3),
    st.integers(0, 12),
)
def test_any_combination_resumes_exactly(methods, timing, local_steps, delay):
    chosen = {name: value for method in methods for name, value in method.items()}
    if "participation" in chosen:
        chosen.pop("downlink", None)
    chosen |= {"steps": 30, "timing": timing, "local_steps": local_steps}
    chosen["schedule"] = ef.Constant(0.01)
    run = HandRun(shards(noise=1), **chosen)
    for _ in range(delay):
        run.deliver()
    run.coordinator.request(Event.CHECKPOINT)
    while not run.coordinator.checkpoint:
        run.deliver()
    resumed = HandRun(shards(noise=1), run.coordinator.checkpoint, **chosen)
    assert resumed.finish().tobytes() == run.finish().tobytes()


@pytest.mark.parametrize("inside", [{"local_steps": 4}, {"compressor": ef.Sign()}])
@pytest.mark.parametrize(
    ("means", "weights", "participation"),
    [([101, 0, 0], [1, 60, 40], None), ([12] + [0] * 11, None, 2)],
)
def test_adam_in_the_agents_hears_one_that_is_far_from_all_others(
    means, weights, participation, inside
):
    oracles = [lambda x, rng, mean=mean: rng.normal(mean, 0.05) - x for mean in means]
    result = ef.solve(
        ef.Problem(oracles, 0.0, weights=weights),
        steps=3000,
        schedule=ef.Harmonic(40, kappa=400),
        optimizer=ef.Adam(0.5),
        participation=participation,
        engine="sim",
        **inside,
    )
    assert result.x == pytest.approx(1, abs=0.15)


def test_adam_keeps_the_root_on_a_constraint_that_is_no_box():
    scales, target = np.array([1.0, 100.0]), np.array([2.0, 1.0])
    problem = ef.Problem(
        lambda x, rng: scales * (target - x), np.zeros(2), project_x=lambda x: x - x.mean()
    )
    result = ef.solve(
        problem, steps=2000, optimizer=ef.Adam(), schedule=ef.Harmonic(5, kappa=50), engine="sim"
    )
    assert result.last_x == pytest.approx([-98 / 101, 98 / 101], abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adam"}, "optimizer must be an Optimizer"),
        ({"optimizer": {"w": ef.Adam()}}, "Choose from: x, y"),
        ({"schedule": {"x": ef.Constant(1)}}, "none for 'y'"),
        ({"schedule": {"x": ef.AutoSteps(), "y": ef.Constant(1)}}, "all variables together"),
        ({"error_feedback": "ef21"}, r"True, False or EF21\(\)"),
        ({"variance_reduction": True}, r"STORM\(\)"),
        ({"participation": 5}, "at most 4"),
        ({"participation": 1.5}, "share up to 1"),
        ({"participation": 0.0}, "positive"),
        ({"participation": 2, "downlink": TOP}, "nearly everything"),
        ({"downlink": "topk"}, "downlink"),
        ({"rules": ef.STORM()}, "must be a list"),
    ],
)
def test_what_has_no_meaning_is_refused_with_the_reason(settings, message):
    with pytest.raises(ef.InputError, match=message):
        ef.solve(shards(noise=0), engine="sim", **settings)


def test_a_learning_rate_given_to_adam_is_not_taken_for_its_beta():
    with pytest.raises(ef.InputError, match=r"schedule=Constant\(0.001\)"):
        ef.Adam(1e-3)
