"""Hyper-cleaning Fashion-MNIST to 17.5% test error, against a jitted JAX SOBA.

$FASHION_MNIST names the folder of its four .gz files. Both sides get the same corrupted labels,
and only their loops are timed: start-up and compilation are printed apart.
"""

import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np

import ray_efttsa as ef
from benchmarks.applications import write_fashion
from ray_efttsa.problems.catalog import build

TARGET, BATCH, CHUNK = 0.175, 64, 100
AGENTS, OURS = 2, {"local_steps": 8}
JAX_STEP_SIZES = [(1.0, 1e4), (0.3, 1e4), (0.3, 3e4), (0.1, 1e4), (1.0, 3e4)]  # over √k


@cache
def data():
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    with tempfile.TemporaryDirectory() as scratch:
        write_fashion(folder, path := Path(scratch, "fashion.npz"))
        arrays, rng = dict(np.load(path)), np.random.default_rng(0)
        arrays["y_train"][rng.permutation(20_000)[:10_000]] = rng.integers(10, size=10_000)
        np.savez(path, **arrays)
        return arrays, build("hyperclean", agents=AGENTS, data=path)


def ours(**settings):
    """The loop's seconds at the first report that meets the target."""
    problem, began, answers = data()[1], perf_counter(), []
    unwatched = ef.Problem(problem.oracles, *problem.layout.split(problem.start))
    result = ef.solve(
        unwatched,
        **{"steps": 4000, "record_every": CHUNK} | settings,
        callback=lambda now: answers.append((now.seconds, now.x, now.y)),
    )
    print(f"solve: start-up {perf_counter() - began - result.seconds:.1f} s", file=sys.stderr)
    met = (at for at, x, y in answers if problem.metrics(x, y)["test_error"] <= TARGET)
    return next(met, float("inf"))


@cache
def soba():
    import jax
    import jax.numpy as jnp

    arrays = data()[0]
    mean, spread = arrays["x_train"].mean(0), arrays["x_train"].std(0) + 1e-8
    train, trusted, test = (
        (jnp.float32((arrays[f"x_{part}"] - mean) / spread), jnp.int32(arrays[f"y_{part}"]))
        for part in ("train", "val", "test")
    )

    def losses(theta, rows, start):
        features, labels = (jax.lax.dynamic_slice_in_dim(a, start, BATCH) for a in rows)
        return -jax.nn.log_softmax(features @ theta)[jnp.arange(BATCH), labels]

    def inner(theta, x, rows, start):
        weights = jax.nn.sigmoid(jax.lax.dynamic_slice_in_dim(x, start, BATCH))
        return (weights * losses(theta, rows, start)).mean() + 0.002 * (theta**2).sum()

    @jax.jit
    def chunk(state, starts, sizes, train, trusted):
        def step(state, starts):
            theta, v, x, k = state
            gradient, pull = jax.vjp(lambda t, x: jax.grad(inner)(t, x, train, starts[0]), theta, x)
            hessian_v, cross_v = pull(v)
            outer = jax.grad(lambda t: losses(t, trusted, starts[1]).mean())(theta)
            beta, alpha = sizes / jnp.sqrt(k)
            moved = theta - beta * gradient, v - beta * (hessian_v + outer), x - alpha * cross_v
            return (*moved, k + 1), None

        return jax.lax.scan(step, state, starts)[0]

    def seconds_to_target(sizes):
        zeros, rng = jnp.zeros((784, 10), jnp.float32), np.random.default_rng(0)
        state = zeros, zeros, jnp.full(20_000, -2.0, jnp.float32), jnp.float32(1)
        seconds, sizes = 0.0, jnp.array(sizes, jnp.float32)
        for _ in range(100):
            starts = rng.integers([20_000 - BATCH, 5000 - BATCH], size=(CHUNK, 2))
            began = perf_counter()
            state = jax.block_until_ready(chunk(state, starts, sizes, train, trusted))
            seconds += perf_counter() - began
            if ((test[0] @ state[0]).argmax(1) != test[1]).mean() <= TARGET:
                return seconds
        return float("inf")

    warm = seconds_to_target(JAX_STEP_SIZES[0]), seconds_to_target(JAX_STEP_SIZES[0])
    print(f"JAX: compilation {warm[0] - warm[1]:.1f} s", file=sys.stderr)
    times = {sizes: seconds_to_target(sizes) for sizes in JAX_STEP_SIZES}
    print(f"JAX: seconds by step sizes {times}", file=sys.stderr)
    return lambda: seconds_to_target(min(times, key=times.get))


def race():
    return {"solve": 1 / ours(**OURS), "JAX SOBA": 1 / soba()()}
