"""The job that the product and every peer are given: z ← z + α · mean of four samples."""

from time import perf_counter

import numpy as np

AGENTS = 4
STEP_SIZE = 0.01


def sample(z, rng):
    """As cheap as a noisy oracle can be, so that the framework is what is measured."""
    return z * (-0.02 * rng.random())


def start(size):
    return np.ones(size)


def rate(one_round, seconds):
    """Calls per second."""
    for _ in range(3):
        one_round()
    began, rounds = perf_counter(), 0
    while (elapsed := perf_counter() - began) < seconds:
        one_round()
        rounds += 1
    return rounds / elapsed
