"""Flax and Equinox models, with their state."""

import os
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

pytest.importorskip("jax")
import jax
import jax.numpy as jnp
from safetensors.numpy import load_file

import ray_efttsa as ef
from ray_efttsa.core.errors import InputError
from ray_efttsa.problems import autodiff
from tests.problems.autodiff.by_hand import sample

INPUTS = np.random.default_rng(0).normal(2, 3, (256, 3)).astype(np.float32)


def miss(outputs, inputs):
    return jnp.mean((outputs[:, 0] - inputs[:, 0]) ** 2)


def equinox_model(mode):
    eqx = pytest.importorskip("equinox")
    first, second = jax.random.split(jax.random.key(0))
    layers = eqx.nn.BatchNorm(3, "rows", mode=mode), eqx.nn.Linear(3, 8, key=first)
    layers += eqx.nn.Lambda(jax.nn.relu), eqx.nn.Dropout(0.0), eqx.nn.Linear(8, 1, key=second)

    def loss(x, rows):
        outputs, state = jax.vmap(x[0], (0, None), (0, None), "rows")(rows, x[1])
        return miss(outputs, rows), state

    start = eqx.nn.make_with_state(eqx.nn.Sequential)(layers)
    return start, loss, lambda x: loss(eqx.nn.inference_mode(x), INPUTS)[0], "0.layers.1.weight"


def linen_model():
    nn = pytest.importorskip("flax.linen")

    class Network(nn.Module):
        @nn.compact
        def __call__(self, rows, training):
            return nn.Dense(1)(nn.relu(nn.Dense(8)(nn.BatchNorm(not training)(rows))))

    def loss(variables, rows):
        outputs, state = Network().apply(variables, rows, True, mutable="batch_stats")
        return miss(outputs, rows), state

    start = Network().init(jax.random.key(0), INPUTS, False)
    return (
        start,
        loss,
        lambda x: miss(Network().apply(x, INPUTS, False), INPUTS),
        "params.Dense_1.kernel",
    )


def nnx_model():
    nnx = pytest.importorskip("flax.nnx")
    rngs = nnx.Rngs(0)
    layers = nnx.BatchNorm(3, rngs=rngs), nnx.Linear(3, 8, rngs=rngs), nnx.relu
    model = nnx.Sequential(*layers, nnx.Dropout(0.01, rngs=rngs), nnx.Linear(8, 1, rngs=rngs))

    def tested(model):
        model.eval()
        return miss(model(INPUTS), INPUTS)

    return model, lambda model, rows: miss(model(rows), rows), tested, "layers.1.kernel"


MODELS = {
    "equinox": lambda: equinox_model("batch"),
    "equinox-ema": lambda: equinox_model("ema"),
    "linen": linen_model,
    "nnx": nnx_model,
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_comes_back_trained_with_the_statistics_of_its_data(tmp_path, kind):
    start, loss, tested, weight = MODELS[kind]()
    problem = autodiff.minimize(loss, start, data=autodiff.Rows(INPUTS, batch=128))
    assert problem.variables["x"].size == 6 + 32 + 9
    result = ef.solve(problem, steps=300, agents=1, engine="sim", out=tmp_path)
    statistics = np.load(tmp_path / "answer.npz")["z"][-6:]
    assert statistics == pytest.approx([*INPUTS.mean(0), *INPUTS.var(0)], rel=0.05)
    assert jax.tree.structure(result.x) == jax.tree.structure(start)
    assert tested(result.x) < 0.02 * INPUTS[:, 0].var()
    assert load_file(tmp_path / "x.safetensors")[weight].size == 24


@pytest.mark.slow
def test_models_give_the_same_samples_in_a_process_that_leaves_the_gpus_memory_free(tmp_path):
    rows = autodiff.Rows(INPUTS)
    made = [MODELS[kind]() for kind in ("equinox", "linen", "nnx")]
    problems = [autodiff.minimize(loss, start, data=rows) for start, loss, *_ in made]
    calls = [(one.oracles[0], one.variables.views(one.start)) for one in problems]
    (file := tmp_path / "oracles").write_bytes(cloudpickle.dumps(calls))
    script = """import os, pickle, sys, numpy as np
for oracle, z in pickle.load(open(sys.argv[1], "rb")):
    print(oracle(z, np.random.default_rng(0))["x"][-1])
print(os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"])"""
    bare = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    printed = subprocess.check_output([sys.executable, "-c", script, file], text=True, env=bare)
    *samples, preallocates = printed.split()
    expected = [sample(one, at=one.start)[-7] for one in problems]
    assert ([*map(float, samples)], preallocates) == (pytest.approx(expected), "false")


def test_a_loss_that_keeps_the_new_state_to_itself_is_refused():
    start, loss, *_ = linen_model()
    rows = autodiff.Rows(INPUTS)
    with pytest.raises(InputError, match=r"must return \(its value, the new state\)"):
        sample(autodiff.minimize(lambda x, batch: loss(x, batch)[0], start, data=rows))
    with pytest.raises(InputError, match="The state from loss is not built like x0's"):
        sample(autodiff.minimize(lambda x, batch: (loss(x, batch)[0], {}), start, data=rows))


def test_a_key_in_the_tree_is_renewed_from_the_agents_generator():
    start = {"key": jax.random.key(0), "w": jnp.zeros(())}
    problem = autodiff.minimize(lambda x, _: x["w"] * jax.random.normal(x["key"]), start)
    assert sample(problem, seed=0) == sample(problem, seed=0) != sample(problem, seed=1)


def test_a_linear_equinox_layer_is_solved_exactly():
    layer = pytest.importorskip("equinox").nn.Linear(3, 1, key=jax.random.key(0))
    problem = autodiff.minimize(
        lambda layer, _: miss(jax.vmap(layer)(INPUTS), INPUTS), layer, device="cpu"
    )
    weight = ef.solve(problem, steps=300, agents=1, engine="sim").x.weight
    assert weight[0].tolist() == pytest.approx([1, 0, 0], abs=1e-3)


def test_large_and_small_arrays_keep_their_order_in_a_sample():
    start = [jnp.zeros(3), jnp.zeros((200, 100)), jnp.zeros(()), jnp.zeros(20_000), jnp.zeros(2)]
    problem = autodiff.minimize(lambda x, _: sum((one**2).sum() / 2 for one in x), start)
    at = np.arange(problem.variables.size, dtype=np.float32)
    assert np.array_equal(sample(problem, at=at), -at)


@pytest.mark.parametrize("sizes", [(3, 20_000, 5, 2, 17_000), (20_000,), (20_000, 20_001, 1)])
def test_large_and_small_arrays_keep_their_places_on_the_way_in_and_out(sizes):
    def inner(x, y, _):
        return sum((place + 1) * ((one - x) ** 2).sum() for place, one in enumerate(y)) / 2

    def outer(x, y, _):
        return sum((one**2).sum() for one in y) / 2

    start = [jnp.zeros(size) for size in sizes]
    problem = autodiff.bilevel(inner, outer, jnp.zeros(()), start, form=autodiff.Exact())
    z = np.random.default_rng(0).random(problem.variables.size, np.float32)
    (x, y, v), scales = (
        np.split(z, [1, 1 + sum(sizes)]),
        np.repeat(np.arange(len(sizes)) + 1, sizes),
    )
    expected = np.r_[scales @ v, scales * (x - y), -scales * v - y]
    np.testing.assert_allclose(sample(problem, at=z), expected, rtol=1e-3, atol=1e-6)
