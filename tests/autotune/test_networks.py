"""The default schedule under Adam, and for oracles that look like networks."""

import numpy as np
import pytest

import ray_efttsa as ef
from ray_efttsa.autotune.networks import looks_like_layers
from ray_efttsa.core.variables import Declared, Role

A = np.array([[1.0, 0.4, 0.2], [-0.4, 0.5, 0.0], [0.3, 0.1, 0.8]])
ROOT = np.array([3.0, -2.0, 1.0])


def unlike_shards(unit=1.0):
    def oracle(slope, shift):
        def sample(x, y, rng):
            h = slope * A @ (ROOT - np.r_[x, y] / unit) + shift + 0.3 * rng.normal(size=3)
            return h[:2], h[2:]

        return sample

    return ef.Problem([oracle(0.5, 2.0), oracle(1.5, -2.0)], np.zeros(2), np.zeros(1))


def error(result):
    return np.linalg.norm(np.r_[result.x, result.y] - ROOT)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"compressor": ef.TopK(fraction=0.5)},
        {"local_steps": 8},
        {"timing": ef.FixedDelay(20)},
        {"timing": ef.Async()},
        {"optimizer": {"x": ef.Adam()}},
        {"optimizer": None, "server_optimizer": ef.Adam(), "local_steps": 4},
    ],
    ids=str,
)
def test_adam_finds_the_root_of_unlike_shards_ever_more_closely(settings):
    settings = {"optimizer": ef.Adam(), "engine": "sim", **settings}
    short, long = (error(ef.solve(unlike_shards(), steps=n, **settings)) for n in (100, 3000))
    assert long < min(0.04, short / 2)


def test_the_steps_follow_the_units_of_the_problem():
    solve = {"steps": 1000, "optimizer": ef.Adam(), "engine": "sim"}
    for unit in 1e-6, 1e6:
        assert ef.solve(unlike_shards(unit), **solve).x / unit == pytest.approx(ROOT[:2], abs=0.06)


def regression(fails_at=None):
    """sin(2a)·b by a tanh network, with gradients by hand."""

    def forward(w, inputs):
        hidden = np.tanh(inputs @ w["W1"] + w["b1"])
        return hidden, hidden @ w["W2"] - np.sin(2 * inputs[:, :1]) * inputs[:, 1:]

    def gradient(w, rng, k):
        inputs = rng.uniform(-2, 2, (32, 2))
        hidden, miss = forward(w, inputs)
        back = miss @ w["W2"].T * (1 - hidden**2)
        if k == fails_at and not failed:
            failed.append(k)
            miss = miss * np.nan
        return {"W1": inputs.T @ back, "b1": back.sum(0), "W2": hidden.T @ miss}

    failed, rng = [], np.random.default_rng(0)
    start = {"W1": rng.normal(size=(2, 32)), "b1": rng.normal(size=32)}
    start["W2"] = rng.normal(size=(32, 1)) / 6
    test = rng.uniform(-2, 2, (500, 2))
    metrics = lambda w, _: {"loss": np.mean(forward(w, test)[1] ** 2)}  # noqa: E731
    return ef.Problem.from_gradients(gradient, start, metrics=metrics)


def test_a_hand_written_network_does_as_well_as_the_best_of_three_rates():
    solve = {"steps": 1500, "agents": 1, "engine": "sim", "record_every": 1500}
    result = ef.solve(regression(), **solve)
    by_hand = [
        ef.solve(
            regression(), optimizer=ef.Adam(), schedule=ef.Constant(rate), averaging=False, **solve
        )
        for rate in (1e-3, 1e-2, 1e-1)
    ]
    assert result.metrics["loss"] < min(one.metrics["loss"] for one in by_hand)
    assert result.schedule["networks"] == ["x"]
    assert result.probe_calls - by_hand[0].probe_calls < 0.02 * 1500
    assert result.interval is None


def test_a_blow_up_is_rolled_back_with_smaller_steps():
    calm, failed = (
        ef.solve(regression(at), steps=600, agents=1, engine="sim") for at in (None, 100)
    )
    assert failed.schedule["peak/x"] == calm.schedule["peak/x"] / 4
    assert failed.metrics["loss"] < failed.history["metrics/loss"][0] / 4


@pytest.mark.parametrize(
    ("problem", "settings"),
    [(regression, {}), (unlike_shards, {"optimizer": ef.Adam(), "local_steps": 2})],
)
def test_an_extended_run_has_the_bits_of_an_unbroken_one(tmp_path, problem, settings):
    settings = {"engine": "sim", **settings}
    ef.solve(problem(), steps=50, out=tmp_path, **settings)
    extended = ef.solve(problem(), steps=150, out=tmp_path, resume=True, **settings)
    np.testing.assert_equal(extended.x, ef.solve(problem(), steps=150, **settings).x)


def test_statistics_keep_their_own_step_under_a_hand_set_schedule():
    def oracle(z, rng):
        return {"x": 1 - z["x"], "statistics": 5 - z["statistics"]}

    start = {"x": 0.0, "statistics": Declared(0.0, Role.STATISTICS)}
    problem = ef.Problem.from_variables(oracle, start)
    last = ef.solve(problem, steps=20, schedule=ef.Constant(1e-3), engine="sim").last_variables
    assert last == pytest.approx({"x": 1 - 0.999**20, "statistics": 5 * (1 - 0.9**20)})


@pytest.mark.parametrize(
    ("shapes", "drawn", "expected"),
    [
        ([(16, 8), (16,), (3, 16), (3,)], True, True),
        ([(8, 16), (16,), (16,), ()], True, True),
        ([(4, 1, 3, 3), (10, 36)], True, True),
        ([(10, 64), (10,)], True, False),
        ([(16, 8), (3, 16)], False, False),
        ([(2, 2), (2, 2)], True, False),
    ],
)
def test_layers_are_told_from_linear_models(shapes, drawn, expected):
    rng = np.random.default_rng(0)
    assert looks_like_layers([drawn * rng.normal(size=shape) for shape in shapes]) == expected


def saturating(radius, correlation):
    """A network whose sample changes by 0.8 of its size at `radius`, and never by over 0.95."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 64, 64))
    start = {"W1": first + correlation * np.outer(first[0], first[1]), "W2": second}
    start["W2"] = start["W2"] + correlation * np.outer(second[0], second[1])

    def oracle(w, rng):
        gaps = {name: (w[name] - start[name]) / radius for name in w}
        return {name: 1 - 0.95 * np.tanh(np.arctanh(0.8 / 0.95) * gaps[name]) for name in w}

    return ef.solve(ef.Problem(oracle, start), steps=1, agents=1, engine="sim").schedule["peak/x"]


@pytest.mark.parametrize("radius", [1e-7, 1e-5, 1e-3, 0.1])
def test_a_trained_network_gets_its_radius_however_soon_the_change_levels_off(radius):
    assert saturating(radius, correlation=0.5) == pytest.approx(radius, rel=0.4)


@pytest.mark.parametrize("radius", [1e-5, 1e-3])
def test_an_untrained_network_gets_steps_between_its_radius_and_the_size_of_its_weights(radius):
    assert saturating(radius, correlation=0) == pytest.approx((radius / 4) ** 0.5, rel=0.25)
