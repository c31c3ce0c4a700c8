"""Loops in one process, which distribute nothing."""

import numpy as np

from benchmarks.speed.workload import AGENTS, STEP_SIZE, rate, sample, start


def numpy_loop(size, seconds):
    """The two-time-scale recurrence as one would write it, with its running average."""
    x, y, mean_x, mean_y = (start(size // 2) for _ in range(4))
    rngs, k = [np.random.default_rng(seed) for seed in range(AGENTS)], 0

    def one_round():
        nonlocal x, y, mean_x, mean_y, k
        samples = [(sample(x, rng), sample(y, rng)) for rng in rngs]
        x = x + STEP_SIZE * sum(f for f, _ in samples) / AGENTS
        y = y + STEP_SIZE * sum(g for _, g in samples) / AGENTS
        k += 1
        mean_x += (x - mean_x) / k
        mean_y += (y - mean_y) / k

    return rate(one_round, seconds)


def jax_loop(size, seconds):
    import jax

    jax.config.update("jax_enable_x64", True)
    chunk = max(10, min(1000, 10**7 // size))

    def one_round(z, noise):
        return z + STEP_SIZE * (z * (-0.02 * noise[:, None])).mean(0), None

    @jax.jit
    def many(z, key):
        return jax.lax.scan(one_round, z, jax.random.uniform(key, (chunk, AGENTS)))[0]

    z, key = jax.numpy.asarray(start(size)), jax.random.key(0)
    return chunk * rate(lambda: many(z, key).block_until_ready(), seconds)
